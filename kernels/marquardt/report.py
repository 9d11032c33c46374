"""The end of a fit: its last step, its errors and its record."""

from .. import record
from ..arithmetic import copy, is_finite, larger, scaled_norm
from ..compiler import inline
from ..primitives import EPS, NAN, Mask, Real, any_lane, real, sqrt, tail, where
from ..qr import at, triangle_size
from ..triangle import invert_independent, row_norms
from .analysis import FREE, ON_BOUND, assign_roles, drop_held, gauss_newton_step, tolerance_of_rank
from .attempts import get_retry_level
from .closing import has_minimum
from .divergence import classify_ridge, has_escaped, has_left_start, is_unbounded_outward
from .state import BEST_RANK, KINK_COST, LAST_BARRIER, STEPS, Fit, Problem, Work
from .step import clip, count_unknowns, descent
from .sweep import COST, MATRIX, RSS, SCATTER, SIZE

_WEAK_MULTIPLIER = 1e-3  # the cosine between a column and the residuals, below which its bound is weakly active
_COLLAPSED_COLUMN = 0.02  # as a fraction of its largest norm
_AT_REST = 1e-9  # the effect of a parameter's whole change, as a fraction of the residual norm


def report(problem: Problem, fit: Fit, work: Work) -> None:
    """Complete the record of each fit that is DONE, and leave the inverse of its triangle in `work.inverse`.

    It spoils the state of the others.
    """
    k, result, status = problem.k, fit.result, fit.result[record.STATUS]
    started = (status <= record.RANK_DEFICIENT) | (status >= record.MAX_ITER)
    cost = _take_last_step(problem, fit, work, started)
    rss = where(fit.current[RSS] == fit.current[COST], cost, fit.current[RSS])
    may_be_saddle, is_on_bound = _may_be_saddle(problem, fit, work)
    rank, unknowns = _invert_all_free(problem, fit, work)
    freedom = result[record.N_OBS] - rank
    sigma = real(1.0) if problem.rules.known_variance else where(freedom > 0.0, sqrt(rss / freedom), NAN)
    row_norms(work.inverse, k, tail(result, record.PARAMS + k))
    status = where((status == record.OK) & (rank < unknowns), record.RANK_DEFICIENT, status)
    status = classify_ridge(problem, fit, status, work)
    if any_lane((status == record.RANK_DEFICIENT) | (status == record.DIVERGED)):
        status = _resolve_rank_loss(problem, fit, work, status, rank < fit.values[BEST_RANK])
    result[record.STATUS] = status
    _write_errors(problem, fit, work, sigma)
    result[record.RANK], result[record.N_ITER] = where(started, rank, 0.0), fit.values[STEPS]
    result[record.COST], result[record.RSS] = where(started, cost, NAN), where(started, rss, NAN)
    result[record.ATTEMPT] = real(problem.rules.attempt)
    result[record.DOUBT] = get_retry_level(problem, fit, work.norms, may_be_saddle, is_on_bound)


@inline
def _may_be_saddle(problem: Problem, fit: Fit, work: Work) -> tuple[Mask, Mask]:
    """Return where a minimum may be a saddle, and where a nonlinear parameter is on a bound.

    First derivatives cannot tell on a weakly active bound, or if a symmetry has kept a parameter at its start.
    """
    k, size, is_suspect = problem.k, sqrt(fit.current[SCATTER]), real(0.0) > 0.0
    has_active_bound = is_suspect
    for j in range(k):
        norm, is_on_bound = work.norms[j], work.roles[j] == ON_BOUND
        is_suspect |= (work.roles[j] == FREE) & (abs(fit.params[j] - fit.start[j]) * norm <= _AT_REST * size)
        if any_lane(is_on_bound):
            is_weak = abs(descent(tail(fit.current, MATRIX), k, j)) <= _WEAK_MULTIPLIER * norm * size
            is_suspect |= is_on_bound & (is_weak | (norm <= _COLLAPSED_COLUMN * fit.peaks[j]))
            has_active_bound |= is_on_bound & (problem.is_linear[j] == 0.0)
    return is_suspect, has_active_bound


