"""Models that mix their points, read tables, are complex or solve an ODE, written as their users write them."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import cumulative_trapezoid, odeint
from scipy.interpolate import CubicSpline
from scipy.optimize import curve_fit
from scipy.special import voigt_profile

from .nonlinear import REAL, against_loop, ours
from .table import Rival, Workload

DISTINCT = 500  # noiseless curves, since most of these models take one at a time


def simulate(model, x, centre, noise, fits):
    rng = np.random.default_rng(0)
    truth = centre * (1 + rng.uniform(-0.1, 0.1, (DISTINCT, len(centre))))
    which = np.arange(fits) % DISTINCT
    mean = np.array([model(x, *params) for params in truth])[which]
    y = mean + noise * rng.standard_normal(mean.shape) if noise else rng.poisson(mean).astype(float)
    return SimpleNamespace(model=model, x=x, y=y, p0=truth[which] * (1 + rng.uniform(-0.15, 0.15, truth[which].shape)))


def simulated(name, model, x, centre, noise, must, fits=20_000, sample=200):
    return against_loop(name, partial(simulate, model, x, centre, noise, fits), must, fits, sample)


BINS = np.arange(256) * 0.048
RESPONSE = np.exp(-(((BINS - 0.8) / 0.15) ** 2))[:40]
RESPONSE /= RESPONSE.sum()


def reconvolved(t, a1, tau1, a2, tau2, background):
    return np.convolve(a1 * np.exp(-t / tau1) + a2 * np.exp(-t / tau2), RESPONSE)[: len(t)] + background


def by_flimlib(data, fits=500):
    flimlib = pytest.importorskip("flimlib")
    counts, start = data.y[:fits].astype(np.float32), np.roll(data.p0[:fits], 1, axis=1).astype(np.float32)
    extras = dict.fromkeys(("compute_fitted", "compute_residuals", "compute_alpha", "compute_erraxes"), False)
    found = flimlib.GCI_marquardt_fitting_engine(BINS[1], counts, start, instr=RESPONSE.astype(np.float32), **extras)
    return np.roll(found.param, -1, axis=1)


def tofts(x, ktrans, ve, vp):
    minutes, artery = x
    residue = np.exp(-ktrans / ve * minutes)
    tissue = np.convolve(artery, residue)[: len(minutes)] - 0.5 * (artery + artery[0] * residue)
    return vp * artery + ktrans * (minutes[1] - minutes[0]) * tissue


def delayed_tofts(x, ktrans, ve, vp, delay):
    return tofts((x[0], np.interp(x[0] - delay, *x)), ktrans, ve, vp)


def phantom(model, start, copies=200):
    if not (REAL / "dce.csv").exists():
        pytest.skip("set FASTREG_REAL_DIR to the folder of dce.csv")
    table = pd.read_csv(REAL / "dce.csv")
    seconds, artery, tissue = (
        np.tile(table[name].to_numpy().reshape(table.voxel.nunique(), -1), (copies, 1))
        for name in ("seconds", "artery", "tissue")
    )
    return SimpleNamespace(model=model, x=(seconds[0] / 60, artery), y=tissue, p0=start)


def phantom_loop(data, fits=60):
    minutes, arteries = data.x
    return [curve_fit(data.model, (minutes, arteries[i]), data.y[i], data.p0)[0] for i in range(fits)]


def on_phantom(name, model, start):
    rival = Rival(phantom_loop, 15, 60 / 3000)
    return Workload(name, partial(phantom, model, start), ours, {"curve_fit loop": rival}, 5e-3, 1e-3)


TIMES = np.linspace(0, 10, 64)
INPUT = TIMES * np.exp(-TIMES / 1.5)
TEMPLATE = CubicSpline(np.linspace(-10, 20, 200), np.exp(-((np.linspace(-10, 20, 200) - 4) ** 2) / 3))
OMEGA = 2 * np.pi * np.geomspace(0.1, 1e4, 50)


def blurred(t, a, tau, c):
    return np.convolve(a * np.exp(-t / tau), [0.1, 0.2, 0.4, 0.2, 0.1], mode="same") + c


def patlak(t, rate, volume, delay):
    shifted = np.interp(t - delay, TIMES, INPUT)
    return rate * cumulative_trapezoid(shifted, t, initial=0) + volume * shifted


def voigt(x, area, centre, sigma, gamma, c):
    return area * voigt_profile(x - centre, sigma, gamma) + c


def template(x, a, shift, c):
    return a * TEMPLATE(x - shift) + c


def randles(omega, series, transfer, capacitance, warburg):
    z = series + 1 / (1j * omega * capacitance + 1 / (transfer + warburg * (1 - 1j) / np.sqrt(omega)))
    return np.concatenate([z.real, z.imag])


def with_math(x, area, centre, width, c):
    if width <= 0:
        return np.full_like(x, c)
    return area / (math.sqrt(2 * math.pi) * max(width, 1e-9)) * np.exp(-0.5 * ((x - centre) / width) ** 2) + c


def line_shape(fits=20_000):
    shapes = pytest.importorskip("lmfit.lineshapes")
    return simulate(shapes.pvoigt, TIMES, [100, 5, 1, 0.5], 0.5, fits)


def absorption(t, ka, ke, dose):
    return odeint(lambda y, t: [-ka * y[0], ka * y[0] - ke * y[1]], [dose, 0], t, rtol=1e-8)[:, 1]


LIFETIMES = Workload(
    "20,000 decays of 256 bins through an instrument response, Poisson",
    partial(simulate, reconvolved, BINS, [600, 0.5, 300, 2.5, 2], 0, 20_000),
    partial(ours, loss="poisson"),
    {"flimlib": Rival(by_flimlib, 10, 500 / 20_000, compared=False)},
)
WORKLOADS = [
    LIFETIMES,
    on_phantom("extended Tofts on the phantom", tofts, [0.1, 0.2, 0.02]),
    on_phantom("extended Tofts with a delay", delayed_tofts, [0.1, 0.2, 0.02, 0.01]),
    simulated("a short convolution", blurred, TIMES, [100, 2, 10], 1, 30),
    simulated("the integral of an interpolated input", patlak, TIMES, [2, 5, 0.7], 0.01, 30),
    simulated("a Voigt peak of 128 points", voigt, np.linspace(0, 10, 128), [100, 5, 0.6, 0.4, 3], 0.3, 30),
    simulated("a Randles impedance at 50 frequencies", randles, OMEGA, [20, 100, 2e-5, 50], 0.5, 50),
    simulated("a shifted spline of 64 points", template, TIMES, [100, 1, 10], 2, 50),
    against_loop("lmfit's pseudo-Voigt", line_shape, 100, 20_000, 200),
    simulated("a peak written with if and math", with_math, TIMES, [100, 5, 1, 10], 1, 100),
    simulated("a two-state ODE at 16 times", absorption, np.linspace(0, 12, 16), [1.5, 0.2, 10], 0.1, 100, sample=30),
]
