"""Curves that a transform makes straight."""

import numpy as np
import pytest
from references.linear import close, naive
from references.published import results, table

import fastreg as fr

# The curve, u(x), v(y) and the inverse of v.
FORMS = {
    "exponential": (lambda x, a, b: a * np.exp(b * x), np.positive, np.log, np.exp),
    "power": (lambda x, a, b: a * x**b, np.log, np.log, np.exp),
    "logarithmic": (lambda x, a, b: a + b * np.log(x), np.log, np.positive, np.positive),
    "exp_x": (lambda x, a, b: a + b * np.exp(x), np.exp, np.positive, np.positive),
    "reciprocal": (lambda x, a, b: 1 / (a + b * x), np.positive, np.reciprocal, np.reciprocal),
    "hyperbola": (lambda x, a, b: x / (a * x + b), np.reciprocal, np.reciprocal, np.reciprocal),
    "arrhenius": (lambda x, a, b: a * np.exp(b / x), np.reciprocal, np.log, np.exp),
    "s_curve": (lambda x, a, b: 1 / (a + b * np.exp(-x)), lambda x: np.exp(-x), np.reciprocal, np.reciprocal),
}
X = np.linspace(0.5, 4, 25)


def noisy(form, *batch):
    return FORMS[form][0](X, 2, 0.7) * np.exp(np.random.default_rng(0).normal(0, 0.002, (*batch, len(X))))


@pytest.mark.parametrize("name", ["bacteria", "bacteria_corrected"])
def test_textbook(name):
    case = results("textbook")[name]
    fit = fr.linearized("exponential", "t", "count", data=table(case["data"]))
    line, direct = fit.transformed, fit.refine(tol=1e-10)
    found = {"log_a": line.params[0], "se_log_a": line.stderr[0], "r2": line.r2, "a": fit["a"], "b": fit["b"]}
    found |= {"se_b": fit.stderr[1], "direct_a": direct["a"], "direct_b": direct["b"], "direct_rss": direct.rss}
    found |= {"direct_se_a": direct.stderr[0], "direct_se_b": direct.stderr[1]}
    for key, value in case["values"].items():
        close(found[key], value["recomputed"], 1e-8 if key.startswith("direct") else 1e-12)
    close(fit.refine().params, direct.params, 1e-7)


@pytest.mark.parametrize("form", FORMS)
def test_each_form(form):
    curve, u, v, back = FORMS[form]
    y, weights = noisy(form, 5), np.linspace(1, 2, len(X))
    y[3, 4] = np.nan
    fit = fr.linearized(form, X, y, weights=weights)
    for i in (2, 3):
        line = naive(u(X), v(y[i]), weights)
        a, b = np.exp(line.params[0]) if v is np.log else line.params[0], line.params[1]
        slopes = np.array([a if v is np.log else 1, 1])
        close(fit.params[i], [a, b])
        close(fit.stderr[i], line.stderr * slopes)
        close(fit.cov[i], line.cov * np.outer(slopes, slopes))
        close(fit.predict(X)[i], curve(X, a, b))
        close(fit.rss[i], np.nansum(weights * (y[i] - curve(X, a, b)) ** 2))
    band = fr.ols(u(X), v(y), weights=weights).predict_interval(u(X), weights=2)
    close(fit.predict_interval(X, weights=2), np.sort(back(band)))
    close(fit.calibrate(fit.predict([2.0])[:, 0], weights=1).x, [2] * 5)


@pytest.mark.parametrize("form", FORMS)
def test_the_true_form_ranks_first(form):
    ranking = fr.rank_forms(X, noisy(form))
    assert ranking.rows[ranking.rank.argmin()] == form
    assert sorted(ranking.rank) == list(range(1, 9))


def test_points_outside_the_domain_are_not_dropped_silently():
    y = 5 * np.exp(-X) + np.random.default_rng(1).normal(0, 0.05, len(X))
    y[-1] = -0.01
    with pytest.warns(fr.FitWarning, match="refine"):
        fit = fr.linearized("exponential", X, y)
    assert not fit.ok and np.isnan(fit.params).all()
    direct = fit.refine()
    assert direct.ok and direct.n_obs == len(X)
    close(direct.params, [5, -1], 0.03)
    forms = ["exponential", "logarithmic"]
    assert fr.rank_forms(X, y, forms).rank.tolist() == [2, 1]
    assert fr.rank_forms(X, y, forms, refine=True).rank.tolist() == [1, 2]


@pytest.mark.parametrize("form", FORMS)
def test_an_infinite_x_is_a_status(form):
    with pytest.warns(fr.FitWarning, match="NONFINITE"):
        assert not fr.linearized(form, np.r_[X[:-1], np.inf], noisy(form)).ok


@pytest.mark.parametrize("rate", [0.5, -0.5])
def test_an_amplitude_out_of_range_is_reported(rate):
    with pytest.warns(fr.FitWarning, match="shift x"):
        fit = fr.linearized("exponential", 2000 + X, np.exp(rate * X))
    close(fit.params, [np.nan, rate])
    close(fit.fitted(), np.exp(rate * X))


def test_groups():
    y, labels = noisy("exponential"), np.arange(len(X)) % 3 == 0
    fit, alone = fr.linearized("exponential", X, y, by=labels), fr.linearized("exponential", X[labels], y[labels])
    close(fit.params[1], alone.params)
    close(fit.residuals()[labels], alone.residuals())
    close(fit.refine().params[1], alone.refine().params, 1e-7)


def test_calibration_over_many_decades():
    x = np.geomspace(1e-12, 1e3, 30)
    fit = fr.linearized("logarithmic", x, 7 + 0.2 * np.log(x) + 0.02 * np.sin(np.arange(30)))
    np.testing.assert_allclose(fit.calibrate(fit.predict(x[2:20:2])).x, x[2:20:2], rtol=1e-5)
