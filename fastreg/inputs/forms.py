"""The form in which a model takes its x and gives its values, where that is more than variables shaped like y."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ..storage import stored_by_name

Container = Literal["alone", "tuple", "list", "dict", "frame", "stack"]


@stored_by_name
class Entry(NamedTuple):
    """One item of x: a variable of the batch, an array of each fit's own of any shape, or a value for all."""

    key: Any
    variable: int | None = None
    own: int | None = None  # its place among the values that the model holds, from the end
    value: Any = None
    shape: tuple[int, ...] = ()  # of one fit's; for a variable only if that is not (n,)
    dtype: str = "float64"
    levels: np.ndarray | None = None  # of labels, for which the variable holds codes


@stored_by_name
class Form(NamedTuple):
    container: Container
    entries: tuple[Entry, ...]
    image: tuple[int, ...] = ()  # the shape of a fit's points, if they have several axes
    is_complex: bool = False  # then the batch has each point twice, for its real and its imaginary part
    complaint: str = ""  # what is wrong with x, if the model turns out to give a value for each of its points

    @property
    def is_by_point(self) -> bool:
        """Whether x holds nothing but a row for each point."""
        return not self.image and all(entry.variable is not None for entry in self.entries)

    def _item(self, entry: Entry, variables: Sequence[Any], held: Sequence[Any]) -> Any:
        if entry.own is not None:
            return held[entry.own].copy()
        if entry.variable is None:
            return entry.value.copy() if type(entry.value) is np.ndarray else entry.value
        values = variables[entry.variable][:: 1 + self.is_complex].copy()
        if entry.shape:
            values = values.reshape(self.image)[tuple(map(slice, entry.shape))]
        if entry.levels is not None:
            return entry.levels[np.nan_to_num(np.asarray(values)).astype(np.intp)]
        return values if entry.dtype == "float64" else values.astype(entry.dtype)

    def pack(self, variables: Sequence[Any], held: Sequence[Any]) -> Any:
        """One fit's x, as a copy that the model may overwrite."""
        items = {entry.key: self._item(entry, variables, held) for entry in self.entries}
        if self.container == "frame":
            return _as_frame(items)
        if self.container == "stack" and type(last_index := self.entries[-1].key) is tuple:
            return np.stack(list(items.values())).reshape((*(index + 1 for index in last_index), -1))
        kinds: dict[str, Any] = {"alone": lambda values: values[0], "tuple": tuple, "list": list, "stack": np.stack}
        return items if self.container == "dict" else kinds[self.container](list(items.values()))


def _as_frame(columns: dict[Any, Any]) -> Any:
    import pandas

    known = {name: getattr(column, "known", column) for name, column in columns.items()}
    return Columns(columns) if any(column is None for column in known.values()) else pandas.DataFrame(known)


class Columns:
    """Stands for a frame whose columns differ by fit, while a model is traced."""

    def __init__(self, columns: dict[Any, Any]) -> None:
        self._columns, self.columns, self.shape = (
            columns,
            list(columns),
            (len(next(iter(columns.values()))), len(columns)),
        )

    def __getitem__(self, key: Any) -> Any:
        return Columns({name: self._columns[name] for name in key}) if type(key) is list else self._columns[key]

    def __getattr__(self, name: str) -> Any:
        if name not in self._columns:
            raise AttributeError(f"a frame that differs by fit has no traceable .{name}")
        return self._columns[name]

    def __len__(self) -> int:
        return self.shape[0]

    def to_numpy(self) -> Any:
        return np.column_stack(list(self._columns.values()))

    values = property(to_numpy)


@stored_by_name
class Image(NamedTuple):
    """The axes of y that were made one axis of points."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    dims: tuple[Any, ...] | None = None  # all of y's, and its coordinates, if it has them
    coords: dict[Any, Any] | None = None

    def flatten(self, values: Any) -> Any:
        """An array with as many axes as y, with these last and as one."""
        moved = np.moveaxis(values, self.axes, range(-len(self.axes), 0))
        leading = moved.shape[: -len(self.axes)]
        whole = moved if moved.shape == leading + self.shape else np.broadcast_to(moved, leading + self.shape)
        return whole.reshape((*leading, int(np.prod(self.shape))))

    def restore(self, values: Any) -> Any:
        return np.moveaxis(values.reshape(values.shape[:-1] + self.shape), range(-len(self.axes), 0), self.axes)


def join_parts(values: Any, axis: int = -1) -> Any:
    """Complex numbers, from their parts in turn."""
    parts = np.moveaxis(values, axis, -1)
    return np.moveaxis(parts[..., ::2] + 1j * parts[..., 1::2], -1, axis)


def split_parts(values: Any) -> Any:
    """The reverse, along the last axis. If either part of a number is missing, both are."""
    parts = [np.where(np.isnan(values), np.nan, part) for part in (values.real, values.imag)]
    return np.stack(parts, axis=-1).reshape((*values.shape[:-1], 2 * values.shape[-1]))
