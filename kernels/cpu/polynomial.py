"""The basis that a polynomial is fitted in, powers of (x - centre) / scale, and the way back from it."""

import math

import numpy as np
from numba import types

from ..compiler import kernel, reads, writes
from ..refinement import add_product
from .transfer import Array

_CANCELLATION = 1000.0  # in a change of basis, from which the coefficients need more digits than they hold


@kernel(reads(2), reads(2), reads(2), writes(2))
def widen_ranges(x: Array, y: Array, weights: Array, ranges: Array) -> None:
    """Make each fit's (low, high) take in its usable x. The data are (fits or 1, n); no weights is an empty array."""
    for fit in range(len(ranges)):
        low, high, own_x, own_y = ranges[fit, 0], ranges[fit, 1], x[min(fit, len(x) - 1)], y[min(fit, len(y) - 1)]
        for i in range(len(own_x)):
            is_weighed = weights.size == 0 or weights[min(fit, len(weights) - 1), i] > 0.0
            if is_weighed & (own_y[i] == own_y[i]) & (abs(own_x[i]) < math.inf):
                low, high = min(low, own_x[i]), max(high, own_x[i])
        ranges[fit, 0], ranges[fit, 1] = low, high


@kernel(writes(2), types.boolean)
def choose_bases(ranges: Array, is_centred: bool) -> None:
    """Replace each range by a centre and a scale so short in binary that they round x as little as possible."""
    for fit in range(len(ranges)):
        low, high = (ranges[fit, 0], ranges[fit, 1]) if ranges[fit, 0] <= ranges[fit, 1] else (0.0, 0.0)
        reach = high / 2 - low / 2 if is_centred else max(-low, high)
        scale = math.ldexp(1.0, min(math.frexp(reach)[1], 1023))
        centre = np.rint((low / 2 + high / 2) / scale * 16) / 16 * scale  # in whole sixteenths of the scale
        ranges[fit, 0], ranges[fit, 1] = centre if is_centred else 0.0, scale


@kernel(reads(2), reads(2), reads(2), types.intp, writes(2), writes(1, types.boolean), writes(2))
def to_monomials(
    coefficients: Array, remainders: Array, bases: Array, least: int, params: Array, is_rough: Array, space: Array
) -> None:
    """Write the (fits, k) `params` of the powers of x from the `least`, by Horner's rule in double-double.

    `coefficients` are (k, fits), with NaN for a dropped one, and their `remainders` are the same or empty. `bases` is
    (fits or 1, 2), and `space` (3, k). A fit `is_rough` if so much cancelled that its remainders matter.
    """
    k, high, low, sizes = len(coefficients), space[0], space[1], space[2]
    for fit in range(len(params)):
        centre, scale = bases[min(fit, len(bases) - 1), 0], bases[min(fit, len(bases) - 1), 1]
        offset, unit, is_rough[fit] = -centre / scale, scale if least else 1.0, False
        for j in range(k):
            high[j] = 0.0 if np.isnan(coefficients[j, fit]) else coefficients[j, fit]
            low[j], sizes[j] = remainders[j, fit] if remainders.size else 0.0, abs(high[j])
        for first in range(k):
            for j in range(k - 2, first - 1, -1):
                high[j], low[j] = add_product(high[j], low[j] + offset * low[j + 1], offset, high[j + 1])
                sizes[j] += abs(offset) * sizes[j + 1]
            value = high[first] + low[first]
            is_rough[fit] |= sizes[first] > _CANCELLATION * abs(value)
            is_lost = np.isnan(coefficients[first, fit]) or unit == math.inf
            params[fit, first], unit = np.nan if is_lost else value / unit, unit * scale
