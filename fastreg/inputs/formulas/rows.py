"""Values for each row, as pandas holds them, and the groups that they fall into.

Such a value is a series, or a frame if it has several columns, with a range for its index. Every dtype shows its gaps.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas
from formulaic.materializers.types import FactorValues
from formulaic.utils.cast import as_columns

from .. import frames
from ..arrays import as_float64

Rows = Any


def is_rows(value: Any) -> bool:
    return isinstance(value, pandas.Series | pandas.DataFrame)


def read_column(series: Any, name: str) -> Rows:
    """A column of any frame. Numbers become floats, since integers would overflow in I(x**3)."""
    dtype, narwhals = series.dtype, frames.narwhals()
    if frames.is_categorical(series, name):
        if series.implementation.is_pandas_like():
            return frames.convert_labels_to_pandas(series).reset_index(drop=True)
        codes, levels = frames.factorize(series, name)
        labels = pandas.Series(
            pandas.Categorical.from_codes(codes, levels, ordered=narwhals.is_ordered_categorical(series))
        )
        return labels.astype(object) if dtype == narwhals.String else labels
    if dtype.is_temporal():
        if series.implementation.is_pandas_like():
            return series.to_pandas().reset_index(drop=True)
        times, zone = pandas.Series(series.to_numpy()), getattr(dtype, "time_zone", None)
        return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times
    numbers = pandas.Series(as_float64(frames.numbers_of(series, name)), copy=False)
    is_truth = dtype == narwhals.Boolean or (dtype == narwhals.Object and _holds_truths(series.to_numpy()))
    return with_gaps(numbers == 1, numbers.isna().to_numpy()) if is_truth else numbers


def _holds_truths(objects: Any) -> bool:
    return pandas.api.types.infer_dtype(objects, skipna=True) == "boolean"


def as_rows(value: Any, n: int) -> Rows | None:
    """None unless `value` has an entry for each of n rows."""
    if isinstance(value, FactorValues | dict):
        about, value = getattr(value, "__formulaic_metadata__", None), as_columns(value)
        value = getattr(value, "__wrapped__", value)
        if isinstance(value, dict):
            if not all(np.shape(column) == (n,) for column in value.values()):
                return None
            value = pandas.DataFrame({field: np.asarray(column) for field, column in value.items()})
            value.attrs["spans_intercept"] = bool(about and about.spans_intercept)
        elif about and about.kind.value == "categorical":
            value = pandas.Categorical(value)
    if is_rows(value) or isinstance(value, np.ndarray | list | pandas.Index | pandas.api.extensions.ExtensionArray):
        if np.ndim(value) not in (1, 2) or len(value) != n:
            return None
        rows = pandas.DataFrame(value) if np.ndim(value) == 2 else pandas.Series(value)
        rows = rows.reset_index(drop=True)
        if rows.ndim == 1 and rows.dtype == "bool[pyarrow]":
            return rows.astype("boolean")
        if rows.ndim == 1 and rows.dtype == object:
            return rows.astype("boolean") if _holds_truths(rows) else rows.infer_objects()
        return rows
    return None


def is_reordered(value: Any, n: int) -> bool:
    """Whether pandas has returned the n rows in another order, or under further labels, as `groupby` does."""
    if not is_rows(value) or len(value) != n:
        return False
    places = value.index.get_level_values(-1)
    is_plain = value.index.nlevels == 1 and places.is_monotonic_increasing
    return not is_plain and places.dtype.kind == "i" and np.array_equal(np.sort(places), np.arange(n))


def in_own_order(value: Any, n: int) -> Rows | None:
    """As `as_rows`, but each value goes to the row that its index names."""
    return as_rows(value.iloc[np.argsort(value.index.get_level_values(-1))] if is_reordered(value, n) else value, n)


def gaps_in(values: Sequence[Rows]) -> np.ndarray:
    gaps = np.zeros(len(values[0]), bool)
    for rows in values:
        missing = rows.isna().to_numpy()
        gaps |= missing if missing.ndim == 1 else missing.any(axis=1)
    return gaps


def with_gaps(rows: Rows, gaps: np.ndarray) -> Rows:
    if not gaps.any():
        return rows
    if rows.ndim == 2:
        return rows.mask(np.broadcast_to(gaps[:, None], rows.shape))
    return (rows.astype("boolean") if rows.dtype == bool else rows).mask(gaps)


def taken(rows: Rows, which: Any) -> Rows:
    rows = rows.iloc[which].reset_index(drop=True)
    return rows.astype(bool) if rows.ndim == 1 and rows.dtype == "boolean" and not rows.hasnans else rows


def scattered(rows: Rows, places: np.ndarray, n: int) -> Rows:
    """n rows, with these at `places` and gaps at the others."""
    rows = rows.astype("boolean") if rows.ndim == 1 and rows.dtype == bool and len(places) < n else rows
    return rows.set_axis(places).reindex(pandas.RangeIndex(n))


def agree(first: Rows, second: Rows) -> bool:
    a, b = (np.asarray(rows.astype(object).where(rows.notna(), np.nan)) for rows in (first, second))
    try:
        return a.shape == b.shape and np.allclose(a.astype(float), b.astype(float), 1e-12, 0, equal_nan=True)
    except TypeError, ValueError:
        return bool((a.astype(str) == b.astype(str)).all())


class Groups:
    """`codes` gives each of n rows one of `count` groups. Rows without a label form a last group of their own."""

    is_probing = False  # whether the rows are those of a search, for which a point outside a spline's range is NaN

    def __init__(self, n: int, codes: np.ndarray | None = None, count: int = 1) -> None:
        self.n, self.count = n, count + (codes is not None and bool((codes < 0).any()))
        self.codes = np.zeros(n, np.intp) if codes is None else np.where(codes < 0, count, codes)

    @cached_property
    def order(self) -> np.ndarray:
        """The rows, group after group."""
        return np.argsort(self.codes, kind="stable")

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=self.count)

    def find_extremes(self, values: np.ndarray) -> np.ndarray:
        """Return the (2, groups) least and greatest values, ignoring NaN."""
        if self.count == 1:
            return np.array([[reduce(values, initial=np.nan)] for reduce in (np.fmin.reduce, np.fmax.reduce)])
        extremes = np.full((2, self.count), np.nan)
        np.fmin.at(extremes[0], self.codes, values)
        np.fmax.at(extremes[1], self.codes, values)
        return extremes

    def split(self, rows: Rows) -> Iterator[Rows]:
        if self.count == 1:
            yield rows.copy(deep=False)
            return
        ordered, ends = rows.iloc[self.order], np.cumsum(self.sizes).tolist()
        for start, end in zip([0, *ends], ends, strict=False):
            yield taken(ordered, slice(start, end))

    def join(self, pieces: Sequence[Rows | None]) -> Rows:
        """The inverse of `split`. A group without a piece gets gaps."""
        present = [piece for piece in pieces if piece is not None]
        if self.count == 1:
            return present[0]
        joined = pandas.concat(present, ignore_index=True)
        if all(piece.ndim == 1 and piece.dtype == "category" for piece in present) and joined.dtype != "category":
            joined = joined.astype("category")
        has_piece = np.repeat([piece is not None for piece in pieces], self.sizes)
        return scattered(joined, self.order[has_piece], self.n)

    def means(self, values: np.ndarray, ddof: float = 0) -> np.ndarray:
        """Each group's sum over its count less `ddof`, without the gaps."""
        present = values == values
        if self.count == 1:
            return np.array([values[present].sum()]) / (np.count_nonzero(present) - ddof)
        sums, counts = (np.bincount(self.codes, v, self.count) for v in (np.where(present, values, 0.0), present))
        return sums / (counts - ddof)
