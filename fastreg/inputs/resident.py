"""Arrays that are on the GPU already."""

import math
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..kernels.gpu import arrays as kernels
from ..kernels.gpu.backend import load_backend

_VIEWS = {np.moveaxis, np.broadcast_to}
_SUMS = 2**19  # for a large array; enough threads to keep the memory busy


class DeviceArray:
    """A view of GPU memory, which the input checks can slice, transpose and reshape as they would an array.

    Only `to_host` moves data. Each operation here has finished when it returns, so any stream may use its result.
    """

    def __init__(
        self, owner: Any, address: int, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...] | None = None
    ) -> None:
        """`owner` keeps the memory alive. Without `strides` the array is contiguous."""
        self._owner, self.address, self.shape, self.dtype = owner, address, shape, np.dtype(dtype)
        self.strides = _dense_strides(shape, self.dtype.itemsize) if strides is None else strides
        self.ndim, self.size = len(shape), math.prod(shape)
        self.nbytes = self.size * self.dtype.itemsize

    @classmethod
    def described(cls, interface: Mapping[str, Any], owner: Any) -> "DeviceArray":
        """From a CUDA array interface."""
        shape, strides = tuple(interface["shape"]), interface.get("strides")
        return cls(owner, interface["data"][0], shape, interface["typestr"], strides and tuple(strides))

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: Any = np.float64) -> "DeviceArray":
        memory = load_backend().allocate(max(math.prod(shape), 1) * np.dtype(dtype).itemsize)
        return cls(memory, memory.address, shape, dtype)

    @classmethod
    def of(cls, values: Any) -> "DeviceArray":
        """`values`, sent to the device unless they are there."""
        if type(values) is DeviceArray:
            return values
        values = np.asarray(values)
        values = np.asarray(values, values.dtype.newbyteorder("="), order="C")
        sent = cls.empty(values.shape, values.dtype)
        _copy(sent.address, values.ctypes.data, values.nbytes)
        return sent

    @classmethod
    def stack(cls, rows: Sequence[Any]) -> "DeviceArray":
        """Numbers and one-dimensional arrays, as the rows of a float64 table."""
        table = cls.empty((len(rows), *np.broadcast_shapes((1,), *((np.size(row),) for row in rows))))
        for i, row in enumerate(rows):
            table[i] = row if type(row) is DeviceArray else np.ravel(row).astype(float)
        return table

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        address = self.address if self.size else 0
        return {
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
            "data": (address, False),
            "version": 3,
        }

    def _layout(self) -> np.ndarray:
        """At the device's address, so that NumPy works out the views. Reading it would crash: never keep one."""
        interface = self.__cuda_array_interface__ | {"data": (self.address or 8, False)}
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    def _view(self, change: Any) -> "DeviceArray":
        """`change` must not read the array that it is given."""
        changed = change(self._layout())
        return DeviceArray(self._owner, changed.ctypes.data, changed.shape, self.dtype, changed.strides)

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        return self._view(lambda layout: layout.reshape(shape, copy=False))

    @property
    def T(self) -> "DeviceArray":
        return self._view(np.transpose)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        """A view, except that arrays of indices give values on the host."""
        index = index if isinstance(index, tuple) else (index,)
        if not (arrays := sum([isinstance(item, np.ndarray) for item in index])):
            return self._view(lambda layout: layout[index if Ellipsis in index else (*index, ...)])
        if arrays > 1:
            first = index[0].min(initial=len(self))
            return self[first : index[0].max(initial=-1) + 1].to_host()[(index[0] - first, *index[1:])]
        tables, places, axis = self._along(index)
        found = DeviceArray.empty((len(places), *tables.shape[1:]), self.dtype)
        _move(tables, places, found, np.arange(len(places)))
        return np.moveaxis(found.to_host(), 0, axis)

    def __setitem__(self, index: Any, values: Any) -> None:
        if not (isinstance(index, tuple) and any(isinstance(item, np.ndarray) for item in index)):
            return _run(kernels.copy_values, (DeviceArray.of(values), self[index]))
        tables, places, axis = self._along(index)
        shape = (*tables.shape[1 : axis + 1], len(places), *tables.shape[axis + 1 :])
        sent = DeviceArray.of(np.moveaxis(np.broadcast_to(np.asarray(values, self.dtype), shape), axis, 0))
        _move(sent, np.arange(len(places)), tables, places)

    def _along(self, index: tuple[Any, ...]) -> tuple["DeviceArray", np.ndarray, int]:
        """A view whose first axis is the one that has an array for its index; that array; and the axis's old place."""
        (at,) = [i for i, item in enumerate(index) if isinstance(item, np.ndarray)]
        axis = sum(isinstance(item, slice) for item in index[:at])
        return np.moveaxis(self[(*index[:at], slice(None), *index[at + 1 :])], axis, 0), index[at], axis

    def __array_function__(self, function: Any, kinds: Any, arguments: Any, options: Any) -> Any:
        if function in _VIEWS:
            return self._view(lambda layout: function(layout, *arguments[1:], **options))
        return getattr(self, function.__name__) if function in (np.shape, np.ndim, np.size) else NotImplemented

    def astype(self, dtype: Any) -> "DeviceArray":
        """A contiguous copy on the device."""
        copied = DeviceArray.empty(self.shape, dtype)
        copied[...] = self
        return copied

    def copy(self) -> "DeviceArray":
        return self.astype(self.dtype)

    def is_zero(self) -> "DeviceArray":
        marks = DeviceArray.empty(self.shape, np.bool_)
        _run(kernels.mark_zeros, (self, marks))
        return marks

    def negate_where_negative(self, signs: "DeviceArray") -> None:
        _run(kernels.negate_where_negative, (signs, self))

    def checksums(self) -> "DeviceArray":
        """Numbers that change when the values do. The host goes on; they are done before the next operation here."""
        if self.size > _SUMS and (self._layout().flags.forc):  # let neighbouring threads read neighbours
            rounds, size = self.size // _SUMS, self.dtype.itemsize
            parts = [
                DeviceArray(self, self.address, (_SUMS, rounds, 1), self.dtype, (size, _SUMS * size, 0)),
                DeviceArray(self, self.address + rounds * _SUMS * size, (self.size % _SUMS, 1, 1), self.dtype),
            ]
        else:
            parts = [_as_tables(self)] if self.size else []
        sums, first = DeviceArray.empty((sum(map(len, parts)),)), 0
        for part in parts:
            _start(kernels.weigh_values, len(part), part, sums[first:])
            first += len(part)
        return sums

    def to_host(self) -> np.ndarray:
        values = np.empty(self.shape, self.dtype)
        dense = self if self._layout().flags.c_contiguous else self.copy()
        _copy(values.ctypes.data, dense.address, values.nbytes)
        return values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.to_host(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.to_host(),)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on the GPU>"


