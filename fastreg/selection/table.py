"""Tables of subsets."""

from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ..annotations import (
    Criterion,
)
from ..display import Summary
from ..inputs.per_fit import read_per_fit
from ..kernels import record
from ..linear.result import LinearFit
from ..results import plots
from ..results.base import R2_NOTE
from ..results.schema import Listed, Output, output, result_class
from ..runner import require_memory
from .candidates import TSS
from .models import Models

_COLUMNS = ("rss", "r2", "adj_r2", "cp", "aic", "bic")
ROUNDING_NOTE = (
    "Not proven: some columns of X, or y, are linearly dependent within the rank tolerance but not exactly. "
    "Subtract their common offset, or replace one with their difference."
)


def _statistic(name: str, meaning: str) -> Output[NDArray[np.float64]]:
    declared = Output[Any](lambda subsets: subsets._statistic(name), np.float64, ("model",), Listed.FRAME)
    declared.__doc__ = f"{meaning}, (*batch, m)."
    return declared


@result_class
class Subsets(Models):
    """m subsets for each fit, with their statistics. `names` are the terms."""

    _sets: np.ndarray  # (fits or 1, m, words)
    _criterion: Any = None

    @output(np.intp, "model", listed=Listed.FRAME)
    def size(self) -> np.ndarray:
        """How many terms each subset has: forced ones count, the intercept does not."""
        return self._sizes

    rss = _statistic("rss", "The weighted sum of squared residuals")
    r2 = _statistic("r2", "The share of the variation that is explained")
    adj_r2 = _statistic("adj_r2", "Adjusted R²")
    cp = _statistic("cp", "Mallows' Cp")
    aic = _statistic("aic", "As R's AIC(lm)")
    bic = _statistic("bic", "As R's BIC(lm)")

    def _present(self, values: np.ndarray, *axes: str) -> Any:
        shape = self._shares.shape + values.shape[2:] if axes[:1] == ("model",) else values.shape
        return super()._present(np.broadcast_to(values, shape), *axes)

    @cached_property
    def _masks(self) -> np.ndarray:
        require_memory(self._sets[..., 0].size * len(self.names) / 8, "the masks")
        return np.broadcast_to(self._candidates.masks(self._sets), (*self._shares.shape, len(self.names)))

    @output(np.bool_, "model", "term")
    def masks(self) -> np.ndarray:
        """Which terms each subset has, (*batch, m, terms)."""
        return self._masks

    @property
    def _sizes(self) -> np.ndarray:
        return np.broadcast_to(
            np.bitwise_count(self._sets.view(np.uintp)).sum(axis=2, dtype=np.intp), self._shares.shape
        )

    def _or_default(self, criterion: Any) -> Any:
        return next(choice for choice in (criterion, self._criterion, "bic") if choice is not None)

    def _best(self, criterion: Any) -> np.ndarray:
        badness = self._badness(self._or_default(criterion))
        return np.argmin(np.where(np.isnan(badness), np.inf, badness), axis=1)

    def best(self, criterion: Criterion | None = None) -> Any:
        """The row that is best by `criterion`: by default that of the search, or else "bic"."""
        if criterion == "cp" and np.isnan(self._badness("cp")[self._statuses == 0]).all() and self.ok.any():
            raise ValueError("the full model cannot estimate the variance for Cp: pass variance= to the search")
        return self._wrap(self._best(criterion))

    def _rows(self, row: Any) -> np.ndarray:
        if row is None or isinstance(row, str):
            return np.asarray(self.best(cast(Criterion, row))).reshape(-1)
        rows, m = read_per_fit(row, "row", self._layout).raw(slice(None)), self._shares.shape[1]
        if rows.dtype.kind not in "iu" or ((rows < -m) | (rows >= m)).any():
            raise ValueError(f"row must be a position among the {m} rows of the table, or the name of a criterion")
        return np.broadcast_to(rows, self._layout.count)

    def selected(self, row: Any = None) -> tuple[str, ...]:
        """The names of the terms in one row of a single fit's table; by default the best row."""
        if self._layout.shape:
            raise ValueError("selected is for a single fit; a batch has masks")
        return self._names_in(self._candidates.masks(self._sets[0, self._rows(row)[0]]))

    def refit(self, row: Any = None) -> LinearFit:
        """The ordinary fit of one row for each fit: a position, the name of a criterion, or by default the best.

        A single fit has only the selected columns. A batch keeps all, with NaN for those that a fit left out.
        """
        fits, rows = np.arange(self._layout.count), self._rows(row)
        return self._refit(
            self._candidates.masks(self._sets[fits % len(self._sets), rows]),
            self._shares[fits, rows] * self._totals[TSS],
        )

    def tidy(self, level: float = 0.95, *, row: Any = None) -> Any:
        """The coefficient table of `refit(row)`, by default of the best row. Its p-values ignore the selection."""
        return self.refit(row).tidy(level)

    def to_frame(self) -> Any:
        """A row for each subset of each fit, with a column of truth values for each term."""
        terms = zip(self.names, self._masks.reshape(-1, len(self.names)).T, strict=True)
        return self._frame([*self._listed_columns(), *terms], self._shares.shape[1])

    def _remarks(self) -> str:
        return ""

    def summary(self) -> Summary:
        """The table; for a batch, its statuses and how often each term is in the best row."""
        if self._layout.shape:
            chosen = self._masks[np.arange(self._layout.count), self._best(None)][self._statuses == 0]
            shares = {"term": self.names, "share of best models": chosen.sum(axis=0) / max(len(chosen), 1)}
            return Summary(f"Subsets: {self._describe_batch()}", self._status_grid(), shares, self._remarks())
        shown = slice(1000)
        grid = {"size": self._sizes[0, shown], **{name: self._statistic(name)[0, shown] for name in _COLUMNS}}
        terms = [" ".join(self._names_in(mask)) or "(none)" for mask in self._candidates.masks(self._sets[0, shown])]
        heading = f"{self._shares.shape[1]:,} subsets of {len(self.names)} terms, on {self.n_obs:,} complete rows"
        note = "" if self._candidates.intercept else R2_NOTE
        return Summary(heading, grid | {"terms": terms}, self._status_line(), self._remarks(), note)

    def plot(self, criterion: Criterion | None = None, *, ax: Any = None, fit: Any = None) -> Any:
        """The map of the subsets under the curve of a criterion, with the best one marked. Returns the axes."""
        number, name = self._one_fit(fit), self._or_default(criterion)
        best = int(self._best(name)[number])
        return plots.subset_map(
            ax,
            self._masks[number],
            self.names,
            self._statistic(name)[number],
            name if isinstance(name, str) else "criterion",
            best,
        )

    def __repr__(self) -> str:
        size = f"{self._shares.shape[1]:,} subsets of {len(self.names)} terms"
        return f"<{type(self).__name__}: {size}; {self._describe_batch()}>"


