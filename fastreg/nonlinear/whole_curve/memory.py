"""The last few whole-curve traces, each kept for as long as nothing that its model read has changed.

Tracing such a model takes several times as long as fitting one curve with it, and loops call `fit` with the same x.
"""

import pickle
from collections import OrderedDict
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from ...snapshots import iterate_names
from ..calling import Caller
from ..tracing.recording import Trace
from .redirect import LIBRARIES, Proxy, Redirection, package_of

_KEPT = 16
_LARGEST_ARRAY = 2**19  # bytes
_SCALARS = (int, float, bool, str, complex, type(None))
_PURE_MODULES = frozenset(["numpy", "scipy", "numba", "math", "cmath", "functools", "itertools", "operator"])
_READERS = frozenset(["open", "load", "loadtxt", "genfromtxt", "fromfile", "memmap", "loadmat", "load_npz", "eval"])


class _Unwatchable(Exception):
    """A change in it could go unseen."""


def _frozen(value: Any) -> Any:
    """Numbers, arrays and tuples of them, as a key."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if type(value) is not np.ndarray or value.nbytes > _LARGEST_ARRAY or value.dtype.hasobject:
        raise _Unwatchable
    return value.dtype, value.shape, value.tobytes()


def _members(value: Any) -> list[Any]:
    """What a function or container refers to now."""
    if type(value) is not FunctionType:
        return [*value, *value.values()] if type(value) is dict else list(value)
    return [
        value.__code__,
        value.__defaults__,
        value.__kwdefaults__,
        *[c.cell_contents for c in value.__closure__ or ()],
    ]


def _identity(value: Any) -> Any:
    """A bound method, or a number that a property works out, is a new object each time."""
    return (type(value), value) if type(value) in (*_SCALARS, np.float64, MethodType) else id(value)


class Watch:
    """What a redirected model read, and how to tell that it is all still the same. Raises `_Unwatchable`."""

    def __init__(self, copies: list[Redirection]) -> None:
        self._holders: list[Any] = []
        self._arrays: list[np.ndarray] = []
        self._objects: list[Any] = []  # of libraries, such as splines
        self._reads = [read for copy in copies for read in copy.reads]
        for original, private in {id(pair[0]): pair for copy in copies for pair in copy.pairs()}.values():
            self._add(original, private)
        self._kept, self._state = self._look()  # the first only keeps each id unique

    def _add(self, original: Any, private: Any) -> None:
        kind, package = type(original), package_of(original)
        if kind is FunctionType and package not in LIBRARIES:
            self._refuse_if(bool(vars(original)) or not _READERS.isdisjoint(iterate_names(original.__code__)))
            self._holders.append(original)
        elif kind in (list, tuple, dict):
            self._refuse_if(private is original and len(original) > 0)  # it was too long to look into
            self._holders += [original] * (kind is not tuple)
        elif isinstance(original, np.ndarray):
            self._arrays.append(original)
        elif kind is ModuleType:
            self._refuse_if(original.__name__.partition(".")[0] in LIBRARIES - _PURE_MODULES)
        elif kind in (MethodType, BuiltinFunctionType) and type(owner := original.__self__) is not ModuleType:
            if owner is not None and (kind is BuiltinFunctionType or package_of(original.__func__) in LIBRARIES):
                self._add(owner, owner)
        elif not (kind is partial or type(private) is Proxy or _is_fixed(original)):
            self._refuse_if(package not in ("numpy", "scipy") or kind in (np.vectorize, np.ufunc))  # a user's function
            self._objects.append(original)

    @staticmethod
    def _refuse_if(condition: bool) -> None:
        if condition:
            raise _Unwatchable

    def _look(self) -> tuple[list[Any], Any]:
        try:
            members = [member for holder in self._holders for member in (holder, *_members(holder))]
            members += [read() for read in self._reads]
            pickled = pickle.dumps(self._objects) if self._objects else b""
        except Exception as error:  # an attribute has gone, or an object does not pickle
            raise _Unwatchable from error
        self._refuse_if(len(pickled) > _LARGEST_ARRAY)
        return members, (list(map(_identity, members)), _frozen(self._arrays), pickled)

    def sees_no_change(self) -> bool:
        return bool(self._look()[1] == self._state)


def _is_fixed(value: Any) -> bool:
    """A number, or a function or class of a library that only computes."""
    if isinstance(value, np.generic):
        return not isinstance(value, np.void)  # which is a view of its array
    if isinstance(value, np.ufunc | np.vectorize):
        return isinstance(value, np.ufunc) and not value.__name__.endswith("(vectorized)")
    package = value.__module__ if type(value) is BuiltinFunctionType else package_of(value)
    is_code = isinstance(value, type | FunctionType | BuiltinFunctionType)
    is_code |= package != "functools" and hasattr(value, "__wrapped__")  # as NumPy's and Numba's dispatchers have
    return is_code and (str(package).partition(".")[0] in _PURE_MODULES or value in _SCALARS)


class _Entry(NamedTuple):
    inputs: Any
    watch: Watch
    trace: Trace


_entries = OrderedDict[Any, _Entry]()  # by the identity of the model, which the watch keeps alive


def _inputs(caller: Caller, x: Any, held: Any) -> Any:
    if max(map(len, (*x, *held))) > 1:
        raise _Unwatchable
    return _frozen((caller[1:], x, held))


def remember(caller: Caller, x: Any, held: Any, copies: list[Redirection], trace: Trace) -> None:
    """Only if every fit has the same x and held values, and all that the model read can be watched."""
    forget(caller)
    if sum([values.nbytes for values in trace.features]) > 8 * _LARGEST_ARRAY:
        return
    try:
        entry = _Entry(_inputs(caller, x, held), Watch(copies), trace._replace(is_remembered=True))
    except _Unwatchable:
        return
    _entries[_identity(caller.function)] = entry
    if len(_entries) > _KEPT:
        _entries.popitem(last=False)


def recall(caller: Caller, x: Any, held: Any) -> Trace | None:
    if (entry := _entries.get(_identity(caller.function))) is None:
        return None
    try:
        return entry.trace if entry.inputs == _inputs(caller, x, held) and entry.watch.sees_no_change() else None
    except _Unwatchable:
        return None


def forget(caller: Caller) -> None:
    _entries.pop(_identity(caller.function), None)
