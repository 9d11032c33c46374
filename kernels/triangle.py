"""What is read from a triangle: its rank, its inverse and solutions.

The inverse times its transpose is the inverse of X'X. A dropped column is zero in
the triangle, and has a zero row in the inverse. Above its zero diagonal the inverse holds its aliases:
the coefficients by which the earlier columns reproduce it. They are skipped in any product.
"""

from .arithmetic import copy, fill, reciprocal, sum_of_squares
from .compiler import inline
from .primitives import Mask, Real, Reals, any_lane, real, sqrt, tail, where
from .qr import at, rotate_in

_SOLVED_AT_ONCE = 4


def column_norms(triangle: Reals, columns: int, norms: Reals) -> None:
    for j in range(columns):
        norms[j] = sqrt(sum_of_squares(tail(triangle, at(0, j)), j + 1))


def drop_column(triangle: Reals, j: int, columns: int, mask: Mask, row: Reals) -> None:
    """Where `mask` holds, make `triangle` that of the same data with column j zero. `row` is scratch."""
    for c in range(j + 1, columns):
        row[c] = where(mask, triangle[at(j, c)], 0.0)
        triangle[at(j, c)] = where(mask, 0.0, triangle[at(j, c)])
    for i in range(j + 1):
        triangle[at(i, j)] = where(mask, 0.0, triangle[at(i, j)])
    rotate_in(triangle, row, j + 1, columns)


@inline
def _regress_on_earlier(triangle: Reals, inverse: Reals, j: int) -> None:
    """Put the coefficients of column j on the earlier columns in the inverse's column j.

    This is back substitution. Multiplying by the inverse so far loses every digit from the second near dependency on.
    """
    coefficients = tail(inverse, at(0, j))
    copy(tail(triangle, at(0, j)), coefficients, j)
    passes = max(j // _SOLVED_AT_ONCE - 3, 0)  # over the coefficients, with several columns each
    for done in range(passes):
        left = j - (done + 1) * _SOLVED_AT_ONCE
        for m in range(left + _SOLVED_AT_ONCE - 1, left - 1, -1):
            coefficients[m] *= inverse[at(m, m)]
            for i in range(left, m):
                coefficients[i] -= triangle[at(i, m)] * coefficients[m]
        a, b, c, d = coefficients[left], coefficients[left + 1], coefficients[left + 2], coefficients[left + 3]
        first, second = tail(triangle, at(0, left)), tail(triangle, at(0, left + 1))
        third, fourth = tail(triangle, at(0, left + 2)), tail(triangle, at(0, left + 3))
        for i in range(left):
            coefficients[i] -= (first[i] * a + second[i] * b) + (third[i] * c + fourth[i] * d)
    for m in range(j - passes * _SOLVED_AT_ONCE - 1, -1, -1):
        column, value = tail(triangle, at(0, m)), coefficients[m] * inverse[at(m, m)]
        coefficients[m] = value
        for i in range(m):
            coefficients[i] -= column[i] * value


@inline
def _finish_column(triangle: Reals, inverse: Reals, j: int) -> None:
    scale = reciprocal(triangle[at(j, j)])
    for i in range(j):
        inverse[at(i, j)] *= where(scale == 0.0, 1.0, -scale)
    inverse[at(j, j)] = scale


def invert(triangle: Reals, k: int, inverse: Reals) -> None:
    """The inverse of the first k columns."""
    for j in range(k):
        _regress_on_earlier(triangle, inverse, j)
        _finish_column(triangle, inverse, j)


def invert_independent(
    triangle: Reals, k: int, norms: Reals, tolerance: Real, inverse: Reals, tangled: Reals, row: Reals
) -> None:
    """Invert the first k of k + 1 columns, dropping each that depends on earlier ones.

    A column is dependent when what the earlier ones leave of it is within `tolerance` of the terms that
    cancelled. No threshold on the diagonal alone tells Filip's tenth power from a difference of timestamps.
    `tangled` is set to 1 for each column that a dropped one depends on, else 0.
    """
    fill(tangled, k, real(0.0))
    for j in range(k):
        _regress_on_earlier(triangle, inverse, j)
        cancelled = norms[j]
        for i in range(j):
            cancelled += abs(inverse[at(i, j)]) * norms[i]
        dependent = triangle[at(j, j)] <= tolerance * cancelled
        if any_lane(dependent):
            for i in range(j):
                involved = dependent & (abs(inverse[at(i, j)]) * norms[i] > sqrt(tolerance) * cancelled)
                tangled[i] = where(involved, 1.0, tangled[i])
            drop_column(triangle, j, k + 1, dependent, row)
        _finish_column(triangle, inverse, j)


@inline
def solve_with(inverse: Reals, right: Reals, k: int, solution: Reals) -> None:
    """solution = inverse right."""
    for j in range(k):
        column, value = tail(inverse, at(0, j)), right[j]
        for i in range(j):
            solution[i] += column[i] * value
        solution[j] = column[j] * value


@inline
def back_substitute(triangle: Reals, k: int, solution: Reals) -> None:
    """The least-squares coefficients of column k on the earlier ones; zero for a dropped column."""
    copy(tail(triangle, at(0, k)), solution, k)
    for j in range(k - 1, -1, -1):
        column = tail(triangle, at(0, j))
        solution[j] = value = solution[j] * reciprocal(column[j])
        for i in range(j):
            solution[i] -= column[i] * value


@inline
def solve_transposed(inverse: Reals, right: Reals, k: int, solution: Reals) -> None:
    """solution = inverse' right. The two may be the same storage."""
    for j in range(k - 1, -1, -1):
        value = real(0.0)
        for i in range(j + 1):
            value += inverse[at(i, j)] * right[i]
        solution[j] = where(inverse[at(j, j)] == 0.0, 0.0, value)


def row_norms(inverse: Reals, k: int, norms: Reals) -> None:
    """The standard errors per unit of noise."""
    fill(norms, k, real(0.0))
    for j in range(k):
        dropped = inverse[at(j, j)] == 0.0
        for i in range(j + 1):
            entry = where(dropped, 0.0, inverse[at(i, j)])
            norms[i] += entry * entry
    for j in range(k):
        norms[j] = sqrt(norms[j])


def cholesky(gram: Reals, columns: int, triangle: Reals, reciprocals: Reals) -> Real:
    """The triangle of the data whose cross products are `gram`, except for its last diagonal entry (zero).

    Returns the least share of a column's square that the earlier columns leave: small, or zero, when the
    squaring has lost too much. `reciprocals` is scratch.
    """
    least = real(1.0)
    for j in range(columns):
        left = gram[at(j, j)]
        for i in range(j):
            entry = gram[at(i, j)]
            for m in range(i):
                entry -= triangle[at(m, i)] * triangle[at(m, j)]
            entry *= reciprocals[i]
            triangle[at(i, j)] = entry
            left -= entry * entry
        if j < columns - 1:
            share = left / gram[at(j, j)]
            least = where(share > 0.0, where(share < least, share, least), 0.0)
            triangle[at(j, j)] = sqrt(left)
            reciprocals[j] = 1.0 / triangle[at(j, j)]
        else:
            triangle[at(j, j)] = real(0.0)
    return least
