"""The data on which the effect of noise is measured. What is added depends only on a curve's values and the seed."""

import numpy as np

from ...inputs.batch import Chunk
from ...kernels.compiler import with_globals
from ...kernels.marquardt.robust import compute_influence
from ..solvers.curves import Curves, evaluate

_MAX_THINNED = 60  # counts; each is assigned to one of two halves by one random bit

_compute_influence = with_globals(compute_influence, {"smaller": np.minimum, "where": np.where, "real": float})


def has_variation(y: np.ndarray) -> np.ndarray:
    """Return which curves are not constant. A constant one stays out of its set."""
    return np.fmax.reduce(y, axis=1, initial=-np.inf) > np.fmin.reduce(y, axis=1, initial=np.inf)


def _mix_bits(values: np.ndarray) -> np.ndarray:
    """The output function of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _generate_bits(y: np.ndarray, seed: int) -> np.ndarray:
    offsets = _mix_bits(np.arange(1, y.shape[1] + 1, dtype=np.uint64) + np.uint64(seed << 40))
    values = np.where(np.isfinite(y), y, 0.0).view(np.uint64)
    keys = (_mix_bits(values + offsets) * (values != 0)).sum(axis=1, keepdims=True)
    return _mix_bits(keys + offsets)


def add_noise(chunk: Chunk, sigma: np.ndarray | None, seed: int) -> Chunk:
    """Return the chunk with noise of each fit's `sigma` added, or subtracted for a negative `seed`.

    Without a `sigma`, y holds counts, which become twice a binomially thinned half.
    """
    y, bits = chunk.y, _generate_bits(chunk.y, abs(seed))
    signs = np.where(bits >> 63, 1.0, -1.0)
    if sigma is None:
        whole = np.clip(np.nan_to_num(y), 0, _MAX_THINNED).astype(np.uint64)
        thinned = 2.0 * np.bitwise_count(bits & ((np.uint64(1) << whole) - np.uint64(1))) - whole
        noise = np.where(y > _MAX_THINNED, signs * np.sqrt(y), thinned)
    else:
        weights = chunk.effective_weights()
        noise = np.where((weights > 0) & has_variation(y)[:, None], signs * sigma[:, None] / np.sqrt(weights), 0.0)
    return chunk._replace(y=y + np.sign(seed) * noise)


def make_pseudo_observations(curves: Curves, params: np.ndarray, loss: int, slopes: np.ndarray) -> Chunk:
    """Return data whose least-squares fit has the estimates and covariance of this robust one (Huber, 1981).

    `slopes` are the mean derivatives of the loss's influence function.
    """
    chunk = curves.chunk
    fitted = evaluate(curves.caller, chunk.x, curves.held, params, chunk.lengths, with_gradient=False)[0]
    residuals, scales = chunk.y - fitted, np.reshape(curves.loss_scale, (-1, 1)) / np.sqrt(chunk.effective_weights())
    influence = np.copysign(_compute_influence(loss, np.abs(residuals) / scales)[0], residuals) * scales
    return chunk._replace(y=np.where(has_variation(chunk.y)[:, None], fitted + influence / slopes[:, None], chunk.y))
