"""The iteration, turned inside out: `advance` takes the model's linearisation at `fit.trial`, and names the next.

So whoever calls it decides how a model is evaluated, and may stop between any two evaluations:

    begin(...)
    while fit.values[PHASE] != DONE:
        linearize(curve, problem, fit, cost_limit(...), work)
        advance(...)
    report(...)
"""

from .. import record
from ..arithmetic import copy, copy_where, fill, is_finite, larger, scaled_norm, smaller, sum_of_squares
from ..compiler import inline
from ..least_squares import rank_tolerance
from ..primitives import EPS, INF, Mask, Real, Reals, any_lane, real, sqrt, tail, where
from ..qr import at, triangle_size
from ..triangle import back_substitute, column_norms, drop_column, invert_independent
from .analysis import assign_roles, count_determined, gauss_newton_step
from .closing import ask_next_question, take_answer
from .curve import ABSOLUTE_JUMPS, COUNT, JUMPS, MEAN, ZEROS, start_record
from .losses import BARRIER, LIFT, SCALE, STIFFNESS
from .state import (
    ANCHOR_COST,
    ANCHOR_STEP,
    BEST_RANK,
    DAMPING,
    DONE,
    GAIN,
    LAST_BARRIER,
    LAST_COST,
    LAST_GAIN,
    LENGTH,
    NOISE,
    NOISE_FLOOR,
    PHASE,
    PREDICTED,
    PROBING,
    PROJECTING,
    RADIUS,
    REACHES_BOUND,
    ROBUST_ROUGHNESS,
    ROUGHNESS,
    SQUARES,
    STARTING,
    STEPPING,
    STEPS,
    VALUES,
    WITHIN_REACH,
    Fit,
    Problem,
    Work,
)
from .step import RADIUS_SLACK, clip, count_unknowns, damp, keep_within, limit_step, predicted_gain
from .stopping import cost_noise, noise_variance
from .sweep import COST, MATRIX, SCATTER, SIZE
from .termination import check_termination, forget_scales

_HALF_PI = 1.5707963267948966  # the variance of normal noise, over the square of its mean size
_SLOW = 20  # steps
_SLOW_PROGRESS = 0.2  # the fraction of the cost below which a reduction shows that the fit is nearly converged
_MAX_STRETCH = 30.0  # of a step's effect at its end, over that at its beginning
_MAX_COLLAPSE = 1e3  # of a column's norm in one step


def begin(problem: Problem, fit: Fit, summary: Reals, loss_scale: Real, idle: Mask) -> None:
    """Start a fit from `fit.trial`, given the summary of its data. An `idle` lane is done at once."""
    k, values, unknowns = problem.k, fit.values, count_unknowns(problem)
    fill(values, VALUES, real(0.0))
    fill(fit.current, MATRIX + triangle_size(k + 1), real(0.0))
    has_start = idle | ~idle
    for j in range(k):
        fit.params[j] = fit.trial[j] = fit.anchor[j] = fit.start[j] = clip(fit.trial[j], problem, j)
        has_start &= (problem.low[j] <= fit.params[j]) & (fit.params[j] <= problem.high[j])  # false for any NaN
        fit.peaks[j] = fit.drift[j] = fit.normal[j] = fit.pivots[j] = fit.staged[j] = fit.silenced[j] = real(0.0)
        fit.result[record.PARAMS + 2 * k + j] = real(record.UNMARKED)
    values[SQUARES], values[LAST_GAIN] = start_record(summary, unknowns, fit.result), real(INF)
    # A second difference has six times the variance of the noise.
    differences, status = summary[COUNT] - 2.0, fit.result[record.STATUS]
    values[ROUGHNESS], mean_size = summary[JUMPS] / (6.0 * differences), summary[ABSOLUTE_JUMPS] / differences
    values[ROBUST_ROUGHNESS], values[LAST_COST] = (_HALF_PI / 6.0) * mean_size * mean_size, real(INF)
    status = where(~has_start & (status == record.RUNNING), record.BAD_START, status)
    fit.result[record.STATUS] = where(idle, record.TOO_FEW_POINTS, status)
    first_phase = where(real(problem.rules.project_after) < 0.0, PROJECTING, STARTING)
    values[PHASE] = where(fit.result[record.STATUS] == record.RUNNING, first_phase, DONE)
    # Only a point with no counts lets the mean reach zero. Data in other units than counts scale the barrier.
    unit = where(summary[ZEROS] > 0.0, where(summary[MEAN] > 0.0, smaller(summary[MEAN], real(1.0)), 1.0), 0.0)
    fit.loss_settings[SCALE], fit.loss_settings[LIFT] = loss_scale, real(0.0)
    values[LAST_BARRIER] = 0.3 * sqrt(EPS) * unit
    barrier = larger(problem.rules.first_barrier * unit, values[LAST_BARRIER])
    fit.loss_settings[BARRIER] = fit.loss_settings[STIFFNESS] = barrier
    values[PHASE] = where((values[PHASE] == PROJECTING) & (barrier > 0.0), STARTING, values[PHASE])


