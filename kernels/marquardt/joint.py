"""A curve's part in a joint problem, whose last parameters are shared with other curves.

With the columns of [J r] in the order own, shared, residual, the trailing block of a curve's triangle is all that it
says about the shared ones. Such blocks merge as any triangles do. The merged block, put back under a curve's own
rows, gives a triangle whose inverse holds that curve's part of the joint covariance.
"""

from .. import record
from ..arithmetic import copy, is_finite, sum_of_squares
from ..compiler import inline
from ..least_squares import rank_tolerance
from ..primitives import NAN, Mask, Real, Reals, any_lane, real, sqrt, tail, where
from ..qr import at, triangle_size
from ..triangle import column_norms, drop_column, invert_independent, row_norms
from .closing import has_minimum
from .state import Work, record_size
from .sweep import MATRIX, SCATTER
from .sweep import SIZE as MODEL_SIZE

# A contribution is these sums over curves, then the triangle of the shared columns and the residual.
CURVES, N_OBS, OWN_RANK, COST_SUM, SCATTER_SUM, RSS_SUM, TSS_SUM, SIZE_SUM, DOUBTFUL, PSI_TOTALS = range(10)
SUMS_OF_SET = PSI_TOTALS + 3

# What a set tells its curves is these, then the record of its shared parameters, then their triangle.
SIGMA, TOLERANCE, SET_RECORD = range(3)


def drop_own(own: int, k: int, held: Reals, linearization: Reals, work: Work) -> None:
    """Take from the triangle each own column that is `held`, or that `work.inverse` has dropped."""
    for j in range(own):
        leaves = (work.inverse[at(j, j)] == 0.0) | (held[j] > 0.0)
        if any_lane(leaves):
            drop_column(tail(linearization, MATRIX), j, k + 1, leaves, work.row)


def regress_shared(own: int, k: int, tolerance: Real, triangle: Reals, slopes: Reals, work: Work) -> None:
    """Write each shared column's coefficients on the own ones, (shared, own), which say how those follow it.

    What they leave of it becomes zero where it is only rounding.
    """
    column_norms(triangle, k, work.norms)
    for j in range(own, k):
        column, slope, cancelled = tail(triangle, at(0, j)), tail(slopes, (j - own) * own), work.norms[j]
        copy(column, slope, own)
        for m in range(own - 1, -1, -1):
            slope[m] = where(triangle[at(m, m)] > 0.0, slope[m] / triangle[at(m, m)], 0.0)
            cancelled += abs(slope[m]) * work.norms[m]
            for i in range(m):
                slope[i] -= triangle[at(i, m)] * slope[m]
        is_real = sqrt(sum_of_squares(tail(column, own), j + 1 - own)) > tolerance * cancelled
        for i in range(own, j + 1):
            column[i] = where(is_real, column[i], 0.0)


@inline
def is_filler(tss: Real, n: Real, own: int, counts: bool) -> Mask:
    """A constant curve is a mask or a fill value, which would claim to have no noise. Counts may well be all zero."""
    return (tss == 0.0) & (n > own + 2.0) & (not counts)


def contribute(
    own: int, k: int, jacobian_error: float, counts: bool, result: Reals, linearization: Reals, out: Reals, work: Work
) -> None:
    """Write a curve's contribution, which is zero if it stays out, and then the slopes of `regress_shared`."""
    triangle, is_in, shared = tail(linearization, MATRIX), is_finite(result[record.COST]), k - own
    is_in &= ~is_filler(result[record.TSS], result[record.N_OBS], own, counts)
    slopes = tail(out, SUMS_OF_SET + triangle_size(shared + 1))
    regress_shared(own, k, rank_tolerance(result[record.N_OBS]) + jacobian_error, triangle, slopes, work)
    out[CURVES], out[N_OBS], out[OWN_RANK] = real(1.0), result[record.N_OBS], result[record.RANK]
    out[COST_SUM], out[RSS_SUM], out[TSS_SUM] = result[record.COST], result[record.RSS], result[record.TSS]
    out[SIZE_SUM], out[SCATTER_SUM] = linearization[MODEL_SIZE], linearization[SCATTER]
    out[DOUBTFUL] = where(result[record.DOUBT] + result[record.STATUS] > 0.0, 1.0, 0.0)
    for i in range(PSI_TOTALS, SUMS_OF_SET):
        out[i] = real(0.0)
    for j in range(shared + 1):
        copy(tail(triangle, at(own, own + j)), tail(out, SUMS_OF_SET + at(0, j)), j + 1)
    for i in range(SUMS_OF_SET + triangle_size(shared + 1)):
        out[i] = where(is_in, out[i], 0.0)


@inline
def _joint_status(status: Real, of_set: Real, is_in: Mask) -> Real:
    """The set's trouble is each curve's, unless that has worse of its own."""
    is_worse = (status == record.OK) | has_minimum(status) & ~has_minimum(of_set) | (of_set == record.TOO_FEW_POINTS)
    is_worse |= (status == record.RANK_DEFICIENT) & (of_set == record.DIVERGED)
    return where(is_in & is_worse, of_set, status)


def conclude(own: int, k: int, verdict: Reals, result: Reals, triangle: Reals, work: Work) -> None:
    """Give a curve's record the errors of the joint problem, and leave its part of the inverse in `work.inverse`."""
    shared, of_set, is_in = k - own, tail(verdict, SET_RECORD), is_finite(result[record.COST])
    params, stderr, marks = (
        tail(result, record.PARAMS),
        tail(result, record.PARAMS + k),
        tail(result, record.PARAMS + 2 * k),
    )
    for j in range(shared):
        copy(tail(of_set, record_size(shared) + at(0, j)), tail(triangle, at(own, own + j)), j + 1)
        stderr[own + j] = where(is_in, of_set[record.PARAMS + shared + j], NAN)
        marks[own + j] = where(is_in, of_set[record.PARAMS + 2 * shared + j], record.UNMARKED)
    column_norms(triangle, k, work.norms)
    invert_independent(triangle, k, work.norms, verdict[TOLERANCE], work.inverse, work.tangled, work.row)
    row_norms(work.inverse, k, work.row)
    status, has_estimate = of_set[record.STATUS], of_set[record.STATUS] != record.TOO_FEW_POINTS
    for j in range(k):
        is_known = (stderr[j] == stderr[j]) & (work.tangled[j] == 0.0) & (work.row[j] > 0.0) & has_minimum(status)
        stderr[j], params[j] = where(is_known, work.row[j] * verdict[SIGMA], NAN), where(has_estimate, params[j], NAN)
    result[record.STATUS] = _joint_status(result[record.STATUS], status, is_in)
    result[record.RANK] += where(is_in, of_set[record.RANK], 0.0)
    result[record.N_ITER] = where(is_in, of_set[record.N_ITER], 0.0)
