"""A curve: what is known of its data before fitting, and its linearisation at given parameters.

A target that spreads a curve over lanes, or reads it in its own way, replaces the small functions that come first.
"""

from typing import Any, NamedTuple

from .. import record
from ..arithmetic import copy, copy_where, fill, is_finite, larger
from ..compiler import inline
from ..primitives import EPS, NAN, TINY, Mask, Real, Reals, any_lane, log, real, sqrt, tail, where
from ..qr import BLOCK_ROWS, absorb_narrow, at, triangle_size
from ..slots import declare_slots
from ..triangle import cholesky
from ..workspace import portable
from .state import PHASE, PROJECTING, Fit, Problem, Work
from .sweep import COST, INDEPENDENCE, MATRIX, fill_block, sum_products


@portable
class Curve(NamedTuple):
    points: Any  # as the target's `read_point` takes them
    n: int
    constants: Reals  # of the model
    is_even: bool  # whether every point has the weight 1
    access: Any  # whatever else the target needs to reach the points and the model


# A summary of y. JUMPS is the sum of the squared, weighted second differences, and ABSOLUTE_JUMPS that of their sizes.
COUNT, WEIGHT, MEAN, TSS, JUMPS, ABSOLUTE_JUMPS, LOG_ROOTS, NEGATIVES, ZEROS, SUMMARY = range(10)


@inline
def prepare_curve(curve: Curve, params: Reals) -> None:
    """Whatever must come before the next two functions are called at other parameters."""


@inline
def cross_products(curve: Curve, params: Reals, loss_settings: Reals, out: Reals, size: int) -> None:
    sum_products(curve.points, curve.n, False, params, curve.constants, loss_settings, out)


@inline
def jacobian_rows(curve: Curve, first: int, last: int, params: Reals, loss_settings: Reals, block: Reals) -> None:
    fill_block(curve.points, first, last, params, curve.constants, loss_settings, block)


@inline
def join_triangles(curve: Curve, triangle: Reals, columns: int, work: Work) -> None:
    """Merge the parts of a curve that was spread over lanes. It may overwrite `work.damped`, `reduced` and `block`."""


@inline
def join_sum(curve: Curve, value: Real) -> Real:
    return value


@inline
def join_max(curve: Curve, value: Real) -> Real:
    return value


@inline
def read_response(curve: Curve, i: int) -> tuple[Real, Real]:
    """y and the root of its weight, from points that have one feature."""
    return curve.points[3 * i], curve.points[3 * i + 1]


@inline
def root_of_weight(y: Real, weight: Real, weighted: bool) -> Real:
    """Zero for a missing point."""
    return where((y == y) & (weight > 0.0), sqrt(weight) if weighted else weight, 0.0)


def summarize(curve: Curve, weighted: bool, counts: bool, summary: Reals) -> None:
    used_points = weight_sum = y_sum = log_roots = negatives = zeros = real(0.0)
    for i in range(curve.n):
        y, root_weight = read_response(curve, i)
        used = root_weight > 0.0
        used_points += where(used, 1.0, 0.0)
        weight_sum += root_weight * root_weight
        y_sum += where(used, root_weight * root_weight * y, 0.0)
        if weighted:
            log_roots += log(where(used, root_weight, 1.0))
        if counts:
            negatives += where(used & (y < 0.0), 1.0, 0.0)
            zeros += where(used & (y == 0.0), 1.0, 0.0)
    weight_sum = join_sum(curve, weight_sum)
    mean, tss, jumps, absolute_jumps = join_sum(curve, y_sum) / weight_sum, real(0.0), real(0.0), real(0.0)
    last, extrapolated = real(NAN), real(NAN)
    for i in range(curve.n):
        y, root_weight = read_response(curve, i)
        used, jump = root_weight > 0.0, abs(y - extrapolated) * root_weight
        deviation, jump = where(used, (y - mean) * root_weight, 0.0), larger(jump, real(0.0))
        tss, jumps, absolute_jumps = tss + deviation * deviation, jumps + jump * jump, absolute_jumps + jump
        last, extrapolated = where(used, y, last), where(used, y + (y - last), extrapolated)
    summary[COUNT], summary[WEIGHT], summary[MEAN] = join_sum(curve, used_points), weight_sum, mean
    summary[TSS], summary[JUMPS] = join_sum(curve, tss), join_sum(curve, jumps)
    summary[ABSOLUTE_JUMPS], summary[LOG_ROOTS] = join_sum(curve, absolute_jumps), join_sum(curve, log_roots)
    summary[NEGATIVES], summary[ZEROS] = join_sum(curve, negatives), join_sum(curve, zeros)


