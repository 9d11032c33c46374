"""Reads a call whose x is one or more variables of a curve."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from . import frames
from .arguments import convert, look_up
from .batch import Batch
from .forms import Form
from .labelled import is_labelled
from .ragged import normalize_curves
from .reading import Rows, assemble, convert_y, open_data, read_dated, remember
from .sequences import is_named_array


class CurveData(NamedTuple):
    """A problem with one or more variables, each shaped like y."""

    batch: Batch
    variables: tuple[str, ...] | None  # their names, if they came from a frame
    packing: str  # how a model receives them: "alone", or stacked as "rows" or "columns"
    form: Form | None = None  # or else in this one


def read_curves(x: Any, y: Any, rows: Rows) -> CurveData:
    if rows.time_unit is not None:
        return read_dated(read_curves, x, y, rows)
    x, y, rows = normalize_curves(x, y, rows)
    frame = open_data(rows)
    response, axis = convert_y(y, rows, frame)
    if isinstance(x, tuple) and len(x) > 0 and (isinstance(x[0], str) or np.ndim(x[0]) > 0):
        variables, packing = [look_up(variable, "x", frame, response) for variable in x], "rows"
    else:
        variables, packing = _unstack(look_up(x, "x", frame, response), response.values)
    names = tuple(str(frames.as_series(v).name) for v in variables) if all(map(frames.is_series, variables)) else None
    arguments = [convert(v, "x" if len(variables) == 1 else f"x[{i}]") for i, v in enumerate(variables)]
    return CurveData(remember(assemble(arguments, response, axis, rows, frame), x, y, rows), names, packing)


def _unstack(x: Any, y: Any) -> tuple[list[Any], str]:
    """The variables in x, and their packing. A single fit takes them as a frame or, like curve_fit, a 2-D array."""
    if y.ndim == 1 and frames.is_frame(x):
        columns = list(frames.as_frame(x).iter_columns())
        return columns, "rows" if len(columns) > 1 else "alone"
    if y.ndim == 1 and np.ndim(x) == 2 and len(y) in np.shape(x):
        if type(x) is list and len(x[0]) == len(y):  # not stacked, since each variable may have its own unit
            return [frames.as_array(variable, "x") for variable in x], "rows"
        stacked = frames.as_array(x, "x")
        return (list(stacked), "rows") if stacked.shape[1] == len(y) else (list(stacked.T), "columns")
    return [x], "alone"


def read_new_variables(x: Any, count: int, names: tuple[str, ...] | None, packing: str) -> list[np.ndarray]:
    """New values of a fit's `count` variables, each (m,) or (*batch, m)."""
    x = x.values if is_named_array(x) else x
    if frames.is_frame(x) or isinstance(x, Mapping):
        frame = frames.as_frame(x, "the new data")
        x = tuple(frames.column_of(frame, name) for name in names) if names else tuple(frame.iter_columns())
    elif packing == "alone" and is_labelled(x) and x.ndim > 1:
        return [x]  # `read_per_fit` matches its dimensions to the batch's
    elif packing == "alone":
        x = (x,)
    elif packing == "columns" and not isinstance(x, tuple):
        x = np.asarray(x).T
    if not hasattr(x, "__len__") or len(x) != count:
        raise ValueError(f"the fit has {count} variables; pass new values as a tuple of {count} arrays")
    arrays = [np.atleast_1d(frames.as_array(value, "the new x")) for value in x]
    return arrays if count == 1 else list(np.broadcast_arrays(*arrays))
