"""A node of the search: some terms kept, some dropped, the rest free.

The forward side is the cross products A, a of the free columns after projecting out the kept ones. The
backward side is W = inv(A), b = W a. Keeping a column pivots the first and deletes from the second;
dropping one does the opposite. A column that adds nothing to the kept ones is isolated on both sides.
While the free columns depend on each other W does not exist, and the node is one-sided.
"""

from typing import NamedTuple

import numpy as np

from ..compiler import inline
from ..primitives import Reals, any_lane, per_row, tail, where
from ..simd.intrinsics import lane_numbers
from ..simd.memory import address_of, as_lanes, pointer_to
from ..simd.targets import WIDTH
from .basis import (
    Data,
    Integers,
    padded,
    toggle_term,
)

# A node's counts
KEPT, FREE, LOW, HIGH = range(4)  # terms, and the range of sizes that it may still improve
COLUMNS = 4  # free ones
EXCESS = 5  # at most the number of dependent free columns; the node is one-sided while it is positive
STALE = 6  # 1 if its sides must be rebuilt
BRANCH = 7  # the term whose keep child is being searched
STRIDE, PARENT = 8, 9  # the length of a matrix row; the address of the level above
# and its sums
RSS_KEPT, RSS_ALL, RSS_FRESH, DROP_COST = range(4)

_DECAY_LIMIT = 1e-5  # rebuild once cancellation has shrunk a pivot or the RSS this much
_EARLY_DECAY_LIMIT, _MUCH_BELOW = 3e-2, 7


class Side(NamedTuple):
    matrix: Reals
    vector: Reals  # zero past the last column
    diagonal: Reals
    fresh: Reals  # the diagonal at the last rebuild


class Node(NamedTuple):
    counts: Integers
    sums: Reals
    kept: Integers
    free: Integers
    term_of: Integers  # by column; negative (the complement) for a column in a dependency
    forward: Side
    backward: Side
    stride: int


@inline
def node_size(stride: int, words: int) -> int:
    """In doubles."""
    return 3 * WIDTH + padded(2 * words) + stride * (2 * stride + 7)


@inline
def _side_at(start: Reals, stride: int) -> Side:
    return Side(tail(start, 3 * stride), start, tail(start, stride), tail(start, 2 * stride))


@inline
def node_at(address: int, stride: int, words: int) -> Node:
    counts, start = pointer_to(address, np.intp), pointer_to(address, np.float64)
    kept, header = tail(counts, 3 * WIDTH), 3 * WIDTH + padded(2 * words)
    forward = tail(start, header + stride)
    sides = _side_at(forward, stride), _side_at(tail(forward, stride * (stride + 3)), stride)
    return Node(
        counts, tail(start, 2 * WIDTH), kept, tail(kept, words), tail(counts, header), sides[0], sides[1], stride
    )


@inline
def child_of(node: Node, words: int) -> Node:
    """The next level of the stack."""
    stride = padded(node.counts[COLUMNS])
    child = node_at(address_of(node.counts) + 8 * node_size(node.stride, words), stride, words)
    child.counts[STRIDE], child.counts[PARENT] = stride, address_of(node.counts)
    return child


@inline
def parent_of(node: Node, words: int) -> Node:
    address = node.counts[PARENT]
    return node_at(address, pointer_to(address, np.intp)[STRIDE], words)


@inline
def term_at(node: Node, column: int) -> int:
    return max(node.term_of[column], ~node.term_of[column])


