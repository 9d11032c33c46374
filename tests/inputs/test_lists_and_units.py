"""Masks, units and unequal lengths in lists, quantities, and other inputs that are not plain arrays."""

import astropy.units as u
import numpy as np
import pandas as pd
import pytest
from astropy.table import Column, MaskedColumn
from astropy.utils.masked import Masked
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(0)
X = np.arange(1.0, 13)
Y = 1 + 2 * X + rng.normal(0, 0.1, 12)
SIGMA = rng.uniform(0.1, 0.3, 12)
LENGTHS = (12, 5, 9)


def compute_line(x, a, b):
    return a + b * x


def fit_line(x, y, **options):
    return fr.fit(compute_line, x, y, [1, 1], **options)


def make_ragged(values):
    return [values[:length] for length in LENGTHS]


@pytest.mark.parametrize("mask", [np.ma.array, Masked, MaskedColumn])
@pytest.mark.parametrize("fit", [fr.ols, fit_line])
def test_mask_is_kept_at_any_index_and_depth(fit, mask):
    masked, expected = mask(np.where(X == 3, 1e6, Y), mask=X == 3), fr.ols(X[X != 3], Y[X != 3]).params
    assert_allclose(fit(X, masked).params, expected, rtol=1e-6)
    assert_allclose(fit(X, [Y] * 1500 + [masked]).params[-1], expected, rtol=1e-6)
    assert_allclose(fit(X, [[Y, Y], (Y, masked)]).params[1, 1], expected, rtol=1e-6)
    assert fit(X, [[*Y[:-1], np.ma.masked]]).n_obs == [11]


@pytest.mark.parametrize(
    ("y", "sigma"),
    [
        (Y * u.K, 1000 * SIGMA * u.mK),
        (Y * u.K, SIGMA),
        (Y * u.ABmag, 1000 * SIGMA * u.mmag),
        (Column(Y, unit="K"), MaskedColumn(1000 * SIGMA, unit="mK")),
        ([Y[0] * u.K, *(1000 * Y[1:] * u.mK)], [1000 * SIGMA[0] * u.mK, *(SIGMA[1:] * u.K)]),
    ],
)
def test_sigma_is_converted_to_the_unit_of_y(y, sigma):
    actual, expected = fit_line(list(X * u.s), y, sigma=sigma), fit_line(X, Y, sigma=SIGMA)
    assert_allclose([actual.params, actual.stderr], [expected.params, expected.stderr], rtol=1e-6)


def test_units_are_converted_for_weights_batches_images_and_complex_data():
    assert_allclose(fr.ols(X, Y * u.K, weights=(1000 * SIGMA * u.mK) ** -2).rss, fr.ols(X, Y, weights=SIGMA**-2).rss)
    assert_allclose(fr.ols(X, [Y * u.K, 1000 * Y * u.mK]).params, [fr.ols(X, Y).params] * 2)
    for x, y, options in [(X, Y, {}), (X.reshape(3, 4), Y.reshape(3, 4), {"axis": (0, 1)}), (X, Y + 0j, {})]:
        expected = fit_line(x, y, sigma=0.1, **options).stderr
        assert_allclose(fit_line(x, y * u.K, sigma=100 * u.mK, **options).stderr, expected, rtol=1e-6)


def test_sigma_column_of_a_dict_is_converted():
    columns = {"x": X * u.s, "y": Y * u.K, "noise": 1000 * SIGMA * u.mK}
    actual = fit_line("x", "y", sigma="noise", data=columns)
    assert_allclose(actual.stderr, fit_line(X, Y, sigma=SIGMA).stderr, rtol=1e-6)


def test_variables_in_a_list_keep_their_own_units():
    actual = fr.fit(lambda x, a, b: a * x[0] + b * x[1], [X * u.s, np.ones(12) * u.K], Y, [1, 1])
    assert_allclose(actual.params[::-1], fr.ols(X, Y).params, rtol=1e-6)


def test_pint_quantities_are_converted():
    quantity = pytest.importorskip("pint").UnitRegistry().Quantity
    expected = fit_line(X, Y, sigma=SIGMA)
    for unit in ("K", "degC"):
        actual = fit_line(quantity(X, "s"), quantity(Y, unit), sigma=quantity(1000 * SIGMA, "mK"))
        assert_allclose(actual.stderr, expected.stderr, rtol=1e-6)
    assert_allclose(fr.ols(X, [quantity(Y, "degC"), quantity(Y + 273.15, "K")]).params, [fr.ols(X, Y).params] * 2)
    with pytest.raises(ValueError, match=r"second.*kelvin"):
        fit_line(X, quantity(Y, "K"), sigma=quantity(1, "s"))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y * u.K, {"sigma": 1 * u.s}, "sigma.*'s'.*'K'"),
        (Y * u.K, {"weights": 1 / (SIGMA * u.K)}, "weights.*'1 / K'.*'1 / K2'"),
        (Y, {"sigma": 1 * u.mK}, "'mK' but y has no unit"),
        ([Y * u.K, Y * u.m], {}, "y.*'m'.*'K'"),
        ([Y * u.K, Y], {}, "'K' with plain numbers"),
    ],
)
def test_incompatible_units_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        fit_line(X, y, **options)


