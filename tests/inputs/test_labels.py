"""Where two inputs carry labels on an axis, they are matched by label or refused."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(0)
SAMPLES, GENES = [f"s{i}" for i in range(12)], pd.Index(list("dbace"), name="gene")
DOSE = pd.Series(np.linspace(0.1, 3, 12), SAMPLES, name="dose")
LEVELS = pd.Series(np.arange(5.0), GENES)
Y = pd.DataFrame(4 * np.exp(-DOSE.to_numpy()) + LEVELS.to_numpy()[:, None] + 0.05 * rng.random((5, 12)), GENES, SAMPLES)
W = pd.DataFrame(rng.uniform(1, 2, Y.shape), GENES, SAMPLES)
LAYOUTS = {
    "genes by samples": lambda frame: (frame, -1),
    "samples by genes": lambda frame: (frame.T, 0),
    "xarray": lambda frame: (xr.DataArray(frame, dims=("gene", "sample")), "sample"),
}


def decay(x, a, c):
    return a * np.exp(-x) + c


JOBS = {
    "ols": fr.ols,
    "polyfit": lambda x, y, **named: fr.polyfit(x, y, 2, **named),
    "ridge": fr.ridge,
    "stepwise": fr.stepwise,
    "fit": lambda x, y, **named: fr.fit(decay, x, y, [1, 1], **named),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("job", JOBS)
def test_inputs_in_another_order_are_refused(job, layout):
    (y, axis), arranged = LAYOUTS[layout](Y), lambda frame: frame.T if layout == "samples by genes" else frame
    plain = JOBS[job](DOSE.to_numpy(), Y.to_numpy(), weights=W.to_numpy())
    result = JOBS[job](DOSE, y, weights=arranged(W), axis=axis)
    assert_allclose(result.rss, plain.rss)
    assert result.to_frame()["gene"].tolist() == list(GENES)
    for x, weights in [(DOSE[::-1], None), (DOSE.to_numpy(), DOSE[::-1]), (DOSE, W[::-1]), (DOSE, W.iloc[:, ::-1])]:
        with pytest.raises(ValueError, match="order"):
            JOBS[job](x, y, weights=arranged(weights) if np.ndim(weights) == 2 else weights, axis=axis)
    with pytest.raises(ValueError, match="different"):
        JOBS[job](DOSE.rename(str.upper), y, axis=axis)


def test_a_default_index_is_no_label_and_a_header_may_be_text():
    expected = fr.ols(DOSE, Y).params
    assert_allclose(fr.ols(DOSE.reset_index(drop=True), Y).params, expected)
    assert_allclose(fr.ols(DOSE.set_axis(range(1, 13)), Y.set_axis(map(str, range(1, 13)), axis=1)).params, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("convert", [pd.Series, lambda series: series.to_xarray()], ids=["series", "DataArray"])
def test_values_for_each_fit_are_matched_by_label(layout, convert):
    y, axis = LAYOUTS[layout](Y)
    shuffled = convert(LEVELS.sort_index())
    if layout == "xarray" and convert is not pd.Series:
        with pytest.raises(ValueError, match="align"):
            fr.fit(decay, DOSE, y, [1], fixed={"c": shuffled}, axis=axis)
        return
    assert_allclose(fr.fit(decay, DOSE, y, [1], fixed={"c": shuffled}, axis=axis)["c"], LEVELS)
    with pytest.raises(ValueError, match="nothing for 'a'"):
        fr.fit(decay, DOSE, y, [1], fixed={"c": shuffled[1:]}, axis=axis)


def test_a_frame_of_starts_or_of_masks_is_read_by_name():
    starts = pd.DataFrame({"c": LEVELS, "a": 10 + LEVELS}).sort_index()
    with pytest.warns(fr.FitWarning):
        assert_allclose(fr.fit(decay, DOSE, Y, starts, max_iter=0).params, np.c_[10 + LEVELS, LEVELS])
    X, masks = Y.T[["a", "b"]], pd.DataFrame({"b": [True], "a": [False]})
    assert_allclose(fr.score_subsets(X, DOSE, masks).rss, fr.ols(X[["b"]], DOSE).rss)


def test_streamed_and_compared_batches_keep_their_labels_in_one_order():
    running = fr.RunningOLS().update(DOSE, Y)
    for add in (lambda: running.update(DOSE, Y[::-1]), lambda: running.merge(fr.RunningOLS().update(DOSE, Y[::-1]))):
        with pytest.raises(ValueError, match="order"):
            add()
    with pytest.raises(ValueError, match="order"):
        fr.polyfit(DOSE, Y, 2).compare(fr.ols(DOSE, Y[::-1]))


@pytest.mark.parametrize("given", [("y ~ g",), (["g"], "y")])
def test_merging_needs_the_same_levels(given):
    table = pd.DataFrame({"g": list("az") * 5 + list("bz") * 5, "y": rng.normal(size=20)})
    first, second = (fr.RunningOLS().update(*given, data=part) for part in (table[:10], table[10:]))
    with pytest.raises(ValueError, match="levels"):
        first.merge(second)


def test_new_columns_with_other_names_are_not_taken_by_position():
    with pytest.raises(ValueError, match="no column 'a'"):
        fr.standardize(Y.T[["a", "b"]]).transform(Y.T[["c", "d"]])
    with pytest.raises(ValueError, match="position"):
        fr.stepwise(pd.DataFrame(rng.random((9, 3)), columns=[1, 2, 3]), rng.random(9), include=[1])


def test_a_window_never_holds_the_future():
    days = pd.date_range("2020", periods=30).repeat(2)
    table = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60), "id": [1, 2] * 30}, days)
    by_id = table.rename_axis("day").sort_values(["id", "day"])
    assert fr.rolling_ols("y ~ x", data=by_id, window=5, by="id").ok.sum() == 52
    backward = table[::-1]
    for call in (
        lambda: fr.rolling_ols("y ~ x", data=backward, window=5, by="id"),
        lambda: fr.rolling_ols("y ~ x", data=backward.reset_index(), window=5),
        lambda: fr.rolling_ols(backward.x.to_numpy(), backward.y.to_xarray(), 5),
        lambda: fr.rolling_ols(backward.x.to_numpy()[::2], backward[["x", "y"]][::2].T, 5),
        lambda: fr.rolling_ols(by_id.x, by_id.y, 5),
    ):
        with pytest.raises(ValueError, match="order"):
            call()
