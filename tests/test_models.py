"""Each self-starting model finds the best fit of curves with a clear signal, at any scale."""

import warnings

import numpy as np
import pytest

import fastreg as fr

FITS = 400


def cases(name, rng):
    """x, and true parameters, in units of 1 for x and y. Then the powers of those units in each parameter."""

    def between(low, high):
        return np.exp(rng.uniform(np.log(low), np.log(high), FITS))

    x, sign, level = np.linspace(0, 1, 48), rng.choice([-1, 1], FITS), rng.uniform(-1, 1, FITS)
    middle, size = rng.uniform(0.2, 0.8, FITS), between(0.7, 1.4)
    X, Y, RATE, NONE = (1, 0), (0, 1), (-1, 0), (0, 0)
    grid = tuple(np.indices((7, 7)).reshape(2, -1) / 6)
    return {
        "langmuir": (x, [between(0.02, 1), size], [X, Y]),
        "michaelis_menten": (x, [size, between(0.02, 1)], [Y, X]),
        "exponential_decay": (x, [sign * size, between(1, 25), level], [Y, RATE, Y]),
        "exponential_growth": (x, [size * np.exp(-(rate := between(0.5, 10))), rate], [Y, RATE]),
        "biexponential": (x, [size, between(15, 40), between(0.7, 1.4), between(1.5, 4), level], [Y, RATE, Y, RATE, Y]),
        "power": (x, [size, between(0.3, 4)], None),
        "logistic": (x, [size, middle, sign * between(6, 50)], [Y, X, RATE]),
        "gompertz": (x, [size, middle, between(5, 40)], [Y, X, RATE]),
        "dose_response": (
            np.r_[0, np.geomspace(1e-3, 1e3, 15)],
            [level, level + size, between(0.03, 30), sign * between(0.6, 2.5)],
            [Y, Y, X, NONE],
        ),
        "voigt": (x, [sign * size / 5, middle, between(0.02, 0.1), between(0.02, 0.1), level], [(1, 1), X, X, X, Y]),
        "gaussian": (x, [sign * size, middle, between(0.02, 0.25), level], [Y, X, X, Y]),
        "lorentzian": (x, [sign * size, middle, between(0.02, 0.25), level], [Y, X, X, Y]),
        "gaussian_2d": (
            grid,
            [sign * size, middle, rng.uniform(0.2, 0.8, FITS), between(0.12, 0.3), level],
            [Y, X, X, X, Y],
        ),
        "damped_sine": (x, [size, between(0.2, 5), between(1.2, 15), 3 * level, level], [Y, RATE, RATE, NONE, Y]),
    }[name.removesuffix("_log")]


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("name", fr.models.__all__)
@pytest.mark.parametrize(("x_unit", "y_unit", "untidy"), [(1, 1, False), (1e-8, 1e7, False), (1e5, 1e-9, True)])
def test_finds_the_best_fit(name, x_unit, y_unit, untidy):
    rng, model = np.random.default_rng(0), getattr(fr.models, name)
    x, truth, powers = cases(name, rng)
    powers = powers or [(-truth[1], 1), (0, 0)]
    truth = np.array([value * float(x_unit) ** a * y_unit**b for value, (a, b) in zip(truth, powers, strict=True)])
    x = np.multiply(x, x_unit)
    if name == "dose_response_log":
        truth[2] = np.log10(truth[2])
    if untidy and x.ndim == 1:
        x = rng.permuted(x * rng.uniform(0.99, 1.01, (FITS, len(x))), axis=1)
    x = tuple(x) if name == "gaussian_2d" else x
    with np.errstate(divide="ignore"):
        y = model(x, *truth[..., None])
    y += 0.02 * y_unit * rng.standard_normal(y.shape)
    y[rng.random(y.shape) < 0.05 * untidy] = np.nan
    found, best = fr.fit(model, x, y), fr.fit(model, x, y, truth.T)
    assert found.path == "traced"
    assert np.mean(found.rss <= best.rss * (1 + 1e-6)) >= 0.99


@pytest.mark.parametrize("name", [name for name in fr.models.__all__ if name != "gaussian_2d"])
def test_hopeless_curves_only_get_a_status(name):
    with pytest.warns(fr.FitWarning):
        fits = fr.fit(getattr(fr.models, name), np.arange(8.0), [[np.nan] * 8, [0] * 8, [np.inf] * 8])
    assert not fits.ok.any()


def test_a_long_damped_sine():
    x = np.linspace(0, 1, 20_000)
    y = np.array([fr.models.damped_sine(x, 1, 2, frequency, 1, 0) for frequency in (3, 200, 2500)])
    np.testing.assert_allclose(abs(fr.fit(fr.models.damped_sine, x, y)["frequency"]), [3, 200, 2500])


def test_a_users_own_start_function_and_a_partial_p0():
    model = fr.Model(lambda x, a, b: a * x**b, start=lambda x, y: {"a": y[:, 0], "b": 1})
    x = np.arange(1.0, 9)
    np.testing.assert_allclose(fr.fit(model, x, [2 * x**2, 3 * x**0.5]).params, [[2, 2], [3, 0.5]])
    assert fr.fit(model, x, 2 * x**2, {"b": 1.5}).history().b[0] == 1.5
    with pytest.raises(ValueError, match="start function must give a, b"):
        fr.fit(fr.Model(model.function, lambda x, y: [1]), x, x)


