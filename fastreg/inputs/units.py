"""Quantities of astropy and pint. Only their magnitudes are fitted, so inputs that are combined need a common unit."""

from typing import Any

import numpy as np

from ..optional import comes_from

_CONVERSION_ERRORS = (TypeError, ValueError, AttributeError)  # the base classes of both libraries' unit errors


def get_unit(value: Any) -> Any:
    """Return the unit of a quantity or of an astropy column, or None."""
    if comes_from(value, "astropy"):
        return getattr(value, "unit", None)
    return getattr(value, "units", None) if comes_from(value, "pint") else None


def get_magnitude(value: Any) -> Any:
    """Return `value` without its unit. astropy's `Masked` becomes a NumPy masked array."""
    if comes_from(value, "pint"):
        return value.magnitude
    if not comes_from(value, "astropy"):
        return value
    if hasattr(value, "unmasked"):
        return np.ma.array(np.asarray(value.unmasked), mask=value.mask)
    return np.ma.array(np.asarray(value), mask=value.mask) if np.ma.isMaskedArray(value) else np.asarray(value)


def attach_unit(magnitude: Any, unit: Any) -> Any:
    if unit is None:
        return magnitude
    return type(1 * unit)(magnitude, unit) if comes_from(unit, "pint") else magnitude * unit


def convert_magnitude(magnitude: Any, unit: Any, target_unit: Any, name: str) -> Any:
    """Convert from `unit` to `target_unit`, or raise a ValueError that names both."""
    try:
        if unit == target_unit:
            return magnitude
        return get_magnitude(attach_unit(magnitude, unit).to(target_unit))
    except _CONVERSION_ERRORS as error:
        raise ValueError(
            f"{name} has values in '{unit}', which cannot be converted to '{target_unit}'; "
            "pass compatible units or plain numbers"
        ) from error


def _get_difference_unit(unit: Any) -> Any:
    """Return the unit of a difference of two values, which is another one for offset and logarithmic units."""
    quantity = attach_unit(1.0, unit)
    difference_unit = get_unit(quantity - quantity)
    return getattr(difference_unit, "function_unit", difference_unit)  # astropy's mag(1) does not convert to mmag


def compute_weight_factor(unit: Any, y_unit: Any, name: str) -> float:
    """Return the factor that converts `sigma` to the unit of y, or `weights` to its inverse square."""
    if name == "sigma":
        if y_unit is None and str(unit) not in ("", "dimensionless"):
            raise ValueError(f"sigma is in '{unit}' but y has no unit; give y a unit, or pass sigma as plain numbers")
        if y_unit is None or str(unit) == str(y_unit):
            return 1.0
        return float(convert_magnitude(1.0, _get_difference_unit(unit), _get_difference_unit(y_unit), name))
    if y_unit is None or str(unit) in ("", "dimensionless"):  # weights are relative, so they need no unit
        return 1.0
    return float(convert_magnitude(1.0, unit, _get_difference_unit(y_unit) ** -2, name))
