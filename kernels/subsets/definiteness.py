"""Finds the principal submatrices of a given size that may not be positive definite.

Those are the subsets that may beat a threshold; docs/selection.md has the proof. Keeping a column is a Cholesky pivot,
always on the last one that is left. Here the lanes hold neighbouring columns, in single or double precision.

A *hit* is some columns, padded with -1, and then a limit. It stands for every subset that has those columns, and
otherwise only columns below the limit. A column that a hit has covered becomes inert.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import larger
from ..compiler import inline
from ..primitives import Real, Reals, any_lane, fma, integer, local, real, sqrt, tail, where
from ..simd.intrinsics import count_bits, lane_bits, lane_numbers, lowest_bit
from ..simd.memory import address_of, pointer_to
from ..simd.targets import WIDTH
from ..slots import declare_slots
from .basis import Array, Integers, padded

scalar: Any = np.float64  # the type of one lane
declare_slots(globals(), "scalar")

_INERT = 1e15  # as a diagonal entry
_GERSHGORIN = 0.2499  # just under the square of a half
_ROWS = 4  # that are scanned together


class Level(NamedTuple):
    """A matrix, whose diagonal is kept apart."""

    rows: Reals
    diagonal: Reals
    stride: int  # in vectors


class Sieve(NamedTuple):
    pivots: Integers  # at each depth; the first is a blank column, which changes nothing
    column: Reals  # the latest pivot's, scaled, and zero where it does not count
    diagonal: Reals  # what that pivot leaves
    marks: Integers  # pairs of a row and a mask: which entries of _ROWS vectors are large
    hits: Array
    counts: Integers  # of hits


@inline
def _scalars(values: Reals) -> Reals:
    return pointer_to(address_of(values), scalar)


@inline
def level_at(start: Reals, count: int) -> Level:
    stride = padded(count) // WIDTH | 1  # odd, so that rows do not compete for the same cache sets
    return Level(tail(start, stride), start, stride)


@inline
def level_size(count: int) -> int:
    """In vectors."""
    return (count + _ROWS + 1) * (padded(count) // WIDTH | 1)


def _note_hit(sieve: Sieve, depth: int, first: int, second: int, third: int) -> None:
    """The pivots and up to three more columns. Those beyond the room for hits are only counted."""
    if sieve.counts[0] < len(sieve.hits):
        hit, left = sieve.hits[sieve.counts[0]], sieve.hits.shape[1] - 1
        for i in range(left):
            beyond = i - depth
            hit[i] = (
                sieve.pivots[i + 1]
                if beyond < 0
                else first
                if beyond == 0
                else second
                if beyond == 1
                else third
                if beyond == 2
                else -1
            )
        hit[left] = sieve.pivots[depth]
    sieve.counts[0] += 1


@inline
def _note_each(sieve: Sieve, depth: int, bits: int, v: int, second: int, third: int) -> None:
    while bits:
        _note_hit(sieve, depth, v * WIDTH + lowest_bit(bits), second, third)
        bits &= bits - 1


@inline
def _take_pivot(sieve: Sieve, level: Level, depth: int) -> None:
    pivot, none = sieve.pivots[depth], integer(-1)
    row, scale = tail(level.rows, pivot * level.stride), real(1.0) / sqrt(real(_scalars(level.diagonal)[pivot]))
    for v in range(padded(pivot) // WIDTH):
        counts = (lane_numbers(real) < pivot - v * WIDTH) & (level.diagonal[v] < _INERT)
        entries = row[v] * scale
        left = fma(-entries, entries, level.diagonal[v])
        _note_each(sieve, depth, lane_bits(counts & ~(left > 0.0)), v, none, none)
        counts &= left > 0.0
        sieve.column[v], sieve.diagonal[v] = where(counts, entries, 0.0), where(counts, left, _INERT)


@inline
def _descend(sieve: Sieve, level: Level, below: Level, count: int) -> None:
    vectors = padded(count) // WIDTH
    for v in range(vectors):
        below.diagonal[v] = sieve.diagonal[v]
    for j in range((count + _ROWS - 1) & -_ROWS):
        source, target = tail(level.rows, j * level.stride), tail(below.rows, j * below.stride)
        multiple = -real(_scalars(sieve.column)[j])
        for v in range(vectors):
            target[v] = fma(multiple, sieve.column[v], source[v])


@inline
def _excess(entries: Real, multiple: Real, column: Real, limit: Real, diagonal: Real) -> Real:
    left = fma(multiple, column, entries)
    return fma(left, left, limit * diagonal)


@inline
def _mark_large(sieve: Sieve, level: Level, count: int, share: float) -> tuple[int, int]:
    """Mark the entries below the diagonal whose square, after the pivot, is that `share` of their diagonals' product.

    Nothing else is stored. Returns the numbers of marks and of such entries.
    """
    multiples, limits, excesses = local.array(_ROWS, real), local.array(_ROWS, real), local.array(_ROWS, real)
    marks, large = 0, 0
    for first in range(0, count, _ROWS):
        rows, last = tail(level.rows, first * level.stride), first // WIDTH
        for i in range(_ROWS):
            multiples[i] = -real(_scalars(sieve.column)[first + i])
            limits[i] = real(_scalars(sieve.diagonal)[first + i]) * -share
        for v in range(last + 1):
            for i in range(_ROWS):
                excesses[i] = _excess(
                    rows[i * level.stride + v], multiples[i], sieve.column[v], limits[i], sieve.diagonal[v]
                )
            if v == last:
                for i in range(_ROWS):
                    excesses[i] = where(lane_numbers(real) < first + i - v * WIDTH, excesses[i], -1.0)
            if any_lane(larger(larger(excesses[0], excesses[1]), larger(excesses[2], excesses[3])) >= 0.0):
                mask = 0
                for i in range(_ROWS):
                    mask |= lane_bits(excesses[i] >= 0.0) << i * WIDTH
                sieve.marks[2 * marks], sieve.marks[2 * marks + 1] = first << 32 | v, mask
                marks, large = marks + 1, large + count_bits(mask)
    return marks, large


@inline
def _complete_pair(sieve: Sieve, level: Level, depth: int, j: int, m: int) -> None:
    """Note each third column with which the pair is not positive definite."""
    column, diagonal = _scalars(sieve.column), _scalars(sieve.diagonal)
    first, second, own, other = (
        tail(level.rows, j * level.stride),
        tail(level.rows, m * level.stride),
        diagonal[j],
        diagonal[m],
    )
    by_first, by_second, one_over = -real(column[j]), -real(column[m]), real(1.0) / real(own)
    between = fma(by_first, real(column[m]), real(_scalars(first)[m]))
    ratio = -between * one_over
    rest = fma(ratio, between, real(other))
    if not any_lane(rest > 0.0):
        _note_hit(sieve, depth, j, m, integer(-1))
        return
    for v in range(padded(sieve.pivots[depth]) // WIDTH):
        entries = fma(by_first, sieve.column[v], first[v])
        left = fma(ratio, entries, fma(by_second, sieve.column[v], second[v]))
        bits = lane_bits(left * left >= rest * fma(-entries * one_over, entries, sieve.diagonal[v]))
        bits &= ~(integer(v == j // WIDTH) << j % WIDTH | integer(v == m // WIDTH) << m % WIDTH)
        _note_each(sieve, depth, bits, v, j, m)


@inline
def _settle_last(sieve: Sieve, level: Level, depth: int, left: int) -> tuple[bool, float]:
    """With two or three columns `left` to choose. Returns whether it did so, and the entries that it read."""
    count = sieve.pivots[depth]
    marks, large = _mark_large(sieve, level, count, _GERSHGORIN if left == 3 else 1.0)
    if left == 3 and large * 10 > count * count:  # enumerating is quicker
        return False, 0.5 * count * count
    for mark in range(marks):
        first, v, mask = sieve.marks[2 * mark] >> 32, sieve.marks[2 * mark] & 0xFFFFFFFF, sieve.marks[2 * mark + 1]
        while mask:
            bit = lowest_bit(mask)
            mask &= mask - 1
            if left == 3:
                _complete_pair(sieve, level, depth, first + bit // WIDTH, v * WIDTH + bit % WIDTH)
            else:
                _note_hit(sieve, depth, first + bit // WIDTH, v * WIDTH + bit % WIDTH, integer(-1))
    return True, 0.5 * count * count + 2.0 * large * count


def sift(sieve: Sieve, root: Level, levels: Reals, cursor: Integers, budget: float) -> tuple[bool, int]:
    """Go on from the `cursor`, which is its depth and the least first pivot, until about `budget` entries are read.

    Returns whether it is done, and the pivots that it took.
    """
    pivots, size, depth, taken, read = sieve.pivots, sieve.hits.shape[1] - 1, integer(0), 0, 0.0
    resumed, least, room, none = cursor[0], cursor[1], level_size(pivots[0]), integer(-1)
    while True:
        left, pivot, before = size - depth, pivots[depth], sieve.counts[0]
        if pivot < (max(left, least) if depth == 1 else left):
            if depth <= 1:
                return True, taken
            depth, resumed = depth - 1, 0
            pivots[depth] -= 1
            continue
        level = level_at(tail(levels, (depth - 1) * room), pivots[depth - 1]) if depth else root
        is_settled, entries = True, 0.0
        if _scalars(level.diagonal)[pivot] < 0.5 * _INERT:
            _take_pivot(sieve, level, depth)
            is_settled, taken = left == 1, taken + 1
            if 1 < left <= 3 and depth >= resumed:
                is_settled, entries = _settle_last(sieve, level, depth, left)
        if sieve.counts[0] >= len(sieve.hits):  # too many to list, so the pivots alone stand for them
            sieve.counts[0], is_settled, resumed = before, True, 0
            _note_hit(sieve, depth, none, none, none)
        if not is_settled:
            _descend(sieve, level, level_at(tail(levels, depth * room), pivot), pivot)
            depth, read = depth + 1, read + entries + 2.0 * pivot * pivot * (depth >= resumed)
            pivots[depth] = pivots[depth] if depth <= resumed else pivot - 1
            continue
        if not depth:
            return True, taken
        pivots[depth], read, resumed = pivot - 1, read + entries + 500.0, 0
        if read > budget or 2 * sieve.counts[0] > len(sieve.hits):
            cursor[0] = depth
            return False, taken
