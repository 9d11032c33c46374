"""Entry kernels of the exact search. The problems and `space` are as in `selection`."""

from typing import NamedTuple

import numpy as np
from numba import types

from ..compiler import inline, kernel, reads, writes
from ..primitives import INF, Reals, integer, local, real, tail
from ..simd.memory import address_of, as_lanes, elements, pointer_to
from ..simd.targets import WIDTH
from ..subsets.basis import (
    INTERCEPT,
    ROWS,
    Array,
    Basis,
    Data,
    Integers,
    dot_from,
    padded,
    perfect_fit,
    place_basis,
)
from ..subsets.bounds import Bounds
from ..subsets.criteria import RSS_ALONE
from ..subsets.node import COLUMNS, FREE, KEPT, RSS_ALL, RSS_FRESH, RSS_KEPT, STRIDE, Node, node_at, node_size
from ..subsets.offers import Judge
from ..subsets.ranking import KEY, SCORES, SIZE, Ranking, insert, update_thresholds
from ..subsets.rebuilding import rebuild
from ..subsets.search import explore, hand_back, node_nanoseconds, open_task, rebuild_nanoseconds
from .selection import PROBLEMS, RUNS, load_problem, packed, place_problem, tabulate_criterion

GUARD_FROM = 1e5  # the largest variance inflation times TSS / RSS, at which updates start to lose digits

# What a search reports of each problem
NODES, GUARDED, LOST_RANK, FULL_RSS, OPEN_TASKS, SUMMARY = range(6)


class _Scratch(NamedTuple):
    """A search's scratch."""

    bounds: Bounds
    thresholds: Reals
    keys: Reals
    least_rank: Integers
    candidate: Integers
    saved: Node  # a root that another response on the same design can start from
    root: Node


@inline
def _integers_at(values: Reals) -> Integers:
    return pointer_to(address_of(values), np.intp)


@inline
def _place_scratch(runs: Reals, data: Data) -> _Scratch:
    run, stride = padded(data.p + 2), padded(data.p)
    prices = runs, tail(runs, run), tail(runs, 2 * run), tail(runs, 3 * run)
    sums = tail(runs, 4 * run), tail(runs, 5 * run), tail(runs, 6 * run)
    bounds = Bounds(
        *prices, *sums, tail(runs, 14 * run), _integers_at(tail(runs, 7 * run))
    )  # the terms take two runs, as do the keys
    thresholds, keys = tail(runs, 9 * run), tail(runs, 10 * run)
    least_rank, candidate = _integers_at(tail(runs, 12 * run)), _integers_at(tail(runs, 13 * run))
    saved = node_at(address_of(tail(runs, RUNS * run)), stride, data.words)
    root = node_at(address_of(saved.counts) + 8 * node_size(stride, data.words), stride, data.words)
    root.counts[STRIDE] = stride
    return _Scratch(bounds, thresholds, keys, least_rank, candidate, saved, root)


def _needs_guards(root: Node) -> bool:
    inflation = 1.0
    for i in range(root.counts[COLUMNS]):
        inflation = max(inflation, root.backward.diagonal[i])
    return inflation > GUARD_FROM * root.sums[RSS_ALL]


def _change_response(root: Node, data: Data) -> None:
    """Refit a regular root, with no term kept, to the response now loaded."""
    y, explained = tail(data.columns, data.p * data.height), 0.0
    for i in range(data.p):
        root.forward.vector[i] = dot_from(tail(data.columns, i * data.height), y, 0, data.height)
    for i in range(data.p):
        root.backward.vector[i] = dot_from(
            tail(root.backward.matrix, i * root.stride), root.forward.vector, 0, root.stride
        )
        explained += root.forward.vector[i] * root.backward.vector[i]
    root.sums[RSS_KEPT] = root.sums[RSS_FRESH] = dot_from(y, y, 0, data.height)
    root.sums[RSS_ALL] = root.sums[RSS_KEPT] - explained


