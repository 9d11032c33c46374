"""Shrinks each problem to a few rows with the same cross products, for ridge, PCR and selection."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ..inputs.batch import Batch, Chunk, Part, fit_numbers
from ..inputs.reading import Regression
from ..kernels import record
from ..kernels.least_squares import COUNT, LEAST_NORM, LOG_WEIGHT
from ..results.estimates import inner
from ..runner import INLINE, Runner
from . import factors
from .shared import SharedDesign, is_worth_sharing

_LEAST_SAFE_NORM = LEAST_NORM / np.finfo(float).eps  # what a fit leaves of a smaller column cannot be squared


class Reduced(NamedTuple):
    """Some fits' weighted columns, centred if there is an intercept, in an orthonormal basis of `height` vectors."""

    fits: Any
    designs: np.ndarray  # (fits or 1, p, height)
    responses: np.ndarray  # (fits, height)
    means: np.ndarray  # (fits, p + 1): what was taken from X's columns and from y
    weight: np.ndarray  # the total
    rows: np.ndarray
    log_weight: np.ndarray
    shared: bool = False  # whether the one design is that of the whole batch

    def norms(self) -> np.ndarray:
        """(fits, p + 1): of each column before centring."""
        squares = np.square(self.means) * self.weight[:, None]
        squares[:, :-1] += inner(self.designs, self.designs)
        squares[:, -1] += inner(self.responses, self.responses)
        return np.sqrt(squares)

    def rows_in(self, batch: Batch, width: float) -> Iterator[tuple[np.ndarray, Part, Chunk]]:
        """The rows of these fits again, a chunk at a time, each with its fits' places here."""
        fits = fit_numbers(self.fits, batch.count)
        for part in batch.parts(width, INLINE, fits):
            yield np.searchsorted(fits, part.fits), part, batch.read(part)

    def statuses(self, norms: np.ndarray, intercept: bool) -> np.ndarray:
        usable = np.where(self.rows > intercept, record.OK, record.TOO_FEW_POINTS)
        in_range = (norms >= _LEAST_SAFE_NORM) & (norms < np.inf)
        if np.count_nonzero(in_range) == norms.size:
            return usable
        has_values = self.means != 0
        has_values[:, :-1] |= self.designs.any(axis=2)
        has_values[:, -1] |= self.responses.any(axis=1)
        in_range |= np.isfinite(norms) & ~has_values
        return np.where(in_range.all(axis=1) | (self.rows == 0), usable, record.NONFINITE)


def _from_triangles(
    fits: Any, x: np.ndarray, y: np.ndarray, origins: np.ndarray, tally: np.ndarray, intercept: bool
) -> Reduced:
    """`x` is (fits or 1, height, k) and `y` (fits, height); with an intercept their first row holds the means."""
    means, weight = np.zeros((len(y), x.shape[2] + 1 - intercept)), np.zeros(len(y))
    if intercept:
        means[:, :-1], means[:, -1] = x[:, 0, 1:], y[:, 0]
        means, weight = origins + means / x[:, 0, :1], weight + x[:, 0, 0] ** 2
    return Reduced(
        fits,
        x[:, int(intercept) :, int(intercept) :].mT,
        y[:, int(intercept) :],
        means,
        weight,
        tally[COUNT],
        tally[LOG_WEIGHT],
    )


def from_factors(fits: Any, table: np.ndarray, intercept: bool) -> Reduced:
    triangles, origins = factors.triangles_of(table)
    return _from_triangles(
        fits, triangles[..., :-1], triangles[..., -1], origins[:, int(intercept) :], table, intercept
    )


def _tally(weights: np.ndarray) -> np.ndarray:
    return np.array([(weights > 0).sum(axis=1), np.log(np.where(weights > 0, weights, 1)).sum(axis=1)])


