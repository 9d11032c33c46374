"""Tries every subset of a few columns, for responses that share their design, a response to a lane.

Dropping a column is the search's backward pivot. Its matrix side is the same for all responses and comes
tabulated, which leaves three multiplications for each subset. A code has a bit for each dropped column, with the
first column's highest, so that counting up visits the subsets depth first.
"""

from typing import Any

import numpy as np
from numba import types

from ..arithmetic import fill, larger, smaller, sum_of_squares
from ..compiler import Function, inline, kernel, reads, writes
from ..primitives import INF, local, real, sqrt, tail, where
from ..qr import at
from ..simd.intrinsics import count_bits, lane, lowest_bit, tag_of, with_tag
from ..simd.memory import address_of, elements, load_scattered
from ..simd.targets import WIDTH
from ..triangle import cholesky, solve_transposed, solve_with
from .transfer import Array, choose_run, read_fields, write_fields

BLOCK = 7  # the last columns, whose subsets are tried by straight-line code and tagged with their bits
MOST_COLUMNS = 15
_ROW = MOST_COLUMNS + 1
_STATES = _ROW * _ROW
_HALF = 8
_TRIANGLE = at(0, _HALF)


def _branch(level: int, code: int, cost: str, entries: list[str]) -> list[str]:
    """The lines that try each way of dropping more of the block's columns, from `level` on."""
    lines = []
    for j in range(level, BLOCK):
        child = code | 1 << (BLOCK - 1 - j)
        row = sum((BLOCK - i) << i for i in range(j)) + (code >> (BLOCK - j)) * (BLOCK - j) - j
        later = [*entries[: j + 1], *(f"b{child}_{i}" for i in range(j + 1, BLOCK))]
        lines += [f"share = {entries[j]} * table[{row + j}]", f"cost{child} = {cost} + share * {entries[j]}"]
        lines += [f"{later[i]} = {entries[i]} - share * table[{row + i}]" for i in range(j + 1, BLOCK)]
        lines += [f"offer(with_tag(cost{child}, {child}), {child.bit_count()}, best, second)"]
        lines += _branch(j + 1, child, f"cost{child}", later)
    return lines


@inline
def offer(cost: Any, dropped: int, best: Any, second: Any) -> None:
    second[dropped] = smaller(larger(cost, best[dropped]), second[dropped])
    best[dropped] = smaller(cost, best[dropped])


def _write_block() -> Function:
    """Unrolled here, since every value must stay in a register."""
    lines = _branch(0, 0, "cost", [f"b[{j}]" for j in range(BLOCK)])
    scope = {"__name__": __name__, "offer": offer, "with_tag": with_tag}
    exec("\n    ".join(["def try_block(cost, b, table, best, second):", *lines]), scope)
    return inline(scope["try_block"])


try_block = _write_block()


@inline
def _visit(prefix: int, cost: Any, entries: Any, table: Any, bests: Any, seconds: Any, prefixes: Any) -> None:
    """Offer the subsets that begin with `prefix`. The last three are the records from its count of drops on."""
    b, best, second = local.array(_HALF, real), local.array(_HALF, real), local.array(_HALF, real)
    for j in range(BLOCK):
        b[j] = entries[j]
    for d in range(BLOCK + 1):
        best[d], second[d] = bests[d], seconds[d]
    offer(with_tag(cost, 0), 0, best, second)
    try_block(cost, b, table, best, second)
    for d in range(BLOCK + 1):
        prefixes[d] = where(best[d] < bests[d], prefix, prefixes[d])
        bests[d], seconds[d] = best[d], second[d]


@kernel(reads(2), *[types.Array(types.float64, 1, "C", readonly=True)] * 2, writes(2), writes(2))
def correlate(responses: Array, triangle: Array, inverse: Array, a: Array, b: Array) -> None:
    """From (p + 1, responses) reduced ones, scaled to norm 1, write X'y and the coefficients. On LANES."""
    fits, addresses, p = local.array(8, np.intp), local.array(8, np.intp), len(a)
    effects, found = local.array(_ROW, real), local.array(_ROW, real)
    for first in range(0, a.shape[1], WIDTH):
        choose_run(fits, first, a.shape[1])
        read_fields(responses, fits, addresses, effects)
        unit = 1.0 / sqrt(sum_of_squares(effects, p + 1))
        for j in range(p):
            effects[j] *= unit
        solve_transposed(elements(triangle), effects, p, found)
        write_fields(found, fits, a)
        solve_with(elements(inverse), effects, p, found)
        write_fields(found, fits, b)


