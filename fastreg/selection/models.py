"""What the results of selection share: the statistics of some models for each fit, and refitting one."""

from typing import Any, ClassVar

import numpy as np

from .. import distributions
from ..distributions import per_freedom, ratio
from ..inputs.design import SubsetDesign
from ..inputs.reading import Regression
from ..kernels import record
from ..linear.result import LinearFit
from ..linear.solving import solve_batch, solve_columns
from ..results.base import Result
from ..results.estimates import Estimates
from ..results.schema import output, result_class
from ..runner import Runner
from ..status import warn_of_failures
from .candidates import LOG_WEIGHT, N_OBS, NOISE, STATUS, TSS, Candidates, read_criterion

OPTIMISM = "The terms were selected on these same data, so the p-values and intervals are optimistic."


@result_class
class Models(Result):
    """m models for each fit. Where a fit has fewer, the rest are NaN."""

    _candidates: Candidates
    _totals: np.ndarray
    _shares: np.ndarray  # (fits, m): RSS / TSS
    _ranks: np.ndarray  # without the intercept
    _ROW_NAMES: ClassVar = {"_totals": ("status", "n_obs", "tss", "log_weight", "noise")}

    @property
    def _statuses(self) -> np.ndarray:
        return self._totals[STATUS]

    def _total(self, row: int) -> np.ndarray:
        return self._totals[row, :, None]

    @output(np.intp)
    def n_obs(self) -> np.ndarray:
        """The complete rows, on which all of a fit's models are compared."""
        return self._totals[N_OBS]

    @property
    def _freedom(self) -> np.ndarray:
        return self._total(N_OBS) - self._candidates.intercept - self._ranks

    @np.errstate(invalid="ignore")
    def _statistic(self, name: Any) -> np.ndarray:
        """(fits, m). A number stands for AIC with that penalty. A saturated model has no criterion."""
        rss, n = self._shares * self._total(TSS), self._total(N_OBS)
        if name == "rss":
            return rss
        parameters = self._ranks + self._candidates.intercept
        unexplained = np.where(self._total(TSS) > 0, np.where(self._ranks == 0, 1.0, self._shares), np.nan)
        if name == "r2":
            return 1 - unexplained
        if name == "adj_r2":
            return 1 - unexplained * per_freedom(n - self._candidates.intercept, self._freedom)
        if name == "cp":
            values = ratio(rss, self._total(NOISE)) - n + 2 * parameters
        else:
            penalty = {"aic": 2, "bic": np.log(np.maximum(n, 1))}.get(name, name)
            values = penalty * (parameters + 1) - 2 * distributions.gaussian_loglik(rss, n, self._total(LOG_WEIGHT))
        return np.where(self._freedom > 0, values, np.nan)

    def _badness(self, criterion: Any) -> np.ndarray:
        """The criterion, signed so that lower is better."""
        read_criterion(criterion)
        return self._statistic(criterion) * (-1 if criterion == "adj_r2" else 1)

    def _names_in(self, mask: np.ndarray) -> tuple[str, ...]:
        return tuple(name for name, used in zip(self.names, mask, strict=True) if used)

    def _refit(self, masks: np.ndarray, rss: np.ndarray) -> LinearFit:
        """`masks` is (fits, terms), and `rss` is NaN where there is no model."""
        design, intercept, left_out = self._candidates.design, self._candidates.intercept, None
        is_tall_and_chunked = self._batch is not None and self._batch.is_chunked and not self._layout.shape
        batch: Any = self._batch if is_tall_and_chunked else self._require_batch()
        if batch.layout.shape:
            problem = Regression(batch.transformed(self._candidates.complete_rows()), design, intercept)
            estimates = solve_columns(problem, kept := self._candidates.columns_of(masks))
            left_out = np.hstack([np.zeros((len(kept), int(intercept)), bool), ~kept])
        else:
            subset = SubsetDesign(design, self._names_in(masks[0]))
            problem = Regression(batch.transformed(self._candidates.complete_rows(subset.kept)), subset, intercept)
            estimates = solve_batch(problem, Runner())
        self._blank_failures(estimates, rss)
        warn_of_failures(estimates.table[record.STATUS])
        return LinearFit._of(problem, estimates, _notes=(OPTIMISM,), _left_out=left_out)

    def _blank_failures(self, estimates: Estimates, rss: np.ndarray) -> None:
        failed = np.isnan(rss)
        estimates.table[record.RSS :, failed] = np.nan
        estimates.table[record.STATUS, failed] = np.where(
            self._statuses[failed] > 0, self._statuses[failed], record.TOO_FEW_POINTS
        )
