"""Offers subsets to the ranking: a node's two ends, and in closed form those within two columns of an end."""

from typing import NamedTuple

from ..arithmetic import smaller
from ..compiler import inline
from ..primitives import INF, Mask, Real, Reals, any_lane, per_row, tail, where
from ..simd.intrinsics import lane_bits, lane_numbers, lowest_bit, max_lanes
from ..simd.memory import as_lanes
from ..simd.targets import WIDTH
from .basis import Basis, Data, Integers, fit_terms, has_term, padded, toggle_term
from .bounds import SLACK
from .hierarchy import is_whole
from .node import COLUMNS, FREE, HIGH, KEPT, LOW, RSS_ALL, RSS_KEPT, Node, term_at
from .ranking import Ranking, enter

_ROW_NANOSECONDS = 3.0  # to move a row of the ranking


class Judge(NamedTuple):
    """What it takes to score a candidate and record it."""

    ranking: Ranking
    data: Data
    basis: Basis
    candidate: Integers
    guarded: bool  # the sides may have lost digits, so candidates are refitted by QR
    delay: Reals  # one value: the nanoseconds of work beyond the nodes' own


def offer_candidate(judge: Judge, size: int, rss: float) -> bool:
    """False if it lacks a term that it needs."""
    data, rank = judge.data, size
    if data.has_needs and not is_whole(data, judge.candidate):
        return False
    if judge.guarded:
        rss, rank = fit_terms(judge.basis, data, judge.candidate)
        judge.delay[0] += 0.2 * size * size * data.height
    elif data.p != data.terms:
        for term in range(data.terms):
            rank += has_term(judge.candidate, term) * (data.starts[term + 1] - data.starts[term] - 1)
    judge.delay[0] += _ROW_NANOSECONDS * enter(judge.ranking, rss, size, rank, judge.candidate)
    return True


@inline
def _start_from(judge: Judge, node: Node, adding: bool) -> None:
    for word in range(judge.data.words):
        judge.candidate[word] = node.kept[word] if adding else node.kept[word] | node.free[word]


@inline
def _offer(judge: Judge, node: Node, adding: bool, size: int, rss: float, i: int, j: int) -> None:
    """Offer an end of the node with free columns i and j (-1 for none) added or dropped."""
    _start_from(judge, node, adding)
    if i >= 0:
        toggle_term(judge.candidate, term_at(node, i))
    if j >= 0:
        toggle_term(judge.candidate, term_at(node, j))
    offer_candidate(judge, size, rss)


@inline
def _may_win(square: Real, divisor: Real, margin: float, adding: bool) -> Mask:
    """Whether a change of square / divisor is a gain of at least `margin`, or a cost of at most that."""
    return (square >= margin * divisor) | (divisor <= 0.0) if adding else square <= margin * divisor


@inline
def _offer_singles(judge: Judge, node: Node, adding: bool, size: int, end: float, changes: Reals) -> None:
    """Best first, so that the threshold soon turns the rest away."""
    side, sign = (node.forward, -1.0) if adding else (node.backward, 1.0)
    count, vectors = node.counts[COLUMNS], padded(node.counts[COLUMNS]) // WIDTH
    for v in range(vectors):
        entries, present = as_lanes(side.vector)[v], lane_numbers(per_row) < count - v * WIDTH
        as_lanes(changes)[v] = where(present, sign * entries * entries / as_lanes(side.diagonal)[v], INF)
    for _ in range(count):
        least = as_lanes(changes)[0]
        for v in range(1, vectors):
            least = smaller(as_lanes(changes)[v], least)
        change = -max_lanes(-least)
        if not end * (1.0 - SLACK) + change <= judge.ranking.thresholds[size]:
            break
        v = 0
        while not any_lane(as_lanes(changes)[v] == change):
            v += 1
        i = v * WIDTH + lowest_bit(lane_bits(as_lanes(changes)[v] == change))
        changes[i] = INF
        _offer(judge, node, adding, size, end + change, i, -1)


@inline
def _offer_pairs(judge: Judge, node: Node, adding: bool, size: int, end: float) -> None:
    """A row of pairs is tested without division, and only its hits are worked out."""
    side, sign = (node.forward, -1.0) if adding else (node.backward, 1.0)
    threshold, safe_end, widen = tail(judge.ranking.thresholds, size), end * (1.0 - SLACK), 1.0 + sign * SLACK
    for i in range(1, node.counts[COLUMNS]):
        inverse, row = 1.0 / side.diagonal[i], tail(side.matrix, i * node.stride)
        multiple = side.vector[i] * inverse
        change = side.vector[i] * multiple
        margin = sign * (threshold[0] - safe_end) - change
        for v in range(padded(i) // WIDTH if adding or margin >= 0.0 else 0):
            entries = as_lanes(row)[v]
            rest = as_lanes(side.vector)[v] - multiple * entries
            divisor = as_lanes(side.diagonal)[v] * widen - entries * inverse * entries
            hits = lane_bits(_may_win(rest * rest, divisor, margin, adding) & (lane_numbers(per_row) < i - v * WIDTH))
            while hits:
                j = v * WIDTH + lowest_bit(hits)
                hits &= hits - 1
                square, taken = (side.vector[j] - multiple * row[j]) ** 2, row[j] * inverse * row[j]
                if _may_win(square, side.diagonal[j] * widen - taken, margin, adding):
                    _offer(judge, node, adding, size, end + sign * (change + square / (side.diagonal[j] - taken)), i, j)
                    margin = sign * (threshold[0] - safe_end) - change


def offer_near_end(judge: Judge, node: Node, adding: bool, distance: int, scratch: Reals) -> None:
    """Offer every subset that is `distance` (0, 1 or 2) columns from the kept set, or from the full one."""
    end = node.sums[RSS_KEPT] if adding else node.sums[RSS_ALL]
    size = node.counts[KEPT] + (distance if adding else node.counts[FREE] - distance)
    if distance == 2:
        _offer_pairs(judge, node, adding, size, end)
    elif distance == 1:
        _offer_singles(judge, node, adding, size, end, scratch)
    elif end * (1.0 - SLACK) <= judge.ranking.thresholds[size]:
        _offer(judge, node, adding, size, end, -1, -1)


def offer_ties(judge: Judge, node: Node, free_terms: Integers, chosen: Integers) -> None:
    """All of the node's subsets have one RSS, as after a perfect fit: offer the earliest of each size."""
    count = 0
    for term in range(judge.data.terms):
        if has_term(node.free, term):
            free_terms[count] = term
            count += 1
    for size in range(node.counts[LOW], node.counts[HIGH] + 1):
        extra = size - node.counts[KEPT]
        for i in range(extra):
            chosen[i] = i
        wanted = judge.ranking.nbest if node.sums[RSS_ALL] <= judge.ranking.thresholds[size] else 0
        while wanted:
            _start_from(judge, node, True)
            for i in range(extra):
                toggle_term(judge.candidate, free_terms[chosen[i]])
            wanted -= offer_candidate(judge, size, node.sums[RSS_KEPT])
            if not _next_combination(chosen, extra, count):
                break


@inline
def _next_combination(chosen: Integers, size: int, count: int) -> bool:
    for i in range(size - 1, -1, -1):
        if chosen[i] < count - size + i:
            chosen[i] += 1
            for j in range(i + 1, size):
                chosen[j] = chosen[j - 1] + 1
            return True
    return False
