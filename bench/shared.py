"""Batches that share parameters, beside the same curves fitted apart and beside SciPy's sparse solver."""

from functools import partial
from types import SimpleNamespace

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from .nonlinear import decay, ours
from .table import Rival, Workload
from .whole_curve import BINS, reconvolved


def two_decays(x, a1, rate1, a2, rate2):
    return a1 * np.exp(-rate1 * x) + a2 * np.exp(-rate2 * x)


def peak(x, a, centre, width, c):
    return a * np.exp(-0.5 * ((x - centre) / width) ** 2) + c


def simulate(model, x, centre, shared, noise, fits):
    rng, names = np.random.default_rng(0), model.__code__.co_varnames[1 : 1 + len(centre)]
    truth = centre * np.where([name in shared for name in names], 1, rng.uniform(0.9, 1.1, (500, len(centre))))
    mean = np.array([model(x, *params) for params in truth])[np.arange(fits) % 500]
    y = mean + noise * rng.standard_normal(mean.shape) if noise else rng.poisson(mean).astype(float)
    return SimpleNamespace(model=model, x=x, y=y, p0=centre * rng.uniform(0.85, 1.15, len(centre)))


def against_apart(name, model, x, centre, shared, noise, fits=200_000, must=1 / 3, **options):
    apart = Rival(partial(ours, **options), must, compared=False)
    make = partial(simulate, model, x, centre, shared, noise, fits)
    return Workload(f"{fits:,} {name}", make, partial(ours, shared=shared, **options), {"fitted apart": apart})


def by_least_squares(data):
    """The rate comes first, then each curve's amplitude and offset."""
    fits, n = data.y.shape
    pattern = sparse.hstack([np.ones((fits * n, 1)), sparse.kron(sparse.eye(fits), np.ones((n, 2)))])

    def residuals(p):
        return (decay(data.x, p[1::2, None], p[0], p[2::2, None]) - data.y).ravel()

    p = least_squares(residuals, np.r_[data.p0[1], np.tile(data.p0[::2], fits)], jac_sparsity=pattern).x
    return np.column_stack([p[1::2], np.full(fits, p[0]), p[2::2]])


TIMES = np.linspace(0, 4, 32)
WORKLOADS = [
    against_apart("decays with a shared rate", decay, TIMES, [100, 1, 10], ["b"], 2),
    against_apart("double decays with two shared rates", two_decays, TIMES, [100, 4, 50, 0.5], ["rate1", "rate2"], 1),
    against_apart("peaks with a shared width", peak, np.linspace(0, 10, 64), [100, 5, 1, 10], ["width"], 2),
    against_apart(
        "dim pixels with two shared lifetimes, Poisson",
        reconvolved,
        BINS,
        [6, 0.5, 3, 2.5, 0.05],
        ["tau1", "tau2"],
        0,
        fits=5000,
        must=None,
        loss="poisson",
    ),
    Workload(
        "5,000 decays with a shared rate",
        partial(simulate, decay, TIMES, [100, 1, 10], ["b"], 2, 5000),
        partial(ours, shared=["b"]),
        {"least_squares, sparse": Rival(by_least_squares, 15)},
        rtol=1e-3,
    ),
]
