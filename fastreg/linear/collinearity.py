"""How the columns of a design depend on each other."""

from functools import lru_cache, partial
from typing import Any

import numpy as np

from .. import distributions
from ..annotations import (
    Data,
    Floats,
    Tabular,
    Terms,
)
from ..display import Summary, Table
from ..inputs import frames
from ..inputs.design import Design
from ..inputs.reading import Regression, Rows, read_regression
from ..kernels import record
from ..kernels.least_squares import COUNT, ORIGIN
from ..kernels.qr import triangle_size
from ..results.estimates import inner
from ..runner import ProgressChoice, make_runner
from ..storage import former_names
from . import factors
from .reduction import from_factors
from .spectrum import Spectrum

__getattr__ = former_names(__name__)


@lru_cache(maxsize=8)
def _centred_entries(p: int) -> tuple[np.ndarray, np.ndarray]:
    """Where a factor holds the triangle of the centred columns, and where each column starts among those."""
    columns, rows = np.tril_indices(p)
    return ORIGIN + p + 2 + triangle_size(columns + 1) + rows + 1, triangle_size(np.arange(p))


def _precision_factor(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """S with S S' the inverse of the correlation matrix, and the rank of that matrix, from factors with an intercept.

    The rows of dependent columns are NaN. Only an SVD tells which these are, so it is kept for the fits that have some.
    """
    estimates = factors.solve_all(table, True)
    entries, starts = _centred_entries(estimates.k - 1)
    spreads = np.sqrt(np.add.reduceat(np.square(table[entries]), starts)).T
    factor, rank = estimates.inverse(slice(None))[:, 1:, 1:] * spreads[..., None], estimates.table[record.RANK] - 1
    (irregular,) = estimates.table[record.STATUS].nonzero()
    if len(irregular):
        spectrum = Spectrum.of(from_factors(irregular, table[:, irregular], True))
        factor[irregular], rank[irregular] = (
            spectrum.precision_factor()[..., : factor.shape[1]],
            (spectrum.values > 0).sum(axis=1),
        )
    return factor, rank


def inflation_factors(table: np.ndarray, design: Design) -> np.ndarray:
    """(fits, terms). For a term of several columns it is Fox and Monette's generalised factor."""
    factor, terms = _precision_factor(table)[0], list(map(list, design.terms.values()))
    found = inner(factor, factor)[:, [columns[0] for columns in terms]]
    if len(terms) < len(design.columns):
        centred = from_factors(None, table, True).designs
        scaled = centred / np.linalg.norm(centred, axis=2, keepdims=True)
        for term, columns in enumerate(terms):
            if len(columns) > 1:
                within, alone = (np.linalg.det(rows[:, columns] @ rows[:, columns].mT) for rows in (factor, scaled))
                found[:, term] = within * alone
    if np.count_nonzero(np.isnan(found)):
        usable = (table[COUNT] > 1) & np.isfinite(np.square(table).sum(axis=0))
        found = np.where(usable[:, None], np.where(np.isnan(found), np.inf, found), np.nan)
    return found


def _read_columns(X: Any, rows: Rows, terms: Any = None) -> Regression:
    if isinstance(X, str) and "~" in X:
        return read_regression(X, None, True, rows, terms)
    table = X if rows.data is None else frames.as_frame(rows.data)
    n = len(frames.as_frame(table)) if frames.is_frame(table) or isinstance(table, dict) else np.shape(table)[-2:][0]
    return read_regression(X, np.broadcast_to(0.0, n), True, rows, terms)


def vif(
    X: Data,
    *,
    weights: Data | None = None,
    terms: Terms | None = None,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> Floats:
    """Each term's variance inflation factor, (*batch, terms). Columns are centred; a dependent one gives infinity."""
    problem = _read_columns(X, Rows(weights, -1, data, by), terms)._replace(intercept=True)
    found = np.empty((problem.batch.count, len(problem.design.terms)))

    @np.errstate(all="ignore")
    def work(fits: Any, table: np.ndarray) -> None:
        found[fits] = inflation_factors(table, problem.design)

    factors.for_each(problem, make_runner(threads, progress), work)
    return problem.batch.layout.wrap(found, term=list(problem.design.terms))


class Correlations(Table):
    def summary(self) -> Summary:
        if np.ndim(self.r) > 2 or self.rows is None:
            return super().summary()
        r, p = (dict(zip(self.rows, np.asarray(values).T, strict=True)) for values in (self.r, self.pvalues))
        return Summary(self.title, {"": self.rows, **r}, "p-values", {"": self.rows, **p})


def partial_corr(
    X: Data,
    *,
    weights: Data | None = None,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> Table:
    """The correlation of each pair of columns given all the others: `r`, and its `pvalues`, both (*batch, p, p).

    The table's `rows` name the columns. An entry is NaN if either column depends exactly on others.
    """
    problem = _read_columns(X, Rows(weights, -1, data, by))._replace(intercept=True)
    names, layout = problem.design.columns, problem.batch.layout
    r, df = np.empty((layout.count, len(names), len(names))), np.empty(layout.count)

    @np.errstate(all="ignore")
    def work(fits: Any, table: np.ndarray) -> None:
        factor, rank = _precision_factor(table)
        factor /= np.sqrt(inner(factor, factor))[..., None]
        products = factor @ factor.mT
        r[fits] = np.where(np.eye(len(names)), np.sign(products), np.clip(-products, -1, 1))
        df[fits] = table[COUNT] - rank

    factors.for_each(problem, make_runner(threads, progress), work)
    rows, columns = np.tri(len(names), dtype=bool).nonzero()  # tail areas are slow, and the matrix is symmetric
    half, pvalues = r[:, rows, columns], np.empty_like(r)
    t = distributions.ratio(half * np.sqrt(np.maximum(df, 0))[:, None], np.sqrt(1 - half * half))
    pvalues[:, rows, columns] = pvalues[:, columns, rows] = distributions.t_pvalue(t, df[:, None])
    square = partial(layout.wrap, column=names, other_column=names)
    return Correlations("Partial correlations", names, r=square(r), pvalues=square(pvalues))
