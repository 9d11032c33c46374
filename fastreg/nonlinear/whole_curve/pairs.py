"""Complex numbers as pairs of real symbols, and their elementary functions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..tracing.symbols import Symbol, Truth, Untraceable, apply_function, faddeeva, has_sign_bit

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 10
_ERF_SERIES = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6))


class NeedsZeroSigns(BaseException):
    """A value lies on a branch cut, whose side was simplified away. It is no `Exception`, so no model catches it."""


def _real(name: str, *operands: Any) -> Symbol:
    return apply_function(operands[0].graph, name, operands)


@dataclass(eq=False)
class Pair:
    real: Symbol
    imag: Symbol

    def like(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            return other
        parts = (other, 0) if isinstance(other, Symbol) else (other.real, other.imag)
        return Pair(*map(self.real.graph.admit, parts))

    def __add__(self, other: Any) -> "Pair":
        other = self.like(other)
        return Pair(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Any) -> "Pair":
        other = self.like(other)
        return Pair(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Any) -> "Pair":
        other = self.like(other)
        return Pair(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: Any) -> "Pair":
        other = self.like(other)
        if self.real.graph.keeps_zero_signs:  # type: ignore[attr-defined]
            return _divide_by_smith(self, other)
        if _is_zero(other.imag):
            return Pair(self.real / other.real, self.imag / other.real)
        other, scale = _rescale(other)
        factor = 1 / other.square_size()
        return self * Pair(other.real * factor * scale, other.imag * -factor * scale)

    def __neg__(self) -> "Pair":
        return Pair(-self.real, -self.imag)

    def conjugate(self) -> "Pair":
        return Pair(self.real, -self.imag)

    def square_size(self) -> Symbol:
        return self.real * self.real + self.imag * self.imag

    def reciprocal(self) -> "Pair":
        return self.like(1) / self


def _is_zero(symbol: Symbol) -> bool:
    return symbol.number == symbol.literal(0).number


def _rescale(z: Pair) -> tuple[Pair, Symbol]:
    """Return `z` times a power of two that keeps its square in range, and that power."""
    size = abs(z.real) + abs(z.imag)
    scale = (size > size.literal(2.0**500)).where(size.literal(2.0**-600), size.literal(1))
    scale = (size < size.literal(2.0**-500)).where(size.literal(2.0**600), scale)
    return Pair(z.real * scale, z.imag * scale), scale


def _divide_by_smith(a: Pair, b: Pair) -> Pair:
    """NumPy's algorithm, and so its signs of zero."""
    is_flat = abs(b.real) >= abs(b.imag)
    larger, smaller = is_flat.where(b.real, b.imag), is_flat.where(b.imag, b.real)
    ratio = smaller / larger
    scale = 1 / (larger + smaller * ratio)
    real = is_flat.where(a.real + a.imag * ratio, a.real * ratio + a.imag)
    return Pair(real * scale, is_flat.where(a.imag - a.real * ratio, a.imag * ratio - a.real) * scale)


def _size(z: Pair) -> Symbol:
    if _is_zero(z.real):
        return abs(z.imag)
    z, scale = _rescale(z)
    return _real("sqrt", z.square_size()) / scale


def _get_side(across: Symbol) -> Symbol:
    """Return whether a value is on the negative side of a branch cut, given its coordinate `across` that."""
    graph: Any = across.graph
    if not graph.keeps_zero_signs and (values := graph.data(across)) is not None and not values.all():
        raise NeedsZeroSigns
    return has_sign_bit(across)


def _arctan2(y: Symbol, x: Symbol) -> Symbol:
    """From the vector arctan."""
    half_turn, is_steep = _get_side(y).where(-math.pi, math.pi), abs(y) > abs(x)
    if _is_zero(x):
        return 0.5 * half_turn * (y != 0)
    slope = is_steep.where(-x, y) / is_steep.where(y, (x == 0).where(1, x))
    return _real("arctan", slope) + is_steep.where(0.5 * half_turn, has_sign_bit(x).where(half_turn, 0))


