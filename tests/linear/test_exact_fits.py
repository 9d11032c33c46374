"""No test statistic comes from residuals at the rounding level."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
ROW_COUNT = 40


@st.composite
def draw_exact_problem(draw):
    """Return columns in any order and units, responses that they reproduce, and which coefficients are not zero."""
    generator = np.random.default_rng(draw(st.integers(0, 999)))
    X = (generator.normal(size=(ROW_COUNT, 4)) + draw(st.sampled_from([0, 100]))) * 10.0 ** generator.uniform(-4, 4, 4)
    is_used, intercept = np.array(draw(st.lists(st.booleans(), min_size=4, max_size=4))), draw(st.booleans())
    y = (generator.uniform(1, 2, (20, 4)) * is_used / X.std(axis=0)) @ X.T + generator.uniform(1, 1000, (20, 1))
    if intercept:
        return X, y, True, np.r_[True, is_used]
    order = list(draw(st.permutations(range(5))))
    return np.c_[X, np.ones(ROW_COUNT)][:, order], y, False, np.r_[is_used, True][order]


def assert_certain_or_unknown(pvalues, is_nonzero):
    np.testing.assert_array_equal(pvalues, np.broadcast_to(np.where(is_nonzero, 0.0, np.nan), pvalues.shape))


@settings(max_examples=40)
@given(draw_exact_problem(), st.sampled_from([{}, {"cov": "HC1"}, {"weights": np.linspace(1, 9, ROW_COUNT)}]))
def test_every_test_of_an_exact_fit_is_certain_or_unknown(problem, options):
    X, y, intercept, is_nonzero = problem
    fit = fr.ols(X, y, intercept=intercept, **options)
    assert_certain_or_unknown(fit.pvalues, is_nonzero)
    assert_certain_or_unknown(fit.drop1().p, is_nonzero[int(intercept) :])
    assert_certain_or_unknown(fit.contrast(np.eye(5)).pvalues, is_nonzero)
    assert_certain_or_unknown(fit.f_pvalue, is_nonzero[int(intercept) :].any())
    assert_certain_or_unknown(fit.compare().pvalue, is_nonzero[int(intercept) :].any())
    assert not (fit.anova().p > 0).any()
    assert (fit.conf_int()[:, ~is_nonzero].prod(axis=-1) <= 0).all()
    for values in (fit.durbin_watson(), fit.jarque_bera().pvalue, fit.breusch_pagan().pvalue, fit.studentized()):
        assert np.isnan(values).all()


@settings(max_examples=20)
@given(draw_exact_problem())
def test_exact_windows_and_streams_are_certain_or_unknown(problem):
    X, y, intercept, is_nonzero = problem
    assert_certain_or_unknown(fr.rolling_ols(X, y, 20, intercept=intercept).pvalues[:, 19:], is_nonzero)
    stream = fr.RunningOLS(intercept=intercept)
    for rows in (slice(15), slice(15, None)):
        stream.update(X[rows], y[0, rows])
    assert_certain_or_unknown(stream.fit().pvalues, is_nonzero)


def test_scan_gives_no_pvalue_for_a_candidate_that_the_covariates_reproduce():
    generator = np.random.default_rng(0)
    covariates, trait = generator.integers(0, 3, (60, 2)).astype(float), generator.normal(size=60)
    candidates = generator.integers(1, 9, (500, 2)) @ covariates.T / 10
    assert np.isnan(fr.ols(np.c_[covariates, trait], candidates).pvalues[:, -1]).all()


@pytest.mark.parametrize("degree", [2, 3])
def test_exact_polynomial_in_calendar_years_has_no_test_of_its_highest_power(degree):
    years = 2000 + np.random.default_rng(0).uniform(0, 30, (100, 32))
    assert np.isnan(fr.polyfit(years, 0.1 * years - 200, degree).pvalues[:, -1]).all()


def test_small_real_noise_keeps_its_tests():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(ROW_COUNT, 2))
    noise = generator.normal(size=(50, ROW_COUNT))
    expected = fr.ols(X, noise).tvalues[:, 2]
    np.testing.assert_allclose(fr.ols(X, 1 + X[:, 0] + 1e-13 * noise).tvalues[:, 2], expected, atol=0.02)
