"""The second pass over a batch, for the fits that ended out of range, failed or no better than a constant."""

from typing import Any

import numpy as np

from ...inputs.batch import Batch, Part
from ...kernels import record
from ...kernels.marquardt.state import SCALE
from ...results.estimates import Estimates
from ...runner import INLINE, Runner
from ..calling import Caller
from ..problem import Problem
from ..settings import Settings
from . import rescaling
from .chunks import Solution, alone_if_very_long, curves_to_fit, solve_chunk
from .cpu import refit
from .curves import Curves
from .multistart import FEW_CANDIDATES, MANY_CANDIDATES, find_other_starts

_MIN_IMPROVEMENT = 1e-6  # relative, for a restart to replace the result from the user's start


def _evaluate_constant(x: Any, level: Any) -> Any:
    return level


def compute_constant_cost(curves: Curves, settings: Settings) -> np.ndarray:
    """Return the cost of the best constant, under the curves' loss and scale."""
    weights = curves.chunk.effective_weights()
    mean = np.nansum(weights * curves.chunk.y, axis=1) / weights.sum(axis=1)
    caller = Caller(_evaluate_constant, ("level",), (0,), curves.caller.packing)
    constant = curves._replace(caller=caller, held=[], starts=[mean[None]], bounds=None)
    return refit(constant, settings._replace(method="lm", max_iter=None)).table[record.COST]


def _is_worse_than_constant(curves: Curves, settings: Settings, estimates: Estimates) -> np.ndarray:
    table = estimates.table
    is_worse = table[record.RSS] > table[record.TSS] * (1 + 1e-6)
    if settings.loss != "squared" and len(fits := np.flatnonzero(is_worse)):
        is_worse[fits] = table[record.COST, fits] > compute_constant_cost(curves.select(fits), settings) * (1 + 1e-3)
    return is_worse & (table[record.TSS] > 0)


def resembles_noise(curves: Curves) -> np.ndarray:
    """Return which curves show no correlation between neighbours in x. Many candidates would only fit their noise."""
    y, *variables = np.broadcast_arrays(curves.chunk.y, *curves.chunk.x)
    y = np.take_along_axis(y, np.lexsort([*variables, np.isnan(y)]), axis=1)
    count = np.isfinite(y).sum(axis=1)
    deviations = np.nan_to_num(y - (np.nansum(y, axis=1) / count)[:, None])
    correlation = np.vecdot(deviations[:, 1:], deviations[:, :-1]) / np.vecdot(deviations, deviations)
    return np.broadcast_to(np.abs(correlation) * np.sqrt(count) < np.minimum(2.5, 0.12 * count - 0.5), curves.fits)


def with_other_starts(problem: Problem, settings: Settings, curves: Curves, is_noise: bool = False) -> Curves:
    """Return the curves with the starts that a restart tries."""
    lifted = problem.lifted_starts(curves) if problem.self_start and settings.loss == "poisson" else []
    starts = find_other_starts(curves, settings, lifted, FEW_CANDIDATES if is_noise else MANY_CANDIDATES)
    return curves._replace(starts=starts, is_guess=True)


def _solve_again(curves: Curves, settings: Settings) -> Solution:
    estimates = Estimates.empty(curves.fits, len(curves.caller.free), has_marks=True)
    candidate = solve_chunk(curves, curves.trace(), settings, estimates, set())
    if candidate.mismatches:
        estimates.table[record.COST, candidate.mismatches.fits] = np.nan  # so that they lose
    return candidate


def _store(candidate: Solution, is_kept: np.ndarray, solution: Solution, fits: np.ndarray) -> None:
    solution.estimates.store(fits[is_kept], candidate.estimates.columns(is_kept))
    if candidate.robust is not None and solution.robust is not None:
        solution.robust[:, fits[is_kept]] = candidate.robust[:, is_kept]


def _store_if_better(candidate: Solution, has_given_scale: bool, solution: Solution, fits: np.ndarray) -> None:
    """A robust fit that estimates its own scale is judged by that scale."""
    new, old = candidate.estimates.table[record.COST], solution.estimates.columns(fits).table[record.COST]
    if candidate.robust is not None and solution.robust is not None and not has_given_scale:
        new, old = candidate.robust[SCALE] + 0 * new, solution.robust[SCALE, fits] + 0 * old
    _store(candidate, (new < old * (1 - _MIN_IMPROVEMENT)) | (np.isnan(old) & ~np.isnan(new)), solution, fits)


