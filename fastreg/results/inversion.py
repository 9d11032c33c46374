"""From a target y back to x, by searching a fitted curve and its band. Every fit of a run is searched at once."""

from collections.abc import Callable

import numpy as np

Curve = Callable[[np.ndarray], np.ndarray]  # x to a value, both (fits, points)

KINDS = np.array(["interval", "two rays", "whole line", "ambiguous", "none"])
INTERVAL, TWO_RAYS, WHOLE_LINE, AMBIGUOUS, NONE = range(5)

_EVEN = np.linspace(0, 1, 129)
_OUTWARD = np.r_[np.geomspace(1e-6, 1e-3, 7)[:-1], np.geomspace(1e-3, 1e6, 61)]  # as multiples of the data's range
_RUNGS = np.split(_OUTWARD, [22, 32])  # most intervals end within the first of these
_TOWARD_ZERO = np.geomspace(1e-30, 1, 61)  # as multiples of the least x
_SIDES = np.array([-1.0, 1.0])
_SECANT_STEPS, _MOST_STEPS = 14, 70


def _pick(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, index[..., None], axis=-1)[..., 0]


def _find_edge(
    height: Curve, ends: tuple[np.ndarray, np.ndarray], heights: tuple[np.ndarray, np.ndarray]
) -> np.ndarray:
    """Between a point where `height` is not negative and one where it is negative or NaN, the last of the first kind.

    It is Anderson and Björck's false position, and bisection where that is slow. A NaN end skips its search.
    """
    (older, newer), (old_height, new_height) = ends, heights
    first_width = np.abs(newer - older)
    for step in range(_MOST_STEPS):
        size = np.abs(newer)
        margin = (1e-11 * np.minimum(first_width, size) + 4e-16 * size) / np.abs(older - newer)
        is_open = margin < 0.5
        if not np.count_nonzero(is_open):
            break
        share = new_height / (new_height - old_height)
        share = np.where(
            (share == share) & (step < _SECANT_STEPS), np.minimum(np.maximum(share, margin), 1 - margin), 0.5
        )
        x = np.where(is_open, newer + share * (older - newer), newer)
        found = np.where(is_open, height(x), new_height)
        crossed, shrinkage = (found >= 0) != (new_height >= 0), 1 - found / new_height
        old_height = np.where(crossed, new_height, old_height * np.where(shrinkage > 0, shrinkage, 0.5))
        older, newer, new_height = np.where(is_open & (found == 0), x, np.where(crossed, newer, older)), x, found
    return np.where(new_height >= 0, newer, older)