@inline
def _copy_node(source: Node, target: Node, words: int) -> None:
    for v in range(node_size(source.stride, words) // WIDTH):
        as_lanes(target.sums)[v - 2] = as_lanes(source.sums)[v - 2]


@inline
def _open_root(
    scratch: _Scratch, data: Data, basis: Basis, whole: Array, most_rank: int, reuse: tuple[bool, bool], summary: Array
) -> bool:
    """`reuse` is whether a root was saved, and whether the design is shared. Returns whether one is saved now."""
    root, (is_saved, is_shared) = scratch.root, reuse
    if is_saved:
        _copy_node(scratch.saved, root, data.words)
        _change_response(root, data)
    if not is_saved or _needs_guards(root):
        open_task(root, data, whole)
        summary[LOST_RANK] = rebuild(root, data, basis, most_rank)
        regular = not summary[LOST_RANK] and not root.counts[KEPT]
        is_saved = regular and is_shared
        if is_saved:
            _copy_node(root, scratch.saved, data.words)
        if regular and not _needs_guards(root):  # so that a response's bits do not depend on its place
            _change_response(root, data)
    summary[GUARDED] = summary[LOST_RANK] > 0.0 or _needs_guards(root)
    summary[FULL_RSS] = root.sums[RSS_ALL]
    return is_saved


@inline
def _spend_budget(
    judge: Judge,
    scratch: _Scratch,
    most_rank: int,
    budget: float,
    seed: int,
    summary: Array,
    tasks: Array,
    floors: Array,
) -> None:
    """On the root if nothing has been searched yet, and on the open tasks."""
    fresh, count, root = summary[NODES] == 0.0, integer(summary[OPEN_TASKS]), scratch.root
    judge.delay[0] = 0.0
    while (fresh or count) and judge.delay[0] <= budget:
        if not fresh:
            count -= 1
            open_task(root, judge.data, tasks[count])
        root.counts[COLUMNS] = root.counts[COLUMNS] if fresh else root.counts[FREE]
        each, opening = node_nanoseconds(root.counts[FREE]), rebuild_nanoseconds(root, judge.data)
        nodes, reached, complete = explore(judge, root, scratch.bounds, most_rank, budget, seed * (count + 1))
        judge.delay[0] += nodes * each + opening
        summary[NODES], fresh = summary[NODES] + nodes, False
        if not complete:
            count = hand_back(reached, root, judge.data, tasks, floors, count)
    summary[OPEN_TASKS] = count


@kernel(
    *PROBLEMS,
    types.Tuple([types.intp, types.float64, types.intp, types.float64, types.intp]),
    reads(1, types.intp),
    reads(1, types.intp),
    packed(3),
    packed(3, types.intp),
    writes(2),
    writes(2, types.intp),
    writes(1),
    writes(1),
)
def search(
    designs: Array,
    responses: Array,
    headers: Array,
    starts: Array,
    needs: Array,
    settings: tuple[int, float, int, float, int],
    whole: Array,
    fewest_columns: Array,
    scores: Array,
    members: Array,
    summaries: Array,
    tasks: Array,
    floors: Array,
    space: Array,
) -> int:
    """Search each problem for a budget of nanoseconds, improving its ranking (`scores`, `members`).

    `settings` is (criterion, penalty, nbest, budget, seed) and `whole` the task for a whole search.
    A problem whose summary has no NODES starts there; any other resumes its first OPEN_TASKS `tasks`.
    It stops after a problem that leaves open tasks in `tasks` and `floors`, and returns how many it reached.
    """
    kind, penalty, nbest, budget, seed = settings
    data, bases, runs = place_problem(space, starts, needs, responses.shape[1])
    basis, scratch = place_basis(bases, data), _place_scratch(runs, data)
    loaded, is_saved, is_shared = False, False, len(designs) < len(responses)
    for problem in range(len(responses)):
        summary, header = summaries[problem], headers[problem]
        if not header[ROWS] or (summary[NODES] and not summary[OPEN_TASKS]):
            continue
        tss, loaded = load_problem(data, designs, responses, headers, problem, loaded), True
        most_rank = integer(header[ROWS] - header[INTERCEPT])
        if not summary[NODES]:
            is_saved = _open_root(scratch, data, basis, whole, most_rank, (is_saved, is_shared), summary)
        tabulate_criterion(
            data.p, kind, penalty, header, tss, summary[FULL_RSS], data.p - summary[LOST_RANK], scratch.keys
        )
        for size in range(whole[1] + 1):
            scratch.least_rank[size] = max(fewest_columns[size] - integer(summary[LOST_RANK]), 0)
        rows, sizes = (elements(scores[problem]), elements(members[problem])), (whole[0], whole[1], kind == RSS_ALONE)
        ranking = Ranking(
            *rows, scratch.thresholds, scratch.keys, scratch.least_rank, nbest, data.words, *sizes, perfect_fit(data)
        )
        update_thresholds(ranking, whole[0], whole[1])
        judge = Judge(ranking, data, basis, scratch.candidate, summary[GUARDED] > 0.0, local.array(1, real))
        _spend_budget(judge, scratch, most_rank, budget, seed, summary, tasks, floors)
        if summary[OPEN_TASKS]:
            return problem + 1
    return len(responses)


@kernel(types.UniTuple(types.intp, 2), packed(2), packed(2, types.intp), packed(2), packed(2, types.intp))
def merge_rankings(
    settings: tuple[int, int], scores: Array, members: Array, other_scores: Array, other_members: Array
) -> None:
    """Enter one ranking's rows on another. `settings` is (nbest, the smallest size, or -1 under a criterion)."""
    nbest, smallest = settings
    for row in range(len(other_scores)):
        if other_scores[row, KEY] < INF:
            first = (integer(other_scores[row, SIZE]) - smallest) * nbest if smallest >= 0 else 0
            rows = elements(scores[first:]), elements(members[first:])
            insert(*rows, nbest, members.shape[1], elements(other_scores[row]), elements(other_members[row]))


def whole_task(forced: Array, smallest: int, largest: int) -> Array:
    """The task of a whole search: its least and greatest size, the set of the `forced` terms, and that of the rest."""
    words = (len(forced) + 63) // 64
    task = np.zeros(2 + 2 * words, np.intp)
    task[0], task[1] = smallest, largest
    for term in range(len(forced)):
        task[2 + term // 64 + (0 if forced[term] else words)] |= np.intp(1) << term % 64
    return task


def empty_rankings(problems: int, rows: int, words: int) -> tuple[Array, Array, Array]:
    """The scores, members and summaries of searches that have not begun."""
    scores = np.full((problems, rows, SCORES), np.nan)
    scores[:, :, KEY] = np.inf
    return scores, np.zeros((problems, rows, words), np.intp), np.zeros((problems, SUMMARY))
