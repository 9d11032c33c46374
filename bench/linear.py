"""Linear workloads. Rivals get the intercept's column ready-made."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import scipy.linalg
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.regression.rolling import RollingOLS

import fastreg as fr

from .table import Rival, Workload


def simulate(shape, responses=None):
    """`shape` counts the intercept among the columns."""
    rng = np.random.default_rng(0)
    full = rng.standard_normal(shape)
    full[..., 0] = 1
    if responses:
        y = rng.standard_normal((responses, shape[-1])) @ full.T
    else:
        y = (full @ rng.standard_normal((*shape[:-2], shape[-1], 1)))[..., 0]
    return SimpleNamespace(full=full, X=np.ascontiguousarray(full[..., 1:]), y=y + rng.standard_normal(y.shape))


def ours(data, threads=1):
    return fr.ols(data.X, data.y, threads=threads).params


def stacked_qr(data):
    q, r = np.linalg.qr(data.full)
    return np.linalg.solve(r, q.mT @ data.y[..., None])[..., 0]


def normal_equations(data):
    return np.linalg.solve(data.full.mT @ data.full, data.full.mT @ data.y[..., None])[..., 0]


def pseudoinverse(data):
    params = data.y @ np.linalg.pinv(data.full).T
    residuals = data.y - params @ data.full.T
    np.einsum("ij,ij->i", residuals, residuals)
    return params


def lstsq(data):
    return np.linalg.lstsq(data.full, data.y)[0]


def geqrt(data):
    k = data.full.shape[1]
    joined = np.empty((len(data.y), k + 1), order="F")
    joined[:, :k], joined[:, k] = data.full, data.y
    r = scipy.linalg.lapack.dgeqrt(min(32, k), joined, overwrite_a=True)[0]
    return scipy.linalg.solve_triangular(r[:k, :k], r[:k, k])


def statsmodels_fit(data):
    result = sm.OLS(data.y, data.full).fit()
    return result.bse is not None and result.params


def long_table(groups=20_000):
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(groups), rng.integers(20, 101, groups)))
    frame = pd.DataFrame(rng.standard_normal((len(labels), 4)), columns=["a", "b", "c", "y"]).assign(ticker=labels)
    return SimpleNamespace(frame=frame.assign(y=frame.y + frame.a), sample=None)


def groupby_statsmodels(data):
    if data.sample is None:
        data.sample = data.frame[data.frame.ticker < 500]
    return (
        data.sample.groupby("ticker")
        .apply(lambda g: sm.OLS(g.y, sm.add_constant(g[["a", "b", "c"]])).fit().params)
        .to_numpy()
    )


def with_formula():
    frame = long_table(20).frame
    return frame.assign(sector=frame.ticker.map("s{}".format))


def rolling_statsmodels(data):
    return RollingOLS(data.y[:20_000], data.full[:20_000], 250).fit().params


def tall(n, p, must):
    return Workload(
        f"one design of {n:,} x {p:,}",
        partial(simulate, (n, p)),
        ours,
        {"lstsq": Rival(lstsq, must), "LAPACK geqrt": Rival(geqrt, 1)},
    )


def stacked(fits, n, p, must):
    rivals = {"stacked qr": Rival(stacked_qr, must), "normal equations": Rival(normal_equations)}
    return Workload(f"{fits:,} designs of {n} x {p}", partial(simulate, (fits, n, p)), ours, rivals)


def grouped_formula(formula, by_hand):
    """The rival makes the columns of each group with pandas, which is quicker than its own formulas."""

    def one_group(rows):
        return sm.OLS(rows.y, sm.add_constant(rows[["a", "b", "c"]].assign(a=by_hand(rows.a))), "drop").fit().params

    def rival(data):
        data.sample = data.frame[data.frame.ticker < 500] if data.sample is None else data.sample
        return data.sample.groupby("ticker").apply(one_group).to_numpy()

    return Workload(
        f"20,000 groups, {formula}",
        long_table,
        lambda d: fr.ols(formula, data=d.frame, by="ticker", threads=1).params,
        {"groupby and statsmodels": Rival(rival, 20, 500 / 20_000)},
    )


def dependent_errors(name, options, cov_type, cov_kwds):
    def rival(data):
        return np.array([sm.OLS(y, data.full).fit(cov_type=cov_type, cov_kwds=cov_kwds).bse for y in data.y[:200]])

    return Workload(
        f"20,000 responses of 240 x 4, {name}",
        partial(simulate, (240, 4), 20_000),
        lambda d: fr.ols(d.X, d.y, threads=1, **options).stderr,
        {"statsmodels loop": Rival(rival, 30, 200 / 20_000)},
    )


YEARS = np.arange(240) // 12
FORMULA = "y ~ a + b + c"

WORKLOADS = [
    stacked(100_000, 32, 4, 3),
    stacked(20_000, 100, 10, 2),
    Workload(
        "one 200 x 6 design, 200,000 responses",
        partial(simulate, (200, 6), 200_000),
        ours,
        {"pinv and residuals": Rival(pseudoinverse, 4), "reading y": Rival(lambda d: d.y.max(), compared=False)},
    ),
    Workload(
        "300,000 designs of 30 x 4, with p-values",
        partial(simulate, (300_000, 30, 4)),
        lambda d: fr.ols(d.X, d.y, threads=1).pvalues,
        {"the fit alone": Rival(ours, 1 / 3, compared=False)},
    ),
    dependent_errors("Newey-West", {"cov": "HAC", "lags": 4}, "HAC", {"maxlags": 4}),
    dependent_errors("clustered", {"cluster": YEARS}, "cluster", {"groups": YEARS}),
    tall(1_000_000, 10, 5),
    tall(1_000_000, 20, 5),
    tall(200_000, 100, 4),
    tall(5_000, 1_000, 1),
    Workload(
        "rolling, 100,000 x 4, window 250",
        partial(simulate, (100_000, 4)),
        lambda d: fr.rolling_ols(d.X, d.y, 250, threads=1).params,
        {"statsmodels": Rival(rolling_statsmodels, 100, 0.2)},
        1e-6,
        1e-8,
    ),
    Workload(
        "long table, 20,000 groups",
        long_table,
        lambda d: fr.ols(FORMULA, data=d.frame, by="ticker", threads=1).params,
        {"groupby and statsmodels": Rival(groupby_statsmodels, 100, 500 / 20_000)},
    ),
    grouped_formula("y ~ lag(a) + b + c", lambda a: a.shift()),
    grouped_formula("y ~ scale(a) + b + c", lambda a: (a - a.mean()) / a.std()),
    Workload("one 50 x 4 fit", partial(simulate, (50, 4)), ours, {"statsmodels": Rival(statsmodels_fit, 1.5)}),
    Workload(
        "one formula, 1,200 rows",
        with_formula,
        lambda frame: fr.ols("y ~ sector + a + b", data=frame).params,
        {"statsmodels": Rival(lambda frame: smf.ols("y ~ sector + a + b", frame).fit().params, 1)},
    ),
    Workload(
        "two threads: 200,000 x 100",
        partial(simulate, (200_000, 100)),
        partial(ours, threads=2),
        {"one thread": Rival(ours, 1.7)},
        0,
        0,
    ),
]
