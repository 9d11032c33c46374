"""Expressions in a formula give what pandas gives on the same columns."""

import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow
import pytest

import fastreg as fr

rng = np.random.default_rng(0)
DATA = pd.DataFrame({"x": rng.normal(size=60), "y": rng.normal(size=60), "g": rng.choice(list("abc"), 60)})
DATA = DATA.assign(b=DATA.x > 0, c=rng.random(60) < 0.5, part=np.arange(60) % 2)


def trailing(x, g):
    return x.groupby(g).rolling(3).mean().droplevel(0)


def total(a, b):
    return a + b


def both(a, b):
    return a & b


def share(x):
    return x / np.asarray(x).max()


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x[::-1].cumsum())", lambda d: d.x[::-1].cumsum()),
        ("I(x[::-1].cumsum()[::-1] * x)", lambda d: d.x[::-1].cumsum() * d.x),
        ("trailing(x, g)", lambda d: trailing(d.x, d.g)),
        ("I(x.groupby(g).rolling(3).mean().droplevel(0))", lambda d: trailing(d.x, d.g)),
        ("np.arange(len(x))", lambda d: np.arange(len(d))),
        ("I(pd.factorize(g)[0])", lambda d: pd.factorize(d.g)[0]),
        ("total(b, c)", lambda d: 1.0 * d.b + d.c),
        ("np.add(b, c)", lambda d: 1.0 * d.b + d.c),
        ("I(b.diff())", lambda d: (1.0 * d.b).diff()),
        ("np.log1p(b)", lambda d: np.log(2) * d.b),
        ("both(b, c)", lambda d: 1.0 * (d.b & d.c)),
    ],
)
def test_a_term_is_what_pandas_makes_of_it(term, expected):
    def by_hand(rows):
        return fr.ols("y ~ made", data=rows.assign(made=expected(rows))).params

    np.testing.assert_allclose(fr.ols(f"y ~ {term}", data=DATA).params, by_hand(DATA))
    grouped = fr.ols(f"y ~ {term}", data=DATA, by="part").params
    np.testing.assert_allclose(grouped, [by_hand(rows) for _, rows in DATA.groupby("part")])


@pytest.mark.parametrize("dtype", ["string", "string[pyarrow]"])
def test_a_gap_in_a_condition_is_a_gap_in_any_dtype(dtype):
    rows = DATA.assign(g=DATA.g.mask(DATA.index < 5).astype(dtype)).convert_dtypes(dtype_backend="pyarrow")
    assert fr.ols("y ~ I(x.where(g == 'a', 0))", data=rows).n_obs == 55


def test_a_summary_is_noticed_in_rows_that_are_all_alike():
    with pytest.raises(ValueError, match="all the rows"):
        fr.RunningOLS().update("y ~ share(x)", data=DATA[:1]).update("y ~ share(x)", data=DATA[1:2])


def test_streams_with_other_constants_do_not_merge():
    def stream(power):
        return fr.RunningOLS().update("y ~ I(x**power)", data=DATA)

    with pytest.raises(ValueError, match="power"):
        stream(2).merge(stream(3))


def test_a_factor_spelt_two_ways_is_under_its_interaction():
    assert np.isnan(fr.ols("y ~ C(g) + x + x:g", data=DATA).drop1().p[0])


def test_hashed_labels_have_no_baseline_to_lose():
    with pytest.warns(fr.FitWarning):
        assert np.isfinite(fr.ols("y ~ hashed(g, levels=5)", data=DATA).params).any()


def test_columns_labelled_by_tuples():
    X = DATA[["x", "part"]].set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), axis=1)
    fit = fr.ols(X, DATA.y)
    np.testing.assert_allclose(fit.predict(X), fit.fitted())


def test_large_results_are_copied_whole_and_compared_with_care():
    X = rng.normal(size=(200_000, 3))
    large, nested, other = (fr.ols(columns, X.sum(axis=1) ** 3) for columns in (X[:, :2], X[:, :1], X[:, 2:]))
    np.testing.assert_array_equal(copy.deepcopy(large).residuals(), large.residuals())
    large, nested, other = pickle.loads(pickle.dumps((large, nested, other)))
    assert large.compare(nested).pvalue < 0.01
    with pytest.raises(ValueError, match="not nested"):
        large.compare(other)


def test_an_ordered_arrow_dictionary_keeps_its_order():
    rows = DATA.assign(g=pd.Categorical(DATA.g, ["c", "a", "b"], ordered=True))
    fits = [fr.ols("y ~ I(g > 'c')", data=data) for data in (rows, pyarrow.Table.from_pandas(rows))]
    np.testing.assert_allclose(fits[0].params, fits[1].params)
