"""Scratch storage, and the named tuples that hold it.

A function that carves a space with `take` also measures it: `measure` runs it in Python on a range of numbers. So a
layout is written once, and whatever grows with a problem lives in one array that the caller allocates.
"""

from collections.abc import Callable
from typing import Any

from .compiler import inline
from .primitives import Reals, tail

POSITIONS = range(2**60)  # stands in for a space; each run that is carved from it knows its `start`
RECORDS: set[type] = set()
FIELD_PLACES: dict[str, int] = {}


@inline
def take(space: Reals, count: int) -> tuple[Reals, Reals]:
    """The first `count` values, and the rest."""
    return tail(space, 0), tail(space, count)


def measure(carve: Callable[..., tuple[Any, ...]], *sizes: int) -> int:
    """How many values `carve(space, *sizes)` takes. It must return the rest last."""
    return int(carve(POSITIONS, *sizes)[-1].start)


def portable[Class: type](cls: Class) -> Class:
    """Declare a named tuple for code that also runs on a GPU, whose compiler has only plain tuples.

    That target rewrites each use of a field as an index, so a name must have one place in all such tuples.
    """
    for place, name in enumerate(cls._fields):  # type: ignore[attr-defined]
        if FIELD_PLACES.setdefault(name, place) != place:
            raise TypeError(f"the field {name!r} of {cls.__name__} has another place in another portable tuple")
    RECORDS.add(cls)
    return cls
