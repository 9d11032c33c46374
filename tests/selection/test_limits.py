"""Rounding level, `nbest` limit and memory use of the exact search."""

import itertools
import tracemalloc

import numpy as np
import pytest
from references.selection import KINDS, make_design

import fastreg as fr
from fastreg.selection import proving, search


def make_timestamps(row_count, duration_ulp, noise_column_count=3, seed=0):
    """Return X, with start and end times first, and a response that depends on their difference."""
    rng = np.random.default_rng(seed)
    start = 1.7e9 + rng.uniform(0, 86400, row_count)
    end = start + duration_ulp * np.spacing(1.7e9) * rng.exponential(size=row_count)
    y = 3 * (end - start) / np.std(end - start) + rng.normal(size=row_count)
    return np.column_stack([start, end, rng.normal(size=(row_count, noise_column_count))]), y


def compute_rss(X, y):
    design = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0)) / X.std(axis=0)])
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
@pytest.mark.parametrize("duration_ulp", [5, 40, 400, 1e5])
@pytest.mark.parametrize("shape", [(200, 3), (50_000, 3), (600, 300), (100, 150)])
def test_nearly_equal_columns_are_optimal_or_rank_deficient(shape, duration_ulp):
    X, y = make_timestamps(shape[0], duration_ulp, shape[1])
    expected_rss = compute_rss(np.column_stack([X[:, 0], X[:, 1] - X[:, 0]]), y)
    result = fr.best_subsets(X, y, size=2)
    if result.proven or duration_ulp == 1e5:
        assert result.proven
        assert result.rss[0] == pytest.approx(expected_rss, rel=1e-3)
    else:
        assert result.status == fr.Status.RANK_DEFICIENT
        assert not result.row_proven.any()
        assert result.lower_bound[0] <= expected_rss
        assert "rank tolerance" in result.summary()


def test_only_the_affected_fits_of_a_batch_are_flagged():
    X, y = make_timestamps(2000, 40)
    designs = np.stack([X[:, [0, 0, 2]], X[:, :3], X[:, 2:]])
    with pytest.warns(fr.FitWarning, match="common offset"):
        result = fr.best_subsets(designs, np.tile(y, (3, 1)), criterion="bic")
    assert result.proven.tolist() == result.ok.tolist() == [True, False, True]


def test_resampling_counts_the_rank_deficient_searches():
    X, y = make_timestamps(2000, 40)
    with pytest.warns(fr.FitWarning, match="3 of the searches are RANK_DEFICIENT"):
        fr.cross_validate_size(X, y, folds=3)
    with pytest.warns(fr.FitWarning, match="4 of the searches are RANK_DEFICIENT"):
        fr.bootstrap_inclusion(X, y, resamples=4)


def test_a_response_within_the_tolerance_of_a_column_is_flagged():
    X, _ = make_timestamps(50_000, 100)
    with pytest.warns(fr.FitWarning, match="RANK_DEFICIENT"):
        assert not fr.best_subsets(np.column_stack([X[:, [0, 2]], X[:, 1] - X[:, 0]]), X[:, 1], size=2).proven


@pytest.mark.parametrize("row_count", [8, 40, 3000, 300_000])
@pytest.mark.parametrize("seed", range(3))
def test_exact_dependencies_stay_proven(row_count, seed):
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, row_count))
    codes, times = np.sort(rng.integers(0, 3, row_count)), 1.7e9 + 86400 * rng.random(row_count)
    y = a + 5 * np.linspace(-1, 1, row_count) ** 3 + a * b + codes**2
    for columns in (
        [times, times + 0.1, times / 60, a],
        [times, b, times + b],
        [a, np.sin(b) ** 2 + np.cos(b) ** 2, np.full(row_count, 0.1)],
        [a, *np.eye(3)[codes].T],
        [codes, 0.1 * codes + 273.15, 1.8 * codes + 32],
    ):
        X = np.column_stack(columns)
        assert fr.best_subsets(X, np.stack([y, X[:, :2] @ [0.3, 0.7]])).proven.all()
        assert fr.best_subsets(X, y, weights=rng.uniform(0.1, 10, row_count)).proven


