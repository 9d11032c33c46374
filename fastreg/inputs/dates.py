"""Dates and durations as numbers, in any container."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ..storage import stored_by_name
from . import frames
from .labelled import is_dataset, is_labelled

SECONDS = {"s": 1.0, "h": 3600.0, "D": 86400.0, "year": 365.25 * 86400}
_SECOND, _NEVER = np.timedelta64(1, "s"), np.iinfo(np.int64).max


class Times(NamedTuple):
    values: np.ndarray  # datetime64, in UTC if there is a zone, or timedelta64
    zone: Any = None


def as_times(value: Any) -> Times | None:
    """Those of an array, a series or one date; None if it holds anything else."""
    import pandas

    if frames.is_series(value) and not (series := frames.as_series(value)).implementation.is_pandas_like():
        return (
            Times(series.to_numpy(), getattr(series.dtype, "time_zone", None)) if series.dtype.is_temporal() else None
        )
    value = value.to_native() if hasattr(value, "to_native") else value
    if (
        frames.is_frame(value)
        or isinstance(value, str | Mapping)
        or getattr(getattr(value, "dtype", None), "kind", "O") not in "MmO"
    ):
        return None
    if isinstance(getattr(value, "dtype", None), np.dtype) and value.dtype.kind in "Mm":
        return Times(np.asarray(value))
    flat = value if frames.is_series(value) else np.ravel(np.asarray(value, object))
    kind = pandas.api.types.infer_dtype(flat[:1000] if isinstance(flat, np.ndarray) else flat, skipna=True)
    if kind in ("timedelta", "timedelta64"):
        return Times(pandas.TimedeltaIndex(flat).to_numpy().reshape(np.shape(value)))
    if kind not in ("date", "datetime", "datetime64", "period"):
        return None
    index = pandas.PeriodIndex(flat).to_timestamp() if kind == "period" else pandas.DatetimeIndex(flat)
    return Times((index.tz_convert(None) if index.tz else index).to_numpy().reshape(np.shape(value)), index.tz)


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) > 0 and np.ndim(value[0]) > 0


def map_times(value: Any, change: Callable[[Times], np.ndarray]) -> Any:
    """`value`, in the same containers, with numbers in place of the times that it holds."""
    if is_dataset(value):
        return value.map(map_times, args=(change,))
    if frames.is_frame(value):
        frame, nw = frames.as_frame(value), frames.narwhals()
        found = {series.name: times for series in frame.iter_columns() if (times := as_times(series)) is not None}
        made = [nw.new_series(name, change(times), backend=frame.implementation) for name, times in found.items()]
        return frame.with_columns(*made).to_native() if made else value
    if isinstance(value, Mapping) and not is_labelled(value):
        return {key: map_times(item, change) for key, item in value.items()}
    if _holds_arrays(value):
        return type(value)(map_times(item, change) for item in value)
    if (times := as_times(value)) is None:
        return value
    if is_labelled(value):
        return value.copy(data=change(times))
    if hasattr(value, "iloc") and frames.library_of(value) == "pandas":
        return type(value)(change(times), value.index, name=value.name)
    if frames.is_series(value) and (frames.library_of(value) != "pandas" or hasattr(value, "to_native")):
        series = frames.as_series(value)
        return (
            frames.as_frame(map_times(series.alias(series.name or "x1").to_frame(), change))[:, 0]
            .alias(series.name)
            .to_native()
        )
    return change(times)


def times_in(value: Any) -> list[Times]:
    """Those that `map_times` would change, in the same order."""
    if is_dataset(value):
        items = value.data_vars.values()
    elif frames.is_frame(value):
        items = frames.as_frame(value).iter_columns()
    elif isinstance(value, Mapping) and not is_labelled(value):
        items = value.values()
    elif _holds_arrays(value):
        items = value
    else:
        return [] if (times := as_times(value)) is None else [times]
    return [times for item in items for times in times_in(item)]


def _seconds_and_rest(dates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rest is NaN for a missing date. NumPy's own change of unit is far slower."""
    dates = dates.astype(np.result_type(dates.dtype, "M8[s]"), copy=False)
    ticks, in_second = dates.view(np.int64), _SECOND // np.ones((), dates.dtype.str.replace("M", "m"))
    seconds = ticks // in_second
    return seconds, np.where(np.isnat(dates), np.nan, (ticks - seconds * in_second) / in_second)


@np.errstate(over="ignore")  # of a missing date's ticks
def _seconds_between(later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Whole seconds apart from the rest, since a difference in nanoseconds overflows after 292 years."""
    (a, a_rest), (b, b_rest) = _seconds_and_rest(later), _seconds_and_rest(earlier)
    return (a - b) + (a_rest - b_rest)


@stored_by_name
class Clock(NamedTuple):
    unit: str
    origins: np.ndarray | None = None  # one date, or one for each group; None if there were only durations
    zone: Any = None
    is_grouped: bool = False

    @classmethod
    def of(cls, unit: str, found: list[Times], codes: np.ndarray | None = None, count: int = 1) -> "Clock":
        """From the earliest of some dates, or with `codes` for their rows from each group's."""
        if not found:
            raise ValueError(
                f"time_unit={unit!r}, but no variable holds dates or durations; convert text with pandas.to_datetime"
            )
        if not (dated := [times for times in found if times.values.dtype.kind == "M"]):
            return cls(unit)
        dtype = np.result_type(*(times.values.dtype for times in dated), "M8[s]")
        least = np.full(count + 1, _NEVER)  # the last is for rows of no group
        for times in dated:
            values = times.values.astype(dtype).ravel()
            ticks = np.where(np.isnat(values), _NEVER, values.view(np.int64))
            np.minimum.at(
                least, np.zeros(len(ticks), np.intp) if codes is None or len(codes) != len(ticks) else codes, ticks
            )
        origins = np.where(least == _NEVER, np.array("NaT", dtype), least.view(dtype))[:-1]
        return cls(unit, origins, dated[0].zone, codes is not None)

    @property
    def origin(self) -> Any:
        import pandas

        if self.origins is None:
            return None
        index = pandas.DatetimeIndex(self.origins)
        index = index.tz_localize("UTC").tz_convert(self.zone) if self.zone else index
        return index if self.is_grouped else index[0]

    def numbers(self, times: Times, codes: np.ndarray | None = None) -> np.ndarray:
        """Without `codes` for their groups, dates count from the earliest origin."""
        if times.values.dtype.kind == "m":
            return times.values / _SECOND / SECONDS[self.unit]
        if self.origins is None:
            raise TypeError("these are dates, and the fit had only durations or numbers")
        if bool(times.zone) != bool(self.zone):
            raise TypeError("some of the dates have a time zone, and some have none")
        origins = np.fmin.reduce(self.origins, keepdims=True)[0] if codes is None else self.origins[codes]
        return _seconds_between(times.values, np.asarray(origins)) / SECONDS[self.unit]

    def convert(self, value: Any, codes: np.ndarray | None = None) -> Any:
        return map_times(value, lambda times: self.numbers(times, codes if self.is_grouped else None))

    @property
    def offsets(self) -> np.ndarray:
        """Of each group's origin from the earliest."""
        return np.zeros(1) if self.origins is None else self.numbers(Times(self.origins, self.zone))

    def for_all_fits(self, value: Any) -> Any:
        if self.offsets.any() and any(times.values.dtype.kind == "M" for times in times_in(value)):
            raise ValueError(
                "the groups have different origins, so give this model's new x as numbers for each of them"
            )
        return self.convert(value)
