"""Each traced operation against NumPy or SciPy, on operands that are negative, zero, huge or on a branch cut."""

import cmath
import math

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import interpolate, ndimage, special

from fastreg.nonlinear.calling import Caller
from fastreg.nonlinear.tracing.symbols import COMPOSED, DIRECT, Untraceable
from fastreg.nonlinear.whole_curve import pairs
from fastreg.nonlinear.whole_curve.recording import trace_model

pytestmark = pytest.mark.filterwarnings("ignore")

SPECIAL_VALUES = np.outer([1, -1], [0, 1e-300, 1e-9, 0.1, 0.49999999999999994, 0.5, 1, 1.5, 2, 2.5, 3, 40, 1e9]).ravel()
seeds = st.integers(0, 2**32 - 1)


def generate_operands(seed, count, special_values=SPECIAL_VALUES):
    generator = np.random.default_rng(seed)
    ordinary = generator.normal(size=(count, 100)) * 10 ** generator.uniform(-2, 2, (count, 100))
    return np.where(generator.random((count, 100)) < 0.6, generator.choice(special_values, (count, 100)), ordinary)


def trace_values(model, x, params, with_gradient=False):
    """Return the trace's rows for one curve, and its guards."""
    names = tuple("abc"[: len(params)])
    trace = trace_model(Caller(model, names, tuple(range(len(names))), "alone"), (x[None],), [], False)
    rows = trace.program.run(np.array(params, float)[:, None, None], trace.features, trace.constants, with_gradient)
    return np.array([np.broadcast_to(row, (1, len(x)))[0] for row in rows]), trace.guards


def find_ufunc(name):
    return getattr(np, name, None) if isinstance(getattr(np, name, None), np.ufunc) else getattr(special, name, None)


ON_BOOLEANS = ("bitwise_and", "bitwise_or", "invert")
REAL_NAMES = [name for name in sorted({*DIRECT, *COMPOSED}) if find_ufunc(name) and name not in ON_BOOLEANS]


@pytest.mark.parametrize("name", REAL_NAMES)
@given(seed=seeds)
@np.errstate(all="ignore")
def test_real_function_equals_library(name, seed):
    function = find_ufunc(name)
    *others, last = generate_operands(seed, function.nin)
    if name == "voigt_profile":  # SciPy's own overflows for a tiny sigma, and is not meant for negative widths
        others[1], last = np.abs(others[1]).round(12), np.abs(last) + 1e-3
    is_first_traced = name not in ("jv", "yv", "iv", "kv", "gammainc", "gammaincc")

    def model(x, a):
        return function(*[a * other if is_first_traced else other for other in others], a * last) * 1.0

    (values,), guards = trace_values(model, last, [1.0])
    expected = model(last, 1.0)
    is_compared = ~(np.isnan(values) & bool(guards)) & np.isfinite(expected)
    np.testing.assert_allclose(values[is_compared], expected[is_compared], rtol=1e-9, atol=1e-15)
    assert is_compared.any() and not np.isfinite(values[~np.isfinite(expected)]).any()


COMPLEX_NAMES = [name for name in pairs._FUNCTIONS if name not in ("equal", "not_equal", "isnan", "isfinite")]
MODERATE_VALUES = np.outer([1, -1], [0, 0, 0, 1e-9, 0.1, 0.5, 1, 1.5, 3, 8]).ravel()


@pytest.mark.parametrize("name", [*COMPLEX_NAMES, "power"])
@given(seed=seeds)
@np.errstate(all="ignore")
def test_complex_function_equals_library_on_both_sides_of_each_cut(name, seed):
    function = find_ufunc(name)
    parts = np.clip(generate_operands(seed, 2 * function.nin, MODERATE_VALUES), -12, 12)

    def evaluate(a):
        return function(*[np.vectorize(complex)(a * real, a * imag) for real, imag in parts.reshape(-1, 2, 100)])

    def make_complex(real, imag):  # exact, unlike real + 1j * imag
        return complex(real, imag)

    def model(x, a, part=np.real):
        return part(function(*[make_complex(a * real, a * imag) for real, imag in parts.reshape(-1, 2, 100)]))

    (real,), guards = trace_values(model, parts[0], [1.0])
    (imag,), _ = trace_values(lambda x, a: model(x, a, np.imag), parts[0], [1.0])
    values, expected = real + 1j * imag, evaluate(1.0)
    is_compared = np.isfinite(expected) & ~(np.isnan(values) & bool(guards))
    np.testing.assert_allclose(values[is_compared], expected[is_compared], rtol=1e-9, atol=1e-14)