def _continue_rescaled(curves: Curves, settings: Settings, solution: Solution, fits: np.ndarray) -> None:
    active, last_exponents = np.ones(len(fits), bool), np.zeros(1, int)
    for _ in range(rescaling.MAX_ROUNDS):
        earlier = solution.estimates.columns(fits)
        params = np.where(np.isnan(earlier.params), curves.starts[0], earlier.params)
        exponents = rescaling.get_exponents(params)
        active &= (earlier.table[record.STATUS] != record.OK) & (np.abs(exponents - last_exponents) > 32).any(axis=0)
        if not len(indexes := np.flatnonzero(active)):
            break
        rescaled, units = rescaling.rescale_curves(curves.select(indexes), params[:, indexes])
        candidate, last_exponents = _solve_again(rescaled, settings._replace(precision="double")), exponents
        rescaling.restore_units(candidate.estimates, units, earlier.columns(indexes))
        candidate.estimates.table[record.ATTEMPT] = earlier.table[record.ATTEMPT, indexes]
        active[indexes] = is_finite = np.isfinite(candidate.estimates.table[record.COST])
        _store(candidate, is_finite, solution, fits[indexes])


def _restart_chunk(problem: Problem, settings: Settings, curves: Curves, solution: Solution, fits: np.ndarray) -> None:
    earlier, scored = solution.estimates.columns(fits), curves
    if solution.robust is not None:  # costs are compared at the fit's own scale
        scored = curves._replace(loss_scale=np.nan_to_num(solution.robust[SCALE, fits], nan=np.inf))
    table, is_worse = earlier.table, _is_worse_than_constant(scored, settings, earlier)
    is_flagged = table[record.DOUBT] == record.TRY_OTHER_STARTS
    restarts = is_flagged & (is_worse | ~(table[record.RSS] > table[record.TSS] * (1 + 1e-6))) & settings.restarts
    restarts |= (table[record.STATUS] == record.BAD_START) & bool(problem.self_start and settings.search != "local")
    is_noise = resembles_noise(curves) & ~is_worse
    for kind in (False, True):
        if len(indexes := np.flatnonzero(restarts & (is_noise == kind))):
            again = with_other_starts(problem, settings, scored.select(indexes), kind)
            candidate = _solve_again(again._replace(loss_scale=curves.select(indexes).loss_scale), settings)
            candidate.estimates.table[record.ATTEMPT] += record.FIRST_RESTART * (1 + kind)
            _store_if_better(candidate, curves.loss_scale is not None, solution, fits[indexes])
    if restarts.any():
        _continue_rescaled(curves, settings, solution, fits)
        table = (latest := solution.estimates.columns(fits)).table
        explains_little = (table[record.RSS] > 0.9 * table[record.TSS]) & (settings.loss == "squared")
        is_worse &= explains_little & (table[record.DOUBT] == record.TRY_OTHER_STARTS)
        is_worse |= _is_worse_than_constant(scored, settings, latest)
    solution.estimates.table[record.DOUBT, fits[is_worse]] = record.WORSE_THAN_CONSTANT


def _find_failures(estimates: Estimates, among: Any) -> np.ndarray:
    statuses = estimates.codes(record.STATUS)
    is_failure = (estimates.codes(record.DOUBT) == record.TRY_OTHER_STARTS) | (statuses == record.BAD_START)
    if len(not_ok := np.flatnonzero(statuses)):
        is_failure[not_ok] |= rescaling.get_exponents(estimates.params[:, not_ok]).any(axis=0)
    return np.flatnonzero(is_failure & among)


def restart_failures(
    problem: Problem, settings: Settings, batch: Batch, solution: Solution, runner: Runner, among: Any = True
) -> None:
    """Improve the `solution` in place, for the fits `among` a mask, and mark those that remain WORSE_THAN_CONSTANT."""

    @np.errstate(all="ignore")
    def restart_part(part: Part) -> None:
        curves = curves_to_fit(problem, settings, batch.extras, part, batch.read(part))
        _continue_rescaled(curves, settings, solution, part.numbers())
        _restart_chunk(problem, settings, curves, solution, part.numbers())

    if problem.caller.free and len(fits := _find_failures(solution.estimates, among)):
        parts = batch.parts(min(2**13 / max(batch.n, 8), 2**7), INLINE, fits if batch.count > 1 else None)
        runner.map(restart_part, [one for part in parts for one in alone_if_very_long(part)])
