"""Fifteen problems of Moré, Garbow and Hillstrom (ACM TOMS 7, 1981), written as curve fits.

Three of them take their data from NIST's copies.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import cos, exp, log, sin

from references.curves import nist_problems

START_FACTORS = 1, 10, 100


class Problem(NamedTuple):
    function: Callable
    x: np.ndarray
    y: np.ndarray
    start: list[float]
    min_rss: float


BARD = [0.14, 0.18, 0.22, 0.25, 0.29, 0.32, 0.35, 0.39, 0.37, 0.58, 0.73, 0.96, 1.34, 2.10, 4.39]
HALF_GAUSSIAN = [0.0009, 0.0044, 0.0175, 0.0540, 0.1295, 0.2420, 0.3521, 0.3989]
OSBORNE_2 = [
    1.366, 1.191, 1.112, 1.013, 0.991, 0.885, 0.831, 0.847, 0.786, 0.725, 0.746, 0.679, 0.608, 0.655, 0.616, 0.606,
    0.602, 0.626, 0.651, 0.724, 0.649, 0.649, 0.694, 0.644, 0.624, 0.661, 0.612, 0.558, 0.533, 0.495, 0.500, 0.423,
    0.395, 0.375, 0.372, 0.391, 0.396, 0.405, 0.428, 0.429, 0.523, 0.562, 0.607, 0.653, 0.672, 0.708, 0.633, 0.668,
    0.645, 0.632, 0.591, 0.559, 0.597, 0.625, 0.739, 0.710, 0.729, 0.720, 0.636, 0.581, 0.428, 0.292, 0.162, 0.098,
    0.054,
]  # fmt: skip


def evaluate_freudenstein_roth(i, a, b):
    return np.where(i == 1, a + ((5 - b) * b - 2) * b, a + ((b + 1) * b - 14) * b)


def evaluate_osborne_2(t, a1, a2, a3, a4, k1, k2, k3, k4, c2, c3, c4):
    peaks = (a2, k2, c2), (a3, k3, c3), (a4, k4, c4)
    return a1 * exp(-k1 * t) + sum(height * exp(-rate * (t - center) ** 2) for height, rate, center in peaks)


def evaluate_watson(i, *p):
    t = i / 29
    derivative = sum(j * p[j] * t ** (j - 1) for j in range(1, len(p)))
    residual = derivative - sum(value * t**j for j, value in enumerate(p)) ** 2 - 1
    return np.where(i == 30, p[0], np.where(i == 31, p[1] - p[0] ** 2 - 1, residual))


def make_problems():
    def count_to(last):
        return np.arange(1.0, last + 1)

    t13, t20, t99 = count_to(13) / 10, count_to(20) / 5, count_to(99) / 100
    nist = {name: Problem(f, x, y, case["starts"][1], case["rss"]) for name, f, x, y, case in nist_problems()}
    # fmt: off
    return {
        "Freudenstein and Roth": Problem(evaluate_freudenstein_roth, count_to(2), np.r_[13.0, 29], [0.5, -2], 48.9843),
        "Powell badly scaled": Problem(lambda i, a, b: np.where(i == 1, 1e4 * a * b, exp(-a) + exp(-b)),
                                       count_to(2), np.r_[1, 1.0001], [0, 1], 0),
        "Beale": Problem(lambda i, a, b: a * (1 - b**i), count_to(3), np.r_[1.5, 2.25, 2.625], [1, 1], 0),
        "Jennrich and Sampson": Problem(lambda i, a, b: exp(i * a) + exp(i * b),
                                        count_to(10), 2 + 2 * count_to(10), [0.3, 0.4], 124.362),
        "Bard": Problem(lambda u, a, b, c: a + u / (b * (16 - u) + c * np.minimum(u, 16 - u)),
                        count_to(15), np.array(BARD), [1, 1, 1], 8.21487e-3),
        "Gaussian": Problem(lambda t, a, b, c: a * exp(-b * (t - c) ** 2 / 2), (8 - count_to(15)) / 2,
                            np.r_[HALF_GAUSSIAN, HALF_GAUSSIAN[-2::-1]], [0.4, 1, 0], 1.12793e-8),
        "Meyer": nist["MGH10"],
        "Gulf": Problem(lambda y, a, b, c: exp(-abs(y - b) ** c / a),
                        25 + (-50 * log(t99)) ** (2 / 3), t99, [5, 2.5, 0.15], 0),
        "Box": Problem(lambda t, a, b, c: exp(-t * a) - exp(-t * b) - c * (exp(-t) - exp(-10 * t)),
                       count_to(10) / 10, np.zeros(10), [0, 10, 20], 0),
        "Kowalik and Osborne": nist["MGH09"],
        "Brown and Dennis": Problem(lambda t, a, b, c, d: (a + t * b - exp(t)) ** 2 + (c + d * sin(t) - cos(t)) ** 2,
                                    t20, np.zeros(20), [25, 5, -5, -1], 85822.2),
        "Osborne 1": nist["MGH17"],
        "Biggs EXP6": Problem(lambda t, k1, k2, a1, a2, k3, a3: a1 * exp(-t * k1) - a2 * exp(-t * k2)
                              + a3 * exp(-t * k3),
                              t13, exp(-t13) - 5 * exp(-10 * t13) + 3 * exp(-4 * t13), [1, 2, 1, 1, 1, 1], 0),
        "Osborne 2": Problem(evaluate_osborne_2, np.arange(65) / 10, np.array(OSBORNE_2),
                             [1.3, 0.65, 0.65, 0.7, 0.6, 3, 5, 7, 2, 4.5, 5.5], 4.01377e-2),
        "Watson": Problem(evaluate_watson, count_to(31), np.zeros(31), [0] * 6, 2.28767e-3),
    }
    # fmt: on


def scale_start(start, factor):
    """As in MINPACK's test driver, a start of zeros is scaled as if it were ones."""
    return factor * np.array(start, float) if any(start) or factor == 1 else np.full(len(start), float(factor))


def is_solved(problem, rss):
    return bool(rss <= problem.min_rss * (1 + 1e-4) + 1e-12)
