"""One pass of a model over a curve's points. This is all that is compiled anew for each model.

A target supplies the model's sizes, `prepare`, `precompute`, `model` and the loss. A feature is anything that varies by
point but not with the parameters: x itself, log(x), an array that the model closes over.
"""

from typing import Any

from ..arithmetic import copy, fill
from ..compiler import inline
from ..primitives import Real, Reals, fma, local, real, tail, where
from ..qr import COLUMN, at
from ..slots import declare_slots
from .losses import LOSS_SETTINGS, no_logarithm, squared_costs, squared_row

# A linearisation is these sums, then the triangle (or the cross products) of [J r].
# SIZE is the sum of the squared, scaled model values. INDEPENDENCE is the least share of a column's square that the
# earlier columns leave, which `curve.factor_products` fills in.
COST, SCATTER, RSS, SIZE, INDEPENDENCE, MATRIX = range(6)

MOST_IN_REGISTERS = 7  # parameters
Ready = tuple[Reals, Reals, Reals]  # the invariants, the kept values of a run of points, and the loss's settings

KEPT_BY_LOSS = 4
GROUP = 4  # rows that are added together beyond that

K = 1  # free parameters
ROW = 2  # K + 1
GROUP_VALUES = 8  # GROUP * ROW
SUMS_IN_REGISTERS = 8  # the length of a linearisation, or of its sums alone if it has too many
FEATURES = 1  # at least one
INVARIANTS = 1  # values that depend on the parameters but not on the point; at least one
KEPT_EACH = 0  # values that `precompute` leaves for each point
RUN = 2**30  # points that it takes at once; a multiple of GROUP
KEPT_VALUES = 1  # more than KEPT_EACH * RUN
KEEPS_LOSS = False  # whether the loss has loops of its own, and the last KEPT_BY_LOSS kept values
PLAIN = True  # the loss is the squared one
loss_row, loss_logarithm, loss_costs = squared_row, no_logarithm, squared_costs
prepare: Any = None  # (params, constants, invariants)
precompute: Any = None  # (points, first, last, invariants, kept)
model: Any = None  # (features, invariants, its kept values, gradient) -> value


@inline
def read_point(points: Reals, i: int, features: Reals) -> tuple[Real, Real]:
    """Fill `features`; return y and the root of its weight, which is zero for a missing point."""
    start = i * (FEATURES + 2)
    for f in range(FEATURES):
        features[f] = points[start + 2 + f]
    return points[start], points[start + 1]


@inline
def _add_costs(
    y: Real, value: Real, root_weight: Real, settings: Reals, memo: Real, logarithm: Real, sums: Reals
) -> None:
    used, residual = root_weight > 0.0, (y - value) * root_weight
    cost, scatter = loss_costs(y, value, root_weight, settings, memo, logarithm)
    sums[COST] += where(used, cost, 0.0)
    sums[SCATTER] += where(used, scatter, 0.0)
    sums[RSS] += where(used, residual * residual, 0.0)


@inline
def _make_ready(points: Reals, first: int, last: int, ready: Ready) -> None:
    """Work out what is kept for a run of points."""
    (invariants, kept, settings), features, unused = ready, local.array(FEATURES, real), local.array(ROW, real)
    precompute(points, first, last, invariants, kept)
    if KEEPS_LOSS:
        for i in range(first, last):
            (y, root_weight), own = read_point(points, i, features), tail(kept, (i - first) * KEPT_EACH)
            value = model(features, invariants, own, unused)
            own[KEPT_EACH - 4], own[KEPT_EACH - 3], own[KEPT_EACH - 2] = loss_row(y, value, root_weight, settings)
        for i in range(last - first):
            kept[i * KEPT_EACH + KEPT_EACH - 1] = loss_logarithm(kept[i * KEPT_EACH + KEPT_EACH - 2])


@inline
def _scaled_row(points: Reals, i: int, first: int, ready: Ready, even: bool, row: Reals, sums: Reals) -> None:
    """Fill point i's row of [J r], and add to the sums before MATRIX. If `even`, every point has the weight 1."""
    (invariants, kept, settings), features = ready, local.array(FEATURES, real)
    (y, root_weight), own = read_point(points, i, features), tail(kept, (i - first) * KEPT_EACH)
    value = model(features, invariants, own, row)
    root_weight = real(1.0) if even else root_weight  # which lets the compiler drop the masks
    if even and PLAIN:
        row[K], sums[SIZE] = y - value, fma(value, value, sums[SIZE])
        return
    if KEEPS_LOSS:
        factor, residual, memo, logarithm = (
            own[KEPT_EACH - 4],
            own[KEPT_EACH - 3],
            own[KEPT_EACH - 2],
            own[KEPT_EACH - 1],
        )
    else:
        factor, residual, memo = loss_row(y, value, root_weight, settings)
        logarithm = loss_logarithm(memo)
    if not PLAIN:
        _add_costs(y, value, root_weight, settings, memo, logarithm, sums)
    used = root_weight > 0.0
    for j in range(K):
        row[j] = where(used, row[j] * factor, 0.0)
    size = where(used, value * factor, 0.0)
    row[K], sums[SIZE] = where(used, residual, 0.0), fma(size, size, sums[SIZE])


