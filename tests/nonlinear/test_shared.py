"""Shared parameters against one dense problem, and derived quantities."""

import math
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.stats
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from references.curves import START, X, decay, jacobian, untraceable
from scipy.special import xlogy

import fastreg as fr

NAMES = ("a", "b", "c")


def blurred(x, a, b, c):
    return np.convolve(decay(x, a, b, 0), [0.7, 0.3])[: len(x)] + c


def simulate(fits, shared="b", seed=0, model=decay, noise=2.0):
    rng = np.random.default_rng(seed)
    truth = np.array([100, 1, 10]) * np.where([name in shared for name in NAMES], 1, rng.uniform(0.7, 1.3, (fits, 3)))
    mean = np.array([model(X, *params) for params in truth]) if model is blurred else model(X, *truth.T[..., None])
    return mean + noise * rng.standard_normal(mean.shape) if noise else rng.poisson(mean).astype(float)


class Dense:
    """All the curves as one problem for SciPy."""

    def __init__(self, model, y, shared, weights=1.0):
        numbers = np.arange(3 * len(y)).reshape(-1, 3)
        numbers = np.where([name in shared for name in NAMES], numbers[:1], numbers)
        self.first, self.places = np.unique(numbers, return_inverse=True)
        self.used, self.model = ~np.isnan(y), model
        self.y, self.roots = y[self.used], np.sqrt(np.broadcast_to(weights, y.shape))[self.used]

    def curves(self, _, *params):
        return np.array([self.model(X, *own) for own in np.array(params)[self.places]])[self.used]

    def solve(self, residuals=None, **options):
        residuals = residuals or (lambda mean: (mean - self.y) * self.roots)
        tight = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15, "x_scale": "jac", "jac": "3-point"}
        start = np.array(START)[self.first % 3]
        return scipy.optimize.least_squares(lambda p: residuals(self.curves(None, *p)), start, **tight | options)

    def covariances(self, params, roots):
        inverse = np.linalg.pinv(jacobian(self.curves, None, params) * roots[:, None])
        return np.array([(inverse @ inverse.T)[np.ix_(own, own)] for own in self.places])


def assert_equal_to(fits, params, covariances, rtol=1e-5):
    assert fits.ok.all()
    errors = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    np.testing.assert_allclose((fits.params - params) / errors, 0, atol=10 * rtol)
    np.testing.assert_allclose((fits.cov - covariances) / errors[:, None] / errors[..., None], 0, atol=rtol)
    np.testing.assert_allclose(fits.stderr, errors, rtol=rtol)


@given(
    st.integers(1, 11),
    st.sets(st.sampled_from(NAMES), min_size=1),
    st.sampled_from([decay, blurred]),
    st.integers(0, 99),
)
def test_equals_one_dense_problem(count, shared, model, seed):
    rng, y = np.random.default_rng(seed), simulate(count, shared, seed, model)
    weights = rng.uniform(0.5, 2, y.shape)
    y[rng.random(y.shape) < 0.1] = np.nan
    fits, dense = fr.fit(model, X, y, START, shared=shared, weights=weights), Dense(model, y, shared, weights)
    found = dense.solve()
    df = len(dense.y) - len(found.x)
    assert_equal_to(fits, found.x[dense.places], dense.covariances(found.x, dense.roots) * 2 * found.cost / df)
    np.testing.assert_allclose([fits.rss.sum(), fits.df_resid[0]], [2 * found.cost, df])
    np.testing.assert_allclose(np.nansum(weights * fits.residuals() ** 2, axis=1), fits.rss, rtol=1e-8)
    variance = 2 * found.cost / len(dense.y)
    loglik = scipy.stats.norm.logpdf(found.fun / dense.roots, 0, variance**0.5 / dense.roots).sum()
    np.testing.assert_allclose(fits.aic.sum(), 2 * (len(found.x) + 1 - loglik))


def test_the_poisson_loss():
    y = simulate(6, noise=0)
    dense = Dense(decay, y, "b")
    found = dense.solve(
        lambda mean: np.sign(dense.y - mean) * np.abs(xlogy(dense.y, dense.y / mean) - dense.y + mean) ** 0.5
    )
    covariances = dense.covariances(found.x, dense.curves(None, *found.x) ** -0.5)
    assert_equal_to(fr.fit(decay, X, y, START, shared="b", loss="poisson"), found.x[dense.places], covariances, 1e-4)


@pytest.mark.parametrize("loss", ["huber", "soft_l1", "cauchy"])
def test_a_robust_loss_has_one_scale(loss):
    y = simulate(40)
    clean = fr.fit(decay, X, y, START, shared="b")
    y[::2, 7] += 80
    fits, dense = fr.fit(decay, X, y, START, shared="b", loss=loss), Dense(decay, y, "b")
    found = dense.solve(loss=loss, f_scale=fits.loss_scale[0])
    assert np.ptp(fits.loss_scale) == 0
    np.testing.assert_allclose(fits.params, found.x[dense.places], rtol=1e-5)
    np.testing.assert_allclose(fits.stderr, clean.stderr, rtol=0.2)
    assert fits.compare(fr.fit(decay, X, y, START, loss=loss)).pvalue[0] > 0.01


