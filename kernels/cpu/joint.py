"""Entry kernels of a joint problem. Tables are (fields, fits), and `space` has `space_needed` doubles."""

import numpy as np
from numba import types

from .. import record
from ..arithmetic import fill
from ..compiler import kernel, reads, writes
from ..marquardt.joint import SET_RECORD, SUMS_OF_SET, conclude, contribute, drop_own
from ..marquardt.state import Work, carve_work, record_size
from ..primitives import Reals, local, real, tail, where
from ..qr import BLOCK_ROWS, COLUMN, absorb_narrow, at, triangle_size
from ..simd.intrinsics import lane
from ..simd.memory import address_of, pointer_to
from ..simd.targets import WIDTH
from ..workspace import measure, take
from .curves import MOST_LANES
from .transfer import Array, choose_listed, choose_run, read_fields, write_fields

_CODES = reads(1, types.intp)


def _carve(space: Reals, k: int) -> tuple[Reals, Reals, Reals, Work, Reals]:
    result, space = take(space, record_size(k))
    bounds, space = take(space, 2 * k)
    of_set, space = take(space, SET_RECORD + SUMS_OF_SET + record_size(k) + triangle_size(k + 1) + k * k)
    work, space = carve_work(space, k, COLUMN)
    return result, bounds, of_set, work, space


def space_needed(k: int) -> int:
    return 8 * (measure(_carve, k) + 1)


@kernel(
    types.intp, types.float64, types.boolean, reads(2), reads(2), reads(2), writes(2), writes(2), writes(2), writes(1)
)
def split_curves(
    own: int, jacobian_error: float, counts: bool, bounds: Array, records: Array, inverses: Array,
    linearizations: Array, contributions: Array, slopes: Array, space: Array,
) -> None:  # fmt: skip
    """`contribute` for each curve. An own parameter on one of the `bounds` does not follow the shared ones."""
    k, fits, addresses = len(bounds) // 2, local.array(MOST_LANES, np.intp), local.array(MOST_LANES, np.intp)
    result, ends, out, work, _ = _carve(pointer_to(address_of(space), real), k)
    for first in range(0, records.shape[1], WIDTH):
        choose_run(fits, first, records.shape[1])
        read_fields(records, fits, addresses, result)
        read_fields(inverses, fits, addresses, work.inverse)
        read_fields(linearizations, fits, addresses, work.candidate)
        read_fields(bounds, fits, addresses, ends)
        for j in range(own):
            value = result[record.PARAMS + j]
            work.roles[j] = where((value <= ends[j]) | (value >= ends[k + j]), 1.0, 0.0)
        drop_own(own, k, work.roles, work.candidate, work)
        write_fields(work.candidate, fits, linearizations)
        contribute(own, k, jacobian_error, counts, result, work.candidate, out, work)
        write_fields(out, fits, contributions)
        write_fields(tail(out, len(contributions)), fits, slopes)


@kernel(types.intp, reads(2), _CODES, _CODES, writes(2), writes(1))
def merge_runs(shared: int, contributions: Array, order: Array, ends: Array, out: Array, space: Array) -> None:
    """Column i of `out` merges the columns that `order` lists up to `ends[i]`. Every lane does the same."""
    work, start = _carve(pointer_to(address_of(space), real), shared)[3], 0
    for run in range(len(ends)):
        for field in range(SUMS_OF_SET):
            total = 0.0
            for place in range(start, ends[run]):
                total += contributions[field, order[place]]
            out[field, run] = total
        fill(work.reduced, triangle_size(shared + 1), real(0.0))
        for i in range(shared):  # row i of each triangle, which begins at column i
            for first in range(start, ends[run], BLOCK_ROWS):
                rows = min(BLOCK_ROWS, ends[run] - first)
                for j in range(shared + 1):
                    for row in range(rows):
                        entry = contributions[SUMS_OF_SET + at(i, j), order[first + row]] if i <= j else 0.0
                        work.block[j * COLUMN + row] = real(entry)
                absorb_narrow(work.reduced, work.block, rows, shared + 1)
        for entry_number in range(triangle_size(shared + 1)):
            out[SUMS_OF_SET + entry_number, run] = lane(work.reduced[entry_number], 0)
        start = ends[run]


@kernel(types.intp, types.intp, reads(2), _CODES, writes(2), writes(2), writes(1))
def conclude_curves(
    own: int, k: int, verdicts: Array, codes: Array, records: Array, inverses: Array, space: Array
) -> None:
    """`conclude` for each curve, whose code names its column of `verdicts`. `inverses` come as triangles."""
    fits, addresses = local.array(MOST_LANES, np.intp), local.array(MOST_LANES, np.intp)
    result, _, verdict, work, _ = _carve(pointer_to(address_of(space), real), k)
    for first in range(0, len(codes), WIDTH):
        choose_listed(fits, codes, first, len(codes))
        read_fields(verdicts, fits, addresses, verdict)
        choose_run(fits, first, len(codes))
        read_fields(records, fits, addresses, result)
        fill(work.reduced, triangle_size(k + 1), real(0.0))
        read_fields(inverses, fits, addresses, work.reduced)
        conclude(own, k, verdict, result, work.reduced, work)
        write_fields(result, fits, records)
        write_fields(work.inverse, fits, inverses)
