"""Models that mix their points, read tables, are complex or branch: their traces against direct calls."""

import math

import mpmath
import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import scipy.ndimage
import scipy.signal
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from references.curves import jacobian

import fastreg as fr
from fastreg.nonlinear.calling import Caller
from fastreg.nonlinear.whole_curve.recording import trace_model

N = 19
X = np.linspace(0.1, 3, N)
KERNEL = np.array([0.0, 0.5, 0.3, 0.0, 0.2])
MATRIX = np.random.default_rng(0).normal(size=(N, N)) * (np.random.default_rng(1).random((N, N)) < 0.6) / 4
PARAMS = np.array([[1.3, 0.7, 0.4], [0.9, 1.2, 0.25]])


def assigned(v, x, c):
    out = np.zeros(len(x), v.dtype)
    out[3:] = v[:-3]
    out[np.arange(N) % 4 == 1] = c
    return out


def by_fft(v, x, c):
    found = np.fft.ifft(np.fft.fft(v.real, 2 * N) * np.fft.fft(KERNEL, 2 * N)).real[:N]
    return found + 1j * by_fft(v.imag, x, c) if np.iscomplexobj(v) else found


# Each maps a curve to a curve, and is analytic, so that complex steps give its derivatives.
STEPS = {
    "convolve": lambda v, x, c: np.convolve(v, KERNEL)[:N],
    "convolve, same": lambda v, x, c: np.convolve(KERNEL, v, "same"),
    "convolve with x": lambda v, x, c: np.convolve(v, np.sin(x))[:N] / 4,
    "convolve with a decay": lambda v, x, c: np.convolve(v, np.exp(-c * x))[:N] / 4,
    "convolve with a peak": lambda v, x, c: np.convolve(v, np.exp(-(((x[:5] - x[2]) / c) ** 2)), "same"),
    "correlate": lambda v, x, c: np.correlate(v, KERNEL, "same"),
    "cumsum": lambda v, x, c: np.cumsum(v) / 5,
    "diff": lambda v, x, c: np.diff(v, prepend=0.5),
    "gradient": lambda v, x, c: np.gradient(v, x) / 5,
    "roll": lambda v, x, c: np.roll(v, 4),
    "sum": lambda v, x, c: v + v.sum() / N,
    "mean": lambda v, x, c: v * np.mean(v),
    "trapezoid": lambda v, x, c: v - np.trapezoid(v, x),
    "matrix": lambda v, x, c: MATRIX @ v,
    "index": lambda v, x, c: v[::-1] - v[2] + v[np.arange(N) // 2],
    "concatenate": lambda v, x, c: np.concatenate([v[5:], c * v[:5]]),
    "hstack": lambda v, x, c: np.hstack([c, v[1:]]),
    "components": lambda v, x, c: np.stack([v, c * x, v * v]).sum(axis=0),
    "assignment": assigned,
    "fft": by_fft,
    "signal.convolve": lambda v, x, c: scipy.signal.convolve(v, KERNEL, "same", "direct"),
    "lfilter": lambda v, x, c: scipy.signal.lfilter([0.4, 0.2], [1, -0.5], v),
    "convolve1d": lambda v, x, c: scipy.ndimage.convolve1d(v, KERNEL),
    "cumulative_trapezoid": lambda v, x, c: scipy.integrate.cumulative_trapezoid(v, x, initial=0),
    "elementwise": lambda v, x, c: np.sin(v) + c * x,
}


def run_trace(model, x, params):
    """(1 + k, fits, n), for a (fits or 1, n) x."""
    names = tuple("abcdefg"[: params.shape[1]])
    with np.errstate(all="ignore"):
        program, *inputs = trace_model(Caller(model, names, tuple(range(len(names))), "alone"), (x,), [], False)[:3]
        rows = program.run(params.T[..., None], *inputs, with_gradient=True)
    return np.array([np.broadcast_to(row, (len(params), x.shape[1])) for row in rows])


def by_differences(model, x, params):
    def slope(unit):
        far_up, up, down, far_down = (model(x, *params + size * 1e-5 * unit) for size in (2, 1, -1, -2))
        return (8 * (up - down) - (far_up - far_down)) / 12e-5

    return np.array([slope(unit) for unit in np.eye(len(params))]).T


def assert_traces(model, own_x, slopes=jacobian, tolerance=1e-11):
    x = np.array([X, 1.1 * X + 0.03 * X**2]) if own_x else X[None]
    for row, points, params in zip(run_trace(model, x, PARAMS).swapaxes(0, 1), x[[0, -1]], PARAMS, strict=True):
        value, gradient = model(points, *params), slopes(model, points, params).T
        np.testing.assert_allclose(row[0], value, atol=1e-12 * np.abs(value).max(), rtol=0)
        np.testing.assert_allclose(row[1:], gradient, atol=tolerance * np.abs(gradient).max(), rtol=0)


def composed(names):
    steps = [STEPS[name] for name in names]

    def model(x, a, b, c):
        values = a * np.exp(-b * x)
        for step in steps:
            values = step(values, x, c)
        return values

    return model


@pytest.mark.parametrize("name", STEPS)
def test_each_mixing_step(name):
    assert_traces(composed([name]), own_x=len(name) % 2)


@given(st.lists(st.sampled_from(sorted(STEPS)), min_size=2, max_size=4), st.booleans())
def test_composed_steps(names, own_x):
    assert_traces(composed(names), own_x)


KNOTS = np.sort(np.random.default_rng(2).uniform(-2, 6, 30))
GRID = np.linspace(-3, 6, 14)
CUBIC = scipy.interpolate.CubicSpline(KNOTS, np.cos(KNOTS))
PCHIP = scipy.interpolate.PchipInterpolator(KNOTS, np.cos(KNOTS))
BSPLINE = scipy.interpolate.make_interp_spline(KNOTS, np.cos(KNOTS))
QUADRATIC = scipy.interpolate.interp1d(KNOTS, np.cos(KNOTS), "quadratic")
SURFACE = scipy.interpolate.RectBivariateSpline(GRID, GRID, np.sin(GRID[:, None] + GRID**2 / 9))
VOLUME = np.random.default_rng(3).random((8, 8, 8))


def clipped(width):
    return max(width, 0.3) if width < 5 else float(width)


def impedance(x, a, b, c):
    z = c + 1 / (1 / a + (1j * x) ** b / 4) + np.tanh(np.sqrt(1j * x * c)) * np.exp(1j * b)
    return z.real + 2 * z.imag + np.abs(z) + np.angle(z)


OTHERS = {
    "interp": lambda x, a, b, c: a * np.interp(b * x - c, KNOTS, np.cos(KNOTS)),
    "interp of the curve": lambda x, a, b, c: np.interp(x - c, x, a * np.exp(-b * x)),
    "CubicSpline": lambda x, a, b, c: a * CUBIC(b * x - c),
    "pchip": lambda x, a, b, c: a * PCHIP(b * x - c),
    "BSpline": lambda x, a, b, c: a * BSPLINE(b * x - c),
    "interp1d": lambda x, a, b, c: a * QUADRATIC(b * x - c),
    "surface": lambda x, a, b, c: a * SURFACE.ev(x - b, c * x),
    "volume": lambda x, a, b, c: scipy.ndimage.map_coordinates(VOLUME, [x + a, 2 * b + 0 * x, c * x + 1]),
    "max": lambda x, a, b, c: a * (v := np.sin(b * x + c)) / v.max(),
    "piecewise": lambda x, a, b, c: np.piecewise(x, [x < b], [lambda t: a * t, lambda t: c * t * t]),
    "fftconvolve": lambda x, a, b, c: scipy.signal.fftconvolve(a * np.sin(b * x), np.exp(-c * x))[:N],
    "math and if": lambda x, a, b, c: math.sqrt(a) * np.exp(-x / clipped(c)) + (math.erf(b) if b > 1 else b),
    "a loop over points": lambda x, a, b, c: np.array([a * math.exp(-b * t) + c for t in x]),
    "complex": impedance,
    "voigt_profile": lambda x, a, b, c: scipy.special.voigt_profile(x - a, b, c),
    "wofz": lambda x, a, b, c: scipy.special.wofz((x - a + 1j * c) / b).imag,
}


@pytest.mark.parametrize("name", OTHERS)
def test_tables_branches_and_complex_numbers(name):
    assert_traces(OTHERS[name], own_x=len(name) % 2, slopes=by_differences, tolerance=1e-7)


@pytest.mark.parametrize("name", ["gaussian", "voigt", "pvoigt", "pearson7", "expgaussian", "doniach", "step"])
def test_the_line_shapes_of_lmfit(name):
    shape = getattr(pytest.importorskip("lmfit.lineshapes"), name)
    assert_traces(lambda x, a, b, c: shape(x, a, b, c), own_x=False, slopes=by_differences, tolerance=1e-7)


@given(st.floats(-6, 4), st.floats(-8, 3))
def test_the_compiled_faddeeva_function(log_x, log_y):
    """The sum makes a staged model, which a kernel evaluates."""

    def model(x, a, b):
        w = scipy.special.wofz(a * x + 1j * b)
        return np.where(np.arange(N) % 2, w.imag, w.real) + 0 * np.sum(a * x)

    a, b = 10**log_x, 10**log_y
    with mpmath.workdps(40):
        exact = [mpmath.exp(-(z * z)) * mpmath.erfc(-1j * z) for z in (mpmath.mpc(a * x, b) for x in X)]
    expected = [float(w.imag if i % 2 else w.real) for i, w in enumerate(exact)]
    np.testing.assert_allclose(run_trace(model, X[None], np.array([[a, b]]))[0, 0], expected, rtol=1e-12)


def absorbed(t, ka, ke, dose):
    return dose * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))


