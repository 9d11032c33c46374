"""What a rank-deficient fit cannot estimate. It is read from the aliases of the dropped columns (`kernels.triangle`).

Every array here has a first axis of fits. `dropped` is (fits, k), and `norms` those of the columns that were kept.
"""

import numpy as np

from ..kernels.least_squares import rank_tolerance
from ..results.estimates import inner

_MARGIN = 1e3  # over the rounding level at which a column was dropped


def tangled_columns(aliases: np.ndarray, dropped: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """(fits, k): the columns that some dropped one depends on. Their coefficients hold a share of its effect."""
    terms = np.abs(aliases) * norms[..., None]
    return ((terms > 1e-7 * terms.sum(axis=1, keepdims=True)) & dropped[:, None]).any(axis=2)


def breaks_dependency(
    rows: np.ndarray,
    inverse: np.ndarray,
    aliases: np.ndarray,
    dropped: np.ndarray,
    norms: np.ndarray,
    n_obs: np.ndarray,
) -> np.ndarray:
    """(fits, m): the new `rows` (fits or 1, m, k) in which a dropped column is not what the others make it."""
    mismatch, spread = np.abs(rows - rows @ aliases), rows @ inverse
    cancelled = np.sqrt(inner(spread, spread))[..., None] * (norms[:, None] @ np.abs(aliases))
    rounding = _MARGIN * rank_tolerance(n_obs)[:, None, None] * (cancelled + np.abs(rows) @ np.abs(aliases))
    return ((mismatch > rounding) & dropped[:, None]).any(axis=2)
