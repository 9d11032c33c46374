"""Entry kernels of the two tests for designs of many columns. Matrices begin on a vector boundary."""

import numpy as np
from numba import types

from ..compiler import kernel, reads, writes
from ..primitives import local, real, tail
from ..simd.memory import address_of, elements, pointer_to
from ..simd.targets import LANES, SINGLE_LANES, WIDTH
from ..subsets.basis import Array, padded
from ..subsets.definiteness import Sieve, level_at, sift
from ..subsets.perspective import Relaxation, find_prices
from .selection import packed

SIEVES = {np.float32: SINGLE_LANES.extend("sieve", scalar=np.float32), np.float64: LANES}


@kernel(types.intp, packed(1, types.intp), types.float64, writes(2, types.intp), packed(1, types.intp), writes(1))
def sift_matrix(
    matrix: int, state: Array, budget: float, hits: Array, marks: Array, space: Array
) -> tuple[bool, int, int]:
    """`sift` the `Level` at an address. `state` is the cursor, then the pivots. Also returns the number of hits."""
    count, runs, counts = state[2], pointer_to(address_of(space), real), local.array(1, np.intp)
    run, counts[0] = padded(count) // WIDTH + 1, 0
    sieve = Sieve(tail(elements(state), 2), runs, tail(runs, run), elements(marks), hits, counts)
    is_done, taken = sift(
        sieve, level_at(pointer_to(matrix, real), count + 1), tail(runs, 2 * run), elements(state), budget
    )
    return is_done, taken, counts[0]


@kernel(reads(2), packed(1, types.intp), types.float64, types.intp, types.float64, writes(2))
def price_terms(gram: Array, starts: Array, least: float, size: int, goal: float, runs: Array) -> float:
    """`find_prices`. The rows of `runs` are a, g, the prices, and seven of scratch."""
    stride, first = gram.shape[1], elements(runs)
    problem = Relaxation(elements(gram), first, elements(starts), len(starts) - 1, stride, least, size)
    return find_prices(problem, goal, tail(first, stride), tail(first, 2 * stride), tail(first, 3 * stride))
