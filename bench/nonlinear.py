"""Nonlinear workloads. True parameters vary by 10%, and starts are up to 15% off."""

import contextlib
import os
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import curve_fit
from scipy.special import erf

import fastreg as fr

from .table import Rival, Workload

FITS = 100_000
REAL = Path(os.environ.get("FASTREG_REAL_DIR", Path(__file__).parents[2] / "shared/reference/real"))


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def gaussian(x, a, centre, width, c):
    return a * np.exp(-((x - centre) ** 2) / (2 * width**2)) + c


def spot(xy, a, x0, y0, width, c):
    return a * np.exp(-((xy[0] - x0) ** 2 + (xy[1] - y0) ** 2) / (2 * width**2)) + c


def hill(x, top, half, slope):
    return top * x**slope / (half**slope + x**slope)


def logarithm(x, a, b, c):
    return a * np.log(x + b) + c


def wave(x, a, rate, frequency, phase):
    return a * np.exp(-rate * x) * np.sin(frequency * x + phase)


def edge(x, a, centre, width, c):
    return a * erf((x - centre) / width) + c


def peaks(x, *p):
    return sum(p[i] * np.exp(-(((x - p[i + 1]) / p[i + 2]) ** 2)) for i in range(0, len(p), 3))


def opaque_decay(x, a, b, c):
    return decay(x, a, b.view(), c)  # which a stand-in cannot give


CURVES = {  # model, x, parameters, noise
    "decay": (decay, np.linspace(0, 4, 32), [100, 1, 10], 2),
    "Gaussian": (gaussian, np.arange(64.0), [100, 32, 6, 10], 3),
    "2-D Gaussian": (spot, tuple(np.indices((5, 5), float).reshape(2, -1)), [500, 2, 2, 1, 10], 7),
    "Hill": (hill, np.r_[0, np.geomspace(0.01, 100, 23)], [100, 1, 1.5], 2),
    "logarithm": (logarithm, np.linspace(0, 20, 32), [30, 1, 10], 1),
    "damped wave": (wave, np.linspace(0, 4, 48), [10, 0.5, 3, 1], 0.2),
    "erf edge": (edge, np.linspace(0, 10, 32), [50, 5, 2, 60], 1),
}


def simulate(model, x, centre, noise, fits=FITS, wobble=1.0):
    rng = np.random.default_rng(0)
    truth = centre * (1 + wobble * rng.uniform(-0.1, 0.1, (fits, len(centre))))
    mean = model(x, *truth.T[:, :, None])
    y = mean + noise * rng.standard_normal(mean.shape) if noise else rng.poisson(mean).astype(float)
    return SimpleNamespace(model=model, x=x, y=y, p0=truth * (1 + wobble * rng.uniform(-0.15, 0.15, truth.shape)))


def untidy():
    """2% of the curves are pure noise, and 5% of the points are NaN."""
    data, rng = simulate(*CURVES["decay"]), np.random.default_rng(1)
    data.clean = data.y.copy()
    hopeless = rng.random(FITS) < 0.02
    data.y[hopeless] = 10 + 2 * rng.standard_normal((hopeless.sum(), 32))
    data.y[rng.random(data.y.shape) < 0.05] = np.nan
    return data


def ours(data, threads=1, **options):
    return fr.fit(data.model, data.x, data.y, data.p0, threads=threads, **options).params


def loop(data, fits=500):
    return [curve_fit(data.model, data.x, y, p0)[0] for y, p0 in zip(data.y[:fits], data.p0, strict=False)]


def against_loop(name, make, must, fits=FITS, sample=500, run=ours):
    return Workload(
        name, make, run, {"curve_fit loop": Rival(partial(loop, fits=sample), must, sample / fits)}, 2e-4, 2e-4
    )


