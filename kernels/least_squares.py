"""Linear least squares from the triangle of [1 X y].

A factor is a run of values: the fields below, an origin for each column, then the triangle. With an
intercept, each column is measured from its first usable row, so an offset such as a timestamp costs no digits.
A tile is (X by rows, y, weights) for up to BLOCK_ROWS rows.
"""

from . import record
from .arithmetic import fill, is_finite, larger, sum_of_squares
from .compiler import inline
from .primitives import (
    EPS,
    NAN,
    TINY,
    Mask,
    Real,
    Reals,
    any_lane,
    first_where,
    log,
    per_row,
    real,
    sqrt,
    tail,
    total,
    where,
)
from .qr import COLUMN, absorb, at, triangle_size
from .triangle import column_norms, invert_independent, row_norms, solve_with

COUNT, LOG_WEIGHT, ORIGIN = 0, 1, 2

Tile = tuple[Reals, Reals, Reals]

# Refine a fit once rounding in its data is magnified this much in some coefficient.
_MAGNIFICATION_LIMIT = 100.0
LEAST_NORM = 1e-153  # the square of a smaller one has lost digits


@inline
def factor_size(columns: int) -> int:
    return ORIGIN + columns + triangle_size(columns)


def mask_missing(tile: Tile, rows: int, p: int) -> None:
    """Zero the weight of each row that has a NaN."""
    x, y, weights = tile
    for i in range(rows):
        present = (y[i] == y[i]) & (weights[i] > 0.0)
        for j in range(i * p, i * p + p):
            present &= x[j] == x[j]
        weights[i] = where(present, weights[i], 0.0)


def add_rows(factor: Reals, tile: Tile, rows: int, p: int, intercept: int, weighted: bool, block: Reals) -> None:
    """Update `factor` with a tile. Overwrites the tile's weights and `block`."""
    x, y, weights = tile
    columns, origin = intercept + p + 1, tail(factor, ORIGIN + intercept)
    mask_missing(tile, rows, p)
    if intercept:
        choose_origin(tile, rows, p, factor[COUNT], origin)
    count = log_weight = per_row(0.0)
    for i in range(rows):
        used = weights[i] > 0.0
        count += where(used, 1.0, 0.0)
        if weighted:
            log_weight += log(where(used, weights[i], 1.0))
            weights[i] = sqrt(weights[i])
        block[i] = weights[i]
    factor[COUNT] += total(count)
    factor[LOG_WEIGHT] += total(log_weight)
    for j in range(p):
        _stage_column(tail(x, j), p, origin[j], weights, rows, tail(block, (intercept + j) * COLUMN))
    _stage_column(y, 1, origin[p], weights, rows, tail(block, (columns - 1) * COLUMN))
    triangle = tail(factor, ORIGIN + columns)
    first_size = per_row(triangle[0])
    for i in range(0 if intercept else rows):
        first_size += abs(block[i])
    absorb(triangle, block, rows, columns)
    # Nothing stands above the first diagonal to show that its column was too small to square, and not zero.
    triangle[0] = where((triangle[0] == 0.0) & (total(first_size) > 0.0), TINY, triangle[0])


def choose_origin(tile: Tile, rows: int, p: int, count: Real, origin: Reals) -> None:
    """The first usable row, unless a `count` of earlier rows has given one."""
    x, y, weights = tile
    unset = count == 0.0
    for i in range(rows):
        if not any_lane(unset):
            break
        used = weights[i] > 0.0
        for j in range(p):
            origin[j] = where(unset, first_where(used, x[i * p + j]), origin[j])
        origin[p] = where(unset, first_where(used, y[i]), origin[p])
        unset &= total(where(used, 1.0, 0.0)) == 0.0


@inline
def _stage_column(values: Reals, step: int, origin: Real, root_weights: Reals, rows: int, column: Reals) -> None:
    for i in range(rows):
        column[i] = where(root_weights[i] > 0.0, (values[i * step] - origin) * root_weights[i], 0.0)


@inline
def rank_tolerance(count: Real) -> Real:
    """The rounding level of a triangle made from `count` rows."""
    return EPS * (32.0 + sqrt(count))


