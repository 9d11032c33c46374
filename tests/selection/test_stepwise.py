"""Stepwise selection, against R and against a loop that refits every candidate."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from references.published import results, table
from references.selection import criterion_value, least_squares, make_design

import fastreg as fr


def naive_move(case, mask, direction, criterion):
    rss, rank = least_squares(case, mask)
    moves = {}
    for term in range(len(mask)):
        if direction != ("forward" if mask[term] else "backward"):
            other_rss, other_rank = least_squares(case, mask ^ (np.arange(len(mask)) == term))
            df, df_error = abs(other_rank - rank), case.n - max(rank, other_rank)
            if mask[term] and not df:
                moves[term] = -np.inf
            elif df and criterion == "f":
                moves[term] = scipy.stats.f.sf(
                    abs(rss - other_rss) / df / (min(rss, other_rss) / df_error), df, df_error
                )
            elif df:
                moves[term] = criterion_value(case, criterion, other_rss, other_rank)
    if redundant := [term for term, value in moves.items() if value == -np.inf]:
        return redundant[-1]
    if criterion != "f":
        best = min(moves, key=moves.get, default=None)
        return best if moves and moves[best] < criterion_value(case, criterion, rss, rank) - 1e-15 else None
    leaving = [term for term in moves if mask[term] and moves[term] >= 0.3]
    entering = [term for term in moves if not mask[term] and moves[term] <= 0.2]
    return max(leaving, key=moves.get) if leaving else min(entering, key=moves.get, default=None)


@pytest.mark.parametrize(
    "kind", ["plain", "weighted", "no intercept", "near perfect", "constant column", "grouped", "duplicate"]
)
@given(
    seed=st.integers(0, 2**32),
    direction=st.sampled_from(["forward", "backward", "both"]),
    criterion=st.sampled_from(["f", "aic", "bic", "cp", "adj_r2"]),
    full=st.booleans(),
)
def test_each_step_equals_refitting(kind, seed, direction, criterion, full):
    case = make_design(kind, seed)
    mask = np.full(len(case.terms), direction == "backward" or (full and direction == "both"))
    options = {"direction": direction, "criterion": criterion, "start": "full" if mask[0] else "empty"}
    found = fr.stepwise(case.X, case.y, alpha_enter=0.2, alpha_remove=0.3, **options, **case.options)
    path = [least_squares(case, mask)[0]]
    while (term := naive_move(case, mask, direction, criterion)) is not None:
        mask[term] ^= True
        path.append(least_squares(case, mask)[0])
    np.testing.assert_allclose(found.steps.rss, path, rtol=case.tolerance)
    assert least_squares(case, found.mask)[0] == pytest.approx(path[-1], rel=case.tolerance)


@pytest.mark.parametrize("name", results("step"))
def test_r_step(name):
    case = results("step")[name]
    data, start = table(case["data"]), {"null": "empty", "full": "full"}[case["start"]]
    found = fr.stepwise(
        data[case["scope"]],
        data[case["response"]],
        direction=case["direction"],
        criterion=case["criterion"],
        start=start,
    )
    steps, signs = found.steps, {"start": "", "add": "+ ", "remove": "- "}
    assert [signs[action] + term for action, term in zip(steps.action, steps.term, strict=True)] == case["path"]["move"]
    assert set(found.selected) == set(case["terms"])
    np.testing.assert_allclose(steps.rss, case["path"]["rss"], rtol=1e-9)
    np.testing.assert_array_equal(steps.df_resid, case["path"]["df_resid"])
    np.testing.assert_allclose(np.diff(steps.criterion), np.diff(case["path"]["criterion"]), atol=1e-8)
    refit = found.refit()
    coefficients = {n.replace("[T.", "").rstrip("]").replace("Intercept", "(Intercept)"): refit[n] for n in refit.names}
    assert coefficients == pytest.approx(dict(zip(case["columns"], case["coef"], strict=True)), rel=1e-8)


@pytest.mark.parametrize("name", [name for name, case in results("subsets").items() if case["method"] != "exhaustive"])
def test_leaps_paths(name):
    case = results("subsets")[name]
    data = table(case["data"])
    X, y = data[case["candidates"]], data[case["response"]]
    for model in case["models"]:
        found = fr.stepwise(X, y, direction=case["method"], alpha_enter=1, alpha_remove=1, max_size=model["size"])
        assert list(found.selected) == model["vars"]
        assert found.rss == pytest.approx(model["rss"], rel=1e-9)


def test_halds_cement_by_f_thresholds():
    found = fr.stepwise("y ~ x1 + x2 + x3 + x4", data=table("cement.csv"), f_enter=4, f_remove=3.9)
    assert list(found.steps.term) == ["", "x4", "x1", "x2", "x4"]
    np.testing.assert_allclose(found.steps.f[1:], [22.7985, 108.2239, 5.0259, 1.8633], atol=1e-4)
    np.testing.assert_allclose(found.steps.p[-1], scipy.stats.f.sf(found.steps.f[-1], 1, 9))
    assert "remove" in str(found.steps)


def test_ten_thousand_candidates_on_500_rows():
    data = fr.simulate_design(500, 10_000, 5, snr=10)
    np.testing.assert_array_equal(fr.stepwise(data.X, data.y, direction="forward", max_size=5).mask, data.support)
    with pytest.raises(ValueError, match="max_size"):
        fr.stepwise(data.X, data.y)


def test_forced_terms_and_a_listed_start():
    data = fr.simulate_design(100, 6, 2, snr=10)
    found = fr.stepwise(data.X, data.y, criterion="bic", include=["x3"], exclude=[5], start=["x2"])
    assert found.selected == ("x1", "x3")
    assert found.steps.rss[0] == pytest.approx(fr.ols(data.X[:, 1:3], data.y).rss)


def test_it_stops_at_a_perfect_fit():
    X = fr.simulate_design(30, 6, 1).X
    for direction in ("both", "backward"):
        assert fr.stepwise(X, X[:, 1] - X[:, 4], direction=direction).selected == ("x2", "x5")


@pytest.mark.parametrize("options", [{"alpha_enter": 0.2}, {"f_enter": 2, "f_remove": 4}])
def test_settings_that_could_cycle_are_refused(options):
    with pytest.raises(ValueError, match="cycle"):
        fr.stepwise(np.eye(9, 2), np.arange(9.0), **options)
