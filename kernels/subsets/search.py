"""The exact search: depth first, keeping a term and then dropping it, pruned by bounds from both ends.

A task is an open node as integers: LOW, HIGH, the kept set and the free set. A search that runs out of
its budget hands back its open nodes as tasks, which is how it is resumed and shared among threads.
"""

from ..compiler import inline
from ..primitives import Reals, integer, tail
from ..simd.intrinsics import count_bits
from ..simd.memory import address_of
from .basis import Array, Data, Integers, toggle_term
from .bounds import (
    SLACK,
    Bounds,
    best_branch,
    bound_columns,
    gather_terms,
    has_no_triple,
    price_columns,
    price_one_sided,
    sum_smallest,
)
from .criteria import TIE
from .hierarchy import follow_needs
from .node import (
    BRANCH,
    COLUMNS,
    DROP_COST,
    EXCESS,
    FREE,
    HIGH,
    KEPT,
    LOW,
    RSS_ALL,
    RSS_KEPT,
    STALE,
    Node,
    child_of,
    decide,
    parent_of,
    term_at,
)
from .offers import Judge, offer_near_end, offer_ties
from .rebuilding import rebuild

_FEW_FOR_TRIPLES = 16  # free columns, up to which that test is quicker than the bounds
TASK_SETS = 2  # where a task's sets start


@inline
def node_nanoseconds(columns: int) -> float:
    """A budget is spent by such estimates and not by the clock, so that a search always takes the same way."""
    return 100.0 + 0.5 * columns * columns


@inline
def rebuild_nanoseconds(node: Node, data: Data) -> float:
    columns = node.counts[COLUMNS] + node.counts[KEPT]
    return 500.0 + columns * columns * (4.0 + 0.1 * data.height)


def open_task(node: Node, data: Data, task: Array) -> None:
    node.counts[LOW], node.counts[HIGH], node.counts[STALE] = task[0], task[1], 1
    node.counts[KEPT] = node.counts[FREE] = 0
    for word in range(data.words):
        node.kept[word], node.free[word] = task[TASK_SETS + word], task[TASK_SETS + data.words + word]
        node.counts[KEPT] += count_bits(node.kept[word])
        node.counts[FREE] += count_bits(node.free[word])


@inline
def _trim(low: int, high: int, top: int, thresholds: Reals, base: float, sums: Reals) -> tuple[int, int]:
    """Narrow a range of sizes, given that a subset with d terms dropped has an RSS of base + sums[d] or more."""
    while low <= high and base + sums[top - high] > thresholds[high]:
        high -= 1
    while low <= high and base + sums[top - low] > thresholds[low]:
        low += 1
    return low, high


@inline
def _trim_top(low: int, high: int, thresholds: Reals, least: float) -> int:
    while low <= high and least > thresholds[high]:
        high -= 1
    return high


@inline
def _offer_ends(judge: Judge, node: Node, low: int, high: int, reach: int, scratch: Reals) -> tuple[int, int]:
    """Settle the sizes that are within `reach` columns of either end."""
    kept, top = node.counts[KEPT], node.counts[KEPT] + node.counts[FREE]
    while low <= min(high, kept + reach):
        offer_near_end(judge, node, True, low - kept, scratch)
        low += 1
    while high >= max(low, top - (0 if node.counts[EXCESS] else reach)):
        offer_near_end(judge, node, False, top - high, scratch)
        high -= 1
    return low, high


