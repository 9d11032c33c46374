"""Generated instances of each situation in which a status, a start or an interval is easy to get wrong."""

import math
import signal
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references.curves import untraceable
from references.field_models import evaluate_gaussian, evaluate_spgr
from references.interval_audit import compute_profile_heights, measure_shared_coverage
from scipy.optimize import least_squares

import fastreg as fr
from fastreg import Status
from fastreg.nonlinear.solvers import cpu

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
X = np.linspace(0, 10, 50)
seeds = st.integers(0, 2**32 - 1)


def evaluate_peak(x, height, center, sigma, offset):
    return evaluate_gaussian(x, height, center, sigma) + offset


def evaluate_decay(x, amplitude, rate, offset):
    return amplitude * np.exp(-rate * x) + offset


def add_noise(values, standard_deviation, seed, fit_count=20):
    return values + standard_deviation * np.random.default_rng(seed).normal(size=(fit_count, values.shape[-1]))


@given(seeds, st.floats(0.15, 0.7), st.floats(0.5, 2), st.floats(-0.5, 0.5))
def test_start_on_weaker_peak_is_kept(seed, height, width_factor, shift):
    x = np.linspace(0, 30, 300)
    y = add_noise(evaluate_peak(x, height, 8, 0.4, 1) + evaluate_gaussian(x, 1, 20, 0.4), 0.01, seed)
    fits = fr.fit(evaluate_peak, x, y, [height, 8 + 0.4 * shift, 0.4 * width_factor, 1])
    assert fits.ok.all() and not fits.restarted.any() and (np.abs(fits["center"] - 8) < 0.1).all()


@pytest.mark.parametrize("max_iter", [None, 50])
def test_collapsed_sigmoid_is_restarted_unless_search_is_local(max_iter):
    def evaluate_sigmoid(x, height, midpoint, rate, offset):
        return height / (1 + np.exp(rate * (midpoint - x))) + offset

    x = np.random.default_rng(0).permutation(np.linspace(300, 900, 12))
    y = add_noise(evaluate_sigmoid(x, 5, 600, 0.02, 1), 0.05, 0)
    auto, local = (fr.fit(evaluate_sigmoid, x, y, [1] * 4, search=s, max_iter=max_iter) for s in ("auto", "local"))
    assert auto.restarted.all() and auto.ok.all() and (np.abs(auto["midpoint"] - 600) < 15).all()
    assert not local.restarted.any() and (local.status == Status.RANK_DEFICIENT).all()
    single = fr.fit(evaluate_sigmoid, x, y[0], [1] * 4, max_iter=max_iter)
    assert single.history().midpoint[-1] == pytest.approx(single["midpoint"], rel=1e-4)


@given(seeds, st.sampled_from([None, (0, np.inf), (0, 5)]), st.sampled_from([0, 0.05, 0.5]), st.sampled_from([0, 0.2]))
def test_even_parameter_reaches_its_minimum_from_any_start(seed, bounds, start, truth):
    def evaluate_damped(t, amplitude, sigma, frequency):
        return amplitude * np.exp(-((sigma * t) ** 2)) * np.cos(frequency * t)

    y = add_noise(evaluate_damped(X, 1, truth, 3), 0.02, seed, 10)
    fits = fr.fit(evaluate_damped, X, y, [1, start, 3], bounds=bounds and {"sigma": bounds})
    in_square = fr.fit(lambda t, a, s, f: a * np.exp(-s * t * t) * np.cos(f * t), X, y, [1, 0, 3], bounds={"s": (0, 9)})
    np.testing.assert_allclose(fits.rss, in_square.rss, rtol=1e-5)
    assert np.isin(fits.status, [Status.OK, Status.RANK_DEFICIENT]).all()


def test_escape_from_saddle_is_in_the_history():
    fit = fr.fit(lambda x, a, s: a * np.exp(-((s * x) ** 2)), X, 3 * np.exp(-((0.2 * X) ** 2)), [1, 0], search="local")
    assert fit.ok and abs(fit["s"]) == pytest.approx(0.2) and abs(fit.history().s[-1]) == pytest.approx(0.2, rel=1e-4)


@given(st.lists(st.integers(1, 40), min_size=2, max_size=5, unique=True), st.floats(1e-3, 1e6))
def test_exact_solution_of_cancelling_model_is_ok(degrees, m0):
    angles, t1 = np.radians(degrees), np.linspace(200, 4000, 100)
    fits = fr.fit(evaluate_spgr, angles, evaluate_spgr(angles, m0, t1[:, None]), [0.9 * m0, 1000])
    assert fits.ok.all()
    np.testing.assert_allclose(fits["t1"], t1, rtol=1e-6)


