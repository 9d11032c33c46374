"""A batch of curves on the CPU: each chunk is traced, fitted and checked; then the failed fits are restarted."""

from typing import Any

import numpy as np

from ...inputs.batch import Batch, Part
from ...kernels import record
from ...results.estimates import Estimates
from ...runner import ALONE, INLINE, Runner, Team
from ...status import describe_diverging, warn_of_failures
from ..problem import Problem
from ..settings import ROBUST, Settings
from ..tracing.symbols import Untraceable
from .chunks import Solution, alone_if_very_long, curves_to_fit, solve_chunk
from .cpu import VERY_LONG_CURVE, any_nonzero
from .passes import KEPT_CONTROLS
from .restarts import restart_failures
from .validation import Mismatches, find_mismatches

_SLOW_BATCH = 1000  # fits from which the slow path is worth a warning
_MANY_CURVES = 512  # from which a costly model is worth sharing among threads


def chunk_width(problem: Problem, batch: Batch, is_staged: bool = False) -> float:
    """Chunks are large so that few lanes idle beside the last hard fits of each.

    A staged model takes long to trace for each, and its points cost more, so that threads need more chunks to share.
    """
    n, k = max(batch.n, 8), len(problem.caller.free)
    width = 2**11 / n if problem.caller.refusal else 0.5 if batch.shares_rows else 2 if is_staged else 4
    return max(width, 2 * (problem.self_start is not None), (16 + k * k / 8) / n, 64 * is_staged / n)


def _plan(problem: Problem, batch: Batch, runner: Runner) -> tuple[list[Part], Runner, Runner]:
    """The parts, who runs them, and who runs the stripes of a very long curve."""
    if batch.count == 1 and batch.n < VERY_LONG_CURVE // 2:
        return batch.parts(1, runner), runner, INLINE
    width = chunk_width(problem, batch)
    parts = batch.parts(width, runner)
    if len(parts) > 1 or batch.count >= _MANY_CURVES:  # so that a model that cannot be traced never runs on threads
        sample = parts[0]._replace(fits=parts[0].numbers()[:2], count=min(parts[0].count, 2))
        with np.errstate(all="ignore"):
            trace = problem.curves(batch.extras, sample, batch.read(sample)).trace()
        if trace and trace.program.is_staged:
            parts = batch.parts(chunk_width(problem, batch, is_staged=True), runner)
    if batch.n < VERY_LONG_CURVE // 2:  # padding may lengthen a group
        return parts, runner, INLINE
    parts = [one for part in parts for one in alone_if_very_long(part)]
    return (parts, INLINE, runner) if len(parts) < runner.workers else (parts, runner, INLINE)


def _solve_parts(
    problem: Problem, settings: Settings, batch: Batch, solution: Solution, parts: list[Part], runner: Runner,
    team: Team = ALONE,
) -> list[Solution]:  # fmt: skip
    checked: set[Any] = set()

    def solve_part(part: Part) -> Solution:
        with np.errstate(all="ignore"):
            curves = curves_to_fit(problem, settings, batch.extras, part, batch.read(part))
            outcome = solve_chunk(
                curves, curves.trace(), settings, solution.estimates.output_for(part.fits), checked, team
            )
        solution.estimates.store(part.fits, outcome.estimates)
        if solution.robust is not None:
            solution.robust[:, part.fits] = outcome.robust
        return outcome._replace(estimates=solution.estimates, robust=None)

    return runner.map(solve_part, parts)


def validate_fits(
    problem: Problem, settings: Settings, batch: Batch, estimates: Estimates, fits: np.ndarray | None = None
) -> Mismatches | None:
    """Compare each of the `fits`, by default all, with a direct call."""
    mismatched, reasons = [], dict[str, None]()
    for part in batch.parts(chunk_width(problem, batch), INLINE, fits):
        with np.errstate(all="ignore"):
            curves = curves_to_fit(problem, settings, batch.extras, part, batch.read(part))
            trace, own = curves.trace(), estimates.columns(part.numbers())
            if trace and (mismatches := find_mismatches(curves, trace, own, is_exhaustive=True)):
                mismatched.append(part.numbers()[mismatches.fits])
                reasons[mismatches.reason] = None
    return Mismatches(np.sort(np.concatenate(mismatched)), " or ".join(reasons)) if mismatched else None


