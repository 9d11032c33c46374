"""Small kernels on arrays of any real dtypes. The elementwise ones take matrices of one shape."""

from typing import Any

from ..primitives import INF, real
from .access import cuda

Array = Any


def copy_values(source: Array, target: Array) -> None:
    row, column = cuda.grid(1) // target.shape[1], cuda.grid(1) % target.shape[1]
    if row < target.shape[0]:
        target[row][column] = source[row, column]  # with one index, the compiler keeps unsigned values so


def compare_values(left: Array, right: Array, found: Array) -> None:
    """Set found[0] if some left value is below the right one, and found[1] if some is not."""
    row, column = cuda.grid(1) // left.shape[1], cuda.grid(1) % left.shape[1]
    if row < left.shape[0]:
        outcome = 0 if real(left[row, column]) < real(right[row, column]) else 1
        if found[outcome] == 0:  # so that most threads only read
            found[outcome] = 1


def find_positive(values: Array, found: Array) -> None:
    """Set found[0] if there is one. A thread reads a column."""
    if cuda.grid(1) < values.shape[1]:
        for row in range(values.shape[0]):
            if values[row, cuda.grid(1)] > 0 and found[0] == 0:
                found[0] = 1


def mark_zeros(source: Array, target: Array) -> None:
    row, column = cuda.grid(1) // target.shape[1], cuda.grid(1) % target.shape[1]
    if row < target.shape[0]:
        target[row, column] = source[row, column] == 0


def negate_where_negative(signs: Array, target: Array) -> None:
    row, column = cuda.grid(1) // target.shape[1], cuda.grid(1) % target.shape[1]
    if row < target.shape[0] and signs[row, column] < 0:
        target[row, column] = -target[row, column]


def move_tables(source: Array, target: Array, places: Array) -> None:
    """target[places[1]] = source[places[0]], for arrays of (n, p) tables."""
    n, p = source.shape[1], source.shape[2]
    which, entry = cuda.grid(1) // (n * p), cuda.grid(1) % (n * p)
    if which < places.shape[1]:
        target[places[1, which], entry // p, entry % p] = source[places[0, which], entry // p, entry % p]


def weigh_values(tables: Array, sums: Array) -> None:
    """A checksum of each (n, p) table: its values, weighted by position. The same thread repeats it exactly."""
    fit = cuda.grid(1)
    if fit < tables.shape[0]:
        total, weight = real(0.0), real(1.0)
        for i in range(tables.shape[1]):
            for j in range(tables.shape[2]):
                value = real(tables[fit, i, j])
                weight += 0.618033988749895 if weight < 1.381966011250105 else -0.381966011250105
                total += weight * (value if abs(value) < INF else real(0.7390851332))
        sums[fit] = total
