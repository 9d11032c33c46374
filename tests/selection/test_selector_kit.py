"""Scoring, resampling and simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.selection import KINDS, least_squares, make_design

import fastreg as fr


@given(kind=st.sampled_from(KINDS), seed=st.integers(0, 2**32))
def test_scores_and_gaps_of_all_subsets(kind, seed):
    case = make_design(kind, seed)
    scored = fr.score_subsets(case.X, case.y, **{k: v for k, v in case.options.items() if k != "max_size"})
    rss = np.array([least_squares(case, mask)[0] for mask in scored.masks])
    assert len(rss) == 2 ** len(case.terms)
    np.testing.assert_allclose(scored.rss, rss, rtol=case.tolerance, atol=1e-20 * case.tss)
    best = np.array([rss[scored.size == size].min() for size in scored.size])
    np.testing.assert_allclose(scored.gap, rss - best, atol=case.tolerance * case.tss)


def test_each_fit_scores_its_own_masks():
    data = fr.simulate_design(50, 6, 2, replicates=5)
    masks = np.random.default_rng(0).random((5, 3, 6)) < 0.5
    scored = fr.score_subsets(data.X, data.y, masks)
    for i, j in np.ndindex(5, 3):
        fit, best = fr.ols(data.X[i][:, masks[i, j]], data.y[i]), fr.best_subsets(data.X[i], data.y[i])
        assert scored.bic[i, j] == pytest.approx(fit.bic)
        assert scored.criterion_gap("bic")[i, j] == pytest.approx(fit.bic - best.bic.min(), abs=1e-9)
        assert scored.relative_gap[i, j] == pytest.approx(fit.rss / best.rss[masks[i, j].sum()] - 1, abs=1e-9)


def test_impossible_scoring_is_refused():
    with pytest.raises(MemoryError, match="limit"):
        fr.score_subsets(np.eye(80, 60), np.arange(80.0))
    with pytest.raises(ValueError, match="truth value"):
        fr.score_subsets(np.eye(9, 3), np.arange(9.0), [[0, 1, 2]])


@pytest.mark.parametrize("method", ["exact", "forward"])
def test_cross_validation_searches_inside_each_fold(method):
    data = fr.simulate_design(42, 5, 2, correlation=0.7, snr=3, replicates=2)
    found = fr.cross_validate_size(data.X, data.y, folds=4, method=method, seed=3, max_size=4, include=[1])
    fold_of, (X, y), errors = np.random.default_rng(3).permutation(42) % 4, (data.X[1], data.y[1]), np.zeros(4)
    for fold, size in np.ndindex(4, 4):
        train, options = fold_of != fold, {"max_size": size + 1, "include": [1]}
        if method == "exact":
            fit = fr.best_subsets(X[train], y[train], **options).refit(-1)
        else:
            fit = fr.stepwise(X[train], y[train], direction="forward", alpha_enter=1, **options).refit()
        errors[size] += np.sum((y[~train] - fit.predict(X[~train])) ** 2)
    np.testing.assert_allclose(found.mse[1], errors / 42)
    assert list(found.size[1]) == [1, 2, 3, 4]
    assert found.within_one_se[1].argmax() <= found.best[1].argmax() == errors.argmin()


def test_bootstrap_equals_selecting_on_resamples():
    data, rng = fr.simulate_design(40, 5, 2, snr=0.5), np.random.default_rng(1)
    rows = [(rng.random(40) * 40).astype(int) for _ in range(20)]
    expected = np.mean([fr.best_subsets(data.X[r], data.y[r], criterion="bic").masks[0] for r in rows], axis=0)
    np.testing.assert_allclose(fr.bootstrap_inclusion(data.X, data.y, resamples=20, seed=1).frequency, expected)


@pytest.mark.parametrize("pattern", ["ar1", "constant", "blocks"])
def test_simulated_designs_have_their_stated_moments(pattern):
    data = fr.simulate_design(40_000, 8, 3, correlation=0.6, pattern=pattern, snr=4, signal="decaying")
    np.testing.assert_allclose(np.cov(data.X.T), data.covariance, atol=0.03)
    signal = data.X @ data.coef
    assert signal.var() / (data.y - signal).var() == pytest.approx(4, rel=0.04)


def test_recovery():
    data = fr.simulate_design(10, 4, 2, signal="first")
    found = fr.recovery([[1, 1, 0, 0], [1, 0, 1, 1]], data, coef=[[1, 1, np.nan, 0], [1, 0, 0, 0]])
    assert (list(found.exact), list(found.false_positives), list(found.recall)) == ([True, False], [0, 2], [1, 0.5])
    np.testing.assert_allclose([found.f1, found.relative_error], [[1, 0.4], [1, 1.5]])


def test_resampling_takes_groups_of_any_length():
    problem = fr.simulate_design(n=54, p=4, nonzero=2, snr=5)
    X, y, by = problem.X, problem.y, np.repeat([0, 1], [21, 33])
    errors = fr.cross_validate_size(X, y, by=by, folds=3).mse
    np.testing.assert_allclose(errors[1], fr.cross_validate_size(X[21:], y[21:], folds=3).mse)
    assert np.isfinite(errors).all()
    frequency = fr.bootstrap_inclusion(X, y, by=by, resamples=10).frequency
    np.testing.assert_allclose(frequency[1], fr.bootstrap_inclusion(X[21:], y[21:], resamples=10).frequency)


def test_cross_validation_takes_folds_that_are_wide():
    problem = fr.simulate_design(n=10, p=7, nonzero=1, snr=20)
    assert np.isfinite(fr.cross_validate_size(problem.X, problem.y, folds=2).mse[:3]).all()


@pytest.mark.parametrize("method", ["exact", "forward"])
@pytest.mark.parametrize("junk", [np.nan, np.inf, 1e200])
def test_an_excluded_column_has_no_say_in_cross_validation(method, junk):
    data = fr.simulate_design(40, 3, 2)
    spoilt = np.insert(data.X, 1, np.where(np.arange(40) % 2, junk, 1.0), axis=1)
    found = fr.cross_validate_size(spoilt, data.y, exclude=[1], method=method)
    np.testing.assert_allclose(found.mse, fr.cross_validate_size(data.X, data.y, method=method).mse, rtol=1e-12)


def test_cross_validation_has_no_error_for_a_size_that_a_group_cannot_fit():
    data = fr.simulate_design(40, 4, 2)
    mse = fr.cross_validate_size(data.X, data.y, by=np.arange(40) > 3, folds=5).mse
    assert np.isnan(mse).tolist() == [[False] * 3 + [True] * 2, [False] * 5]


def test_diagnostics_of_a_refitted_batch_are_those_of_each_refit():
    data = fr.simulate_design(40, 5, 2, snr=5, replicates=4)
    table = fr.best_subsets(data.X, data.y, criterion="bic")
    refits = table.refit()
    for i, (y, mask) in enumerate(zip(data.y, table.masks[:, 0], strict=True)):
        alone = fr.ols(data.X[i][:, mask], y)
        np.testing.assert_allclose(refits.condition_number()[i], alone.condition_number())
        np.testing.assert_allclose(refits.drop1().ss[i], np.bincount(mask.nonzero()[0], alone.drop1().ss, 5))


def test_the_lower_bound_of_a_constant_response_is_quiet():
    data = fr.simulate_design(40, 3, 2)
    assert fr.best_subsets(data.X, [data.y, np.ones(40)], criterion="bic").lower_bound.shape == (2, 1)


def test_recovery_does_not_ignore_labels():
    mask = pd.Series({"a": True, "b": False})
    with pytest.raises(ValueError, match="terms of masks"):
        fr.recovery(mask, mask[::-1])


@pytest.mark.parametrize("select", [fr.best_subsets, fr.stepwise])
def test_tidy_is_the_coefficient_table_of_the_selected_model(select):
    data = fr.simulate_design(80, 6, 2, snr=50, replicates=3)
    X, y = data.X[0], data.y[0]
    result = select(X, y, criterion=20.0)
    table, reference = result.tidy(0.9), fr.ols(X[:, data.support], y).tidy(0.9)
    assert table["term"].tolist() == ["Intercept", *np.array(result.names)[data.support]]
    for column in ("estimate", "stderr", "p", "low", "high"):
        np.testing.assert_allclose(table[column], reference[column])
    assert select(data.X, data.y, criterion=20.0).tidy()["estimate"].count() == 3 * 3


def test_tidy_takes_a_row():
    data = fr.simulate_design(80, 6, 2)
    assert len(fr.best_subsets(data.X, data.y).tidy(row=4)) == 5


@pytest.mark.parametrize(("criterion", "expected"), [("f", "F tests"), ("aic", "criterion: aic")])
def test_stepwise_summary_names_its_rule(criterion, expected):
    data = fr.simulate_design(80, 6, 2)
    assert f"Steps ({expected}" in fr.stepwise(data.X, data.y, criterion=criterion).summary()
