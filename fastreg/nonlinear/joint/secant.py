"""Corrects the curvature that the merged triangles claim, from the way that their gradient changes.

Gauss-Newton leaves out terms that vanish with the noise. Each curve has its own parameters, so in a joint problem they
do not average out, and on dim data each step would remove only part of the error.
"""

import numpy as np

from ...results.estimates import inner, pack, unpack

_TRUSTED = 0.1, 4.0  # the range of the ratio of the curvatures along a step
_NEAR = 1e-3  # as a share of the cost: the gain within which the cost is taken to be a quadratic


class Secant:
    """Keeps a BFGS correction for each set."""

    def __init__(self, k: int, count: int) -> None:
        self._k, self._correction = k, np.zeros((count, k, k))
        self._params, self._descent = np.full((2, count, k), np.nan)

    def correct(self, sets: np.ndarray, params: np.ndarray, triangles: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """For some `sets`, packed triangles with the same gradient at their `params`, (k, sets)."""
        square = unpack(triangles, self._k + 1)
        factor, effects = square[:, :-1, :-1], square[:, :-1, -1]
        plain, descent = factor.mT @ factor, inner(factor.mT, effects[:, None])
        step, change = params.T - self._params[sets], self._descent[sets] - descent
        self._params[sets], self._descent[sets] = params.T, descent
        curvature = plain + self._correction[sets]
        pushed = inner(curvature, step[:, None])
        claimed, found = inner(step, pushed), inner(step, change)
        updated = curvature + _outer(change, found) - _outer(pushed, claimed)
        holds = (found > _TRUSTED[0] * claimed) & (found < _TRUSTED[1] * claimed) & (claimed < _NEAR * cost)
        scales = np.sqrt(plain.diagonal(axis1=1, axis2=2))
        holds &= np.isfinite(scaled := updated / scales[:, None] / scales[..., None]).all(axis=(1, 2))
        holds[holds] = np.linalg.eigvalsh(scaled[holds])[:, 0] > 1e-8
        self._correction[sets] = np.where(holds[:, None, None], updated - plain, 0.0)
        lower = np.linalg.cholesky(updated[holds])
        square[holds, :-1, :-1], square[holds, :-1, -1] = (
            lower.mT,
            np.linalg.solve(lower, descent[holds, :, None])[..., 0],
        )
        return pack(square)


def _outer(vectors: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    return vectors[:, None] * (vectors / divisors[:, None])[..., None]