def angle(z: Pair) -> Symbol:
    return _arctan2(z.imag, z.real)


def _exp(z: Pair) -> Pair:
    size = _real("exp", z.real)
    return Pair(size * _real("cos", z.imag), size * _real("sin", z.imag))


def _expm1(z: Pair) -> Pair:
    real = _real("expm1", z.real) * _real("cos", z.imag) - 2 * _real("sin", 0.5 * z.imag) ** 2
    return Pair(real, _exp(z).imag)


def _log(z: Pair) -> Pair:
    return Pair(_real("log", _size(z)), angle(z))


def _log1p(z: Pair) -> Pair:
    far = _log(Pair(z.real + 1, z.imag))
    near = 0.5 * _real("log1p", z.real * (2 + z.real) + z.imag * z.imag)
    return Pair((z.square_size() < 0.25).where(near, far.real), far.imag)


def _sqrt(z: Pair) -> Pair:
    larger = _real("sqrt", 0.5 * (_size(z) + abs(z.real)))
    signed, is_left, is_below = (larger == 0).where(z.imag, 0.5 * z.imag / larger), z.real < 0, _get_side(z.imag)
    real = is_left.where(is_below.where(-signed, signed), larger)
    return Pair(real, is_left.where(is_below.where(-larger, larger), signed))


