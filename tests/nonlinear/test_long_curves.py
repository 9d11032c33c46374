"""Curves so long that their stripes are shared among threads."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references.curves import START, decay, decays, gauss_newton

import fastreg as fr
from fastreg.nonlinear.solvers import stripes
from fastreg.nonlinear.solvers.cpu import VERY_LONG_CURVE

N = VERY_LONG_CURVE + 1003
X = np.linspace(0, 4, N)


@settings(max_examples=5)
@given(st.integers(0, 2**32 - 1), st.integers(0, 40_000), st.sampled_from([0, 1e7]))
def test_against_a_plain_gauss_newton(seed, more, offset):
    """The first stripe is missing altogether."""
    rng, x = np.random.default_rng(seed), np.linspace(0, 4, N + more)
    y, weights = decays(1, seed, x=x)[0] + offset, rng.uniform(0.5, 2, len(x))
    used = (rng.random(len(x)) > 0.1) & (np.arange(len(x)) > 35_000)
    fit = fr.fit(decay, x, np.where(used, y, np.nan), np.add(START, [0, 0, offset]), weights=weights)
    params, stderr, rss = gauss_newton(decay, x[used], y[used], fit.params, weights[used], steps=2)
    tss = weights[used] @ (y[used] - np.average(y[used], weights=weights[used])) ** 2
    np.testing.assert_allclose(
        [*fit.params, *fit.stderr, fit.rss, fit.r2], [*params, *stderr, rss, 1 - rss / tss], 1e-7
    )
    assert fit.n_obs == used.sum()


def test_an_ill_conditioned_one_takes_the_qr_of_each_stripe():
    def cubic(x, a, b, c, d):
        return a + b * x + c * x**2 + d * x**3

    x, y = X + 100, np.random.default_rng(0).standard_normal(N) + X**3
    fit, expected = fr.fit(cubic, x, y, [1, 1, 1, 1]), fr.polyfit(x, y, 3)
    np.testing.assert_allclose([fit.params, fit.stderr], [expected.params, expected.stderr], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}, {"loss": "poisson"}, {"precision": "single"}], ids=str)
def test_threads_and_company_change_no_bit(options):
    y = np.abs(decays(3, x=X))
    whole = fr.fit(decay, X, y, START, threads=2, **options)
    np.testing.assert_allclose(whole.params, fr.fit(decay, X[::2], y[:, ::2], START, **options).params, rtol=5e-3)
    for threads in (1, 3):
        alone = fr.fit(decay, X, y[1], START, threads=threads, **options)
        np.testing.assert_array_equal([alone.params, alone.stderr], [whole.params[1], whole.stderr[1]])


def test_bad_data_in_one_stripe_give_a_status():
    y = decays(3, x=X)
    y[0, -1], y[1] = np.inf, np.nan
    with pytest.warns(fr.FitWarning):
        fits = fr.fit(decay, X, y, START)
    assert [fr.Status(code).name for code in fits.status] == ["NONFINITE", "TOO_FEW_POINTS", "OK"]


def test_profile_intervals_of_a_batch():
    fits = fr.fit(decay, X, decays(2, x=X), {"a": 90, "b": 1}, fixed={"c": 10})
    np.testing.assert_allclose(fits.conf_int(method="profile"), fits.conf_int(), rtol=1e-4)


def test_an_interrupt_ends_the_fit_and_its_threads(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(stripes.Stripes, "_multiply", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fr.fit(decay, X, decays(1, x=X)[0], START, threads=2)
    assert not any(thread.name.startswith("fastreg") for thread in threading.enumerate())


def test_a_model_may_write_to_a_long_x():
    def shifting(x, a, b, c):
        x -= 1
        return decay(x, a, b, c)

    x, y = X + 1, decays(1, x=X)[0]
    np.testing.assert_allclose(fr.fit(shifting, x, y, START).params, fr.fit(decay, X, y, START).params, rtol=1e-9)
    assert x.flags.writeable
    assert x[0] == 1
