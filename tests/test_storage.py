"""Pickles: those of the last release open whole, and today's hold only named fields."""

import io
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from references.stored import CASES, answers, make

import fastreg as fr
from fastreg import storage

ARCHIVES = {number: zipfile.ZipFile(Path(__file__).parent / f"data/format{number}.zip") for number in (1, 2)}
FIXTURES = [(number, name) for number in ARCHIVES for name in CASES if f"{name}.pickle" in ARCHIVES[number].namelist()]
pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")


def assert_same(found, expected):
    for question, right in expected.items():
        value = found[question][: len(right)] if right.ndim else found[question]
        if right.dtype.kind == "f":
            assert_allclose(value, right, rtol=1e-8, atol=1e-10, err_msg=question)
        else:
            assert_array_equal(value, right, err_msg=question)


def load_fixture(name, format_number=1, suffix="pickle"):
    return pickle.loads(ARCHIVES[format_number].read(f"{name}.{suffix}"))


@pytest.mark.parametrize(("format_number", "name"), FIXTURES)
def test_a_released_pickle_gives_its_answers_and_can_be_stored_again(format_number, name):
    result, expected = load_fixture(name, format_number), load_fixture(name, format_number, "answers")
    if "shared" in name:
        del expected["bic"]  # 0.2.0 took the penalty from one curve's length
    assert_same(answers(result, CASES[name][1]), expected)
    assert_same(answers(pickle.loads(pickle.dumps(result)), CASES[name][1]), expected)


def test_released_objects_go_on_working():
    from references.stored import CURVES, TABLE, T, X, Y

    assert_allclose(load_fixture("running").update(X, Y).fit().params, fr.ols(X, Y).params)
    more = fr.RunningOLS().update("y ~ a + g", data=TABLE, weights="w")
    running = load_fixture("running formula").update("y ~ a + g", data=TABLE, weights="w").merge(more)
    assert_allclose(running.fit().params, more.fit().params)
    assert_allclose(load_fixture("ridge").with_data(X, Y).residuals(), fr.ridge(X, Y).residuals())
    assert fr.fit(load_fixture("code models")[3], T, CURVES).ok.all()
    with pytest.raises(ValueError, match="no checksum"):
        load_fixture("ols without data").with_data(X, Y)


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_gives_the_same_answers_and_names_no_private_class(name):
    result, asked = make(name), set()
    stored = pickle.dumps(result)

    class Watchful(pickle.Unpickler):
        def find_class(self, module, name):
            asked.add(f"{module}.{name}")
            return super().find_class(module, name)

    loaded = Watchful(io.BytesIO(stored)).load()
    own = {name for name in asked if name.startswith(("fastreg", "formulaic"))}
    assert all(name == "fastreg.storage.restore" or name.endswith("Regressor") for name in own)
    expected = answers(result, CASES[name][1])
    found = answers(loaded, CASES[name][1])
    assert_same(found, {q: a for q, a in expected.items() if q in found or name != "ols without data"})


@pytest.mark.parametrize("name", ["ols", "running", "stepwise regressor", "code fit"])
def test_a_newer_format_is_refused(name, monkeypatch):
    result = make(name)
    with monkeypatch.context() as newer:
        newer.setattr(storage, "FORMAT", storage.FORMAT + 1)
        stored = pickle.dumps(result)
    with pytest.raises(ValueError, match="newer fastreg"):
        pickle.loads(stored)


rng = np.random.default_rng(3)
T = np.linspace(0.1, 4, 200)
X = rng.normal(size=(200, 3))
STACK = 9 * np.exp(-T[:, None] / 2) + 2 + 0.1 * rng.normal(size=(200, 700))
LONG = pd.DataFrame(rng.random((60_000, 3)), columns=["x", "w", "y"]).assign(g=rng.integers(0, 9, 60_000))
CUBE = xr.DataArray(STACK, dims=("t", "pixel"), coords={"t": T})


def decay(t, a, tau, c):
    return a * np.exp(-t / tau) + c


LARGE = {
    "ols": (lambda: fr.ols(X, STACK, axis=0), (X, STACK), {}),
    "xarray": (lambda: fr.ols("t", CUBE, axis="t"), (), {"y": CUBE}),
    "formula": (lambda: fr.ols("y ~ scale(x)", data=LONG, weights="w", by="g"), (), {"data": LONG}),
    "frame alone": (lambda: fr.ols(["x", "w"], "y", data=LONG), (LONG,), {}),
    "polyfit": (lambda: fr.polyfit(T, STACK.T, 2), (T, STACK.T.copy()), {}),
    "ridge": (lambda: fr.ridge(X, STACK.T), (X, STACK.T), {}),
    "linearized": (lambda: fr.linearized("exponential", T, STACK.T), (T, STACK.T), {}),
    "fit": (lambda: fr.fit(decay, T, STACK.T, [9, 2], fixed={"c": 2}, sigma=T), (T, STACK.T), {"sigma": T}),
    "refit": (lambda: fr.stepwise(X, STACK.T).refit(), (X, STACK.T), {}),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_result_takes_its_own_data_back_and_no_others(name):
    fit, given, named = LARGE[name]
    result = fit()
    light = pickle.loads(pickle.dumps(result))
    with pytest.raises(ValueError, match="with_data"):
        light.residuals()
    assert_array_equal(light.with_data(*given, **named).residuals(), result.residuals())

    def spoilt(value):
        if np.size(value) < 1000:
            return value
        changed = value.copy()
        (changed.iloc if hasattr(changed, "iloc") else changed)[5, 0] += 1e-9
        return changed

    with pytest.raises(ValueError, match="checksum"):
        light.with_data(*map(spoilt, given), **{key: spoilt(value) for key, value in named.items()})
