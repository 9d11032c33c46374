"""Entry kernels of a whole-curve model, whose stages leave its value and gradient where a sweep reads features."""

from typing import Any

import numpy as np
from numba import types

from ..compiler import kernel, reads, writes
from ..primitives import local, real, tail
from ..simd.intrinsics import lane
from ..simd.memory import address_of, call_kernel, pointer_to
from ..simd.targets import WIDTH
from ..slots import declare_slots
from .transfer import Array, choose_run, read_fields

stages: Any = None  # (plan, params, constants, points), generated for the model
declare_slots(globals(), "stages")


@kernel(types.UniTuple(types.intp, 4))
def run_stages(addresses: tuple[int, ...]) -> None:
    """The plan holds the lengths and the places of the model's arrays. A point is y, its weight, then k + 1 values."""
    plan, params, constants, points = addresses
    stages(pointer_to(plan, np.intp), pointer_to(params, real), pointer_to(constants, real), pointer_to(points, real))


def space_needed(k: int, n: int, constants: int) -> int:
    return WIDTH * (k + constants + n * (k + 3) + 1)


@kernel(types.intp, types.intp, reads(2), reads(2), writes(3), writes(1))
def tabulate(model: int, plan: int, params: Array, constants: Array, out: Array, space: Array) -> None:
    """Write the value and any further rows of derivatives, (rows, fits, n), by the `run_stages` at `model`."""
    fits, addresses, stride = local.array(8, np.intp), local.array(8, np.intp), len(params) + 3
    trial = pointer_to(address_of(space), real)
    own, points = tail(trial, len(params)), tail(trial, len(params) + len(constants))
    for first in range(0, out.shape[1], WIDTH):
        choose_run(fits, first, out.shape[1])
        read_fields(params, fits, addresses, trial)
        read_fields(constants, fits, addresses, own)
        call_kernel(model, (plan, address_of(trial), address_of(own), address_of(points)))
        for row in range(len(out)):
            for member in range(min(WIDTH, out.shape[1] - first)):
                for i in range(out.shape[2]):
                    out[row, first + member, i] = lane(points[i * stride + 2 + row], member)
