"""A private copy of a model, and of the helpers that it reaches, whose names for libraries lead elsewhere.

`math` and SciPy convert their arguments, so a stand-in would never reach them. No module is ever patched.
"""

import builtins
import enum
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ...snapshots import iterate_names
from .array import is_foreign, is_traced
from .branches import PRIVATE

LIBRARIES = frozenset(["numpy", "scipy", "pandas", "numba", *sys.stdlib_module_names]) - {"__main__", "test", "code"}
_LONGEST_CONTAINER = 200


def package_of(value: Any) -> str:
    named = value if isinstance(value, FunctionType | type) else type(value)
    return (named.__module__ or "").partition(".")[0]


class Proxy:
    """A module or an object, whose attributes, items and calls are redirected in turn."""

    def __init__(self, subject: Any, redirect: "Redirection") -> None:
        self.__dict__.update(_subject=subject, _redirect=redirect)

    def __getattr__(self, name: str) -> Any:
        member = _read(self, getattr, name)
        if (
            isinstance(member, MethodType)
            and member.__self__ is self._subject
            and package_of(member.__func__) not in LIBRARIES
        ):
            return MethodType(self._redirect(member.__func__), self)
        return self.__dict__.setdefault(name, self._redirect(member))

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.__getattr__("__call__")(*arguments, **options)

    def __getitem__(self, key: Any) -> Any:
        return self._redirect(_read(self, operator.getitem, key))

    def __len__(self) -> int:
        return int(_read(self, len))


def _read(proxy: Proxy, reader: Callable[..., Any], *key: Any) -> Any:
    """It is noted even if it fails, since the model may fall back on a default."""
    if type(proxy) is Proxy:  # a library's object is watched as a whole
        proxy._redirect.reads.append(partial(_or_missing, reader, proxy._subject, *key))
    return reader(proxy._subject, *key)


def _or_missing(reader: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return reader(*arguments)
    except AttributeError, LookupError:
        return Ellipsis


class Redirection:
    """Calling it gives a value's private form. `library` gives that of an array, or of a library's object."""

    def __init__(self, library: Callable[["Redirection", Any], Any], names: dict[str, Any] | None = None) -> None:
        """`names` replace built-in ones."""
        self._library, self._seen = library, dict[int, tuple[Any, Any]]()
        self.reads: list[Callable[[], Any]] = []  # each gets a global or an attribute that the model read
        self._builtins = vars(builtins) | (names or {})
        self._builtins["__import__"] = lambda *arguments, **options: self(__import__(*arguments, **options))

    def __call__(self, value: Any) -> Any:
        if value is None or type(value) in (int, float, bool, str, complex) or is_traced(value):
            return value
        if id(value) not in self._seen:
            self._seen[id(value)] = value, value  # until it is made, in case it holds itself
            self._seen[id(value)] = value, self._make(value)
        return self._seen[id(value)][1]

    def pairs(self) -> list[tuple[Any, Any]]:
        """Each object that the model reached, and its private form."""
        return list(self._seen.values())

    def _make(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict) and len(value) <= _LONGEST_CONTAINER:
            return {key: self(item) for key, item in value.items()} if kind is dict else kind(map(self, value))
        if kind is partial:
            return partial(self(value.func), *self(value.args), **self(value.keywords))
        if package_of(value) == "numba" and hasattr(value, "py_func"):
            return self(value.py_func)
        if kind is MethodType and package_of(value.__func__) not in LIBRARIES:
            return MethodType(self(value.__func__), self(value.__self__))
        if kind is FunctionType and package_of(value) not in LIBRARIES:
            return self._copy(value)
        is_users = package_of(value) not in LIBRARIES and not isinstance(value, type | tuple | dict | enum.Enum)
        if is_users and is_foreign(value):  # a proxy would hide its operators
            return value
        if kind is ModuleType or kind is SimpleNamespace or is_users:
            return Proxy(value, self)
        return self._library(self, value)

    def _copy(self, function: FunctionType) -> FunctionType:
        scope = {"__builtins__": self._builtins, "__name__": function.__module__, PRIVATE: True}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        self._seen[id(function)] = function, copy
        names = set(iterate_names(function.__code__)) & function.__globals__.keys()
        self.reads += [partial(function.__globals__.get, name) for name in names]
        scope |= {name: self(function.__globals__[name]) for name in names}
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            if original != CellType():  # which is empty
                cell.cell_contents = self(original.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        copy.__dict__.update(function.__dict__)
        return copy
