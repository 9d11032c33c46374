"""The Faddeeva function w(z) = exp(-z²) erfc(-iz), on vectors of doubles.

It is the modified trapezoidal rule of Al Azah and Chandler-Wilde (SIAM J. Numer. Anal. 59, 2021), whose nodes are
shifted by half a step wherever z would come near one. The real part keeps its own relative accuracy in a line's wings.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .elementary import cos, exp, sin
from .vector import Vector, each_unless

_NODES = 12
_STEP = math.sqrt(math.pi / _NODES)
_FAR = 1e18  # |z|², from which the first term of the asymptotic series is exact


def _sum_over_nodes(x: Vector, y: Vector, on_whole_steps: Vector) -> tuple[Vector, Vector]:
    """(2 i h z / pi) times the sum of exp(-t²) / (z² - t²)."""
    difference, product = (x - y) * (x + y), 2.0 * x * y
    plain = moment = x.like(0.0)
    for k in range(_NODES):
        half, whole = ((k + 0.5) * _STEP) ** 2, (k * _STEP) ** 2
        square = x.like(half).replace(on_whole_steps, whole)
        weight = x.like(math.exp(-half)).replace(on_whole_steps, math.exp(-whole) if k else 0.5)
        gap = difference - square
        term = weight / gap.fma(gap, product * product)
        plain, moment = plain + term, term.fma(square, moment)
    scaled, factor = x.fma(x, y * y) * plain, 2 * _STEP / math.pi
    return y * (scaled + moment) * factor, x * (scaled - moment) * factor


def _twice_gaussian(x: Vector, y: Vector, shift: Vector) -> tuple[Vector, Vector]:
    """2 exp(shift - z²)."""
    size, angle = 2.0 * exp((y - x).fma(y + x, shift)), -2.0 * x * y
    return size * cos(angle), size * sin(angle)


def _pole_term(x: Vector, y: Vector, on_whole_steps: Vector) -> tuple[Vector, Vector]:
    """2 exp(-z²) / (1 ± exp(-2 pi i z / h)), with both parts scaled to stay in range."""
    shift, angle = y * (-2 * math.pi / _STEP), x * (2 * math.pi / _STEP)
    real, imaginary = _twice_gaussian(x, y, shift)
    sign = x.like(1.0).replace(on_whole_steps, -1.0)
    a, b = sign.fma(cos(angle), exp(shift)), -sign * sin(angle)
    scale = 1.0 / a.fma(a, b * b)
    return real.fma(a, imaginary * b) * scale, imaginary.fma(a, -real * b) * scale


def _in_first_quadrant(x: Vector, y: Vector) -> list[Vector]:
    steps = x * (1 / _STEP)
    on_whole_steps = (y < x) & (abs(steps - steps.call("floor") - 0.5) < 0.25)
    parts = _sum_over_nodes(x, y, on_whole_steps)
    # Further out the pole's term is below the rounding of the real part, which is about y / |z|².
    exponent = (y - x).fma(y + x, y * (-2 * math.pi / _STEP))
    has_pole = (y < math.pi / _STEP) & ((exponent > -64.0) | ((y < 1e-9) & (exponent > -760.0)))
    poles = each_unless([x.like(0.0)] * 2, has_pole, lambda: _pole_term(x, y, on_whole_steps))
    real, imaginary = (part + pole for part, pole in zip(parts, poles, strict=True))

    def far() -> tuple[Vector, Vector]:
        size = x.replace(y > x, y)
        u, v = x / size, y / size
        scale = (1 / math.sqrt(math.pi)) / (u.fma(u, v * v) * size)
        vanishes = size.equals(math.inf)
        return (v * scale).replace(vanishes, 0.0), (u * scale).replace(vanishes, 0.0)

    return each_unless([real, imaginary], x.fma(x, y * y) > _FAR, far)


def faddeeva(x: Vector, y: Vector) -> list[Vector]:
    """The real and the imaginary part of w(x + iy)."""
    real, imaginary = _in_first_quadrant(abs(x), abs(y))
    imaginary = imaginary.replace(x < 0.0, -imaginary)

    def reflected() -> tuple[Vector, Vector]:
        twice = _twice_gaussian(x, y, x.like(0.0))
        return twice[0] - real, twice[1] + imaginary

    return each_unless([real, imaginary], y < 0.0, reflected)


@intrinsic
def faddeeva_parts(typing: Any, x: Any, y: Any) -> Any:
    """`faddeeva` for lanes of either precision."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        vectors = [Vector(builder, value) for value in values]
        if vectors[0].is_single:
            wide = faddeeva(*(vector.convert("fpext", ir.DoubleType()) for vector in vectors))
            parts = [part.convert("fptrunc", ir.FloatType()) for part in wide]
        else:
            parts = faddeeva(*vectors)
        return context.make_tuple(builder, call.return_type, [part.value for part in parts])

    return types.UniTuple(x, 2)(x, y), generate
