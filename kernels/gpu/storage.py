"""Where a thread keeps what grows with the square of the number of parameters.

The driver reserves a kernel's local memory for every thread that the card could hold, and keeps it. So only a small
fit works there. A large one takes a column of a (values, threads) workspace, in which neighbouring threads read
neighbouring addresses. A thread takes one fit after another, so the workspace does not grow with the batch.
"""

import numpy as np

from ..compiler import Target, inline
from ..primitives import Reals
from ..slots import declare_slots
from .access import Array

MOST_LOCAL_BYTES = 2**12  # for a thread
MOST_WORKSPACE_BYTES = 2**29  # for a stream

# Set by the target
LOCAL_SIZE, WORKSPACE_SIZE = 1, 0
UNROLLED = False  # whether every loop of a known count is, so that local storage can become registers


@inline
def own_space(in_local: Reals, workspace: Array, thread: int) -> Reals:
    """The thread's storage. The caller makes `in_local`, of LOCAL_SIZE, so that it outlives this call."""
    return in_local


@inline
def _in_workspace(in_local: Reals, workspace: Array, thread: int) -> Reals:
    return workspace[:, thread]


def with_space(base: Target, size: int) -> Target:
    """`base`, with an `own_space` of `size` values."""
    size += 1  # no run may start at the very end
    if size * np.dtype(base.names["real"]).itemsize <= MOST_LOCAL_BYTES:
        return base.extend("local", LOCAL_SIZE=size)
    return base.extend("workspace", WORKSPACE_SIZE=size, own_space=_in_workspace)


def workspace_for(target: Target, count: int) -> tuple[tuple[int, int], np.dtype]:
    """The shape and dtype of the workspace for `count` fits. If they need none, it only tells the number of threads."""
    size, dtype = target.names.get("WORKSPACE_SIZE", 0), np.dtype(target.names["real"])
    return (size, min(count, MOST_WORKSPACE_BYTES // (size * dtype.itemsize)) if size else count), dtype


@inline
def end_of_fits(workspace: Array, thread: int, count: int) -> int:
    """A spare thread, which has no column, gets none of the `count` fits."""
    return count if thread < workspace.shape[1] else 0


declare_slots(globals(), "LOCAL_SIZE WORKSPACE_SIZE UNROLLED own_space")
