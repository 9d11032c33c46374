"""The curves of a joint problem that lie in one place: a batch in memory, or a block of a Dask array."""

import copy
import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...inputs.batch import ALL, Batch, Part
from ...kernels import record
from ...kernels.marquardt.sweep import MATRIX
from ...results.estimates import Estimates
from ...runner import Runner
from ..calling import NeedsOwnLengths
from ..problem import LOSS_SCALE, Problem
from ..settings import ROBUST, Settings
from ..solvers.batches import chunk_width
from ..solvers.chunks import alone_if_very_long, curves_to_fit
from ..solvers.cpu import refit
from ..solvers.curves import Curves
from ..solvers.restarts import with_other_starts
from ..solvers.validation import require_match
from ..starts import without_spikes
from ..tracing.recording import Trace
from .added_noise import add_noise, has_variation, make_pseudo_observations
from .memory import FROZEN, Memory, freeze_one_more, recall_divergence
from .pinned import Found, PinnedSolver, hold, merge_by_set, pin
from .sets import PILOT, SET, codes_of

_PARTS = Runner(16)  # the split, and so the bits, must not depend on the threads
_RESCUED = 32  # free fits of a part, to suggest a start
_ROUNDING_GAIN = 3.0  # noise variances
_WARM_STEPS = 100
_GENTLE = 10.0  # times the scale of a robust loss, at which it finds its way from a poor start


class Effort(enum.Enum):
    COLD = enum.auto()  # from the given starts
    WARM = enum.auto()  # from each curve's best fit so far
    THOROUGH = enum.auto()  # from both, with retries and other starts for the lost
    MENDING = enum.auto()  # thorough where a fit is in doubt, and else warm
    FINAL = enum.auto()  # warm, for the errors


class Request(NamedTuple):
    """Arrays have a column for each set."""

    effort: Effort
    shared: np.ndarray
    scales: np.ndarray | None  # of a robust loss, unless each curve has been given one
    visits: np.ndarray  # the sets to evaluate
    keeps: np.ndarray  # those whose last evaluation was their best
    pilots_only: bool
    noise_seed: int = 0  # for `Block.measure`; 0 adds no noise
    sigma: np.ndarray | None = None  # of that noise; None for counts
    slopes: np.ndarray | None = None  # under a robust loss, the mean derivative of the influence function


def _linear_ones(trace: Trace | None, own: int) -> np.ndarray:
    return trace.program.is_linear[:own] > 0 if trace else np.zeros(own, bool)


