"""Dependent errors, contrasts, dates, whole-curve models, shared parameters and wide searches, by each way in."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import statsmodels.api as sm
import statsmodels.formula.api as smf
import xarray as xr
from scipy.integrate import odeint
from scipy.optimize import curve_fit
from scipy.special import voigt_profile

import fastreg as fr

from .. import shared, whole_curve
from ..table import Rival, Workload
from .linear import EVERY, method, ols, size, statsmodels
from .selection import versus_leaps
from .tasks import Looped, task, with_sample

fit = partial(fr.fit, threads=1)
PULSE = np.hanning(21) / 10


def washout(t, a, tau, c):
    return np.convolve(a * t * np.exp(-t / tau), PULSE)[: len(t)] + c


def doublet(x, first, second, centre, sigma, gamma):
    return first * voigt_profile(x - centre, sigma, gamma) + second * voigt_profile(x - centre - 3, sigma, gamma)


def saturating(t, start, top, half):
    return odeint(lambda y, t: -top * y / (half + y), [start], t, rtol=1e-8)[:, 0]


@cache
def curves(model, centre, n, fits):
    made = whole_curve.simulate(model, np.linspace(0, 10, n), np.array(centre), 0.02, fits)
    y, p0 = (made.y, made.p0) if fits > 1 else (made.y[0], made.p0[0])
    long = pd.DataFrame({"curve": np.arange(fits).repeat(n), "x": np.tile(made.x, fits), "y": y.ravel()})
    common = {"model": model, "x": made.x, "long": long, "cube": xr.DataArray(made.y, {"x": made.x}, ("curve", "x"))}
    return with_sample((fits,) if fits > 1 else (), common, y=y, p0=p0)


def whole_curves(name, model, centre, n):
    sizes = {f"{fits:,} x {n} points": (partial(curves, model, centre, n, fits), fits) for fits in (1, 10, 5000)}
    peers = {"curve_fit": Looped(lambda d: curve_fit(d.model, d.x, d.y, d.p0)[0])}
    ways = {
        "": lambda d: fit(d.model, d.x, d.y, d.p0).params,
        ", xarray": lambda d: fit(d.model, "x", d.cube, centre, axis="x").params.values.squeeze(),
        ", pandas, by": lambda d: fit(d.model, "x", "y", centre, data=d.long, by="curve").params.squeeze(),
    }
    for way, run in ways.items():
        yield from task(f"fit, {name}{way}", sizes, run, peers, 1e-3, 1e-3)


def with_shared_rate(fits):
    make = partial(shared.simulate, shared.decay, np.linspace(0, 6, 20), [40, 0.7, 3], ["b"], 1, fits)
    rivals = {"least_squares, sparse": Rival(shared.by_least_squares)}
    return Workload(
        f"fit, shared: {fits:,} x 20 points",
        make,
        lambda d: fit(d.model, d.x, d.y, d.p0, shared=["b"]).params,
        rivals,
        2e-3,
        1e-2,
    )


def clusters(data):
    return np.arange(data.y.shape[-1]) // 5


@cache
def panel(n):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=n), "y": rng.normal(size=n), "firm": rng.integers(0, n // 8, n)})
    frame["day"] = pd.Timestamp("2020") + pd.to_timedelta(rng.exponential(1, n).cumsum(), "h")
    return SimpleNamespace(pandas=frame, polars=pl.from_pandas(frame))


def slopes_by_pandas(data):
    windows = (frame := data.pandas.set_index("day")).x.rolling("2D")
    return (windows.cov(frame.y) / windows.var()).to_numpy()[5:]


def panels(n, kind):
    def row(name, ours, peer, theirs):
        return Workload(
            f"{name}, {kind}: {n:,} rows",
            partial(panel, n),
            lambda d: ours(getattr(d, kind)),
            {peer: Rival(theirs)},
            1e-5,
            1e-7,
        )

    yield row(
        "ols, formula, cluster",
        lambda frame: ols("y ~ x", data=frame, cluster="firm").stderr,
        "statsmodels",
        lambda d: smf.ols("y ~ x", d.pandas).fit(cov_type="cluster", cov_kwds={"groups": d.pandas.firm}).bse,
    )
    yield row(
        "ols, dates, tidy()",
        lambda frame: ols("day", "y", data=frame, time_unit="D").tidy()["p"],
        "statsmodels",
        lambda d: (
            sm.OLS(d.pandas.y, sm.add_constant((d.pandas.day - d.pandas.day[0]) / pd.Timedelta("1D"))).fit().pvalues
        ),
    )
    yield row(
        "rolling_ols, two days",
        lambda frame: fr.rolling_ols("x", "y", "2D", on="day", data=frame, threads=1).params[5:, 1],
        "pandas rolling",
        slopes_by_pandas,
    )


WORKLOADS = [
    *task(
        "ols, HAC",
        EVERY,
        lambda d: ols(d.X, d.y, cov="HAC", lags=3).stderr,
        {"statsmodels": Looped(lambda d: statsmodels(d, cov_type="HAC", cov_kwds={"maxlags": 3}).bse)},
    ),
    *task(
        "ols, cluster",
        EVERY,
        lambda d: ols(d.X, d.y, cluster=clusters(d)).stderr,
        {"statsmodels": Looped(lambda d: statsmodels(d, cov_type="cluster", cov_kwds={"groups": clusters(d)}).bse)},
    ),
    *method(
        "contrast",
        lambda r, d: r.f_test(np.eye(len(r.params))[1:3]).fvalue,
        ours=lambda r, d: r.contrast(np.eye(len(r.names))[1:3]).fvalue,
    ),
    *(row for n in (200, 500_000) for kind in ("pandas", "polars") for row in panels(n, kind)),
    *whole_curves("convolution", washout, (5, 1.5, 1), 150),
    *whole_curves("Voigt doublet", doublet, (10, 6, 3.5, 0.4, 0.3), 300),
    *whole_curves("ODE", saturating, (10, 2, 4), 14),
    *map(with_shared_rate, (4, 1500)),
    *versus_leaps(
        "best_subsets, to size 3",
        size(1, 80, 300) | size(1, 1500, 400),
        lambda d: fr.best_subsets(d.X, d.y, max_size=3, threads=1).rss,
        max_size=3,
    ),
]
