"""The result of a linear fit."""

from functools import cached_property
from typing import Any

import numpy as np

from .. import distributions
from ..distributions import per_freedom, ratio
from ..inputs.batch import CHUNK_VALUES, Points, fit_numbers, split
from ..inputs.design import Design
from ..inputs.reading import Regression
from ..kernels import record
from ..results.estimates import Estimates, finite_or_zero, inner, row_lengths, unpack
from ..results.fit import Fit
from ..results.schema import Listed, output, result_class
from ..runner import INLINE
from . import calibration, contrasts, curves, diagnostics, estimability, exact_fits, factors, hypotheses, influence
from .predictors import Columns, Powers

_OWN_COLUMNS = Columns()


@result_class
class LinearFit(Fit):
    """What `ols`, `polyfit`, `rolling_ols`, `RunningOLS.fit` and `refit` return."""

    _design: Design
    _predictors: Columns = _OWN_COLUMNS
    _sandwich: np.ndarray | None = None  # packed triangles T, where the covariance is inverse T' T inverse'
    _clusters: np.ndarray | None = None  # how many each fit has, if its errors are clustered
    _left_out: np.ndarray | None = None  # (fits, k): the columns that a selection did not give to a fit
    _knows_aliases: bool = True  # False if it was stored without them

    @classmethod
    def _of(cls, problem: Regression, estimates: Estimates, **more: Any) -> "LinearFit":
        batch = problem.batch
        fields: dict[str, Any] = {
            "_layout": batch.layout,
            "_batch": batch,
            "_weighted": batch.weights is not None,
            "_centred": problem.intercept,
            "_clock": batch.clock,
        }
        return cls(
            names=problem.design.names(problem.intercept), _design=problem.design, _estimates=estimates, **fields | more
        )

    def _title(self) -> str:
        if self._predictors.degree is not None:
            return f"Polynomial of degree {self._predictors.degree}"
        return "Weighted linear regression" if self._weighted else "Linear regression"

    def _variable_names(self) -> tuple[str, ...]:
        return self._predictors.variable_names(self._design)

    def _is_linear_with_intercept(self) -> bool:
        return self._centred and len(self.names) > 1

    def _new_points(self, x: Any) -> tuple[list[Any], int]:
        return self._predictors.read(self._design, x)

    def _reads_dates(self) -> bool:
        return hasattr(self._design, "formula")

    def _along_x(self, x: np.ndarray) -> Points:
        return self._predictors.along_x(self._design, x)

    def _coefficients(self, fits: Any) -> np.ndarray:
        """With zero for a dropped column."""
        params = self._estimates.params.T[fits]
        return np.where(np.isnan(params) & (self._statuses[fits, None] <= record.RANK_DEFICIENT), 0.0, params)

    def _values(self, x: Points, fits: Any, lengths: np.ndarray | None = None) -> np.ndarray:
        """NaN at a point that the data say nothing about, such as a level that a group lacks."""
        design = self._predictors.fitted_columns(x, fits)
        values = self._combine(design, self._coefficients(fits))
        if self._knows_aliases and (deficient := np.flatnonzero(self._statuses[fits] == record.RANK_DEFICIENT)).size:
            own = fit_numbers(fits, self._layout.count)[deficient]
            rows = self._with_ones(design if len(design) == 1 else design[deficient])
            unknown = estimability.breaks_dependency(rows, *self._dependencies(own), self._field(record.N_OBS)[own])
            values[deficient] = np.where(unknown, np.nan, values[deficient])
        return values

    def _dependencies(self, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Of some deficient fits: the inverse, the aliases, which columns were dropped, and the norms of the others."""
        inverse, aliases = self._estimates.inverse_and_aliases(fits)
        dropped = np.isnan(self._estimates.params.T[fits])
        dropped &= True if self._left_out is None else ~self._left_out[fits]
        return inverse, 0 * inverse if aliases is None else aliases, dropped, row_lengths(self._triangle(fits).mT)

    def _with_ones(self, design: np.ndarray) -> np.ndarray:
        return np.concatenate([np.ones((*design.shape[:2], int(self._centred))), design], axis=2)

    def _combine(self, design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        slopes = coefficients[:, int(self._centred) :]
        values = slopes @ design[0].T if len(design) == 1 else inner(design, slopes[:, None])
        return values + coefficients[:, :1] if self._centred else values

    def _values_and_gradient(self, x: Points, fits: Any) -> tuple[np.ndarray, np.ndarray]:
        return self._values(x, fits), self._with_ones(self._predictors.fitted_columns(x, fits))

    def _triangle(self, fits: Any, of_params: bool = False) -> np.ndarray:
        """R, with zeros for a dropped column."""
        inverse = finite_or_zero(self._params_inverse(fits) if of_params else self._estimates.inverse(fits))
        return finite_or_zero(factors.invert(inverse))

    def _spread(self, fits: Any) -> np.ndarray:
        if self._sandwich is None:
            return super()._spread(fits)
        inverse = self._estimates.inverse(fits)
        unknown = np.isnan(self._estimates.stderr.T[fits]) & (np.diagonal(inverse, axis1=1, axis2=2) != 0)
        return np.where(unknown[..., None], np.nan, inverse @ unpack(self._sandwich[:, fits], inverse.shape[1]).mT)

    def _params_inverse(self, fits: Any) -> np.ndarray:
        return self._predictors.to_params(self._estimates.inverse(fits), fits)

    def _params_spread(self, fits: Any) -> np.ndarray:
        return self._predictors.to_params(self._spread(fits), fits)

    @cached_property
    def _unlabelled(self) -> np.ndarray | None:
        """(fits, k): the coefficients that no longer mean what their names say, because a fit lacks some level.

        Without its baseline, a factor's last column is dropped and that level silently takes the baseline's place.
        """
        columns = [j + self._centred for places in self._design.label_terms().values() for j in places]
        if not columns or not (deficient := np.flatnonzero(self._statuses == record.RANK_DEFICIENT)).size:
            return None
        found, codes_labels = np.zeros(self._estimates.params.T.shape, bool), np.isin(range(len(self.names)), columns)
        for run in split(len(deficient), CHUNK_VALUES / len(self.names) ** 2, INLINE):
            _, aliases, dropped, norms = self._dependencies(deficient[run])
            found[deficient[run]] = estimability.tangled_columns(aliases, dropped & codes_labels, norms)
        return found

    @property
    def _params(self) -> np.ndarray:
        if isinstance(self._predictors, Powers):
            return self._predictors.monomials
        return super()._params if self._unlabelled is None else np.where(self._unlabelled, np.nan, super()._params)

    @cached_property
    def _stderr(self) -> np.ndarray:
        if self._predictors.degree is None:
            return super()._stderr if self._unlabelled is None else np.where(self._unlabelled, np.nan, super()._stderr)
        k, is_classic = len(self.names), self._sandwich is None  # then the inverse may be shared
        spread = self._params_inverse if is_classic else self._params_spread
        errors = self._collect(lambda fits: row_lengths(spread(fits)), k * k, k)
        errors *= np.sqrt(self._variance)[:, None] if is_classic else 1.0
        return np.where(np.isnan(self._params), np.nan, errors)

    @property
    def _r2(self) -> np.ndarray:
        return per_freedom(self._field(record.EXPLAINED), self._field(record.TSS))

    @property
    def _df_error(self) -> np.ndarray:
        return self._df if self._clusters is None else np.maximum(self._clusters - 1, 0)

    @property
    def _df_model(self) -> np.ndarray:
        return self._field(record.RANK) - self._centred

    @cached_property
    def _exact_fits(self) -> tuple[np.ndarray, np.ndarray]:
        return exact_fits.find_exact_fits(self)

    def _compute_unit_errors(self, fits: np.ndarray) -> np.ndarray:
        return row_lengths(self._params_inverse(fits))

    def _compute_tvalues(self) -> np.ndarray:
        return exact_fits.replace_exact_tests(
            self, super()._compute_tvalues(), lambda fits: self._params[fits] / self._compute_unit_errors(fits)
        )

    def _wald_interval(self, level: float) -> np.ndarray:
        return exact_fits.widen_intervals(self, super()._wald_interval(level), self._compute_unit_errors)

    @cached_property
    def _f(self) -> np.ndarray:
        explained = self._field(record.EXPLAINED)
        if self._sandwich is not None:
            f = hypotheses.sequential_f(self, [list(range(int(self._centred), len(self.names)))])[:, 0]
        else:
            f = ratio(per_freedom(explained, self._df_model), self._variance)
        return exact_fits.replace_exact_f(self, f, explained)

    @output(np.float64, listed=Listed.FRAME)
    def fvalue(self) -> np.ndarray:
        """The overall F statistic: do the columns explain anything?"""
        return self._f

    @output(np.float64, listed=Listed.FRAME)
    def f_pvalue(self) -> np.ndarray:
        """Its p-value, which is also that of the correlation `r`."""
        return distributions.f_pvalue(self._f, self._df_model, self._df_error)

    @output(np.float64, listed=Listed.NOWHERE)
    def r(self) -> np.ndarray:
        """The correlation: signed for one column, else the multiple correlation."""
        sign = np.sign(self._params[:, -1]) if len(self._design.columns) == 1 else 1.0
        return sign * np.sqrt(self._r2)

    def _statistic_lines(self) -> list[str]:
        test = f"F {self._shown('fvalue')} on {self._df_model[0]:.0f} and {self._df_error[0]:.0f} degrees of freedom"
        return [*super()._statistic_lines(), f"{test}, p {self._flat('f_pvalue')[0]:.3g}; r {self._shown('r')}"]

    fitted = influence.fitted
    residuals = influence.residuals
    leverage = influence.leverage
    studentized = influence.studentized
    cooks_distance = influence.cooks_distance
    durbin_watson = diagnostics.durbin_watson
    breusch_pagan = diagnostics.breusch_pagan
    jarque_bera = diagnostics.jarque_bera
    vif = diagnostics.vif
    condition_number = diagnostics.condition_number
    standardized_params = diagnostics.standardized_params
    critical_values = hypotheses.critical_values
    anova = hypotheses.anova
    contrast = contrasts.contrast
    drop1 = hypotheses.drop1
    calibrate = calibration.calibrate
    control = calibration.control

    _fitted = influence.fitted_in_chunk
    _influence = influence.influence_in_chunk
    _curve_of_formula = curves.curve_of_formula
    _reproduces = hypotheses.reproduces
    _could_hold = hypotheses.could_hold
    _f_against = hypotheses.f_against
