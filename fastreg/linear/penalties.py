"""The rules that choose ridge regression's alpha for each fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..distributions import per_freedom
from ..inputs.batch import Chunk
from ..kernels.cpu import leave_one_out as kernels
from . import factors
from .spectrum import Directions

Score = Callable[[np.ndarray], np.ndarray]  # of alphas, both (fits, m)

_GRID = np.linspace(0, 1, 72)
_NEIGHBOURS = np.array([-1, 0, 1])
_NEWTON_STEPS = 5
_NEARBY = 1e-3  # in log(alpha), for the derivatives


def _vertex(scores: np.ndarray) -> np.ndarray:
    """Where the parabola through three evenly spaced scores is least, in steps from the middle one."""
    return (scores[:, :1] - scores[:, 2:]) / 2 / np.maximum(scores[:, :1] + scores[:, 2:] - 2 * scores[:, 1:2], 0)


def _minimize(directions: Directions, which: Any, score: Score) -> np.ndarray:
    """Search from far below the least squared singular value to far above the largest: on a grid, and then by
    Newton's method between the neighbours of its best point."""
    values, rows = directions.values_of(which), directions.reduced.rows[which, None]
    low = np.log(rows * 1e-8 * np.where(values > 0, values, 1).min(axis=1, initial=1, keepdims=True) ** 2)
    high = np.log(rows * 1e6 * values.max(axis=1, initial=1, keepdims=True) ** 2)
    scores = score(np.exp(low + (high - low) * _GRID))
    best = np.where(scores == scores, scores, np.inf).argmin(axis=1)[:, None]
    step, fit = (high - low) * _GRID[1], np.arange(len(best))[:, None]
    centre, reach = low + best * step, step * ((best > 0) & (best < len(_GRID) - 1))
    low, high, move = centre - reach, centre + reach, step * _vertex(scores[fit, (best + _NEIGHBOURS) % len(_GRID)])
    for remaining in range(_NEWTON_STEPS, -1, -1):
        centre = np.where((centre + move >= low) & (centre + move <= high), centre + move, (low + high) / 2)
        if remaining:
            move = _NEARBY * _vertex(score(np.exp(centre + _NEARBY * _NEIGHBOURS)))
            low, high = np.where(move > 0, centre, low), np.where(move < 0, centre, high)
    return np.exp(centre[:, 0])


def by_gcv(directions: Directions) -> np.ndarray:
    """Where least squares leaves under two degrees of freedom, plain GCV often prefers to interpolate. There the
    noise variance counts as a parameter too, which rules that out."""
    reserved = (directions.freedom < 2) & (directions.reduced.rows > 2 + directions.problem.intercept)
    return _minimize(directions, slice(None), lambda alphas: directions.gcv(directions.ridge_losses(alphas), reserved))


def by_leaving_one_out(directions: Directions) -> np.ndarray:
    alpha = np.empty(len(directions.effects))
    width = 4 if len(directions.spectrum.values) == 1 else 3 * directions.problem.k
    for which, _, chunk in directions.reduced.rows_in(directions.problem.batch, width):
        alpha[which] = _minimize(directions, which, _press(directions, which, chunk))
    return alpha


def _press(directions: Directions, which: np.ndarray, chunk: Chunk) -> Score:
    """The sum of the squared leave-one-out errors. The scales of the columns are held."""
    spectrum, reduced = directions.spectrum, directions.reduced
    shared = len(spectrum.values) == 1  # then so are the rows that are used
    designs, first = (slice(1), which[:1]) if shared else (which, which)
    weights = (chunk.select(slice(1)) if shared else chunk).effective_weights()
    root_weights, values = np.sqrt(weights), spectrum.values[designs]
    centred = chunk.x[0] - reduced.means[first, None, :-1]
    centred[weights == 0] = 0.0
    basis = centred @ (
        spectrum.right[designs] * spectrum.scales[designs, :, None] / np.where(values > 0, values, np.inf)[:, None]
    )
    basis *= root_weights[..., None]
    y = (chunk.y - reduced.means[which, -1:]) * root_weights
    shares = (1 + directions.problem.intercept * weights / weights.sum(axis=1, keepdims=True)) * (weights > 0)
    halves = reduced.rows[which, None] * values**2
    spectra = np.hstack([directions.freedom[which, None] > 0, directions.effects[which], halves]).T
    target = factors.target_for(y.shape[1], basis.shape[2] + 1)

    def score(alphas: np.ndarray) -> np.ndarray:
        sums = np.empty(alphas.shape[::-1])
        space = np.empty(kernels.space_needed(basis.shape[2], len(sums), factors.fits_at_once(target)))
        kernels.sum_errors.on(target)(basis, y, shares, spectra, alphas.T, sums, space)
        return sums.T

    return score


def by_hoerl_kennard_baldwin(directions: Directions) -> np.ndarray:
    """In the modified form that MASS uses, with p - 2 for p."""
    noise = max(len(directions.problem.design.columns) - 2, 0) * per_freedom(directions.outside, directions.freedom)
    signal = np.square(directions.coefficients()).sum(axis=1) / directions.reduced.rows
    return np.where(noise == 0, 0.0, noise / signal)


RULES = {"gcv": by_gcv, "loo": by_leaving_one_out, "hkb": by_hoerl_kennard_baldwin}