@inline
def _add_products(row: Reals, sums: Reals) -> None:
    for j in range(ROW):
        for m in range(ROW):  # constant bounds let the compiler unroll and keep the sums in registers
            if m <= j:
                sums[MATRIX + at(m, j)] = fma(row[m], row[j], sums[MATRIX + at(m, j)])


@inline
def _add_in_registers(points: Reals, first: int, last: int, ready: Ready, even: bool, sums: Reals) -> None:
    for i in range(first, last):
        row = local.array(ROW, real)
        _scaled_row(points, i, first, ready, even, row, sums)
        _add_products(row, sums)


@inline
def _add_in_memory(points: Reals, first: int, last: int, ready: Ready, sums: Reals, matrix: Reals) -> None:
    """Too many sums for the registers: each is loaded and stored once for a group of rows."""
    rows, factors = local.array(GROUP_VALUES, real), local.array(GROUP, real)
    for start in range(first, last, GROUP):
        held = min(GROUP, last - start)
        for g in range(held):
            _scaled_row(points, start + g, first, ready, False, tail(rows, g * ROW), sums)
        fill(tail(rows, held * ROW), (GROUP - held) * ROW, real(0.0))
        for j in range(ROW):
            column = tail(matrix, at(0, j))
            for g in range(GROUP):
                factors[g] = rows[g * ROW + j]
            for m in range(j + 1):
                entry = column[m]
                for g in range(GROUP):
                    entry = fma(rows[g * ROW + m], factors[g], entry)
                column[m] = entry


@inline
def _prepare(params: Reals, constants: Reals, loss_settings: Reals, invariants: Reals, settings: Reals) -> None:
    """The copy of the settings can stay in registers."""
    prepare(params, constants, invariants)
    copy(loss_settings, settings, LOSS_SETTINGS)


@inline
def sum_products(
    points: Reals, count: int, even: bool, params: Reals, constants: Reals, loss_settings: Reals, out: Reals
) -> None:
    """Write a linearisation with the cross products of [J r]. `even` promises weights of 1, and changes no bit."""
    invariants, settings = local.array(INVARIANTS, real), local.array(LOSS_SETTINGS, real)
    sums, kept = local.array(SUMS_IN_REGISTERS, real), local.array(KEPT_VALUES, real)
    _prepare(params, constants, loss_settings, invariants, settings)
    fill(sums, SUMS_IN_REGISTERS, real(0.0))
    if K > MOST_IN_REGISTERS:
        fill(tail(out, MATRIX), at(0, ROW), real(0.0))
    for first in range(0, count, RUN):
        last, ready = min(first + RUN, count), (invariants, kept, settings)
        _make_ready(points, first, last, ready)
        if K > MOST_IN_REGISTERS:
            _add_in_memory(points, first, last, ready, sums, tail(out, MATRIX))
        elif even:
            _add_in_registers(points, first, last, ready, True, sums)
        else:
            _add_in_registers(points, first, last, ready, False, sums)
    copy(sums, out, SUMS_IN_REGISTERS)
    if PLAIN:
        out[COST] = out[SCATTER] = out[RSS] = out[MATRIX + at(K, K)]


@inline
def fill_block(
    points: Reals, first: int, last: int, params: Reals, constants: Reals, loss_settings: Reals, block: Reals
) -> None:
    """Write the rows of [J r] for points [first, last), as `qr.absorb` takes them."""
    invariants, settings = local.array(INVARIANTS, real), local.array(LOSS_SETTINGS, real)
    row, unused, kept = local.array(ROW, real), local.array(MATRIX, real), local.array(KEPT_VALUES, real)
    _prepare(params, constants, loss_settings, invariants, settings)
    fill(unused, MATRIX, real(0.0))
    for start in range(first, last, RUN):
        _make_ready(points, start, min(start + RUN, last), (invariants, kept, settings))
        for i in range(start, min(start + RUN, last)):
            _scaled_row(points, i, start, (invariants, kept, settings), False, row, unused)
            for j in range(ROW):
                block[j * COLUMN + i - first] = row[j]


declare_slots(globals(), "K ROW GROUP_VALUES SUMS_IN_REGISTERS FEATURES INVARIANTS KEPT_EACH RUN KEPT_VALUES")
declare_slots(globals(), "KEEPS_LOSS PLAIN loss_row loss_logarithm loss_costs prepare precompute model read_point")
