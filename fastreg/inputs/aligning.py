"""The second step: a call's arguments are matched to y, by label and then by shape, with the observations last."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from . import frames
from .arguments import Argument, convert_weight_unit
from .arrays import as_float64
from .labelled import LabelledLayout
from .labels import Index, axis_labels, is_default, require_alike, require_one_index
from .layout import Layout


class OtherShape(ValueError):
    """An input is not shaped like y."""


def align(y: Argument, others: Sequence[Argument], axis: Any) -> tuple[Layout, Any, list[Any]]:
    """The batch's layout, y, and the values of the `others` that have any."""
    response, layout = _lay_out(y, axis)
    if y.labels or any([other.labels or other.library for other in others]) or y.library:
        _match_labels(y, others, layout)
    arranged, widest = [], layout
    for other in others:
        if other.role == "design":
            arranged.append(_arrange(other, layout, core=1))
            widest = _widened(arranged[-1], response, layout)
        elif other.role != "rows":
            arranged.append(
                _like_y(convert_weight_unit(other, y) if other.role == "weights" else other, response, layout)
            )
    return widest, response, arranged


def _lay_out(y: Argument, axis: Any) -> tuple[Any, Layout]:
    values = y.values
    if y.dims is not None:
        labelled = LabelledLayout.of(y.given, axis)
        labelled.row_index = labelled.labels_on(labelled.along)
        return _arrange(y, labelled), labelled
    if values.ndim == 0:
        raise ValueError("y must hold a value for each observation, not one number")
    if axis == -1 and y.given is None:
        return values, Layout(values.shape[:-1])
    if isinstance(axis, bool) or not isinstance(axis, int | np.integer) or not -values.ndim <= axis < values.ndim:
        raise ValueError(f"axis={axis!r} is not an axis of y, whose shape is {values.shape}")
    values = values if axis == -1 else np.moveaxis(values, axis, -1)
    layout = Layout(values.shape[:-1], axis % values.ndim - values.ndim)
    if labels := list(y.labels):
        layout.row_index = labels.pop(axis)
        if labels and layout.axis == -2:
            layout.name_fits(_column_labels(y.given))
        elif labels and not is_default(labels[0]):
            layout.name_fits(labels[0])
    return values, layout


def _labels_as_y(argument: Argument, layout: Layout) -> list[Index]:
    """Those of its axes of fits, then those of its observations. Empty if its axes will not match y's."""
    labels, axes = list(argument.labels), len(layout.shape) + 1
    if argument.role in ("design", "rows"):
        labels = labels[:-1] if len(labels) > 1 else labels
    elif len(labels) == axes:
        labels.append(labels.pop(layout.axis))
    return labels if len(labels) in (1, axes) else []


def _match_labels(y: Argument, others: Sequence[Argument], layout: Layout) -> None:
    """Raise if axes that will be matched by position have labels that say otherwise. The layout takes any it lacks."""
    labels = [(argument, _labels_as_y(argument, layout)) for argument in (*others[:1], y, *others[1:])]
    labels = [(argument, own) for argument, own in labels if own and (y.dims is None or argument.dims is None)]
    # The index of a pandas object names its rows even if it only counts them.
    indexes = [(one.name, own[-1]) for one, own in labels if one.library and own[-1] is one.labels[0] is not None]
    index = require_one_index(indexes)
    wanted = [*layout.fit_labels(), index if layout.row_index is None else layout.row_index]
    for argument, own in labels:
        for given, expected in zip(reversed(own), reversed(wanted), strict=False):
            require_alike(given, expected, argument.name, "y")
    if is_default(layout.row_index) and index is not None:
        layout.row_index = index
    layout.frame_kind = next((one.library for one in (*others[:1], y, *others[1:]) if one.library), "pandas")


def _arrange(argument: Argument, layout: Layout, core: int = 0) -> Any:
    """A DataArray's values in the order of y's dimensions, if y has any."""
    if argument.dims is None or not isinstance(layout, LabelledLayout):
        return argument.values
    dims = argument.dims[: len(argument.dims) - core]
    if dims and layout.along not in dims and argument.role != "weights":
        raise ValueError(
            f"{argument.name} has the dimensions {dims}, but y's observations are taken to run along {layout.along!r}; "
            f"name their dimension, as in axis={dims[-1]!r}"
        )
    return layout.arrange(argument.values, argument.dims, argument.labels, (*layout.dims, layout.along), core)


