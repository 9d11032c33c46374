"""Each rolling or expanding window equals a fresh fit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from references.linear import assert_matches, close, failures_allowed, naive, sample, seeds, spoil

import fastreg as fr


def assert_windows(fit, index, X, y, window, min_obs, ends, weights=None, intercept=True):
    weights = np.ones(len(y)) if weights is None else weights
    usable = ~np.isnan(X.sum(axis=1) + y) & (weights > 0)
    for end in ends:
        rows = slice(max(end + 1 - window, 0) if window else 0, end + 1)
        assert fit.n_obs[index(end)] == usable[rows].sum()
        if usable[rows].sum() < min_obs:
            assert fit.status[index(end)] == fr.Status.TOO_FEW_POINTS
            assert np.isnan([fit.params[index(end)], fit.stderr[index(end)]]).all()
        else:
            assert_matches(fit, index(end), naive(X[rows], y[rows], weights[rows], intercept), 1e-8)


@pytest.mark.parametrize(
    "windows", [st.integers(8, 70), st.integers(248, 600), st.none()], ids=["short", "long", "all"]
)
@given(seed=seeds, data=st.data(), n=st.integers(1, 1200), p=st.integers(1, 3), flags=st.tuples(*[st.booleans()] * 3))
def test_windows_equal_fresh_fits(windows, seed, data, n, p, flags):
    window, (intercept, weighted, shared) = data.draw(windows), flags
    rng, X, y = sample(seed, n, p, (3,), shared)
    X, y, weights = (
        spoil(rng, X, 0.02),
        spoil(rng, y),
        spoil(rng, rng.uniform(0.5, 2, n), 0.05, 0.0) if weighted else None,
    )
    with failures_allowed():
        fit = fr.rolling_ols(X, y, window, min_obs=6, weights=weights, intercept=intercept)
    assert fit.params.shape == (3, n, p + intercept)
    ends = {
        0,
        n - 1,
        *rng.integers(0, n, 8),
        *(end for end in (5, 249, 250, (window or 1) - 1, window or 0) if end < n),
    }
    assert_windows(fit, lambda end: (2, end), X if shared else X[2], y[2], window, 6, ends, weights, intercept)


@pytest.mark.parametrize("window", [20, 300, 9000, None])
def test_a_long_series(window):
    rng, X, y = sample(1, 40_000, 2)
    fit = fr.rolling_ols(X, y, window)
    assert fit.ok.tolist() == [end + 1 >= (window or 3) for end in range(len(y))]
    assert_windows(fit, int, X, y, window, window or 3, [*rng.integers(9, len(y), 15), len(y) - 1])


def test_many_columns():
    _, X, y = sample(2, 200, 70)
    assert_windows(fr.rolling_ols(X, y, 100), int, X, y, 100, 100, [98, 99, 100, 150, 199])


@pytest.mark.parametrize("window", [10, 300])
@pytest.mark.parametrize("outlier", [1e9, 1e150, np.inf, np.nan])
def test_an_outlier_that_has_left_leaves_no_trace(window, outlier):
    _, X, y = sample(3, 1000, 2)
    clean, X[310, 0] = fr.rolling_ols(X, y, window), outlier
    with failures_allowed():
        fit = fr.rolling_ols(X, y, window)
    free = np.r_[:310, 310 + window : 1000]
    close(fit.params[free], clean.params[free], 1e-11)
    close(fit.stderr[free], clean.stderr[free], 1e-11)
    assert fit.ok[310 : 310 + window].tolist() == [np.isfinite(outlier)] * window


@pytest.mark.parametrize("window", [12, None])
def test_groups_roll_apart_in_the_tables_order(window):
    rng, X, y = sample(4, 700, 2)
    labels = rng.choice([0, 1, 2, 3, np.nan], 700, p=[0.6, 0.2, 0.17, 0.01, 0.02])
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "g": labels})
    fit = fr.rolling_ols("y ~ a + b", window, data=frame, by="g", min_obs=5)
    assert not fit.ok[np.isnan(labels)].any()
    for label in range(4):
        (rows,) = np.nonzero(labels == label)
        assert_windows(fit, rows.__getitem__, X[rows], y[rows], window, 5, range(0, len(rows), 5))


@pytest.mark.parametrize("window", [30, None])
@pytest.mark.parametrize(("count", "n"), [(30, 900), (14, 15_000), (3, 30_000)])
def test_threads_and_company_change_no_bit(window, count, n):
    _, X, y = sample(5, n, 2, (count,))
    alone = fr.rolling_ols(X[0], y[0], window).params
    for threads in (1, 3):
        assert_array_equal(fr.rolling_ols(X, y, window, threads=threads).params[0], alone)


def test_a_window_with_a_constant_column():
    _, X, y = sample(6, 60, 2)
    X[20:40, 0] = 0.3
    with pytest.warns(fr.FitWarning, match="11 RANK_DEFICIENT"):
        fit = fr.rolling_ols(X, y, 10)
    close(fit.params[35], np.insert(naive(X[26:36, 1:], y[26:36]).params, 1, np.nan))
    close(fit.drop1().f[[35, 50]], [[np.nan] * 2, fit.tvalues[50, 1:] ** 2])


@pytest.mark.parametrize("options", [{"window": 2}, {"window": 5, "min_obs": 6}, {"window": 5, "min_obs": 0}])
def test_impossible_windows_are_refused(options):
    with pytest.raises(ValueError, match=r"window|min_obs"):
        fr.rolling_ols(*sample(7, 20, 2)[1:], **options)
