"""Iterative refinement of a linear fit: r and X'Wr in double-double arithmetic, then R'R d = X'Wr.

Sums are 2 k + 1 values: the high and low part of each entry of X'Wr, then r'Wr. With nearly dependent columns the
corrections can grow without limit, so they move a trial, and the record follows only while they shrink. A trial is
k coefficients, then the size of the least correction so far.
"""

from . import record
from .arithmetic import copy, is_finite, larger, smaller, sum_of_squares
from .compiler import inline
from .least_squares import Tile, mask_missing, scale_errors
from .primitives import EPS, NAN, Real, Reals, per_row, product_error, real, rounded_product, tail, total, where
from .triangle import row_norms, solve_transposed, solve_with

MAX_REFINEMENTS = 7
_SETTLED = 1e-10  # a correction, as a share of its coefficient
_CONTRACTION = 0.25  # of one correction to the least before it


@inline
def add_product(high: Real, low: Real, a: Real, b: Real) -> tuple[Real, Real]:
    """(high + low) + a b, keeping both rounding errors in the low part."""
    product = rounded_product(a, b)
    rounded = high + product
    from_product = rounded - high
    lost = (high - (rounded - from_product)) + (product - from_product)
    return rounded, low + (lost + product_error(a, b, product))


@inline
def _entry(tile: Tile, i: int, j: int, p: int) -> Real:
    """X[i, j], where column -1 is the intercept's and an unused row is zero."""
    return where(tile[2][i] > 0.0, tile[0][i * p + j] if j >= 0 else per_row(1.0), 0.0)


def add_residual_sums(sums: Reals, tile: Tile, rows: int, p: int, intercept: int, params: Reals) -> None:
    """Add a tile's rows to `sums`, which hold a value per row lane. A NaN parameter counts as zero."""
    _, y, weights = tile
    k = intercept + p
    mask_missing(tile, rows, p)
    for i in range(rows):
        high, low = where(weights[i] > 0.0, y[i], 0.0), per_row(0.0)
        for j in range(k):
            coefficient = per_row(where(params[j] == params[j], -params[j], 0.0))
            high, low = add_product(high, low, _entry(tile, i, j - intercept, p), coefficient)
        residual = high + low
        weighted = rounded_product(weights[i], residual)
        weighted_low = product_error(weights[i], residual, weighted) + weights[i] * ((high - residual) + low)
        sums[2 * k] += weighted * residual
        for j in range(k):
            entry = _entry(tile, i, j - intercept, p)
            sums[2 * j], sums[2 * j + 1] = add_product(
                sums[2 * j], sums[2 * j + 1] + entry * weighted_low, entry, weighted
            )


def total_sums(sums: Reals, k: int, totals: Reals) -> None:
    """Add up the row lanes. High parts are first rounded to a common grid, on which their sum is exact."""
    for j in range(k):
        grid = 4.0 * total(abs(sums[2 * j]))
        coarse = (sums[2 * j] + grid) - grid
        totals[2 * j], totals[2 * j + 1] = total(coarse), total((sums[2 * j] - coarse) + sums[2 * j + 1])
    totals[2 * k] = total(sums[2 * k])


@inline
def begin_trial(result: Reals, k: int, trial: Reals) -> None:
    copy(tail(result, record.PARAMS), trial, k)
    trial[k] = real(NAN)


def apply_correction(totals: Reals, k: int, inverse: Reals, trial: Reals, result: Reals) -> None:
    """Correct a trial from its `totals`, which are overwritten. The record stays ROUGH until corrections are tiny."""
    params, change, unit_errors = tail(result, record.PARAMS), tail(totals, k), tail(result, record.PARAMS + k)
    rss = totals[2 * k]
    for j in range(k):
        totals[j] = totals[2 * j] + totals[2 * j + 1]
    solve_transposed(inverse, totals, k, totals)
    solve_with(inverse, totals, k, change)
    row_norms(inverse, k, unit_errors)
    size, magnitude, is_done = real(0.0), real(0.0), rss == rss
    for j in range(k):
        size = larger(abs(change[j]) / unit_errors[j], size)
        magnitude = larger(abs(trial[j]) / unit_errors[j], magnitude)
        is_done &= (abs(change[j]) <= _SETTLED * abs(trial[j])) | (unit_errors[j] == 0.0)
    # Short of settling, only a trial that was seen to fit as well is kept.
    is_settled = is_done | (size <= EPS * magnitude) & is_finite(rss)
    is_closer = (size <= _CONTRACTION * trial[k]) & (rss <= 1.0001 * result[record.RSS])
    for j in range(k):
        params[j] = where(is_settled, trial[j] + change[j], where(is_closer, trial[j], params[j]))
        trial[j] += change[j]
    gain = sum_of_squares(totals, k)
    left = where((gain < rss) & (result[record.N_OBS] > result[record.RANK]), rss - gain, 0.0)
    result[record.RSS] = where(is_settled, left, where(is_closer, rss, result[record.RSS]))
    result[record.ROUGH], trial[k] = where(is_done, 0.0, 1.0), smaller(trial[k], size)
    scale_errors(k, result)
