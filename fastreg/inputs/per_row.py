"""An argument that has a label, or a time, for each row."""

from typing import Any

import numpy as np

from . import frames
from .arrays import is_chunked
from .batch import Batch, Chunk, Part
from .dates import as_times
from .groups import GroupedBatch
from .labelled import LabelledLayout, is_labelled
from .labels import axis_labels, require_alike, require_same_rows


def read_row_values(given: Any, name: str, batch: Batch, data: Any) -> Any:
    """A column, a coordinate or a level of the index by its name, or the values themselves, once their labels agree."""
    layout, rows = batch.layout, getattr(batch, "table_rows", batch.n)
    if isinstance(given, str):
        frame = None if data is None else frames.as_frame(data)
        if isinstance(layout, LabelledLayout) and given in layout.coords:
            given = layout.coordinate(given)
        elif given in getattr(layout.row_index, "names", ()) and (frame is None or given not in frame.columns):
            given = layout.row_index.get_level_values(given)
        elif frame is None:
            raise TypeError(f"{name} is the text {given!r}; to name a column, also pass the frame as data=")
        else:
            given = frames.column_of(frame, given).to_native()
    elif labels := axis_labels(given):
        require_same_rows(**{"data": data, name: given})
        require_alike(labels[0], layout.row_index, name, "y")
    if is_labelled(given) and given.dims != (getattr(layout, "along", None) or given.dims[0],):
        raise ValueError(f"{name} must run along the observations alone, not along {given.dims}")
    given = np.asarray(given) if is_labelled(given) or is_chunked(given) else given
    if frames.is_frame(given) or len(given) != rows:
        raise ValueError(f"{name} must be one column, with a value for each of the {rows:,} rows")
    return given


def read_order_column(on: Any, batch: Batch, data: Any) -> Any:
    """Return the values of `on`, and record a copy in the layout for the result's tables."""
    given = read_row_values(on, "on", batch, data)
    name = on if isinstance(on, str) else str(getattr(on, "name", None) or "on")
    values, zone = as_times(given) or (frames.as_array(given, "on"), None)
    batch.layout.order_column = name, np.array(values), zone
    return given


def read_clusters(cluster: Any, batch: Batch, data: Any) -> np.ndarray:
    """A code for each row."""
    if is_chunked(data):
        raise ValueError("cluster needs each row's residual, which merging the triangles of a Dask frame does not keep")
    if data is not None and isinstance(cluster, list) and len(cluster) < min(batch.n, 4):
        raise ValueError("cluster takes one column; there is no clustering in two or more ways")
    codes = frames.factorize(read_row_values(cluster, "cluster", batch, data), "cluster")[0]
    if (is_lacking := codes < 0).any() and (batch.is_chunked or _uses_any(batch, is_lacking)):
        raise ValueError(f"cluster has no label for {is_lacking.sum():,} of the rows; drop them, or give them one")
    return np.maximum(codes, 0)


def _uses_any(batch: Batch, marked: np.ndarray) -> bool:
    def uses(part: Part, chunk: Chunk) -> np.ndarray:
        own = marked[batch.row_numbers(part)[0] if isinstance(batch, GroupedBatch) else part.rows]
        return (own & (chunk.effective_weights() > 0)).any(axis=1)

    return bool(batch.per_fit(uses, 4).any())
