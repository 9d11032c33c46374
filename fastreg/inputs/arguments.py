"""The first step for any input: it is converted, once, to numbers and the labels that they carry."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from . import frames
from .arrays import as_numbers, is_chunked
from .design import Design, FrameDesign, numbered
from .labelled import coordinate, is_dataset, is_labelled
from .labels import Index, axis_labels, require_one_index
from .sequences import is_named_array, is_sequence, stack_items
from .units import compute_weight_factor, get_unit

# What an argument's axes are, given those of y, which are (*batch, n):
# a "variable" has them, "weights" may also be constant, a "design" adds columns, and "rows" only label the n.
Role = Literal["variable", "weights", "design", "rows"]


class Argument(NamedTuple):
    name: str
    role: Role
    values: Any  # None for "rows"
    labels: Sequence[Index] = ()  # for each axis, if it has any
    dims: tuple[Any, ...] | None = None  # of a DataArray
    library: str | None = None  # of a frame or a series
    given: Any = None  # that DataArray, frame or series
    unit: Any = None  # of a quantity


def describe(value: Any, name: str, role: Role = "rows", values: Any = None) -> Argument:
    """The labels of `value`, beside `values` that were made from it."""
    if is_labelled(value):
        return Argument(
            name, role, values, axis_labels(value), value.dims, None, value, get_unit(getattr(value, "data", None))
        )
    library = frames.library_of(value)
    return Argument(name, role, values, axis_labels(value), None, library, value if library else None, get_unit(value))


def _require_one_order(items: Sequence[Any], name: str) -> None:
    """Raise if pandas series in a list have the same labels in different orders. Groups may have other labels."""
    if len(items) and hasattr(items[0], "iloc"):
        first = items[0].index
        for position, item in enumerate(items):
            is_reordered = hasattr(item, "iloc") and not item.index.equals(first) and item.index.isin(first).all()
            if is_reordered:
                require_one_index([(f"{name}[0]", first), (f"{name}[{position}]", item.index)])


def convert(value: Any, name: str, role: Role = "variable") -> Argument:
    if type(value) is np.ndarray:
        return Argument(name, role, as_numbers(value, name))
    if is_dataset(value):
        raise TypeError(f"{name} is a Dataset; pass one of its variables, or all of them with .to_dataarray()")
    if (index := getattr(value, "row_index", None) if is_named_array(value) else None) is not None:
        import pandas

        value = (pandas.Series if value.values.ndim == 1 else pandas.DataFrame)(value.values, index, copy=False)
    elif is_sequence(value):
        _require_one_order(value, name)
        value = stack_items(value, name)
    return describe(value, name, role, frames.as_array(value.data if is_labelled(value) else value, name))


def convert_weight_unit(weights: Argument, y: Argument) -> Argument:
    """Return `sigma` in the unit of y, or `weights` in its inverse square."""
    if weights.unit is None:
        return weights
    factor, values = compute_weight_factor(weights.unit, y.unit, weights.name), weights.values
    if factor != 1:  # in float64, since the factor can exceed the range of float32
        values = values * np.float64(factor)
    return weights._replace(values=values if is_chunked(values) else np.asanyarray(values), unit=None)


def look_up(value: Any, name: str, frame: Any, y: Argument) -> Any:
    """What a name stands for: a column of the frame, or a coordinate of y. Anything else is itself."""
    if frame is None and isinstance(value, str) and y.dims is not None:
        return coordinate(y.given, value, name)
    return value if frame is None else frames.look_up(value, frame)


def convert_design(X: Any, y: Argument, intercept: bool, known: Design | None) -> tuple[Argument, Design]:
    """X with its columns last, and what they are. A frame's levels are those of the `known` design, if any."""
    if type(X) is not np.ndarray and y.dims is not None and is_labelled(X):
        return _convert_labelled_design(X, y.dims)
    if frames.is_series(X):
        series = frames.as_series(X)
        X = series.alias(series.name or "x1").to_frame()
    if frames.is_frame(X) or (isinstance(X, Mapping) and not is_labelled(X)):
        frame = frames.as_frame(X, "X")
        design = known if isinstance(known, FrameDesign) else FrameDesign(frame, intercept)
        return describe(X, "X", "design", design.encode(frame)), design
    argument = convert(X, "X", "design")
    if argument.values.ndim == 1:
        argument = argument._replace(values=argument.values[:, None], labels=[*argument.labels, None])
    if is_named_array(X) and X.names:
        return argument, Design(X.names)
    return argument, numbered(argument.values.shape[-1] if argument.values.ndim else 0)


def _convert_labelled_design(X: Any, dims: Sequence[Any]) -> tuple[Argument, Design]:
    """From a DataArray with or without a dimension of columns, which is one that y lacks, or a Dataset of columns."""
    X = X.to_dataarray("(column)") if is_dataset(X) else X
    if set(X.dims) <= set(dims):
        X = X.expand_dims({"(column)": [str(X.name or "x1")]})
    across = next(dim for dim in X.dims if dim not in dims)
    design = Design([str(name) for name in X[across].values]) if across in X.coords else numbered(X.sizes[across])
    return convert(X.transpose(..., across), "X", "design"), design
