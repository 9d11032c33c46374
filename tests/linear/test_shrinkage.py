"""Ridge and principal-component regression against MASS and their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from references.linear import close, naive, sample, seeds, spoil, with_ones
from references.published import results, table

import fastreg as fr

shapes = st.sampled_from([(25, 4), (12, 30), (9, 8), (520, 3), (70, 35)])


def standardized(X, y, weights, intercept=True):
    """The weighted, standardised X and y, and the function that takes slopes back to the original units."""
    used = ~np.isnan(y) & (weights > 0)
    X, y, weights = X[used], y[used], weights[used] / weights[used].mean()
    x_mean, y_mean = (np.average(values, 0, weights) * intercept for values in (X, y))
    scale, root = np.sqrt(np.average((X - x_mean) ** 2, 0, weights)), np.sqrt(weights)

    def original(slopes):
        return np.r_[y_mean - x_mean @ (slopes / scale), slopes / scale][1 - intercept :]

    return (X - x_mean) / scale * root[:, None], (y - y_mean) * root, original


@pytest.mark.parametrize("name", results("ridge"))
def test_mass(name):
    case = results("ridge")[name]
    frame = table(case["data"])
    X, y, n = frame[case["columns"][1:]], frame[case["response"]], len(frame)
    path = fr.ridge(X, y, case["lambda"])
    close(path.params, case["coef"])
    close(path.params[:, 1:] * case["scales"], case["coef_scaled"])
    close(fr.standardize(X).scale * np.sqrt(1 - 1 / n), case["scales"])
    mass_gcv = path.rss / (n - path.effective_df) ** 2
    close(mass_gcv, case["gcv"])
    assert path.alpha[mass_gcv.argmin()] == case["lambda_best_gcv"]
    close(fr.ridge(X, y, "hkb").alpha, case["hkb"])
    plain, p = fr.ols(X, y), X.shape[1]
    close((p - 2) * n / p / plain.fvalue, case["lw"])


@given(seed=seeds, shape=shapes, shared=st.booleans(), intercept=st.booleans(), scale=st.integers(0, 100))
def test_ridge_and_pcr_equal_their_definitions(seed, shape, shared, intercept, scale):
    rng, X, y = sample(seed, *shape, (5,), shared)
    y[1, 2], weights = np.nan, rng.uniform(0.5, 2, shape[0]) * (np.arange(shape[0]) != 4)
    units, alphas = 10.0 ** rng.uniform(-scale, scale, shape[1]), [0.01, 3.0]
    options, back = {"weights": weights, "intercept": intercept}, np.r_[1, units][1 - intercept :]
    path, pcr = fr.ridge(X * units, y, alphas, **options), fr.pcr(X * units, y, 2, **options)
    for i in (0, 1):
        x = X if shared else X[i]
        Z, z, original = standardized(x, y[i], weights, intercept)
        for step, alpha in enumerate(alphas):
            solver = np.linalg.solve(Z.T @ Z + alpha * np.eye(shape[1]), Z.T)
            params = original(solver @ z)
            close(path.params[i, step] * back, params, 1e-8)
            rss = np.nansum(weights * (y[i] - with_ones(x, intercept) @ params) ** 2)
            close(path.gcv[i, step], rss / (len(z) - intercept - np.trace(Z @ solver)) ** 2, 1e-7)
        leading = np.linalg.svd(Z, full_matrices=False)[2][:2].T
        close(pcr.params[i] * back, original(leading @ np.linalg.lstsq(Z @ leading, z)[0]), 1e-8)


def criterion(fit, p):
    """What the default minimises: GCV, with one more parameter counted where least squares (nearly) interpolates."""
    n = np.reshape(fit.n_obs, np.shape(fit.n_obs) + (1,) * (np.ndim(fit.rss) - np.ndim(fit.n_obs)))
    with np.errstate(divide="ignore"):
        return fit.rss / np.maximum(n - 1 - (n - 1 - p < 2) - fit.effective_df, 0) ** 2


@given(seed=seeds, shape=shapes, shared=st.booleans())
def test_gcv_finds_the_minimum(seed, shape, shared):
    rng, X, y = sample(seed, *shape, (4,), shared)
    y = spoil(rng, y, 0.03)
    chosen, path = fr.ridge(X, y), fr.ridge(X, y, np.geomspace(1e-4, 1e6, 200))
    assert (criterion(chosen, shape[1]) <= criterion(path, shape[1]).min(axis=1) * (1 + 1e-4)).all()
    close(chosen.params[0], fr.ridge(X if shared else X[0], y[0], chosen.alpha[0]).params, 1e-7)


@pytest.mark.parametrize("shape", [(20, 5), (10, 25)])
@pytest.mark.parametrize("seed", range(3))
def test_leaving_one_out_finds_the_minimum(shape, seed):
    rng, X, y = sample(seed, *shape)
    y[3], weights = np.nan, rng.uniform(0.5, 2, len(y))
    Z, z, _ = standardized(X, y, weights)
    A = np.column_stack([np.sqrt(np.delete(weights, 3)), Z])

    def press(alpha):
        penalty = np.diag(np.r_[0, np.full(shape[1], alpha)])
        fits = [np.linalg.solve(A.T @ A - np.outer(a, a) + penalty, A.T @ z - a * b) for a, b in zip(A, z, strict=True)]
        return np.sum((z - np.sum(A * fits, axis=1)) ** 2)

    best = min(map(press, np.geomspace(1e-3, 1e5, 60)))
    assert press(fr.ridge(X, y, "loo", weights=weights).alpha) <= best * (1 + 1e-5)


@pytest.mark.parametrize("rule", ["gcv", "loo", "hkb"])
@pytest.mark.parametrize("shared", [False, True])
def test_a_batch_equals_its_fits(rule, shared):
    rng, X, y = sample(1, 20, 4, (300,), shared)
    y[::9, 2], order = np.nan, rng.permutation(300)
    fit = fr.ridge(X, y, rule, threads=1)
    assert_array_equal(fr.ridge(X if shared else X[order], y[order], rule, threads=3).params, fit.params[order])
    for i in (0, 1):
        close(fit.params[i], fr.ridge(X if shared else X[i], y[i], rule).params, 1e-6)


@pytest.mark.parametrize("rule", ["gcv", "loo", "hkb"])
def test_a_constant_response_is_its_mean(rule):
    fit = fr.ridge(sample(2, 20, 4)[1], np.full(20, 3.0), rule)
    close(fit.params, [3, 0, 0, 0, 0])


def test_the_setting_may_follow_a_formula():
    frame = table("cement.csv")
    for method, setting in [(fr.ridge, 0.5), (fr.ridge, "loo"), (fr.pcr, 1)]:
        close(method("y ~ x1 + x2", setting, data=frame).params, method(frame[["x1", "x2"]], frame.y, setting).params)


def test_shares_of_variance():
    _, X, y = sample(3, 30, 5)
    shares = np.cumsum(np.linalg.eigvalsh(np.corrcoef(X.T))[::-1]) / 5
    assert [fr.pcr(X, y, share).components for share in (shares[1] - 1e-6, shares[1] + 1e-6, 1.0)] == [2, 3, 5]
    close(fr.pcr(X, y, 5).params, naive(X, y).params)
    close(fr.pcr(X, y, 0).params, [y.mean(), 0, 0, 0, 0, 0])


def test_constant_and_repeated_columns():
    _, X, y = sample(4, 30, 2)
    columns = np.column_stack([X, X[:, 0], np.full(30, 0.1)])
    params = fr.ridge(columns, y, 1).params
    close(params[3:], [params[1], 0])
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        close(fr.ridge(columns, y, 0).rss, naive(X, y).rss)


@pytest.mark.parametrize("alpha", [-1, np.nan, np.inf, [], [[1.0]], "aic", "hkb"])
def test_bad_penalties_are_refused(alpha):
    with pytest.raises(ValueError, match="alpha"):
        fr.ridge(*sample(5, 5, 8)[1:], alpha)


@pytest.mark.parametrize("shape", [(40, 3), (8, 30), (20, 15)])
def test_no_nearby_alpha_has_a_lower_gcv(shape):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200, *shape))
    y = X[..., :3].sum(axis=2) + rng.standard_normal((200, shape[0]))
    fits = fr.ridge(X, y)
    for design, response, alpha, gcv in zip(X, y, fits.alpha, criterion(fits, shape[1]), strict=True):
        nearby = fr.ridge(design, response, alpha * np.array([0.9, 0.999, 1.001, 1.1]))
        assert gcv <= criterion(nearby, shape[1]).min() * (1 + 1e-7)
