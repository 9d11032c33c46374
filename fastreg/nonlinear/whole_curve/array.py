"""The stand-in for any array, or any number that depends on the parameters.

It is `known`, and then an ordinary array, or else an array of *places*. A place names a *piece*, which is a node of the
graph or a complex pair of them, and an element of it. So whatever only rearranges an array is done by NumPy on its
places, views and assignments included, and the graph grows only when something is computed. Most arrays are one
*whole* piece in its own order, and their places are not made until they are asked for.
"""

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ..tracing.symbols import Symbol, Truth, Untraceable, as_plain_array
from .graph import ArrayGraph, is_constant
from .pairs import Pair, each_part

_PIECE = 32  # the bits of a place that hold its element; place 0 is the number 0
_ELEMENT = (1 << _PIECE) - 1
_PLAIN_OPERANDS = frozenset([int, float, complex, np.ndarray, np.float64])
Group = tuple[np.ndarray, list[Any]]  # some flat positions, and each operand's piece there


class Fork(BaseException):
    """The model asks for the truth of a symbol. It is no `Exception`, so that the model cannot catch it."""


def _refusal(reason: str) -> Callable[..., Any]:
    def refuse(self: "Traced", *arguments: Any, **options: Any) -> Any:
        raise Untraceable(reason)

    return refuse


class Traced(NDArrayOperatorsMixin):
    """With a `mask`, it stands for only those of its elements where that holds, as x[x > parameter] does."""

    __pandas_priority__ = 5000
    is_read_only = False
    call: Callable[..., Any]  # (graph, function, arguments, options), which `calls.py` supplies

    def __init__(
        self, graph: ArrayGraph, places: Any = None, known: np.ndarray | None = None, mask: "Traced | None" = None
    ) -> None:
        self.graph, self.known, self.mask = graph, known, mask
        self._places: Any = None if places is None else np.asarray(places)
        self._whole: Any = None
        self._shape: tuple[int, ...] = known.shape if known is not None else np.shape(places)
        if known is not None:
            graph.known_arrays.append(weakref.ref(self))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a model that asks `isinstance` takes the same way as in a direct call."""
        return np.ndarray if self.ndim else self.dtype.type

    @property
    def places(self) -> np.ndarray:
        if self.known is not None:
            return places_of(self.graph, as_piece(self.graph, self.known.reshape(1, -1)), self._shape)
        if self._places is None:
            self._places = places_of(self.graph, self._whole, self._shape)
        if self.is_read_only:
            self._places.flags.writeable = False
        return self._places

    @property
    def whole(self) -> Any:
        """The piece that is all of it, in order, or None. Any assignment may have gone through a view of its places."""
        if self.graph.is_in_slopes and self._shape:
            return None
        if self.known is not None:
            return as_piece(self.graph, self.known.reshape(1, -1)) if self.known.size else None
        return self._whole if self._places is None or not self.graph.has_assignments else None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        if self.known is not None:
            return self.known.dtype
        if (whole := self.whole) is not None:
            kinds = {type(whole)}
        else:
            kinds = {type(self.graph.pieces[number]) for number in set((self.places >> _PIECE).ravel().tolist())}
        return np.dtype(complex if Pair in kinds else bool if kinds == {Truth} else float)

    # As properties, these reject an assignment.
    T, real, imag = (property(function) for function in (np.transpose, np.real, np.imag))
    flat = property(_refusal("it uses the flat iterator of an array"))

    def __len__(self) -> int:
        if self.mask is not None:
            raise Untraceable("it counts the points that a traced mask selects")
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter([self[i] for i in range(len(self))])

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        if self.known is None:
            raise Untraceable("it hands a value that depends on the parameters to code that needs plain numbers")
        return np.array(self.known, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return Traced.call(self.graph, function, operands, options if out is None else options | {"out": out[0]})

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> Any:
        return Traced.call(self.graph, function, operands, options)

    def __getattr__(self, name: str) -> Any:
        if name in ("values", "iloc"):  # as a column of a frame has them
            return self
        if name in ("to_numpy", "copy"):
            return lambda *arguments, **options: np.copy(self)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        if not callable(member := getattr(np.ndarray, name)):
            return getattr(self.__array__(), name)
        return lambda *arguments, **options: Traced.call(self.graph, member, (self, *arguments), options)

    def __getitem__(self, index: Any) -> Any:
        return Traced.call(self.graph, np.ndarray.__getitem__, (self, index), {})

    def __setitem__(self, index: Any, values: Any) -> None:
        Traced.call(self.graph, np.ndarray.__setitem__, (self, index, values), {})

    def writable_places(self) -> np.ndarray:
        """From now on it is not `known`."""
        if self.known is not None:
            if self.known.dtype not in (np.float64, np.complex128, np.bool_):
                raise Untraceable(f"it puts a value that depends on the parameters in an array of {self.known.dtype}")
            _convert_views(self)
        self.graph.has_assignments = True
        return self.places

    def __bool__(self) -> bool:
        if self.known is not None:
            return bool(self.known)
        if self.size > 1 and not self.graph.is_vectorized:
            raise ValueError("the truth value of an array is ambiguous")
        condition = self if self.dtype == bool else self != 0
        symbol = flattened(condition)
        if (values := self.graph.data(symbol)) is not None and values.all() == values.any():
            return bool(values.all())
        if symbol.number not in self.graph.decisions:
            raise Fork(symbol.number, condition)
        return self.graph.decisions[symbol.number]

    def __round__(self, digits: int = 0) -> Any:
        return np.round(self, digits)

    def __format__(self, specification: str) -> str:
        return repr(self)

    __hash__ = _refusal("it looks a parameter up in a table or cache")
    __float__ = __complex__ = __int__ = __index__ = _refusal(
        "it needs a plain number in place of a value that depends on the parameters"
    )


def _convert_views(array: Traced) -> None:
    """Give places to a known `array` and to all that share its memory, so that an assignment reaches each of them."""
    graph, known = array.graph, array.known
    others = [other for reference in graph.known_arrays if (other := reference()) is not None]
    views = [other for other in others if other.known is not None and np.may_share_memory(other.known, known)]
    if len(views) <= 1:
        array._places, array.known = array.places, None
        return
    owner: Any = known
    while type(owner.base) is np.ndarray:
        owner = owner.base
    if not owner.flags.c_contiguous or any(view.known.dtype != owner.dtype for view in views):
        raise Untraceable("it assigns a value that depends on the parameters to a view of another type or order")
    places = places_of(graph, as_piece(graph, owner.reshape(1, -1)), owner.shape)
    for view in [other for other in others if other.known is not None and np.may_share_memory(other.known, owner)]:
        offset, *strides = (
            8 * distance // owner.itemsize
            for distance in (view.known.ctypes.data - owner.ctypes.data, *view.known.strides)
        )
        view._places, view.known = np.ndarray(view.shape, np.int64, places, offset, strides), None


def is_foreign(value: Any) -> bool:
    """Return whether `value` has arithmetic of its own that NumPy's arrays defer to, as a physical unit has."""
    kind = type(value)
    return kind not in _PLAIN_OPERANDS and not is_traced(value) and getattr(kind, "__array_priority__", 0) != 0


