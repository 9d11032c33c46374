"""Profile intervals: move one parameter, refitting the others, until the cost has risen by the critical amount."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ... import distributions
from ...annotations import Floats, IntervalMethod
from ...inputs.batch import ALL, Chunk, Part
from ...kernels import record
from ...kernels.marquardt.closing import has_minimum
from ...results.estimates import Estimates, row_lengths
from ...results.fit import Fit
from ...runner import one_of
from ..joint.pinned import pin
from ..joint.refitting import Resumed, require_whole
from ..joint.summary import of_each_set
from ..settings import Settings
from ..solvers.cpu import refit
from ..solvers.curves import Curves, open_bounds
from ..solvers.multistart import find_other_starts

if TYPE_CHECKING:
    from ..result import NonlinearFit

_ROUNDS = 60
_TOLERANCE = {"double": 1e-7, "single": 1e-3}
_BRANCH_ROUNDS, _BRANCH_CANDIDATES = 4, 64  # searches for a lower branch of a profile; starts for each parameter
_LINEAR_RANGE = 0.1  # relative half-width of an interval, within which a model is taken to be linear in its parameter
_JOINT_TOLERANCE = 1e-5
_FARTHEST = 1e9  # in Wald half-widths; a profile still open there never closes
_FARTHEST_RUNAWAY = 300.0  # further out, its terms cancel and rounding would close it


def _refit_nearby(curves: Curves, settings: Settings, reaches: np.ndarray) -> Estimates:
    """Where the model is undefined at the start, as with a mean of counts below zero, another parameter may make up
    for the one that has moved. Each is tried, by multiples of its `reaches`."""
    found, (start,) = refit(curves, settings), curves.starts
    (undefined,) = (found.table[record.STATUS] == record.BAD_START).nonzero()
    if len(undefined) and len(start):
        moves = [size * unit[:, None] * reaches for unit in np.eye(len(start)) for size in (1, -1, 8, -8)]
        again = curves._replace(starts=[start + move for move in moves]).select(undefined)
        found.store(undefined, refit(again, settings))
    return found


CostAt = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (fits, their values of the parameter) to the least cost


class Profile(NamedTuple):
    """One parameter's, for some fits or sets."""

    value: np.ndarray
    bounds: np.ndarray  # (2, fits or 1)
    cost: np.ndarray
    rise: np.ndarray  # of the cost, at the ends
    reach: np.ndarray  # a first guess at their distance; NaN skips a fit
    is_diverging: np.ndarray


def find_end(profile: Profile, side: int, cost_at: CostAt, tolerance: float, inside_to: Any = 0.0) -> np.ndarray:
    """`side` is -1 or 1, and the end is known to lie beyond the distance `inside_to`.

    The root of the rise is nearly linear in the distance, so a safeguarded secant is quick.
    """
    (value, bounds, cost, rise, reach, is_diverging), count = profile, len(profile.value)
    bound = np.broadcast_to(bounds[int(side > 0)], count)
    to_bound, limit = side * (bound - value), np.full(count, np.nan)
    inner, outer, distance = np.zeros(count) + inside_to, np.full(count, np.inf), np.minimum(reach, to_bound)
    distance = np.where(inner > 0, np.minimum(1.05 * inner, to_bound), distance)
    last_distance, last_height = np.zeros(count), np.zeros(count)
    farthest = np.where(is_diverging, _FARTHEST_RUNAWAY, _FARTHEST) * reach
    limit[to_bound == 0] = bound[to_bound == 0]
    open_ = np.flatnonzero((reach > 0) & (rise > 0) & (to_bound > 0))
    for _ in range(_ROUNDS):
        if not len(open_):
            break
        d = distance[open_]
        height = np.sqrt(np.maximum(cost_at(open_, value[open_] + side * d) - cost[open_], 0) / rise[open_])
        inside = height < 1
        inner[open_[inside]], outer[open_[~inside]] = d[inside], d[~inside]
        secant = d + (1 - height) * (d - last_distance[open_]) / (height - last_height[open_])
        low, high = inner[open_], outer[open_]
        fallback = np.where(np.isinf(high), 4 * d, (low + high) / 2)
        is_safe = (secant >= low) & (secant <= np.minimum(high, 4 * d))
        distance[open_] = np.minimum(np.where(is_safe, secant, fallback), to_bound[open_])
        last_distance[open_], last_height[open_] = d, height
        endless = inside & ((d >= to_bound[open_]) | (d > farthest[open_]))
        settled = endless | (np.abs(distance[open_] - d) <= tolerance * d)
        limit[open_[settled]] = np.where(endless, bound[open_], value[open_] + side * distance[open_])[settled]
        open_ = open_[~settled]
    return limit


