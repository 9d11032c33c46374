"""Linear fits with a design each. X is (fits, n, p); y and weights are (fits, n); no weights is an empty array.

Every kernel here runs on LANES, a fit to a lane, and on POOLED, where a fit's rows fill the lanes.
`space` is scratch of `space_needed` numbers.
"""

import numpy as np
from numba import types

from ..arithmetic import fill
from ..compiler import inline, kernel, reads, writes
from ..least_squares import Tile, add_rows, clear_factor, solve_factor
from ..primitives import Reals, integer, local, per_row, real, tail, where
from ..qr import BLOCK_ROWS, COLUMN
from ..record import PARAMS
from ..refinement import add_residual_sums, apply_correction, begin_trial, total_sums
from ..simd.intrinsics import lane_numbers
from ..simd.memory import address_of, pointer_to
from ..simd.targets import FITS, WIDTH
from ..triangle import invert
from .transfer import Array, Integers, choose_listed, choose_run, fit_stride, read_fields, read_series, write_fields

_DATA = (reads(3), reads(2), reads(2))
_FITS = reads(1, types.intp)


def space_needed(columns: int, fits_at_once: int) -> int:
    """Enough for a tile and a block, and for two triangles and a few runs of values."""
    return WIDTH * (COLUMN * (2 * columns + 1) + 2) + fits_at_once * (columns * (columns + 10) + 2 * PARAMS)


@inline
def carve(space: Array, p: int, columns: int) -> tuple[Tile, Reals, Reals]:
    """Split `space` into a tile, a block and the rest."""
    x = pointer_to(address_of(space), per_row)
    block = tail(x, (p + 2) * BLOCK_ROWS)
    rest = pointer_to(address_of(tail(block, columns * COLUMN)), real)
    return (x, tail(x, p * BLOCK_ROWS), tail(x, (p + 1) * BLOCK_ROWS)), block, rest


