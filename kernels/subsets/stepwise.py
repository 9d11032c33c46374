"""Stepwise selection on one factorisation: a reflection adds a column, and rotations remove one."""

from typing import Any, NamedTuple

from ..compiler import inline
from ..primitives import INF, Reals, integer, sqrt, tail
from ..qr import at
from ..slots import declare_slots
from ..triangle import row_norms, solve_with
from .basis import (
    Array,
    Basis,
    Data,
    Integers,
    add_column,
    column_of,
    dot_from,
    finish_inverse_column,
    fit_terms,
    has_term,
    perfect_fit,
    residual_square,
    rounding_level,
    take_pivot,
    toggle_term,
)
from .criteria import F_TEST, TIE, key_of
from .hierarchy import may_move

TERM, RSS, RANK, STEP_FIELDS = range(4)  # a step; TERM is t + 1 to add term t, -(t + 1) to remove it, 0 to start

f_tail: Any = None  # the upper tail of F, (numerator df, denominator df, F), from the target


class Policy(NamedTuple):
    kind: int
    adds: bool
    removes: bool
    max_size: int
    by_level: bool  # `enter` and `remove` are significance levels, not values of F
    enter: float
    remove: float


class Walk(NamedTuple):
    data: Data
    basis: Basis  # every column in the data's order, then y
    trial: Basis
    members: Integers
    forced: Integers
    keys: Reals
    removal_costs: Reals  # by column
    scratch: Reals
    freedom: float  # of the empty model


class Move(NamedTuple):
    merit: float  # lower is better
    statistic: float  # F
    term: int  # -1 for none


@inline
def _is_pivot(basis: Basis, rank: int, position: int) -> bool:
    found = False
    for i in range(rank):
        found |= basis.pivots[i] == position
    return found


def settle(walk: Walk, rank: int) -> tuple[int, int]:
    """Pivot on each column of the model that is not yet a pivot and can be; return the rank and the columns."""
    data, columns = walk.data, 0
    for term in range(data.terms):
        if has_term(walk.members, term):
            for j in range(data.starts[term], data.starts[term + 1]):
                columns += 1
                if not _is_pivot(walk.basis, rank, j):
                    rank += take_pivot(walk.basis, data, j, rank, integer(0), data.p + 1)
    return rank, columns


def _unpivot(walk: Walk, place: int, rank: int) -> None:
    """Remove the pivot at `place`, and rotate the later ones back into a triangle."""
    data, basis = walk.data, walk.basis
    for i in range(place, rank - 1):
        basis.pivots[i] = basis.pivots[i + 1]
        pivot = column_of(basis, data, basis.pivots[i])
        norm = sqrt(pivot[i] * pivot[i] + pivot[i + 1] * pivot[i + 1])
        cosine, sine = pivot[i] / norm, pivot[i + 1] / norm
        for j in range(data.p + 1):
            column = column_of(basis, data, j)
            column[i], column[i + 1] = (
                cosine * column[i] + sine * column[i + 1],
                cosine * column[i + 1] - sine * column[i],
            )
        pivot[i + 1] = 0.0
        solve_with(basis.inverse, pivot, i, tail(basis.inverse, at(0, i)))
        finish_inverse_column(basis, i, pivot[i])


def toggle(walk: Walk, term: int, rank: int) -> int:
    """Add a term, which is then still to be settled, or remove one. Returns the rank."""
    toggle_term(walk.members, term)
    for place in range(rank - 1, -1, -1):
        if walk.data.starts[term] <= walk.basis.pivots[place] < walk.data.starts[term + 1]:
            _unpivot(walk, place, rank)
            rank -= 1
    return rank


def price_removals(walk: Walk, rank: int) -> None:
    coefficients, errors = walk.scratch, tail(walk.scratch, rank)
    solve_with(walk.basis.inverse, column_of(walk.basis, walk.data, walk.data.p), rank, coefficients)
    row_norms(walk.basis.inverse, rank, errors)
    for i in range(rank):
        walk.removal_costs[walk.basis.pivots[i]] = (coefficients[i] / errors[i]) ** 2


@inline
def after_move(walk: Walk, term: int, adding: bool, rss: float, rank: int, aliased: bool) -> tuple[float, int]:
    """The RSS and rank once `term` is added or removed. Awkward cases are refitted."""
    data, j = walk.data, walk.data.starts[term]
    if data.starts[term + 1] == j + 1:
        if not adding and not aliased and rss > 0.0:
            return rss + walk.removal_costs[j], rank - 1
        if adding:
            column = column_of(walk.basis, data, j)
            square = dot_from(column, column, rank, data.height)
            if square < 1e-6 and sqrt(square) <= rounding_level(walk.basis, data, j, rank):
                return rss, rank
            left = rss - dot_from(column, column_of(walk.basis, data, data.p), rank, data.height) ** 2 / square
            if left >= 1e-4 * rss:
                return left, rank + 1
    toggle_term(walk.members, term)
    outcome = fit_terms(walk.trial, data, walk.members)
    toggle_term(walk.members, term)
    return outcome


