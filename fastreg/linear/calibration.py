"""From y back to x in a linear fit: exactly on a straight line, and else by a search."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..annotations import (
    Data,
    Interval,
    PerFit,
)
from ..display import Table
from ..results import calibration, inversion
from ..results.prediction import each_fit, new_weights
from .paths import convert_dates, find_free_variable, make_path

if TYPE_CHECKING:
    from .result import LinearFit


def calibrate(
    result: "LinearFit",
    y0: PerFit,
    level: float = 0.95,
    kind: Interval = "observation",
    weights: Data | None = None,
    within: tuple[PerFit, PerFit] | None = None,
    at: Mapping[str, Any] | None = None,
) -> Table:
    """The `x` at which the line equals `y0`, and its exact confidence set (Fieller's): `low`, `high` and `kind`.

    `y0` is one new "observation" or a true "mean", one for each fit; a single fit takes several. The kind is
    "interval", "two rays" (everything outside `low` to `high`) or "whole line". With several variables,
    `at={name: value}` holds all but one, which is solved for. `x` is the variable that `predict` takes: the dose
    in `y ~ np.log(dose)`. For such a curve, a polynomial, or `within`, see `NonlinearFit.calibrate`.
    """
    degree, (within, at) = result._predictors.degree, convert_dates(result, within, at)
    is_line = find_free_variable(result, at)[1] if degree is None else degree == 1 and not at and within is None
    if not is_line:
        path, may_have_rays = make_path(result, within, at), degree is None and within is None
        return calibration.calibrate_on_path(result, path, y0, level, kind, weights, may_have_rays)
    if within is not None:
        raise TypeError("a line has one solution, so calibrate takes no within=")
    noise, quantile = (
        new_weights(result, kind, weights, per_point=False),
        distributions.t_quantile(level, result._df_error),
    )
    origin, direction = _line_through(result, at)

    def solve(fits: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
        coefficients, spread = result._coefficients(fits), result._spread(fits)
        at_origin, per_step = (origin[fits, None] @ spread)[:, 0], direction @ spread
        slope_variance = np.square(per_step).sum(axis=1)
        slope = result._estimates.params[direction.argmax(), fits]  # NaN if its column was dropped
        centre = np.nan_to_num(-(at_origin * per_step).sum(axis=1) / slope_variance)  # where the line is known best
        gap = target - (origin[fits] * coefficients).sum(axis=1) - slope * centre
        line_variance = np.square(at_origin + centre[:, None] * per_step).sum(axis=1)
        gap_variance = line_variance + result._variance[fits] / noise.take(fits)[:, 0]
        critical = quantile[fits] ** 2
        low, high, kinds = inversion.fieller(gap, slope, critical * gap_variance, critical * slope_variance)
        return *(result._predictors.x_of_column(centre + step, fits) for step in (gap / slope, low, high)), kinds

    return calibration.tabulate(result, y0, solve, level)


def control(
    result: "LinearFit",
    low: PerFit,
    high: PerFit,
    level: float = 0.95,
    weights: Data | None = None,
    within: tuple[PerFit, PerFit] | None = None,
    at: Mapping[str, Any] | None = None,
) -> Table:
    """The range of x, `low` to `high`, whose prediction interval lies within the given limits on y.

    It is NaN where there is none. Of several ranges it is the one with most clearance; `within` confines it.
    As in `calibrate`, x is the variable that `predict` takes, and `at` holds any others.
    """
    within, at = convert_dates(result, within, at)
    return calibration.control_on_path(result, make_path(result, within, at), low, high, level, weights)


def _line_through(result: "LinearFit", held: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The row of the design when the free column is zero, for each fit, and how it changes with that column."""
    free = [name for name in result._design.columns if name not in held]
    origin = np.zeros((result._layout.count, len(result.names)))
    origin[:, : result._centred] = 1.0
    for name, value in held.items():
        origin[:, result._position(name)] = each_fit(result, value, name)
    return origin, np.equal(np.arange(len(result.names)), result._position(free[0])).astype(float)
