"""The factors of windows that span a length of time, and so hold any number of rows.

Time is cut into blocks of that length. A window is then the end of one block and the start of the next: two triangles
that grow from opposite sides, merged. No row is ever subtracted.
"""

import numpy as np

from ..inputs.batch import NO_WEIGHTS, Chunk
from ..kernels.cpu.rolling import find_spans, grow_factors, merge_pairs, rolling_space
from ..kernels.least_squares import factor_size
from ..kernels.simd.targets import LANES
from ..runner import require_memory

Table = tuple[np.ndarray, np.ndarray, np.ndarray]  # X, y and the weights or none, with each row as a fit of one row


def _grow(table: Table, firsts: np.ndarray, sizes: np.ndarray, step: int, intercept: bool) -> np.ndarray:
    """For each row, the factor of its block from the first row up to it, going by `step`; and then an empty one."""
    columns, order = table[0].shape[2] + intercept + 1, np.argsort(sizes)
    found, space = np.empty((len(table[1]) + 1, factor_size(columns))).T, np.empty(rolling_space(columns, 1))
    grow_factors.on(LANES)(*table, np.array([firsts[order], sizes[order]]), step, intercept, found, space)
    found[:, -1] = 0.0
    return found


def _ends(ticks: np.ndarray, span: int) -> np.ndarray:
    """The first and the last row of each window, counted through all the fits."""
    ends = np.empty((2, ticks.size), np.intp)
    find_spans.on(LANES)(ticks, span, ends)
    return ends


def span_factors(chunk: Chunk, count: int, ticks: np.ndarray, span: int, intercept: bool) -> np.ndarray:
    """Of the rows in (t - span, t] for each row's time t, fit after fit. `ticks` are (fits or 1, n), ascending."""
    n, p = chunk.y.shape[1], chunk.x[0].shape[2]
    require_memory(4 * count * n * factor_size(p + intercept + 1), f"the windows of {n:,} rows")
    x, y = (
        np.broadcast_to(chunk.x[0], (count, n, p)).reshape(count * n, 1, p),
        np.broadcast_to(chunk.y, (count, n)).reshape(-1, 1),
    )
    table = x, y, np.broadcast_to(chunk.weights, (count, n)).reshape(-1, 1) if chunk.weights.size else NO_WEIGHTS
    firsts, lasts = _ends(np.broadcast_to(ticks, (count, n)), span)
    blocks = np.broadcast_to(ticks // span, (count, n))
    (starts,) = np.insert(np.diff(blocks) != 0, 0, True, axis=1).ravel().nonzero()
    sizes = np.diff(starts, append=count * n)
    newer = _grow(table, starts, sizes, 1, intercept)
    older = _grow(table, starts + sizes - 1, sizes, -1, intercept)
    pairs = np.array([lasts, np.where(firsts < starts.repeat(sizes), firsts, count * n)])
    found = np.empty((len(newer), count * n))
    merge_pairs.on(LANES)(newer, older, pairs, p + intercept + 1, found, np.empty(rolling_space(p + intercept + 1, 1)))
    return found