@pytest.mark.parametrize("convert", [np.array, list, pd.Series])
@pytest.mark.parametrize("fit", [fr.ols, fit_line, lambda x, y, **options: fr.polyfit(x, y, 2, **options)])
def test_ragged_curves_equal_their_separate_fits(fit, convert):
    x, y, weights = (list(map(convert, make_ragged(values))) for values in (X, Y, SIGMA))
    batch = fit(x, y, weights=weights)
    assert tuple(batch.n_obs) == LENGTHS
    assert_allclose(batch.stderr, [fit(x[i], y[i], weights=weights[i]).stderr for i in range(3)], rtol=1e-6)
    assert batch.with_data(x, y, weights=weights).residuals().shape == (3, 12)


def test_ragged_curves_with_several_variables_units_or_dates():
    design, y = np.c_[X, X**2], make_ragged(Y)
    expected = [fr.ols(design[:length], Y[:length]).params for length in LENGTHS]
    assert_allclose(fr.ols(make_ragged(design), y).params, expected)
    actual = fr.fit(lambda x, a, b, c: a + b * x[0] + c * x[1], (make_ragged(X), make_ragged(X**2)), y, [1, 1, 1])
    assert_allclose(actual.params, expected, atol=1e-6)
    actual = fit_line(make_ragged(X), make_ragged(Y * u.K), sigma=make_ragged(1000 * SIGMA * u.mK))
    assert_allclose(actual.stderr[0], fit_line(X, Y, sigma=SIGMA).stderr, rtol=1e-6)
    dates = make_ragged(X.astype("M8[D]"))
    assert_allclose(fr.ols(dates, y, time_unit="D").params[0], fr.ols(X - 1, Y).params)


def test_ragged_curves_must_have_matching_lengths():
    with pytest.raises(ValueError, match=r"x\[1\] has 6 values but y\[1\] has 5"):
        fit_line([X, X[:6], X[:9]], make_ragged(Y))
    with pytest.raises(ValueError, match="an array for each of its 3 curves"):
        fit_line(X, make_ragged(Y))


def test_result_of_standardize_is_a_design_with_names():
    frame = pd.DataFrame({"dose": X, "age": SIGMA}, index=X)
    scaled, y = fr.standardize(frame), pd.Series(Y, X)
    fit = fr.ols(scaled, y)
    assert fit.names == fr.ridge(scaled, y).names == ("Intercept", "dose", "age")
    assert_allclose(fit.params, fr.ols(scaled.values, Y).params)
    assert_allclose(fit.predict(fr.standardize(frame[["age", "dose"]])), fit.fitted())
    for fit_curve in (fr.ols, fit_line, lambda x, y: fr.polyfit(x, y, 1)):
        assert_allclose(fit_curve(fr.standardize(X), Y).predict(fr.standardize(X)), fr.ols(X, Y).fitted(), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2), (2, 1, 1), (2,)])
@pytest.mark.parametrize("y", [Y, np.array([Y] * 3)], ids=["single", "batch"])
def test_nan_in_multidimensional_x_omits_the_point(shape, y):
    first, second = np.ndindex(shape)
    complete = np.array([X, SIGMA]).reshape(*shape, 12)
    x = complete.copy()
    x[first][2] = x[second][7] = np.nan
    fit = fr.fit(lambda x, a, b: a * x[first] + b * x[second], x, y, [1, 1])
    expected = fr.ols(x.reshape(2, 12).T, y, intercept=False)
    assert np.all(fit.n_obs == 10)
    assert_allclose(fit.params, expected.params, rtol=1e-6)
    assert_allclose(fit.predict(complete[..., :4]), expected.predict(np.c_[X, SIGMA][:4]), rtol=1e-6)


def test_error_for_one_sigma_per_fit_says_to_add_an_axis():
    y, noise = np.tile(Y, (2, 5, 1)), np.ones((2, 5))
    with pytest.raises(ValueError, match=r"trailing axis.*sigma\[\.\.\., None\]"):
        fit_line(X, y, sigma=noise)
    with pytest.raises(ValueError, match=r"np.expand_dims\(weights, \(0,\)\)"):
        fr.ols(X, np.moveaxis(y, 2, 0), weights=noise, axis=0)
    with pytest.raises(ValueError, match=r"sigma\[\.\.\., None, None\]"):
        fit_line(X.reshape(3, 4), y.reshape(2, 5, 3, 4), sigma=noise, axis=(2, 3))
