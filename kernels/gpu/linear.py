"""Linear fits, a fit to a thread."""

from functools import lru_cache
from typing import NamedTuple

from .. import record
from ..arithmetic import copy, fill
from ..compiler import Target, inline
from ..influence import add_to_centre, examine_rows, finish_centre, replace_errors
from ..least_squares import Tile, add_rows, clear_factor, estimate, factor_size, solve_factor
from ..primitives import Real, Reals, local, not_unrolled, real, sqrt, tail, where
from ..qr import BLOCK_ROWS, triangle_size
from ..refinement import MAX_REFINEMENTS, add_residual_sums, apply_correction, begin_trial
from ..slots import declare_slots
from ..workspace import portable, take
from . import backend
from .access import (
    Array,
    Weights,
    cuda,
    is_weighted,
    own_row,
    read_column,
    start_thread,
    unsigned,
    weight_at,
    weighted_target,
    write_column,
)
from .storage import LOCAL_SIZE, end_of_fits, own_space, with_space

_MOST_UNROLLED = 10  # columns

Rows = tuple[Array, Array, Weights]  # X, y and their weights


@portable
class Shared(NamedTuple):
    """A design that was factored once for all the fits. If there is none, the arrays are empty."""

    basis: Array  # Q, (n, k)
    root_weights: Array
    spread: Array
    origin_row: int  # from which values are measured, if there is an intercept
    packed_inverse: Array
    template: Array  # a record of this design


# Set by the target
P = HAS_INTERCEPT = TILE_SIZE = BLOCK_SIZE = INVERSE_SIZE = RUN_SIZE = 1
declare_slots(globals(), "P HAS_INTERCEPT TILE_SIZE BLOCK_SIZE INVERSE_SIZE RUN_SIZE")


@lru_cache(maxsize=256)
def linear_target(base: Target, weights: tuple[int, int], p: int, intercept: int) -> Target:
    """No run may start at the very end of its storage, so the tile has room for a column even if there is none."""
    columns, rows = p + intercept + 1, backend.ROWS_IN_BLOCK
    inverse_size = triangle_size(columns - 1)
    return with_space(weighted_target(base, weights), inverse_size + factor_size(columns)).extend(
        f"{p}_{intercept}",
        P=p,
        UNROLLED=p <= _MOST_UNROLLED,
        HAS_INTERCEPT=intercept,
        TILE_SIZE=(max(p, 1) + 2) * rows,
        BLOCK_SIZE=columns * rows,
        INVERSE_SIZE=inverse_size,
        RUN_SIZE=record.PARAMS + 4 * columns,
    )


@inline
def _as_tile(values: Reals) -> Tile:
    return tail(values, 2 * BLOCK_ROWS), tail(values, 0), tail(values, BLOCK_ROWS)


@inline
def _read_tile(rows: Rows, fit: int, first: int, tile: Tile) -> None:
    """Rows past the end get no weight. With every tile full the loops unroll, and the tile stays in registers."""
    (x, y, weights), p = rows, _sizes(rows)[0]
    for i in range(BLOCK_ROWS):
        row = unsigned(min(first + i, y.shape[1] - 1))
        for j in range(p):
            tile[0][i * p + j] = own_row(x, fit)[row, j]
        tile[1][i] = own_row(y, fit)[row]
        tile[2][i] = weight_at(weights, fit, row) if first + i < y.shape[1] else real(0.0)


@inline
def _sizes(rows: Rows) -> tuple[int, int]:
    """p and k. They are not constants for a wide design, whose loops would be unrolled until the registers overflow."""
    p = rows[0].shape[2] if P > _MOST_UNROLLED else P
    return p, p + HAS_INTERCEPT


@inline
def _carve(space: Reals) -> tuple[Reals, Reals]:
    """An inverse, and room for a factor or another triangle."""
    return take(space, INVERSE_SIZE)


def _factor_and_solve(rows: Rows, fit: int, tile: Tile, space: Reals, work: Reals, result: Reals) -> None:
    (inverse, factor), block, (p, k) = _carve(space), local.array(BLOCK_SIZE, real), _sizes(rows)
    clear_factor(factor, k + 1)
    for first in range(0, rows[1].shape[1], BLOCK_ROWS):
        _read_tile(rows, fit, first, tile)
        add_rows(factor, tile, BLOCK_ROWS, p, HAS_INTERCEPT, is_weighted(), block)
    solve_factor(factor, k, HAS_INTERCEPT, result, inverse, work)


@inline
def _response(shared: Shared, y: Array, origin: Real, i: int) -> Real:
    return where(shared.root_weights[i] > 0.0, (real(y[i]) - origin) * shared.root_weights[i], 0.0)


