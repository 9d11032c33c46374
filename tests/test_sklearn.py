"""The estimators obey scikit-learn's conventions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from fastreg.sklearn import BestSubsetRegressor, StepwiseRegressor

rng = np.random.default_rng(6)
X = pd.DataFrame(rng.normal(size=(120, 6)), columns=list("abcdef"))
Y = 1 + 2 * X.b - 3 * X.e + 0.1 * rng.normal(size=120)
both = pytest.mark.parametrize("kind", [BestSubsetRegressor, StepwiseRegressor])


@both
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning", "ignore:No features were selected")
def test_check_estimator(kind):
    outcomes = check_estimator(kind(), on_fail=None, on_skip=None)
    assert {o["check_name"]: o["exception"] for o in outcomes if o["status"] == "failed"} == {}


@both
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_the_fit_is_least_squares_on_the_selected_features(kind, fit_intercept):
    weights = 1 + X.a**2
    model = kind(fit_intercept=fit_intercept, max_size=2).fit(X, Y, weights=weights)
    expected = LinearRegression(fit_intercept=fit_intercept).fit(X[["b", "e"]], Y, sample_weight=weights)
    assert_allclose(model.predict(X), expected.predict(X[["b", "e"]]))


@both
def test_as_a_selector_in_a_pipeline(kind):
    pipeline = make_pipeline(StandardScaler(), kind(criterion="bic"), LinearRegression()).set_output(transform="pandas")
    assert pipeline.fit(X, Y)[-1].feature_names_in_.tolist() == ["b", "e"]


@both
def test_features_are_forced_and_reported_by_name(kind):
    model = kind(criterion="bic", include="a", exclude=[4], max_size=2).fit(X, Y)
    assert model.get_feature_names_out().tolist() == ["a", "b"]
    assert model.selection_.names == tuple(X.columns)


def test_a_grid_search_over_sizes():
    search = GridSearchCV(BestSubsetRegressor(), {"size": [0, 1, 2]}, cv=3, error_score="raise").fit(X, Y)
    assert search.best_estimator_.get_feature_names_out().tolist() == ["b", "e"]


def test_a_size_beyond_the_features_is_refused():
    with pytest.raises(ValueError, match="size=7"):
        BestSubsetRegressor(7).fit(X, Y)


@both
def test_array_columns_are_named_as_in_get_feature_names_out(kind):
    model = kind(criterion="bic", include="x0", exclude=["x4"], requires={"x0": ["x5"]}, max_size=3)
    assert model.fit(X.to_numpy(), Y).get_feature_names_out().tolist() == ["x0", "x1", "x5"]
    assert model.selection_.refit().names == ("Intercept", "x0", "x1", "x5")
    loaded = pickle.loads(pickle.dumps(model))
    assert loaded.get_params() == model.get_params()
    refit = loaded.selection_.with_data(X.to_numpy(), Y.to_numpy()).refit()
    assert_allclose(refit.predict(X.to_numpy()), model.predict(X.to_numpy()))


@both
def test_a_state_with_one_based_names_refits_the_same_columns(kind):
    state = kind(criterion="bic", max_size=3).fit(X.to_numpy(), Y).__getstate__()
    del state["_has_zero_based_names"]
    model = kind.__new__(kind)
    model.__setstate__(state | {"include": "x1", "exclude": ["x5"], "requires": {"x1": ["x6"]}})
    assert model.fit(X.to_numpy(), Y).get_support(indices=True).tolist() == [0, 1, 5]


@both
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_failed_fit_raises_and_leaves_no_model(kind):
    model = kind().fit(X, Y)
    with pytest.raises(ValueError, match="NONFINITE"):
        model.fit(X * 1e200, Y)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_more_parameters_than_rows_raises():
    with pytest.raises(ValueError, match="TOO_FEW_POINTS"):
        BestSubsetRegressor(3).fit(X[:3], Y[:3])


@both
@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_included_duplicate_columns_still_predict(kind):
    duplicated = X[["b", "b", "e"]].to_numpy()
    model = kind(include=[0, 1, 2]).fit(duplicated, Y)
    assert_allclose(model.predict(duplicated), LinearRegression().fit(duplicated, Y).predict(duplicated))
