"""Updates of a triangle against LAPACK's QR of all the rows."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import fastreg as fr
from fastreg.kernels.qr import absorb_triangle

seeds = st.integers(0, 2**32 - 1)


def packed(square):
    return square.T[np.tril_indices(len(square))].copy()


@given(seeds, st.integers(1, 9), st.sampled_from([0.0, 1e-9, 1.0, 1e9]))
def test_a_damped_triangle_solves_the_damped_problem(seed, k, damping):
    rng = np.random.default_rng(seed)
    rows, extra = rng.standard_normal((k + 5, k + 1)), np.diag(np.r_[damping * rng.uniform(0.5, 2, k), 0])
    first = np.linalg.qr(rows, mode="r")
    triangle = packed(first * np.sign(np.diag(first))[:, None])
    before, found = triangle.copy(), np.zeros((k + 1, k + 1))
    absorb_triangle(triangle, packed(extra), k)
    found.T[np.tril_indices(k + 1)] = triangle
    expected = np.linalg.solve((rows.T @ rows + extra**2)[:k, :k], rows[:, :k].T @ rows[:, k])
    np.testing.assert_allclose(np.linalg.solve(found[:k, :k], found[:k, k]), expected, atol=1e-9 * abs(expected).max())
    assert damping or triangle.tobytes() == before.tobytes()


@settings(max_examples=10)
@given(seeds, st.integers(195, 340))
def test_a_design_too_wide_for_the_cache(seed, p):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((600, p)), rng.standard_normal(600)
    expected = np.linalg.lstsq(np.c_[np.ones(600), X], y)[0]
    np.testing.assert_allclose(fr.ols(X, y).params, expected, atol=1e-12)
