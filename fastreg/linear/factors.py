"""The triangle of [1 X y] for each fit, as a (fields, fits) table: made, merged and solved."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .. import chunked
from ..inputs.batch import CHUNK_VALUES, NO_WEIGHTS, Batch, Chunk, Part
from ..inputs.reading import Regression
from ..kernels.compiler import Target
from ..kernels.cpu import linear as kernels
from ..kernels.least_squares import COUNT, LOG_WEIGHT, ORIGIN, factor_size
from ..kernels.simd.targets import LANES, POOLED, WIDTH
from ..results.estimates import Estimates, pack, unpack
from ..runner import INLINE, Runner, require_memory

_STRIPES_PER_MERGE = 64


def target_for(n: int, columns: int) -> Target:
    """Small fits take a lane each; a large one fills the lanes with its rows. The batch has no say, so a fit
    has the same bits alone and in company."""
    return POOLED if n >= 512 or columns > 32 else LANES


def fits_at_once(target: Target) -> int:
    return WIDTH if target is LANES else 1


def scratch(columns: int, target: Target) -> np.ndarray:
    return np.empty(kernels.space_needed(columns, fits_at_once(target)))


def columns_of(factors: np.ndarray) -> int:
    return (math.isqrt(9 + 8 * (len(factors) - ORIGIN)) - 3) // 2


def triangles_of(factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (fits, columns, columns) triangles, and the (fits, columns) origins that their data were measured from."""
    columns = columns_of(factors)
    return unpack(factors[ORIGIN + columns :], columns), factors[ORIGIN : ORIGIN + columns].T


def by_name(factors: np.ndarray) -> dict[str, np.ndarray]:
    """For pickles."""
    origins, triangles = np.split(factors[ORIGIN:], [columns_of(factors)])
    return {"count": factors[COUNT], "log_weight": factors[LOG_WEIGHT], "origins": origins, "triangles": triangles}


