"""Detects searches whose rank tolerance discarded variation that the data resolve, which invalidates their proof.

The kernels treat a column as dependent, and a fit as perfect, if the residual is within `rank_tolerance` of the
uncentred norms. For columns with a large mean, such as epoch timestamps, that is hundreds of ulp. Rescoring under
tighter tolerances separates such columns from exact dependencies, whose residuals are rounding error.
"""

import numpy as np

from ..kernels.cpu.search import FULL_RSS, LOST_RANK
from ..kernels.least_squares import rank_tolerance
from ..kernels.subsets import ranking
from ..kernels.subsets.basis import INTERCEPT, NORMS, ROWS
from ..results.estimates import inner
from .candidates import Problems, pack_sets
from .search import Rankings

_EPS = float(np.finfo(float).eps)
_INPUT_ERROR = 8 * _EPS  # relative; bounds the error of a column that was computed from other columns
_REPRESENTATION_ERROR = _EPS / 2  # relative; bounds the error of a correctly rounded column
_LARGE_MEAN_RATIO = 16  # of the uncentred to the centred norm
_SIGNIFICANT_F = 40  # p is about 1e-10 on many rows


def _compute_centred_norms(problems: Problems) -> np.ndarray:
    norms = np.empty_like(problems.headers[:, NORMS:])
    norms[:, :-1] = inner(problems.designs, problems.designs)
    norms[:, -1] = inner(problems.responses, problems.responses)
    return np.sqrt(norms)


@np.errstate(all="ignore")
def _use_conservative_tolerance(problems: Problems) -> Problems:
    """Return `problems` with a tolerance that neither the input's nor the reduction's rounding error exceeds."""
    headers = problems.headers.copy()
    norms, scale = headers[:, NORMS:], _INPUT_ERROR / rank_tolerance(headers[:, ROWS, None])
    np.clip(_LARGE_MEAN_RATIO * _compute_centred_norms(problems), scale * norms, norms.copy(), out=norms)
    return problems._replace(headers=headers)


def _use_minimal_tolerance(problems: Problems) -> Problems:
    """Return `problems` with a tolerance that rounding error may exceed. `score` reads ROWS only for the tolerance."""
    headers = problems.headers.copy()
    headers[:, ROWS] = 1
    headers[:, NORMS:] *= _REPRESENTATION_ERROR / rank_tolerance(1.0)
    return problems._replace(headers=headers)


def _select_checked_terms(problems: Problems, max_ranks: np.ndarray) -> np.ndarray:
    """Return (problems or 1, 1, words) sets: all terms or, since those of a wide design always have the maximum rank,
    its terms with a large mean.
    """
    is_tall = problems.starts[-1] < max_ranks
    if is_tall.all():
        return pack_sets(np.ones((1, 1, len(problems.starts) - 1), bool))
    has_large_mean = problems.headers[:, NORMS:] > _LARGE_MEAN_RATIO * _compute_centred_norms(problems)
    masks = np.logical_or.reduceat(has_large_mean[:, :-1], problems.starts[:-1], axis=1)
    return pack_sets(masks | is_tall[:, None])[:, None]


def _detect_inexact_dependencies(problems: Problems, summaries: np.ndarray) -> np.ndarray:
    """Return whether a discarded direction exceeds rounding error, or explains y far better than chance."""
    max_ranks, column_count = problems.headers[:, ROWS] - problems.headers[:, INTERCEPT], problems.starts[-1]
    sets = _select_checked_terms(problems, max_ranks)
    minimal_rss, minimal_ranks = _use_minimal_tolerance(problems).score(sets)[..., 0]
    if ((column_count < max_ranks) & (minimal_ranks <= column_count - summaries[:, LOST_RANK])).all():
        return np.zeros(len(summaries), bool)
    rss, ranks = problems.score(sets)[..., 0]
    conservative_ranks = _use_conservative_tolerance(problems).score(sets)[1, :, 0]
    added_ranks, df_resid = minimal_ranks - ranks, max_ranks - minimal_ranks
    # The threshold is the tail of the beta distribution, so that it also holds for a small `df_resid`.
    rss_ratio = np.exp(-_SIGNIFICANT_F * added_ranks / np.maximum(df_resid, 1))
    is_significant = (added_ranks > 0) & (df_resid > 0) & (minimal_rss < rss_ratio * rss)
    return is_significant | (np.minimum(conservative_ranks, max_ranks) > ranks)


def _detect_inexact_perfect_fits(problems: Problems, rankings: Rankings) -> np.ndarray:
    """Return whether a subset that was ranked with an RSS of 0 has a residual above rounding error."""
    rss = _use_conservative_tolerance(problems).score(rankings.members)[0]
    return ((rankings.scores[..., ranking.RSS] == 0) & (rss > 0)).any(axis=1)


def _take_problems(problems: Problems, indices: np.ndarray) -> Problems:
    if len(indices) == len(problems.responses):
        return problems
    designs = problems.designs[indices] if len(problems.designs) > 1 else problems.designs
    return problems._replace(designs=designs, responses=problems.responses[indices], headers=problems.headers[indices])


def detect_discarded_variation(problems: Problems, rankings: Rankings) -> np.ndarray:
    """Return a mask of the problems whose ranking cannot be proven. Full-rank, imperfect fits are not rescored."""
    summaries, is_affected = rankings.summaries, np.zeros(len(rankings.summaries), bool)
    if len(indices := summaries[:, LOST_RANK].nonzero()[0]):
        is_affected[indices] = _detect_inexact_dependencies(_take_problems(problems, indices), summaries[indices])
    if np.count_nonzero(summaries[:, FULL_RSS]) < len(summaries):
        indices = np.flatnonzero((rankings.scores[..., ranking.RSS] == 0).any(axis=1) & (problems.headers[:, ROWS] > 0))
        if len(indices):
            perfect = Rankings(*(array[indices] for array in rankings))
            is_affected[indices] |= _detect_inexact_perfect_fits(_take_problems(problems, indices), perfect)
    return is_affected
