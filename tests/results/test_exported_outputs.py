"""The outputs in frames and Datasets, PCR's loadings, and unpacking."""

import inspect
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg.results import schema

rng = np.random.default_rng(0)
X, Y = rng.normal(size=(24, 3)) @ rng.normal(size=(3, 3)), rng.normal(size=(4, 24))
DAYS = pd.date_range("2024-01-01", periods=24)
TABLE = pd.DataFrame({"x": X[:, 0], "y": Y[0], "day": DAYS, "site": ["a", "b"] * 12})


@pytest.mark.parametrize("name", ["status", "ok", "params", "r2", "parameter", "alpha"])
@pytest.mark.parametrize("fit", [fr.ols, fr.ridge])
def test_group_column_may_have_the_name_of_an_output(fit, name):
    result = fit("y ~ x", data=TABLE.rename(columns={"site": name}), by=name)
    dataset = result.to_xarray()
    assert dataset[name].values.tolist() == ["a", "b"]
    assert_array_equal(dataset["params_" if name == "params" else "params"], result.params)
    assert "flag_meanings" in dataset["status_" if name == "status" else "status"].attrs


@pytest.mark.parametrize("y", [Y, Y[0], da.from_array(Y, (2, 24))], ids=["batch", "single", "lazy"])
def test_dataset_has_alpha_components_and_origin(y):
    assert_array_equal(fr.ridge(X, y).to_xarray()["alpha"], fr.ridge(X, y).alpha)
    assert_array_equal(fr.ridge(X, y, [1, 2]).to_xarray()["alpha"], [1, 2])
    assert (fr.pcr(X, y, 2).to_xarray()["components"] == 2).all()
    assert (fr.ols(DAYS, y, time_unit="D").to_xarray()["origin"] == DAYS[0]).all()
    assert_array_equal(fr.rolling_ols(X, y, 8, on=DAYS).to_xarray()["on"], DAYS)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
@pytest.mark.parametrize("by", [None, "site"])
def test_tables_have_origin_and_on(by, convert, zone):
    table = TABLE.assign(day=DAYS.tz_localize(zone)).sample(frac=1, random_state=0)
    origins = table.groupby(by or (lambda _: 0))["day"].transform("min")
    fit = fr.ols("y ~ day", data=convert(table), by=by, time_unit="D")
    assert pa.table(fit.to_frame())["origin"].to_pylist() == sorted(set(origins))
    rolling = fr.rolling_ols("y ~ day", data=convert(table), window=5, on="day", by=by, time_unit="D")
    frame, dataset = pa.table(rolling.to_frame()), rolling.to_xarray()
    assert frame["day_"].to_pylist() == table["day"].tolist()  # "day" is the slope
    assert frame["origin"].to_pylist() == origins.tolist()
    assert_array_equal(dataset["day"], table["day"].to_numpy("M8[us]"))
    assert_array_equal(dataset["origin"], origins.to_numpy("M8[us]"))


def test_on_is_repeated_for_each_series_and_parameter():
    fit = pickle.loads(pickle.dumps(fr.rolling_ols(X, Y, 8, on=np.arange(24)[::-1])))
    assert fit.to_frame()["on"].tolist() == list(range(24))[::-1] * 4
    assert fit.tidy()["on"].tolist() == fit.to_frame()["on"].repeat(4).tolist()
    y = xr.DataArray(Y, {"day": ("row", DAYS)}, ("site", "row"))
    assert_array_equal(fr.rolling_ols(X, y, 8, on="day").to_frame()["day"], np.tile(DAYS, 4))


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_loadings_are_the_eigenvectors_of_each_correlation_matrix():
    y = Y.copy()
    y[1, :6] = y[3] = np.nan
    fit = pickle.loads(pickle.dumps(fr.pcr(X, y, 2)))
    for index, rows in enumerate([X, X[6:], X]):
        vectors = np.linalg.eigh(np.corrcoef(rows.T))[1][:, :0:-1]
        assert_allclose(fit.loadings[index], vectors * np.sign(vectors[np.abs(vectors).argmax(axis=0), [0, 1]]))
    assert np.isnan(fit.loadings[3]).all()
    assert_allclose(fr.pcr(X, da.from_array(y, (2, 24)), 2).loadings.compute(), fit.loadings)
    by_share = fr.pcr(X, Y[0], 0.3).loadings
    assert_allclose(by_share[:, 0], fit.loadings[0, :, 0])
    assert by_share.shape == (3, 3) and np.isnan(by_share[:, 1:]).all()
    assert not hasattr(fr.ridge(X, Y), "loadings")


def test_unpacking_a_result_raises_type_error_that_names_params_and_cov():
    for fit in (fr.fit(lambda x, a, b: a + b * x, X[:, 0], Y[0], [1, 1]), fr.ols(X, da.from_array(Y, (2, 24)))):
        with pytest.raises(TypeError, match=r"\.params and \.cov"):
            _params, _covariance = fit


def test_scalar_output_type_checks_as_float_and_vector_output_does_not(tmp_path):
    mypy = pytest.importorskip("mypy.api")
    usage = """
class Example:
    r2 = output(np.float64)(lambda self: None)
    n_obs = recorded(0, np.intp, "")
    params = output(np.float64, "parameter")(lambda self: None)

total: float = round(Example().r2, 2) + Example().n_obs
invalid: float = Example().params  # type: ignore[assignment]
"""
    script = tmp_path / "usage.py"  # a copy of the module alone, since checking the whole package is slow
    script.write_text(inspect.getsource(schema) + usage)
    report, _, exit_code = mypy.run([str(script), "--config-file=", "--warn-unused-ignores", f"--cache-dir={tmp_path}"])
    assert exit_code == 0, report
