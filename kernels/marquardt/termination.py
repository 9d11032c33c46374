"""What to make of a fit that has converged, can go no further, or has levelled off.

| It has | and | so it |
|---|---|---|
| got anywhere | its barrier is still high | goes on under a lower one |
| converged | | is OK |
| levelled off, or is blocked | a parameter diverges or is on a plateau | has DIVERGED or is RANK_DEFICIENT |
| been blocked | the slope reverses within a tiny step: a kink | slides along it, and is OK once that gains nothing |
| been blocked | no kink | has STALLED, unless the minimum is very near |
"""

from .. import record
from ..arithmetic import copy_where, is_finite, larger
from ..compiler import inline
from ..primitives import INF, Mask, Real, any_lane, real, tail, where
from ..qr import at
from .divergence import SATURATED, classify_parameters, mark_unbounded_likelihood
from .losses import BARRIER, STIFFNESS
from .state import (
    ANCHOR_COST,
    ANCHOR_STEP,
    GAIN,
    KINK_COST,
    LAST_BARRIER,
    LAST_GAIN,
    PHASE,
    RADIUS,
    STARTING,
    STEPS,
    WITHIN_REACH,
    Fit,
    Problem,
    Work,
)
from .step import descent
from .stopping import (
    LATE_STEPS,
    WINDOW,
    cost_noise,
    has_converged,
    has_levelled_off,
    is_close,
    is_frozen,
    is_step_negligible,
    noise_variance,
    set_checkpoint,
)
from .sweep import COST, MATRIX, SCATTER

_BARRIER_FALL = 0.03  # from one stage to the next
_BARRIER_GAIN = 0.1  # as a share of its height: the gain at which a stage ends
BLUR = 0.1  # in noise variances: the gain that a differenced model's own inaccuracy may hide


@inline
def check_termination(problem: Problem, fit: Fit, work: Work, moving: Mask, blocked: Mask) -> Mask:
    """Set the status of the `moving` fits that are finished. Returns those that must be linearised again first.

    A `blocked` fit's last trial was tiny, and rejected all the same.
    """
    values, status, barrier = fit.values, fit.result[record.STATUS], fit.loss_settings[BARRIER]
    converged = moving & has_converged(problem, fit, work.step)
    due = moving & (values[STEPS] >= values[ANCHOR_STEP] + WINDOW)
    is_high = moving & (barrier > values[LAST_BARRIER])
    again = moving & ~moving
    if any_lane(due | blocked | is_high | moving & (values[KINK_COST] > 0.0)):
        levelled = due & has_levelled_off(problem.k, fit)
        blocked |= due & is_frozen(problem.k, fit)
        again = is_high & (converged | blocked | levelled | (values[GAIN] <= _BARRIER_GAIN * barrier))
        status, resumes = _resolve_status(problem, fit, work, converged & ~again, blocked & ~again, levelled & ~again)
        set_checkpoint(problem.k, fit, due & (status == record.RUNNING))
        _lower_barrier(problem.k, fit, again, work)
        again |= resumes
        _start_afresh(problem.k, fit, again)
    else:
        status = where(converged, record.OK, status)
    has_barrier = moving & (status == record.OK) & (values[LAST_BARRIER] > 0.0)
    if any_lane(has_barrier):
        status = where(mark_unbounded_likelihood(problem, fit, has_barrier, work), record.DIVERGED, status)
    is_out_of_steps = moving & (status == record.RUNNING) & (values[STEPS] >= problem.rules.max_steps)
    fit.result[record.STATUS] = where(is_out_of_steps, record.MAX_ITER, status)
    return again & ~is_out_of_steps


