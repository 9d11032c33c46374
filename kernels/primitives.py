"""The primitives that portable algorithms are written in, defined on plain scalars.

An algorithm imports these and has no branch on a problem's values, except through `any_lane`.
As written it runs in Python on one problem. A target replaces them: with SIMD lanes that hold
several problems, with lanes that hold several rows of one problem, or with a GPU thread's scalars.
"""

import math
from typing import Any

import numpy as np

from .slots import declare_slots

type Real = Any  # a number per problem
type Mask = Any  # a truth value per problem; combine with &, | and ~
type Reals = Any  # a flat, indexable run of Real

EPS = float(np.finfo(np.float64).eps)
TINY = float(np.finfo(np.float64).tiny)  # the least number with all its digits
INF, NAN = math.inf, math.nan

real: Any = np.float64  # makes a value per problem, and names its type to `local.array`
per_row: Any = np.float64  # the same for a value that `total` will sum over rows
integer: Any = np.intp  # as a plain integer: Numba would compile a callee again for a literal
sqrt: Any = np.sqrt
log: Any = np.log


class local:
    """Stack storage, spelled as CUDA requires. The size must be a compile-time constant."""

    @staticmethod
    def array(size: int, dtype: Any) -> Reals:
        return np.full(size, np.nan, dtype)


def where(mask: Mask, chosen: Real, otherwise: Real) -> Real:
    return real(chosen) if mask else real(otherwise)


def fma(a: Real, b: Real, c: Real) -> Real:
    """a * b + c, fused where the hardware can."""
    return a * b + c


def product_error(a: Real, b: Real, product: Real) -> Real:
    """Exactly a * b - product, where `product` is the rounded a * b (Dekker's splitting)."""
    a_big, b_big = a * 134217729.0, b * 134217729.0
    a_high, b_high = a_big - (a_big - a), b_big - (b_big - b)
    a_low, b_low = a - a_high, b - b_high
    return ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def rounded_product(a: Real, b: Real) -> Real:
    """a * b, never fused into a later sum."""
    return a * b


def any_lane(mask: Mask) -> bool:
    return bool(mask)


def count_lanes(mask: Mask) -> int:
    return 1 if mask else 0


def total(value: Real) -> Real:
    """The sum of a `per_row` value over the lanes that share a problem."""
    return value


def first_where(mask: Mask, value: Real) -> Real:
    """A `per_row` value from the first of a problem's lanes where `mask` holds, else 0."""
    return where(mask, value, 0.0)


def not_unrolled(count: int) -> int:
    """The count of a loop whose body is too long to be repeated in the code."""
    return count


def tail(values: Reals, start: int) -> Reals:
    """The same storage from `start` on."""
    return values[start:]


declare_slots(
    globals(),
    "EPS TINY real per_row sqrt log local where fma product_error rounded_product any_lane count_lanes "
    "total first_where not_unrolled tail",
)