def _even_grid(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return low[:, None] + (high - low)[:, None] * _EVEN


def _extended_grid(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """With growing steps beyond both ends."""
    span = (high - low)[:, None]
    return np.hstack([low[:, None] - span * _OUTWARD[::-1], _even_grid(low, high), high[:, None] + span * _OUTWARD])


def _cross_on_grid(excess: Curve, grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The zero of `excess` nearest the grid's middle, and how often it changes sign."""
    values = excess(grid)
    crosses = ((values[:, :-1] > 0) != (values[:, 1:] > 0)) & ~np.isnan(values[:, :-1] + values[:, 1:])
    distance, count = np.abs(np.arange(crosses.shape[1]) - (crosses.shape[1] - 1) / 2), crosses.sum(axis=1)
    found = np.full((len(values), 1), np.nan)
    for _ in range(2):  # the nearest change of sign may be a pole
        is_open = np.isnan(found) & crosses.any(axis=1, keepdims=True)
        if not is_open.any():
            break
        at = np.argmin(np.where(crosses, distance, np.inf), axis=1)
        above = at + (_pick(values, at) <= 0)
        pair = 2 * at + 1 - above, above
        ends, heights = ([_pick(table, index)[:, None] for index in pair] for table in (grid, -values))
        x = _find_edge(lambda x: -excess(x), (np.where(is_open, ends[0], np.nan), ends[1]), (heights[0], heights[1]))
        found = np.where(is_open & (np.abs(excess(x)) <= 1e-3 * (heights[0] - heights[1])), x, found)
        crosses[np.arange(len(at)), at] = False
    return found[:, 0], count


def find_crossing(excess: Curve, low: np.ndarray, high: np.ndarray, extended: bool) -> tuple[np.ndarray, np.ndarray]:
    """A zero of `excess` from `low` to `high`, or else if `extended` beyond; and whether several lie between."""
    found, count = _cross_on_grid(excess, _even_grid(low, high))
    if extended and (np.isnan(found) & (count < 2) & (low < high)).any():
        found = np.where(np.isnan(found), _cross_on_grid(excess, _extended_grid(low, high))[0], found)
    if extended and (np.isnan(found) & (count < 2) & (low > 0)).any():  # a logarithm's domain ends at zero
        toward_zero = _cross_on_grid(excess, np.where(low > 0, low, np.nan)[:, None] * _TOWARD_ZERO)[0]
        found = np.where(np.isnan(found), toward_zero, found)
    return found, count > 1


def _climb(clearance: Curve, grid: np.ndarray) -> np.ndarray:
    """The best point of the grid if it has clearance, or else one that zooming in on it finds."""
    found = np.full(len(grid), np.nan)
    for _ in range(10):
        heights = clearance(grid)
        at = np.argmax(np.where(heights == heights, heights, -np.inf), axis=1)
        highest, best = _pick(heights, at), _pick(grid, at)
        found = np.where(np.isnan(found) & (highest >= 0), best, found)
        if not (np.isnan(found) & (highest < 0)).any():
            break
        left, right = (_pick(grid, np.clip(at + step, 0, grid.shape[1] - 1))[:, None] for step in (-1, 1))
        best = best[:, None]
        grid = np.hstack([left + (best - left) * np.arange(4) / 4, best + (right - best) * np.arange(5) / 4])
    return found


def find_clearance(clearance: Curve, low: np.ndarray, high: np.ndarray, extended: bool) -> np.ndarray:
    """A point with `clearance`, near its peak from `low` to `high` or, if `extended`, beyond; else NaN."""
    found = _climb(clearance, _even_grid(low, high))
    if extended and (np.isnan(found) & (low < high)).any():
        found = np.where(np.isnan(found), _climb(clearance, _extended_grid(low, high)), found)
    return found


def find_extent(clearance: Curve, centre: np.ndarray, span: np.ndarray) -> np.ndarray:
    """(fits, 2): the ends of the interval around `centre` that has `clearance`; infinite if it has none."""
    inside, outside = np.repeat(centre[:, None], 2, axis=1), np.full((len(centre), 2), np.nan)
    heights, is_open = np.zeros((2, *inside.shape)), ~np.isnan(inside)
    for rungs in _RUNGS:
        if not is_open.any():
            break
        beyond = centre[:, None, None] + span[:, None, None] * _SIDES[:, None] * rungs
        ladder = np.concatenate([inside[..., None], beyond], axis=2)
        found = clearance(ladder.reshape(len(centre), -1)).reshape(ladder.shape)
        found[..., 0] = np.fmax(found[..., 0], 0.0)  # the centre counts as inside, even in a band of no width
        first_out = np.argmin(found >= 0, axis=2)  # or 0 if there is none, so that the last rung comes before it
        inside = np.where(is_open, _pick(ladder, first_out - 1), inside)
        outside = np.where(is_open & (first_out > 0), _pick(ladder, first_out), outside)
        heights = np.where(is_open, [_pick(found, first_out - 1), _pick(found, first_out)], heights)
        is_open &= first_out == 0
    return np.where(is_open, _SIDES * np.inf, _find_edge(clearance, (inside, outside), (heights[0], heights[1])))


def find_gap(clearance: Curve, ends: np.ndarray, far: np.ndarray) -> np.ndarray:
    """Return the (fits, 2) ends of the gap between two rays, given the `ends` of one.

    `far` are points near each end of the domain. It is NaN where either lacks `clearance`, or there is no gap.
    """
    is_upper = np.isinf(ends[:, 1])
    edge, other = np.where(is_upper, [ends[:, 0], far[:, 0]], [ends[:, 1], far[:, 1]])
    has_gap = (clearance(far) >= 0).all(axis=1) & np.isfinite(edge)
    if not has_gap.any():
        return np.full(ends.shape, np.nan)
    fractions = np.r_[np.geomspace(1e-40, 0.5, 300), 1 - np.geomspace(0.5, 1e-15, 100), 1]
    ladder = np.where(has_gap, edge, np.nan)[:, None] * (1 - fractions) + other[:, None] * fractions
    heights = clearance(ladder)
    last_out = len(fractions) - 1 - np.argmax(heights[:, ::-1] < 0, axis=1)
    pair = np.minimum(last_out + 1, len(fractions) - 1), last_out
    (inside, outside), (above, below) = (
        [_pick(table, index)[:, None] for index in pair] for table in (ladder, heights)
    )
    gap = np.sort(np.c_[edge, _find_edge(clearance, (inside, outside), (above, below))], axis=1)
    return np.where((has_gap & (below[:, 0] < 0))[:, None], gap, np.nan)


def fieller(
    gap: np.ndarray, slope: np.ndarray, level_variance: np.ndarray, slope_variance: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The set of d with (gap - slope d)² <= level_variance + slope_variance d², as its two ends and its kind."""
    a, b, c = slope**2 - slope_variance, gap * slope, gap**2 - level_variance
    discriminant = a * level_variance + slope_variance * gap**2  # b² - a c, without its cancellation
    larger = b + np.copysign(np.sqrt(np.where(a > 0, np.maximum(discriminant, 0), discriminant)), b)
    roots = np.sort([larger / a, np.where(larger == 0, 0.0, c / larger)], axis=0)
    kind = np.select([a > 0, discriminant > 0, (discriminant <= 0) & (c <= 0)], [INTERVAL, TWO_RAYS, WHOLE_LINE], NONE)
    kind[np.isnan(discriminant)] = NONE
    return np.where(kind == WHOLE_LINE, -np.inf, roots[0]), np.where(kind == WHOLE_LINE, np.inf, roots[1]), kind
