"""The cross products of a problem's free columns, which the tests for large designs work on."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..kernels.least_squares import rank_tolerance
from ..kernels.simd.lanes import VECTOR_BYTES
from ..kernels.subsets.basis import INTERCEPT, NORMS, ROWS
from ..results.estimates import inner
from ..runner import require_memory
from .candidates import Problems
from .spectrum import floor_of_spectrum
from .stiffening import stiffened

_LEAST_EIGENVALUE = 1e-6  # below which cross products are not trusted through a projection
_BLOCK_ROWS = 256


def aligned_zeros(shape: tuple[int, ...], dtype: type = np.float64) -> np.ndarray:
    memory = np.zeros(np.prod(shape) * np.dtype(dtype).itemsize + VECTOR_BYTES, np.uint8)
    return memory[-memory.ctypes.data % VECTOR_BYTES :][: len(memory) - VECTOR_BYTES].view(dtype).reshape(shape)


def _take_submatrix(matrix: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Copy by blocks of rows, which avoids a temporary of the matrix's size."""
    submatrix = np.empty((len(indices), len(indices)))
    for start in range(0, len(indices), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        matrix.take(indices[block], axis=0).take(indices, axis=1, out=submatrix[block], mode="clip")
    return submatrix


def _find_parallel_pairs(matrix: np.ndarray) -> Iterator[tuple[int, int]]:
    """Yield the (later, earlier) indices of the correlations of ±1, by blocks of rows to bound the temporaries."""
    for start in range(0, len(matrix), _BLOCK_ROWS):
        is_parallel = np.abs(matrix[start : start + _BLOCK_ROWS, : start + _BLOCK_ROWS]) > 1 - 1e-12
        rows, columns = np.tril(is_parallel, start - 1).nonzero()
        yield from zip((rows + start).tolist(), columns.tolist(), strict=True)


class Gram(NamedTuple):
    """Of some terms' columns and y, after the kept columns are projected out."""

    terms: np.ndarray
    widths: np.ndarray
    matrix: np.ndarray
    vector: np.ndarray
    rss: float  # of the kept ones

    def narrowed(self, kept: np.ndarray, free: np.ndarray) -> "Gram":
        """Both are masks of these terms."""
        taken, left = (np.flatnonzero(mask.repeat(self.widths)) for mask in (kept, free))
        matrix, vector, rss = _take_submatrix(self.matrix, left), self.vector[left], self.rss
        if len(taken):
            inverse = np.linalg.inv(np.linalg.cholesky(self.matrix[np.ix_(taken, taken)]))
            rows, effects = inverse @ self.matrix[taken][:, left], inverse @ self.vector[taken]
            matrix -= rows.T @ rows
            vector, rss = vector - effects @ rows, rss - effects @ effects
        return Gram(self.terms[free], self.widths[free], matrix, vector, rss)


class Root:
    """A problem with its included terms projected out, and its other columns of length one.

    A column that is only rounding counts as a real one here. That can overstate a gain, but never hide one.
    """

    def __init__(self, problem: Problems, forced: np.ndarray) -> None:
        self._problem, self._forced, self._widths = problem, forced, np.diff(problem.starts)

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The free ones, y, and each column's rounding level, with the included ones first."""
        (design,), (y,), (header,) = self._problem[:3]
        is_forced, lengths = self._forced.repeat(self._widths), np.sqrt(inner(design, design))
        free, y, left = design[~is_forced], y / (np.linalg.norm(y) or 1.0), lengths.copy()
        if (basis := design[is_forced & (lengths > 0)]).size:
            basis, triangle = np.linalg.qr(basis.T)
            free, y = free - free @ basis @ basis.T, y - y @ basis @ basis.T
            left[~is_forced] = np.sqrt(inner(free, free))
            left[np.flatnonzero(is_forced & (lengths > 0))[: len(triangle)]] = np.abs(triangle.diagonal())
        with np.errstate(all="ignore"):
            levels = np.nan_to_num(rank_tolerance(header[ROWS]) * header[NORMS:-1] / left, nan=np.inf)
        free /= np.where(left > 0, left, 1.0)[~is_forced, None]
        return free, y, np.r_[levels[is_forced], levels[~is_forced]]

    @cached_property
    def gram(self) -> Gram:
        free, y, _ = self._columns
        matrix_count = 2 if self.columns_per_row >= 1 else 4  # only a tall design is factorised
        require_memory(matrix_count * len(free) ** 2, f"a search among {len(free):,} columns")
        matrix = free @ free.T
        np.fill_diagonal(matrix, 1.0)
        return Gram(np.flatnonzero(~self._forced), self._widths[~self._forced], matrix, free @ y, float(y @ y))

    @property
    def columns_per_row(self) -> float:
        header = self._problem.headers[0]
        return float(self._problem.starts[-1] / (header[ROWS] - header[INTERCEPT]))

    @property
    def is_wide(self) -> bool:
        """Whether the free columns that are far above their rounding level outnumber the rows."""
        free, _, levels = self._columns
        return bool(np.count_nonzero(levels[len(levels) - len(free) :] < 1e-6) > self._problem.headers[0, ROWS])

    @cached_property
    def definite(self) -> tuple[Gram, float]:
        """Cross products whose gains are no less than the true ones, and a floor under their eigenvalues.

        The floor is zero unless the design is tall, and its columns are well determined or simply dependent.
        """
        gram, (free, _, levels) = self.gram, self._columns
        is_triangle = self._problem.designs.shape[2] == self._problem.starts[-1] + 1
        is_blank = levels[-len(free) :] >= 1  # as a constant is: it gains nothing, whatever is beside it
        if not is_triangle or np.r_[levels[: -len(free)], levels[-len(free) :][~is_blank], 0].max() >= 1e-7:
            return gram, 0.0
        if is_blank.any():
            matrix = np.where(is_blank | is_blank[:, None], np.eye(len(free)), gram.matrix)
            gram = gram._replace(matrix=matrix, vector=gram.vector * ~is_blank)
        least = floor_of_spectrum(gram.matrix)
        if least <= _LEAST_EIGENVALUE and (stiff := stiffened(gram.matrix, free, levels[-len(free) :])) is not None:
            gram, least = gram._replace(matrix=stiff), floor_of_spectrum(stiff)
        return gram, least if least > _LEAST_EIGENVALUE else 0.0

    @property
    def least_eigenvalue(self) -> float:
        return self.definite[1] if self.columns_per_row < 1 and not self._forced.all() else 0.0

    @property
    def full_rss(self) -> float | None:
        """If it is plain from the triangle."""
        y = self._problem.responses[0]
        has_full_rank = self.least_eigenvalue and self.definite[0] is self.gram
        return float(y[-1] ** 2 / (y @ y)) if has_full_rank and y[-1] ** 2 > 1e-12 * (y @ y) else None

    @cached_property
    def is_redundant(self) -> np.ndarray:
        """For each free column: whether it adds nothing, or is a multiple of an earlier one."""
        free, _, levels = self._columns
        levels = levels[len(levels) - len(free) :]
        redundant = levels >= 1
        for later, earlier in _find_parallel_pairs(self.gram.matrix):
            if not redundant[later] and not redundant[earlier]:
                difference = free[later] - np.sign(self.gram.matrix[later, earlier]) * free[earlier]
                redundant[later] = np.linalg.norm(difference) <= levels[later]
        return redundant
