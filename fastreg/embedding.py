"""Functions for other packages' `@njit` code, which `fastreg.kernels` exports. They run the library's own kernels."""

from functools import cache, partial
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from .kernels import record
from .kernels.compiler import bind_driver, jit_helper
from .kernels.cpu import drivers, linear, nonlinear, selection
from .kernels.cpu import search as search_kernels
from .kernels.internals import always_jit
from .kernels.marquardt.state import MAX_PARAMETERS
from .kernels.simd.targets import POOLED
from .kernels.subsets import basis, criteria, ranking
from .nonlinear.calling import Caller
from .nonlinear.checking import check_trace
from .nonlinear.model import Model, read_signature
from .nonlinear.settings import Settings
from .nonlinear.solvers.cpu import compile_model
from .nonlinear.tracing.recording import Trace, record_trace
from .nonlinear.tracing.symbols import Untraceable

_empty_scratch = always_jit(nonlinear.empty_scratch)
_whole_task, _empty_rankings = always_jit(search_kernels.whole_task), always_jit(search_kernels.empty_rankings)


@always_jit
def _empty_estimates(k: int, rows_per_parameter: int) -> tuple[np.ndarray, np.ndarray]:
    return np.empty((record.PARAMS + rows_per_parameter * k, 1)), np.empty((k * (k + 1) // 2, 1))


@always_jit
def _outcome(table: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray, float, int]:
    column = table.ravel()
    return (
        column[record.PARAMS : record.PARAMS + k],
        column[record.PARAMS + k : record.PARAMS + 2 * k],
        column[record.RSS],
        int(column[record.STATUS]),
    )


@cache
def make_ols() -> Any:
    solve_rows, refine = (bind_driver(driver, POOLED, always_jit) for driver in (drivers.solve_rows, drivers.refine))
    space_needed = jit_helper(linear.space_needed)

    @partial(always_jit, nogil=True)
    def ols(X: np.ndarray, y: np.ndarray, intercept: bool = True) -> tuple[np.ndarray, np.ndarray, float, int]:
        """Fit X (n, p) to y (n,) as `fastreg.ols` does; return (params, stderr, rss, status)."""
        if len(X) != len(y):
            raise ValueError("X must have a row for each value of y")
        k = X.shape[1] + int(intercept)
        rows = np.asarray(X, np.float64)[None, :, :], np.asarray(y, np.float64)[None, :], np.empty((0, 0))
        (table, inverse), space = _empty_estimates(k, 2), np.empty(space_needed(k + 1, 1))
        solve_rows(rows, int(intercept), table, inverse, space)
        refine(rows, table, inverse, space)
        return _outcome(table, k)

    return ols


def _trace_elementwise(function: Any, k: int) -> Trace:
    """x is symbolic too, since NumPy will not be there to compute anything from it."""
    caller, x = Caller(function, ("",) * k, tuple(range(k)), "alone"), np.linspace(0.1, 1.9, 7)[None]
    try:
        with np.errstate(all="ignore"):
            trace = record_trace(caller, (x,), [], is_padded=False, traces_x=True)
            check_trace(caller, trace, (x,), [], np.ones((k, 1)), None, is_answer=False)
        if len(trace.features) > 1:
            raise Untraceable("it uses an array of its own")
    except (Untraceable, AttributeError, TypeError) as reason:
        raise ValueError(f"make_fitter needs a traceable, elementwise model of one variable: {reason}") from reason
    return trace


def _unstorable(address: int) -> Any:
    """An intrinsic that gives `address`, and stops Numba from caching code that holds it."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.ptrtoint(context.add_dynamic_addr(builder, address, "sweep"), context.get_value_type(types.intp))

    return intrinsic(lambda typing: (types.intp(), generate))


def make_fitter(model: Any, k: int | None = None) -> Any:
    """Compile `fitter(x, y, p0)`, which fits one curve as `fit` does and returns (params, stderr, rss, status).

    The model's constants are those it has now. `k` is the number of parameters, where its signature does not say.
    """
    function = model.function if isinstance(model, Model) else model
    count = len(read_signature(function).names) if k is None else k
    if not 0 < count <= MAX_PARAMETERS:
        raise ValueError(f"the model needs from 1 to {MAX_PARAMETERS} parameters; for *params, pass k")
    trace, settings = _trace_elementwise(function, count), Settings()
    compiled = compile_model(trace.program, settings.loss, settings.precision, adds_features=False)
    solver, sweep = nonlinear.fit_curves.on(compiled.solver), _unstorable(compiled.address)
    attempts = tuple(
        settings.rules(i, scaling, False, True, trace.program.can_project)
        for i, (scaling, _) in enumerate(settings.schedule(1))
    )
    constants, bounds = np.array(trace.constants, float)[:, None], np.repeat([-np.inf, np.inf], count)[:, None]
    is_linear, state_size = trace.program.is_linear, nonlinear.state_size(count)
    fixed_space, with_one_point = (nonlinear.space_needed(count, n, 1, len(constants), False) for n in (0, 1))

    @partial(always_jit, nogil=True)
    def fitter(x: np.ndarray, y: np.ndarray, p0: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, int]:
        if len(x) != len(y) or len(p0) != count:
            raise ValueError("x and y must have one length, and p0 a value for each parameter")
        points, start = np.asarray(x, np.float64), np.asarray(p0, np.float64)[:, None]
        values = np.where(np.isnan(points), np.nan, np.where(np.isinf(points), np.inf, np.asarray(y, np.float64)))
        table, inverse = _empty_estimates(count, 3)
        data = points[None, None, :], values[None, :], np.empty((0, 0)), constants, bounds, is_linear
        tables = np.ones((2, 1)), start, table, inverse, np.empty((0, 1))
        scratch = _empty_scratch(state_size, 1, fixed_space + len(x) * (with_one_point - fixed_space))
        for rules in attempts:
            solver((sweep(), 0, 0, 0, 0, 0, 0), rules, data, tables, scratch, nonlinear.FRESH)
        return _outcome(table, count)

    return fitter


@cache
def make_best_subsets() -> Any:
    search, space_needed = search_kernels.search.on(POOLED), POOLED.bind(selection.space_needed)

    @partial(always_jit, nogil=True)
    def best_subsets(X: np.ndarray, y: np.ndarray, max_size: int) -> tuple[np.ndarray, np.ndarray]:
        """The best subset of each size from 0 to `max_size`, with an intercept; return (masks, rss)."""
        n, p = X.shape
        if n != len(y) or n < 2 or not 0 <= max_size <= p or p == 0:
            raise ValueError(
                "X needs a column, and a row for each of two or more values of y; max_size must be from 0 to p"
            )
        columns, headers = np.empty((p + 1, n)), np.zeros((1, basis.NORMS + p + 1))
        for j in range(p + 1):
            for i in range(n):
                columns[j, i] = X[i, j] if j < p else y[i]
            headers[0, basis.NORMS + j] = np.sqrt(np.sum(columns[j] ** 2))
            for _ in range(2):  # the second pass takes out the rounding of the first
                columns[j] -= columns[j].mean()
        if not np.isfinite(headers.sum()):
            raise ValueError("X and y must be finite")
        headers[0, basis.ROWS], headers[0, basis.INTERCEPT] = n, 1
        whole, counts = _whole_task(np.zeros(p, np.bool_), 0, max_size), np.arange(p + 1)
        scores, members, summaries = _empty_rankings(1, max_size + 1, (p + 63) // 64)
        question = (criteria.RSS_ALONE, 0.0, 1, np.inf, 0), whole, counts
        spare = np.empty((0, 0), np.intp), np.empty(0), np.empty(space_needed(p, p, n, max_size + 1, p))
        problem = columns[None, :p], columns[p:], headers, counts, np.empty((0, 1), np.intp)
        search(*(problem + question + (scores, members, summaries) + spare))
        masks = np.empty((max_size + 1, p), np.bool_)
        for size, j in np.ndindex(masks.shape):
            masks[size, j] = members[0, size, j // 64] >> j % 64 & 1
        return masks, scores[0, :, ranking.RSS] * np.sum(columns[p] ** 2)

    return best_subsets
