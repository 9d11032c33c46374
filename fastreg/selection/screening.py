"""Many responses on one design of few columns: trying every subset in lanes beats searching for each in turn.

The trial is in single precision, so it only names the winners, whose RSS is then found in double. A response whose
winners are too close to call, or that needs the search's guards, is left to the search.
"""

from typing import NamedTuple

import numpy as np

from ..kernels.cpu import screening as kernels
from ..kernels.cpu.screening import BLOCK
from ..kernels.cpu.search import GUARD_FROM
from ..kernels.least_squares import rank_tolerance
from ..kernels.simd.targets import LANES, SINGLE_LANES
from ..kernels.subsets.basis import ROWS
from ..kernels.subsets.criteria import TIE
from ..linear.reduction import Reduced
from ..results.estimates import inner, pack
from .candidates import Problems

FEWEST_RESPONSES = 100  # to repay the tables
_SINGLE_EPS = float(np.finfo(np.float32).eps)


class Winners(NamedTuple):
    """The best subset of each size from 0 to p, as (sizes, responses)."""

    settled: np.ndarray  # for each response, whether the others hold
    sets: np.ndarray
    shares: np.ndarray  # RSS / TSS


def _tabulate_pivots(inverse: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `steps` and `blocks` of `kernels.screen`."""
    p, matrices = len(inverse), inverse[..., None]  # of the undecided columns, for each code of the others
    steps, blocks = np.zeros((2 ** (p - BLOCK), p), np.float32), []
    for j in range(p):
        rows, rest = matrices[0].copy(), matrices[1:, 1:]
        rows[0] = 1 / rows[0]
        if j < p - BLOCK:
            spacing = len(steps) >> j
            steps[spacing // 2 :: spacing, j:] = rows.T
        else:
            blocks.append(rows.T.reshape(len(steps), -1))
        dropped = rest - rows[1:, None] * (rows[1:] * rows[0])
        matrices = np.stack([rest, dropped], axis=3).reshape(*rest.shape[:2], 2 << j)
    return steps, np.hstack(blocks, dtype=np.float32)


def _sets_by_code(p: int) -> np.ndarray:
    """The kept columns, with the first as the lowest bit."""
    sets = np.zeros(1, np.intp)
    for j in range(p - 1, -1, -1):
        sets = np.concatenate([sets | 1 << j, sets])
    return sets


class Screen:
    """What the responses of one design have in common."""

    def __init__(self, triangle: np.ndarray) -> None:
        """`triangle` is that of the columns scaled to norm 1."""
        inverse, p = np.linalg.inv(triangle), len(triangle)
        self._packed = [pack(matrix[None]).ravel() for matrix in (triangle, inverse)]
        self._gram, self._inverse_gram, self._sets = triangle.T @ triangle, inverse @ inverse.T, _sets_by_code(p)
        padded = np.eye(max(p, BLOCK))  # columns that are too dear to drop fill up the block
        padded[-p:, -p:] = self._inverse_gram
        self._tables = _tabulate_pivots(padded)
        # The tags take 2^BLOCK units of rounding, and each pivot one, times the condition number.
        condition = np.linalg.cond(inverse / np.sqrt(np.diagonal(self._inverse_gram))[:, None])
        self._blur = 2 * _SINGLE_EPS * (2**BLOCK + p * condition)

    @classmethod
    def of(cls, reduced: Reduced) -> "Screen | None":
        """None unless the design is of a size to suit, and far from dependent."""
        design, p = reduced.designs[0], reduced.designs.shape[1]
        if p > kernels.MOST_COLUMNS or design.shape[1] != p + 1 or reduced.rows[0] < p + 2:
            return None
        spread = np.sqrt(inner(design, design))
        norms = np.hypot(spread, reduced.means[0, :-1] * np.sqrt(reduced.weight[0]))
        if not (spread > GUARD_FROM * rank_tolerance(reduced.rows[0]) * norms).all():
            return None
        triangle = design[:, :p].T / spread
        return cls(triangle) if np.linalg.svd(triangle, compute_uv=False)[-1] ** 2 > 1 / GUARD_FROM else None

    def winners(self, problems: Problems, tss: np.ndarray) -> Winners:
        responses, headers, p = problems.responses.T, problems.headers, len(self._gram)
        a, padded = np.empty((p, len(tss))), np.full((max(p, BLOCK), len(tss)), 1e15)
        kernels.correlate.on(LANES)(responses, *self._packed, a, b := padded[-p:])
        codes, costs, runners_up = np.empty((3, p + 1, len(tss)))
        kernels.screen.on(SINGLE_LANES)(*self._tables, padded, codes, costs, runners_up)
        full_share, rounding = (
            responses[-1] ** 2 / tss,
            np.square(rank_tolerance(headers[:, ROWS]) * headers[:, -1]) / tss,
        )
        is_clear = (runners_up > costs * (1 + self._blur) + 4 * TIE * (full_share + costs)).all(axis=0)
        is_clear &= (GUARD_FROM * full_share > self._inverse_gram.diagonal().max()) & (full_share > 4 * rounding)
        is_clear &= headers[:, ROWS] > 0
        codes[:, ~is_clear] = 2.0 ** np.arange(p + 1)[:, None] - 1
        sets, shares, small = self._sets[codes[::-1].astype(np.intp)], np.empty_like(costs), p // 2 + 1
        kernels.measure.on(LANES)(self._gram, a.T, sets[:small], shares[:small])
        kernels.measure.on(LANES)(self._inverse_gram, b.T, sets[small:] ^ sets[-1], shares[small:])
        shares[:small], shares[small:] = 1 - shares[:small], full_share + shares[small:]
        return Winners(is_clear, sets, shares)
