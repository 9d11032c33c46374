"""The exact search, against brute force and against leaps."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references.published import results, table
from references.selection import KINDS, criterion_value, least_squares, make_design

import fastreg as fr
from fastreg.selection import exact as exact_search
from fastreg.selection import hunt, proving

CRITERIA = ["aic", "bic", "cp", "adj_r2", 5.0]


def brute_force(case, include=(), exclude=()):
    """(mask, rss, rank) of every subset, by size and then with the earliest terms first."""
    free = [t for t in range(len(case.terms)) if t not in (*include, *exclude)]
    subsets = itertools.chain.from_iterable(itertools.combinations(free, size) for size in range(len(free) + 1))
    masks = [np.isin(range(len(case.terms)), [*include, *subset]) for subset in subsets]
    return [(mask, *least_squares(case, mask)) for mask in masks]


def assert_matches_brute_force(case, nbest, include=(), exclude=()):
    found = fr.best_subsets(case.X, case.y, nbest=nbest, include=include, exclude=exclude, **case.options)
    every, close = brute_force(case, include, exclude), {"rtol": case.tolerance, "atol": 1e-20 * case.tss}
    sizes = sorted({mask.sum() for mask, _, _ in every if mask.sum() <= case.options.get("max_size", 99)})
    expected = [rss for size in sizes for rss in sorted(r for mask, r, _ in every if mask.sum() == size)[:nbest]]
    assert found.proven
    np.testing.assert_allclose(found.rss, expected, **close)
    np.testing.assert_allclose([least_squares(case, mask)[0] for mask in found.masks], expected, **close)
    assert len({mask.tobytes() for mask in found.masks}) == len(expected)
    return found, every


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32), nbest=st.sampled_from([1, 1, 3]), forces=st.booleans())
def test_every_size_equals_brute_force(kind, seed, nbest, forces):
    assert_matches_brute_force(make_design(kind, seed), nbest, *(([1], [0]) if forces else ()))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if "perfect" not in kind])
@given(seed=st.integers(0, 2**32), criterion=st.sampled_from(CRITERIA), nbest=st.sampled_from([1, 4]))
def test_criterion_equals_brute_force(kind, seed, criterion, nbest):
    case = make_design(kind, seed)
    variance = 1.0 if kind == "wide" else None
    found = fr.best_subsets(case.X, case.y, criterion=criterion, nbest=nbest, variance=variance, **case.options)
    every = [entry for entry in brute_force(case) if entry[0].sum() <= case.options.get("max_size", 99)]
    expected = sorted(criterion_value(case, criterion, rss, rank, variance) for _, rss, rank in every)[:nbest]
    values = [criterion_value(case, criterion, *least_squares(case, mask), variance) for mask in found.masks]
    np.testing.assert_allclose(values, expected, atol=100 * case.tolerance)
    if isinstance(criterion, str):
        shown = getattr(found, criterion) * (-1 if criterion == "adj_r2" else 1)
        np.testing.assert_allclose(shown, expected, atol=100 * case.tolerance)


@pytest.mark.parametrize("kind", ["duplicate", "dependent", "perfect", "constant column"])
@given(seed=st.integers(0, 2**32))
def test_ties_go_to_the_earliest_terms(kind, seed):
    case = make_design(kind, seed)
    found, every = assert_matches_brute_force(case, 1)
    for mask, best in zip(found.masks, found.rss, strict=True):
        tied = (m for m, rss, _ in every if m.sum() == mask.sum() and rss <= best * (1 + 1e-11) + 1e-20 * case.tss)
        np.testing.assert_array_equal(mask, next(tied))


@pytest.fixture
def tiny_budget(monkeypatch):
    """Every search is suspended after a few nodes, and resumed in rounds."""
    for module in (exact_search, hunt):
        monkeypatch.setattr(module, "BUDGET", 0.0)
    monkeypatch.setattr(proving, "sifting_nanoseconds", lambda *_: np.inf)


@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_search_is_exact(kind, tiny_budget):
    for seed in range(4):
        assert_matches_brute_force(make_design(kind, seed, p=10), nbest=3)


@settings(max_examples=3)
@given(seed=st.integers(0, 2**32))
def test_bounds_prune_nothing_that_wins(seed):
    data = fr.simulate_design(60, 17, 6, correlation=0.9, snr=2, seed=seed)
    every = fr.score_subsets(data.X, data.y)
    least = [every.rss[every.size == size].min() for size in range(18)]
    np.testing.assert_allclose(fr.best_subsets(data.X, data.y).rss, least, rtol=1e-10)
    np.testing.assert_allclose(fr.best_subsets(data.X, data.y, criterion="aic", nbest=20).aic, np.sort(every.aic)[:20])


@pytest.mark.parametrize("name", [name for name, case in results("subsets").items() if case["method"] == "exhaustive"])
def test_leaps(name):
    case = results("subsets")[name]
    data = table(case["data"])
    found = fr.best_subsets(data[case["candidates"]], data[case["response"]], nbest=3, include=case["force_in"])
    assert len(found.rss) == len(case["models"]) + 1  # leaps leaves out the smallest model
    null_bic = fr.ols(data[[]], data[case["response"]]).bic
    for row, model in enumerate(case["models"], start=1):
        assert (found.size[row], list(found.selected(row))) == (model["size"], model["vars"])
        for statistic in ("rss", "r2", "adj_r2", "cp"):
            assert getattr(found, statistic)[row] == pytest.approx(model[statistic], rel=1e-8)
        assert found.bic[row] - null_bic + np.log(case["n"]) == pytest.approx(model["bic"], abs=1e-8)
        refit = found.refit(row)
        np.testing.assert_allclose(refit.params, model["coef"], rtol=1e-8)
        assert (refit.aic, refit.bic) == pytest.approx((found.aic[row], found.bic[row]))


def test_diabetes_with_all_products():
    x, y = pytest.importorskip("sklearn.datasets").load_diabetes(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    pairs = [pair for pair in itertools.combinations_with_replacement(range(10), 2) if pair != (1, 1)]
    found = fr.best_subsets(np.column_stack([x, *(x[:, i] * x[:, j] for i, j in pairs)]), y, max_size=8)
    first = [1719581.81077, 1416694.01396, 1362708.69371, 1321682.60543]
    np.testing.assert_allclose(found.rss[1:], [*first, 1287881.15540, 1251707.76854, 1221329.95697, 1205935.87343])


def test_threads_change_nothing(tiny_budget):
    data = fr.simulate_design(200, 30, 8, correlation=0.7)
    one, three = (fr.best_subsets(data.X[:, [*range(30), 3]], data.y, nbest=2, threads=threads) for threads in (1, 3))
    assert one.nodes > 1000
    for name in ("masks", "rss", "nodes"):
        np.testing.assert_array_equal(getattr(one, name), getattr(three, name))


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("select", [fr.best_subsets, fr.stepwise])
def test_a_batch_equals_its_fits(shared, select):
    data = fr.simulate_design(40, 7, 3, correlation=0.5, snr=3, replicates=12)
    X, y = data.X[0] if shared else data.X, data.y.copy()
    y[2, :5], y[4], y[6, 0], y[8] = np.nan, np.nan, np.inf, data.X[0 if shared else 8] @ data.coef
    batch = select(X, y)
    assert list(batch.status[[2, 4, 6]]) == [fr.Status.OK, fr.Status.TOO_FEW_POINTS, fr.Status.NONFINITE]
    refits = batch.refit()
    for i in range(12):
        alone = select(X if shared else X[i], y[i])
        np.testing.assert_allclose(batch.rss[i], alone.rss, rtol=1e-10)
        assert refits.status[i] == alone.status
        if alone.ok:
            np.testing.assert_allclose(refits.params[i][~np.isnan(refits.params[i])], alone.refit().params, atol=1e-12)
    backward = select(X if shared else X[::-1], y[::-1], threads=2)
    np.testing.assert_array_equal(backward.rss[::-1], batch.rss)


def test_asking_for_more_sizes_keeps_the_answers():
    data = fr.simulate_design(50, 20, 5, correlation=0.8)
    few, many = (fr.best_subsets(data.X, data.y, max_size=size) for size in (2, 12))
    np.testing.assert_array_equal(few.masks, many.masks[:3])


def test_models_share_one_set_of_complete_rows():
    data = fr.simulate_design(40, 5, 2, snr=20)
    X = data.X.copy()
    X[0, 1] = X[1, 2] = X[2, 3] = np.nan
    found = fr.best_subsets(X, data.y, exclude=[3])
    assert found.n_obs == found.refit().n_obs == 38
    np.testing.assert_allclose(found.rss, fr.best_subsets(X[2:, [0, 1, 2, 4]], data.y[2:]).rss)


def test_a_categorical_column_is_one_term():
    data = table("mtcars_factors.csv")
    found = fr.best_subsets(data.drop(columns="mpg"), data.mpg, include="cyl")
    assert found.size[0] == 1
    assert found.refit(0).names == ("Intercept", "cyl[T.6]", "cyl[T.8]")
    assert "optimistic" in found.refit().summary()
    np.testing.assert_allclose(found.refit().predict(data), found.refit().fitted())


def test_perfect_fits_and_constant_responses_end_at_once():
    X = fr.simulate_design(200, 60, 1).X
    found = fr.best_subsets(X, X[:, [7, 31, 50]] @ [1, 2, 3.0] + 5, nbest=2)
    assert found.nodes < 5000
    assert found.selected("bic") == ("x8", "x32", "x51")
    assert found.selected(int(np.argmax(found.size == 5))) == ("x1", "x2", "x8", "x32", "x51")
    assert fr.best_subsets(X, np.full(200, 0.1), criterion="aic").selected() == ()


def test_more_than_64_terms_and_more_columns_than_rows():
    data = fr.simulate_design(30, 300, 3, snr=200)
    np.testing.assert_array_equal(fr.best_subsets(data.X, data.y, max_size=3).masks[-1], data.support)


def test_saturated_models_never_win():
    data = fr.simulate_design(6, 8, 2)
    assert fr.best_subsets(data.X, data.y, max_size=8, criterion="aic").size[0] <= 4
    every_size = fr.best_subsets(data.X, data.y, max_size=8)
    assert every_size.size[every_size.best("aic")] <= 4


@pytest.mark.parametrize("criterion", [None, "aic"])
def test_time_limit_gives_the_best_so_far_and_a_bound(criterion, tiny_budget):
    data = fr.simulate_design(100, 30, 10, correlation=0.8)
    stopped, exact = (fr.best_subsets(data.X, data.y, criterion=criterion, time_limit=limit) for limit in (0, None))
    found, best = (getattr(result, criterion or "rss") for result in (stopped, exact))
    assert exact.proven
    assert not stopped.proven
    assert "Not proven" in stopped.summary()
    assert (stopped.lower_bound <= best * (1 + 1e-12)).all()
    assert (best <= found * (1 + 1e-12)).all()
    np.testing.assert_allclose(exact.lower_bound, best)


def test_a_hopeless_search_warns(monkeypatch):
    monkeypatch.setattr(hunt, "_FIRST_FORECAST_SECONDS", 0.0)
    data = fr.simulate_design(400, 200, 20, correlation=0.8)
    with pytest.raises(fr.FitWarning, match="goes on"):  # warnings are errors here, which ends the search
        fr.best_subsets(data.X, data.y)


def test_a_long_search_shows_progress(tiny_budget, capsys):
    data = fr.simulate_design(100, 20, 10, correlation=0.8)
    fr.best_subsets(data.X, data.y, progress=True)
    assert "nodes" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "mallows"}, "criterion must be"),
        ({"include": ["z"]}, "'z'"),
        ({"include": [0], "exclude": ["a"]}, "both included and excluded"),
        ({"include": [0, 1], "max_size": 1}, "less than"),
        ({"nbest": 0}, "at least 1"),
        ({"time_limit": -1}, "seconds"),
        ({"terms": {"t": [0, 1], "u": [1]}}, "no column may be in two"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fr.best_subsets(pd.DataFrame(np.eye(9, 3), columns=list("abc")), np.arange(9.0), **options)


def test_wide_data_need_a_size_and_a_variance():
    with pytest.raises(ValueError, match="max_size"):
        fr.best_subsets(np.eye(5, 4), np.arange(5.0))
    with pytest.raises(ValueError, match="variance"):
        fr.best_subsets(np.eye(5, 4), np.arange(5.0), max_size=2, criterion="cp")


def test_refit_notices_overwritten_data_and_tables_pickle():
    data = fr.simulate_design(40, 5, 2)
    found = fr.best_subsets(data.X, data.y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(found)).refit().params, found.refit().params)
    data.y[0] += 5
    with pytest.raises(ValueError, match="overwritten"):
        found.refit()


def groups_of(sizes):
    rng, by = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes)
    X = rng.normal(size=(len(by), 4))
    return X, 3 * X[:, 0] + rng.normal(size=len(by)), by


@pytest.mark.parametrize(
    ("select", "options", "ok"),
    [
        (fr.best_subsets, {}, [False, False, True]),
        (fr.best_subsets, {"criterion": "cp", "max_size": 2}, [False, False, True]),
        (fr.best_subsets, {"criterion": "bic", "max_size": 3, "include": [0, 1]}, [False, True, True]),
        (fr.stepwise, {}, [False, False, True]),
        (fr.stepwise, {"criterion": "cp", "max_size": 2}, [False, False, True]),
        (fr.stepwise, {"direction": "backward", "max_size": 2}, [False, False, True]),
        (fr.stepwise, {"include": [0, 1], "max_size": 2}, [False, True, True]),
    ],
)
def test_a_group_that_is_too_small_for_the_question_gets_a_status(select, options, ok):
    X, y, by = groups_of([3, 5, 6])
    with pytest.warns(fr.FitWarning, match="TOO_FEW_POINTS"):
        found = select(X, y, by=by, **options)
    assert found.ok.tolist() == ok


def test_refitting_more_columns_than_rows_gives_a_status():
    X, y, by = groups_of([3, 12])
    with pytest.warns(fr.FitWarning, match="TOO_FEW_POINTS"):
        assert fr.best_subsets(X, y, by=by, max_size=4).refit(4).ok.tolist() == [False, True]
