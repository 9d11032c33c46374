"""Compiles plain functions for a target, by swapping the primitives they name."""

import hashlib
from collections.abc import Callable, Mapping
from functools import cache, partial
from operator import attrgetter
from types import FunctionType
from typing import Any

from numba import types

from .internals import LinkOnly, always_jit, compile_cached, entry_address, global_compiler_lock
from .slots import is_slot, require_slots

Function = Callable[..., Any]

# Kernels never allocate, so they need no reference counting.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def inline(function: Function) -> Function:
    """Mark a small function to be merged into its callers."""
    function.inline = True  # type: ignore[attr-defined]
    return function


def jit_helper(function: Function, pipeline: type = LinkOnly) -> Any:
    """Compile, for the CPU, a function that only other kernels call."""
    forceinline = getattr(function, "inline", False)
    return always_jit(function, no_cpython_wrapper=True, forceinline=forceinline, pipeline_class=pipeline, **_OPTIONS)


def _fingerprint(value: Any) -> Any:
    """Anything but a number or a function is the library's own, and so part of the source that the cache stamps."""
    if isinstance(value, FunctionType):
        return value.__code__.co_code, value.__code__.co_consts, value.__code__.co_names
    return value if isinstance(value, int | float) else None


class Target:
    """Replacements for declared slots, and the compiler for the functions that use them.

    `name` becomes part of each symbol and cache file, so it must identify the replacements.
    """

    def __init__(
        self,
        name: str,
        names: Mapping[str, Any],
        jit: Function = jit_helper,
        code_of: Function = attrgetter("__code__"),
    ) -> None:
        require_slots(names)
        self.name, self.names, self.jit, self._code_of = name, names, jit, code_of
        self._bound: dict[Function, Any] = {}

    def extend(self, suffix: str, jit: Function | None = None, **names: Any) -> "Target":
        """The values are hashed into its name, so none can be left out of the cache's key."""
        digest = hashlib.sha256(repr([(name, _fingerprint(names[name])) for name in sorted(names)]).encode())
        name = f"{self.name}_{suffix}_{digest.hexdigest()[:16]}"
        return Target(name, {**self.names, **names}, jit or self.jit, self._code_of)

    def bind(self, function: Function) -> Any:
        """`function`, with all that it calls, compiled for this target."""
        if function not in self._bound:
            self._bound[function] = self.jit(self.rewire(function))
        return self._bound[function]

    def rewire(self, function: Function) -> Function:
        """An uncompiled copy of `function` whose globals are this target's."""
        scope: dict[str, Any] = {"__name__": function.__module__}
        code = self._code_of(function)
        for name in code.co_names:
            if name in function.__globals__:
                value = function.__globals__[name]
                value = self.names.get(name, value) if is_slot(name, value) else value
                scope[name] = self.bind(value) if isinstance(value, FunctionType) else value
        copy = FunctionType(code, scope)
        copy.__qualname__ = f"{function.__name__}_{self.name}"
        copy.__dict__.update(function.__dict__)
        return copy


class Kernel:
    """An entry point from Python: one signature, compiled for a target on first use and cached on disk."""

    def __init__(self, signature: tuple[Any, ...], function: Function) -> None:
        self._signature, self._function = signature, function
        self._compiled: dict[str, Any] = {}
        self.__doc__ = function.__doc__

    def __call__(self, *arguments: Any) -> Any:
        raise TypeError("a kernel runs on a target: call its on(target), or bind the driver that calls it")

    def on(self, target: Target) -> Any:
        """The Numba dispatcher for `target`."""
        if target.name not in self._compiled:
            with global_compiler_lock:
                if target.name not in self._compiled:
                    self._compiled[target.name] = compile_cached(
                        target.rewire(self._function), self._signature, **_OPTIONS
                    )
        return self._compiled[target.name]

    def address(self, target: Target) -> int:
        """Where the machine code starts, for a call from another kernel."""
        return entry_address(self.on(target))


@cache
def bind_driver(driver: Function, target: Target, jit: Function | None = None) -> Any:
    """A copy of a function that calls `Kernel`s, which calls them on `target`. It runs in Python, or under `jit`."""

    def bound(value: Any) -> Any:
        if isinstance(value, Kernel):
            return value.on(target)
        return target.bind(value) if jit and isinstance(value, FunctionType) else value

    used = [name for name in driver.__code__.co_names if name in driver.__globals__]
    copy = with_globals(driver, {name: bound(driver.__globals__[name]) for name in used})
    return jit(copy) if jit else copy


def with_globals(function: Function, names: Mapping[str, Any]) -> Function:
    return FunctionType(function.__code__, {**function.__globals__, **names})


def kernel(*signature: Any) -> Callable[[Function], Kernel]:
    """Declare an entry kernel with these argument types."""
    return partial(Kernel, signature)


def reads(dimensions: int, dtype: Any = types.float64) -> Any:
    """An input of any layout. Being read-only, it accepts writable arrays too."""
    return types.Array(dtype, dimensions, "A", readonly=True)


def writes(dimensions: int, dtype: Any = types.float64) -> Any:
    """An output of any layout."""
    return types.Array(dtype, dimensions, "A")