@inline
def has_decayed(node: Node) -> bool:
    """A node with much below it is rebuilt early, which spares each of its many descendants."""
    counts = node.counts
    reach = min(counts[HIGH] - counts[KEPT], counts[KEPT] + counts[FREE] - counts[LOW])
    limit = _EARLY_DECAY_LIMIT if reach >= _MUCH_BELOW else _DECAY_LIMIT
    decayed = node.sums[RSS_KEPT] < _DECAY_LIMIT * node.sums[RSS_FRESH]
    for v in range(padded(node.counts[COLUMNS]) // WIDTH):
        low = as_lanes(node.forward.diagonal)[v] < limit * as_lanes(node.forward.fresh)[v]
        low |= as_lanes(node.backward.diagonal)[v] < limit * as_lanes(node.backward.fresh)[v]
        decayed |= any_lane(low & (lane_numbers(per_row) < node.counts[COLUMNS] - v * WIDTH))
    return decayed


@inline
def _without(values: Reals, v: int, j: int, last: int) -> Reals:
    """Vector v of a row from which entry j is deleted, by moving the last one into its place."""
    position = lane_numbers(per_row) + v * WIDTH
    return where(position < last, where(position == j, values[last], as_lanes(values)[v]), 0.0)


def _eliminate(
    source: Side, target: Side, strides: tuple[int, int], j: int, last: int, pivots: bool, row: Reals
) -> None:
    """Remove column j, after pivoting on it if `pivots`. The sides may be the same; `row` is scratch."""
    vectors, pivot_row = padded(last) // WIDTH, as_lanes(row)
    one_over = 1.0 / source.diagonal[j] if pivots else 0.0
    multiple = source.vector[j] * one_over
    for v in range(vectors):
        pivot_row[v] = entries = _without(tail(source.matrix, j * strides[0]), v, j, last)
        as_lanes(target.vector)[v] = _without(source.vector, v, j, last) - multiple * entries
        as_lanes(target.diagonal)[v] = _without(source.diagonal, v, j, last) - entries * one_over * entries
        as_lanes(target.fresh)[v] = _without(source.fresh, v, j, last)
    moved = tail(source.matrix, last * strides[0])
    whole = pivots or address_of(source.matrix) != address_of(target.matrix)
    for i in range(last):
        old, new = moved if i == j else tail(source.matrix, i * strides[0]), tail(target.matrix, i * strides[1])
        multiple = row[i] * one_over
        entry = old[last] - multiple * row[j]
        if whole or i == j:
            for v in range(vectors):
                as_lanes(new)[v] = as_lanes(old)[v] - multiple * pivot_row[v]
        if j < last:
            new[j] = entry


@inline
def _decide_column(source: Node, target: Node, j: int, keep: bool, row: Reals) -> None:
    last, strides = target.counts[COLUMNS] - 1, (source.stride, target.stride)
    two_sided = target.counts[EXCESS] == 0
    if keep:
        target.sums[RSS_KEPT] -= source.forward.vector[j] ** 2 / source.forward.diagonal[j]
    elif two_sided:
        target.sums[RSS_ALL] += source.backward.vector[j] ** 2 / source.backward.diagonal[j]
    else:
        target.counts[EXCESS] -= 1
        target.counts[STALE] |= target.counts[EXCESS] == 0
    _eliminate(source.forward, target.forward, strides, j, last, keep, row)
    if two_sided:
        _eliminate(source.backward, target.backward, strides, j, last, not keep, row)
    moved = source.term_of[last]
    if address_of(source.counts) != address_of(target.counts):
        for i in range(last):
            target.term_of[i] = source.term_of[i]
        for i in range(0 if two_sided else target.stride):
            target.backward.diagonal[i] = target.backward.fresh[i] = 1.0
    target.term_of[j] = moved
    target.counts[COLUMNS] = last


@inline
def decide(source: Node, target: Node, data: Data, term: int, keep: bool, guarded: bool, row: Reals) -> None:
    """Make `target`, which may be `source`, the node with `term` kept or dropped."""
    for i in range(BRANCH):
        target.counts[i] = source.counts[i]
    for i in range(DROP_COST):
        target.sums[i] = source.sums[i]
    for i in range(2 * data.words):
        target.kept[i] = source.kept[i]
    toggle_term(target.free, term)
    target.counts[FREE] -= 1
    if keep:
        toggle_term(target.kept, term)
        target.counts[KEPT] += 1
    for _ in range(data.starts[term], data.starts[term + 1]):
        j = 0
        while term_at(source, j) != term:
            j += 1
        _decide_column(source, target, j, keep, row)
        source = target
        if target.counts[STALE] or (guarded and has_decayed(target)):
            target.counts[STALE] = 1
            break