@pytest.mark.parametrize("options", [{}, {"criterion": "bic"}, {"size": 10}, {"requires": {0: [1]}}])
@pytest.mark.parametrize("nbest", [10**6, 10**30])
def test_an_oversize_nbest_is_rejected(nbest, options):
    data = fr.simulate_design(100, 40, 3)
    with pytest.raises(ValueError, match="limit of 10,000"):
        fr.best_subsets(data.X, data.y, nbest=nbest, **options)


@pytest.mark.parametrize("criterion", [None, "aic"])
@pytest.mark.parametrize(("options", "row_count"), [({}, 64), ({"max_size": 1}, 7), ({"requires": {0: [1]}}, 48)])
def test_nbest_may_exceed_the_subset_count(criterion, options, row_count):
    data = fr.simulate_design(30, 6, 3)
    assert len(fr.best_subsets(data.X, data.y, nbest=10**30, criterion=criterion, **options).rss) == row_count


def force_large_design_path(monkeypatch):
    monkeypatch.setattr(search, "_MOST_COLUMNS_AT_ONCE", 0)
    monkeypatch.setattr(search, "_MAX_DENSE_COLUMNS", 0)
    monkeypatch.setattr(proving, "_WIDE", 0)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"include": [1]}, {"requires": {0: [2]}}, {"criterion": "bic"}])
def test_compacted_tasks_give_the_same_table(kind, options, monkeypatch):
    case = make_design(kind, 1, p=10)
    expected = fr.best_subsets(case.X, case.y, nbest=3, **options, **case.options)
    force_large_design_path(monkeypatch)
    result = fr.best_subsets(case.X, case.y, nbest=3, **options, **case.options)
    assert result.proven
    np.testing.assert_allclose(result.rss, expected.rss, rtol=case.tolerance, atol=1e-20 * case.tss)


@pytest.mark.parametrize("seed", range(3))
def test_compacted_wide_search_equals_brute_force(seed, monkeypatch):
    data = fr.simulate_design(15, 70, 3, correlation=0.5, snr=1, seed=seed)
    subsets = np.array(list(itertools.combinations(range(70), 3)))
    X, y = data.X - data.X.mean(axis=0), data.y - data.y.mean()
    rss = y @ y - np.square(y @ np.linalg.qr(X.T[subsets].mT).Q).sum(axis=1)
    force_large_design_path(monkeypatch)
    result = fr.best_subsets(data.X, data.y, size=3, nbest=5)
    np.testing.assert_array_equal(result.masks.nonzero()[1].reshape(5, 3), subsets[np.argsort(rss)[:5]])


@pytest.mark.parametrize("true_size", [1, 2, 3, 4])
def test_perfect_fits_of_a_wide_design_tie_by_term_order(true_size, monkeypatch):
    X = np.random.default_rng(true_size).normal(size=(20, 70))
    support = [66, 9, 40, 31][:true_size]
    force_large_design_path(monkeypatch)
    result = fr.best_subsets(X, X[:, support].sum(axis=1), size=4)
    assert result.proven
    assert result.masks[0].nonzero()[0].tolist() == sorted([*support, *range(4 - true_size)])


@pytest.mark.parametrize("noise_scale", [0.3, 0])
def test_a_wide_search_allocates_less_than_four_gram_matrices(noise_scale):
    column_count = 2500
    data = fr.simulate_design(100, column_count, 4)
    y = data.X @ data.coef + noise_scale * np.random.default_rng(0).normal(size=100)
    fr.best_subsets(data.X[:, :300], data.y, size=4, time_limit=0.1)  # compile outside of the measurement
    tracemalloc.start()
    try:
        result = fr.best_subsets(data.X, y, size=4, time_limit=1, threads=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 4 * 8 * column_count**2
    np.testing.assert_array_equal(result.masks[0], data.support)
