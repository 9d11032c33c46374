"""Terms that need others, as an interaction needs its main effects. What a term needs includes what those need."""

from ..compiler import inline
from ..primitives import Reals
from ..simd.intrinsics import count_bits
from .basis import Data, Integers, has_term, toggle_term
from .node import FREE, HIGH, KEPT, STALE, Node, decide


@inline
def count_lacking(data: Data, term: int, members: Integers, others: Integers) -> int:
    """How many of a term's needs are in neither set."""
    count = 0
    for word in range(data.words):
        count += count_bits(data.needs[term * data.words + word] & ~(members[word] | others[word]))
    return count


def is_needed(data: Data, term: int, members: Integers) -> bool:
    needed = False
    for other in range(data.terms):
        needed |= has_term(members, other) and data.needs[other * data.words + (term >> 6)] >> (term & 63) & 1 == 1
    return needed


@inline
def may_move(data: Data, term: int, members: Integers) -> bool:
    """Whether the set stays whole when the term is added, or removed."""
    if not data.has_needs:
        return True
    return not (
        is_needed(data, term, members) if has_term(members, term) else count_lacking(data, term, members, members)
    )


def is_whole(data: Data, members: Integers) -> bool:
    """Whether a set has all that its terms need."""
    for term in range(data.terms):
        if has_term(members, term) and count_lacking(data, term, members, members):
            return False
    return True


def follow_needs(node: Node, data: Data, guarded: bool, wanted: Integers, row: Reals) -> None:
    """Keep what the kept terms need, and drop each term whose needs are gone or do not fit. `wanted` is scratch."""
    for word in range(data.words):
        wanted[word] = node.kept[word]
    for term in range(data.terms):
        for word in range(data.words if has_term(node.kept, term) else 0):
            wanted[word] |= data.needs[term * data.words + word]
    room = node.counts[HIGH]
    for word in range(data.words):
        room -= count_bits(wanted[word])
    for term in range(data.terms):
        keep = has_term(wanted, term)
        if has_term(node.free, term) and (
            keep or count_lacking(data, term, node.kept, node.free) or count_lacking(data, term, wanted, wanted) >= room
        ):
            _decide_in_place(node, data, term, keep, guarded, row)


@inline
def _decide_in_place(node: Node, data: Data, term: int, keep: bool, guarded: bool, row: Reals) -> None:
    if not node.counts[STALE]:
        decide(node, node, data, term, keep, guarded, row)
        return
    toggle_term(node.free, term)
    node.counts[FREE] -= 1
    if keep:
        toggle_term(node.kept, term)
        node.counts[KEPT] += 1
