"""From a function and a target to machine code, which fastreg's cache keeps.

numba-cuda-mlir makes the LLVM source. It has no way to ask for `unrolling`, so the last steps are taken here.
"""

import hashlib
import re
from importlib import metadata
from typing import Any

import numpy as np
from cuda.bindings import nvjitlink
from numba_cuda_mlir import compiler, cuda, mlir_optimization, tools, types
from numba_cuda_mlir.descriptor import mlir_target
from numba_cuda_mlir.numba_cuda.cudadrv.nvvm import CompilationUnit, LibDevice
from numba_cuda_mlir.numba_cuda.np.numpy_support import from_dtype

from .. import cache
from ..compiler import Function, Target
from .unrolling import with_loops_unrolled

ENTRY = "entry"  # the name of every kernel in its own machine code
Kinds = tuple[Any, ...]  # of arguments: a dtype's code for a number, that and a rank for an array, or more `Kinds`

_NEWEST_IN_LLVM_7 = 90  # a later card takes the same source, and only the linker knows of it


def _type_of(kind: Any) -> Any:
    if type(kind) is tuple:
        return types.Tuple([_type_of(part) for part in kind])
    dtype = from_dtype(np.dtype(kind[0]))
    return types.Array(dtype, int(kind[1:]), "A") if kind[1:] else dtype


def _llvm_source(function: Function, kinds: Kinds, chip: str) -> str:
    kernel = cuda.jit(function, lto=True, chip=chip)  # without `lto`, each helper is also assembled on its own
    mlir_target.ensure_initialized()
    found = compiler._compile_only(kernel, tuple(map(_type_of, kinds))).metadata
    with mlir_optimization.context.get_context():
        module = found["mlir_module"]
        mlir_optimization.PassManager.parse(mlir_optimization.get_base_pipeline()).run(module.operation)
        mlir_optimization.run_pre_codegen_patterns(module)
        source = mlir_optimization._call_llvm70_capi(module, found["targetoptions"], gen_llvmir=True).decode()
    (name,) = re.findall(r"^define ptx_kernel void (@.+?)\(", source, re.MULTILINE)
    source = source.replace(name, f"@{ENTRY}")
    return re.sub(r"^define (?!ptx_kernel)(.*) \{$", r"define internal \1 alwaysinline {", source, flags=re.MULTILINE)


def _build(function: Function, target: Target, kinds: Kinds, capability: int) -> bytes:
    dialect = min(capability, _NEWEST_IN_LLVM_7)
    source = _llvm_source(target.rewire(function), kinds, f"sm_{dialect}")
    unit = CompilationUnit({"arch": f"compute_{dialect}", "gen_lto": None, "prec_div": 0, "prec_sqrt": 0})
    unit.add_module((with_loops_unrolled(source) if target.names.get("UNROLLED") else source).encode())
    unit.lazy_add_module(LibDevice().get())
    return _link(unit.compile(), capability)


def _link(code: bytes, capability: int) -> bytes:
    """The precisions concern float32 alone, whose quotients and roots then err by two units at most."""
    options = [f"-arch=sm_{capability}", "-lto", "-prec-div=0", "-prec-sqrt=0"]
    linker = nvjitlink.create(len(options), options)
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.LTOIR, code, len(code), ENTRY)
        nvjitlink.complete(linker)
        nvjitlink.get_linked_cubin(linker, cubin := bytearray(nvjitlink.get_linked_cubin_size(linker)))
        return bytes(cubin)
    finally:
        nvjitlink.destroy(linker)


def machine_code(function: Function, target: Target, kinds: Kinds, capability: int) -> bytes:
    """A cubin for a card of this compute capability, such as 90."""
    kernel = hashlib.sha256(repr((function.__module__, function.__name__, target.name, kinds)).encode()).hexdigest()
    key = (
        f"cuda_{kernel[:32]}",
        repr((metadata.version("numba-cuda-mlir"), tools.get_cuda_runtime_version(), capability)),
    )
    if (code := cache.read(*key)) is None:
        cache.write(*key, code := _build(function, target, kinds, capability))
    return code
