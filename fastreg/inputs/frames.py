"""Data frames of any kind, through nw."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..optional import comes_from
from .arrays import as_float64, as_numbers, is_chunked, refuse

_PACKAGES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")
# A number as people and spreadsheets write one: 1,5  1 000  (3.2)  12%  $5  <0.1  2e-3
_NUMBER = re.compile(r"\s*[-+\u2212(<>~$€£¥]*\s*(?=[.,]?\d)[\d.,'\s]+([eE][-+]?\d+)?\s*[-%)€$£]?\s*")
_DATE = re.compile(r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}([T ].*)?")


def narwhals() -> Any:
    import narwhals.stable.v2

    return narwhals.stable.v2


def _is_tabular(value: Any) -> bool:
    return type(value) is not np.ndarray and comes_from(value, *_PACKAGES)


def is_frame(value: Any) -> bool:
    return _is_tabular(value) and hasattr(type(value), "columns")


def is_series(value: Any) -> bool:
    return _is_tabular(value) and hasattr(value, "__len__") and not is_frame(value)  # a Timestamp has no length


def is_row(value: Any, names: Iterable[str]) -> bool:
    """Whether `value` is a pandas series that is labelled by columns, with some of `names` among them."""
    return is_series(value) and hasattr(value, "iloc") and any(name in value.index for name in names)


def as_frame(data: Any, name: str = "data") -> Any:
    """A narwhals frame, from any frame or a dict of columns."""
    nw = narwhals()
    if isinstance(data, Mapping) or (isinstance(data, np.ndarray) and data.dtype.names):
        import pandas

        is_one_row = isinstance(data, Mapping) and all(np.ndim(column) == 0 for column in data.values())
        data = pandas.DataFrame([data] if is_one_row else data)
    elif comes_from(data, "pyarrow") and hasattr(data, "num_rows"):  # narwhals takes no record batch
        import pyarrow

        data = pyarrow.table(data)
    if is_chunked(data):
        raise TypeError(f"{name} is a Dask collection, which this cannot take; compute it first")
    if not is_frame(data):
        raise TypeError(f"{name} must be a data frame or a dict of columns, not {type(data).__name__}")
    frame = nw.from_native(data)
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def as_series(values: Any) -> Any:
    if comes_from(values, "pandas") and not hasattr(values, "iloc"):  # an index, or an extension array
        import pandas

        values = pandas.Series(values)
    elif comes_from(values, "pyarrow") and not hasattr(values, "chunks"):
        import pyarrow

        values = pyarrow.chunked_array([values])
    return narwhals().from_native(values, series_only=True)


def column_of(frame: Any, name: Any) -> Any:
    """A column by its name, or by the text of a name that is a number."""
    columns = frame.columns
    if name in columns:
        return frame.get_column(name)
    for column in columns:
        if str(column) == name:
            return frame.get_column(column)
    raise ValueError(f"there is no column {name!r}; the columns are {', '.join(map(repr, columns[:40]))}")


def names_in(value: Any) -> list[str]:
    """The column names in an argument that is a name or a list of them; else none."""
    names = value if isinstance(value, list | tuple) else [value]
    return list(names) if all(isinstance(name, str) for name in names) else []


def look_up(value: Any, frame: Any) -> Any:
    """A column for a name, and a frame for a list of names. Anything else is returned as it is."""
    if frame is not None and isinstance(value, tuple | list) and value and tuple in map(type, frame.columns[:1]):
        nested = [value] if isinstance(value, tuple) else value  # the names of pandas' MultiIndex are tuples
        if all(isinstance(name, tuple) and name in frame.columns for name in nested):
            value = str(value) if isinstance(value, tuple) else list(map(str, value))
    if frame is None or not (names := names_in(value)):
        return value
    if isinstance(value, str):
        return column_of(frame, value)
    positions = {name: position for position, name in enumerate(frame.columns)}
    return frame[:, [positions[column_of(frame, name).name] for name in names]]


def library_of(value: Any) -> str | None:
    """That of a frame or a series."""
    if not _is_tabular(value):
        return None
    packages = (package for package in _PACKAGES if comes_from(value, package))
    return str(value.implementation) if comes_from(value, "narwhals") else next(packages)


def is_text(series: Any) -> bool:
    nw, dtype = narwhals(), series.dtype
    if dtype.is_numeric():
        return False
    if dtype == nw.Object:
        return any(isinstance(item, str) for item in series.to_list())
    return dtype in (nw.String, nw.Categorical, nw.Enum)


def is_categorical(series: Any, name: str) -> bool:
    """Whether a column is a set of labels. Numbers or dates written as text are refused."""
    if not is_text(series):
        return False
    if series.dtype not in (narwhals().Categorical, narwhals().Enum):
        # Distinct values, so that many markers such as "-" cannot hide the numbers among them.
        sample = [str(item) for item in series.drop_nulls().unique(maintain_order=True).head(1000).to_list()]
        _refuse_if_mostly(sample, _DATE, f"column {name!r} holds dates", "with pandas.to_datetime")
        _refuse_if_mostly(sample, _NUMBER, f"column {name!r} holds numbers", "to numbers")
    return True


def _refuse_if_mostly(sample: list[str], pattern: re.Pattern[str], complaint: str, how: str) -> None:
    alike = [item for item in sample if pattern.fullmatch(item)]
    if alike and 2 * len(alike) >= len(sample):
        beside = next((f", beside {item!r}" for item in sample if not pattern.fullmatch(item)), "")
        raise TypeError(
            f"{complaint} as text, such as {alike[0]!r}{beside}; "
            f"convert it {how}, or to a categorical type if they are labels"
        )


def numbers_of(series: Any, name: str) -> np.ndarray:
    """A column as an array, with NaN for nulls."""
    nw, label, dtype = narwhals(), f"column {name!r}", series.dtype
    if dtype.is_temporal():
        raise refuse(label, "m" if dtype == nw.Duration else "M")
    if not dtype.is_numeric() and is_categorical(series, name):
        if series.null_count() == len(series):
            return np.full(len(series), np.nan)
        raise TypeError(f"{label} holds labels, such as {series.drop_nulls().item(0)!r}, where numbers are needed")
    return as_numbers((series.cast(nw.Float64) if _is_128_bit(series) else series).to_numpy(), label)


def _is_128_bit(series: Any) -> bool:
    """Whether the dtype is an integer that NumPy has no equivalent of."""
    return series.dtype in (narwhals().Int128, narwhals().UInt128)


def as_array(value: Any, name: str) -> Any:
    """Any input as an array of numbers."""
    if type(value) is np.ndarray or not _is_tabular(value):
        return as_numbers(value, name)
    if is_series(value):
        series = as_series(value)
        return numbers_of(series, str(series.name or name))
    frame = as_frame(value, name)
    columns = [as_float64(numbers_of(series, str(series.name))) for series in frame.iter_columns()]
    return np.array(columns).reshape(len(columns), len(frame)).T


def factorize(labels: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    """A code for each label (-1 if it is missing), and the distinct labels: sorted, or in a categorical's order."""
    import pandas

    if is_series(labels):
        series = as_series(labels)
        if not series.implementation.is_pandas_like() and _get_dictionary_array(series) is None:
            return _factorize_series(series, name)
        labels = convert_labels_to_pandas(series)
        labels = labels.astype(float) if str(labels.dtype) == "halffloat[pyarrow]" else labels  # Arrow cannot sort it
    elif np.ndim(labels[:0] if isinstance(labels, list | tuple) else labels) != 1:
        raise ValueError(f"{name} must hold one label per row, not shape {np.shape(labels)}")
    elif np.ma.isMaskedArray(labels):
        return _factorize_present(labels.compressed(), ~np.ma.getmaskarray(labels), name)
    elif isinstance(labels, np.ndarray):
        labels = labels if labels.dtype.isnative else labels.astype(labels.dtype.newbyteorder())
    else:
        labels = pandas.Series(list(labels))
    codes, levels = pandas.factorize(labels, sort=True)
    return codes.astype(np.intp, copy=False), np.asarray(levels)


