"""In `fit`, x may be a frame, a dict or of another length than y, and y may be complex or an image."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from references.curves import START, X, decay, decays

import fastreg as fr

ROWS, COLUMNS = np.indices((7, 5)).astype(float)
SPOT_START = [8, 3, 2, 1.2]


def spot(x, a, row, column, width):
    return a * np.exp(-((x[0] - row) ** 2 + (x[1] - column) ** 2) / (2 * width**2))


def spots():
    return spot((ROWS, COLUMNS), 10, 3.2, 1.8, 1.1) + np.random.default_rng(0).normal(0, 0.1, (6, 7, 5))


def assert_same(fits, expected):
    assert fits.path == "traced", fits.path_reason
    np.testing.assert_allclose([fits.params, fits.stderr], [expected.params, expected.stderr], rtol=1e-6)


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame])
def test_x_read_by_name(container):
    def model(x, a, b, c):
        return decay(np.asarray(x["t"]), a, b, c)

    x, y = container({"note": ["text"] * 24, "t": X} if container is not dict else {"t": X}), decays(3)
    fits, expected = fr.fit(model, x, y, START), fr.fit(decay, X, y, START)
    assert_same(fits, expected)
    restored = pickle.loads(pickle.dumps(fits))
    np.testing.assert_allclose(restored.predict(container({"t": X[:3] + 0.1})), expected.predict(X[:3] + 0.1), 1e-6)
    np.testing.assert_allclose(restored.with_data(x, y).residuals(), expected.residuals(), atol=1e-5)


def test_x_of_another_length():
    def binned(edges, a, b, c):
        return decay((edges[1:] + edges[:-1]) / 2, a, b, c)

    edges, y = np.linspace(0, 4, 25), decays(3)
    fits, expected = fr.fit(binned, edges, y, START), fr.fit(decay, (edges[1:] + edges[:-1]) / 2, y, START)
    assert_same(fits, expected)
    assert_same(fr.fit(binned, np.tile(edges, (3, 1)), y, START), expected)
    np.testing.assert_allclose(fits.predict([0, 1, 2]), expected.predict([0.5, 1.5]), rtol=1e-6)
    with pytest.raises(ValueError, match=r"x has shape \(25,\)"):
        fr.fit(decay, edges, y, START)


@pytest.mark.parametrize("wrap", [np.asarray, lambda y: da.from_array(y, (2, -1)), xr.DataArray])
def test_complex_y_counts_each_part(wrap):
    def model(x, a, b):
        return a / (1 + 1j * b * x)

    noise = np.random.default_rng(0).normal(0, 0.01, (2, 4, 24))
    y = model(X, 2, 0.7) + noise[0] + 1j * noise[1]
    y[1, 3] = np.nan
    gaps = np.where(np.isnan(y), np.nan, 0)
    stacked = np.hstack([y.real + gaps, y.imag + gaps])
    expected = fr.fit(lambda x, a, b: np.r_[model(x, a, b).real, model(x, a, b).imag], X, stacked, [1, 1])
    fits = fr.fit(model, X, wrap(y), [1, 1])
    assert_same(fits, expected)
    assert np.asarray(fits.n_obs).tolist() == [48, 46, 48, 48]
    np.testing.assert_allclose(fits.fitted(), model(X, *expected.params.T[..., None]), rtol=1e-6)
    np.testing.assert_allclose(fits.predict(X[:2]), model(X[:2], *expected.params.T[..., None]), rtol=1e-6)


@pytest.mark.parametrize(
    ("x", "arrange", "axis"),
    [
        ((ROWS, COLUMNS), np.asarray, (1, 2)),
        (np.array([ROWS, COLUMNS]), np.asarray, (-2, -1)),
        ((ROWS[:, :1], COLUMNS[:1]), lambda y: np.moveaxis(y, 0, -1), (0, 1)),
        ((ROWS, COLUMNS), lambda y: da.from_array(y, (4, 3, 5)), (1, 2)),
        ((ROWS, COLUMNS), lambda y: xr.DataArray(y, dims=("spot", "row", "column")), ("row", "column")),
    ],
)
def test_images(x, arrange, axis):
    y = spots()
    expected = fr.fit(spot, (ROWS.ravel(), COLUMNS.ravel()), y.reshape(6, -1), SPOT_START)
    fits = fr.fit(spot, x, arrange(y), SPOT_START, axis=axis)
    assert_same(fits, expected)
    np.testing.assert_allclose(fits.residuals(), arrange(expected.residuals().reshape(y.shape)), atol=1e-6)
    np.testing.assert_allclose(fits.predict((ROWS, COLUMNS)), expected.fitted().reshape(y.shape), atol=1e-6)


def test_a_library_model_starts_itself_on_images():
    fits = fr.fit(fr.models.gaussian_2d, (COLUMNS, ROWS), spots(), axis=(1, 2))
    np.testing.assert_allclose(fits["x0"], 1.8, atol=0.05)


def test_one_image_is_not_taken_for_its_rows():
    with pytest.raises(ValueError, match=r"axis=\(-2, -1\)"):
        fr.fit(spot, (ROWS, COLUMNS), spots()[0], SPOT_START)


def test_two_variables_of_two_fits_are_not_taken_for_an_x_of_each():
    x, y = np.array([X, np.cos(X)]), [2 * X + np.cos(X), 3 * X]
    np.testing.assert_allclose(fr.fit(lambda x, a, b: a * x[0] + b * x[1], x, y, [1, 1])["a"], [2, 3])
    images = fr.fit(spot, np.array([ROWS, COLUMNS]), spots()[:2], SPOT_START, axis=(1, 2))
    np.testing.assert_allclose(images["row"], 3.2, atol=0.05)