@inline
def cost_limit(problem: Problem, fit: Fit) -> Real:
    """The most that the trial may cost for its linearisation to be of any use."""
    phase, limit = fit.values[PHASE], fit.current[COST] + cost_noise(fit)
    is_judged = (phase == STEPPING) & (problem.rules.first_radius < INF)
    return where(phase == DONE, -1.0, where(is_judged, limit, INF))


def advance(problem: Problem, fit: Fit, work: Work) -> None:
    """Use `work.candidate` as the fit's phase asks, then set the next phase and trial."""
    phase = fit.values[PHASE]
    moving, projecting, closing = phase <= STEPPING, phase == PROJECTING, (phase >= PROBING) & (phase < DONE)
    if any_lane(projecting):
        _project(problem, fit, work, projecting)
        # Fits that project take turns at that and at stepping. One evaluation later, these are in step with the rest.
        moving &= ~_projects(problem, fit)
    if any_lane(closing):
        take_answer(problem, fit, work)
    if any_lane(moving):
        blocked = _accept_or_reject(problem, fit, work, moving)
        _analyse(problem, fit, work)
        moving &= fit.result[record.STATUS] == record.RUNNING
        again = check_termination(problem, fit, work, moving, blocked)
        steps = moving & ~again & (fit.result[record.STATUS] == record.RUNNING)
        if any_lane(steps):
            _propose(problem, fit, work, steps)
    finished = (fit.result[record.STATUS] != record.RUNNING) & (phase != DONE)
    if any_lane(finished):
        ask_next_question(problem, fit, work, finished)


@inline
def _projects(problem: Problem, fit: Fit) -> Mask:
    """A projection is a full step, which would overshoot a barrier however small the radius."""
    return (fit.values[STEPS] >= problem.rules.project_after) & (fit.values[LAST_BARRIER] == 0.0)


@inline
def _accept_or_reject(problem: Problem, fit: Fit, work: Work, moving: Mask) -> Mask:
    """Move to the trial if it is better, and adjust the radius. Returns the fits that no step can help."""
    values, k, cost, new_cost = fit.values, problem.k, fit.current[COST], work.candidate[COST]
    starting, stepping = moving & (values[PHASE] == STARTING), moving & (values[PHASE] == STEPPING)
    blur, undamped = cost_noise(fit), problem.rules.first_radius == INF
    ratio = where(values[PREDICTED] > 0.0, (cost - new_cost) / smaller(values[PREDICTED], cost), 0.0)
    on_trust = (new_cost <= cost + blur) & (values[GAIN] <= blur) | (new_cost < INF) & undamped
    on_trust |= (new_cost <= cost + blur) & (values[REACHES_BOUND] > 0.0) & (abs(values[PREDICTED]) <= blur)
    accepted = stepping & ((ratio > 1e-4) | on_trust)
    is_stretched, collapses = _check_columns(
        problem, fit, work, accepted & (values[GAIN] > 0.01 * cost) & (not undamped)
    )
    accepted &= ~is_stretched & ~collapses
    ratio = where(collapses, 0.0, where(is_stretched, 0.5, ratio))
    least_gain = blur + (1e-6 if problem.rules.differenced else 1e-10) * fit.current[SCATTER]
    is_tiny = ~(values[WITHIN_REACH] > where(values[GAIN] > 1e3 * values[WITHIN_REACH], least_gain, blur))
    radius = _next_radius(values[RADIUS], values[LENGTH], where(on_trust, 0.5, ratio))
    values[RADIUS] = where(stepping, where(accepted & undamped, INF, radius), values[RADIUS])
    values[STEPS] += where(stepping, 1.0, 0.0)
    values[LAST_GAIN] = where(accepted, values[GAIN], values[LAST_GAIN])
    values[LAST_COST] = where(accepted, cost, values[LAST_COST])
    copy_where(accepted, fit.trial, fit.params, k)
    copy_where(accepted | starting, work.candidate, fit.current, MATRIX + triangle_size(k + 1))
    if problem.rules.counts:  # a count where the mean is almost zero has a huge weight, which is best forgotten
        forget_scales(k, fit, accepted & (values[GAIN] > 100.0 * cost))
    if any_lane(starting):
        _take_start(fit, starting)
    # Plain Gauss-Newton shortens a step only to keep a mean of counts above zero.
    return stepping & ~accepted & (is_tiny | (values[RADIUS] > 0.0) & (undamped and not problem.rules.counts))


