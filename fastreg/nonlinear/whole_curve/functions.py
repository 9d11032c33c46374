"""NumPy's and Python's functions that act on each element, or only rearrange an array."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ..tracing.symbols import Symbol, Untraceable, sinc
from .array import (
    Traced,
    as_node,
    as_traced,
    by_parts,
    cast,
    data_of,
    elementwise,
    from_data,
    from_piece,
    graph_of,
    is_same,
    is_symbolic,
    is_traced,
    places_in_common_dtype,
    plain,
)
from .branches import on_every_branch
from .handlers import CALL_BACK, TAKE_MASKS, handles
from .pairs import Pair, angle, apply_to_any, each_part

numpy = partial(handles, "numpy")


def apply_ufunc(name: str, *operands: Any) -> Traced:
    return elementwise(partial(apply_to_any, graph_of(*operands), name), *operands)


def require_full_precision(dtype: Any) -> None:
    if dtype is not None and np.dtype(dtype) not in (np.float64, np.complex128):
        raise Untraceable(f"it computes a value that depends on the parameters in {np.dtype(dtype)}")


def require(graph: Any, is_violated: Any, reason: str) -> None:
    """Declare a precondition of a lowering. The fits where any element `is_violated` are run by direct calls."""
    is_violated = as_traced(graph, is_violated)
    if (data := data_of(is_violated)) is not None and not data.any():
        return
    if graph.is_in_slopes or (data is not None and data.reshape(len(data), -1).any(axis=1).all()):
        raise Untraceable(reason)
    graph.violations.append(np.any(is_violated))
    graph.guards += (reason,) * (reason not in graph.guards)


def require_ascending(values: Traced, operation: str) -> None:
    """A shift of all the values keeps their order, so it costs no check at each evaluation."""
    graph, piece = values.graph, values.whole
    while isinstance(piece, Symbol) and graph.operation(piece) in ("add", "subtract"):
        first, second = graph.operands(piece)
        if graph.varies_by_point(second) and (graph.varies_by_point(first) or graph.operation(piece) == "subtract"):
            break
        values = from_piece(graph, piece := second if graph.varies_by_point(second) else first, len(values))
    reason = f"the positions that it passes to {operation} are not in ascending order"
    if (data := data_of(values)) is not None:
        require(graph, from_data(graph, (data[:, 1:] < data[:, :-1]).any(axis=1)), reason)
    else:
        graph.is_in_slopes, was_in_slopes = False, graph.is_in_slopes
        require(graph, values[1:] < values[:-1], reason)
        graph.is_in_slopes = was_in_slopes


def get_sort_order(values: Traced) -> Any:
    """Return the indexes that sort data, or None if they are sorted already or depend on the parameters."""
    if (data := data_of(values)) is None or not (data[:, 1:] < data[:, :-1]).any():
        return None
    return from_data(values.graph, np.argsort(data, axis=1, kind="stable"))


def _rearranging(function: Callable[..., Any], of_several: bool = False) -> Callable[..., Any]:
    def rearrange(first: Any, *others: Any, **options: Any) -> Any:
        if is_symbolic((others, options)):
            raise Untraceable(f"the arrangement that {function.__name__} makes depends on the parameters")
        graph = graph_of(first)
        if "dtype" in options or any(
            order in ("K", "A") for order in (*others, *options.values()) if type(order) is str
        ):
            raise Untraceable(f"it passes {function.__name__} a dtype, or an order that depends on the memory layout")
        places = places_in_common_dtype(graph, first) if of_several else as_traced(graph, first).places
        found = function(places, *plain(others), **plain(options))
        return [Traced(graph, own) for own in found] if isinstance(found, list | tuple) else Traced(graph, found)

    return rearrange


for _name in "reshape ravel transpose squeeze swapaxes repeat diagonal".split():  # noqa: SIM905
    handles("ndarray", _name)(_rearranging(getattr(np.ndarray, _name)))
    numpy(_name)(_rearranging(getattr(np, _name)))
for _name in (  # noqa: SIM905
    "roll flip fliplr flipud rot90 tile moveaxis expand_dims atleast_1d atleast_2d broadcast_to copy diag "
    "tril triu delete split array_split hsplit vsplit resize"
).split():
    numpy(_name)(_rearranging(getattr(np, _name)))
for _name in ("concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"):
    numpy(_name)(_rearranging(getattr(np, _name), of_several=True))
for _name in ("fftshift", "ifftshift"):
    handles("fft", _name)(_rearranging(getattr(np.fft, _name)))
handles("ndarray", "flatten")(_rearranging(np.ndarray.flatten))
handles("ndarray", "item")(lambda a: a.reshape(()))
handles("ndarray", "tolist")(lambda a: [row.tolist() for row in a] if a.ndim else a)
handles("ndarray", "fill")(lambda a, value: a.__setitem__(..., value))
numpy("append")(lambda a, b, axis=None: np.concatenate([as_traced(graph_of(a, b), v) for v in (a, b)], axis))
numpy("shape")(lambda a: as_traced(graph_of(a), a).shape)
numpy("size")(lambda a: as_traced(graph_of(a), a).size)
numpy("ndim", TAKE_MASKS)(lambda a: as_traced(graph_of(a), a).ndim)
numpy("isscalar", TAKE_MASKS)(lambda a: is_traced(a) and not a.ndim)
numpy("iscomplexobj")(lambda a: a.dtype == complex)
numpy("isrealobj")(lambda a: a.dtype != complex)
numpy("broadcast_arrays")(lambda *arrays: [a + np.zeros(np.broadcast_shapes(*map(np.shape, arrays))) for a in arrays])


@numpy("insert")
def _insert(a: Any, where: Any, values: Any, axis: Any = None) -> Traced:
    graph = graph_of(a, values)
    return Traced(
        graph,
        np.insert(
            as_traced(graph, a).places,
            plain(where),
            cast(as_traced(graph, values), as_traced(graph, a).dtype).places,
            axis,
        ),
    )


@numpy("pad")
def pad(a: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    graph = graph_of(a, constant_values)
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise Untraceable(f"it pads an array in the mode {mode!r}")
    fill = (
        {"constant_values": cast(as_traced(graph, constant_values), as_traced(graph, a).dtype).places}
        if mode == "constant"
        else {}
    )
    return Traced(graph, np.pad(as_traced(graph, a).places, plain(pad_width), mode, **fill))  # type: ignore[call-overload]


def with_zeros(a: Traced, before: int, after: int) -> Traced:
    """A quicker `pad` of a flat array, which may return the array itself."""
    if not before and not after:
        return a
    return Traced(a.graph, np.concatenate([np.zeros(before, np.int64), a.places, np.zeros(after, np.int64)]))


@numpy("asarray asanyarray ascontiguousarray asarray_chkfinite", TAKE_MASKS)
def _as_array(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    a = as_traced(graph_of(a), a)
    dtype = a.dtype if dtype is None or dtype is object else np.dtype(dtype)
    if dtype == a.dtype:
        return Traced(a.graph, a.places.copy(), mask=a.mask) if copy else a
    if dtype in (np.int32, np.int64):
        return np.trunc(a.real) + 0.0
    require_full_precision(None if dtype.kind == "b" else dtype)
    return cast(a, dtype)


@handles("ndarray", "astype", TAKE_MASKS)
@numpy("astype", TAKE_MASKS)
def _convert_dtype(a: Any, dtype: Any, *, copy: bool = True) -> Any:
    return _as_array(a, dtype, copy=copy)


@numpy("array")
def _array(a: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0) -> Traced:
    a = _as_array(a, dtype)
    return Traced(a.graph, np.array(a.places, copy=copy or None, ndmin=ndmin))


def _filled(like: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Any:
    graph = graph_of(like, fill_value)
    like = as_traced(graph, like)
    zeros = np.zeros(like.shape if shape is None else shape, dtype or like.dtype)
    filled = as_traced(graph, zeros + fill_value)
    filled = _as_array(filled, zeros.dtype) if is_symbolic(fill_value) else filled
    return filled if like.mask is None else Traced(graph, filled.places, mask=like.mask)


numpy("full_like", TAKE_MASKS)(_filled)
numpy("zeros_like empty_like", TAKE_MASKS)(lambda a, dtype=None, shape=None: _filled(a, False, dtype, shape))
numpy("ones_like", TAKE_MASKS)(lambda a, dtype=None, shape=None: _filled(a, True, dtype, shape))
numpy("full")(lambda shape, fill_value, dtype=None: _as_array(np.zeros(shape, bool) + fill_value, dtype))


@numpy("linspace")
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    return start + (stop - start) * np.linspace(0, 1, num, endpoint)


def take(table: Any, position: Any) -> Any:
    """table[position] for a flat table, where either may be traced. A position beyond an end reads that end."""
    graph = graph_of(table, position)

    def of_real(values: Traced) -> Traced:
        return elementwise(partial(graph.apply, "take", as_node(values)), as_traced(graph, position))

    return by_parts(of_real, as_traced(graph, table))


def _symbolic_mask(index: Any) -> Traced | None:
    """The mask in a[mask], or in a[np.where(mask)]."""
    index = index[0] if type(index) is tuple and len(index) == 1 else index
    return index if is_traced(index) and index.known is None and index.dtype == bool else None


@numpy("take")
@handles("ndarray", "take")
def _take_flat(a: Any, indices: Any) -> Any:
    return _get_item(as_traced(graph_of(a, indices), a).ravel(), indices).copy()


@handles("ndarray", "__getitem__")
def _get_item(a: Any, index: Any) -> Any:
    a = as_traced(graph_of(a, index), a)
    if not is_symbolic(index):
        return Traced(a.graph, a.places[plain(index)])
    if (mask := _symbolic_mask(index)) is not None and mask.shape == a.shape:
        return Traced(a.graph, a.places.copy(), mask=mask.copy())
    indexes = index if type(index) is tuple else (index,)
    if len(indexes) != a.ndim or not all(is_traced(i) or np.isscalar(i) for i in indexes) or mask is not None:
        raise Untraceable("it takes a slice whose ends depend on the parameters")
    position = 0
    for own, length in zip(indexes, a.shape, strict=True):
        position = position * length + np.where(own < 0, own + length, own)
    return take(a.ravel(), position)


@handles("ndarray", "__setitem__", TAKE_MASKS)
def _set_item(a: Traced, index: Any, values: Any) -> None:
    values, mask = cast(as_traced(a.graph, values), a.dtype), _symbolic_mask(index)
    if a.mask is not None or (values.mask is not None and not is_same(mask, values.mask)):
        raise Untraceable("it moves the points that a traced mask selects to other points")
    if mask is not None and (values.mask is not None or values.size == 1):
        index, values = ..., np.where(mask, Traced(a.graph, values.places), a)
    elif is_symbolic(index):
        raise Untraceable("it assigns to points whose place depends on the parameters")
    a.writable_places()[plain(index)] = values.places


@numpy("where nonzero", TAKE_MASKS)
def _where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return (_as_array(condition, bool),)
    graph = graph_of(condition, choices)
    return elementwise(lambda mask, *both: _choose(graph.admit(mask), *both), condition, *choices)


def _choose(mask: Any, chosen: Any, otherwise: Any) -> Any:
    if complex in (type(chosen), type(otherwise)):
        chosen = Pair(mask, mask).like(chosen)
    return each_part(mask.where, chosen, otherwise)


@numpy("select")
def _select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


@numpy("piecewise", CALL_BACK)
def _piecewise(x: Any, condlist: Any, funclist: Sequence[Any], *arguments: Any, **options: Any) -> Any:
    conditions = list(condlist) if type(condlist) in (list, tuple) or np.ndim(condlist) > np.ndim(x) else [condlist]
    if len(funclist) > len(conditions):
        conditions.append(np.logical_not(reduce(np.logical_or, conditions)))
    values: Any = 0.0
    for condition, function in zip(conditions, funclist, strict=True):
        is_function = callable(function) and not is_traced(function)
        values = np.where(condition, function(x, *arguments, **options) if is_function else function, values)
    return values + np.zeros(np.shape(x))


def call_vectorized(function: Callable[..., Any], *arguments: Any, **options: Any) -> Traced:
    """As `np.vectorize` would call it, but on all the points at once."""
    graph = graph_of(arguments, options)
    arguments = tuple(Traced(graph, a.places) if is_traced(a) else a for a in arguments)
    was_vectorized, graph.is_vectorized = graph.is_vectorized, True
    try:
        values = on_every_branch(graph, lambda: function(*arguments, **options))
    finally:
        graph.is_vectorized = was_vectorized
    return values + np.zeros(np.broadcast_shapes(*(np.shape(a) for a in arguments if is_traced(a))))


@handles("ndarray", "clip", TAKE_MASKS)
@numpy("clip", TAKE_MASKS)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if low is None else np.where(a < low, low, a)
    return a if high is None else np.where(a > high, high, a)


@numpy("nan_to_num", TAKE_MASKS)
def _nan_to_num(x: Any, copy: bool = True, nan: float = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype == complex:
        raise Untraceable("it passes a complex value that depends on the parameters to nan_to_num")
    largest = np.finfo(float).max
    finite = np.where(x == np.inf, largest if posinf is None else posinf, np.where(x != x, nan, x))
    finite = np.where(x == -np.inf, -largest if neginf is None else neginf, finite)
    if copy or not x.ndim:
        return finite
    x[...] = finite
    return x


@handles("polynomial", "polyval")
def _polynomial(x: Any, c: Sequence[Any]) -> Any:
    return reduce(lambda value, coefficient: value * x + coefficient, list(c)[::-1], np.zeros(np.shape(x)))


@numpy("searchsorted")
def search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    graph = graph_of(a, v)
    require_ascending(a := as_traced(graph, a), "searchsorted")
    return _search_ascending(graph, a, as_traced(graph, v), side)


def _search_ascending(graph: Any, a: Any, v: Any, side: str) -> Any:
    if side == "left":
        return len(a) - _search_ascending(graph, -a[::-1], -v, "right")
    last = elementwise(partial(graph.apply, "search", as_node(as_traced(graph, a))), as_traced(graph, v))
    return last + 1 - (v < a[0])


def _make_complex(real: Any, imag: Any) -> Any:
    if np.iscomplexobj(real) or np.iscomplexobj(imag):
        return real + 1j * imag
    graph = graph_of(real, imag)
    return elementwise(lambda *parts: Pair(*(+graph.admit(part) for part in parts)), real, imag)


def _round(a: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals >= 0 else np.rint(a / scale) * scale


def _on_pairs(of_pair: Callable[[Pair], Any]) -> Callable[[Any], Traced]:
    return lambda z: elementwise(
        lambda piece: of_pair(piece if type(piece) is Pair else Pair(piece, piece.literal(0))), z
    )


def _get_part(name: str, z: Any) -> Traced:
    """NumPy's is a view. Here the part of a complex array is a copy, so it is made read-only."""
    z = as_traced(graph_of(z), z)
    if name == "real" and z.dtype != complex:
        return z
    part = _on_pairs(operator.attrgetter(name))(z)
    part.is_read_only = True
    return part


