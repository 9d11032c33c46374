"""Proves a size by the definiteness test, which needs no more rows than columns. Its hits go to the general search."""

import math
from functools import partial
from itertools import pairwise

import numpy as np

from ..kernels.cpu import large as kernels
from ..kernels.simd.lanes import VECTOR_BYTES
from ..runner import require_memory
from .candidates import pack_sets
from .gram import Gram, aligned_zeros
from .hunt import BUNDLES, Hunt
from .search import BUDGET, Open

_ENTRY_NANOSECONDS = 0.05
_HITS_AT_ONCE = 5000  # between looks at the clock
_TOO_MANY_HITS = 20_000  # for single precision, which cannot tell nearly dependent columns from winners


def sifting_nanoseconds(columns: int, left: int) -> float:
    """For `left` more of the `columns`. Strong correlations can make it ten times as long."""
    if not 0 < left <= min(columns, 40):
        return math.inf
    pivots, pairs, subsets = (math.comb(columns, max(left - fewer, 0)) for fewer in (3, 1, 0))
    return 3e5 + 10.0 * columns**2 + 100.0 * pivots + 2 * _ENTRY_NANOSECONDS * pairs + 1e-4 * subsets


class Sifter:
    """For the subsets of one `size` that have the `kept` terms, and otherwise only the columns of the `gram`."""

    def __init__(self, hunt: Hunt, size: int, kept: np.ndarray, gram: Gram) -> None:
        self._hunt, self._size, self._gram, self._left = hunt, size, gram, size - int(kept.sum())
        self._order = np.argsort(gram.vector**2 / gram.matrix.diagonal(), kind="stable")  # the strong are pivots first
        self._kept, self._count = pack_sets(kept), len(self._order)
        terms = gram.terms[self._order]
        self._sets = np.zeros((self._count + 1, len(self._kept)), np.intp)  # of each column alone; the last is empty
        self._sets[np.arange(self._count), terms // 64] = np.intp(1) << terms % 64
        self._below = np.roll(
            np.bitwise_or.accumulate(self._sets) * (np.arange(self._count + 1) < self._count)[:, None], 1, axis=0
        )
        self._seen: set[bytes] = set()

    def _matrix(self, gain: float, dtype: type) -> np.ndarray:
        """As a `Level`, with a blank column last. Its diagonal is lowered by more than all rounding can add."""
        count, width = self._count, VECTOR_BYTES // np.dtype(dtype).itemsize
        level = aligned_zeros((count + 6, (-(-(count + 1) // width) | 1) * width), dtype)
        scales = self._gram.matrix.diagonal()[self._order] ** -0.5
        pulls = np.clip(self._gram.vector[self._order] * scales / math.sqrt(gain), -2, 2)
        for rows in np.array_split(np.arange(count), count // 64 + 1):
            block = self._gram.matrix[self._order[rows]].take(self._order, axis=1)
            level[rows + 1, :count] = block * (scales[rows, None] * scales) - pulls[rows, None] * pulls
        level[0, :count] = 1 - pulls**2 - (self._left + 2) ** 2 * float(np.finfo(dtype).eps) - 1e-13
        level[0, count] = 1
        return level

    def _first_states(self) -> list[np.ndarray]:
        """Each has a range of first pivots, with about an equal share of the work."""
        count, pieces = (
            self._count,
            int(np.clip(sifting_nanoseconds(self._count, self._left) / (BUDGET / 4), 1, BUNDLES)),
        )
        if self._left < 4:
            return [np.r_[0, 0, count, np.zeros(self._left, np.intp)]]
        ends = np.unique(np.round(count * np.linspace(0, 1, pieces + 1) ** (1 / (self._left - 1))).astype(np.intp))
        return [np.r_[1, least, count, end - 1, np.zeros(self._left - 1, np.intp)] for least, end in pairwise(ends)]

    def _advance(self, level: np.ndarray, state: np.ndarray) -> tuple[bool, int, np.ndarray]:
        count, hits = self._count, np.empty((4 * self._count * self._left + 4096, self._left + 1), np.intp)
        size = (max(self._left - 2, 1) * (level.nbytes + 64 * count) + 8 * level.strides[0]) // 8 + 64
        require_memory(size, f"a search among {count:,} columns")
        scratch = np.empty((count + 16) ** 2 // 16, np.intp), np.empty(size)
        budget = max(BUDGET / _ENTRY_NANOSECONDS, 20.0 * count * count)
        sift = kernels.sift_matrix.on(kernels.SIEVES[level.dtype.type])
        is_done, taken, found = sift(level.ctypes.data, state, budget, hits, *scratch)
        return is_done, taken, hits[:found].copy()

    def _as_tasks(self, hits: np.ndarray) -> Open:
        is_partial = hits[:, -2] < 0
        hits[:, :-1], hits[~is_partial, -1] = np.sort(hits[:, :-1], axis=1), 0
        hits = (
            np.array([hit for hit in np.unique(hits, axis=0) if hit[0] >= 0 or self._is_new(hit)])
            .reshape(-1, hits.shape[1])
            .astype(np.intp)
        )
        members = np.bitwise_or.reduce(self._sets[hits[:, :-1]], axis=1)
        return Open.of(self._size, self._kept | members, self._below[hits[:, -1]] & ~members)

    def _is_new(self, hit: np.ndarray) -> bool:
        """A resumed sieve notes again what its pivots had made inert."""
        is_new = hit.tobytes() not in self._seen
        self._seen.add(hit.tobytes())
        return is_new

    def run(self) -> bool:
        """Returns whether it finished in time. The kept terms alone must not reach the threshold."""
        hunt, states, hits, made_for = self._hunt, self._first_states(), 0, None
        while states and hunt.has_time:
            wanted = (
                self._gram.rss * (1 - 1e-9) - hunt.threshold(self._size),
                np.float32 if hits < _TOO_MANY_HITS else np.float64,
            )
            if wanted != made_for:
                level, made_for = self._matrix(*wanted), wanted
            outcomes = hunt.share(partial(self._advance, level), states)
            states = [
                state for state, outcome in zip(states, outcomes, strict=True) if outcome is None or not outcome[0]
            ]
            outcomes = [outcome for outcome in outcomes if outcome is not None]
            hunt.count(sum(taken for _, taken, _ in outcomes))
            found = np.vstack([np.empty((0, self._left + 1), np.intp), *(found for *_, found in outcomes)])
            hits += len(found) + _TOO_MANY_HITS // 20 * int(np.count_nonzero(found[:, -2] < 0))
            for part in np.array_split(found, len(found) // _HITS_AT_ONCE + 1):
                if (len(part) and not hunt.has_time) or len(hunt.branch(self._as_tasks(part)).tasks):
                    return False
        return not states