@inline
def _partial_f(walk: Walk, smaller_rss: float, larger_rss: float, extra: int, freedom: float) -> float:
    return max(smaller_rss - larger_rss, 0.0) / extra / (max(larger_rss, perfect_fit(walk.data)) / freedom)


@inline
def _merit(walk: Walk, policy: Policy, sign: float, statistic: float, rss: float, rank: int, extra: int) -> float:
    """Of a move to this RSS and rank. Under F tests it is p (or -F), negated for a removal (`sign` -1)."""
    if policy.kind != F_TEST:
        return key_of(walk.keys, max(rss, perfect_fit(walk.data)), rank)
    freedom = walk.freedom - (rank if sign > 0.0 else rank + extra)
    return sign * (f_tail(extra, freedom, statistic) if policy.by_level else -statistic)


@inline
def _better(best: Move, other: Move, sign: float) -> Move:
    """F parts p-values that have both underflowed."""
    wins = other.merit < best.merit or (other.merit == best.merit and sign * other.statistic > sign * best.statistic)
    return other if wins else best


def _best_move(walk: Walk, policy: Policy, adding: bool, rss: float, rank: int, aliased: bool) -> Move:
    """The best term to add, or to remove."""
    best, sign = Move(INF, 0.0, -1), 1.0 if adding else -1.0
    single, single_f, single_rss = -1, -sign * INF, 0.0  # among one-column moves F alone decides, without p-values
    for term in range(walk.data.terms):
        if (
            has_term(walk.members, term) == adding
            or has_term(walk.forced, term)
            or not may_move(walk.data, term, walk.members)
        ):
            continue
        new_rss, new_rank = after_move(walk, term, adding, rss, rank, aliased)
        extra, freedom = abs(new_rank - rank), walk.freedom - max(new_rank, rank)
        if extra == 0 or freedom < 1.0:
            # A term that adds nothing, or that saturates the model, never enters and leaves before any other.
            cost = new_rss if extra else 0.0
            if not adding and (best.merit > -INF or cost <= best.statistic):
                best = Move(-INF, cost, term)
            continue
        statistic = _partial_f(walk, max(rss, new_rss), min(rss, new_rss), extra, freedom)
        if extra > 1:
            best = _better(
                best, Move(_merit(walk, policy, sign, statistic, new_rss, new_rank, extra), statistic, term), sign
            )
        elif sign * (statistic - single_f) > TIE * statistic:
            single, single_f, single_rss = term, statistic, new_rss
    if single < 0:
        return best
    merit = _merit(walk, policy, sign, single_f, single_rss, rank + int(sign), 1)
    return _better(best, Move(merit, single_f, single), sign)


@inline
def _choose(walk: Walk, policy: Policy, size: int, rss: float, rank: int, aliased: bool) -> int:
    """The term to add or remove next, or -1."""
    removal = addition = Move(INF, 0.0, -1)
    if policy.removes or size > policy.max_size:
        price_removals(walk, rank)
        removal = _best_move(walk, policy, False, rss, rank, aliased)
        too_weak = policy.kind == F_TEST and removal.merit <= (-policy.remove if policy.by_level else policy.remove)
        if too_weak or size > policy.max_size:
            return removal.term
    if policy.adds and size < policy.max_size and rss > 0.0:
        addition = _best_move(walk, policy, True, rss, rank, aliased)
    if policy.kind == F_TEST:
        return addition.term if addition.merit <= (policy.enter if policy.by_level else -policy.enter) else -1
    best = removal if removal.merit <= addition.merit else addition
    return best.term if best.merit < key_of(walk.keys, max(rss, perfect_fit(walk.data)), rank) * (1.0 - TIE) else -1


def walk_from_start(walk: Walk, policy: Policy, steps: Array) -> bool:
    """Move until no move is due, writing the start and each step. False if `steps` ran out first."""
    data, basis = walk.data, walk.basis
    for j in range(data.p + 1):
        add_column(basis, data, j, j)
    y, size, rank, moved = column_of(basis, data, data.p), 0, integer(0), 0
    for term in range(data.terms):
        size += has_term(walk.members, term)
    for step in range(len(steps)):
        rank, columns = settle(walk, rank)
        rss = residual_square(basis, data, data.p, rank, dot_from(y, y, rank, data.height))
        steps[step, TERM], steps[step, RSS], steps[step, RANK] = moved, rss, rank
        term = _choose(walk, policy, size, rss, rank, columns > rank)
        if term < 0 or step == len(steps) - 1:
            return term < 0
        rank = toggle(walk, term, rank)
        moved = term + 1 if has_term(walk.members, term) else -term - 1
        size += 1 if moved > 0 else -1
    return False


declare_slots(globals(), "f_tail")
