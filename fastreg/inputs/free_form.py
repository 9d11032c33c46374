"""Reads the data of `fit`, whose x may be anything that its model takes, and whose y may be complex or an image."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..status import warn
from . import frames
from .aligning import OtherShape, align, describe_per_fit_weights
from .arguments import Argument, convert, convert_weight_unit, describe, look_up
from .arrays import as_float64, is_chunked
from .batch import Batch, Source
from .forms import Container, Entry, Form, Image, split_parts
from .groups import Grouping, group
from .labelled import LabelledLayout, is_labelled
from .layout import Layout
from .ragged import normalize_curves
from .reading import Rows, assemble, convert_y, open_data, read_dated, remember
from .sequences import is_sequence, stack_items
from .units import get_magnitude
from .variables import CurveData, read_curves

OWN = "own"  # with an entry's place, the key of its array in `Batch.extras`
ColumnsRead = Callable[[Sequence[Any]], Sequence[Any] | None]  # of a frame's names, those that a model reads by name
_POINT = "(point)"


def is_complex(value: Any) -> bool:
    if type(value) in (list, tuple):
        return any(map(is_complex, value[:100]))
    kinds = list(value.dtypes) if frames.library_of(value) == "pandas" and frames.is_frame(value) else None
    return isinstance(value, complex) or any(
        getattr(kind, "kind", "") == "c" for kind in kinds or [getattr(value, "dtype", None)]
    )


def read_model_data(x: Any, y: Any, rows: Rows, columns_read: ColumnsRead) -> CurveData:
    """`rows.axis` is None if it was not given."""
    if rows.time_unit is not None:
        return read_dated(lambda x, y, rows: read_model_data(x, y, rows, columns_read), x, y, rows)
    is_guess, rows = rows.axis is None, rows._replace(axis=-1) if rows.axis is None else rows
    if (
        type(x) is type(y) is np.ndarray
        and x.shape == y.shape[-1:]
        and rows.axis == -1
        and "c" not in x.dtype.kind + y.dtype.kind
    ):
        return read_curves(x, y, rows)  # the usual case, which has no time to spare
    x, y, rows = normalize_curves(x, y, rows)
    frame = open_data(rows)
    given, response = (_native(frames.look_up(value, frame)) for value in (x, y))
    names = columns_read(list(frames.as_frame(given).columns)) if frames.is_frame(given) else None
    container, items = take_apart(given, names, frame)
    if is_guess:
        _refuse_if_image(list(items.values()), response)
    complaint, is_free = "", type(rows.axis) in (tuple, list) or is_complex(response) or container in ("dict", "frame")
    if not is_free and all(map(_is_real_array, items.values())):
        try:
            return read_curves(x, y, rows)
        except OtherShape as error:
            complaint = str(error)
    batch, form = _read_free_form(container, items, response if is_complex(response) else y, rows, frame)
    keys = tuple(entry.key for entry in form.entries if entry.variable is not None)
    variables = keys if container in ("dict", "frame") and keys else None
    packing = "alone" if len(batch.x) == 1 else "rows"
    return CurveData(remember(batch, x, y, rows, columns=names), variables, packing, form._replace(complaint=complaint))


def _native(value: Any) -> Any:
    return value.to_native() if hasattr(value, "to_native") else value


def _is_real_array(value: Any) -> bool:
    """Or something that is meant for one, and whose faults `read_curves` will name."""
    is_array = isinstance(value, str | list | tuple | range) or hasattr(value, "__array__") or hasattr(value, "shape")
    return is_array and not is_complex(value) and not isinstance(value, np.generic)


def take_apart(x: Any, names: Sequence[Any] | None, frame: Any = None) -> tuple[Container, dict[Any, Any]]:
    """`names` are the columns to take, if x is a frame that is read by name."""
    if names is not None:
        table = frames.as_frame(x)
        return "frame", {name: frames.column_of(table, name).to_native() for name in names}
    if isinstance(x, Mapping):
        return "dict", {key: _native(frames.look_up(item, frame)) for key, item in x.items()}
    is_ragged = type(x) is list and len({np.shape(item) for item in x[:20]}) > 1
    if is_ragged or (isinstance(x, tuple) and any(isinstance(item, str) or np.ndim(item) for item in x[:20])):
        return "list" if is_ragged else "tuple", {i: _native(frames.look_up(item, frame)) for i, item in enumerate(x)}
    return "alone", {0: x}


def _refuse_if_image(items: Sequence[Any], y: Any) -> None:
    """Variables that span y's last two axes, as a mesh grid does, are most likely those of one image."""
    if np.ndim(y) < 2 or len(items) < 2:
        return
    lines, shape = {}, np.shape(y)[-2:]
    for item in items:
        if type(item) is np.ndarray and item.ndim == 2 and item.dtype.kind in "iuf" and min(shape) > 1:
            for axis, line in enumerate((item[:, :1], item[:1])):
                if line.size == shape[axis] and (item[:2] == line[:2]).all() and (item == line).all() and np.ptp(line):
                    lines[axis] = np.diff(line.ravel())
    if len(lines) == 2:
        advice = "For one fit of each image pass axis=(-2, -1); for a fit of each row, axis=-1"
        message = f"x is a grid over the last two axes of y, whose shape is {np.shape(y)}. {advice}"
        if all(np.allclose(steps, steps[0]) for steps in lines.values()):
            raise ValueError(message)
        warn(f"Each row of y is fitted alone, though {message}.")


