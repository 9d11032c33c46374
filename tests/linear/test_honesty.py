"""Answers that the data cannot give are NaN or refused, and none is spoilt by rounding or by a false alarm."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.inputs.checksums import checksums_of

pytestmark = [pytest.mark.filterwarnings("ignore::fastreg.FitWarning"), pytest.mark.usefixtures("both_routes")]
SEEDS = st.integers(0, 2**32 - 1)


def exact_rss(X, y):
    with mpmath.workdps(80):
        design = mpmath.matrix(np.c_[np.ones(len(y)), X].tolist())
        return float(mpmath.qr_solve(design, mpmath.matrix(y.tolist()))[1] ** 2)


@given(SEEDS, st.integers(3, 11), st.sampled_from([40, 600]), st.sampled_from([1, 2000]))
def test_two_nearly_dependent_pairs_keep_their_rss(seed, decimals, n, responses):
    rng = np.random.default_rng(seed)
    cm, kg, y = rng.normal(170, 10, n).round(1), rng.normal(75, 12, n).round(1), rng.normal(size=n)
    X = np.c_[cm, (cm / 2.54).round(decimals), kg, (kg / 0.45359237).round(decimals)]
    fit = fr.ols(X, np.tile(y, (responses, 1)))
    kept = ~np.isnan(fit.params[0, 1:])
    assert_allclose([fit.rss[0], np.sum(fit.residuals()[0] ** 2)], exact_rss(X[:, kept], y), rtol=1e-2)


@pytest.mark.parametrize("scale", [1e-130, 1e-145, 1e-158, 1e-170, 1e-300])
@pytest.mark.parametrize("responses", [1, 3000])
def test_tiny_data_are_right_or_nonfinite(scale, responses):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 2)), np.tile(rng.normal(size=50) + 3, (responses, 1))
    line = lambda x, a, b: a + b * x  # noqa: E731
    for make, answer in [
        (lambda s: fr.ols(X, y * s), "pvalues"),
        (lambda s: fr.ols(X * [s, 1], y), "pvalues"),
        (lambda s: fr.ols(X * [s, 1], y, intercept=False), "pvalues"),
        (lambda s: fr.ridge(X, y[:9] * s), "r2"),
        (lambda s: fr.best_subsets(X * [1, s], y), "r2"),
        (lambda s: fr.fit(line, X[:, 0], y * s, [s, s]), "pvalues"),
    ]:
        fit = make(scale)
        if scale > 1e-135 or not (fit.status == fr.Status.NONFINITE).all():
            assert_allclose(getattr(fit, answer), getattr(make(1.0), answer), rtol=1e-6)


def panel(seed=0, n=240):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"site": rng.integers(0, 3, n), "g": rng.choice(list("abc"), n), "h": rng.choice(list("uv"), n)}
    )
    table = table.assign(x=rng.normal(size=n), z=rng.normal(size=n))
    return table.assign(y=table.x + (table.g == "b") + rng.normal(size=n) * np.exp(table.x))


def without_levels():
    """Site 0 has every level, site 1 lacks the baseline and site 2 the last."""
    table = panel()
    return table[~((table.site == 1) & (table.g == "a") | (table.site == 2) & (table.g == "c"))]


NEW = pd.DataFrame({"g": list("abc"), "x": 0.5})
LACKING = [[False, False, False], [True, False, False], [False, False, True]]


@pytest.mark.parametrize("given", [("y ~ g + x",), ("y ~ g * x",), ("y ~ C(g, contr.sum) + x",), (["g", "x"], "y")])
def test_a_level_that_a_group_lacks_is_not_predicted(given):
    table = without_levels()
    fits = fr.ols(*given, data=table, by="site")
    assert np.isnan(fits.predict(NEW)).tolist() == np.isnan(fits.predict_interval(NEW)[..., 0]).tolist() == LACKING
    assert_allclose(fits.predict(NEW)[1, 1:], fr.ols(*given, data=table[table.site == 1]).predict(NEW[1:]))


def test_ridge_does_not_predict_it_either():
    fits = fr.ridge("y ~ g + x", data=without_levels(), by="site")
    assert np.isnan(fits.predict(NEW)).tolist() == LACKING
    assert np.isnan(fits["g[T.c]"]).tolist() == [False, False, True]


def test_coefficients_whose_baseline_is_absent_are_nan():
    table = without_levels()
    fits = fr.ols("y ~ g + x", data=table, by="site")
    assert np.isnan(fits.params).tolist() == [[False] * 4, [True, True, True, False], [False, False, True, False]]
    assert_array_equal(np.isnan(fits.stderr), np.isnan(fits.params))
    assert_allclose(fits["x"][1], fr.ols("y ~ g + x", data=table[table.site == 1])["x"])


@pytest.mark.parametrize("responses", [1, 3000])
def test_a_dependent_design_predicts_only_where_the_dependency_holds(responses):
    rng = np.random.default_rng(1)
    start, length = 1.7e9 + rng.integers(0, 10**6, 60), rng.integers(1, 500, 60)
    X, y = np.c_[start, length, start + length], rng.normal(size=(responses, 60))
    new = np.array([[1.8e9, 7, 1.8e9 + 7], [1.7e9, 7, 1.7e9 + 5000]])
    for fit in (fr.ols(X, y), fr.RunningOLS().update(X, y).fit()):
        assert np.isnan(fit.predict(new)[0]).tolist() == [False, True]
        assert_allclose(fit.predict(X), fr.ols(X[:, :2], y).fitted(), atol=1e-7)


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def test_compare_needs_nested_models():
    table = panel()
    larger = fr.ols("y ~ x + g", data=table)
    assert larger.compare(fr.ols("y ~ I(2 * x + (g == 'b'))", data=table)).df_num == 2
    for smaller in (fr.ols("y ~ z", data=table), fr.ols(table.z.to_numpy(), table.y), fr.polyfit(table.x, table.y, 2)):
        with pytest.raises(ValueError, match="nested"):
            larger.compare(smaller)
    with pytest.raises(ValueError, match="different observations"):
        larger.compare(fr.ols(table.x, table.y[::-1].to_numpy()))
    x = np.linspace(0, 5, 40)
    y = decay(x, 3, 1, 1) + 0.1 * table.z[:40].to_numpy()
    curve = fr.fit(decay, x, y, [1, 1, 1])
    assert curve.compare(fr.fit(lambda x, a, tau: a * np.exp(-x / tau), x, y, [1, 1])).pvalue < 0.01
    with pytest.raises(ValueError, match="nested"):
        curve.compare(fr.fit(lambda x, a, b: a / (1 + b * x * x), x, y, [1, 1]))


def naive_wald(X, y, kind, restrictions):
    inverse = np.linalg.inv(X.T @ X)
    params, leverage = inverse @ X.T @ y, np.diag(X @ inverse @ X.T)
    squares = (y - X @ params) ** 2 * {"HC0": 1, "HC1": len(y) / (len(y) - X.shape[1]), "HC3": (1 - leverage) ** -2}[
        kind
    ]
    values, cov = restrictions @ params, restrictions @ inverse @ (X.T * squares) @ X @ inverse @ restrictions.T
    return values @ np.linalg.solve(cov, values) / len(values)


@given(SEEDS, st.sampled_from(["HC0", "HC1", "HC3"]))
def test_f_tests_follow_the_covariance(seed, kind):
    table = panel(seed, 60)
    X, y = np.column_stack([np.ones(60), table.x, table.g == "b", table.g == "c", table.z]), table.y.to_numpy()
    fit, terms = fr.ols("y ~ x + g + z", data=table, cov=kind), [[1], [2, 3], [4]]
    assert_allclose(fit.drop1().f, [naive_wald(X, y, kind, np.eye(5)[own]) for own in terms])
    assert_allclose(fit.anova().f[:3], [naive_wald(X, y, kind, np.linalg.qr(X).R[own]) for own in terms])
    assert_allclose([fit.fvalue, fit.compare().fvalue], naive_wald(X, y, kind, np.eye(5)[1:]))
    assert_allclose(fit.compare(fr.ols("y ~ x", data=table)).fvalue, naive_wald(X, y, kind, np.eye(5)[2:]))
    doubled = fr.ols("y ~ x + g + z + I(2 * z)", data=table, cov=kind)
    assert_allclose([*doubled.drop1().f, doubled.fvalue], [*fit.drop1().f[:2], np.nan, np.nan, fit.fvalue])
    cubic = fr.polyfit(table.x + 2, y, 3, cov=kind)
    assert_allclose(cubic.drop1().p, cubic.pvalues[1:], rtol=1e-6)


def test_drop1_leaves_out_a_term_under_its_interaction():
    table = fr.ols("y ~ g * h + x * z + x:g", data=panel()).drop1()
    assert [name for name, f in zip(table.rows, table.f, strict=True) if f == f] == ["g:h", "x:z", "x:g"]


@pytest.mark.parametrize("p", [28, 29, 200])
def test_default_ridge_does_not_interpolate(p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30, 3)) @ rng.normal(size=(3, p)) + 0.1 * rng.normal(size=(200, 30, p))
    assert fr.ridge(X, X[..., 0] + 0.3 * rng.normal(size=(200, 30))).effective_df.max() < 27.9


def test_the_summary_says_when_r2_is_about_zero():
    assert "about zero" in fr.ols("y ~ x - 1", data=panel()).summary()
    assert "about zero" not in fr.ols("y ~ x", data=panel()).summary()


def naive_checksum(values):
    total = 0
    for position, bits in enumerate(values.ravel().view(np.uint64).tolist()):
        keyed = bits ^ (position * 0x1E3779B97F4A7C15 % 2**64)
        total += (keyed % 2**32) * (keyed >> 32) + bits
    return total % 2**64


@given(SEEDS, st.integers(1, 20), st.integers(0, 20), st.integers(1, 3), st.permutations([0, 1, 2]))
def test_a_checksum_does_not_depend_on_the_layout(seed, fits, n, p, order):
    values = np.random.default_rng(seed).normal(size=(fits, n, p))
    laid_out = values.transpose(order).copy().transpose(np.argsort(order))
    assert checksums_of([laid_out], fits).tolist() == list(map(naive_checksum, values))


@pytest.mark.parametrize("shape", [(40,), (5, 40), (3000, 200), (400_000,)])
@pytest.mark.parametrize("change", ["negate", "swap", "last bit"])
def test_any_change_to_the_data_is_noticed_and_no_other(shape, change):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=shape[-1]), rng.integers(1, 99, shape).astype(float)
    fit, original = fr.ols(x, y), y.copy()
    fit.residuals()
    flat = y.reshape(-1)
    if change == "last bit":
        flat[-1] = np.nextafter(flat[-1], 0)
    else:
        flat[:4] = -flat[:4] if change == "negate" else flat[3::-1].copy()
    with pytest.raises(ValueError, match="overwritten"):
        fit.residuals()
    assert_array_equal(fit.with_data(x, original).residuals(), fr.ols(x, original).residuals())
