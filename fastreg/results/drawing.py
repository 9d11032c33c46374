"""What the plots of a fit show. `plots` draws it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import distributions
from ..annotations import (
    PlotKind,
)
from ..inputs.groups import GroupedBatch
from ..runner import INLINE, one_of
from . import plots

if TYPE_CHECKING:
    from .fit import Fit


def plot(
    result: "Fit",
    kind: PlotKind | None = None,
    *,
    ax: Any = None,
    fit: Any = None,
    name: str | None = None,
    fdr: float | None = None,
) -> Any:
    """Draw with matplotlib, and return the axes.

    `kind` is "fit" (the data, the curve and its bands), "residuals", "qq", "leverage", or "map" (parameter `name`
    over a batch, with failed fits masked, and those that are not significant at the false discovery rate `fdr`).
    `fit` picks one fit of a batch, by position or by its group's label.
    """
    kind = kind or ("map" if result._layout.shape and fit is None else "fit")
    one_of(kind, "kind", PlotKind)
    if kind == "map":
        position = result._position(name) if name else int(result._is_linear_with_intercept())
        values = np.where(result._statuses == 0, result._params[:, position], np.nan)
        shown = ~np.isnan(values)
        if fdr is not None:
            shown = distributions.discoveries(np.where(shown, result._flat("pvalues")[:, position], np.nan), fdr)
        return plots.parameter_map(ax, values, shown, result._layout, result.names[position])
    if fdr is not None:
        raise ValueError("fdr is only for a map")
    return _plot_one(result, kind, ax, np.array([result._one_fit(fit)]))


def _plot_one(result: "Fit", kind: str, ax: Any, fits: np.ndarray) -> Any:
    batch = result._require_batch(fits)
    (part,) = batch.parts(1, INLINE, fits)
    chunk = batch.read(part)
    with np.errstate(all="ignore"):
        fitted, weights = result._fitted(part, chunk), chunk.effective_weights()
        used = weights[0] > 0
        scaled = ((chunk.y - fitted) * np.sqrt(weights / result._noise(fitted, fits)))[0, used]
        if kind == "residuals":
            return plots.residuals(ax, fitted[0, used], scaled)
        if kind == "qq":
            return plots.normal_quantiles(ax, scaled)
        if kind == "leverage":
            leverage, standardized = (values[0, used] for values in result._influence(part, chunk))
            rows = batch.row_numbers(part)[0][0, used] if isinstance(batch, GroupedBatch) else np.flatnonzero(used)
            labels = rows if batch.layout.row_index is None else batch.layout.row_index[rows]
            return plots.influence(ax, leverage, standardized, labels, int(result._flat("rank")[fits[0]]))
        formula = result._curve_of_formula(part)
        if (formula is None and len(result._variable_names()) != 1) or not used.any():
            return plots.observed_against_fitted(ax, fitted[0, used], chunk.y[0, used])
        name, values, along = formula or (result._variable_names()[0], result._only_variable(chunk), result._along_x)
        x = values[0, used]
        grid = result._grid_for(x)
        if at_own_points := grid is None:
            grid = values[0, : None if chunk.lengths is None else chunk.lengths[0]]
        order = np.argsort(grid) if at_own_points else slice(None)
        kinds = ("mean",) if result._weighted else ("observation", "mean")
        bands = {
            kind: [line[0, order] for line in result._band(kind, 0.95, None)(along(grid[None]), fits)] for kind in kinds
        }
    if result._clock is not None and result._clock.origins is not None:
        origin = result.origin[fits[0]] if result._clock.is_grouped else result.origin
        name = f"{name} ({result._clock.unit} since {str(origin).removesuffix(' 00:00:00')})"
    return plots.curve(ax, x, chunk.y[0, used], grid[order], bands, name)
