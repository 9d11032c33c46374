"""Classifies the parameters of a fit whose cost has stopped falling although its Gauss-Newton step is still long.

The Jacobian is then nearly singular, for one of three reasons:

| Evidence for a poorly determined parameter | Meaning | Status |
|---|---|---|
| It grows toward an infinite bound | The infimum is a limit | DIVERGED |
| It does not, but its column has collapsed | The model is flat in it | RANK_DEFICIENT |
| Neither | A minimum where J is singular, such as s = 0 in exp(-(s t)²) | OK |
"""

from .. import record
from ..arithmetic import larger
from ..compiler import inline
from ..primitives import INF, Mask, Real, any_lane, real, sqrt, tail, where
from ..qr import at
from ..triangle import invert, row_norms
from .state import KINK_COST, LAST_BARRIER, Fit, Problem, Work
from .stopping import get_drift, noise_variance
from .sweep import SIZE

LOOSE, SATURATED = 1.0, 2.0

_COLLAPSE = 30.0  # the factor by which a column norm must have fallen, or an error must exceed its best value
_CANCELLATION = 10.0  # the factor by which a term must exceed the model's value
_MIN_DRIFT = 1e-3  # relative change over a window, below which a parameter is at rest
_RIDGE = 1e3  # the factor by which a standard error must exceed its estimate
_PIVOT_FALL = 1.5  # over the last barrier stage; the pivot of a logarithmic parameter falls by 2.3


@inline
def is_unbounded_outward(problem: Problem, value: Real, j: int) -> Mask:
    return abs(where(value > 0.0, problem.high[j], problem.low[j])) == INF


@inline
def has_escaped(problem: Problem, fit: Fit, norm: Real, j: int) -> Mask:
    """Return whether parameter `j`, whose column has this `norm`, has grown until it saturates or cancels."""
    value = fit.params[j]
    saturates = _COLLAPSE * norm < fit.peaks[j]
    cancels = abs(value) * norm > _CANCELLATION * sqrt(fit.current[SIZE])
    return is_unbounded_outward(problem, value, j) & (saturates & (abs(value) > abs(fit.start[j])) | cancels)


@inline
def has_left_start(problem: Problem, fit: Fit, norm: Real, j: int) -> Mask:
    """Return whether parameter `j` can be part of a divergence: it has escaped, or has nearly reached zero."""
    is_open = (problem.low[j] == -INF) | (problem.high[j] == INF)
    return has_escaped(problem, fit, norm, j) | is_open & (_COLLAPSE * abs(fit.params[j]) < abs(fit.start[j]))


def classify_parameters(problem: Problem, fit: Fit, is_final: Mask, work: Work) -> tuple[Mask, Mask, Mask]:
    """Return (diverges, is_flat, is_singular). A fit that `is_final` is classified by where it is now.

    Writes 1 to `work.spare` for each diverging parameter, and LOOSE or SATURATED to `work.row` for each that the
    data hardly determine.
    Overwrites `work.inverse`.
    """
    k, errors = problem.k, work.spare
    invert(work.reduced, k, work.inverse)
    row_norms(work.inverse, k, errors)
    sigma, diverges, is_flat = sqrt(noise_variance(k, fit)), is_final & ~is_final, is_final & ~is_final
    is_singular = has_doubled = diverges
    for j in range(k):
        value, drift, norm = fit.params[j], get_drift(fit, j), work.norms[j]
        is_loose = (sigma * errors[j] > abs(value)) & (errors[j] * fit.peaks[j] > _COLLAPSE)
        is_loose |= (sigma * errors[j] > 1e3 * abs(value)) & (abs(drift) > 0.01) & (fit.values[LAST_BARRIER] == 0.0)
        is_loose &= (value > problem.low[j]) & (value < problem.high[j])
        is_steady = (drift * fit.drift[j] > 0.0) & (abs(drift) > larger(0.5 * abs(fit.drift[j]), real(_MIN_DRIFT)))
        grows = is_steady & (drift * value > 0.0) & (value * fit.anchor[j] > 0.0) & (abs(fit.drift[j]) < 1.0)
        grows &= is_unbounded_outward(problem, value, j) & (abs(value) > abs(fit.start[j]))
        diverges |= is_loose & (grows | is_final & has_escaped(problem, fit, norm, j))
        is_outward = is_unbounded_outward(problem, value, j) & (drift * value > 0.0) & (abs(drift) > 10.0 * _MIN_DRIFT)
        has_doubled |= is_loose & is_outward & (abs(value) > 2.0 * abs(fit.start[j]))
        is_open = (problem.low[j] == -INF) | (problem.high[j] == INF)
        moves = is_open & (abs(drift) > 10.0 * _MIN_DRIFT) | grows | has_left_start(problem, fit, norm, j)
        errors[j] = where(is_loose & moves & (work.reduced[at(j, j)] > 0.0), 1.0, 0.0)
        # Near a zero of an even parameter the column is proportional to it. On a plateau it falls far faster.
        is_saturated = is_loose & (_COLLAPSE * norm < fit.peaks[j])
        is_saturated &= _COLLAPSE * norm * abs(fit.start[j]) < fit.peaks[j] * abs(value)
        work.row[j] = where(is_saturated, SATURATED, where(is_loose, LOOSE, 0.0))
        is_flat, is_singular = is_flat | is_saturated & (is_steady | is_final), is_singular | is_loose
    diverges |= is_flat & has_doubled  # as a slope does, while the midpoint of a step ceases to matter
    return diverges, is_flat & ~diverges, is_singular


