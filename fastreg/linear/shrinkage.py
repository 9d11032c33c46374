"""Ridge and principal-component regression: both damp the directions of one singular value decomposition."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from .. import chunked
from ..annotations import (
    Data,
    PenaltyRule,
    Tabular,
)
from ..inputs import frames
from ..inputs.batch import Batch
from ..inputs.design import Design
from ..inputs.reading import Regression, Rows, is_formula, read_regression
from ..kernels import record
from ..runner import INLINE, ProgressChoice, Runner, make_runner, one_of, require_memory, whole_number
from ..status import warn_of_failures
from ..storage import former_names
from .penalties import RULES
from .reduction import Reduced, for_each_reduced
from .shrunk import ShrunkFit
from .spectrum import Directions

__getattr__ = former_names(__name__)

# Gives the setting, (fits, m), and the losses, (fits, m, r).
Choice = Callable[[Directions], tuple[np.ndarray, np.ndarray]]


def _choose_ridge(alpha: Any, directions: Directions) -> tuple[np.ndarray, np.ndarray]:
    fits = len(directions.effects)
    chosen = RULES[alpha](directions)[:, None] if isinstance(alpha, str) else np.tile(alpha, (fits, 1))
    return chosen, directions.ridge_losses(chosen)


def _choose_components(components: float, directions: Directions) -> tuple[np.ndarray, np.ndarray]:
    variances = np.broadcast_to(directions.spectrum.values**2, directions.effects.shape)
    if isinstance(components, int):
        kept = np.arange(variances.shape[1]) < components
    else:
        explained_before = np.cumsum(variances, axis=1) - variances
        wanted = components * (1 - 1e-12) * variances.sum(axis=1, keepdims=True)
        kept = (explained_before < wanted) | (components == 1)
    return (kept & (variances > 0)).sum(axis=1)[:, None], (~kept & (variances > 0))[:, None].astype(float)


def _statuses(directions: Directions, name: str, setting: np.ndarray) -> np.ndarray:
    problem, reduced = directions.problem, directions.reduced
    statuses = reduced.statuses(reduced.norms(), problem.intercept)
    statuses[(statuses == record.OK) & np.isnan(setting).any(axis=1)] = record.TOO_FEW_POINTS
    unpenalised = (name == "alpha") & (setting == 0).any(axis=1)
    dependent = (directions.spectrum.values > 0).sum(axis=1) < len(problem.design.columns)
    statuses[(statuses == record.OK) & unpenalised & dependent] = record.RANK_DEFICIENT
    return statuses


def _extract_loadings(directions: Directions, component_count: int) -> np.ndarray:
    """Return (designs, p, component_count). The SVD's signs are arbitrary, so the largest entry is made positive."""
    vectors = directions.spectrum.right[..., :component_count]
    loadings = np.full((*vectors.shape[:2], component_count), np.nan)
    if vectors.size:
        largest = np.take_along_axis(vectors, np.abs(vectors).round(12).argmax(axis=1)[:, None], axis=1)
        loadings[..., : vectors.shape[2]] = vectors * np.sign(largest)
    return loadings


def _merge_loadings(chunks: list[tuple[Any, np.ndarray]], fit_count: int, shape: tuple[int, int]) -> dict[str, Any]:
    """Return the result's fields from the fit indices and the loadings of each chunk, in any order."""
    indices, offset = np.zeros(fit_count, np.intp), 0
    for fits, loadings in chunks:
        indices[fits] = offset + np.arange(len(loadings))
        offset += len(loadings)
    merged = np.concatenate([np.empty((0, *shape)), *(loadings for _, loadings in chunks)])
    return {"_loadings": merged, "_design_indices": indices}


