"""The covariance of shared parameters, allowing for the noise in every curve's local parameters.

With G = J'J of the profiled problem, the classical covariance is G^-1. Noisy local estimates inflate G and bias the
shared estimate, and more curves average out neither (Neyman and Scott, 1948). Both grow with the noise variance, so
they are measured by refitting the curves with their noise doubled. Where they matter, the covariance becomes
H^-1 G H^-1 + b b', with the curvature H of the profiled cost and the bias b.
"""

from collections.abc import Callable

import numpy as np

from ...results.estimates import pack, unpack

# (shared values, seed of the added noise, sets, pilots only) to the packed triangles of [J r] of every set
Measure = Callable[[np.ndarray, int, np.ndarray, bool], np.ndarray]

_NEGLIGIBLE = 0.06  # a relative rise in a variance, below which the classical covariance is kept
_STEP = 0.5  # of the central differences, in standard errors
_MIN_CURVATURE = 0.02  # of H, relative to G


def _get_normal_equations(triangles: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return J'J, (sets, k, k), and J'r, (sets, k, 1)."""
    square = np.nan_to_num(unpack(triangles, k + 1))
    factor = square[:, :k, :k]
    return factor.mT @ factor, factor.mT @ square[:, :k, k:]


class _Whitened:
    """Measures the sets in coordinates in which their G is the identity, and so a standard error is sigma."""

    def __init__(self, measure: Measure, shared: np.ndarray, factors: np.ndarray) -> None:
        self._measure, self._shared, self.k = measure, shared, len(shared)
        self.inverse = np.linalg.inv(factors)

    def measure(self, seed: int, sets: np.ndarray, pilots_only: bool, shared: np.ndarray | None = None) -> np.ndarray:
        """Return [J'J, J'r] as (sets, k, k + 1)."""
        triangles = self._measure(self._shared if shared is None else shared, seed, sets, pilots_only)
        gram, gradient = _get_normal_equations(triangles, self.k)
        return self.inverse.mT @ np.concatenate([gram @ self.inverse, gradient], axis=2)

    def measure_noise_effect(
        self, seeds: list[int], sets: np.ndarray, pilots_only: bool, plain: np.ndarray
    ) -> np.ndarray:
        """Return the mean change in `measure`. Opposite seeds add opposite noise, whose linear effect cancels."""
        noisy = [self.measure(sign * seed, sets, pilots_only) for seed in seeds for sign in (1, -1)]
        return np.mean(noisy, axis=0) - plain


def _measure_curvature(
    problem: _Whitened, shared: np.ndarray, bounds: np.ndarray, sigma: np.ndarray, factors: np.ndarray, sets: np.ndarray
) -> np.ndarray:
    """Return H by central differences of the gradient, with steps that stay within the `bounds`."""
    steps, changes = [], []
    for j in range(problem.k):
        step = _STEP * sigma * problem.inverse[:, :, j].T
        above, below = (np.clip(shared + sign * step, *np.split(bounds, 2)) for sign in (1, -1))
        changes.append((problem.measure(0, sets, False, below) - problem.measure(0, sets, False, above))[..., -1])
        steps.append(np.matvec(factors, (above - below).T))
    curvature = np.stack(changes, axis=2) @ np.linalg.pinv(np.nan_to_num(np.stack(steps, axis=2)))
    values, vectors = np.linalg.eigh(np.nan_to_num(curvature + curvature.mT) / 2)
    return (vectors * np.clip(values, _MIN_CURVATURE, 1)[:, None]) @ vectors.mT


def correct_covariance(
    measure: Measure, shared: np.ndarray, bounds: np.ndarray, sigma: np.ndarray, triangles: np.ndarray,
    is_regular: np.ndarray, is_sampled: bool,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """Return (triangles, rises): triangles that imply the corrected covariance, and a (k, sets) table of the factors
    by which a profile interval's critical rise must grow to match it. Only the `is_regular` sets can change.
    """
    k, square = len(shared), unpack(triangles, len(shared) + 1)
    is_regular = is_regular & (square.diagonal(axis1=1, axis2=2)[:, :k] > 0).all(axis=1) & (sigma > 0)
    factors = np.where(is_regular[:, None, None], square[:, :k, :k], np.eye(k))
    problem, rises = _Whitened(measure, shared, factors), np.ones(shared.shape)
    plain = np.concatenate([np.broadcast_to(np.eye(k), factors.shape), square[:, :k, k:]], axis=2)
    if not is_regular.any():
        return triangles, rises
    sample = problem.measure(0, is_regular, True) if is_sampled else plain
    effect = problem.measure_noise_effect([1], is_regular, is_sampled, sample)
    effect /= np.trace(sample[..., :k], axis1=1, axis2=2)[:, None, None] / k
    inflation = 2 * np.abs(effect[..., :k]).max(axis=(1, 2))
    if not (sets := is_regular & (inflation + np.sum(effect[..., k] ** 2, axis=1) / sigma**2 > _NEGLIGIBLE)).any():
        return triangles, rises
    # In a large set of clean curves only the bias matters, and the sample has measured it.
    curvature, gradient_bias = np.tile(np.eye(k), (len(sets), 1, 1)), effect[..., k:]
    if (noisy := sets & ((inflation > _NEGLIGIBLE) | (not is_sampled))).any():
        curvature[noisy] = _measure_curvature(problem, shared, bounds, sigma, factors, noisy)[noisy]
        seeds = [2] if is_sampled else [2, 3]
        gradient_bias[noisy] = problem.measure_noise_effect(seeds, noisy, False, plain)[noisy, :, k:]
    inverse = np.linalg.inv(curvature[sets])
    bias = inverse @ gradient_bias[sets] / sigma[sets, None, None]
    covariance, basis = inverse @ inverse + bias @ bias.mT, problem.inverse[sets]
    rises[:, sets] = (np.vecdot(basis @ covariance, basis) / np.vecdot(basis @ inverse, basis)).T
    square[sets, :k, :k] = np.linalg.cholesky(np.linalg.inv(covariance)).mT @ factors[sets]
    return pack(square), rises
