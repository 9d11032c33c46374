"""Lists of curves of unequal lengths, padded with NaN to one batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import frames
from .arrays import as_float64
from .labels import require_same_rows
from .sequences import is_named_array, is_sequence, stack_items, unwrap_items
from .units import attach_unit, compute_weight_factor, get_magnitude, get_unit


def _get_lengths(value: Any) -> list[int] | None:
    """Return the length of each item if `value` is a list of arrays, else None."""
    if not is_sequence(value) or not all(is_sequence(item) or getattr(item, "shape", ()) for item in value):
        return None
    return None if any(map(frames.is_frame, value)) else list(map(len, value))


def _convert_curve(curve: Any, name: str) -> np.ndarray:
    values = np.asarray(curve) if is_sequence(curve) else curve
    is_complex = getattr(getattr(values, "dtype", None), "kind", "") == "c"
    return np.asarray(values) if is_complex else as_float64(frames.as_array(values, name))


def _pad_curves(curves: Any, name: str) -> Any:
    curves, unit = unwrap_items(curves, name)
    arrays = [_convert_curve(curve, f"{name}[{index}]") for index, curve in enumerate(curves)]
    if len(row_shapes := {array.shape[1:] for array in arrays}) > 1:
        raise ValueError(f"the arrays in {name} may differ only in length, but their rows have shapes {row_shapes}")
    dtype = np.result_type(*{array.dtype for array in arrays})
    padded = np.full((len(arrays), max(map(len, arrays)), *row_shapes.pop()), np.nan, dtype)
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array)] = array
    return attach_unit(padded, unit)


def _pad_like_y(value: Any, name: str, y: Any, y_lengths: list[int]) -> Any:
    if (lengths := _get_lengths(value)) is None or len(lengths) != len(y_lengths):
        raise ValueError(f"y is ragged, so {name} must be a list with an array for each of its {len(y_lengths)} curves")
    for index, (length, y_length) in enumerate(zip(lengths, y_lengths, strict=True)):
        if length != y_length:
            raise ValueError(f"{name}[{index}] has {length} values but y[{index}] has {y_length}")
        if frames.is_series(value[index]):
            require_same_rows(**{f"{name}[{index}]": value[index], f"y[{index}]": y[index]})
    return _pad_curves(value, name)


def _pad_variables(x: Any, y: Any, lengths: list[int]) -> Any:
    """Several variables are a dict or a tuple of lists of curves."""
    if isinstance(x, Mapping):
        return {key: _pad_like_y(item, f"x[{key!r}]", y, lengths) for key, item in x.items()}
    if type(x) is tuple and _get_lengths(x) != lengths:
        return tuple(_pad_like_y(item, f"x[{index}]", y, lengths) for index, item in enumerate(x))
    return _pad_like_y(x, "x", y, lengths)


def pad_ragged(x: Any, y: Any, rows: Any, is_design: bool = False) -> tuple[Any, Any, Any]:
    """Return x, y and the call's `Rows`, padded if y is a list of curves of unequal lengths."""
    if type(y) is np.ndarray or (lengths := _get_lengths(y)) is None or len(set(lengths)) < 2:
        return x, y, rows
    padded_y = _pad_curves(y, "y")
    if padded_y.ndim != 2 or rows.axis not in (None, -1, 1):
        raise ValueError("y is ragged, so each of its items must be one 1-D curve, and axis must be -1")
    if _get_lengths(rows.weights) not in (None, [1] * len(lengths)):
        rows = rows._replace(weights=_pad_like_y(rows.weights, "sigma" if rows.is_sigma else "weights", y, lengths))
    if not is_design:
        return _pad_variables(x, y, lengths), padded_y, rows
    design = _pad_like_y(x, "X", y, lengths)
    return design[..., None] if design.ndim == 2 else design, padded_y, rows


def _convert_weight_column(y: Any, rows: Any) -> Any:
    """Convert a named quantity in a dict of columns to the unit of y, before a frame of the dict drops both units."""
    data, column = rows.data, rows.weights
    if not isinstance(data, Mapping) or not isinstance(column, str) or (unit := get_unit(data.get(column))) is None:
        return rows
    y_unit = get_unit(data.get(y) if isinstance(y, str) else y)
    factor = compute_weight_factor(unit, y_unit, "sigma" if rows.is_sigma else "weights")
    return rows._replace(data={**data, column: get_magnitude(data[column]) * np.float64(factor)})


def normalize_curves(x: Any, y: Any, rows: Any) -> tuple[Any, Any, Any]:
    """Replace the forms of x and y that `np.shape` rejects or misreads with arrays."""
    rows = rows if rows.data is None else _convert_weight_column(y, rows)
    if type(x) is type(y) is np.ndarray:
        return x, y, rows
    x, y, rows = pad_ragged(x.values if is_named_array(x) else x, y, rows)
    if type(x) is list and x and get_unit(x[0]) is not None and not np.ndim(x[0]):
        x = stack_items(x, "x")
    return x, stack_items(y, "y") if is_sequence(y) and rows.data is None else y, rows