def _convert_complex(value: Any, name: str, role: Any = "variable") -> Argument:
    value = stack_items(value, name) if is_sequence(value) else value
    values = get_magnitude(value.data if is_labelled(value) else value)
    values = values if is_chunked(values) else np.ma.filled(np.ma.asarray(values, complex), np.nan)
    return describe(value, name, role, values)


def _image_of(y: Argument, axis: Sequence[Any]) -> Image:
    positions = [y.dims.index(own) if y.dims and own in y.dims else own for own in axis]
    try:
        axes = tuple(sorted(normalize_axis_tuple(positions, y.values.ndim)))
    except TypeError, ValueError:
        raise ValueError(f"axis={axis!r} are not distinct axes of y, whose shape is {y.values.shape}") from None
    coords = None if y.dims is None else dict(y.given.coords.variables)
    return Image(tuple(y.values.shape[i] for i in axes), axes, y.dims, coords)


def _with_axes_of_y(argument: Argument, y: Argument, image: Image) -> Any:
    """Its values with as many axes as y, of which those of the image may have length one. Raises `OtherShape`."""
    values, shape = argument.values, y.values.shape
    if argument.dims is not None and y.dims is not None:
        layout = LabelledLayout(y.given.sizes, y.given.coords.variables)
        values = layout.arrange(values, argument.dims, argument.labels, y.dims, 0)
    elif values.ndim == len(image.axes) or not values.ndim:
        lengths = dict(zip(image.axes, values.shape, strict=False))
        values = values.reshape([lengths.get(axis, 1) for axis in range(len(shape))])
    if values.ndim != len(shape) or any(
        own not in (1, wanted) for own, wanted in zip(values.shape, shape, strict=True)
    ):
        batch_shape = tuple(length for axis, length in enumerate(shape) if axis not in image.axes)
        if argument.role == "weights" and argument.values.shape == batch_shape:
            raise OtherShape(describe_per_fit_weights(argument, image.axes, len(shape)))
        raise OtherShape(f"{argument.name} has shape {argument.values.shape}, but y's images have {image.shape}")
    return values


def _flat_response(y: Argument, image: Image) -> Argument:
    values = image.flatten(y.values)
    if y.dims is None:
        return Argument("y", "variable", values)
    dims = [dim for axis, dim in enumerate(y.dims) if axis not in image.axes]
    coords = {name: own for name, own in y.given.coords.variables.items() if set(own.dims) <= set(dims)}
    return describe(type(y.given)(values, coords, (*dims, _POINT)), "y", "variable", values)


class _Points(NamedTuple):
    """y as it was given, and with one axis of points."""

    given: Argument
    flat: Argument
    axis: Any
    image: Image | None

    def as_variable(self, argument: Argument) -> tuple[Argument, tuple[int, ...]]:
        """And the shape that a model gets it in, if it is that of an image. Raises `OtherShape`."""
        shape: tuple[int, ...] = ()
        if self.image is not None and (argument.values.shape != self.flat.values.shape[-1:] or argument.dims):
            values = _with_axes_of_y(argument, self.given, self.image)
            shape = tuple(values.shape[axis] for axis in self.image.axes)
            argument = Argument(argument.name, argument.role, self.image.flatten(values))
        if self.flat.dims and argument.dims and not set(argument.dims) <= set(self.flat.dims):
            raise OtherShape(argument.name)
        align(self.flat, [argument], self.axis)
        return argument, shape

    def as_own(self, argument: Argument) -> Any:
        """(*batch, ...) values if the argument has an array for each fit; else None."""
        layout, values = align(self.flat, [], self.axis)[0], argument.values
        if argument.dims is not None and isinstance(layout, LabelledLayout):
            core = len(set(argument.dims) - set(layout.dims))
            return (
                layout.arrange(values, argument.dims, argument.labels, layout.dims, core)
                if core < values.ndim
                else None
            )
        if not layout.shape or values.ndim != self.given.values.ndim:
            return None
        axes = self.image.axes if self.image else (layout.axis,)
        values = np.moveaxis(values, axes, range(-len(axes), 0))
        return values if values.shape[: len(layout.shape)] == layout.shape else None


def _convert_item(key: Any, item: Any, container: Container, y: Argument) -> tuple[Argument | None, np.ndarray | None]:
    """None for what is no real array. Labels become codes, which come with their levels."""
    name, item = "x" if container == "alone" else f"x[{key!r}]", look_up(item, "x", None, y)
    if container == "frame" and frames.is_text(frames.as_series(item)):
        codes, levels = frames.factorize(item, name)
        return describe(item, name, "variable", np.where(codes < 0, np.nan, codes)), levels
    is_text = isinstance(item, str) or getattr(getattr(item, "dtype", None), "kind", "") in ("U", "S")
    return (convert(item, name) if _is_real_array(item) and not is_text else None), None