class _Refitter:
    """Refits with free parameter `j` held. Each refit starts from the last one that cost less than `max_cost`."""

    def __init__(
        self, curves: Curves, settings: Settings, j: int, params: np.ndarray, reaches: np.ndarray, max_cost: np.ndarray
    ) -> None:
        position, others = curves.caller.free[j], np.arange(len(params)) != j
        self._held_index = sum(i not in curves.caller.free for i in range(position))
        self._estimates, self._starts, self._reaches = params[others], params[others], reaches[others]
        bounds = None if curves.bounds is None else curves.bounds[np.tile(others, 2)]
        self._curves = curves._replace(caller=curves.caller.holding(position), bounds=bounds, starts=[])
        self._settings, self._max_cost = settings, max_cost

    def _hold(self, fits: np.ndarray, values: np.ndarray, starts: np.ndarray) -> Curves:
        curves, index = self._curves.select(fits), self._held_index
        return curves._replace(held=[*curves.held[:index], values, *curves.held[index:]], starts=[starts[:, fits]])

    def compute_cost(self, fits: np.ndarray, values: np.ndarray) -> np.ndarray:
        estimates = _refit_nearby(self._hold(fits, values, self._starts), self._settings, self._reaches[:, fits])
        is_inside = estimates.table[record.COST] < self._max_cost[fits]
        self._starts[:, fits[is_inside]] = estimates.params[:, is_inside]
        return estimates.table[record.COST]

    def switch_branch(self, fits: np.ndarray, values: np.ndarray, margins: np.ndarray) -> np.ndarray:
        """Return where other starts reach a cost that is inside the interval by the `margins`, and adopt those."""
        curves = self._hold(fits, values, self._estimates)
        starts = find_other_starts(curves, self._settings, [], _BRANCH_CANDIDATES)
        estimates = refit(curves._replace(starts=[*starts, *curves.starts], is_guess=True), self._settings)
        is_lower = estimates.table[record.COST] < self._max_cost[fits] - margins
        self._starts[:, fits[is_lower]] = estimates.params[:, is_lower]
        return is_lower


def _find_outermost_end(profile: Profile, side: int, refitter: _Refitter, tolerance: float, may_branch: Any) -> Any:
    """The other parameters may have several minima, and the one that is followed need not stay the lowest."""
    ends = find_end(profile, side, refitter.compute_cost, tolerance)
    is_open = may_branch & np.isfinite(ends)
    for _ in range(_BRANCH_ROUNDS):
        is_open &= np.isfinite(ends) & (ends != profile.bounds[int(side > 0)])
        if len(fits := np.flatnonzero(is_open)):
            is_open[fits] = refitter.switch_branch(fits, ends[fits], max(1e-3, 10 * tolerance) * profile.rise[fits])
        if not is_open.any():
            break
        remaining, distances = profile._replace(reach=np.where(is_open, profile.reach, np.nan)), ends - profile.value
        ends[is_open] = find_end(remaining, side, refitter.compute_cost, tolerance, np.abs(distances))[is_open]
    return ends


