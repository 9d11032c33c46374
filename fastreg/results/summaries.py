"""A fit as text and as a frame."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..display import Grid, Summary
from ..distributions import ratio
from ..inputs.layout import localize_dates
from ..status import Status
from .base import R2_NOTE, Result, broadcast_origins, spread_grid

if TYPE_CHECKING:
    from .fit import Fit


_NAMES_IN_REPR = 8


def frame_columns(result: "Fit") -> Iterator[tuple[str, np.ndarray]]:
    yield from zip(result.names, result._params.T, strict=True)
    yield from ((f"{name}_stderr", errors) for name, errors in zip(result.names, result._stderr.T, strict=True))
    yield from result._listed_columns()
    if (origins := broadcast_origins(result, result._layout)) is not None:
        yield "origin", localize_dates(origins[0].ravel(), origins[1])


def to_frame(result: "Fit") -> Any:
    """A row for each fit, in the kind of frame that came in (else pandas)."""
    return result._frame(result._columns())


def tidy_frame(
    result: Result,
    estimates: np.ndarray,
    errors: np.ndarray,
    pvalues: np.ndarray,
    limits: np.ndarray,
    *more: Any,
    tvalues: np.ndarray | None = None,
) -> Any:
    """From (fits, ..., terms) arrays. `more` are further (name, values) columns, which come first."""
    terms = np.broadcast_to(np.array(result.names, object), estimates.shape)
    columns = {
        "term": terms,
        "estimate": estimates,
        "stderr": errors,
        "t": ratio(estimates, errors) if tvalues is None else tvalues,
        "p": pvalues,
    }
    columns |= {"low": limits[..., 0], "high": limits[..., 1]}
    return result._frame(
        [(name, values.ravel()) for name, values in (*more, *columns.items())], math.prod(estimates.shape[1:])
    )


def tidy(result: "Fit", level: float = 0.95) -> Any:
    """A row for each fit and parameter: `term`, `estimate`, `stderr`, `t`, `p`, `low`, `high`, `status`."""
    return tidy_frame(
        result,
        result._params,
        result._stderr,
        result._flat("pvalues"),
        result._wald_interval(level),
        tvalues=result._flat("tvalues"),
    )


def summary(result: "Fit", level: float = 0.95) -> Summary:
    """One fit's estimates and statistics; for a batch, its statuses and the spread of its estimates."""
    notes = [*result._remarks(), *result._notes, *[R2_NOTE] * (not result._centred)]
    if result._layout.shape:
        heading = f"{result._title()}: {result._layout.count:,} fits, shape {result._layout.shape}"
        return Summary(heading, result._status_grid(), *result._batch_blocks(level), "\n".join(notes))
    heading = f"{result._title()}: {result._flat('n_obs')[0]:,} observations"
    remarks = "\n".join(filter(None, [result._status_line(), *notes]))
    return Summary(heading, _coefficient_grid(result, level), "\n".join(result._statistic_lines()), remarks)


def batch_blocks(result: "Fit", level: float) -> list[str | Grid]:
    return spread_blocks(result, without=())


def spread_blocks(result: "Fit", without: Sequence[str]) -> list[str | Grid]:
    ok, columns = result._statuses == Status.OK, zip(result.names, result._params.T, strict=True)
    values = {name: column[ok] for name, column in columns if name not in without}
    return ["Over the fits that are OK:", spread_grid(values | {"R²": result._r2[ok]})]


def _coefficient_grid(result: "Fit", level: float) -> Grid:
    low, high = np.asarray(result.conf_int(level)).T
    return {
        "": result.names,
        "estimate": result._params[0],
        "std error": result._stderr[0],
        "z" if result._known_variance else "t": [float(f"{t:.4g}") for t in result._flat("tvalues")[0]],
        "p": [float(f"{p:.3g}") for p in result._flat("pvalues")[0]],
        f"{50 - 50 * level:g}%": low,
        f"{50 + 50 * level:g}%": high,
    }


def statistic_lines(result: "Fit") -> list[str]:
    sigma, df, r2, adj_r2, aic, bic = map(result._shown, ("sigma", "df_resid", "r2", "adj_r2", "aic", "bic"))
    return [
        f"Residual standard deviation {sigma} on {df} degrees of freedom",
        f"R² {r2}, adjusted {adj_r2}; AIC {aic}, BIC {bic}",
    ]


def describe(result: "Fit") -> str:
    names, more = result.names[:_NAMES_IN_REPR], ["..."] * (len(result.names) > _NAMES_IN_REPR)
    if result._layout.shape:
        return f"<{type(result).__name__} of {', '.join([*names, *more])}; {result._describe_batch()}>"
    shown = [f"{name}={value:.6g}" for name, value in zip(names, result._params[0], strict=False)]
    return f"<{type(result).__name__} {', '.join(shown + more)}; {Status(int(result._statuses[0])).name}>"
