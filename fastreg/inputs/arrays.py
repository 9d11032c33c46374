"""Checks that an input holds real numbers, without converting it."""

import datetime
from numbers import Number
from typing import Any

import numpy as np

from ..optional import comes_from
from .resident import DeviceArray, compare
from .sequences import is_sequence, stack_items
from .units import get_magnitude

_TIME_UNIT = (
    "convert them to numbers or, for the x of ols, polyfit, rolling_ols or fit, pass time_unit='s', 'h', 'D' or 'year'"
)
_WHY_NOT = {
    "c": "complex numbers; fit the real and imaginary parts, or the modulus",
    "M": f"dates; {_TIME_UNIT}",
    "m": f"durations; {_TIME_UNIT}",
    "U": "text; convert it to numbers",
    "S": "text; convert it to numbers",
    "T": "text; convert it to numbers",
}


def is_chunked(value: Any) -> bool:
    return type(value) is not np.ndarray and hasattr(value, "__dask_graph__") and comes_from(value, "dask", "dask_expr")


def is_on_device(value: Any) -> bool:
    return type(value) is not np.ndarray and hasattr(value, "__cuda_array_interface__")


def refuse(name: str, kind: str) -> TypeError:
    return TypeError(f"{name} holds {_WHY_NOT.get(kind, 'values that are not numbers')}")


def as_numbers(value: Any, name: str) -> Any:
    """An array of booleans, integers or floats. Masked, memory-mapped, chunked and device arrays stay as they are."""
    if type(value) is not np.ndarray and not isinstance(value, np.ma.MaskedArray | DeviceArray):
        value = _with_known_shape(value, name) if is_chunked(value) else _converted(value, name)
    if value.dtype.kind == "O":
        return _from_objects(value, name)
    if value.dtype.kind not in "biuf":
        raise refuse(name, value.dtype.kind)
    return value


def _with_known_shape(chunked: Any, name: str) -> Any:
    if not hasattr(type(chunked), "chunks"):
        raise TypeError(f"{name} is a Dask frame or series; compute it, or use .to_dask_array(lengths=True)")
    if np.isnan(chunked.shape).any():
        raise ValueError(f"{name} has chunks of unknown size; call its .compute_chunk_sizes() first")
    return chunked


def _converted(value: Any, name: str) -> np.ndarray:
    if value is None:
        raise TypeError(f"{name} is missing")
    if isinstance(value, str):
        raise TypeError(f"{name} is the text {value!r}; to name a column, also pass the frame as data=")
    if comes_from(value, "scipy"):
        raise TypeError(f"{name} is sparse; convert it with .toarray()")
    if is_on_device(value) and not comes_from(value, "jax", "jaxlib"):  # JAX hands NumPy a copy by itself
        raise TypeError(f"{name} is on the GPU, where only the arrays of fit and ols may be; copy it to the host")
    values = get_magnitude(stack_items(value, name) if is_sequence(value) else value)
    return values if np.ma.isMaskedArray(values) else np.asarray(values)


def _from_objects(values: np.ndarray, name: str) -> np.ndarray:
    numbers = np.full(values.size, np.nan)
    for i, item in enumerate(np.ma.filled(values, np.nan).flat):
        if isinstance(item, Number | np.bool_) and not isinstance(item, complex):
            numbers[i] = item
        elif isinstance(item, datetime.date | datetime.timedelta) or type(item).__name__ == "Period":
            raise refuse(name, "m" if isinstance(item, datetime.timedelta) else "M")
        elif item is not None and type(item).__name__ != "NAType":
            raise TypeError(f"{name} holds {item!r}, a {type(item).__name__}, which is not a real number")
    return numbers.reshape(values.shape)


def as_float64(values: np.ndarray) -> np.ndarray:
    """Native, aligned float64 in the same layout and on the host, with NaN for masked entries."""
    if type(values) is not np.ndarray:
        if not np.ma.isMaskedArray(values):
            return as_float64(np.asarray(values))
        return np.where(np.ma.getmaskarray(values), np.nan, as_float64(np.asarray(np.ma.getdata(values))))
    if values.dtype == np.float64 and values.flags.aligned:
        return values
    if values.itemsize <= 8:
        return values.astype(np.float64)
    with np.errstate(over="ignore"):  # a long double that is too large becomes an infinity, which is a status
        return values.astype(np.float64)


def any_below(values: Any, limit: float) -> bool:
    """For a check before any work. A chunked array is not computed for it, so it passes."""
    if type(values) is DeviceArray:
        return compare(values, limit)[0]
    if is_chunked(values) or not values.size:
        return False
    return bool(np.fmin.reduce(np.ma.filled(values, 1) if np.ma.isMaskedArray(values) else values, axis=None) < limit)


def all_below(left: Any, right: Any) -> bool:
    """False for a NaN. Chunked arrays pass."""
    if type(left) is DeviceArray or type(right) is DeviceArray:
        return not compare(left, right)[1]
    return is_chunked(left) or is_chunked(right) or not np.count_nonzero(~np.less(left, right))


def any_less(left: Any, right: Any) -> bool:
    """False for a NaN, and for chunked arrays."""
    if type(left) is DeviceArray or type(right) is DeviceArray:
        return compare(left, right)[0]
    return not is_chunked(left) and not is_chunked(right) and bool(np.count_nonzero(np.less(left, right)))


def all_at_most(left: Any, right: Any) -> bool:
    """False for a NaN on the host. Chunked arrays pass."""
    if type(left) is DeviceArray or type(right) is DeviceArray:
        return not compare(right, left)[0]
    return is_chunked(left) or is_chunked(right) or not np.count_nonzero(~np.less_equal(left, right))
