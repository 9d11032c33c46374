"""Whether a fit's model may be called again: unchanged since, and at other points than the fitted ones."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from ...inputs.batch import Chunk, Part
from ...inputs.per_fit import read_per_fit
from ...inputs.variables import read_new_variables
from ...kernels import record
from ...results import calibration
from ...runner import INLINE
from ..checking import is_pointwise
from ..solvers.curves import evaluate

if TYPE_CHECKING:
    from ..result import NonlinearFit


_POINTWISE_TRIALS = 4


NOT_POINTWISE = "the model's value at a point depends on the other points, as in t - t[0] or a convolution"


def _own_points(result: "NonlinearFit") -> Iterator[tuple[int, list[np.ndarray], list[Any]]]:
    """A few of the fits that have estimates, each with its variables and fixed values."""
    solved = np.flatnonzero(~np.isnan(result._estimates.params).any(axis=0))
    fits = solved[:: len(solved) // _POINTWISE_TRIALS + 1]
    batch = result._require_batch(fits)
    for part in [one for several in batch.parts(1, INLINE, fits) for one in several.singly()]:
        chunk, held = batch.read(part), result._problem.held(result._extras, part.fits)
        yield (
            part.fits.start,
            *result._problem.caller.one_curve(chunk.x, held, 0, None if chunk.lengths is None else chunk.lengths[0]),
        )


def is_model_pointwise(result: "NonlinearFit") -> bool:
    """Whether the model's value at a point depends on that point alone. Without the data it is taken to."""
    if result._was_pointwise is not None or not result._holds_data:
        return result._was_pointwise is not False
    with np.errstate(all="ignore"):
        curves, params = _own_points(result), result._estimates.params
        return all(is_pointwise(result._problem.caller, x, held, params[:, fit]) for fit, x, held in curves)


@np.errstate(all="ignore")
def require_same_model(result: "NonlinearFit") -> None:
    """A snapshot of the model cannot hold all that it may read, such as a file."""
    fits = np.flatnonzero(result._statuses == record.OK)[:1]
    try:
        batch = result._require_batch(fits)
    except ValueError:  # without its data there is no telling
        return
    for part in batch.parts(1, INLINE, fits):
        chunk, rss = batch.read(part), result._field(record.RSS)[fits[0]]
        weights = chunk.effective_weights()
        size, found = (np.nansum(weights * v**2) for v in (chunk.y, chunk.y - result._fitted(part, chunk)))
        if abs(found - rss) > 1e-2 * rss + 1e-8 * size:
            raise ValueError(
                "the model no longer gives the curve that was fitted: it reads a file, a cache or another "
                "object that could not be copied, and that has changed since"
            )


def new_points(result: "NonlinearFit", x: Any) -> tuple[list[Any], int]:
    arrays = read_new_variables(x, result._variable_count, result._variables, result._problem.caller.packing)
    result._require_same_model()
    if not result._is_pointwise and not (_spans_own_points(result, arrays) or _interleaves(result, arrays)):
        advice = (
            "begin the new times with the first fitted one"
            if result._solves_odes
            else "predict at all the fitted points"
        )
        raise ValueError(f"{NOT_POINTWISE}; {advice}, or call the model with the estimates")
    return arrays, 1


def _spans_own_points(result: "NonlinearFit", arrays: list[Any]) -> bool:
    """Whether new points are the fitted ones, or lie between the same ends and give the same values there."""
    sources = [read_per_fit(values, "the new x", result._layout, 1) for values in arrays]

    def agrees(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        new = tuple(source.take(part.fits) for source in sources)
        last = (slice(None), -1) if chunk.lengths is None else (np.arange(part.count), chunk.lengths - 1)
        same = np.all([(a[:, 0] == b[:, 0]) & (a[:, -1] == b[last]) for a, b in zip(new, chunk.x, strict=True)], axis=0)
        if not same.all():
            return same
        predicted = result._values(new, part.fits)
        ends = [(predicted[:, 0], values[:, 0]), (predicted[:, -1], values[last])]
        return np.all([np.isclose(a, b, rtol=1e-9, atol=0, equal_nan=True) for a, b in ends], axis=0)

    return bool(sources[0].core_shape[0] and result._per_fit(agrees).all())


def _interleaves(result: "NonlinearFit", arrays: list[Any]) -> bool:
    """Whether the fitted and the new times keep their values when they are taken together, as an ODE's do."""
    if len(arrays) > 1 or not result._solves_odes or not result._holds_data:
        return False
    source, caller = read_per_fit(arrays[0], "the new x", result._layout, 1), result._problem.caller
    for fit, (own,), held in _own_points(result):
        new, params = source.take(slice(fit, fit + 1))[0], result._estimates.params[:, fit]
        times, places = np.unique(np.r_[own, new], return_inverse=True)
        apart, together = (
            [
                evaluate(caller, (t[None],), [np.array([v]) for v in held], params[:, None], None, False, True)[0, 0]
                for t in each
            ]
            for each in ((own, new), (times,))
        )
        if not np.allclose(np.concatenate(apart), together[0][places], rtol=0, atol=1e-6 * np.abs(together[0]).max()):
            return False
    return True


def range_of_x(result: "NonlinearFit", within: Any) -> tuple[np.ndarray, np.ndarray]:
    if not result._is_pointwise:
        raise ValueError(NOT_POINTWISE + ", so it cannot be solved for x")
    return calibration.range_of_x(result, within)
