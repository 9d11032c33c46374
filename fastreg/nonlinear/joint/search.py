"""The search for the shared parameters of every set at once.

Each evaluation fits the curves' own parameters again, so one hard curve sets no step for the others. The ordinary
solver takes the merged triangles as the linearisations of a small problem, and pauses for each.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ...kernels import record
from ...kernels.cpu import nonlinear as kernels
from ...kernels.marquardt import curve, sweep
from ...kernels.marquardt.closing import has_minimum
from ...kernels.marquardt.joint import (
    COST_SUM,
    CURVES,
    DOUBTFUL,
    N_OBS,
    OWN_RANK,
    PSI_TOTALS,
    RSS_SUM,
    SCATTER_SUM,
    SIZE_SUM,
    SUMS_OF_SET,
    TSS_SUM,
)
from ...kernels.marquardt.state import ENOUGH, Rules
from ...kernels.primitives import EPS
from ...kernels.qr import triangle_size
from ...results.estimates import Estimates
from ...runner import Progress
from ..problem import Problem
from ..settings import ROBUST, Settings
from ..solvers.cpu import SOLVERS, state_rows
from .block import Block, Effort, Request
from .pinned import merge_by_set
from .secant import Secant
from .sets import Sets

Visit = Callable[[Callable[[Block], list[Any]]], list[Any]]  # calls a method on every block, and joins the answers
_SCALE_ROUNDS, _SCALE_TOLERANCE = 12, 1e-3
_ROUGH = 1e-3  # the tolerance of all but the last searches
_FIRST_ENOUGH, _LAST_ENOUGH = 1e-8, 0.25  # gains, in noise variances
_MENDINGS = 20
_PROBES, _PROBE_FACTOR, _PROBE_TOLERANCE = 5, 4.0, 1e-3  # for a divergence; the last in noise variances
_ESCAPED = 1e4  # times its start; further out, rounding hides whether the cost still falls
_MOVED = 0.5  # standard errors


class Search:
    def __init__(self, problem: Problem, settings: Settings, sets: Sets, visit: Visit, progress: Progress) -> None:
        self._problem, self._settings, self._visit, self._progress = problem, settings, visit, progress
        self.bounds, self._is_sampled, self._k, count = (
            sets.bounds,
            sets.is_sampled,
            problem.caller.shared,
            sets.bounds.shape[1],
        )
        self.scales: np.ndarray | None = None
        self.totals = np.zeros((SUMS_OF_SET + triangle_size(self._k + 1), count))  # at the latest evaluation
        self._latest, self._keeps = np.full((self._k, count), np.nan), np.zeros(count, bool)
        self._least_cost, self._curves = np.full(count, np.inf), np.zeros(count)
        self._pilots_only, self._is_rough, self._steps = False, False, np.zeros(count)
        self.restarted, self._has_diverged = np.zeros(count, bool), np.zeros((self._k, count), bool)

    def _ask(
        self, method: Any, effort: Effort, shared: np.ndarray, visits: np.ndarray | None = None
    ) -> tuple[Any, Any]:
        visits = np.ones(len(self._keeps), bool) if visits is None else visits
        request = Request(effort, shared, self.scales, visits, self._keeps, self._pilots_only)
        answers = self._visit(partial(method, request=request))
        self._keeps = np.zeros(len(visits), bool)
        self._progress.advance(1)
        return np.concatenate([codes for codes, _ in answers]), np.hstack([table for _, table in answers])

    def _medians(self, method: Any, effort: Effort, shared: np.ndarray) -> np.ndarray:
        """Over each set's curves, without the NaN."""
        codes, table = self._ask(method, effort, shared)
        starts, medians = np.searchsorted(np.sort(codes), np.arange(len(self._keeps))), []
        for row in table:
            counts, ordered = (
                np.bincount(codes, ~np.isnan(row), len(starts)).astype(np.intp),
                row[np.lexsort((row, codes))],
            )
            medians.append((ordered[starts + np.maximum(counts - 1, 0) // 2] + ordered[starts + counts // 2]) / 2)
        return np.array(medians)

    def evaluate(self, shared: np.ndarray, effort: Effort = Effort.WARM, visits: np.ndarray | None = None) -> None:
        """Bring `totals` up to date. A trial that loses a curve is out of the model's range."""
        visits = np.ones(len(self._keeps), bool) if visits is None else visits
        shared = np.clip(np.nan_to_num(shared, nan=1.0), *np.split(self.bounds, 2))
        if effort is Effort.WARM:
            visits = visits & (shared != self._latest).any(axis=0)
        if not visits.any():
            return
        codes, contributions = self._ask(Block.evaluate, effort, shared, visits)
        self.totals[:, visits], self._latest[:, visits] = (
            merge_by_set(contributions, codes, self._k)[1],
            shared[:, visits],
        )
        if effort is Effort.WARM:
            self.totals[COST_SUM, visits & (self.totals[CURVES] < self._curves)] = np.nan
        self._keeps = visits & ((effort is not Effort.WARM) | (self.totals[COST_SUM] <= self._least_cost * (1 + 1e-9)))
        self._least_cost[self._keeps], self._curves[self._keeps] = self.totals[[COST_SUM, CURVES]][:, self._keeps]

    def measure(
        self, sigma: np.ndarray | None, shared: np.ndarray, noise_seed: int, sets: np.ndarray, pilots_only: bool
    ) -> np.ndarray:
        """Return the packed triangles of the `sets` at `shared`, and zeros for the others. It changes no state."""
        slopes = self.totals[PSI_TOTALS + 1] / self.totals[N_OBS] if self._settings.loss in ROBUST else None
        request = Request(Effort.WARM, shared, self.scales, sets, self._keeps, pilots_only, noise_seed, sigma, slopes)
        codes, contributions = map(np.hstack, zip(*self._visit(partial(Block.measure, request=request)), strict=True))
        totals = np.zeros(self.totals.shape)
        totals[:, sets] = merge_by_set(contributions, codes, self._k)[1]
        self._progress.advance(1)
        return totals[SUMS_OF_SET:]

    def _summaries(self) -> np.ndarray:
        """The points that the own parameters leave are the set's. Its neighbours suggest no noise."""
        summary = np.zeros((curve.SUMMARY, len(self._keeps)))
        summary[curve.COUNT], summary[curve.JUMPS] = self.totals[N_OBS] - self.totals[OWN_RANK], np.inf
        summary[curve.TSS] = self.totals[TSS_SUM]
        return summary

    def _linearizations(self) -> np.ndarray:
        """SIZE sets the noise in the cost, to which the tolerance of the curves' own fits adds."""
        cost, sums = self.totals[COST_SUM], np.zeros((sweep.MATRIX, len(self._keeps)))
        tolerance = min(self._settings.tolerance(not self._problem.caller.refusal), 1e-5)
        sums[sweep.COST], sums[sweep.SCATTER], sums[sweep.RSS] = cost, self.totals[SCATTER_SUM], self.totals[RSS_SUM]
        sums[sweep.SIZE] = 16 * self.totals[SIZE_SUM] + (10 * tolerance**2 / EPS) ** 2 * sums[sweep.SCATTER]
        return np.vstack([sums, self.totals[SUMS_OF_SET:]])

    def _variances(self) -> np.ndarray:
        return self.totals[SCATTER_SUM] / (self.totals[N_OBS] - self.totals[OWN_RANK])

    def _enough(self, passes: int) -> np.ndarray:
        """Curves without a clean minimum make a set's cost rough, so it settles for less as the passes go by."""
        share = min(_FIRST_ENOUGH * 5.0 ** min(passes, 20), _LAST_ENOUGH)
        return np.nan_to_num(self._variances(), posinf=0) * np.where(
            self.totals[DOUBTFUL] > 0, share, _FIRST_ENOUGH / 100
        )

    def minimize(
        self, start: np.ndarray, out: Estimates | None = None, attempt: int = 0, scaling: int = 0
    ) -> Estimates:
        """A later `attempt` replaces only what is worse in `out`. The sets must have been evaluated at the `start`."""
        k, count, settings = self._k, len(self._keeps), self._settings._replace(precision="double", known_variance=True)
        out, (places, state_size) = out or Estimates.empty(count, k, has_marks=True), state_rows(k)
        rules = Rules(*settings.rules(attempt, scaling, True, not self._problem.caller.refusal, False))
        rules = rules._replace(differenced=1.0, counts=0.0)  # a runaway among the curves blurs the cost
        rules = rules._replace(tolerance=max(rules.tolerance, _ROUGH * self._is_rough))
        data = np.empty((0, 1, 0)), np.empty((1, 0)), np.empty((0, 0)), np.empty((0, 1)), self.bounds, np.zeros(k)
        tables = np.ones((2, 1)), start, out.table, out.inverses, np.empty((0, 1))
        states, _, queue, space = kernels.empty_scratch(state_size, count, kernels.space_needed(k, 0, 0, 0, False))
        run = partial(kernels.fit_curves.on(SOLVERS["double"]), (0, 0, 1, 1, 0, 0, 0), tuple(rules), data, tables)
        waiting = run((states, self._summaries(), queue, space), kernels.FRESH)
        secant, passes = Secant(k, count), 0
        while waiting:
            trials, visits = self._latest.copy(), np.zeros(count, bool)
            trials[:, queue[:waiting]], visits[queue[:waiting]] = states[places.trial.start :][:k, :waiting], True
            self.evaluate(trials, Effort.WARM, visits)
            given, (sets,) = self._linearizations(), visits.nonzero()
            triangles = given[sweep.MATRIX :, sets]
            given[sweep.MATRIX :, sets] = secant.correct(sets, trials[:, sets], triangles, given[sweep.SCATTER, sets])
            states[places.values.start + ENOUGH, :waiting] = self._enough(passes := passes + 1)[queue[:waiting]]
            waiting = run((states, given, queue, space), waiting)
        self._steps += out.table[record.N_ITER]
        has_escaped = (np.abs(out.params) > _ESCAPED * np.abs(start)) & (start != 0)
        self._has_diverged |= (out.marks == record.DIVERGING) | has_escaped
        return out

    def _usual_values(self) -> np.ndarray:
        """Of the shared parameters in free fits: of those that determine them, if any do."""
        determined, all_fits = np.split(self._medians(Block.shared_starts, Effort.THOROUGH, self._latest), 2)
        return np.where(np.isnan(determined), all_fits, determined)

    def _explore(self, finds_scale: bool) -> np.ndarray:
        """The best of the attempts on the pilots. Where the given starts fail, free fits suggest another."""
        problem, settings = self._problem, self._settings
        starts = [self._usual_values()] if problem.self_start else []
        if not problem.self_start or problem.starts > 1:
            given = self._medians(Block.shared_starts, Effort.COLD, self._latest)
            starts += np.split(given, len(given) // self._k)
        if finds_scale:
            self.scales = np.nan_to_num(self._medians(Block.implied_scales, Effort.COLD, starts[0])[0], nan=1.0)
        found = None
        for attempt, start in enumerate(starts):
            self.evaluate(start, Effort.COLD)
            found = self.minimize(self._latest.copy(), found, attempt)
        assert found is not None
        failed = (found.table[record.STATUS] != record.OK) | (2 * self.totals[DOUBTFUL] > self.totals[CURVES])
        if failed.any() and settings.restarts:
            found.table[record.DOUBT] = failed * record.TRY_OTHER_STEPS
            self.evaluate(self._usual_values(), Effort.COLD, failed)
            self.minimize(self._latest.copy(), found, len(starts), 1)
            self.restarted = (found.table[record.ATTEMPT] == len(starts)) & (problem.self_start is None)
        best = np.where(np.isnan(found.params), starts[0], found.params)
        # The given starts may have a negative mean count at the best shared values, where the latest fits do not.
        self.evaluate(best, Effort.THOROUGH if settings.loss == "poisson" else Effort.COLD, failed | (len(starts) > 1))
        return best

    def minimize_from_latest(self) -> tuple[Estimates, np.ndarray]:
        """And its answer, where it has one."""
        start = self._latest.copy()
        found = self.minimize(start)
        return found, np.where(np.isnan(found.params), start, found.params)

    def _settle_scales(self, shared: np.ndarray) -> np.ndarray:
        """Alternate between the fit and the median of the scales that its curves imply."""
        for _ in range(_SCALE_ROUNDS):
            assert self.scales is not None
            implied = self._medians(Block.implied_scales, Effort.WARM, shared)[0]
            if not (moves := np.abs(implied - self.scales) > _SCALE_TOLERANCE * implied).any():
                break
            self.scales = np.where(moves, implied, self.scales)
            self.restart(shared, moves)
            shared = self.minimize_from_latest()[1]
        return shared

    def restart(self, shared: np.ndarray, sets: np.ndarray | None = None) -> None:
        """Evaluate afresh, after a change to the problem."""
        changed = slice(None) if sets is None else sets
        self._latest[:, changed], self._least_cost[changed] = np.nan, np.inf
        self.evaluate(shared)

    def minimize_holding(self, start: np.ndarray, index: int | None) -> np.ndarray:
        """Return the minimiser from `start` with the shared parameter `index` held, and leave its `totals`."""
        bounds, self.bounds = self.bounds, self.bounds.copy()
        if index is not None:
            self.bounds[index] = self.bounds[index + self._k] = start[index]
        self.restart(start, (start != self._latest).any(axis=0))
        self.evaluate(shared := self.minimize_from_latest()[1])
        self.bounds = bounds
        return shared

    def _probe_outward(
        self, shared: np.ndarray, j: int, active: np.ndarray, has_full_rank: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Multiply parameter `j` until the cost rises. Return the last point before, and where it never rose."""
        self.evaluate(shared)
        cost, tolerance = self.totals[COST_SUM].copy(), _PROBE_TOLERANCE * self._variances()
        first_cost = cost
        for _ in range(_PROBES):
            trial = shared.copy()
            trial[j, active] *= _PROBE_FACTOR
            trial = self.minimize_holding(trial, j)
            active = active & (self.totals[COST_SUM] <= cost + tolerance)
            falls = active & (self.totals[COST_SUM] < first_cost - tolerance)
            shared, cost = np.where(active, trial, shared), np.where(falls, self.totals[COST_SUM], cost)
            if not active.any():
                break
        return shared, active & ((cost < first_cost) | has_full_rank)

    def _resolve_divergence(self, found: Estimates, shared: np.ndarray) -> tuple[Estimates, np.ndarray]:
        """The search settles for small reductions, so it may stop anywhere on the way to a limit."""
        is_loose = ~(np.sqrt(self._variances()) * found.stderr < 0.5 * np.abs(shared)) & (found.table[record.N_OBS] > 0)
        is_loose &= np.isinf(np.where(shared > 0, *np.split(self.bounds, 2)[::-1])) & np.isfinite(found.params)
        diverges, probed = is_loose & self._has_diverged & (found.table[record.STATUS] != record.OK), shared
        for j in np.flatnonzero(is_loose.any(axis=1)).tolist():
            if (active := is_loose[j] & ~diverges.any(axis=0)).any():
                moved, diverges_here = self._probe_outward(probed, j, active, np.isfinite(found.stderr[j]))
                diverges[j] |= diverges_here
                probed = np.where(self._is_lower(moved, probed), moved, probed)
        if len(sets := np.flatnonzero((probed != shared).any(axis=0))):
            self.restart(probed)
            refitted, probed = self.minimize_from_latest()
            found.store(sets, refitted.columns(sets))
            shared = shared.copy()
            shared[:, sets] = probed[:, sets]
        found.table[record.STATUS, diverges.any(axis=0)] = record.DIVERGED
        found.marks[diverges], found.stderr[diverges] = record.DIVERGING, np.nan
        return found, shared

    def _is_lower(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return which sets have a clearly lower cost at `first` than at `second`. It evaluates `second` last."""
        self.restart(first)
        cost = self.totals[COST_SUM].copy()
        self.restart(second)
        return cost < self.totals[COST_SUM] - _PROBE_TOLERANCE * self._variances()

    def solve(self, finds_scale: bool) -> Estimates:
        """The shared parameters, with errors for a noise of one. The blocks are left with their FINAL evaluation."""
        self._pilots_only, self._is_rough = self._is_sampled, True
        with np.errstate(all="ignore"):
            shared = self._explore(finds_scale)
            shared = self._settle_scales(shared) if finds_scale else shared
            self._pilots_only, self._is_rough, moved = False, False, None
            for turn in range(_MENDINGS):
                self.evaluate(shared, Effort.MENDING if turn else Effort.THOROUGH, moved)
                before, has_doubts = shared, self.totals[DOUBTFUL] > 0
                found, shared = self.minimize_from_latest()
                moved = (np.abs(shared - before) > _MOVED * np.sqrt(self._variances()) * found.stderr).any(axis=0)
                moved |= ~has_minimum(found.table[record.STATUS]) & (turn < 3)
                if not (moved := has_doubts & moved).any():
                    break
            found.table[record.STATUS, moved] = record.STALLED
            found, shared = self._resolve_divergence(found, shared)
            self.evaluate(shared, Effort.FINAL)
        found.table[record.N_ITER] = self._steps
        return found
