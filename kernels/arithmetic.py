"""Small portable helpers on values and runs of values."""

from .compiler import inline
from .primitives import INF, Mask, Real, Reals, real, sqrt, where


@inline
def larger(a: Real, b: Real) -> Real:
    """The maximum; `b` if either is NaN."""
    return where(a > b, a, b)


@inline
def smaller(a: Real, b: Real) -> Real:
    """The minimum; `b` if either is NaN."""
    return where(a < b, a, b)


@inline
def is_finite(value: Real) -> Mask:
    return abs(value) < INF


@inline
def reciprocal(value: Real) -> Real:
    """1 / value for a positive value, else 0."""
    return where(value > 0.0, 1.0 / value, 0.0)


@inline
def fill(values: Reals, count: int, value: Real) -> None:
    for i in range(count):
        values[i] = value


@inline
def copy(source: Reals, target: Reals, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@inline
def copy_where(mask: Mask, source: Reals, target: Reals, count: int) -> None:
    for i in range(count):
        target[i] = where(mask, source[i], target[i])


@inline
def sum_of_squares(values: Reals, count: int) -> Real:
    result = real(0.0)
    for i in range(count):
        result += values[i] * values[i]
    return result


@inline
def scaled_norm(scale: Reals, values: Reals, count: int) -> Real:
    result = real(0.0)
    for i in range(count):
        scaled = scale[i] * values[i]
        result += scaled * scaled
    return sqrt(result)
