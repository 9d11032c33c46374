"""The order of the linear kernels, for batches and for other packages' compiled code alike.

Each function is in the Python that Numba compiles. `bind_driver` gives it its kernels.
"""

from typing import Any

import numpy as np

from .. import record
from ..least_squares import factor_size
from ..refinement import MAX_REFINEMENTS
from .linear import correct, factorize, solve, sum_residuals

Rows = tuple[Any, Any, Any]  # X, y and the weights, as `linear` takes them


def solve_rows(rows: Rows, intercept: int, table: Any, inverses: Any, space: Any) -> None:
    """Fill the records and inverses, leaving the fits that are ROUGH to `refine`."""
    x, y, weights = rows
    factors = np.empty((factor_size(x.shape[2] + intercept + 1), table.shape[1]))
    factorize(x, y, weights, intercept, False, factors, space)
    solve(factors, intercept, table, inverses, space)


def refine(rows: Rows, table: Any, inverses: Any, space: Any) -> None:
    """Correct the estimates of the fits that are ROUGH, from residuals in twice the precision."""
    (x, y, weights), k = rows, (len(table) - record.PARAMS) // 2
    trials = np.empty((k + 1, table.shape[1]))
    for step in range(MAX_REFINEMENTS):
        rough = table[record.ROUGH].nonzero()[0]
        if not len(rough):
            break
        params, sums = trials[:k] if step else table[record.PARAMS :][:k], np.empty((2 * k + 1, len(rough)))
        sum_residuals(x, y, weights, params, rough, sums, space)
        correct(sums, rough, step == 0, trials, table, inverses, space)
