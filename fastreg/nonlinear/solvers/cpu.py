"""Nonlinear fits on the CPU: a fit to a lane, or a long curve spread over the lanes."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...kernels import record
from ...kernels.compiler import Target
from ...kernels.cpu import nonlinear as kernels
from ...kernels.cpu.curves import solver_target, sweep
from ...kernels.cpu.nonlinear import FRESH, Data, Scratch
from ...kernels.marquardt.losses import LOSS_SETTINGS
from ...kernels.marquardt.robust import Review
from ...kernels.marquardt.state import Fit, Rules, carve_fit
from ...kernels.simd.lanes import VECTOR_BYTES
from ...kernels.simd.targets import LANES, SINGLE_LANES
from ...kernels.workspace import POSITIONS
from ...results.estimates import Estimates
from ...runner import ALONE, Team, raise_if_cancelled
from ..settings import ROBUST, Settings
from ..tracing.program import Program, lane_functions, tabulated_program
from ..tracing.recording import Trace
from ..whole_curve.program import Plan
from .curves import Curves, lay_out
from .differences import Tabulator
from .passes import Solver
from .stripes import Stripes, split_points

_LONG_CURVE = 2**11  # from here a curve's own points fill the lanes
VERY_LONG_CURVE = 2**17  # and from here its stripes are shared among threads

_QUICK_PASS = 2**17  # multiply-adds in one evaluation, below which an attempt is one call of the kernel
_CALL_SECONDS, _MAX_GROWTH, _MAX_EVALUATIONS = 0.2, 16, 256
_FIRST_CALL_COST = 2**33  # multiply-adds, or about a second
_STAGED_COST = 30  # of a point of a whole-curve model, relative to that of an elementwise model

_DTYPES: dict[str, np.dtype] = {"double": np.dtype(np.float64), "single": np.dtype(np.float32)}
_LANES = {"double": LANES, "single": SINGLE_LANES}
SOLVERS = {precision: solver_target(lanes) for precision, lanes in _LANES.items()}

_space_needed = lru_cache(maxsize=256)(kernels.space_needed)


def any_nonzero(row: np.ndarray) -> bool:
    """For one fit, a call of NumPy would take a hundredth of its whole time."""
    return bool(row.item() if len(row) == 1 else np.count_nonzero(row))


def _choose_first_limit(batch_cost: float, program: Any) -> int:
    """Return the evaluations for the first, untimed call. The cost of an ODE's steps is not known beforehand."""
    return 1 if program.integrates else min(max(int(_FIRST_CALL_COST / batch_cost), 1), _MAX_EVALUATIONS)


def _estimate_cost(k: int, n: int, program: Program | None) -> int:
    """Return the approximate number of multiply-adds in one evaluation of a block of curves."""
    is_staged = program is not None and program.is_staged
    return n * (k + 4) ** 2 * (_STAGED_COST if is_staged else 1)


class Compiled(NamedTuple):
    solver: Target
    model: Target
    address: int  # of the model's sweep
    logged: list[int]  # the features whose logarithms it takes after the others


@lru_cache(maxsize=1024)
def compile_model(program: Program, loss: str, precision: str, adds_features: bool = True) -> Compiled:
    program, logged = program.made_cheaper(adds_features)
    model = program.target(_LANES[precision], loss, lane_functions(program.calls), in_loops=True)
    return Compiled(SOLVERS[precision], model, sweep.address(model), logged)


@lru_cache
def state_rows(k: int) -> tuple[Fit, int]:
    """Where a suspended fit keeps each of its runs, and its size."""
    places, rest = carve_fit(POSITIONS, k)
    return places, rest.start