def test_bounds_fixed_values_and_differences():
    y = simulate(5)
    dense = Dense(decay, y, "b")
    found = dense.solve(bounds=(-np.inf, np.array([105, 1.4, 11])[dense.first % 3]))
    for model in (decay, untraceable(decay)):
        fits = fr.fit(model, X, y, START, shared="b", bounds={"a": (0, 105), "c": (None, 11)})
        np.testing.assert_allclose(fits.params, found.x[dense.places], rtol=1e-5)
    held = fr.fit(decay, X, y, START, shared="b", bounds={"b": (np.linspace(0, 1.2, 5), 2)}, fixed={"c": 10})
    assert held.at_bound[:, 1].all() and np.isnan(held.stderr[:, 1:]).all()
    np.testing.assert_allclose(held.params, fr.fit(decay, X, y, START, fixed={"b": 1.2, "c": 10}).params)


def test_bad_curves_stay_out():
    y = simulate(12)
    y[1], y[2, 3], y[3, 1:] = np.nan, np.inf, np.nan
    with pytest.warns(fr.FitWarning):
        fits = fr.fit(decay, X, y, START, shared="b")
    assert fits.status[1:4].tolist() == [fr.Status.TOO_FEW_POINTS, fr.Status.NONFINITE, fr.Status.TOO_FEW_POINTS]
    rest = fr.fit(decay, X, y[fits.ok], START, shared="b")
    assert_equal_to(rest, fits.params[fits.ok], fits.cov[fits.ok])


def test_flat_and_diverging_curves_stall_nothing():
    y = simulate(30, "c")
    y[0], y[1], y[2] = 10, 10 + 50 * (X == 0), 10 + np.random.default_rng(0).normal(0, 2, 24)
    with pytest.warns(fr.FitWarning):
        fits = fr.fit(decay, X, y, START, shared="c")
    assert fits.ok[3:].all() and not fits.ok[1] and fits.n_iter[3] < 30
    assert abs(fits["c"][3] - 10) < 3 * fits.stderr[3, 2]


def test_an_undetermined_shared_parameter_is_said_to_be_so():
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        fits = fr.fit(
            lambda x, a, gain, b, c: decay(x, a * gain, b, c), X, simulate(9), [80, 1, 1, 5], shared=["gain", "b"]
        )
    assert np.isnan(fits.stderr[:, :2]).all()
    np.testing.assert_allclose(fits.stderr[:, 2:], fr.fit(decay, X, simulate(9), START, shared="b").stderr[:, 1:], 1e-6)


def test_each_set_is_a_problem_of_its_own():
    y, plates = simulate(12), np.array(list("pqr") * 4)
    table = pd.DataFrame(
        {"well": np.arange(12).repeat(24), "plate": plates.repeat(24), "x": np.tile(X, 12), "y": y.ravel()}
    )
    cube = xr.DataArray(y, {"plate": ("well", plates)}, ("well", "x"))
    ways = [
        fr.fit(decay, X, y, START, shared="b", shared_by=plates),
        fr.fit(
            decay, "x", "y", START, data=table.sample(frac=1, random_state=0), by="well", shared="b", shared_by="plate"
        ),
        fr.fit(decay, "x", "y", START, data=table, by="well", shared="b", shared_by=pd.Series(plates)[::-1]),
        fr.fit(decay, X, cube, START, shared="b", shared_by="plate"),
        fr.fit(decay, X, da.from_array(y, (5, 24)), START, shared="b", shared_by=list(plates)),
    ]
    for plate, fits in zip("pqrpq", ways, strict=True):
        alone = fr.fit(decay, X, y[plates == plate], START, shared="b")
        assert_equal_to(alone, np.asarray(fits.params)[plates == plate], np.asarray(fits.cov)[plates == plate])
    assert str(pickle.loads(pickle.dumps(ways[1])).summary()).count(" b ") == 3
    with pytest.raises(ValueError, match="varies in the group 0"):
        fr.fit(decay, "x", "y", START, data=table, by="well", shared="b", shared_by="x")
    with pytest.raises(ValueError, match="every curve in memory"):
        ways[-1].conf_int(method="profile")


def test_a_large_batch_starts_itself_and_threads_change_no_bit():
    y = simulate(20_000)
    one, two = (fr.fit(fr.models.exponential_decay, X, y, shared="rate", threads=threads) for threads in (1, 2))
    np.testing.assert_array_equal([one.params, one.stderr], [two.params, two.stderr])
    rate, error = one["rate"][0], one.stderr[0, 1]
    below, above = (fr.fit(decay, X, y, START, fixed={"b": rate + step}).rss.sum() for step in (-error, error))
    np.testing.assert_allclose((np.array([below, above]) - one.rss.sum()) / one.sigma[0] ** 2, 1, rtol=0.01)


