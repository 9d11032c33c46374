"""Exact derivatives of a graph, in reverse mode."""

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

from .symbols import COMPOSED, LEAVES, Graph, Node, Symbol, Untraceable, evaluate_series

_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)
_FAR = 50.0  # beyond this, the closed forms of the derivatives of erfcx and dawsn lose over four digits


def _f(name: str, *operands: Any) -> Symbol:
    return next(o for o in operands if isinstance(o, Symbol)).graph.apply(name, *operands)


def _bessel(name: str, above: float, below: float) -> Callable[..., tuple[Any, ...]]:
    return lambda out, order, x: (None, below * _f(name, order - 1, x) + above * _f(name, order + 1, x))


def _sum_tail(square: Symbol) -> Symbol:
    """Return the sum over n >= 1 of (2n - 1)!! / (2 `square`)^n, the asymptotic series of both functions."""
    return evaluate_series(0.5 / square, [0, 1, 3, 15, 105])


def _gamma_density(a: Symbol, x: Symbol) -> Symbol:
    return _f("exp", (a - 1) * _f("log", x) - x - _f("gammaln", a))


def _faddeeva_slope(both: Symbol, x: Symbol, y: Symbol) -> tuple[Symbol, Symbol]:
    """The parts of w'(z) = 2i / sqrt(pi) - 2 z w. Far from zero that cancels, and the asymptotic series is used."""
    real, imaginary = _f("real_part", both, x, y), _f("imaginary_part", both, x, y)
    square = x * x + y * y
    scale = 1 / (square * square)
    a, b = (x * x - y * y) * scale, -2 * x * y * scale  # 1 / z²
    c, d = 1.5 + 3.75 * a, 3.75 * b
    c, d = 1 + (a * c - b * d), a * d + b * c
    is_far = (square > 1e4) & (y >= 0)
    return (
        is_far.where(0.5 * _TWO_OVER_ROOT_PI * (a * d + b * c), -2 * (x * real - y * imaginary)),
        is_far.where(-0.5 * _TWO_OVER_ROOT_PI * (a * c - b * d), _TWO_OVER_ROOT_PI - 2 * (x * imaginary + y * real)),
    )


def _real_part(out: Symbol, *operands: Symbol) -> tuple[Any, ...]:
    real, imaginary = _faddeeva_slope(*operands)
    return 1, real, -imaginary


