"""A stand-in for a GPU. Numba's simulator runs the primitives as they are written, in Python, on the host's memory."""

import ctypes
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from ..compiler import Function, Target
from .backend import Backend, Memory
from .tuples import with_plain_tuples


def _silence_numpy() -> None:
    np.seterr(all="ignore")


def _for_kernels(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_for_kernels, argument))
    if not hasattr(argument, "address"):
        return argument
    interface = argument.__cuda_array_interface__ | {"data": (argument.address or 8, False)}
    return cuda.cudadrv.devicearray.FakeCUDAArray(np.asarray(SimpleNamespace(__array_interface__=interface)))


@cache
def _kernel(function: Function, target: Target) -> Any:
    return cuda.jit(target.rewire(function))


class Simulator(Backend):
    """All work is done at once, so streams mean nothing."""

    simulated = True

    def _make_target(self, dtype: Any, names: dict[str, Any]) -> Target:
        names |= {"cuda": cuda, "start_thread": _silence_numpy}
        return Target(f"simulator_{dtype.__name__}", names, lambda function: function, with_plain_tuples)

    def _function(self, name_in_math: str, on_host: Any) -> Any:
        return on_host

    def _launch(self, function: Function, target: Target, count: int, stream: Any, arguments: tuple[Any, ...]) -> None:
        _kernel(function, target)[count, 1](*_for_kernels(arguments))

    def allocate(self, size: int) -> Memory:
        return Memory((values := self.pin(size)).ctypes.data, values)

    def pin(self, size: int) -> np.ndarray:
        return np.full(size, 255, np.uint8)  # NaN, where a float is read before it is written

    def new_stream(self) -> None:
        pass

    def close_stream(self, stream: Any) -> None:
        pass

    def copy(self, target: int, source: int, size: int, stream: Any) -> None:
        ctypes.memmove(target, source, size)

    def wait(self, stream: Any = None) -> None:
        pass
