"""Checksums of arrays. Each value is mixed with its position and the results are added, in wrapping integers, so
neither the layout in memory nor the order of the work changes a sum.
"""

from typing import Any

from numba import types, uint64

from ..compiler import inline, kernel, reads, writes
from ..simd.memory import elements

BITS, SUMS = reads(3, types.uint64), writes(1, types.uint64)
_STEP = 0x1E3779B97F4A7C15  # between the keys of neighbouring positions: odd, with well mixed bits


@inline
def _mix(bits: Any, key: Any) -> Any:
    keyed = bits ^ key
    return (keyed & uint64(0xFFFFFFFF)) * (keyed >> uint64(32)) + bits


@inline
def _sum_run(values: Any, count: int, stride: int, position: int, gap: int) -> Any:
    """Of `count` values `stride` apart in memory, whose positions are `gap` apart."""
    total, key, step = uint64(0), uint64(position * _STEP), uint64(gap * _STEP)
    for i in range(count):
        total += _mix(values[i * stride], key)
        key += step
    return total


def sum_fits(bits: Any, first: int, sums: Any) -> None:
    """Add to `sums` that of each fit's (n, p) `bits`, whose positions are counted from `first`."""
    (fits, n, p), (by_fit, by_row, by_column) = bits.shape, bits.strides
    if by_fit == 8 and fits >= 16 and sums.strides[0] == 8:
        totals = elements(sums)
        for i in range(n):
            for j in range(p):
                values, key = elements(bits[:, i, j]), uint64((first + i * p + j) * _STEP)
                for fit in range(fits):
                    totals[fit] += _mix(values[fit], key)
    elif by_row == 8 * p and (by_column == 8 or p == 1):
        for fit in range(fits):
            sums[fit] += _sum_run(elements(bits[fit]), n * p, 1, first, 1)
    else:
        for fit in range(fits):
            for j in range(p):
                sums[fit] += _sum_run(elements(bits[fit, :, j]), n, by_row // 8, first + j, p)


@kernel(BITS, types.intp, SUMS)
def add_checksums(bits: Any, first: int, sums: Any) -> None:
    sum_fits(bits, first, sums)
