"""Nested lists whose items have masks or units, which `np.asarray` would discard."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from .resident import DeviceArray
from .units import attach_unit, convert_magnitude, get_magnitude, get_unit

_PLAIN_TYPES = frozenset([float, int, np.float64, np.ndarray, list, tuple])


def is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple) and not is_named_array(value)


def is_named_array(value: Any) -> bool:
    """Whether `value` is a named tuple of an array's `values` and its column `names`, as `standardize` returns."""
    return isinstance(value, tuple) and hasattr(value, "__array__") and hasattr(value, "names")


def _sample_each_type(items: Any) -> Iterator[Any]:
    """Yield one item of each type that is not plain, at any depth. A list of floats needs no Python loop."""
    types = set(map(type, items))
    for item_type in types - _PLAIN_TYPES:
        yield next(item for item in items if type(item) is item_type)
    if any(issubclass(item_type, list | tuple) for item_type in types):
        yield from _sample_each_type(list(chain.from_iterable(filter(is_sequence, items))))


def _needs_unwrapping(item: Any) -> bool:
    if isinstance(item, np.ma.MaskedArray | DeviceArray):
        return True
    return type(item).__module__.partition(".")[0] in ("astropy", "pint") or get_unit(item) is not None


def _iterate_leaves(value: Any) -> Iterator[Any]:
    if is_sequence(value):
        for item in value:
            yield from _iterate_leaves(item)
    else:
        yield value


def _unwrap_item(item: Any, unit: Any, name: str) -> Any:
    if is_sequence(item):
        return [_unwrap_item(inner, unit, name) for inner in item]
    values = np.asarray(item) if type(item) is DeviceArray else get_magnitude(item)
    if np.ma.isMaskedArray(values) and values.dtype.kind in "biufcO":
        values = np.where(np.ma.getmaskarray(values), np.nan, np.ma.getdata(values))
    if unit is None:
        return values
    if (item_unit := get_unit(item)) is not None:
        return convert_magnitude(values, item_unit, unit, name)
    if values is None or np.all(values != values):  # a missing value needs no unit
        return np.nan if values is None else values
    raise ValueError(f"{name} mixes values in '{unit}' with plain numbers; give a unit to all of them or to none")


def unwrap_items(items: Any, name: str) -> tuple[Any, Any]:
    """Return `items` with NaN for masked values and with magnitudes in the first unit, and that unit or None."""
    if not any(map(_needs_unwrapping, _sample_each_type(items))):
        return items, None
    unit = next((unit for unit in map(get_unit, _iterate_leaves(items)) if unit is not None), None)
    return _unwrap_item(items, unit, name), unit


def stack_items(items: Any, name: str, dtype: Any = None) -> Any:
    """Return a nested list as one array, which is a quantity if its items are."""
    items, unit = unwrap_items(items, name)
    try:
        values = np.asarray(items, dtype)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged; pass x and y as lists of arrays with matching lengths, "
            "pad it with NaN, or pass a long table and by="
        ) from error
    return attach_unit(values, unit)
