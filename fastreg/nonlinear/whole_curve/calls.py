"""What a call of a library's function does while a model is traced."""

import contextlib
from functools import partial
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from . import grids, odes, tables  # noqa: F401 (each fills `HANDLERS`)
from .array import (
    Traced,
    as_traced,
    cast,
    data_of,
    from_data,
    graph_of,
    is_symbolic,
    is_traced,
    leaves_of,
    map_traced,
    plain,
)
from .filters import PROBED, probed
from .functions import apply_math, apply_ufunc, require_full_precision
from .graph import ArrayGraph
from .handlers import CALL_BACK, HANDLERS, TAKE_MASKS, name_of
from .spectra import multiply_spectra
from .sums import matrix_product

_UFUNC_METHODS = {
    ("add", "reduce"): lambda a, axis=0: np.sum(a, axis),
    ("add", "accumulate"): lambda a, axis=0: np.cumsum(a, axis),
    ("maximum", "reduce"): lambda a, axis=0: np.max(a, axis),
    ("minimum", "reduce"): lambda a, axis=0: np.min(a, axis),
}


def _wrapped(graph: ArrayGraph, value: Any) -> Any:
    """With the arrays that a library returns as stand-ins, since the model may assign parameters into them."""
    if type(value) in (tuple, list):
        return type(value)([_wrapped(graph, item) for item in value])
    is_array = type(value) is np.ndarray and value.ndim and value.dtype.kind in "biufc"
    return Traced(graph, known=value) if is_array else value


def _call_ufunc(ufunc: np.ufunc, *operands: Any, where: Any = True, dtype: Any = None) -> Any:
    require_full_precision(dtype)
    if dtype is not None:
        operands = tuple(cast(as_traced(graph_of(*operands), operand), dtype) for operand in operands)
    if ufunc.__name__ == "matmul":
        return matrix_product(*operands)
    product = multiply_spectra(*operands) if ufunc is np.multiply else None
    return apply_ufunc(ufunc.__name__, *operands) if product is None else product


def _find_handler(function: Any) -> tuple[Any, bool]:
    """The traced form, or None, and whether it takes points that a parameter selects."""
    owner, name = getattr(function, "__self__", None), name_of(function)
    if isinstance(function, np.ufunc):
        return partial(_call_ufunc, function), True
    if isinstance(owner, np.ufunc) and function.__name__ == "outer":
        return lambda a, b: owner(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b), False
    if isinstance(owner, np.ufunc):
        return _UFUNC_METHODS.get((owner.__name__, function.__name__)), False
    if name.startswith(("math.", "cmath.")) and name not in HANDLERS:
        return partial(apply_math, function.__name__, name.startswith("c")), True
    if name in PROBED:
        return partial(probed, function), False
    handler = HANDLERS.get(f"new {name}" if isinstance(function, type) and name.startswith("interpolate.") else name)
    if handler is not None and name.startswith("interpolate.") and not isinstance(function, type):
        subject = owner if hasattr(function, "__name__") else function  # the interpolator that is called
        return handler if subject is None else partial(handler, subject), True
    return handler, name in TAKE_MASKS


def _as_one_array(graph: ArrayGraph, value: Any) -> Any:
    """NumPy does not look for stand-ins inside a list."""
    if type(value) in (list, tuple) and is_symbolic(value) and all(getattr(v, "mask", None) is None for v in value):
        with contextlib.suppress(ValueError):  # it is ragged
            return as_traced(graph, value)
    return value


def _for_each_fit(graph: ArrayGraph, function: Any, arguments: Any, options: Any) -> Any:
    """A function with no traced form, of data that differ by fit."""
    data = {id(leaf): data_of(leaf) for leaf in leaves_of((arguments, options)) if is_traced(leaf)}
    if any(values is None for values in data.values()):
        name = name_of(function).rpartition(".")[2]
        raise Untraceable(f"it passes a value that depends on the parameters to {name}")

    def for_fit(fit: int) -> Any:
        own, named = map_traced(lambda leaf: (rows := data[id(leaf)])[fit % len(rows)], (arguments, options))  # type: ignore[index, arg-type]
        return function(*own, **named)

    return from_data(graph, np.array([for_fit(fit) for fit in range(max(map(len, data.values())))]))  # type: ignore[arg-type]


def _is_operand(value: Any) -> bool:
    return type(value) is Traced or type(value) is float or type(value) is int


def call(graph: ArrayGraph, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The function itself if all its arguments are known, and else its traced form."""
    if type(function) is np.ufunc and len(arguments) > function.nin:
        arguments, options = arguments[: function.nin], options | {"out": arguments[function.nin]}
    if options and type(options.get("out")) is tuple:
        options = options | {"out": options["out"][0]}
    if (
        type(function) is np.ufunc
        and not options
        and function is not np.matmul
        and all(map(_is_operand, arguments))
        and is_symbolic(arguments)
    ):
        return _call_ufunc(function, *arguments)  # as below, but most calls are these
    name, out = name_of(function), options.get("out")
    if name in CALL_BACK:
        return HANDLERS[name](*(graph,) * name.startswith("integrate."), *arguments, **options)
    if not is_symbolic((arguments, options)):
        found = function(*plain(arguments), **plain(options))
        return _wrapped(graph, found) if out is None else out
    handler, takes_masks = _find_handler(function)
    if not takes_masks and any(is_traced(leaf) and leaf.mask is not None for leaf in leaves_of(arguments)):
        raise Untraceable(f"it passes the points that a traced mask selects to {name.rpartition('.')[2]}")
    options = {key: value for key, value in options.items() if key != "out"}
    if handler is None:
        return _for_each_fit(graph, function, arguments, options)
    if not name.startswith(("ndarray.__", "interpolate.")):  # where a tuple is no array
        arguments = tuple(_as_one_array(graph, value) for value in arguments)
        options = {key: _as_one_array(graph, value) for key, value in options.items()}
    found = handler(*arguments, **options)
    if isinstance(function, np.ufunc) and "where" in options:
        found = np.where(options["where"], found, np.nan if out is None else out)
    if out is None:
        return found
    if not is_traced(out):  # an array from outside the model, which `+=` will rebind
        return found
    out.writable_places()[...] = cast(as_traced(graph, found), out.dtype).places
    return out


Traced.call = staticmethod(call)