class CpuSolver(Solver):
    """Tables have `_parts` columns for each fit: one, or as many as there are lanes.

    The kernel evaluates a traced model itself. It pauses before each evaluation of a differenced or striped one.
    """

    _linearizations = np.empty((0, 1))  # at the answers, if a subclass wants them

    def __init__(self, curves: Curves, settings: Settings, trace: Trace | None, team: Team = ALONE) -> None:
        """Without a `trace`, the model is differenced. A very long curve must be alone in its chunk."""
        self._plan, stages = None, (0, 0)
        if trace and trace.program.is_staged:
            self._plan, settings = Plan(*trace[:3]), settings._replace(precision="double")
            stages = trace.program.address, self._plan.address
        super().__init__(curves, settings, trace and trace.program)
        k, n, dtype = len(curves.caller.free), curves.chunk.y.shape[1], _DTYPES[settings.precision]
        self._k, self._parts = k, VECTOR_BYTES // dtype.itemsize if n >= _LONG_CURVE and not self._plan else 1
        self._columns, rows = curves.fits * self._parts, -(-n // self._parts)
        self._tabulator = None if trace else Tabulator(curves, rows * self._parts)
        is_striped = trace is not None and n >= VERY_LONG_CURVE and not self._plan
        trace = trace if trace and not self._plan else Trace(tabulated_program(k), [], [])
        compiled = compile_model(trace.program, settings.loss, settings.precision)
        if compiled.logged:
            with np.errstate(all="ignore"):
                logarithms = [np.log(trace.features[j], dtype=float) for j in compiled.logged]
            trace = trace._replace(features=trace.features + logarithms)
        data = lay_out(curves, trace)
        if self._plan and self._program:  # whose stages write the features
            features = np.broadcast_to(0.0, (k + 1, 1, n))
            data = data._replace(features=features, constants=self._plan.constants, is_linear=self._program.is_linear)
        size = _space_needed(
            k, rows, trace.program.features + len(compiled.logged), len(data.constants), settings.loss in ROBUST
        )
        self._scratch = Scratch(*kernels.empty_scratch(state_rows(k)[1], self._columns, size))
        self._target, self._stripes = compiled.solver, None
        if is_striped:
            self._stripes = Stripes(data, settings.loss == "poisson", self._scratch.space, dtype, *compiled[:2], team)
        pauses, costs = is_striped or not self._program, _estimate_cost(k, n, self._program)
        self._options = (compiled.address, int(self._parts > 1), int(is_striped), int(pauses), *stages, 0)
        self._max_evaluations = (
            0 if pauses or costs < _QUICK_PASS else _choose_first_limit(costs * curves.fits, self._program)
        )
        data = data if self._parts == 1 else self._spread(data, rows)
        if self._tabulator:
            data = data._replace(features=self._tabulator.table.reshape(k + 1, self._columns, rows))
        self._data = tuple(data)

    def _spread(self, data: Data, rows: int) -> Data:
        """Of striped points the kernel needs only the shapes."""
        features, y, weights = (
            (values[..., :rows] if self._stripes else split_points(values, self.curves.fits, self._parts))
            if values.size
            else values
            for values in (data.features, data.y, data.weights)
        )
        return Data(features, y, weights, self._place(data.constants), self._place(data.bounds), data.is_linear)

    def run(self, out: Estimates) -> np.ndarray | None:
        """`solve`, with a column for each fit."""
        found = out if self._parts == 1 else Estimates.empty(self._columns, self._k, has_marks=True)
        controls = self.solve(found)
        if found is not out:
            out.table[:], out.inverses[:] = found.columns(slice(None, None, self._parts))[:2]
        return None if controls is None else controls[:, :: self._parts]

    def run_attempts(self, schedule: Sequence[tuple[int, int]] | None = None) -> Estimates:
        """`make_attempts`, with a column for each fit."""
        found = Estimates.empty(self._columns, self._k, has_marks=True)
        self.make_attempts(found, schedule)
        return found.columns(slice(None, None, self._parts))

    def replay_attempt(self, earlier: Sequence[tuple[int, int]], scaling: int, start: int, max_iter: int) -> Estimates:
        """Return the state of one attempt after `max_iter` steps. An escape starts from the `earlier` ones' result."""
        estimates = Estimates.empty(self._columns, self._k, has_marks=True)
        if earlier:
            self.make_attempts(estimates, earlier)
        self.settings = self.settings._replace(max_iter=max_iter)
        self.make_attempts(estimates, [(scaling, start)])
        return estimates.columns(slice(None, None, self._parts))

    def _place(self, table: np.ndarray, per_fit: bool = False) -> np.ndarray:
        if table.shape[1] == 1:
            return table.repeat(self._columns, axis=1) if per_fit else table
        return table.repeat(self._parts, axis=1) if self._parts > 1 else table

    def _attempt(self, rules: tuple[float, ...], controls: np.ndarray, starts: np.ndarray, out: Estimates) -> None:
        run, tables = (
            kernels.fit_curves.on(self._target),
            (controls, starts, out.table, out.inverses, self._linearizations),
        )
        scratch, count = self._scratch._replace(given=self._stripes.summary) if self._stripes else self._scratch, FRESH
        if self._tabulator and Rules(*rules).least_doubt:
            self._tabulator.is_noisy |= out.table[record.STATUS, :: self._parts] == record.STALLED
        if self._max_evaluations:
            return self._run_interruptibly(run, rules, tables)
        while count := run(self._options, rules, self._data, tables, tuple(scratch), count):
            raise_if_cancelled()
            scratch = self._evaluate(scratch.queue[: count : self._parts])

    def _run_interruptibly(self, run: Any, rules: tuple[float, ...], tables: tuple[np.ndarray, ...]) -> None:
        """Suspend the fits at intervals of about `_CALL_SECONDS`, which changes none of their bits."""
        count, max_evaluations = FRESH, self._max_evaluations
        while count:
            raise_if_cancelled()
            start_time = time.perf_counter()
            count = run((*self._options[:-1], max_evaluations), rules, self._data, tables, tuple(self._scratch), count)
            speedup = min(_CALL_SECONDS / (time.perf_counter() - start_time + 1e-9), _MAX_GROWTH)
            max_evaluations = min(max(int(max_evaluations * speedup), 1), _MAX_EVALUATIONS)

    def _evaluate(self, columns: np.ndarray) -> Scratch:
        """Prepare the evaluation that each of some suspended fits waits for."""
        places, states = state_rows(self._k)[0], self._scratch.states
        trials = states[places.trial.start :][: self._k, : len(columns) * self._parts : self._parts]
        if self._tabulator:
            self._tabulator.tabulate(columns // self._parts, trials)
            return self._scratch
        assert self._stripes is not None
        loss_settings = states[places.loss_settings.start :][:LOSS_SETTINGS, 0]
        return self._scratch._replace(given=self._stripes.linearize(trials[:, 0], loss_settings))

    def _review(self, review: Review, controls: np.ndarray, params: np.ndarray, out: Estimates) -> None:
        if self._tabulator:
            self._tabulator.tabulate_for_review(review, controls[:, :: self._parts], params[:, :: self._parts])
        tables: Any = controls, params, out.table, out.inverses, self._linearizations
        kernels.review_curves.on(self._target)(
            self._options, self._rules(), self._data, tables, tuple(self._scratch), review
        )

    def _any(self, row: np.ndarray) -> bool:
        return any_nonzero(row)


def refit(curves: Curves, settings: Settings, schedule: Sequence[tuple[int, int]] | None = None) -> Estimates:
    """The scheduled attempts alone, at the curves' own scale of the loss."""
    if curves.fits == 1 or curves.chunk.y.shape[1] < VERY_LONG_CURVE:
        return CpuSolver(curves, settings, curves.try_trace()).run_attempts(schedule)
    each = [refit(curves.select(np.array([fit])), settings, schedule) for fit in range(curves.fits)]
    return Estimates(np.hstack([found.table for found in each]), np.hstack([found.inverses for found in each]))
