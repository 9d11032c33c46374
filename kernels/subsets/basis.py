"""A QR factorisation that takes its columns one at a time, in any order, and skips dependent ones.

Selection works on reduced data: any columns that have the cross products of the centred, weighted [X y].
Each column is `height` doubles, a whole number of vectors. A set of terms is a run of 64-bit words.
"""

from typing import Any, NamedTuple

import numpy as np

from ..compiler import inline
from ..least_squares import rank_tolerance
from ..primitives import Reals, integer, per_row, sqrt, tail, total, where
from ..qr import at, triangle_size
from ..simd.intrinsics import lane_numbers, lowest_bit
from ..simd.memory import address_of, as_lanes, elements, pointer_to
from ..simd.targets import WIDTH
from ..triangle import solve_with

Integers = Any
Array = Any

# A problem's header: these, then each column's norm before centring, which sets its rounding level.
ROWS, INTERCEPT, VARIANCE, NORMS = range(4)


class Data(NamedTuple):
    """One problem, scaled so that y and each column have norm 1 (or 0)."""

    columns: Reals  # X's, then y
    norms: Reals
    starts: Integers  # term t has the columns [starts[t], starts[t + 1])
    p: int
    terms: int
    words: int
    height: int
    needs: Integers  # for each term, the set of all that it needs
    has_needs: bool


class Basis(NamedTuple):
    """Working copies of some columns, rotated so that the pivots among them form a triangle."""

    columns: Reals
    source: Integers  # which of the data's columns each is
    pivots: Integers  # positions in `columns`, in the order they were taken
    inverse: Reals  # the inverse of the pivots' triangle
    reflector: Reals


@inline
def padded(count: int) -> int:
    return (count + WIDTH - 1) & -WIDTH


@inline
def has_term(members: Integers, term: int) -> bool:
    return members[term >> 6] >> (term & 63) & 1 == 1


@inline
def toggle_term(members: Integers, term: int) -> None:
    members[term >> 6] ^= 1 << (term & 63)


@inline
def data_size(p: int, height: int) -> int:
    return (p + 1) * height + padded(p + 2) + WIDTH


@inline
def basis_size(p: int, height: int) -> int:
    return (p + 2) * height + padded(triangle_size(min(p, height) + 1)) + padded(2 * p + 2) + WIDTH


@inline
def place_data(address: int, starts: Array, needs: Array, height: int) -> Data:
    p, terms = starts[-1], len(starts) - 1
    columns = pointer_to(address, np.float64)
    sizes = p, terms, (terms + 63) >> 6, height
    return Data(columns, tail(columns, (p + 1) * height), elements(starts), *sizes, elements(needs), len(needs) > 0)


@inline
def place_basis(address: int, data: Data) -> Basis:
    columns = pointer_to(address, np.float64)
    reflector = tail(columns, (data.p + 1) * data.height)
    inverse = tail(reflector, data.height)
    source = pointer_to(address_of(tail(inverse, triangle_size(min(data.p, data.height) + 1))), np.intp)
    return Basis(columns, source, tail(source, data.p + 1), inverse, reflector)