def _fit(
    design: Design, intercept: bool, choose: Choice, name: str, path: Any, batch: Batch, runner: Runner,
    component_count: int | None = None,
) -> ShrunkFit:  # fmt: skip
    """`component_count` is the number of loadings to keep, for `pcr`."""
    problem, count, m = Regression(batch, design, intercept), batch.count, 1 if path is None else len(path)
    require_memory(count * m * (problem.k + 4), "the coefficients")
    params, table = np.empty((count, m, problem.k)), np.empty((4, count, m))
    statuses, totals, spreads = np.empty(count, np.int8), np.empty((2, count)), np.empty((count, len(design.columns)))

    averages = np.empty(spreads.shape) if design.label_terms() else None
    loadings: list[tuple[Any, np.ndarray]] = []

    def work(reduced: Reduced, _: Runner) -> None:
        directions, fits = Directions.of(problem, reduced), reduced.fits
        setting, losses = choose(directions)
        statuses[fits] = _statuses(directions, name, setting)
        blank = np.where(statuses[fits] <= record.RANK_DEFICIENT, 0.0, np.nan)[:, None]
        params[fits] = directions.params(losses) + blank[..., None]
        statistics = [setting, directions.rss(losses), directions.gcv(losses), directions.effective_df(losses)]
        table[:, fits] = np.array(statistics) + blank
        totals[:, fits] = reduced.rows, np.square(reduced.responses).sum(axis=1)
        weight = reduced.weight if intercept else reduced.rows
        spreads[fits] = np.linalg.norm(reduced.designs, axis=2) / np.sqrt(weight)[:, None]
        if averages is not None:
            averages[fits] = reduced.means[:, :-1]
        if component_count is not None:
            loadings.append((fits, _extract_loadings(directions, component_count)))

    for_each_reduced(problem, runner, work, cost=max(m, 100) * min(problem.k, batch.n))
    warn_of_failures(statuses)
    return ShrunkFit(
        names=design.names(intercept),
        _layout=batch.layout,
        _batch=batch,
        _status_codes=statuses,
        _design=design,
        _intercept=intercept,
        _setting=name,
        _path=path,
        _params=params,
        _table=table,
        _totals=totals,
        _spreads=spreads,
        _means=averages,
        **{} if component_count is None else _merge_loadings(loadings, count, (spreads.shape[1], component_count)),
    )


def ridge_path(design: Design, intercept: bool, alphas: np.ndarray, batch: Batch) -> ShrunkFit:
    return _fit(design, intercept, partial(_choose_ridge, alphas), "alpha", alphas, batch, INLINE)


def ridge(
    X: Data,
    y: Data | None = None,
    alpha: PenaltyRule | Data = "gcv",
    *,
    intercept: bool = True,
    weights: Data | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> ShrunkFit:
    """Ridge regression on standardised columns, reported in the original units. X may have more columns than rows.

    `alpha` is the `lambda` of MASS's lm.ridge: a number, a sequence (the results gain an axis for the path), or
    chosen for each fit by "gcv", "loo" (leave one out) or "hkb" (Hoerl, Kennard and Baldwin).
    """
    if is_formula(X) and y is not None:
        y, alpha = None, cast(Data, y)
    problem, path = read_regression(X, y, intercept, Rows(weights, axis, data, by)), None
    if isinstance(alpha, str):
        one_of(alpha, "alpha", PenaltyRule)
        if alpha == "hkb" and problem.batch.n <= problem.k:
            sizes = f"{problem.batch.n} rows for {problem.k} parameters"
            raise ValueError(f"alpha='hkb' needs residual degrees of freedom, and there are {sizes}")
    else:
        alpha = np.array(frames.as_array(alpha, "alpha"), float)
        if alpha.ndim > 1 or not alpha.size or not ((alpha >= 0) & (alpha < np.inf)).all():
            raise ValueError("alpha must be a finite number that is not negative, or a sequence of them")
        path = alpha if alpha.ndim else None
    job = partial(_fit, problem.design, problem.intercept, partial(_choose_ridge, alpha), "alpha", path)
    return chunked.run(
        job, problem.batch, make_runner(threads, progress), merges_rows=not isinstance(alpha, str) or alpha != "loo"
    )


def pcr(
    X: Data,
    y: Data | None = None,
    components: float | None = None,
    *,
    intercept: bool = True,
    weights: Data | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> ShrunkFit:
    """Regression on the leading principal components of the standardised columns, reported in the original units.

    `components` is a count, or as a float the share of the columns' variance to keep.
    """
    if is_formula(X) and components is None:
        y, components = None, y
    problem = read_regression(X, y, intercept, Rows(weights, axis, data, by))
    if isinstance(components, float | np.floating):
        if not 0 < components <= 1:
            raise ValueError(
                f"a share of variance must be above 0 and at most 1, not {components}; give a count as an int"
            )
    elif (components := whole_number(components, "components")) > len(problem.design.columns):
        raise ValueError(f"components={components} is more than X's {len(problem.design.columns)} columns")
    count = components if isinstance(components, int) else min(len(problem.design.columns), problem.batch.n)
    choose = partial(_choose_components, components)
    job = partial(_fit, problem.design, problem.intercept, choose, "components", None, component_count=count)
    return chunked.run(job, problem.batch, make_runner(threads, progress), merges_rows=True)
