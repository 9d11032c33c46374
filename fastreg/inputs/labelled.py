"""xarray in and out."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..optional import comes_from, require
from .frames import distinct
from .layout import Labels, Layout


def is_labelled(value: Any) -> bool:
    return type(value) is not np.ndarray and hasattr(value, "dims") and comes_from(value, "xarray")


def is_dataset(value: Any) -> bool:
    return is_labelled(value) and hasattr(value, "data_vars")


def coordinate(y: Any, label: str, name: str) -> Any:
    if label not in y.coords:
        raise ValueError(f"{name}={label!r} is not one of y's coordinates, {tuple(y.coords)}")
    return y[label]


def _xarray() -> Any:
    return require("xarray", "xarray")


class LabelledLayout(Layout):
    """A batch whose axes have names and coordinates."""

    wants_labels = True

    def __init__(self, sizes: Mapping[Any, int], coords: Mapping[Any, Any], along: Any = None, axis: int = -1) -> None:
        super().__init__(tuple(sizes.values()), axis)
        self.dims, self.coords, self.along = tuple(sizes), dict(coords), along

    @classmethod
    def of(cls, y: Any, axis: Any) -> "LabelledLayout":
        if axis not in y.dims and not (isinstance(axis, int | np.integer) and -y.ndim <= axis < y.ndim):
            raise ValueError(f"axis={axis!r} is not one of y's dimensions, {y.dims}")
        along = axis if axis in y.dims else y.dims[axis]
        sizes = {dim: size for dim, size in y.sizes.items() if dim != along}
        return cls(sizes, y.coords.variables, along, y.dims.index(along))

    @property
    def data_dims(self) -> tuple[Any, ...]:
        """y's dimensions, in its own order."""
        return (*self.dims[: self.axis], self.along, *self.dims[self.axis :])

    def _coords_on(self, dims: Sequence[Any]) -> dict[Any, Any]:
        return {name: coord for name, coord in self.coords.items() if set(coord.dims) <= set(dims)}

    def label(self, values: Any, axes: Labels) -> Any:
        if values.ndim == 0:
            return values[()]
        coords, dims = self._coords_on(self.dims), list(self.dims)
        for name, labels in axes.items():
            dims.append(name + "_" if name in self.dims or name in coords else name)
            coords |= {} if labels is None else {dims[-1]: list(labels)}
        return _xarray().DataArray(values, coords, dims)

    def label_rows(self, values: Any) -> Any:
        if self.image is not None:
            return _xarray().DataArray(super().label_rows(values), self.image.coords, self.image.dims)
        return _xarray().DataArray(super().label_rows(values), self._coords_on(self.data_dims), self.data_dims)

    def arrange(self, values: Any, own: Sequence[Any], labels: Sequence[Any], dims: Sequence[Any], core: int) -> Any:
        """Values whose dimensions are `own`, with `dims` first, of length one where it lacks them, then `core` more."""
        others = [dim for dim in own if dim not in dims]
        if len(others) > core:
            raise ValueError(f"an input has the dimensions {own}, but only {tuple(dims)} can be matched with y's")
        for dim, index in zip(own, labels, strict=True):
            if dim in dims and dim in self.coords and index is not None and not index.equals(self.labels_on(dim)):
                raise ValueError(f"an input's coordinate {dim!r} differs from y's; align them first")
        ordered = values.transpose([own.index(dim) for dim in (*dims, *others) if dim in own])
        return ordered[(*[slice(None) if dim in own else None for dim in dims], ...)]

    def extended(self, length: int, name: str, labels: Sequence[Any] | None = None) -> Layout:
        dim = self.along if labels is None else name
        coords = self.coords if labels is None else self.coords | {name: _xarray().Variable(name, labels)}
        layout = LabelledLayout(dict(zip((*self.dims, dim), (*self.shape, length), strict=True)), coords)
        layout.order_column = self.order_column if labels is None else None
        return layout

    def fit_labels(self) -> list[Any]:
        return [self.labels_on(dim) for dim in self.dims]

    def coordinate(self, name: Any) -> Any:
        return _xarray().DataArray(self.coords[name].to_base_variable())

    def labels_on(self, dim: Any) -> Any:
        return self.coords[dim].to_index() if dim in self.coords else None

    def keys(self) -> dict[str, np.ndarray]:
        positions = zip(self.dims, super().keys().values(), strict=True)
        return {str(dim): self.coords[dim].values[at] if dim in self.coords else at for dim, at in positions}


def with_labels(layout: Layout) -> LabelledLayout:
    """The same batch with named axes, numbered unless it has names or groups already."""
    if isinstance(layout, LabelledLayout):
        return layout
    dims, coords = [f"axis_{axis}" for axis in range(len(layout.shape))], {}
    if columns := layout.group_columns():
        dims[0] = "group" if len(columns) > 1 else layout.group_names[0]
        coords = {name: _xarray().Variable(dims[0], labels) for name, labels in columns.items()}
    return LabelledLayout(dict(zip(dims, layout.shape, strict=True)), coords)


def with_columns_last(value: Any, names: Sequence[str], is_named: bool = False) -> Any:
    """A Dataset's variables, or a DataArray's entries along the dimension that has these `names`, in their order."""
    value = value.to_dataarray("(column)") if is_dataset(value) else value
    for dim in value.dims:
        labels = [str(label) for label in value[dim].values] if dim in value.coords else []
        if labels and set(names) <= set(labels):
            return value.isel({dim: [labels.index(name) for name in names]}).transpose(..., dim)
    last = value.dims[-1] if value.dims else None
    if is_named and last in value.coords and value[last].dtype.kind in "OU" and value.sizes[last] == len(names):
        raise ValueError(f"the new X has the columns {value[last].values.tolist()}, but the fit has {list(names)}")
    return value


def make_date_variable(dims: Any, values: np.ndarray, zone: Any) -> Any:
    """Dates stay in UTC with their `zone` as an attribute, since netCDF has no time zones."""
    return _xarray().Variable(dims, values, {} if zone is None else {"time_zone": f"UTC (converted from {zone})"})


def attach_attributes(values: Any, attributes: Mapping[str, Any]) -> Any:
    return (values if is_labelled(values) else _xarray().DataArray(values)).assign_attrs(attributes)


def make_dataset(arrays: Mapping[str, Any]) -> Any:
    """As in a frame, an array with the name of a coordinate or a dimension gets a trailing underscore."""
    labels = {
        name for array in arrays.values() if is_labelled(array) for name in (*array.dims, *getattr(array, "coords", ()))
    }
    names = distinct([*labels, *arrays])[len(labels) :]
    return _xarray().Dataset(dict(zip(names, arrays.values(), strict=True)))


def assign_order_coordinate(dataset: Any, layout: Layout) -> Any:
    """Add `on` of a rolling fit as a coordinate of the last batch dimension, unless y had it."""
    if layout.order_column is None or layout.order_column[0] in getattr(layout, "coords", ()):
        return dataset
    name, values, zone = layout.order_column
    name = distinct([*dataset.variables, name])[-1]
    return dataset.assign_coords({name: make_date_variable(with_labels(layout).dims[-1], values, zone)})