def _dense_strides(shape: tuple[int, ...], step: int) -> tuple[int, ...]:
    return tuple([step * math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _copy(target: int, source: int, size: int) -> None:
    if size:
        backend = load_backend()
        backend.copy(target, source, size, backend.common_stream)
        backend.wait(backend.common_stream)


def _start(kernel: Any, count: int, *arguments: Any) -> None:
    backend = load_backend()
    backend.launch(kernel, backend.target(np.float64), count, backend.common_stream, *arguments)


def _launch(kernel: Any, count: int, *arguments: Any) -> None:
    _start(kernel, count, *arguments)
    (backend := load_backend()).wait(backend.common_stream)


def _as_tables(array: DeviceArray) -> DeviceArray:
    return array[(..., *[None] * (3 - array.ndim))]


def _move(source: DeviceArray, read: np.ndarray, target: DeviceArray, written: np.ndarray) -> None:
    """target[written] = source[read]."""
    places, count = DeviceArray.of(np.array([read, written], np.int64)), len(read) * math.prod(source.shape[1:])
    _launch(kernels.move_tables, count, _as_tables(source), _as_tables(target), places)


def _as_matrices(*arrays: DeviceArray) -> list[tuple[Any, ...]]:
    """The arrays, broadcast together, as matrices for the kernels: one of each if strides allow, else several."""
    shape = np.broadcast_shapes(*(array.shape for array in arrays), (1, 1))
    arrays = tuple(np.broadcast_to(array, shape) for array in arrays)  # type: ignore[misc]
    for split in range(1, len(shape)):
        try:
            matrix = math.prod(shape[:split]), math.prod(shape[split:])
            return [tuple(array.reshape(matrix) for array in arrays)]
        except ValueError:
            continue
    shortest = (slice(None),) * int(np.argmin(shape))
    return [m for i in range(min(shape)) for m in _as_matrices(*(array[(*shortest, i)] for array in arrays))]


def _run(kernel: Any, arrays: Sequence[DeviceArray], *more: Any) -> None:
    for matrices in _as_matrices(*arrays) if all(array.size for array in arrays) else ():
        _launch(kernel, matrices[0].size, *matrices, *more)


def compare(left: Any, right: Any) -> tuple[bool, bool]:
    """Whether some left value is below the right one, and whether some is not."""
    found = DeviceArray.of(np.zeros(2, np.int32))
    _run(kernels.compare_values, (DeviceArray.of(left), DeviceArray.of(right)), found)
    below, not_below = found.to_host().tolist()
    return bool(below), bool(not_below)