def _like_y(argument: Argument, y: Any, layout: Layout) -> Any:
    """An input that is (n,) or has y's dimensions."""
    values, name, given = _arrange(argument, layout), argument.name, argument.values.shape
    if values.shape == y.shape[-1:]:
        return values
    if values.ndim == y.ndim and (argument.dims is None or not isinstance(layout, LabelledLayout)):
        values = np.moveaxis(values, layout.axis, -1)
    if argument.role == "weights" and values.shape[-1:] in ((), (1,)) and values.ndim in (0, y.ndim):
        constant = as_float64(values) if np.ma.isMaskedArray(values) else values  # broadcasting drops a mask
        values = np.broadcast_to(constant, (*values.shape[:-1], y.shape[-1]))
    if not _matches(values.shape, y.shape):
        if argument.role == "weights" and given == layout.shape:
            raise OtherShape(describe_per_fit_weights(argument, (layout.axis % y.ndim,), y.ndim))
        raise OtherShape(
            f"{name} has shape {given} but {_describe_y(y, layout, given[0] if given else None)}. "
            "It must be (n,) or shaped like y" + "; several variables go as a tuple" * (name == "x" and len(given) > 1)
        )
    return values


def describe_per_fit_weights(weights: Argument, axes: tuple[int, ...], y_ndim: int) -> str:
    """Return the error message for one weight per fit that lacks y's observation `axes`."""
    name, is_trailing = weights.name, axes[0] == y_ndim - len(axes)
    if is_trailing:
        advice = f"add a trailing axis for each axis of observations: {name}[...{', None' * len(axes)}]"
    else:
        advice = f"add an axis of length 1 for the observations: np.expand_dims({name}, {axes})"
    return f"{name} has shape {weights.values.shape}, the shape of the batch; for one value per fit, {advice}"


def _column_labels(frame: Any) -> Any:
    import pandas

    labels = (axis_labels(frame) or [None, None])[1]
    return pandas.Index(frames.as_frame(frame).columns, dtype=object) if labels is None else labels


def _describe_y(y: Any, layout: Layout, other_length: int | None = None) -> str:
    """y's shape as it was given, and the `axis` that would match an input of `other_length` observations."""
    shape = list(y.shape[:-1])
    shape.insert(layout.axis % y.ndim, y.shape[-1])
    description = f"y has shape {tuple(shape)}, with {y.shape[-1]} observations"
    if other_length == y.shape[-1] or other_length not in shape:
        return description
    axis = shape.index(other_length)
    name = layout.data_dims[axis] if isinstance(layout, LabelledLayout) else axis
    return f"{description}; if they run along its axis of length {other_length}, pass axis={name!r}"


def _matches(shape: tuple[int, ...], y_shape: tuple[int, ...]) -> bool:
    if len(shape) not in (1, len(y_shape)) or shape[-1] != y_shape[-1]:
        return False
    return all(length in (1, wanted) for length, wanted in zip(shape[:-1], y_shape, strict=False))


def _widened(X: Any, y: Any, layout: Layout) -> Layout:
    """The batch of X and y together. It is wider than y's if X has fits that share a response."""
    if X.ndim < 2 or X.shape[-2] != y.shape[-1]:
        raise _mismatch_of_rows(X, y, layout)
    if X.ndim == 2:
        return layout
    try:
        shape = np.broadcast_shapes(X.shape[:-2], layout.shape)
    except ValueError:
        raise ValueError(
            f"X has shape {X.shape} but {_describe_y(y, layout)}; X must be (n, p) or (*batch, n, p)"
        ) from None
    if shape == layout.shape:
        return layout
    wider = Layout(shape, layout.axis % y.ndim - y.ndim)
    wider.frame_kind = layout.frame_kind
    return wider


def _mismatch_of_rows(X: Any, y: Any, layout: Layout) -> ValueError:
    if y.shape == (*X.shape[-2:-1], 1):
        fix = "For a single response pass y as one dimension"
    elif X.shape == y.shape:
        fix = "For one predictor per fit pass X[..., None]"
    elif X.shape[1:] == y.shape[-1:]:
        fix = "X needs a row per observation: pass X.T"
    else:
        fix = "X needs a row per observation"
    return ValueError(f"X has shape {X.shape} but {_describe_y(y, layout, X.shape[-2] if X.ndim > 1 else None)}. {fix}")
