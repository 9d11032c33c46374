"""A frozen record of a batch of results, with a status for each."""

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any, Self

import numpy as np

from ..annotations import (
    Data,
    Tabular,
)
from ..display import Grid, Summary
from ..inputs import labelled
from ..inputs.batch import Batch
from ..inputs.layout import Layout
from ..inputs.receipts import Receipt
from ..kernels import record
from ..status import Status, count_statuses
from ..storage import Fields, Stored
from .schema import Listed, output, outputs_of, result_class

_LARGEST_PICKLED_INPUT = 2**20  # bytes
R2_NOTE = "There is no intercept, so R² is uncentred: it is measured about zero, not about the mean."
_NEVER_HELD = "it is a rolling, streamed or Dask fit, or a large one that fastreg 0.1 stored"


def frozen(values: np.ndarray) -> np.ndarray:
    values.setflags(write=False)
    return values


def find_parameter(names: tuple[str, ...], name: str, result_type: type) -> int:
    """Return the index of `name`. Unpacking a result passes integers here, through `__getitem__`."""
    if name in names:
        return names.index(name)
    if isinstance(name, int | np.integer | slice):
        attributes = ".params and .cov" if hasattr(result_type, "cov") else ".params"
        raise TypeError(f"a result cannot be unpacked or indexed by position ({name!r}); use {attributes}, or a name")
    raise KeyError(f"there is no {name!r}; the names are {', '.join(names)}")


@result_class
class Result(Stored):
    """Subclasses keep flat arrays, one entry per fit, and declare the outputs that users see."""

    names: tuple[str, ...]
    _layout: Layout
    _batch: Batch | None  # the user's own arrays, not copies
    _receipt: Receipt | None = None  # in their place, if they stayed behind

    def __post_init__(self) -> None:
        if self._batch is not None:
            self._batch.seal()

    @property
    def _statuses(self) -> np.ndarray:
        raise NotImplementedError

    def _attributes(self) -> Fields:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _stored(self) -> Fields:
        fields = super()._stored()
        if self._batch is None or self._batch.is_chunked:
            return fields | {"_batch": None}
        batch = self._batch.on_host()
        if batch.nbytes > _LARGEST_PICKLED_INPUT:
            return fields | {"_batch": None, "_receipt": Receipt.of(batch)}
        return fields | {"_batch": batch}

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Unlike a pickle, it keeps large data."""
        return self._replace(**copy.deepcopy(self._attributes(), memo))

    @property
    def _holds_data(self) -> bool:
        return self._batch is not None and not self._batch.is_chunked

    def _replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def _rejoined(self, batch: Batch) -> Any:
        """A result that travelled without its inputs, joined to the blocks that it was made from."""
        if self._batch is not None or self._receipt is None:
            return self
        batch.transforms = self._receipt.transforms
        return self._holding(batch)

    def _holding(self, batch: Batch) -> Any:
        return self._replace(_batch=batch, _receipt=None)

    def with_data(
        self,
        x: Data | None = None,
        y: Data | None = None,
        *,
        weights: Data | None = None,
        sigma: Data | None = None,
        axis: int | str | None = None,
        data: Tabular | None = None,
        by: Data | None = None,
    ) -> Self:
        """This result, holding its inputs again: after a pickle left them behind, or after they were overwritten.

        Give the arrays or the frame of the first call; its formula, column names and axis are remembered.
        Data that differ from those by their checksum are refused.
        """
        receipt = Receipt.of(self._batch.on_host()) if self._batch and self._holds_data else self._receipt
        if receipt is None:
            raise ValueError(f"this result has no checksum to check data against: {_NEVER_HELD}")
        weights = weights if sigma is None else sigma
        return self._holding(receipt.redeem({"x": x, "y": y, "weights": weights, "axis": axis, "data": data, "by": by}))

    def _wrap(self, values: np.ndarray, **axes: Any) -> Any:
        return self._layout.wrap(frozen(values.view()), **axes)

    def _axis_labels(self, axis: str) -> Any:
        if axis in ("parameter", "other_parameter", "term"):
            return self.names
        return ("low", "high") if axis == "end" else None

    def _present(self, values: np.ndarray, *axes: str) -> Any:
        """(fits, *axes) values in the shape of the batch, and with its labels."""
        return self._wrap(values, **{axis: self._axis_labels(axis) for axis in axes})

    def _require_batch(self, fits: np.ndarray | None = None) -> Batch:
        """The data, once it is sure that those of all the fits, or of some, are still those that were fitted."""
        if self._batch is None or self._batch.is_chunked:
            raise ValueError(
                "this needs the data, and the result does not hold them: "
                + ("its pickle left them behind; give them to with_data" if self._receipt else _NEVER_HELD)
            )
        if not self._batch.is_unchanged(fits):
            raise ValueError("the data have been overwritten since they were fitted; fit again, or use with_data")
        return self._batch

    @output(np.int8, field=record.STATUS, alone=Status)
    def status(self) -> np.ndarray:
        """A `Status` for each fit."""
        return self._statuses

    @output(np.bool_)
    def ok(self) -> np.ndarray:
        """Whether each status is OK."""
        return self._statuses == Status.OK

    @property
    def groups(self) -> np.ndarray | None:
        """The sorted labels of `by`, one for each fit."""
        return self._layout.groups

    def summary(self) -> Summary:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def to_xarray(self) -> Any:
        """The main arrays as an xarray Dataset."""
        return as_dataset(self, self)

    def _list_dataset_outputs(self) -> list[str]:
        return [array.name for array in outputs_of(type(self), Listed.DATASET)]

    def _listed_columns(self) -> list[tuple[str, np.ndarray]]:
        return [(column.name, column.flat(self).ravel()) for column in outputs_of(type(self), Listed.FRAME)]

    def _flat(self, name: str) -> np.ndarray:
        """An output, with one axis of fits."""
        return getattr(type(self), name).flat(self)

    def _frame(self, columns: Iterable[tuple[str, np.ndarray]], rows_per_fit: int = 1) -> Any:
        """A frame of `columns`, between the fits' keys and their statuses."""
        statuses = np.array([status.name for status in Status], object)[self._statuses.astype(np.intp)]
        return self._layout.tabulate([*columns, ("status", statuses.repeat(rows_per_fit))], rows_per_fit)

    def _status_grid(self) -> Grid:
        counts = count_statuses(self._statuses)
        return {
            "status": [s.name for s in counts],
            "fits": list(counts.values()),
            "meaning": [s.advice for s in counts],
        }

    def _status_line(self) -> str:
        status = Status(int(self._statuses[0]))
        return f"Status {status.name}. {status.advice}" if status else ""

    def _describe_batch(self) -> str:
        counts = ", ".join(f"{count:,} {status.name}" for status, count in count_statuses(self._statuses).items())
        return f"batch {self._layout.shape}: {counts or 'empty'}"

    def _position(self, name: str) -> int:
        return find_parameter(self.names, name, type(self))

    def _one_fit(self, fit: Any) -> int:
        """The flat number of the fit that a plot shows: a position in the batch, or a group's label."""
        if fit is None and self._layout.count == 1:
            return 0
        if fit is None:
            raise ValueError(f"this plot shows one fit; choose it from the batch {self._layout.shape} with fit=")
        if self.groups is not None and self.groups.shape == self._layout.shape:
            labels = self._layout.group_labels()
            if labels.count(fit) == 1:
                return labels.index(fit)
            if labels and isinstance(labels[0], Number) and len(set(labels)) == len(labels):
                raise ValueError(f"fit={fit!r} is not the label of a group")  # as a position it would mislead
        try:
            return np.arange(self._layout.count).reshape(self._layout.shape)[fit].item()
        except IndexError, ValueError:
            raise ValueError(
                f"fit={fit!r} is neither a group's label nor one position in the batch {self._layout.shape}"
            ) from None