@inline
def _check_columns(problem: Problem, fit: Fit, work: Work, lowers_cost: Mask) -> tuple[Mask, Mask]:
    """Return (is_stretched, collapses): the steps that lower the cost only because of other parameters.

    A column that was tiny, or only rounding error, lets its parameter take a huge step, which is `stretched` when it
    is measured by the column at the trial. That column then sets the parameter's scale. A step that `collapses` a
    column has thrown its parameter onto a plateau.
    """
    k, is_stretched, collapses = problem.k, lowers_cost & ~lowers_cost, lowers_cost & ~lowers_cost
    if not any_lane(lowers_cost):
        return is_stretched, collapses
    for j in range(k):
        work.step[j] = fit.trial[j] - fit.params[j]
    limit = _MAX_STRETCH * scaled_norm(fit.peaks, work.step, k)
    for j in range(k):
        if not any_lane(problem.is_linear[j] > 0.0):
            square = sum_of_squares(tail(work.candidate, MATRIX + at(0, j)), j + 1)
            stretches = lowers_cost & (square * work.step[j] * work.step[j] > limit * limit)
            if any_lane(stretches):
                fit.peaks[j] = where(stretches, sqrt(square), fit.peaks[j])
            before = sum_of_squares(tail(fit.current, MATRIX + at(0, j)), j + 1)
            collapses |= lowers_cost & (_MAX_COLLAPSE * _MAX_COLLAPSE * square < before)
            is_stretched |= stretches
    return is_stretched, collapses & (fit.values[STEPS] < _SLOW)


@inline
def _take_start(fit: Fit, starting: Mask) -> None:
    values, cost = fit.values, fit.current[COST]
    fit.result[record.STATUS] = where(starting & ~is_finite(cost), record.BAD_START, fit.result[record.STATUS])
    takes_scale = starting & (values[SQUARES] == 0.0) & (values[NOISE_FLOOR] == 0.0)  # zeros have none of their own
    values[NOISE_FLOOR] = where(takes_scale, sqrt(fit.current[SIZE]), values[NOISE_FLOOR])
    values[ANCHOR_COST] = where(starting, cost, values[ANCHOR_COST])
    values[ANCHOR_STEP] = where(starting, values[STEPS], values[ANCHOR_STEP])
    fit.loss_settings[STIFFNESS] = where(starting, fit.loss_settings[BARRIER], fit.loss_settings[STIFFNESS])


@inline
def _next_radius(radius: Real, length: Real, ratio: Real) -> Real:
    shrunk = where(ratio > -1.0, 0.5, 0.25) * smaller(length, radius)
    return where(ratio > 0.75, larger(2.0 * length, radius), where(ratio > 0.25, radius, shrunk))


@inline
def _analyse(problem: Problem, fit: Fit, work: Work) -> None:
    """It changes nothing for a fit that has not moved."""
    values = fit.values
    values[NOISE] = assign_roles(problem, fit, work)
    values[GAIN] = gauss_newton_step(problem, fit, work)
    values[BEST_RANK] = larger(count_determined(problem.k, work.reduced), values[BEST_RANK])


@inline
def _propose(problem: Problem, fit: Fit, work: Work, steps: Mask) -> None:
    """Cut the Gauss-Newton step to the radius and the bounds, and make it the trial."""
    k, rules, values = problem.k, problem.rules, fit.values
    projects = steps & _projects(problem, fit)
    _choose_scale(problem, fit, projects, work)
    radius = values[RADIUS]
    is_new = steps & (radius == 0.0) | projects & (values[STEPS] == rules.project_after)
    is_new |= steps & (values[STEPS] == rules.relative_steps)
    if any_lane(is_new):
        radius = where(is_new, _first_radius(problem, fit, work.scale), radius)
    length, damping, predicted = scaled_norm(work.scale, work.step, k), real(0.0), values[GAIN]
    too_long = steps & (length > RADIUS_SLACK * radius)
    if any_lane(too_long):
        damping = damp(k, radius, where(is_new, 0.0, values[DAMPING] / radius), too_long, work)
        values[DAMPING] = where(too_long, damping * radius, values[DAMPING])
        length, predicted = scaled_norm(work.scale, work.step, k), where(too_long, predicted_gain(k, work), predicted)
    values[WITHIN_REACH], values[LENGTH] = (
        where(steps, predicted, values[WITHIN_REACH]),
        where(steps, length, values[LENGTH]),
    )
    is_cut = steps & ~steps
    if rules.bounded:
        is_cut = _step_within_bounds(problem, fit, damping, steps, work)
    else:
        for j in range(k):
            fit.trial[j] = where(steps, fit.params[j] + work.step[j], fit.trial[j])
    if any_lane(is_cut):
        predicted = where(is_cut, predicted_gain(k, work), predicted)
    values[RADIUS], values[PREDICTED] = radius, where(steps, predicted, values[PREDICTED])
    values[PHASE] = where(projects, PROJECTING, where(steps, STEPPING, values[PHASE]))


