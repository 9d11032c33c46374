"""Stand-ins for the parameters, which record what a model does with them.

The model sees the real x, so whatever it computes from x alone is done by NumPy as usual. Each array or
number that then meets a symbol becomes an input of the graph: a feature or a constant. Their values are not
part of the graph, so a changed closure is never stale and costs no compilation.
"""

import math
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np

Node = tuple[Any, ...]  # (operation, *earlier nodes), or (kind of leaf, its number or value)
LEAVES = ("parameter", "feature", "constant", "literal", "ones", "state", "time")  # the last three: `whole_curve`

_MOST_NODES = 4000
COMPARISONS = frozenset(["less", "less_equal", "equal"])


class Untraceable(Exception):
    """The model did something that a graph cannot hold."""


class PerFit:
    """An input of a graph that holds (fits, n) or (fits, 1) `values`."""

    values: np.ndarray


class Graph:
    """Nodes in the order they were made, each once."""

    may_pool = False  # whether the values of several fits were handed to code that may have mixed them
    guards: tuple[str, ...] = ()  # see `guard`
    is_doubtful = False  # whether the model hid a symbol in an array, or caught a refusal and went on

    def __init__(self, n: int = 0, nodes: tuple[Node, ...] = ()) -> None:
        self.n = n
        self.numbers = {node: number for number, node in enumerate(nodes)}
        self.features: list[np.ndarray] = []  # each (n,) or (fits, n)
        self.constants: list[Any] = []  # each a number or (fits, 1)
        self._varying: list[bool] = []
        # By id: the value, which keeps its id unique; its contents, since the model may edit it; and its symbol
        self._inputs: dict[int, tuple[Any, Any, Symbol]] = {}

    def add(self, *node: Any) -> "Symbol":
        return Symbol(self, self.numbers.setdefault(node, len(self.numbers)))

    def add_input(self, kind: str, values: Any) -> "Symbol":
        """A new "feature" or "constant"."""
        inputs = self.features if kind == "feature" else self.constants
        inputs.append(values)
        return self.add(kind, len(inputs) - 1)

    def apply(self, operation: str, *operands: Any) -> "Symbol":
        if len(self.numbers) > _MOST_NODES and self.n:
            raise Untraceable(f"it takes more than {_MOST_NODES} operations on the parameters")
        node: list[Any] = [operation]
        before = last = None
        for operand in operands:
            before, last = last, operand if type(operand) is Symbol else self.admit(operand)
            node.append(last.number)
        kind = Truth if operation in COMPARISONS else Symbol
        if type(last) is Truth and (before is None or type(before) is Truth) and self.n:
            if operation == "add":
                return before | last
            kind = Truth if operation in ("multiply", "where", "absolute") else kind
        return kind(self, self.numbers.setdefault(tuple(node), len(self.numbers)))

    def admit(self, value: Any) -> "Symbol":
        """A symbol for a number or array of the model's own. While differentiating (n = 0) numbers are literal."""
        if isinstance(value, Symbol):
            return value
        if not self.n:
            return self.add("literal", float(value))
        known, contents = self._inputs.get(id(value)), _contents(value)
        if known is None or known[1] != contents:
            known = self._inputs[id(value)] = value, contents, self._new_input(_values_of(value))
        return known[2]

    def overwrite(self, target: Any, result: "Symbol") -> "Symbol":
        """Make every name for the array `target` stand for `result`, as an operation in place does."""
        if isinstance(target, Symbol):
            target.number = result.number
            return target
        if getattr(target, "base", None) is not None:
            raise Untraceable("it writes a value that depends on the parameters into a view of an array")
        self.is_doubtful = True  # a view or an alias of `target` keeps its old values
        self._inputs[id(target)] = target, _contents(target), result
        return result

    def guard(self, is_invalid: "Symbol", value: Any, reason: str) -> "Symbol":
        """Return `value`, but NaN where a lowering does not hold. A fit that this stops is run by direct calls."""
        self.guards += (reason,) * (reason not in self.guards)
        return is_invalid.where(math.nan, value)

    def varies_by_point(self, symbol: "Symbol") -> bool:
        """Whether a direct call would have an array here, and not a number."""
        for operation, *operands in islice(self.numbers, len(self._varying), symbol.number + 1):
            inherits = operation not in LEAVES and any([self._varying[i] for i in operands])
            self._varying.append(inherits or operation == "feature")
        return self._varying[symbol.number]

    def _new_input(self, values: np.ndarray) -> "Symbol":
        if values.dtype.kind not in "biuf" or values.ndim > 2 or values.shape[-1:] not in ((), (1,), (self.n,)):
            raise Untraceable(f"it combines a parameter with an array of shape {values.shape} and type {values.dtype}")
        if values.shape[-1:] == (self.n,):
            symbol = self.add_input("feature", values.copy() if _may_change(values) else values)
        else:
            symbol = self.add_input("constant", values.item() if values.size == 1 else values)
        return Truth(self, symbol.number) if values.dtype.kind == "b" else symbol


