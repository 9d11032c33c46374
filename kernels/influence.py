"""A second look at the rows of a linear fit: residuals, leverage, influence and the sandwich covariance.

Leverage comes from the rows of Q, which are the design's times the inverse. With an intercept the columns are first
centred, which keeps the digits that an offset in x would cost. A centre is p + 1 origins, then p means about them.
"""

from . import record
from .arithmetic import larger
from .compiler import inline
from .least_squares import Tile, choose_origin, mask_missing
from .primitives import NAN, Mask, Real, Reals, any_lane, per_row, real, sqrt, tail, total, where
from .qr import COLUMN, absorb, at, pad
from .triangle import row_norms

# What to find for each row. SCALED is the weighted residual. From there on a row that was left out gets NaN.
# SCORES are a row of Q times its scaled residual, which are left in the block.
FITTED, RESIDUAL, SCALED, LEVERAGE, STANDARDIZED, STUDENTIZED, COOK, SCORES, HC0, HC1, HC2, HC3 = range(12)

Line = tuple[int, int, Reals, Reals, Reals]  # p, the intercept, the record, the inverse, the centre


def add_to_centre(tile: Tile, rows: int, p: int, centre: Reals, sums: Reals) -> None:
    """`sums` are the weight, and then the weighted sum of each column."""
    x, _, weights = tile
    mask_missing(tile, rows, p)
    choose_origin(tile, rows, p, total(sums[0]), centre)
    for i in range(rows):
        sums[0] += weights[i]
        for j in range(p):
            sums[1 + j] += where(weights[i] > 0.0, (x[i * p + j] - centre[j]) * weights[i], 0.0)


@inline
def finish_centre(p: int, sums: Reals, centre: Reals) -> None:
    for j in range(p):
        centre[p + 1 + j] = total(sums[1 + j]) / total(sums[0])


@inline
def _measure(line: Line, tile: Tile, rows: int, question: int, out: Reals) -> None:
    """Leave the square root of each weight in the tile, and in `out` the answer up to SCALED."""
    p, intercept, result = line[0], line[1], line[2]
    x, y, weights = tile
    params, solved = tail(result, record.PARAMS), result[record.STATUS] <= record.RANK_DEFICIENT
    mask_missing(tile, rows, p)
    for i in range(rows):
        value = per_row(where(solved, 0.0, NAN))
        for j in range(p):
            value += x[i * p + j] * where(params[intercept + j] == params[intercept + j], params[intercept + j], 0.0)
        if intercept:
            value += params[0]
        used, root_weight = weights[i] > 0.0, sqrt(weights[i])
        scaled = (y[i] - value) * root_weight
        weights[i] = where(used & (value == value), root_weight, 0.0)
        out[i] = value if question == FITTED else y[i] - value if question == RESIDUAL else where(used, scaled, NAN)


def _find_basis(line: Line, tile: Tile, rows: int, block: Reals) -> None:
    """Write the rows of Q to `block`."""
    p, intercept, _, inverse, centre = line
    x, _, root_weights = tile
    for i in range(rows):
        block[i] = root_weights[i]
    for j in range(p):
        origin, mean = (centre[j], centre[p + 1 + j]) if intercept else (real(0.0), real(0.0))
        for i in range(rows):
            centred = (x[i * p + j] - origin) - mean
            block[(intercept + j) * COLUMN + i] = where(root_weights[i] > 0.0, centred * root_weights[i], 0.0)
    rows = pad(block, rows, intercept + p)
    for j in range(intercept + p - 1, -1, -1):
        for i in range(0, rows, 4):
            a = b = c = d = per_row(0.0)
            for m in range(intercept if j else 0, j + 1):
                column, entry = tail(block, m * COLUMN + i), where(inverse[at(j, j)] == 0.0, 0.0, inverse[at(m, j)])
                a, b, c, d = a + entry * column[0], b + entry * column[1], c + entry * column[2], d + entry * column[3]
            column = tail(block, j * COLUMN + i)
            column[0], column[1], column[2], column[3] = a, b, c, d


@inline
def _influence(question: int, result: Reals, scaled: Real, leverage: Real) -> Real:
    """The answer for a row or, for a sandwich, what its row of Q is multiplied by."""
    freedom, complement = result[record.N_OBS] - result[record.RANK], where(leverage < 1.0, 1.0 - leverage, NAN)
    if question == LEVERAGE:
        return where(scaled == scaled, leverage, NAN)
    if question <= COOK:
        internal = scaled / sqrt(complement * where(freedom > 0.0, result[record.RSS] / freedom, NAN))
        if question == STUDENTIZED:
            left = larger(per_row(0.0), freedom - internal * internal)
            return internal / sqrt(left / where(freedom > 1.0, freedom - 1.0, NAN))
        return (
            internal if question == STANDARDIZED else internal * internal * leverage / complement / result[record.RANK]
        )
    if question == HC1:
        scaled *= sqrt(result[record.N_OBS] / freedom)
    elif question > HC1:
        scaled /= sqrt(complement) if question == HC2 else complement
    return where((leverage < 1.0) & (scaled == scaled), scaled, 0.0)


@inline
def _add_reliance(inverse: Reals, k: int, row: Reals, pinned: Mask, reliance: Reals) -> None:
    """A row of leverage 1 shows nothing of its own variance, so what rests on it is unknown."""
    for m in range(k):
        effect = per_row(0.0)
        for j in range(m, k):
            effect += inverse[at(m, j)] * row[j * COLUMN]
        reliance[m] += where(pinned, abs(effect), 0.0)


def examine_rows(
    line: Line, tile: Tile, rows: int, question: int, reliance: Reals, block: Reals, sandwich: Reals, out: Reals
) -> None:
    """Answer the `question` for a tile's rows in `out`, or add them to the triangle `sandwich`.

    `reliance` sums, for each coefficient, how far it rests on rows of leverage 1.
    """
    k = line[0] + line[1]
    _measure(line, tile, rows, question, out)
    if question < LEVERAGE:
        return
    _find_basis(line, tile, rows, block)
    for i in range(rows):
        leverage = per_row(0.0)
        for j in range(k):
            leverage += block[j * COLUMN + i] * block[j * COLUMN + i]
        pinned = leverage > 1.0 - 1e-13
        out[i] = _influence(question, line[2], out[i], where(pinned, 1.0, leverage))
        if question >= HC2 and any_lane(pinned):
            _add_reliance(line[3], k, tail(block, i), pinned, reliance)
        for j in range(k if question >= SCORES else 0):
            block[j * COLUMN + i] *= out[i]
    if question >= HC0:
        absorb(sandwich, block, rows, k)


def replace_errors(line: Line, sandwich: Reals, reliance: Reals, norms: Reals) -> None:
    """Put the sandwich's standard errors in the record. `norms` is scratch."""
    k, inverse = line[0] + line[1], line[3]
    stderr = tail(line[2], record.PARAMS + k)
    row_norms(inverse, k, norms)
    for m in range(k):
        square, unit = real(0.0), 1.0 / norms[m]
        for i in range(k):
            entry = real(0.0)
            for j in range(max(i, m), k):
                entry += sandwich[at(i, j)] * (inverse[at(m, j)] * unit)
            square += entry * entry
        known = (stderr[m] == stderr[m]) & (total(reliance[m]) <= 1e-6 * norms[m])
        stderr[m] = where(known, sqrt(square) * norms[m], NAN)