@inline
def start_record(summary: Reals, unknowns: Real, result: Reals) -> Real:
    """Returns the weighted sum of y squared."""
    used_points, tss = summary[COUNT], summary[TSS]
    squares = tss + summary[WEIGHT] * summary[MEAN] * summary[MEAN]
    status = where((used_points < unknowns) | (used_points == 0.0), record.TOO_FEW_POINTS, record.RUNNING)
    spoilt = (used_points > 0.0) & ~is_finite(squares) | (summary[NEGATIVES] > 0.0)
    spoilt |= (abs(summary[MEAN]) > 0.0) & (EPS * squares < TINY)  # the residuals would be too small to square
    result[record.STATUS], result[record.N_OBS] = where(spoilt, record.NONFINITE, status), used_points
    result[record.TSS] = where(tss > EPS * EPS * used_points * squares, tss, 0.0)  # else only the mean's rounding
    result[record.LOG_WEIGHT] = 2.0 * summary[LOG_ROOTS]
    return squares


@inline
def factor_products(products: Reals, k: int, out: Reals, reciprocals: Reals) -> Mask:
    """Write the linearisation that has these cross products. Its cost is NaN if the model or J is not finite.

    Cholesky is twice as fast as QR. Returns where it lost over a third of the digits, so that a QR must replace it.
    """
    copy(products, out, MATRIX)
    trace = products[COST]
    for j in range(k):
        trace += products[MATRIX + at(j, j)]
    out[COST] = where(is_finite(trace), products[COST], NAN)
    out[INDEPENDENCE] = least = cholesky(tail(products, MATRIX), k + 1, tail(out, MATRIX), reciprocals)
    return least * least * least < EPS


@inline
def _hide_nonlinear(problem: Problem, projecting: Mask, products: Reals) -> None:
    """Make each such column a unit one, at right angles to the rest. It is seldom the others that need a QR."""
    for j in range(problem.k):
        if not any_lane(problem.is_linear[j] > 0.0):
            for i in range(problem.k + 1):
                place = MATRIX + at(min(i, j), max(i, j))
                products[place] = where(projecting, 1.0 if i == j else 0.0, products[place])


@inline
def linearize(curve: Curve, problem: Problem, fit: Fit, cost_limit: Real, work: Work) -> None:
    """Write `work.candidate`, at the fit's trial. A point that costs more than `cost_limit` is not worth a QR."""
    k, size, projecting = problem.k, triangle_size(problem.k + 1), fit.values[PHASE] == PROJECTING
    prepare_curve(curve, fit.trial)
    cross_products(curve, fit.trial, fit.loss_settings, work.products, MATRIX + size)
    if any_lane(projecting):
        _hide_nonlinear(problem, projecting, work.products)
    needs_qr = factor_products(work.products, k, work.candidate, work.row) & (work.candidate[COST] <= cost_limit)
    if any_lane(needs_qr):
        triangulate(curve, k, fit.trial, fit.loss_settings, work.products, work)
        copy_where(needs_qr, work.products, tail(work.candidate, MATRIX), size)


def triangulate(curve: Curve, k: int, params: Reals, loss_settings: Reals, triangle: Reals, work: Work) -> None:
    """The triangle of [J r], by Householder reflections."""
    fill(triangle, triangle_size(k + 1), real(0.0))
    for first in range(0, curve.n, BLOCK_ROWS):
        last = min(first + BLOCK_ROWS, curve.n)
        jacobian_rows(curve, first, last, params, loss_settings, work.block)
        absorb_narrow(triangle, work.block, last - first, k + 1)
    join_triangles(curve, triangle, k + 1, work)


declare_slots(globals(), "prepare_curve cross_products jacobian_rows join_triangles join_sum join_max read_response")