def _resolve_status(
    problem: Problem, fit: Fit, work: Work, converged: Mask, blocked: Mask, levelled: Mask
) -> tuple[Real, Mask]:
    """The statuses, and the fits that begin or leave a slide."""
    values, cost, blur = fit.values, fit.current[COST], cost_noise(fit)
    sliding, near = values[KINK_COST] > 0.0, is_close(fit, blur)
    crawls = levelled & near & (values[ANCHOR_COST] - cost <= 1e-3 * values[GAIN] + blur)
    at_rest = converged | crawls | blocked & (near | sliding | is_step_negligible(problem, fit, work))
    resumes = at_rest & sliding & (values[KINK_COST] - cost > 1e-9 * fit.current[SCATTER] + blur)
    status = where(at_rest & ~resumes, record.OK, fit.result[record.STATUS])
    values[KINK_COST] = where(resumes, 0.0, values[KINK_COST])
    blocked &= ~at_rest
    suspect = (levelled | blocked) & ~at_rest
    if not any_lane(suspect):
        return status, resumes
    k, is_final = problem.k, blocked | (values[STEPS] >= LATE_STEPS)
    diverges, is_flat, is_singular = classify_parameters(problem, fit, is_final, work)
    diverges, is_flat = diverges & suspect, is_flat & suspect
    copy_where(diverges, work.spare, tail(fit.result, record.PARAMS + 2 * k), k)
    blocked &= ~diverges & ~is_flat
    if any_lane(blocked):
        slides = _find_kink(problem, fit, work, blocked)
        is_blurred = (values[GAIN] <= BLUR * noise_variance(k, fit)) & (problem.rules.differenced > 0.0)
        failure = where(is_singular, record.RANK_DEFICIENT, where(is_blurred, record.OK, record.STALLED))
        status = where(blocked & ~slides, failure, status)
        values[KINK_COST], resumes = where(slides, cost, values[KINK_COST]), resumes | slides
    status = where(diverges, record.DIVERGED, where(is_flat, record.RANK_DEFICIENT, status))
    for j in range(k):
        is_undetermined = suspect & (status == record.RANK_DEFICIENT) & (work.row[j] >= where(is_flat, SATURATED, 1.0))
        fit.silenced[j] = where(is_undetermined, 1.0, fit.silenced[j])
    return status, resumes


def _find_kink(problem: Problem, fit: Fit, work: Work, blocked: Mask) -> Mask:
    """Whether the cost turned upward, without a jump, on the way to the rejected trial. The change in its gradient
    is then normal to the kink."""
    k, slope_beyond = problem.k, real(0.0)
    for j in range(k):
        beyond = descent(tail(work.candidate, MATRIX), k, j)
        slope_beyond += beyond * (fit.trial[j] - fit.params[j])
        fit.normal[j] = where(blocked, beyond - descent(tail(fit.current, MATRIX), k, j), fit.normal[j])
    rise = work.candidate[COST] - fit.current[COST]
    is_continuous = rise <= 2.0 * (fit.values[WITHIN_REACH] - 2.0 * slope_beyond) + cost_noise(fit)
    return blocked & is_finite(rise) & (slope_beyond < 0.0) & is_continuous & (problem.rules.first_radius < INF)


@inline
def _lower_barrier(k: int, fit: Fit, lowers: Mask, work: Work) -> None:
    """The weights change with it, and so the norms of J and the cost."""
    height = fit.loss_settings[BARRIER]
    fit.loss_settings[STIFFNESS] = where(lowers, height, fit.loss_settings[STIFFNESS])
    fit.loss_settings[BARRIER] = where(lowers, larger(_BARRIER_FALL * height, fit.values[LAST_BARRIER]), height)
    forget_scales(k, fit, lowers)
    for j in range(k):
        fit.pivots[j] = where(lowers, work.reduced[at(j, j)], fit.pivots[j])
        fit.staged[j] = where(lowers, fit.params[j], fit.staged[j])


@inline
def forget_scales(k: int, fit: Fit, forgets: Mask) -> None:
    fit.values[RADIUS] = where(forgets, 0.0, fit.values[RADIUS])
    for j in range(k):
        fit.peaks[j] = where(forgets, 0.0, fit.peaks[j])


@inline
def _start_afresh(k: int, fit: Fit, again: Mask) -> None:
    values = fit.values
    copy_where(again, fit.params, fit.trial, k)
    values[PHASE], values[RADIUS] = where(again, STARTING, values[PHASE]), where(again, 0.0, values[RADIUS])
    values[LAST_GAIN] = where(again, INF, values[LAST_GAIN])
