"""Statuses, bounds, fixed parameters, losses, and what a nonlinear result can do."""

import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.stats
from references.curves import START, X, decay, decays, gauss_newton, jacobian, untraceable

import fastreg as fr
from fastreg import Status

quiet = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


@pytest.mark.parametrize("model", [decay, untraceable(decay)])
@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_bad_pixels_get_a_status_and_leave_their_neighbours_alone(model, loss):
    clean = decays(20)
    y, starts = clean.copy(), np.tile(START, (20, 1))
    y[0], y[1, 2:], y[2], y[3], y[4, 5], starts[5, 1] = np.nan, np.nan, 4095, 0, np.inf, -1e4
    with pytest.warns(fr.FitWarning, match="6 of 20") as caught:
        fits = fr.fit(model, X, y, starts, loss=loss)
    assert len(caught) == 1
    names = ["TOO_FEW_POINTS"] * 2 + ["RANK_DEFICIENT"] * 2 + ["NONFINITE", "BAD_START"]
    assert [Status(code).name for code in fits.status[:6]] == names
    assert np.isnan(fits.stderr[:6, 1]).all()
    assert np.isnan(fits.params[[0, 1, 4, 5]]).all()
    np.testing.assert_array_equal(fits.params[6:], fr.fit(model, X, clean, START, loss=loss).params[6:])
    np.testing.assert_allclose(fits.fitted()[2:4], y[2:4], atol=1e-6)


@quiet
def test_order_threads_and_company_change_no_bit():
    rng, y = np.random.default_rng(0), decays(30_000)
    y[::37] = rng.standard_normal((len(y[::37]), 24))  # slow fits, which are suspended and retried
    y[rng.random(y.shape) < 0.03] = np.nan
    order, whole = rng.permutation(len(y)), fr.fit(decay, X, y, START, threads=1)
    shuffled = fr.fit(decay, X, y[order], START, threads=3)
    for name in ("params", "stderr", "rss", "status", "n_iter"):
        np.testing.assert_array_equal(getattr(shuffled, name), getattr(whole, name)[order])
    for i in (0, 1, 37, 74):
        np.testing.assert_array_equal(fr.fit(decay, X, y[i], START).params, whole.params[i])


def test_one_mask_for_x_y_and_sigma():
    x, y, sigma = X.copy(), decays(1)[0], np.linspace(1, 3, 24)
    x[1], y[5], sigma[9] = np.nan, np.nan, np.nan
    used, fit = ~np.isnan(x + y + sigma), fr.fit(decay, x, y, START, sigma=sigma)
    params, cov = scipy.optimize.curve_fit(decay, x[used], y[used], START, sigma[used], absolute_sigma=True)
    assert fit.n_obs == 21
    np.testing.assert_allclose(fit.params, params, rtol=1e-5)
    np.testing.assert_allclose(fit.cov, cov, rtol=1e-4)
    np.testing.assert_allclose(fit.conf_int()[:, 1], fit.params + 1.959964 * fit.stderr)


def test_as_many_points_as_parameters():
    fit = fr.fit(decay, X[:9:3], decay(X[:9:3], 100, 1, 10), START)
    np.testing.assert_allclose(fit.params, [100, 1, 10])
    assert np.isnan(fit.stderr).all()


def test_parameters_that_only_act_together_have_no_errors():
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        fit = fr.fit(lambda x, a, b, c: a * b * x + c, X, decays(1)[0], [1, 2, 3])
    assert list(np.isnan(fit.stderr)) == [True, True, False]
    assert fit.stderr[2] == pytest.approx(fr.ols(X, decays(1)[0]).stderr[0])


@pytest.mark.parametrize("p0", [START, START[:2], {"a": 80, "b": 1.3}])
def test_a_fixed_parameter_gives_the_smaller_model(p0):
    y, levels = decays(3), np.array([9.0, 10, 11])
    fits = fr.fit(decay, X, y, p0, fixed={"c": levels})
    for i in range(3):
        params, stderr, _ = gauss_newton(lambda x, a, b: decay(x, a, b, 0), X, y[i] - levels[i], fits.params[i, :2])
        np.testing.assert_allclose(
            [fits.params[i], fits.stderr[i]], [[*params, levels[i]], [*stderr, np.nan]], rtol=1e-6
        )
    assert list(fits.df_resid) == [22] * 3
    assert np.isnan(fits.cov[:, 2]).all()


