"""The vector functions against mpmath, and their special values against the C library."""

import mpmath
import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from fastreg.kernels.compiler import Target, kernel, reads, writes
from fastreg.kernels.primitives import real
from fastreg.kernels.simd.memory import address_of, load_run, store_run
from fastreg.kernels.simd.targets import LANES, SINGLE_LANES, VECTOR_MATH, WIDTH
from fastreg.kernels.slots import declare_slots

function = None  # replaced by the function under test


def unary(x, y):
    return function(x)


def binary(x, y):
    return function(x, y)


call = unary
declare_slots(globals(), "function call")


@kernel(reads(1), reads(1), writes(1))
def apply(x, y, out):
    for at in range(0, 8 * len(x), 8 * WIDTH):
        value = call(load_run(x, address_of(x) + at, real), load_run(y, address_of(y) + at, real))
        store_run(out, address_of(out) + at, value)


def evaluate(name, x, y=None, target=LANES):
    padded = [np.resize(np.asarray(v, float), -(-len(x) // 16) * 16) for v in (x, x if y is None else y)]
    out = np.empty_like(padded[0])
    own_names = {"function": VECTOR_MATH[name], "call": unary if y is None else binary}
    apply.on(Target(f"{target.name}_{name}", {**target.names, **own_names}))(*padded, out)
    return out[: len(x)]


def ulps(computed, exact, dtype=np.float64):
    with np.errstate(over="ignore"):
        rounded = dtype(float(exact))
    if np.isinf(rounded):
        return 0 if computed == rounded else np.inf
    return float(abs(mpmath.mpf(computed) - exact) / float(np.spacing(abs(rounded))))


def sample(rng, low, high):
    """Ordinary values, the whole interval, and every magnitude in it."""
    magnitudes = np.exp(rng.uniform(-744, np.log(max(-low, high)), 200)) * rng.choice([-1, 1], 200)
    wide = rng.uniform(max(low, -1e10), min(high, 1e10), 100)
    values = np.concatenate([rng.uniform(-6, 6, 200), rng.uniform(-1, 1, 100), wide, magnitudes])
    return values[(values > low) & (values < high)]


CASES = {  # name: domain, ulps allowed
    "exp": (-750, 712, 1.5),
    "expm1": (-750, 712, 3),
    "log": (0, 1e308, 1.5),
    "log1p": (-1, 1e308, 2),
    "sin": (-1e308, 1e308, 3),
    "cos": (-1e308, 1e308, 3),
    "tan": (-1e308, 1e308, 5),
    "arctan": (-1e308, 1e308, 3),
    "tanh": (-50, 50, 4),
    "sinh": (-712, 712, 4),
    "cosh": (-712, 712, 3),
    "erf": (-7, 7, 3),
    "erfc": (-7, 28, 6),
    "sqrt": (0, 1e308, 0.5),
}
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.0, -1.0, 5e-324, -5e-324, 1e-310, 1.7e308, -1.7e308, 2.0, -2.0, -3.0]
SPECIAL += [0.5, -0.5, 709.7, 709.9, 710.4, -745.0, -745.3, 1e22]


def exact_function(name):
    return getattr(mpmath, {"arctan": "atan"}.get(name, name))


def assert_same_special_values(computed, expected):
    np.testing.assert_allclose(computed, expected, rtol=2e-15, atol=1e-323)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(computed[numbers]), np.signbit(expected[numbers]))


@pytest.mark.parametrize("name", CASES)
@given(seed=st.integers(0, 2**32))
def test_within_a_few_ulp(name, seed):
    low, high, allowed = CASES[name]
    x = sample(np.random.default_rng(seed), low, high)[:: 2 if name.startswith("erf") else 1]
    with mpmath.workprec(80):
        errors = [ulps(value, exact_function(name)(point)) for point, value in zip(x, evaluate(name, x), strict=True)]
    assert max(errors) <= allowed, x[np.argmax(errors)]


@pytest.mark.parametrize("name", CASES)
def test_special_values(name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name, None) or getattr(scipy.special, name)
        assert_same_special_values(evaluate(name, SPECIAL), expected(np.array(SPECIAL)))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_trigonometry_beside_its_zeros(name):
    x = np.pi / 2 * np.unique(np.geomspace(1, 1e9, 300).round())
    with mpmath.workprec(120):
        assert max(ulps(v, exact_function(name)(p)) for p, v in zip(x, evaluate(name, x), strict=True)) <= 5


@given(seed=st.integers(0, 2**32))
def test_power_over_the_whole_range(seed):
    rng = np.random.default_rng(seed)
    x = np.concatenate([np.exp(rng.uniform(-744, 709, 100)), rng.uniform(0.5, 2, 200)])
    y = rng.uniform(-750, 712, len(x)) / np.log(x)
    with mpmath.workprec(100):
        errors = [ulps(v, mpmath.power(a, b)) for a, b, v in zip(x, y, evaluate("power", x, y), strict=True)]
    assert max(errors) <= 3


def test_power_special_values():
    x, y = (grid.ravel() for grid in np.meshgrid(SPECIAL, SPECIAL))
    with np.errstate(all="ignore"):
        assert_same_special_values(evaluate("power", x, y), np.power(x, y))


@pytest.mark.parametrize(("name", "low", "high"), [("exp", -110, 90), ("log", 0, 1e38), ("sin", -1e4, 1e4)])
def test_single_precision(name, low, high):
    x = sample(np.random.default_rng(0), low, high).astype(np.float32).astype(float)
    x = x[x > low]
    values = evaluate(name, x, target=SINGLE_LANES)
    assert max(ulps(v, exact_function(name)(p), np.float32) for p, v in zip(x, values, strict=True)) <= 2


def test_a_rare_lane_does_not_change_its_neighbours():
    x = np.linspace(-5, 5, 16)
    for name in ("exp", "sin"):
        np.testing.assert_array_equal(evaluate(name, np.r_[1e300, x[1:]])[1:], evaluate(name, x)[1:])