@settings(max_examples=10)
@given(seeds, st.floats(0.12, 0.3), st.sampled_from([1, -1]), st.sampled_from(["squared", "huber"]))
def test_exponential_is_invariant_to_calendar_origin(seed, rate, sign, loss):
    years = np.arange(15.0)
    y = add_noise(np.exp(sign * rate * (years - 7)), 0.02, seed, 5)
    shifted, plain = (fr.fit(fr.models.exponential_growth, x, y, loss=loss) for x in (2000 + years, years))
    assert shifted.ok.all()
    np.testing.assert_allclose(shifted["rate"], plain["rate"], rtol=1e-5)
    np.testing.assert_allclose(shifted.stderr[:, 1], plain.stderr[:, 1], rtol=1e-3)
    np.testing.assert_allclose(shifted.fitted(), plain.fitted(), rtol=1e-4)


@given(seeds, st.integers(0, 2), st.integers(1, 12))
def test_poisson_group_without_counts_diverges(seed, empty_group, group_size):
    groups = np.repeat([0.0, 1, 2], group_size)
    counts = (1 + np.random.default_rng(seed).poisson(6, (8, len(groups)))) * (groups != empty_group)
    counts[0, groups == empty_group] = np.arange(group_size) == 0  # one count makes the estimate finite
    fits = fr.fit(lambda g, a, b, c: np.exp(a + b * (g == 1) + c * (g == 2)), groups, counts, [1, 0, 0], loss="poisson")
    assert fits.ok[0] and (fits.status[1:] == Status.DIVERGED).all() and fits.diverging[1:, empty_group].all()


@given(seeds, st.integers(0, 1))
def test_nan_bound_fails_only_its_own_fit(seed, side):
    y, bounds = add_noise(evaluate_decay(X, 5, 1, 1), 0.1, seed), np.repeat([[0.0], [9.0]], 20, axis=1)
    bounds[side, seed % 20] = np.nan
    fits, has_bounds = fr.fit(evaluate_decay, X, y, [4, 1, 0], bounds={"rate": bounds}), ~np.isnan(bounds[side])
    assert (fits.status == np.where(has_bounds, Status.OK, Status.BAD_START)).all()


@pytest.mark.parametrize("function", [math.asin, math.atanh, lambda v: math.acosh(2 - v), lambda v: math.log1p(-v)])
def test_domain_error_rejects_only_its_step(function):
    def evaluate(x, a):
        return np.array([function(a * value) for value in x])

    x = np.linspace(0.1, 1, 60)
    assert fr.fit(evaluate, x, evaluate(x, 0.995), [0.3]).params == pytest.approx([0.995])


@settings(max_examples=10)
@given(seeds, st.sampled_from(["huber", "soft_l1", "cauchy"]), st.sampled_from([50, -300, 1e6]))
def test_robust_self_start_ignores_a_spike(seed, loss, spike):
    y = add_noise(evaluate_peak(X, 10, 5, 0.8, 1), 0.5, seed, 50)
    y[np.arange(50), np.arange(50)] += spike
    fits = fr.fit(fr.models.gaussian, X, y, loss=loss)
    assert fits.ok.mean() > 0.9 and (np.abs(fits.params[fits.ok, 1:3] - [5, 0.8]) < 0.4).all()


@settings(max_examples=10)
@given(seeds, st.sampled_from([0.1, 0.3, 1.0]), st.sampled_from([1, -1]))
def test_self_start_finds_weak_narrow_line_with_positive_width(seed, width, sign):
    generator = np.random.default_rng(seed)
    x, centers = generator.permutation(np.linspace(-50, 50, 1000)), generator.uniform(-40, 40, 40)
    height = sign * 7 / np.sqrt(width * np.sqrt(np.pi) / 0.1)  # seven standard errors
    y = evaluate_gaussian(x, height, centers[:, None], width) + generator.normal(size=(40, 1000))
    fits, informed = (fr.fit(fr.models.gaussian, x, y, p0) for p0 in (None, {"center": centers, "sigma": width}))
    assert (fits.rss < informed.rss + 16).all() and (fits["sigma"] > 0).all()


def test_self_start_finds_dim_narrow_spot_in_large_image():
    generator, grid = np.random.default_rng(0), tuple(np.indices((96, 96), float))
    x0, y0 = generator.uniform(10, 86, (2, 30, 1, 1))
    images = fr.models.gaussian_2d(grid, 2.5, x0, y0, 2, 0) + generator.normal(size=(30, 96, 96))
    fits = fr.fit(fr.models.gaussian_2d, grid, images, axis=(-2, -1))
    assert (np.hypot(fits["x0"] - x0.ravel(), fits["y0"] - y0.ravel()) < 2).all()


def test_profile_interval_ends_are_not_inside_a_brute_force_profile():
    assert np.min(compute_profile_heights(fit_count=150)) > 0.99


@pytest.mark.parametrize(("relative_noise", "min_coverage"), [(1, 0.91), (2, 0.83)])
def test_shared_interval_covers_on_noisy_curves(relative_noise, min_coverage):
    assert measure_shared_coverage(relative_noise, set_count=300) > min_coverage


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_shared_interval_allows_for_bias_at_low_counts(method):
    mean = evaluate_decay(X, 1, 0.5, 0.02)
    counts = np.random.default_rng(1).poisson(10 * mean / mean.sum(), (1500, 50))
    fits = fr.fit(evaluate_decay, X, counts, [1, 0.6, 0.1], shared=["rate"], loss="poisson")
    low, high = fits.conf_int(method=method)[0, 1]
    assert low < 0.5 < high < 1


