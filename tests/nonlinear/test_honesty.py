"""An audit of each status on hard curves, and the coverage of intervals where that is hard."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references.published import ROOT, real_table
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, least_squares, minimize
from scipy.special import xlogy

import fastreg as fr
from fastreg import Status

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
X = np.linspace(0, 10, 40)
seeds = st.integers(0, 2**32 - 1)


def peak(x, a, centre, width, c):
    return a * np.exp(-0.5 * ((x - centre) / width) ** 2) + c


def decay(x, a, rate, c):
    return a * np.exp(-rate * x) + c


def step(x, a, middle, slope, c):
    return a / (1 + np.exp(slope * (middle - x))) + c


def hinge(x, a, knot, c):
    return a * np.maximum(x - knot, 0) + c


MODELS = {peak: [5, 4, 0.8, 1], decay: [5, 0.6, 1], step: [5, 5, 1.5, 1], hinge: [1, 4.1, 1]}
DATA = {
    "flat": lambda rng, mean: 1 + 0.3 * rng.normal(size=mean.shape),
    "partial": lambda rng, mean: np.where(X < 3.5, rng.normal(mean, 0.1), np.nan),
    "tied": lambda rng, mean: np.round(rng.normal(mean, 0.3)),
    "few counts": lambda rng, mean: rng.poisson(0.2 * mean) * 1.0,
    "a slope": lambda rng, mean: 0.2 * X + 0.3 * rng.normal(size=mean.shape),
}


def deviance(y, mean):
    return 2 * np.sum(xlogy(y, y) - xlogy(y, mean) - y + mean, axis=-1)


def warning_of(call):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        call()
    return " ".join(str(warning.message) for warning in said)


@settings(max_examples=30)
@given(seeds, st.sampled_from(list(MODELS)), st.sampled_from(list(DATA)))
@np.errstate(all="ignore")
def test_every_status_is_true(seed, model, kind):
    y = DATA[kind](np.random.default_rng(seed), np.tile(model(X, *MODELS[model]), (100, 1)))
    fits = fr.fit(model, X, y, MODELS[model])
    assert np.isin(fits.status, [Status.STALLED, Status.MAX_ITER]).mean() <= 0.05
    assert np.isfinite(fits.stderr[fits.ok]).all()
    assert np.array_equal(fits.diverging.any(axis=1), fits.status == Status.DIVERGED)
    direct = np.nansum((y - model(X, *fits.params.T[:, :, None])) ** 2, axis=1)
    np.testing.assert_allclose(fits.rss[fits.ok], direct[fits.ok], rtol=1e-7, atol=1e-12)
    np.testing.assert_allclose(fits.rss, direct, rtol=1e-3, atol=1e-12)  # a runaway's terms cancel
    for i in np.flatnonzero(fits.ok)[:8]:
        used = ~np.isnan(y[i])
        best = least_squares(lambda p: model(X[used], *p) - y[i, used], fits.params[i], x_scale="jac")  # noqa: B023
        assert 2 * best.cost >= fits.rss[i] * (1 - 1e-5) - 1e-12


def test_a_real_screen():
    screen = pd.read_csv(ROOT / "examples/data/screen.csv")
    fits = fr.fit(fr.models.dose_response, screen.columns.astype(float).to_numpy(), screen.to_numpy())
    assert np.isin(fits.status, [Status.STALLED, Status.MAX_ITER]).mean() < 0.02
    assert np.isnan(fits.stderr[fits.diverging]).all() and np.isfinite(fits.stderr[fits.ok]).all()


def test_a_runaway_is_named():
    y = 1 + 0.2 * X + 0.01 * np.sin(7 * X) + 0.001 * X**2
    fit = fr.fit(lambda x, top, half, c: top * x / (half + x) + c, X, y, [5, 5, 1], bounds={"half": (0, None)})
    assert fit.status == Status.DIVERGED and fit.diverging.tolist() == [True, True, False]
    assert fit.rss < 1.01 * fr.ols(X, y).rss


@pytest.mark.parametrize("options", [{}, {"method": "gn"}, {"max_iter": 100}, {"precision": "single"}], ids=str)
def test_low_counts_stay_above_zero_and_claim_no_precision(options):
    counts = np.random.default_rng(0).poisson(peak(X, 5, 4, 0.7, 0.02), (400, 40))
    fits = fr.fit(peak, X, counts, [5, 4, 0.7, 0.1], loss="poisson", **options)
    assert fits.ok.mean() > 0.98 and fits.fitted().min() >= -1e-6
    assert fits.at_bound[:, 3].mean() > 0.4 and not (fits.stderr[:, 3] < 1e-3).any()
    assert (np.abs(fits.params - [5, 4, 0.7, 0]) < 1.96 * fits.stderr)[:, :3].mean(axis=0).min() > 0.88


@settings(max_examples=5)
@given(seeds)
def test_low_counts_reach_the_constrained_minimum_whatever_their_neighbours(seed):
    counts = np.random.default_rng(seed).poisson(peak(X, 5, 4, 0.7, 0.02), (40, 40))
    fits = fr.fit(peak, X, counts, [5, 4, 0.7, 0], loss="poisson")
    alone = [fr.fit(peak, X, y, [5, 4, 0.7, 0], loss="poisson").params for y in counts]
    np.testing.assert_array_equal(fits.params, alone)
    for y, params, cost in zip(counts[:3], fits.params, fits.cost, strict=False):
        positive = {"type": "ineq", "fun": lambda p: peak(X, *p)}
        best = minimize(lambda p: deviance(y, np.maximum(peak(X, *p), 1e-12)), params, constraints=positive)  # noqa: B023
        assert cost <= best.fun + 1e-4


def test_a_profile_interval_at_the_edge():
    y = np.round(peak(X, 5, 4, 0.7, 0))
    fit = fr.fit(lambda x, a, c: peak(x, a, 4, 0.7, c), X, y, [5, 0.1], loss="poisson")

    def excess(c):
        best = minimize(lambda a: deviance(y, peak(X, a[0], 4, 0.7, c)), [5], method="Nelder-Mead", tol=1e-9)
        return best.fun - fit.cost - 3.841459

    assert fit.ok and fit.at_bound.tolist() == [False, True]
    np.testing.assert_allclose(fit.conf_int(method="profile")[1], [0, brentq(excess, 1e-6, 1)], atol=1e-5)


def test_a_profile_interval_follows_the_edge():
    """A narrower peak would leave a negative mean at the ends, unless the offset rises with it."""
    x, y = X[8:25], np.round(peak(X[8:25], 9, 4.1, 0.7, 0))
    fit = fr.fit(lambda x, a, width, c: peak(x, a, 4.1, width, c), x, y, [9, 0.7, 0.1], loss="poisson")
    low = fit.conf_int(method="profile")[1, 0]
    narrow = fr.fit(lambda x, a, c: peak(x, a, 4.1, low, c), x, y, [9, 1], loss="poisson")
    assert fit["c"] < 0 and narrow.cost - fit.cost == pytest.approx(3.841459, abs=1e-3)


def test_errors_beside_a_bound_cover():
    y = decay(X, 5, 0.15, 0.3) + 0.3 * np.random.default_rng(0).normal(size=(2000, 40))
    fits = fr.fit(decay, X, y, [5, 0.2, 1], bounds={"c": (0, None)})
    held = fits.at_bound[:, 2]
    assert held.mean() > 0.2 and np.isnan(fits.stderr[held, 2]).all()
    assert (np.abs(fits.params - [5, 0.15, 0]) < 2.03 * fits.stderr)[held, :2].mean(axis=0).min() > 0.95


def test_a_bound_does_not_hide_a_redundancy():
    fit = fr.fit(lambda x, a, b: a * b * x, X, 3 * X + np.sin(9 * X), [1, 1], bounds={"b": (0, 1)})
    assert fit.status == Status.RANK_DEFICIENT


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_robust_intervals_cover_on_whole_numbers(loss):
    y = np.round(peak(X, 10, 4, 0.5, 2) + 0.3 * np.random.default_rng(0).normal(size=(300, 40)))
    fits = fr.fit(peak, X, y, [10, 4, 0.5, 2], loss=loss)
    assert fits.ok.mean() > 0.95 and (np.abs(fits["a"] - 10) < 2.03 * fits.stderr[:, 0]).mean() > 0.88


def test_a_models_own_start_suits_the_bounds_and_the_loss():
    rng, doses = np.random.default_rng(0), [0, 0.01, 0.03, 0.1, 0.3, 1, 3, 10]
    flat = fr.fit(fr.models.dose_response, doses, rng.normal(1, 0.05, (200, 8)), bounds={"hill": (-10, 0)})
    dim = fr.fit(fr.models.exponential_decay, X, rng.poisson(decay(X, 100, 0.5, 0.2), (200, 40)), loss="poisson")
    assert not (flat.status == Status.BAD_START).any() and dim.ok.all()


def test_a_start_on_a_plateau_is_replaced():
    x = np.arange(400.0, 1601, 100)
    fit = fr.fit(lambda x, middle, k: step(x, 1, middle, k, 0), x, step(x, 1, 1000, 0.007, 0), [1, 1])
    np.testing.assert_allclose(fit.params, [1000, 0.007])


def test_the_warning_names_the_cause():
    y = np.round(peak(X, 100, 5, 1, 0))
    assert "sigma" in warning_of(lambda: fr.fit(peak, X, y, [100, 5, 1, 0], sigma=np.sqrt(y)))
    assert "constant" in warning_of(lambda: fr.fit(lambda x, a: a * (x - 5), X, 7 + np.sin(X), [1]))


def test_a_minimum_that_a_solvers_tolerance_blurs_is_ok():
    def model(t, a, rate):
        return solve_ivp(lambda t, y: -rate * y, (0, t[-1]), [a], t_eval=t, method="LSODA").y[0]

    y = decay(X[::4], 5, 0.4, 0) + 0.2 * np.random.default_rng(0).normal(size=(6, 10))
    fits, exact = (fr.fit(f, X[::4], y, [4, 0.3]) for f in (model, lambda t, a, rate: decay(t, a, rate, 0)))
    assert fits.ok.all() and (np.abs(fits.params - exact.params) < 0.3 * exact.stderr).all()


@pytest.mark.parametrize("plain", [lambda t: t, np.asarray], ids=["x as given", "x converted"])
def test_the_trace_pools_no_groups(plain):
    def model(t, a, rate):
        return decay(plain(t) - plain(t).min(), a, rate, 0)

    t = X + np.array([0, 3, 6, 0, 0, 0, 0, 1, 0])[:, None]
    np.testing.assert_allclose(fr.fit(model, t, np.tile(decay(X, 10, 0.25, 0), (9, 1)), [5, 0.3])["a"], 10)


def test_a_guard_that_acts_only_at_the_answer_is_kept():
    def model(x, a, rate):
        return decay(x, a, min(rate, 0.7) if type(rate) is np.float64 else rate, 0)

    y = decay(X, 3, 1, 0)
    fit = fr.fit(model, X, y, [1, 0.3])
    np.testing.assert_allclose(fit.rss, np.sum((model(X, *fit.params) - y) ** 2))


@pytest.mark.parametrize(
    "model",
    [lambda t, a, rate: decay(t - t[0], a, rate, 0), lambda t, a, rate: np.cumsum(decay(t, a, rate, 0))],
    ids=["shifted", "summed"],
)
def test_a_model_that_mixes_points_predicts_only_its_own(model):
    fit = fr.fit(model, X, model(X, 3, 0.5), [1, 1])
    np.testing.assert_allclose(fit.predict(X), model(X, 3, 0.5), rtol=1e-6)
    for ask in (lambda: fit.predict(X[10:12] + 0.1), lambda: fit.calibrate(2)):
        with pytest.raises(ValueError, match="point"):
            ask()


def test_a_peak_far_from_its_start_is_found():
    x = np.linspace(400, 700, 100)
    y = peak(x, 5, 620, 8, 1) + np.random.default_rng(0).normal(0, 0.3, (20, 100))
    assert (np.abs(fr.fit(peak, x, y, [1, 450, 5, 0])["centre"] - 620) < 2).all()


def test_a_runaway_is_open_ended_under_any_loss():
    screen = pd.read_csv(ROOT / "examples/data/screen.csv")
    doses, model = screen.columns.astype(float).to_numpy(), fr.models.dose_response
    assert (fr.fit(model, doses, screen.to_numpy(), loss="huber").status == Status.RANK_DEFICIENT).mean() < 0.02
    y = 0.2 * X + 0.001 * X**2 + 0.02 * np.sin(7 * X)  # a restart would find its minimum at a negative half
    fit = fr.fit(lambda x, top, half: top * x / (half + x), X, y, [5, 5], search="local")
    assert fit.status == Status.DIVERGED and np.isinf(fit.conf_int(method="profile")).any(axis=1).all()


def test_robust_errors_on_whole_numbers_are_not_inflated():
    y = np.round(3 + 0.06 * X + np.random.default_rng(0).normal(0, 0.4, (500, 40)))
    fits = fr.fit(lambda x, a, b: a + b * x, X, y, [1, 0], loss="huber")
    assert np.median(fits.stderr[:, 1]) == pytest.approx(fits["b"].std(), rel=0.2)


def test_a_result_notices_that_a_file_of_its_model_has_changed(tmp_path):
    np.savetxt(path := tmp_path / "gain.txt", [1.0])
    fit = fr.fit(lambda x, a, rate: decay(x, np.loadtxt(path) * a, rate, 0), X, decay(X, 3, 1, 0), [1, 0.5])
    np.savetxt(path, [2.0])
    for ask in (fit.residuals, lambda: fit.predict([1.0])):
        with pytest.raises(ValueError, match="file"):
            ask()


def test_a_gap_in_x_spoils_a_minimum_of_x_as_in_a_direct_call():
    x = np.array([X, np.where(X > 0, X, np.nan)])
    fits = fr.fit(lambda x, a, rate: decay(x - x.min(), a, rate, 0), x, [decay(X, 3, 1, 0)] * 2, [1, 0.5])
    assert fits.ok.tolist() == [True, False]


def test_no_curve_of_the_screen_runs_out_of_steps_in_its_first_attempt():
    """With two parameters that cancel, a fit can have every step rejected, whatever its radius."""
    table = real_table("screen.csv")
    doses, curves = table.columns.to_numpy(float), table.dropna().to_numpy()
    fit = fr.fit(lambda x, a, b, c, d: a + (b - a) / (1 + (x / c) ** d), doses, curves, [0, 1, 1, 1], max_iter=400)
    assert not np.any(fit.status == Status.MAX_ITER)


def test_a_retry_does_not_crawl_after_a_narrow_peak_far_from_zero():
    x, y = np.arange(32.0), 10 + np.random.default_rng(0).standard_normal((1500, 32))
    fit = fr.fit(lambda x, a, centre, width, c: a / (1 + ((x - centre) / width) ** 2) + c, x, y, [5, 16, 3, 10])
    assert not np.any(fit.status == Status.MAX_ITER)
