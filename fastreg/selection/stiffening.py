"""A definite stand-in for the cross products of a tall design that has copies of columns, or full sets of indicators.

Moving along a dependency changes no fit, so each subset has a best fit that uses one of any copies, and leaves out a
column of every other dependency. On such coefficients the stand-in's form is no larger, so its gains are upper bounds.
"""

import numpy as np

from .spectrum import floor_of_spectrum

_SHARE = 0.7  # of the least eigenvalue off the dependencies, that is moved onto them
_MOST_COLUMNS = 100  # in one dependency


def _dependencies(matrix: np.ndarray, columns: np.ndarray, levels: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The columns of each, the independent ones first, and its unit vector. Empty unless all hold to rounding."""
    from scipy import linalg

    factor, order, rank, _ = linalg.lapack.dpstrf(matrix, tol=1e-10)
    order, found = order - 1, []
    mixtures = linalg.solve_triangular(factor[:rank, :rank], factor[:rank, rank:])
    for dependent, mixture in zip(order[rank:], mixtures.T, strict=True):
        members = np.r_[order[:rank][np.abs(mixture) > 1e-6], dependent]
        if not 2 <= len(members) <= _MOST_COLUMNS:
            return []
        vector = np.linalg.svd(columns[members], full_matrices=False)[0][:, -1]
        if np.linalg.norm(vector @ columns[members]) > (np.abs(vector) * levels[members]).min():
            return []
        found.append((members, vector))
    return found


def stiffened(matrix: np.ndarray, columns: np.ndarray, levels: np.ndarray) -> np.ndarray | None:
    """None if dependencies are inexact or overlap. `columns` have length one, and are rounded at their `levels`."""
    found = _dependencies(matrix, columns, levels)
    originals = {members[0] for members, _ in found if len(members) == 2}
    used = [*originals, *(column for members, _ in found for column in members[int(len(members) == 2) :])]
    if not found or len(set(used)) < len(used):
        return None
    lifted, change = matrix.copy(), np.zeros_like(matrix)
    for members, vector in found:
        block = np.ix_(members, members)
        lifted[block] += np.outer(vector, vector)
        if len(members) > 2:
            change[block] = np.outer(vector, vector) - (1 - (vector**2).min()) * np.eye(len(members))
    for original in originals:
        copies = [original, *(members[1] for members, _ in found if members[0] == original)]
        change[np.ix_(copies, copies)] = (np.eye(len(copies)) - matrix[np.ix_(copies, copies)]) / 2
    return matrix + _SHARE * floor_of_spectrum(lifted) * change