def rates(t, y, ka, ke):
    return [-ka * y[0], ka * y[0] - ke * y[1]]


SOLVED = {
    "odeint": lambda t, ka, ke, dose: scipy.integrate.odeint(rates, [dose, 0], np.r_[0, t], (ka, ke), tfirst=True)[
        1:, 1
    ],
    "solve_ivp": lambda t, ka, ke, dose: scipy.integrate.solve_ivp(
        rates, (0, t[-1]), [dose, 0], t_eval=t, args=(ka, ke), rtol=1e-10, atol=1e-12
    ).y[1],
}


@pytest.mark.parametrize("name", SOLVED)
@given(st.floats(0.2, 6), st.floats(0.05, 0.9), st.floats(0.5, 50))
def test_an_ode_equals_its_closed_form_even_if_stiff(name, log_ka, ke, dose):
    params, t = np.array([[10**log_ka, ke, dose]] * 2), np.array([X, X**2])
    for found, times in zip(run_trace(SOLVED[name], t, params).swapaxes(0, 1), t, strict=True):
        scale = np.r_[1, params[0]][:, None]
        expected = np.vstack([absorbed(times, *params[0]), jacobian(absorbed, times, params[0]).T])
        np.testing.assert_allclose(found * scale, expected * scale, atol=3e-6 * dose, rtol=0)


def test_the_reason_names_the_line():
    def model(x, a, b):
        return np.sort(a * np.sin(x + b))

    fit = fr.fit(model, X, model(X, 2, 0.3), [1.5, 0.2])
    assert "np.sort(a * np.sin(x + b))" in fit.path_reason
    np.testing.assert_allclose(fit.params, [2, 0.3], rtol=1e-6)


def test_tracing_patches_no_module():
    def model(x, a):
        return math.exp(a) * scipy.signal.convolve(a * x, KERNEL, "same")

    before = math.exp, scipy.signal.convolve, dict(model.__globals__)
    assert fr.fit(model, X, model(X, 0.5), [1]).path == "traced"
    assert (math.exp, scipy.signal.convolve) == before[:2]
    assert all(model.__globals__[name] is value for name, value in before[2].items())
