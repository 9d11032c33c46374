"""Two lifetimes for all of a dim, simulated image, fitted through its instrument response."""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np

import fastreg as fr

t = np.arange(96) * 0.125  # ns
response = np.exp(-(((t[:12] - 0.6) / 0.2) ** 2))
response /= response.sum()


def reconvolved(t, fast, tau1, slow, tau2, background):
    return np.convolve(fast * np.exp(-t / tau1) + slow * np.exp(-t / tau2), response)[: len(t)] + background


def fast_fraction(fast, slow):
    return fast / (fast + slow)


# A round cell in which the short-lived share rises from left to right, with a nucleus. A pixel has some 500 photons.
row, column = np.mgrid[-1:1:64j, -1:1:64j]
truth = np.where(np.hypot(row + 0.2, column + 0.3) < 0.25, 0.85, 0.5 + 0.25 * column)
pure = np.array([reconvolved(t, 40, 0.5, 0, 1, 0), reconvolved(t, 0, 1, 40, 2.5, 0)])
stack = np.random.default_rng(0).poisson(np.dstack([truth, 1 - truth]) @ pure + 0.3).astype(float)
stack[np.hypot(row, column) > 0.95] = np.nan  # these are skipped, with the status TOO_FEW_POINTS

start = {"fast": 15, "tau1": 0.3, "slow": 15, "tau2": 2, "background": 0.5}
with warnings.catch_warnings(action="ignore", category=fr.FitWarning):  # they are counted below
    joint = fr.fit(reconvolved, t, stack, start, loss="poisson", shared=["tau1", "tau2"])
    apart = fr.fit(reconvolved, t, stack, start, loss="poisson")
for name, true in {"tau1": 0.5, "tau2": 2.5}.items():
    position = joint.names.index(name)
    print(f"{name}: {joint[name][32, 32]:.3f} ± {joint.stderr[32, 32, position]:.3f} ns (true {true})")
print(f"Fits that are OK: {joint.ok.sum():,} with shared lifetimes, {apart.ok.sum():,} pixel by pixel")

figure, axes = plt.subplots(1, 3, figsize=(11, 3.6), layout="constrained")
axes[0].imshow(np.where(joint.ok, truth, np.nan), vmin=0, vmax=1)
axes[0].set_title("simulated truth")
for ax, (name, fits) in zip(axes[1:], {"pixel by pixel": apart, "shared lifetimes": joint}.items(), strict=True):
    fraction = fits.derive(fast_fraction).value
    image = ax.imshow(fraction, vmin=0, vmax=1)
    ax.set_title(f"{name}: median error {np.nanmedian(np.abs(fraction - truth)):.3f}")
for ax in axes:
    ax.set_axis_off()
figure.colorbar(image, ax=axes, label="short-lived fraction")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
