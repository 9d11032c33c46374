"""The rows of linear fits, examined on LANES or POOLED. The data are as in `linear`."""

import numpy as np
from numba import types

from ..arithmetic import fill
from ..compiler import inline, kernel, reads, writes
from ..influence import (
    HC0,
    LEVERAGE,
    SCORES,
    add_to_centre,
    examine_rows,
    finish_centre,
    replace_errors,
)
from ..primitives import Reals, integer, local, per_row, real, tail
from ..qr import BLOCK_ROWS, COLUMN
from ..record import PARAMS
from ..simd.memory import address_of, elements, load_run, pointer_to, store_run
from ..simd.targets import FITS, WIDTH
from . import linear
from .linear import carve, read_tile
from .transfer import Array, Integers, choose_run, read_fields, write_fields

BEGIN, CENTRE, ANSWER, RECALL, END = (
    1,
    2,
    4,
    8,
    16,
)  # the steps, in order; RECALL reads a sandwich that was made elsewhere


def space_needed(columns: int, fits_at_once: int) -> int:
    return linear.space_needed(columns, fits_at_once) + WIDTH * (BLOCK_ROWS + 2 * columns + 2)


@inline
def _write_rows(found: Reals, fits: Integers, start: int, rows: int, out: Array) -> None:
    """The inverse of `read_tile`."""
    values = pointer_to(address_of(found), np.float64)
    for lane in range(WIDTH):
        first = start + (lane // FITS) * rows
        for i in range(min(rows, out.shape[1] - first)):
            out[fits[lane], first + i] = values[i * WIDTH + lane]


@inline
def _add_to_bins(
    block: Reals, root_weights: Reals, fits: Integers, start: int, rows: int, bins: Array, sums: Array
) -> None:
    """Add each row's k scores, and the root of its weight, to its bin. `sums` is (bins, k + 1, fits)."""
    k, scores, roots = (
        sums.shape[1] - 1,
        pointer_to(address_of(block), np.float64),
        pointer_to(address_of(root_weights), np.float64),
    )
    if FITS == WIDTH and len(bins) == 1 and fits[WIDTH - 1] == fits[0] + WIDTH - 1:  # then the lanes go together
        for i in range(rows):
            for j in range(k + 1):
                address = address_of(sums) + bins[0, start + i] * sums.strides[0] + j * sums.strides[1] + 8 * fits[0]
                store_run(
                    sums,
                    address,
                    load_run(sums, address, per_row) + (block[j * COLUMN + i] if j < k else root_weights[i]),
                )
        return
    for lane in range(WIDTH):
        fit, first = fits[lane], start + (lane // FITS) * rows
        for i in range(min(rows, bins.shape[1] - first) if lane % FITS == 0 or fit != fits[lane - 1] else 0):
            place = bins[min(fit, len(bins) - 1), first + i]
            for j in range(k):
                sums[place, j, fit] += scores[(j * COLUMN + i) * WIDTH + lane]
            sums[place, k, fit] += roots[i * WIDTH + lane]


@kernel(types.Array(types.float64, 3, "C"), types.Array(types.intp, 1, "C", readonly=True), writes(2))
def sum_windows(sums: Array, widths: Array, running: Array) -> None:
    """Replace each bin's scores by the sum of those of the last `widths[fit]` bins up to it, from the last bin back.

    `running` is a row of zeros for each score. The widths differ little, so each has a loop over all the fits.
    """
    count, own, narrowest, widest = sums.shape[2], elements(widths), widths[0], widths[0]
    for width in widths:
        narrowest, widest = min(width, narrowest), max(width, widest)
    for place in range(len(sums) + widest - 1, -1, -1):
        for j in range(len(running)):
            window = elements(running[j])
            if place < len(sums):
                row = elements(sums[place, j])
                for fit in range(count):
                    row[fit], window[fit] = window[fit], window[fit] - row[fit]
            for width in range(max(narrowest, place - len(sums) + 1), min(widest, place) + 1):
                entering = elements(sums[place - width, j])
                for fit in range(count):
                    window[fit] += entering[fit] if own[fit] == width else 0.0


_BINNING = reads(2, types.intp), types.Array(types.float64, 3, "C")


@kernel(
    reads(3),
    reads(2),
    reads(2),
    types.UniTuple(types.intp, 2),
    reads(2),
    reads(2),
    *[writes(2)] * 2,
    *_BINNING,
    writes(1),
)
def examine(
    x: Array,
    y: Array,
    weights: Array,
    request: tuple[int, int],
    table: Array,
    inverses: Array,
    out: Array,
    errors: Array,
    bins: Array,
    sums: Array,
    space: Array,
) -> None:
    """Answer a question in the (fits, n) `out`.

    `request` is the question and the steps to take. For a sandwich, `out` is a table of its triangles and `errors`
    one of its standard errors. SCORES are added to the `sums` that the (fits or 1, n) `bins` name.
    One fit may take its steps in several calls, since `space` keeps its state.
    """
    (question, steps), k, p = request, (len(table) - PARAMS) // 2, x.shape[2]
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    tile, block, rest = carve(space, p, k + 1)
    found = pointer_to(address_of(rest), per_row)
    reliance, moments = tail(found, BLOCK_ROWS), tail(found, BLOCK_ROWS + k)
    result = pointer_to(address_of(tail(moments, p + 1)), real)
    centre, inverse = tail(result, len(table)), tail(result, len(table) + 2 * p + 1)
    line, sandwich = (p, k - p, result, inverse, centre), tail(inverse, len(inverses))
    for first in range(0, table.shape[1], FITS):
        choose_run(fits, first, table.shape[1])
        if steps & BEGIN:
            read_fields(table, fits, addresses, result)
            fill(reliance, k + p + 1, per_row(0.0))
        if steps & BEGIN and question >= LEVERAGE:
            read_fields(inverses, fits, addresses, inverse)
            fill(sandwich, len(inverses), real(0.0))
        start = integer(0)
        while steps & CENTRE and question >= LEVERAGE and k > p and start < y.shape[1]:
            rows, start = read_tile(x, y, weights, fits, start, tile)
            add_to_centre(tile, rows, p, centre, moments)
        finish_centre(p if question >= LEVERAGE else 0, moments, centre)
        start = integer(0)
        while steps & ANSWER and start < y.shape[1]:
            rows, end = read_tile(x, y, weights, fits, start, tile)
            examine_rows(line, tile, rows, question, reliance, block, sandwich, found)
            if question == SCORES:
                _add_to_bins(block, tile[2], fits, start, rows, bins, sums)
            elif question < HC0:
                _write_rows(found, fits, start, rows, out)
            start = end
        if steps & RECALL:
            read_fields(out, fits, addresses, sandwich)
        if steps & END and question >= HC0:
            replace_errors(line, sandwich, reliance, centre)
            write_fields(sandwich, fits, out)
            write_fields(tail(result, PARAMS + k), fits, errors)
