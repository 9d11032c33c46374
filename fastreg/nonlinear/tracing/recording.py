"""Calls a model with symbols, on a chunk of curves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..calling import Caller, Variables
from .program import traced_program
from .stacked import Stacked
from .symbols import Graph, Symbol, Untraceable

_WORTH_LENDING = 2**12  # points, from which the model first gets x read-only instead of a copy


class Trace(NamedTuple):
    program: Any  # a `Program`, or a `StagedProgram`
    features: list[np.ndarray]
    constants: list[Any]
    may_pool: bool = False  # see `Graph`
    is_doubtful: bool = False
    may_raise: bool = False  # whether it gives NaN somewhere that the function would raise
    is_remembered: bool = False  # from an earlier chunk or call, where no check failed
    guards: tuple[str, ...] = ()  # the reasons why it may give NaN where the function does not


def _variables_for(caller: Caller, graph: Graph, x: Variables, is_padded: bool, as_symbols: bool, lends_x: bool) -> Any:
    if as_symbols:
        variables: tuple[Any, ...] = tuple(graph.add_input("feature", values) for values in x)
    elif max(map(len, x)) > 1:
        variables = tuple(Stacked(values.copy(), graph, is_padded) for values in np.broadcast_arrays(*x))
    else:
        packed = x[0][0] if lends_x and caller.packing == "alone" else caller.pack([values[0] for values in x], ())
        if lends_x:
            packed.flags.writeable = False
        return packed
    return variables[0] if caller.packing == "alone" else variables


def record_trace(
    caller: Caller, x: Variables, held: Sequence[np.ndarray], is_padded: bool, traces_x: bool = False,
    traces_held: bool = False, may_lend: bool = True,
) -> Trace:  # fmt: skip
    """The model's graph on a chunk, which is still to be checked. Raises `Untraceable`.

    With `traces_x` and `traces_held`, those are symbols as well: the first features, and the first constants.
    """
    graph, lends_x = Graph(x[0].shape[1]), may_lend and x[0].shape[1] >= _WORTH_LENDING
    packed = _variables_for(caller, graph, x, is_padded, traces_x, lends_x)
    if traces_held:
        columns: list[Any] = [graph.add_input("constant", values[:, None]) for values in held]
    else:
        columns = [values[0] if len(values) == 1 else Stacked(values[:, None], graph, False) for values in held]
    symbols, source = (
        [graph.add("parameter", j) for j in range(len(caller.free))],
        getattr(caller.function, "py_func", None),
    )
    try:
        value = (source or caller.function)(packed, *caller.arguments(symbols, columns))
        output = (value if type(value) is Symbol else graph.admit(value)).number
    except Untraceable:
        raise
    except Exception as error:  # if the fault is the model's own, the direct call will show it
        if lends_x:
            return record_trace(caller, x, held, is_padded, traces_x, traces_held, may_lend=False)
        raise Untraceable(f"called with symbols, it raised {type(error).__name__}: {error}") from None
    infinite = traces_x or any([np.count_nonzero(np.isinf(feature)) for feature in graph.features])
    program = traced_program(tuple(graph.numbers), output, len(caller.free), infinite)
    is_doubtful = graph.is_doubtful or source is not None
    return Trace(program, graph.features, graph.constants, graph.may_pool, is_doubtful, guards=graph.guards)
