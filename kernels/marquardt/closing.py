"""The last evaluations of a finished fit, which say how to read its errors.

A *probe* tells a parameter that no longer affects the curve, such as the rate of a flat one, from one whose estimate
is zero. Both contribute nothing, so it is moved just far enough to be felt: only for the second does the linear
model still hold there.

A *lift* tells whether a fit to counts rests on a mean of zero. There the weights are huge, and would claim a
precision that the counts do not have.
"""

from .. import record
from ..arithmetic import copy_where, is_finite, larger, sum_of_squares
from ..compiler import inline
from ..primitives import EPS, INF, Mask, Real, Reals, any_lane, real, sqrt, tail, where
from ..qr import at, triangle_size
from .analysis import NEGLIGIBLE
from .losses import BARRIER, LIFT, SCALE, STIFFNESS
from .state import DONE, LAST_BARRIER, LIFTING, NOISE, PHASE, PROBED, PROBING, Fit, Problem, Work
from .sweep import COST, INDEPENDENCE, MATRIX

_EDGE = 5.0  # the fall in the norm of a column of J, under the lift, that shows a mean held at zero


@inline
def _norm(linearization: Reals, j: int) -> Real:
    return sqrt(sum_of_squares(tail(linearization, MATRIX + at(0, j)), j + 1))


@inline
def has_minimum(status: Real) -> Mask:
    """Or at least a cost that has levelled off. Such a fit has errors."""
    return (status == record.OK) | (status == record.RANK_DEFICIENT) | (status == record.DIVERGED)


def ask_next_question(problem: Problem, fit: Fit, work: Work, finished: Mask) -> None:
    """Set the next phase and trial of the `finished` fits."""
    k, values, status = problem.k, fit.values, fit.result[record.STATUS]
    closes = finished & (problem.rules.closes > 0.0)
    may_probe, felt = closes & (status == record.OK), NEGLIGIBLE * values[NOISE]
    copy_where(finished, fit.params, fit.trial, k)
    probes = finished & ~finished
    for j in range(k):
        norm = _norm(fit.current, j)
        suspect = may_probe & ~probes & (values[PROBED] <= j) & (norm > 0.0) & (abs(fit.params[j]) * norm <= felt)
        if any_lane(suspect):
            suspect &= (fit.params[j] > problem.low[j]) & (fit.params[j] < problem.high[j])
            fit.trial[j] = where(suspect, fit.params[j] + 10.0 * felt / norm, fit.trial[j])
            values[PROBED], probes = where(suspect, j + 1.0, values[PROBED]), probes | suspect
    # The scale of an exact robust fit is so small that the probe would count as an outlier.
    scale = fit.loss_settings[SCALE]
    fit.loss_settings[SCALE] = where(probes, larger(1e5 * felt, scale), scale)
    lifts = closes & ~probes & has_minimum(status) & (values[LAST_BARRIER] > 0.0) & (values[PHASE] != LIFTING)
    values[PHASE] = where(probes, PROBING, where(lifts, LIFTING, where(finished, DONE, values[PHASE])))
    values[PROBED] = where(lifts, k, values[PROBED])
    if any_lane(lifts):
        # Finding no counts at n points leaves a mean of about 1 / n plausible.
        plausible = values[LAST_BARRIER] / (0.3 * sqrt(EPS)) / fit.result[record.N_OBS]
        fit.loss_settings[LIFT] = where(lifts, larger(plausible, real(0.0)), fit.loss_settings[LIFT])
        fit.loss_settings[BARRIER] = where(lifts, 0.0, fit.loss_settings[BARRIER])
        fit.loss_settings[STIFFNESS] = where(lifts, 0.0, fit.loss_settings[STIFFNESS])


def take_answer(problem: Problem, fit: Fit, work: Work) -> None:
    """From `work.candidate`, for the fits that are PROBING or LIFTING."""
    k, phase, falls, most = problem.k, fit.values[PHASE], work.spare, real(0.0)
    for j in range(k):
        norm, moved = _norm(fit.current, j), _norm(work.candidate, j)
        is_linear = (abs(moved - norm) <= sqrt(sqrt(EPS)) * norm) & is_finite(work.candidate[COST])
        was_probed = (phase == PROBING) & (fit.values[PROBED] == j + 1.0)
        fit.silenced[j] = where(was_probed & ~is_linear, 1.0, fit.silenced[j])
        falls[j] = where((phase == LIFTING) & (moved > 0.0) & (problem.low[j] < problem.high[j]), norm / moved, 0.0)
        most = larger(falls[j], most)
    if any_lane(most > _EDGE):
        _hold_on_edge(k, fit, work, falls, where(most > _EDGE, most, INF))


@inline
def _hold_on_edge(k: int, fit: Fit, work: Work, falls: Reals, most: Real) -> None:
    """Mark the parameter whose column fell `most`, and take the lifted J, with no step left to make."""
    on_edge, marks = most < INF, tail(fit.result, record.PARAMS + 2 * k)
    for j in range(k):
        marks[j] = where((falls[j] == most) & (marks[j] == record.UNMARKED), record.ON_EDGE, marks[j])
        fit.peaks[j], effect = where(on_edge, 0.0, fit.peaks[j]), MATRIX + at(j, k)
        fit.current[effect] = where(on_edge, 0.0, fit.current[effect])
    size = MATRIX - INDEPENDENCE + triangle_size(k)
    copy_where(on_edge, tail(work.candidate, INDEPENDENCE), tail(fit.current, INDEPENDENCE), size)
