"""Subset selection as scikit-learn estimators. Each is a regressor and a feature selector."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas

from . import chunked
from .inputs.design import Design
from .inputs.labels import require_same_rows
from .inputs.reading import Regression, Rows, read_regression
from .optional import require
from .runner import make_runner
from .selection.exact import prepare_search
from .selection.stepping import prepare_steps
from .storage import FORMAT
from .upgrades import upgrade

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .annotations import Direction
from .status import warn

__all__ = ["BestSubsetRegressor", "StepwiseRegressor"]


def _convert_names_to_indices(terms: Any) -> Any:
    """Replace the names "x1", "x2", ... in `include`, `exclude` or `requires` with the indices 0, 1, ..."""
    if isinstance(terms, str):
        return int(terms[1:]) - 1 if re.fullmatch(r"x[1-9]\d*", terms) else terms
    if isinstance(terms, Mapping):
        return {_convert_names_to_indices(term): _convert_names_to_indices(value) for term, value in terms.items()}
    return tuple(map(_convert_names_to_indices, terms)) if isinstance(terms, Iterable) else terms


class _SelectingRegressor(RegressorMixin, SelectorMixin, BaseEstimator):
    """After `fit`: `support_`, `coef_` (zero for the features left out), `intercept_`, and the whole `selection_`."""

    max_size: int | None
    include: Any
    exclude: Any
    fit_intercept: bool
    threads: int | None
    requires: Any = None

    def _select(self, problem: Regression, **options: Any) -> tuple[Any, np.ndarray, Any]:
        """The selection, its mask and its refit."""
        raise NotImplementedError

    def _read_problem(self, X: np.ndarray, y: np.ndarray, weights: Any) -> Regression:
        """Name the columns as `get_feature_names_out` does: by `feature_names_in_`, or else from x0."""
        rows = Rows(None if weights is None else np.asarray(weights))
        if hasattr(self, "feature_names_in_"):
            frame = pandas.DataFrame(X, columns=self.feature_names_in_, copy=False)
            return read_regression(frame, y, self.fit_intercept, rows)
        problem = read_regression(X, y, self.fit_intercept, rows)
        return problem._replace(design=Design([f"x{j}" for j in range(X.shape[1])]))

    def _run_job(self, job: chunked.Job, problem: Regression) -> Any:
        return chunked.run(job, problem.batch, make_runner(self.threads, "auto"), merges_rows=True)

    def fit(self, X: Any, y: Any, weights: Any = None) -> Any:
        """`weights` are relative inverse variances. They are not scikit-learn's `sample_weight`, which repeats rows."""
        for name in ("selection_", "support_", "coef_", "intercept_"):  # a failed fit must not leave a stale model
            self.__dict__.pop(name, None)
        require_same_rows(X=X, y=y, weights=weights)
        X, y = validate_data(self, X, y, y_numeric=True, ensure_min_samples=2)
        selection, mask, refit = self._select(
            self._read_problem(X, y, weights), include=self.include, exclude=self.exclude, requires=self.requires
        )
        if np.isnan(refit.rss):
            raise ValueError(
                f"the fit on {X.shape[0]:,} sample(s) and {X.shape[1]:,} feature(s) failed "
                f"with status {refit.status.name}. {refit.status.advice}"
            )
        self.selection_, params = selection, np.nan_to_num(refit.params)  # a dependent column's coefficient is NaN
        self.support_, self.coef_ = np.array(mask), np.zeros(X.shape[1])
        self.coef_[self.support_] = params[int(self.fit_intercept) :]
        self.intercept_ = float(params[0]) if self.fit_intercept else 0.0
        return self

    def predict(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return validate_data(self, X, reset=False) @ self.coef_ + self.intercept_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_format": FORMAT, "_has_zero_based_names": True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if not state.pop("_has_zero_based_names", False) and "coef_" in state and "feature_names_in_" not in state:
            # Earlier releases named an array's columns from x1; a refit must still use the same columns.
            for name in ("include", "exclude", "requires"):
                state[name] = _convert_names_to_indices(state.get(name))
        super().__setstate__(upgrade(state.pop("_format", 1), type(self).__name__, state))

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_


class BestSubsetRegressor(_SelectingRegressor):
    """Least squares on the best subset: that of `size` features or, by default, the best by `criterion`.

    The other parameters are those of `fastreg.best_subsets`.
    """

    def __init__(
        self, size: int | None = None, *, criterion: Any = "bic", max_size: int | None = None, include: Any = (),
        exclude: Any = (), requires: Any = None, time_limit: float | None = None, fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:  # fmt: skip
        self.size, self.criterion, self.max_size, self.time_limit = size, criterion, max_size, time_limit
        self.include, self.exclude, self.fit_intercept, self.threads = include, exclude, fit_intercept, threads
        self.requires = requires

    def _select(self, problem: Regression, **options: Any) -> tuple[Any, np.ndarray, Any]:
        options |= (
            {"criterion": self.criterion, "max_size": self.max_size} if self.size is None else {"size": self.size}
        )
        table = self._run_job(prepare_search(problem, time_limit=self.time_limit, **options), problem)
        if table.ok and not table.proven:
            warn("Time ran out, so the subset is not proven to be the best; see selection_.lower_bound.")
        return table, table.masks[0], table.refit(0)


class StepwiseRegressor(_SelectingRegressor):
    """Least squares on the features that `fastreg.stepwise` selects, with that function's parameters."""

    def __init__(
        self,
        direction: Direction = "both",
        *,
        criterion: Any = "f",
        alpha_enter: float = 0.05,
        alpha_remove: float = 0.10,
        max_size: int | None = None,
        include: Any = (),
        exclude: Any = (),
        requires: Any = None,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.direction, self.criterion, self.max_size = direction, criterion, max_size
        self.alpha_enter, self.alpha_remove = alpha_enter, alpha_remove
        self.include, self.exclude, self.fit_intercept, self.threads = include, exclude, fit_intercept, threads
        self.requires = requires

    def _select(self, problem: Regression, **options: Any) -> tuple[Any, np.ndarray, Any]:
        levels: dict[str, Any] = {"alpha_enter": self.alpha_enter, "alpha_remove": self.alpha_remove}
        job = prepare_steps(problem, self.direction, self.criterion, max_size=self.max_size, **levels, **options)
        path = self._run_job(job, problem)
        return path, path.mask, path.refit()
