"""Moves values between arrays of any layout and lanes.

`fits` lists the fit in each of the WIDTH lanes. Spare lanes repeat the last fit. An input whose axis
of fits has length one is shared by all of them.
"""

from typing import Any

from ..compiler import inline
from ..primitives import Reals, per_row, real, tail
from ..simd.intrinsics import lane
from ..simd.memory import address_of, load_run, load_scattered, load_square, prefetch, store_run
from ..simd.targets import FITS, WIDTH

Integers = Any  # a pointer or array of them
Array = Any


@inline
def choose_run(fits: Integers, first: int, count: int) -> None:
    """Put the fits from `first` on in the lanes."""
    for i in range(WIDTH):
        fits[i] = min(first + i % FITS, count - 1)


@inline
def choose_listed(fits: Integers, listed: Integers, first: int, count: int) -> None:
    for i in range(WIDTH):
        fits[i] = listed[min(first + i % FITS, count - 1)]


@inline
def fit_stride(array: Array, axis: int) -> int:
    return array.strides[axis] if array.shape[axis] > 1 else 0


@inline
def locate(addresses: Integers, start: int, fits: Integers, stride: int) -> None:
    for i in range(WIDTH):
        addresses[i] = start + fits[i] * stride


@inline
def _evenly_spaced(values: Integers, count: int, step: int) -> bool:
    even = True
    for i in range(count):
        even &= values[i] == values[0] + i * step
    return even


def read_series(array: Array, addresses: Integers, count: int, stride: int, target: Reals, step: int) -> None:
    """target[i * step] = for each lane, the element i * stride bytes past its address.

    Meanwhile it fetches what lies as far again past the last lane, where the next call most likely reads.
    """
    ahead = WIDTH * (addresses[1] - addresses[0])
    if stride == array.itemsize and count >= WIDTH:
        for first in range(0, count, WIDTH):
            start = min(first, count - WIDTH)  # the last square overlaps the one before
            load_square(array, addresses, start * stride, tail(target, start * step), step)
            for i in range(WIDTH):
                prefetch(addresses[i] + ahead + start * stride)
    elif _evenly_spaced(addresses, WIDTH, array.itemsize):
        for i in range(count):
            prefetch(addresses[0] + 2 * ahead + i * stride)
            target[i * step] = load_run(array, addresses[0] + i * stride, per_row)
    else:
        for i in range(count):
            target[i * step] = load_scattered(array, addresses, i * stride, per_row)


def read_fields(table: Array, fits: Integers, addresses: Integers, target: Reals) -> None:
    """Read the columns `fits` of a (fields, fits) table. `addresses` is scratch."""
    locate(addresses, address_of(table), fits, fit_stride(table, 1))
    if _evenly_spaced(addresses, FITS, table.itemsize):
        for field in range(len(table)):
            target[field] = load_run(table, addresses[0] + field * table.strides[0], real)
    else:
        for field in range(len(table)):
            target[field] = load_scattered(table, addresses, field * table.strides[0], real)


def write_fields(source: Reals, fits: Integers, table: Array) -> None:
    """Write the columns `fits` of a (fields, fits) table. Of repeated fits, the first lane's is kept."""
    if table.strides[1] == table.itemsize and _evenly_spaced(fits, FITS, 1):
        start = address_of(table) + fits[0] * table.itemsize
        for field in range(len(table)):
            prefetch(start + field * table.strides[0] + 128)
            store_run(table, start + field * table.strides[0], source[field])
    else:
        for i in range(FITS - 1, -1, -1):
            if i == 0 or fits[i] != fits[i - 1]:
                for field in range(len(table)):
                    table[field, fits[i]] = lane(source[field], i)