def finish_batch(
    problem: Problem, settings: Settings, batch: Batch, solution: Solution, runner: Runner, has_mismatch: bool
) -> Solution:
    """Restart the failed fits. If it `has_mismatch`, first refit by finite differences each one that the trace misses.

    Raises `Untraceable` if those are all.
    """
    if not has_mismatch or not (mismatches := validate_fits(problem, settings, batch, solution.estimates)):
        restart_failures(problem, settings, batch, solution, runner)
        return solution
    if len(mismatches.fits) == batch.count:
        raise Untraceable(mismatches.reason)
    untraced, is_mismatched = problem.untraced(mismatches.reason), np.isin(np.arange(batch.count), mismatches.fits)
    parts = batch.parts(chunk_width(untraced, batch), INLINE, mismatches.fits)
    _solve_parts(untraced, settings, batch, solution, parts, INLINE)
    restart_failures(untraced, settings, batch, solution, INLINE, is_mismatched)
    restart_failures(problem, settings, batch, solution, runner, ~is_mismatched)
    return solution._replace(mismatches=mismatches)


def solve_batch(problem: Problem, settings: Settings, batch: Batch, runner: Runner) -> Solution:
    """Raises `Untraceable` if the model is to be traced, and cannot be for some chunk."""
    estimates = Estimates.empty(batch.count, len(problem.caller.free), has_marks=True)
    solution = Solution(estimates, np.empty((KEPT_CONTROLS, batch.count)) if settings.loss in ROBUST else None)
    parts, outer, inner = _plan(problem, batch, runner)
    with ALONE if inner is INLINE else Team(inner) as team:
        outcomes = _solve_parts(problem, settings, batch, solution, parts, outer, team)
    has_mismatch = any([outcome.mismatches for outcome in outcomes])
    if has_mismatch or any_nonzero(estimates.table[record.DOUBT]) or any_nonzero(estimates.table[record.STATUS]):
        solution = finish_batch(problem, settings, batch, solution, runner, has_mismatch)
    return solution._replace(solves_odes=True) if any([outcome.solves_odes for outcome in outcomes]) else solution


def _is_shuffled(batch: Batch) -> bool:
    """Judged by the first variable of one fit."""
    (part,) = batch.parts(1, INLINE, np.zeros(1, np.intp))
    steps = np.diff(batch.read(part).x[0])
    return bool(np.count_nonzero(steps > 0) * 3 > steps.size < 3 * np.count_nonzero(steps < 0))


def warn_about(problem: Problem, batch: Batch, estimates: Estimates) -> None:
    """The call's one warning, with what more can be said of the causes."""
    statuses, doubts, notes = estimates.codes(record.STATUS), estimates.codes(record.DOUBT), []
    if batch.count < _SLOW_BATCH and not any_nonzero(statuses) and not any_nonzero(doubts):
        return
    if any_nonzero(statuses):
        names, failed = [problem.caller.names[j] for j in problem.caller.free], np.flatnonzero(statuses)
        notes += describe_diverging(names, (estimates.marks[:, failed] == record.DIVERGING).sum(axis=1).tolist())
        sizes = np.abs(estimates.params[:, failed])
        notes += [_EXTREME] * bool(((sizes > 1e280) | ((sizes > 0) & (sizes < 1e-280))).any())
        if batch.is_sigma and batch.weights and (statuses == record.NONFINITE).any():
            has_zero = not np.asarray(batch.weights.original).all()
            notes += [_ZERO_SIGMA] * has_zero
    if worse := np.count_nonzero(doubts == record.WORSE_THAN_CONSTANT):
        notes.append(
            f"{worse:,} of the fits are worse than a constant, or hardly better: "
            "the start is far off, or the model does not suit."
            + " If it mixes its points, as a convolution does, sort the rows by x."
            * _is_shuffled(batch)
        )
    if problem.caller.refusal and batch.count >= _SLOW_BATCH:
        notes.append(
            f"The model ran by finite differences, far more slowly than if it were traced: {problem.caller.refusal}."
        )
    warn_of_failures(statuses, "\n  ".join(notes))


_EXTREME = "Some estimates are at the limit of float64. If x is far from zero, as years are, subtract its first value."
_ZERO_SIGMA = "A sigma of zero gives its point an infinite weight. For counts, use loss='poisson' in place of sigma."
