"""A chunk of curves with its starts and bounds: traced, laid out for a kernel, or evaluated."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...inputs.batch import Chunk
from ...inputs.resident import DeviceArray
from ...kernels.cpu.nonlinear import Data
from ..calling import Caller, NeedsOwnLengths
from ..checking import check_trace, refuse_unless_elementwise
from ..tracing.recording import Trace
from ..tracing.symbols import Untraceable
from ..whole_curve.memory import forget
from ..whole_curve.recording import trace_model
from .differences import DirectCurve

_NO_ROWS = np.empty((0, 1))


class Curves(NamedTuple):
    """A chunk with all that is needed to fit it. Tables are (rows, fits or 1)."""

    caller: Caller
    chunk: Chunk
    fits: int
    held: Sequence[np.ndarray]
    starts: Sequence[np.ndarray]
    bounds: np.ndarray | None
    loss_scale: Any = None  # a number or (fits,), if it is given
    is_guess: bool = False  # whether the starts are fastreg's own, so that the model may well refuse them

    def select(self, which: np.ndarray) -> "Curves":
        def pick(table: Any) -> Any:
            return table[..., which] if np.shape(table)[-1:] > (1,) else table

        held, starts = (
            [values[which] if len(values) > 1 else values for values in self.held],
            list(map(pick, self.starts)),
        )
        return Curves(
            self.caller,
            self.chunk.select(which),
            len(which),
            held,
            starts,
            pick(self.bounds),
            pick(self.loss_scale),
            self.is_guess,
        )

    def trace(self) -> Trace | None:
        """None if the model is to be differenced. It is still to be checked. Raises `Untraceable`."""
        if self.caller.refusal or not self.chunk.y.shape[1]:
            return None
        lengths, n = self.chunk.lengths, self.chunk.y.shape[1]
        is_padded = lengths is not None and lengths.min(initial=n) < n
        return trace_model(self.caller, self.chunk.x, self.held, is_padded or self._ends_early())

    def _ends_early(self) -> bool:
        """Whether NaN pads some curve's x and y, in a batch that is not grouped."""
        x, y = self.chunk.x[0], self.chunk.y
        return len(x) > 1 and bool((np.isnan(x[:, -1]) & np.isnan(y[:, -1])).any())

    def check(self, trace: Trace, params: np.ndarray, is_answer: bool, is_exhaustive: bool = False) -> None:
        """Raises `Untraceable` if the trace differs from a direct call at, or for a start near, the `params`."""
        try:
            check_trace(
                self.caller, trace, self.chunk.x, self.held, params, self.chunk.lengths, is_answer, is_exhaustive
            )
        except Exception:
            forget(self.caller)
            raise

    def try_trace(self) -> Trace | None:
        """The trace, if there is one that holds at the first start."""
        try:
            if trace := self.trace():
                self.check(trace, self.starts[0], is_answer=True)
        except Untraceable, NeedsOwnLengths:
            return None
        return trace

    def weights(self) -> np.ndarray:
        """The chunk's, with a point left out where x is NaN, and spoiling its fit where x is infinite."""
        x, weights, lengths = self.chunk.x, self.chunk.weights, self.chunk.lengths
        if all([np.count_nonzero(np.isfinite(values)) == values.size for values in x]):
            return weights
        total = sum(np.abs(values) for values in x)
        finite = np.isfinite(total)
        gaps = ~finite if lengths is None else ~finite & (np.arange(finite.shape[1]) < lengths[:, None])
        if not gaps.any():
            return weights
        refuse_unless_elementwise(self.caller, x, self.held, self.starts[0], gaps, lengths)
        return np.where(finite, 1.0, total) * (weights if weights.size else 1.0)


def stack_rows(rows: Sequence[Any]) -> Any:
    """Numbers and arrays over the fits, as a (rows, fits or 1) table."""
    if not rows:
        return _NO_ROWS
    if all([type(row) is float or type(row) is int for row in rows]):
        return np.array(rows, float)[:, None]
    if any(type(row) is DeviceArray for row in rows):
        return DeviceArray.stack(rows)
    return np.array(np.broadcast_arrays(*map(np.ravel, rows)), float)


@lru_cache
def open_bounds(k: int) -> np.ndarray:
    return np.repeat([-np.inf, np.inf], k)[:, None]


def lay_out(curves: Curves, trace: Trace) -> Data:
    n, features = curves.chunk.y.shape[1], trace.features
    if len(features) == 1 and features[0].dtype == np.float64:
        stacked = features[0].reshape(1, features[0].size // n, n)
    else:
        stacked = np.array(np.broadcast_arrays(np.zeros((1, n)), *features)[bool(features) :], float)
    bounds = open_bounds(trace.program.k) if curves.bounds is None else curves.bounds
    return Data(stacked, curves.chunk.y, curves.weights(), stack_rows(trace.constants), bounds, trace.program.is_linear)


def evaluate(
    caller: Caller,
    x: tuple[np.ndarray, ...],
    held: Sequence[np.ndarray],
    params: np.ndarray,
    lengths: np.ndarray | None,
    with_gradient: bool,
    solves_odes: bool = False,
) -> np.ndarray:
    """The model, and then its derivatives if asked for, at `params` (k, fits): (1 or k + 1, fits, n).

    One curve is a direct call, unless the model `solves_odes`, which its trace does to more digits.
    """
    count, n = params.shape[1], x[0].shape[1]
    found = np.full((1 + len(params) * with_gradient, count, n), np.nan)
    solved = ~np.isnan(params).any(axis=0)
    if not n or not solved.any():
        return found
    trace = None
    if with_gradient or count > 1 or solves_odes:
        trace = Curves(caller, Chunk(x, np.zeros((1, n)), x[0], lengths), count, held, [params], None).try_trace()
    if trace is not None:
        outputs = trace.program.run(params[..., None], trace.features, trace.constants, with_gradient)
        for row, values in zip(found, outputs, strict=True):
            row[:] = values
        if not trace.guards:
            return found
        solved &= np.isnan(found[0]).any(axis=1)
    for fit in np.flatnonzero(solved).tolist():
        curve = DirectCurve.of(caller, x, held, fit, lengths, None)
        if with_gradient:
            curve.tabulate(params[:, fit], found[:, fit])
        else:
            found[0, fit, : len(curve.variables[0])] = curve(params[:, fit])
    return np.where(np.isnan(sum(x)), np.nan, found)