def _may_change(values: np.ndarray) -> bool:
    """Arrays of many curves are too large to guard, and their traces are always checked."""
    return values.ndim < 2 and values.flags.writeable


def as_plain_array(value: Any) -> np.ndarray:
    """Raises `Untraceable` for an array whose type gives its arithmetic another meaning, as units or a mask do."""
    if type(value) is not np.ndarray and issubclass(type(value), np.ndarray) and type(value) is not np.memmap:
        raise Untraceable(f"it combines a parameter with a {type(value).__name__}")
    return np.asarray(value)


def _values_of(value: Any) -> np.ndarray:
    return value.values if isinstance(value, PerFit) else as_plain_array(value)


def _contents(value: Any) -> Any:
    if isinstance(value, PerFit):
        return id(value.values)
    return value.tobytes() if type(value) is np.ndarray and _may_change(value) else None


def _in_place(operator: Callable[..., "Symbol"]) -> Callable[..., "Symbol"]:
    """`+=` and its like change an array under all its names, but only rebind a number."""

    def update(self: "Symbol", other: Any) -> "Symbol":
        result = operator(self, other)
        return self.graph.overwrite(self, result) if self.graph.varies_by_point(self) else result

    return update


def _forward(operation: str) -> Callable[..., "Symbol"]:
    return lambda *operands: operands[0].graph.apply(operation, *operands)


def _reflected(operation: str) -> Callable[..., "Symbol"]:
    return lambda self, other: self.graph.apply(operation, other, self)


def _refusal(reason: str) -> Callable[..., Any]:
    def refuse(self: "Symbol", *arguments: Any) -> Any:
        self.graph.is_doubtful = True
        raise Untraceable(reason)

    return refuse


