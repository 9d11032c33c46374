"""The pictures, with matplotlib. Each takes axes (or None) and plain arrays, and returns the axes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..inputs.labelled import LabelledLayout
from ..inputs.layout import Layout
from ..optional import require

_FAILED = "0.8"
_MOST_LABELS = 40


def _axes(ax: Any, xlabel: str, ylabel: str, layout: str = "constrained") -> Any:
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout=layout)[1]
    ax.set(xlabel=_literal(xlabel), ylabel=_literal(ylabel))
    return ax


def _literal(text: Any) -> str:
    """Stop matplotlib from reading a name as a formula."""
    return str(text).replace("$", r"\$")


def _scale_for(x: np.ndarray) -> str:
    """Logarithmic for a dilution series, with a linear stretch if it has a blank."""
    positive = x[x > 0]
    if x.min() < 0 or not positive.size or x.max() <= 100 * positive.min() or np.median(positive) >= x.max() / 5:
        return "linear"
    return "log" if x.min() > 0 else "symlog"


def _set_xscale(ax: Any, scale: str, x: np.ndarray) -> None:
    ax.set_xscale(scale, **{"linthresh": 10 ** np.floor(np.log10(x[x > 0].min()))} if scale == "symlog" else {})


def grid_over(x: np.ndarray) -> np.ndarray:
    """Points that are evenly spread on the axis that `curve` will choose for x."""
    if _scale_for(x) == "linear":
        return np.linspace(x.min(), x.max(), 300)
    least = x[x > 0].min()
    return np.union1d(np.linspace(x.min(), least, 50), np.geomspace(least, x.max(), 300))


def _points(ax: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
    """Dots that shrink and fade when there are many, so that they do not bury the curves."""
    many = len(x) > 500
    ax.plot(x, y, "o", color="0.2", markersize=2 if many else 4, alpha=0.3 if many else 1, zorder=1.5, **style)


def curve(
    ax: Any, x: np.ndarray, y: np.ndarray, grid: np.ndarray, bands: Mapping[str, Sequence[np.ndarray]], name: str
) -> Any:
    ax = _axes(ax, name, "y")
    _set_xscale(ax, _scale_for(x), x)
    for kind, (_, low, high) in bands.items():
        label, alpha = ("95% confidence", 0.3) if kind == "mean" else ("95% prediction", 0.12)
        ax.fill_between(grid, low, high, color="C0", alpha=alpha, linewidth=0, label=label)
    ax.plot(grid, bands["mean"][0], color="C0", label="fit")
    _points(ax, x, y, label="data")
    ax.legend(frameon=False)
    return ax


def observed_against_fitted(ax: Any, fitted: np.ndarray, y: np.ndarray) -> Any:
    ax = _axes(ax, "fitted", "observed")
    ax.plot(np.sort(fitted), np.sort(fitted), color="C0")
    _points(ax, fitted, y)
    return ax


def residuals(ax: Any, fitted: np.ndarray, scaled: np.ndarray) -> Any:
    ax = _axes(ax, "fitted", "residual / sigma")
    for level in (-2, 0, 2):
        ax.axhline(level, color="C0", linestyle=":" if level else "-", linewidth=1)
    _points(ax, fitted, scaled)
    return ax


def influence(ax: Any, leverage: np.ndarray, standardized: np.ndarray, rows: Any, rank: int) -> Any:
    """With the contours of Cook's distance at 0.5 and 1, and the labels of the three rows that have the most."""
    ax = _axes(residuals(ax, leverage, standardized), "leverage", "standardised residual")
    cooks = np.nan_to_num(standardized**2 * leverage / (1 - leverage))
    for i in np.argsort(-cooks)[:3].tolist():
        ax.annotate(
            _literal(rows[i]), (leverage[i], standardized[i]), (4, 4), textcoords="offset points", fontsize="small"
        )
    ax.set_xlim(left=0)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    grid = np.linspace(1e-4, min(ax.get_xlim()[1], 1), 200)
    for distance, style in ((0.5, "--"), (1, "-.")):
        bound = np.sqrt(distance * rank * (1 - grid) / grid)
        ax.plot(
            np.r_[grid, np.nan, grid],
            np.r_[bound, np.nan, -bound],
            style,
            color="C3",
            linewidth=1,
            label=f"Cook's distance {distance}",
        )
    ax.legend(frameon=False, fontsize="small")
    return ax


def normal_quantiles(ax: Any, scaled: np.ndarray) -> Any:
    from scipy.special import ndtri

    expected = ndtri((np.arange(len(scaled)) + 0.5) / len(scaled))
    return _axes(observed_against_fitted(ax, expected, np.sort(scaled)), "normal quantile", "residual / sigma")


def parameter_map(ax: Any, values: np.ndarray, shown: np.ndarray, layout: Layout, name: str) -> Any:
    """An image for a batch with two axes, a trace for one with one, else a histogram. NaN marks a failed fit."""
    scale, values = _colour_scale(values[np.isfinite(values)]), np.where(shown, values, np.nan)
    if len(layout.shape) == 2:
        ax = _image(ax, values.reshape(layout.shape), scale, layout, name)
    elif len(layout.shape) == 1:
        ax = _trace(ax, values, layout, name)
    else:
        ax = _axes(ax, name, "fits")
        ax.hist(values[np.isfinite(values)], bins=50)
    if masked := np.count_nonzero(~np.isfinite(values)):
        ax.set_title(f"{masked:,} of {len(values):,} fits masked", fontsize="small", loc="right")
    return ax


