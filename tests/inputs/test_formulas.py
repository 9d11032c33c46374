"""Formulas stand for X and y in every linear and selection function."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import fastreg as fr

rng = np.random.default_rng(2)
N = 48
X, Z, G = rng.uniform(1, 5, N), rng.normal(size=N), np.array(["a", "b", "c"])[np.arange(N) % 3]
Y = np.log(X) + Z * (G == "b") + (G == "c") + 0.1 * rng.normal(size=N)
FRAME = pd.DataFrame({"x": X, "z": Z, "g": G, "y": Y})
FORMULA = "y ~ np.log(x) + z + g + z:g"
DESIGN = np.column_stack([np.log(X), Z, G == "b", G == "c", Z * (G == "b"), Z * (G == "c")])
TERMS = {"g": [2, 3], "z:g": [4, 5]}

JOBS = {
    "ols": lambda *given, **options: fr.ols(*given, **options).params,
    "rolling_ols": lambda *given, **options: fr.rolling_ols(*given, window=20, **options).params,
    "RunningOLS": lambda *given, **options: fr.RunningOLS().update(*given, **options).fit().params,
    "ridge": lambda *given, **options: fr.ridge(*given, **options).params,
    "pcr": lambda *given, **options: fr.pcr(*given, components=3, **options).params,
}
SELECTIONS = {
    "best_subsets": lambda *given, **options: fr.best_subsets(*given, **options).rss,
    "stepwise": lambda *given, **options: fr.stepwise(*given, **options).refit().params,
    "score_subsets": lambda *given, **options: fr.score_subsets(*given, masks=np.tri(4, dtype=bool), **options).rss,
}


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table], ids=["pandas", "polars", "arrow"])
@pytest.mark.parametrize("name", [*JOBS, *SELECTIONS])
def test_a_formula_equals_its_design(name, convert):
    job, terms = (
        (JOBS[name], {}) if name in JOBS else (SELECTIONS[name], {"terms": TERMS, "requires": {"z:g": [1, "g"]}})
    )
    assert_allclose(job(FORMULA, data=convert(FRAME)), job(DESIGN, Y, **terms), rtol=1e-6)


def test_terms_are_named_as_written():
    assert fr.best_subsets(FORMULA, data=FRAME).names == ("np.log(x)", "z", "g", "z:g")


@pytest.mark.parametrize(
    ("formula", "options"), [("y ~ g + x - 1", {}), ("y ~ 0 + g + x", {}), ("y ~ g + x", {"intercept": False})]
)
def test_without_an_intercept_every_level_has_a_column(formula, options):
    expected = fr.ols(np.column_stack([G == "a", G == "b", G == "c", X]), Y, intercept=False)
    result = fr.ols(formula, data=FRAME, **options)
    assert_allclose([*result.params, result.r2], [*expected.params, expected.r2])


def test_the_mean_alone():
    assert_allclose(fr.ols("y ~ 1", data=FRAME).params, [Y.mean()])


def test_a_dot_is_every_column_without_another_role():
    assert fr.ols("y ~ .", data=FRAME).names == ("Intercept", "x", "z", "g[T.b]", "g[T.c]")
    assert fr.ols("y ~ .", data=FRAME, by="g", weights="x").names == ("Intercept", "z")
    assert fr.ols("y ~ z + x", data=FRAME, weights="x").names == ("Intercept", "z", "x")


@pytest.mark.parametrize("formula", ["y ~ x + x^2", "y ~ x + x**2", "y ~ log(x)^2", "y ~ (x) ^ 2", "y ~ I(x^2)"])
def test_a_power_points_to_the_right_spelling(formula):
    with pytest.raises(ValueError, match=r"I\(x\*\*2\)"):
        fr.ols(formula, data=FRAME)


def test_powers_that_mean_something_are_kept():
    assert fr.ols("y ~ (x + z)^2", data=FRAME).names == ("Intercept", "x", "z", "x:z")
    assert_allclose(fr.ols("y ~ x + I(x**2) + {x**3}", data=FRAME).params, fr.polyfit(X, Y, 3).params)


def test_integers_do_not_overflow():
    x = np.arange(N, dtype=np.int16) * 100
    assert_allclose(fr.ols("y ~ I(x**3)", data={"x": x, "y": Y}).params, fr.ols(x**3.0, Y).params)


@pytest.mark.parametrize("term", ["center(x)", "scale(x)", "poly(x, 2)", "bs(x, df=4)", "C(g, contr.sum)", "x * g"])
def test_predict_reuses_the_fitted_encoding_even_after_a_pickle(term):
    result = fr.ols(f"y ~ {term}", data=FRAME)
    new = pl.from_pandas(FRAME[["g", "x"]][1::3])
    assert_allclose(pickle.loads(pickle.dumps(result)).predict(new), result.fitted()[1::3])


def test_predict_gives_nan_for_an_incomplete_row():
    predicted = fr.ols(FORMULA, data=FRAME).predict({"x": [2, None, -1], "z": [0, 0, 0], "g": ["a", "b", "c"]})
    assert np.isnan(predicted).tolist() == [False, True, True]


def test_predict_refuses_bare_values_for_a_transformed_column():
    result = fr.ols("y ~ log(x)", data=FRAME)
    with pytest.raises(ValueError, match=r"a dict with \['x'\]"):
        result.predict(X)
    assert_allclose(result.predict(FRAME.iloc[3]), result.fitted()[3:4])
    assert_allclose(fr.ols("y ~ x", data=FRAME).predict(X), fr.ols(X, Y).fitted())


def test_a_missing_value_does_not_spoil_a_transform_of_all_rows():
    holed = FRAME.assign(x=FRAME.x.where(FRAME.index > 0))
    assert_allclose(fr.ols("y ~ center(x)", data=holed).params, fr.ols("y ~ center(x)", data=FRAME[1:]).params)


def test_the_callers_functions_and_arrays_can_be_used():
    def double(values):
        return 2 * values

    extra, holed = Z**2, FRAME.assign(x=FRAME.x.where(FRAME.index > 0))
    result = fr.ols("y ~ double(x) + extra", data=holed)
    assert_allclose(result.params, fr.ols(np.column_stack([double(X), extra])[1:], Y[1:]).params)


def test_numbers_as_labels_dates_and_odd_names():
    days = pd.date_range("2020-01-01", periods=N, freq="MS")
    frame = pd.DataFrame({"zip": np.arange(N) % 2 + 10, "day": days, "体重 (kg)": X, "Sepal.Width": Z, "y": Y})
    result = fr.ols("y ~ C(zip) + I(day.dt.year) + log(`体重 (kg)`) + exp(`Sepal.Width`)", data=frame)
    assert_allclose(result.params, fr.ols(np.column_stack([frame.zip - 10, days.year, np.log(X), np.exp(Z)]), Y).params)
    assert_allclose(result.predict(frame[:1]), result.fitted()[:1])


def test_several_responses_are_a_batch():
    result = fr.ols("y + np.exp(z) ~ x", data=FRAME)
    assert result.groups.tolist() == ["y", "np.exp(z)"]
    assert_allclose(result.params, fr.ols(X, [Y, np.exp(Z)]).params)


def test_streamed_chunks_share_the_first_ones_levels():
    running = fr.RunningOLS().update(FORMULA, data=FRAME[:30]).update(FORMULA, data=FRAME[30:32])
    assert_allclose(running.fit().params, fr.ols(FORMULA, data=FRAME[:32]).params)
    with pytest.raises(ValueError, match="depends on all the rows"):
        fr.RunningOLS().update("y ~ center(x)", data=FRAME)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ wieght", "no column 'wieght'"),
        ("y ~ log(wieght)", "wieght"),
        ("y ~ x +* z", "cannot use the formula"),
        ("y ~ log(x", "cannot use the formula"),
        ("y ~ I(x +)", "cannot use the formula"),
        ("~ x", "response"),
        ("y ~ x | g", "by="),
    ],
)
def test_bad_formulas_are_value_errors(formula, message):
    with pytest.raises(ValueError, match=message):
        fr.ols(formula, data=FRAME)


def test_a_formula_needs_data_and_no_y():
    for arguments, options in ((("y ~ x",), {}), (("y ~ x", Y), {"data": FRAME})):
        with pytest.raises(TypeError, match="data="):
            fr.ols(*arguments, **options)


@pytest.mark.parametrize(
    ("new", "message"), [({"x": [1], "g": ["a"]}, "no column 'z'"), ({"x": 1, "z": 1, "g": "d"}, "'d'")]
)
def test_new_data_that_do_not_match_are_refused(new, message):
    with pytest.raises(ValueError, match=message):
        fr.ols(FORMULA, data=FRAME).predict(new)


def test_a_group_predicts_within_the_range_of_its_own_spline():
    x = np.r_[np.linspace(0, 2, 20), np.linspace(1, 3, 20)]
    frame = pd.DataFrame({"x": x, "y": x**2, "g": np.repeat([0, 1], 20)})
    found = fr.ols("y ~ bs(x, df=4)", data=frame, by="g").predict({"x": [0.5, 1.5, 2.5]})
    assert_allclose(found, [[0.25, 2.25, np.nan], [np.nan, 2.25, 6.25]])


@pytest.mark.skipif(sys.version_info < (3, 15), reason="needs lazy imports")
def test_a_function_that_is_imported_lazily():
    scope = {"fr": fr, "frame": pd.DataFrame({"x": [1.0, 8, 27], "y": [2.0, 4, 6]})}
    exec("lazy from scipy.special import cbrt\nfit = fr.ols('y ~ cbrt(x)', data=frame)", scope)
    assert_allclose(pickle.loads(pickle.dumps(scope["fit"])).predict({"x": [64.0]}), 8)
