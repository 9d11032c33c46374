"""The functions for other packages' compiled code."""

import numpy as np
import pytest
from numba import njit
from references.curves import START, X, decay, decays, untraceable

import fastreg as fr
from fastreg import kernels


def test_ols_inside_njit():
    ols, data = kernels.ols, fr.simulate_design(30, 3, 2, snr=1e9)
    design = (data.X + 1000).astype(np.float32)
    params, stderr, rss, status = njit(lambda X, y: ols(X, y))(design, data.y)
    expected = fr.ols(design, data.y)
    np.testing.assert_allclose([*params, *stderr, rss], [*expected.params, *expected.stderr, expected.rss], rtol=1e-12)
    assert status == fr.Status.OK


def test_a_fitter_inside_njit():
    fitter, y = kernels.make_fitter(lambda x, a, b, c: decay(x / 2.5, a, b, c)), decays(1)[0]
    x, call = np.where(np.arange(24) == 3, np.nan, 2.5 * X), njit(lambda x, y, p0: fitter(x, y, p0))
    params, stderr, rss, status = call(x, y, np.array(START))
    expected = fr.fit(decay, x / 2.5, y, START)
    np.testing.assert_allclose([*params, *stderr, rss], [*expected.params, *expected.stderr, expected.rss], rtol=1e-9)
    assert (status, call(x, 0 * y, np.array(START))[3]) == (fr.Status.OK, fr.Status.RANK_DEFICIENT)


@pytest.mark.parametrize("model", [untraceable(decay), lambda x, a: a * x.mean(), lambda x, a: a * X])
def test_a_fitter_needs_an_elementwise_model(model):
    with pytest.raises(ValueError, match="elementwise"):
        kernels.make_fitter(model)


def test_best_subsets_inside_njit():
    best_subsets, data = kernels.best_subsets, fr.simulate_design(100, 70, 3, snr=5)
    masks, rss = njit(lambda X, y: best_subsets(X, y, 3))(data.X, data.y)
    expected = fr.best_subsets(data.X, data.y, max_size=3)
    np.testing.assert_array_equal(masks, expected.masks)
    np.testing.assert_allclose(rss, expected.rss)
