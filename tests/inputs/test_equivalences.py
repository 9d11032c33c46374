"""The rules for every input, over generated formulas and tables, against columns that pandas makes by hand."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def soften(values):
    return np.tanh(values) * 2


def tabulated(values):
    return np.cbrt(np.asarray(values))


def winsorized(values):
    return values.clip(upper=values.quantile(0.8))


def indicator(test, source):
    return test.astype(float).where(source.notna())


# Each factor, and the same column made from one group's rows
ROW_WISE = {
    "a": lambda d: d.a,
    "np.log(z)": lambda d: np.log(d.z),
    "I(a * b)": lambda d: d.a * d.b,
    "I(b.fillna(0))": lambda d: d.b.fillna(0),
    "I(b > 0)": lambda d: indicator(d.b > 0, d.b),
    "np.where(b.isna() | (b < 0), 0, b)": lambda d: d.b.fillna(0).clip(lower=0),
    "I(p & (a > 0))": lambda d: 1.0 * (d.p & (d.a > 0)),
    "I(g == 'u')": lambda d: indicator(d.g == "u", d.g),
    "C(z > 5)": lambda d: 1.0 * (d.z > 5),
    "pd.cut(z, [1, 5, 9])": lambda d: (1.0 * (d.z > 5)).where(d.z.between(1, 9)),
    "I(day.dt.day)": lambda d: 1.0 * d.day.dt.day,
    "soften(b)": lambda d: 2 * np.tanh(d.b),
    "tabulated(a)": lambda d: np.cbrt(d.a),
    "p:z": lambda d: d.p * d.z,
}
SUMMARIZING = {
    "scale(b)": lambda d: (d.b - d.b.mean()) / d.b.std(),
    "I(center(z) ** 2)": lambda d: (d.z - d.z.mean()) ** 2,
    "I(np.sqrt(z / z.max()))": lambda d: np.sqrt(d.z / d.z.max()),
    "I(abs(b - np.median(b)))": lambda d: abs(d.b - d.b.median()),
    "I(a > a.quantile(0.3))": lambda d: 1.0 * (d.a > d.a.quantile(0.3)),
    "poly(np.exp(a), 1)": lambda d: (e := np.exp(d.a) - np.exp(d.a).mean()) / np.sqrt(np.sum(e**2)),
}
CROSSING = {
    "lag(a)": lambda d: d.a.shift(),
    "lag(b, 2)": lambda d: d.b.shift(2),
    "lag(p)": lambda d: d.p.astype(float).shift(),
    "I(z.diff())": lambda d: d.z.diff(),
    "I(a.rolling(4).mean())": lambda d: d.a.rolling(4).mean(),
    "I(b.ffill() ** 3)": lambda d: d.b.ffill() ** 3,
    "winsorized(z)": lambda d: winsorized(d.z),
}
FACTORS = ROW_WISE | SUMMARIZING | CROSSING
SEEDS = st.integers(0, 2**32 - 1)


def terms_from(*tables):
    return st.lists(st.sampled_from([text for table in tables for text in table]), min_size=1, max_size=3, unique=True)


def make_table(seed, n=150):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "id": rng.choice(["m", "k", "t"], n),
            "g": rng.choice(["u", "v", "w"], n),
            "a": rng.normal(size=n),
            "b": rng.normal(size=n),
            "z": rng.uniform(0.1, 10, n),
            "p": rng.random(n) < 0.5,
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 900, n), "D"),
            "y": rng.normal(size=n),
        },
        index=rng.permutation(n) + 7,
    )
    return table.assign(**{name: table[name].where(rng.random(n) > 0.1) for name in "bgy"})


def by_hand(terms, table):
    terms = sorted(terms, key=lambda term: ":" in term)
    columns = np.column_stack([np.ones(len(table)), *(FACTORS[term](table) for term in terms), table.y])
    complete = columns[~np.isnan(columns).any(axis=1)]
    return np.linalg.lstsq(complete[:, :-1], complete[:, -1])[0], len(complete)


def formula_of(terms):
    return "y ~ " + " + ".join(terms)


@settings(max_examples=60)
@given(terms_from(FACTORS), SEEDS, st.sampled_from([pd.DataFrame, pl.from_pandas]))
def test_a_group_is_that_group_alone(terms, seed, convert):
    table = make_table(seed)
    grouped = fr.ols(formula_of(terms), data=convert(table), by="id")
    for place, label in enumerate(grouped.groups):
        own = table[table.id == label]
        alone, (params, count) = fr.ols(formula_of(terms), data=convert(own)), by_hand(terms, own)
        assert grouped.n_obs[place] == alone.n_obs == count
        assert_allclose(grouped.params[place], alone.params, rtol=1e-8, atol=1e-10)
        if alone.ok:
            assert_allclose(alone.params, params, rtol=1e-7, atol=1e-9)


@given(terms_from(FACTORS), SEEDS, st.booleans())
def test_the_container_does_not_matter_or_the_term_is_named(terms, seed, is_streamed):
    table, formula = make_table(seed), formula_of([*terms, "g"])

    def in_parts():
        if not is_streamed:
            return fr.ols(formula, data=dd.from_pandas(table.reset_index(drop=True), 4))
        first, second = (fr.RunningOLS().update(formula, data=part) for part in (table[:60], table[60:120]))
        return first.merge(second).update(formula, data=table[120:]).fit()

    if set(terms) <= ROW_WISE.keys():
        assert_allclose(in_parts().params, fr.ols(formula, data=table).params, rtol=1e-8, atol=1e-10)
    else:
        with pytest.raises(ValueError, match="depends on all the rows") as refusal:
            in_parts()
        assert str(refusal.value).startswith(tuple(term[:5] for term in terms if term not in ROW_WISE))


@settings(max_examples=40)
@given(terms_from(FACTORS), SEEDS, st.booleans())
def test_a_prediction_at_a_fitted_row_is_the_fit_or_is_refused(terms, seed, is_grouped):
    table, rows = make_table(seed), [40, 3, 77, 12, 13]
    fit = fr.ols(formula_of([*terms, "g"]), data=table, by="id" if is_grouped else None)
    if not CROSSING.keys().isdisjoint(terms):
        with pytest.raises(ValueError, match="reads other rows"):
            fit.predict(table.iloc[rows])
        return
    predicted = fit.predict(table.iloc[rows])
    if is_grouped:
        predicted = predicted[np.searchsorted(fit.groups, table.id.iloc[rows]), range(5)]
    assert_allclose(predicted, fit.fitted()[rows], rtol=1e-8, atol=1e-10)


@given(terms_from(ROW_WISE, SUMMARIZING), SEEDS)
def test_the_order_of_rows_and_of_levels_changes_nothing(terms, seed):
    table, formula = make_table(seed), formula_of([*terms, "g * a"])
    shuffled = table.sample(frac=1, random_state=1)
    first = fr.ols(formula, data=table)
    second = fr.ols(formula, data=shuffled.assign(g=pd.Categorical(shuffled.g, list("wuv"))))
    assert_allclose(second.fitted(), pd.Series(first.fitted(), table.index)[shuffled.index], rtol=1e-8, atol=1e-10)
    assert_allclose(second.drop1().f, first.drop1().f, rtol=1e-6, atol=1e-9)


JOBS = {
    "rolling_ols": lambda *given, **named: fr.rolling_ols(*given, window=20, min_obs=8, **named).params,
    "ridge": lambda *given, **named: fr.ridge(*given, **named).params,
    "best_subsets": lambda *given, **named: fr.best_subsets(*given, **named).rss,
    "stepwise": lambda *given, **named: fr.stepwise(*given, criterion="aic", **named).rss,
    "cross_validate_size": lambda *given, **named: fr.cross_validate_size(*given, folds=3, **named).mse,
    "bootstrap_inclusion": lambda *given, **named: fr.bootstrap_inclusion(*given, resamples=9, **named).frequency,
    "vif": fr.vif,
}


@pytest.mark.parametrize("name", JOBS)
def test_every_function_treats_a_group_as_alone(name):
    table, formula = make_table(5).drop(columns="day"), "y ~ lag(a) + scale(b) + z"
    if name == "rolling_ols":  # which rejects scale(), since it would depend on later rows
        formula = "y ~ lag(a) + b + z"
    grouped = JOBS[name](formula, data=table, by="id")
    for place, label in enumerate("kmt"):
        own = (table.id == label).to_numpy()
        found = grouped[own] if name == "rolling_ols" else grouped[place]
        assert_allclose(found, JOBS[name](formula, data=table[own]), rtol=1e-6)


def invalid_inside(values):
    return np.sqrt(np.asarray(values))


@pytest.mark.parametrize(
    "formula",
    [
        "np.log(a) ~ z",
        "y ~ np.sqrt(a)",
        "y ~ I(a ** 0.5):g",
        "y ~ lag(np.log(a))",
        "y ~ scale(np.log(a))",
        "y ~ I((a + abs(a)) / (a + abs(a)) * z)",
        "y ~ C(np.log(a) > -1)",
        "y ~ invalid_inside(a)",
        "y ~ g:I(z / (a > 0))",
    ],
)
def test_an_invalid_value_spoils_its_own_group_and_is_no_gap(formula):
    table = make_table(0).assign(a=lambda d: d.a.where(d.id == "k", d.a.abs()))
    assert fr.ols(formula, data=table, by="id").status.tolist() == [fr.Status.NONFINITE, 0, 0]
    assert fr.ols(formula, data=table).status == fr.Status.NONFINITE


@pytest.mark.parametrize("term", ["np.where(a > 0, np.log(a), 0)", "I(np.log(a).fillna(0))"])
def test_an_invalid_value_that_the_formula_replaces_is_harmless(term):
    table = make_table(0)
    assert_allclose(
        fr.ols(f"y ~ {term}", data=table).params, fr.ols(np.log(table.a.where(table.a > 0, 1)), table.y).params
    )


def test_columns_and_variables_reach_the_formula_as_what_they_are():
    table = make_table(1)
    size = pd.Categorical(table.g, list("wvu"), ordered=True)
    flag, sized = table.p.to_numpy(), table.assign(grade=size)
    assert fr.ols("y ~ size", data=table).names == ("Intercept", "size[T.v]", "size[T.u]")
    assert_allclose(fr.ols("y ~ I(~flag)", data=table).params, fr.ols(1.0 - flag, table.y).params)
    assert_allclose(fr.ols("y ~ I(p + flag)", data=table).params, fr.ols(2.0 * flag, table.y).params)
    assert_allclose(fr.ols("y ~ I(grade > 'v')", data=sized).params, fr.ols("y ~ I(g == 'u')", data=table).params)
    assert fr.ols("y ~ I(g.fillna('none'))", data=table).n_obs == table.y.count()
    assert_allclose(fr.ols("y ~ exp10(a)", data=table).params, fr.ols(10**table.a, table.y).params)
    assert_array_equal(
        fr.ols("y ~ lag(table.a)", data=table, by="id").params, fr.ols("y ~ lag(a)", data=table, by="id").params
    )


def test_an_unseen_level_of_a_transform_is_refused():
    fit = fr.ols("y ~ C(np.floor(z / 5))", data=make_table(2))
    with pytest.raises(ValueError, match=r"level 3\.0"):
        fit.predict({"z": [17.0]})


def test_odd_column_labels():
    table = make_table(3).rename(columns={"a": "chunks"}).reset_index(drop=True)
    assert_allclose(fr.ols("y ~ chunks", data=dd.from_pandas(table, 3)).params, fr.ols(table.chunks, table.y).params)
    nested = pd.concat({"x": table[["chunks", "z"]], "out": table[["y", "b"]]}, axis=1)
    expected = fr.ols(table[["chunks", "z"]], table.y).params
    assert_allclose(fr.ols(nested[["x"]], nested["out", "y"]).params, expected)
    assert_allclose(
        fr.ols(nested[["x"]], nested["out", "y"]).predict(nested[:2]),
        expected[0] + table[["chunks", "z"]][:2] @ expected[1:],
    )
    assert_allclose(fr.ols(nested[["x"]], nested[["out"]], axis=0).params[0], expected)
    assert_allclose(fr.ols([("x", "chunks"), ("x", "z")], ("out", "y"), data=nested).params, expected)


INTEGERS = [f"{prefix}int{bits}" for prefix in ("", "u") for bits in (8, 16, 32, 64)]
ARROW_TYPES = [*map(pa.type_for_alias, [*INTEGERS, "float16", "float32", "float64", "bool"]), pa.decimal128(22, 2)]
NULLABLE_TYPES = [name.title().replace("Ui", "UI") for name in INTEGERS] + ["Float32", "Float64"]
POLARS_TYPES = [*(getattr(pl, name) for name in NULLABLE_TYPES), pl.Int128, pl.UInt128, pl.Boolean, pl.Decimal(22, 2)]


def make_numpy_table(dtype, x, y):
    return {"x": np.ma.array([value or 0 for value in x], dtype, mask=[value is None for value in x]), "y": y}


def make_arrow_table(dtype, x, y):
    return pa.table({"x": pa.array(x).cast(dtype), "y": y})


# Each builds a table from a list of integers and None, and from y
NUMERIC_TABLES = {
    **{f"numpy-{name}": partial(make_numpy_table, name) for name in [*INTEGERS, "f2", "f4", ">f8", "bool", "object"]},
    **{
        f"pandas-{dtype}": lambda x, y, dtype=dtype: pd.DataFrame({"x": pd.array(x, "Int64").astype(dtype), "y": y})
        for dtype in [*NULLABLE_TYPES, "boolean", "object"]
    },
    **{
        f"pandas-arrow-{dtype}": lambda x, y, dtype=dtype: make_arrow_table(dtype, x, y).to_pandas(
            types_mapper=pd.ArrowDtype
        )
        for dtype in ARROW_TYPES
    },
    **{
        f"polars-{dtype}": lambda x, y, dtype=dtype: pl.DataFrame({"x": pl.Series(x).cast(dtype), "y": y})
        for dtype in POLARS_TYPES
    },
    **{f"pyarrow-{dtype}": partial(make_arrow_table, dtype) for dtype in ARROW_TYPES},
}


@pytest.mark.parametrize("name", NUMERIC_TABLES)
@settings(max_examples=4)
@given(SEEDS, st.booleans())
def test_numeric_dtype_of_any_container_equals_float64(name, seed, has_nulls):
    rng = np.random.default_rng(seed)
    x, y = rng.permutation(24) % (2 if "bool" in name.lower() else 4) * 1.0, rng.normal(size=24)
    x[: 2 * has_nulls] = np.nan
    table = NUMERIC_TABLES[name]([None if np.isnan(value) else int(value) for value in x], y)
    expected = fr.ols(x, y).params
    for fit in (fr.ols(table["x"], table["y"]), fr.ols("x", "y", data=table), fr.ols("y ~ x", data=table)):
        assert_allclose(fit.params, expected, atol=1e-12)
    assert_allclose(fr.ols(y, table["x"]).params, fr.ols(y, x).params, atol=1e-12)
    assert_array_equal(fr.ols(y, y, by=table["x"]).n_obs, fr.ols(y, y, by=x).n_obs)


LABEL_TABLES = {
    "pyarrow": pa.table,
    "pyarrow-chunked": lambda frame: pa.concat_tables([pa.table(frame)[:7], pa.table(frame)[7:]]),
    "pandas-arrow": lambda frame: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
}


@pytest.mark.parametrize("convert", LABEL_TABLES.values(), ids=LABEL_TABLES)
@settings(max_examples=10)
@given(st.permutations(["low", "mid", "high"]) | st.permutations([2, 10, 1]), st.booleans())
def test_arrow_dictionary_has_the_levels_of_a_categorical(convert, levels, is_ordered):
    labels = pd.Categorical([*sorted(levels), None] * 6, levels, ordered=is_ordered)
    frame = pd.DataFrame({"g": labels, "y": np.arange(24.0) ** 2})
    table = convert(frame)
    if not is_ordered:  # the order of an unordered dictionary is an accident of its encoding
        frame["g"] = labels.reorder_categories(sorted(levels))
    for arguments in [("y ~ g",), ("y ~ C(g)",), (["g"], "y")]:
        actual, expected = fr.ols(*arguments, data=table), fr.ols(*arguments, data=frame)
        assert actual.names == expected.names
        assert_allclose(actual.predict(table), expected.predict(frame))
    assert fr.ols("y ~ 1", data=table, by="g").groups.tolist() == frame["g"].cat.categories.tolist()


def test_int128_labels_stay_distinct():
    labels = pl.Series([2**100, 2**100 + 1, None] * 4, dtype=pl.Int128)
    assert fr.ols(np.arange(12), np.arange(12), by=labels).groups.tolist() == [2**100, 2**100 + 1]
