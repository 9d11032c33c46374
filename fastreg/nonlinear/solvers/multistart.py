"""Finds promising starts for fits whose own start is of no use.

Candidates are spread over decades, over the range of x and over the bounds. Each is evaluated with its linear
parameters solved exactly, the best take a few steps, and the best of those are returned.
"""

import numpy as np

from ...inputs.batch import CHUNK_VALUES
from ...kernels import record
from ..settings import PROJECTED, Settings
from ..tracing.recording import Trace
from .cpu import refit
from .curves import Curves, open_bounds

FEW_CANDIDATES, MANY_CANDIDATES = 8, 128  # for each nonlinear parameter

_MAX_CANDIDATES, _MAX_DIFFERENCED_CANDIDATES = 640, 40
_SEMIFINAL_FRACTION, _SEMIFINAL_STEPS = 0.1, 5
_FINALISTS = 3
_FACTORS = np.array([1, 1, 1, 0.3, 3, 0.1, 10, -1, 0.01, 100, -0.1, 1e-3, 1e3, -10])[:, None]  # of a start
_KEPT = 2  # the first factors are exact, and the others are varied a little
_POSITIONS = 9  # entries of the menu that stand for a position within the range of x
_BOX_FRACTION = 0.4  # of the values of a parameter with finite bounds, which are spread over those
_WIDTHS = np.array([0.1, 0.3, 0.03, 0.01])[:, None]  # as fractions of that range
_LOG_SCALE_RATIO, _MAX_DECADES = 100.0, 4  # bounds this far apart are filled on a log scale, down to a lower one of 0


def _list_values_from_x(curves: Curves) -> np.ndarray:
    """Return (values, fits): the ends of the first variable's range, then widths and rates that suit it."""
    x = np.where(np.isfinite(curves.chunk.x[0]) & (curves.chunk.effective_weights() > 0), curves.chunk.x[0], np.nan)
    low, high = (np.broadcast_to(pick.reduce(x, axis=1, initial=np.nan), curves.fits) for pick in (np.fmin, np.fmax))
    widths = (high - low) * _WIDTHS
    return np.vstack([low, *[high] * (_POSITIONS - 1), widths, 1 / widths, 1 / (high - low), -1 / widths[:2]])


def _fill_bounds(low: np.ndarray, high: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return points between finite bounds, and NaN for others. Every second one is on a log scale if they allow it."""
    floor = np.where(low == 0, high * 10.0**-_MAX_DECADES, low)
    is_logarithmic = (floor > 0) & (high > _LOG_SCALE_RATIO * floor) & (np.arange(len(fractions))[:, None] % 2 == 1)
    values = np.where(is_logarithmic, floor * (high / floor) ** fractions, low + (high - low) * fractions)
    return np.where(np.isfinite(values), values, np.nan)


def _sample_parameter(start: np.ndarray, bounds: np.ndarray, from_x: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Return a (candidates, fits) table for one parameter, from `fractions` that are spread evenly over [0, 1)."""
    (low, high), menu = bounds, np.vstack([np.where(start == 0, 1.0, start) * _FACTORS, from_x])
    menu[0] = start
    indexes, remainders = np.divmod(fractions * len(menu), 1)
    indexes, remainders = indexes.astype(np.intp), remainders[:, None]
    values = menu[indexes] * np.where(indexes[:, None] < _KEPT, 1, 1.5 ** (2 * remainders - 1))
    is_position = (indexes[:, None] >= len(_FACTORS)) & (indexes[:, None] < len(_FACTORS) + _POSITIONS)
    values = np.where(is_position, from_x[0] + (from_x[1] - from_x[0]) * remainders, values)
    inside = _fill_bounds(low, high, remainders)
    values = np.where(np.isnan(inside) | (remainders * 97 % 1 > _BOX_FRACTION), values, inside)
    mirrored = np.where(values <= low, 2 * low - values, 2 * high - values)
    return np.where((values > low) & (values < high), values, np.where(np.isnan(inside), mirrored, inside))


def sample_starts(curves: Curves, trace: Trace | None, count_per_parameter: int) -> np.ndarray:
    """Return (k, fits, candidates). They are the same in every call, and whatever the other fits."""
    k, generator = len(curves.caller.free), np.random.default_rng(0)
    start = np.broadcast_to(np.nan_to_num(curves.starts[0], nan=1.0, posinf=1.0, neginf=1.0), (k, curves.fits))
    bounds, from_x = open_bounds(k) if curves.bounds is None else curves.bounds, _list_values_from_x(curves)
    searched = np.flatnonzero(trace.program.is_linear == 0) if trace and trace.program.can_project else np.arange(k)
    count = min(count_per_parameter * len(searched), _MAX_CANDIDATES if trace else _MAX_DIFFERENCED_CANDIDATES)
    starts = np.repeat(start[..., None], count, axis=2)
    for j in searched:  # a Latin hypercube
        fractions = (generator.permutation(count) + generator.random(count)) / count
        starts[j] = _sample_parameter(start[j], bounds[j::k], from_x, fractions).T
    return starts


def _keep_best(curves: Curves, settings: Settings, starts: np.ndarray, step_count: int, kept_count: int) -> np.ndarray:
    """Take `step_count` steps from each of the (k, fits, candidates) `starts`, and return the best end points."""
    (k, _, count), settings = starts.shape, settings._replace(max_iter=step_count)
    ends, costs = starts.reshape(k, -1).copy(), np.empty(curves.fits * count)
    chunk_size = max(CHUNK_VALUES // max(curves.chunk.y.shape[1], 8 * k), 1)
    for first in range(0, len(costs), chunk_size):
        indexes = np.arange(first, min(first + chunk_size, len(costs)))
        trials = curves._replace(starts=[]).select(indexes // count)._replace(starts=[ends[:, indexes]], is_guess=True)
        result = refit(trials, settings, schedule=[(PROJECTED, 0)])
        costs[indexes], ends[:, indexes] = result.table[record.COST], result.params
    ranks = np.argsort(costs.reshape(curves.fits, count), axis=1, kind="stable")[:, :kept_count]
    return np.take_along_axis(ends.reshape(starts.shape), ranks[None], axis=2)


def find_other_starts(
    curves: Curves, settings: Settings, extra_starts: list[np.ndarray], count_per_parameter: int = MANY_CANDIDATES
) -> list[np.ndarray]:
    """Return the most promising of the sampled starts and the `extra_starts`, each after its first steps."""
    trace = curves.try_trace()
    starts = sample_starts(curves, trace, count_per_parameter)
    if trace and trace.program.can_project:  # without projection, the cost at a start says little
        starts = _keep_best(curves, settings, starts, 0, max(round(_SEMIFINAL_FRACTION * starts.shape[2]), _FINALISTS))
    starts = np.concatenate([*(start[..., None] for start in extra_starts), starts], axis=2)
    return list(np.moveaxis(_keep_best(curves, settings, starts, _SEMIFINAL_STEPS, _FINALISTS), 2, 0))
