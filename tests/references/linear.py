"""The naive references of the linear tests, which share no code with the library, and a check of them."""

import warnings
from contextlib import contextmanager
from types import SimpleNamespace

import mpmath
import numpy as np
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import fastreg as fr

seeds = st.integers(0, 2**32 - 1)


@contextmanager
def failures_allowed():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", fr.FitWarning)
        yield


def close(found, expected, tolerance=1e-9):
    """Equal in shape and NaN, and within `tolerance` of each entry or a hundredth of that of the largest."""
    expected = np.asarray(expected, float)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert np.shape(found) == expected.shape
    assert_allclose(found, expected, rtol=tolerance, atol=tolerance * largest / 100)


def sample(seed, n, p, batch=(), shared=False):
    """A generator, a well-conditioned X and a noisy y."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*(() if shared else batch), n, p)) + rng.normal(size=p)
    return rng, X, 1 + X @ rng.normal(size=p) + rng.normal(size=(*batch, n))


def conditioned(rng, n, p, condition):
    left, right = np.linalg.qr(rng.normal(size=(n, p)))[0], np.linalg.qr(rng.normal(size=(p, p)))[0]
    return left * np.geomspace(1, 1 / condition, p) @ right


def spoil(rng, values, share=0.1, value=np.nan):
    return np.where(rng.random(values.shape) < share, value, values)


def with_ones(X, intercept=True):
    return np.column_stack([np.ones((len(X), int(intercept))), X])


def naive(X, y, weights=None, intercept=True):
    """Least squares on the usable rows, by the pseudo-inverse."""
    weights = np.ones(len(y)) if weights is None else weights
    A = with_ones(X, intercept)
    used = ~np.isnan(A).any(axis=1) & ~np.isnan(y) & (weights > 0)
    root = np.sqrt(weights[used])
    A, b = A[used] * root[:, None], y[used] * root
    inverse = np.linalg.pinv(A)
    params = inverse @ b
    residuals, df = b - A @ params, len(b) - A.shape[1]
    rss = residuals @ residuals
    cov = inverse @ inverse.T * (rss / df if df > 0 else np.nan)
    tss = np.sum((b - intercept * root * (root @ b) / (root @ root)) ** 2)
    return SimpleNamespace(
        params=params, stderr=np.sqrt(np.diag(cov)), cov=cov, rss=rss, tss=tss, n_obs=len(b), df=df, used=used,
        design=A, inverse=inverse, residuals=residuals, leverage=np.einsum("nk,kn->n", A, inverse),
    )  # fmt: skip


def assert_matches(fit, index, expected, tolerance=1e-9):
    for name in ("params", "stderr", "cov", "rss", "n_obs"):
        close(getattr(fit, name)[index], getattr(expected, name), tolerance)
    close(1 - fit.r2[index], expected.rss / expected.tss, tolerance)


def exact(A, y, weights=None):
    """The coefficients, from the normal equations at 100 digits."""
    with mpmath.workdps(100):
        A, y = (np.vectorize(mpmath.mpf, otypes=[object])(values) for values in (A, y))
        weighted = A.T if weights is None else A.T * weights
        solution = mpmath.lu_solve(mpmath.matrix((weighted @ A).tolist()), mpmath.matrix((weighted @ y).tolist()))
        return np.array([float(value) for value in solution])
