"""Makes a call's batch: each argument is converted, all are aligned, and their arrays become its sources."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..annotations import TimeUnit
from ..runner import one_of
from . import frames, partitions
from .aligning import align
from .arguments import Argument, convert, convert_design, describe, look_up
from .arrays import any_below
from .batch import ALL, Batch, Part, Source
from .dates import Clock, as_times, times_in
from .design import Design
from .groups import Grouping, group, label_columns
from .labelled import is_labelled
from .labels import require_same_rows
from .partitions import is_chunked_frame
from .ragged import pad_ragged
from .times import require_oldest_first


class Rows(NamedTuple):
    """The arguments that say how the observations are arranged and weighted."""

    weights: Any = None
    axis: Any = -1
    data: Any = None
    by: Any = None
    is_sigma: bool = False
    time_unit: Any = None  # a `TimeUnit`, or the `Clock` of rows that were read before
    other_roles: tuple[str, ...] = ()  # further columns that a formula's dot leaves out


class Regression(NamedTuple):
    """A linear problem. The batch's one x is the design, without the intercept's column."""

    batch: Batch
    design: Design
    intercept: bool

    @property
    def k(self) -> int:
        return len(self.design.columns) + self.intercept


def open_data(rows: Rows) -> Any:
    return None if rows.data is None else frames.as_frame(rows.data)


def convert_y(y: Any, rows: Rows, frame: Any) -> tuple[Argument, Any]:
    """And the axis of its observations, which for several columns of the `frame` is its rows."""
    y = y if frame is None else frames.look_up(y, frame)
    return convert(y, "y"), 0 if frame is not None and frames.is_frame(y) else rows.axis


def assemble(x: Sequence[Argument], y: Argument, axis: Any, rows: Rows, frame: Any) -> Batch:
    others, name = [*x], "sigma" if rows.is_sigma else "weights"
    if type(rows.weights) is Argument:
        others.append(rows.weights)
    elif rows.weights is not None:
        others.append(convert(look_up(rows.weights, name, frame, y), name, "weights"))
    if frame is not None:
        others.insert(0, describe(frame, "data"))
    by = rows.by if frame is None else frames.look_up(rows.by, frame)
    if by is not None and not isinstance(by, Grouping):
        others += [describe(column, "by") for column in label_columns(by)]

    layout, response, arrays = align(y, others, axis)

    weights = None if rows.weights is None else Source(arrays[-1], layout.shape, 1)
    if weights and any_below(weights.original.real if weights.original.dtype.kind == "c" else weights.original, 0):
        raise ValueError(f"{name} must not be negative")
    core = 2 if x[0].role == "design" else 1
    sources = tuple([Source(values, layout.shape, core) for values in arrays[: len(x)]])
    batch = Batch(layout, response.shape[-1], sources, Source(response, layout.shape, 1), weights, rows.is_sigma)
    return batch if by is None else group(batch, by)


def remember(batch: Batch, x: Any, y: Any, rows: Rows, **more: Any) -> Batch:
    """Keep the arguments that are names or settings, for `with_data`."""
    batch.arguments = {"axis": rows.axis, "is_sigma": rows.is_sigma, "time_unit": rows.time_unit, **more}
    if rows.weights is rows.by is None and type(x) is type(y) is np.ndarray:
        return batch
    batch.arguments |= {"other_roles": rows.other_roles} if rows.other_roles else {}
    for name, value in (("x", x), ("y", y), ("weights", rows.weights), ("by", rows.by)):
        if type(value) is not np.ndarray and value is not None and (np.isscalar(value) or _are_names(value, rows.data)):
            batch.arguments[name] = value
    return batch


def _are_names(value: Any, data: Any) -> bool:
    return (
        data is not None and bool(frames.names_in(value)) and set(value) <= set(map(str, frames.as_frame(data).columns))
    )


def _resolve(x: Any, frame: Any, y: Any) -> Any:
    """The columns or coordinates that x names."""
    if isinstance(x, Mapping) and not is_labelled(x):
        return {key: _resolve(item, frame, y) for key, item in x.items()}
    if isinstance(x, tuple):
        return tuple(_resolve(item, frame, y) for item in x)
    found = look_up(x, "x", frame, describe(y, "y"))
    return found.to_native() if hasattr(found, "to_native") else found


def read_dated[Found](read: Callable[[Any, Any, Rows], Found], x: Any, y: Any, rows: Rows) -> Found:
    """`read` a call that has a `time_unit`, once the dates and durations in x are numbers."""
    frame, clock, grouping = open_data(rows), rows.time_unit, None
    resolved = _resolve(x, frame, y)
    times = times_in(resolved)
    if rows.by is not None and times:
        grouping = Grouping.of(frames.look_up(rows.by, frame), times[0].values.size)
    codes, count = (None, 1) if grouping is None else (grouping.codes, len(grouping.groups))
    if not isinstance(clock, Clock):
        one_of(clock, "time_unit", TimeUnit)
        clock = Clock.of(clock, times, codes, count)
    found: Any = read(clock.convert(resolved, codes), y, rows._replace(time_unit=None))
    earlier, found.batch.clock = found.batch.arguments, clock
    rows_of_table = getattr(found.batch, "table_rows", found.batch.n)
    found.batch.dates = tuple(each.values for each in times if each.values.shape == (rows_of_table,))
    found.batch.arguments = {**remember(found.batch, x, y, rows).arguments, **earlier, "time_unit": rows.time_unit}
    return found


def read_regression(
    X: Any, y: Any, intercept: bool, rows: Rows, terms: Mapping[str, Any] | None = None, known: Design | None = None,
    like: Design | None = None,
) -> Regression:  # fmt: skip
    """The rows may be further ones of a `known` design, whose levels are then reused. Or they may be those that gave
    a design `like` this before, whose formula's functions are. Either way, a frame's columns are found by name.
    """
    if not isinstance(intercept, bool | np.bool_):
        raise TypeError(f"intercept must be True or False, not {intercept!r}")
    if (type(X) is not np.ndarray and is_chunked_frame(X)) or (rows.data is not None and is_chunked_frame(rows.data)):
        return _read_partitions(X, y, intercept, rows, terms)
    frame, call = open_data(rows), (X, y, rows)
    if is_formula(X) and (frame is None or X not in frame.columns):
        batch, design = _read_formula(_parse(X, y, intercept, rows, frame).like(like), rows, frame, known)
        intercept = design.intercept  # type: ignore[attr-defined]
    elif rows.time_unit is not None:
        return read_dated(lambda X, y, rows: read_regression(X, y, intercept, rows, terms, known, like), X, y, rows)
    else:
        X, y, rows = pad_ragged(X, y, rows, is_design=True)
        response, axis = convert_y(y, rows, frame)
        columns, design = convert_design(look_up(X, "X", frame, response), response, intercept, known or like)
        batch = assemble([columns], response, axis, rows, frame)
    design = design if terms is None else design.grouped(terms)
    return Regression(remember(batch, *call, intercept=bool(intercept), design=design), design, bool(intercept))


def _read_formula(formula: Any, rows: Rows, frame: Any, known: Design | None) -> tuple[Batch, Design]:
    grouping = None
    if rows.by is not None:  # which the formula needs first, since each group is transformed alone
        by = frames.look_up(rows.by, frame)
        require_same_rows(
            data=frame.to_native(), **{"by" + f"[{i}]" * bool(i): v for i, v in enumerate(label_columns(by))}
        )
        grouping = Grouping.of(by, len(frame))
    codes, count = (None, 1) if grouping is None else (grouping.codes, max(len(grouping.groups), 1))
    if isinstance(rows.time_unit, str | int | float):
        one_of(rows.time_unit, "time_unit", TimeUnit)
    X, responses, design = formula.read(frame, codes, count, known, rows.time_unit)
    if len(responses) == 1:
        y = convert(next(iter(responses.values())), "y")
    else:
        y = convert(frames.make_frame(responses.items(), "pandas"), "y")
        y = y._replace(labels=[None, y.labels[1]], library=None)
    batch = assemble([convert(X, "X", "design")], y, 0, rows._replace(by=grouping), frame)
    batch.clock, batch.variable = design.clock, formula.only_variable
    for factor in design.get_ordered_factors():
        require_oldest_first(batch, frame.to_native(), factor)
    return batch, design


def is_formula(X: Any) -> bool:
    return isinstance(X, str) and "~" in X


def _read_partitions(X: Any, y: Any, intercept: bool, rows: Rows, terms: Mapping[str, Any] | None) -> Regression:
    """A Dask frame as one tall, chunked problem. Every partition is encoded by the design of a small sample."""
    if rows.by is not None:
        raise ValueError("by= takes a long table in memory; compute the Dask frame, or fit each partition's groups")
    data, weights = rows.data, rows.weights
    if data is None:
        data, X, y, weights = partitions.join(X, y, weights)
    clock = None if rows.time_unit is None else _clock_of_partitions(data, X, rows.time_unit)
    if is_formula(X) and X not in data.columns:
        formula = _parse(X, y, intercept, rows, empty := frames.as_frame(data._meta)).for_partitions(empty)
        first_rows, lengths = partitions.survey(
            data, lambda rows: formula.rows_with_every_level(frames.as_frame(rows), clock)
        )
        known = formula.read(frames.as_frame(first_rows), time_unit=clock)[2]
    else:
        first_rows, lengths = partitions.survey(data, partial(partitions.rows_with_every_level, frames.names_in(X)))
        known = None
    sample = read_regression(X, y, intercept, Rows(weights, data=first_rows, time_unit=clock), terms, known)
    if sample.batch.layout.shape:
        raise ValueError("a Dask frame gives one fit: y must be one column")
    p = len(sample.design.columns)
    encode = partial(_encode_partition, X, y, intercept, Rows(weights, time_unit=clock), sample.design)
    table = partitions.to_array(data, lengths, encode, p + 2)
    X, y = convert(table[:, :p], "X", "design"), convert(table[:, p], "y")
    weighting = Rows(None if weights is None else table[:, p + 1])
    batch = assemble([X], y, -1, weighting, None)
    batch.clock = clock
    return sample._replace(batch=batch)


def _clock_of_partitions(data: Any, X: Any, unit: str) -> Clock:
    one_of(unit, "time_unit", TimeUnit)
    if is_formula(X) and X not in data.columns:
        names = _parse(X, None, True, Rows(), empty := frames.as_frame(data._meta)).columns_as_numbers(empty)
    else:
        names = frames.names_in(X)
    return Clock.of(unit, times_in({name: data[name].min().compute() for name in names if as_times(data._meta[name])}))


def _encode_partition(X: Any, y: Any, intercept: bool, rows: Rows, design: Design, frame: Any) -> np.ndarray:
    """The design, y and the weights, side by side."""
    batch = read_regression(X, y, intercept, rows._replace(data=frame), known=design).batch
    (x,), y, weights, _ = batch.read(Part(ALL, 1, batch.n))
    return np.column_stack([x[0], y[0], weights[0] if weights.size else np.ones(batch.n)])


def _parse(text: str, y: Any, intercept: bool, rows: Rows, frame: Any) -> Any:
    if frame is None or y is not None:
        raise TypeError("a formula stands for both X and y, and needs the frame as data=")
    from .formulas import Formula

    return Formula(
        text, frame.columns, intercept, {*frames.names_in(rows.by), *frames.names_in(rows.weights), *rows.other_roles}
    )
