"""The CPU's sweep, with its short loops and cheaper operations, against direct calls of the model."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from references.curves import jacobian

import fastreg as fr
from fastreg import Status

pytestmark = pytest.mark.filterwarnings("ignore::fastreg.FitWarning")
seeds = st.integers(0, 2**32 - 1)

POWERS = {  # the sign of x and of b, and the model
    "of x": (1, lambda x, a, b, c: a * x**c / (b + x**c)),
    "of x over a parameter": (1, lambda x, a, b, c: a / (1 + (x / b) ** c)),
    "of a parameter over x": (1, lambda x, a, b, c: a / (1 + (b / x) ** c)),
    "of x times a parameter": (1, lambda x, a, b, c: a * np.exp(-((b * x) ** c))),
    "of two negative factors": (-1, lambda x, a, b, c: a / (1 + (x / b) ** c)),
    "of a sum": (1, lambda x, a, b, c: a * (b + x) ** -c),
}


def at_start(model, x, y, params, **options):
    """A fit that takes no step reports the sweep at its start."""
    return fr.fit(model, x, y, params, max_iter=0, **options)


@pytest.mark.parametrize("name", POWERS)
@given(seeds, st.integers(6, 80), st.sampled_from([1.0, 1e-9]))
def test_powers_have_the_value_and_the_errors_of_a_direct_call(name, seed, n, unit):
    (sign, model), rng = POWERS[name], np.random.default_rng(seed)
    unit = unit if "over" in name or "negative" in name else 1.0
    x = sign * unit * np.r_[0, np.geomspace(0.05, 8, n)]
    params = rng.uniform(0.7, 1.5, 3) * [1, sign * unit, 1]
    with np.errstate(all="ignore"):
        y = model(x, *params) + 1e-3 * rng.standard_normal(n + 1)
        fit = fr.fit(model, x, y, params)
        rss, slopes = np.sum((y - model(x, *fit.params)) ** 2), jacobian(model, x[1:] / unit, fit.params / [1, unit, 1])
    assert fit.path == "traced"
    assert fit.status == Status.OK
    assert fit.rss == pytest.approx(rss, rel=1e-9)
    if np.isfinite(at_zero := jacobian(model, 1e-100 * x[1:2] / unit, fit.params / [1, unit, 1])).all():
        slopes = np.vstack([at_zero, slopes])
    errors = np.sqrt(np.diag(np.linalg.inv(slopes.T @ slopes)) * rss / (n - 2)) * [1, unit, 1]
    np.testing.assert_allclose(fit.stderr, errors, rtol=1e-6)


def test_a_negative_base_has_its_whole_powers():
    x = np.linspace(-2, 2, 9)
    assert at_start(lambda x, a, b: a * x**b, x, 3 * x**3 + 1, [3, 3]).rss == pytest.approx(9)


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, r: a * np.sqrt(1 - (x / r) ** 2),
        lambda x, a, r: np.sqrt(r**a - x**a),
        lambda x, a, r: np.where(x**a >= r**a, 5, x / r),
        lambda x, a, r: np.sqrt(-np.log(x / r)) + (x / r) ** a,
    ],
    ids=["quotient", "power", "step", "logarithm"],
)
def test_nothing_is_rewritten_where_a_domain_ends(model):
    radii = np.arange(40.0, 110.0)[:, None]  # among which 49 times its reciprocal is not 1, and others exceed it
    x = radii * np.linspace(0.2, 1, 9)
    fit = at_start(model, x, model(x, 2, radii) + 1, np.c_[2 + 0 * radii, radii])
    np.testing.assert_allclose(fit.rss, 9, rtol=1e-10)


def costs(loss, y, mean, scale):
    residual = np.abs(y - mean)
    return {
        "poisson": 2 * (y * np.log(y / mean) - y + mean),
        "huber": np.where(residual <= scale, residual**2, 2 * scale * residual - scale**2),
        "soft_l1": 2 * scale**2 * (np.sqrt(1 + (residual / scale) ** 2) - 1),
        "cauchy": scale**2 * np.log1p((residual / scale) ** 2),
    }[loss]


@pytest.mark.parametrize("loss", ["poisson", "huber", "soft_l1", "cauchy"])
@given(seeds, st.integers(5, 110))
def test_each_loss_over_several_runs_of_points(loss, seed, n):
    rng, x, model = np.random.default_rng(seed), np.linspace(0.1, 5, n), POWERS["of x over a parameter"][1]
    y = 1.0 + rng.poisson(model(x, 50, 2, 1.5))
    y[rng.integers(n)] = np.nan
    fit = at_start(model, x, y, [50, 2, 1.5], loss=loss, loss_scale=None if loss == "poisson" else 3)
    assert fit.cost == pytest.approx(np.nansum(costs(loss, y, model(x, 50, 2, 1.5), 3)), rel=1e-11)
