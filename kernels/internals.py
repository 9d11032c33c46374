"""Every use of Numba's private interfaces. If a new Numba breaks fastreg, the cause is most likely here."""

import functools
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from llvmlite import ir
from llvmlite.binding import Linkage
from numba.core import cgutils, config, serialize
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global

from . import cache
from .interrupts import defer_interrupt

# A child that is forked in the midst of another thread's compilation would find the lock held for ever.
if sys.platform != "win32":
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Dispatcher(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        """Numba's own building blocks obey the switch too, so it is off meanwhile."""
        with global_compiler_lock:
            was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
            try:
                return super().compile(signature)
            finally:
                config.DISABLE_JIT = was_disabled


def always_jit(function: Callable[..., Any], **options: Any) -> Any:
    """As `njit`, but it ignores NUMBA_DISABLE_JIT: lanes have no meaning in Python."""
    pipeline = options.pop("pipeline_class", Compiler)
    return _Dispatcher(function, targetoptions={"nopython": True, **options}, pipeline_class=pipeline)


class _LinkOnlyLibrary(JITCodeLibrary):
    """Stops at LLVM's intermediate code, which is all that a helper's callers use.

    Numba would optimise each helper, with all that it calls, and turn it into machine code that nothing runs.
    """

    _finalized: bool

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        """Numba's last step stores a pointer in the machine code, and there is none."""
        return SimpleNamespace(set_env=lambda name, environment: None) if self._finalized else self._codegen


class _ShortLoopsLibrary(_LinkOnlyLibrary):
    def add_ir_module(self, module: ir.Module) -> None:
        loop = ir.MDValue(module, [], name=str(len(module.metadata)))
        loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.runtime.disable"]))
        for function in module.functions:
            earlier = set()
            for block in function.blocks:
                earlier.add(block.name)
                if any(type(target) is ir.Block and target.name in earlier for target in block.terminator.operands):
                    block.terminator.set_metadata("llvm.loop", loop)
        super().add_ir_module(module)


class LinkOnly(Compiler):
    """The `pipeline_class` of a function that Python never calls."""

    library: type = _LinkOnlyLibrary

    def define_pipelines(self) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        return super().define_pipelines()


class ShortLoops(LinkOnly):
    """For loops that run a few times. Unrolling those makes them slower, and doubles the time to compile them."""

    library = _ShortLoopsLibrary


class _SealedLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class Sealed(Compiler):
    """The `pipeline_class` of an entry kernel. Its helpers become private, so LLVM can pass constants into them."""

    def define_pipelines(self) -> Any:
        self.state.library = _SealedLibrary(self.state.targetctx.codegen(), self.state.func_id.func_qualname)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class _DiskCache(NullCache):
    def __init__(self, name: str) -> None:
        self._name = name

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        if (payload := cache.read(self._name, _machine(target_context))) is None:
            return None
        target_context.refresh()
        return CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        cache.write(self._name, _machine(cres.target_context), serialize.dumps(cres._reduce()))


def _machine(context: Any) -> str:
    return repr((context.codegen().magic_tuple(), config.BOUNDSCHECK, int(config.OPT)))


@functools.cache
def _load_registries() -> None:
    """Numba imports most of itself, and SciPy's BLAS, at its first compilation or load."""
    with defer_interrupt():
        cpu_target.typing_context.refresh()
        cpu_target.target_context.refresh()


def compile_cached(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """A dispatcher with this one signature, from the disk cache if it is there under the function's name."""
    _load_registries()
    dispatcher = always_jit(function, pipeline_class=Sealed, **options)
    dispatcher._cache = _DiskCache(function.__qualname__)
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def entry_address(dispatcher: Any) -> int:
    (result,) = dispatcher.overloads.values()
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def type_operator(symbol: Any, find_signature: Callable[[Sequence[Any]], Any]) -> None:
    """Unlike `type_callable`, it lets the signature differ from the types of the arguments."""
    methods = {"generic": lambda self, kinds, named: find_signature(kinds)}
    infer_global(symbol)(type("LaneOperator", (AbstractTemplate,), methods))


def declare_function(builder: Any, kind: ir.FunctionType, name: str) -> ir.Function:
    return cgutils.get_or_insert_function(builder.module, kind, name)