@inline
def _resolve_rank_loss(problem: Problem, fit: Fit, work: Work, status: Real, has_lost_rank: Mask) -> Real:
    """Return the status: DIVERGED if a parameter that the data once determined has escaped. Marks such parameters.

    A perfect fit has reached its minimum, and a constant has no curve that could be a limit.
    """
    k, cost, tss = problem.k, fit.current[COST], fit.result[record.TSS]
    marks, diverges = tail(fit.result, record.PARAMS + 2 * k), status == record.DIVERGED
    may_diverge = (status == record.RANK_DEFICIENT) & has_lost_rank & (cost > sqrt(EPS) * tss) & (tss > 0.0)
    is_step = may_diverge  # only the shape is undetermined, whereas two components that merge lose an amplitude too
    may_diverge &= abs(fit.current[RSS] - tss) > sqrt(sqrt(EPS)) * tss
    for j in range(k):
        inside = (fit.params[j] > problem.low[j]) & (fit.params[j] < problem.high[j])
        work.row[j] = where(inside & ((work.inverse[at(j, j)] == 0.0) | (work.tangled[j] > 0.0)), 1.0, 0.0)
        is_step &= (work.row[j] == 0.0) | (problem.is_linear[j] == 0.0)
    for j in range(k):
        has_doubled = is_unbounded_outward(problem, fit.params[j], j) & (abs(fit.params[j]) > 2.0 * abs(fit.start[j]))
        has_doubled &= is_step & (3.0 * work.norms[j] < fit.peaks[j])
        diverges |= may_diverge & (work.row[j] > 0.0) & (has_doubled | has_escaped(problem, fit, work.norms[j], j))
        work.row[j] = where(has_doubled | has_left_start(problem, fit, work.norms[j], j), work.row[j], 0.0)
    for j in range(k):
        marks[j] = where(diverges & (work.row[j] > 0.0), record.DIVERGING, marks[j])
    return where(diverges, record.DIVERGED, status)


@inline
def _take_last_step(problem: Problem, fit: Fit, work: Work, started: Mask) -> Real:
    """Write the estimates, with one more step if that is known to be tiny. Returns the cost there."""
    k, values = problem.k, fit.values
    assign_roles(problem, fit, work)
    gain = gauss_newton_step(problem, fit, work)
    extent = scaled_norm(fit.peaks, fit.params, k) + sqrt(fit.current[SCATTER])
    takes_step = (fit.result[record.STATUS] == record.OK) & (values[STEPS] < problem.rules.max_steps)
    takes_step &= (scaled_norm(fit.peaks, work.step, k) <= sqrt(sqrt(EPS)) * extent) & (values[KINK_COST] == 0.0)
    tolerance = larger(real(problem.rules.tolerance), real(1e-5))
    takes_step &= (gain <= 100.0 * tolerance * tolerance * fit.current[SCATTER]) | (gain <= EPS * fit.current[SIZE])
    takes_step &= values[LAST_BARRIER] == 0.0  # which could take a mean below zero
    for j in range(k):
        value = where(takes_step, clip(fit.params[j] + work.step[j], problem, j), fit.params[j])
        fit.result[record.PARAMS + j] = where(started, value, NAN)
    cost, scatter = fit.current[COST], fit.current[SCATTER]  # a choice of address would keep a GPU's state in memory
    cost = scatter if problem.rules.counts else cost  # without the barrier
    return where(takes_step, larger(cost - gain, real(0.0)), cost)


@inline
def _invert_all_free(problem: Problem, fit: Fit, work: Work) -> tuple[Real, Real]:
    """Errors come from the J of all the free parameters: one that ended on a bound was not known beforehand.

    Returns its rank, and how many parameters are free.
    """
    k, rank = problem.k, real(0.0)
    for j in range(k):
        is_even = (work.roles[j] == ON_BOUND) & (work.norms[j] == 0.0) & (fit.params[j] == 0.0)  # as x² at a bound of 0
        rank += where(is_even & (fit.current[RSS] < 0.999 * fit.result[record.TSS]), 1.0, 0.0)
        work.roles[j] = where(work.roles[j] == ON_BOUND, FREE, work.roles[j])
    copy(tail(fit.current, MATRIX), work.reduced, triangle_size(k + 1))
    drop_held(problem, work)
    invert_independent(
        work.reduced, k, work.norms, tolerance_of_rank(problem, fit), work.inverse, work.tangled, work.row
    )
    for j in range(k):
        rank += where(work.inverse[at(j, j)] > 0.0, 1.0, 0.0)
    return rank, count_unknowns(problem)


@inline
def _write_errors(problem: Problem, fit: Fit, work: Work, sigma: Real) -> None:
    k, status = problem.k, fit.result[record.STATUS]
    params = tail(fit.result, record.PARAMS)
    stderr, marks = tail(params, k), tail(params, 2 * k)
    for j in range(k):
        is_determined = (stderr[j] > 0.0) & (work.tangled[j] == 0.0) & is_finite(stderr[j])
        inside = (params[j] > problem.low[j]) & (params[j] < problem.high[j])
        has_error = has_minimum(status) & inside & is_determined & (marks[j] == record.UNMARKED)
        stderr[j] = where(has_error, stderr[j] * sigma, NAN)
