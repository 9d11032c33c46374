"""A safe floor under the eigenvalues of cross products."""

import numpy as np

_BY_LANCZOS = 300  # columns


def floor_of_spectrum(matrix: np.ndarray) -> float:
    """Just under the least eigenvalue, or zero. Lanczos estimates it, and a Cholesky factorisation confirms it."""
    from scipy import linalg
    from scipy.sparse.linalg import LinearOperator, eigsh

    if len(matrix) < _BY_LANCZOS:
        return max(0.999 * linalg.eigvalsh(matrix, subset_by_index=(0, 0))[0] - 1e-12, 0.0)
    factor, failed = linalg.lapack.dpotrf(matrix.T)
    if failed:
        return 0.0

    def solve(vector: np.ndarray) -> np.ndarray:
        return linalg.blas.dtrsv(factor, linalg.blas.dtrsv(factor, vector, trans=1))

    inverse, start = LinearOperator(matrix.shape, solve, dtype=float), np.cos(np.arange(len(matrix)) ** 2.0)
    estimate = 1 / eigsh(inverse, 1, v0=start, tol=0.02, ncv=12, return_eigenvectors=False)[0]
    for share in (0.95, 0.8, 0.5):
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] -= share * estimate
        if not linalg.lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1]:
            return max(share * estimate - 1e-10, 0.0)
    return 0.0
