"""A result uses its model as it was at the call, in this process and after being stored."""

import dataclasses
import functools
import pickle
import subprocess
import sys
import threading
import types
from collections import namedtuple

import dask.array
import numba
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import fastreg as fr
from fastreg import stored_code

T = np.linspace(0, 5, 30)
Y = 4 * np.exp(-T / 2) + 0.01 * np.random.default_rng(0).normal(size=(4, 30))
GAIN = 1.0


def read_global():
    return GAIN


def make_global(monkeypatch):
    return read_global, lambda: monkeypatch.setitem(globals(), "GAIN", 2.0)


def make_closure(_):
    gain = 1.0

    def change():
        nonlocal gain
        gain = 2.0

    return lambda: gain, change


def make_item(container, key):
    return lambda: container[key], lambda: container.__setitem__(key, 2.0)


def make_attribute(owner, target=None):
    return lambda: owner.gain, lambda: setattr(target or owner, "gain", 2.0)


def make_class_attribute(_):
    instance = type("Instrument", (), {"gain": 1.0})()
    return make_attribute(instance, type(instance))


def make_module(_):
    module = types.ModuleType("users_settings")
    module.gain = 1.0
    return make_attribute(module)


class Detector:
    def __init__(self):
        self.offset = 0.0

    @property
    def gain(self):
        return self.get_gain() + self.offset

    def get_gain(self):
        return GAIN


def make_method(monkeypatch):
    return make_attribute(Detector())[0], make_global(monkeypatch)[1]


def make_partial(_):
    module = types.ModuleType("users_settings")
    module.gain = 1.0
    return functools.partial(lambda settings: settings.gain, module), make_attribute(module)[1]


def make_spline(_):
    spline = CubicSpline(T, np.ones(30))
    return lambda: float(spline(1.0)), lambda: spline.c[-1].fill(2.0)


@dataclasses.dataclass
class Settings:
    gain: float = 1.0


HOLDERS = {
    "global": make_global,
    "global in a method": make_method,
    "module in a partial": make_partial,
    "closure": make_closure,
    "list": lambda _: make_item([1.0], 0),
    "dict": lambda _: make_item({"gain": 1.0}, "gain"),
    "array": lambda _: make_item(np.ones(3), 1),
    "series": lambda _: make_item(pd.Series({"gain": 1.0}), "gain"),
    "dataclass": lambda _: make_attribute(Settings()),
    "class": lambda _: make_attribute(type("Namespace", (), {"gain": 1.0})),
    "class attribute": make_class_attribute,
    "module": make_module,
    "spline": make_spline,
}


@pytest.mark.parametrize("name", HOLDERS)
def test_later_change_reaches_no_result(name, monkeypatch):
    read_gain, change = HOLDERS[name](monkeypatch)

    def model(t, a, tau):
        return read_gain() * a * np.exp(-t / tau)

    def apply_gain(values):
        return read_gain() * values

    eager, lazy = (fr.fit(model, T, y, [3, 1]) for y in (Y, dask.array.from_array(Y, (2, 30))))
    derived, line = lazy.derive(lambda a: read_gain() * a), fr.ols("y ~ apply_gain(t)", data={"y": Y[0], "t": T})
    expected, expected_line = eager.predict([1.0]), line.predict({"t": [1.0]})
    change()
    assert read_gain() == 2
    np.testing.assert_allclose([lazy["a"].compute(), derived.value.compute()], [eager["a"]] * 2)
    np.testing.assert_allclose(eager.predict([1.0]), expected)
    np.testing.assert_allclose(line.predict({"t": [1.0]}), expected_line)


@functools.cache
def get_cached_gain():
    return 1.0


PAIR = namedtuple("Pair", "gain")(1.0)


def make_branching():
    def model(t, *params):
        total = 0
        for index in range(0, len(params), 2):
            total = total + (params[index] * np.exp(-t / params[index + 1]) if params[index + 1] > 0 else 0)
        return total

    return model


# fmt: off
STORED_MODELS = {
    "two lambdas on a line": (lambda t, a, tau: a / np.exp(-t / tau), lambda t, a, tau: a * np.exp(-t / tau))[1],
    "branches": make_branching(),
    "cached helper": lambda t, a, tau: get_cached_gain() * a * np.exp(-t / tau),
    "named tuple": lambda t, a, tau: PAIR.gain * a * np.exp(-t / tau),
    "njit": numba.njit(lambda t, a, tau: a * np.exp(-t / tau)),
}
# fmt: on


def reopen_under(version, stored, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(stored_code, "_THIS_PYTHON", version)
        return pickle.loads(stored)


@pytest.mark.parametrize("name", STORED_MODELS)
def test_stored_model_is_compiled_from_source_by_another_python(name, monkeypatch):
    fit = fr.fit(STORED_MODELS[name], T, Y[0], [3, 1])
    opened = reopen_under((3, 99), pickle.dumps(fit), monkeypatch)
    function = opened._problem.caller.function
    assert "as it was stored" in getattr(function, "py_func", function).__code__.co_filename
    np.testing.assert_allclose(opened.predict([1.0]), fit.predict([1.0]))


def test_model_without_source_survives_being_saved_again_by_another_python(monkeypatch):
    fit = fr.fit(eval("lambda t, a, tau: a * np.exp(-t / tau)"), T, Y[0], [3, 1])
    opened = reopen_under((3, 99), pickle.dumps(fit), monkeypatch)
    with pytest.raises(RuntimeError, match="another version of Python"):
        opened.predict([1.0])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(opened)).predict([1.0]), fit.predict([1.0]))


def test_numbers_open_although_the_model_cannot_be_stored():
    lock = threading.Lock()
    fit = fr.fit(lambda t, a, tau: a * np.exp(-t / tau) * (not lock.locked()), T, Y, [3, 1])
    opened = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(opened.to_frame(), fit.to_frame())
    with pytest.raises(RuntimeError, match="lock"):
        opened.predict([1.0])


def test_derive_gives_no_false_precision():
    fit, grid = fr.fit(lambda t, *p: p[0] * np.exp(-t / p[1]), T, Y[0], [3, 1]), np.linspace(0, 10, 100_001)
    assert fit.derive(lambda *p: p[0] / p[1]).value == pytest.approx(fit.params[0] / fit.params[1])
    assert np.isnan(
        [fit.derive(function).stderr for function in (lambda p1: np.round(p1), lambda p1: np.log(-p1))]
    ).all()
    for function in (lambda p1: grid[np.argmax(grid > p1)], lambda p1: np.floor(1e4 * p1) / 1e4):
        assert fit.derive(function).stderr == pytest.approx(fit.stderr[1], rel=0.05)


@pytest.mark.parametrize("module", ["numba.core.decorators", "numba.np.arraymath", "scipy.linalg"])
def test_interrupt_during_first_imports_leaves_the_process_usable(module):
    source = f"""
import signal, sys
import fastreg as fr
signal.signal(signal.SIGINT, signal.default_int_handler)
pending = {{{module!r}}}
class Finder:
    def find_spec(name, *arguments):
        if name in pending:
            pending.clear()
            signal.raise_signal(signal.SIGINT)
sys.meta_path.insert(0, Finder)
try:
    fr.ols([0.0, 1, 2], [1.0, 3, 5])
except KeyboardInterrupt:
    print("interrupted", *fr.ols([0.0, 1, 2], [1.0, 3, 5]).params.round(6))
"""
    process = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert process.stdout.strip() == "interrupted 1.0 2.0", process.stderr