ON_REAL_AXIS = {
    "plus zero": lambda v: v + 0j,
    "negated": lambda v: -(v + 0j),
    "conjugated": lambda v: np.conj(v + 0j),
    "product": lambda v: (v + 0j) * (v[::-1] + 0j),
    "scaled": lambda v: -2.0 * v.astype(complex),
    "quotient": lambda v: 1 / (v + 0j),
    "squared": lambda v: (1j * v) ** 2,
    "turned": lambda v: 1j * v,
}


@pytest.mark.parametrize("function", [np.sqrt, np.log, np.arcsin, np.arccos, np.arctanh, np.arcsinh, np.arctan])
@pytest.mark.parametrize("spelling", ON_REAL_AXIS)
def test_sign_of_zero_follows_numpy_onto_a_cut(function, spelling):
    def model(x, a):
        value = function(ON_REAL_AXIS[spelling](a * x))
        return value.real + 0.37 * value.imag

    x = np.array([-3, -1.7, -0.4, 0.3, 0.6, 1.2, 2.5, -2, 4])
    np.testing.assert_allclose(trace_values(model, x, [1.1])[0][0], model(x, 1.1), rtol=1e-12, atol=1e-14)


def test_complex_quotient_and_size_do_not_overflow():
    def model(x, a):
        z = a * x * (1 + 1j)
        return (np.cosh(z) / np.sinh(z)).real + np.log(np.abs(np.exp(z)))

    x = np.array([1.0, 300, 500, 700, -600])
    np.testing.assert_allclose(trace_values(model, x, [1.0])[0][0], model(x, 1.0), rtol=1e-12)


DERIVATIVES = {
    special.erfcx: lambda x: mpmath.exp(x * x) * mpmath.erfc(x),
    special.dawsn: lambda x: mpmath.sqrt(mpmath.pi) / 2 * mpmath.exp(-x * x) * mpmath.erfi(x),
    special.exprel: lambda x: mpmath.expm1(x) / x,
    special.rgamma: mpmath.rgamma,
    special.log_ndtr: lambda x: mpmath.log(mpmath.ncdf(x)),
    special.i0e: lambda x: mpmath.besseli(0, x) * mpmath.exp(-abs(x)),
    np.sinc: mpmath.sincpi,
    np.tanh: mpmath.tanh,
}


@pytest.mark.parametrize("function", DERIVATIVES, ids=lambda function: function.__name__)
@np.errstate(all="ignore")
def test_derivative_equals_mpmath_at_tiny_and_large_arguments(function):
    x = np.array([1e-17, -1e-12, 1e-7, 2e-3, 0.3, -2, -3.5, 7.3, 49.1, 51.2, 1e4 + 0.3, 1e8 + 0.3])
    x = x if function in (special.erfcx, special.dawsn) else x[:-2]
    slopes = trace_values(lambda x, a: function(x + a), x, [0.0], with_gradient=True)[0][1]
    with mpmath.workdps(80):
        expected = [float(mpmath.diff(DERIVATIVES[function], mpmath.mpf(value), h=1e-30)) for value in x]
    np.testing.assert_allclose(
        slopes, expected, rtol=1e-8, atol=1e-16 * (function in (np.tanh, special.log_ndtr)) + 1e-40
    )


def assign_through_view(x, a):
    out = np.zeros_like(x)
    out.reshape(2, -1)[1] += a * x[:4]
    return out + a


