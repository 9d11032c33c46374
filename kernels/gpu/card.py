"""A real GPU, through NVIDIA's bindings to its driver.

The compiler's own launcher and arrays would add several milliseconds of Python to a call, which is the time allowed
for a million fits.
"""

import ctypes
import math
import struct
import threading
import weakref
from typing import Any, Self

import numpy as np
from cuda.bindings import driver
from numba_cuda_mlir import cuda as api

from ..compiler import Function, Target
from . import building
from .access import cuda
from .backend import Backend, Memory
from .tuples import with_plain_tuples

POOLED_BYTES = 2**31  # that stay reserved once they are freed, since the driver is slow to map memory

_THREADS_IN_BLOCK = 128
_NUMBERS = {float: ("d", "d"), np.float64: ("d", "d"), np.float32: ("f", "f4x"), int: ("q", "q")}  # kind and layout


def _checked(status: Any, *values: Any) -> Any:
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("the GPU's driver is out of memory; fit fewer at a time, or leave the data on the host")
    if status:
        raise RuntimeError(f"the GPU's driver reports {status.name}")
    return values[0] if values else None


def _fused_error(a: float, b: float, product: float) -> float:
    return cuda.fma(a, b, -product)


def _unfused_product(a: float, b: float) -> float:
    return cuda.fma(a, b, 0.0)


def _hidden_count(count: int) -> int:
    return count + cuda.blockIdx.z  # which is always zero


def _do_nothing() -> None:
    pass


def flatten(argument: Any, layout: list[str], values: list[Any]) -> Any:
    """Add an argument as the compiler passes it, in slots of eight bytes, and return its kind."""
    if type(argument) is tuple:
        return tuple([flatten(part, layout, values) for part in argument])
    if type(argument) in _NUMBERS:
        kind, code = _NUMBERS[type(argument)]
        layout.append(code)
        values.append(argument)
        return kind
    size, rank = argument.dtype.itemsize, len(argument.shape)
    layout.append(f"{3 + 2 * rank}q")  # an MLIR memref
    values += [argument.address, argument.address, 0, *argument.shape, *[step // size for step in argument.strides]]
    return f"{argument.dtype.char}{rank}"


class Card(Backend):
    """Its targets need no GPU; all else needs `open`. Any thread may call it."""

    def __init__(self) -> None:
        super().__init__()
        self._kernels: dict[tuple[Any, ...], Any] = {}
        self._lock = threading.Lock()

    def _make_target(self, dtype: Any, names: dict[str, Any]) -> Target:
        names |= {"cuda": api, "local": api.local, "sqrt": math.sqrt, "log": math.log, "start_thread": _do_nothing}
        names |= {"product_error": _fused_error, "rounded_product": _unfused_product, "not_unrolled": _hidden_count}

        def helper(function: Function) -> Any:
            """NVVM inlines them all, and far sooner than Numba would."""
            return api.jit(_with_literals(function, dtype), device=True, inline="never")

        return Target(f"cuda_{dtype.__name__}", names, helper, with_plain_tuples)

    def _function(self, name_in_math: str, on_host: Any) -> Any:
        return getattr(math, name_in_math)

    def open(self) -> Self:
        """Take the GPU that is current, or else the first. Its primary context is CuPy's, PyTorch's and JAX's too."""
        _checked(*driver.cuInit(0))
        lacks_context, device = driver.cuCtxGetDevice()
        self.number = 0 if lacks_context else int(device)
        self._capability = 10 * self._version("MAJOR") + self._version("MINOR")
        self._context = _checked(*driver.cuDevicePrimaryCtxRetain(self.number))
        self._pool, self._pool_stream, self.common_stream = self._new_pool(), self.new_stream(), self.new_stream()
        return self

    def _version(self, part: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}")
        return int(_checked(*driver.cuDeviceGetAttribute(attribute, self.number)))

    def _call(self, function: Any, *arguments: Any) -> Any:
        _checked(*driver.cuCtxPushCurrent(self._context))
        try:
            return _checked(*function(*arguments))
        finally:
            driver.cuCtxPopCurrent()

    def _new_pool(self) -> Any:
        wanted = driver.CUmemPoolProps()
        wanted.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        wanted.location.type, wanted.location.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, self.number
        pool, threshold = self._call(driver.cuMemPoolCreate, wanted), driver.cuuint64_t(POOLED_BYTES)
        self._call(
            driver.cuMemPoolSetAttribute, pool, driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, threshold
        )
        return pool

    def allocate(self, size: int) -> Memory:
        memory = Memory(int(self._call(driver.cuMemAllocFromPoolAsync, size, self._pool, self._pool_stream)))
        weakref.finalize(memory, self._free, memory.address).atexit = False
        self.wait(self._pool_stream)
        return memory

    def _free(self, address: int) -> None:
        self.wait()  # another library may still be reading a result
        self._call(driver.cuMemFreeAsync, address, self._pool_stream)
        self.wait(self._pool_stream)

    def pin(self, size: int) -> np.ndarray:
        address = int(self._call(driver.cuMemHostAlloc, size, 0))
        buffer = (ctypes.c_ubyte * size).from_address(address)
        weakref.finalize(buffer, self._call, driver.cuMemFreeHost, address).atexit = False
        return np.frombuffer(buffer, np.uint8)

    def new_stream(self) -> Any:
        return self._call(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)

    def close_stream(self, stream: Any) -> None:
        self._call(driver.cuStreamDestroy, stream)

    def copy(self, target: int, source: int, size: int, stream: Any) -> None:
        self._call(driver.cuMemcpyAsync, target, source, size, stream)

    def wait(self, stream: Any = None) -> None:
        self._call(driver.cuCtxSynchronize) if stream is None else self._call(driver.cuStreamSynchronize, stream)

    def _kernel(self, function: Function, target: Target, kinds: building.Kinds) -> Any:
        with self._lock:
            if (key := (function, target.name, kinds)) not in self._kernels:
                code = building.machine_code(function, target, kinds, self._capability)
                module = self._call(driver.cuModuleLoadData, code)
                self._kernels[key] = self._call(driver.cuModuleGetFunction, module, building.ENTRY.encode())
            return self._kernels[key]

    def _launch(self, function: Function, target: Target, count: int, stream: Any, arguments: tuple[Any, ...]) -> None:
        layout, values = list[str](), list[Any]()
        kernel = self._kernel(function, target, flatten(arguments, layout, values))
        slots = np.frombuffer(struct.pack("".join(layout), *values), np.int64)
        places = slots.ctypes.data + 8 * np.arange(len(slots))
        grid = -(-count // _THREADS_IN_BLOCK), 1, 1, _THREADS_IN_BLOCK, 1, 1
        self._call(driver.cuLaunchKernel, kernel, *grid, 0, stream, places.ctypes.data, 0)


def _with_literals(function: Function, dtype: Any) -> Function:
    """Numba computes with a float32 and a Python float in float64, where NumPy and the CPU's lanes do not."""

    def narrowed(value: Any) -> Any:
        return dtype(value) if type(value) is float and dtype is np.float32 else value

    function.__code__ = function.__code__.replace(co_consts=tuple(map(narrowed, function.__code__.co_consts)))
    function.__globals__.update({name: narrowed(value) for name, value in function.__globals__.items()})
    return function
