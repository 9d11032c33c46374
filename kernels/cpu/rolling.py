"""The factors of rolling windows. No row is ever subtracted, so a window owes nothing to rows that have left it.

The windows that end in a run of rows share a core of rows. Each is that core, the older rows that have
not yet left, and the newer rows that have arrived: two triangles that grow from opposite ends, merged.
"""

import numpy as np
from numba import types

from ..arithmetic import copy, fill
from ..compiler import inline, kernel, reads, writes
from ..least_squares import COUNT, LOG_WEIGHT, ORIGIN, Tile, add_rows, factor_size
from ..primitives import Reals, integer, local, real, tail, where
from ..qr import BLOCK_ROWS, at, merge, triangle_size
from ..simd.targets import WIDTH
from .linear import carve, read_tile, space_needed
from .transfer import Array, choose_listed, choose_run, read_fields, write_fields


def rolling_space(columns: int, stacked: int) -> int:
    return space_needed(columns, WIDTH) + WIDTH * factor_size(columns) * (stacked + 3)


@inline
def _add_row(factor: Reals, tile: Tile, i: int, p: int, intercept: int, weighted: bool, block: Reals) -> None:
    add_rows(
        factor, (tail(tile[0], i * p), tail(tile[1], i), tail(tile[2], i)), integer(1), p, intercept, weighted, block
    )


def _merge_factors(factor: Reals, other: Reals, columns: int, moved: Reals, block: Reals) -> None:
    """Add `other` to `factor`, through a copy of its triangle that is `moved` to the same origin."""
    copy(tail(other, ORIGIN + columns), moved, triangle_size(columns))
    for j in range(columns):
        factor[ORIGIN + j] = where(factor[COUNT] == 0.0, other[ORIGIN + j], factor[ORIGIN + j])
        moved[at(0, j)] += other[ORIGIN + columns] * (other[ORIGIN + j] - factor[ORIGIN + j])
    merge(tail(factor, ORIGIN + columns), moved, block, columns)
    factor[COUNT] += other[COUNT]
    factor[LOG_WEIGHT] += other[LOG_WEIGHT]


_ROWS = (reads(3), reads(2), reads(2))


@kernel(reads(2), *_ROWS, *_ROWS, types.intp, writes(3), writes(1))
def factorize_windows(
    cores: Array,
    old_x: Array,
    old_y: Array,
    old_weights: Array,
    x: Array,
    y: Array,
    weights: Array,
    intercept: int,
    factors: Array,
    space: Array,
) -> None:
    """Write `factors`, which is (windows per run, fields, runs).

    Window i of a run is its core, the first i + 1 rows that arrive, and all but the first i of those that
    leave. Both are (X, y, weights) by run; the leaving rows come newest first, and may be none.
    """
    p, size, weighted = x.shape[2], len(cores), weights.size > 0
    fits, addresses, old = local.array(8, np.intp), local.array(8, np.intp), old_y.shape[1]
    tile, block, newer = carve(space, p, intercept + p + 1)
    window, moved, older = tail(newer, size), tail(newer, 2 * size), tail(newer, 3 * size)
    for first in range(0, cores.shape[1], WIDTH):
        choose_run(fits, first, cores.shape[1])
        read_fields(cores, fits, addresses, older)
        for start in range(0, old, BLOCK_ROWS):
            for i in range(read_tile(old_x, old_y, old_weights, fits, start, tile)[0]):
                grown = tail(older, (start + i + 1) * size)
                copy(tail(grown, -size), grown, size)
                _add_row(grown, tile, i, p, intercept, weighted, block)
        fill(newer, size, real(0.0))
        for start in range(0, len(factors), BLOCK_ROWS):
            for i in range(read_tile(x, y, weights, fits, start, tile)[0]):
                _add_row(newer, tile, i, p, intercept, weighted, block)
                copy(tail(older, max(old - start - i, 0) * size), window, size)
                _merge_factors(window, newer, intercept + p + 1, moved, block)
                write_fields(window, fits, factors[start + i])


@kernel(*_ROWS, reads(2, types.intp), types.intp, types.intp, writes(2), writes(1))
def grow_factors(
    x: Array, y: Array, weights: Array, blocks: Array, step: int, intercept: int, factors: Array, space: Array
) -> None:
    """Give each row, as its column of `factors`, the factor of its block so far. It overwrites the last column too.

    Each row of the data is given as a fit of one row. `blocks` has their first rows and their ascending sizes, and a
    block goes on by `step`.
    """
    p, count = x.shape[2], blocks.shape[1]
    own, rows, places = local.array(8, np.intp), local.array(8, np.intp), local.array(8, np.intp)
    tile, block, factor = carve(space, p, intercept + p + 1)
    for first in range(0, count, WIDTH):
        choose_run(own, first, count)
        fill(factor, len(factors), real(0.0))
        for i in range(blocks[1, own[WIDTH - 1]]):
            for j in range(WIDTH):
                rows[j] = blocks[0, own[j]] + step * min(i, blocks[1, own[j]] - 1)
                places[j] = rows[j] if i < blocks[1, own[j]] else factors.shape[1] - 1
            read_tile(x, y, weights, rows, integer(0), tile)
            _add_row(factor, tile, integer(0), p, intercept, weights.size > 0, block)
            write_fields(factor, places, factors)


@kernel(reads(2), reads(2), reads(2, types.intp), types.intp, writes(2), writes(1))
def merge_pairs(newer: Array, older: Array, pairs: Array, columns: int, factors: Array, space: Array) -> None:
    """Column i of `factors` merges the two that column i of `pairs` names."""
    fits, addresses, count, size = local.array(8, np.intp), local.array(8, np.intp), factors.shape[1], len(factors)
    _, block, window = carve(space, columns - 1, columns)
    for first in range(0, count, WIDTH):
        choose_listed(fits, pairs[0], first, count)
        read_fields(newer, fits, addresses, window)
        choose_listed(fits, pairs[1], first, count)
        read_fields(older, fits, addresses, tail(window, size))
        _merge_factors(window, tail(window, size), columns, tail(window, 2 * size), block)
        choose_run(fits, first, count)
        write_fields(window, fits, factors)


@kernel(reads(2, types.int64), types.int64, writes(2, types.intp))
def find_spans(ticks: Array, span: int, ends: Array) -> None:
    """For each ascending tick t of each fit, the first and the last row in (t - span, t]."""
    fits, n = ticks.shape
    for fit in range(fits):
        first, last = 0, 0
        for row in range(n):
            while ticks[fit, row] - ticks[fit, first] >= span:
                first += 1
            while last + 1 < n and ticks[fit, last + 1] <= ticks[fit, row]:
                last += 1
            ends[0, fit * n + row], ends[1, fit * n + row] = fit * n + first, fit * n + last
