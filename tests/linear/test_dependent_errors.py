"""Clustered and Newey-West errors, contrasts and tidy frames, against plain formulas."""

import pickle

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from references.published import real_table, table

import fastreg as fr
from fastreg import distributions


def sandwich(X, y, weights, clusters=None, lags=None):
    """The covariance, and the degrees of freedom of its tests."""
    design = np.column_stack([np.ones(len(y)), X])
    used = ~np.isnan(y + design.sum(axis=1)) & (weights > 0)
    design, y = (np.nan_to_num(values).T * np.sqrt(weights) * used for values in (design, y))
    bread, (k, n) = np.linalg.inv(design @ design.T), (len(design), used.sum())
    scores, rows = design * (y - y @ design.T @ bread @ design), np.arange(len(y))
    if clusters is None:
        lags = int(4 * (n / 100) ** (2 / 9)) if lags is None else lags
        links, df = np.maximum(1 - np.abs(rows - rows[:, None]) / (lags + 1), 0), n - k
    else:
        count = len(set(clusters[used]))
        links, df = (clusters == clusters[:, None]) * count / (count - 1) * (n - 1) / (n - k), count - 1
    return bread @ scores @ links @ scores.T @ bread, df


@given(
    st.sampled_from([25, 70, 600]),
    st.integers(1, 4),
    st.sampled_from([1, 3, 17]),
    st.sampled_from(["cluster", None, 0, 3, 40]),
    st.booleans(),
)
def test_errors_equal_the_plain_formula(n, p, fits, kind, is_shared):
    rng = np.random.default_rng(n + p)
    X, y, weights = (
        rng.normal(size=(1 if is_shared else fits, n, p)),
        rng.normal(size=(fits, n)),
        rng.uniform(0.5, 2, n),
    )
    y[rng.random(y.shape) < 0.1], weights[3], clusters = np.nan, 0, rng.integers(0, 9, n)
    options = {"cluster": clusters} if kind == "cluster" else {"cov": "HAC", "lags": kind}
    found = fr.ols(X[0] if is_shared else X, y, weights=weights, **options)
    long = pd.DataFrame(np.broadcast_to(X, (fits, n, p)).reshape(-1, p))
    if kind == "cluster":
        options["cluster"] = (clusters + 5 * np.arange(fits)[:, None]).ravel()
    grouped = fr.ols(long, y.ravel(), weights=np.tile(weights, fits), by=np.arange(fits).repeat(n), **options)
    for i in range(fits):
        cov, df = sandwich(X[i % len(X)], y[i], weights, *((clusters, None) if kind == "cluster" else (None, kind)))
        slopes, t = found.params[i, 1:], found.params[i] / np.sqrt(cov.diagonal())
        f = slopes @ np.linalg.solve(cov[1:, 1:], slopes) / p
        for result in (found, grouped):
            np.testing.assert_allclose(result.cov[i], cov, rtol=1e-7, atol=1e-13)
            np.testing.assert_allclose(result.pvalues[i], 2 * scipy.stats.t.sf(abs(t), df), rtol=1e-7)
            np.testing.assert_allclose(result.f_pvalue[i], scipy.stats.f.sf(f, p, df), rtol=1e-6)


def test_petersens_panel():
    """From R's sandwich: vcovCL, and NeweyWest with lag 4 and neither prewhitening nor adjustment."""
    panel = real_table("petersen.csv")
    for options, errors in [
        ({"cluster": "firm"}, [0.0670127036988, 0.050595725884]),
        ({"cluster": "year"}, [0.0233867211009, 0.0333889134119]),
        ({"cov": "HAC", "lags": 4}, [0.0458871313363, 0.0377830041081]),
    ]:
        np.testing.assert_allclose(fr.ols("y ~ x", data=panel, **options).stderr, errors, rtol=1e-9)
        np.testing.assert_allclose(fr.polyfit("x", "y", 1, data=panel, **options).stderr, errors, rtol=1e-9)


def test_too_few_clusters_give_nan():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 3)), rng.normal(size=60)
    three = fr.ols(X, y, cluster=np.arange(60) % 3)
    assert np.isnan(three.fvalue) and np.isnan(three.contrast(np.eye(4)[:3]).fvalue)
    assert np.isfinite(three.contrast(np.eye(4)[:2]).f_pvalue) and np.isfinite(three.drop1().p).all()
    with pytest.warns(fr.FitWarning, match="single cluster"):
        assert np.isnan(fr.ols(X, y, cluster=np.zeros(60)).stderr).all()
    with pytest.raises(ValueError, match="no label for 1 of"):
        fr.ols(X, y, cluster=[None, *"ab" * 29, "a"])


def test_lags_need_the_order_of_time():
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=30), "x": np.arange(30.0), "y": np.cos(np.arange(30))})
    with pytest.raises(ValueError, match="order of their dates"):
        fr.ols("y ~ x", data=frame.sample(frac=1, random_state=0), cov="HAC")