def _first_guesses(result: "NonlinearFit", fits: Any, rise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At the distances of the ends, which a bound or an edge must not spoil, and which parameters diverge."""
    params, diverging = result._estimates.params[:, fits], result._estimates.marks[:, fits] == record.DIVERGING
    guess = np.sqrt(rise) * row_lengths(result._estimates.inverse(fits)).T
    guess = np.where(guess > 0, guess, 1e-3 * np.abs(params) + 1e-6 * (params == 0))
    guess = np.where(diverging, 0.3 * np.abs(params), guess)
    return np.where(has_minimum(result._statuses[fits]), guess, np.nan), diverging


def _own_limits(result: "NonlinearFit", rises: np.ndarray, part: Part, chunk: Chunk, values: np.ndarray) -> np.ndarray:
    """The shared parameters stay put, and the rise grows by the share of each variance that is due to them."""
    curves, fits, k, settings = result._curves(part, chunk), part.fits, result._estimates.k, result._settings
    own, params, cost = k - curves.caller.shared, result._estimates.params[:, fits], result._field(record.COST)[fits]
    (guess, diverging), rise = _first_guesses(result, fits, rises[fits]), np.tile(rises[fits], (k, 1))
    if own < k:
        inverse, curves = result._estimates.inverse(fits), pin(curves, params[own:])
        rise *= np.nan_to_num(row_lengths(inverse) / row_lengths(inverse[..., :own]), nan=1.0, posinf=1.0).T ** 2
    bounds, limits = open_bounds(k) if curves.bounds is None else curves.bounds, np.full((part.count, k, 2), np.nan)
    is_curved = ~(guess < _LINEAR_RANGE * np.abs(params))[:own]
    if trace := curves._replace(starts=[params]).try_trace():
        is_curved[trace.program.is_linear[:own] > 0] = False
    for j, end in np.ndindex(own, 2):
        may_branch = np.delete(is_curved, j, axis=0).any(axis=0)
        refitter = _Refitter(curves, settings._replace(method="lm", max_iter=None), j, params, guess, cost + rise[j])
        profile = Profile(params[j], bounds[j::k], cost, rise[j], guess[j], diverging[j])
        limits[:, j, end] = _find_outermost_end(
            profile, 2 * end - 1, refitter, _TOLERANCE[settings.precision], may_branch
        )
    is_exact = (rises[fits] == 0) & (result._estimates.stderr[:, fits] == 0)
    return np.where(is_exact.T[..., None], params.T[..., None], limits)


def _shared_limits(result: "NonlinearFit", rises: np.ndarray) -> np.ndarray:
    """Each trial is a joint fit of its own."""
    resumed, shared = Resumed(result), result._problem.caller.shared
    guess, diverging = (of_each_set(result, rows[-shared:] * 1.0) for rows in _first_guesses(result, ALL, rises))
    cost, rise, limits = resumed.least_cost(), of_each_set(result, rises[None])[0], []

    def cost_at(j: int, sets: np.ndarray, values: np.ndarray) -> np.ndarray:
        held = np.full(len(cost), np.nan)
        held[sets] = values
        return resumed.least_cost(j, held)[sets]

    assert result._sharing is not None
    factors = np.ones(shared) if result._sharing.profile_factors is None else result._sharing.profile_factors
    for j in range(shared):
        profile = Profile(
            resumed.shared[j], resumed.bounds[j::shared], cost, rise * factors[j], guess[j], diverging[j] > 0
        )
        ends = [find_end(profile, side, partial(cost_at, j), _JOINT_TOLERANCE) for side in (-1, 1)]
        limits.append(np.where(rise == 0, resumed.shared[j], ends))
    return np.moveaxis(np.array(limits), 2, 0)[result._sets] + 0 * result._estimates.params[-shared:].T[..., None]


def conf_int(result: "NonlinearFit", level: float = 0.95, method: IntervalMethod = "wald") -> Floats:
    """Confidence intervals, (*batch, k, 2): "wald" (symmetric) or "profile" (by refitting).

    A profile interval that never closes ends at the parameter's bound, or at infinity.
    """
    one_of(method, "method", IntervalMethod)
    if method == "wald":
        return Fit.conf_int(result, level)
    require_whole(result)
    rises = distributions.t_quantile(level, result._df_error) ** 2 * result._dispersion
    limits = result._per_fit(partial(_own_limits, result, rises), result._estimates.k, 2)
    if shared := result._problem.caller.shared:
        with np.errstate(all="ignore"):
            limits[:, -shared:] = _shared_limits(result, rises)
    return result._present(result._among_all(limits), "parameter", "end")
