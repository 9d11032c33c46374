"""What fastreg asks of a GPU. `card.py` supplies it, or under NUMBA_ENABLE_CUDASIM=1 `simulator.py`."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ..compiler import Function, Target
from ..qr import absorb_narrow, pad_whole_block

ROWS_IN_BLOCK = 4  # a thread has few registers
MAX_PARAMETERS = 32

# The model functions that the GPU has, by their names in `math`
_FUNCTIONS = {
    **{name: name for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tan", "tanh", "sinh", "cosh")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{
        "power": "pow",
        "erf": "erf",
        "erfc": "erfc",
        "hypot": "hypot",
        "floor": "floor",
        "gamma": "gamma",
        "gammaln": "lgamma",
    },
}


@dataclass
class Memory:
    """On the device, for as long as this object lives."""

    address: int
    owner: Any = None


class Backend(ABC):
    """Work on a stream is done in order, and has not finished before a `wait`."""

    simulated = False
    number = 0  # of the card
    common_stream: Any = None  # for small tasks

    def __init__(self) -> None:
        self.target = cache(self._target)

    def _target(self, dtype: Any) -> Target:
        limits = np.finfo(dtype)
        names = {"real": dtype, "per_row": dtype, "EPS": float(limits.eps), "TINY": float(limits.tiny)}
        names |= {"absorb": absorb_narrow, "pad": pad_whole_block, "BLOCK_ROWS": ROWS_IN_BLOCK, "COLUMN": ROWS_IN_BLOCK}
        return self._make_target(dtype, names)

    def function(self, name: str, on_host: Any) -> Any:
        """The GPU's version of a function in a model, given NumPy's."""
        if name not in _FUNCTIONS:
            raise ValueError(f"the model or its gradient needs {name}, which the GPU does not have; use device='cpu'")
        return self._function(_FUNCTIONS[name], on_host)

    def launch(self, function: Function, target: Target, count: int, stream: Any, *arguments: Any) -> None:
        """Run a thread for each of `count` problems, and perhaps some spare ones.

        An argument is a number, a plain tuple of arguments, or has an `address`, `shape`, `strides` and `dtype`.
        """
        if count:
            self._launch(function, target, count, stream, arguments)

    @abstractmethod
    def _make_target(self, dtype: Any, names: dict[str, Any]) -> Target: ...

    @abstractmethod
    def _function(self, name_in_math: str, on_host: Any) -> Any: ...

    @abstractmethod
    def _launch(
        self, function: Function, target: Target, count: int, stream: Any, arguments: tuple[Any, ...]
    ) -> None: ...

    @abstractmethod
    def allocate(self, size: int) -> Memory: ...

    @abstractmethod
    def pin(self, size: int) -> np.ndarray:
        """Bytes of the host's memory that the GPU can copy at full speed, while the host goes on."""

    @abstractmethod
    def new_stream(self) -> Any: ...

    @abstractmethod
    def close_stream(self, stream: Any) -> None: ...

    @abstractmethod
    def copy(self, target: int, source: int, size: int, stream: Any) -> None:
        """Bytes between two addresses, on the host or the device."""

    @abstractmethod
    def wait(self, stream: Any = None) -> None:
        """For one stream, or for all the work on the card."""


def load_backend() -> Backend:
    """Raises if there is no extra or no GPU: a request for the GPU never falls back to the CPU."""
    return _backend(os.environ.get("NUMBA_ENABLE_CUDASIM") == "1")


@cache
def _backend(simulated: bool) -> Backend:
    if simulated:
        from .simulator import Simulator

        return Simulator()
    try:
        from .card import Card, api
    except ModuleNotFoundError as error:
        raise ImportError(
            "device='cuda' needs numba-cuda-mlir, from fastreg's 'cuda' extra: "
            "run `pip install '.[cuda]'` in a checkout of fastreg"
        ) from error
    if not api.is_available():
        raise RuntimeError("device='cuda' needs an NVIDIA GPU and its driver, and none was found")
    return Card().open()