# The partial derivatives of each operation, given its result and operands; None where there is no closed form.
RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda out, a, b: (1, 1),
    "subtract": lambda out, a, b: (1, -1),
    "multiply": lambda out, a, b: (b, a),
    "subtract_product": lambda out, a, b, c: (1, -c, -b),
    "negative": lambda out, x: (-1,),
    "absolute": lambda out, x: ((x < 0).where(-1, 1),),
    "power": lambda out, a, b: ((a == 0).where(b == 1, b * out / a), out * _f("log", a)),
    "sqrt": lambda out, x: (0.5 / out,),
    "cbrt": lambda out, x: (out / (3 * x),),
    "hypot": lambda out, a, b: (a / out, b / out),
    "exp": lambda out, x: (out,),
    "expm1": lambda out, x: (_f("exp", x),),
    "log": lambda out, x: (1 / x,),
    "log1p": lambda out, x: (1 / (1 + x),),
    "sin": lambda out, x: (_f("cos", x),),
    "cos": lambda out, x: (-_f("sin", x),),
    "tan": lambda out, x: (1 + out * out,),
    "arcsin": lambda out, x: (1 / _f("sqrt", (1 - x) * (1 + x)),),
    "arccos": lambda out, x: (-1 / _f("sqrt", (1 - x) * (1 + x)),),
    "arctan": lambda out, x: (1 / (1 + x * x),),
    "arctan2": lambda out, y, x: (x / (x * x + y * y), -y / (x * x + y * y)),
    "sinh": lambda out, x: (_f("cosh", x),),
    "cosh": lambda out, x: (_f("sinh", x),),
    "tanh": lambda out, x: ((1 - out) * (1 + out),),
    "arcsinh": lambda out, x: (1 / _f("sqrt", x * x + 1),),
    "arccosh": lambda out, x: (1 / _f("sqrt", (x - 1) * (x + 1)),),
    "arctanh": lambda out, x: (1 / ((1 - x) * (1 + x)),),
    "erf": lambda out, x: (_TWO_OVER_ROOT_PI * _f("exp", -(x * x)),),
    "erfc": lambda out, x: (-_TWO_OVER_ROOT_PI * _f("exp", -(x * x)),),
    "erfcx": lambda out, x: ((x > _FAR).where(_TWO_OVER_ROOT_PI * _sum_tail(-x * x), 2 * x * out - _TWO_OVER_ROOT_PI),),
    "erfi": lambda out, x: (_TWO_OVER_ROOT_PI * _f("exp", x * x),),
    "dawsn": lambda out, x: ((abs(x) > _FAR).where(-_sum_tail(x * x), 1 - 2 * x * out),),
    "ndtri": lambda out, p: (math.sqrt(2 * math.pi) * _f("exp", 0.5 * out * out),),
    "log_ndtr": lambda out, x: (math.sqrt(2 / math.pi) / _f("erfcx", -math.sqrt(0.5) * x),),
    "gamma": lambda out, x: (out * _f("psi", x),),
    "gammaln": lambda out, x: (_f("psi", x),),
    "gammainc": lambda out, a, x: (None, _gamma_density(a, x)),
    "gammaincc": lambda out, a, x: (None, -_gamma_density(a, x)),
    "exp1": lambda out, x: (-_f("exp", -x) / x,),
    "expi": lambda out, x: (_f("exp", x) / x,),
    "j0": lambda out, x: (-_f("j1", x),),
    "j1": lambda out, x: ((x == 0).where(0.5, _f("j0", x) - out / x),),
    "y0": lambda out, x: (-_f("y1", x),),
    "y1": lambda out, x: (_f("y0", x) - out / x,),
    "i0": lambda out, x: (_f("i1", x),),
    "i1": lambda out, x: ((x == 0).where(0.5, _f("i0", x) - out / x),),
    "i0e": lambda out, x: (_f("i1e", x) - COMPOSED["sign"](x) * out,),
    "i1e": lambda out, x: ((x == 0).where(0.5, _f("i0e", x) - out / x - COMPOSED["sign"](x) * out),),
    "k0": lambda out, x: (-_f("k1", x),),
    "k1": lambda out, x: (-_f("k0", x) - out / x,),
    "real_part": _real_part,
    "imaginary_part": lambda out, *operands: (1, *_faddeeva_slope(*operands)[::-1]),
    "jv": _bessel("jv", -0.5, 0.5),
    "yv": _bessel("yv", -0.5, 0.5),
    "iv": _bessel("iv", 0.5, 0.5),
    "kv": _bessel("kv", -0.5, -0.5),
}
LINEAR_IN_FIRST = ("take", "sum", "delay", "recur", "product")  # of the operations of `whole_curve`
_STEPS = (
    "less",
    "less_equal",
    "equal",
    "floor",
    "search",
    "argmax",
    "faddeeva",
)  # the last passes on through its parts
_TAME = (
    *LEAVES,
    "add",
    "subtract",
    "multiply",
    "negative",
    "sin",
    "cos",
    *LINEAR_IN_FIRST,
    "convolve",
    "ode",
    "solution",
)


def depends_on(nodes: Sequence[Node], *kinds: str) -> list[bool]:
    """For each node, whether it is of one of these kinds or computed from one that is."""
    found: list[bool] = []
    for operation, *operands in nodes:
        found.append(operation in kinds or (operation not in LEAVES and any(found[i] for i in operands)))
    return found


def linear_parameters(nodes: tuple[Node, ...], outputs: Sequence[int], k: int) -> list[int]:
    """Parameters that the model is linear in, all at once."""

    def is_linear_in(chosen: list[int]) -> bool:
        degrees: list[float] = []
        for name, *operands in nodes[: max(outputs) + 1]:
            own = [] if name in LEAVES else [degrees[i] for i in operands]
            if name in LEAVES:
                degrees.append(name == "parameter" and operands[0] in chosen)
            elif (
                name in ("add", "subtract", "negative")
                or (name == "where" and not own[0])
                or (name in ("divide", *LINEAR_IN_FIRST) and not any(own[1:]))
            ):
                degrees.append(max(own))
            else:
                degrees.append(sum(own) if name in ("multiply", "convolve") or not any(own) else math.inf)
        return all(degrees[output] <= 1 for output in outputs)

    chosen: list[int] = []
    for j in range(k):
        chosen += [j] * is_linear_in([*chosen, j])
    return chosen