@inline
def _locate_rows(addresses: Integers, array: Array, fits: Integers, start: int, rows: int, column_offset: int) -> None:
    for i in range(WIDTH):
        row = min(start + (i // FITS) * rows, array.shape[1] - 1)
        addresses[i] = address_of(array) + fits[i] * fit_stride(array, 0) + row * array.strides[1] + column_offset


def read_tile(x: Array, y: Array, weights: Array, fits: Integers, start: int, tile: Tile) -> tuple[int, int]:
    """Read rows from `start` on; return how many each lane got and where the next tile starts."""
    addresses = local.array(8, np.intp)
    left, p, lanes_per_fit = y.shape[1] - start, x.shape[2], WIDTH // FITS
    rows = min(BLOCK_ROWS, max(left // lanes_per_fit, 1))
    in_one_run = x.strides[1] == p * x.strides[2]
    for j in range(min(p, 1) if in_one_run else p):
        _locate_rows(addresses, x, fits, start, rows, j * x.strides[2])
        count, stride, step = (rows * p, x.strides[2], 1) if in_one_run else (rows, x.strides[1], p)
        read_series(x, addresses, count, stride, tail(tile[0], j), step)
    _locate_rows(addresses, y, fits, start, rows, 0)
    read_series(y, addresses, rows, y.strides[1], tile[1], 1)
    if weights.size:
        _locate_rows(addresses, weights, fits, start, rows, 0)
        read_series(weights, addresses, rows, weights.strides[1], tile[2], 1)
    else:
        fill(tile[2], rows, per_row(1.0))
    if left < lanes_per_fit:
        tile[2][0] = where(lane_numbers(per_row) < left, tile[2][0], 0.0)
    return rows, start + rows * lanes_per_fit


@kernel(*_DATA, types.intp, types.boolean, writes(2), writes(1))
def factorize(x: Array, y: Array, weights: Array, intercept: int, resumes: bool, factors: Array, space: Array) -> None:
    """Write each fit's factor to the (fields, fits) table `factors` or, if it `resumes`, add the rows to it."""
    p, fits, addresses = x.shape[2], local.array(8, np.intp), local.array(8, np.intp)
    tile, block, factor = carve(space, p, intercept + p + 1)
    for first in range(0, factors.shape[1], FITS):
        choose_run(fits, first, factors.shape[1])
        if resumes:
            read_fields(factors, fits, addresses, factor)
        else:
            clear_factor(factor, intercept + p + 1)
        start = integer(0)
        while start < y.shape[1]:
            rows, start = read_tile(x, y, weights, fits, start, tile)
            add_rows(factor, tile, rows, p, intercept, weights.size > 0, block)
        write_fields(factor, fits, factors)


@kernel(reads(2), types.intp, writes(2), writes(2), writes(1))
def solve(factors: Array, intercept: int, table: Array, inverses: Array, space: Array) -> None:
    """Fill a table of records and one of inverses from a table of factors."""
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    factor = pointer_to(address_of(space), real)
    result = tail(factor, len(factors))
    inverse = tail(result, len(table))
    for first in range(0, table.shape[1], FITS):
        choose_run(fits, first, table.shape[1])
        read_fields(factors, fits, addresses, factor)
        solve_factor(factor, (len(table) - PARAMS) // 2, intercept, result, inverse, tail(inverse, len(inverses)))
        write_fields(result, fits, table)
        write_fields(inverse, fits, inverses)


@kernel(*_DATA, reads(2), _FITS, writes(2), writes(1))
def sum_residuals(
    x: Array, y: Array, weights: Array, params: Array, listed: Array, totals: Array, space: Array
) -> None:
    """Write the sums that refinement needs for the `listed` fits, in that order. `params` is (k, fits)."""
    k, p = len(params), x.shape[2]
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    tile, sums, coefficients = carve(space, p, k + 1)
    for first in range(0, len(listed), FITS):
        choose_listed(fits, listed, first, len(listed))
        read_fields(params, fits, addresses, coefficients)
        fill(sums, 2 * k + 1, per_row(0.0))
        start = integer(0)
        while start < y.shape[1]:
            rows, start = read_tile(x, y, weights, fits, start, tile)
            add_residual_sums(sums, tile, rows, p, k - p, coefficients)
        total_sums(sums, k, tail(coefficients, k))
        choose_run(fits, first, len(listed))
        write_fields(tail(coefficients, k), fits, totals)


@kernel(reads(2), _FITS, types.boolean, writes(2), writes(2), reads(2), writes(1))
def correct(
    totals: Array, listed: Array, is_first: bool, trials: Array, table: Array, inverses: Array, space: Array
) -> None:
    """Take one step of refinement for the `listed` fits. The first step fills their (k + 1, fits) `trials`."""
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    sums = pointer_to(address_of(space), real)
    result = tail(sums, len(totals))
    trial, inverse = tail(result, len(table)), tail(result, len(table) + len(trials))
    for first in range(0, len(listed), FITS):
        choose_run(fits, first, len(listed))
        read_fields(totals, fits, addresses, sums)
        choose_listed(fits, listed, first, len(listed))
        read_fields(table, fits, addresses, result)
        read_fields(inverses, fits, addresses, inverse)
        if is_first:
            begin_trial(result, len(trials) - 1, trial)
        else:
            read_fields(trials, fits, addresses, trial)
        apply_correction(sums, len(trials) - 1, inverse, trial, result)
        write_fields(trial, fits, trials)
        write_fields(result, fits, table)


@kernel(reads(2), types.intp, writes(2), writes(1))
def invert_triangles(triangles: Array, k: int, inverses: Array, space: Array) -> None:
    """Both are (entries, fits). A column of zeros stays one."""
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    triangle = pointer_to(address_of(space), real)
    inverse = tail(triangle, len(triangles))
    for first in range(0, inverses.shape[1], FITS):
        choose_run(fits, first, inverses.shape[1])
        read_fields(triangles, fits, addresses, triangle)
        invert(triangle, k, inverse)
        write_fields(inverse, fits, inverses)
