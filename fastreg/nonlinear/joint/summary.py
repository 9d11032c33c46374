"""A joint fit's summary shows each shared parameter once for its set."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ... import distributions
from ...display import Grid, format_value
from ...inputs.layout import as_objects
from ...results import summaries

if TYPE_CHECKING:
    from ..result import NonlinearFit


def shared_names(result: "NonlinearFit") -> list[str]:
    caller = result._problem.caller
    return [caller.names[j] for j in caller.free[len(caller.free) - caller.shared :]]


def of_each_set(result: "NonlinearFit", rows: np.ndarray) -> np.ndarray:
    """From (rows, fits) values that a set's curves have in common, or as NaN."""
    assert result._sharing is not None
    found = np.full((len(rows), len(result._sharing.curves)), np.nan)
    for row, values in zip(found, rows, strict=True):
        known = ~np.isnan(values)
        row[result._sets[known]] = values[known]
    return found


def batch_blocks(result: "NonlinearFit", level: float) -> list[str | Grid]:
    if (sharing := result._sharing) is None:
        return summaries.batch_blocks(result, level)
    names = shared_names(result)
    params, errors = (
        of_each_set(result, rows[-len(names) :]).T for rows in (result._estimates.params, result._estimates.stderr)
    )
    half = errors * distributions.t_quantile(level, sharing.df + (np.inf if result._known_variance else 0))[:, None]
    grid: dict[str, Any] = {"": names * len(params), "estimate": params.ravel(), "std error": errors.ravel()}
    grid |= {f"{50 - 50 * level:g}%": (params - half).ravel(), f"{50 + 50 * level:g}%": (params + half).ravel()}
    sigma = np.sqrt(distributions.per_freedom(sharing.rss, sharing.df))
    if sharing.labels is None:
        heading = (
            f"Shared by {sharing.curves[0]:,.0f} curves, with a residual standard deviation of "
            f"{format_value(sigma[0])} on {sharing.df[0]:,.0f} degrees of freedom:"
        )
    else:
        heading, each = f"Shared within each of {len(params):,} sets:", len(names)
        labels = [str(label) for label in as_objects(sharing.labels).repeat(each)]
        grid = {"set": labels, **grid, "curves": sharing.curves.astype(int).repeat(each), "sigma": sigma.repeat(each)}
    return [heading, grid, *summaries.spread_blocks(result, without=names)]