def one_fit(name, n, must):
    def make():
        return simulate(decay, np.linspace(0, 4, n), [100, 1, 10], 2, fits=1)

    rival = Rival(lambda d: curve_fit(d.model, d.x, d.y[0], d.p0[0])[0], must)
    return Workload(
        name, make, lambda d: fr.fit(d.model, d.x, d.y[0], d.p0[0], threads=1).params, {"curve_fit": rival}, 1e-5
    )


def time_first():
    data = simulate(*CURVES["decay"])
    data.stack = np.ascontiguousarray(data.y.T.reshape(32, 250, 400) + 20, np.uint16)
    data.y = data.stack.reshape(32, -1).T
    return data


def untraceable():
    data = simulate(*CURVES["decay"], fits=500)
    data.model = opaque_decay
    return data


def logistic(x, bottom, top, ec50, slope):
    return bottom + (top - bottom) / (1 + (x / ec50) ** slope)


def lorentzian(x, a, centre, width, c):
    return a / (1 + ((x - centre) / width) ** 2) + c


def screen():
    if not (REAL / "screen.csv").exists():
        pytest.skip("set FASTREG_REAL_DIR to a folder with screen.csv")
    doses, *rows = np.genfromtxt(REAL / "screen.csv", delimiter=",")
    complete = [row for row in rows if not np.isnan(row).any()]
    return SimpleNamespace(model=logistic, x=doses, y=np.tile(complete, (4, 1)), p0=[0, 1, 1, 1])


def background(model):
    y = 10 + np.random.default_rng(0).standard_normal((5000, 32))
    return SimpleNamespace(model=model, x=np.arange(32.0), y=y, p0=[5, 16, 3, 10])


class HardWorkload(Workload):
    """Such curves have many minima or none, so the check is that our RSS is the lower at least as often."""

    def check(self, ours, answer, rival):
        ratio = ours[: len(answer)] / answer
        assert np.sum(ratio < 1 - 1e-6) >= np.sum(ratio > 1 + 1e-6), self.name


def hard(name, make, share):
    def rss_of_loop(data):
        rss = np.full(round(share * len(data.y)), np.inf)
        with warnings.catch_warnings(action="ignore"):
            for i, y in enumerate(data.y[: len(rss)]):
                with contextlib.suppress(RuntimeError):
                    rss[i] = np.sum((data.model(data.x, *curve_fit(data.model, data.x, y, data.p0)[0]) - y) ** 2)
        return rss

    rival = Rival(rss_of_loop, 20, share)
    return HardWorkload(name, make, lambda d: fr.fit(d.model, d.x, d.y, d.p0, threads=1).rss, {"curve_fit loop": rival})


def self_starting(name, model):
    given = Rival(lambda d: fr.fit(model, d.x, d.y, d.p0, threads=1).params, 0.4)
    return Workload(
        f"self-starting {name}",
        partial(simulate, *CURVES[name]),
        lambda d: fr.fit(model, d.x, d.y, threads=1).params,
        {"given a start": given},
        1e-4,
        1e-4,
    )


def jax_solver(model, x, steps=8):
    """Levenberg-Marquardt with a fixed number of steps, mapped over the fits."""
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    jnp = jax.numpy
    same_model = type(model)(model.__code__, {"np": jnp})

    def solve(y, start):
        def residuals(params):
            return y - same_model(jnp.asarray(x, y.dtype), *params)

        def step(_, state):
            params, damping = state
            r, jacobian = residuals(params), jax.jacfwd(residuals)(params)
            gram = jacobian.T @ jacobian
            trial = params - jnp.linalg.solve(gram + damping * jnp.diag(jnp.diag(gram)), jacobian.T @ r)
            better = jnp.sum(residuals(trial) ** 2) < r @ r
            return jnp.where(better, trial, params), jnp.where(better, damping / 10, damping * 10)

        return jax.lax.fori_loop(0, steps, step, (start, jnp.asarray(1e-3, y.dtype)))[0]

    return jax.jit(jax.vmap(solve)), jnp.asarray