def test_labelled_and_lazy_batches():
    rng = np.random.default_rng(0)
    x, y, years = rng.normal(size=40), rng.normal(size=(6, 40)), np.arange(40) // 4
    expected = fr.ols(x, y, cluster=years).contrast("x1 = 1")
    cube = xr.DataArray(da.from_array(y, (4, 40)), {"year": ("time", years)}, ("site", "time"))
    lazy = fr.ols(x, cube, cluster="year").contrast("x1 = 1")
    np.testing.assert_allclose(lazy.pvalues, expected.pvalues)
    np.testing.assert_allclose(lazy.conf_int(), pickle.loads(pickle.dumps(expected)).conf_int())


@pytest.mark.parametrize("options", [{}, {"cov": "HC3"}, {"cluster": "carb"}], ids=str)
def test_contrasts(options):
    fit = fr.ols("mpg ~ C(cyl) + wt * hp", data=table("mtcars.csv"), **options)
    matrix, targets = np.array([[0, 1, -1, 0, 0, 0], [0, 0, 0, 0.5, 0, 2]]), np.array([0, 1e-3])
    found = fit.contrast(["C(cyl)[T.6] = C(cyl)[T.8]", "wt / 2 + 2 * wt:hp = 1e-3"])
    values, cov, df = matrix @ fit.params - targets, matrix @ fit.cov @ matrix.T, 5 if "cluster" in options else 26
    np.testing.assert_allclose([found.value, found.stderr**2], [values + targets, cov.diagonal()])
    np.testing.assert_allclose(found.f_pvalue, scipy.stats.f.sf(values @ np.linalg.solve(cov, values) / 2, 2, df))
    np.testing.assert_allclose(fit.contrast(np.eye(6)).conf_int(0.9), fit.conf_int(0.9))
    np.testing.assert_allclose(fit.contrast(matrix[[0, 0]]).fvalue, fit.contrast(matrix[0]).tvalues[0] ** 2)
    assert found.to_frame().term[1] == "0.5*wt + 2*wt:hp = 0.001" and fit.contrast({"wt": 2}).value == 2 * fit["wt"]
    for text, complaint in {
        "wt + weight": "names 'weight'",
        "wt * hp": "cannot read",
        "wt = 1, wt = 2": "contradict",
    }.items():
        with pytest.raises(ValueError, match=complaint):
            fit.contrast(text)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_only_estimable_contrasts_have_values():
    a, b, y = np.random.default_rng(0).normal(size=(3, 30))
    found = fr.ols(np.column_stack([a, b, a + b]), y).contrast(["x1", "x1 - x2", "x1 + x3"])
    expected = fr.ols(np.column_stack([a, b]), y).contrast(["x1 - x2", "x1"])
    np.testing.assert_allclose([found.value, found.stderr], np.c_[[np.nan] * 2, [expected.value, expected.stderr]])


def test_tidy_and_the_frames_of_tables():
    cars = table("mtcars.csv").assign(gears=lambda frame: frame.am.map({0: "auto", 1: "manual"}))
    fits = fr.ols("mpg ~ wt + hp", data=cars, by="gears")
    tidy = fits.tidy()
    assert tidy.columns.tolist() == ["gears", "term", "estimate", "stderr", "t", "p", "low", "high", "status"]
    assert tidy.iloc[4, :6].tolist() == [
        "manual",
        "wt",
        *(v[1, 1] for v in (fits.params, fits.stderr, fits.tvalues, fits.pvalues)),
    ]
    assert fits.anova().to_frame().set_index(["gears", "term"]).f["manual", "hp"] == fits.anova().f[1, 1]
    assert fr.stepwise("mpg ~ wt + hp", data=cars).steps.to_frame().columns[:3].tolist() == ["step", "action", "term"]
    assert len(fr.ridge("mpg ~ wt + hp", data=cars, alpha=[1, 2]).tidy()) == 6
    assert fr.fit(lambda x, a: a / x, "wt", "mpg", [1], data=cars).tidy().term.tolist() == ["a"]
    assert fits.to_xarray().status.flag_meanings.split()[fr.Status.NONFINITE] == "NONFINITE"


@given(st.sampled_from([1, 2, 3, 7, 60]), st.sampled_from([1, 2, 3, 26, 500, 10**6]), st.integers(0, 9))
def test_compiled_tails_keep_their_relative_accuracy(df_model, df_resid, seed):
    rng = np.random.default_rng(seed)
    f, dfs = 10 ** rng.uniform(-6, 4 if df_resid > 100 else 22, 5003), df_resid + rng.integers(0, 3, 5003)
    f[-3:], dfs[-4] = (0, np.inf, np.nan), 0
    found = distributions.f_pvalue(f, df_model, dfs)
    np.testing.assert_array_equal(found[-4:], [np.nan, 1, 0, np.nan])
    np.testing.assert_allclose(found[:-4], scipy.stats.f.sf(f, df_model, dfs)[:-4], rtol=1e-9, atol=1e-305)
    with mpmath.workdps(40):
        for value, df, tail in zip(f[: 12 * (df_resid < 1000)].tolist(), dfs.tolist(), found.tolist(), strict=False):
            exact = mpmath.betainc(df / 2, df_model / 2, 0, df / (df + df_model * mpmath.mpf(value)), regularized=True)
            assert tail == pytest.approx(float(exact), rel=2e-12, abs=1e-305)


