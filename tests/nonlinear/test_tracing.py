"""Which functions are traced, that their derivatives are right, and that the rest still work."""

import functools
import math
import traceback

import numba
import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.optimize
import scipy.special
from references.curves import START, X, decay, decays, untraceable

import fastreg as fr
from fastreg.nonlinear.calling import Caller
from fastreg.nonlinear.tracing.recording import record_trace
from fastreg.nonlinear.tracing.symbols import COMPOSED, DIRECT

POINTS = np.linspace(0.3, 0.9, 7)


def on_one_symbol(name):
    function = getattr(np, name, None) or getattr(scipy.special, name)
    if name in ("jv", "yv", "iv", "kv", "gammainc", "gammaincc"):
        return lambda x, a, b: b * function(1.5, a * x)
    if name == "voigt_profile":
        return lambda x, a, b: function(x, a, b)
    if name == "clip":
        return lambda x, a, b: np.clip(a * x, 0.4, b)
    if name.startswith("bitwise") or name == "invert":
        return lambda x, a, b: b * function(*[a * x > 0.5, b > x][: function.nin])
    if function.nin == 2 if name != "i0" else False:
        return lambda x, a, b: function(a * x, b) * 1.0
    return lambda x, a, b: b * function(a * x + (name == "arccosh"))


@pytest.mark.parametrize("name", sorted({*DIRECT, *COMPOSED, "power"}))
def test_value_and_derivatives_of_each_function(name):
    model, params = on_one_symbol(name), np.array([0.93, 0.64])
    program, features, constants = record_trace(Caller(model, ("a", "b"), (0, 1), "alone"), (POINTS[None],), [], False)[
        :3
    ]
    with np.errstate(all="ignore"):
        value, *gradient = np.broadcast_arrays(*program.run(params, features, constants, with_gradient=True), POINTS)[
            :3
        ]
    np.testing.assert_allclose(value, model(POINTS, *params), rtol=1e-13)
    for unit, slope in zip(1e-6 * np.eye(2), gradient, strict=True):
        np.testing.assert_allclose(
            slope, (model(POINTS, *params + unit) - model(POINTS, *params - unit)) / 2e-6, atol=1e-7
        )


def test_every_function_compiles_to_what_numpy_computes():
    parts = [on_one_symbol(name) for name in sorted(DIRECT)]

    def everything(x, a, b):
        return sum(part(x, a, b) for part in parts)

    fit = fr.fit(everything, POINTS, everything(POINTS, 0.93, 0.64), [0.931, 0.641])
    assert fit.path == "traced"
    np.testing.assert_allclose(fit.params, [0.93, 0.64], rtol=1e-10)


def in_place(x, a, b, c):
    y = np.zeros_like(x)
    y += a * np.exp(-b * x)
    return y + c


def star(x, *p):
    a, b, c = np.array(p)
    return decay(x, a, b, c)


BASELINE = np.sin(X)
TRACED = {
    "in place": in_place,
    "*params": star,
    "partial": functools.partial(lambda x, a, b, c, scale: decay(x / scale, a, b, c), scale=2),
    "default": lambda x, a, b, c, shift=0.0: decay(x - shift, a, b, c),
    "closed-over array": lambda x, a, b, c: decay(x, a, b, c) + BASELINE,
    "mean of x": lambda x, a, b, c: decay(x - x.mean() / 9 - x[0] + np.max(x) / len(x), a, b, c),
    "asarray": lambda x, a, b, c: decay(np.asarray(x, float), a, b, c),
    "unused branch": lambda x, a, b, c: np.where(x > 0, decay(x, a, b, c) + np.log(b * x) / 9, a + c),
    "polyval": lambda x, a, b, c: np.polyval([a, b, c], x),
    "njit": numba.njit(decay),
}


def convolved(x, a, b, c):
    return np.convolve(a * np.exp(-b * x), [0.9, 0.1])[: len(x)] + c


def masked_assignment(x, a, b, c):
    y = np.zeros_like(x)
    y[x < 9] = decay(x[x < 9], a, b, c)
    return y


