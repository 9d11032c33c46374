"""Queues of GPU work, and the pinned buffers that host data pass through."""

import math
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..inputs.arrays import as_float64
from ..inputs.resident import DeviceArray
from ..kernels.compiler import Function, Target
from ..kernels.gpu.access import ABSENT, SIGMA, WEIGHTS
from ..kernels.gpu.arrays import find_positive
from ..kernels.gpu.backend import Backend
from ..kernels.gpu.storage import workspace_for
from ..results.estimates import Estimates

STREAMS = 8  # each has a thread, since one core cannot fill pinned buffers as fast as the card empties them
KEPT_BYTES = 2**27  # by an idle stream, of pinned memory and again of the card's

_idle: dict[Backend, list["Stream"]] = {}
_lock = threading.Lock()


def kinds_of_weights(gaps: np.ndarray, given: Any, is_sigma: bool) -> tuple[int, int]:
    """An array that is absent is empty."""
    return WEIGHTS if gaps.size else ABSENT, (SIGMA if is_sigma else WEIGHTS) if given.size else ABSENT


class Stream:
    """Its named buffers are reused by later chunks and calls, so each name may be used once between waits."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._handle = backend, backend.new_stream()
        weakref.finalize(self, backend.close_stream, self._handle).atexit = False
        self._on_device: dict[str, DeviceArray] = {}
        self._pinned: dict[str, np.ndarray] = {}

    def scratch(self, name: str, shape: tuple[int, ...], dtype: Any = np.float64) -> DeviceArray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = _reused(self._on_device, name, size, lambda size: DeviceArray.empty((size,), np.uint8))
        return DeviceArray(buffer, buffer.address, shape, dtype)

    def _staging(self, name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        return np.ndarray(shape, dtype, _reused(self._pinned, name, size, self._backend.pin))

    def send(self, name: str, values: Any) -> DeviceArray:
        """`values` on the device, in their own dtype and, if they are transposed, their own order."""
        if type(values) is DeviceArray:
            return values
        if np.ma.isMaskedArray(values) or values.dtype.char not in "bBhHiIlLqQfd":
            values = as_float64(values)
        if values.ndim == 2 and len(values) > 1 and 0 < values.strides[0] < values.strides[1]:
            return self.send(name, values.T).T
        on_device = self.scratch(name, values.shape, values.dtype.newbyteorder("="))
        if values.size:
            pinned = self._staging(name, values.shape, on_device.dtype)
            pinned[...] = values
            self._backend.copy(on_device.address, pinned.ctypes.data, pinned.nbytes, self._handle)
        return on_device

    def _fetch(self, name: str, values: DeviceArray) -> np.ndarray:
        """A buffer that will hold these contiguous values after a wait."""
        pinned = self._staging(name, values.shape, values.dtype)
        self._backend.copy(pinned.ctypes.data, values.address, pinned.nbytes, self._handle)
        return pinned

    def send_weights(self, gaps: np.ndarray, given: Any) -> tuple[DeviceArray, DeviceArray]:
        """The `Weights` that `kernels.gpu.access` describes."""
        return self.send("gaps", gaps), self.send("weights", given)

    def launch(self, kernel: Function, target: Target, count: int, *arguments: Any) -> None:
        self._backend.launch(kernel, target, count, self._handle, *arguments)

    def launch_fits(self, kernel: Function, target: Target, count: int, *arguments: Any) -> None:
        """For a kernel whose first argument is its workspace."""
        workspace = self.scratch("workspace", *workspace_for(target, count))
        self.launch(kernel, target, workspace.shape[1], workspace, *arguments)

    def any_positive(self, rows: DeviceArray) -> bool:
        """It waits for this stream alone, so the others go on copying."""
        flag = self.send("flag", np.zeros(1, np.int32))
        self.launch(find_positive, self._backend.target(np.float64), rows.shape[1], rows, flag)
        found = self._fetch("flag", flag)
        self.wait()
        return bool(found[0])

    def wait(self) -> None:
        self._backend.wait(self._handle)

    def trim(self) -> None:
        """Free the largest buffers, until those that are left are few enough to keep."""
        for buffers in (self._pinned, self._on_device):
            sizes = {name: buffer.nbytes for name, buffer in buffers.items()}
            for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
                if sum(sizes[kept] for kept in buffers) > KEPT_BYTES:
                    del buffers[name]

    @contextmanager
    def results(self, out: Estimates) -> Iterator[Estimates]:
        """Tables on the device for the kernels to fill. They are copied to `out`, unless that is there itself."""
        if type(out.table) is DeviceArray:
            yield out
            return self.wait()
        tables = {"table": out.table, "inverses": out.inverses}
        found: dict[str, Any] = {name: self.scratch(name, table.shape) for name, table in tables.items()}
        yield Estimates(**found)
        pinned = [self._fetch(name, table) for name, table in found.items()]
        self.wait()
        out.table[:], out.inverses[:] = pinned


@contextmanager
def borrow_streams(backend: Backend, count: int) -> Iterator[list[Stream]]:
    """Pinning memory is slow, so a few streams keep their buffers for later calls.

    After an error they are dropped instead, since work may still be queued on them.
    """
    with _lock:
        idle = _idle.setdefault(backend, [])
        streams = [idle.pop() if idle else Stream(backend) for _ in range(count)]
    yield list(streams)
    for stream in streams:
        stream.trim()
    with _lock:
        idle += reversed(streams[: STREAMS - len(idle)])


def _reused(buffers: dict[str, Any], name: str, size: int, allocate: Any) -> Any:
    """At least `size` bytes. A kernel needs an address even for none."""
    if name not in buffers or buffers[name].nbytes < size:
        buffers[name] = allocate(max(size, 8))
    return buffers[name]