@inline
def _visit(judge: Judge, node: Node, bounds: Bounds) -> tuple[int, int, int]:
    """Do what can be done at a node, and narrow its range.

    Returns the term to branch on (-1 if the node is finished) and the range of the child that drops it.
    """
    counts, thresholds = node.counts, judge.ranking.thresholds
    kept, top, rss = counts[KEPT], counts[KEPT] + counts[FREE], node.sums[RSS_ALL]
    single, two_sided = counts[COLUMNS] == counts[FREE], counts[EXCESS] == 0
    counts[LOW], counts[HIGH] = max(counts[LOW], kept), min(counts[HIGH], top)  # which needs may have moved
    if node.sums[RSS_KEPT] <= max(rss * (1.0 + 0.1 * TIE), judge.ranking.floor):
        offer_ties(judge, node, bounds.terms, tail(bounds.terms, judge.data.terms))
        return -1, 0, 0
    low, high = _offer_ends(judge, node, counts[LOW], counts[HIGH], integer(single), bounds.scratch)
    if single and high == kept + 3 and low <= high and counts[FREE] <= _FEW_FOR_TRIPLES:
        high -= has_no_triple(node, node.sums[RSS_KEPT] * (1.0 - SLACK) - thresholds[high], bounds)
    high = _trim_top(low, high, thresholds, rss + (price_columns(node, bounds) if two_sided else 0.0))
    bounded = two_sided and low <= high and not (single and (high == kept + 2 or low == top - 2))
    best_case = 0.0
    if bounded:
        best_case = node.sums[RSS_KEPT] * (1.0 - SLACK) - bound_columns(node, bounds) * (1.0 + SLACK)
    elif not two_sided:
        price_one_sided(node, bounds)
    if low <= high and not single:
        gather_terms(node, bounds)
    if bounded:
        sum_smallest(bounds.costs, counts[FREE], bounds.least_costs, bounds.scratch)
        low, high = _trim(low, high, top, thresholds, rss, bounds.least_costs)
        if low <= high:
            sum_smallest(bounds.gains, counts[FREE], bounds.least_gains, bounds.scratch)
            low, high = _trim(low, high, top, thresholds, best_case, bounds.least_gains)
    if single:
        low, high = _offer_ends(judge, node, low, high, integer(2), bounds.scratch)
    if low > high:
        return -1, 0, 0

    counts[LOW], counts[HIGH] = low, high
    j = best_branch(node, bounds)
    node.sums[DROP_COST] = bounds.exact_costs[j]
    high = _trim_top(low, high, thresholds, rss + bounds.exact_costs[j])
    if bounded:
        low, high = _trim(low, high, top - 1, thresholds, rss + bounds.costs[j], bounds.least_costs)
        low, high = _trim(low, high, top - 1, thresholds, best_case + bounds.gains[j], bounds.least_gains)
    return term_at(node, j) if single else bounds.terms[j], low, high


def explore(
    judge: Judge, root: Node, bounds: Bounds, most_rank: int, budget: float, seed: int
) -> tuple[float, Node, bool]:
    """Search from `root` for about `budget` nanoseconds; return the nodes visited, the node reached,
    and whether the search is complete.

    With a nonzero `seed`, follow one random path instead, and return Knuth's estimate of the nodes.
    """
    data, node, visited, weight, each = judge.data, root, 0.0, 1.0, node_nanoseconds(root.counts[FREE])
    while not visited or visited * each + judge.delay[0] < budget:
        if data.has_needs:
            follow_needs(node, data, judge.guarded, judge.candidate, bounds.scratch)
        if node.counts[STALE]:
            rebuild(node, data, judge.basis, most_rank)
            judge.delay[0] += rebuild_nanoseconds(node, data) if visited else 0.0
        visited += weight
        term, low, high = _visit(judge, node, bounds)
        target, keep = node, True
        if term < 0:
            while term < 0 or node.counts[LOW] > node.counts[HIGH]:
                if address_of(node.counts) == address_of(root.counts):
                    return visited, node, True
                node = parent_of(node, data.words)
                term, least = node.counts[BRANCH], node.sums[RSS_ALL] + node.sums[DROP_COST]
                node.counts[HIGH] = _trim_top(node.counts[LOW], node.counts[HIGH], judge.ranking.thresholds, least)
            target, keep = node, False
        elif low <= high and seed:
            seed = seed * 6364136223846793005 + 1442695040888963407
            weight, keep = 2.0 * weight, seed < 0
        elif low <= high:
            target, node.counts[BRANCH] = child_of(node, data.words), term
        decide(node, target, data, term, keep, judge.guarded, bounds.scratch)
        if address_of(target.counts) != address_of(node.counts) or (seed and not keep):
            node.counts[LOW], node.counts[HIGH] = low, high  # what is left here is the drop child
        node = target
    return visited, node, False


def hand_back(node: Node, root: Node, data: Data, tasks: Array, floors: Array, count: int) -> int:
    """Append the open nodes from `root` down to `node` as tasks, with a floor under each one's RSS."""
    level, end = node, count + 1
    while address_of(level.counts) != address_of(root.counts):
        level = parent_of(level, data.words)
        end += 1
    for row in range(end - 1, count - 1, -1):
        task: Integers = tasks[row]
        task[0], task[1], floors[row] = node.counts[LOW], node.counts[HIGH], node.sums[RSS_ALL]
        for word in range(2 * data.words):
            task[TASK_SETS + word] = node.kept[word]
        if row < end - 1:
            toggle_term(task[TASK_SETS + data.words :], node.counts[BRANCH])
            floors[row] += node.sums[DROP_COST]
        if row > count:
            node = parent_of(node, data.words)
    return end
