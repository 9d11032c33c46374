"""A fit for each row, on the window of rows that ends there."""

import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .. import chunked
from ..annotations import (
    Data,
    Tabular,
    TimeUnit,
)
from ..inputs.batch import ALL, CHUNK_VALUES, NO_WEIGHTS, Batch, Chunk, Part, Source
from ..inputs.design import Design
from ..inputs.frames import names_in
from ..inputs.groups import GroupedBatch
from ..inputs.reading import Regression, Rows, is_formula, read_regression
from ..kernels import record
from ..kernels.cpu.rolling import factorize_windows, rolling_space
from ..kernels.least_squares import COUNT, factor_size
from ..kernels.simd.targets import LANES, WIDTH
from ..results.estimates import Estimates
from ..runner import ProgressChoice, Runner, make_runner, require_memory
from ..status import warn_of_failures
from . import factors
from .result import LinearFit
from .solving import require_enough_rows
from .spans import span_factors
from .windows import Windows, read_windows

_USUAL_RUN = 250  # windows that share a core
_CORES_PER_WINDOW = 32  # caps the rows of core that each window pays for


def rolling_ols(
    X: Data,
    y: Data | None = None,
    window: int | str | datetime.timedelta | None = None,
    *,
    on: Data | None = None,
    min_obs: int | None = None,
    intercept: bool = True,
    weights: Data | None = None,
    time_unit: TimeUnit | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> LinearFit:
    """Fit the `window` rows that end at each row; the batch is (*batch, n). `window=None` uses all rows so far.

    Rows are taken in the order of `on`, a column or an array, and the results keep the table's own order. A window
    such as "90D" is the span (t - 90 days, t] of `on` or of a date index. A window needs `min_obs` usable rows: by
    default all of a number of rows, and else as many as there are parameters. With `by`, windows stay within a group.
    """
    if is_formula(X) and window is None and isinstance(y, int | np.integer | str | datetime.timedelta):
        window, y = y, None  # type: ignore[assignment]  # a formula stands for both X and y
    problem = read_regression(X, y, intercept, Rows(weights, axis, data, by, False, time_unit, tuple(names_in(on))))
    require_enough_rows(problem.k, problem.batch.n)
    if factors_of_all_rows := getattr(problem.design, "_summarizing", ()):
        raise ValueError(
            f"{factors_of_all_rows[0]} depends on all the rows, so each window would depend on later ones; "
            "give it constants, as in I((x - 5) / 2), or add it as a column"
        )
    job = partial(_fit, problem.design, problem.intercept, read_windows(problem, window, min_obs, on, data))
    return chunked.run(job, problem.batch, make_runner(threads, progress))


def _in_order(batch: Batch, ticks: np.ndarray | None) -> tuple[Batch, np.ndarray | None]:
    """And the rows' places, unless the batch knows them itself."""
    if ticks is not None and isinstance(batch, GroupedBatch):
        return batch.ordered_by(ticks), None
    if ticks is None or (np.diff(ticks) >= 0).all():
        return batch, None
    order = np.argsort(ticks, kind="stable")

    def sort(source: Source) -> Source:
        core = len(source.core_shape)
        return Source(source.original.take(order, axis=-core), batch.layout.shape, core)

    return batch.map_sources(sort, batch.layout), order


def _fit(design: Design, intercept: bool, windows: Windows, batch: Batch, runner: Runner) -> LinearFit:
    layout = batch.rows_layout() if isinstance(batch, GroupedBatch) else batch.layout.extended(batch.n, "row")
    (batch, order), window, ticks = _in_order(batch, windows.ticks), windows.length, windows.ticks
    problem = Regression(batch, design, intercept)
    estimates, fields = Estimates.empty(layout.count, problem.k), factor_size(problem.k + 1)
    if isinstance(batch, GroupedBatch) and batch.sizes.sum() < layout.count:  # rows without a label
        estimates.store(slice(None), factors.solve_all(np.zeros((fields, 1)), intercept))

    def work(segment: Part) -> np.ndarray:
        if windows.is_span and ticks is not None and window is not None:
            rows = batch.row_numbers(segment)[0] if isinstance(batch, GroupedBatch) else ALL if order is None else order
            own = np.atleast_2d(ticks[rows])
            table = span_factors(batch.read(segment), segment.count, own, window, intercept)
        else:
            table = _window_factors(problem, segment, min(window or batch.n, batch.n))
        return _store(problem, segment, table, windows.min_obs, order, estimates)

    parts = [part for part in batch.parts(2 * fields, runner) if part.n]
    if not windows.is_span:
        parts = [segment for part in parts for segment in _segments(part, fields, min(window or part.n, part.n))]
    warn_of_failures(np.concatenate([np.zeros(0, np.int8), *runner.map(work, parts)]))
    return LinearFit._of(problem, estimates, _layout=layout, _batch=None)


def _run_length(window: int) -> int:
    return max(min(window, _USUAL_RUN), window // _CORES_PER_WINDOW, 1)


def _segments(part: Part, fields: int, window: int) -> list[Part]:
    """A series too long for a chunk is split along its rows, into enough runs to fill the lanes.

    Only its length decides, never the batch or the threads, since the split affects the rounding.
    """
    most, rows = CHUNK_VALUES // (2 * fields), _run_length(window) * WIDTH
    return part.stripes(max(part.n, 1) if part.n <= most else rows * max(most // rows, 1))


def _window_factors(problem: Regression, segment: Part, window: int) -> np.ndarray:
    """The factors of the windows that end in the segment's rows, fit after fit."""
    window = min(window, segment.first_row + segment.n)
    run = min(_run_length(window), segment.n)
    runs, history = -(-segment.n // run), min(window - 1, segment.first_row)
    chunk = problem.batch.read(segment._replace(first_row=segment.first_row - history, n=segment.n + history))

    def spans(values: np.ndarray) -> np.ndarray:
        """(fits * runs, the rows that a run's windows cover, ...), with NaN before and after the data."""
        padded = np.full((segment.count, window - 1 + runs * run, *values.shape[2:]), np.nan)
        padded[:, window - 1 - history :][:, : values.shape[1]] = values
        view = np.moveaxis(sliding_window_view(padded, window + run - 1, axis=1)[:, ::run], -1, 2)
        return view.reshape(segment.count * runs, *view.shape[2:])

    x, y, weights = spans(chunk.x[0]), spans(chunk.y), spans(chunk.weights) if chunk.weights.size else NO_WEIGHTS
    older, core, newer = slice(run - 1), slice(run - 1, window - 1), slice(window - 1, None)
    cores = factors.factorize_chunk(
        Chunk((x[:, core],), y[:, core], weights[:, core]), len(y), problem.intercept, LANES
    )
    leaving = [values[:, older][:, ::-1] for values in (x, y, weights)]
    arriving = [values[:, newer] for values in (x, y, weights)]
    require_memory(rolling_space(problem.k + 1, run) + cores.size * run, f"windows of {window:,} rows")
    table, space = np.empty((len(cores), len(y), run)), np.empty(rolling_space(problem.k + 1, run))
    factorize_windows.on(LANES)(cores, *leaving, *arriving, problem.intercept, table.transpose(2, 0, 1), space)
    return table.reshape(len(cores), segment.count, -1)[:, :, : segment.n].reshape(len(cores), -1)


def _store(
    problem: Regression, segment: Part, table: np.ndarray, min_obs: int, order: np.ndarray | None, estimates: Estimates
) -> np.ndarray:
    """Solve and store the segment's windows. Returns their statuses, less those that cannot be full yet."""
    batch = problem.batch
    due = np.tile(np.arange(segment.rows.start, segment.rows.stop) >= min_obs - 1, segment.count)
    first = segment.numbers()[0] * batch.n + segment.first_row
    places: Any = slice(first, first + table.shape[1])
    if order is not None:
        places = (segment.numbers()[:, None] * batch.n + order[segment.rows]).ravel()
    if isinstance(batch, GroupedBatch):
        rows, padding = batch.row_numbers(segment)
        places, table, due = rows[~padding], table[:, ~padding.ravel()], due[~padding.ravel()]
    found = factors.solve(table, problem.intercept, factors.target_for(0, problem.k + 1), estimates.output_for(places))
    found.reject(np.flatnonzero(table[COUNT] < min_obs), record.TOO_FEW_POINTS)
    estimates.store(places, found)
    return found.table[record.STATUS, due].astype(np.int8)