def test_discoveries():
    p = np.r_[np.random.default_rng(0).random(300) ** 4, np.nan]
    assert distributions.discoveries(p, 0.05).tolist() == [
        *(scipy.stats.false_discovery_control(p[:-1]) <= 0.05),
        False,
    ]


def gappy_cars():
    cars = pd.read_csv("examples/data/mtcars.csv")
    return cars.assign(mpg=cars.mpg.mask(cars.index % 9 == 0)).set_axis(range(100, 132))


def test_errors_that_cancel_or_have_one_cluster_are_nan():
    fit = fr.ols("mpg ~ C(cyl)", data=gappy_cars(), cluster="cyl")
    assert np.isnan([*fit.stderr, fit.fvalue]).all()
    with pytest.warns(fr.FitWarning, match="single cluster"):
        fr.ols("mpg ~ wt", data=gappy_cars(), cluster="cyl", by="cyl")


@pytest.mark.parametrize("by", [None, "am"])
def test_rows_that_are_left_out_need_no_cluster(by):
    cars = gappy_cars()
    whole, lacking = (
        fr.ols("mpg ~ wt", data=cars, cluster=c, by=by)
        for c in (cars.cyl, cars.cyl[cars.mpg.notna()].reindex(cars.index))
    )
    np.testing.assert_allclose(lacking.stderr, whole.stderr)


def test_a_sandwich_compares_with_a_fit_whose_gaps_were_dropped_beforehand():
    larger = fr.ols("mpg ~ wt + hp", data=gappy_cars(), cov="HC1")
    assert larger.compare(fr.ols("mpg ~ wt", data=gappy_cars().dropna())).fvalue == pytest.approx(
        larger.tvalues[2] ** 2
    )


def test_a_contrast_estimates_its_left_side_however_it_is_spaced():
    fit = fr.ols("mpg ~ wt + I(wt**2)", data=gappy_cars())
    assert fit.contrast("-wt / -2 = -4").tvalues == pytest.approx([(fit["wt"] + 8) / fit.stderr[1]])
    row = fit.contrast("I(wt**2) = 1").to_frame().iloc[0]
    assert [row.estimate, row.t, row.low] == pytest.approx(
        [fit.params[2], (fit.params[2] - 1) / fit.stderr[2], fit.conf_int()[2, 0]]
    )


def test_the_leverage_plot_names_rows_by_their_labels():
    from matplotlib.figure import Figure

    cars = gappy_cars()
    manual = cars[cars.am == 1].dropna()
    ax = fr.ols("mpg ~ wt", data=cars, by="am").plot("leverage", fit=1, ax=Figure().subplots())
    worst = manual.index[np.argsort(-fr.ols("mpg ~ wt", data=manual).cooks_distance())[:3]]
    assert [text.get_text() for text in ax.texts] == list(map(str, worst))


def test_a_map_masks_what_is_no_discovery_and_a_formula_draws_its_curve():
    from matplotlib.figure import Figure

    rng, x = np.random.default_rng(0), np.arange(20.0)
    fits = fr.ols(x, rng.normal(size=(6, 7, 1)) * x / 10 + rng.normal(size=(6, 7, 20)))
    image = fits.plot("map", fdr=0.05, ax=Figure().subplots()).images[0]
    assert (
        image.get_array().mask.ravel() == (scipy.stats.false_discovery_control(fits.pvalues[..., 1].ravel()) > 0.05)
    ).all()
    assert image.norm.vmin == -image.norm.vmax
    fit = fr.ols("mpg ~ np.log(wt) + wt", data=gappy_cars())
    grid, curve = fit.plot(ax=Figure().subplots()).lines[0].get_data()
    np.testing.assert_allclose(curve, fit.predict({"wt": grid}))


@pytest.mark.parametrize("df_model", [1, 3, 20])
def test_usual_tails_are_tabulated_and_not_left_to_scipy(df_model):
    df_resid = np.array([2, 5, 26, 200, 1e4, np.inf])
    assert distributions._tabulate(np.full(6, float(df_model)), df_resid)[2].all()


def test_tails_are_the_same_in_runs(monkeypatch):
    rng = np.random.default_rng(0)
    f, tops, bottoms = (
        rng.exponential(3, (20_001, 2)),
        rng.integers(1, 3, (20_001, 2)),
        rng.integers(8, 10, (20_001, 1)),
    )
    monkeypatch.setattr(distributions, "_AT_ONCE", 15_000)
    np.testing.assert_allclose(distributions.f_pvalue(f, tops, bottoms), scipy.stats.f.sf(f, tops, bottoms), 1e-11)