class Block:
    """Its methods are the visits that a joint search pays. Each answers for every part: the sets, and their columns."""

    def __init__(
        self, problem: Problem, settings: Settings, batch: Batch, memory: Memory | None, runner: Runner
    ) -> None:
        caller = problem.caller
        self.memory = memory or Memory(len(caller.free), caller.shared, batch.count)
        self._problem, self._batch, self._codes = problem, copy.copy(batch), codes_of(batch.extras, batch.count)
        self._batch.lengths = batch.lengths if self.memory.lengths is None else self.memory.lengths
        self._settings = settings._replace(method="lm", max_iter=None, precision="double")
        self._runner = runner._replace(progress=False, threads=1 if caller.refusal else runner.threads)

    def _each_part(self, work: Callable[[Part], Any], request: Request) -> list[Any]:
        batch, chosen = self._batch, None
        if request.keeps.any():
            np.copyto(self.memory.best, self.memory.latest, where=request.keeps.all() or request.keeps[self._codes])
        if request.pilots_only or not request.visits.all():
            is_pilot = batch.extras[PILOT].raw(ALL) if request.pilots_only else True
            chosen = np.flatnonzero(request.visits[self._codes] & is_pilot)
        parts = batch.parts(max(chunk_width(self._problem, batch), 1), _PARTS, chosen)
        try:
            return self._runner.map(
                np.errstate(all="ignore")(work), [p for part in parts for p in alone_if_very_long(part)]
            )
        except NeedsOwnLengths:
            self._batch = batch.unpadded()
            self.memory.lengths = self._batch.lengths
            return self._each_part(work, request._replace(keeps=np.zeros(1, bool)))

    def _of_sets(self, table: np.ndarray, part: Part) -> np.ndarray:
        return table if table.shape[-1] == 1 else table[..., self._codes[part.fits]]

    def _curves(self, part: Part, request: Request, with_starts: bool) -> Curves:
        problem = self._problem if with_starts else self._problem._replace(starts=0, self_start=None)
        curves = curves_to_fit(problem, self._settings, self._batch.extras, part, self._batch.read(part))
        if request.scales is not None and LOSS_SCALE not in self._batch.extras:
            curves = curves._replace(loss_scale=self._of_sets(request.scales, part))
        return curves

    def shared_starts(self, request: Request) -> list[tuple[np.ndarray, np.ndarray]]:
        """The shared parameters in each of the given starts or, with a THOROUGH effort, in a free fit."""
        shared = self._problem.caller.shared

        def work(part: Part) -> tuple[np.ndarray, np.ndarray]:
            curves = self._curves(part, request, with_starts=True)
            step = len(curves.starts) // self._problem.starts
            starts = [np.broadcast_to(start[-shared:], (shared, part.count)) for start in curves.starts[::step]]
            if request.effort is Effort.THOROUGH:
                found = self._fit_freely(curves)
                starts = [np.where(np.isnan(found.stderr), np.nan, found.params)[-shared:], found.params[-shared:]]
            return self._codes[part.fits], np.vstack(starts[: max(self._problem.starts, 2)])

        return self._each_part(work, request)

    def _fit_freely(self, curves: Curves) -> Estimates:
        curves.trace()  # which raises if it is to be differenced from now on
        settings = self._settings._replace(loss="squared") if self._settings.loss in ROBUST else self._settings
        if self._settings.loss in ROBUST:
            curves = curves._replace(chunk=curves.chunk._replace(y=without_spikes(curves.chunk.x, curves.chunk.y)))
        found = refit(curves, settings)
        is_lost = (found.table[record.DOUBT] == record.TRY_OTHER_STARTS) | (
            found.table[record.STATUS] == record.BAD_START
        )
        if (
            2 * len(lost := np.flatnonzero(is_lost)) > curves.fits and settings.restarts
        ):  # else the others decide the median
            found.table[:, lost] = np.nan
            lost = lost[:: len(lost) // _RESCUED + 1] if self._batch.extras[SET].shared else lost
            found.store(lost, refit(with_other_starts(self._problem, settings, curves.select(lost)), settings))
        return found

    def implied_scales(self, request: Request) -> list[tuple[np.ndarray, np.ndarray]]:
        """The scale of the robust loss that each curve's residuals imply. Constant data imply none."""

        def work(part: Part) -> tuple[np.ndarray, np.ndarray]:
            curves = pin(
                self._curves(part, request, request.effort is Effort.COLD), self._of_sets(request.shared, part)
            )
            curves = curves._replace(starts=curves.starts or [self.memory.best[self.memory.params, part.fits]])
            scales, y = PinnedSolver(curves, self._settings, curves.trace()).implied_scales(), curves.chunk.y
            varies = has_variation(y)
            return self._codes[part.fits], np.where(
                (varies | (np.isfinite(y).sum(axis=1) < 3)) & np.isfinite(scales), scales, np.nan
            )[None]

        return self._each_part(work, request)

    def evaluate(self, request: Request) -> list[tuple[np.ndarray, np.ndarray]]:
        """Fit each curve's own parameters, and merge the contributions."""
        memory, is_final = self.memory, request.effort is Effort.FINAL
        if is_final:
            memory.final = Estimates.empty(self._batch.count, len(self._problem.caller.free), has_marks=True)

        def work(part: Part) -> tuple[np.ndarray, np.ndarray]:
            known = memory.best[:, part.fits]
            if request.effort is Effort.COLD:
                known = np.full(known.shape, np.nan)
            solver, trace, found = self._fit(part, request, known)
            contributions = (self._finish if is_final else self._note)(part, request, known, solver, trace, found)
            return merge_by_set(contributions, self._codes[part.fits], self._problem.caller.shared)

        return self._each_part(work, request)

    def measure(self, request: Request) -> list[tuple[np.ndarray, np.ndarray]]:
        """Merge the contributions as `evaluate` does, perhaps with added noise, and leave the memory as it is."""
        memory = self.memory

        def work(part: Part) -> tuple[np.ndarray, np.ndarray]:
            known, shared = memory.best[:, part.fits], self._of_sets(request.shared, part)
            curves = pin(self._curves(part, request, with_starts=False), shared)
            trace, params, settings = (
                curves.trace(),
                known[memory.params],
                self._settings._replace(max_iter=_WARM_STEPS),
            )
            if request.slopes is not None:
                chunk = make_pseudo_observations(
                    curves, params, ROBUST[settings.loss], self._of_sets(request.slopes, part)
                )
                curves, settings = curves._replace(chunk=chunk), settings._replace(loss="squared")
            if request.noise_seed:
                sigma = None if request.sigma is None else self._of_sets(request.sigma, part)
                curves = curves._replace(chunk=add_noise(curves.chunk, sigma, request.noise_seed))
            starts = memory.predict(known, shared, _linear_ones(trace, memory.own))
            curves = hold(curves._replace(starts=starts, is_guess=True), known[memory.marks] == FROZEN, params)
            solver = PinnedSolver(curves, settings, trace, closes=0.0)
            found = solver.fit(retries=False)
            if request.slopes is None:
                self._catch_fallen(curves, found, params, 0.0)
            return merge_by_set(solver.split(found, curves.bounds)[0], self._codes[part.fits], len(shared))

        return self._each_part(work, request)

    def _note(
        self, part: Part, request: Request, known: np.ndarray, solver: PinnedSolver, trace: Trace | None, found: Found
    ) -> np.ndarray:
        earlier = np.nan_to_num(known[self.memory.marks])
        is_held = (found.estimates.params[: len(earlier)] == known[: len(earlier)]) & (request.effort is Effort.WARM)
        earlier = np.where(is_held, earlier, np.abs(earlier))  # which thaws the frozen that have moved
        marks, status = earlier, found.estimates.table[record.STATUS]
        if np.count_nonzero(status):
            marks = freeze_one_more(found, earlier, _linear_ones(trace, len(earlier)))
        has_failed = (status == record.STALLED) | (status == record.MAX_ITER)
        stays = (marks == FROZEN) | has_failed & ~_linear_ones(trace, len(earlier))[:, None]
        contributions, slopes = solver.split(found, hold(solver.curves, stays, found.estimates.params).bounds)
        self.memory.note(part.fits, found, slopes, marks)
        return contributions

    def _finish(
        self, part: Part, request: Request, known: np.ndarray, solver: PinnedSolver, trace: Trace | None, found: Found
    ) -> np.ndarray:
        assert self.memory.final is not None
        recall_divergence(found, known[self.memory.marks])
        if trace:
            require_match(solver.curves, trace, found.estimates)
            self.memory.solves_odes |= trace.program.integrates
        contributions = solver.split_for_errors(found)
        triangles = found.linearizations[MATRIX:][: len(found.estimates.inverses)]
        self.memory.final.store(part.fits, Estimates(found.estimates.table, triangles))
        return contributions

    def _fit(self, part: Part, request: Request, known: np.ndarray) -> tuple[PinnedSolver, Trace | None, Found]:
        effort, shared, memory = request.effort, self._of_sets(request.shared, part), self.memory
        given = pin(self._curves(part, request, with_starts=effort not in (Effort.WARM, Effort.FINAL)), shared)
        trace = given.trace()
        warm = memory.predict(known, shared, _linear_ones(trace, memory.own))
        if effort in (Effort.COLD, Effort.THOROUGH):
            if trace:
                given.check(trace, given.starts[0], is_answer=False)
            solver, found = self._fit_cold(given, trace, warm[:1] if effort is Effort.THOROUGH else None)
            memory.restarted[part.fits] = found.estimates.table[record.ATTEMPT] >= record.FIRST_RESTART
            return solver, trace, found
        curves, closes = given._replace(starts=warm), float(effort is Effort.FINAL)
        if effort is Effort.WARM:
            curves = hold(curves, known[memory.marks] == FROZEN, known[memory.params])
        settings = self._settings._replace(max_iter=None if closes else _WARM_STEPS)
        solver = PinnedSolver(curves, settings, trace, first_barrier=0.0, closes=closes)
        found = solver.fit(retries=False)
        self._catch_fallen(curves, found, known[memory.params], closes)
        in_doubt = memory.has_outrun(known, shared, found)
        in_doubt |= (known[memory.doubt] != 0) & (effort is Effort.MENDING)
        if len(which := np.flatnonzero(in_doubt)):
            doubtful = given if given.starts else pin(self._curves(part, request, with_starts=True), shared)
            self._start_over(doubtful.select(which), which, found, known[memory.marks, which])
        return solver, trace, found

    def _start_over(self, curves: Curves, which: np.ndarray, found: Found, marks: np.ndarray) -> None:
        """A runaway may get so far that its cost is mostly rounding, so it stays only if it is clearly the better."""
        fresh, old = self._fit_cold(curves, curves.trace(), [])[1], found.estimates.table[:, which]
        is_suspect = (np.abs(marks) > 0).any(axis=0) | (old[record.STATUS] >= record.MAX_ITER)
        margin = np.where(is_suspect, _ROUNDING_GAIN / old[record.N_OBS], -1e-8)
        wins = ~(fresh.estimates.table[record.COST] > old[record.COST] * (1 + margin))
        wins &= ~np.isnan(fresh.estimates.table[record.COST])
        found.store(which[wins], Found(fresh.estimates.columns(wins), fresh.linearizations[:, wins]))

    def _catch_fallen(self, curves: Curves, found: Found, earlier: np.ndarray, closes: float) -> None:
        """A predicted start may be out of the model's range, or against the barrier of a fit to counts."""
        status = found.estimates.table[record.STATUS]
        has_fallen = status == record.BAD_START
        if self._settings.loss == "poisson":
            has_fallen |= status > record.BAD_START
        if has_fallen.any() and len(which := np.flatnonzero(has_fallen & ~np.isnan(earlier[0]))):
            again = curves._replace(starts=[earlier, found.estimates.params], is_guess=True).select(which)
            found.store(which, PinnedSolver(again, self._settings, again.trace(), closes=closes).fit(retries=False))

    def _fit_cold(
        self, curves: Curves, trace: Trace | None, more: list[np.ndarray] | None
    ) -> tuple[PinnedSolver, Found]:
        """With `more` starts, it is thorough."""
        starts = [*curves.starts, *(start for start in more or () if not np.isnan(start).all())]
        if self._settings.loss in ROBUST:
            gentle = curves._replace(loss_scale=_GENTLE * curves.loss_scale)
            starts.append(PinnedSolver(gentle, self._settings, trace, closes=0.0).fit(retries=False).estimates.params)
        solver = PinnedSolver(curves._replace(starts=starts), self._settings, trace, closes=0.0)
        found = solver.fit(retries=more is not None)
        table = found.estimates.table
        lacks_start = (table[record.STATUS] == record.BAD_START) & (self._problem.self_start is not None)
        is_lost = lacks_start | (table[record.DOUBT] == record.TRY_OTHER_STARTS) & (more is not None)
        if len(lost := np.flatnonzero(is_lost & self._settings.restarts)) and self.memory.own:
            again = with_other_starts(self._problem, self._settings, curves.select(lost))
            again = again._replace(starts=[found.estimates.params[:, lost], *again.starts])
            found.store(lost, PinnedSolver(again, self._settings, again.trace(), closes=0.0).fit(retries=False))
            table[record.ATTEMPT, lost] += record.FIRST_RESTART * (table[record.ATTEMPT, lost] > 0)
        return solver, found