def _coordinate(layout: Layout, axis: int) -> np.ndarray | None:
    """Where the fits lie along an axis of the batch, if they are labelled by numbers or times in order."""
    labels = layout.coords.get(layout.dims[axis]) if isinstance(layout, LabelledLayout) else layout.fit_index
    if labels is None or (places := np.asarray(labels)).dtype.kind not in "iufM" or len(places) < 2:
        return None
    return places if (places[1:] > places[:-1]).all() or (places[1:] < places[:-1]).all() else None


def _colour_scale(values: np.ndarray) -> dict[str, Any]:
    """Diverging, about zero, for values of both signs. A few wild fits must not set it."""
    low, high = np.percentile(values, [1, 99]) if values.size else (0, 1)
    name, low, high = ("RdBu_r", min(low, -high), max(high, -low)) if low < 0 < high else ("viridis", low, high)
    return {"cmap": require("matplotlib", "plot").colormaps[name].with_extremes(bad=_FAILED), "vmin": low, "vmax": high}


def _image(ax: Any, values: np.ndarray, scale: dict[str, Any], layout: Layout, name: str) -> Any:
    vertical, horizontal = getattr(layout, "dims", ("row", "column"))
    ax = _axes(ax, horizontal, vertical)
    rows, columns = _coordinate(layout, 0), _coordinate(layout, 1)
    if rows is not None and columns is not None:
        image = ax.pcolormesh(columns, rows, values, **scale, rasterized=True)
    else:
        aspect = "equal" if 0.25 < values.shape[0] / max(values.shape[1], 1) < 4 else "auto"
        image = ax.imshow(values, **scale, interpolation="nearest", aspect=aspect)
        ax.locator_params(integer=True)
    ax.figure.colorbar(image, ax=ax, label=_literal(name), extend="both")
    return ax


def _trace(ax: Any, values: np.ndarray, layout: Layout, name: str) -> Any:
    few, places = len(values) <= _MOST_LABELS, _coordinate(layout, 0)
    labels = layout.group_labels()
    one_per_group = 0 < len(set(labels)) == len(labels)  # a rolling fit repeats the labels, row by row
    along = layout.dims[0] if isinstance(layout, LabelledLayout) else getattr(layout.fit_index, "name", None)
    ax = _axes(ax, ", ".join(layout.group_names) if one_per_group else along or "fit", name)
    ax.plot(np.arange(len(values)) if places is None else places, values, "o", markersize=5 if few else 2)
    if places is not None and places.dtype.kind == "M":
        dates = require("matplotlib.dates", "plot")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))
    if one_per_group and few:
        _name_ticks(ax, [", ".join(map(str, label)) if isinstance(label, tuple) else label for label in labels])
    return ax


def _name_ticks(ax: Any, labels: Sequence[Any]) -> None:
    """A label at each whole number of the x axis, slanted if they would collide."""
    texts = [_literal(label) for label in labels]
    crowded = len(texts) * max(map(len, texts), default=0) > 40
    ax.set_xticks(
        range(len(texts)), texts, **{"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )


def subset_map(ax: Any, masks: np.ndarray, names: Sequence[str], scores: np.ndarray, label: str, best: int) -> Any:
    """A column for each model, with its terms filled in, under the curve of the criterion."""
    ax = _axes(ax, "model size", "", layout="tight")  # a constrained layout overlooks the axes above
    many_terms = len(names) > _MOST_LABELS and masks.any()
    shown = np.flatnonzero(masks.any(axis=0)) if many_terms else np.arange(len(names))
    shade = masks[:, shown].T * np.where(np.arange(len(masks)) == best, 1.0, 0.5)
    edges = [np.arange(cells + 1) - 0.5 for cells in (len(masks), len(shown))]
    ax.pcolormesh(*edges, shade, cmap="Blues", vmin=0, vmax=1.1, edgecolors="white", linewidth=0.5 * (len(masks) < 100))
    ticks = np.arange(0, len(masks), math.ceil(len(masks) / 20))
    ax.set_xticks(ticks, masks.sum(axis=1)[ticks])
    ax.set_yticks(range(len(shown)), [_literal(names[j]) for j in shown.tolist()], fontsize="small")
    ax.invert_yaxis()
    divider = require("mpl_toolkits.axes_grid1", "plot").make_axes_locatable(ax)
    above = divider.append_axes("top", size="35%", pad=0.08, sharex=ax)
    above.margins(y=0.12)
    above.plot(scores, "o-", color="C0", markersize=3)
    above.plot(best, scores[best], "o", color="C3")
    above.set_ylabel(label)
    above.tick_params(labelbottom=False)
    return ax


def stepwise_path(ax: Any, moves: Sequence[str], scores: np.ndarray, label: str) -> Any:
    ax = _axes(ax, "step", label)
    ax.plot(scores, "o-")
    _name_ticks(ax, moves)
    return ax


def ridge_trace(
    ax: Any, alphas: np.ndarray, coefficients: np.ndarray, names: Sequence[str], chosen: float | None
) -> Any:
    ax = _axes(ax, "alpha", "coefficient per standard deviation")
    lines = ax.plot(alphas, coefficients)
    if (alphas > 0).any():
        _set_xscale(ax, "log" if (alphas > 0).all() else "symlog", alphas)
    ax.axhline(0, color=_FAILED, linewidth=1, zorder=0)
    if chosen is not None:
        ax.axvline(chosen, color="0.3", linestyle=":")
    for i, drawn in enumerate(lines):  # the colours repeat after ten
        drawn.set_linestyle(("-", "--")[i // 10 % 2])
    if len(names) <= 20:
        labels = [_literal(name) for name in names]
        ax.legend(lines, labels, frameon=False, fontsize="small", loc="center left", bbox_to_anchor=(1, 0.5))
    return ax
