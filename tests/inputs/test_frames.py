"""pandas, polars and Arrow frames, tidy or not."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

rng = np.random.default_rng(1)
N = 30
A, B = rng.normal(size=N), rng.integers(0, 9, N)
SOIL = np.array(["clay", "loam", "sand"])[np.arange(N) % 3]
Y = 1 + 2 * A - B + 3 * (SOIL == "sand") + 0.1 * rng.normal(size=N)
COLUMNS = {"a": A.tolist(), "b": B.tolist(), "soil": SOIL.tolist(), "y": Y.tolist()}
DESIGN = np.column_stack([A, B, SOIL == "loam", SOIL == "sand"])

MAKERS = {
    "pandas": pd.DataFrame,
    "nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "arrow-backed": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "arrow": pa.table,
}


@pytest.fixture(params=MAKERS)
def make(request):
    return MAKERS[request.param]


def only(*names):
    return {name: COLUMNS[name] for name in names}


def test_names_carry_through_and_text_is_one_term(make):
    frame = make(COLUMNS)
    for result in (fr.ols(make(only("a", "b", "soil")), frame["y"]), fr.ols(["a", "b", "soil"], "y", data=frame)):
        assert result.names == ("Intercept", "a", "b", "soil[T.loam]", "soil[T.sand]")
        assert result.anova().rows == ("a", "b", "soil", "Residuals")
        assert_allclose(result.params, fr.ols(DESIGN, Y).params)


def test_to_frame_returns_the_kind_that_came_in(make):
    frame = make(COLUMNS)
    results = [job(["a", "b"], "y", data=frame) for job in (fr.ols, fr.ridge, fr.best_subsets, fr.stepwise)]
    results += [results[2].refit(), fr.polyfit("a", "y", 2, data=frame), fr.rolling_ols("a", "y", 9, data=frame)]
    results += [fr.ols(frame["a"], Y), fr.ols("a", "y", data=frame, by="soil"), fr.ols("y ~ a", data=frame)]
    results += [fr.ols(frame["a"], np.stack([Y, Y])), fr.ols("a", ["y", "b"], data=frame)]
    assert {type(result.to_frame()) for result in results} == {type(frame)}


@pytest.mark.parametrize("data", [pl.LazyFrame(COLUMNS), COLUMNS, pa.record_batch(COLUMNS)], ids=type)
def test_other_holders_of_columns(data):
    assert_allclose(fr.ols(["a", "b", "soil"], "y", data=data).params, fr.ols(DESIGN, Y).params)


def test_a_structured_array_holds_columns():
    data = np.rec.fromarrays([A, Y], names="a,y")
    assert_allclose(fr.ols("a", "y", data=data).params, fr.ols(A, Y).params)


def test_nulls_of_every_type_are_left_out(make):
    columns = COLUMNS | {"flag": (A > 0.5).tolist(), "w": (B + 1).tolist()}
    holed = {name: [*values[:i], None, *values[i + 1 :]] for i, (name, values) in enumerate(columns.items())}
    expected = fr.ols(np.column_stack([DESIGN, A > 0.5])[6:], Y[6:], weights=B[6:] + 1)
    for arguments in ((["a", "b", "soil", "flag"], "y"), ("y ~ a + b + soil + flag",)):
        result = fr.ols(*arguments, weights="w", data=make(holed))
        assert result.n_obs == N - 6
        assert_allclose(result.params, expected.params)


def test_decimals_are_numbers(make):
    frame = make({"b": [decimal.Decimal(b).scaleb(-1) for b in B.tolist()], "y": COLUMNS["y"]})
    assert_allclose(fr.ols("b", "y", data=frame).params, fr.ols(B / 10, Y).params)


def test_predict_matches_columns_by_name_and_reuses_the_levels(make):
    result = fr.ols(["a", "b", "soil"], "y", data=pd.DataFrame(COLUMNS))
    new = make({name: COLUMNS[name][2::3] for name in ("y", "soil", "b", "a")})
    assert_allclose(result.predict(new), result.fitted()[2::3])
    assert_allclose(result.predict({"soil": "sand", "b": B[2], "a": A[2]}), result.fitted()[2:3])
    with pytest.raises(ValueError, match="no column 'b'"):
        result.predict(make(only("a", "soil")))
    with pytest.raises(ValueError, match="'soil' has the level 'peat'"):
        result.predict(make({"a": [1], "b": [1], "soil": ["peat"]}))


def test_predict_takes_a_row_of_a_frame_by_name():
    frame = pd.DataFrame(COLUMNS)
    result = fr.ols(frame[["a", "b"]], frame.y)
    assert_allclose(result.predict(frame[["b", "a"]].iloc[4]), result.fitted()[4:5])


def test_curves_predict_by_name(make):
    def plane(x, slope, other):
        return slope * x[0] + other * x[1]

    for result in (
        fr.polyfit("a", "y", 2, data=make(COLUMNS)),
        fr.fit(plane, ("a", "b"), "y", [1, 1], data=make(COLUMNS)),
    ):
        assert_allclose(result.predict(make(only("y", "b", "a"))), result.fitted())
        assert_allclose(result.predict({"b": B[0], "a": A[0]}), result.fitted()[:1])


@pytest.mark.parametrize("arguments", [(["a", "b", "soil"], "y"), ("y ~ a + b + soil",)])
def test_a_refit_predicts_from_the_selected_columns_alone(arguments):
    refit = fr.best_subsets(*arguments, data=COLUMNS, exclude=["a"]).refit(-1)
    assert_allclose(refit.predict(only("soil", "b")), refit.fitted())


def test_a_categorical_is_in_or_out_as_a_whole(make):
    table = fr.best_subsets(["a", "b", "soil"], "y", data=make(COLUMNS), nbest=3)
    assert table.names == ("a", "b", "soil")
    (row,) = np.flatnonzero((table.masks == [False, False, True]).all(axis=1))
    assert_allclose(table.rss[row], fr.ols(DESIGN[:, 2:], Y).rss)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(SOIL, ["peat", "sand", "loam", "clay"]),
        pl.Series(SOIL, dtype=pl.Enum(["peat", "sand", "loam", "clay"])),
        pa.DictionaryArray.from_arrays(3 - np.arange(N) % 3, ["peat", "sand", "loam", "clay"], ordered=True),
    ],
    ids=["pandas", "polars", "arrow"],
)
def test_ordered_levels_keep_their_order_and_unused_ones_are_dropped(column):
    assert fr.ols(column, Y).names[1:] == ("x1[T.loam]", "x1[T.clay]")


@pytest.mark.parametrize("arguments", [(["a", "soil"], "y"), ("y ~ a + soil",)])
def test_a_level_seen_only_in_incomplete_rows_is_undetermined(arguments):
    frame = pd.DataFrame(COLUMNS)
    frame.loc[0, ["soil", "y"]] = "peat", np.nan
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        result = fr.ols(*arguments, data=frame)
    assert np.isnan(result["soil[T.peat]"])
    assert_allclose(np.delete(result.params, 3), fr.ols(*arguments, data=frame[1:]).params)


@pytest.mark.parametrize("by", [None, "soil"])
def test_a_rolling_frame_keeps_the_index(by):
    frame = pd.DataFrame(COLUMNS, index=np.arange(N)[::-1])
    result = fr.rolling_ols("a", "y", 5, data=frame, by=by)
    assert_array_equal(frame.assign(slope=result.to_frame()["a"]).slope, result["a"])


def test_numbered_columns_are_matched_too():
    frame = pd.DataFrame(DESIGN)
    result = fr.ols(frame, Y)
    assert_allclose(result.predict(frame[[3, 2, 1, 0]]), result.fitted())


@pytest.mark.parametrize("name", ["y", "weights", "by"])
def test_different_indexes_are_an_error(name):
    frame = pd.DataFrame(COLUMNS)
    arguments = {"y": frame.y, "weights": frame.b + 1, "by": frame.soil}
    with pytest.raises(ValueError, match=f"X and {name} have different indexes"):
        fr.ols(frame[["a"]], **arguments | {name: arguments[name][::-1]})


def test_different_indexes_among_several_by_columns_are_an_error():
    frame = pd.DataFrame(COLUMNS)
    with pytest.raises(ValueError, match="different indexes"):
        fr.ols(frame.a, frame.y, by=[frame.a > 0, frame.soil[::-1]])


def test_a_frame_of_responses_gives_a_fit_per_column():
    frame = pd.DataFrame(COLUMNS)
    for result in (fr.ols("a", ["y", "b"], data=frame), fr.ols(frame.a, frame[["y", "b"]], axis=0)):
        assert result.to_frame()["response"].tolist() == ["y", "b"]
        assert_allclose(result.params, fr.ols(A, [Y, B]).params)


UNTIDY = {
    "decimal commas": (["1,5", "2,25", "3"], "numbers as text, such as '1,5'"),
    "thousands": (["1 000", "2\u00a0500", "12"], "numbers as text"),
    "percentages": (["12%", "5%", "7.5%"], "numbers as text"),
    "a marker for missing": (["1.5", "n.d.", "2.5"], "beside 'n.d.'"),
    "mostly markers": (["1.5", "-", "-", "-", "2.5"], "numbers as text"),
    "dates as text": (["2024-01-02", "2024-02-03"], "dates as text"),
    "dates": ([datetime.date(2024, 1, 2), datetime.date(2024, 2, 3)], "dates?"),
    "times": ([datetime.datetime(2024, 1, 2), datetime.datetime(2024, 2, 3)], "date"),
    "durations": ([datetime.timedelta(1), datetime.timedelta(2)], "duration|timedelta"),
}


@pytest.mark.parametrize(("values", "cause"), UNTIDY.values(), ids=UNTIDY)
def test_untidy_columns_are_named_with_the_cause(make, values, cause):
    frame = make(COLUMNS | {"dose": values * (N // len(values))})
    for arguments in ((["a", "dose"], "y"), ("a", "dose"), ("y ~ dose",), ("dose ~ a",)):
        with pytest.raises(TypeError, match=f"column 'dose' .*({cause})"):
            fr.ols(*arguments, data=frame)


@pytest.mark.parametrize("arguments", [("soil", "y"), ("y ~ soil",)])
@pytest.mark.parametrize("spelling", ["marné ", "Marné", "marne\u0301", "\uff4darné"])
def test_two_spellings_of_one_level_are_pointed_out(spelling, arguments):
    with pytest.warns(fr.FitWarning, match="'soil' has both"):
        fr.ols(*arguments, data=COLUMNS | {"soil": ["marné", spelling, "sand"] * 10})


def test_short_codes_may_differ_by_case_alone():
    assert fr.ols("gene", "y", data=COLUMNS | {"gene": ["AA", "Aa", "aa"] * 10}).rank == 3


def test_complex_and_label_columns_are_named():
    with pytest.raises(TypeError, match="column 'z' holds complex"):
        fr.ols("z", "y", data=COLUMNS | {"z": A + 1j})
    with pytest.raises(TypeError, match="column 'soil' holds labels"):
        fr.ols("a", "soil", data=COLUMNS)


def test_a_repeated_column_name_is_an_error():
    with pytest.raises(ValueError, match="'a'"):
        fr.ols(pd.DataFrame(DESIGN[:, :2], columns=["a", "a"]), Y)


def test_names_that_clash_with_statistics_lose_nothing():
    result = fr.ols(["rss", "status", "Intercept"], "y", data={"rss": A, "status": B, "Intercept": A * B, "y": Y})
    assert_array_equal(result.to_frame().iloc[0, :4].astype(float), result.params)
    assert len(set(result.names)) == 4


def test_a_frame_with_no_rows_is_a_status(make):
    for arguments in ((["a", "soil"], "y"), ("y ~ a + soil",)):
        with pytest.warns(fr.FitWarning):
            assert fr.ols(*arguments, data=make(COLUMNS)[:0]).status == fr.Status.TOO_FEW_POINTS
