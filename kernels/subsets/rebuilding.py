"""Makes a node afresh from its sets of terms, by QR: at the root, and wherever pivots have lost digits."""

from ..compiler import inline
from ..primitives import Reals, integer, per_row, sqrt, tail
from ..qr import at
from ..simd.memory import as_lanes
from ..simd.targets import WIDTH
from .basis import (
    Basis,
    Data,
    add_column,
    add_terms,
    column_of,
    dot_from,
    padded,
    residual_square,
    rounding_level,
    take_pivot,
    take_pivots,
)
from .node import COLUMNS, EXCESS, RSS_ALL, RSS_FRESH, RSS_KEPT, STALE, Node, Side, term_at


def rebuild(node: Node, data: Data, basis: Basis, most_rank: int) -> int:
    """Fill a node's sides and sums from its sets of terms, by QR. Returns the rank lost to dependencies."""
    first = add_terms(basis, data, node.kept, integer(0))
    end = add_terms(basis, data, node.free, first)
    add_column(basis, data, data.p, end)
    kept_rank = take_pivots(basis, data, first, end + 1)
    term, y = 0, column_of(basis, data, end)
    for i in range(end - first):
        while data.starts[term + 1] <= basis.source[first + i]:
            term += 1
        node.term_of[i] = term
    node.counts[COLUMNS], node.counts[EXCESS], node.counts[STALE] = end - first, 0, 0
    square = residual_square(basis, data, end, kept_rank, dot_from(y, y, kept_rank, data.height))
    node.sums[RSS_KEPT] = node.sums[RSS_FRESH] = square
    useful = _build_forward(node, data, basis, first, kept_rank)
    if kept_rank + useful > most_rank:  # wide: a QR of the free columns would only say so
        rank, node.counts[EXCESS], node.sums[RSS_ALL] = most_rank, kept_rank + useful - most_rank, 0.0
    else:
        rank = _pivot_free(node, data, basis, first, kept_rank)
        node.sums[RSS_ALL] = residual_square(basis, data, end, rank, dot_from(y, y, rank, data.height))
    _build_backward(node, basis, y, first, kept_rank, kept_rank if node.counts[EXCESS] else rank)
    _record_diagonal(node.forward, end - first, node.stride)
    _record_diagonal(node.backward, end - first, node.stride)
    return end - rank


@inline
def _clear(side: Side, count: int, stride: int) -> None:
    for v in range((3 + count) * stride // WIDTH):
        as_lanes(side.vector)[v] = per_row(0.0)


@inline
def _build_forward(node: Node, data: Data, basis: Basis, first: int, rank: int) -> int:
    """Returns how many free columns add something to the kept ones; the others get a zero diagonal."""
    count, side, useful = node.counts[COLUMNS], node.forward, 0
    _clear(side, count, node.stride)
    for i in range(count):
        column = column_of(basis, data, first + i)
        square = dot_from(column, column, rank, data.height)
        if sqrt(square) > rounding_level(basis, data, first + i, rank):
            useful += 1
            side.diagonal[i] = side.matrix[i * node.stride + i] = square
            side.vector[i] = dot_from(column, column_of(basis, data, first + count), rank, data.height)
            for j in range(i):
                product = (
                    dot_from(column, column_of(basis, data, first + j), rank, data.height) if side.diagonal[j] else 0.0
                )
                side.matrix[i * node.stride + j] = side.matrix[j * node.stride + i] = product
    return useful


@inline
def _pivot_free(node: Node, data: Data, basis: Basis, first: int, kept_rank: int) -> int:
    """Carry the QR through the free columns, and mark those that tie different terms together."""
    count, rank = node.counts[COLUMNS], kept_rank
    for i in range(count):
        if node.forward.diagonal[i] == 0.0:
            continue
        if take_pivot(basis, data, first + i, rank, first + i + 1, first + count + 1):
            rank += 1
            continue
        level, tangled = rounding_level(basis, data, first + i, rank), False
        for m in range(kept_rank, rank):
            other = basis.pivots[m] - first
            if term_at(node, other) != term_at(node, i) and abs(basis.inverse[at(m, rank)]) > 100.0 * level:
                tangled, node.term_of[other] = True, ~term_at(node, other)
        if tangled:
            node.counts[EXCESS] += 1
            node.term_of[i] = ~term_at(node, i)
        else:  # redundant within its own term
            node.forward.vector[i] = 0.0
            for j in range(count):
                node.forward.matrix[i * node.stride + j] = node.forward.matrix[j * node.stride + i] = 0.0
    return rank


@inline
def _build_backward(node: Node, basis: Basis, y: Reals, first: int, kept_rank: int, rank: int) -> None:
    """W is the sum of the outer products of the inverse's columns, over the free pivots."""
    side, spread = node.backward, node.backward.fresh
    _clear(side, 0 if node.counts[EXCESS] else node.counts[COLUMNS], node.stride)
    for m in range(kept_rank, rank):
        for i in range(kept_rank, m + 1):
            spread[basis.pivots[i] - first] = basis.inverse[at(i, m)]
        used = basis.pivots[m] - first + 1
        for i in range(used):
            side.vector[i] += spread[i] * y[m]
            side.diagonal[i] += spread[i] * spread[i]
            for v in range(padded(used) // WIDTH):
                as_lanes(tail(side.matrix, i * node.stride))[v] += spread[i] * as_lanes(spread)[v]


@inline
def _record_diagonal(side: Side, count: int, stride: int) -> None:
    """Give isolated columns a unit diagonal, and remember the diagonal for `has_decayed`."""
    for i in range(stride):
        side.diagonal[i] = side.fresh[i] = side.diagonal[i] if i < count and side.diagonal[i] > 0.0 else 1.0
