"""Good subsets of a given size, by greedy moves and swaps. They give an exact search its first thresholds."""

from ..primitives import INF, integer
from .basis import Integers, add_column, column_of, dot_from, has_term, residual_square
from .criteria import TIE
from .hierarchy import may_move
from .stepwise import Walk, after_move, price_removals, settle, toggle


def begin_empty(walk: Walk) -> int:
    for j in range(walk.data.p + 1):
        add_column(walk.basis, walk.data, j, j)
    for word in range(walk.data.words):
        walk.members[word] = 0
    return integer(0)


def move_to(walk: Walk, members: Integers, rank: int) -> int:
    for term in range(walk.data.terms):
        if has_term(members, term) != has_term(walk.members, term):
            rank = toggle(walk, term, rank)
    return rank


def _measure(walk: Walk, rank: int) -> tuple[float, int, bool]:
    """The RSS, the rank, and whether some column is dependent."""
    data, (rank, columns) = walk.data, settle(walk, rank)
    y = column_of(walk.basis, data, data.p)
    return residual_square(walk.basis, data, data.p, rank, dot_from(y, y, rank, data.height)), rank, columns > rank


def _move_greedily(walk: Walk, adding: bool, rank: int, favourite: int) -> tuple[int, int]:
    """Make the move that leaves the least RSS, and return its term and the rank. The `favourite` wins a tie."""
    (rss, rank, aliased), best, least = _measure(walk, rank), -1, INF
    if not adding:
        price_removals(walk, rank)
    for term in range(walk.data.terms):
        is_open = has_term(walk.members, term) != adding and not has_term(walk.forced, term)
        if is_open and may_move(walk.data, term, walk.members):
            left = after_move(walk, term, adding, rss, rank, aliased)[0] if rss > 0.0 or not adding else 0.0
            left = left * (1.0 - 1e3 * TIE) - 1e-25 if term == favourite else left
            if left < least or best < 0:
                best, least = term, left
    return best, toggle(walk, best, rank)


def polish(walk: Walk, size: int, rank: int, swaps: bool) -> tuple[float, int]:
    """Returns the RSS and the rank. With `swaps`, no exchange of one term for another is left that would help."""
    terms, count = walk.data.terms, 0
    for term in range(terms):
        count += has_term(walk.members, term)
    for _ in range(abs(size - count)):
        rank = _move_greedily(walk, size > count, rank, integer(-1))[1]
    term, unchanged, swaps_left = 0, 0, 10 * size * swaps  # rounding could make it cycle
    while unchanged < terms and swaps_left:
        if has_term(walk.members, term) and not has_term(walk.forced, term) and may_move(walk.data, term, walk.members):
            entered, rank = _move_greedily(walk, size > 0, toggle(walk, term, rank), term)
            unchanged, swaps_left = (unchanged, swaps_left) if entered == term else (0, swaps_left - 1)
        term, unchanged = (term + 1) % terms, unchanged + 1
    rss, rank, _ = _measure(walk, rank)
    return rss, rank
