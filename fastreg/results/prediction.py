"""A fit at new points, with intervals."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..annotations import (
    Data,
    Floats,
    Interval,
)
from ..inputs.batch import Points, Source
from ..inputs.dates import map_times
from ..inputs.labelled import is_labelled
from ..inputs.labels import require_same_rows
from ..inputs.layout import Layout
from ..inputs.per_fit import read_per_fit
from ..runner import one_of
from .estimates import inner

if TYPE_CHECKING:
    from .fit import Fit


Band = Callable[[Points, Any], tuple[np.ndarray, np.ndarray, np.ndarray]]  # (x, fits) to the curve, low and high


def label_points(layout: Layout, x: Any, values: np.ndarray, **axes: Any) -> Any:
    """(fits, points, *axes) values. A labelled batch keeps the coordinate of the new x, or its values."""
    name, labels = "point", None
    if is_labelled(x):
        for dim in reversed(
            [dim for dim in x.dims if dim not in getattr(layout, "dims", ()) and x.sizes[dim] == values.shape[1]]
        ):
            name, labels = dim, x.indexes.get(dim)
    elif layout.wants_labels and not isinstance(x, Mapping | tuple) and np.shape(x) == values.shape[1:2] != (1,):
        labels = np.asarray(x)
    return layout.wrap(values, **{name: labels}, **axes)


def _with_dates(result: "Fit", x: Any) -> tuple[list[Any], int]:
    """Where each group has its own origin, moving all the dates by one unit shows which of the values are dates."""
    assert result._clock is not None
    clock, offsets = result._clock, result._clock.offsets
    arrays, axes = result._new_points(clock.convert(x))
    if not offsets.any():
        return arrays, axes
    later = result._new_points(map_times(x, lambda times: clock.numbers(times) + (times.values.dtype.kind == "M")))[0]
    offsets = offsets.reshape(-1, *[1] * axes)
    return [own - offsets * np.rint(moved - own) for own, moved in zip(arrays, later, strict=True)], axes


def _at_new_points(result: "Fit", x: Any, compute: Callable[[Points, slice], np.ndarray], *core: int) -> np.ndarray:
    arrays, axes = _with_dates(result, x) if result._clock and not result._reads_dates() else result._new_points(x)
    sources = [read_per_fit(values, "the new x", result._layout, axes) for values in arrays]
    points = sources[0].core_shape[0]
    width = points * (len(result.names) + 2) + len(result.names) ** 2 * bool(core)
    return result._collect(lambda fits: compute(tuple(s.take(fits) for s in sources), fits), width, points, *core)


def predict(result: "Fit", x: Any) -> Floats:
    """The model at new points, (*batch, m). They are shared by the batch, or each fit has its own."""
    result, x, label = result._moved_to(x)
    return label(_at_new_points(result, x, result._values))


def predict_interval(
    result: "Fit", x: Any, kind: Interval = "observation", level: float = 0.95, weights: Data | None = None
) -> Floats:
    """Intervals for a new "observation", or for the "mean", as (*batch, m, 2).

    After a weighted fit, an observation needs its `weights` (1 / sigma² after a fit with `sigma`).
    """
    require_same_rows(x=x, weights=weights)
    result, x, label = result._moved_to(x)
    band = result._band(kind, level, weights, per_point=True)
    limits = _at_new_points(result, x, lambda points, fits: np.stack(band(points, fits)[1:], axis=-1), 2)
    return label(limits, end=("low", "high"))


def new_weights(result: "Fit", kind: str, weights: Any, per_point: bool) -> Source:
    """Infinite for the mean, which has no noise of its own."""
    one_of(kind, "kind", Interval)
    if kind == "observation" and weights is None and result._weighted:
        raise ValueError("the fit is weighted, so a new observation's noise depends on its weight: pass weights=")
    if kind == "mean":
        values = np.array(np.inf)
    elif weights is None:
        values = np.array(1.0)
    else:
        values = read_per_fit(weights, "weights", result._layout, int(per_point and np.ndim(weights) > 0)).original
    if (values <= 0).any():
        raise ValueError("the weights of new observations must be positive")
    return read_per_fit(np.atleast_1d(values) if per_point else values[..., None], "weights", result._layout, 1)


def make_band(result: "Fit", kind: str, level: float, weights: Any, per_point: bool = False) -> Band:
    source, quantile = new_weights(result, kind, weights, per_point), distributions.t_quantile(level, result._df_error)

    def band(x: Points, fits: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, gradient = result._values_and_gradient(x, fits)
        if source.core_shape[0] not in (1, values.shape[1]):
            raise ValueError(f"there are {source.core_shape[0]} weights for {values.shape[1]} new points")
        errors = gradient @ result._spread(fits)
        variance = inner(errors, errors)
        half = quantile[fits, None] * np.sqrt(variance + result._noise(values, fits) / source.take(fits))
        return values, values - half, values + half

    return band


def each_fit(result: "Fit", value: Any, name: str) -> np.ndarray:
    return np.broadcast_to(read_per_fit(value, name, result._layout).take(slice(None)), result._layout.count)
