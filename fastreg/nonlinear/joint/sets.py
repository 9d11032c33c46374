"""Reads `shared` and `shared_by`: which parameters are shared, and by which sets of curves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...inputs import frames
from ...inputs.batch import ALL, Batch, Source
from ...inputs.groups import GroupedBatch, find_groups, label_columns
from ...inputs.labelled import LabelledLayout, is_labelled
from ...inputs.labels import require_same_rows
from ...inputs.per_fit import read_per_fit
from ..problem import HIGH, LOW, Problem

SET, PILOT = "set", "pilot"  # keys of `Batch.extras`: each curve's set, and whether it is among that set's first sample
_PILOT_CURVES = 1024
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Sets(NamedTuple):
    labels: np.ndarray | None  # None for the one set of a whole batch
    bounds: np.ndarray  # of the shared parameters, (2 * shared, sets)
    is_sampled: bool = False  # whether some curves are not pilots


def codes_of(extras: Mapping[Any, Source], count: int) -> np.ndarray:
    return np.broadcast_to(extras[SET].raw(ALL).astype(np.intp, copy=False), count)


def with_shared_last(problem: Problem, shared: Any) -> Problem:
    """A parameter that is fixed as well stays fixed."""
    names, free, shared = problem.caller.names, problem.caller.free, [shared] if isinstance(shared, str) else shared
    if isinstance(shared, Mapping) or not np.iterable(shared):
        raise TypeError(f"shared must be a list of parameter names, not a {type(shared).__name__}")
    if unknown := [name for name in shared if name not in names]:
        raise ValueError(f"shared names {unknown[0]!r}, but the model's parameters are {', '.join(names)}")
    last = [j for j in free if names[j] in list(shared)]
    order = tuple([j for j in free if j not in last] + last)
    return problem._replace(caller=problem.caller._replace(free=order, shared=len(last)))


def _codes_of_groups(columns: list[Any], batch: GroupedBatch) -> tuple[np.ndarray, np.ndarray]:
    codes, labels = find_groups(columns, frames.distinct(str(getattr(own, "name", "set")) for own in columns))
    lowest, highest = (batch.reduce_rows(pick, codes) for pick in (np.minimum, np.maximum))
    if len(mixed := np.flatnonzero(lowest != highest)):
        group = batch.layout.group_labels()[mixed[0]]
        raise ValueError(f"shared_by must be constant within each group, and it varies in the group {group!r}")
    return lowest, labels


def _codes_of_fits(given: Any, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """The codes take the place of the labels in their container, which is then read as any value for each fit."""
    import pandas

    given = pandas.Series(given) if isinstance(given, Mapping) and not is_labelled(given) else given
    values = (
        given
        if frames.is_series(given)
        else np.ravel(
            given if np.ma.isMaskedArray(given) else np.asarray(given, object if isinstance(given, list) else None)
        )
    )
    codes, labels = frames.factorize(values, "shared_by")
    coded: Any = codes.reshape(np.shape(given))
    if is_labelled(given):
        coded = given.copy(data=coded)
    elif isinstance(given, pandas.Series):
        coded = pandas.Series(coded, given.index)
    return np.broadcast_to(read_per_fit(coded, "shared_by", batch.layout).take(ALL), batch.count), labels


def _read_codes(shared_by: Any, batch: Batch, data: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(shared_by, str) and isinstance(layout := batch.layout, LabelledLayout):
        if shared_by not in layout.coords:
            raise ValueError(f"shared_by={shared_by!r} is not one of y's coordinates, {tuple(layout.coords)}")
        return _codes_of_fits(layout.coordinate(shared_by), batch)
    if isinstance(batch, GroupedBatch):
        frame = None if data is None else frames.as_frame(data)
        is_named = frame is not None and set(frames.names_in(shared_by) or [""]) <= set(frame.columns)
        given = frames.look_up(shared_by, frame) if is_named or isinstance(shared_by, str) else shared_by
        columns = label_columns(given)
        if not isinstance(given, str | Mapping) and len(columns[0]) == batch.table_rows:
            require_same_rows(data=data, shared_by=None if is_named else given)
            return _codes_of_groups(columns, batch)
    if isinstance(shared_by, str):
        raise TypeError(
            f"shared_by={shared_by!r} names a column, which needs data= and by=; else give a label for each fit"
        )
    return _codes_of_fits(shared_by, batch)


def shared_bounds(problem: Problem, batch: Batch, sets: int) -> np.ndarray:
    """Where bounds differ by fit, a shared parameter keeps within all of its set's."""
    caller, rows, codes = problem.caller, [], np.broadcast_to(batch.extras[SET].original, batch.layout.shape)
    for side, pick, limit in ((LOW, np.fmax, -np.inf), (HIGH, np.fmin, np.inf)):
        for j in caller.free[-caller.shared :]:
            rows.append(np.full(sets, limit))
            if (source := batch.extras.get((side, caller.names[j]))) is not None:
                pick.at(rows[-1], codes.ravel(), np.broadcast_to(np.asarray(source.original), codes.shape).ravel())
    low, high = np.split(np.array(rows), 2)
    if len(empty := np.flatnonzero((low > high).any(axis=1))):
        name = caller.names[caller.free[empty[0] - caller.shared]]
        raise ValueError(f"the bounds of {name} leave no value that the curves of a set could share")
    return np.array(rows)


def read_sets(problem: Problem, batch: Batch, shared_by: Any, data: Any) -> Sets:
    """Also adds SET and PILOT to the batch's extras."""
    shape, labels, codes = batch.layout.shape, None, np.zeros((), np.intp)
    sizes = np.array([batch.count])
    if shared_by is not None:
        codes, labels = _read_codes(shared_by, batch, data)
        if lacking := np.count_nonzero(codes < 0):
            raise ValueError(f"shared_by has no label for {lacking:,} of the fits")
        used, codes, sizes = np.unique(codes.astype(np.intp), return_inverse=True, return_counts=True)
        labels, codes = labels[used], codes.reshape(shape)
    is_sampled, is_pilot = sizes > 4 * _PILOT_CURVES, np.ones((), bool)
    if is_sampled.any():  # an even spread that keeps step with no pattern
        turns = np.arange(batch.count).reshape(shape) * _GOLDEN_RATIO
        is_pilot = turns - np.floor(turns) < np.where(is_sampled, _PILOT_CURVES / sizes, 1)[codes]
    batch.extras |= {SET: Source(codes, shape, 0), PILOT: Source(is_pilot, shape, 0)}
    return Sets(labels, shared_bounds(problem, batch, len(sizes)), bool(is_sampled.any()))
