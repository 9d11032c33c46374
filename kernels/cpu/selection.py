"""Selection problems as kernels take them, and the kernels that score and step, one problem after another.

They run on POOLED. `designs` is (problems or 1, p, height) and `responses` (problems, height), both reduced; `headers`
is (problems, NORMS + p + 1), and a problem with no ROWS is skipped. `starts` is each term's first column, then p.
`needs` has the set that each term needs, or no rows.
Every RSS is a share of the problem's total sum of squares. `space` is scratch.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import types

from ..compiler import Target, inline, kernel, reads, writes
from ..primitives import INF, Reals, integer, tail
from ..simd.memory import address_of, elements, pointer_to
from ..simd.special import scalar_function
from ..simd.targets import POOLED, WIDTH
from ..subsets.basis import (
    INTERCEPT,
    ROWS,
    VARIANCE,
    Array,
    Data,
    basis_size,
    data_size,
    fit_terms,
    load_design,
    load_response,
    padded,
    place_basis,
    place_data,
)
from ..subsets.criteria import tabulate_keys
from ..subsets.node import node_size
from ..subsets.stepwise import Policy, Walk, walk_from_start
from ..subsets.swapping import begin_empty, move_to, polish


def packed(dimensions: int, dtype: Any = types.float64, readonly: bool = False) -> Any:
    return types.Array(dtype, dimensions, "C", readonly=readonly)


PROBLEMS = (reads(3), reads(2), reads(2), packed(1, types.intp, readonly=True), packed(2, types.intp, readonly=True))
RUNS = 15  # of about p values, for bounds, thresholds and keys


def space_needed(p: int, terms: int, height: int, depth: int, widest: int) -> int:
    """In doubles, for tasks of up to `widest` free columns and `depth` levels; stepwise and scoring need depth 0."""
    height, words = padded(height), (terms + 63) // 64
    levels = 0
    for level in range(min(depth, p) + 2 if depth else 0):  # the first holds a copy of the root
        levels += node_size(padded(p if level < 2 else max(widest - level + 2, 0)), words)
    return data_size(p, height) + 2 * basis_size(p, height) + RUNS * padded(p + 2) + levels + 4 * WIDTH


@inline
def place_problem(space: Array, starts: Array, needs: Array, height: int) -> tuple[Data, int, Reals]:
    """The data, the address of the space for two bases, and the rest."""
    data = place_data(address_of(space), starts, needs, padded(height))
    bases = address_of(space) + 8 * data_size(data.p, data.height)
    return data, bases, pointer_to(bases + 16 * basis_size(data.p, data.height), np.float64)


def load_problem(data: Data, designs: Array, responses: Array, headers: Array, problem: int, loaded: bool) -> float:
    if len(designs) > 1 or not loaded:
        load_design(data, designs[min(problem, len(designs) - 1)], headers[problem])
    return load_response(data, responses[problem], headers[problem])


@inline
def tabulate_criterion(
    p: int, kind: int, penalty: float, header: Array, tss: float, full_rss: float, full_rank: float, keys: Reals
) -> None:
    """Unless it is given, the variance for Cp is the full model's."""
    variance = (
        header[VARIANCE] / tss if header[VARIANCE] > 0.0 else full_rss / (header[ROWS] - header[INTERCEPT] - full_rank)
    )
    variance = variance if 0.0 <= variance < INF else 0.0
    tabulate_keys(kind, penalty, header[ROWS], header[INTERCEPT], variance, p + 1, keys)


@kernel(*PROBLEMS, packed(3, types.intp, readonly=True), writes(3), writes(1))
def score(
    designs: Array,
    responses: Array,
    headers: Array,
    starts: Array,
    needs: Array,
    sets: Array,
    outcomes: Array,
    space: Array,
) -> None:
    """Write the RSS and the rank of `sets` (problems or 1, m, words) to `outcomes` (2, problems, m)."""
    data, bases, _ = place_problem(space, starts, needs, responses.shape[1])
    basis, loaded = place_basis(bases, data), False
    for problem in range(len(responses)):
        if headers[problem, ROWS]:
            load_problem(data, designs, responses, headers, problem, loaded)
            loaded = True
            own = sets[min(problem, len(sets) - 1)]
            for i in range(len(own)):
                outcomes[0, problem, i], outcomes[1, problem, i] = fit_terms(basis, data, elements(own[i]))


@cache
def stepwise_target() -> Target:
    return POOLED.extend("with_f", f_tail=scalar_function("fdtrc", 3))


@kernel(
    *PROBLEMS,
    types.UniTuple(types.float64, 8),
    packed(1, types.intp, readonly=True),
    packed(2, types.intp),
    writes(3),
    writes(1, types.boolean),
    writes(1),
)
def step(
    designs: Array,
    responses: Array,
    headers: Array,
    starts: Array,
    needs: Array,
    settings: tuple[float, ...],
    forced: Array,
    members: Array,
    steps: Array,
    finished: Array,
    space: Array,
) -> None:
    """Walk each problem from the set in `members` to its final one. `settings` is a `Policy`, then the penalty."""
    kind, adds, removes, max_size, by_level, to_enter, to_remove, penalty = settings
    policy = Policy(integer(kind), adds > 0, removes > 0, integer(max_size), by_level > 0, to_enter, to_remove)
    data, bases, keys = place_problem(space, starts, needs, responses.shape[1])
    basis, trial = place_basis(bases, data), place_basis(bases + 8 * basis_size(data.p, data.height), data)
    run, loaded = padded(data.p + 2), False
    for problem in range(len(responses)):
        if headers[problem, ROWS]:
            tss = load_problem(data, designs, responses, headers, problem, loaded)
            tabulate_criterion(data.p, policy.kind, penalty, headers[problem], tss, 0.0, 0.0, keys)
            sets, loaded = (elements(members[problem]), elements(forced)), True
            freedom = headers[problem, ROWS] - headers[problem, INTERCEPT]
            walk = Walk(data, basis, trial, *sets, keys, tail(keys, 2 * run), tail(keys, 3 * run), freedom)
            finished[problem] = walk_from_start(walk, policy, steps[problem])


@kernel(
    *PROBLEMS,
    packed(1, types.intp, readonly=True),
    reads(1, types.intp),
    types.UniTuple(types.boolean, 2),
    packed(2, types.intp),
    writes(2),
    writes(1),
)
def improve(
    designs: Array, responses: Array, headers: Array, starts: Array, needs: Array, forced: Array, sizes: Array,
    manner: tuple[bool, bool], sets: Array, outcomes: Array, space: Array,
) -> None:  # fmt: skip
    """Bring each of one problem's `sets` to its size by greedy moves, and write its RSS and rank to `outcomes`.

    `manner` is whether each goes on from the one before, and whether terms are then swapped while that helps.
    """
    data, bases, runs = place_problem(space, starts, needs, responses.shape[1])
    basis, trial = place_basis(bases, data), place_basis(bases + 8 * basis_size(data.p, data.height), data)
    run, members = padded(data.p + 2), pointer_to(address_of(tail(runs, 6 * padded(data.p + 2))), np.intp)
    load_problem(data, designs, responses, headers, 0, False)
    walk = Walk(data, basis, trial, members, elements(forced), runs, tail(runs, 2 * run), tail(runs, 3 * run), INF)
    rank = begin_empty(walk)
    for i in range(len(sets)):
        if not i or not manner[0]:
            rank = move_to(walk, elements(sets[i]), rank)
        outcomes[0, i], rank = polish(walk, sizes[i], rank, manner[1])
        outcomes[1, i] = rank
        for word in range(data.words):
            sets[i, word] = members[word]
