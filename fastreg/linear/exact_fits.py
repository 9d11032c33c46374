"""Tests in fits whose residuals are only rounding error, and so estimate no variance.

Such a fit is treated as exact. An effect well above the rounding level is certain, and any other is 0 / 0.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..inputs.batch import CHUNK_VALUES, split
from ..kernels import record
from ..kernels.least_squares import rank_tolerance
from ..results.estimates import row_lengths
from ..runner import INLINE

if TYPE_CHECKING:
    from .result import LinearFit

_DATA_ROUNDING = 2 * np.finfo(float).eps  # relative to the terms that sum to y
_CERTAIN_MULTIPLE = 4.0  # of the rounding level


def _split_fits(result: "LinearFit", fits: np.ndarray) -> list[np.ndarray]:
    return [fits[run] for run in split(len(fits), CHUNK_VALUES / (4 * len(result.names) ** 2 + 1), INLINE)]


def _compute_levels(result: "LinearFit", fits: np.ndarray) -> np.ndarray:
    terms = result._triangle(fits) * result._coefficients(fits)[:, None]
    levels = _DATA_ROUNDING * row_lengths(row_lengths(terms.mT) * result._predictors.get_rounding_gains(fits))
    if not result._holds_data and result._receipt is None:  # rolling, streamed and Dask fits are not refined
        centred_terms = row_lengths(terms[:, int(result._centred) :].mT)
        levels += rank_tolerance(result._field(record.N_OBS)[fits]) * row_lengths(centred_terms)
    return levels


@np.errstate(all="ignore")
def find_exact_fits(result: "LinearFit") -> tuple[np.ndarray, np.ndarray]:
    """Return the fits whose residual norm is within the rounding level of their data, and those levels."""
    rss, estimates = result._field(record.RSS), result._estimates
    is_suspect = rss <= 1e-10 * result._field(record.TSS)
    for params, stderr in zip(estimates.params, estimates.stderr, strict=True):
        is_suspect |= 1e8 * stderr < np.abs(params)
    suspects = np.flatnonzero(is_suspect & (result._df > 0))
    levels = np.concatenate([np.zeros(0), *(_compute_levels(result, fits) for fits in _split_fits(result, suspects))])
    is_exact = np.sqrt(rss[suspects]) <= levels
    return suspects[is_exact], levels[is_exact]


@np.errstate(all="ignore")
def replace_exact_tests(
    result: "LinearFit", statistics: np.ndarray, compute_effects: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return `statistics` (fits, ...), with an infinity or NaN in each exact fit.

    `compute_effects(fits)` gives the signed square root of the sum of squares that each statistic tests.
    """
    exact, levels = result._exact_fits
    statistics = statistics.copy() if len(exact) else statistics
    for run in _split_fits(result, np.arange(len(exact))):
        effects = compute_effects(exact[run])
        is_certain = (_CERTAIN_MULTIPLE * levels[run] < np.abs(effects).T).T
        statistics[exact[run]] = np.where(is_certain, np.copysign(np.inf, effects), np.nan)
    return statistics


def replace_exact_f(result: "LinearFit", f: np.ndarray, sums_of_squares: np.ndarray) -> np.ndarray:
    return replace_exact_tests(result, f, lambda fits: np.sqrt(sums_of_squares[fits]))


def blank_exact_fits(result: "LinearFit", values: np.ndarray, fits: np.ndarray | None = None) -> np.ndarray:
    """Set to NaN, in place, the `values` of the exact ones among all fits or some `fits`."""
    exact = result._exact_fits[0]
    values[exact if fits is None else np.isin(fits, exact)] = np.nan
    return values


def widen_intervals(
    result: "LinearFit", limits: np.ndarray, compute_unit_errors: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Extend the (fits, m, 2) `limits` of exact fits, in place, by what rounding could move the estimates."""
    exact, levels = result._exact_fits
    for run in _split_fits(result, np.arange(len(exact))):
        margins = _CERTAIN_MULTIPLE * levels[run, None] * compute_unit_errors(exact[run])
        limits[exact[run]] += margins[..., None] * [-1, 1]
    return limits
