"""SciPy's ODE solvers. The right-hand side is traced once, on stand-ins for the time and the states."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from .array import Traced, as_node, as_traced, data_of, flattened, from_data, from_piece, plain
from .branches import on_every_branch
from .functions import get_sort_order, require
from .graph import ArrayGraph, System
from .handlers import CALL_BACK, handles

# A fit needs its model to more digits than a plot does, so a looser tolerance is tightened to this.
LOOSEST = 1e-8
_TIGHTEST = 1e-13
_ODEINT_TOLERANCE = 1.49012e-8
_MOST_STATES = 24


def tolerances(rtol: Any, atol: Any, loosest: float = LOOSEST) -> tuple[float, float]:
    """Both are tightened by the same factor."""
    rtol, atol = float(np.min(plain(rtol))), float(np.min(plain(atol)))
    tightened = min(max(rtol, _TIGHTEST), loosest)
    return tightened, max(atol * min(tightened / max(rtol, _TIGHTEST), 1), 1e-300)


def _trace_slopes(graph: ArrayGraph, slopes: Callable[[Any, Any], Any], states: int) -> list[int]:
    if graph.is_in_slopes:
        raise Untraceable("it integrates an ODE inside another")
    graph.is_in_slopes = True
    try:
        time, y = (
            from_piece(graph, graph.add("time", 0)),
            [from_piece(graph, graph.add("state", j)) for j in range(states)],
        )
        found = on_every_branch(graph, lambda: np.ravel(as_traced(graph, slopes(time, as_traced(graph, y)))))
        if found.dtype == complex or len(found) != states:
            raise Untraceable(f"the right-hand side of its ODE must give {states} real numbers")
        return [flattened(as_traced(graph, slope)).number for slope in found]
    finally:
        graph.is_in_slopes = False


def _integrate(graph: ArrayGraph, slopes: Callable[[Any, Any], Any], y0: Any, times: Any, *control: Any) -> Traced:
    """(states, times). `control` is that of a `System`."""
    y0, times = np.atleast_1d(as_traced(graph, y0)), as_traced(graph, times)
    if len(y0) > _MOST_STATES or y0.dtype == complex:
        raise Untraceable(f"its ODE is complex, or has more than {_MOST_STATES} states")
    if (data := data_of(times)) is not None:
        turns = (np.diff(data) > 0).any(axis=1) & (np.diff(data) < 0).any(axis=1)
        require(graph, from_data(graph, turns), "the output times of its ODE are not monotonic")
    settings, initial = ([flattened(as_traced(graph, value)).number for value in values] for values in (control, y0))
    system = System(as_node(times).number, settings, len(y0), initial, _trace_slopes(graph, slopes, len(y0)))
    node = system.add_to(graph)
    rows = [graph.apply("solution", node, graph.add("literal", float(j))) for j in range(len(y0))]
    return as_traced(graph, [from_piece(graph, row, len(times)) for row in rows])


@handles("integrate", "odeint", CALL_BACK)
def _odeint(
    graph: ArrayGraph, func: Any, y0: Any, t: Any, args: Any = (), Dfun: Any = None, *, rtol: Any = None,
    atol: Any = None, hmax: float = 0.0, tfirst: bool = False, full_output: bool = False, **ignored: Any,
) -> Any:  # fmt: skip
    def slopes(time: Any, y: Any) -> Any:
        return func(time, y, *args) if tfirst else func(y, time, *args)

    limits = tolerances(*(_ODEINT_TOLERANCE if value is None else value for value in (rtol, atol)))
    solution = _integrate(graph, slopes, y0, t, t[0], *limits, hmax or np.inf).T
    return (solution, {"message": "Integration successful."}) if full_output else solution


@handles("integrate", "solve_ivp", CALL_BACK)
def _solve_ivp(
    graph: ArrayGraph, fun: Any, t_span: Any, y0: Any, method: Any = None, t_eval: Any = None,
    dense_output: bool = False, events: Any = None, vectorized: bool = False, args: Any = None, *, rtol: Any = 1e-3,
    atol: Any = 1e-6, max_step: Any = np.inf, **ignored: Any,
) -> Any:  # fmt: skip
    if events is not None:
        raise Untraceable("its ODE has events")

    def slopes(time: Any, y: Any) -> Any:
        return fun(time, y[:, None] if vectorized else y, *(args or ()))

    def at(times: Any) -> Any:
        found = _integrate(graph, slopes, y0, np.atleast_1d(times), t_span[0], *tolerances(rtol, atol), max_step)
        return found if np.ndim(times) else found[:, 0]

    def interpolate(times: Any) -> Any:
        """SciPy's dense output takes times in any order, and extrapolates its last polynomial beyond the span."""
        times, direction = as_traced(graph, times), np.sign(t_span[1] - t_span[0])
        is_outside = (direction * (times - t_span[0]) < 0) | (direction * (times - t_span[1]) > 0)
        require(graph, is_outside, "it reads the dense output of solve_ivp outside t_span")
        if not times.ndim or (order := get_sort_order(as_traced(graph, direction * times))) is None:
            return at(times)
        ranks = from_data(graph, np.argsort(data_of(order), axis=1))  # type: ignore[arg-type]
        return as_traced(graph, [row[ranks] for row in at(times[order])])

    times, dense = as_traced(graph, list(t_span) if t_eval is None else t_eval), interpolate if dense_output else None
    return SimpleNamespace(t=times, y=at(times), sol=dense, success=True, status=0, message="")
