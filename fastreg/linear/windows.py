"""Reads what `rolling_ols` is told about its windows, and the order of its rows."""

import datetime
import re
from typing import Any, NamedTuple

import numpy as np

from ..inputs import frames
from ..inputs.arrays import as_float64
from ..inputs.dates import as_times
from ..inputs.per_row import read_order_column
from ..inputs.reading import Regression
from ..inputs.times import require_oldest_first
from ..runner import whole_number


class Windows(NamedTuple):
    length: int | None  # in rows, or in ticks if it `is_span`; None for all the rows so far
    min_obs: int
    ticks: np.ndarray | None = None  # for each row, a whole number by which they are ordered
    is_span: bool = False


def _read_span(window: Any, tick: np.timedelta64) -> int:
    import pandas

    try:
        if isinstance(window, str) and not any(map(str.isalpha, window)):
            raise ValueError("it has no unit")
        if isinstance(window, str) and re.search(r"[\d\s](MS|m)\s*$|^MS$", window):
            raise ValueError("months vary in length; minutes are 'min' and milliseconds 'ms'")
        span = pandas.Timedelta(window)
    except ValueError as error:
        raise ValueError(f"window={window!r} is no fixed length of time, such as '90D' or '12h': {error}") from None
    if not span > pandas.Timedelta(0):
        raise ValueError(f"window must be a positive length of time, not {window!r}")
    return int(-(-span.to_timedelta64() // tick))


def _dates_of_index(index: Any) -> Any:
    levels = [] if index is None else [index.get_level_values(i) for i in range(index.nlevels)]
    dated = [level for level in levels if as_times(level) is not None]
    if len(dated) != 1:
        raise ValueError("a window that is a length of time needs dates: pass on=, or give the data a date index")
    return dated[0]


def _read_ticks(on: Any, is_span: bool) -> tuple[np.ndarray, Any]:
    """And the time that one tick is, if they are times."""
    if (times := as_times(on)) is not None:
        values = times.values.astype(np.result_type(times.values.dtype, f"{times.values.dtype.char}8[s]"))
        ticks, is_lacking, tick = (
            values.view(np.int64),
            np.isnat(values),
            np.ones((), values.dtype.str.replace("M", "m", 1))[()],
        )
    elif is_span:
        raise TypeError("a window that is a length of time needs dates or durations in on")
    else:
        numbers = as_float64(frames.as_array(on, "on"))
        ticks, is_lacking, tick = np.unique(numbers, return_inverse=True)[1], np.isnan(numbers), None
    if is_lacking.any():
        raise ValueError(f"on has no value for {np.count_nonzero(is_lacking):,} of the rows; drop them")
    return ticks, tick


def read_windows(problem: Regression, window: Any, min_obs: int | None, on: Any, data: Any) -> Windows:
    batch, ticks, k = problem.batch, None, problem.k
    window = getattr(window, "freqstr", window)  # an offset of pandas
    is_span = isinstance(window, str | datetime.timedelta | np.timedelta64)
    if on is None and not is_span:
        require_oldest_first(batch, data)
    else:
        on = _dates_of_index(batch.layout.row_index) if on is None else read_order_column(on, batch, data)
        ticks, tick = _read_ticks(on, is_span)
        earlier, later = batch.neighbours() if hasattr(batch, "neighbours") else (slice(-1), slice(1, None))
        if (crossing := getattr(problem.design, "_crossing", None)) and (ticks[later] < ticks[earlier]).any():
            raise ValueError(f"{crossing[0]} reads the rows in the table's order, which is not that of on; sort them")
    length = (
        _read_span(window, tick) if is_span else None if window is None else whole_number(window, "window", max(k, 1))
    )
    min_obs = (k if is_span else length or k) if min_obs is None else whole_number(min_obs, "min_obs", 1)
    if length is not None and not is_span and min_obs > length:
        raise ValueError(f"min_obs={min_obs} is more than the window of {length} rows can hold")
    return Windows(length, max(min_obs, k), ticks, is_span)
