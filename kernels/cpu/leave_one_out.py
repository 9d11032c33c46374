"""Ridge regression's leave-one-out error at several penalties, on LANES or POOLED."""

import numpy as np

from ..arithmetic import fill, larger
from ..compiler import inline, kernel, reads, writes
from ..least_squares import Tile
from ..primitives import Real, Reals, integer, local, per_row, real, tail, total, where
from ..qr import COLUMN, pad
from ..simd.memory import address_of, pointer_to
from ..simd.targets import FITS, WIDTH
from . import linear
from .linear import carve, read_tile
from .transfer import Array, choose_run, read_fields, write_fields


def space_needed(r: int, penalties: int, fits_at_once: int) -> int:
    return linear.space_needed(2 * r + 3, 0) + fits_at_once * (2 * r + 2) * (penalties + 1) + WIDTH


@inline
def _stage(tile: Tile, rows: int, r: int, inexact: Real, effects: Reals, block: Reals) -> int:
    """Write the columns: the basis, its squares, the least-squares residual, 1 - leverage, and 1 for a used row."""
    basis, y, shares = tile
    for i in range(rows):
        used, residual, complement = shares[i] > 0.0, y[i], 2.0 - shares[i]
        for j in range(r):
            block[j * COLUMN + i] = entry = basis[i * r + j]
            block[(r + j) * COLUMN + i] = entry * entry
            residual, complement = residual - entry * effects[j], complement - entry * entry
        block[2 * r * COLUMN + i] = residual * inexact
        block[(2 * r + 1) * COLUMN + i] = larger(complement, per_row(0.0)) * inexact
        block[(2 * r + 2) * COLUMN + i] = where(used, 1.0, 0.0)
    return pad(block, rows, 2 * r + 3)


@inline
def _sum_errors(block: Reals, rows: int, r: int, lost_effects: Reals, losses: Reals) -> Real:
    squares, errors, complements = per_row(0.0), local.array(4, per_row), local.array(4, per_row)
    for first in range(0, rows, 4):
        four = tail(block, first)
        for i in range(4):
            errors[i], complements[i] = four[2 * r * COLUMN + i], four[(2 * r + 1) * COLUMN + i]
        for j in range(r):
            for i in range(4):
                errors[i] += lost_effects[j] * four[j * COLUMN + i]
                complements[i] += losses[j] * four[(r + j) * COLUMN + i]
        for i in range(4):
            error = errors[i] / complements[i]
            squares += where((four[(2 * r + 2) * COLUMN + i] > 0.0) & (error == error), error * error, 0.0)
    return total(squares)


@kernel(reads(3), reads(2), reads(2), reads(2), reads(2), writes(2), writes(1))
def sum_errors(basis: Array, y: Array, shares: Array, spectra: Array, alphas: Array, sums: Array, space: Array) -> None:
    """Write the sum of the squared errors at each of the (m, fits) `alphas`.

    `basis` is (fits or 1, n, r) left singular vectors and y is centred and weighted. `shares` is 1 plus a row's
    leverage on the mean, or 0 if it is left out. A column of `spectra` is 1 unless least squares fits exactly, then
    the r effects, then the r alphas at which each direction loses half.
    """
    r, m = basis.shape[2], len(alphas)
    fits, addresses = local.array(8, np.intp), local.array(8, np.intp)
    tile, block, rest = carve(space, r, 2 * r + 3)
    own = pointer_to(address_of(rest), real)
    scores, losses = tail(own, 2 * r + 1), tail(own, 2 * r + 1 + m)
    for first in range(0, sums.shape[1], FITS):
        choose_run(fits, first, sums.shape[1])
        read_fields(spectra, fits, addresses, own)
        read_fields(alphas, fits, addresses, scores)
        for a in range(m):
            for j in range(r):
                losses[2 * a * r + j] = loss = scores[a] / (scores[a] + own[1 + r + j])
                losses[(2 * a + 1) * r + j] = loss * own[1 + j]
        fill(scores, m, real(0.0))
        start = integer(0)
        while start < y.shape[1]:
            rows, start = read_tile(basis, y, shares, fits, start, tile)
            rows = _stage(tile, rows, r, own[0], tail(own, 1), block)
            for a in range(m):
                scores[a] += _sum_errors(block, rows, r, tail(losses, (2 * a + 1) * r), tail(losses, 2 * a * r))
        write_fields(scores, fits, sums)
