"""How a thread reaches its own problem in global memory.

Arrays are as for the CPU's kernels, except that the user's data may have any real dtype. `Weights` is
(gaps, given): two arrays to multiply. What each holds is compiled in, so an unweighted fit pays nothing for them.
"""

from typing import Any

import numpy as np

from ..compiler import Target, inline
from ..primitives import Real, Reals, real
from ..slots import declare_slots

Array = Any
Weights = tuple[Array, Array]

ABSENT, WEIGHTS, SIGMA = range(3)

unsigned: Any = np.uint64  # an index of this type is not tested for counting from the end

# Set by the target
GAPS = GIVEN = ABSENT
cuda: Any = None
start_thread: Any = None
declare_slots(globals(), "GAPS GIVEN cuda start_thread")


def weighted_target(base: Target, kinds: tuple[int, int]) -> Target:
    return base.extend("weights_{}{}".format(*kinds), GAPS=kinds[0], GIVEN=kinds[1])


@inline
def own_row(array: Array, fit: int) -> Array:
    return array[unsigned(min(fit, array.shape[0] - 1))]


@inline
def is_weighted() -> bool:
    return GIVEN != ABSENT


@inline
def weight_at(weights: Weights, fit: int, i: int) -> Real:
    gaps, given = weights
    weight = real(own_row(gaps, fit)[i]) if GAPS != ABSENT else real(1.0)
    if GIVEN != ABSENT:
        value = real(own_row(given, fit)[i])
        weight = weight / (value * value) if GIVEN == SIGMA else weight * value
    return weight


@inline
def read_column(table: Array, count: int, fit: int, target: Reals) -> None:
    """`count` is a constant, so that the loop unrolls and `target` can live in registers."""
    for field in range(count):
        target[field] = table[field, min(fit, table.shape[1] - 1)]


@inline
def write_column(source: Reals, count: int, fit: int, table: Array) -> None:
    for field in range(count):
        table[field, fit] = source[field]
