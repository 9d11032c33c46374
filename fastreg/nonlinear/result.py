"""The result of a nonlinear fit."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..distributions import information, ratio
from ..inputs.batch import ALL, Batch, Chunk, Part, Points, Source
from ..kernels import record
from ..kernels.marquardt.closing import has_minimum
from ..kernels.marquardt.joint import is_filler
from ..kernels.marquardt.robust import DISPERSION, VARIANCE
from ..kernels.marquardt.state import SCALE
from ..results.estimates import Estimates
from ..results.fit import Fit
from ..results.schema import Listed, output, recorded, result_class
from ..status import describe_diverging
from ..storage import Fields
from .evenness import make_even_parameters_positive
from .inference import derived, nesting, new_forms, profile, validity
from .inference import history as iterations
from .joint import comparison as joint_tests
from .joint import summary as joint_summary
from .joint.sets import codes_of
from .joint.sharing import Sharing
from .problem import FIXED, HIGH, LOW, Problem
from .settings import Settings
from .solvers.chunks import curves_to_fit
from .solvers.curves import Curves, evaluate
from .solvers.validation import Mismatches


@result_class
class NonlinearFit(Fit):
    """What `fit` returns. A fixed parameter keeps its place, with a NaN error."""

    path_reason: str | None  # why the model, or some of its fits, could not be traced
    _problem: Problem
    _settings: Settings
    _variables: tuple[str, ...] | None
    _variable_count: int
    _extras: Mapping[Any, Source]
    _robust: np.ndarray | None  # the controls, up to DISPERSION
    _solves_odes: bool = False  # in its trace
    _sharing: Sharing | None = None  # of a joint fit
    _differenced_count: int | None = None  # if only so many fits were differenced, since the trace missed them
    _was_pointwise: bool | None = None  # as found before the data were left behind
    _ROW_NAMES: ClassVar = {"_robust": ("scale", "chosen", "variance", "dispersion")}

    @classmethod
    def _of(
        cls,
        problem: Problem,
        settings: Settings,
        variables: tuple[str, ...] | None,
        batch: Batch,
        estimates: Estimates,
        robust: np.ndarray | None,
        solves_odes: bool = False,
        mismatches: Mismatches | None = None,
        sharing: Sharing | None = None,
    ) -> "NonlinearFit":
        make_even_parameters_positive(problem, batch, estimates)
        problem = (problem.untraced(mismatches.reason) if mismatches else problem).take_snapshot()
        return cls(
            _differenced_count=len(mismatches.fits) if mismatches else None,
            names=problem.caller.names,
            path_reason=problem.caller.refusal,
            _layout=batch.layout,
            _batch=batch,
            _estimates=estimates,
            _weighted=batch.weights is not None,
            _known_variance=settings.known_variance,
            _problem=problem,
            _settings=settings,
            _variables=variables,
            _variable_count=len(batch.x),
            _extras=batch.extras,
            _robust=robust,
            _solves_odes=solves_odes,
            _sharing=sharing,
            _clock=batch.clock,
        )

    @property
    def path(self) -> str:
        """How the model ran: "traced", or by "finite differences" (`path_reason` says why)."""
        return "finite differences" if self.path_reason and self._differenced_count is None else "traced"

    n_iter = recorded(
        record.N_ITER,
        np.intp,
        "The steps that the attempt which gave the result tried, rejected ones included.",
        Listed.FRAME,
    )

    cost = recorded(
        record.COST,
        np.float64,
        "What was minimised: the RSS, the Poisson deviance, or the robust loss (r² for small r).",
        Listed.NOWHERE,
    )

    @output(np.float64, listed=Listed.NOWHERE)
    def loss_scale(self) -> np.ndarray | None:
        """The residual at which a robust loss bends; None for other losses."""
        return None if self._robust is None else self._robust[SCALE]

    @output(np.bool_, listed=Listed.FRAME)
    def restarted(self) -> np.ndarray:
        """Whether the result came from a start that neither the user nor the model gave."""
        return self._field(record.ATTEMPT) >= record.FIRST_RESTART

    def _marked(self, mark: int) -> np.ndarray:
        return self._among_all(self._estimates.marks.T) == mark

    @output(np.bool_, "parameter")
    def at_bound(self) -> np.ndarray:
        """Which parameters ended on a bound, or with a mean of counts at zero, (*batch, k). Their errors are NaN."""
        found, dtype = self._marked(record.ON_EDGE), np.float32 if self._settings.precision == "single" else float
        params = self._params.astype(dtype, copy=False)
        for j in self._problem.caller.free:
            if (LOW, self.names[j]) in self._extras:
                low, high = (self._extras[side, self.names[j]].take(ALL).astype(dtype) for side in (LOW, HIGH))
                found[:, j] |= ((params[:, j] == low) | (params[:, j] == high)) & (low < high)
        for j in self._problem.caller.free[self._estimates.k - self._problem.caller.shared :]:
            found[:, j] = (np.bincount(self._sets, found[:, j]) > 0)[self._sets] & ~np.isnan(params[:, j])
        return found

    @output(np.bool_, "parameter")
    def diverging(self) -> np.ndarray:
        """Which parameters ran away in a fit that DIVERGED, (*batch, k). Their errors are NaN."""
        return self._marked(record.DIVERGING)

    def _among_all(self, values: np.ndarray) -> np.ndarray:
        """Values of the free parameters, with NaN for the fixed ones."""
        free = list(self._problem.caller.free)
        if len(free) == len(self.names) and not self._problem.caller.shared:
            return values
        every = np.full((len(values), len(self.names), *values.shape[2:]), np.nan)
        every[:, free] = values
        return every

    @cached_property
    def _params(self) -> np.ndarray:
        params = self._among_all(self._estimates.params.T)
        for j, name in enumerate(self.names if len(self._problem.caller.free) < len(self.names) else ()):
            if (FIXED, name) in self._extras:
                params[:, j] = self._extras[FIXED, name].take(ALL)
        return params

    @cached_property
    def _stderr(self) -> np.ndarray:
        return self._among_all(self._estimates.stderr.T)

    def _params_spread(self, fits: Any) -> np.ndarray:
        return self._among_all(self._spread(fits))

    def _spread(self, fits: Any) -> np.ndarray:
        return np.where(has_minimum(self._statuses[fits, None, None]), super()._spread(fits), np.nan)

    @cached_property
    def _variance(self) -> np.ndarray:
        if self._sharing is not None:
            return self._sharing.variance[self._sets]
        return super()._variance if self._robust is None else self._robust[VARIANCE]

    @property
    def _sets(self) -> np.ndarray:
        return codes_of(self._extras, self._layout.count)

    @cached_property
    def _df(self) -> np.ndarray:
        return super()._df if self._sharing is None else self._sharing.df[self._sets]

    @property
    def _pooled_rss(self) -> np.ndarray:
        return super()._pooled_rss if self._sharing is None else self._sharing.rss[self._sets]

    @property
    def _spent(self) -> np.ndarray:
        """A curve of a joint fit pays for its own parameters, and for an equal part of the shared ones."""
        if (sharing := self._sharing) is None:
            return super()._spent
        return super()._spent - (sharing.shared_rank * (1 - ratio(1, sharing.curves)))[self._sets] * (
            self._field(record.RANK) > 0
        )

    def _estimated(self) -> np.ndarray:
        noise = 1.0 if self._sharing is None else ratio(1, self._sharing.curves)[self._sets]
        return self._spent + noise * (not self._known_variance)

    def _information(self, bayesian: bool) -> Any:
        """A joint fit's curves add up to the criterion of their set, which a constant curve is not part of."""
        if self._sharing is None:
            return super()._information(bayesian)
        own, is_poisson = self._estimates.k - self._problem.caller.shared, self._settings.loss == "poisson"
        is_left_out = is_filler(self._field(record.TSS), self._field(record.N_OBS), own, is_poisson)
        values = information(self._loglik, self._estimated(), self._sharing.n_obs[self._sets], bayesian)
        return np.where(is_left_out, np.nan, values)

    @property
    def _dispersion(self) -> np.ndarray:
        return self._variance if self._robust is None else self._robust[DISPERSION]

    def _noise(self, values: np.ndarray, fits: Any) -> np.ndarray:
        return np.maximum(values, 0) if self._settings.loss == "poisson" else super()._noise(values, fits)

    @cached_property
    def _loglik(self) -> np.ndarray:
        if self._settings.loss == "squared" and self._sharing is not None and not self._known_variance:
            rss, n, log_weight = (self._field(field) for field in (record.RSS, record.N_OBS, record.LOG_WEIGHT))
            variance = ratio(self._sharing.rss, self._sharing.n_obs)[self._sets]
            with np.errstate(all="ignore"):
                return 0.5 * (log_weight - n * np.log(2 * np.pi * variance) - rss / variance)
        if self._settings.loss == "squared":
            return super()._loglik
        if self._robust is not None or self._batch is None:
            return np.full(self._layout.count, np.nan)
        from scipy.special import gammaln, xlogy

        def saturated(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
            return np.nansum(
                chunk.effective_weights() * (xlogy(chunk.y, chunk.y) - chunk.y - gammaln(chunk.y + 1)), axis=1
            )

        return self._per_fit(saturated) - self._field(record.COST) / 2

    def _evaluate(self, x: Points, fits: Any, lengths: np.ndarray | None, with_gradient: bool) -> np.ndarray:
        held = self._problem.held(self._extras, fits)
        params = self._estimates.params[:, fits]
        return evaluate(self._problem.caller, x, held, params, lengths, with_gradient, self._solves_odes)

    def _values(self, x: Points, fits: Any, lengths: np.ndarray | None = None) -> np.ndarray:
        return self._evaluate(x, fits, lengths, with_gradient=False)[0]

    def _values_and_gradient(self, x: Points, fits: Any) -> tuple[np.ndarray, np.ndarray]:
        found = self._evaluate(x, fits, None, with_gradient=True)
        return found[0], found[1:].transpose(1, 2, 0)

    def _stored(self) -> Fields:
        """Without its data, a result could not find out later whether it may predict."""
        is_intact = self._holds_data and self._batch.is_unchanged()  # type: ignore[union-attr]
        known = {"_was_pointwise": self._is_pointwise} if is_intact or "_is_pointwise" in self.__dict__ else {}
        return super()._stored() | known

    def _grid_for(self, x: np.ndarray) -> np.ndarray | None:
        return super()._grid_for(x) if self._is_pointwise else None

    def _along_x(self, x: np.ndarray) -> Points:
        if self._problem.caller.form and (
            self._problem.caller.form.is_complex or not self._problem.caller.form.is_by_point
        ):
            raise ValueError("this needs a real curve along one variable, and x or y has another form")
        if self._variable_count != 1:
            raise ValueError(f"this needs a model of one variable, and there are {self._variable_count}")
        return (x,)

    def _variable_names(self) -> tuple[str, ...]:
        form = self._problem.caller.form
        is_curve = form is None or (form.is_by_point and not form.is_complex)
        return self._variables or ("x",) * self._variable_count if is_curve else ()

    def _curves(self, part: Part, chunk: Chunk, scale_of: "NonlinearFit | None" = None) -> Curves:
        """A chunk as it was fitted, with the loss's scale that it ended with."""
        robust = (scale_of or self)._robust
        curves = curves_to_fit(self._problem, self._settings, self._extras, part, chunk)
        return curves if robust is None else curves._replace(loss_scale=robust[SCALE, part.fits])

    def _title(self) -> str:
        name = getattr(self._problem.caller.function, "__name__", "a model")
        return f"Nonlinear fit of {name}" + (
            f", {self._settings.loss} loss" if self._settings.loss != "squared" else ""
        )

    def _columns(self) -> Iterator[tuple[str, np.ndarray]]:
        yield from super()._columns()
        yield "at_bound", np.asarray(self._flat("at_bound").any(axis=1))
        patterns, which = np.unique(np.packbits(self._flat("diverging"), axis=1), axis=0, return_inverse=True)
        masks = np.unpackbits(patterns, axis=1, count=len(self.names)).view(bool)
        yield "diverging", np.array([", ".join(np.array(self.names)[mask]) for mask in masks], object)[which.ravel()]

    def _remarks(self) -> list[str]:
        counts = self._flat("diverging").sum(axis=0).tolist()
        remarks = describe_diverging(self.names, counts, bool(self._layout.shape))
        worse = np.count_nonzero(self._field(record.DOUBT) == record.WORSE_THAN_CONSTANT)
        if self._differenced_count:
            remarks.append(f"{self._differenced_count:,} of the fits ran by finite differences: {self.path_reason}.")
        return remarks + [f"Worse than a constant: {worse:,} of the fits."] * bool(worse)

    def _statistic_lines(self) -> list[str]:
        held = {
            "Fixed": [(FIXED, name) in self._extras for name in self.names],
            "On a bound": self._flat("at_bound")[0],
        }
        lines = [f"{label}: {', '.join(np.array(self.names)[flags])}" for label, flags in held.items() if any(flags)]
        derivatives = f"finite differences, because {self.path_reason}" if self.path_reason else "exact derivatives"
        return [*super()._statistic_lines(), f"{self._shown('n_iter')} iterations, with {derivatives}", *lines]

    conf_int = profile.conf_int
    derive = derived.derive
    compare = joint_tests.compare
    _batch_blocks = joint_summary.batch_blocks
    history = iterations.history

    _is_pointwise = cached_property(validity.is_model_pointwise)
    _require_same_model = validity.require_same_model
    _new_points = validity.new_points
    _moved_to = new_forms.moved_to
    _range_of_x = validity.range_of_x
    _improvement = nesting.improvement
    _reproduces = nesting.reproduces