numpy("real", TAKE_MASKS)(partial(_get_part, "real"))
numpy("imag", TAKE_MASKS)(partial(_get_part, "imag"))
numpy("angle", TAKE_MASKS)(lambda z, deg=False: _on_pairs(angle)(z) * (180 / math.pi if deg else 1))
handles("ndarray", "conj conjugate", TAKE_MASKS)(np.conjugate)
numpy("polyval", TAKE_MASKS)(lambda p, x: _polynomial(x, list(p)[::-1]))
numpy("sinc", TAKE_MASKS)(lambda x: elementwise(sinc, x))
numpy("i0", TAKE_MASKS)(partial(apply_ufunc, "i0"))
numpy("isclose", TAKE_MASKS)(
    lambda a, b, rtol=1e-5, atol=1e-8: (abs(a - b) <= atol + rtol * abs(b)) & (abs(b) < np.inf) | (a == b)
)
numpy("round around", TAKE_MASKS)(_round)
numpy("outer")(lambda a, b: np.ravel(a)[:, None] * np.ravel(b))
numpy("float64 double")(lambda a: _as_array(a, float))
handles("builtins", "float", TAKE_MASKS)(lambda a: _as_array(a, float).reshape(() if a.size == 1 else a.shape))
handles("builtins", "int")(np.trunc)
handles("builtins", "complex")(lambda real=0, imag=0: _make_complex(real, imag))


