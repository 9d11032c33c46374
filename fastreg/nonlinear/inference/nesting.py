"""What a nonlinear fit gains over a smaller model, and whether that is nested in it."""

from typing import TYPE_CHECKING

import numpy as np

from ...inputs.batch import Chunk, Part
from ...kernels import record
from ...results import comparison
from ...results.estimates import weighted_sums
from ...results.fit import Fit
from ..settings import ROBUST, Settings
from ..solvers.cpu import refit
from ..solvers.restarts import compute_constant_cost

if TYPE_CHECKING:
    from ..result import NonlinearFit


_NESTING_TRIALS = 16


def improvement(result: "NonlinearFit", smaller: Fit | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    loss = result._settings.loss
    if smaller is not None and (smaller._settings.loss if isinstance(smaller, type(result)) else "squared") != loss:
        raise ValueError(f"both fits must use the same loss, here {loss!r}")
    # A parameter that turned out undetermined was still free to help.
    extra = result._estimates.k - (np.ones(result._layout.count) if smaller is None else smaller._field(record.RANK))
    if loss == "squared":
        return comparison.improvement(result, smaller)[0], extra, result._variance
    if smaller is not None and loss not in ROBUST:
        return smaller._field(record.COST) - result._field(record.COST), extra, result._dispersion

    if isinstance(smaller, type(result)):
        theirs = cost_at_scale_of(smaller, result)
    else:
        theirs = result._per_fit(
            lambda part, chunk, _: compute_constant_cost(result._curves(part, chunk), result._settings)
        )
    return theirs - result._field(record.COST), extra, result._dispersion


def cost_at_scale_of(result: "NonlinearFit", reference: "NonlinearFit") -> np.ndarray:
    """The least robust cost of each fit, at the scale of another fit's loss."""

    def refitted(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        curves = result._curves(part, chunk, reference)._replace(starts=[result._estimates.params[:, part.fits]])
        return refit(curves, result._settings._replace(method="lm", max_iter=None)).table[record.COST]

    return result._per_fit(refitted)


def reproduces(result: "NonlinearFit", part: Part, chunk: Chunk, smaller: Fit) -> np.ndarray:
    """Nesting belongs to the models, and a refit may miss it, so one success among a few fits counts for all."""
    which = np.flatnonzero(
        ~np.isnan(result._estimates.params[:, part.fits]).any(axis=0) & np.isfinite(chunk.y).any(axis=1)
    )
    which = which[:: len(which) // _NESTING_TRIALS + 1]
    if not len(which):
        return np.ones(part.count, bool)
    own = result._estimates.params[:, part.fits]
    theirs = dict(zip(smaller.names, smaller._params[part.fits].T, strict=True))
    borrowed = np.array(
        [theirs.get(result.names[j], row) for j, row in zip(result._problem.caller.free, own, strict=True)]
    )
    curves = result._curves(part, chunk)
    curves = curves._replace(starts=[own, borrowed, *curves.starts], loss_scale=None, bounds=None).select(which)
    left = refit(curves, Settings()).table[record.RSS]
    apart = weighted_sums(np.square(result._fitted(part, chunk) - chunk.y), chunk.effective_weights())[which]
    size = weighted_sums(np.square(chunk.y), chunk.effective_weights())[which]
    return np.full(part.count, (left <= 1e-3 * apart + 1e-14 * size).any())
