"""The result of ridge or principal-component regression."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..annotations import (
    Data,
    Floats,
)
from ..display import Summary
from ..distributions import per_freedom
from ..inputs.batch import Chunk, Part
from ..inputs.design import Design
from ..inputs.per_fit import read_per_fit
from ..results import plots
from ..results.base import R2_NOTE, Result, spread_grid
from ..results.schema import Listed, output, result_class
from ..results.summaries import tidy_frame
from ..runner import require_memory
from ..status import quietly

_SETTING, _RSS, _GCV, _DF = range(4)


@result_class
class ShrunkFit(Result):
    """Estimates that are biased on purpose, so they come without standard errors or tests.

    For a sequence of alphas, each array has an axis for the path after the batch's.
    """

    _status_codes: np.ndarray
    _design: Design
    _intercept: bool
    _setting: str  # "alpha" or "components"
    _path: np.ndarray | None
    _params: np.ndarray  # (fits, path, k)
    _table: np.ndarray  # (fields, fits, path)
    _totals: np.ndarray  # each fit's rows and TSS
    _spreads: np.ndarray  # each column's standard deviation
    _means: np.ndarray | None = None  # of the columns, if some code labels
    _loadings: np.ndarray | None = None  # of `pcr`: (designs, p, components), once for fits that share a design
    _design_indices: np.ndarray | None = None  # each fit's index in `_loadings`
    _ROW_NAMES: ClassVar = {"_table": ("setting", "rss", "gcv", "effective_df"), "_totals": ("n_obs", "tss")}

    @property
    def _statuses(self) -> np.ndarray:
        return self._status_codes

    def _axis_labels(self, axis: str) -> Any:
        if axis == "column":
            return self._design.columns
        return self._path if axis == "alpha" else super()._axis_labels(axis)

    def _present(self, values: np.ndarray, *axes: str) -> Any:
        """Without a path there is no axis for it."""
        if self._path is None and axes[:1] == ("alpha",):
            values, axes = values[:, 0], axes[1:]
        return super()._present(values, *axes)

    @output(np.float64, "alpha", "parameter")
    def params(self) -> np.ndarray:
        """In the original units, intercept first."""
        return self._estimable

    def __getitem__(self, name: str) -> Any:
        return self._present(self._estimable[..., self._position(name)], "alpha")

    @output(np.float64, "alpha", listed=Listed.NOWHERE)
    def alpha(self) -> np.ndarray:
        """The penalty; zero for `pcr`."""
        return self._table[_SETTING] * (self._setting == "alpha")

    @output(np.intp, "alpha", listed=Listed.NOWHERE)
    def components(self) -> np.ndarray:
        """How many components `pcr` kept."""
        if self._setting != "components":
            raise AttributeError("ridge damps every component; see effective_df")
        return np.nan_to_num(self._table[_SETTING])

    @output(np.float64, "column", "component", listed=Listed.NOWHERE)
    def loadings(self) -> np.ndarray:
        """Of `pcr`: each component as a unit vector over the standardised columns; NaN if a fit did not keep it."""
        if self._setting != "components":
            raise AttributeError("ridge has no loadings; use pcr")
        if self._loadings is None:
            raise AttributeError("this result was pickled by a release without loadings; call pcr again")
        is_kept = np.arange(self._loadings.shape[2]) < self._table[_SETTING]  # false for the NaN of a failed fit
        require_memory(is_kept.size * self._loadings.shape[1], "the loadings")
        return np.where(is_kept[:, None], self._loadings[self._design_indices], np.nan)

    def _list_dataset_outputs(self) -> list[str]:
        """The alphas of a path are a coordinate already."""
        return super()._list_dataset_outputs() + [self._setting] * (self._path is None)

    @output(np.float64, "alpha")
    def rss(self) -> np.ndarray:
        """The weighted sum of squared residuals."""
        return self._table[_RSS]

    @property
    @np.errstate(all="ignore")
    def _r2(self) -> np.ndarray:
        return 1 - per_freedom(self._table[_RSS], self._totals[1, :, None])

    @output(np.float64, "alpha")
    def r2(self) -> np.ndarray:
        """The share of the variation that the fit explains."""
        return self._r2

    @output(np.float64, "alpha")
    def gcv(self) -> np.ndarray:
        """RSS / (n - 1 - effective_df)², without the 1 if there is no intercept."""
        return self._table[_GCV]

    @output(np.float64, "alpha")
    def effective_df(self) -> np.ndarray:
        """The trace of the hat matrix, less the intercept's 1."""
        return self._table[_DF]

    @output(np.intp)
    def n_obs(self) -> np.ndarray:
        """How many rows each fit used."""
        return self._totals[0]

    @np.errstate(all="ignore")
    def _values(self, design: np.ndarray, fits: Any) -> np.ndarray:
        params, first = self._params[fits], int(self._intercept)
        return params[..., first:] @ design.mT + params[..., :first].sum(axis=2, keepdims=True)

    def predict(self, X: Data) -> Floats:
        """The model at new rows, (*batch, m)."""
        source = read_per_fit(self._design.encode(X), "the new X", self._layout, 2)
        require_memory(self._table[_RSS].size * source.core_shape[0], "the result")
        rows = source.take(slice(None))
        values = np.where(self._has_unseen_level(rows)[:, None], np.nan, self._values(rows, slice(None)))
        return self._present(values, "alpha", "point")

    def _is_absent(self) -> np.ndarray:
        """(fits, p): the columns of levels that a fit has no rows of."""
        absent = np.zeros(self._spreads.shape, bool)
        for own in map(list, self._design.label_terms().values() if self._means is not None else ()):
            absent[:, own] = (self._spreads[:, own] == 0) & (self._means[:, own] == 0)  # type: ignore[index]
        return absent

    def _has_unseen_level(self, rows: np.ndarray) -> np.ndarray:
        """(fits, m). Rows of the baseline are zero throughout a term, and a fit without any has means that sum to 1."""
        unseen = ((rows != 0) @ self._is_absent()[..., None])[..., 0]
        for own in map(list, self._design.label_terms().values() if self._means is not None else ()):
            lacks_baseline = np.abs(self._means[:, own].sum(axis=1) - 1) < 1e-12  # type: ignore[index]
            unseen |= lacks_baseline[:, None] & ~rows[..., own].any(axis=2)
        return unseen

    @cached_property
    def _estimable(self) -> np.ndarray:
        """The parameters, with NaN for a level that a fit lacks."""
        absent = np.pad(self._is_absent(), ((0, 0), (int(self._intercept), 0)))
        return np.where(absent[:, None], np.nan, self._params) if absent.any() else self._params

    def _per_row(self, compute: Callable[[Chunk, np.ndarray], np.ndarray]) -> Any:
        if self._path is not None:
            raise ValueError("a path has a fit for each alpha; use predict(X), or fit one alpha")

        def for_chunk(part: Part, chunk: Chunk) -> np.ndarray:
            return compute(chunk, self._values(chunk.x[0], part.fits)[:, 0])

        return self._require_batch().per_row(for_chunk, len(self.names) + 4)

    def fitted(self) -> Floats:
        """The model at each observation, arranged as y was."""
        return self._per_row(lambda chunk, values: values)

    def residuals(self) -> Floats:
        """y - fitted(), unweighted."""
        return self._per_row(lambda chunk, values: chunk.y - values)

    def _statistics(self) -> dict[str, np.ndarray]:
        table = self._table
        return {
            self._setting: table[_SETTING],
            "effective_df": table[_DF],
            "rss": table[_RSS],
            "r2": self._r2,
            "gcv": table[_GCV],
        }

    def to_frame(self) -> Any:
        """A row for each fit and alpha."""
        steps = self._params.shape[1]
        columns = [*zip(self.names, np.moveaxis(self._estimable, 2, 0), strict=True), *self._statistics().items()]
        return self._frame([(name, values.ravel()) for name, values in columns], steps)

    def tidy(self) -> Any:
        """A row for each fit, alpha of a path, and parameter. The columns about errors are NaN."""
        estimates, unknown = self._estimable, np.full(self._estimable.shape, np.nan)
        path = (
            []
            if self._path is None
            else [("alpha", np.broadcast_to(self._table[_SETTING][..., None], estimates.shape))]
        )
        return tidy_frame(self, estimates, unknown, unknown, unknown[..., None].repeat(2, axis=-1), *path)

    def summary(self) -> Summary:
        """The estimates; for a path, its statistics; for a batch, the statuses and the spread of the estimates."""
        title = "Ridge regression" if self._setting == "alpha" else "Principal-component regression"
        note = "" if self._intercept else R2_NOTE
        if self._layout.shape:
            values = dict(zip(self.names, np.moveaxis(self._estimable, 2, 0), strict=True)) | self._statistics()
            return Summary(f"{title}: {self._describe_batch()}", self._status_grid(), spread_grid(values), note)
        estimates = {"": self.names, "estimate": self._estimable[0, 0]} if self._path is None else ""
        statistics = {name: values[0] for name, values in self._statistics().items()}
        return Summary(
            f"{title}: {self._totals[0, 0]:,.0f} observations", estimates, statistics, self._status_line(), note
        )

    def plot(self, *, ax: Any = None, fit: Any = None) -> Any:
        """The ridge trace: each standardised coefficient against alpha. Returns the axes."""
        number, path, chosen = self._one_fit(fit), self, None
        if self._path is None:
            chosen = self._table[_SETTING, number, 0] if self._setting == "alpha" else None
            from .shrinkage import ridge_path  # which imports this file

            alphas = np.geomspace(1e-4, 1e2, 60) * max(self._totals[0, number], 1)
            with quietly():
                path = ridge_path(self._design, self._intercept, alphas, self._require_batch())
        order = np.argsort(path._table[_SETTING, number])
        coefficients = path._params[number, order, int(self._intercept) :] * self._spreads[number]
        return plots.ridge_trace(ax, path._table[_SETTING, number, order], coefficients, self._design.columns, chosen)

    def __repr__(self) -> str:
        return f"<ShrunkFit of {len(self.names)} parameters; {self._describe_batch()}>"