def _project(shared: Shared, y: Array, k: int, inverse: Reals, effects: Reals, result: Reals) -> bool:
    """Fit a response from the shared Q. False if it has a gap, and so a design of its own."""
    origin = real(y[shared.origin_row]) if HAS_INTERCEPT else real(0.0)
    squares = rss = real(0.0)
    fill(effects, k, real(0.0))
    for i in range(len(y)):
        value = _response(shared, y, origin, i)
        squares += value * value
        for j in range(k):
            effects[j] += shared.basis[i, j] * value
    for i in range(len(y)):
        value = _response(shared, y, origin, i)
        for j in range(k):
            value -= shared.basis[i, j] * effects[j]
        rss += value * value
    copy(shared.packed_inverse, inverse, triangle_size(k))
    copy(shared.template, result, record.PARAMS)
    result[record.RSS] = rss
    if HAS_INTERCEPT:
        effects[0] += origin / inverse[0]
    estimate(inverse, effects, k, HAS_INTERCEPT, shared.spread, sqrt(squares), result)
    return result[record.STATUS] != record.NONFINITE


def _refine(rows: Rows, fit: int, tile: Tile, space: Reals, sums: Reals, result: Reals) -> None:
    (inverse, trial), (p, k) = _carve(space), _sizes(rows)
    begin_trial(result, k, trial)
    for _ in range(not_unrolled(MAX_REFINEMENTS)):
        if result[record.ROUGH] == 0.0:
            break
        fill(sums, 2 * k + 1, real(0.0))
        for first in range(0, rows[1].shape[1], BLOCK_ROWS):
            _read_tile(rows, fit, first, tile)
            add_residual_sums(sums, tile, BLOCK_ROWS, p, HAS_INTERCEPT, trial)
        apply_correction(sums, k, inverse, trial, result)


def fit_designs(workspace: Array, rows: Rows, shared: Shared, table: Array, inverses: Array) -> None:
    """Make linear fits, and refine those where rounding calls for that."""
    start_thread()
    thread, k = cuda.grid(1), _sizes(rows)[1]
    in_local, tile = local.array(LOCAL_SIZE, real), _as_tile(local.array(TILE_SIZE, real))
    result, work = local.array(RUN_SIZE, real), local.array(RUN_SIZE, real)
    for fit in range(thread, end_of_fits(workspace, thread, table.shape[1]), workspace.shape[1]):
        space = own_space(in_local, workspace, thread)
        inverse = _carve(space)[0]
        if not (len(shared.basis) > 0 and _project(shared, own_row(rows[1], fit), k, inverse, work, result)):
            _factor_and_solve(rows, fit, tile, space, work, result)
        _refine(rows, fit, tile, space, work, result)
        write_column(result, record.PARAMS + 2 * k, fit, table)
        write_column(inverse, triangle_size(k), fit, inverses)


def find_sandwiches(workspace: Array, kind: int, rows: Rows, table: Array, inverses: Array, out: Array) -> None:
    """Replace each fit's standard errors by those of a sandwich, and write its triangle to `out`."""
    start_thread()
    thread, k = cuda.grid(1), _sizes(rows)[1]
    in_local, result = local.array(LOCAL_SIZE, real), local.array(RUN_SIZE, real)
    for fit in range(thread, end_of_fits(workspace, thread, table.shape[1]), workspace.shape[1]):
        inverse, sandwich = _carve(own_space(in_local, workspace, thread))
        read_column(table, record.PARAMS + 2 * k, fit, result)
        read_column(inverses, triangle_size(k), fit, inverse)
        _find_sandwich(kind, rows, fit, inverse, sandwich, result)
        write_column(result, record.PARAMS + 2 * k, fit, table)
        write_column(sandwich, triangle_size(k), fit, out)


def _find_sandwich(kind: int, rows: Rows, fit: int, inverse: Reals, sandwich: Reals, result: Reals) -> None:
    (p, k), n, tile = _sizes(rows), rows[1].shape[1], _as_tile(local.array(TILE_SIZE, real))
    block, found = local.array(BLOCK_SIZE, real), local.array(BLOCK_ROWS, real)
    sums, centre = local.array(RUN_SIZE, real), local.array(RUN_SIZE, real)
    line = (p, HAS_INTERCEPT, result, inverse, centre)
    fill(sandwich, triangle_size(k), real(0.0))
    fill(sums, k + 1, real(0.0))
    for first in range(0, n * HAS_INTERCEPT, BLOCK_ROWS):
        _read_tile(rows, fit, first, tile)
        add_to_centre(tile, BLOCK_ROWS, p, centre, sums)
    finish_centre(p, sums, centre)
    fill(sums, k + 1, real(0.0))
    for first in range(0, n, BLOCK_ROWS):
        _read_tile(rows, fit, first, tile)
        examine_rows(line, tile, BLOCK_ROWS, kind, sums, block, sandwich, found)
    replace_errors(line, sandwich, sums, centre)
