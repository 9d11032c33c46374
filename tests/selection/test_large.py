"""The tests for wide and for tall designs, seeding, hierarchy and time limits, against brute force."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.published import real_table, table
from references.selection import KINDS, criterion_value, least_squares, make_design

import fastreg as fr
from fastreg.selection import pricing, proving, search, sifting
from fastreg.selection.gram import Gram
from fastreg.selection.spectrum import floor_of_spectrum
from fastreg.selection.stiffening import stiffened
from fastreg.sklearn import BestSubsetRegressor, StepwiseRegressor

# Small problems, which brute force can check, are sent the ways that large ones go.
ROUTES = {
    "sieve": [(proving, "_WIDE", 0)],
    "double sieve": [(proving, "_WIDE", 0), (sifting, "_TOO_MANY_HITS", 0)],
    "prices": [(proving, "_MOST_PRICED", 1), (pricing, "_FEW_COLUMNS", 0)]
    + [(module, "sifting_nanoseconds", lambda *_: math.inf) for module in (proving, pricing)],
    "prices and sieve": [
        (proving, "_MOST_PRICED", 1),
        (pricing, "_FEW_COLUMNS", 0),
        (proving.Prover, "_suits_sifting", lambda *_: False),
    ],
}


def routed(route, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch:
        for change in [(search, "_MOST_COLUMNS_AT_ONCE", 0), *ROUTES[route]] if route else ():
            patch.setattr(*change)
        return fr.best_subsets(*arguments, **options)


def every_mask(count, requires=None, include=()):
    masks = np.array(list(itertools.product([False, True], repeat=count)))
    for term, needed in (requires or {}).items():
        masks = masks[~masks[:, term] | masks[:, needed].all(axis=1)]
    return masks[masks[:, list(include)].all(axis=1)]


def assert_best_of_each_size(case, found, masks, nbest):
    rss, sizes = np.array([least_squares(case, mask)[0] for mask in masks]), masks.sum(axis=1)
    listed = np.unique(sizes[sizes <= case.options.get("max_size", 99)])
    expected = np.concatenate([np.sort(rss[sizes == size])[:nbest] for size in listed])
    assert found.proven and found.row_proven.all()
    assert len({*map(bytes, found.masks)} & {*map(bytes, masks)}) == len(expected)
    for values in (found.rss, [least_squares(case, mask)[0] for mask in found.masks]):
        np.testing.assert_allclose(values, expected, rtol=case.tolerance, atol=1e-18 * case.tss)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", KINDS)
@given(st.integers(0, 999), st.sampled_from([1, 1, 3]), st.sampled_from([(), (), (1,)]))
def test_each_route_equals_brute_force(route, kind, seed, nbest, include):
    case = make_design(kind, seed, p=7)
    found = routed(route, case.X, case.y, nbest=nbest, include=include, **case.options)
    assert_best_of_each_size(case, found, every_mask(len(case.terms), include=include), nbest)
    if kind in ("duplicate", "perfect", "constant column"):
        np.testing.assert_array_equal(found.masks, routed(None, case.X, case.y, nbest=nbest, include=include).masks)


@pytest.mark.parametrize("route", [None, "sieve", "prices"])
@given(st.sampled_from(KINDS), st.integers(0, 999), st.sampled_from([1, 4]), st.sampled_from(["aic", "bic", "adj_r2"]))
def test_hierarchy_equals_brute_force(route, kind, seed, nbest, criterion):
    case, rng = make_design(kind, seed), np.random.default_rng(seed)
    order = rng.permutation(len(case.terms)).tolist()
    requires = {term: [other for other in order[:i] if rng.random() < 0.3] for i, term in enumerate(order)}
    masks, options = every_mask(len(order), requires), case.options | {"requires": requires}
    assert_best_of_each_size(case, routed(route, case.X, case.y, nbest=nbest, **options), masks, nbest)
    if "perfect" not in kind and kind != "wide":
        values = [criterion_value(case, criterion, *least_squares(case, mask)) for mask in masks]
        best = routed(route, case.X, case.y, criterion=criterion, **options).masks[0]
        assert criterion_value(case, criterion, *least_squares(case, best)) == pytest.approx(min(values), abs=1e-3)
        assert bytes(fr.stepwise(case.X, case.y, criterion=criterion, **options).mask) in map(bytes, masks)


def all_gains(X, y, size):
    X, y = X - X.mean(axis=0), y - y.mean()
    subsets = np.array(list(itertools.combinations(range(X.shape[1]), size)))
    return subsets, np.square(y @ np.linalg.qr(X.T[subsets].mT)[0]).sum(axis=1)


@pytest.mark.parametrize(("p", "size"), [(70, 3), (37, 4), (26, 5), (20, 7)])
@pytest.mark.parametrize(("n", "correlation"), [(12, 0.0), (40, 0.3), (30, 0.97)])
def test_the_sieve_finds_what_its_seeds_miss(monkeypatch, p, size, n, correlation):
    """Several vectors of columns, and a budget so small that it is resumed at every pivot."""
    monkeypatch.setattr(proving.Seeds, "polish", lambda *_: None)
    monkeypatch.setattr(sifting, "BUDGET", 300)
    problem = fr.simulate_design(n, p, 6, correlation=correlation, snr=1, seed=p)
    gains = np.sort(all_gains(problem.X, problem.y, size)[1])[::-1]
    for nbest in (1, 20):
        found = routed("sieve", problem.X, problem.y, size=size, nbest=nbest)
        np.testing.assert_allclose(found.rss, n * problem.y.var() - gains[:nbest], rtol=1e-7)


@given(st.integers(0, 999), st.integers(1, 5), st.floats(0, 0.95))
def test_prices_bound_the_gain_of_every_subset(seed, size, correlation):
    problem = fr.simulate_design(40, 11, 3, correlation=correlation, snr=3, seed=seed)
    X, y = ((v - v.mean(axis=0)) / (v.std(axis=0) * 40**0.5) for v in (problem.X, problem.y))
    gram, (subsets, gains) = Gram(np.arange(11), np.ones(11, np.intp), X.T @ X, y @ X, 1.0), all_gains(X, y, size)
    base, prices, _ = pricing.price(gram, floor_of_spectrum(gram.matrix), size, 0.0, np.zeros(11))
    assert (base + prices[subsets].sum(axis=1) >= gains - 1e-12).all()
    assert base + np.sort(prices)[-size:].sum() <= 1.2 * all_gains(X, y, 11)[1][0]


def test_the_floor_of_a_spectrum_is_just_under_it():
    matrix = np.corrcoef(fr.simulate_design(900, 400, 3, correlation=0.6).X.T)
    assert 0.75 < floor_of_spectrum(matrix) / np.linalg.eigvalsh(matrix)[0] < 1
    assert floor_of_spectrum(np.ones((400, 400))) == 0


@pytest.mark.parametrize(("n", "p", "size"), [(2000, 600, 8), (50, 600, 4)])
def test_a_large_design_is_proven_alike_on_any_threads(n, p, size):
    problem = fr.simulate_design(n, p, size, correlation=0.7, snr=20, seed=1)
    one, two = (fr.best_subsets(problem.X, problem.y, size=size, nbest=2, threads=threads) for threads in (1, 2))
    assert one.proven and one.masks[0].tolist() == problem.support.tolist()
    np.testing.assert_array_equal([one.rss, [one.nodes] * 2], [two.rss, [two.nodes] * 2])


def test_without_time_the_answer_is_no_worse_than_swaps_and_says_so():
    X = real_table("gasoline.csv")
    y = X.pop("y")
    found = fr.best_subsets(X, y, max_size=9, time_limit=0)
    assert not found.to_frame().row_proven[1:].any() and (found.lower_bound <= found.rss).all()
    assert found.rss[-1] <= fr.stepwise(X, y, direction="forward", alpha_enter=1, max_size=9).rss
    best = found.masks[-1]
    swaps = [
        best ^ np.isin(np.arange(401), pair) for pair in itertools.product(best.nonzero()[0], (~best).nonzero()[0])
    ]
    assert fr.score_subsets(X, y, swaps).rss.min() >= found.rss[-1] * (1 - 1e-6)
    with pytest.warns(fr.FitWarning, match="not proven"):
        BestSubsetRegressor(9, time_limit=0).fit(X, y)
    with pytest.warns(fr.FitWarning, match="not proven"):
        fr.cross_validate_size(X, y, folds=2, max_size=9, time_limit=0)


def test_the_winner_does_not_depend_on_a_baseline():
    birds, formula, winners = real_table("penguins.csv").dropna(), "mass ~ (sp + sex + flip + bl + bd)**2", set()
    for order in (["Adelie", "Chinstrap", "Gentoo"], ["Chinstrap", "Adelie", "Gentoo"]):
        birds["sp"] = pd.Categorical(birds.sp, order)
        best = fr.best_subsets(formula, data=birds, criterion="bic")
        np.testing.assert_allclose(best.rss[0], fr.ols("mass ~ " + " + ".join(best.selected()), data=birds).rss)
        np.testing.assert_allclose(best.bic[0], fr.score_subsets(formula, data=birds).bic.min())
        winners.add(best.selected())
    assert len(winners) == 1
    with pytest.raises(ValueError, match="sp:sex depends on how"):
        fr.stepwise(formula, data=birds, hierarchy=False)
    with pytest.raises(ValueError, match="'bl:bd' without all"):
        fr.score_subsets(formula, masks=np.eye(15)[-1], data=birds)


def test_needs_follow_include_and_exclude():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=list("abc")).eval("y = a * b + c / 9")
    assert fr.best_subsets("y ~ a * b + c", data=frame, size=1, hierarchy=False).selected(0) == ("a:b",)
    assert fr.best_subsets("y ~ a * b + c", data=frame, include="a:b").size.tolist() == [3, 4]
    assert fr.best_subsets("y ~ a * b + c", data=frame, exclude="a").selected(-1) == ("b", "c")
    X = frame[["a", "b"]].assign(ab=frame.a * frame.b)
    for estimator in (BestSubsetRegressor, StepwiseRegressor):
        support = estimator(requires={"ab": ["a", "b"]}).fit(X, frame.y).support_
        assert support.all() or not support[2]
    with pytest.raises(ValueError, match="needs itself"):
        fr.best_subsets(X, frame.y, requires={"a": "b", "b": "a"})


@pytest.mark.parametrize(
    ("direction", "moves", "rss"),
    [
        ("backward", ["C(cyl):wt", "C(cyl)", "qsec:C(am)", "wt:hp", "hp:qsec"], 95.8400296832883),
        ("forward", ["wt", "C(cyl)", "hp", "wt:hp"], 126.155081700834),
        ("both", ["wt", "C(cyl)", "hp", "wt:hp", "C(cyl)", "qsec"], 121.041218768465),
    ],
)
def test_stepwise_with_interactions_takes_the_steps_of_r(direction, moves, rss):
    """From R 4.2's `step` on mtcars."""
    formula, cars = "mpg ~ (wt + hp + qsec + C(am))**2 + C(cyl) * wt", table("mtcars.csv")
    path = fr.stepwise(formula, data=cars, direction=direction, criterion="aic")
    assert (path.steps.term[1:].tolist(), path.rss) == (moves, pytest.approx(rss))