SPLINE = scipy.interpolate.CubicSpline(np.linspace(-1, 20, 400), np.exp(-np.linspace(-1, 20, 400)))
TRACED |= {
    "if": lambda x, a, b, c: decay(x, a, b, c) if b > 0 else 0 * x,
    "math": lambda x, a, b, c: [a * math.exp(-b * t) + c for t in x],
    "convolve": convolved,
    "masked assignment": masked_assignment,
    "spline": lambda x, a, b, c: a * SPLINE(b * x) + c,
    "a reduction of x": lambda x, a, b, c: decay(x - np.asarray(x).mean() / 9, a, b, c),
}
NOT_TRACED = {
    "sort": lambda x, a, b, c: -np.sort(-decay(x, a, b, c)),
    "struct.pack": untraceable(decay),
    "differs from a direct call": lambda x, a, b, c: decay(x, a, b, c) + (type(a) is np.float64),
}


def assert_equals_curve_fit(model, x, path):
    y = decays(2)
    fits = fr.fit(model, x, y, START)
    assert fits.path == path, fits.path_reason
    for i in range(2):
        params, cov = scipy.optimize.curve_fit(model, np.broadcast_to(x, y.shape)[i], y[i], START)
        np.testing.assert_allclose([fits.params[i], fits.stderr[i]], [params, np.sqrt(np.diag(cov))], rtol=2e-4)
        np.testing.assert_allclose(fits.fitted()[i], model(np.broadcast_to(x, y.shape)[i], *fits.params[i]), rtol=1e-12)
    return fits


@pytest.mark.filterwarnings("ignore::RuntimeWarning:tests.nonlinear.test_tracing")  # when curve_fit calls the model
@pytest.mark.parametrize("name", TRACED)
@pytest.mark.parametrize("x", [X, np.array([X, 1.1 * X + 0.1])], ids=["shared x", "own x"])
def test_traced(name, x):
    assert_equals_curve_fit(TRACED[name], x, "traced")


@pytest.mark.parametrize("reason", NOT_TRACED)
def test_not_traced(reason):
    assert reason in assert_equals_curve_fit(NOT_TRACED[reason], X, "finite differences").path_reason


@pytest.mark.parametrize("pack", [tuple, np.array, np.transpose])
def test_several_variables(pack):
    u, v = X, np.cos(X)
    model = (
        (lambda x, a, b: a * x[:, 0] + b * x[:, 1]) if pack is np.transpose else (lambda x, a, b: a * x[0] + b * x[1])
    )
    fit = fr.fit(model, pack([u, v]), 2 * u - 3 * v, [1, 1])
    np.testing.assert_allclose(fit.predict(pack([u[:3], v[:3]])), (2 * u - 3 * v)[:3])


def test_a_changed_closure_is_never_stale():
    y, level = decays(1)[0], [0.0]

    def model(x, a, b, c):
        return decay(x, a, b, c) + level[0]

    first, level[0] = fr.fit(model, X, y, START)["c"], 4.0
    assert fr.fit(model, X, y, START)["c"] == pytest.approx(first - 4)


def test_an_overflowing_logistic_keeps_its_gradient():
    x = np.r_[-1e4, np.linspace(-3, 3, 20), 1e4]
    np.testing.assert_allclose(
        fr.fit(fr.models.logistic, x, 5 * scipy.special.expit(2 * (x - 1)), [4, 0, 1]).params, [5, 1, 2]
    )


@pytest.mark.parametrize("model", [convolved, lambda x, a, b, c: decay(x - x.mean(), a, b, c)])
def test_a_model_that_needs_all_of_x_sees_it(model):
    y = model(X, 100, 1, 10)
    y[3] = np.nan
    np.testing.assert_allclose(fr.fit(model, X, y, START).params, [100, 1, 10], rtol=1e-6)
    with pytest.raises(ValueError, match="not elementwise"):
        fr.fit(model, np.where(np.isnan(y), np.nan, X), y, START)


def test_an_elementwise_model_may_lack_some_x():
    x = np.where(np.arange(24) == 3, np.nan, X)
    np.testing.assert_allclose(fr.fit(TRACED["spline"], x, decay(X, 100, 1, 10), START).params, [100, 1, 10], rtol=1e-5)


def test_an_error_in_the_model_keeps_its_traceback():
    def faulty(x, a, b, c):
        if a > 81:
            raise KeyError("mine")
        return decay(x, a, b, c)

    with pytest.raises(KeyError, match="mine") as caught:
        fr.fit(faulty, X, decays(20), START)
    assert traceback.extract_tb(caught.tb)[-1].name == "faulty"
    with pytest.raises(ValueError, match=r"returned shape \(23,\)"):
        fr.fit(lambda x, a: a * x[1:], X, X, [1])