class Symbol:
    """A value that depends on the parameters."""

    __slots__ = ("graph", "number")

    def __init__(self, graph: Graph, number: int) -> None:
        self.graph, self.number = graph, number

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a model that asks `isinstance` takes the same way as in a direct call."""
        return np.ndarray if self.graph.varies_by_point(self) else np.float64

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __lt__, __gt__ = _forward("less"), _reflected("less")
    __le__, __ge__ = _forward("less_equal"), _reflected("less_equal")
    __neg__, __abs__, __rpow__ = _forward("negative"), _forward("absolute"), _reflected("power")
    __eq__ = _forward("equal")  # type: ignore[assignment]
    __hash__ = _refusal("it looks a parameter up in a table or cache")
    __bool__ = _refusal("it branches on a parameter")
    __float__ = __int__ = __index__ = _refusal("it makes a plain number of a parameter")

    def __pow__(self, exponent: Any) -> "Symbol":
        if not isinstance(exponent, Symbol) and isinstance(exponent, int | float | np.integer):
            if exponent == 0.5:
                return self.graph.apply("sqrt", self)
            if exponent in range(2, 9):
                half = self ** (int(exponent) // 2)
                return half * half * self if exponent % 2 else half * half
            if exponent == 1 or exponent in range(-8, 0):
                return +self if exponent == 1 else self.literal(1) / self**-exponent
        return self.graph.apply("power", self, exponent)

    __iadd__, __isub__, __imul__, __itruediv__, __ipow__ = map(
        _in_place, (__add__, __sub__, __mul__, __truediv__, __pow__)
    )

    def __pos__(self) -> "Symbol":
        return Symbol(self.graph, self.number)

    def __invert__(self) -> "Symbol":
        return self == self.literal(0)

    def __ne__(self, other: object) -> "Symbol":  # type: ignore[override]
        return ~(self == other)

    def __and__(self, other: Any) -> "Symbol":
        both = self.where(self.graph.admit(other).where(self.literal(1), self.literal(0)), self.literal(0))
        return Truth(self.graph, both.number)

    def __or__(self, other: Any) -> "Symbol":
        return ~(~self & ~self.graph.admit(other))

    def __floordiv__(self, other: Any) -> "Symbol":
        return _divide_with_remainder(self, self.graph.admit(other))[0]

    def __mod__(self, other: Any) -> "Symbol":
        return _divide_with_remainder(self, self.graph.admit(other))[1]

    __rand__, __ror__ = __and__, __or__

    def literal(self, value: float) -> "Symbol":
        return self.graph.add("literal", float(value))

    def where(self, chosen: Any, otherwise: Any) -> "Symbol":
        return self.graph.apply("where", self, chosen, otherwise)

    def clip(self, min: Any = None, max: Any = None) -> "Symbol":
        raised = self if min is None else (self < min).where(min, self)
        return raised if max is None else (raised > max).where(max, raised)

    def astype(self, dtype: Any) -> "Symbol":
        if np.dtype(dtype) != np.float64:
            raise Untraceable(f"it converts a value to {np.dtype(dtype)}")
        return +self

    def __getattr__(self, name: str) -> Any:
        if name in DIRECT or name in COMPOSED:  # how NumPy applies a function to an array of objects
            return lambda *others: apply_function(self.graph, name, (self, *others))
        self.graph.is_doubtful = True  # NumPy asks for its array interface, or the model for something that it lacks
        raise AttributeError(f"a value that depends on the parameters has no traceable .{name}")

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any) -> "Symbol":
        if method != "__call__" or options:
            raise Untraceable(f"it uses {ufunc.__name__}.{method} with options or across points")
        result = apply_function(self.graph, ufunc.__name__, operands)
        return result if out is None else self.graph.overwrite(out[0], +result)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> Any:
        if function.__name__ not in _FUNCTIONS:
            raise Untraceable(f"it passes a value that depends on the parameters to {function.__name__}")
        return _FUNCTIONS[function.__name__](self.graph.admit, *operands, **options)


class Truth(Symbol):
    """A boolean, as 0 or 1. As in NumPy, the sum of two is their `or`."""

    __slots__ = ()


def apply_function(graph: Graph, name: str, operands: tuple[Any, ...]) -> Symbol:
    if name in DIRECT:
        return graph.apply(name, *operands)
    if name in ("power", "float_power"):
        return graph.admit(operands[0]) ** operands[1]
    if name not in COMPOSED:
        raise Untraceable(f"it passes a value that depends on the parameters to {name}, which has no derivative here")
    return COMPOSED[name](*map(graph.admit, operands))


def _on(name: str) -> Callable[[Symbol], Symbol]:
    return lambda x: x.graph.apply(name, x)


_exp, _log, _log1p, _erfc = map(_on, ("exp", "log", "log1p", "erfc"))


def _sign(x: Symbol) -> Symbol:
    return (x == x).where((x > x.literal(0)) - (x < x.literal(0)), x)


def has_sign_bit(x: Symbol) -> Symbol:
    """True for -0.0 as well, whose reciprocal is -inf."""
    return (x < x.literal(0)) | (x.literal(1) / x < x.literal(0))


def _copy_sign(size: Symbol, sign: Symbol) -> Symbol:
    return has_sign_bit(sign).where(-abs(size), abs(size))


def _divide_with_remainder(a: Symbol, b: Symbol) -> tuple[Symbol, Symbol]:
    """As divmod. The rounded a / b may reach a whole number that the exact one falls short of, as 1 / 0.1 does."""
    quotient = a.graph.apply("floor", a / b)
    remainder = a.graph.apply("subtract_product", a, quotient, b)
    is_short = (b < b.literal(0)).where(-remainder, remainder) < b.literal(0)
    remainder, is_inexact = is_short.where(remainder + b, remainder), abs(quotient) > a.literal(2.0**52)
    return quotient - is_short, a.graph.guard(is_inexact, remainder, "a remainder has a quotient above 2**52")


def _is_odd(whole: Symbol) -> Symbol:
    return _on("floor")(whole * whole.literal(0.5)) != whole * whole.literal(0.5)


def _log_beta(a: Symbol, b: Symbol) -> Symbol:
    value = _on("gammaln")(a) + _on("gammaln")(b) - _on("gammaln")(a + b)
    cancels = (abs(a) + abs(b) > a.literal(1e5)) | _is_gamma_pole(a) | _is_gamma_pole(b)
    return a.graph.guard(cancels, value, "beta has an argument above 1e5, or at a pole")


def _beta(a: Symbol, b: Symbol) -> Symbol:
    size = _exp(_log_beta(a, b))
    for x in (a, b, a + b):
        size = ((x < x.literal(0)) & _is_odd(_on("floor")(x))).where(-size, size)
    return size


def _is_gamma_pole(x: Symbol) -> Symbol:
    return (x <= x.literal(0)) & (x == _on("floor")(x))


def _reciprocal_gamma(x: Symbol) -> Symbol:
    """By the reflection formula left of 1/2, which is finite at the poles and has the right derivative there."""
    is_left, whole = x < x.literal(0.5), _on("floor")(x + x.literal(0.5))
    gamma, sine = _on("gamma")(is_left.where(x.literal(1) - x, x)), _on("sin")((x - whole) * x.literal(math.pi))
    value = is_left.where(gamma * _is_odd(whole).where(-sine, sine) * x.literal(1 / math.pi), gamma**-1)
    return x.graph.guard(x < x.literal(-170), value, "rgamma has an argument below -170")


def evaluate_series(x: Any, coefficients: Sequence[float]) -> Any:
    """Return the polynomial with these `coefficients`, the constant first."""
    value = x.literal(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = value * x + x.literal(coefficient)
    return value


def _relative_exponential(x: Symbol) -> Symbol:
    """Near zero the derivative of the quotient cancels, so the series is used."""
    series = evaluate_series(x, [1 / math.factorial(n) for n in range(1, 6)])
    return (abs(x) < x.literal(1e-3)).where(series, _on("expm1")(x) / x)


def _maximum(a: Symbol, b: Symbol) -> Symbol:
    return ((a >= b) | (a != a)).where(a, b)


def _log_add_exp(a: Symbol, b: Symbol) -> Symbol:
    value = (a > b).where(a + _log1p(_exp(b - a)), b + _log1p(_exp(a - b)))
    return ((a == b) & (abs(a) == a.literal(math.inf))).where(a, value)


def faddeeva(x: Symbol, y: Symbol) -> tuple[Symbol, Symbol]:
    """The two parts of wofz(x + iy), which are computed together."""
    both = x.graph.apply("faddeeva", x, y)
    return x.graph.apply("real_part", both, x, y), x.graph.apply("imaginary_part", both, x, y)


def _voigt_profile(x: Symbol, sigma: Symbol, gamma: Symbol) -> Symbol:
    """With no Gaussian width it is the Lorentzian, which a tiny one gives to the last digit."""
    sigma = (sigma == x.literal(0)).where(gamma * x.literal(1e-9), sigma)
    unit = x.literal(math.sqrt(0.5)) / sigma
    return faddeeva(x * unit, gamma * unit)[0] * (unit * x.literal(1 / math.sqrt(math.pi)))


def _truncate(x: Symbol) -> Symbol:
    return _copy_sign(_on("floor")(abs(x)), x)


def _round_to_even(x: Symbol) -> Symbol:
    whole = _on("floor")(x)
    rounds_up = (x - whole > x.literal(0.5)) | (x - whole == x.literal(0.5)) & _is_odd(whole)
    return _copy_sign(whole + rounds_up, x)


def sinc(x: Symbol) -> Symbol:
    angle = x * x.literal(math.pi)
    series = evaluate_series(angle * angle, [1, -1 / 6, 1 / 120])  # near zero the quotient's derivative cancels
    return (abs(angle) < x.literal(3e-3)).where(series, _on("sin")(angle) / angle)


# NumPy's and SciPy's functions that kernels have; `derivatives` has a rule for each.
DIRECT = frozenset(
    "add subtract multiply divide negative absolute less less_equal equal floor sqrt exp expm1 log log1p sin cos "  # noqa: SIM905
    "tan arctan tanh sinh cosh erf erfc arcsin arccos arctan2 arcsinh arccosh arctanh cbrt hypot gamma gammaln "
    "erfcx erfi dawsn ndtri log_ndtr j0 j1 y0 y1 jv yv iv kv i0 i1 i0e i1e k0 k1 exp1 expi gammainc gammaincc".split()
)

# Those that are written in terms of the others
COMPOSED: dict[str, Callable[..., Symbol]] = {
    "positive": lambda x: +x,
    "fabs": abs,
    "square": lambda x: x * x,
    "reciprocal": lambda x: x**-1,
    "sign": _sign,
    "ceil": lambda x: -_on("floor")(-x),
    "trunc": _truncate,
    "rint": _round_to_even,
    "copysign": _copy_sign,
    "conjugate": lambda x: +x,
    "fmod": lambda a, b: (a < a.literal(0)).where(-(-a % abs(b)), a % abs(b)),
    "floor_divide": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "exp2": lambda x: x.literal(2) ** x,
    "exp10": lambda x: x.literal(10) ** x,
    "log2": lambda x: _log(x) / x.literal(math.log(2)),
    "log10": lambda x: _log(x) / x.literal(math.log(10)),
    "logaddexp": _log_add_exp,
    **dict.fromkeys(("deg2rad", "radians"), lambda x: x * x.literal(math.pi / 180)),
    **dict.fromkeys(("rad2deg", "degrees"), lambda x: x * x.literal(180 / math.pi)),
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "not_equal": lambda a, b: a != b,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == x.literal(math.inf),
    "isfinite": lambda x: abs(x) < x.literal(math.inf),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: a & b),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: a | b),
    **dict.fromkeys(("logical_not", "invert"), lambda x: ~x),
    "maximum": _maximum,
    "minimum": lambda a, b: -_maximum(-a, -b),
    "fmax": lambda a, b: ((a >= b) | (b != b)).where(a, b),
    "fmin": lambda a, b: ((a <= b) | (b != b)).where(a, b),
    "clip": Symbol.clip,
    "heaviside": lambda x, at_zero: (x == x.literal(0)).where(at_zero, (x == x).where(x > x.literal(0), x)),
    "expit": lambda x: (x.literal(1) + _exp(-x)) ** -1,
    "log_expit": lambda x: -_log_add_exp(x.literal(0), -x),
    "logit": lambda p: _log(p) - _log1p(-p),
    "ndtr": lambda x: _erfc(x * x.literal(-math.sqrt(0.5))) * x.literal(0.5),
    "xlogy": lambda x, y: ((x == x.literal(0)) & (y <= y.literal(0))).where(x.literal(0), x * _log(y)),
    "exprel": _relative_exponential,
    "voigt_profile": _voigt_profile,
    "loggamma": lambda x: (x < x.literal(0)).where(math.nan, _on("gammaln")(x)),
    "beta": _beta,
    "rgamma": _reciprocal_gamma,
    "betaln": _log_beta,
}

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "where": lambda admit, condition, chosen, otherwise: admit(condition).where(chosen, otherwise),
    "clip": lambda admit, x, a_min=None, a_max=None, **limits: admit(x).clip(**{"min": a_min, "max": a_max} | limits),
    "sinc": lambda admit, x: sinc(x),
    "i0": lambda admit, x: _on("i0")(x),
    "real": lambda admit, x: x,
    "zeros_like": lambda admit, x, dtype=float: x.literal(0).astype(dtype),
    "ones_like": lambda admit, x, dtype=float: x.literal(1).astype(dtype),
    "polyval": lambda admit, coefficients, x: sum(
        (c * x**i if i else c for i, c in enumerate(coefficients[::-1])), x.literal(0)
    ),
}