def _defer_to_foreign(name: str) -> Callable[..., Any]:
    def apply(self: Traced, other: Any) -> Any:
        if self.known is not None and is_foreign(other) and not isinstance(other, np.generic | np.ndarray):
            return getattr(operator, name)(self.known, other)
        return getattr(NDArrayOperatorsMixin, f"__{name}__")(self, other)

    return apply


for _name in ("mul", "truediv", "lshift"):
    setattr(Traced, f"__{_name}__", _defer_to_foreign(_name))


def _in_place(name: str) -> Callable[..., Any]:
    """`+=` and its like change an array under all its names, but only rebind a number."""
    return lambda self, other: getattr(NDArrayOperatorsMixin, f"__{'i' * bool(self.ndim)}{name}__")(self, other)


for _name in ("add", "sub", "mul", "truediv", "pow", "floordiv", "mod", "and", "or"):
    setattr(Traced, f"__i{_name}__", _in_place(_name))


def is_traced(value: Any) -> bool:
    return issubclass(type(value), Traced)


def leaves_of(value: Any) -> Iterator[Any]:
    """What lists, tuples, dicts and arrays of objects hold."""
    if type(value) in (list, tuple, dict) or (type(value) is np.ndarray and value.dtype == object):
        for item in value.values() if type(value) is dict else value.flat if type(value) is np.ndarray else value:
            yield from leaves_of(item)
    else:
        yield value


def is_symbolic(value: Any) -> bool:
    kind = type(value)
    if kind is tuple or kind is list or kind is dict:
        return any(map(is_symbolic, value.values() if kind is dict else value))
    if kind is np.ndarray:
        return value.dtype == object and any(map(is_symbolic, value.flat))
    return issubclass(kind, Traced) and value.known is None


