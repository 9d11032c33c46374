"""Elementary functions on vectors of doubles, within a few ulp over the whole range.

Each reduces its argument to a short interval and evaluates a polynomial there. `exp` also takes float32.
"""

import math
from collections.abc import Callable

from llvmlite import ir

from . import coefficients
from .vector import Vector

# The high parts end in enough zero bits for their product with an exponent to be exact.
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32
_LN2_LOW = (math.log(2) - _LN2_HIGH) + 2.3190468138462996e-17
_LN2_SINGLE_HIGH = math.floor(math.log(2) * 2**15) / 2**15
_PI_PARTS = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)
_SMALLEST_NORMAL = 2.0**-1022


def _mantissa_bits(x: Vector) -> int:
    return 23 if x.is_single else 52


def _rounder(x: Vector) -> float:
    """Adding this rounds to an integer and leaves it in the low mantissa bits."""
    return 1.5 * 2.0 ** _mantissa_bits(x)


def _times_power_of_two(x: Vector, power: Vector) -> Vector:
    """x * 2^power, if that is a normal number. `power` has the rounder added."""
    return (x.bits() + (power.bits() << _mantissa_bits(x))).floats()


def _reduce_exp(x: Vector, low: Vector | None = None) -> tuple[Vector, Vector]:
    """Split x + low into k ln 2 + r; return k (with the rounder added) and exp(r) - 1."""
    high_part = _LN2_SINGLE_HIGH if x.is_single else _LN2_HIGH
    power = x.fma(1 / math.log(2), _rounder(x))
    k = power - _rounder(x)
    r = k.fma((high_part - _LN2_HIGH) - _LN2_LOW, k.fma(-high_part, x))
    if low is not None:
        r = r + low
    return power, (r * r).fma(r.polynomial(coefficients.EXP_SINGLE if x.is_single else coefficients.EXP), r)


def _exp_anywhere(x: Vector, low: Vector | None = None, doublings: int = 0) -> Vector:
    """exp(x + low) * 2^doublings, scaled in two steps so that it overflows and underflows properly."""
    limit = 110.0 if x.is_single else 760.0
    clamped = x.clamp(-limit, limit)
    # Far below the range the answer is zero; reaching it by arithmetic is slow on some processors.
    vanishes = x < -limit
    power, excess = _reduce_exp(clamped.replace(vanishes, 0.0), low)
    half = (power - _rounder(x)).fma(0.5, _rounder(x))
    rest = (power - half) + (_rounder(x) + doublings)
    result = _times_power_of_two(excess + 1.0, half) * _times_power_of_two(x.like(1.0), rest)
    return result.replace(vanishes, 0.0).replace(~x.equals(x), x)


def exp(x: Vector) -> Vector:
    power, excess = _reduce_exp(x)
    usual = abs(x) < (86.0 if x.is_single else 707.0)
    vanishes = x < (-104.0 if x.is_single else -746.0)  # as in the wings of any narrow peak, so it is not rare
    value = _times_power_of_two(excess + 1.0, power).replace(vanishes, 0.0)
    return value.unless(~(usual | vanishes), lambda: _exp_anywhere(x))


def expm1(x: Vector) -> Vector:
    power, excess = _reduce_exp(x.clamp(-40.0, 710.0))
    half = _times_power_of_two(x.like(0.5), power)
    return (half.fma(excess, half - 0.5) * 2.0).replace(~(abs(x) > 1e-17), x)


def _reduce_log(x: Vector) -> tuple[Vector, Vector, Vector]:
    """Split a positive x into 2^e (1 + f) with 1 + f between sqrt(1/2) and sqrt(2).

    Also returns the lanes that are not positive normal numbers, which `_mend_log` must see.
    """
    unusual = ~((x > _SMALLEST_NORMAL) & (x < math.inf))
    bits = x.unless(unusual, lambda: x * 2.0**54).bits()
    one, root_half = x.like(1.0).bits(), x.like(math.sqrt(0.5)).bits()
    biased = (bits + (one - root_half)) >> 52
    fraction = (bits - (biased << 52) + one).floats() - 1.0
    exponent = (biased | x.like(2.0**52).bits()).floats() - (2.0**52 + 1023)
    return exponent.unless(unusual, lambda: exponent - 54.0), fraction, unusual