def test_a_large_slow_batch_says_so_once():
    with pytest.warns(fr.FitWarning, match="finite differences.*struct.pack") as caught:
        fr.fit(untraceable(decay), X, decays(1000), START)
    assert len(caught) == 1


@pytest.mark.parametrize(
    "mask",
    [
        lambda x, b: (x < b) + (x > 3 * b),
        lambda x, b: (x < b) + (x > 2.5),
        lambda x, b: (x > 2.5) + (x < b) * (x >= 0),
        lambda x, b: ((x < b) & (x >= 0)) + (x > 2.5),
        lambda x, b: (x < b).astype(float) + (x > 2.5),
    ],
)
def test_a_sum_of_comparisons_means_what_it_does_in_numpy(mask):
    """The two ranges overlap at the answer, but not at the start, where the trace is checked."""

    def model(x, a, b):
        return a * x + b + mask(x, b)

    fit = fr.fit(model, X, model(X, 2.0, np.float64(30.0)), [1, 1])
    assert fit.path == "traced"
    np.testing.assert_allclose(fit.params, [2, 30])


def edits_x(shift):
    def model(x, a, b):
        first = a * x
        x -= shift
        return first + b * np.exp(-b * x)

    return model


def edits_an_alias(shift):
    def model(x, a, b):
        total = alias = a * x + b
        rate = b
        rate += shift
        alias += shift * rate
        return total + 0.1 * b * x**2

    return model


def edits_through_out(shift):
    def model(x, a, b):
        total = np.ones_like(x)
        np.add(total, shift * b * x**2, out=total)
        return a * x + b + total

    return model


@pytest.mark.parametrize("make", [edits_x, edits_an_alias, edits_through_out])
def test_an_edit_in_place_is_followed_even_if_it_once_changed_nothing(make):
    for shift in (0.0, 1.0):
        fit = fr.fit(make(shift), X, make(shift)(X.copy(), 2.0, 0.5), [1.8, 0.6])
        assert fit.path == "traced"
        np.testing.assert_allclose(fit.params, [2, 0.5], rtol=1e-6)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_a_check_that_saw_only_nan_is_not_remembered():
    def model(x, a):
        return np.sqrt(a) * x * (2.0 if isinstance(a, float) else 1.0)

    assert fr.fit(model, X, X, [-1]).status == fr.Status.BAD_START
    np.testing.assert_allclose(fr.fit(model, X, 4 * X, [1]).params, [4])


def test_a_branch_that_one_fit_takes_alone_is_respected():
    def model(x, a):
        return a * x if np.any(x < 0) else 2 * a * x

    x = np.array([X - 1, X, X - 2])
    np.testing.assert_allclose(fr.fit(model, x, 2 * x, [1])["a"], [2, 1, 2])


def test_a_model_may_return_the_same_array_each_time():
    buffer = np.empty_like(X)

    def model(x, a, b, c):
        buffer[:] = decay(x, float(a), b, c)
        return buffer

    np.testing.assert_allclose(fr.fit(model, X, decay(X, 100, 1, 10), START).params, [100, 1, 10], rtol=1e-6)


def test_differences_resolve_a_parameter_far_from_zero():
    def peak(x, a, b, c):
        return a * np.exp(-(((x - b) / c) ** 2))

    x, start = 1.7e9 + X, [4, 1.7e9 + 1.8, 1.2]
    y = peak(x, 5, 1.7e9 + 2, 1) + np.random.default_rng(0).normal(0, 0.1, 24)
    exact, differenced = fr.fit(peak, x, y, start), fr.fit(untraceable(peak), x, y, start)
    np.testing.assert_allclose(differenced.params - start, exact.params - start, atol=1e-4)
    np.testing.assert_allclose(differenced.stderr, exact.stderr, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
def test_differences_stay_within_the_bounds():
    def model(x, a, b):
        assert 0.8 <= float(b) <= 1
        return a * x

    assert fr.fit(model, X, 2 * X, [1, 0.9], bounds={"b": (0.8, 1)})["a"] == pytest.approx(2)


def test_a_step_outside_the_range_of_the_math_module_is_rejected():
    def model(x, a):
        return math.log(a) * x

    np.testing.assert_allclose(fr.fit(model, X, -8 * X, [1]).params, [math.exp(-8)], rtol=1e-5)
    with pytest.raises(ValueError, match=r"math domain|positive input"):
        fr.fit(model, X, X, [-1])
