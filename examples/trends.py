"""Where a simulated cube of monthly temperatures has a trend, allowing for noise that persists from month to month."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import false_discovery_control

import fastreg as fr

# One patch warms, one cools, and elsewhere there is no trend at all.
dates = pd.date_range("1975-01-01", "2024-12-01", freq="MS")
latitude, longitude = np.linspace(30, 70, 41), np.linspace(-20, 40, 61)
east, north = np.meshgrid(longitude, latitude)
warming, cooling = 1 - (np.hypot(east - 22, north - 56) / 13) ** 2, 1 - (np.hypot(east + 8, north - 40) / 8) ** 2
truth = 0.04 * warming.clip(0) - 0.03 * cooling.clip(0)  # °C a year
noise = lfilter([1], [1, -0.6], np.random.default_rng(0).normal(0, 0.6, (len(dates), *truth.shape)), axis=0)
years = np.arange(len(dates))[:, None, None] / 12
cube = xr.DataArray(truth * years + noise, coords={"time": dates, "latitude": latitude, "longitude": longitude})

fits = {
    "Classical errors": fr.ols(cube["time"], cube, axis="time", time_unit="year"),
    "Newey-West errors": fr.ols(cube["time"], cube, axis="time", time_unit="year", cov="HAC", lags=18),
}

figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for ax, (name, trend) in zip(axes, fits.items(), strict=True):
    found = false_discovery_control(trend.pvalues[..., 1], axis=None).reshape(truth.shape) <= 0.05
    print(f"{name}: {found.sum()} cells have a significant trend, {np.mean(truth[found] == 0):.0%} of them falsely")
    trend.plot("map", name="time", fdr=0.05, ax=ax)  # masks the same cells
    ax.collections[0].colorbar.set_label("trend (°C a year)")
    ax.contour(longitude, latitude, truth != 0, [0.5], colors="k", linewidths=0.8)
    ax.set_title(name, loc="left")
    ax.set(xlabel="longitude (°E)", ylabel="latitude (°N)")

if len(sys.argv) > 1:
    figure.savefig(sys.argv[1])
else:
    plt.show()