@result_class
class BestSubsets(Subsets):
    """What `best_subsets` returns."""

    _nodes: np.ndarray
    _floors: np.ndarray  # (fits, sizes): the least RSS / TSS that an unsearched subset could have
    _fewest_columns: np.ndarray  # by size
    _lost_ranks: np.ndarray  # by fit, to dependencies among all the columns
    _size_of_row: np.ndarray  # counted from the smallest size

    @property
    def _proven(self) -> np.ndarray:
        return np.isinf(self._floors).all(axis=1) & (self._statuses == 0)

    @output(np.bool_)
    def proven(self) -> np.ndarray:
        """Whether the search finished, so that no better subset exists."""
        return self._proven

    @output(np.bool_, "model", listed=Listed.FRAME)
    def row_proven(self) -> np.ndarray:
        """Whether each row is known to hold the subset that belongs there, (*batch, m)."""
        if self._criterion is not None:
            return np.broadcast_to(self._proven[:, None], self._shares.shape)
        return np.isinf(self._floors[:, self._size_of_row]) & (self._statuses == 0)[:, None]

    @output(np.intp)
    def nodes(self) -> np.ndarray:
        """How many nodes the search visited."""
        return self._nodes

    @output(np.float64, "model")
    def lower_bound(self) -> np.ndarray:
        """For each row, an RSS that no subset of its size can beat; for a proven search, the least RSS of that size.

        Under a criterion it bounds the criterion of every subset instead (from above, for "adj_r2").
        """
        if self._criterion is None:
            first_of_size = np.searchsorted(self._size_of_row, self._size_of_row)
            return np.minimum(self._shares[:, first_of_size], self._floors[:, self._size_of_row]) * self._total(TSS)
        least_ranks = np.maximum(self._fewest_columns - self._lost_ranks[:, None], 0)
        open_ = self._replace(_shares=self._floors, _ranks=least_ranks)
        found = np.fmin(
            self._badness(self._criterion)[:, :1],
            np.fmin.reduce(open_._badness(self._criterion), axis=1, keepdims=True),
        )
        return found * (-1 if self._criterion == "adj_r2" else 1)

    def _masks_by_size(self) -> np.ndarray:
        return self._masks

    def _remarks(self) -> str:
        stopped = np.count_nonzero(~self._proven & (self._statuses == 0))
        timeout_note = f"Not proven: time ran out on {stopped:,} of the searches; see row_proven and lower_bound."
        is_unprovable = bool((self._statuses == record.RANK_DEFICIENT).any())
        return "\n".join([timeout_note] * bool(stopped) + [ROUNDING_NOTE] * is_unprovable)
