"""Robust errors, diagnostics, inverse prediction and collinearity, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.linear import close, failures_allowed, naive, sample, seeds, spoil, with_ones
from scipy import stats

import fastreg as fr


def gappy_batch(seed, n, shared):
    """X, y and weights of five fits, and the design of the last."""
    rng, X, y = sample(seed, n, 3, (5,), shared)
    y[:, rng.integers(n)], weights = np.nan, spoil(rng, rng.uniform(0.5, 2, n), 0.1, 0.0)
    return X, y, weights, X if shared else X[-1]


@given(seed=seeds, n=st.sampled_from([25, 600]), kind=st.integers(0, 3), shared=st.booleans(), intercept=st.booleans())
def test_sandwich_errors(seed, n, kind, shared, intercept):
    X, y, weights, x = gappy_batch(seed, n, shared)
    fit, plain = (
        fr.ols(X, y, weights=weights, intercept=intercept, cov=f"HC{kind}"),
        naive(x, y[-1], weights, intercept),
    )
    inflation = [1, plain.n_obs / plain.df, 1 / (1 - plain.leverage), 1 / (1 - plain.leverage) ** 2][kind]
    cov = plain.inverse * plain.residuals**2 * inflation @ plain.inverse.T
    close(fit.cov[-1], cov)
    close(fit.pvalues[-1], 2 * stats.t.sf(np.abs(plain.params) / np.sqrt(np.diag(cov)), plain.df), 1e-7)


@pytest.mark.parametrize("offset", [0, 2000, 1.7e9])
@pytest.mark.parametrize("seed", range(4))
def test_a_row_that_has_a_parameter_to_itself(offset, seed):
    _, X, y = sample(seed, 20, 2)
    X[:, 1] = np.arange(20) == 7
    X += offset
    fit, robust = fr.ols(X, y), fr.ols(X, y, cov="HC3")
    assert fit.leverage()[7] == 1
    assert np.isnan([fit.studentized()[7], fit.cooks_distance()[7], robust.stderr[2]]).all()
    close(robust.stderr[1], fr.ols(np.delete(X[:, 0], 7), np.delete(y, 7), cov="HC3").stderr[1], 1e-5)


@given(seed=seeds, shared=st.booleans(), intercept=st.booleans())
def test_diagnostics(seed, shared, intercept):
    X, y, weights, x = gappy_batch(seed, 25, shared)
    fit, plain = fr.ols(X, y, weights=weights, intercept=intercept), naive(x, y[-1], weights, intercept)
    without = [naive(x, y[-1], weights * (np.arange(25) != i), intercept) for i in np.flatnonzero(plain.used)]
    e, variance = plain.residuals, plain.rss / plain.df
    expected = {
        "leverage": plain.leverage,
        "studentized": e / np.sqrt([other.rss / other.df for other in without] * (1 - plain.leverage)),
        "cooks_distance": [
            np.sum((plain.design @ (plain.params - other.params)) ** 2) / variance / len(plain.params)
            for other in without
        ],
    }
    for method, values in expected.items():
        found = getattr(fit, method)()[-1]
        close(found[plain.used], values, 1e-8)
        assert np.isnan(found[~plain.used]).all()
    close(fit.durbin_watson()[-1], np.sum(np.diff(e) ** 2) / plain.rss)
    close(fit.jarque_bera().pvalue[-1], stats.jarque_bera(e).pvalue)
    auxiliary = naive(x[plain.used], e**2)
    close(fit.breusch_pagan().pvalue[-1], stats.chi2.sf(len(e) * (1 - auxiliary.rss / auxiliary.tss), 3))
    close(fit.condition_number(scaled=False)[-1], np.linalg.cond(plain.design))
    close(fit.condition_number()[-1], np.linalg.cond(plain.design / np.linalg.norm(plain.design, axis=0)))


@given(seed=seeds, shared=st.booleans())
def test_partial_f_tests(seed, shared):
    X, y, weights, x = gappy_batch(seed, 25, shared)
    fit, full, small = (
        fr.ols(X, y, weights=weights, terms={"pair": [1, 2]}),
        *(naive(columns, y[-1], weights) for columns in (x, x[:, :1])),
    )
    f = (small.rss - full.rss) / 2 / (full.rss / full.df)
    test = fit.compare(fr.ols(X[..., :1], y, weights=weights))
    close([test.fvalue[-1], fit.drop1().f[-1, 1], fit.anova().f[-1, 1]], [f] * 3)
    close(test.pvalue[-1], stats.f.sf(f, 2, full.df))


def test_compare_refuses_other_data_and_larger_models():
    _, X, y = sample(0, 20, 2)
    large, small = fr.ols(X, y), fr.ols(X[:, 0], y)
    with pytest.raises(ValueError, match="fewer parameters"):
        small.compare(large)
    with pytest.raises(ValueError, match="different observations"):
        large.compare(fr.ols(X[1:, 0], y[1:]))


def test_a_pair_that_is_not_nested_has_no_test():
    _, X, y = sample(0, 20, 2, (2,))
    X[1, :, 1] = 1
    with failures_allowed():
        test = fr.ols(X, y).compare(fr.ols(X[..., :1], y))
    assert np.isnan(test.fvalue).tolist() == np.isnan(test.pvalue).tolist() == [False, True]


def test_a_weighted_fit_asks_for_the_new_weight():
    rng, X, y = sample(1, 20, 2)
    weights = rng.uniform(1, 9, 20)
    fit, plain = fr.ols(X, y, weights=weights), naive(X, y, weights)
    with pytest.raises(ValueError, match="weights"):
        fit.predict_interval(X)
    variance = np.diag(with_ones(X) @ plain.cov @ with_ones(X).T) + plain.rss / plain.df / weights
    close(np.diff(fit.predict_interval(X, weights=weights))[:, 0], 2 * stats.t.isf(0.025, 17) * np.sqrt(variance))


@pytest.mark.parametrize("line", [fr.ols, lambda x, y: fr.polyfit(x, y, 1)], ids=["ols", "polyfit"])
@pytest.mark.parametrize("kind", ["observation", "mean"])
def test_the_calibration_set_is_where_the_band_holds_the_target(line, kind):
    rng, x = np.random.default_rng(2), np.linspace(10, 20, 12)
    y, targets = np.linspace(-0.5, 0.5, 200)[:, None] * (x - 15) + rng.normal(size=(200, 12)), rng.normal(0, 3, 200)
    fit, grid = line(x, y), np.linspace(-200, 200, 1001)
    found, band = fit.calibrate(targets, kind=kind), fit.predict_interval(grid, kind=kind)
    between = (found.low[:, None] <= grid) & (grid <= found.high[:, None])
    held = (band[..., 0] <= targets[:, None]) & (targets[:, None] <= band[..., 1])
    assert set(found.kind) == {"interval", "two rays", "whole line"}
    assert (held == between ^ (found.kind == "two rays")[:, None]).all()
    close(found.x, (targets - fit.params[:, 0]) / fit.params[:, 1])


def test_calibration_with_other_columns_held():
    _, X, y = sample(3, 40, 2)
    fit = fr.ols(X, y + 5 * X[:, 1])
    found = fit.calibrate([1.0, 2.0], at={"x1": 0.5})
    close(fit.predict([[0.5, x] for x in found.x]), [1, 2])
    close(fit.predict_interval([[0.5, x] for x in found.low])[:, 1], [1, 2])


def test_calibration_without_a_slope_or_a_target():
    _, X, y = sample(3, 20, 1)
    with failures_allowed():
        flat = fr.ols(0 * X + 1, y)
    for found in (flat.calibrate(1.0), flat.calibrate(99.0), fr.ols(X, y).calibrate(np.nan)):
        assert found.kind == "none" and np.isnan([found.x, found.low, found.high]).all()


def test_bad_arguments_of_inverse_prediction_are_refused():
    fit = fr.ols(*sample(3, 20, 1)[1:])
    for within in [(2, -2), (0, np.inf), (1, 2, 3)]:
        with pytest.raises(ValueError, match="within"):
            fit.control(-5, 5, within=within)
    with pytest.raises(ValueError, match="Intercept"):
        fit.calibrate(1.0, at={"Intercept": 2})


def test_calibration_of_a_curve():
    x = np.linspace(-1, 3, 30)
    fit = fr.polyfit(x, x**2 + np.random.default_rng(4).normal(0, 0.05, 30), 2)
    found = fit.calibrate([4.0, 0.5, -5.0])
    assert found.kind.tolist() == ["interval", "ambiguous", "none"]
    band = fit.predict_interval([found.low[0], found.high[0]])
    close([fit.predict(found.x[:1])[0], band[0, 1], band[1, 0]], [4, 4, 4])


@pytest.mark.parametrize("slope", [2, -2])
@pytest.mark.parametrize("centre", [0, 40])
def test_control(slope, centre):
    x = np.linspace(-5, 5, 40)
    fit = fr.ols(x, slope * x + np.random.default_rng(5).normal(0, 0.3, 40))
    found = fit.control(centre - 4, centre + 4)
    band = fit.predict_interval([found.low, found.high])
    close([band.min(), band.max()], [centre - 4, centre + 4])
    assert np.isnan(fit.control(centre - 0.1, centre + 0.1).low)


def test_control_stays_within_the_given_range():
    x = np.linspace(-5, 5, 40)
    found = fr.ols(x, x + np.random.default_rng(5).normal(0, 0.1, 40)).control(-4, 4, within=(-1, 2))
    assert (found.low, found.high) == (-1, 2)


def test_intervals_cover_at_their_level():
    rng, count, x = np.random.default_rng(6), 20_000, np.linspace(0, 1, 8)
    weights = np.linspace(1, 4, 8)
    fit = fr.ols(x, 1 + 2 * x + rng.normal(size=(count, 8)) / np.sqrt(weights), weights=weights)
    new = 4 + rng.normal(size=count) / np.sqrt(2)

    def holds(limits, value):
        return (limits[..., 0] <= value) & (value <= limits[..., 1])

    found = fit.calibrate(new, level=0.9, weights=2)
    covered = [
        *holds(fit.conf_int(0.9), [1, 2]).T,
        holds(fit.predict_interval([1.5], "mean", 0.9)[:, 0], 4),
        holds(fit.predict_interval([1.5], level=0.9, weights=2)[:, 0], new),
        holds(np.stack([found.low, found.high], axis=1), 1.5) ^ (found.kind == "two rays"),
    ]
    assert np.abs(np.mean(covered, axis=1) - 0.9).max() < 4 * np.sqrt(0.9 * 0.1 / count)


@given(seed=seeds, n=st.sampled_from([15, 600]), p=st.integers(2, 5), scale=st.integers(0, 100))
def test_vif_and_partial_correlations(seed, n, p, scale):
    rng, X, _ = sample(seed, n, p, (2,))
    X[..., 1] += X[..., 0]
    X[1, 3, 0], units = np.nan, 10.0 ** rng.uniform(-scale, scale, p)
    complete = np.delete(X[1], 3, axis=0)
    close(fr.vif(X * units)[1], np.diag(np.linalg.inv(np.corrcoef(complete.T))))
    found, others = fr.partial_corr(X * units), complete[:, 2:]
    close(found.r[1, 0, 1], np.corrcoef([naive(others, complete[:, j]).residuals for j in (0, 1)])[0, 1])
    plain = naive(complete[:, 1:], complete[:, 0])
    close(found.pvalues[1, 0, 1:], 2 * stats.t.sf(np.abs(plain.params / plain.stderr)[1:], plain.df), 1e-7)


def test_dependent_columns_have_infinite_vif():
    _, X, _ = sample(7, 20, 3)
    columns = np.column_stack([X, X[:, 0] - X[:, 1], np.full(20, 0.1)])
    close(fr.vif(columns), [np.inf, np.inf, fr.vif(X)[2], np.inf, np.inf])
    assert np.isnan(fr.partial_corr(columns).r[0]).all()


def test_a_failed_fit_has_no_partial_correlations():
    assert np.isnan(fr.partial_corr([[1.0, 2], [np.inf, 1], [3, 5], [2, 2]]).r).all()


@given(seed=seeds, center=st.booleans(), scale=st.booleans(), unit=st.sampled_from([1, 1e-200, 1e200]))
def test_standardize(seed, center, scale, unit):
    rng, X, _ = sample(seed, 20, 3, (2,))
    X = spoil(rng, X)
    mean, deviation = (
        np.nanmean(X, axis=1) * unit * center,
        np.nanstd(X, axis=1, ddof=1) * unit if scale else np.ones((2, 3)),
    )
    found = fr.standardize(X * unit, center=center, scale=scale)
    close(found.mean, mean)
    close(found.scale, deviation)
    close(found.values, (X * unit - mean[:, None]) / deviation[:, None])
    close(found.inverse(), X * unit)
    close(found.transform(X * unit), found.values)


def test_standardize_constants_and_frames():
    frame = pd.DataFrame({"a": np.arange(7.0), "b": 0.1})
    found = fr.standardize(frame)
    assert found.scale[1] == 1 and not found.values[:, 1].any()
    close(found.transform(frame[["b", "a"]]), found.values)


def test_standardized_coefficients():
    _, X, y = sample(8, 20, 3)
    close(fr.ols(X, y).standardized_params()[1:], naive(stats.zscore(X), stats.zscore(y)).params[1:])


@pytest.mark.parametrize("intercept", [True, False])
def test_a_tall_fit_is_examined_a_stripe_at_a_time(intercept):
    rng, X, y = sample(0, 300_000, 3)
    X, weights = spoil(rng, X, 0.01).astype(np.float32), rng.uniform(0.5, 2, len(y))
    y[:140_000] = np.nan  # the whole first stripe
    plain = naive(X.astype(float), y, weights, intercept)
    fit, used = fr.ols(X, y, weights=weights, intercept=intercept, cov="HC0"), ~np.isnan(X.sum(axis=1) + y)
    design = with_ones(X[used], intercept) * np.sqrt(weights[used, None])
    residuals = y[used] * np.sqrt(weights[used]) - design @ plain.params
    close(fit.leverage()[used], np.square(np.linalg.qr(design)[0]).sum(axis=1))
    close(fit.residuals()[used] * np.sqrt(weights[used]), residuals, 1e-7)
    close(fit.stderr, np.linalg.norm(np.linalg.pinv(design) * residuals, axis=1))
    y[-1] += 1
    with pytest.raises(ValueError, match="overwritten"):
        fit.leverage()
