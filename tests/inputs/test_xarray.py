"""DataArrays in, DataArrays out."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(4)
T = np.linspace(0, 5, 20)
VALUES = rng.uniform(2, 4, (3, 4, 1)) * np.exp(-T / 2) + 0.02 * rng.normal(size=(3, 4, 20))
COORDS = {"lat": [10, 20, 30], "lon": list("abcd"), "time": T, "height": ("lat", [1, 2, 3])}
Y = xr.DataArray(VALUES, COORDS, ("lat", "lon", "time")).transpose("lat", "time", "lon")
X = xr.DataArray(
    np.column_stack([T, T**2, rng.normal(size=20)]), {"time": T, "feature": list("uvw")}, ("time", "feature")
)


def decay(t, a, tau):
    return a * np.exp(-t / tau)


JOBS = {
    "ols": lambda X, t, y, **options: fr.ols(X, y, **options),
    "polyfit": lambda X, t, y, **options: fr.polyfit(t, y, 2, **options),
    "rolling_ols": lambda X, t, y, **options: fr.rolling_ols(t, y, 6, **options),
    "ridge": lambda X, t, y, **options: fr.ridge(X, y, [0.1, 1], **options),
    "fit": lambda X, t, y, **options: fr.fit(decay, t, y, [3, 1], **options),
    "best_subsets": lambda X, t, y, **options: fr.best_subsets(X, y, **options),
    "stepwise": lambda X, t, y, **options: fr.stepwise(X, y, **options),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_arrays_have_the_batchs_coordinates(job):
    result, plain = job(X.T, "time", Y, axis="time"), job(X.values, T, VALUES)
    for name, values in result.to_xarray().items():
        assert values.dims[:2] == getattr(result, name).dims[:2] == ("lat", "lon")
        assert values.height.values.tolist() == [1, 2, 3]
        assert_allclose(values * 1.0, getattr(plain, name), rtol=1e-7)
    assert result.to_frame()[["lat", "lon"]].iloc[-1].tolist() == [30, "d"]
    assert "OK" in result.summary()


def test_names_label_the_parameters():
    result = fr.ols(X, Y, axis="time")
    xr.testing.assert_equal(result.params.sel(parameter="v", drop=True), result["v"])
    assert result.cov.dims == ("lat", "lon", "parameter", "other_parameter")
    assert result.conf_int().end.values.tolist() == ["low", "high"]
    assert result.anova().f.dims == ("lat", "lon", "term")


def test_fitted_values_line_up_with_y():
    result = fr.fit(decay, Y.time, Y, [3, 1], axis="time")
    xr.testing.assert_allclose(result.fitted() + result.residuals(), Y)


def test_predict_matches_new_points_by_name():
    result = fr.ols(X, Y, axis="time")
    expected = result.fitted().transpose(..., "time")
    assert_allclose(result.predict(X.sel(feature=list("wuv")).T), expected)
    assert_allclose(result.predict(X.to_dataset("feature")), expected)


def test_new_points_for_each_fit_are_matched_by_dimension():
    result, new = fr.polyfit("time", Y, 1, axis="time"), Y.transpose("time", "lon", "lat")
    assert_allclose(result.predict(new), result.predict(VALUES))


def test_a_dataset_of_predictors():
    result = fr.ols(xr.Dataset({"trend": Y.time, "local": Y.T**2}), Y, axis="time")
    assert result.names == ("Intercept", "trend", "local")
    assert_allclose(result.params[1, 2], fr.ols(np.column_stack([T, VALUES[1, 2] ** 2]), VALUES[1, 2]).params)


def test_other_inputs_are_matched_by_dimension():
    weights, tau = (1 + Y**2).transpose("time", "lon", "lat"), 1.5 + 0.1 * Y.height
    result = fr.fit(decay, "time", Y, {"a": Y.max("time").T}, weights=weights, fixed={"tau": tau}, axis="time")
    alone = fr.fit(decay, T, VALUES[2, 1], {"a": 3}, weights=1 + VALUES[2, 1] ** 2, fixed={"tau": 1.8})
    assert_allclose(result.params[2, 1], alone.params, rtol=1e-6)


def test_a_single_series():
    result = fr.ols("time", Y[0, :, 0])
    assert_allclose(result.params, fr.ols(T, VALUES[0, 0]).params)
    assert "20 observations" in result.summary()
    assert "20 complete rows" in fr.best_subsets(X, Y[0, :, 0]).summary()
    assert "Selected: u" in fr.stepwise(X, Y[0, :, 0]).summary()


def test_plain_and_grouped_results_convert_too():
    assert fr.ols(T, VALUES).to_xarray().params.dims == ("axis_0", "axis_1", "parameter")
    assert fr.ols(T, VALUES[0, 0], by=pd.Series(T > 2, name="late")).to_xarray().late.values.tolist() == [False, True]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.ols(T, Y, axis="tiem"), "not one of y's dimensions"),
        (lambda: fr.ols("tiem", Y, axis="time"), "not one of y's coordinates"),
        (lambda: fr.ols(X[::-1], Y, axis="time"), "'time' differs"),
        (lambda: fr.ols(T, Y), "axis='time'"),
        (lambda: fr.ols("time", Y), "axis='time'"),
        (lambda: fr.ols("time", Y.assign_coords(time=pd.date_range("2020", periods=20)), axis="time"), "dates"),
        (lambda: fr.ols(T, Y.to_dataset(name="rain"), axis="time"), "Dataset"),
    ],
)
def test_mismatches_are_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
