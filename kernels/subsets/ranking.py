"""The best subsets so far, and from them the RSS that each size must beat.

There is a list of `nbest` rows per size or, under a criterion, one list. Ties go to the smaller subset,
then to the one with the earliest term that the other lacks.
"""

from typing import NamedTuple

from ..arithmetic import copy
from ..compiler import inline
from ..primitives import INF, Reals, local, real, tail
from .basis import Integers
from .criteria import TIE, key_of, rss_for

KEY, RSS, SIZE, RANK, SCORES = range(5)  # a row's scores; an empty row has an infinite key


class Ranking(NamedTuple):
    scores: Reals
    members: Integers
    thresholds: Reals  # by size
    keys: Reals  # see `tabulate_keys`
    least_rank: Integers  # by size
    nbest: int
    words: int
    smallest: int
    largest: int
    per_size: bool
    floor: float  # the RSS of a perfect fit


@inline
def _first_row(ranking: Ranking, size: int) -> int:
    return (size - ranking.smallest) * ranking.nbest if ranking.per_size else 0


def update_thresholds(ranking: Ranking, smallest: int, largest: int) -> None:
    """A threshold lets ties through, since they may win."""
    for size in range(smallest, largest + 1):
        worst = ranking.scores[(_first_row(ranking, size) + ranking.nbest - 1) * SCORES + KEY]
        ranking.thresholds[size] = rss_for(ranking.keys, worst * (1.0 + 2.0 * TIE), ranking.least_rank[size])


@inline
def _compare(scores: Reals, members: Integers, other_scores: Reals, other_members: Integers, words: int) -> int:
    """-1 if a subset goes before the other, 0 if they are the same, else 1."""
    key, other = scores[KEY], other_scores[KEY]
    if other == INF or abs(key - other) > TIE * other:
        return -1 if key < other else 1
    if scores[SIZE] != other_scores[SIZE]:
        return -1 if scores[SIZE] < other_scores[SIZE] else 1
    for word in range(words):
        differing = members[word] ^ other_members[word]
        if differing:
            return -1 if members[word] & differing & -differing else 1
    return 0


@inline
def insert(scores: Reals, members: Integers, nbest: int, words: int, new_scores: Reals, new_members: Integers) -> int:
    """Put a subset in its place in one list. Returns the rows that changed: none if it has no place, or is there."""
    first, place, row = 0, nbest, nbest - 1  # most subsets lose to the last row
    while first < place:
        order = _compare(new_scores, new_members, tail(scores, row * SCORES), tail(members, row * words), words)
        if order == 0:
            return 0
        first, place = (first, row) if order < 0 else (row + 1, place)
        row = (first + place) >> 1
    if place == nbest:
        return 0
    for i in range(nbest * SCORES - 1, (place + 1) * SCORES - 1, -1):
        scores[i] = scores[i - SCORES]
    for i in range(nbest * words - 1, (place + 1) * words - 1, -1):
        members[i] = members[i - words]
    copy(new_scores, tail(scores, place * SCORES), SCORES)
    copy(new_members, tail(members, place * words), words)
    return nbest - place


@inline
def enter(ranking: Ranking, rss: float, size: int, rank: int, members: Integers) -> int:
    """Put a subset on the ranking if it belongs there. Returns the rows that changed."""
    row, first = local.array(SCORES, real), _first_row(ranking, size)
    row[KEY], row[RSS], row[SIZE], row[RANK] = key_of(ranking.keys, max(rss, ranking.floor), rank), rss, size, rank
    rows = tail(ranking.scores, first * SCORES), tail(ranking.members, first * ranking.words)
    changed = insert(*rows, ranking.nbest, ranking.words, row, members)
    if changed:
        update_thresholds(
            ranking, size if ranking.per_size else ranking.smallest, size if ranking.per_size else ranking.largest
        )
    return changed
