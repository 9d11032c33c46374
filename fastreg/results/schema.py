"""A result's arrays are declared once, with their axes and type. Frames, xarray, Dask and the GPU read that."""

import dataclasses
import enum
import inspect
from collections.abc import Callable
from functools import cache, cached_property, wraps
from typing import Any, Literal, Self, dataclass_transform, overload

import numpy as np
from numpy.typing import NDArray


class Listed(enum.IntEnum):
    """Where an output appears without being asked for by name. Each place includes those before it."""

    NOWHERE = 0
    DATASET = 1
    FRAME = 2


class Output[Value]:
    """An attribute of shape (*batch, *axes), which `compute` gives with one flat axis of fits.

    `field` is its row in the kernels' records, if it is no more than that. A single fit's value passes through `alone`.
    `Value` is its static type: `Any` if it has no axes, since it is a scalar for one fit and an array for a batch.
    """

    def __init__(
        self, compute: Callable[[Any], Any], dtype: type[np.generic], axes: tuple[str, ...], listed: Listed,
        field: int | None = None, alone: Callable[[Any], Any] | None = None,
    ) -> None:  # fmt: skip
        self._compute, self._alone, self.__doc__ = compute, alone, compute.__doc__
        self.dtype, self.axes, self.listed, self.field = dtype, axes, listed, field

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def flat(self, result: Any) -> Any:
        """None if this result has no such values."""
        values = self._compute(result)
        return values if values is None or values.dtype == self.dtype else values.astype(self.dtype)

    @overload
    def __get__(self, result: None, owner: type) -> Self: ...
    @overload
    def __get__(self, result: object, owner: type) -> Value: ...
    def __get__(self, result: Any, owner: type) -> Any:
        if result is None:
            return self
        if (values := self.flat(result)) is not None:
            values = result._present(values, *self.axes)
        values = self._alone(values) if self._alone and isinstance(values, np.generic) else values
        result.__dict__[self.name] = values
        return values


type Declaration[Value] = Callable[[Callable[[Any], Any]], Output[Value]]


@overload
def output(dtype: type[np.generic], /, *, listed: Listed = ..., **options: Any) -> Declaration[Any]: ...
@overload  # the axis "alpha" exists only for a ridge path
def output(dtype: type[np.generic], axis: Literal["alpha"], /, *, listed: Listed = ...) -> Declaration[Any]: ...
@overload
def output[Scalar: np.generic](
    dtype: type[Scalar], axis: str, /, *axes: str, listed: Listed = ..., **options: Any
) -> Declaration[NDArray[Scalar]]: ...
def output(dtype: type[np.generic], /, *axes: str, listed: Listed = Listed.DATASET, **options: Any) -> Declaration[Any]:
    """Declare a method as an `Output`."""
    return lambda compute: Output(compute, dtype, axes, listed, **options)


def recorded(field: int, dtype: type[np.generic], meaning: str, listed: Listed = Listed.DATASET) -> Output[Any]:
    """An `Output` that is a field of each fit's record."""
    declared = Output[Any](lambda result: result._field(field), dtype, (), listed, field)
    declared.__doc__ = meaning
    return declared


@dataclass_transform(kw_only_default=True, frozen_default=True, eq_default=False)
def result_class[Class: type](cls: Class) -> Class:
    """A frozen dataclass. Its fields are what a pickle holds."""
    dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)(cls)
    return cls


@cache
def members_of(kind: type) -> dict[str, Any]:
    """The public members in the order of the source, inherited ones first. A plain field's entry is None."""
    members = dict.fromkeys(field.name for field in dataclasses.fields(kind))
    for base in reversed(kind.__mro__):
        members |= vars(base)
    return {name: member for name, member in members.items() if not name.startswith("_")}


def outputs_of(kind: type, listed: Listed) -> list[Output[Any]]:
    return [member for member in members_of(kind).values() if isinstance(member, Output) and member.listed >= listed]


@cache
def mirror(base: type, kind: type) -> Any:
    """A subclass of `base` that has each other member of the result class `kind`, for data that live elsewhere.

    A method goes to its `_call(name, arguments, options)`, and any other member to its `_read(name)`.
    """

    def mirrored(name: str, member: Any) -> Any:
        if inspect.isfunction(member):
            return wraps(member)(lambda self, *arguments, **options: self._call(name, arguments, options))
        return cached_property(wraps(member, ("__doc__",), ())(lambda self: self._read(name)))

    members = {name: mirrored(name, member) for name, member in members_of(kind).items() if not hasattr(base, name)}
    return type(base.__name__, (base,), members)
