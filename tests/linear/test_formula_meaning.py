"""A formula is inverted in its own variables, reads no later rows, and is rejected if it is oversize."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastreg as fr

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def make_table(seed=0, row_count=90):
    generator = np.random.default_rng(seed)
    columns = {"dose": generator.uniform(10, 100, row_count), "z": generator.normal(size=row_count)}
    table = pd.DataFrame(columns, index=pd.date_range("2024-01-01", periods=row_count))
    table["plate"] = np.resize(["a", "b", "c"], row_count)
    return table.assign(y=5 * np.log(table["dose"]) + 0.1 * table["z"] + generator.normal(0, 0.1, row_count))


CURVES = [
    ("np.log(dose)", {}),
    ("scale(dose)", {}),
    ("I(1 / dose)", {}),
    ("dose + np.sqrt(dose)", {}),
    ("bs(dose, df=4)", {}),
    ("np.log10(dose) + z", {"z": 0.5}),
    ("np.log(dose) * plate", {"plate": "b"}),
    ("dose * z", {"z": 1}),
    ("dose + plate", {"plate": "c"}),
]


@pytest.mark.parametrize(("terms", "held"), CURVES)
def test_calibrate_and_control_invert_predict(terms, held):
    fit = pickle.loads(pickle.dumps(fr.ols(f"y ~ {terms}", data=make_table())))
    found, limits = fit.calibrate(19, at=held), fit.control(17, 21, at=held)
    points = pd.DataFrame({"dose": [found.x, found.low, found.high, limits.low, limits.high]}).assign(**held)
    band = fit.predict_interval(points)
    actual = [fit.predict(points)[0], band[1, 1], band[2, 0], band[3, 0], band[4, 1]]
    np.testing.assert_allclose(actual, [19, 19, 19, 17, 21], rtol=1e-7)


@pytest.mark.parametrize("terms", ["np.log(dose)", "scale(dose)", "bs(dose, df=4)"])
def test_each_group_is_calibrated_on_its_own_scale(terms):
    table = make_table()
    expected = [fr.ols(f"y ~ {terms}", data=rows).calibrate(19).x for _, rows in table.groupby("plate")]
    np.testing.assert_allclose(fr.ols(f"y ~ {terms}", data=table, by="plate").calibrate(19).x, expected)


def test_logarithm_is_inverted_far_below_the_data():
    fit = fr.ols("y ~ np.log(dose)", data=make_table())
    targets = np.array([-30, 0, 40])
    np.testing.assert_allclose(fit.calibrate(targets).x, np.exp((targets - fit.params[0]) / fit.params[1]), rtol=1e-7)


@pytest.mark.parametrize("target", [-60, 19, 80])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("term", ["scale(q)", "np.log(q)"])
def test_weak_slope_gives_the_transformed_set_of_fieller(term, seed, target):
    table = make_table(seed).assign(q=np.random.default_rng(99 + seed).uniform(9, 11, 90))
    transform, invert = (np.log, np.errstate(over="ignore")(np.exp)) if "log" in term else (np.asarray, np.asarray)
    expected = fr.ols(transform(table["q"].to_numpy()), table["y"].to_numpy()).calibrate(target)
    actual = fr.ols(f"y ~ {term}", data=table).calibrate(target)
    if (expected.kind == "two rays" and 1e-5 < invert(expected.x) < 1e5) or "scale" in term:
        assert actual.kind == expected.kind
        np.testing.assert_allclose([actual.low, actual.high], invert([expected.low, expected.high]), rtol=1e-6)
    else:
        assert actual.kind != "interval" or expected.kind == "interval" or np.isinf(actual.high)


def test_at_and_within_take_dates():
    table = make_table().reset_index(names="day")
    fit = fr.ols("y ~ np.log(dose) + day", data=table, time_unit="D")
    assert fit.calibrate(19, at={"day": table["day"][10]}).x == fit.calibrate(19, at={"day": 10.0}).x
    assert fit.control(0, 99, at={"dose": 50}, within=table["day"][[3, 9]]).high == 9


def test_lag_rejects_backward_dates_of_any_dtype():
    table = make_table().reset_index(names="day")
    for days in (table["day"], table["day"].dt.date, table["day"].dt.to_period("D")):
        for rows in (table.assign(day=days)[::-1], table.assign(day=days).iloc[np.r_[88, 89, 87:-1:-1]]):
            with pytest.raises(ValueError, match="not in the order of their dates"):
                fr.ols("y ~ lag(z)", data=rows)


def test_reordered_index_is_rejected_after_standardize_and_in_a_list():
    table = make_table()
    for X, y in [(fr.standardize(table[["z"]]), table["y"][::-1]), (table["z"], [table["y"], table["y"][::-1]])]:
        with pytest.raises(ValueError, match="different indexes"):
            fr.ols(X, y)


def test_control_holds_columns_of_an_array():
    table = make_table()
    expected = fr.ols("y ~ dose + z", data=table).control(17, 21, at={"z": 2.0})
    actual = fr.ols(table[["dose", "z"]].to_numpy(), table["y"].to_numpy()).control(17, 21, at={"x2": 2})
    np.testing.assert_allclose([actual.low, actual.high], [expected.low, expected.high])


@pytest.mark.parametrize(
    "formula", ["y ~ lag(z)", "y ~ I(z.diff())", "I(y.pct_change()) ~ z", "y ~ I(z.groupby(plate).shift())"]
)
def test_factor_along_the_rows_rejects_reversed_dates(formula):
    table = make_table()
    assert fr.ols(formula, data=table).ok
    for reversed_rows in (table[::-1], table[::-1].reset_index()):
        with pytest.raises(ValueError, match="would read the future"):
            fr.ols(formula, data=reversed_rows)


def test_rank_accepts_any_row_order():
    table = make_table()
    expected = fr.ols("y ~ I(z.rank())", data=table).params
    np.testing.assert_allclose(fr.ols("y ~ I(z.rank())", data=table[::-1]).params, expected)


CAUSAL = ["z", "lag(z)", "I(z.cumsum())", "I(z - z.rolling(3).mean())", "scale(z, 1, 2)", "I(z.expanding().max() + z)"]


@settings(max_examples=20)
@given(st.sampled_from(CAUSAL), st.integers(30, 80), st.integers(0, 99))
def test_appended_rows_leave_earlier_windows_unchanged(terms, row_count, seed):
    table = make_table(seed)
    expected = fr.rolling_ols(f"y ~ {terms}", 20, data=table[:row_count]).params
    np.testing.assert_allclose(fr.rolling_ols(f"y ~ {terms}", 20, data=table).params[:row_count], expected, atol=1e-9)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ scale(z)",
        "center(y) ~ z",
        "y ~ poly(z, 2)",
        "y ~ bs(z, df=4)",
        "y ~ I(z / z.max())",
        "y ~ I(z.rank())",
        "y ~ np.gradient(z)",
        "y ~ I(z.rolling(3, center=True).mean())",
    ],
)
def test_rolling_formula_rejects_a_summary_of_all_rows(formula):
    with pytest.raises(ValueError, match="would depend on later ones"):
        fr.rolling_ols(formula, 20, data=make_table())


def test_dot_leaves_out_cluster_and_on():
    table = make_table().reset_index(drop=True).assign(plate=np.arange(90) // 9)
    fit = fr.ols("y ~ .", data=table, cluster="plate")
    assert fit.names == fr.rolling_ols("y ~ .", 20, data=table, on="plate").names == ("Intercept", "dose", "z")
    np.testing.assert_array_equal(fit.with_data(data=table).residuals(), fit.residuals())


def test_chained_contrast_equals_its_rows():
    fit = fr.ols("y ~ dose + z", data=make_table())
    assert fit.contrast("dose = z = 0.1").fvalue == pytest.approx(fit.contrast(["dose = z", "z = 0.1"]).fvalue)


@pytest.mark.parametrize(
    "terms",
    [".**8", ".**2", "*".join(f"v{j}" for j in range(12)), "*".join(f"v{j}" for j in range(30)), "(v0 + v1)**40",
     "bs(v0, df=1000000)", "cr(v0, 1000000)", "poly(v0, 8000)"],
)  # fmt: skip
def test_oversize_formula_names_the_limit(terms):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 40))).add_prefix("v").assign(y=1.0)
    with pytest.raises(ValueError, match="the limit"):
        fr.ols(f"y ~ {terms}", data=table)


def test_oversize_degree_names_the_limit():
    with pytest.raises(ValueError, match="limit of 200"):
        fr.polyfit(np.arange(30), np.arange(30), 8000)
