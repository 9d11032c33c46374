"""What linear and nonlinear fits share: estimates, their errors, and the functions that work on any model."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from .. import distributions
from ..annotations import (
    Floats,
)
from ..display import format_value
from ..distributions import per_freedom, ratio
from ..inputs.batch import CHUNK_VALUES, Chunk, Part, Points, split
from ..inputs.dates import Clock
from ..kernels import record
from ..runner import INLINE, require_memory
from . import calibration, comparison, drawing, plots, prediction, summaries
from .base import Result
from .estimates import Estimates
from .schema import Listed, output, recorded, result_class


@result_class
class Fit(Result):
    """One fit or a batch. The kernel's coefficients are the user's parameters, unless a subclass maps them."""

    _estimates: Estimates
    _weighted: bool
    _centred: bool = True  # whether R² and F are about the mean
    _known_variance: bool = False
    _notes: tuple[str, ...] = ()
    _clock: Clock | None = None

    @property
    def origin(self) -> Any:
        """With `time_unit`, the date that counts as zero: the earliest, and with `by` each group's own."""
        return None if self._clock is None else self._clock.origin

    def _title(self) -> str:
        raise NotImplementedError

    def _values(self, x: Points, fits: Any, lengths: np.ndarray | None = None) -> np.ndarray:
        """The fitted model, as (fits, points)."""
        raise NotImplementedError

    def _values_and_gradient(self, x: Points, fits: Any) -> tuple[np.ndarray, np.ndarray]:
        """The gradient is in the model's coefficients, (fits or 1, points, k)."""
        raise NotImplementedError

    def _new_points(self, x: Any) -> tuple[list[Any], int]:
        """A user's new x as arrays, and how many axes each has per fit."""
        raise NotImplementedError

    def _moved_to(self, x: Any) -> tuple[Self, Any, Callable[..., Any]]:
        """The fit that predicts at a user's new x, that x as it takes it, and what labels (fits, points) values."""
        return self, x, partial(prediction.label_points, self._layout, x)

    def _reads_dates(self) -> bool:
        """Whether `_new_points` makes numbers of them itself."""
        return False

    def _along_x(self, x: np.ndarray) -> Points:
        """(fits, points) values of the only variable, as the model takes them."""
        raise NotImplementedError

    def _variable_names(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _only_variable(self, chunk: Chunk) -> np.ndarray:
        return chunk.x[0] if chunk.x[0].ndim == 2 else chunk.x[0][..., 0]

    def _noise(self, values: np.ndarray, fits: Any) -> np.ndarray:
        """The variance of an observation of weight one."""
        return self._variance[fits, None]

    def _grid_for(self, x: np.ndarray) -> np.ndarray | None:
        """Where to draw the curve through some data; None for the fit's own points."""
        return plots.grid_over(x)

    def _influence(self, part: Part, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """The leverages, and the standardised residuals."""
        raise ValueError("the leverage plot is for linear fits")

    def _curve_of_formula(self, part: Part) -> tuple[str, np.ndarray, Callable[[np.ndarray], Points]] | None:
        """If several columns come from one variable: its name, its values, and what makes the columns of others."""
        return None

    def _is_linear_with_intercept(self) -> bool:
        return False

    def _field(self, field: int) -> np.ndarray:
        return self._estimates.table[field]

    @property
    def _statuses(self) -> np.ndarray:
        return self._field(record.STATUS)

    @property
    def _params(self) -> np.ndarray:
        return self._estimates.params.T

    @property
    def _stderr(self) -> np.ndarray:
        return self._estimates.stderr.T

    @cached_property
    def _df(self) -> np.ndarray:
        return self._field(record.N_OBS) - self._field(record.RANK)

    @property
    def _pooled_rss(self) -> np.ndarray:
        """That which has `_df` degrees of freedom."""
        return self._field(record.RSS)

    @property
    def _spent(self) -> np.ndarray:
        """The degrees of freedom that the parameters take."""
        return self._field(record.RANK)

    def _estimated(self) -> np.ndarray:
        return self._spent + (not self._known_variance)

    @property
    def _df_error(self) -> np.ndarray:
        """The degrees of freedom of the variance: infinite if it is known."""
        return np.full(self._layout.count, np.inf) if self._known_variance else self._df

    @cached_property
    def _variance(self) -> np.ndarray:
        """Of an observation of weight one."""
        return np.ones(self._layout.count) if self._known_variance else per_freedom(self._field(record.RSS), self._df)

    def _spread(self, fits: Any) -> np.ndarray:
        """S, where the covariance of the coefficients is S S'."""
        return self._estimates.inverse(fits) * np.sqrt(self._variance[fits])[:, None, None]

    def _params_spread(self, fits: Any) -> np.ndarray:
        return self._spread(fits)

    def _runs(self, width: int) -> list[slice]:
        return split(self._layout.count, CHUNK_VALUES / max(width, 1), INLINE)

    def _collect(self, compute: Callable[[slice], np.ndarray], width: int, *core: int) -> np.ndarray:
        """(fits, *core) values that need no data, computed a run of fits at a time."""
        require_memory(self._layout.count * math.prod(core), "the result")
        values = np.empty((self._layout.count, *core))
        with np.errstate(all="ignore"):
            for fits in self._runs(width):
                values[fits] = compute(fits)
        return values

    @output(np.float64, "parameter")
    def params(self) -> np.ndarray:
        """The estimates, (*batch, k)."""
        return self._params

    @output(np.float64, "parameter")
    def stderr(self) -> np.ndarray:
        """Their standard errors; NaN where one is unknown."""
        return self._stderr

    def __getitem__(self, name: str) -> Any:
        return self._wrap(self._params[:, self._position(name)])

    @output(np.float64, "parameter")
    def tvalues(self) -> np.ndarray:
        """Each estimate over its standard error."""
        return self._compute_tvalues()

    def _compute_tvalues(self) -> np.ndarray:
        return ratio(self._params, self._stderr)

    @output(np.float64, "parameter")
    def pvalues(self) -> np.ndarray:
        """Two-sided tests that each parameter is zero."""
        return distributions.t_pvalue(self._flat("tvalues"), self._df_error[:, None])

    @output(np.float64, "parameter", "other_parameter", listed=Listed.NOWHERE)
    def cov(self) -> np.ndarray:
        """The covariance of the estimates, (*batch, k, k)."""

        def compute(fits: slice) -> np.ndarray:
            spread, unknown = self._params_spread(fits), np.isnan(self._stderr[fits])
            return np.where(unknown[:, :, None] | unknown[:, None, :], np.nan, spread @ spread.mT)

        k = len(self.names)
        return self._collect(compute, k * k, k, k)

    def conf_int(self, level: float = 0.95) -> Floats:
        """Confidence intervals for the parameters, (*batch, k, 2)."""
        return self._present(self._wald_interval(level), "parameter", "end")

    def _wald_interval(self, level: float) -> np.ndarray:
        limits = np.empty((*self._params.shape, 2))
        low, high = limits[..., 0], limits[..., 1]
        np.multiply(distributions.t_quantile(level, self._df_error)[:, None], self._stderr, out=high)
        np.subtract(self._params, high, out=low)
        high += self._params
        return limits

    rss = recorded(record.RSS, np.float64, "The weighted sum of squared residuals.", Listed.FRAME)

    @output(np.float64, listed=Listed.FRAME)
    def sigma(self) -> np.ndarray:
        """The residual standard deviation, sqrt(rss / df_resid)."""
        return np.sqrt(per_freedom(self._pooled_rss, self._df))

    @property
    def _r2(self) -> np.ndarray:
        return 1 - per_freedom(self._field(record.RSS), self._field(record.TSS))

    @output(np.float64, listed=Listed.FRAME)
    def r2(self) -> np.ndarray:
        """The share of the variation that the fit explains; NaN for constant data."""
        return self._r2

    @output(np.float64, listed=Listed.FRAME)
    def adj_r2(self) -> np.ndarray:
        """R², adjusted for the degrees of freedom."""
        n = self._field(record.N_OBS)
        return 1 - (1 - self._r2) * per_freedom(n - self._centred, n - self._spent)

    @property
    def _loglik(self) -> np.ndarray:
        rss, n, log_weight = (self._field(field) for field in (record.RSS, record.N_OBS, record.LOG_WEIGHT))
        if self._known_variance:
            return 0.5 * (log_weight - n * np.log(2 * np.pi) - rss)
        return distributions.gaussian_loglik(rss, n, log_weight)

    @output(np.float64, listed=Listed.NOWHERE)
    def loglik(self) -> np.ndarray:
        """The log-likelihood, as R's logLik."""
        return self._loglik

    def _information(self, bayesian: bool) -> Any:
        return distributions.information(self._loglik, self._estimated(), self._field(record.N_OBS), bayesian)

    @output(np.float64, listed=Listed.FRAME)
    def aic(self) -> np.ndarray:
        """As R's AIC."""
        return self._information(bayesian=False)

    @output(np.float64, listed=Listed.FRAME)
    def bic(self) -> np.ndarray:
        """As R's BIC."""
        return self._information(bayesian=True)

    n_obs = recorded(record.N_OBS, np.intp, "How many points each fit used.", Listed.FRAME)
    rank = recorded(record.RANK, np.intp, "How many parameters the data determine.")

    @output(np.intp, listed=Listed.FRAME)
    def df_resid(self) -> np.ndarray:
        """n_obs - rank, over the whole set if parameters are shared."""
        return self._df

    def _require_same_model(self) -> None:
        """Raise if the model is the user's own, and has changed since it was fitted."""

    def _fitted(self, part: Part, chunk: Chunk) -> np.ndarray:
        return self._values(chunk.x, part.fits, chunk.lengths)

    def _per_row(self, compute: Callable[[Part, Chunk, np.ndarray], np.ndarray]) -> Any:
        """A value for each observation, from its chunk and the fitted values."""
        self._require_same_model()
        batch = self._require_batch()
        return batch.per_row(lambda part, chunk: compute(part, chunk, self._fitted(part, chunk)), len(self.names) + 4)

    def _per_fit(self, compute: Callable[[Part, Chunk, np.ndarray], np.ndarray], *core: int) -> np.ndarray:
        self._require_same_model()
        batch, width = self._require_batch(), len(self.names) + 4
        return batch.per_fit(lambda part, chunk: compute(part, chunk, self._fitted(part, chunk)), width, *core)

    def fitted(self) -> Floats:
        """The model at each observation, arranged as y was."""
        return self._per_row(lambda part, chunk, values: values)

    def residuals(self) -> Floats:
        """y - fitted(), unweighted."""
        return self._per_row(lambda part, chunk, values: chunk.y - values)

    def _f_against(self, smaller: "Fit | None", f: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The statistic under this fit's covariance, given the classical `f`."""
        return f

    def _reproduces(self, part: Part, chunk: Chunk, smaller: "Fit") -> np.ndarray:
        """For each fit, whether this model can match the chunk's y, which is the `smaller` one's curve."""
        return np.ones(part.count, bool)

    def _could_hold(self, smaller: "Fit") -> bool:
        """As far as can be told without the data."""
        return True

    def _remarks(self) -> list[str]:
        return []

    def _shown(self, name: str) -> str:
        return format_value(self._flat(name)[0])

    predict = prediction.predict
    predict_interval = prediction.predict_interval
    calibrate = calibration.calibrate
    control = calibration.control
    compare = comparison.compare
    to_frame = summaries.to_frame
    tidy = summaries.tidy
    summary = summaries.summary
    plot = drawing.plot
    __repr__ = summaries.describe

    # What those functions ask of a model, where it may answer in its own way
    _band = prediction.make_band
    _range_of_x = calibration.range_of_x
    _improvement = comparison.improvement
    _batch_blocks = summaries.batch_blocks
    _columns = summaries.frame_columns
    _statistic_lines = summaries.statistic_lines
