"""A function of a fit's parameters, with its error by the delta method."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ... import distributions
from ...annotations import Floats
from ...display import Summary
from ...inputs.batch import Chunk
from ...results.base import Result, spread_grid
from ...results.estimates import row_lengths
from ...results.schema import Listed, output, result_class
from ..calling import Caller
from ..model import parameters_of
from ..solvers.curves import Curves, evaluate

if TYPE_CHECKING:
    from ..result import NonlinearFit

_MAX_SLOPE_RATIO = 10.0  # to the secant; a finite difference across a jump is far larger


@result_class
class Derived(Result):
    """What `derive` returns: one quantity for each fit."""

    _value: np.ndarray
    _stderr: np.ndarray
    _df: np.ndarray
    _status_codes: np.ndarray

    @property
    def _statuses(self) -> np.ndarray:
        return self._status_codes

    @output(np.float64, listed=Listed.FRAME)
    def value(self) -> np.ndarray:
        """The function at the estimates."""
        return self._value

    @output(np.float64, listed=Listed.FRAME)
    def stderr(self) -> np.ndarray:
        """Its standard error; NaN if it depends on a parameter whose error is unknown."""
        return self._stderr

    def conf_int(self, level: float = 0.95) -> Floats:
        """Symmetric confidence intervals, (*batch, 2)."""
        half = distributions.t_quantile(level, self._df) * self._stderr
        return self._present(np.stack([self._value - half, self._value + half], axis=1), "end")

    def to_frame(self) -> Any:
        """A row for each fit."""
        return self._frame(self._listed_columns())

    def summary(self) -> Summary:
        """The value and its error; for a batch, their spread."""
        columns = {"value": self._value, "std error": self._stderr}
        return Summary(f"Derived from {', '.join(self.names)}", spread_grid(columns) if self._layout.shape else columns)

    def __repr__(self) -> str:
        shown = self._describe_batch() if self._layout.shape else f"{self._value[0]:.6g} ± {self._stderr[0]:.3g}"
        return f"<Derived {shown}>"


def _names_taken(function: Callable[..., Any], names: tuple[str, ...]) -> tuple[str, ...]:
    arguments = parameters_of(function)
    named = [one for one in arguments if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    if unknown := [one.name for one in named if one.name not in names and one.default is one.empty]:
        raise ValueError(f"the function takes {unknown[0]!r}, but the model's parameters are {', '.join(names)}")
    taken = tuple(one.name for one in named if one.name in names)
    return taken + tuple(name for name in names if name not in taken and len(named) < len(arguments))


def _as_model(function: Callable[..., Any], names: tuple[str, ...]) -> Callable[..., Any]:
    """`*params` gets the parameters that have no argument of their own, in the model's order."""
    arguments = parameters_of(function)
    keywords = {one.name for one in arguments if one.kind is one.KEYWORD_ONLY}
    if not any(one.kind in (one.VAR_POSITIONAL, one.POSITIONAL_ONLY) for one in arguments):
        keywords = set(names)
    by_name, by_position = ([j for j, name in enumerate(names) if (name in keywords) == flag] for flag in (True, False))

    def model(x: Any, *params: Any) -> Any:
        return function(*[params[j] for j in by_position], **{names[j]: params[j] for j in by_name}) + x

    return model


def _replace_steps(compute_values: Callable[..., Any], params: np.ndarray, stderr: np.ndarray, slopes: Any) -> None:
    """Where a derivative is far from the secant over one standard error, as a step function's is, use that secant."""
    for j, slope in enumerate(slopes):
        step = np.where(np.arange(len(params))[:, None] == j, np.nan_to_num(stderr), 0.0)
        secant = (compute_values(params + step) - compute_values(params - step)) / (2 * stderr[j])
        is_step = np.isfinite(secant) & ((slope == 0) | (np.abs(slope) > _MAX_SLOPE_RATIO * np.abs(secant)))
        slope[is_step] = secant[is_step]


def derive(result: "NonlinearFit", function: Callable[..., Any]) -> Derived:
    """A number that `function` makes of the parameters, by name or as `*params`: `value`, `stderr` and `conf_int()`.

    It is written for one fit, and is traced as a model is. The error is by the delta method.
    """
    names = _names_taken(function, result.names)
    positions, free = [result.names.index(name) for name in names], result._problem.caller.free
    varied = [j for j in positions if j in free]
    caller = Caller(_as_model(function, names), names, tuple(map(positions.index, varied)), "alone")

    origin = (np.zeros((1, 1)),)

    def compute(fits: slice) -> np.ndarray:
        params, errors = result._params[fits].T, result._stderr[fits].T[varied]
        held = [params[j] for j in positions if j not in free]
        value, *slopes = evaluate(caller, origin, held, params[varied], None, with_gradient=True)[..., 0]
        curves = Curves(caller, Chunk(origin, *origin, *origin, None), len(value), held, [params[varied]], None)
        if (trace := curves.try_trace()) is None or trace.program.has_steps:
            _replace_steps(
                lambda p: evaluate(caller, origin, held, p, None, False)[0, :, 0], params[varied], errors, slopes
            )
        gradient, spread = np.reshape(slopes, (len(varied), len(value))).T, result._params_spread(fits)[:, varied]
        is_unknown = (np.isnan(errors.T) & (gradient != 0)).any(axis=1) | ~np.isfinite(value)
        is_unknown |= ~gradient.any(axis=1) & ~(errors.T == 0).all(axis=1)  # it is flat here, but not everywhere
        stderr = row_lengths((gradient[:, None] @ np.where(gradient[..., None] == 0, 0.0, spread))[:, 0])
        return np.stack([value, np.where(is_unknown, np.nan, stderr)], axis=1)

    value, stderr = result._collect(compute, len(result.names) ** 2 + 16, 2).T
    fields: dict[str, Any] = {"_df": result._df_error, "_status_codes": result._statuses.astype(np.int8)}
    return Derived(names=names, _layout=result._layout, _batch=None, _value=value, _stderr=stderr, **fields)
