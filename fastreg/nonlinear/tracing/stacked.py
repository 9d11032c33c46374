"""Stand-ins for an x or a fixed value that differs by fit, so that one call of a model serves many curves."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .symbols import Graph, PerFit, Symbol, Untraceable

_ELEMENTWISE = {np.where, np.clip, np.sinc, np.nan_to_num, np.round, np.real, np.copy, np.zeros_like, np.ones_like}
_IN_FIRST_ARGUMENT = {np.interp, np.full_like, np.digitize}
_REDUCTIONS = ("mean", "sum", "min", "max", "std", "var", "median")


class Stacked(PerFit, NDArrayOperatorsMixin):
    """(fits, n) values, or (fits, 1) for a number, that act as one curve's would: x.mean() and x[0] are each fit's own.

    Any other use gets the plain array, and sets `graph.may_pool`, since it may mix the fits.
    """

    dtype = np.dtype(float)

    def __init__(self, values: np.ndarray, graph: Graph, is_padded: bool) -> None:
        self.values, self._graph, self._is_padded = values, graph, is_padded

    def _like(self, values: Any) -> Any:
        return Stacked(values, self._graph, self._is_padded) if np.ndim(values) == 2 else values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        self._graph.may_pool = True
        return np.array(self.values, dtype, copy=copy)

    def _apply(self, function: Callable[..., Any], operands: Any, options: Any, is_safe: bool) -> Any:
        def plain(item: Any) -> Any:
            self._graph.may_pool |= not is_safe or (type(item) is np.ndarray and item.ndim > 1)
            return item.values if type(item) is Stacked else tuple(map(plain, item)) if type(item) is tuple else item

        return self._like(function(*map(plain, operands), **{name: plain(item) for name, item in options.items()}))

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        if any(issubclass(type(operand), Symbol) for operand in operands):
            return NotImplemented
        (out,) = options.pop("out", (None,))
        result = self._apply(getattr(ufunc, method), operands, options, method == "__call__" and not ufunc.signature)
        if type(out) is Stacked and out.values.shape[1] > 1:  # in place; a number is only rebound
            out.values = result.values
            return out
        self._graph.may_pool |= out is not None and type(out) is not Stacked
        return result

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> Any:
        name = function.__name__.removeprefix("nan").replace("amin", "min").replace("amax", "max")
        if any(issubclass(kind, Symbol) for kind in kinds):
            return NotImplemented
        if name == "polyval" and len(operands) == 2:  # whose list of coefficients NumPy does not look into
            return sum(c * operands[1] ** i for i, c in enumerate(operands[0][::-1]))
        if name in _REDUCTIONS and len(operands) == 1 and function.__name__.startswith("nan"):
            return self._reduce(name, True, **options)
        if name in (*_REDUCTIONS, "ptp", "any", "all") and len(operands) == 1:
            return getattr(self, name)(**options)
        is_first_only = not any(type(item) is Stacked for item in (*operands[1:], *options.values()))
        is_safe = function in _ELEMENTWISE or (function in _IN_FIRST_ARGUMENT and is_first_only)
        return self._apply(function, operands, options, is_safe)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return partial(self._reduce, name, self._is_padded)
        if name in ("astype", "copy", "clip", "round"):
            return lambda *given, **named: self._apply(getattr(np.ndarray, name), (self, *given), named, True)
        if name.startswith("__"):
            raise AttributeError(name)
        self._graph.may_pool = True
        return getattr(self.values, name)

    def _reduce(self, name: str, skips_nan: bool, axis: Any = None, **options: Any) -> Any:
        """The NaN that pad a group are no part of it."""
        filled = np.where(np.isnan(self.values).all(axis=1, keepdims=True), 0, self.values)
        return self._like(getattr(np, "nan" * skips_nan + name)(filled, axis=1, **options | {"keepdims": True}))

    def ptp(self) -> Any:
        return self.max() - self.min()

    def _unanimous(self, answers: Any) -> np.bool_:
        """The model will branch on the answer, so one trace serves only if every curve gives the same."""
        self._graph.may_pool |= self._is_padded
        if answers.any() != answers.all():
            raise Untraceable("it branches on a value that differs between the fits")
        return np.bool_(answers.all())

    def any(self, axis: Any = None) -> np.bool_:
        return self._unanimous(self.values.any(axis=1))

    def all(self, axis: Any = None) -> np.bool_:
        return self._unanimous(self.values.all(axis=1))

    def __bool__(self) -> bool:
        if self.values.shape[1] > 1:
            raise ValueError("the truth value of an array is ambiguous")
        return bool(self.all())

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int:
            self._graph.may_pool |= self._is_padded or type(index) is not slice
            return self._like(self.values[:, index])
        places = np.full(len(self.values), index)
        if index < 0:  # from the end of each fit's own points
            places += self.values.shape[1] - np.argmax(~np.isnan(self.values[:, ::-1]), axis=1)
        return self._like(np.take_along_axis(self.values, places[:, None], axis=1))

    def __setitem__(self, index: Any, values: Any) -> None:
        self._graph.may_pool, self.values = True, self.values.copy()
        self.values[index.values if type(index) is Stacked else (slice(None), index)] = values

    def __len__(self) -> int:
        self._graph.may_pool |= self._is_padded
        return int(self.values.shape[1])
