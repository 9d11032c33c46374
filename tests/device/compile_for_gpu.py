"""Compiles the GPU kernels for an H100, and checks their local memory. This needs numba-cuda-mlir, but no card.

Arguments choose the cases whose names hold one of them. Times are of the processor, with an empty cache.
"""

import os
import re
import struct
import sys
import tempfile
import time
from functools import partial
from unittest import mock

import numba_cuda_mlir.tools
import numpy as np

from fastreg.inputs.resident import DeviceArray
from fastreg.kernels.gpu import arrays, building, linear, nonlinear
from fastreg.kernels.gpu.access import ABSENT, SIGMA, WEIGHTS
from fastreg.kernels.gpu.backend import _FUNCTIONS, MAX_PARAMETERS
from fastreg.kernels.gpu.card import Card, flatten
from fastreg.kernels.marquardt.state import Rules
from fastreg.nonlinear.calling import Caller
from fastreg.nonlinear.solvers.gpu import curve_target
from fastreg.nonlinear.tracing.program import numpy_function
from fastreg.nonlinear.tracing.recording import record_trace

MOST_LOCAL_BYTES = 8192  # for a thread. An H100 holds 132 * 2048 threads, so that reserves 2.2 GB.
REGISTERS, STACK = 0x2F, 0x12  # attributes of a kernel in a cubin's .nv.info


def array(rank, dtype=np.float64):
    return DeviceArray(None, 256, (2,) * rank, dtype)


# The compiler asks the card what it is, even when told.
numba_cuda_mlir.tools.get_gpu_compute_capability = lambda kind=str: (9, 0) if kind is tuple else "sm_90"
backend, table, vector = Card(), array(2), array(1)
double, weights = backend.target(np.float64), (table, array(2, np.float32))


def resources(cubin):
    """What the assembler recorded for the driver, in the ELF section .nv.info."""
    (start,), (size, count, names) = struct.unpack_from("<Q", cubin, 40), struct.unpack_from("<3H", cubin, 58)
    sections = [struct.unpack_from("<I20xQQ", cubin, start + i * size) for i in range(count)]
    for name, offset, length in sections:
        if cubin.startswith(b".nv.info\0", sections[names][1] + name):
            entries = re.findall(rb"\x04(.)\x08\x00.{4}(.{4})", cubin[offset : offset + length], re.DOTALL)
            return {kind[0]: int.from_bytes(value, "little") for kind, value in entries}
    raise ValueError("the cubin has no .nv.info")


def parameter_sizes(cubin):
    """In the order of the kernel's parameters, from the same records."""
    found = re.findall(rb"\x04\x17\x0c\x00\x00{4}(..)..(.{4})", cubin, re.DOTALL)
    sizes = {int.from_bytes(place, "little"): int.from_bytes(rest, "little") >> 18 for place, rest in found}
    return [sizes[place] for place in range(len(sizes))]