def power(z: Pair, exponent: Any) -> Pair:
    if isinstance(exponent, Pair | Symbol | complex) or (exponent != 0.5 and exponent not in range(-8, 9)):
        value, is_zero = _exp(_log(z) * exponent), (z.real == 0) & (z.imag == 0)
        at_zero = (z.like(exponent).real > 0).where(0, (z.like(exponent).square_size() == 0).where(1, math.nan))
        return Pair(is_zero.where(at_zero, value.real), is_zero.where(0, value.imag))
    if exponent == 0.5:
        return _sqrt(z)
    if exponent == 1:
        return z
    if exponent <= 0:
        return power(z, -exponent).reciprocal() if exponent else z.like(1)
    half = power(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half


def _cosh(z: Pair) -> Pair:
    return Pair(_real("cosh", z.real) * _real("cos", z.imag), _real("sinh", z.real) * _real("sin", z.imag))


def _sinh(z: Pair) -> Pair:
    return Pair(_real("sinh", z.real) * _real("cos", z.imag), _real("cosh", z.real) * _real("sin", z.imag))


def _tanh(z: Pair) -> Pair:
    """In a form that does not overflow."""
    t, sine, cosine = _real("tanh", z.real), _real("sin", z.imag), _real("cos", z.imag)
    return Pair(t * cosine, sine) / Pair(cosine, t * sine)


def _arctanh(z: Pair) -> Pair:
    """This and the next two are Kahan's forms (Branch Cuts for Complex Elementary Functions, 1987)."""
    x, y = abs(z.real), z.imag
    real = 0.25 * _real("log1p", 4 * x / ((1 - x) * (1 - x) + y * y))
    return Pair((z.real < 0).where(-real, real), 0.5 * _arctan2(2 * y, (1 - x) * (1 + x) - y * y))


def _arcsin(z: Pair) -> Pair:
    a, b = _sqrt(Pair(1 - z.real, -z.imag)), _sqrt(Pair(1 + z.real, z.imag))
    real = _arctan2(z.real, abs(a.real * b.real - a.imag * b.imag))
    return Pair(real, _real("arcsinh", a.real * b.imag - a.imag * b.real))


def _arccos(z: Pair) -> Pair:
    a, b = _sqrt(Pair(1 - z.real, -z.imag)), _sqrt(Pair(1 + z.real, z.imag))
    return Pair(2 * _arctan2(a.real, b.real), _real("arcsinh", b.real * a.imag - b.imag * a.real))


def _erfc(z: Pair) -> Pair:
    """Left of the imaginary axis the factors would overflow, so it is reflected."""
    is_left = z.real < 0
    z = each_part(is_left.where, -z, z)
    value = _exp(-(z * z)) * _wofz(z * 1j)
    return each_part(is_left.where, -value + 2, value)


def _erf(z: Pair) -> Pair:
    series, square = z.like(0), z * z
    for coefficient in reversed(_ERF_SERIES):
        series = series * square + coefficient
    return each_part((z.square_size() < 0.01).where, series * z, -_erfc(z) + 1)


def _wofz(z: Pair) -> Pair:
    return Pair(*faddeeva(z.real, z.imag))


def _log_gamma(z: Pair) -> Pair:
    """Stirling's series, after a shift. It does not hold left of the imaginary axis."""
    w = z + _STIRLING_FROM
    inverse, series = w.reciprocal(), z.like(0)
    for coefficient in reversed(_STIRLING):
        series = series * (inverse * inverse) + coefficient
    value = (w - 0.5) * _log(w) - w + 0.5 * math.log(2 * math.pi) + series * inverse
    for j in range(0, _STIRLING_FROM, 2):  # two factors cannot turn past the cut
        value = value - _log((z + j) * (z + (j + 1)))
    return value + z.real.graph.guard(z.real < 0, 0, "gamma has a complex argument with a negative real part")


def _turned(function: Callable[[Pair], Pair]) -> Callable[[Pair], Pair]:
    """Return -i f(i z) for an odd f that is real on the real axis. Exchanging the parts keeps the signs of zero."""
    return lambda z: Pair((value := function(Pair(z.imag, z.real))).imag, value.real)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": Pair.__add__,
    "subtract": Pair.__sub__,
    "multiply": Pair.__mul__,
    "divide": Pair.__truediv__,
    "negative": Pair.__neg__,
    "positive": lambda z: z,
    "conjugate": Pair.conjugate,
    "reciprocal": Pair.reciprocal,
    "square": lambda z: z * z,
    "absolute": _size,
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "isnan": lambda z: _real("isnan", z.real) | _real("isnan", z.imag),
    "isfinite": lambda z: _real("isfinite", z.real) & _real("isfinite", z.imag),
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "log10": lambda z: each_part(lambda part: part / math.log(10), _log(z)),
    "log2": lambda z: each_part(lambda part: part / math.log(2), _log(z)),
    "sqrt": _sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "arcsinh": _turned(_arcsin),
    "arctanh": _arctanh,
    "sin": _turned(_sinh),
    "cos": lambda z: _cosh(Pair(-z.imag, z.real)),
    "tan": _turned(_tanh),
    "arcsin": _arcsin,
    "arccos": _arccos,
    "arctan": _turned(_arctanh),
    "wofz": _wofz,
    "erfcx": lambda z: _wofz(z * 1j),
    "erfc": _erfc,
    "erf": _erf,
    "loggamma": _log_gamma,
    "gamma": lambda z: _exp(_log_gamma(z)),
}


def apply_to_any(graph: Any, name: str, *operands: Any) -> Any:
    """The NumPy or SciPy function `name` of symbols, pairs or numbers."""
    if name.startswith(("bitwise_", "invert")) and not all(type(o) in (Truth, bool) for o in operands):
        raise Untraceable(f"it applies {name} to integers that depend on the parameters")
    if name != "wofz" and not any([type(operand) is Pair or type(operand) is complex for operand in operands]):
        return apply_function(graph, name, operands)
    like = Pair(graph.admit(0), graph.admit(0)).like
    if name in ("power", "float_power"):
        return power(like(operands[0]), operands[1])
    if name not in _FUNCTIONS:
        raise Untraceable(f"it passes a complex value that depends on the parameters to {name}")
    return _FUNCTIONS[name](*map(like, operands))


def each_part(function: Callable[..., Symbol], *pieces: Any) -> Any:
    """A real-linear function of symbols or pairs."""
    pair = next((piece for piece in pieces if type(piece) is Pair), None)
    if pair is None:
        return function(*pieces)
    pairs = [pair.like(piece) for piece in pieces]
    return Pair(function(*(z.real for z in pairs)), function(*(z.imag for z in pairs)))