@settings(max_examples=10)
@given(seeds, st.sampled_from(["huber", "soft_l1", "cauchy"]), st.sampled_from([9.97e36, -9999, 1e20]))
def test_shared_robust_fit_ignores_fill_values(seed, loss, fill_value):
    y = add_noise(evaluate_decay(X, 4, 0.5, 1), 0.1, seed, 8)
    y[seed % 8, 5 + seed % 40] = fill_value
    fits = fr.fit(evaluate_decay, X, y, [3, 1, 0], loss=loss, shared=["rate"])
    assert fits.ok.all() and fits["rate"][0] == pytest.approx(0.5, abs=0.03)


@given(seeds)
def test_shared_status_is_ok_only_at_a_minimum(seed):
    def evaluate(t, amplitude, tau, offset):
        return amplitude * np.exp(-t / tau) + offset

    def compute_joint_rss(tau):
        basis, centered = np.expm1(-X / tau), y - y.mean(axis=1, keepdims=True)
        basis -= basis.mean()
        return np.sum(centered**2) - np.sum((centered @ basis) ** 2) / (basis @ basis)

    y = add_noise(5 - 0.3 * X, 0.3, seed, 6)  # its minimum is at infinity about half of the time
    fits = fr.fit(evaluate, X, y, [2, 2, 1], bounds={"tau": (0, np.inf)}, shared=["tau"])
    tau = fits["tau"][0]
    if fits.ok.all():
        assert compute_joint_rss(tau) <= min(compute_joint_rss(2 * tau), compute_joint_rss(tau / 2))
    else:
        assert (fits.status == Status.DIVERGED).all() and fits.diverging[:, 1].all()
        assert compute_joint_rss(1e5) < compute_joint_rss(300) + 0.01


def test_shared_criteria_sum_to_joint_ones_without_constant_curve():
    y = add_noise(evaluate_decay(X, 4, 0.5, 1), 0.1, 0, 9)
    y[8] = 0
    fits = fr.fit(evaluate_decay, X, y, [3, 1, 0], shared=["rate"])
    joint = least_squares(
        lambda p: (evaluate_decay(X, p[1:9, None], p[0], p[9:, None]) - y[:8]).ravel(), [0.5] + [4] * 8 + [1] * 8
    )
    deviance = 400 * (np.log(2 * np.pi * 2 * joint.cost / 400) + 1)
    assert fits.ok.tolist() == [True] * 8 + [False]
    assert [np.nansum(fits.aic), np.nansum(fits.bic)] == pytest.approx(deviance + 18 * np.array([2, np.log(400)]))


def test_suspending_a_large_fit_changes_no_bit(monkeypatch):
    x = np.linspace(0, 10, 20_000)
    y = add_noise(evaluate_peak(x, 5, 4, 1, 1), 1, 0, 3)
    in_rounds = fr.fit(evaluate_peak, x, y, [1, 3, 2, 0])
    monkeypatch.setattr(cpu, "_QUICK_PASS", np.inf)
    np.testing.assert_array_equal(in_rounds.params, fr.fit(evaluate_peak, x, y, [1, 3, 2, 0]).params)


def test_interrupt_stops_worker_threads_inside_their_fits(monkeypatch):
    """Each worker waits at its first check until the call is cancelled, and must then get no further."""
    checks, check = [], cpu.raise_if_cancelled

    def interrupt_then_check():
        from fastreg.runner import _worker

        checks.append(threading.get_ident())
        if len(checks) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        _worker.cancelled.wait(30)
        check()

    monkeypatch.setattr(cpu, "raise_if_cancelled", interrupt_then_check)
    x = np.linspace(0, 10, 60_000)
    with pytest.raises(KeyboardInterrupt):
        fr.fit(evaluate_peak, x, add_noise(0 * x, 1, 0, 64), [1, 3, 2, 0], threads=2)
    assert len(checks) <= 4


def test_differenced_fit_escapes_a_bound_too():
    model = untraceable(lambda x, a, s, c: a * np.exp(-((s * x) ** 2)) + c)
    fit = fr.fit(model, X, model(X, 3, 0.2, 1), [1, 0, 0], bounds={"b": (0, 5)}, search="local")
    np.testing.assert_allclose(fit.params, [3, 0.2, 1], rtol=1e-4)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_exact_robust_fit_with_a_zero_estimate_is_ok(loss):
    assert fr.fit(evaluate_decay, X, evaluate_decay(X, 3, 0.5, 0), [2, 1, 1], loss=loss).ok


def test_saturated_curve_does_not_fail_a_shared_poisson_set():
    counts = np.r_[np.random.default_rng(0).poisson(evaluate_decay(X, 40, 0.5, 1), (12, 50)), np.full((1, 50), 255)]
    fits = fr.fit(evaluate_decay, X, counts, [30, 1, 1], shared=["rate", "offset"], loss="poisson")
    assert np.isfinite(fits.params).all()
