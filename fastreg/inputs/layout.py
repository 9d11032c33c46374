"""Puts flat per-fit arrays back in the shape, and with the labels, of the input."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..storage import Fields, Stored
from . import frames
from .forms import Image, join_parts
from .labels import Index, require_alike

Labels = Mapping[str, Sequence[Any] | None]  # further axes by name, with their labels if they have any


class Layout(Stored):
    """A batch of `shape`, from data whose observations ran along `axis`."""

    groups: np.ndarray | None = None
    group_names: tuple[str, ...] = ()
    names_responses = False  # whether the groups are the labels of y's rows or columns, and not of `by`
    frame_kind = "pandas"
    wants_labels = False  # for the further axes of an output
    row_index: Any = None  # the labels of the observations, as a pandas index
    fit_index: Any = None  # the same, where there is a fit for each observation
    # `on` of a rolling fit: its name, its value for each observation, and its time zone
    order_column: tuple[str, np.ndarray, Any] | None = None
    group_codes: np.ndarray | None = None  # each fit's group, or -1, where there is a fit for each row of a table

    image: Image | None = None  # if the observations had several axes
    is_complex = False  # whether each is two rows of the batch

    def __init__(self, shape: tuple[int, ...], axis: int = -1) -> None:
        self.shape, self.axis, self.count = shape, axis, math.prod(shape)

    def _stored(self) -> Fields:
        """Without the index of the observations, which is as long as the data."""
        return {name: value for name, value in self.__dict__.items() if name != "row_index"}

    def wrap(self, values: np.ndarray, **axes: Sequence[Any] | None) -> Any:
        """`values` is (fits, *axes). A single fit's number comes back as a scalar."""
        return self.label(values.reshape(self.shape + values.shape[1:]), axes)

    def label(self, values: Any, axes: Labels) -> Any:
        """`values` is (*batch, *axes)."""
        return values[()] if values.ndim == 0 else values

    def wrap_rows(self, values: np.ndarray) -> Any:
        """A value per observation, arranged as y was."""
        return self.label_rows(values.reshape(self.shape + values.shape[1:]))

    def label_rows(self, values: Any) -> Any:
        values = join_parts(values) if self.is_complex else values
        return np.moveaxis(values, -1, self.axis) if self.image is None else self.image.restore(values)

    def extended(self, length: int, name: str, labels: Sequence[Any] | None = None) -> "Layout":
        """With one more axis of fits, last. Without `labels` it is the observation axis."""
        layout = Layout((*self.shape, length))
        layout.frame_kind = self.frame_kind
        layout.groups, layout.group_names = self.groups, self.group_names
        layout.fit_index = self.row_index if labels is None and not self.shape else None
        layout.order_column = self.order_column if labels is None else None
        return layout

    def group_columns(self) -> dict[str, np.ndarray]:
        """The labels of the groups, for each column of `by`."""
        if self.groups is None:
            return {}
        fields = self.groups.dtype.names
        columns = [self.groups[field] for field in fields] if fields else [self.groups]
        return dict(zip(self.group_names, columns, strict=True))

    def group_labels(self) -> list[Any]:
        """Each group's label as a user would write it: a tuple if there are several columns."""
        columns = [as_objects(column).tolist() for column in self.group_columns().values()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def fit_labels(self) -> list[Index]:
        """For each axis of the batch."""
        labels: list[Index] = [None] * len(self.shape)
        if self.fit_index is not None:
            labels[-1] = self.fit_index
        elif columns := list(self.group_columns().values()):
            import pandas

            labels[0] = (
                pandas.MultiIndex.from_arrays(columns)
                if len(columns) > 1
                else pandas.Index(columns[0], tupleize_cols=False)
            )
        return labels

    def name_fits(self, index: Index) -> None:
        """After the labels of a frame of responses."""
        names = [
            str(name or ("response" if index.nlevels == 1 else f"response_{i}")) for i, name in enumerate(index.names)
        ]
        levels = [np.asarray(index.get_level_values(i)) for i in range(index.nlevels)]
        self.groups, self.group_names, self.names_responses = as_groups(levels, names), tuple(names), True

    def require_same_fits(self, other: "Layout", name: str) -> None:
        """Raise unless the labels of the fits, where both have any, are the same."""
        dims, other_dims = getattr(self, "dims", None), getattr(other, "dims", None)
        if dims and other_dims and dims != other_dims and set(dims) == set(other_dims):
            raise ValueError(f"{name} have the dimensions {other_dims}, in another order than {dims}")
        for own, others in zip(self.fit_labels(), other.fit_labels(), strict=False):
            require_alike(own, others, "the fits", f"those of {name}")

    def tabulate(self, columns: Iterable[tuple[str, np.ndarray]], rows_per_fit: int) -> Any:
        """A frame of `columns` after the fits' keys, of the kind that came in."""
        keys = [(name, values.repeat(rows_per_fit)) for name, values in self.keys().items()]
        columns = list(columns)
        order = self._tabulate_order([name for name, _ in keys], [name for name, _ in columns], rows_per_fit)
        frame = frames.make_frame([*keys, *order, *columns], self.frame_kind)
        if self.fit_index is not None and self.frame_kind == "pandas":
            frame.index = self.fit_index.repeat(rows_per_fit)
        return frame

    def _tabulate_order(self, keys: list[str], outputs: list[str], rows_per_fit: int) -> list[tuple[str, np.ndarray]]:
        """Return the column of `on`, unless a key or the index has it. An output of the same name keeps that name."""
        if self.order_column is None:
            return []
        name, values, zone = self.order_column
        if name in keys or (self.frame_kind == "pandas" and name in getattr(self.fit_index, "names", ())):
            return []
        values = np.broadcast_to(localize_dates(values, zone), self.shape).repeat(rows_per_fit)
        return [(frames.distinct([*keys, *outputs, name])[-1], values)]

    def keys(self) -> dict[str, np.ndarray]:
        """Columns that tell the fits apart in a table."""
        positions = np.unravel_index(np.arange(self.count), self.shape) if self.shape else ()
        columns = {f"axis_{axis}": position for axis, position in enumerate(positions)}
        if self.groups is None:
            return columns
        group = columns.pop("axis_0")
        return {name: labels[group] for name, labels in self.group_columns().items()} | columns


def as_groups(columns: Sequence[np.ndarray], names: Sequence[str]) -> np.ndarray:
    """Records, if there are several columns."""
    if len(columns) == 1:
        return columns[0]
    records = np.empty(len(columns[0]), [(name, column.dtype) for name, column in zip(names, columns, strict=True)])
    for name, column in zip(names, columns, strict=True):
        records[name] = column
    return records


def localize_dates(dates: np.ndarray, zone: Any) -> np.ndarray:
    """Return UTC `dates` as timestamps in `zone`, or unchanged if `zone` is None."""
    if zone is None:
        return dates
    import pandas

    return np.asarray(pandas.DatetimeIndex(dates).tz_localize("UTC").tz_convert(zone).astype(object))


def as_objects(labels: np.ndarray) -> np.ndarray:
    """Labels as Python objects. NumPy would turn times in nanoseconds into integers."""
    if labels.dtype.kind not in "Mm":
        return labels.astype(object)
    import pandas

    return np.asarray(pandas.Index(labels).astype(object))