@inline
def _may_reach_bounds(problem: Problem, fit: Fit) -> Mask:
    cost = fit.current[COST]
    is_slow = smaller(fit.values[GAIN], fit.values[LAST_COST] - cost) <= _SLOW_PROGRESS * cost
    return is_slow | (problem.rules.first_radius == INF)


@inline
def _step_within_bounds(problem: Problem, fit: Fit, damping: Real, steps: Mask, work: Work) -> Mask:
    """Set the trial, and the step to it. Returns where the bounds changed the step."""
    may_reach, reaches = _may_reach_bounds(problem, fit), steps & ~steps
    is_cut = keep_within(problem, fit, damping, steps, may_reach, work)
    for j in range(problem.k):
        fit.trial[j] = where(steps, fit.params[j] + work.step[j], fit.trial[j])
    for j in range(problem.k if any_lane(is_cut) else 0):
        fit.trial[j] = end = where(is_cut, limit_step(fit.trial[j], problem, fit, may_reach, j), fit.trial[j])
        reaches |= is_cut & (end != fit.params[j]) & ((end == problem.low[j]) | (end == problem.high[j]))
        work.step[j] = end - fit.params[j]
    fit.values[REACHES_BOUND] = where(steps, where(reaches, 1.0, 0.0), fit.values[REACHES_BOUND])
    return is_cut


@inline
def _choose_scale(problem: Problem, fit: Fit, projects: Mask, work: Work) -> None:
    """A slow fit lets go of the peaks, which may be from far away: they would hold a loose parameter to tiny steps."""
    k, scale, is_relative = problem.k, work.scale, fit.values[STEPS] < problem.rules.relative_steps
    is_slow = ~is_relative & (fit.values[STEPS] >= _SLOW) & (fit.values[LAST_BARRIER] == 0.0)
    copy(fit.peaks, scale, k)
    if any_lane(is_relative):  # a parameter at zero has no size, so it is measured by its effect
        unit = 1.0 / sqrt(fit.current[SIZE] + fit.current[SCATTER])
        for j in range(k):
            by_size = where(fit.params[j] == 0.0, fit.peaks[j] * unit, 1.0 / abs(fit.params[j]))
            scale[j] = where(is_relative, by_size, scale[j])
    if any_lane(is_slow):
        sigma = sqrt(noise_variance(k, fit))
        for j in range(k):
            scale[j] = where(is_slow, smaller(larger(sigma / abs(fit.params[j]), work.norms[j]), scale[j]), scale[j])
    for j in range(k if any_lane(projects) else 0):
        scale[j] = where(projects & (problem.is_linear[j] > 0.0), 0.0, scale[j])


@inline
def _first_radius(problem: Problem, fit: Fit, scale: Reals) -> Real:
    """Near the scaled size of the parameters, unless that is far too small to make a difference."""
    size, reach = scaled_norm(scale, fit.params, problem.k), sqrt(fit.values[GAIN])
    size = where(size > 0.0, larger(size, 1e-3 * reach), reach)
    return problem.rules.first_radius * where(fit.values[STEPS] < problem.rules.relative_steps, 1.0, size)


def _project(problem: Problem, fit: Fit, work: Work, projecting: Mask) -> None:
    """Give the trial's linear parameters their best values for the others (variable projection).

    A straight step soon leaves a curved valley, and this returns to its floor.
    """
    k, triangle = problem.k, work.damped
    is_start = projecting & (fit.values[STEPS] == 0.0) & (fit.values[RADIUS] == 0.0)
    copy(tail(work.candidate, MATRIX), triangle, triangle_size(k + 1))
    column_norms(triangle, k, work.scale)
    for j in range(k):
        stays = projecting & ((problem.low[j] == problem.high[j]) | (problem.is_linear[j] == 0.0))
        if problem.rules.bounded:  # one that a bound stopped at the trial would only be cut back to it
            stays |= projecting & ~is_start & ((fit.trial[j] <= problem.low[j]) | (fit.trial[j] >= problem.high[j]))
        if any_lane(stays):
            drop_column(triangle, j, k + 1, stays, work.row)
    invert_independent(triangle, k, work.scale, rank_tolerance(real(1024.0)), work.inverse, work.tangled, work.row)
    back_substitute(triangle, k, work.step)
    for j in range(k):
        end = fit.trial[j] + work.step[j]
        if problem.rules.bounded:
            end = limit_step(end, problem, fit, _may_reach_bounds(problem, fit) & ~is_start, j)
        fit.trial[j] = where(projecting & (is_finite(end) | ~is_start), end, fit.trial[j])
        fit.params[j] = where(is_start, fit.trial[j], fit.params[j])
    fit.values[PHASE] = where(is_start, STARTING, where(projecting, STEPPING, fit.values[PHASE]))
