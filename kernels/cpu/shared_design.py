"""Many responses on one design, which is factored once: project each on Q, eight at a time."""

import numpy as np
from numba import types

from .. import record
from ..arithmetic import fill, sum_of_squares
from ..compiler import inline, kernel, reads, writes
from ..least_squares import estimate
from ..primitives import Real, Reals, any_lane, integer, local, real, sqrt, tail, where
from ..simd.memory import address_of, elements, load_scattered, pointer_to, prefetch
from ..simd.targets import WIDTH
from .checksum import BITS, SUMS, sum_fits
from .transfer import Array, Integers, choose_run, locate, read_series, write_fields

GROUP = 4  # columns of Q handled together
TILE_ROWS = 512
_CANCELLATION = 2.0**-8  # a residual below this share of y's squares is summed directly, not found as a difference

_SUMMED_AT_ONCE = 32  # responses
_MATRIX = types.Array(types.float64, 2, "C", readonly=True)
_VECTOR = types.Array(types.float64, 1, "C", readonly=True)


def space_needed(k: int) -> int:
    return WIDTH * (TILE_ROWS + 3 * k + GROUP + record.PARAMS + 2)


@inline
def _read_responses(
    y: Array, fits: Integers, start: int, origin: Real, root_weights: Array, values: Reals
) -> tuple[int, Real]:
    """Read a tile, shifted, weighted and padded to an even number of rows. Returns that, and its sum of squares."""
    addresses, rows = local.array(8, np.intp), min(TILE_ROWS, y.shape[1] - start)
    locate(addresses, address_of(y) + start * y.strides[1], fits, y.strides[0])
    read_series(y, addresses, rows, y.strides[1], values, 1)
    weights = elements(root_weights[start:])
    for i in range(rows):
        values[i] = where(weights[i] > 0.0, (values[i] - origin) * weights[i], 0.0)
    values[rows] = real(0.0)
    rows += rows & 1
    even = odd = real(0.0)
    for i in range(0, rows, 2):
        even += values[i] * values[i]
        odd += values[i + 1] * values[i + 1]
    return rows, even + odd


@inline
def _project(basis: Reals, values: Reals, rows: int, effects: Reals, ahead: int) -> None:
    """Add Q'y for one group, while fetching a cache line per row from the address `ahead`."""
    sums = local.array(8, real)  # even and odd rows apart, to hide the latency of the additions
    fill(sums, 2 * GROUP, real(0.0))
    for pair in range(rows >> 1):
        prefetch(ahead + 128 * pair)
        prefetch(ahead + 128 * pair + 64)
        for m in range(2 * GROUP):
            sums[m] += basis[2 * GROUP * pair + m] * values[2 * pair + m // GROUP]
    for j in range(GROUP):
        effects[j] += sums[j] + sums[GROUP + j]


@inline
def _subtract(basis: Reals, values: Reals, rows: int, effects: Reals) -> Real:
    """Take one group's fit from the values; return the sum of squares of what is left."""
    e0, e1, e2, e3 = effects[0], effects[1], effects[2], effects[3]
    squares = local.array(2, real)
    fill(squares, 2, real(0.0))
    for pair in range(rows >> 1):
        for m in range(2):
            i = 2 * pair + m
            q = GROUP * i
            values[i] = left = values[i] - basis[q] * e0 - basis[q + 1] * e1 - basis[q + 2] * e2 - basis[q + 3] * e3
            squares[m] += left * left
    return squares[0] + squares[1]


@kernel(reads(2), _MATRIX, *[_VECTOR] * 4, types.intp, writes(2), BITS, SUMS, writes(1))
def project_responses(
    y: Array,
    basis: Array,
    root_weights: Array,
    inverse: Array,
    spread: Array,
    template: Array,
    origin_row: int,
    table: Array,
    bits: Array,
    checksums: Array,
    space: Array,
) -> None:
    """Fill a table of records. A response with a NaN in a used row gets the status NONFINITE.

    `basis` is Q as (groups, even rows * GROUP), `template` a record of this design, and `origin_row` the
    row that values are measured from, or -1 without an intercept. With an empty `inverse` the table gets only
    the effects Q'y, about that origin, and then the RSS. Unless `checksums` is empty, it gains those of y's `bits`
    while they are in the cache.
    """
    n, k, intercept = y.shape[1], len(spread), integer(origin_row >= 0)
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    values = pointer_to(address_of(space), real)
    effects = tail(values, TILE_ROWS + 1)
    result = tail(effects, GROUP * len(basis))
    for first in range(0, len(y), WIDTH):
        if checksums.size and first and first % _SUMMED_AT_ONCE == 0:
            sum_fits(bits[first - _SUMMED_AT_ONCE : first], 0, checksums[first - _SUMMED_AT_ONCE : first])
        choose_run(fits, first, len(y))
        locate(addresses, address_of(y), fits, y.strides[0])
        shift = load_scattered(y, addresses, origin_row * y.strides[1], real) if intercept else real(0.0)
        fill(effects, GROUP * len(basis), real(0.0))
        rows, squares = integer(0), real(0.0)
        ahead = addresses[0] + WIDTH * y.strides[0]  # the next responses, if they lie in one run
        for start in range(0, n, TILE_ROWS):
            rows, more = _read_responses(y, fits, start, shift, root_weights, values)
            squares += more
            for group in range(len(basis)):
                columns = elements(basis[group, GROUP * start :])
                _project(columns, values, rows, tail(effects, GROUP * group), ahead + 64 * start)
        rss, summed = squares - sum_of_squares(effects, GROUP * len(basis)), real(0.0)
        cancels = rss < _CANCELLATION * squares
        for start in range(0, n if any_lane(cancels) else 0, TILE_ROWS):
            if n > TILE_ROWS:
                rows, _ = _read_responses(y, fits, start, shift, root_weights, values)
            left = real(0.0)
            for group in range(len(basis)):
                left = _subtract(elements(basis[group, GROUP * start :]), values, rows, tail(effects, GROUP * group))
            summed += left
        rss = where(cancels, summed, rss)
        if not inverse.size:
            effects[len(table) - 1] = rss
            write_fields(effects, fits, table)
            continue
        result[record.N_OBS], result[record.LOG_WEIGHT] = (
            real(template[record.N_OBS]),
            real(template[record.LOG_WEIGHT]),
        )
        result[record.RSS] = rss
        if intercept:
            effects[0] += shift / inverse[0]
        estimate(elements(inverse), effects, k, intercept, spread, sqrt(squares), result)
        write_fields(result, fits, table)
    rest = (len(checksums) - 1) // _SUMMED_AT_ONCE * _SUMMED_AT_ONCE
    if checksums.size:
        sum_fits(bits[rest:], 0, checksums[rest:])