def _extreme_of(is_better: Callable[[Any, Any], Any], *items: Any) -> Any:
    """Python's `min` or `max`, without a branch."""
    if len(items) == 1 and is_traced(items[0]):
        return (np.min if is_better is operator.lt else np.max)(items[0])
    return reduce(lambda best, item: np.where(is_better(item, best), item, best), items if items[1:] else items[0])


handles("builtins", "min")(partial(_extreme_of, operator.lt))
handles("builtins", "max")(partial(_extreme_of, operator.gt))

_MATH_NAMES = {"pow": "power", "lgamma": "gammaln", "fabs": "absolute", "atan2": "arctan2"}
_MATH_NAMES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}


def apply_math(name: str, is_complex: bool, *operands: Any) -> Any:
    """A function of the `math` or `cmath` module. Outside its domain it gives NaN, where Python would raise."""
    if name == "remainder" or len(operands) > 2:  # the first rounds its quotient to the nearest, unlike NumPy's
        raise Untraceable(f"it passes a value that depends on the parameters to math.{name}")
    graph_of(operands).may_raise = True
    operands = (
        tuple(cast(as_traced(graph_of(operands), operand), complex) for operand in operands) if is_complex else operands
    )
    if name == "log" and len(operands) == 2:
        return np.log(operands[0]) / np.log(operands[1])
    return np.angle(*operands) if name == "phase" else apply_ufunc(_MATH_NAMES.get(name, name), *operands)


@handles("math", "isclose")
def _is_close(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    return abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol)


handles("math", "fsum")(sum)
handles("math", "prod")(math.prod)
