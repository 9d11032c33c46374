"""`by=` fits each group of an unsorted, ragged table as if it were alone."""

import datetime
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr


def long_table(sizes):
    rng = np.random.default_rng(3)
    group = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    t, z = rng.uniform(0, 5, len(group)), rng.normal(size=len(group))
    y = (3 + group % 5) * np.exp(-t / 2) + 0.05 * z + 0.02 * rng.normal(size=len(group))
    labels = {"id": group, "site": np.array(["north", "east"])[group % 2], "plot": group // 2}
    return pd.DataFrame(labels | {"t": t, "z": z, "w": rng.uniform(1, 2, len(group)), "y": y})


TABLE = long_table([12, 13, 20_000, 17, 33, 12, 64, 65, 21])
TABLE.loc[::50, "y"] = np.nan
SMALL = long_table([12, 15, 20, 31])
CONVERTERS = {"pandas": pd.DataFrame, "polars": pl.from_pandas, "arrow": pa.table}
every_kind = pytest.mark.parametrize("convert", CONVERTERS.values(), ids=CONVERTERS)


def decay(t, a, tau):
    return a * np.exp(-t / tau)


JOBS = {
    "ols": (lambda **options: fr.ols(["t", "z"], "y", **options), ["params", "stderr", "r2", "aic"]),
    "sandwich": (lambda **options: fr.ols("y ~ t * z", cov="HC3", **options), ["params", "stderr"]),
    "polyfit": (lambda **options: fr.polyfit("t", "y", 2, **options), ["params", "stderr"]),
    "ridge": (lambda **options: fr.ridge(["t", "z"], "y", **options), ["params", "gcv"]),
    "fit": (lambda **options: fr.fit(decay, "t", "y", [4, 1], **options), ["params", "stderr"]),
    "best_subsets": (lambda **options: fr.best_subsets("y ~ t * z", **options), ["masks", "rss", "bic"]),
    "stepwise": (lambda **options: fr.stepwise("y ~ t * z", **options), ["mask", "rss"]),
}


@pytest.mark.parametrize("by", ["id", ["site", "plot"]], ids=["one", "two"])
@pytest.mark.parametrize(("job", "arrays"), JOBS.values(), ids=JOBS)
def test_each_group_equals_its_own_fit(job, arrays, by):
    result, groups = job(data=TABLE, by=by, weights="w"), list(TABLE.groupby(by))
    assert result.groups.tolist() == [label for label, _ in groups]
    for i, (_, rows) in enumerate(groups):
        alone = job(data=rows, weights="w")
        for name in [*arrays, "n_obs"]:
            assert_allclose(getattr(result, name)[i] * 1.0, getattr(alone, name), rtol=1e-6)


@pytest.mark.parametrize("by", ["id", ["site", "plot"]], ids=["one", "two"])
@pytest.mark.parametrize("window", [8, None])
def test_windows_stay_within_a_group_in_the_tables_order(window, by):
    result = fr.rolling_ols("t", "y", window, min_obs=2, data=TABLE.fillna(1), by=by)
    for _, rows in TABLE.fillna(1).groupby(by):
        assert_allclose(result.params[rows.index], fr.rolling_ols(rows.t, rows.y, window, min_obs=2).params, rtol=1e-7)


@pytest.mark.parametrize("name", ["ols", "polyfit", "ridge", "fit"])
def test_residuals_are_in_the_tables_order(name):
    job = JOBS[name][0]
    residuals = job(data=TABLE, by="id").residuals()
    for _, rows in TABLE.groupby("id"):
        assert_allclose(residuals[rows.index], job(data=rows).residuals(), atol=1e-6)


def test_a_refit_of_groups_equals_each_groups_own():
    refit = fr.best_subsets("y ~ t * z", data=SMALL, by="id").refit()
    assert_allclose(refit.rss, [fr.best_subsets("y ~ t * z", data=rows).refit().rss for _, rows in SMALL.groupby("id")])


def test_a_huge_group_costs_only_its_own_rows():
    table = long_table([100_000, *[8] * 2000])
    fr.ols("t", "y", data=SMALL, by="id")
    tracemalloc.start()
    result = fr.ols("t", "y", data=table, by="id")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.ok.all()
    assert peak < 40 * 8 * len(table)


def test_short_and_constant_groups_get_a_status_and_the_same_columns():
    table = pd.concat([SMALL, SMALL[:2].assign(id=4), SMALL[:9].assign(id=5, t=1.0)])
    with pytest.warns(fr.FitWarning, match="2 of 6"):
        result = fr.ols(["t", "z"], "y", data=table, by="id")
    assert result.status[4:].tolist() == [fr.Status.TOO_FEW_POINTS, fr.Status.RANK_DEFICIENT]
    assert np.isnan(result.params[5]).tolist() == [False, True, False]
    assert_array_equal(result.params[:4], fr.ols(["t", "z"], "y", data=SMALL, by="id").params)


LABELS = {
    "text": ["a", "b", "c", "北"],
    "digits as text": ["001", "002", "01", "1"],
    "large integers": [2**60 + i for i in range(4)],
    "floats": [-1.5, 0.0, 0.25, 7.0],
    "times": [datetime.datetime(2024, 1, day) for day in range(1, 5)],
    "dates": [datetime.date(2024, 1, day) for day in range(1, 5)],
}


@pytest.mark.parametrize(
    "convert", [lambda table: table.to_pandas(types_mapper=pd.ArrowDtype), pl.from_arrow, pa.table], ids=CONVERTERS
)
@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_any_type_come_back_and_missing_ones_are_left_out(labels, convert):
    table = convert(pa.table({"key": [None, *(labels[i] for i in SMALL.id[1:])], "t": SMALL.t, "y": SMALL.y}))
    result = fr.ols("t", "y", data=table, by="key")
    assert_allclose(result.params, fr.ols("t", "y", data=SMALL[1:], by="id").params)
    keys = pa.table(result.to_frame())["key"].to_pylist()
    assert pd.Series(keys).astype(str).tolist() == pd.Series(labels).astype(str).tolist()


@every_kind
@pytest.mark.parametrize("by", [["site"], ["site", "plot"]], ids=["one", "two"])
def test_a_rolling_frame_has_the_labels_of_each_row(by, convert):
    table = SMALL.assign(site=SMALL.site.where(SMALL.index > 0))
    result = fr.rolling_ols("t", "y", 5, data=convert(table), by=by)
    frame = pa.table(result.to_frame())
    assert frame["site"].to_pylist() == [None, *SMALL.site[1:]]
    assert frame["status"][0].as_py() == "TOO_FEW_POINTS"
    assert result.to_xarray().params.shape == (len(table), 2)


@every_kind
def test_to_frame_starts_with_the_keys(convert):
    result = pickle.loads(pickle.dumps(fr.ols("y ~ t", data=convert(SMALL), by=["site", "plot"])))
    frame = pa.table(result.to_frame())
    assert frame.column_names[:4] == ["site", "plot", "Intercept", "t"]
    assert frame.select([0, 1]).to_pydict() == {"site": ["east", "east", "north", "north"], "plot": [0, 1, 0, 1]}


def test_labels_without_a_frame():
    t, y, ids = (SMALL[name].to_numpy() for name in ("t", "y", "id"))
    pairs = [SMALL["plot"].to_numpy(), ids % 2]
    for by in (ids, ids.tolist(), ids.astype(str), ids.astype(">i4"), pairs, list(zip(*pairs, strict=True))):
        assert_array_equal(fr.ols(t, y, by=by).params, fr.ols("t", "y", data=SMALL, by="id").params)


def test_columns_of_labels_may_share_a_name():
    result = fr.ols(SMALL.t, SMALL.y, by=[SMALL.id // 2, SMALL.id % 2])
    assert result.to_frame()[["id", "id_"]].to_numpy().tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]


def test_starts_may_be_given_by_label():
    fixed = {"north": 2.0, "east": 2.5}
    for given in (fixed, pd.Series(fixed)):
        result = fr.fit(decay, "t", "y", {"a": 4}, fixed={"tau": given}, data=SMALL, by="site")
        assert result["tau"].tolist() == [2.5, 2.0]


@pytest.mark.parametrize("job", [job for job, _ in JOBS.values()][:5], ids=list(JOBS)[:5])
def test_an_empty_table_has_no_groups(job):
    assert len(job(data=SMALL[:0], by=["site", "plot"]).to_frame()) == 0


@pytest.mark.parametrize(
    ("y", "by", "message"),
    [
        (SMALL.y, "id", "data="),
        (SMALL.y, ["site", "plot"], "data="),
        (SMALL.y, [1, 2], "2 labels but y has 78 rows"),
        (SMALL.y, 3, "one label per row"),
        ([SMALL.y, SMALL.y], SMALL.id, "one column"),
    ],
)
def test_bad_labels_are_refused(y, by, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fr.ols(SMALL.t, y, by=by)
