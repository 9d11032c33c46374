"""What a joint fit's result knows of its sets."""

from typing import NamedTuple

import numpy as np

from ...distributions import per_freedom, ratio
from ...kernels import record
from ...kernels.least_squares import rank_tolerance
from ...kernels.marquardt.joint import CURVES, N_OBS, OWN_RANK, PSI_TOTALS, RSS_SUM, SUMS_OF_SET, TSS_SUM
from ...kernels.marquardt.robust import huber_dispersion
from ...results.estimates import Estimates
from ...storage import stored_by_name
from ..problem import Problem
from ..settings import JACOBIAN_ERROR, ROBUST, Settings


@stored_by_name
class Sharing(NamedTuple):
    """A value for each set, over the curves that are in it."""

    labels: np.ndarray | None
    curves: np.ndarray
    n_obs: np.ndarray
    rank: np.ndarray  # of the whole joint problem
    shared_rank: np.ndarray
    rss: np.ndarray
    tss: np.ndarray
    scale: np.ndarray  # of a robust loss, if it was found
    variance: np.ndarray  # which multiplies the inverse of J'J
    dispersion: np.ndarray  # the cost that one parameter is worth by chance
    is_whole: bool = True  # or else the result is that of one Dask block
    profile_factors: np.ndarray | None = None  # (shared, sets): they multiply the critical rise of a profile

    @property
    def df(self) -> np.ndarray:
        return self.n_obs - self.rank


def summarize_sets(
    problem: Problem, settings: Settings, labels: np.ndarray | None, found: Estimates, totals: np.ndarray,
    scales: np.ndarray | None,
) -> tuple[Sharing, np.ndarray]:  # fmt: skip
    """And the verdicts that the kernel `conclude` takes."""
    n, shared_rank = totals[N_OBS], found.table[record.RANK]
    rank = totals[OWN_RANK] + shared_rank
    variance = dispersion = np.ones(len(n)) if settings.known_variance else per_freedom(totals[RSS_SUM], n - rank)
    if settings.loss in ROBUST:
        with np.errstate(all="ignore"):
            slope = np.where((totals[PSI_TOTALS + 1] > 0) & (n > rank), ratio(totals[PSI_TOTALS + 1], n), np.nan)
            dispersion, correction = huber_dispersion(n, rank, 1.0, slope, totals[PSI_TOTALS:SUMS_OF_SET])
        variance = dispersion * correction / slope
    scale = np.full(len(n), np.nan) if scales is None else scales
    sharing = Sharing(
        labels, totals[CURVES], n, rank, shared_rank, totals[RSS_SUM], totals[TSS_SUM], scale, variance, dispersion
    )
    tolerance = np.vectorize(rank_tolerance, [float])(n) + JACOBIAN_ERROR * bool(problem.caller.refusal)
    return sharing, np.vstack([np.sqrt(variance), tolerance, found.table, totals[SUMS_OF_SET:]])