def from_rows(fits: Any, chunk: Chunk, count: int, intercept: bool) -> Reduced:
    """The rows themselves, centred and weighted: all that wide data can be reduced to."""
    weights = np.broadcast_to(chunk.effective_weights(), (count, chunk.y.shape[1]))
    used, total = weights[:, None] > 0, weights.sum(axis=1)
    columns = np.empty((count, chunk.x[0].shape[2] + 1, weights.shape[1]))
    columns[:, :-1], columns[:, -1] = chunk.x[0].mT, chunk.y
    np.copyto(columns, 0.0, where=~used)
    means = np.zeros(columns.shape[:2])
    for _ in range(2 * intercept):  # the second pass takes out the rounding of the first
        shift = inner(columns, weights[:, None]) / total[:, None]
        columns -= shift[..., None]
        means += shift
    columns *= np.sqrt(weights)[:, None]
    return Reduced(fits, columns[:, :-1], columns[:, -1], means, total, *_tally(weights))


def reduce_chunk(fits: Any, chunk: Chunk, count: int, intercept: bool) -> Reduced:
    n, columns = chunk.y.shape[1], chunk.x[0].shape[2] + intercept + 1
    if n < columns:
        return from_rows(fits, chunk, count, intercept)
    return from_factors(
        fits, factors.factorize_chunk(chunk, count, intercept, factors.target_for(n, columns)), intercept
    )


def _shared_reducer(problem: Regression) -> Callable[[Part], Iterator[Reduced]] | None:
    batch, intercept = problem.batch, problem.intercept
    design_only = batch.shared_rows()
    weights = design_only.effective_weights()
    if not weights.any() or np.isinf(design_only.x[0]).any() or np.isinf(weights).any():
        return None
    design = SharedDesign(design_only, intercept, np.ones(problem.k, bool))
    x, tally = np.vstack([design.triangle, np.zeros(problem.k)])[None], _tally(weights)

    def reduce(part: Part) -> Iterator[Reduced]:
        chunk = batch.read(part)
        y, y_origin = design.project(chunk.y)
        whole = np.isfinite(y[:, -1])
        fits, kept = (part.fits, slice(None)) if whole.all() else (part.numbers()[whole], whole)
        if count := int(np.count_nonzero(whole)):
            origins = np.empty((count, problem.k + 1 - intercept))
            origins[:, :-1], origins[:, -1] = design.origin[int(intercept) :], y_origin[kept]
            found = _from_triangles(fits, x, y[kept], origins, tally.repeat(count, axis=1), intercept)
            yield found._replace(shared=True)
        if count < part.count:
            yield reduce_chunk(part.numbers()[~whole], chunk.select(~whole), int((~whole).sum()), intercept)

    return reduce


def for_each_reduced(
    problem: Regression, runner: Runner, work: Callable[[Reduced, Runner], None], cost: float = 0
) -> None:
    """Call `work` on the reduced fits of a batch, a chunk at a time, with the threads that the chunk may use.

    `cost` is the work for one fit, as a number of values read, where that exceeds its own.
    """
    batch, k, intercept = problem.batch, problem.k, problem.intercept
    if batch.is_chunked:
        with np.errstate(all="ignore"):
            return work(from_factors(slice(0, batch.count), factors.factorize(problem, runner), intercept), runner)
    with np.errstate(all="ignore"):
        shared = _shared_reducer(problem) if is_worth_sharing(problem) else None
    parts = batch.parts(max(2 if shared else 2 * k + 2, cost / max(batch.n, 8)), runner)
    over_parts, within_part = (INLINE, runner) if len(parts) == 1 else (runner, INLINE)

    def reduce(part: Part) -> Iterator[Reduced]:
        stripes = factors.stripes_of(part, k + 1)
        if len(stripes) == 1:
            yield reduce_chunk(part.fits, batch.read(part), part.count, intercept)
        else:
            yield from_factors(part.fits, factors.factorize_part(batch, stripes, k, intercept, within_part), intercept)

    def process(part: Part) -> None:
        with np.errstate(all="ignore"):
            for reduced in (shared or reduce)(part):
                work(reduced, within_part)

    over_parts.map(process, parts)