@inline
def dot_from(a: Reals, b: Reals, row: int, height: int) -> float:
    """The dot product of two columns from `row` down."""
    first, left, right = row // WIDTH, as_lanes(a), as_lanes(b)
    if row >= height:
        return 0.0
    sums = where(lane_numbers(per_row) >= row - first * WIDTH, left[first] * right[first], 0.0)
    for v in range(first + 1, height // WIDTH):
        sums += left[v] * right[v]
    return total(sums)


def load_column(data: Data, j: int, values: Array, norm: float, count: float) -> float:
    """Store column j with norm 1, and as `norms[j]` its rounding level. Returns its former squared norm."""
    column = tail(data.columns, j * data.height)
    for i in range(data.height):
        column[i] = values[i] if i < len(values) else 0.0
    square = dot_from(column, column, 0, data.height)
    factor = 1.0 / sqrt(square) if square > 0.0 else 0.0
    for v in range(data.height // WIDTH):
        as_lanes(column)[v] *= factor
    data.norms[j] = rank_tolerance(count) * max(norm * factor, 1.0)
    return square


def load_design(data: Data, design: Array, header: Array) -> None:
    for j in range(data.p):
        load_column(data, j, design[j], header[NORMS + j], header[ROWS])


@inline
def load_response(data: Data, response: Array, header: Array) -> float:
    """Returns the total sum of squares."""
    return load_column(data, data.p, response, header[NORMS + data.p], header[ROWS])


@inline
def perfect_fit(data: Data) -> float:
    """An RSS below this is rounding error."""
    return data.norms[data.p] * data.norms[data.p]


@inline
def column_of(basis: Basis, data: Data, position: int) -> Reals:
    return tail(basis.columns, position * data.height)


@inline
def add_column(basis: Basis, data: Data, j: int, position: int) -> None:
    source, target = as_lanes(tail(data.columns, j * data.height)), as_lanes(column_of(basis, data, position))
    for v in range(data.height // WIDTH):
        target[v] = source[v]
    basis.source[position] = j


def add_terms(basis: Basis, data: Data, members: Integers, position: int) -> int:
    """Copy the columns of a set of terms from `position` on; return the position after them."""
    for word in range(data.words):
        bits = members[word]
        while bits:
            term = 64 * word + lowest_bit(bits)
            bits &= bits - 1
            for j in range(data.starts[term], data.starts[term + 1]):
                add_column(basis, data, j, position)
                position += 1
    return position


def rounding_level(basis: Basis, data: Data, position: int, rank: int) -> float:
    """What rounding alone would leave of a column after the pivots, by the rule of `invert_independent`.

    Leaves the column's coefficients on the pivots in the inverse's next column.
    """
    coefficients = tail(basis.inverse, at(0, rank))
    solve_with(basis.inverse, column_of(basis, data, position), rank, coefficients)
    level = data.norms[basis.source[position]]
    for i in range(rank):
        level += abs(coefficients[i]) * data.norms[basis.source[basis.pivots[i]]]
    return level


@inline
def finish_inverse_column(basis: Basis, rank: int, diagonal: float) -> None:
    scale = 1.0 / diagonal
    for i in range(rank):
        basis.inverse[at(i, rank)] *= -scale
    basis.inverse[at(rank, rank)] = scale


def take_pivot(basis: Basis, data: Data, position: int, rank: int, first: int, last: int) -> bool:
    """Make a column the next pivot unless it is dependent, and reflect the columns [first, last) to match."""
    column, height = column_of(basis, data, position), data.height
    norm = sqrt(dot_from(column, column, rank, height))
    if not norm > rounding_level(basis, data, position, rank):
        return False
    diagonal = -norm if column[rank] > 0.0 else norm
    factor = 1.0 / (norm * (norm + abs(column[rank])))
    top, vectors, reflector = rank // WIDTH, height // WIDTH, as_lanes(basis.reflector)
    for v in range(top, vectors):
        below = lane_numbers(per_row) - (rank - v * WIDTH)
        reflector[v] = where(below >= 0.0, as_lanes(column)[v] - where(below == 0.0, diagonal, 0.0), 0.0)
        as_lanes(column)[v] = where(below >= 0.0, where(below == 0.0, diagonal, 0.0), as_lanes(column)[v])
    for other in range(first, last):
        if other != position:
            values, sums = as_lanes(column_of(basis, data, other)), per_row(0.0)
            for v in range(top, vectors):
                sums += reflector[v] * values[v]
            multiple = total(sums) * factor
            for v in range(top, vectors):
                values[v] -= multiple * reflector[v]
    finish_inverse_column(basis, rank, diagonal)
    basis.pivots[rank] = position
    return True


def take_pivots(basis: Basis, data: Data, count: int, columns: int) -> int:
    """Pivot on the first `count` of `columns` columns, in order; return the rank."""
    rank = integer(0)
    for position in range(count):
        rank += take_pivot(basis, data, position, rank, position + 1, columns)
    return rank


def fit_terms(basis: Basis, data: Data, members: Integers) -> tuple[float, int]:
    """The RSS and rank of a set of terms, by a fresh QR."""
    count = add_terms(basis, data, members, integer(0))
    add_column(basis, data, data.p, count)
    rank = take_pivots(basis, data, count, count + 1)
    y = column_of(basis, data, count)
    return residual_square(basis, data, count, rank, dot_from(y, y, rank, data.height)), rank


@inline
def residual_square(basis: Basis, data: Data, position: int, rank: int, square: float) -> float:
    """`square`, or zero if y (at `position`) depends on the pivots, so that all perfect fits tie."""
    return 0.0 if square < 1e-12 and sqrt(square) <= rounding_level(basis, data, position, rank) else square
