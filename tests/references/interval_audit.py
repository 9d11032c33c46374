"""Confidence intervals against their nominal coverage, and against a brute-force profile."""

import numpy as np
from scipy import stats

import fastreg as fr

TIMES = np.linspace(0, 10, 30)
DOSES = np.geomspace(0.005, 40, 14)


def evaluate_decay(t, amplitude, tau, offset):
    return amplitude * np.exp(-t / tau) + offset


def count_covering(intervals, truth):
    """Return the fraction of (..., 2) `intervals` that hold the `truth`. A NaN interval does not."""
    return np.mean((intervals[..., 0] <= truth) & (truth <= intervals[..., 1]))


def measure_shared_coverage(relative_noise, set_count, curve_count=100):
    """Return the coverage of a shared lifetime's 95% interval, with noise as a multiple of the amplitude."""
    shape = set_count * curve_count, len(TIMES)
    y = evaluate_decay(TIMES, 2, 2, 1) + 2 * relative_noise * np.random.default_rng(1).normal(size=shape)
    fits = fr.fit(evaluate_decay, TIMES, y, [2, 2, 1], shared=["tau"], shared_by=np.arange(len(y)) // curve_count)
    return count_covering(fits.conf_int()[::curve_count, 1], 2)


def measure_shared_coverage_of_counts(photon_count, set_count, curve_count=300):
    mean = evaluate_decay(TIMES, 1, 2, 0.02)
    y = np.random.default_rng(1).poisson(photon_count * mean / mean.sum(), (set_count * curve_count, len(TIMES)))
    sets = np.arange(len(y)) // curve_count
    fits = fr.fit(evaluate_decay, TIMES, y, [2, 1.5, 0.1], shared=["tau"], shared_by=sets, loss="poisson")
    return count_covering(fits.conf_int()[::curve_count, 1], 2)


def measure_single_coverage(kind, method, fit_count):
    """Return the coverage of a lifetime's 95% interval, with the offset on a "bound" or with "low counts"."""
    generator, mean = np.random.default_rng(1), evaluate_decay(TIMES, 8, 2, 0.05)
    if kind == "bound":
        y, options = generator.normal(mean, 0.5, (fit_count, len(TIMES))), {"bounds": {"offset": (0, None)}}
    else:
        y, options = generator.poisson(mean, (fit_count, len(TIMES))), {"loss": "poisson"}
    return count_covering(fr.fit(evaluate_decay, TIMES, y, [5, 1, 0.5], **options).conf_int(method=method)[:, 1], 2)


@np.errstate(all="ignore")
def compute_profile_heights(fit_count):
    """Return the brute-force rise in RSS at the ends of EC50 profile intervals, as a fraction of the critical rise.

    The curves are steep and noisy, so that the slope often has several minima. Below 1, an interval is too short.
    """
    generator = np.random.default_rng(1)
    ec50, hill = np.exp(generator.uniform([-1, 0], [2.5, 2], (fit_count, 2))).T[..., None]
    y = fr.models.dose_response(DOSES, 0.05, 1, ec50, -hill) + 0.06 * generator.normal(size=(fit_count, len(DOSES)))
    fits, df = fr.fit(fr.models.dose_response, DOSES, y), len(DOSES) - 4
    ends, heights = fits.conf_int(method="profile")[:, 2], []
    for index, side in np.argwhere(fits.ok[:, None] & np.isfinite(ends) & (ends > 0)):
        basis = 1 / (1 + (ends[index, side] / DOSES) ** np.geomspace(0.1, 100, 500)[:, None])
        basis, centered = basis - basis.mean(axis=1, keepdims=True), y[index] - y[index].mean()
        rss = np.nanmin(centered @ centered - (basis @ centered) ** 2 / np.sum(basis**2, axis=1))
        heights.append((rss / fits.rss[index] - 1) * df / stats.t.ppf(0.975, df) ** 2)
    return np.array(heights)