def test_compare_is_the_f_test_of_the_set():
    y = simulate(7)
    joint, free = fr.fit(decay, X, y, START, shared="b"), fr.fit(decay, X, y, START)
    f = (joint.rss.sum() - free.rss.sum()) / 6 / (free.rss.sum() / 147)
    for table in (joint.compare(free), free.compare(joint)):
        np.testing.assert_allclose(table.pvalue, scipy.stats.f.sf(f, 6, 147))
    assert joint.compare(fr.fit(decay, X, y, START, shared=["b", "c"])).df_num[0] == 6
    with pytest.raises(ValueError, match="not nested"):
        joint.compare(fr.fit(decay, X, y, START, shared=["a", "c"]))


def test_profile_intervals():
    y = simulate(4, "bc", noise=6)
    fits, dense = fr.fit(decay, X, y, START, shared=["b", "c"]), Dense(decay, y, "bc")
    limits, rise = fits.conf_int(method="profile"), scipy.stats.t.ppf(0.975, 90) ** 2 * fits.sigma[0] ** 2
    for j, tolerance in ((1, 1e-4), (2, 1e-4), (0, 0.03)):
        for end in limits[0, j]:

            def residuals(others, j=j, end=end):
                return dense.curves(None, *np.insert(others, j, end)) - dense.y

            cost = 2 * scipy.optimize.least_squares(residuals, np.delete(dense.solve().x, j)).cost
            assert cost - fits.rss.sum() == pytest.approx(rise, rel=tolerance)


def test_intervals_cover():
    fits = fr.fit(decay, X, simulate(6000), START, shared="b", shared_by=np.arange(6000) // 3)
    for (low, high), truth in (
        (fits.conf_int()[::3, 1].T, 1),
        (fits.derive(lambda b: np.log(2) / b).conf_int()[::3].T, np.log(2)),
    ):
        assert np.mean((low < truth) & (truth < high)) == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize("options", [{}, {"shared": "b"}, {"fixed": {"b": np.linspace(0.9, 1.1, 5)}}], ids=str)
def test_derive_is_the_delta_method(options):
    fits = fr.fit(decay, X, simulate(5), START, **options)
    area, (a, b, _) = fits.derive(lambda b, a, unit=2: unit * a / math.sqrt(b)), fits.params.T
    gradient = np.stack([2 / b**0.5, -a / b**1.5, 0 * a], axis=1)
    np.testing.assert_allclose(area.value, 2 * a / b**0.5, rtol=1e-14)
    np.testing.assert_allclose(
        area.stderr**2, np.einsum("fi,fij,fj->f", gradient, np.nan_to_num(fits.cov), gradient), 1e-12
    )
    np.testing.assert_allclose(fits.derive(lambda c: c).conf_int(0.9), fits.conf_int(0.9)[:, 2])
    assert pickle.loads(pickle.dumps(area)).to_frame().columns.tolist() == ["axis_0", "value", "stderr", "status"]


def test_derive_knows_what_is_unknown():
    y = simulate(5)
    fits = fr.fit(decay, X, y, START, bounds={"c": (20, 30)})
    assert (
        np.isnan(fits.derive(lambda a, c: a + c).stderr).all() and np.isfinite(fits.derive(lambda a, c: a).stderr).all()
    )
    lazy = fr.fit(decay, X, da.from_array(y, (2, 24)), START, bounds={"c": (20, 30)})
    np.testing.assert_allclose(lazy.derive(lambda b: 1 / b).stderr, fits.derive(lambda b: 1 / b).stderr)
    with pytest.raises(ValueError, match="takes 'tau'"):
        fits.derive(lambda tau: tau)


def test_a_poor_shared_start_is_rescued():
    x = np.linspace(0, 10, 100)
    y = np.array([[1], [1.5], [2]]) * np.sin(3 * x) + np.random.default_rng(0).normal(0, 0.1, (3, 100))
    assert abs(fr.fit(lambda x, a, w: a * np.sin(w * x), x, y, [1, 1], shared="w")["w"][0]) == pytest.approx(
        3, abs=0.01
    )
    for rate in (1e3, -1):
        assert fr.fit(decay, X, simulate(8), [1, rate, 0], shared="b")["b"][0] == pytest.approx(1, abs=0.1)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("loss", ["squared", "soft_l1"])
def test_masks_and_fill_values_have_no_say(loss):
    y = simulate(8)
    padded = fr.fit(decay, X, np.r_[y, np.zeros((20, 24)), np.full((1, 24), 9.97e36)], START, shared="b", loss=loss)
    assert_equal_to(fr.fit(decay, X, y, START, shared="b", loss=loss), padded.params[:8], padded.cov[:8], 1e-3)


def test_a_robust_scale_needs_only_one_point_of_each_curve():
    x, y = np.tile(X, 3)[:, None], simulate(3, "abc").reshape(-1, 1)
    fits = fr.fit(decay, x, y, START, shared=NAMES, loss="huber")
    np.testing.assert_allclose(fits.loss_scale, fr.fit(decay, x[:, 0], y[:, 0], START, loss="huber").loss_scale, 0.2)