@inline
def classify_ridge(problem: Problem, fit: Fit, status: Real, work: Work) -> Real:
    """Return the status, no longer OK if the gradient vanished only because the fit is far out on a flat ridge.

    A sigmoid that has become a step is such a fit. The record must hold the standard errors for a variance of 1.
    """
    k, sigma = problem.k, sqrt(noise_variance(problem.k, fit))
    errors, marks = tail(fit.result, record.PARAMS + k), tail(fit.result, record.PARAMS + 2 * k)
    has_converged = (status == record.OK) & (fit.values[LAST_BARRIER] == 0.0)
    for j in range(k):
        value, start = abs(fit.params[j]), abs(fit.start[j])
        is_flat = has_converged & (sigma * errors[j] > _RIDGE * value) & (errors[j] * fit.peaks[j] > 10.0 * _RIDGE)
        if any_lane(is_flat & (problem.is_linear[j] == 0.0)):
            is_flat &= (
                (_COLLAPSE * value > start) & (fit.params[j] > problem.low[j]) & (fit.params[j] < problem.high[j])
            )
            diverges = is_flat & (value > 2.0 * start) & is_unbounded_outward(problem, fit.params[j], j)
            diverges &= (fit.values[KINK_COST] == 0.0) | (3.0 * work.norms[j] < fit.peaks[j])
            is_flat &= (fit.values[KINK_COST] == 0.0) | diverges  # else it is a minimum with a singular J
            marks[j], errors[j] = where(diverges, record.DIVERGING, marks[j]), where(is_flat, 0.0, errors[j])
            status = where(is_flat & (status == record.OK), record.RANK_DEFICIENT, status)
            status = where(diverges, record.DIVERGED, status)
    return status


def mark_unbounded_likelihood(problem: Problem, fit: Fit, converged: Mask, work: Work) -> Mask:
    """Return which fits to counts reach a mean of zero only in a limit, and mark their diverging parameters.

    The barrier stops such a fit at a finite point. The curvature there falls with the barrier's height, whereas it
    rises for a mean that reaches zero at finite parameters.
    """
    k, is_softer, diverges = problem.k, converged & ~converged, converged & ~converged
    marks = tail(fit.result, record.PARAMS + 2 * k)
    edge_effect = 2.0 * sqrt(fit.values[LAST_BARRIER] * fit.result[record.N_OBS])  # at most, of a background near 0
    for j in range(k):
        is_softer |= converged & (_PIVOT_FALL * work.reduced[at(j, j)] < fit.pivots[j])
    for j in range(k):
        growth = fit.params[j] / fit.staged[j]
        grows = is_softer & (growth > 1.0 + _MIN_DRIFT)
        grows &= is_unbounded_outward(problem, fit.params[j], j)
        size, start = abs(fit.params[j]), abs(fit.start[j])
        grows &= (size > start) & (start > 0.0) | (size * work.norms[j] > edge_effect)
        marks[j] = where(grows, record.DIVERGING, marks[j])
        diverges |= grows
    return diverges