def solve_factor(factor: Reals, k: int, intercept: int, result: Reals, inverse: Reals, work: Reals) -> None:
    """Fill a record and an inverse. Overwrites the factor, and 4 (k + 1) values of `work`."""
    columns, count = k + 1, factor[COUNT]
    origin, triangle = tail(factor, ORIGIN), tail(factor, ORIGIN + k + 1)
    spread, norms = work, tail(work, columns)
    column_norms(triangle, columns, spread)
    for j in range(1, columns * intercept):
        triangle[at(0, j)] += triangle[0] * origin[j]
    column_norms(triangle, columns, norms)
    finite = is_finite(sum_of_squares(norms, columns))
    for j in range(k):
        finite &= _can_be_squared(tail(triangle, at(0, j)), j, triangle[at(j, j)])
    invert_independent(
        triangle, k, norms, rank_tolerance(count), inverse, tail(work, 2 * columns), tail(work, 3 * columns)
    )
    result[record.N_OBS], result[record.LOG_WEIGHT] = count, factor[LOG_WEIGHT]
    result[record.RSS] = where(finite, triangle[at(k, k)] * triangle[at(k, k)], NAN)
    estimate(inverse, tail(triangle, at(0, k)), k, intercept, spread, spread[k], result)


@inline
def _can_be_squared(above: Reals, count: int, diagonal: Real) -> Mask:
    """False for a column of a triangle that is not zero, yet so small that its diagonal has underflowed."""
    size = diagonal
    for i in range(count):
        size += abs(above[i])
    return (diagonal > LEAST_NORM) | (size > LEAST_NORM / EPS) | (size == 0.0)


def estimate(
    inverse: Reals, effects: Reals, k: int, intercept: int, spread: Reals, y_spread: Real, result: Reals
) -> None:
    """Complete a record that has N_OBS and RSS, from the effects Q'y. A spread is a norm about the origin."""
    params, stderr = tail(result, record.PARAMS), tail(result, record.PARAMS + k)
    solve_with(inverse, effects, k, params)
    row_norms(inverse, k, stderr)
    rank = real(0.0)
    for j in range(k):
        rank += where(stderr[j] > 0.0, 1.0, 0.0)
    count, rss = result[record.N_OBS], result[record.RSS]
    rss = where(_can_be_squared(effects, k, sqrt(rss)), rss, NAN)
    status = where(rank < k, record.RANK_DEFICIENT, record.OK)
    status = where((count < k) | (count == 0.0), record.TOO_FEW_POINTS, status)
    status = where(is_finite(rss), status, record.NONFINITE)
    solved = status <= record.RANK_DEFICIENT
    explained = sum_of_squares(tail(effects, intercept), k - intercept)
    result[record.STATUS], result[record.RANK] = status, where(is_finite(rss), rank, 0.0)
    result[record.RSS], result[record.TSS] = where(solved, rss, NAN), where(solved, explained + rss, NAN)
    result[record.EXPLAINED] = where(solved, explained, NAN)
    result[record.ATTEMPT] = result[record.DOUBT] = real(0.0)
    result[record.ROUGH] = where(solved & _is_rough(k, intercept, spread, y_spread, result), 1.0, 0.0)
    scale_errors(k, result)


def _is_rough(k: int, intercept: int, spread: Reals, y_spread: Real, result: Reals) -> Mask:
    """A forward-error estimate for each coefficient, against the larger of its size and its standard error."""
    params, unit_errors = tail(result, record.PARAMS), tail(result, record.PARAMS + k)
    residual, rows = sqrt(result[record.RSS]), sqrt(result[record.N_OBS])
    squares, condition = y_spread * y_spread, real(1.0)
    for j in range(intercept, k):
        term = spread[j] * params[j]
        squares += term * term
        condition = larger(spread[j] * unit_errors[j], condition)
    terms = sqrt(squares)
    rough = residual < 1e-6 * terms  # the residual itself has lost digits
    noise = (terms + condition * residual) / rows
    for j in range(k):
        size = larger(abs(params[j]), unit_errors[j] * residual / rows)
        rough |= unit_errors[j] * noise > _MAGNIFICATION_LIMIT * size
    return rough


def scale_errors(k: int, result: Reals) -> None:
    """Turn errors per unit of noise into standard errors, and blank what is not determined."""
    params, stderr = tail(result, record.PARAMS), tail(result, record.PARAMS + k)
    freedom = result[record.N_OBS] - result[record.RANK]
    sigma = where(freedom > 0.0, sqrt(result[record.RSS] / freedom), NAN)
    for j in range(k):
        known = (stderr[j] > 0.0) & (result[record.STATUS] <= record.RANK_DEFICIENT)
        params[j], stderr[j] = where(known, params[j], NAN), where(known, stderr[j] * sigma, NAN)


@inline
def clear_factor(factor: Reals, columns: int) -> None:
    fill(factor, factor_size(columns), real(0.0))
