"""Models as their fields write them, with plausible parameter values and bounds, for the solver audit."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from scipy.special import erf, erfc, voigt_profile

INF = np.inf


class Parameter(NamedTuple):
    """A scale parameter varies by a factor. A location parameter has a `width` and varies by a shift."""

    value: float
    lower: float
    upper: float
    width: float | None = None
    may_start_at_zero: bool = False


class FieldModel(NamedTuple):
    function: Callable
    x: np.ndarray
    noise: float
    parameters: tuple[Parameter, ...]


def make_scale(value, lower, upper):
    return Parameter(value, lower, upper)


def make_amplitude(value, upper, lower=0):
    return Parameter(value, lower, upper, may_start_at_zero=True)


def make_location(value, width, lower, upper):
    return Parameter(value, lower, upper, width, may_start_at_zero=abs(value) <= width)


S, A, L = make_scale, make_amplitude, make_location
MODELS: dict[str, FieldModel] = {}


def add_model(name, x, noise, function, *parameters):
    MODELS[name] = FieldModel(function, np.asarray(x, float), noise, parameters)


def evaluate_gaussian(x, height, center, sigma):
    return height * exp(-((x - center) ** 2) / (2 * sigma**2))


def evaluate_lorentzian(x, height, center, fwhm):
    return height * (fwhm**2 / 4) / (fwhm**2 / 4 + (x - center) ** 2)


def evaluate_rotated_gaussian(grid, height, x0, y0, sigma1, sigma2, angle, offset):
    dx, dy = grid[0] - x0, grid[1] - y0
    u, v = dx * cos(angle) + dy * sin(angle), dy * cos(angle) - dx * sin(angle)
    return height * exp(-(u**2) / (2 * sigma1**2) - v**2 / (2 * sigma2**2)) + offset


def evaluate_cest(x, a0, w0, c0, a1, w1, c1, a2, w2, c2, a3, w3, c3, a4, w4, c4):
    pools = (a0, c0, w0), (a1, c1, w1), (a2, c2, w2), (a3, c3, w3), (a4, c4, w4)
    return 1 - sum(evaluate_lorentzian(x, *pool) for pool in pools)


def evaluate_spgr(angle, m0, t1):
    return m0 * sin(angle) * (1 - exp(-5 / t1)) / (1 - exp(-5 / t1) * cos(angle))


def evaluate_modified_gaussian(x, area, center, sigma, rate):
    argument = (center + rate * sigma**2 - x) / (sqrt(2) * sigma)
    return area * rate / 2 * exp(rate * (center - x + rate * sigma**2 / 2)) * erfc(argument)


def evaluate_season(day, base, height, spring, rate1, autumn, rate2):
    return base + height * (1 / (1 + exp(-rate1 * (day - spring))) - 1 / (1 + exp(-rate2 * (day - autumn))))


def evaluate_hyperbola(x, slope1, slope2, x0, y0, width):
    return y0 + (slope2 - slope1) / 2 * (x - x0) + (slope1 + slope2) / 2 * sqrt((x - x0) ** 2 + width**2 / 4)


TIME, ENERGY, DOSE = np.linspace(0, 10, 60), np.linspace(-10, 10, 121), np.geomspace(1e-3, 100, 11)
B_VALUES = [0, 1, 2, 5, 10, 20, 30, 50, 75, 100, 150, 250, 350, 400, 550, 700, 850, 1000]
PIXELS = np.indices((13, 13)).reshape(2, -1)

# fmt: off
add_model("exponential decay", TIME, 1, lambda t, a, tau, c: a * exp(-t / tau) + c,
          A(100, 1000), S(2, 0, 50), A(5, 100))
add_model("biexponential", TIME, 0.3, lambda t, a1, tau1, a2, tau2: a1 * exp(-t / tau1) + a2 * exp(-t / tau2),
          A(60, 500), S(0.6, 0, 50), A(40, 500), S(4, 0, 50))
add_model("triexponential", np.geomspace(0.01, 60, 80), 0.1,
          lambda t, a1, k1, a2, k2, a3, k3: a1 * exp(-k1 * t) + a2 * exp(-k2 * t) + a3 * exp(-k3 * t),
          A(30, 200), S(8, 0, 100), A(40, 200), S(0.8, 0, 100), A(30, 200), S(0.08, 0, 100))
add_model("stretched exponential", TIME[1:], 0.01, lambda t, a, tau, beta: a * exp(-((t / tau) ** beta)),
          A(1, 5), S(2, 0, 50), S(0.6, 0, 2))
add_model("Gaussian", ENERGY, 0.3, lambda x, a, center, sigma, c: evaluate_gaussian(x, a, center, sigma) + c,
          A(10, 100), L(1, 1.5, -10, 10), S(1.2, 0, 10), A(2, 20))
add_model("Gaussian in nm", np.linspace(400, 700, 100), 10,
          lambda x, a, center, sigma, c: evaluate_gaussian(x, a, center, sigma) + c,
          A(800, 5000), L(560, 20, 400, 700), S(15, 0, 200), A(100, 1000))
add_model("Lorentzian", ENERGY, 0.3, lambda x, a, center, fwhm, c: evaluate_lorentzian(x, a, center, fwhm) + c,
          A(10, 100), L(1, 1.5, -10, 10), S(2, 0, 20), A(2, 20))
add_model("Voigt", ENERGY, 0.3,
          lambda x, area, center, w1, w2, c: area * voigt_profile(x - center, w1, w2) + c,
          A(100, 1000), L(0.5, 0.8, -10, 10), S(0.6, 0, 10), S(0.4, 0, 10), A(5, 50))
add_model("pseudo-Voigt", ENERGY, 0.1,
          lambda x, a, center, fwhm, eta, c: eta * evaluate_lorentzian(x, a, center, fwhm)
          + (1 - eta) * evaluate_gaussian(x, a, center, fwhm / 2.3548) + c,
          A(10, 100), L(0.5, 1, -10, 10), S(2, 0, 20), A(0.5, 1), A(1, 10))
add_model("two Gaussians", ENERGY, 0.1,
          lambda x, a1, c1, s1, a2, c2, s2: evaluate_gaussian(x, a1, c1, s1) + evaluate_gaussian(x, a2, c2, s2),
          A(10, 100), L(-2, 1, -10, 10), S(1, 0, 10), A(6, 100), L(2.5, 1, -10, 10), S(1.4, 0, 10))
add_model("narrow and broad line", ENERGY, 0.1,
          lambda x, center, a1, s1, a2, s2: evaluate_gaussian(x, a1, center, s1) + evaluate_gaussian(x, a2, center, s2),
          L(0.3, 0.6, -10, 10), A(10, 100), S(0.6, 0, 20), A(3, 100), S(3, 0, 20))
add_model("Voigt doublet", np.linspace(82, 94, 121), 200,
          lambda x, area, center, w1, w2, c: area * (voigt_profile(x - center, w1, w2)
                                                      + 0.75 * voigt_profile(x - center + 3.67, w1, w2)) + c,
          A(1e5, 1e6), L(90, 0.4, 88, 92), S(0.25, 0, 5), S(0.2, 0, 5), A(3000, 3e4))
add_model("modified Gaussian", np.linspace(0, 20, 100), 0.05, evaluate_modified_gaussian,
          A(20, 200), L(6, 1, 0, 20), S(0.7, 0, 5), S(0.6, 0, 5))
add_model("Fano", ENERGY, 0.05,
          lambda x, a, q, center, w, c: a * (q + (x - center) / w) ** 2 / (1 + ((x - center) / w) ** 2) + c,
          A(1, 20), S(2, -10, 10), L(0.5, 1, -10, 10), S(1, 0, 10), A(1, 10))
add_model("round spot", PIXELS, 2,
          lambda g, a, x0, y0, s, c: a * exp(-((g[0] - x0) ** 2 + (g[1] - y0) ** 2) / (2 * s**2)) + c,
          A(100, 1000), L(6, 1.5, 0, 12), L(6, 1.5, 0, 12), S(1.5, 0, 10), A(10, 100))
add_model("rotated Gaussian", PIXELS, 0.1, evaluate_rotated_gaussian, A(10, 100), L(6, 1, 0, 12), L(6, 1, 0, 12),
          S(2.8, 0, 10), S(1.3, 0, 10), L(0.5, 0.6, -pi, pi), A(1, 10))
add_model("Moffat", np.linspace(0, 10, 50), 0.5, lambda r, a, alpha, beta, c: a * (1 + (r / alpha) ** 2) ** -beta + c,
          A(100, 1000), S(2, 0, 20), S(2.5, 0, 20), A(3, 50))
add_model("Sersic", np.linspace(0.5, 20, 40), 0.3,
          lambda r, a, re, n: a * exp(-(2 * n - 1 / 3) * ((r / re) ** (1 / n) - 1)),
          A(10, 200), S(6, 0.1, 50), S(2, 0.3, 8))
add_model("IVIM", B_VALUES, 0.02, lambda b, d, f, d_star, s0: s0 * (f * exp(-b * d_star) + (1 - f) * exp(-b * d)),
          S(0.0012, 0, 0.005), A(0.15, 0.7), S(0.04, 0.005, 0.2), S(1, 0.7, 1.3))
add_model("kurtosis", np.linspace(0, 2500, 11), 10, lambda b, s0, d, k: s0 * exp(-b * d + b**2 * d**2 * k / 6),
          A(1000, 5000), S(1e-3, 0, 3e-3), A(0.8, 3))
add_model("five-pool CEST", np.r_[-50, -30, -20, -10, np.linspace(-6, 6, 49), 10, 20, 30, 50], 0.002, evaluate_cest,
          S(0.75, 0.02, 1), S(1.6, 0.3, 10), L(0, 0.2, -1, 1), A(0.03, 0.2), S(1, 0.4, 3), L(3.5, 0.2, 3, 4),
          A(0.05, 0.4), S(3, 1, 5), L(-3.5, 0.3, -4.5, -2), A(0.1, 1), S(25, 10, 100), L(-2, 0.5, -4, 4),
          A(0.025, 0.2), S(1.3, 1, 3.5), L(2, 0.2, 1, 2.5))
add_model("variable flip angle", np.radians([2, 5, 10, 15, 20, 30]), 0.3, evaluate_spgr,
          A(1000, 1e4), S(1000, 0, 5000))
add_model("inversion recovery", [50, 100, 200, 400, 800, 1600, 3200], 5, lambda t, a, b, t1: a - b * exp(-t / t1),
          A(500, 5000), A(950, 1e4), S(900, 0, 5000))
add_model("gamma variate", np.linspace(1, 60, 60), 0.5,
          lambda t, a, peak, n: a * (t / peak) ** n * exp(n * (1 - t / peak)),
          A(30, 300), S(12, 0, 60), S(3, 0, 20))
add_model("four-parameter logistic", DOSE, 3, lambda x, low, high, ec50, n: low + (high - low) / (1 + (ec50 / x) ** n),
          A(8, 50, -20), A(100, 200), S(0.4, 0, 100), S(1.2, 0, 10))
add_model("logistic in log dose", np.linspace(-10, -4, 13), 3,
          lambda x, low, high, log_ec50, n: low + (high - low) / (1 + 10 ** ((log_ec50 - x) * n)),
          A(8, 50, -20), A(100, 200), L(-7, 1.5, -12, -2), S(1.1, 0, 10))
add_model("five-parameter logistic", DOSE.repeat(2), 0.01,
          lambda x, a, d, c, b, g: d + (a - d) / (1 + (x / c) ** b) ** g,
          A(0.1, 1), A(3, 10), S(0.5, 0, 100), S(1.2, 0, 10), S(0.7, 0, 10))
add_model("Michaelis-Menten", np.geomspace(0.5, 200, 9), 2, lambda s, vmax, km: vmax * s / (km + s),
          A(120, 1000), S(15, 0, 500))
add_model("substrate inhibition", np.geomspace(0.5, 500, 14), 1,
          lambda s, vmax, k1, k2: vmax * s / (k1 + s + s**2 / k2),
          A(120, 1000), S(10, 0, 1000), S(120, 0, 1000))
add_model("two-site binding", np.geomspace(0.01, 1000, 24), 0.5,
          lambda x, b1, k1, b2, k2: b1 * x / (k1 + x) + b2 * x / (k2 + x),
          A(40, 300), S(0.3, 0, 1000), A(60, 300), S(40, 0, 1000))
add_model("oral dose", [0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24], 0.2,
          lambda t, k1, k2, volume: 300 * k1 / (volume * (k1 - k2)) * (exp(-k2 * t) - exp(-k1 * t)),
          S(1.5, 0, 20), S(0.09, 0, 5), S(32, 0, 300))
add_model("logistic growth", np.linspace(0, 24, 49), 0.02, lambda t, k, n0, r: k / (1 + (k / n0 - 1) * exp(-r * t)),
          S(1.2, 0, 5), S(0.02, 0, 1), S(0.5, 0, 5))
add_model("Gompertz growth", np.linspace(0, 48, 49), 0.05,
          lambda t, a, mu, lag: a * exp(-exp(mu * np.e / a * (lag - t) + 1)),
          S(5, 0, 20), S(0.4, 0, 5), S(8, 0, 48))
add_model("von Bertalanffy", np.arange(1, 16).repeat(2), 2, lambda t, size, k, t0: size * (1 - exp(-k * (t - t0))),
          A(80, 300), S(0.25, 0, 3), L(-0.5, 0.6, -5, 5))
add_model("melting curve", np.linspace(37, 67, 11), 0.03,
          lambda t, low, tm, w: low + (1 - low) / (1 + exp((t - tm) / w)),
          A(0.1, 0.5), L(52, 6, 30, 80), S(2, 0, 20))
add_model("vegetation season", np.arange(1, 366, 8), 0.02, evaluate_season,
          A(0.2, 1), A(0.55, 1), L(120, 25, 1, 200), S(0.1, 0, 1), L(280, 25, 200, 365), S(0.06, 0, 1))
add_model("van Genuchten", np.geomspace(1, 15000, 15), 0.005,
          lambda h, dry, wet, alpha, n: dry + (wet - dry) / (1 + (alpha * h) ** n) ** (1 - 1 / n),
          A(0.07, 0.3), S(0.43, 0.2, 0.8), S(0.03, 0, 1), S(1.8, 1, 10))
add_model("Herschel-Bulkley", np.geomspace(0.1, 500, 25), 0.5, lambda rate, stress, k, n: stress + k * rate**n,
          A(10, 100), A(3, 100), S(0.5, 0, 2))
add_model("Arrhenius", np.linspace(300, 380, 12), 0.05, lambda t, log_a, energy: exp(log_a - energy / (8.314 * t)),
          L(18, 1, 0, 50), L(5e4, 3000, 0, 2e5))
add_model("correlation spectroscopy", np.geomspace(1e-3, 1e3, 80), 0.002,
          lambda t, n, tau1, f, tau2: (1 + f / (1 - f) * exp(-t / tau2))
          / (n * (1 + t / tau1) * sqrt(1 + t / (25 * tau1))),
          S(5, 0, 100), S(0.5, 0, 100), A(0.2, 0.9), S(0.01, 0, 1))
add_model("Nelson-Siegel", [0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30], 0.02,
          lambda t, b0, b1, b2, tau: b0 + (b1 + b2) * (1 - exp(-t / tau)) * tau / t - b2 * exp(-t / tau),
          A(4.5, 15), A(-2.5, 15, -15), A(3, 30, -30), S(2, 0, 30))
add_model("Gaussian-damped cosine", np.linspace(0, 10, 100), 0.03,
          lambda t, a, sigma, w, phase: a * exp(-((sigma * t) ** 2)) * cos(w * t + phase),
          S(1, 0, 5), A(0.2, 5), L(3, 0.25, 0, 10), L(0.3, 0.5, -pi, pi))
add_model("edge", ENERGY, 0.5, lambda x, a, center, w, c: a / 2 * (1 + erf((x - center) / w)) + c,
          A(20, 200), L(1, 3, -10, 10), S(1.5, 0, 20), A(5, 50))
add_model("hyperbola", [-32, -24, -16, -8, -4, 0, 4, 8, 16, 32], 0.2, evaluate_hyperbola,
          S(-2, -5, 0), S(0.5, 0, 3), L(-1, 2, -6, 6), L(-5, 2, -10, 0), S(8, 0, 20))
add_model("Lennard-Jones", np.linspace(3.2, 8, 30), 0.005,
          lambda r, depth, s: 4 * depth * ((s / r) ** 12 - (s / r) ** 6),
          S(0.24, 0, 5), L(3.4, 0.3, 0, 10))
add_model("power law", np.geomspace(1, 100, 20), 1, lambda x, a, n, c: a * x**n + c,
          A(3, 100), S(0.75, 0, 5), A(5, 100))
# fmt: on
