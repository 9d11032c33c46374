"""Holds a trace against direct calls of the model, which are the judge, and finds out if a model mixes its points."""

import contextlib
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .calling import Caller, Variables, own_row
from .tracing.recording import Trace
from .tracing.symbols import Untraceable
from .whole_curve.recording import with_precise_solvers

_SPREAD_FITS = 5
_SOLVED_FITS = 4
_ODE_SLACK = 1e-4  # as a share of the curve
_MIN_STEP_COUNTS = (0, 500, 20_000)  # SciPy steps over a short infusion, unless its steps are limited

MISMATCH = "its trace differs from a direct call"


class TraceMismatch(Untraceable):
    """The trace differs from a direct call for these `fits`. It `is_total` if they are all that were checked."""

    def __init__(self, reason: str, fits: np.ndarray, is_total: bool) -> None:
        super().__init__(reason)
        self.fits, self.is_total = fits, is_total


def _fits_to_check(count: int, tables: Sequence[np.ndarray], lengths: np.ndarray | None) -> np.ndarray:
    """Some from all through the chunk, and those with the extremes of each row of the `tables`, which have no NaN."""
    if count <= _SPREAD_FITS:
        return np.arange(count)
    chosen: list[Any] = [np.arange(_SPREAD_FITS) * (count - 1) // (_SPREAD_FITS - 1)]
    chosen += [] if lengths is None else [[np.argmin(lengths)]]
    for table in (table for table in tables if table.shape[1] > 1):
        chosen += [table.argmin(axis=1), table.argmax(axis=1)]
    return np.unique(np.concatenate(chosen))


def _near(start: np.ndarray) -> np.ndarray:
    """Round starts such as 1 and 0 would hide mistakes."""
    start, nudge = np.nan_to_num(start, nan=1.0), 0.01 * np.sin(np.arange(1, len(start) + 1))[:, None]
    return np.where(start == 0, np.abs(nudge), start * (1 + nudge))


def _agree(first: np.ndarray, second: np.ndarray, slack: float = 0.0) -> np.ndarray:
    """Return whether the curves along the last axis are equal, up to rounding."""
    if first.tobytes() == second.tobytes():
        return np.ones(first.shape[:-1], bool)
    size = np.max(np.abs(second), axis=-1, where=np.isfinite(second), initial=0, keepdims=True)
    is_close = np.abs(first - second) <= 1e-9 * np.abs(second) + (1e-11 + slack) * size
    return (is_close | (first == second) | (np.isnan(first) & np.isnan(second))).all(axis=-1)


def _require_true_slopes(trace: Trace, params: np.ndarray, features: Any, constants: Any) -> None:
    """The sensitivities of an ODE miss a jump in a table whose knots the parameters move."""
    value, *gradient = trace.program.run(params, features, constants, with_gradient=True)
    for j, slope in enumerate(gradient):
        step = np.zeros(params.shape)
        step[j] = 1e-3 * np.abs(params[j]) + 1e-6 * (params[j] == 0)
        above, below = (trace.program.run(params + side * step, features, constants, False)[0] for side in (1, -1))
        change, error = (np.abs(v).mean(axis=1) for v in (above - below, above - below - 2 * slope * step[j, :, None]))
        if (error > 0.02 * change + 1e-6 * np.abs(value).max(axis=1)).any():
            raise Untraceable("the right-hand side of its ODE jumps at a time that depends on the parameters")


def _call_judge(caller: Caller, trace: Trace, arguments: tuple[Any, ...], traced: np.ndarray) -> np.ndarray:
    """Return a direct call's curve. An ODE that differs from the `traced` curve is solved again in shorter steps."""
    if not trace.program.integrates:
        return caller.call(*arguments)
    for min_step_count in _MIN_STEP_COUNTS:
        direct = with_precise_solvers(caller, min_step_count).call(*arguments)
        if not np.isfinite(traced).all() or _agree(traced, direct, _ODE_SLACK):
            break
    return direct


def check_trace(
    caller: Caller, trace: Trace, x: Variables, held: Sequence[np.ndarray], params: np.ndarray,
    lengths: np.ndarray | None, is_answer: bool, is_exhaustive: bool = False,
) -> None:  # fmt: skip
    """Raises `Untraceable` if a direct call differs at the `params` (k, fits or 1), or near them for a start.

    A sample of the fits is checked, or all if it `is_exhaustive`, or at the answer if the trace may have mixed them.
    """
    count, n = max(params.shape[1], *map(len, (*x, *held))), x[0].shape[1]
    if any(np.ndim(values) == 2 and len(values) not in (1, count) for values in (*trace.features, *trace.constants)):
        raise Untraceable("it builds a two-dimensional array from the parameters")
    tables = [*(values[None] for values in held if values.ndim == 1), *[params] * is_answer]
    tables = [np.nan_to_num(table) if np.isnan(table.min()) else table for table in tables if table.size]
    is_exhaustive |= is_answer and trace.may_pool
    fits = np.arange(count) if is_exhaustive else _fits_to_check(count, tables, lengths)
    if not is_answer and max(map(len, (*x, *held))) == 1:
        fits = fits[:1]
    if trace.program.integrates:  # which takes a direct call long
        fits = fits[:: 1 if is_exhaustive else len(fits) // _SOLVED_FITS + 1]
    params = np.broadcast_to(params, (len(params), count))[:, fits]
    params = np.where(np.isnan(params), 1.0, params) if is_answer else _near(params)
    features, constants = (
        [values[fits] if np.ndim(values) == 2 and len(values) > 1 else values for values in given]
        for given in (trace.features, trace.constants)
    )
    value = trace.program.run(params[..., None], features, constants, with_gradient=False)[0]
    traced = np.broadcast_to(value, (len(fits), n))
    direct = traced.copy()
    for row, fit, own in zip(direct, fits.tolist(), params.T, strict=True):
        length = None if lengths is None else lengths[fit]
        variables, values = caller.one_curve(x, held, fit, length)
        if not (trace.program.integrates and is_answer and np.isnan(row).any()):  # else the solution blows up
            with contextlib.suppress(*[Exception] * (trace.may_raise and not np.isfinite(row).all())):
                row[:length] = _call_judge(caller, trace, (variables, own, values), row[:length])
    if not (agrees := _agree(traced, direct, _ODE_SLACK * trace.program.integrates)).all():
        is_guarded = bool(trace.guards) and np.isnan(traced[~agrees]).any()
        reason = " or ".join(trace.guards) if is_guarded else MISMATCH
        raise TraceMismatch(reason, fits[~agrees], is_total=not agrees.any() and not (is_guarded and count > 1))
    if trace.program.may_jump:
        _require_true_slopes(trace, params, features, constants)


def refuse_unless_elementwise(
    caller: Caller, x: Variables, held: Sequence[np.ndarray], near: np.ndarray, gaps: np.ndarray,
    lengths: np.ndarray | None,
) -> None:  # fmt: skip
    """A point with no x can be left out only if no other point's value depends on it."""
    candidates = np.flatnonzero(gaps.any(axis=1) & (np.isfinite(sum(x))).any(axis=1))
    for fit in candidates[:1].tolist():
        variables, values = caller.one_curve(x, held, fit, None if lengths is None else lengths[fit])
        known, params = np.isfinite(sum(variables)), _near(own_row(near.T, fit)[:, None])[:, 0]
        fills = ([np.where(known, v, pick(v[known])) for v in variables] for pick in (np.min, np.max))
        try:
            low, high = (caller.call(filled, params, values).copy() for filled in fills)
            if np.allclose(low[known], high[known], rtol=1e-12, atol=0, equal_nan=True):
                return
        except Exception:  # such as a solver's, for times that are out of order
            caller.call([v[known] for v in variables], params, values)
        raise ValueError(
            "x has a NaN or an infinity, and the model is not elementwise: it needs the whole of x. "
            "Mark missing points in y instead"
        )


def is_pointwise(
    caller: Caller, variables: Sequence[np.ndarray], held: Sequence[np.ndarray], params: np.ndarray
) -> bool:
    """Whether one curve's points keep their values in other company: reversed, without the ends, or a few alone."""
    known = np.isfinite(sum(variables))
    variables = [values[known] for values in variables]
    parts = 1 + bool(caller.form and caller.form.is_complex)
    order, n = np.argsort(variables[0][::parts], kind="stable"), int(np.count_nonzero(known)) // parts
    try:
        with warnings.catch_warnings(action="ignore"):  # a solver complains of times that run backward
            whole = caller.call(variables, params, held).copy()
            for points in (np.arange(n)[::-1], order[1:-1], order[n // 2 :][:2], np.r_[order[:1], order[::3]]):
                which = (parts * points[:, None] + np.arange(parts)).ravel()
                some = [values[which] for values in variables]
                if len(which) and not _agree(caller.call(some, params, held), whole[which]):
                    return False
    except Exception:  # such as an array of its own that has the length of the curve
        return False
    return True
