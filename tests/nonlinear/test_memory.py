"""A whole-curve trace is reused only while all that the model reads is unchanged."""

import functools
import os
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import fastreg as fr
from fastreg.nonlinear.calling import Caller
from fastreg.nonlinear.whole_curve.recording import trace_model

X = np.linspace(0, 5, 24)
GAIN = 1.0


def blurred(x, a, b, gain):
    return np.convolve(a * np.exp(-b * x), [0.25, 0.5, 0.25], "same") + gain * x


def trace(model, x=X):
    return trace_model(Caller(model, ("a", "b"), (0, 1), "alone"), (x[None],), [], False)


def assert_is_current(model, x=X):
    program, *inputs = trace(model, x)[:3]
    value = program.run(np.array([2.0, 0.7])[:, None, None], *inputs, with_gradient=False)[0]
    np.testing.assert_allclose(value[0], model(x, 2.0, 0.7), rtol=1e-13)


def with_global(monkeypatch, tmp_path):
    return lambda x, a, b: blurred(x, a, b, GAIN), lambda new: monkeypatch.setitem(globals(), "GAIN", new)


def with_closure(*_):
    gain = 1.0

    def change(new):
        nonlocal gain
        gain = new

    return lambda x, a, b: blurred(x, a, b, gain), change


def with_item(container, key):
    return lambda x, a, b: blurred(x, a, b, container[key]), lambda new: container.__setitem__(key, new)


def with_attribute(holder):
    return lambda x, a, b: blurred(x, a, b, holder.gain), lambda new: setattr(holder, "gain", new)


class Instrument:
    gain = 1.0

    @property
    def doubled(self):
        return 2 * self.gain

    def model(self, x, a, b):
        return blurred(x, a, b, self.doubled)


def with_method(*_):
    instrument = Instrument()
    return instrument.model, lambda new: setattr(instrument, "gain", new)


def with_default(*_):
    def model(x, a, b, gain=1.0):
        return blurred(x, a, b, gain)

    return model, lambda new: setattr(model, "__defaults__", (new,))


def with_partial(*_):
    model = functools.partial(blurred, gain=1.0)
    return model, lambda new: model.keywords.update(gain=new)


def with_spline(bound):
    spline = CubicSpline(X, np.ones(len(X)))
    read = spline.__call__ if bound else spline
    return lambda x, a, b: blurred(x, a, b, read(x)), lambda new: spline.c[-1].fill(new)


def with_file(monkeypatch, tmp_path):
    path = str(tmp_path / "gain.txt")
    np.savetxt(path, [1.0])
    return lambda x, a, b: blurred(x, a, b, np.loadtxt(path)), lambda new: np.savetxt(path, [new])


def with_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("GAIN", "1")
    read = os.getenv
    return lambda x, a, b: blurred(x, a, b, float(read("GAIN"))), lambda new: monkeypatch.setenv("GAIN", str(new))


def with_cache(*_):
    store = [1.0]
    read = functools.cache(lambda: store[0])
    return lambda x, a, b: blurred(x, a, b, read()), lambda new: (store.insert(0, new), read.cache_clear())


def with_late_attribute(*_):
    holder = SimpleNamespace()

    def change(new):
        if new != 1.5:
            holder.gain = new

    return lambda x, a, b: blurred(x, a, b, getattr(holder, "gain", 1.5)), change


def with_vectorized(wrap):
    store = [1.0]
    read = wrap(lambda value: store[0])
    return lambda x, a, b: blurred(x, a, b, float(read(0.0))), lambda new: store.insert(0, new)


WATCHED = {
    "late attribute": with_late_attribute,
    "record": lambda *_: with_item(np.ones(2, [("gain", float)])[0], "gain"),
    "global": with_global,
    "closure": with_closure,
    "list": lambda *_: with_item([1.0], 0),
    "dict": lambda *_: with_item({"gain": 1.0}, "gain"),
    "array": lambda *_: with_item(np.ones(3), 1),
    "namespace": lambda *_: with_attribute(SimpleNamespace(gain=1.0)),
    "instance": lambda *_: with_attribute(Instrument()),
    "method": with_method,
    "default": with_default,
    "partial": with_partial,
    "spline": lambda *_: with_spline(False),
    "spline's method": lambda *_: with_spline(True),
}
UNWATCHED = {
    "long list": lambda *_: with_item([1.0] * 500, 0),
    "series": lambda *_: with_item(pd.Series({"gain": 1.0}), "gain"),
    "class": lambda *_: with_attribute(type("Settings", (), {"gain": 1.0})),
    "file": with_file,
    "environment": with_environment,
    "cache": with_cache,
    "vectorize": lambda *_: with_vectorized(np.vectorize),
    "frompyfunc": lambda *_: with_vectorized(lambda function: np.frompyfunc(function, 1, 1)),
}


@pytest.mark.parametrize("name", WATCHED | UNWATCHED)
def test_a_change_too_small_for_the_checks_takes_effect(name, monkeypatch, tmp_path):
    model, change = (WATCHED | UNWATCHED)[name](monkeypatch, tmp_path)
    change(1.5)
    assert not trace(model).is_remembered
    assert trace(model).is_remembered == (name in WATCHED)
    change(1.5 + 1e-10)
    assert_is_current(model)


def test_another_x_is_traced_anew():
    model, x = with_closure()[0], X.copy()
    trace(model, x)
    x *= 1 + 1e-10
    assert_is_current(model, x)


def test_a_remembered_trace_gives_the_same_bits():
    model = with_closure()[0]
    y = model(X, 2.0, 0.7) + 0.01 * np.sin(7 * X)
    first, second = (fr.fit(model, X, y, [1, 1]) for _ in range(2))
    assert trace(model).is_remembered
    assert first.params.tobytes() == second.params.tobytes()


def test_a_trace_that_fails_its_check_is_not_kept():
    def model(x, a, b):
        return blurred(x, a, b, 1.5) * (1 if type(a) is np.float64 else 1.1)

    for _ in range(2):
        assert fr.fit(model, X, blurred(X, 2.0, 0.7, 1.5), [1, 1]).path == "finite differences"
