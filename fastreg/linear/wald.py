"""Wald tests in a fit's orthonormal basis Q, where the estimates are the effects Q'y.

Under a sandwich with the triangle T, the covariance of the effects is T'T. Arrays have a first axis of fits.
"""

import numpy as np

from ..distributions import per_freedom
from ..inputs.batch import NO_WEIGHTS, Chunk
from ..kernels import record
from ..results.estimates import Estimates, finite_or_zero, inner, row_lengths
from .solving import solve_chunk

_SINGULAR = 1e12  # as a condition number


def f_statistic(values: np.ndarray, spread: np.ndarray, count: np.ndarray) -> np.ndarray:
    """v' (S S')⁻ v / `count` for `values` (fits, m) and their `spread` (fits, m, k); NaN unless S has that rank."""
    (fits, m, k), lengths = spread.shape, row_lengths(spread)
    units = np.where(lengths > 0, 1 / lengths, 0.0)
    if m == 1:
        return np.where((lengths[:, 0] > 0) & (count == 1), np.square(values * units)[:, 0], np.nan)
    columns = np.zeros((fits, max(k, m), m))
    columns[:, :k] = finite_or_zero(spread * units[..., None]).mT
    found = solve_chunk(Chunk((columns,), np.zeros(columns.shape[:2]), NO_WEIGHTS), False, Estimates.empty(fits, m))
    inverse = found.inverse(slice(None))
    is_sound = (found.table[record.RANK] == count) & (np.abs(inverse).max(axis=(1, 2), initial=0) < _SINGULAR)
    scores = ((values * units)[:, None] @ inverse)[:, 0]
    return np.where(is_sound, per_freedom(inner(scores, scores), count), np.nan)


def beyond(columns: np.ndarray, present: np.ndarray, count: np.ndarray) -> np.ndarray:
    """(fits, k, k): `count` orthonormal rows, then zeros, that span what `columns` (fits, k, m) leave of the basis.

    `present` (fits, k) marks the vectors that the basis has.
    """
    lengths = np.sqrt(inner(columns.mT, columns.mT))[:, None]
    spanned = np.concatenate(
        [columns / np.where(lengths > 0, lengths, 1), np.eye(present.shape[1]) * ~present[:, None]], 2
    )
    left = np.linalg.svd(finite_or_zero(spanned))[0].mT[:, ::-1]
    return left * (np.arange(present.shape[1]) < count[:, None])[..., None]