def with_jax():
    data = simulate(*CURVES["decay"])
    data.jax_solve, to_jax = jax_solver(data.model, data.x)
    data.jax_inputs = to_jax(data.y), to_jax(data.p0)
    data.jax_solve(*data.jax_inputs).block_until_ready()  # compiles
    return data


MUSTS = {"decay": 250, "Gaussian": 150, "2-D Gaussian": 300}
DECAY = partial(simulate, *CURVES["decay"])
TEN_PEAKS = np.ravel([(10, centre, 2) for centre in range(5, 100, 10)])

WORKLOADS = [
    *(
        against_loop(f"100,000 fits: {name}", partial(simulate, *curve), MUSTS.get(name, 100))
        for name, curve in CURVES.items()
    ),
    against_loop(
        "100,000 fits: decay, uint16, time first",
        time_first,
        None,
        run=lambda d: fr.fit(d.model, d.x, d.stack, d.p0.reshape(250, 400, 3), axis=0, threads=1).params.reshape(-1, 3),
    ),
    against_loop(
        "1,000 fits: 30 parameters, 400 points",
        partial(simulate, peaks, np.arange(400) / 4, TEN_PEAKS, 0.2, 1000, 0.05),
        1,
        1000,
        20,
    ),
    hard("2,812 curves of a drug screen", screen, 0.25),
    hard("5,000 curves of background: Gaussian", partial(background, gaussian), 0.1),
    hard("5,000 curves of background: Lorentzian", partial(background, lorentzian), 0.1),
    self_starting("decay", fr.models.exponential_decay),
    self_starting("Gaussian", fr.models.gaussian),
    self_starting("2-D Gaussian", fr.models.gaussian_2d),
    against_loop("500 fits: decay, not traceable", untraceable, None, 500),
    Workload(
        "decay, 2% hopeless and 5% NaN",
        untidy,
        ours,
        {"clean data": Rival(lambda d: fr.fit(d.model, d.x, d.clean, d.p0, threads=1), 0.5, compared=False)},
    ),
    Workload(
        "decay with bounds",
        DECAY,
        partial(ours, bounds={"a": (0, 105), "b": (0, 10), "c": (0, None)}),
        {"no bounds": Rival(ours, 0.5, compared=False)},
    ),
    Workload(
        "decay, Poisson loss",
        partial(simulate, *CURVES["decay"][:3], 0),
        partial(ours, loss="poisson"),
        {"squared loss": Rival(ours, 0.5, compared=False)},
    ),
    Workload("decay, single precision", DECAY, partial(ours, precision="single"), {"double": Rival(ours)}, 1e-3, 1e-2),
    Workload(
        "1,000,000 fits: decay",
        partial(DECAY, fits=10 * FITS),
        ours,
        {"10 x 100,000": Rival(lambda d: fr.fit(d.model, d.x, d.y[:FITS], d.p0[:FITS], threads=1).params, 0.83, 0.1)},
        0,
        0,
    ),
    Workload(
        "two threads: Gaussian",
        partial(simulate, *CURVES["Gaussian"]),
        partial(ours, threads=2),
        {"one thread": Rival(ours, 1.7)},
        0,
        0,
    ),
    Workload(
        "two threads: one curve of 1,000,000 points, 9 parameters",
        partial(simulate, peaks, np.linspace(0, 30, 10**6), TEN_PEAKS[:9], 0.2, 1, 0.3),
        partial(ours, threads=2),
        {"one thread": Rival(ours, 1.7)},
        0,
        0,
    ),
    Workload(
        "100,000 fits: decay, beside JAX",
        with_jax,
        ours,
        {"JAX, vmap": Rival(lambda d: np.asarray(d.jax_solve(*d.jax_inputs)), 1)},
        1e-5,
    ),
    one_fit("one fit: decay", 32, 1),
    one_fit("one fit: decay, 1,000 points", 1000, 1),
    one_fit("one fit: decay, 1,000,000 points", 10**6, 1),
]
