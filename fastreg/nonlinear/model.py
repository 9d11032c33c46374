"""A user's function: its parameters' names, and optionally a way to start them."""

import annotationlib
import importlib
import inspect
from collections.abc import Callable, Collection
from functools import lru_cache, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple

from ..storage import Fields, former_names, stored_as
from ..stored_code import open_code, store_code

Function = Callable[..., Any]

__getattr__ = former_names(__name__)


class Model:
    """A model function that can find its own starting values. It can be called as the function can.

    `start(x, y)` gets a chunk of fits: y is (fits, n), with NaN for the points left out, and x (or each of a
    tuple of variables) is (fits, n) or (1, n). It returns a value for each parameter, in order or as a dict.
    Each is a number, (fits,), or (candidates, fits) to try several starts and keep the best fit.
    """

    _stored_code: Fields | None = None  # as in `Problem`

    def __init__(self, function: Function, start: Function) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.start = function, start

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)

    @property
    def names(self) -> tuple[str, ...]:
        """The parameters, in order."""
        return read_signature(self.function).names

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_as(self, self._stored_code or freeze(self.function, self.start))

    @classmethod
    def _restored(cls, fields: Fields) -> "Model":
        model = cls(*thaw(fields))
        model._stored_code = fields
        return model

    def __repr__(self) -> str:
        return f"<Model {getattr(self, '__name__', 'function')}(x, {', '.join(self.names)})>"


def _library_model(name: str) -> "Model | None":
    return getattr(importlib.import_module("fastreg.models"), name, None)


def freeze(function: Function, start: Function | None) -> Fields:
    """A model as stored fields: by name if it is the library's, else by value, so that lambdas and closures travel."""
    name = getattr(function, "__name__", "")
    own = _library_model(name) if getattr(function, "__module__", "") == "fastreg.models" else None
    if own is not None and start in (None, own.start):
        return {"name": name, "has_start": start is not None}
    return {"pickled": store_code((function, start))}


def thaw(code: Fields) -> tuple[Any, Any]:
    if "pickled" in code:
        return open_code(code["pickled"], make_fallback=lambda function: (function, None))
    own: Any = _library_model(code["name"])
    return own.function, own.start if code["has_start"] else None


class Signature(NamedTuple):
    names: tuple[str, ...]  # after x
    defaults: dict[str, Any]
    rest: str | None  # the name of *params

    def take(self, count: int) -> tuple[str, ...]:
        """The names when `count` values are passed."""
        required = len(self.names) - len(self.defaults)
        if count < required or (count > len(self.names) and self.rest is None):
            raise ValueError(f"p0 has {count} values, but the model's parameters are {', '.join(self.names)}")
        if count <= len(self.names):
            return self.names[:count]
        return (*self.names, *(f"{self.rest}{i}" for i in range(count - len(self.names))))

    def covering(self, given: Collection[str]) -> tuple[str, ...]:
        """The names up to the last that is `given`. Those of *params are whatever else is given: in the order of
        their numbers if they are named as `take` names them, and else in the order given."""
        others = tuple(name for name in given if name not in self.names) if self.rest else ()
        numbers = {name: str(name).removeprefix(self.rest or "") for name in others}
        if all(number.isdecimal() for number in numbers.values()):
            others = tuple(sorted(others, key=lambda name: int(numbers[name])))
        wanted = [i for i, name in enumerate(self.names) if others or name in given or name not in self.defaults]
        return self.names[: max(wanted, default=-1) + 1] + others


def read_signature(function: Function) -> Signature:
    return _remembered_signature(function) if type(function) is FunctionType else _signature(function)


def parameters_of(function: Function) -> Collection[inspect.Parameter]:
    """Its annotations may name what is imported only for a type checker, so they are not evaluated."""
    return inspect.signature(function, annotation_format=annotationlib.Format.STRING).parameters.values()


def _signature(function: Function) -> Signature:
    if not callable(function):
        raise TypeError(f"the model must be a function f(x, *parameters), not a {type(function).__name__}")
    try:
        parameters = list(parameters_of(getattr(function, "py_func", function)))
    except ValueError:  # a built-in that does not tell
        return Signature((), {}, "p")
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][1:]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    return Signature(
        tuple(p.name for p in positional), {p.name: p.default for p in positional if p.default is not p.empty}, rest
    )


_remembered_signature = lru_cache(maxsize=64)(_signature)