@given(st.integers(0, 1000))
def test_a_stiffened_design_is_definite_and_hides_no_gain(seed):
    rng = np.random.default_rng(seed)
    plain, levels = rng.normal(size=(60, 3)), np.eye(3)[np.arange(60) % 3]
    X = np.column_stack([plain, -2 * plain[:, [0, 0, 1]], levels])[:, rng.permutation(9)]
    X, y = X - X.mean(axis=0), X @ rng.normal(size=9) + rng.normal(size=60)
    X /= np.linalg.norm(X, axis=0)
    matrix = stiffened(X.T @ X, X.T, np.full(9, 1e-13))
    assert np.linalg.eigvalsh(matrix)[0] > 0.01
    for subset in map(list, itertools.combinations(range(9), 4)):
        fitted, products = X[:, subset] @ np.linalg.lstsq(X[:, subset], y, rcond=1e-10)[0], y @ X[:, subset]
        assert products @ np.linalg.solve(matrix[np.ix_(subset, subset)], products) >= fitted @ fitted * (1 - 1e-10)


def test_copies_constants_and_full_indicators_leave_a_tall_design_provable():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 300))
    y, levels = X[:, :6].sum(axis=1) + rng.normal(size=1000), np.eye(4)[rng.integers(0, 4, (1000, 10))]
    found = fr.best_subsets(np.column_stack([X, X[:, 100:120], levels.reshape(1000, -1), np.ones(1000)]), y, size=6)
    assert found.nodes < 1e5 and np.flatnonzero(found.masks[0]).tolist() == list(range(6))
