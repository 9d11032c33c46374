"""The robust losses' scale and covariance, against a sort and the textbook formulas."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from references.curves import START, X, decay, decays, jacobian, untraceable

import fastreg as fr

TUNING = {"huber": 1.345, "soft_l1": 1.287, "cauchy": 2.385}
PSI = {
    "huber": lambda z: np.clip(z, -1, 1),
    "soft_l1": lambda z: z / np.hypot(1, z),
    "cauchy": lambda z: z / (1 + z * z),
}

seeds, losses = st.integers(0, 2**32 - 1), st.sampled_from(sorted(TUNING))


def noise_level(residuals, k):
    sizes = np.sort(np.abs(residuals[~np.isnan(residuals)]))
    return np.median(sizes[min(max(k - 1, 0), len(sizes) - 1) :]) / 0.6744897501960817


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@given(seeds, st.sampled_from([1, 2, 3, 10, 33, 200, 2051]), st.sampled_from([0, 1, 30]), st.booleans())
def test_the_median_of_any_residuals(seed, n, decades, ties):
    """With its one parameter fixed, the model leaves y as the residuals."""
    rng = np.random.default_rng(seed)
    y = rng.standard_normal((11, n)) * 10 ** (decades * rng.uniform(-0.2, 0.2, (11, n)))
    y = y[:, rng.integers(n // 2 + 1, size=n)] if ties and n > 30 else y  # too few of each for the floor under ties
    y[:, 1:][rng.random((11, n - 1)) < 0.2] = np.nan
    fits = fr.fit(lambda x, a: a * x, np.ones(n), y, {}, fixed={"a": 0}, loss="huber")
    np.testing.assert_allclose(fits.loss_scale, [1.345 * noise_level(row, 0) for row in y], rtol=1e-13)


@example(0, "cauchy", 2100)
@given(seeds, losses, st.sampled_from([12, 45, 2100]))
def test_the_scale_and_covariance_agree_with_the_residuals(seed, loss, n):
    rng, x = np.random.default_rng(seed), np.linspace(0, 4, n)
    weights = rng.uniform(0.5, 2, n)
    y = decays(5, seed, x=x) + 30 * (np.arange(n) % 11 == 5)
    fits = fr.fit(decay, x, y, START, weights=weights, loss=loss)
    for values, params, scale, cov in zip(y, fits.params, fits.loss_scale, fits.cov, strict=True):
        residuals = (values - decay(x, *params)) * np.sqrt(weights)
        np.testing.assert_allclose(scale, TUNING[loss] * noise_level(residuals, 3), rtol=1e-4)
        z, slopes = residuals / scale, jacobian(decay, x, params) * np.sqrt(weights)[:, None]
        psi, rate = PSI[loss](z), (PSI[loss](z + 1e-7) - PSI[loss](z - 1e-7)) / 2e-7
        np.testing.assert_allclose(psi @ slopes / np.linalg.norm(slopes, axis=0), 0, atol=1e-5)
        correction = 1 + 3 / n * rate.var() / rate.mean() ** 2
        variance = correction**2 * (psi @ psi) / (n - 3) * (scale / rate.mean()) ** 2
        np.testing.assert_allclose(cov, variance * np.linalg.inv(slopes.T @ slopes), rtol=1e-5)


def test_company_changes_no_bit():
    y = decays(40) + 25 * (np.random.default_rng(1).random((40, 24)) < 0.1)
    whole = fr.fit(decay, X, y, START, loss="cauchy")
    for i in (0, 13, 39):
        alone = fr.fit(decay, X, y[i], START, loss="cauchy")
        for name in ("params", "stderr", "loss_scale", "n_iter"):
            np.testing.assert_array_equal(getattr(alone, name), getattr(whole, name)[i])


def test_single_precision_finds_the_same_scale():
    single, double = (fr.fit(decay, X, decays(20), START, loss="huber", precision=p) for p in ("single", "double"))
    np.testing.assert_allclose(single.loss_scale, double.loss_scale, rtol=0.02)
    np.testing.assert_allclose(single.stderr, double.stderr, rtol=0.1)


@pytest.mark.parametrize("loss", sorted(TUNING))
def test_a_differenced_fit_does_not_mistake_its_own_tolerance_for_new_data(loss):
    y = decays(100)
    fits = fr.fit(untraceable(decay), X, y, START, loss=loss)
    np.testing.assert_allclose(fits.residuals(), y - decay(X, *fits.params.T[..., None]), atol=1e-9)


@pytest.mark.parametrize("loss", sorted(TUNING))
@pytest.mark.parametrize(("precision", "outlier"), [("single", 1e7), ("double", 1e20), ("double", 9.97e36)])
def test_a_fill_value_does_not_set_the_scale(loss, precision, outlier):
    y = decays(4)
    wild, mild = (
        fr.fit(decay, X, np.where(X[9] == X, value, y), START, loss=loss, precision=precision)
        for value in (outlier, 1e4)
    )
    np.testing.assert_allclose(wild.loss_scale, mild.loss_scale, rtol=0.05)
    np.testing.assert_allclose(wild.params, mild.params, rtol=0.01)


@pytest.mark.parametrize("loss", sorted(TUNING))
def test_a_start_far_larger_than_the_data(loss):
    y = decays(3)
    tiny, plain = (fr.fit(decay, X, y * unit, START, loss=loss) for unit in (1e-20, 1))
    np.testing.assert_allclose(tiny.params / [1e-20, 1, 1e-20], plain.params, rtol=1e-4)
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        fr.fit(decay, X, 0 * X, START, loss=loss)


@pytest.mark.parametrize("loss", sorted(TUNING))
def test_the_scale_of_every_short_curve_settles(loss):
    """About one in five hundred drifts slowly, or hops between two middle residuals."""
    x = np.linspace(0, 4, 8)
    fits = fr.fit(decay, x, decays(10_000, x=x) + 30 * (np.arange(8) == 5), START, loss=loss)
    medians = np.median(np.sort(np.abs(fits.residuals()), axis=1)[:, 2:], axis=1)
    np.testing.assert_allclose(fits.loss_scale, TUNING[loss] * medians / 0.6744897501960817, rtol=1e-4)
