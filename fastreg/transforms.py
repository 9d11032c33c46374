"""Curves that a transform of x and y makes straight."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, get_args

import numpy as np

from . import chunked
from .annotations import (
    Data,
    FormName,
    Tabular,
)
from .display import Table
from .distributions import check_probability
from .inputs.batch import Batch, Chunk, Part, Points
from .inputs.design import Design
from .inputs.reading import Regression, Rows
from .inputs.variables import CurveData, read_curves, read_new_variables
from .kernels import record
from .linear.result import LinearFit
from .linear.solving import solve_batch
from .nonlinear.fitting import fit_batch
from .nonlinear.problem import read_problem
from .nonlinear.result import NonlinearFit
from .nonlinear.settings import Settings
from .results.estimates import Estimates, weighted_sums
from .results.fit import Fit
from .results.prediction import Band
from .results.schema import result_class
from .runner import ProgressChoice, Runner, make_runner, one_of, whole_number
from .status import quietly, warn_of_failures
from .storage import former_names, stored_by_name

__getattr__ = former_names(__name__)

Transform = Callable[[np.ndarray], np.ndarray]


class Form(NamedTuple):
    """v(y) is a straight line in u(x). With v = log, a is exp of its intercept; otherwise a is the intercept."""

    formula: str
    curve: Callable[..., Any]
    u: Transform
    v: Transform

    def back(self, values: np.ndarray) -> np.ndarray:
        """The inverse of v."""
        return np.exp(values) if self.v is np.log else self.v(values)


FORMS = {
    "exponential": Form("a exp(b x)", lambda x, a, b: a * np.exp(b * x), np.positive, np.log),
    "power": Form("a x^b", lambda x, a, b: a * x**b, np.log, np.log),
    "logarithmic": Form("a + b ln x", lambda x, a, b: a + b * np.log(x), np.log, np.positive),
    "exp_x": Form("a + b exp(x)", lambda x, a, b: a + b * np.exp(x), np.exp, np.positive),
    "reciprocal": Form("1 / (a + b x)", lambda x, a, b: 1 / (a + b * x), np.positive, np.reciprocal),
    "hyperbola": Form("x / (a x + b)", lambda x, a, b: x / (a * x + b), np.reciprocal, np.reciprocal),
    "arrhenius": Form("a exp(b / x)", lambda x, a, b: a * np.exp(b / x), np.reciprocal, np.log),
    "s_curve": Form(
        "1 / (a + b exp(-x))", lambda x, a, b: 1 / (a + b * np.exp(-x)), lambda x: np.exp(-x), np.reciprocal
    ),
}
_OUT_OF_DOMAIN = (
    "The transform of {!r} is not finite at some points (such as y <= 0 for a logarithm), and dropping them would bias "
    "the fit. Call .refine() for the direct fit, which uses every point."
)
_OUT_OF_RANGE = (
    "Some lines give an `a` or an RSS beyond the range of a float; shift x or rescale y, or see .transformed."
)
_SCALES = "Errors and intervals assume even noise on the transformed scale; RSS and R² are on the original one."


@stored_by_name
class Straighten(NamedTuple):
    """A batch's transform. A point outside the form's domain becomes `outside`: infinity spoils its fit, and NaN
    leaves it out."""

    form: str
    outside: float

    @np.errstate(all="ignore")
    def _apply(self, transform: Transform, values: np.ndarray) -> np.ndarray:
        straight = values if transform is np.positive else transform(values)
        if np.isfinite(straight.sum() + values.sum()):
            return straight
        return np.where(np.isnan(values) | (np.isfinite(values) & np.isfinite(straight)), straight, self.outside)

    def __call__(self, part: Part, chunk: Chunk) -> Chunk:
        form = FORMS[self.form]
        return chunk._replace(x=(self._apply(form.u, chunk.x[0])[..., None],), y=self._apply(form.v, chunk.y))


def _fit_line(name: str, outside: float, batch: Batch, runner: Runner) -> LinearFit:
    problem = Regression(batch.transformed(Straighten(name, outside)), Design(["u"]), True)
    return LinearFit._of(problem, solve_batch(problem, runner))


@np.errstate(all="ignore")
def _original_params(name: str, line: LinearFit) -> np.ndarray:
    params = line._params.copy()
    if FORMS[name].v is np.log:
        params[:, 0] = np.exp(params[:, 0])
    return params


def _sums_of_squares(name: str, line: LinearFit, part: Part, chunk: Chunk) -> np.ndarray:
    """(fits, 2): the RSS and the TSS on the original scale."""
    weights, y = chunk.effective_weights(), chunk.y
    mean = weighted_sums(y, weights) / weights.sum(axis=1)
    deviations = y - _curve(name, line, chunk.x[0], part.fits), y - mean[:, None]
    return np.stack([weighted_sums(np.square(values, out=values), weights) for values in deviations], axis=1)


def _curve(name: str, line: LinearFit, x: np.ndarray, fits: Any) -> np.ndarray:
    return FORMS[name].back(line._values((FORMS[name].u(x)[..., None],), fits))


@np.errstate(all="ignore")
def _original_estimates(name: str, line: LinearFit, batch: Batch) -> Estimates:
    estimates = line._estimates._replace(table=line._estimates.table.copy())
    estimates.params[:] = _original_params(name, line).T
    if FORMS[name].v is np.log:
        estimates.stderr[0] *= estimates.params[0]
    solved = line._statuses <= record.RANK_DEFICIENT
    sums = batch.per_fit(partial(_sums_of_squares, name, line), 6, 2).T
    estimates.table[[record.RSS, record.TSS]] = np.where(solved, sums, np.nan)
    a = estimates.params[0]
    a_is_lost = solved & (np.isinf(a) | ((a == 0) & (FORMS[name].v is np.log)))
    estimates.params[0, a_is_lost] = estimates.stderr[0, a_is_lost] = np.nan  # b and the curve are still right
    estimates.table[record.STATUS, a_is_lost] = record.NONFINITE
    estimates.reject(solved & ~np.isfinite(sums).all(axis=0), record.NONFINITE)
    return estimates


def _fit(name: str, variables: tuple[str, ...] | None, batch: Batch, runner: Runner) -> "LinearizedFit":
    line = _fit_line(name, np.inf, batch, runner)
    estimates = _original_estimates(name, line, batch)
    statuses = estimates.table[record.STATUS]
    notes = [_OUT_OF_DOMAIN.format(name)] if (line._statuses == record.NONFINITE).any() else []
    notes += [_OUT_OF_RANGE] if (statuses != line._statuses).any() else []
    warn_of_failures(statuses, " ".join(notes))
    return LinearizedFit(
        names=("a", "b"), form=name, transformed=line, _layout=batch.layout, _batch=batch, _estimates=estimates,
        _weighted=batch.weights is not None, _variables=variables, _runner=runner, _notes=(_SCALES,),
    )  # fmt: skip


def _read(x: Any, y: Any, rows: Rows) -> tuple[Batch, tuple[str, ...] | None]:
    batch, variables, *_ = read_curves(x, y, rows)
    if len(batch.x) != 1:
        raise ValueError(f"these forms take one variable, not {len(batch.x)}")
    return batch, variables


def linearized(
    form: FormName,
    x: Data,
    y: Data,
    *,
    weights: Data | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> "LinearizedFit":
    """Fit a curve as a straight line on transformed axes, and report its own parameters `a` and `b`.

    `form` is "exponential" a exp(b x), "power" a x^b, "logarithmic" a + b ln x, "exp_x" a + b exp(x),
    "reciprocal" 1 / (a + b x), "hyperbola" x / (a x + b), "arrhenius" a exp(b / x) or "s_curve" 1 / (a + b exp(-x)).
    `weights` apply to the line. The transform reweights the points; `refine()` gives the direct fit.
    """
    one_of(form, "form", FormName)
    batch, variables = _read(x, y, Rows(weights, axis, data, by))
    return chunked.run(partial(_fit, form, variables), batch, make_runner(threads, progress))


def rank_forms(
    x: Data,
    y: Data,
    forms: Sequence[FormName] = get_args(FormName),
    *,
    refine: bool = False,
    weights: Data | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> Table:
    """Fit several forms, directly if `refine`, and compare them on the original scale.

    Gives each form's `a`, `b`, `rss`, `r2` and `rank` (1 is best). A form that cannot take the data is NaN, and last.
    """
    forms = np.atleast_1d(np.array(forms, object)).tolist()
    for form in list(forms) or [None]:
        one_of(form, "each form", FormName)
    batch, variables = _read(x, y, Rows(weights, axis, data, by))
    if batch.is_chunked:
        raise TypeError("rank_forms needs the data in memory; compute them first")
    with quietly():
        lines = [_fit(form, variables, batch, make_runner(threads, progress)) for form in forms]
        fits = [line.refine() for line in lines] if refine else lines
    a, b, rss, r2 = np.array([[*fit._params.T, fit._field(record.RSS), fit._r2] for fit in fits]).transpose(1, 2, 0)
    columns = {"a": a, "b": b, "rss": rss, "r2": r2, "rank": rss.argsort(axis=1, kind="stable").argsort(axis=1) + 1}
    return Table(
        "Forms compared on the original scale",
        forms,
        **{name: batch.layout.wrap(v, form=forms) for name, v in columns.items()},
    ).about(batch.layout, "form")


@result_class
class LinearizedFit(Fit):
    """What `linearized` returns. `transformed` is the straight line's own fit, with its diagnostics."""

    form: str
    transformed: LinearFit
    _variables: tuple[str, ...] | None
    _runner: Runner

    def _title(self) -> str:
        return f"Linearised fit of y = {FORMS[self.form].formula}"

    def _holding(self, batch: Batch) -> Any:
        line = self.transformed._holding(batch.transformed(Straighten(self.form, np.inf)))
        return super()._holding(batch)._replace(transformed=line)

    def _variable_names(self) -> tuple[str, ...]:
        return self._variables or ("x",)

    def _new_points(self, x: Any) -> tuple[list[Any], int]:
        return read_new_variables(x, 1, self._variables, "alone"), 1

    def _along_x(self, x: np.ndarray) -> Points:
        return (x,)

    def _values(self, x: Points, fits: Any, lengths: np.ndarray | None = None) -> np.ndarray:
        return _curve(self.form, self.transformed, x[0], fits)

    def _spread(self, fits: Any) -> np.ndarray:
        spread = self.transformed._spread(fits).copy()
        spread[:, 0] *= self._params[fits, :1] if FORMS[self.form].v is np.log else 1
        return spread

    @np.errstate(all="ignore")
    def _wald_interval(self, level: float) -> np.ndarray:
        limits = self.transformed._wald_interval(level)
        limits[:, 0] = np.exp(limits[:, 0]) if FORMS[self.form].v is np.log else limits[:, 0]
        return np.where(np.isnan(self._params[..., None]), np.nan, limits)

    def _band(self, kind: str, level: float, weights: Any, per_point: bool = False) -> Band:
        line_band, form = self.transformed._band(kind, level, weights, per_point), FORMS[self.form]

        def band(x: Points, fits: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            middle, low, high = line_band((form.u(x[0])[..., None],), fits)
            if form.v is not np.reciprocal:
                return form.back(middle), form.back(low), form.back(high)
            # An end that crosses zero has passed through infinity on the original scale.
            return (
                1 / middle,
                np.where(high * middle <= 0, -np.inf, 1 / high),
                np.where(low * middle <= 0, np.inf, 1 / low),
            )

        return band

    def refine(self, *, max_iter: int | None = None, tol: float | None = None) -> NonlinearFit:
        """The direct least-squares fit on the original scale, started from this one. It uses every point.

        `max_iter` and `tol` are those of `fit`.
        """
        if tol is not None:
            check_probability(tol, "tol")
        settings = Settings(max_iter=None if max_iter is None else whole_number(max_iter, "max_iter"), tol=tol)
        batch = self._require_batch().map_sources(lambda source: source, self._layout).keep_checksums()
        start = self._params.copy()
        if np.isnan(start).any():
            in_domain = _original_params(self.form, _fit_line(self.form, np.nan, batch, self._runner))
            start = np.where(np.isnan(start), np.where(np.isfinite(in_domain), in_domain, 1.0), start)
        data = CurveData(batch, self._variables, "alone")
        problem = read_problem(FORMS[self.form].curve, data, start.reshape(*self._layout.shape, 2))
        return fit_batch(problem, settings, self._variables, batch, self._runner)
