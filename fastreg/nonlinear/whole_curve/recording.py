"""Traces a private copy of a model, with stand-ins for the parameters and for every array."""

import linecache
import os
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ..calling import Caller, NeedsOwnLengths, Variables
from ..tracing.recording import Trace, record_trace
from ..tracing.symbols import Untraceable
from .array import Traced, as_traced, from_data, from_piece, is_symbolic
from .branches import PRIVATE, on_every_branch
from .calls import call
from .functions import call_vectorized
from .graph import ArrayGraph
from .handlers import name_of
from .memory import recall, remember
from .odes import tolerances
from .pairs import NeedsZeroSigns
from .program import to_program
from .redirect import Proxy, Redirection, package_of

_SPARE_PIECES = 24  # in an array, beyond two for each parameter
_JUDGES_TOLERANCE = 1e-9


class _Intercepted(Proxy):
    """A library's function, class or callable object."""

    def __init__(self, subject: Any, redirect: Redirection | None, graph: ArrayGraph) -> None:
        self.__dict__.update(_subject=subject, _redirect=redirect or (lambda value: value), _graph=graph)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if type(self._subject) is np.vectorize and is_symbolic((arguments, options)):
            return call_vectorized(self._redirect(self._subject.pyfunc), *arguments, **options)
        arguments, options = tuple(map(_original, arguments)), {key: _original(value) for key, value in options.items()}
        found = call(self._graph, self._subject, arguments, options)
        return self._redirect(found) if package_of(found) == "scipy" or type(found) is np.vectorize else found

    def __getitem__(self, key: Any) -> Any:
        if self._subject is np.r_ and is_symbolic(key):
            return np.hstack([as_traced(self._graph, item) for item in key])
        return super().__getitem__(key)

    def __matmul__(self, other: Any) -> Any:
        return call(
            self._graph,
            np.matmul if is_symbolic(other) else self._subject.dot,
            (self._subject, other)[not is_symbolic(other) :],
            {},
        )

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(_original(value), self._subject)

    @property
    def dtype(self) -> np.dtype:
        """NumPy reads this where the stand-in for `float` names a type."""
        return np.dtype(self._subject)


def _original(value: Any) -> Any:
    return value._subject if type(value) is _Intercepted else value


def _stand_in(graph: ArrayGraph, redirect: Redirection, value: Any) -> Any:
    if type(value) is np.ndarray:
        return Traced(graph, known=value) if value.ndim and value.dtype.kind in "biufc" else value
    if isinstance(value, type):
        is_wanted = name_of(value).startswith("interpolate.") or value in (np.float64, np.vectorize)
    else:
        package = name_of(value).partition(".")[0]
        is_wanted = package_of(value) in ("numpy", "scipy") or package in ("numpy", "math", "cmath", "ufunc")
        is_wanted &= callable(value) or value is np.r_ or package == "sparse"
        is_wanted |= package_of(getattr(value, "__self__", None)) in ("numpy", "scipy")
    return _Intercepted(value, redirect, graph) if is_wanted else value


def _private_copy(graph: ArrayGraph) -> Redirection:
    names = {kind.__name__: _Intercepted(kind, None, graph) for kind in (float, int, complex, min, max)}
    return Redirection(partial(_stand_in, graph), names)


def _locate(error: BaseException) -> str:
    """The model's own line that led to an error."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if PRIVATE in frame.f_globals:
            path, source = frame.f_code.co_filename, linecache.getline(frame.f_code.co_filename, line).strip()
            return f", in line {line} of {os.path.basename(path)}" + f": `{source[:100]}`" * bool(source)
    return ""


def record_values(
    caller: Caller, x: Variables, held: Sequence[np.ndarray], keeps_zero_signs: bool = False
) -> tuple[Traced, list[Redirection]]:
    """The model's value at each point, and the private copy that ran each branch. Raises `Untraceable`."""
    graph, copies = ArrayGraph(x[0].shape[1], _SPARE_PIECES + 2 * len(caller.names), keeps_zero_signs), []

    def run() -> Any:
        redirect, symbols = _private_copy(graph), [graph.add("parameter", j) for j in range(len(caller.free))]
        copies.append(redirect)
        variables, values = ([from_data(graph, own) for own in arrays] for arrays in (x, held))
        arguments = caller.arguments([from_piece(graph, symbol) for symbol in symbols], values)
        packed = redirect(caller.pack(variables, values))
        return caller.as_points(as_traced(graph, redirect(caller.function)(packed, *arguments)), graph.n)

    try:
        values = on_every_branch(graph, run)
        if values.mask is not None:
            raise Untraceable("it returns only the points that a traced mask selects")
        for is_violated in graph.violations:
            values = as_traced(graph, values + np.where(is_violated, np.nan, 0.0))
        return values, copies
    except NeedsZeroSigns:
        return record_values(caller, x, held, keeps_zero_signs=True)
    except Exception as error:  # if the fault is the model's own, the direct call will show it
        reason = (
            error if type(error) is Untraceable else f"called with symbols, it raised {type(error).__name__}: {error}"
        )
        raise Untraceable(f"{reason}{_locate(error)}") from None


def _precise_solver(min_step_count: int, redirect: Redirection, value: Any) -> Any:
    if name_of(value) not in ("integrate.odeint", "integrate.solve_ivp"):
        return value
    defaults = (1.5e-8, 1.5e-8) if value.__name__ == "odeint" else (1e-3, 1e-6)

    def solve(*arguments: Any, rtol: Any = None, atol: Any = None, **options: Any) -> Any:
        rtol, atol = (default if own is None else own for own, default in zip((rtol, atol), defaults, strict=True))
        rtol, atol = tolerances(rtol, atol, _JUDGES_TOLERANCE)
        more: dict[str, Any] = {"method": "LSODA"} if len(arguments) < 4 else {}
        more = {"mxstep": 20_000 + min_step_count} if value.__name__ == "odeint" else more
        if min_step_count:
            index, times, name = (2, "t", "hmax") if value.__name__ == "odeint" else (1, "t_span", "max_step")
            span = np.ptp(arguments[index] if len(arguments) > index else options[times])
            more[name] = min(options.get(name) or np.inf, span / min_step_count or np.inf)
        return value(*arguments, rtol=rtol, atol=atol, **options | more)

    return solve


def with_precise_solvers(caller: Caller, min_step_count: int = 0) -> Caller:
    """The model as a judge of its trace: SciPy still integrates its ODEs, but to tolerances that can tell."""
    return caller._replace(function=Redirection(partial(_precise_solver, min_step_count))(caller.function))


def trace_model(caller: Caller, x: Variables, held: Sequence[np.ndarray], is_padded: bool) -> Trace:
    """By the quick, elementwise tracer if that will do. It is still to be checked. Raises `Untraceable`."""
    if not is_padded and (remembered := recall(caller, x, held)):
        return remembered
    quick = None
    if caller.form is None:
        try:
            if not (quick := record_trace(caller, x, held, is_padded)).may_pool:
                return quick
        except Untraceable:
            pass
    if is_padded:
        raise NeedsOwnLengths
    try:
        values, copies = record_values(caller, x, held)
        trace = Trace(
            *to_program(values, len(caller.free)),
            is_doubtful=True,
            may_raise=values.graph.may_raise,
            guards=values.graph.guards,
        )
    except Untraceable:
        if quick is None:
            raise
        return quick
    remember(caller, x, held, copies, trace)
    return trace
