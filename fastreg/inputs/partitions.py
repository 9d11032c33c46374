"""Dask frames."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..optional import require
from .arrays import is_chunked

_SAMPLE_ROWS = 10


def is_chunked_frame(value: Any) -> bool:
    """Whether `value` is a Dask frame or series."""
    return is_chunked(value) and not hasattr(type(value), "chunks")  # a column may have that name


def join(X: Any, y: Any, weights: Any) -> tuple[Any, list[str], str, Any]:
    """One frame with X's columns, y and any weights, and their names in it."""
    X = (X.to_frame(X.name or "x1") if X.ndim == 1 else X).rename(columns=str)
    if not is_chunked(y) or not (weights is None or np.isscalar(weights) or is_chunked(weights)):
        raise TypeError("with a Dask frame as X, y and weights must be Dask series with the same partitions")
    more = {"(y)": y} | ({} if weights is None else {"(weights)": weights})
    return X.assign(**more), list(X.columns), "(y)", None if weights is None else "(weights)"


def rows_with_every_level(names: Sequence[Any], frame: Any) -> np.ndarray:
    """The first row of each label in each of these columns of a pandas frame."""
    is_first = np.zeros(len(frame), bool)
    for name, column in frame.items():
        if str(name) in names and column.dtype.kind in "OUS":
            is_first |= ~column.duplicated().to_numpy()
    return np.flatnonzero(is_first)


def survey(data: Any, find_levels: Callable[[Any], np.ndarray]) -> tuple[Any, list[int]]:
    """In one pass: a pandas frame with some rows, among them one for every level, and each partition's length."""
    import pandas

    def look(frame: Any) -> tuple[Any, int]:
        first = np.arange(min(len(frame), _SAMPLE_ROWS))
        return frame.iloc[np.union1d(first, find_levels(frame)) if len(frame) else first].copy(), len(frame)

    dask = require("dask", "dask")
    samples, lengths = zip(*dask.compute(*map(dask.delayed(look), data.to_delayed())), strict=True)
    sample = pandas.concat(samples, ignore_index=True)
    # Partitions may know different categories, which concat would turn into plain values.
    lost = [name for name, dtype in data.dtypes.items() if dtype == "category" and sample[name].dtype != "category"]
    return sample.astype(dict.fromkeys(lost, "category")), list(lengths)


def to_array(data: Any, lengths: Sequence[int], encode: Callable[[Any], np.ndarray], width: int) -> Any:
    """A Dask array of the encoded partitions."""
    dask, array = require("dask", "dask"), require("dask.array", "dask")
    task = dask.delayed(lambda frame: encode(frame))  # the lambda keeps Dask from looking inside `encode`
    pieces = zip(data.to_delayed(), lengths, strict=True)
    blocks = [array.from_delayed(task(piece), (n, width), float) for piece, n in pieces if n]
    return array.concatenate(blocks) if blocks else array.empty((0, width))
