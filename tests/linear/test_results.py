"""What every linear result promises, whatever its data: shapes, silence, pickles, and noticing overwritten inputs."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from references.linear import close, failures_allowed, sample

import fastreg as fr

FITTERS = {
    "ols": lambda x, y: fr.ols(x[..., None], y),
    "origin": lambda x, y: fr.ols(x[..., None], y, intercept=False),
    "no columns": lambda x, y: fr.ols(x[..., None][..., :0], y),
    "nothing": lambda x, y: fr.ols(x[..., None][..., :0], y, intercept=False),
    "HC1": lambda x, y: fr.ols(x[..., None], y, cov="HC1"),
    "HC3": lambda x, y: fr.ols(x[..., None], y, cov="HC3"),
    "polyfit": lambda x, y: fr.polyfit(x, y, 2),
    "constant": lambda x, y: fr.polyfit(x, y, 0),
    "rolling": lambda x, y: fr.rolling_ols(x[..., None], y, 4),
    "expanding": lambda x, y: fr.rolling_ols(x[..., None], y),
    "running": lambda x, y: fr.RunningOLS().update(x[..., None], y).update(x[..., None], y).fit(),
    "gcv": lambda x, y: fr.ridge(x[..., None], y),
    "loo": lambda x, y: fr.ridge(x[..., None], y, "loo"),
    "ridge of no columns": lambda x, y: fr.ridge(x[..., None][..., :0], y),
    "pcr": lambda x, y: fr.pcr(x[..., None], y, 1),
    "exponential": lambda x, y: fr.linearized("exponential", x, y),
    "hyperbola": lambda x, y: fr.linearized("hyperbola", x, y),
}
WITHOUT_DATA = ["rolling", "expanding", "running"]
ARRAYS = "params stderr tvalues pvalues cov rss sigma r2 adj_r2 aic bic n_obs fvalue f_pvalue r gcv status".split()  # noqa: SIM905
METHODS = "conf_int anova critical_values condition_number standardized_params drop1".split()  # noqa: SIM905
DATA_METHODS = "fitted residuals leverage studentized cooks_distance durbin_watson breusch_pagan jarque_bera vif"


def awkward_data():
    x = np.arange(1.0, 9)
    y = np.array([2.0, 3, 5, 4, 7, 8, 8, 11])

    def changed(values, where, value):
        return np.where(where, value, values)

    ys = [y, y * np.nan, y * 0, y * 0 + 7, 2 * x, y * 1e200, y * 1e-200, changed(y, x > 2, np.nan)]
    ys += [changed(y, x == 3, np.inf), changed(y, x > 1, np.nan), np.exp(700 - 80 * x)]
    xs = [x * 0, x * 0 + 3, x * np.nan, changed(x, x == 1, np.inf), x * 1e200, x * 1e-200, x * 1e-155, x + 1e9]
    xs += [1e308 * (-1) ** x, 1e308 + x * 1e306]
    return {
        "shared": (x, np.array(ys)),
        "own": (np.array(xs + [x] * len(ys)), np.array([y] * len(xs) + ys)),
        **{f"shared x {i}": (bad, np.tile(y, (4, 1))) for i, bad in enumerate(xs)},
        "no fits": (x, np.empty((0, 8))),
        "no fits of their own": (np.empty((2, 0, 8)), np.empty((2, 0, 8))),
        "no rows": (x[:0], np.empty((5, 0))),
        "one row": (x[:1], y[:1]),
        "alone": (x, y * np.nan),
    }


@pytest.mark.parametrize("fitter", FITTERS)
def test_awkward_data_give_the_right_shapes_and_no_stray_warning(fitter):
    for x, y in awkward_data().values():
        with failures_allowed():
            fit = FITTERS[fitter](x, y)
        batch = y.shape if fitter in ("rolling", "expanding") else y.shape[:-1]
        found = [getattr(fit, name) for name in ARRAYS if hasattr(type(fit), name)]
        methods = METHODS + ([] if fitter in WITHOUT_DATA else DATA_METHODS.split())
        found += [getattr(fit, name)() for name in methods if hasattr(fit, name)]
        if fitter in ("ols", "HC3", "polyfit", "exponential", "hyperbola"):
            found += [fit.predict_interval([1.0, np.inf]), fit.calibrate(3.0), fit.control(0, 9)]
        for values in found:
            for array in getattr(values, "columns", {"": values}).values():
                assert np.shape(array)[: len(batch)] == batch
        assert np.isfinite(fit.params[fit.ok]).all()
        assert len(fit.to_frame()) == np.prod(batch)
        assert str(fit.summary()) and type(fit).__name__ in repr(fit)


@pytest.mark.parametrize("fitter", sorted(FITTERS.keys() - {"rolling", "expanding"}))
def test_infinity_is_a_status(fitter):
    x, y = np.arange(1.0, 9), np.array([2.0, 3, 5, np.inf, 7, 8, 8, 11])
    with pytest.warns(fr.FitWarning, match="NONFINITE"):
        assert np.isnan(FITTERS[fitter](x, y).params).all()


def test_no_columns_is_the_mean():
    _, X, y = sample(0, 10, 0)
    fit = fr.ols(X, y)
    close([*fit.params, *fit.stderr], [y.mean(), y.std(ddof=1) / np.sqrt(10)])
    close(fr.ols(X, y, intercept=False).rss, y @ y)


def rising(count):
    x = np.linspace(1, 2, 20)
    return x, x + np.random.default_rng(1).uniform(1, 2, (count, 20))


@pytest.mark.parametrize("fitter", FITTERS)
def test_pickles(fitter):
    fit = FITTERS[fitter](*rising(5))
    copy = pickle.loads(pickle.dumps(fit))
    assert_array_equal(copy.params, fit.params)
    assert str(copy.summary()) == str(fit.summary())
    if fitter not in WITHOUT_DATA:
        close(copy.residuals(), fit.residuals())
    with pytest.raises(AttributeError):
        fit.params = 0
    with pytest.raises(ValueError, match="read-only"):
        fit.params[...] = 0


@pytest.mark.parametrize("fitter", ["ols", "HC3", "polyfit", "gcv", "exponential"])
def test_a_pickle_leaves_large_inputs_behind(fitter):
    x = np.linspace(1, 2, 100_000)
    fit = FITTERS[fitter](x, x + 1 + np.sin(1000 * x))
    stored = pickle.dumps(fit)
    assert len(stored) < 10_000
    close(pickle.loads(stored).predict([1.5]), fit.predict([1.5]))
    with pytest.raises(ValueError, match="needs the data"):
        pickle.loads(stored).residuals()


@pytest.mark.parametrize("fitter", ["ols", "polyfit", "gcv", "pcr", "exponential"])
@pytest.mark.parametrize("offset", [0, 1e7])
@pytest.mark.parametrize(("which", "change"), [(0, 5), (1, 5), (1, np.nan)])
def test_overwritten_data_are_noticed(fitter, offset, which, change):
    x, y = rising(5)
    y += offset
    fit = FITTERS[fitter](x, y)
    close(fit.fitted() + fit.residuals(), y)
    (x, y[2])[which][4] += change
    with pytest.raises(ValueError, match="overwritten"):
        fit.residuals()