def from_names(count: np.ndarray, log_weight: np.ndarray, origins: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    factors = np.empty((factor_size(len(origins)), len(count)))
    factors[COUNT], factors[LOG_WEIGHT], factors[ORIGIN:] = count, log_weight, np.vstack([origins, triangles])
    return factors


def factorize_chunk(
    chunk: Chunk, count: int, intercept: bool, target: Target, earlier: np.ndarray | None = None
) -> np.ndarray:
    """The factors of a chunk's rows, together with those behind any `earlier` factors."""
    (x,), y, weights, _ = chunk
    columns = x.shape[2] + intercept + 1
    factors = np.empty((factor_size(columns), count)) if earlier is None else earlier.copy()
    kernels.factorize.on(target)(x, y, weights, intercept, earlier is not None, factors, scratch(columns, target))
    return factors


def merge(*tables: np.ndarray) -> np.ndarray:
    """The factors of all the rows behind several tables of factors."""
    if len(tables) == 1:
        return tables[0]
    stacked = np.stack(tables, axis=2)
    fits, columns = stacked.shape[1], columns_of(stacked)
    triangles, origins = triangles_of(stacked.reshape(len(stacked), -1))
    origins = origins.reshape(fits, len(tables), columns)
    origin = origins[np.arange(fits), np.argmax(stacked[COUNT] > 0, axis=1)]
    with np.errstate(all="ignore"):
        triangles[:, 0] += triangles[:, 0, :1] * (origins - origin[:, None]).reshape(-1, columns)
    rows = triangles.reshape(fits, len(tables) * columns, columns)
    rows[np.isnan(rows)] = np.inf  # spoilt, not missing
    merged = factorize_chunk(
        Chunk((rows[..., :-1],), rows[..., -1], NO_WEIGHTS), fits, False, target_for(*rows.shape[1:])
    )
    merged[:ORIGIN], merged[ORIGIN : ORIGIN + columns] = stacked[:ORIGIN].sum(axis=2), origin.T
    return merged


def stripes_of(part: Part, columns: int) -> list[Part]:
    """A long fit is read a stripe of rows at a time. The stripes do not depend on the threads."""
    rows = max(CHUNK_VALUES // columns, min(32 * columns, 12 * CHUNK_VALUES // columns), 2 * columns)
    return part.stripes(rows) if part.n > rows else [part]


def factorize_part(batch: Batch, stripes: Sequence[Part], k: int, intercept: bool, runner: Runner) -> np.ndarray:
    target = target_for(sum(stripe.n for stripe in stripes), k + 1)
    if len(stripes) == 1:
        return factorize_chunk(batch.read(stripes[0]), stripes[0].count, intercept, target)
    merged: list[np.ndarray] = []
    for first in range(0, len(stripes), _STRIPES_PER_MERGE):
        group = stripes[first : first + _STRIPES_PER_MERGE]
        tables = runner.map(lambda stripe: factorize_chunk(batch.read(stripe), stripe.count, intercept, target), group)
        merged = [merge(*merged, *tables)]
    return merged[0]


def plan(batch: Batch, k: int, runner: Runner, fits: np.ndarray | None = None) -> tuple[list[Part], Runner, Runner]:
    """The parts, who runs them, and who runs the stripes of each: the threads go where there is more to share."""
    if k > 1000:
        require_memory(4 * k * k, f"the triangle of {k:,} columns")
    parts = batch.parts(k + 1 + k * k / max(batch.n, 8), runner, fits)
    if batch.n * (k + 1) > CHUNK_VALUES and len(parts) < runner.workers + 1:
        return parts, INLINE, runner
    return parts, runner, INLINE


def for_each(problem: Regression, runner: Runner, work: Callable[[Any, np.ndarray], None]) -> None:
    """Call `work(fits, their factors)` for each chunk of a batch."""
    if problem.batch.is_chunked:
        return work(slice(None), factorize(problem, runner))
    _for_each_part(problem.k, problem.intercept, problem.batch, runner, work)


def _for_each_part(
    k: int, intercept: bool, batch: Batch, runner: Runner, work: Callable[[Any, np.ndarray], None]
) -> None:
    parts, outer, inner = plan(batch, k, runner)
    outer.map(lambda part: work(part.fits, factorize_part(batch, stripes_of(part, k + 1), k, intercept, inner)), parts)


def _factorize_batch(k: int, intercept: bool, batch: Batch, runner: Runner) -> np.ndarray:
    require_memory(factor_size(k + 1) * batch.count, "the triangles")
    factors = np.empty((factor_size(k + 1), batch.count))

    def store(fits: Any, table: np.ndarray) -> None:
        factors[:, fits] = table

    _for_each_part(k, intercept, batch, runner, store)
    return factors


def factorize(problem: Regression, runner: Runner) -> np.ndarray:
    """The factors of a whole batch, in memory or chunked by rows."""
    job = partial(_factorize_batch, problem.k, problem.intercept)
    return chunked.reduce_rows(problem.batch, job, merge) if problem.batch.is_chunked else job(problem.batch, runner)


def extend(earlier: np.ndarray, problem: Regression, runner: Runner) -> np.ndarray:
    """`earlier` factors with the problem's rows added. A few rows go straight into them."""
    batch, columns = problem.batch, problem.k + 1
    if batch.is_chunked or batch.count * batch.n * columns > CHUNK_VALUES // 16 or not batch.count:
        return merge(earlier, factorize(problem, runner))
    chunk = batch.read(Part(slice(0, batch.count), batch.count, batch.n))
    return factorize_chunk(chunk, batch.count, problem.intercept, target_for(batch.n, columns), earlier)


def solve(factors: np.ndarray, intercept: bool, target: Target, out: Estimates) -> Estimates:
    kernels.solve.on(target)(factors, intercept, out.table, out.inverses, scratch(out.k + 1, target))
    return out


def solve_all(factors: np.ndarray, intercept: bool) -> Estimates:
    """Estimates from factors alone, so without refinement."""
    columns = columns_of(factors)
    return solve(factors, intercept, target_for(0, columns), Estimates.empty(factors.shape[1], columns - 1))


def invert(triangles: np.ndarray) -> np.ndarray:
    """The inverses of (fits, k, k) upper triangles whose diagonals are positive, or zero in a column of zeros."""
    k, packed = triangles.shape[1], pack(triangles)
    inverses, target = np.empty(packed.shape), target_for(0, k)
    kernels.invert_triangles.on(target)(packed, k, inverses, scratch(k, target))
    return unpack(inverses, k)
