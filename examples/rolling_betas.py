"""The market beta of 100 simulated stocks on every trading day, over a moving window."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import fastreg as fr

rng = np.random.default_rng(0)
stocks, days, window = 100, 1500, 120
day = np.arange(days)
market = rng.normal(0, 0.01, days)
true_beta = rng.uniform(0.6, 1.2, (stocks, 1)) + np.where(day < 750, 0, 0.6)  # every beta jumps on day 750
returns = true_beta * market + rng.normal(0, 0.008, (stocks, days))
returns[(rng.random(returns.shape) < 0.02) & (day >= window)] = np.nan  # days with no trade

# A fit for each stock and day. Until a window has 100 usable rows its estimates are NaN.
fits = fr.rolling_ols(market, returns, window, min_obs=100)
beta, interval = fits.params[..., 1], fits.conf_int()[..., 1, :]
print(f"{fits.ok.sum():,} of {fits.ok.size:,} windows have a beta.")
print(f"Stock 0 on the last day: {beta[0, -1]:.2f} ± {fits.stderr[0, -1, 1]:.2f} (true {true_beta[0, -1]:.2f})")

figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
ax.fill_between(day, *interval[0].T, alpha=0.25, label="95% interval")
ax.plot(day, beta[0], label=f"last {window} days")
ax.plot(day, true_beta[0], "k--", label="true")
ax.set(xlabel="trading day", ylabel="beta", title="Stock 0")
ax.legend()

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