def _can_saturate(nodes: tuple[Node, ...]) -> bool:
    """Whether the value can be finite at a point where a derivative is 0 times infinity."""
    varies, after_exp = depends_on(nodes, "feature"), depends_on(nodes, "exp")
    return not all(
        name in _TAME
        or (name == "divide" and not varies[operands[1]])
        or (name == "exp" and not after_exp[operands[0]])
        for name, *operands in nodes
    )


Adjoint = tuple[Any, Any]  # a factor that varies by point and one that does not, so that the second is hoisted


class Differentiator:
    """Adds derivatives to a graph that began as `nodes`."""

    def __init__(self, graph: Graph, nodes: tuple[Node, ...], has_infinities: bool) -> None:
        self.graph, self._nodes, self._varies = graph, nodes, graph.varies_by_point
        self._scrubs = has_infinities or _can_saturate(nodes)
        self._has_branches = any(node[0] in ("where", "ode") for node in nodes)  # a state may start at zero

    def _product(self, a: Any, b: Any) -> Any:
        for number, other in ((a, b), (b, a)):
            if not isinstance(number, Symbol) and abs(number) == 1:
                return other if number == 1 else -other
        return a * b

    def scaled(self, adjoint: Adjoint, *factors: Any) -> Adjoint:
        varying, steady = adjoint
        for factor in factors:
            if isinstance(factor, Symbol) and self._varies(factor):
                varying = self._product(varying, factor)
            else:
                steady = self._product(steady, factor)
        return varying, steady

    def total(self, adjoints: list[Adjoint]) -> Symbol:
        """A path whose derivative is not finite contributes nothing: the zero dose of x**b, the unused branch
        of a `where`, the overflowed side of a logistic."""
        terms = [self.graph.admit(self._product(*adjoint)) for adjoint in adjoints] or [self.graph.admit(0)]
        if self._scrubs:
            terms = [self.scrubbed(term) if self._has_branches or self._varies(term) else term for term in terms]
        return sum(terms[1:], terms[0])

    def scrubbed(self, term: Any) -> Any:
        return (abs(term) < math.inf).where(term, 0) if self._scrubs and isinstance(term, Symbol) else term

    def joined(self, parts: list[Adjoint]) -> Adjoint:
        return parts[0] if len(parts) == 1 else self.scaled((1, 1), self.total(parts))

    def pass_back(self, name: str, out: Symbol, operands: list[Symbol], adjoint: Adjoint) -> list[Any]:
        """What each operand's adjoint gains."""
        if name == "where":
            whole = self._product(*adjoint)
            return [None, (operands[0].where(whole, 0), 1), (operands[0].where(0, whole), 1)]
        if name == "divide":
            return [self.scaled(adjoint, 1 / operands[1]), self.scaled(adjoint, out, 1 / operands[1], -1)]
        if name == "multiply" and operands[0].number == operands[1].number:
            return [self.scaled(adjoint, operands[0], 2), None]
        return [
            NotImplemented if partial is None else self.scaled(adjoint, partial)
            for partial in RULES[name](out, *operands)
        ]

    def sweep_back(self, output: int, active: list[bool], stops: Container[str] = ()) -> dict[int, list[Adjoint]]:
        """The adjoints of the `active` leaves that `output` depends on, and of any operations where it `stops`."""
        adjoints: dict[int, list[Adjoint]] = {output: [(1, 1)]} if active[output] else {}
        for number in range(output, -1, -1):
            name, *operands = self._nodes[number]
            if number not in adjoints or name in LEAVES or name in stops:
                continue
            parts = adjoints.pop(number)
            if name in _STEPS:
                continue
            symbols = [Symbol(self.graph, i) for i in operands]
            gains = self.pass_back(name, Symbol(self.graph, number), symbols, self.joined(parts))
            for operand, gain in zip(operands, gains, strict=True):
                if active[operand] and gain is NotImplemented:
                    raise Untraceable(f"{name} has no derivative here in its first argument")
                if active[operand] and gain is not None:
                    adjoints.setdefault(operand, []).append(gain)
        return adjoints


def differentiate(
    nodes: tuple[Node, ...], output: int, k: int, has_infinities: bool
) -> tuple[tuple[Node, ...], list[int]]:
    """The graph with more nodes, and among them the derivative of `output` by each of k parameters."""
    worker = Differentiator(Graph(0, nodes), nodes, has_infinities)
    adjoints = worker.sweep_back(output, depends_on(nodes, "parameter"))
    gradient = [worker.total(adjoints.get(worker.graph.add("parameter", j).number, [])).number for j in range(k)]
    return tuple(worker.graph.numbers), gradient