def _get_dictionary_array(series: Any) -> Any:
    """Return the chunked Arrow array of a dictionary-encoded pyarrow or pandas column, else None."""
    native = series.to_native()
    if series.dtype != narwhals().Categorical:
        return None
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):
        return native.array.__arrow_array__()
    return native if comes_from(native, "pyarrow") else None


def convert_labels_to_pandas(series: Any) -> Any:
    """Return a pandas series. An Arrow dictionary becomes a Categorical, since pandas ignores its order."""
    import pandas

    if (chunks := _get_dictionary_array(series)) is None:
        return series.to_pandas()
    array, is_ordered = chunks.unify_dictionaries().combine_chunks(), chunks.type.ordered
    ranks, levels = pandas.factorize(array.dictionary.to_pandas(), sort=not is_ordered)
    codes = np.append(ranks, -1)[array.indices.cast("int64").fill_null(-1).to_numpy()]
    return pandas.Series(pandas.Categorical.from_codes(codes, levels, ordered=is_ordered))


def _factorize_present(labels: np.ndarray, present: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """From the `labels` of only those rows that have one."""
    codes = np.full(len(present), -1, np.intp)
    codes[present], levels = factorize(labels, name)
    return codes, levels


def _factorize_series(series: Any, name: str) -> tuple[np.ndarray, np.ndarray]:
    if is_text(series) and series.null_count() < len(series):
        return _factorize_text(series)
    if _is_128_bit(series):  # as Python integers, since float64 would merge long identifiers
        return factorize(np.array(series.to_list(), object), name)
    if not series.null_count():
        return factorize(series.to_numpy(), name)
    # With their nulls, integers would become floats, and long identifiers would merge.
    return _factorize_present(series.drop_nulls().to_numpy(), ~series.is_null().to_numpy(), name)


def _factorize_text(series: Any) -> tuple[np.ndarray, np.ndarray]:
    """In the frame's own library, which avoids a Python object per row."""
    nw = narwhals()
    text = series.cast(nw.String)
    levels = text.drop_nulls().unique().sort().to_list()
    if nw.is_ordered_categorical(series):
        order = series.dtype.categories if series.dtype == nw.Enum else series.cat.get_categories().to_list()
        levels.sort(key={str(level): rank for rank, level in enumerate(order)}.get)
    codes = text.replace_strict(levels, range(len(levels)), return_dtype=nw.Int64).fill_null(-1)
    return codes.to_numpy().astype(np.intp, copy=False), np.array(levels, object)


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with an underscore added to each that is taken."""
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def make_frame(columns: Iterable[tuple[str, Any]], kind: str) -> Any:
    """A frame of the library `kind`."""
    names, arrays = zip(*columns, strict=True)
    copies = [values.tolist() if values.dtype.kind == "O" else np.array(values) for values in arrays]
    return narwhals().from_dict(dict(zip(distinct(names), copies, strict=True)), backend=kind).to_native()
