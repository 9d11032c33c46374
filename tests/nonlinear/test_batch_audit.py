"""Batches in which a few fits are irregular: every fit must equal a direct call, or an exact solution."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from scipy.integrate import odeint, solve_ivp
from scipy.interpolate import interp1d
from scipy.linalg import expm
from scipy.optimize import curve_fit

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore")
seeds = st.integers(0, 2**32 - 1)
FIT_COUNT = 40


def assert_equals_curve_fit(fits, reference, x, y, truth, indexes):
    for index in indexes:
        params, covariance = curve_fit(reference, x[index] if x.ndim > 1 else x, y[index], truth[index])
        stderr = np.sqrt(np.diag(covariance))
        assert fits.ok[index] and (np.abs(fits.params[index] - params) < 0.05 * stderr).all()
        np.testing.assert_allclose(fits.stderr[index], stderr, rtol=0.02)


def swap_two_points(row):
    row[[14, 17]] = row[[17, 14]]


def raise_last_points(row):
    row[-3:] += 0.6


# The model, what makes one fit's x irregular, and the operation that then sends it to finite differences
IRREGULAR = {
    "interp1d": (
        lambda x, a, b: interp1d(x, a * np.exp(-9 * x * x), fill_value="extrapolate")(x - b / 20),
        swap_two_points,
        None,
    ),
    "interp": (lambda x, a, b: a * np.interp(x + b / 20, x, np.cos(4 * x)), swap_two_points, "interp"),
    "arccos": (lambda x, a, b: a * (z := np.arccos(b * x + 0j)).real + z.imag, raise_last_points, None),
    "beta": (lambda x, a, b: a * special.beta(0.8 - x, b), raise_last_points, None),
    "gamma": (lambda x, a, b: a * np.abs(special.gamma(0.8 - x + 0.3j * b)), raise_last_points, "gamma"),
}


@pytest.mark.parametrize("name", IRREGULAR)
@settings(max_examples=4)
@given(seed=seeds)
def test_every_fit_equals_a_direct_call(name, seed):
    (model, make_irregular, operation), generator = IRREGULAR[name], np.random.default_rng(seed)
    x = np.sort(generator.uniform(0, 0.55, (FIT_COUNT, 30)), axis=1)
    irregular = generator.choice(FIT_COUNT, 2, replace=False)
    for index in irregular:
        make_irregular(x[index])
    truth = np.c_[generator.uniform(1, 3, FIT_COUNT), generator.uniform(1.3, 1.6, FIT_COUNT)]
    y = np.array([model(row, *params) for row, params in zip(x, truth, strict=True)])
    y += generator.normal(0, 0.002, y.shape)
    fits = fr.fit(model, x, y, truth * 1.01)
    direct = np.array([model(row, *params) for row, params in zip(x, fits.params, strict=True)])
    np.testing.assert_allclose(fits.rss, np.sum((y - direct) ** 2, axis=1), rtol=1e-6)
    np.testing.assert_allclose(fits.fitted(), direct, rtol=1e-9, atol=1e-12)
    assert fits.path == "traced" and fits.ok.mean() > 0.9
    assert fits.path_reason is None if operation is None else operation in fits.path_reason


def test_mismatch_in_a_sampled_fit_is_searched_for_in_all():
    def model(x, a, rate):
        return a * np.exp(-(min(rate, 2.0) if type(rate) is np.float64 else rate) * x) + 0.01 * rate

    x, rates = np.linspace(0, 2, 20), np.where(np.arange(300) % 37 == 5, 2.5, 1)
    y = np.array([model(x, 3.0, rate) for rate in rates])
    fits = fr.fit(model, x, y + 0.3 * (rates[:, None] > 2) * np.exp(-9 * x), [3, 1])
    assert fits.path == "traced" and "8 of the fits ran by finite differences" in str(fits.summary())
    np.testing.assert_allclose(fits.rss, np.sum(fits.residuals() ** 2, axis=1), rtol=1e-6, atol=1e-15)


TIMES = np.array([0.5, 1, 2, 4, 6, 8, 11, 12, 14, 16, 20, 24.0, 30, 47])


def solve_infusions(t, rate, volume, lag, windows, exchange):
    """Two compartments, by matrix exponentials between the changes of the input."""
    events, values = np.ravel(windows) + lag, []
    for time in t:
        state, now = np.array([0.0, 0, 1]), 0.0
        for index, end in enumerate([*events[events < time], time]):
            matrix = np.array(
                [[-rate - 2 * exchange, exchange, 10 * (index % 2)], [2 * exchange, -exchange, 0], [0] * 3]
            )
            state, now = expm(matrix * (end - now)) @ state, end
        values.append(state[0] / volume)
    return np.array(values)


SCHEDULES = {
    "one infusion": (lambda t: 1.0 if 0 < t < 9.7 else 0.0, [(0, 9.7)]),
    "short pulses": (lambda t: (t > 0) * (t % 12 < 0.05), [(12 * i, 12 * i + 0.05) for i in range(4)]),
    "listed doses": (
        lambda t: sum((t >= start) & (t < start + 0.5) for start in (0.1, 8.3, 21)) * 1.0,
        [(0.1, 0.6), (8.3, 8.8), (21, 21.5)],
    ),
}


# With a fast exchange, only a sample during an infusion tells the lag from the volume.
@pytest.mark.parametrize(
    ("name", "exchange"), [*((name, 1) for name in SCHEDULES), ("one infusion", 500), ("listed doses", 500)]
)
def test_dosing_schedule_with_fitted_lag_is_traced_and_exact(name, exchange):
    is_infusing, windows = SCHEDULES[name]

    def model(t, rate, volume, lag):
        def compute_slopes(y, time):
            flow = exchange * (2 * y[0] - y[1])
            return [10 * is_infusing(time - lag) - rate * y[0] - flow, flow]

        return odeint(compute_slopes, [0, 0], np.r_[0, t], hmax=0.04, mxstep=10**6)[1:, 0] / volume

    def compute_exact(t, *params):
        return solve_infusions(t, *params, windows, exchange)

    generator = np.random.default_rng(0)
    truth = generator.uniform([0.2, 0.8, 0.15], [0.6, 1.2, 0.3], (9, 3))
    y = np.array([compute_exact(TIMES, *params) for params in truth])
    y += generator.normal(0, 1e-3 * y.max(), y.shape)
    fits = fr.fit(model, TIMES, y, [0.4, 1, 0.2])
    assert fits.path_reason is None
    assert_equals_curve_fit(fits, compute_exact, TIMES, y, truth, range(0, 9, 2))


@pytest.mark.parametrize(
    "is_infusing",
    [
        lambda t: 21 <= t < 21.5,
        lambda t: abs(t - 21.25) < 0.25,
        lambda t: (t - 21) * (t - 21.5) < 0,
        lambda t: np.cos((t - 21.25) / 10) > np.cos(0.025),
        lambda t: np.searchsorted([21, 21.5], t) == 1,
    ],
)
def test_infusion_that_scipy_steps_over_is_integrated(is_infusing):
    def model(t, rate, dose_rate):
        return odeint(lambda y, time: dose_rate * is_infusing(time) - rate * y, 0, t)[:, 0]

    t = np.linspace(0, 48, 25)
    y = 500 * -np.expm1(-0.2 * np.clip(t - 21, 0, 0.5)) * np.exp(-0.2 * np.maximum(t - 21.5, 0))
    fit = fr.fit(model, t, y, [0.21, 105])
    assert fit.path_reason is None
    np.testing.assert_allclose(fit.params, [0.2, 100], rtol=1e-5)


def test_stiff_step_sees_a_smoothed_switch():
    def model(t, rate, volume):
        def compute_slopes(time, y):
            flow = 500 * (2 * y[0] - y[1])
            return [5 * (1 - np.tanh(1e4 * (time - 9.7))) - rate * y[0] - flow, flow]

        return solve_ivp(compute_slopes, (0, 47), [0, 0], "LSODA", t, rtol=1e-8, atol=1e-10).y[0] / volume

    truth = np.c_[np.linspace(0.1, 0.6, 32), np.ones(32)]
    y = np.array([solve_infusions(TIMES, *params, 0, [(0, 9.7)], 500) for params in truth])
    fits = fr.fit(model, TIMES, y, [0.3, 1.1])
    assert fits.path_reason is None
    np.testing.assert_allclose(fits.params, truth, rtol=1e-5)


def test_switch_on_the_state_has_exact_sensitivities():
    def model(t, rate, dose, threshold):
        def compute_slopes(time, y):
            return [-(rate + (0.5 if y[0] > threshold else 0.0)) * y[0]]

        return solve_ivp(compute_slopes, (0, 47), [dose], t_eval=t, rtol=1e-9, atol=1e-11).y[0]

    def compute_exact(t, rate, dose, threshold):
        switch_time = np.log(dose / threshold) / (rate + 0.5)
        return np.where(
            t < switch_time, dose * np.exp(-(rate + 0.5) * t), threshold * np.exp(-rate * (t - switch_time))
        )

    generator = np.random.default_rng(0)
    truth = generator.uniform([0.1, 55, 8], [0.15, 65, 12], (16, 3))
    y = np.array([compute_exact(TIMES, *params) for params in truth]) + generator.normal(0, 0.05, (16, len(TIMES)))
    fits = fr.fit(model, TIMES, y, [0.12, 60, 10])
    assert fits.path_reason is None
    assert_equals_curve_fit(fits, compute_exact, TIMES, y, truth, range(16))


@pytest.mark.parametrize("term", [lambda y, n: y**n / (1 + y**n), lambda y, n: n * np.sqrt(y)], ids=["Hill", "root"])
def test_singular_term_of_a_state_that_starts_at_zero_is_traced(term):
    def model(t, rate, n):
        return odeint(lambda y, time: [1 - rate * y[0], term(y[0], n) - y[1]], [0, 0], np.r_[0, t])[1:, 1]

    y = model(TIMES, 0.5, 2)[None] + np.random.default_rng(0).normal(0, 0.005, (2, len(TIMES)))
    fits = fr.fit(model, TIMES, y, [0.4, 1.7])
    assert fits.path_reason is None
    assert_equals_curve_fit(fits, model, TIMES, y, [[0.5, 2]] * 2, range(2))


def test_dense_output_takes_each_fits_own_unsorted_times():
    def model(t, rate, start):
        return solve_ivp(lambda time, y: [1 - rate * y[0]], (0, 47), [start], dense_output=True, rtol=1e-8).sol(t)[0]

    generator = np.random.default_rng(0)
    t, rates = generator.permuted(np.tile(TIMES, (12, 2)), axis=1), np.linspace(0.2, 2, 12)[:, None]
    fits = fr.fit(model, t, 1 / rates + (9 - 1 / rates) * np.exp(-rates * t), [0.5, 8])
    assert fits.path_reason is None
    np.testing.assert_allclose(fits["rate"], rates[:, 0], rtol=1e-5)


def test_units_that_meet_no_parameter_pass_through_the_tracer():
    from astropy import constants, units

    def model(x, a, rate):
        seconds = ((x * units.km) / constants.c).to(units.us).value
        return np.convolve(a * np.exp(-rate * seconds), [0.2, 0.5, 0.3], "same")

    x = np.linspace(0, 2, 30)
    fit = fr.fit(model, x, model(x, 3, 0.5), [1, 1])
    assert fit.path_reason is None and fit.params == pytest.approx([3, 0.5])