def test_all_parameters_fixed():
    y = decays(1)[0]
    fit = fr.fit(decay, X, y, fixed={"a": 100, "b": 1, "c": 10})
    assert fit.rss == pytest.approx(np.sum((y - decay(X, 100, 1, 10)) ** 2))


@pytest.mark.parametrize("model", [decay, untraceable(decay)])
def test_bounds_per_fit_equal_scipy(model):
    y, rng = decays(30), np.random.default_rng(1)
    low, high = (
        np.array([90, 0.9, 8]) * rng.uniform(0.9, 1.1, (30, 3)),
        np.array([105, 1.05, 12]) * rng.uniform(1, 1.1, (30, 3)),
    )
    fits = fr.fit(model, X, y, START, bounds={name: (low[:, j], high[:, j]) for j, name in enumerate("abc")})
    assert 10 < fits.at_bound.sum() < 80
    np.testing.assert_array_equal(np.isnan(fits.stderr), fits.at_bound)
    for i in range(30):
        tight = {"bounds": (low[i], high[i]), "ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
        best = scipy.optimize.least_squares(lambda p, i=i: decay(X, *p) - y[i], (low[i] + high[i]) / 2, **tight)
        np.testing.assert_allclose(fits.params[i], best.x, rtol=1e-5)
        np.testing.assert_array_equal(fits.params[i], fr.fit(model, X, y[i], START, bounds=(low[i], high[i])).params)


def test_several_starts_keep_the_best():
    x = np.linspace(0, 10, 60)
    fit = fr.fit(lambda x, a, w: a * np.sin(w * x), x, 2 * np.sin(3 * x), [1, 1], starts=[[1, 2.9], {"a": 1, "w": 5}])
    np.testing.assert_allclose(fit.params, [2, 3])
    assert fit.history().w[0] == 2.9


def test_poisson_maximises_the_likelihood():
    y = np.random.default_rng(0).poisson(decay(X, 20, 1, 0.5))
    y[-3] = 0
    fit = fr.fit(decay, X, y, START, loss="poisson")
    mean, slopes = fit.fitted(), jacobian(decay, X, fit.params)
    np.testing.assert_allclose(slopes.T @ (y / mean - 1), 0, atol=1e-5)
    np.testing.assert_allclose(fit.cov, np.linalg.inv(slopes.T / mean @ slopes), rtol=1e-5)
    assert fit.loglik == pytest.approx(scipy.stats.poisson.logpmf(y, mean).sum())
    gain = 2 * (fit.loglik - scipy.stats.poisson.logpmf(y, y.mean()).sum())
    assert fit.compare().pvalue == pytest.approx(scipy.stats.chi2.sf(gain, 2), rel=1e-5)
    with pytest.warns(fr.FitWarning, match="negative count"):
        fr.fit(decay, X, y - 1, START, loss="poisson")


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_robust_losses_equal_scipy_and_resist_outliers(loss):
    y = decays(1)[0]
    clean, y[[4, 15]] = fr.fit(decay, X, y, START), [1e4, -300]
    for given in (3.0, None):
        fit = fr.fit(decay, X, y, START, loss=loss, loss_scale=given)
        options = {"loss": loss, "f_scale": fit.loss_scale, "ftol": 1e-15, "xtol": 1e-15}
        best = scipy.optimize.least_squares(lambda p: decay(X, *p) - y, clean.params, **options)
        np.testing.assert_allclose([*fit.params, fit.cost], [*best.x, 2 * best.cost], rtol=1e-5)
        assert (np.abs(fit.params - clean.params) < 3 * clean.stderr).all()
        assert fit.compare().pvalue < 1e-6


@pytest.mark.parametrize("loss", ["squared", "poisson", "huber", "soft_l1", "cauchy"])
def test_intervals_cover(loss):
    rng, x, truth = np.random.default_rng(0), np.linspace(0, 4, 60), np.array([100, 1, 10.0])
    mean = np.tile(decay(x, *truth), (2000, 1))
    y = (
        rng.poisson(mean)
        if loss == "poisson"
        else mean + 2 * (rng.standard_normal if loss == "squared" else lambda s: rng.standard_t(4, s))(mean.shape)
    )
    fits = fr.fit(decay, x, y, START, loss=loss)
    profiles = fr.fit(decay, x, y[:400], START, loss=loss).conf_int(method="profile")
    for limits, target in (
        (fits.conf_int(), truth),
        (profiles, truth),
        (fits.predict_interval([1.0], "mean"), decay(1, *truth)),
    ):
        covered = (limits[..., 0] < target) & (target < limits[..., 1])
        assert covered.mean() == pytest.approx(0.95, abs=0.025)


def test_a_profile_that_never_closes_ends_at_infinity_or_its_bound():
    x = np.arange(1.0, 9)
    y = x / (30 + x) + 0.01 * np.random.default_rng(1).standard_normal(8)
    assert fr.fit(fr.models.langmuir, x, y).conf_int(0.999, "profile")[0, 1] == np.inf
    assert fr.fit(fr.models.langmuir, x, y, bounds={"a": (0, 1e4)}).conf_int(0.999, "profile")[0, 1] == 1e4


def test_prediction_and_calibration_agree():
    fits = fr.fit(decay, X, decays(4), START)
    slopes = jacobian(decay, X[:2], fits.params[0])
    half = scipy.stats.t.ppf(0.975, 21) * np.sqrt(np.diag(slopes @ fits.cov[0] @ slopes.T) + fits.sigma[0] ** 2)
    np.testing.assert_allclose(fits.predict_interval(X[:2])[0, :, 1], fits.predict(X[:2])[0] + half)
    found = fits.calibrate(50)
    np.testing.assert_allclose(fits.predict(found.x[:, None]), 50)
    np.testing.assert_allclose(fits.predict_interval(found.low[:, None])[:, 0, 0], 50)
    np.testing.assert_allclose(fits.predict_interval(found.high[:, None])[:, 0, 1], 50)
    assert list(fits.calibrate(fits["c"] + 1).high) == [np.inf] * 4
    assert list(fits.calibrate(-50).kind) == ["none"] * 4


def test_compare_is_the_partial_f_test():
    y = decays(5)
    large, small = fr.fit(decay, X, y, START), fr.fit(decay, X, y, START, fixed={"c": 10})
    np.testing.assert_allclose(
        large.compare(small).pvalue, scipy.stats.f.sf((small.rss - large.rss) / large.sigma**2, 1, 21)
    )


@quiet
def test_a_zero_dose_and_a_flat_response():
    def hill(x, bottom, top, ec50, slope):
        return bottom + (top - bottom) * x**slope / (ec50**slope + x**slope)

    doses, noise = np.r_[0, np.geomspace(1e-10, 1e-5, 11)], np.random.default_rng(0).standard_normal((200, 12))
    fit = fr.fit(hill, doses, hill(doses, 5, 100, 3e-8, 1.2) + noise[0], [0, 80, 1e-7, 1])
    assert fit.ok
    assert fit["ec50"] == pytest.approx(3e-8, rel=0.1)
    flat = fr.fit(fr.models.dose_response, doses, np.vstack([np.full(12, 50.0), 50 + noise]))
    assert flat.status[0] == Status.RANK_DEFICIENT
    assert flat.compare().pvalue[0] == 1
    assert np.mean(flat.compare().pvalue < 0.05) < 0.1


def test_results_pickle_with_a_lambda_and_without_large_inputs():
    fits = fr.fit(lambda x, a, b, c: decay(x, a, b, c), X, decays(20_000), START)
    stored = pickle.dumps(fits)
    assert len(stored) < 20_000 * 28 * 8  # the data alone would add 24 values to each fit
    np.testing.assert_array_equal(pickle.loads(stored).predict_interval(X[:2]), fits.predict_interval(X[:2]))
    with pytest.raises(ValueError, match="does not hold"):
        pickle.loads(stored).residuals()


def test_overwritten_data_are_noticed():
    y = decays(3)
    fits = fr.fit(decay, X, y, START)
    y[1, 3] += 1
    with pytest.raises(ValueError, match="overwritten"):
        fits.residuals()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p0": None}, "no start for a, b, c"),
        ({"p0": [1, 2]}, "2 values"),
        ({"p0": [1, 2, 3, 4]}, "4 values"),
        ({"p0": {"a": 1, "b": 1, "tau": 1}}, "'tau'"),
        ({"p0": np.ones((5, 3))}, "broadcast"),
        ({"bounds": {"a": (2, 1)}}, "above the high"),
        ({"fixed": {"z": 1}}, "'z'"),
        ({"weights": 1, "sigma": 1}, "not both"),
        ({"sigma": -np.ones(24)}, "negative"),
        ({"loss": "l1"}, "loss must be"),
        ({"loss_scale": 1}, "robust"),
        ({"loss": "poisson", "sigma": 1}, "no sigma"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fr.fit(decay, X, decays(2), **{"p0": START} | options)


def test_a_result_outlives_the_arrays_that_described_its_parameters():
    offsets, highs, start = np.array([9.0, 10, 11]), np.full(3, 0.5), np.array(START)
    fits = fr.fit(decay, X, decays(3), {"a": 80, "b": 0.4}, fixed={"c": offsets}, bounds={"b": (0, highs)})
    one = fr.fit(decay, X, decays(1)[0], start)
    offsets[:] = highs[:] = start[:] = 7
    np.testing.assert_array_equal(fits["c"], [9, 10, 11])
    np.testing.assert_allclose(fits.predict([1e3])[:, 0], [9, 10, 11])
    assert fits.at_bound[:, 1].all()
    assert one.history().a[0] == START[0]


def test_numbered_parameters_keep_their_places_whichever_are_fixed():
    fit = fr.fit(lambda x, *p: decay(x, *p), X, decay(X, 100, 1, 10), {"p2": 5, "p0": 80}, fixed={"p1": 1})
    assert fit.names == ("p0", "p1", "p2")
    np.testing.assert_allclose(fit.params, [100, 1, 10])


def test_further_starts_add_to_a_model_s_own():
    assert fr.fit(fr.models.exponential_decay, X, decays(3), starts=[[1, -1e4, 0]]).ok.all()
    with pytest.raises(TypeError, match="list of starts"):
        fr.fit(decay, X, decays(3), START, starts={"a": 1, "b": 1, "c": 1})


@pytest.mark.parametrize(
    ("model", "x", "truth"),
    [
        (lambda x, a, c: a * x + c, np.linspace(0, 10, 30), [0.3, 1]),
        (lambda x, a, s, c: a * np.exp(-0.5 * (x / s) ** 2) + c, np.linspace(-10, 10, 40), [20, 1, 0.1]),
    ],
)
@quiet
def test_a_poisson_fit_escapes_from_a_start_with_no_offset(model, x, truth):
    counts = np.random.default_rng(0).poisson(model(x, *truth), (300, len(x)))
    start, options = [truth[0] / 2, *truth[1:-1], 0], {"loss": "poisson", "bounds": {"c": (0, None)}}
    fits = fr.fit(model, x, counts, start, **options)
    np.testing.assert_allclose(fits.cost, fr.fit(model, x, counts, truth, **options).cost, atol=1e-6)
    one = fr.fit(model, x, counts[np.argmax((counts[:, 0] == 0) & (counts[:, 1] > 0))], start, **options)
    assert one.history().cost[-1] == pytest.approx(one.cost)


@quiet
@pytest.mark.parametrize("offset", [0.05, 3])
def test_poisson_fits_that_start_at_zero_reach_the_minimum(offset):
    counts = np.random.default_rng(0).poisson(decay(2.5 * X, 5, 0.5, offset), (300, 24))
    from_zero, from_truth = (
        fr.fit(decay, 2.5 * X, counts, start, loss="poisson") for start in ([0, 0.2, 0], [5, 0.5, offset])
    )
    assert np.mean(from_zero.cost > from_truth.cost + 0.5) < 0.02
