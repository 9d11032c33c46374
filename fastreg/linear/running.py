"""Least squares on rows that arrive in chunks."""

from typing import Any

import numpy as np

from ..annotations import (
    Data,
    Tabular,
)
from ..inputs.design import Design
from ..inputs.layout import Layout
from ..inputs.reading import Rows, read_regression
from ..kernels import record
from ..runner import make_runner
from ..status import warn_of_failures
from ..storage import Fields, Stored
from . import factors
from .result import LinearFit


class RunningOLS(Stored):
    """Keeps only the triangle of the rows seen so far, for one fit or a batch.

    It pickles, so processes can merge theirs. The first chunk fixes the columns, and the levels of categorical ones.
    """

    def __init__(self, *, intercept: bool = True, threads: int | None = None) -> None:
        self._intercept, self._runner = intercept, make_runner(threads, False)
        self._factors: np.ndarray | None = None
        self._design, self._layout, self._weighted = Design(()), Layout(()), False

    def update(
        self,
        X: Data,
        y: Data | None = None,
        *,
        weights: Data | None = None,
        axis: int | str = -1,
        data: Tabular | None = None,
    ) -> "RunningOLS":
        """Add rows, given as to `ols`. A chunk that is refused changes nothing."""
        known = None if self._factors is None else self._design
        problem = read_regression(X, y, self._intercept, Rows(weights, axis, data), known=known)
        problem.design.refuse_if_fitted_to_data()
        if self._factors is None:
            table = factors.factorize(problem, self._runner)
        else:
            self._require_alike(problem.design, problem.batch.layout, problem.intercept)
            table = factors.extend(self._factors, problem, self._runner)
        return self._keep(table, problem.design, problem.batch.layout, problem.intercept, weights is not None)

    def merge(self, other: "RunningOLS") -> "RunningOLS":
        """Add the rows that `other` has seen."""
        if not isinstance(other, RunningOLS):
            raise TypeError(f"only another RunningOLS can be merged, not a {type(other).__name__}")
        if (table := other._factors) is None:
            return self
        if self._factors is not None:
            self._require_alike(other._design, other._layout, other._intercept)
            table = factors.merge(self._factors, table)
        return self._keep(table, other._design, other._layout, other._intercept, other._weighted)

    def _require_alike(self, design: Design, layout: Layout, intercept: bool) -> None:
        for name in self._design.levels().keys() & design.levels().keys():
            own, others = list(self._design.levels()[name]), list(design.levels()[name])
            if own != others:
                raise ValueError(
                    f"{name} has the levels {others[:12]} in these rows, not {own[:12]}; "
                    "to give every part the same levels, use a formula with C(column, levels=[...])"
                )
        for name, value in self._design.constants().items():
            if not np.array_equal(value, design.constants().get(name, value)):
                raise ValueError(f"the formula's {name} has another value for these rows")
        given, expected = (design.names(intercept), layout.shape), (self._names(), self._layout.shape)
        if given != expected:
            raise ValueError(f"these rows have the columns and batch shape {given}, not {expected}")
        self._layout.require_same_fits(layout, "these rows")

    def _keep(self, table: np.ndarray, design: Design, layout: Layout, intercept: bool, weighted: bool) -> "RunningOLS":
        if self._factors is None:
            self._design, self._layout, self._intercept = design, layout, intercept
        self._factors, self._weighted = table, self._weighted or weighted
        return self

    def fit(self) -> LinearFit:
        """The fit to all the rows so far. More may be added afterwards."""
        if self._factors is None:
            raise ValueError("there are no rows yet; call update first")
        estimates = factors.solve_all(self._factors, self._intercept)
        warn_of_failures(estimates.table[record.STATUS])
        fields: dict[str, Any] = {
            "_layout": self._layout,
            "_batch": None,
            "_weighted": self._weighted,
            "_centred": self._intercept,
        }
        return LinearFit(names=self._names(), _design=self._design, _estimates=estimates, **fields)

    def _stored(self) -> Fields:
        return self._attributes() | {"_factors": None if self._factors is None else factors.by_name(self._factors)}

    @classmethod
    def _restored(cls, fields: Fields) -> "RunningOLS":
        return super()._restored(fields | {"_factors": fields["_factors"] and factors.from_names(**fields["_factors"])})

    def _names(self) -> tuple[str, ...]:
        return self._design.names(self._intercept)
