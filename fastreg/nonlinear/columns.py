"""Finds out how a model reads its x: which columns of a frame by name, or the rows of an array."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .model import Model, read_signature

_MOST_VARIABLES = 16


class _NeedsAll(Exception):
    pass


class _Watched:
    """Notes the columns that are asked for."""

    def __init__(self, names: Sequence[Any]) -> None:
        self.__dict__.update(names=names, asked=[])

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str) or key not in self.__dict__["names"]:
            raise _NeedsAll if isinstance(key, str | list) else TypeError
        self.__dict__["asked"].append(key)
        import pandas

        return pandas.Series(np.linspace(0.5, 1, 7), name=key)

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("__") or (name in ("T", "shape") and name not in self.__dict__["names"]):
            return object.__getattribute__(self, name)
        return self[name]


def _with_trial_values(model: Any, p0: Any) -> Callable[[Any], Any]:
    """The model as a function of x alone."""
    function = model.function if isinstance(model, Model) else model
    signature = read_signature(function)
    given = len(p0) if isinstance(p0, Mapping) else np.shape(p0)[-1] if signature.rest and np.ndim(p0) else 0
    params = [signature.defaults.get(name, np.float64(0.9)) for name in signature.names]
    params += [np.float64(0.9)] * (given - len(params) if signature.rest else 0)
    return np.errstate(all="ignore")(lambda x: function(x, *params))


def columns_read(model: Any, p0: Any, names: Sequence[Any]) -> Sequence[Any] | None:
    """None if the model takes the columns as an array's rows. One that it never reads may hold anything."""
    call, frame = _with_trial_values(model, p0), _Watched(names)
    asked = frame.__dict__["asked"]
    try:
        call(frame)
    except _NeedsAll:
        return names
    except Exception:  # so it may have had more to read
        return names if asked else None
    return [name for name in names if name in asked] or None


def takes_rows_as_variables(model: Any, p0: Any, x: Any, y: Any) -> bool:
    """For an x that is shaped like y, as two variables of two fits are: whether only all of it makes a curve."""
    if type(x) is not np.ndarray or x.ndim < 2 or not 1 < len(x) <= _MOST_VARIABLES or x.shape != np.shape(y):
        return False
    call = _with_trial_values(model, p0)

    def makes_one_curve(given: np.ndarray) -> bool:
        try:
            return np.shape(call(given.astype(float))) == x.shape[1:]
        except Exception:
            return False

    return not makes_one_curve(x[0]) and makes_one_curve(x)