def map_traced(change: Callable[[Traced], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)([map_traced(change, item) for item in value])
    if type(value) is dict:
        return {key: map_traced(change, item) for key, item in value.items()}
    return change(value) if is_traced(value) else value


def plain(value: Any) -> Any:
    """With each `known` stand-in in it as its array."""
    return map_traced(lambda array: array if array.known is None else array.known, value)


def as_traced(graph: ArrayGraph, value: Any) -> Any:
    """A `Traced`, which NumPy's functions take though their types do not say so."""
    if is_traced(value):
        return value
    if not is_symbolic(value):
        return Traced(graph, known=as_plain_array(plain(value)))
    return Traced(graph, np.array(places_in_common_dtype(graph, value)))


def cast(array: Traced, dtype: Any) -> Traced:
    """Return `array` as booleans, reals or complex numbers. A piece keeps its own type wherever it is moved."""
    kind, own = np.dtype(dtype).kind, array.dtype.kind
    if kind == own or (kind in "fiu" and own in "fiu"):
        return array
    if array.known is not None:
        return Traced(array.graph, known=array.known.astype(dtype))
    if kind == "c":
        return elementwise(lambda piece: Pair(+piece, piece.literal(0)), array)
    return array != 0 if kind == "b" else +array.real


def places_in_common_dtype(graph: ArrayGraph, values: Any) -> list[np.ndarray]:
    arrays = [as_traced(graph, item) for item in values]
    dtype = np.result_type(*{array.dtype for array in arrays})
    return [cast(array, dtype).places for array in arrays]


def graph_of(*values: Any) -> ArrayGraph:
    if is_traced(values[0]):
        return values[0].graph
    return next(leaf.graph for leaf in leaves_of(values) if is_traced(leaf))


def as_piece(graph: ArrayGraph, values: np.ndarray) -> Any:
    """Of (fits or 1, length) values."""
    if values.dtype.kind == "c":
        return Pair(graph.add_data(values.real), graph.add_data(values.imag))
    return graph.add_data(values) if values.size else graph.pieces[0]


def length_of(graph: ArrayGraph, piece: Any) -> int:
    lengths = graph.lengths
    return max(lengths[piece.real.number], lengths[piece.imag.number]) if type(piece) is Pair else lengths[piece.number]


def places_of(graph: ArrayGraph, piece: Any, shape: Sequence[int]) -> np.ndarray:
    """Of a piece that is one number, or has as many elements as `shape`."""
    parts = (piece.real, piece.imag) if type(piece) is Pair else (piece,)
    number = graph.piece_numbers.setdefault((type(piece), *(part.number for part in parts)), len(graph.pieces))
    graph.pieces[number : number + 1] = [piece]
    first = number << _PIECE
    return (
        np.arange(first, first + math.prod(shape)).reshape(shape) if length_of(graph, piece) else np.full(shape, first)
    )


def from_piece(graph: ArrayGraph, piece: Any, *shape: int) -> Traced:
    if 0 in shape or length_of(graph, piece) == 1:  # which is read as a number
        return Traced(graph, places_of(graph, piece, shape))
    array = Traced(graph)
    array._whole, array._shape = piece, shape
    return array


def _piece_at(graph: ArrayGraph, places: np.ndarray) -> Any:
    return each_part(partial(graph.select, places=places & _ELEMENT), graph.pieces[places[0] >> _PIECE])


def _positions_by_piece(graph: ArrayGraph, places: Sequence[np.ndarray]) -> list[np.ndarray]:
    numbers = np.array(places) >> _PIECE
    if graph.is_in_slopes:
        return list(np.arange(numbers.shape[1])[:, None])
    if (numbers == numbers[:, :1]).all():
        return [np.arange(numbers.shape[1])] * bool(numbers.size)
    keys = np.ascontiguousarray(numbers.T).view(f"V{numbers.itemsize * len(numbers)}")
    _, firsts, which = np.unique(numbers[0] if len(numbers) == 1 else keys, return_index=True, return_inverse=True)
    if len(firsts) > graph.most_pieces:
        raise Untraceable(f"it builds an array from {len(firsts)} separate values, as a loop over the points does")
    return [np.flatnonzero(which.ravel() == group) for group in np.argsort(firsts)]


def groups_of(*arrays: Traced) -> tuple[tuple[int, ...], list[Group]]:
    """The shape that the arrays broadcast to, split into groups in which each of them is one piece."""
    shapes = {array.shape for array in arrays} - {()}
    if len(shapes) <= 1 and type(None) not in map(type, wholes := [array.whole for array in arrays]):
        shape = shapes.pop() if shapes else ()
        return shape, [(np.arange(math.prod(shape)), wholes)]
    graph, places = arrays[0].graph, np.broadcast_arrays(*(array.places for array in arrays))
    flat = [own.ravel() for own in places]
    return places[0].shape, [
        (at, [_piece_at(graph, own[at]) for own in flat]) for at in _positions_by_piece(graph, flat)
    ]


def sources_of(array: Traced) -> Iterator[tuple[np.ndarray, Any, np.ndarray]]:
    """For each piece of an array: its flat positions there, the whole piece, and which elements those are."""
    places = array.places.ravel()
    for at in _positions_by_piece(array.graph, [places]):
        yield at, array.graph.pieces[places[at[0]] >> _PIECE], places[at] & _ELEMENT


def elementwise(function: Callable[..., Any], *operands: Any) -> Traced:
    """A function of pieces, on arrays that broadcast. A plain number reaches it as it is."""
    graph = graph_of(*operands)
    numbers = [np.asarray(o).item() if not is_traced(o) and np.isscalar(o) else None for o in operands]
    arrays = [as_traced(graph, operand) for operand, number in zip(operands, numbers, strict=True) if number is None]
    shape, groups = groups_of(*arrays)
    found = [function(*[pieces.pop(0) if number is None else number for number in numbers]) for _, pieces in groups]
    if len(groups) == 1:
        result = from_piece(graph, found[0], *shape)
    else:
        result = Traced(graph, np.empty(shape, np.int64))
        for (at, _), piece in zip(groups, found, strict=True):
            result.places.flat[at] = places_of(graph, piece, at.shape)
    result.mask = _common_mask(arrays)
    return result


def _common_mask(arrays: Sequence[Traced]) -> Traced | None:
    masks = [array.mask for array in arrays if array.mask is not None]
    if masks and not all([is_same(array.mask, masks[0]) for array in arrays if array.ndim]):
        raise Untraceable("it combines the points that a traced mask selects with other points")
    return masks[0] if masks else None


def is_same(first: Traced | None, second: Traced) -> bool:
    return first is not None and np.array_equal(first.places, second.places)


def flattened(array: Traced) -> Any:
    """All the elements as one piece, which is a number if they are all the same."""
    if (whole := array.whole) is not None:
        return whole
    graph, places, joined = array.graph, array.places.ravel(), None
    for at in _positions_by_piece(graph, [places]):
        is_own = np.zeros(len(places), bool)
        is_own[at] = True
        piece = _piece_at(graph, np.where(is_own, places, places[at[0]]))
        joined = piece if joined is None else each_part(graph.admit(is_own).where, piece, joined)
    return joined


def as_node(array: Traced) -> Symbol:
    """All the elements of a real array, as a node that is an array."""
    return array.graph.spread(flattened(array), array.size)


def by_parts(linear: Callable[[Traced], Any], array: Traced) -> Any:
    """A linear function that takes only real arrays."""
    return linear(array.real) + 1j * linear(array.imag) if array.dtype == complex else linear(array)


def data_of(array: Traced) -> np.ndarray | None:
    """(fits or 1, *shape), if no parameter affects it."""
    if array.known is not None:
        return array.known[None]
    if (whole := array.whole) is not None:
        data = None if type(whole) is Pair else array.graph.data(whole)
        return data if data is None else np.broadcast_to(data, (len(data), array.size)).reshape(len(data), *array.shape)
    found = [
        (at, array.graph.data(piece) if type(piece) is not Pair else None, own) for at, piece, own in sources_of(array)
    ]
    if any([values is None for _, values, _ in found]):
        return None
    if len(found) == 1:
        return found[0][1].take(found[0][2], axis=1).reshape(-1, *array.shape)  # type: ignore[union-attr]
    data = np.empty((max([len(values) for _, values, _ in found], default=1), array.size))  # type: ignore[arg-type]
    for at, values, own in found:
        data[:, at] = values[:, own]  # type: ignore[index]
    return data.reshape(len(data), *array.shape)


def from_data(graph: ArrayGraph, values: np.ndarray) -> Any:
    """The stand-in for (fits or 1, *shape) values. A number that the fits share is itself."""
    if is_constant(values, axis=0):
        return Traced(graph, known=values[0].copy()) if values.ndim > 1 else values[0]
    return from_piece(graph, as_piece(graph, values.reshape(len(values), -1)), *values.shape[1:])
