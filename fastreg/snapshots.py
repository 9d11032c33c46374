"""Copies a user's function with the closures, globals and attributes that it reads, as they are now.

A result calls its model long after the fit, by when a loop may have changed them. Library code is shared, not copied.
"""

import builtins
import contextlib
import dis
import io
import pickle
import sys
import sysconfig
from collections.abc import Collection, Iterator
from functools import lru_cache, partial
from inspect import getattr_static
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_MAX_COPIED_BYTES = 2**26  # of one array; a larger one is shared, and a change in it is detected on use
_IMMUTABLE = frozenset([int, float, complex, bool, str, bytes, type(None), np.float64, np.ufunc, BuiltinFunctionType])
_LIBRARY_PATHS = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


def iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code`, and in the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from iterate_names(constant)


@lru_cache(maxsize=1024)
def _get_names(code: CodeType) -> frozenset[str]:
    """The strings among the constants are included, since `getattr` may take them."""
    return frozenset([*iterate_names(code), *(value for value in code.co_consts if type(value) is str)])


@lru_cache(maxsize=1024)
def _get_imports(code: CodeType) -> tuple[str, ...]:
    return tuple(step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME")


def _import_module(copies: dict[str, ModuleType], name: str, *arguments: Any) -> ModuleType:
    """`__import__`, with `copies` in place of their modules. `import a.b` binds the package, and is left alone."""
    is_copied = name in copies and ("." not in name or arguments[2])
    return copies[name] if is_copied else __import__(name, *arguments)


@lru_cache(maxsize=1024)
def is_library(module_name: str | None) -> bool:
    """Return whether a module is installed, rather than the user's own script, notebook or project."""
    package = (module_name or "__main__").partition(".")[0]
    if package in ("__main__", "test", "code"):
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return (
        package in ("fastreg", *sys.stdlib_module_names) or path.startswith(_LIBRARY_PATHS) or "site-packages" in path
    )


def _is_plain_data(member: Any) -> bool:
    return not hasattr(type(member), "__get__") and not isinstance(member, type)


def _get_data_names(module: ModuleType) -> list[str]:
    return [name for name, value in vars(module).items() if not name.startswith("__") and _is_plain_data(value)]


class _Snapshot:
    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any]] = {}  # by id: the original, which keeps that unique, and its copy

    def take(self, value: Any, names: Collection[str] = ()) -> Any:
        """`names` are the attributes that may be read, if the value is a module or a class."""
        kind = type(value)
        if kind in _IMMUTABLE:
            return value
        if kind is ModuleType:
            return value if is_library(value.__name__) else self._copy_module(value, names)
        if id(value) not in self._copies:
            self._copies[id(value)] = value, value  # until it is made, in case it holds itself
            self._copies[id(value)] = value, self._copy(value, names)
        return self._copies[id(value)][1]

    def _copy(self, value: Any, names: Collection[str]) -> Any:
        kind = type(value)
        if kind is FunctionType:
            is_shared = is_library(value.__globals__.get("__name__")) and value.__closure__ is None
            return value if is_shared or is_library(value.__module__) else self._copy_function(value)
        if isinstance(value, np.ndarray):
            return value if value.nbytes > _MAX_COPIED_BYTES else value.copy(order="K")
        if isinstance(value, type):
            return self._copy_class(value, names)
        if kind is MethodType:
            return MethodType(self.take(value.__func__), self.take(value.__self__))
        if kind.__module__.startswith("numba"):  # which froze its globals when it was compiled
            return value
        return self._copy_object(value)

    def _copy_function(self, function: FunctionType) -> FunctionType:
        names, original_scope = _get_names(function.__code__), function.__globals__
        scope = {name: original_scope.get(name) for name in ("__name__", "__package__", "__builtins__")}
        if imported := self._copy_local_imports(function.__code__):
            scope["__builtins__"] = vars(builtins) | {"__import__": partial(_import_module, imported)}
        cells = function.__closure__ and tuple(CellType() for _ in function.__closure__)
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        self._copies[id(function)] = function, copy
        for name in names & original_scope.keys():
            scope[name] = self.take(original_scope[name], names)
        for cell, original in zip(cells or (), function.__closure__ or (), strict=True):
            if original != cell:  # which is empty
                cell.cell_contents = self.take(original.cell_contents, names)
        copy.__defaults__ = function.__defaults__ and tuple(self.take(v, names) for v in function.__defaults__)
        copy.__kwdefaults__ = self.take(function.__kwdefaults__)
        copy.__qualname__, copy.__doc__ = function.__qualname__, function.__doc__
        copy.__dict__.update({name: self.take(value) for name, value in vars(function).items()})
        return copy

    def _copy_local_imports(self, code: CodeType) -> dict[str, ModuleType]:
        modules = {name: sys.modules.get(name) for name in _get_imports(code) if not is_library(name)}
        return {name: self.take(module, _get_names(code)) for name, module in modules.items() if module}

    def _copy_module(self, module: ModuleType, names: Collection[str]) -> ModuleType:
        copy = self._copies.setdefault(id(module), (module, ModuleType(f"{module.__name__} (snapshot)")))[1]
        for name in (vars(module).keys() & names) - vars(copy).keys():
            setattr(copy, name, None)
            setattr(copy, name, self.take(getattr(module, name), names))
        copy.__getattr__ = partial(getattr, module)
        return copy

    def _copy_class(self, cls: type, names: Collection[str]) -> type:
        """Only a class that is a namespace of settings is copied, since instances of another may be tested for it."""
        if is_library(cls.__module__) or type(cls) is not type or cls.__init__ is not object.__init__:  # type: ignore[misc]
            return cls
        members = {name: getattr(cls, name) for name in names if not name.startswith("__") and hasattr(cls, name)}
        data = {name: self.take(member) for name, member in members.items() if _is_plain_data(member)}
        return type(cls.__name__, (cls,), data | {"__module__": cls.__module__}) if data else cls

    def _copy_object(self, value: Any) -> Any:
        """Pickling walks any object. One that cannot be pickled, such as an open file, is shared."""
        members, buffer = list[Any](), io.BytesIO()

        def set_aside(member: Any) -> int | None:
            is_special = isinstance(member, type | FunctionType | ModuleType) or type(member) is np.ndarray
            if member is value or not (is_special or type(member).__module__.startswith("numba")):
                return None
            names = _get_data_names(member) if type(member) is ModuleType else ()
            members.append(member if isinstance(member, type) else self.take(member, names))
            return len(members) - 1

        try:
            pickler = pickle.Pickler(buffer)
            pickler.persistent_id = set_aside  # type: ignore[method-assign]
            pickler.dump(value)
            unpickler = pickle.Unpickler(io.BytesIO(buffer.getvalue()))
            unpickler.persistent_load = members.__getitem__  # type: ignore[method-assign]
            copy = unpickler.load()
        except Exception:
            return value
        return value if copy is value else self._with_class_members(copy)

    def _with_class_members(self, instance: Any) -> Any:
        """Give a user's object the values that it would read from its class."""
        for cls in type(instance).__mro__ if hasattr(instance, "__dict__") else ():
            for name, member in vars(cls).items() if not is_library(cls.__module__) else ():
                if not name.startswith("_") and _is_plain_data(member):
                    vars(instance).setdefault(name, self.take(member))
        if methods := self._copy_methods(type(instance)):
            cls, attributes = type(instance), {"__module__": "__main__", "__slots__": ()}
            with contextlib.suppress(TypeError):  # a class that forbids subclasses keeps its methods
                object.__setattr__(instance, "__class__", type(cls.__name__, (cls,), methods | attributes))
        return instance

    def _copy_methods(self, cls: type) -> dict[str, Any]:
        """Return the methods and properties of a user's class, with the globals that they read as they are now."""
        methods: dict[str, Any] = {}
        for base in () if is_library(cls.__module__) else cls.__mro__:
            for name, member in vars(base).items() if not is_library(base.__module__) else ():
                if (name == "__call__" or not name.startswith("__")) and getattr_static(cls, name) is member:
                    if type(member) is FunctionType:
                        methods[name] = self.take(member)
                    elif type(member) is property:
                        methods[name] = member.getter(self.take(member.fget))
                    elif type(member) in (staticmethod, classmethod):
                        methods[name] = type(member)(self.take(member.__func__))
        return methods


def take_snapshot(value: Any, names: Collection[str] = ()) -> Any:
    """Return a copy of `value` that later changes to the user's variables and objects do not reach."""
    return _Snapshot().take(value, names)
