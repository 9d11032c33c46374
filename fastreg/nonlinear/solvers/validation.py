"""Holds the results of a traced model against direct calls, in the same way for every backend."""

from typing import NamedTuple

import numpy as np

from ...kernels import record
from ...results.estimates import Estimates
from ..checking import MISMATCH, TraceMismatch
from ..tracing.recording import Trace
from .cpu import any_nonzero
from .curves import Curves


class Mismatches(NamedTuple):
    fits: np.ndarray
    reason: str


def _has_same_rss(curves: Curves, estimates: Estimates) -> bool:
    """A quick way to confirm the trace of one curve without weights: a direct call has the RSS that was found."""
    if curves.chunk.weights.size or curves.chunk.lengths is not None or estimates.table.item(record.STATUS, 0):
        return False
    variables, held = [values[0] for values in curves.chunk.x], [values[0] for values in curves.held]
    residuals = curves.chunk.y[0] - curves.caller.call(variables, estimates.params[:, 0], held)
    rss = estimates.table.item(record.RSS, 0)
    return abs(float(residuals.dot(residuals)) - rss) <= 1e-11 * rss


def find_mismatches(
    curves: Curves, trace: Trace, estimates: Estimates, is_exhaustive: bool = False
) -> Mismatches | None:
    """Compare a sample of the fits, or all, with direct calls at their estimates (a failed one's are its start).

    A guard of the lowering acts as the edge of the model's domain, so every fit that may have met one is included.
    """
    if curves.fits == 1 and not trace.program.integrates and _has_same_rss(curves, estimates):
        return None
    params, statuses, fits = estimates.params, estimates.table[record.STATUS], np.zeros(0, np.intp)
    if any_nonzero(statuses):
        params = np.where(params == params, params, curves.starts[0])
        fits = np.flatnonzero(np.isin(statuses, (record.BAD_START, record.STALLED)) & bool(trace.guards))
    reason = " or ".join(trace.guards) if len(fits) else MISMATCH
    try:
        curves.check(trace, np.broadcast_to(params, (len(params), curves.fits)), True, is_exhaustive)
    except TraceMismatch as mismatch:
        fits, reason = np.union1d(fits, mismatch.fits), reason if len(fits) else str(mismatch)
    return Mismatches(fits, reason) if len(fits) else None


def require_match(curves: Curves, trace: Trace, estimates: Estimates) -> None:
    """Raise `Untraceable` on any mismatch, for a caller that cannot treat its fits apart."""
    if mismatches := find_mismatches(curves, trace, estimates):
        raise TraceMismatch(mismatches.reason, mismatches.fits, is_total=False)
