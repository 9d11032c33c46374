"""Tests of a linear fit's residuals, and measures of its collinearity."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..annotations import (
    Floats,
)
from ..display import Table
from ..inputs.batch import Chunk, Part
from ..kernels import influence, record
from ..results.estimates import Estimates, inner, row_lengths
from ..runner import INLINE
from . import factors
from .collinearity import inflation_factors
from .exact_fits import blank_exact_fits
from .influence import examine
from .solving import solve_chunk

if TYPE_CHECKING:
    from .result import LinearFit


def _from_residuals(result: "LinearFit", compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A value for each fit from its weighted residuals, which are NaN for the rows left out."""
    batch, found = result._require_batch(), np.empty(result._layout.count)
    with np.errstate(all="ignore"):
        for part in batch.parts(2 * len(result.names) + 2, INLINE):
            found[part.fits] = compute(examine(result, influence.SCALED, part, np.empty((part.count, part.n))))
    return blank_exact_fits(result, found)


def durbin_watson(result: "LinearFit") -> Floats:
    """Near 2 if successive weighted residuals are uncorrelated. Rows that were left out are skipped."""

    def compute(residuals: np.ndarray) -> np.ndarray:
        unused = np.isnan(residuals)
        if np.count_nonzero(unused):
            residuals = np.take_along_axis(residuals, np.argsort(unused, axis=1, kind="stable"), axis=1)
            steps, residuals = np.nan_to_num(np.diff(residuals)), np.nan_to_num(residuals)
        else:
            steps = residuals[:, 1:] - residuals[:, :-1]
        return inner(steps, steps) / inner(residuals, residuals)

    return result._wrap(_from_residuals(result, compute))


def _chi2_table(result: "LinearFit", title: str, statistic: np.ndarray, df: Any) -> Table:
    df = np.nan_to_num(df + 0 * statistic).astype(np.intp)
    return Table(
        title,
        statistic=result._wrap(statistic),
        df=result._wrap(df),
        pvalue=result._wrap(distributions.chi2_pvalue(statistic, df)),
    ).about(result._layout)


def breusch_pagan(result: "LinearFit") -> Table:
    """Koenker's test that the variance does not depend on the columns: `statistic`, `df` and `pvalue`."""

    def compute(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        weights, design = chunk.effective_weights(), result._predictors.fitted_columns(chunk.x, part.fits)
        squares = Chunk((design,), weights * (chunk.y - values) ** 2, np.sign(weights))
        table = solve_chunk(squares, True, Estimates.empty(part.count, design.shape[2] + 1)).table
        return np.stack(
            [table[record.N_OBS] * table[record.EXPLAINED] / table[record.TSS], table[record.RANK] - 1], axis=1
        )

    return _chi2_table(result, "Breusch-Pagan test", *blank_exact_fits(result, result._per_fit(compute, 2)).T)


def jarque_bera(result: "LinearFit") -> Table:
    """A large-sample test that the residuals are normal: `statistic`, `df` and `pvalue`."""

    def compute(residuals: np.ndarray) -> np.ndarray:
        used = ~np.isnan(residuals)
        n, residuals = used.sum(axis=1), np.where(used, residuals, 0.0)
        centred = (residuals - (residuals.sum(axis=1) / n)[:, None]) * used
        scaled = centred / np.sqrt(np.square(centred).sum(axis=1) / n)[:, None]
        square = scaled * scaled
        skewness, kurtosis = (square * scaled).sum(axis=1) / n, (square * square).sum(axis=1) / n
        return n / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)

    return _chi2_table(result, "Jarque-Bera test", _from_residuals(result, compute), 2)


def vif(result: "LinearFit") -> Floats:
    """Each term's variance inflation factor, as `fastreg.vif` on the rows of the fit."""

    def compute(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        columns = chunk._replace(x=(result._predictors.named_columns(chunk.x),))
        return inflation_factors(
            factors.factorize_chunk(columns, part.count, True, factors.target_for(part.n, len(result.names) + 2)),
            result._design,
        )

    return result._wrap(result._per_fit(compute, len(result._design.terms)), term=list(result._design.terms))


def condition_number(result: "LinearFit", scaled: bool = True) -> Floats:
    """Of the weighted design, with its columns scaled to norm 1 if `scaled`; infinite if a column was dropped."""

    def compute(fits: slice) -> np.ndarray:
        triangle = result._triangle(fits, of_params=True)
        if scaled:
            norms = row_lengths(triangle.mT)[:, None]
            triangle = triangle / (norms + (norms == 0))
        values, statuses = np.linalg.svd(triangle, compute_uv=False), result._statuses[fits]
        last = result._field(record.RANK)[fits].astype(np.intp) - 1  # a refitted subset has columns of zeros
        condition = values[:, 0] / values[np.arange(len(values)), last] if len(result.names) else 0.0
        return np.where(statuses == record.OK, condition, np.where(statuses == record.RANK_DEFICIENT, np.inf, np.nan))

    return result._wrap(result._collect(compute, len(result.names) ** 2))


def standardized_params(result: "LinearFit") -> Floats:
    """The slopes in standard deviations of y per standard deviation of each column; NaN for the intercept."""
    k, first = len(result.names), int(result._centred)

    def compute(fits: slice) -> np.ndarray:
        spread = row_lengths(result._triangle(fits, of_params=True)[:, first:].mT)
        return np.where(
            np.arange(k) < first, np.nan, result._params[fits] * spread / np.sqrt(result._field(record.TSS)[fits, None])
        )

    return result._present(result._collect(compute, k * k, k), "parameter")