def _mend_log(result: Vector, x: Vector, unusual: Vector) -> Vector:
    return result.unless(
        unusual, lambda: result.replace(~(x < math.inf), x).replace(x < 0.0, math.nan).replace(x.equals(0.0), -math.inf)
    )


def log(x: Vector) -> Vector:
    exponent, f, unusual = _reduce_log(x)
    s = f / (f + 2.0)
    square = s * s
    # log(1 + f) = 2 atanh(s), and 2 s = f - s f keeps the leading term exact.
    correction = s.fma(square.fma(square.polynomial(coefficients.LOG), -f), exponent * _LN2_LOW)
    return _mend_log(exponent.fma(_LN2_HIGH, f + correction), x, unusual)


def log1p(x: Vector) -> Vector:
    rounded = x + 1.0
    correction = (x - (rounded - 1.0)) / rounded
    result = log(rounded) + correction.replace(~correction.equals(correction), 0.0)
    return result.replace(x.equals(0.0), x)


def _ordered_sum(big: Vector, small: Vector) -> tuple[Vector, Vector]:
    rounded = big + small
    return rounded, (big - rounded) + small


def _double_length_log(x: Vector) -> tuple[Vector, Vector]:
    """log(x) to about 64 bits, which `power` needs since exp magnifies its error up to 709 times."""
    exponent, f, unusual = _reduce_log(x)
    divisor, divisor_low = _ordered_sum(x.like(2.0), f)
    inverse = 1.0 / divisor
    s = f * inverse
    s_low = (-s).fma(divisor_low, (-s).exact_fma(divisor, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = s.exact_fma(s, -square).fma(s, square.exact_fma(s, -cube))
    second = cube * (2 / 3)
    low = cube.exact_fma(2 / 3, -second) + cube_low * (2 / 3) + (s_low * 2.0) * square.fma(square + 1.0, 1.0)
    low = cube.fma(square.fma(square.polynomial(coefficients.LOG_TAIL), 2.0**-53 / 3), low)
    high, first_error = _ordered_sum(exponent * _LN2_HIGH, s * 2.0)
    high, second_error = _ordered_sum(high, second)
    high, low = _ordered_sum(high, exponent.fma(_LN2_LOW, first_error + second_error + low))
    return _mend_log(high, x, unusual), low


def power(x: Vector, y: Vector) -> Vector:
    high, low = _double_length_log(abs(x))
    product = y * high
    product_low = y.fma(low, y.exact_fma(high, -product))
    doublings, excess = _reduce_exp(product, product_low)
    size = _times_power_of_two(excess + 1.0, doublings).unless(
        ~(abs(product) < 707.0),
        lambda: _exp_anywhere(product, product_low.replace(~(abs(product) < 760.0), 0.0)).replace(
            abs(x).equals(1.0) | y.equals(0.0), 1.0
        ),
    )

    def with_sign() -> Vector:
        whole = y.call("floor").equals(y)
        odd = whole & ~(y * 0.5).call("floor").equals(y * 0.5)
        return size.replace(odd, -size).replace(~whole & (x < 0.0) & (x > -math.inf), math.nan)

    return size.unless(x.like(1.0).call("copysign", x) < 0.0, with_sign)


def power_by_log(x: Vector, y: Vector, log_x: Vector) -> Vector:
    """x^y, for a y that is off in its last digit."""
    product = y * log_x
    return exp(product).unless(~product.equals(product), lambda: in_double(power)(x, y))


def mended_log(guess: Vector, x: Vector) -> Vector:
    """log(x), given the sum of the logarithms of its factors. That fails if two are negative, or x overflowed."""
    holds = (abs(guess) < (80.0 if x.is_single else 700.0)) | abs(guess).equals(math.inf)
    return guess.unless(~holds, lambda: in_double(log)(x))


def _sine(x: Vector, quarter_turns: int, symbol: str) -> Vector:
    """sin(x + quarter_turns * pi / 2). Huge arguments go to the C function `symbol`."""
    turns = (x.fma(1 / math.pi, 0.5) + _rounder(x)) if quarter_turns else x.fma(1 / math.pi, _rounder(x))
    multiple = turns - _rounder(x) - quarter_turns / 2
    r = x
    for part in _PI_PARTS:
        r = multiple.exact_fma(-part, r)
    square = r * r
    value = (r * square).fma(square.polynomial(coefficients.SIN), r)
    signed = (value.bits() ^ (turns.bits() << 63)).floats()
    return signed.unless(abs(x) > 1e9, lambda: x.lane_by_lane(symbol))


def sin(x: Vector) -> Vector:
    return _sine(x, 0, "sin").replace(x.equals(0.0), x)


def cos(x: Vector) -> Vector:
    return _sine(x, 1, "cos").replace(abs(x) < 1e-9, 1.0)


def tan(x: Vector) -> Vector:
    return sin(x) / cos(x)


def arctan(x: Vector) -> Vector:
    size = abs(x)
    middle, far = size > math.tan(math.pi / 8), size > math.tan(3 * math.pi / 8)
    numerator = size.replace(middle, size - 1.0).replace(far, -1.0)
    t = numerator / x.like(1.0).replace(middle, size + 1.0).replace(far, size)
    turn = x.like(0.0).replace(middle, 0.25).replace(far, 0.5)
    square = t * t
    rest = (t * square).fma(square.polynomial(coefficients.ATAN), turn * _PI_PARTS[1]) + t
    return turn.fma(math.pi, rest).call("copysign", x)


def tanh(x: Vector) -> Vector:
    excess = expm1(abs(x).clamp(0.0, 20.0) * 2.0)
    return (excess / (excess + 2.0)).call("copysign", x)


def cosh(x: Vector) -> Vector:
    half = _exp_anywhere(abs(x), doublings=-1)
    return half + 0.25 / half


def sinh(x: Vector) -> Vector:
    excess = expm1(abs(x))
    near = (excess + excess / (excess + 1.0)) * 0.5
    return near.unless(abs(x) > 700.0, lambda: cosh(x)).call("copysign", x)


def _upper_tail(size: Vector) -> Vector:
    """erfc of a non-negative argument."""
    size = size.clamp(0.0, 27.5)
    square = size * size
    scaled = ((size - 4.0) / (size + 4.0)).polynomial(coefficients.ERFC) / size.fma(2.0, 1.0)
    return exp(-square) * scaled.fma((-size).exact_fma(size, square), scaled)


def _erf_near_zero(x: Vector) -> Vector:
    return x * (x * x).polynomial(coefficients.ERF)


def erf(x: Vector) -> Vector:
    far = (1.0 - _upper_tail(abs(x).clamp(0.0, 6.0))).call("copysign", x)
    return far.replace(abs(x) < 1.0, _erf_near_zero(x))


def erfc(x: Vector) -> Vector:
    upper = _upper_tail(abs(x))
    return upper.replace(x < 0.0, 2.0 - upper).replace(abs(x) < 0.5, 1.0 - _erf_near_zero(x))


def in_double(emit: Callable[..., Vector]) -> Callable[..., Vector]:
    """Let a function of doubles take float32 vectors too."""

    def widened(*vectors: Vector) -> Vector:
        if not vectors[0].is_single:
            return emit(*vectors)
        return emit(*(vector.convert("fpext", ir.DoubleType()) for vector in vectors)).convert(
            "fptrunc", ir.FloatType()
        )

    return widened


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    "exp": exp,
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    **{
        f.__name__: in_double(f) for f in (expm1, log, log1p, power, sin, cos, tan, arctan, tanh, cosh, sinh, erf, erfc)
    },
}
