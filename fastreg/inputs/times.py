"""When each row was observed, where the data say so."""

from typing import Any

import numpy as np

from . import frames
from .arrays import is_chunked
from .batch import Batch
from .groups import GroupedBatch

_DOMINANCE, _MIN_TOLERANT_STEPS = 4, 20  # among so many steps, a direction that is so much rarer is ignored


def _times_in_index(index: Any) -> list[np.ndarray]:
    levels = [] if index is None else [index.get_level_values(i) for i in range(index.nlevels)]
    kinds = ("datetime64", "datetime", "date", "period", "timedelta64")
    return [frames.factorize(level, "the index")[0] for level in levels if level.inferred_type in kinds]


def _holds_dates(series: Any) -> bool:
    """pandas keeps `datetime.date` values as objects, and narwhals has no dtype for its periods."""
    if series.dtype in (frames.narwhals().Object, frames.narwhals().Unknown) and hasattr(series.to_native(), "iloc"):
        import pandas

        return pandas.api.types.infer_dtype(series.to_native().iloc[:1000]) in ("date", "datetime", "period")
    return series.dtype.is_temporal()


def _directions(ranks: np.ndarray, batch: Batch, is_tolerant: bool) -> tuple[bool, bool]:
    """Whether time ever rises from one row of a fit to its next, and whether it ever falls."""
    earlier, later = batch.neighbours() if isinstance(batch, GroupedBatch) else (slice(-1), slice(1, None))
    steps = (ranks[later] - ranks[earlier])[(ranks[earlier] >= 0) & (ranks[later] >= 0)]
    rises, falls = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if is_tolerant and rises + falls >= _MIN_TOLERANT_STEPS:
        return bool(_DOMINANCE * rises > falls), bool(_DOMINANCE * falls > rises)
    return bool(rises), bool(falls)


def _orders(batch: Batch, data: Any, factor: str | None = None) -> tuple[list[tuple[bool, bool]], bool]:
    """The directions of the dates in the index or, if it has none, of those in x and the frame; and which."""
    if indexed := _times_in_index(batch.layout.row_index):
        return [_directions(ranks, batch, "groupby(" in (factor or "")) for ranks in indexed], True
    columns = () if data is None or is_chunked(data) else frames.as_frame(data).iter_columns()
    dated = [frames.factorize(series, "dates")[0] for series in columns if _holds_dates(series)]
    dated += [np.where(np.isnat(dates), -1, np.unique(dates, return_inverse=True)[1]) for dates in batch.dates]
    return [_directions(ranks, batch, factor is not None) for ranks in dated], False


def require_oldest_first(batch: Batch, data: Any, factor: str | None = None) -> None:
    """Raise if a date index is out of order or, without one, if the only sorted dates of the frame run backward.

    That is for a window, or for a formula's `factor`. One that groups the rows itself may restart in each group.
    """
    directions, is_index = _orders(batch, data, factor)
    if (
        all(falls for _, falls in directions)
        if is_index
        else (False, True) in directions and (True, False) not in directions
    ):
        reader, option = (f"{factor} would read", "by=") if factor else ("a window would hold", "on=")
        raise ValueError(
            f"the rows are not in the order of their dates, so {reader} the future; sort them, or pass {option}"
        )


def require_time_order(batch: Batch, data: Any) -> None:
    """Raise if there are dates that vary, and the rows follow none of them, forward or backward."""
    if (varying := [both for both in _orders(batch, data)[0] if any(both)]) and all(map(all, varying)):
        raise ValueError("the rows are not in the order of their dates, so neighbours are no lags; sort them")
