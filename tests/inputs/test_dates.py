"""Dates as numbers, in every container, and windows that span a length of time."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import fastreg as fr

DAYS = np.cumsum(np.random.default_rng(0).integers(1, 20, 40)) - 1.0
DATES = pd.Timestamp("2019-03-01") + pd.to_timedelta(DAYS, "D")
DAYS = DAYS - DAYS[0]
Y = 3 + 0.02 * DAYS + np.cos(np.arange(40))
FRAME = pd.DataFrame({"day": DATES, "y": Y, "g": np.arange(40) // 25, "born": pd.Timestamp("1900")})
CONTAINERS = {
    "index": lambda dates: dates,
    "array of days": lambda dates: dates.to_numpy().astype("M8[D]"),
    "series": pd.Series,
    "zoned": lambda dates: pd.Series(dates.tz_localize("Asia/Tokyo")),
    "periods": lambda dates: pd.Series(dates.to_period("D")),
    "list": lambda dates: list(dates.date),
    "polars": lambda dates: pl.Series("day", dates.date.tolist()),
}


def line(t, a, b):
    return a + b * t


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize(
    "call", [fr.ols, lambda x, y, **k: fr.polyfit(x, y, 1, **k), lambda x, y, **k: fr.fit(line, x, y, [1, 1], **k)]
)
def test_dates_count_from_the_earliest(name, call):
    dates = CONTAINERS[name](DATES[::-1])
    fit, expected = pickle.loads(pickle.dumps(call(dates, Y[::-1], time_unit="year"))), fr.ols(DAYS / 365.25, Y)
    np.testing.assert_allclose(fit.params, expected.params)
    assert fit.origin.tz_localize(None) == DATES[0]
    np.testing.assert_allclose(fit.predict(CONTAINERS[name](DATES[5:8])), expected.fitted()[5:8])
    np.testing.assert_allclose(fit.with_data(dates, Y[::-1]).fitted(), expected.fitted()[::-1])
    with pytest.raises(TypeError, match="time_unit"):
        call(dates, Y)


def test_durations_and_gaps():
    spans = pd.Series(DATES - DATES[0]).mask(np.arange(40) == 3)
    fit = fr.ols(spans, Y, time_unit="h")
    assert fit.origin is None
    np.testing.assert_allclose(fit.params, fr.ols(np.delete(DAYS, 3) * 24, np.delete(Y, 3)).params)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, lambda frame: dd.from_pandas(frame, 3)])
def test_a_formula_counts_days_and_still_reads_their_parts(kind):
    fit = fr.ols("y ~ day + I(day**2) + I(day.dt.month)", data=kind(FRAME), time_unit="D")
    expected = fr.ols(np.c_[DAYS, DAYS**2, DATES.month], Y)
    np.testing.assert_allclose(fit.params, expected.params)
    np.testing.assert_allclose(fit.predict(FRAME[9:12]), expected.fitted()[9:12])
    np.testing.assert_allclose(fr.ols(["day"], "y", data=kind(FRAME), time_unit="D").params, fr.ols(DAYS, Y).params)


@pytest.mark.parametrize(
    "call",
    [
        lambda **k: fr.ols("y ~ day + np.sin(day)", **k),
        lambda **k: fr.ols(["day"], "y", **k),
        lambda **k: fr.fit(line, "day", "y", [1, 1], **k),
    ],
)
def test_each_group_has_its_own_origin(call):
    fits = call(data=FRAME, by="g", time_unit="D")
    for g, rows in FRAME.groupby("g"):
        alone = call(data=rows, time_unit="D")
        assert fits.origin[g] == alone.origin
        np.testing.assert_allclose(fits.params[g], alone.params)
        np.testing.assert_allclose(fits.predict(FRAME[:3])[g], alone.predict(FRAME[:3]))


@pytest.mark.parametrize("chunks", [None, {"site": 2}])
def test_a_prediction_keeps_its_coordinate(chunks):
    cube = xr.DataArray(np.outer(Y, [1, 2, 3]), {"time": DATES}, ("time", "site"))
    fits = fr.ols("time", cube.chunk(chunks) if chunks else cube, axis="time", time_unit="D")
    found = fits.predict(cube.time[30:])
    assert found.dims == ("site", "time") and found.indexes["time"].equals(DATES[30:])
    np.testing.assert_allclose(found, fits.fitted()[30:].T)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@given(st.integers(0, 99), st.sampled_from(["3D", "20D", "36h", "900D", 7]), st.sampled_from([1, 3]))
def test_windows_on_shuffled_dates(seed, window, groups):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(70, 2)), columns=["x", "y"]).assign(
        g=rng.integers(0, groups, 70), w=rng.uniform(1, 2, 70)
    )
    frame["day"], frame.loc[5, "y"] = pd.Timestamp("1969-12-01") + pd.to_timedelta(rng.integers(0, 60, 70), "D"), np.nan
    options = {"on": "day", "weights": "w", "min_obs": 3, "by": "g" if groups > 1 else None}
    found = fr.rolling_ols("y ~ x", window, data=frame, **options)
    for i, row in frame.iterrows():
        rows = frame[frame.g == row.g].sort_values("day", kind="stable")
        rows = (
            rows.loc[:i][-7:]
            if window == 7
            else rows[(rows.day <= row.day) & (rows.day > row.day - pd.Timedelta(window))]
        )
        rows = rows.dropna()
        expected = np.polyfit(rows.x, rows.y, 1, w=np.sqrt(rows.w))[::-1] if len(rows) >= 3 else [np.nan] * 2
        np.testing.assert_allclose(found.params[i], expected, rtol=1e-8)


def test_a_date_index_serves_a_batch():
    returns = pd.DataFrame({"a": Y, "b": Y**2}, DATES)[::-1]
    found = fr.rolling_ols(np.sin(DAYS)[::-1], returns, "90D", axis=0)
    inside = DAYS[-1] - 90 < DAYS
    np.testing.assert_allclose(found.params[1, 0], fr.ols(np.sin(DAYS)[inside], Y[inside] ** 2).params)
    with pytest.raises(ValueError, match="needs dates"):
        fr.rolling_ols(DAYS, Y, "90D")
    with pytest.raises(ValueError, match="no fixed length"):
        fr.rolling_ols(DAYS, Y, "3M", on=DATES)


def test_what_only_looks_like_time_is_refused():
    days, y = pd.date_range("2020", periods=40), np.arange(40.0) % 7
    with pytest.raises(ValueError, match="order of their dates"):
        fr.ols(np.roll(days.to_numpy(), 9), y, time_unit="D", cov="HAC")
    with pytest.raises(ValueError, match="to_datetime"):
        fr.ols("y ~ t", data=pd.DataFrame({"y": y, "t": days.strftime("%d %b %Y")}), time_unit="D")
    for window in ("3MS", "3m", pd.offsets.MonthBegin(3)):
        with pytest.raises(ValueError, match="months vary"):
            fr.rolling_ols(y**2, y, window, on=days)
