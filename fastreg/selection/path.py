"""The result of stepwise selection."""

from typing import Any

import numpy as np

from .. import distributions
from ..display import Summary, Table
from ..distributions import per_freedom, ratio
from ..linear.result import LinearFit
from ..results import plots
from ..results.schema import Listed, output, result_class
from .candidates import TSS, pack_sets
from .models import Models


@result_class
class StepwisePath(Models):
    """What `stepwise` returns. `names` are the terms."""

    _criterion: Any
    _sets: np.ndarray  # (fits, words)
    _moves: np.ndarray  # (fits, steps), as the kernel's TERM; the first step is the start

    @output(np.bool_, "term")
    def mask(self) -> np.ndarray:
        """Which terms were selected, (*batch, terms)."""
        return self._candidates.masks(self._sets)

    @output(np.intp, listed=Listed.FRAME)
    def size(self) -> np.ndarray:
        """How many terms were selected."""
        return self._candidates.masks(self._sets).sum(axis=1)

    @output(np.object_, listed=Listed.NOWHERE)
    def selected(self) -> np.ndarray:
        """The names of the selected terms; for a batch, an array of such tuples."""
        names = np.fromiter(map(self._names_in, self._candidates.masks(self._sets)), object, self._layout.count)
        return names

    @property
    def _last(self) -> np.ndarray:
        return np.maximum((self._moves == self._moves).sum(axis=1) - 1, 0)

    @output(np.intp)
    def n_steps(self) -> np.ndarray:
        """How many moves were made."""
        return self._last

    @property
    def _final_rss(self) -> np.ndarray:
        return self._shares[np.arange(self._layout.count), self._last] * self._totals[TSS]

    @output(np.float64, listed=Listed.FRAME)
    def rss(self) -> np.ndarray:
        """Of the selected model."""
        return self._final_rss

    @property
    def _shown_criterion(self) -> Any:
        return "aic" if self._criterion == "f" else self._criterion

    def _step_columns(self) -> dict[str, np.ndarray]:
        moves, rss, freedom = np.nan_to_num(self._moves).astype(np.intp), self._statistic("rss"), self._freedom
        before, freedom_before = (
            np.concatenate([np.full((len(v), 1), np.nan), v[:, :-1]], axis=1) for v in (rss, freedom)
        )
        df, df_error = np.abs(freedom - freedom_before), np.minimum(freedom, freedom_before)
        f = ratio(per_freedom(np.abs(rss - before), df), per_freedom(np.minimum(rss, before), df_error))
        terms = np.array(["", *np.array(self.names, object)[self._candidates.allowed]], object)[np.abs(moves)]
        actions = np.where(np.isnan(self._moves), "", np.array(["start", "add", "remove"], object)[np.sign(moves)])
        tests = {"f": f, "p": distributions.f_pvalue(f, df, df_error)}
        return {
            "action": actions,
            "term": terms,
            **tests,
            "rss": rss,
            "df_resid": freedom,
            "criterion": self._statistic(self._shown_criterion),
        }

    @property
    def steps(self) -> Table:
        """The start and each move: `action`, `term`, its `f` and `p`, then `rss`, `df_resid` and `criterion`.

        Under F tests the criterion shown is AIC. In a batch each column is (*batch, steps), padded with NaN.
        """
        length = self._moves.shape[1] if self._layout.shape else self._last[0] + 1
        columns = {name: self._wrap(values[:, :length], step=None) for name, values in self._step_columns().items()}
        rule = "F tests; the criterion column is AIC" if self._criterion == "f" else f"criterion: {self._criterion}"
        return Table(f"Steps ({rule})", [str(i) for i in range(length)], **columns).about(self._layout, "step")

    def _masks_by_size(self) -> np.ndarray:
        """(fits, sizes, terms) along a forward path that started from the forced terms."""
        forced = self._candidates.forced
        moves = self._moves[:, : self._moves.shape[1] - forced.sum(), None]
        return self._candidates.masks(
            pack_sets(np.logical_or.accumulate(moves == np.arange(1, len(forced) + 1), axis=1) | forced)
        )

    def refit(self) -> LinearFit:
        """The ordinary fit of the selected terms. A batch keeps all columns, with NaN for those that a fit left out."""
        return self._refit(self._candidates.masks(self._sets), self._final_rss)

    def tidy(self, level: float = 0.95) -> Any:
        """The coefficient table of `refit()`. Its p-values ignore the selection."""
        return self.refit().tidy(level)

    def to_frame(self) -> Any:
        """A row for each fit, with a column of truth values for each term."""
        masks = self._candidates.masks(self._sets)
        return self._frame([*self._listed_columns(), *zip(self.names, masks.T, strict=True)])

    def summary(self) -> Summary:
        """The steps; for a batch, its statuses and how often each term was selected."""
        if self._layout.shape:
            chosen = self._candidates.masks(self._sets)[self._statuses == 0]
            shares = {"term": self.names, "share selected": chosen.sum(axis=0) / max(len(chosen), 1)}
            return Summary(f"Stepwise selection: {self._describe_batch()}", self._status_grid(), shares)
        return Summary(
            *self.steps.summary().blocks, f"Selected: {', '.join(self.selected) or '(none)'}", self._status_line()
        )

    def plot(self, *, ax: Any = None, fit: Any = None) -> Any:
        """The criterion after each move. Returns the axes."""
        number = self._one_fit(fit)
        steps = {name: values[number, : self._last[number] + 1] for name, values in self._step_columns().items()}
        moves = [
            {"add": "+ ", "remove": "- "}.get(action, action) + term
            for action, term in zip(steps["action"], steps["term"], strict=True)
        ]
        return plots.stepwise_path(
            ax,
            moves,
            steps["criterion"],
            self._shown_criterion if isinstance(self._shown_criterion, str) else "criterion",
        )

    def __repr__(self) -> str:
        if self._layout.shape:
            return f"<StepwisePath; {self._describe_batch()}>"
        return f"<StepwisePath selecting {', '.join(self.selected[:12]) or 'nothing'}>"