def test_the_widths_of_a_voigt_peak_are_not_negative():
    x = np.linspace(-90, 110, 120)
    y = fr.models.voigt(x, 100, 0, [[[0]], [[1]]], 5, 3) + np.random.default_rng(0).normal(0, 0.05, (2, 100, 120))
    fits = fr.fit(fr.models.voigt, x, y)
    assert (fits["sigma"] >= 0).all() and fits.ok.all()
    assert 30 < fits.at_bound[0, :, 2].sum() < 70  # a pure Lorentzian rests on zero half of the time
    np.testing.assert_allclose(fits.cov[1, :9], fr.fit(fr.models.voigt, x, y[1, :9], fits.params[1, :9]).cov, 1e-3)


def test_a_plateau_far_outside_the_data_does_not_cancel():
    doses = np.geomspace(1e-3, 10, 9)
    np.testing.assert_allclose(fr.models.dose_response(doses, -1e15, 1, 1e16, -1), 1 - doses / 10, atol=1e-13)


def test_an_amplitude_beyond_float64_is_explained():
    years = np.arange(2000.0, 2030)
    with pytest.warns(fr.FitWarning, match="subtract its first value"):
        fit = fr.fit(fr.models.exponential_growth, years, 10 * np.exp(0.5 * (years - 2000)))
    assert not fit.ok and np.isnan(fit.stderr).all()


@pytest.mark.parametrize("p0", [[90, 5], {"a": 90, "tau": 5}])
def test_a_pair_of_bounds_for_each_of_two_parameters_is_refused(p0):
    t = np.arange(30.0)
    with pytest.raises(ValueError, match="a pair for each parameter"):
        fr.fit(lambda t, a, tau: a * np.exp(-t / tau), t, np.exp(-t), p0, bounds=[(0, 200), (1, 400)])


@pytest.mark.parametrize("side", [11, 19, 36])
def test_a_dim_spot_is_found_though_its_brightest_pixel_is_noise(side):
    rng, xy, model = (
        np.random.default_rng(0),
        tuple(np.indices((side, side), float).reshape(2, -1)),
        fr.models.gaussian_2d,
    )
    truth = np.c_[
        rng.choice([-2, 2], 100), rng.uniform(2, side - 3, (100, 2)), rng.uniform(1.6, 2.4, 100), np.ones(100)
    ]
    z = model(xy, *truth.T[:, :, None]) + rng.standard_normal((100, side * side))
    z[:50, ::17] = np.nan
    with warnings.catch_warnings(action="ignore"):
        assert np.mean(fr.fit(model, xy, z).rss > fr.fit(model, xy, z, truth).rss + 0.01) <= 0.03


@pytest.mark.parametrize("height", [30, -30])
def test_a_narrow_spot_in_a_large_image(height):
    xy, truth = tuple(np.indices((140, 140), float).reshape(2, -1)), [height, 101.3, 20.6, 0.9, 5]
    z = fr.models.gaussian_2d(xy, *truth) + 0.1 * np.random.default_rng(0).standard_normal(140 * 140)
    np.testing.assert_allclose(fr.fit(fr.models.gaussian_2d, xy, z).params, truth, rtol=0.02)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("shape", [(12, 80), (80, 12)])
def test_a_broad_spot_is_not_taken_for_a_hole(shape):
    rng, xy = np.random.default_rng(0), tuple(np.indices(shape, float).reshape(2, -1))
    truth = np.c_[np.full(60, 10), rng.uniform(0, shape, (60, 2)), rng.uniform(12, 20, 60), np.full(60, 100)]
    z = fr.models.gaussian_2d.function(xy, *truth.T[:, :, None]) + rng.normal(0, 0.5, (60, 960))
    assert (fr.fit(fr.models.gaussian_2d, xy, z).rss <= 1.001 * fr.fit(fr.models.gaussian_2d, xy, z, truth).rss).all()


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
@pytest.mark.parametrize("spike", [-999, 65535])
def test_a_gross_outlier_does_not_mislead_a_robust_start(loss, spike):
    """At the first point it would be the minimum, so it goes everywhere else. The rows are shuffled, with a gap."""
    rng, t = np.random.default_rng(0), np.linspace(0, 10, 32)
    y = 5 * np.exp(-t / 2) + rng.normal(0, 0.1, (31, 32))
    y[::3, 17], order = np.nan, rng.permutation(32)
    y[np.arange(31), np.arange(1, 32)] = spike
    fits = fr.fit(fr.models.exponential_decay, t[order], y[:, order], loss=loss)
    np.testing.assert_allclose(fits["rate"], 0.5, atol=0.15)


def test_spikes_do_not_mislead_the_start_of_a_shared_width():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 60)
    y = 3 * np.exp(-((x - 5) ** 2) / 2) + 1 + 0.05 * rng.standard_normal((6, 60))
    y[np.arange(6), rng.integers(0, 60, 6)] += 15
    np.testing.assert_allclose(fr.fit(fr.models.gaussian, x, y, loss="cauchy", shared="sigma")["sigma"], 1, atol=0.03)


def test_a_start_function_meets_no_gap_that_the_data_lack():
    def start(x, y):
        assert np.isfinite(y).all()
        return {"a": y.mean(axis=1)}

    y = np.r_[1, 1.1, 0.9, 500, 1, 1.1, 0.9, 1]
    fit = fr.fit(fr.Model(lambda x, a: a + 0 * x, start), np.arange(8.0), y, loss="cauchy")
    assert fit["a"] == pytest.approx(1, abs=0.02)