def _sort_items(
    container: Container, items: Mapping[Any, Any], points: _Points
) -> tuple[list[Entry], list[Argument], list[Any]]:
    """The entries, the variables among them, and the arrays of each fit's own."""
    entries, variables, own = [], list[Argument](), list[Any]()
    for key, item in items.items():
        argument, levels = _convert_item(key, item, container, points.given)
        if argument is None or not argument.values.ndim:
            entries.append(Entry(key, value=np.array(item) if is_complex(item) and np.ndim(item) else item))
            continue
        try:
            variable, shape = points.as_variable(argument)
            kind = argument.values.dtype
            dtype = str(kind) if kind.kind in "bi" and container in ("dict", "frame") else "float64"
            entries.append(Entry(key, len(variables), shape=shape, dtype=dtype, levels=levels))
            variables.append(variable)
        except OtherShape:
            if (values := points.as_own(argument)) is None:
                entries.append(Entry(key, value=_shared_value(item, argument, container)))
            else:
                own.insert(0, values)
                entries.append(Entry(key, own=-len(own)))
    return entries, variables, own


def _has_missing_points(x: Any, points: _Points) -> bool:
    """Whether a shared x of shape (..., n) has a NaN. Only as variables can its rows omit a point."""
    if type(x) is not np.ndarray or x.ndim < 2 or x.dtype.kind != "f":
        return False
    return x.shape[-1] == align(points.flat, [], points.axis)[1].shape[-1] and bool(np.isnan(x).any())


def split_stack(x: Any, axis_count: int) -> dict[Any, Any]:
    """Return the items along the first `axis_count` axes of x by index, which is a tuple for several axes."""
    if axis_count == 1:
        return dict(enumerate(x))
    values = frames.as_array(x, "x")
    return {index: values[index] for index in np.ndindex(values.shape[:axis_count])}


def _shared_value(item: Any, argument: Argument, container: Container) -> np.ndarray:
    """An array alone becomes floats, as it does in `curve_fit`."""
    values = argument.values
    return np.array(as_float64(values) if container == "alone" or np.ma.isMaskedArray(values) else values)


def _doubled(batch: Batch) -> Batch:
    """With two rows for each complex point. Real weights count for both."""

    def double(source: Source) -> Source:
        values = source.original
        return Source(
            split_parts(values) if values.dtype.kind == "c" else np.repeat(values, 2, -1), batch.layout.shape, 1
        )

    doubled = batch.map_sources(double, batch.layout)
    doubled.n *= 2
    return doubled


def _read_free_form(container: Container, items: dict[Any, Any], y: Any, rows: Rows, frame: Any) -> tuple[Batch, Form]:
    given, axis = (_convert_complex(y, "y"), rows.axis) if is_complex(y) else convert_y(y, rows, frame)
    image = _image_of(given, axis) if type(axis) in (tuple, list) else None
    points = (
        _Points(given, given, axis, None) if image is None else _Points(given, _flat_response(given, image), -1, image)
    )
    if (
        image
        and container == "alone"
        and np.shape(items[0])[1:] == image.shape
        and np.shape(items[0]) != given.values.shape
    ):
        container, items = "stack", dict(enumerate(items[0]))
    entries, variables, own = _sort_items(container, items, points)
    if container == "alone" and not image and _has_missing_points(entries[0].value, points):
        container, items = "stack", split_stack(entries[0].value, entries[0].value.ndim - 1)
        entries, variables, own = _sort_items(container, items, points)
    weights = rows.weights if rows.weights is None else look_up(rows.weights, "weights", frame, given)
    if weights is not None and (image or is_complex(weights)):
        if is_complex(weights) and not is_complex(y):
            raise TypeError("the weights or sigma are complex, and y is not")
        name = "sigma" if rows.is_sigma else "weights"
        argument = (_convert_complex if is_complex(weights) else convert)(weights, name, "weights")
        weights = points.as_variable(convert_weight_unit(argument, given))[0]
    n = align(points.flat, [], points.axis)[1].shape[-1]
    numbers = [convert(np.arange(float(n)), "x")]  # in place of an x that has nothing for each point
    batch = assemble(variables or numbers, points.flat, points.axis, rows._replace(weights=weights, by=None), frame)
    batch = _doubled(batch) if is_complex(y) else batch
    if rows.by is not None:
        grouping = Grouping.of(frames.look_up(rows.by, frame), n)
        batch = group(batch, grouping._replace(codes=grouping.codes.repeat(1 + is_complex(y))))
    batch.layout.image, batch.layout.is_complex = image, is_complex(y)
    batch.extras |= own_sources(own, batch.layout)
    return batch, Form(container, tuple(entries), image.shape if image else (), is_complex(y))


def own_sources(arrays: Sequence[Any], layout: Layout) -> dict[Any, Source]:
    """Copies, since the result reads them later."""
    return {
        (OWN, place - len(arrays)): Source(values.copy(), layout.shape, values.ndim - len(layout.shape))
        for place, values in enumerate(arrays)
    }
