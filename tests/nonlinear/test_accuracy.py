"""Nonlinear fits against NIST, R, the textbook, SciPy and a plain Gauss-Newton."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.curves import START, X, decay, decays, from_expression, gauss_newton, nist_problems, untraceable
from references.published import digits, results, table
from scipy.optimize import least_squares

import fastreg as fr
from fastreg.kernels import record


def test_all_54_nist_runs():
    runs = 0
    for name, model, x, y, case in nist_problems():
        together = fr.fit(model, x, [y, y], case["starts"])
        for i, start in enumerate(case["starts"]):
            fit = fr.fit(model, x, y, start)
            assert fit.ok, name
            assert digits(fit.params, case["certified"]) >= 6, name
            assert digits(fit.stderr, case["certified_sd"]) >= (3 if name == "Lanczos1" else 4), name
            np.testing.assert_array_equal(together.params[i], fit.params)
            runs += 1
    assert runs == 54


def test_nist_success_does_not_hang_on_rounding():
    """Another processor, or other units, perturbs every step about this much."""
    rng = np.random.default_rng(0)
    for name, model, x, y, case in nist_problems():
        starts = np.repeat(case["starts"], 20, axis=0) * (1 + 1e-13 * rng.standard_normal((40, case["k"])))
        assert digits(fr.fit(model, x, np.tile(y, (40, 1)), starts).params, case["certified"]) >= 6, name


def test_history_replays_whichever_attempt_won():
    retried = 0
    for name, model, x, y, case in nist_problems():
        fit = fr.fit(model, x, y, case["starts"][0])
        retried += fit._field(record.ATTEMPT)[0] > 0
        assert digits(fit.history().b1[-1], fit["b1"]) >= 4, name
    assert retried


@pytest.mark.filterwarnings("ignore")
def test_jittered_starts_succeed_as_often_as_scipy_and_ok_means_a_minimum():
    rng, ours, theirs = np.random.default_rng(0), 0, 0
    tight = {"jac": "cs", "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "max_nfev": 1000}
    for name, model, x, y, case in nist_problems():
        starts = np.repeat(case["starts"], 2, axis=0) * np.exp(0.2 * rng.standard_normal((4, case["k"])))
        fits = fr.fit(model, x, np.tile(y, (4, 1)), starts)
        for start, params, ok, rss in zip(starts, fits.params, fits.ok, fits.rss, strict=True):

            def residuals(b, model=model, x=x, y=y):
                return model(x, *b) - y

            ours += ok and digits(params, case["certified"]) >= 4
            theirs += digits(least_squares(residuals, start, **tight).x, case["certified"]) >= 4
            if ok:
                assert 2 * least_squares(residuals, params, x_scale="jac", **tight).cost >= rss * (1 - 1e-6) - 1e-20, (
                    name
                )
    assert ours >= theirs > 80


@pytest.mark.parametrize("name", results("nls"))
def test_r_nls(name):
    case = results("nls")[name]
    data, expected = table(case["data"]).query(case["subset"]), case["converged"]
    model = from_expression(case["model"], case["parameters"], ("conc",))
    weights = case["weights"] and data.eval(case["weights"])
    fit = fr.fit(model, data.conc, data[case["response"]], case["start"], weights=weights)
    np.testing.assert_allclose(fit.params, expected["coef"], rtol=1e-6)
    np.testing.assert_allclose(fit.stderr, expected["se"], rtol=1e-6)
    np.testing.assert_allclose(fit.cov, expected["vcov"], rtol=1e-5)
    np.testing.assert_allclose([fit.rss, fit.sigma], [expected["rss"], expected["sigma"]], rtol=1e-10)
    np.testing.assert_allclose(fit.fitted(), expected["fitted"], rtol=1e-6)
    np.testing.assert_allclose(fit.conf_int(), expected["confint95_wald"], rtol=1e-6)
    np.testing.assert_allclose(fit.conf_int(method="profile"), expected["confint95_profile"], rtol=1e-6)
    np.testing.assert_allclose([fit.loglik, fit.aic, fit.bic], [case["nls"][key] for key in ("loglik", "aic", "bic")])


def test_langmuir_step_by_step():
    data, expected = table("langmuir.csv"), results("textbook")["langmuir"]
    arguments = fr.models.langmuir, data.concentration, data.adsorbed, [261.39, 5.98]
    with pytest.warns(fr.FitWarning, match="MAX_ITER"):
        np.testing.assert_allclose(fr.fit(*arguments, method="gn", max_iter=1).params, [72.630, 2.9635], rtol=2e-5)
    path = fr.fit(*arguments, method="gn").history()
    np.testing.assert_allclose(np.c_[path.a, path.b][1:8], expected["gauss_newton"]["iterates"][:7], rtol=1e-9)
    for fit in (fr.fit(*arguments), fr.fit(*arguments[:3])):
        values = [expected["values"][key]["recomputed"] for key in ("a", "b", "se_a", "se_b", "rss")]
        np.testing.assert_allclose([*fit.params, *fit.stderr, fit.rss], values, rtol=2e-6)


def test_gauss_newton_solves_a_linear_model_in_one_step():
    y = decays(1)[0]
    fit, line = fr.fit(lambda x, a, b, c: a + b * x + c * x**2, X, y, [0, 0, 0], method="gn"), fr.polyfit(X, y, 2)
    assert fit.n_iter == 1
    np.testing.assert_allclose([fit.params, fit.stderr], [line.params, line.stderr], rtol=1e-11)


@given(seed=st.integers(0, 2**32), n=st.sampled_from([8, 9, 33, 100, 2051]), own_x=st.booleans(), traced=st.booleans())
def test_equals_a_scalar_gauss_newton(seed, n, own_x, traced):
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 4, n) + rng.uniform(0, 0.1, (3, n) if own_x else n)
    y, weights = decays(3, seed, 0.5, x), rng.uniform(0.5, 2, (3, n))
    y[0, 2], weights[1, 3] = np.nan, 0
    fits = fr.fit(decay if traced else untraceable(decay), x, y, START, weights=weights)
    assert fits.path == ("traced" if traced else "finite differences")
    for i, used in enumerate((weights > 0) & ~np.isnan(y)):
        params, stderr, rss = gauss_newton(
            decay, (x[i] if own_x else x)[used], y[i, used], fits.params[i], weights[i, used]
        )
        np.testing.assert_allclose(fits.params[i], params, rtol=1e-7 if traced else 1e-5)
        np.testing.assert_allclose(fits.stderr[i], stderr, rtol=1e-6 if traced else 1e-4)
        assert fits.rss[i] == pytest.approx(rss, rel=1e-9)


def test_an_ill_conditioned_long_curve_keeps_its_errors():
    x = np.linspace(100, 101, 3000)
    y = 3 + x - 0.01 * x**2 + np.random.default_rng(0).standard_normal(3000)
    fit, line = fr.fit(lambda x, a, b, c: a + b * x + c * x**2, x, y, [1, 1, 1]), fr.polyfit(x, y, 2)
    np.testing.assert_allclose([fit.params, fit.stderr], [line.params, line.stderr], rtol=1e-7)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1e-12), (1, 1e12), (1e-9, 1), (1e9, 1e-100), (2.0**-30, 2.0**70)])
@pytest.mark.parametrize("model", [decay, untraceable(decay)])
def test_units_change_nothing(x_unit, y_unit, model):
    y, units, start = decays(20), np.array([y_unit, 1 / x_unit, y_unit]), np.array([5.0, 6, 1])
    plain, scaled = fr.fit(model, X, y, start), fr.fit(model, X * x_unit, y * y_unit, start * units)
    np.testing.assert_allclose(scaled.params / units, plain.params, rtol=1e-5)
    np.testing.assert_allclose(scaled.stderr / units, plain.stderr, rtol=1e-4)
    if model is decay:
        np.testing.assert_array_equal(scaled.n_iter, plain.n_iter)


@pytest.mark.parametrize("model", [decay, untraceable(decay)])
def test_an_estimate_or_a_start_of_zero(model):
    y = decays(1)[0]
    y -= fr.fit(decay, X, y, START, tol=1e-12)["c"]
    fit = fr.fit(model, X, y, [0, 0.5, 0])
    assert abs(fit["c"]) < 1e-5
    np.testing.assert_allclose(fit.stderr, gauss_newton(decay, X, y, fit.params)[1], rtol=1e-4)


def test_single_precision():
    y = decays(40)
    single, double = (fr.fit(decay, X, y, START, precision=precision) for precision in ("single", "double"))
    assert (np.abs(single.params - double.params) < 0.01 * double.stderr).all()
    np.testing.assert_allclose(single.stderr, double.stderr, rtol=2e-3)
    np.testing.assert_allclose(single.residuals(), double.residuals(), atol=0.01)
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT|STALLED"):
        fr.fit(lambda x, a, b, c: a + b * x + c * x**2, X + 1000, y[0], [1, 1, 1], precision="single")


def test_many_parameters():
    x, rng = np.linspace(0, 1, 200), np.random.default_rng(0)
    waves, y = np.cos(np.pi * np.arange(20) * x[:, None]), rng.standard_normal(200)
    fit = fr.fit(lambda x, *p: sum(c * np.cos(np.pi * j * x) for j, c in enumerate(p)), x, y, np.ones(20))
    np.testing.assert_allclose(fit.params, np.linalg.lstsq(waves, y)[0], atol=1e-12)
    with pytest.raises(ValueError, match="128"):
        fr.fit(lambda x, *p: sum(p), x, y, np.ones(129))