def compile_kernel(function, target, *arguments, most_local_bytes=MOST_LOCAL_BYTES):
    """As a launch would, and then again from the cache, as another process would."""
    layout, start = [], time.process_time()
    kinds = flatten(arguments, layout, [])
    cubin = building.machine_code(function, target, kinds, 90)
    compiled = time.process_time()
    with mock.patch.object(building, "_build", side_effect=AssertionError("it was not cached")):
        assert building.machine_code(function, target, kinds, 90) == cubin
    used = resources(cubin)
    print(
        f"  {function.__name__}: {compiled - start:.1f} s, {time.process_time() - compiled:.3f} s from the cache, "
        f"{used[REGISTERS]} registers, {used[STACK]:,} bytes of local memory",
        flush=True,
    )
    assert used[STACK] <= most_local_bytes
    packed = [size for code in layout for size in ([4] if code == "f4x" else [8] * (struct.calcsize(code) // 8))]
    assert parameter_sizes(cubin) == packed, "the launcher and the compiler disagree on the arguments"


def spot(xy, a, x0, y0, width, c):
    return a * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * width**2)) + c


def decays(xy, *params):
    """With an offset, if their number is odd. It has no constants."""
    terms = [a * np.exp(-b * xy[0]) for a, b in zip(params[::2], params[1::2], strict=False)]
    return sum([*terms[1:], *params[2 * len(terms) :]], terms[0])


def everything(xy, a, b):
    x, operands = xy[0], dict.fromkeys(("power", "hypot", "arctan2"), (a * xy[1], b))
    names = [name for name in _FUNCTIONS if not name.startswith("gamma")]
    return sum(numpy_function(name)(*operands.get(name, (a * x,))) for name in names) + np.where(x > b, a, b)


def compile_passes(model, k, loss="squared", precision="double", variables=(), **limit):
    caller = Caller(model, tuple(f"p{j}" for j in range(k)), tuple(range(k)), "rows")
    with np.errstate(all="ignore"):
        trace = record_trace(caller, (np.full((1, 3), 0.5),) * 2, [], False, traces_x=bool(variables))
    kinds = (ABSENT, ABSENT) if loss == "squared" else (WEIGHTS, SIGMA)
    target = curve_target(backend, trace.program, loss, precision, kinds, len(trace.constants), len(variables))
    y, real = array(2, np.uint16), np.float32 if precision == "single" else np.float64
    data = array(3), tuple(variables or [y]), y, weights, table, table, table
    arguments = array(2, real), (real(0),) * len(Rules._fields), data, *[table] * 4
    compile_kernel(nonlinear.fit_curves, target, *arguments, **limit)
    if loss not in ("squared", "poisson"):
        compile_kernel(nonlinear.review_curves, target, *arguments, (0, 0), array(2, real))


def compile_linear(columns, kind=ABSENT, **limit):
    """With weights, the sandwich too."""
    target = linear.linear_target(double, (ABSENT, kind), columns, 1)
    rows, shared = (array(3, np.float32), table, weights), (table, vector, vector, 0, vector, vector)
    compile_kernel(linear.fit_designs, target, table, rows, shared, table, table, **limit)
    if kind == WEIGHTS:
        compile_kernel(linear.find_sandwiches, target, table, 0, rows, table, table, table)


def compile_small_kernels():
    for dtype in (np.int8, np.float64):
        compile_kernel(arrays.copy_values, double, array(2, np.float32), array(2, dtype))
    compile_kernel(arrays.mark_zeros, double, table, array(2, bool))
    compile_kernel(arrays.negate_where_negative, double, table, table)
    compile_kernel(arrays.compare_values, double, array(2, np.int64), table, array(1, np.int32))
    compile_kernel(arrays.find_positive, double, table, array(1, np.int32))
    compile_kernel(arrays.move_tables, double, array(3, np.uint16), array(3, np.uint16), array(2, np.int64))
    compile_kernel(arrays.weigh_values, double, array(3, np.float32), vector)


# The tighter limits show that a small fit's state has become registers.
CASES = {
    "small kernels": compile_small_kernels,
    "ols, intercept alone": partial(compile_linear, 0),
    "ols, 4 parameters": partial(compile_linear, 3, WEIGHTS, most_local_bytes=128),
    "ols, 21 parameters, the most in local memory": partial(compile_linear, 20),
    "ols, 32 parameters": partial(compile_linear, MAX_PARAMETERS - 1, WEIGHTS),
    "fit, 3 parameters": partial(compile_passes, decays, 3, most_local_bytes=512),
    "fit, 6 parameters, the most unrolled": partial(compile_passes, decays, 6),
    "fit, 8 parameters, the most in local memory": partial(compile_passes, decays, 8),
    "fit, 32 parameters": partial(compile_passes, decays, MAX_PARAMETERS),
    "fit, poisson": partial(
        compile_passes, spot, 5, "poisson", "single", [array(2, np.float32), array(2, np.int64)], most_local_bytes=512
    ),
    "fit, huber, in a workspace": partial(compile_passes, decays, 14, "huber", "single"),
    "fit, every function": partial(compile_passes, everything, 2, "cauchy", "double", [table, table]),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["FASTREG_CACHE_DIR"]:
        for name, case in CASES.items():
            if any(word in name for word in sys.argv[1:] or [""]):
                print(name, flush=True)
                case()
