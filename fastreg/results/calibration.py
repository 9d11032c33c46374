"""From y back to x: calibration and control."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..annotations import (
    Data,
    Interval,
    PerFit,
)
from ..display import Table
from ..inputs import frames
from ..inputs.batch import CHUNK_VALUES, Chunk, Part, Points
from . import inversion
from .prediction import each_fit

if TYPE_CHECKING:
    from .fit import Fit


_FITS_AT_ONCE = 1024  # in a search along x


class Path(NamedTuple):
    """What a search moves along, and where each fit's search starts."""

    encode: Callable[[np.ndarray, Any], Points]  # (fits, points) values of x and their fits, as the model takes them
    low: np.ndarray
    high: np.ndarray
    is_extended: bool  # whether it may go beyond that range


def read_within(result: "Fit", within: Any) -> tuple[np.ndarray, np.ndarray]:
    ends = [each_fit(result, end, "within") for end in within]
    if len(ends) != 2 or (ends[0] >= ends[1]).any() or np.isinf(ends).any():
        raise ValueError("within must be (low, high): both finite, and low below high")
    return ends[0], ends[1]


def measure_range(result: "Fit", get_x: Callable[[Chunk], np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    def extremes(part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
        x = np.where(chunk.effective_weights() > 0, get_x(chunk), np.nan)
        return np.stack([reduce(x, axis=1, initial=np.nan) for reduce in (np.fmin.reduce, np.fmax.reduce)], axis=1)

    low, high = result._per_fit(extremes, 2).T
    return low, high


def range_of_x(result: "Fit", within: Any) -> tuple[np.ndarray, np.ndarray]:
    result._along_x(np.zeros((1, 1)))
    return measure_range(result, result._only_variable) if within is None else read_within(result, within)


def make_path(result: "Fit", within: Any) -> Path:
    return Path(lambda x, fits: result._along_x(x), *result._range_of_x(within), is_extended=within is None)


def calibrate(
    result: "Fit",
    y0: PerFit,
    level: float = 0.95,
    kind: Interval = "observation",
    weights: Data | None = None,
    within: tuple[PerFit, PerFit] | None = None,
) -> Table:
    """The `x` at which the fit equals `y0`, and its confidence set: `low`, `high` and `kind`.

    `y0` is one new "observation" or a true "mean", one for each fit; a single fit takes several. The set
    is the stretch around `x` where the band holds `y0`, and an end that never closes is infinite. The
    search starts from the range of the data and goes beyond it, unless `within=(low, high)` confines it.
    A curve that meets `y0` twice in that range gives the kind "ambiguous"; one that never does, "none".
    """
    return calibrate_on_path(result, make_path(result, within), y0, level, kind, weights)


def calibrate_on_path(
    result: "Fit", path: Path, y0: Any, level: float, kind: Interval, weights: Any, may_have_rays: bool = False
) -> Table:
    band, (encode, low, high, is_extended) = result._band(kind, level, weights), path

    def solve(fits: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...]:
        def excess(x: np.ndarray) -> np.ndarray:
            return result._values(encode(x, fits), fits) - target[:, None]

        def clearance(x: np.ndarray) -> np.ndarray:
            _, below, above = band(encode(x, fits), fits)
            return np.minimum(target[:, None] - below, above - target[:, None])

        x, several = inversion.find_crossing(excess, low[fits], high[fits], is_extended)
        x = np.where(several, np.nan, x)
        has_band = ~np.isnan(clearance(x[:, None])[:, 0])
        span = np.fmax(x, high[fits]) - np.fmin(x, low[fits])
        ends, gap = inversion.find_extent(clearance, np.where(has_band, x, np.nan), span), np.full((len(x), 2), np.nan)
        if may_have_rays:
            far = x[:, None] + span[:, None] * [-1e30, 1e30]
            far[:, 0] = np.where(np.isnan(excess(far)[:, 0]), 1e-15 * low[fits], far[:, 0])  # as under a logarithm
            gap = inversion.find_gap(clearance, ends, far)
        is_split = np.isfinite(gap).all(axis=1)
        cases = [several, np.isnan(x), np.isinf(ends).all(axis=1), is_split]
        kinds = [inversion.AMBIGUOUS, inversion.NONE, inversion.WHOLE_LINE, inversion.TWO_RAYS]
        return x, *np.where(is_split[:, None], gap, ends).T, np.select(cases, kinds, inversion.INTERVAL)

    return tabulate(result, y0, solve, level)


def tabulate(result: "Fit", y0: Any, solve: Callable[..., tuple[np.ndarray, ...]], level: float) -> Table:
    """Run `solve(fits, targets)`, which gives x, the two ends and the kind."""
    several = not result._layout.shape and np.ndim(y0) == 1
    targets = frames.as_array(y0, "y0").astype(float) if several else each_fit(result, y0, "y0")
    found, step = np.empty((4, len(targets))), _FITS_AT_ONCE
    with np.errstate(all="ignore"):
        for first in range(0, len(targets), step):
            run = np.arange(first, min(first + step, len(targets)))
            found[:, run] = solve(run * (not several), targets[run])
    columns = {"x": found[0], "low": found[1], "high": found[2], "kind": inversion.KINDS[found[3].astype(np.intp)]}
    if not several:
        columns = {name: result._wrap(values) for name, values in columns.items()}
    return Table(f"Calibration at level {level:g}", **columns).about(result._layout)


def control(
    result: "Fit",
    low: PerFit,
    high: PerFit,
    level: float = 0.95,
    weights: Data | None = None,
    within: tuple[PerFit, PerFit] | None = None,
) -> Table:
    """The range of x, `low` to `high`, whose prediction interval lies within the given limits on y.

    It is NaN where there is none. Of several ranges it is the one with most clearance; `within` confines it.
    """
    return control_on_path(result, make_path(result, within), low, high, level, weights)


def control_on_path(result: "Fit", path: Path, low: Any, high: Any, level: float, weights: Any) -> Table:
    band, (encode, first, last, is_extended) = result._band("observation", level, weights), path
    floor, ceiling = each_fit(result, low, "low")[:, None], each_fit(result, high, "high")[:, None]
    if (floor >= ceiling).any():
        raise ValueError("low must be below high")

    def solve(fits: slice) -> np.ndarray:
        def clearance(x: np.ndarray) -> np.ndarray:
            _, below, above = band(encode(x, fits), fits)
            return np.minimum(below - floor[fits], ceiling[fits] - above)

        best = inversion.find_clearance(clearance, first[fits], last[fits], is_extended)
        ends = inversion.find_extent(clearance, best, last[fits] - first[fits])
        return ends if is_extended else np.clip(ends, first[fits, None], last[fits, None])

    ends = result._collect(solve, CHUNK_VALUES // _FITS_AT_ONCE, 2)
    return Table(f"Control at level {level:g}", low=result._wrap(ends[:, 0]), high=result._wrap(ends[:, 1])).about(
        result._layout
    )