_TABLE = types.Array(types.float32, 2, "C", readonly=True)


@kernel(_TABLE, _TABLE, reads(2), writes(2), writes(2), writes(2))
def screen(steps: Array, blocks: Array, b: Array, codes: Array, costs: Array, runners_up: Array) -> None:
    """For each count of dropped columns, write the cheapest code, its cost and the next cost. On SINGLE_LANES.

    `b` is (p, responses) coefficients, and the outputs have a row for each count. For each prefix of a code, `steps`
    has the pivot row of its last drop and `blocks` those of the block; in a row, the pivot itself is inverted.
    """
    p, fits, addresses = len(b), local.array(16, np.intp), local.array(16, np.intp)
    states = local.array(_STATES, real)  # by the count of drops: the coefficients, then the cost
    bests, seconds, prefixes = local.array(_ROW, real), local.array(_ROW, real), local.array(_ROW, real)
    for first in range(0, b.shape[1], WIDTH):
        choose_run(fits, first, b.shape[1])
        read_fields(b, fits, addresses, states)
        states[p] = real(0.0)
        fill(bests, p + 1, real(INF))
        fill(seconds, p + 1, real(INF))
        for prefix in range(len(steps)):
            depth = count_bits(prefix)
            state = tail(states, depth * _ROW)
            if prefix:
                parent, row, j = tail(state, -_ROW), elements(steps[prefix]), p - BLOCK - 1 - lowest_bit(prefix)
                share = parent[j] * row[j]
                state[p] = parent[p] + share * parent[j]
                for i in range(j + 1, p):
                    state[i] = parent[i] - share * row[i]
            records = tail(bests, depth), tail(seconds, depth), tail(prefixes, depth)
            _visit(prefix, state[p], tail(state, p - BLOCK), elements(blocks[prefix]), *records)
        for d in range(p + 1):
            prefixes[d] = prefixes[d] * (1 << BLOCK) + tag_of(bests[d])
        write_fields(prefixes, fits, codes)
        write_fields(bests, fits, costs)
        write_fields(seconds, fits, runners_up)


@kernel(reads(2), reads(2), reads(2, types.intp), writes(2))
def measure(matrix: Array, vectors: Array, sets: Array, forms: Array) -> None:
    """Write v' inv(matrix) v, over the columns in each of the (sizes, responses) `sets`. On LANES.

    `vectors` is (responses, p). The sets in a row have one size, below half of _ROW.
    """
    fits, addresses, columns = local.array(8, np.intp), local.array(8, np.intp), local.array(64, np.intp)
    gram, triangle, inverses = local.array(_TRIANGLE, real), local.array(_TRIANGLE, real), local.array(_HALF, real)
    for row in range(len(sets)):
        size = count_bits(sets[row, 0])
        for first in range(0, len(vectors), WIDTH):
            choose_run(fits, first, len(vectors))
            for i in range(WIDTH):
                bits = sets[row, fits[i]]
                for j in range(size):
                    columns[j * WIDTH + i], bits = lowest_bit(bits), bits & (bits - 1)
            for j in range(size):
                for m in range(j + 1):
                    for i in range(WIDTH):
                        place = columns[j * WIDTH + i] * matrix.strides[0] + columns[m * WIDTH + i] * matrix.strides[1]
                        addresses[i] = address_of(matrix) + place
                    gram[at(m, j)] = load_scattered(matrix, addresses, 0, real)
                for i in range(WIDTH):
                    place = fits[i] * vectors.strides[0] + columns[j * WIDTH + i] * vectors.strides[1]
                    addresses[i] = address_of(vectors) + place
                gram[at(j, size)] = load_scattered(vectors, addresses, 0, real)
            cholesky(gram, size + 1, triangle, inverses)
            form = sum_of_squares(tail(triangle, at(0, size)), size)
            for i in range(WIDTH):
                forms[row, fits[i]] = lane(form, i)
