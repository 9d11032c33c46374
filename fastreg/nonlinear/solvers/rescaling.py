"""Continues the fits whose parameters or derivatives are too large or too small to square.

The amplitude of an exponential in calendar years can be 1e-200. Such a parameter is written as a power of two times a
new one near 1, which changes no digit, and the fit goes on in the new one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...kernels import record
from ...results.estimates import Estimates
from .curves import Curves, open_bounds

_MAX_EXPONENT = 440  # of two, in a parameter that is left as it is
_RANGE_EXPONENT = 960  # beyond this, it was the range of float64 that stopped the fit
MAX_ROUNDS = 8  # each can move a parameter by about 2**480


def get_exponents(params: np.ndarray) -> np.ndarray:
    """Return the binary exponent of each extreme value, and 0 for the others."""
    exponents = np.frexp(params)[1]
    return np.where(np.abs(exponents) > _MAX_EXPONENT, np.clip(exponents, -1021, 1023), 0)


def _multiply_parameters(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    def evaluate(x: Any, *values: Any) -> Any:
        return function(x, *[values[j] * values[count + j] for j in range(count)])

    return evaluate


def rescale_curves(curves: Curves, params: np.ndarray) -> tuple[Curves, np.ndarray]:
    """Return the problem in units of the extreme `params`, started from them, and those (k, fits) units."""
    caller, units = curves.caller, np.ldexp(1.0, get_exponents(params))
    count, fixed_count = len(caller.names), len(caller.names) - len(caller.free)
    factors = dict(zip(caller.free, units, strict=True))
    held = [*curves.held[:fixed_count], *(factors.get(j, np.ones(1)) for j in range(count)), *curves.held[fixed_count:]]
    caller = caller._replace(function=_multiply_parameters(caller.function, count), names=caller.names * 2)
    bounds = (open_bounds(len(units)) if curves.bounds is None else curves.bounds) / np.tile(units, (2, 1))
    return curves._replace(caller=caller, held=held, starts=[params / units], bounds=bounds), units


def restore_units(estimates: Estimates, units: np.ndarray, earlier: Estimates) -> None:
    """Convert the result of a rescaled problem in place.

    A fit that ran into the range of float64 has no standard errors. It has STALLED, unless it had DIVERGED `earlier`
    and has gained less than one noise variance since.
    """
    for j, unit in enumerate(units):
        estimates.scale_parameter(j, unit)
    is_at_limit = (np.abs(np.frexp(estimates.params)[1]) > _RANGE_EXPONENT).any(axis=0)
    is_at_limit &= estimates.table[record.STATUS] != record.OK
    is_level = estimates.table[record.COST] > earlier.table[record.COST] * (1 - 1 / earlier.table[record.N_OBS])
    has_diverged = is_level & (earlier.table[record.STATUS] == record.DIVERGED)
    estimates.table[record.STATUS, is_at_limit] = np.where(has_diverged, record.DIVERGED, record.STALLED)[is_at_limit]
    estimates.marks[:, is_at_limit] = np.where(has_diverged, earlier.marks, record.UNMARKED)[:, is_at_limit]
    estimates.stderr[:, is_at_limit] = np.nan
