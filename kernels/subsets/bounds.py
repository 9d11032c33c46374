"""Lower bounds on the RSS of every subset of a node. docs/selection.md has the proofs.

Dropping any set of columns costs at least the sum of their `costs`. Adding any set gains at most the
sum of their `gains`.
"""

from typing import NamedTuple

from ..compiler import inline
from ..primitives import INF, Reals, any_lane, per_row, tail, total, where
from ..simd.intrinsics import lane_numbers, max_lanes
from ..simd.memory import as_lanes
from ..simd.targets import WIDTH
from .basis import Integers, padded
from .node import COLUMNS, EXCESS, FREE, Node, term_at

_COLLINEAR = 30.0  # when every column's variance is inflated this much, a b mostly cancels and is a poor guide
SLACK = 1e-9  # left wherever a subtraction could hide a winner


class Bounds(NamedTuple):
    """By free column at first, then by free term."""

    exact_costs: Reals  # of dropping just this one (for a term, a lower bound)
    costs: Reals
    gains: Reals
    priorities: Reals
    least_costs: Reals  # [d] is the sum of the d smallest costs
    least_gains: Reals
    scratch: Reals
    spare: Reals
    terms: Integers


@inline
def price_columns(node: Node, bounds: Bounds) -> float:
    """Fill the exact costs and the priorities for branching; return the least exact cost."""
    count, least, collinear = node.counts[COLUMNS], per_row(INF), True
    for v in range(padded(count) // WIDTH):
        present = lane_numbers(per_row) < count - v * WIDTH
        collinear &= not any_lane(present & (as_lanes(node.backward.diagonal)[v] < _COLLINEAR))
    for v in range(padded(count) // WIDTH):
        a, b = as_lanes(node.forward.vector)[v], as_lanes(node.backward.vector)[v]
        present = lane_numbers(per_row) < count - v * WIDTH
        as_lanes(bounds.scratch)[v] = share = where(present, b / as_lanes(node.backward.diagonal)[v], 0.0)
        as_lanes(bounds.exact_costs)[v] = cost = b * share
        as_lanes(bounds.priorities)[v] = cost if collinear else a * b
        least = where(present & (cost < least), cost, least)
    return -max_lanes(-least)


@inline
def price_one_sided(node: Node, bounds: Bounds) -> None:
    """Without W there are no bounds. Branch on a column in a dependency, to be rid of it soon."""
    for i in range(node.counts[COLUMNS]):
        bounds.exact_costs[i] = 0.0
        bounds.priorities[i] = node.forward.vector[i] ** 2 / node.forward.diagonal[i] + 2.0 * (node.term_of[i] < 0)


@inline
def bound_columns(node: Node, bounds: Bounds) -> float:
    """Fill the costs and gains, after `price_columns`; return the sum of the gains."""
    count, shares, a = node.counts[COLUMNS], bounds.scratch, node.forward.vector
    all_gains = per_row(0.0)
    for v in range(padded(count) // WIDTH):
        own_share, own_a = as_lanes(shares)[v], as_lanes(a)[v]
        overlap = gain = per_row(0.0)
        for j in range(count):
            entries = as_lanes(tail(node.backward.matrix, j * node.stride))[v]
            backward, forward = entries * own_share * shares[j], entries * own_a * a[j]
            overlap += where(backward > 0.0, backward, 0.0)
            gain += where(forward > 0.0, forward, 0.0)
        cost = as_lanes(bounds.exact_costs)[v]
        as_lanes(bounds.costs)[v] = where(overlap > cost, cost * cost / overlap, cost)
        as_lanes(bounds.gains)[v] = gain
        all_gains += gain
    return total(all_gains)


def has_no_triple(node: Node, gain: float, bounds: Bounds) -> bool:
    """Whether no three free columns can gain so much, by the definiteness test."""
    side, count = node.forward, node.counts[COLUMNS]
    column, diagonal, one_over = bounds.scratch, bounds.spare, 1.0 / gain
    for i in range(count - 1, 1, -1):
        pull, row, failing = side.vector[i] * one_over, as_lanes(tail(side.matrix, i * node.stride)), per_row(-1.0)
        pivot = side.diagonal[i] * (1.0 - SLACK) - side.vector[i] * pull
        scale = 1.0 / pivot
        for v in range(padded(i) // WIDTH):
            a = as_lanes(side.vector)[v]
            as_lanes(column)[v] = entries = row[v] - pull * a
            left = as_lanes(side.diagonal)[v] * (1.0 - SLACK) - a * one_over * a - entries * scale * entries
            as_lanes(diagonal)[v] = left
            failing = where((lane_numbers(per_row) < i - v * WIDTH) & ~(left > 0.0), 1.0, failing)
        for j in range(1, i):
            pull, multiple, row = (
                side.vector[j] * one_over,
                column[j] * scale,
                as_lanes(tail(side.matrix, j * node.stride)),
            )
            for v in range(padded(j) // WIDTH):
                entries = row[v] - pull * as_lanes(side.vector)[v] - multiple * as_lanes(column)[v]
                is_large = entries * entries >= diagonal[j] * as_lanes(diagonal)[v]
                failing = where(is_large & (lane_numbers(per_row) < j - v * WIDTH), 1.0, failing)
        if any_lane(failing > 0.0) or not (pivot > 0.0 and gain > 0.0):
            return False
    return True


def gather_terms(node: Node, bounds: Bounds) -> None:
    """Add up each term's columns, so that the first FREE entries are by term."""
    found = 0
    for i in range(node.counts[COLUMNS]):
        exact, cost, gain, priority = bounds.exact_costs[i], bounds.costs[i], bounds.gains[i], bounds.priorities[i]
        slot = 0
        while slot < found and bounds.terms[slot] != term_at(node, i):
            slot += 1
        if slot == found:
            found += 1
            bounds.terms[slot] = term_at(node, i)
            bounds.exact_costs[slot] = bounds.costs[slot] = bounds.gains[slot] = bounds.priorities[slot] = 0.0
        bounds.priorities[slot] += priority
        if node.counts[EXCESS] == 0:
            bounds.costs[slot] += cost
            bounds.gains[slot] += gain
            bounds.exact_costs[slot] = max(bounds.exact_costs[slot], exact, bounds.costs[slot])


def sum_smallest(values: Reals, count: int, sums: Reals, ranks: Reals) -> None:
    """sums[d] = the sum of the d smallest values. Sorts by counting, which has no branch to mispredict."""
    for v in range(padded(count) // WIDTH):
        own, below = as_lanes(values)[v], per_row(0.0)
        for j in range(count):
            below = where(values[j] < own, below + 1.0, below)
        as_lanes(ranks)[v] = below
        as_lanes(sums)[v] = per_row(0.0)
    for i in range(count):
        sums[int(ranks[i])] = values[i]
    running = value = 0.0
    for d in range(count):
        value = max(value, sums[d])  # equal values share a rank and leave gaps after it
        sums[d] = running
        running += value
    sums[count] = running


@inline
def best_branch(node: Node, bounds: Bounds) -> int:
    best = 0
    for i in range(1, node.counts[FREE]):
        best = i if bounds.priorities[i] > bounds.priorities[best] else best
    return best