def as_dataset(result: Any, template: Result) -> Any:
    """Return the main outputs of `result`. `template` is `result` or, if that is lazy, its result for no fits."""
    layout = labelled.with_labels(result._layout)
    view = result._replace(_layout=layout)
    arrays = {name: getattr(view, name) for name in template._list_dataset_outputs() if name not in ("status", "ok")}
    if (origins := broadcast_origins(template, result._layout)) is not None:
        arrays["origin"] = labelled.make_date_variable(layout.dims, *origins)
    flags = {"flag_values": np.array(list(Status), np.int8), "flag_meanings": " ".join(Status.__members__)}
    arrays |= {"status": labelled.attach_attributes(view.status, flags), "ok": view.ok}  # flags of the CF conventions
    return labelled.assign_order_coordinate(labelled.make_dataset(arrays), result._layout)


def broadcast_origins(result: Result, layout: Layout) -> tuple[np.ndarray, Any] | None:
    """Return each fit's `origin` in UTC, in the shape of the batch, and the time zone; None if there is no origin."""
    clock = getattr(result, "_clock", None)
    if clock is None or (origins := clock.origins) is None:
        return None
    if clock.is_grouped and layout.group_codes is not None:
        origins = np.append(origins, np.array("NaT", origins.dtype))[layout.group_codes]
    if len(origins) == 1:
        return np.full(layout.shape, origins[0]), clock.zone
    return (origins, clock.zone) if origins.shape == layout.shape else None


def spread_grid(values: Mapping[str, np.ndarray]) -> Grid:
    """How each named run of values is distributed, ignoring NaN."""
    quantiles = np.full((len(values), 3), np.nan)
    for row, run in enumerate(values.values()):
        if (finite := run[np.isfinite(run)]).size:
            quantiles[row] = np.percentile(finite, [5, 50, 95])
    return {"": list(values), **dict(zip(("5%", "median", "95%"), quantiles.T, strict=True))}
