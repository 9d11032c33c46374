"""Every path of `ols`, `polyfit` and `RunningOLS` against naive references, and on hard inputs."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from references.linear import (
    assert_matches,
    close,
    conditioned,
    exact,
    failures_allowed,
    naive,
    sample,
    seeds,
    spoil,
    with_ones,
)

import fastreg as fr

pytestmark = pytest.mark.usefixtures("both_routes")

SHAPES = {"small": (30, 3), "tall": (515, 4), "wide": (110, 35)}
paths = pytest.mark.parametrize(("n", "p"), SHAPES.values(), ids=SHAPES)
sharing = pytest.mark.parametrize("shared", [False, True], ids=["own", "shared"])
fewer = settings(max_examples=max(settings().max_examples // 3, 1))


@paths
@sharing
@fewer
@given(seed=seeds, more=st.integers(0, 70), intercept=st.booleans(), weighted=st.sampled_from([None, "row", "fit"]))
def test_batches_with_gaps_and_weights(n, p, shared, seed, more, intercept, weighted):
    rng, X, y = sample(seed, n + more, p, (9,), shared)
    X, y[::2] = spoil(rng, X, 0.05 / p), spoil(rng, y[::2])
    weights = weighted and rng.uniform(0.1, 5, y.shape if weighted == "fit" else y.shape[1])
    weights = weighted and spoil(rng, spoil(rng, weights, 0.05), 0.05, 0.0)
    fit = fr.ols(X, y, intercept=intercept, weights=weights)
    for i in range(len(y)):
        x, w = X if shared else X[i], weights[i] if weighted == "fit" else weights
        assert_matches(fit, i, naive(x, y[i], w, intercept))
        if not shared:
            alone = fr.ols(x, y[i], intercept=intercept, weights=w)
            assert_array_equal([alone.params, alone.stderr], [fit.params[i], fit.stderr[i]])


@pytest.mark.parametrize("n", [25, 520])
@fewer
@given(seed=seeds, condition=st.integers(0, 9), scale=st.integers(0, 100), noise=st.integers(-12, 0))
def test_ill_conditioned_designs_keep_their_digits(n, seed, condition, scale, noise):
    rng = np.random.default_rng(seed)
    X, units = conditioned(rng, n, 3, 10.0**condition), 2.0 ** rng.integers(-3 * scale, 3 * scale + 1, 3)
    y, weights = 1 + X @ rng.uniform(1, 2, 3) + 10.0**noise * rng.normal(size=n), rng.uniform(0.5, 2, n)
    expected = exact(with_ones(X), y, weights)
    for response in (y, np.tile(y, (4, 1))):
        fit = fr.ols(X * units, response, weights=weights)
        error = np.abs(fit.params - expected / np.r_[1, units])
        assert (error <= 1e-11 * np.maximum(np.abs(fit.params), fit.stderr)).all()


@paths
@sharing
@fewer
@given(seed=seeds, extra=st.integers(1, 3), scale=st.integers(0, 100))
def test_the_later_dependent_columns_are_dropped(n, p, shared, seed, extra, scale):
    rng, X, y = sample(seed, n, p, (5,), shared=True)
    columns, kept = X, np.ones(p + 1, bool)
    for _ in range(extra):
        at = rng.integers(0, columns.shape[1] + 1)
        columns = np.insert(columns, at, with_ones(columns[:, :at]) @ rng.normal(size=at + 1), axis=1)
        kept = np.insert(kept, at + 1, False)
    units = 10.0 ** rng.uniform(-scale, scale, p + extra)
    with pytest.warns(fr.FitWarning, match="5 RANK_DEFICIENT"):
        fit = fr.ols(columns * units if shared else np.tile(columns * units, (5, 1, 1)), y)
    assert np.isnan([fit.params[:, ~kept], fit.stderr[:, ~kept], fit.pvalues[:, ~kept]]).all()
    assert (fit.df_resid == n - p - 1).all()
    expected = naive(X, y[3])
    close((fit.params[3] * np.r_[1, units])[kept], expected.params)
    close((fit.stderr[3] * np.r_[1, units])[kept], expected.stderr)
    close(fit.leverage()[3], expected.leverage)


@pytest.mark.parametrize("count", [1, 4])
def test_very_long_fits(count):
    rng, X, y = sample(1, 300_001, 2, (count,), shared=True)
    y[0, :140_000], weights = np.nan, spoil(rng, rng.uniform(0.5, 2, len(X)), 0.1, 0.0)
    one, two = (fr.ols(X, y, weights=weights, threads=threads) for threads in (1, 2))
    assert_array_equal([one.params, one.stderr], [two.params, two.stderr])
    for i in {0, count - 1}:
        assert_matches(one, i, naive(X, y[i], weights))


def test_very_long_fits_are_refined():
    X = np.vander(np.arange(21.0), 6, increasing=True)[:, 1:]
    sixth_difference = np.r_[1, -6, 15, -20, 15, -6, 1, np.zeros(14)]  # orthogonal to every column
    y = 1 + X.sum(axis=1) + 1e6 * sixth_difference
    fit = fr.ols(X.repeat(10_000, axis=0), y.repeat(10_000))
    assert_allclose(fit.params, 1, rtol=1e-14)


@pytest.mark.parametrize(("count", "n", "p"), [(9000, 20, 3), (150, 600, 4), (40, 90, 35)])
@sharing
def test_threads_order_and_bad_neighbours_change_no_bit(count, n, p, shared):
    rng, X, y = sample(2, n, p, (count,), shared)
    y[::7, 3] = np.nan
    first, order = fr.ols(X, y, threads=1), rng.permutation(count)
    y = y[order]
    y[0], y[1, 2:], y[2, 0] = np.nan, np.nan, np.inf
    with pytest.warns(fr.FitWarning, match="3 of") as caught:
        second = fr.ols(X if shared else X[order], y, threads=3)
    assert len(caught) == 1
    assert second.status[:3].tolist() == [fr.Status.TOO_FEW_POINTS] * 2 + [fr.Status.NONFINITE]
    assert np.isnan([second.params[:3], second.stderr[:3]]).all()
    for name in ("params", "stderr", "rss", "r2"):
        assert_array_equal(getattr(second, name)[3:], getattr(first, name)[order[3:]])


@pytest.mark.parametrize("y_unit", [1e-12, 1e12])
@pytest.mark.parametrize("cov", ["classic", "HC3"])
def test_units_only_rescale_the_fit(y_unit, cov):
    _, X, y = sample(3, 30, 3)
    units = np.array([1e100, 1e-100, 1e-9])
    plain, scaled = fr.ols(X, y, cov=cov), fr.ols(X * units, y * y_unit, cov=cov)
    close(scaled.params * np.r_[1, units] / y_unit, plain.params)
    close(scaled.pvalues, plain.pvalues)
    for method in ("studentized", "vif", "condition_number", "standardized_params"):
        close(getattr(scaled, method)(), getattr(plain, method)())
    close(scaled.anova().f, plain.anova().f)
    close(scaled.drop1().f, plain.drop1().f)


def test_epoch_seconds():
    rng, t = np.random.default_rng(4), np.arange(100.0)
    y = 0.5 * t + rng.normal(size=100)
    near, far = fr.ols(t, y), fr.ols(t + 1.7e9, y)
    close([far.params[1], far.stderr[1]], [near.params[1], near.stderr[1]], 1e-13)
    close(far.leverage(), near.leverage(), 1e-13)
    close(fr.polyfit(t + 1.7e9, y, 3).fitted(), fr.polyfit(t, y, 3).fitted(), 1e-12)


@pytest.mark.parametrize("dtype", ["f4", "u2", "?", ">f8", "i8"])
@pytest.mark.parametrize("order", "CF")
def test_any_array_gives_the_float64_answer_and_is_untouched(dtype, order):
    rng = np.random.default_rng(5)
    X, y, weights = (rng.integers(0, 3, shape).astype(dtype, order=order) for shape in [(60, 2), (5, 60), (60,)])
    for values in (X, y, weights):
        values.flags.writeable = False
    expected = fr.ols(X.astype(float), y.astype(float), weights=weights.astype(float)).params
    close(fr.ols(X, y, weights=weights).params, expected, 1e-12)
    close(fr.ols(X.tolist(), y.T.tolist(), weights=weights.tolist(), axis=0).params, expected, 1e-12)


def test_masked_and_null_points_are_left_out():
    _, X, y = sample(6, 20, 2)
    expected = fr.ols(X[y < 1], y[y < 1]).params
    close(fr.ols(X, np.ma.masked_greater(y, 1)).params, expected)
    close(fr.ols(pd.DataFrame(X), pd.Series(y, dtype="Float64").mask(y > 1)).params, expected)


def test_an_estimate_of_zero_has_its_error():
    x, y = np.arange(-2.0, 3), np.array([1.0, -1, 0, -1, 1])
    fit = fr.ols(x, y)
    assert_allclose(fit.params, 0, atol=1e-15)
    close(fit.stderr, naive(x, y).stderr)


def test_as_many_points_as_parameters():
    _, X, y = sample(7, 3, 2)
    fit = fr.ols(X, y)
    close(fit.params, np.linalg.solve(with_ones(X), y))
    assert fit.ok and np.isnan([*fit.stderr, fit.sigma, fit.fvalue, *fit.studentized()]).all()


def test_groups_keep_their_columns():
    rng, X, y = sample(8, 41, 2)
    labels = rng.permutation(np.repeat(["a", "b", "c"], [25, 2, 14]))
    X[labels == "c", 0] = 0.1
    with pytest.warns(fr.FitWarning):
        fit = fr.ols(X, y, by=labels)
    assert fit.status.tolist() == [fr.Status.OK, fr.Status.TOO_FEW_POINTS, fr.Status.RANK_DEFICIENT]
    assert_matches(fit, 0, naive(X[labels == "a"], y[labels == "a"]))
    last = naive(X[labels == "c", 1:], y[labels == "c"])
    close(fit.params[2], np.insert(last.params, 1, np.nan))
    close(fit.leverage()[labels == "c"], last.leverage)


@given(seed=seeds, degree=st.integers(0, 6), offset=st.sampled_from([0, 3, 2000]), shared=st.booleans())
def test_polyfit(seed, degree, offset, shared):
    rng = np.random.default_rng(seed)
    x, y = offset + rng.integers(-2000, 2000, 20 if shared else (4, 20)) / 512, rng.normal(size=(4, 20))
    weights, y[1, 0] = rng.uniform(0.5, 2, 20), np.nan
    fit = fr.polyfit(x, y, degree, weights=weights)
    for i in (1, 2):
        points = (x if shared else x[i])[1 if i == 1 else 0 :]
        with mpmath.workdps(100):
            powers = np.array([[mpmath.mpf(value) ** j for j in range(degree + 1)] for value in points])
        expected = exact(powers, y[i, -len(points) :], weights[-len(points) :])
        assert_allclose(fit.params[i], expected, rtol=1e-9)
        centred = naive(np.vander(points - offset, degree + 1), y[i, -len(points) :], weights[-len(points) :], False)
        close(fit.stderr[i, -1], centred.stderr[0])
        close(fit.leverage()[i, -len(points) :], centred.leverage)


@pytest.mark.parametrize("count", [1, 2, 6])
def test_polyfit_owes_nothing_to_an_x_whose_y_is_missing(count):
    _, X, y = sample(11, 30, 1, (count,), shared=True)
    X[-1], y[-1, -1] = 1e6, np.nan
    with failures_allowed():
        fit = fr.polyfit(X[:, 0], y, 5)
    expected = naive(X ** np.arange(1, 6), y[-1])
    assert_matches(fit, -1, expected)
    close(fit.leverage()[-1, :-1], expected.leverage)


@pytest.mark.parametrize("unit", [1e-60, 1e60])
def test_polyfit_in_extreme_units(unit):
    _, X, y = sample(12, 30, 1)
    plain, scaled = fr.polyfit(X[:, 0], y, 3), fr.polyfit(X[:, 0] * unit, y, 3)
    close(scaled.pvalues, plain.pvalues)
    close(scaled.drop1().p, plain.drop1().p)
    close(scaled.condition_number(), plain.condition_number())
    with pytest.warns(fr.FitWarning, match="NONFINITE"):
        assert np.isnan(fr.polyfit(X[:, 0] * unit, y, 6).params).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", ["classic", "HC2"])
def test_polyfit_is_ols_on_the_powers(intercept, cov):
    _, X, y = sample(9, 30, 1)
    powers = X ** [1, 2, 3]
    ours, plain = (
        fr.polyfit(X[:, 0], y, 3, intercept=intercept, cov=cov),
        fr.ols(powers, y, intercept=intercept, cov=cov),
    )
    close(ours.cov, plain.cov)
    close(ours.predict_interval(X[:4, 0]), plain.predict_interval(powers[:4]))
    for method in ("vif", "condition_number", "standardized_params", "cooks_distance"):
        close(getattr(ours, method)(), getattr(plain, method)())
    close(ours.anova().ss, plain.anova().ss)
    close(ours.drop1().ss, plain.drop1().ss)


@given(
    seed=seeds, cuts=st.lists(st.integers(0, 700), max_size=5), p=st.sampled_from([1, 4, 35]), intercept=st.booleans()
)
def test_running_fits_merge_to_one_fit(seed, cuts, p, intercept):
    rng, X, y = sample(seed, 700, p, (3,), shared=True)
    y, weights = spoil(rng, y), rng.uniform(0.5, 2, 700)
    y[1, :300] = np.nan
    halves = [fr.RunningOLS(intercept=intercept) for _ in range(2)]
    for i, rows in enumerate(np.split(np.arange(700), sorted(cuts))):
        halves[i % 2].update(X[rows], y[:, rows], weights=weights[rows])
    fit = halves[0].merge(pickle.loads(pickle.dumps(halves[1]))).fit()
    for i in range(3):
        assert_matches(fit, i, naive(X, y[i], weights, intercept))
    close(fit.aic, fr.ols(X, y, weights=weights, intercept=intercept).aic)


def test_a_running_fit_stays_small_and_survives_a_refused_chunk():
    _, X, y = sample(10, 2000, 2)
    X[:, 0] += 1.7e9
    running = fr.RunningOLS().update(X[:10], y[:10])
    size = len(pickle.dumps(running))
    with pytest.raises(ValueError, match="columns"):
        running.update(X[:, :1], y)
    for first in range(10, 2000, 10):
        running.update(X[first : first + 10], y[first : first + 10])
    assert len(pickle.dumps(running)) == size
    assert_allclose(running.fit().params, fr.ols(X, y).params, rtol=1e-11)
    with pytest.warns(fr.FitWarning, match="NONFINITE"):
        running.update(X[:1], [np.inf]).update(X, y).fit()


@pytest.mark.parametrize("p", [259, 277])
def test_a_wide_design_with_dependent_columns_late_in_it(p):
    rng = np.random.default_rng(p)
    X, y, dependent = rng.standard_normal((400, p)), rng.standard_normal(400), [255, 257]
    X[:, dependent] = X[:, [3, 256]] - X[:, [200, 9]]
    with failures_allowed():
        fit = fr.ols(X, y)
    plain = naive(np.delete(X, dependent, axis=1), y)
    assert np.isnan(fit.params).nonzero()[0].tolist() == [256, 258]
    close(np.delete([fit.params, fit.stderr], [256, 258], axis=1), [plain.params, plain.stderr])