def assign_under_view(x, a):
    out = np.ones(len(x))
    view = out[::-1]
    out[2:] = a * x[2:]
    return view * x


def modify_converted(x, a):
    values = a * x
    values.astype(float)[:3] = 0
    np.array(values, copy=False)[3] = 7
    np.asarray(values)[4] += 1
    values.real[5] = 2
    return values


def clean_in_place(x, a):
    values = np.log(a * x)
    np.nan_to_num(values, copy=False, nan=3.0)
    return values


def assign_booleans(x, a):
    out = np.zeros(len(x))
    out[:] = x > a
    joined = np.concatenate([x[:4] > -a, a * x[4:]])
    return out + out + (joined + joined)


def assign_other_types(x, a):
    flags, numbers = np.zeros(len(x), bool), np.zeros(len(x), complex)
    flags[:], numbers[:] = a * x, a * x
    return flags + np.sqrt(numbers).imag


def use_positional_out(x, a):
    values = a * x
    np.exp(values, values)
    return values


def assign_to_part(x, a):
    z = a * x + 0j
    z.imag[:] = x
    return np.abs(z)


def filter_in_place(x, a):
    values = a * x
    ndimage.convolve1d(values.copy(), [1.0, 2, 3], output=values)
    return values


TABLE = np.arange(12.0).reshape(3, 4) ** 2
SPELLINGS = {
    **{
        function.__name__: function
        for function in (assign_through_view, assign_under_view, modify_converted, clean_in_place, assign_booleans)
    },
    **{function.__name__: function for function in (assign_other_types, use_positional_out)},
    "negative period": lambda x, a: np.interp(a * x, [0, 1, 2.5], [1, 4, 2], period=-3),
    "unsorted knots": lambda x, a: interpolate.interp1d(x, a * x * x, fill_value="extrapolate")(x + a),
    "flat take": lambda x, a: np.take(a * TABLE, np.arange(8)),
    "weights along an axis": lambda x, a: x * np.average(a * TABLE[:, :3], 0, [1, 2, 5])[1],
    "boolean difference": lambda x, a: np.diff(x > a, prepend=False) * a,
    "remainder at a multiple": lambda x, a: (a / 1.1 + 0 * x) % 0.1 + (a / 1.1 + 0 * x) // 0.1,
    "rounded to tens": lambda x, a: np.round(17 * a * x, -1),
    "filled with integers": lambda x, a: np.full_like(x, 3 * a, dtype=int) * x,
    "cmath": lambda x, a: x * cmath.sqrt(-a).imag,
}
MAY_BE_REJECTED = {
    **{function.__name__: function for function in (assign_to_part, filter_in_place)},
    "IEEE remainder": lambda x, a: x * math.remainder(a, 0.6),
    "sum in float32": lambda x, a: x * np.sum(a * x, dtype=np.float32),
    "ufunc in float32": lambda x, a: np.exp(a * x, dtype=np.float32),
    "norm of order 1": lambda x, a: x * np.linalg.norm(a * TABLE, 1),
    "bits of an integer": lambda x, a: ((3 * a * x).astype(int) & 2) * a,
    "memory order": lambda x, a: (a * TABLE.T).ravel("K")[:8],
    "masked array": lambda x, a: np.sum(a * np.ma.masked_less(x, 0)) * x,
    "interp on unsorted knots": lambda x, a: np.interp(x + a, x, x * x),
}


@pytest.mark.parametrize("name", SPELLINGS | MAY_BE_REJECTED)
@np.errstate(all="ignore")
def test_views_copies_and_keywords_follow_numpy(name):
    model, x = (SPELLINGS | MAY_BE_REJECTED)[name], np.array([0.4, -1.2, 2.2, 0.9, 3.1, -0.3, 1.6, 2.7])
    try:
        values = trace_values(model, x.copy(), [1.1])[0][0]
    except Untraceable:
        assert name in MAY_BE_REJECTED
    else:
        np.testing.assert_allclose(values, model(x.copy(), 1.1), rtol=1e-12)
