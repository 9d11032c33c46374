"""Calls fastreg from inside compiled code: a residual bootstrap with no Python in its loop."""

import numpy as np
from numba import njit

from fastreg.kernels import make_fitter, ols


def decay(t, amplitude, rate):
    return amplitude * np.exp(-rate * t)


fit_decay = make_fitter(decay)


@njit
def bootstrap_rates(t, y, resamples):
    line = ols(t[:, None], np.log(y))[0]  # a start, from the straightened curve
    params, _, _, _ = fit_decay(t, y, np.array([np.exp(line[0]), -line[1]]))
    curve = params[0] * np.exp(-params[1] * t)
    rates = np.empty(resamples)
    for i in range(resamples):
        again, _, _, status = fit_decay(t, curve + np.random.choice(y - curve, len(y)), params)
        rates[i] = again[1] if status == 0 else np.nan
    return rates


t = np.linspace(0, 3, 40)
y = decay(t, 100, 0.8) + np.random.default_rng(0).standard_normal(40)
print("95% of the bootstrap rates lie in", np.nanpercentile(bootstrap_rates(t, y, 10_000), [2.5, 97.5]).round(4))
