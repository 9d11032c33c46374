"""Updates to the triangle R of a QR factorisation.

A triangle is packed by columns, so a leading part of it is a triangle too. Its diagonal is never negative.
A block holds up to BLOCK_ROWS new rows, by columns, COLUMN values apart.
"""

from .arithmetic import reciprocal, sum_of_squares
from .compiler import inline
from .primitives import Real, Reals, local, per_row, real, sqrt, tail, total, where
from .slots import declare_slots

BLOCK_ROWS = 32
COLUMN = 33  # odd, so that columns do not compete for the same cache sets
PANEL = 4  # reflectors applied together to the later columns
_PANEL_SIZE = 3 * PANEL + PANEL * PANEL  # its reflectors, then their products with each other
_PANELS = 8
_PANELS_SIZE = _PANELS * _PANEL_SIZE
_CACHED_COLUMNS, _TILE = 200, 64


@inline
def at(row: int, column: int) -> int:
    return ((column * (column + 1)) >> 1) + row


@inline
def triangle_size(columns: int) -> int:
    return at(0, columns)


def absorb(triangle: Reals, block: Reals, rows: int, columns: int) -> None:
    """Make `triangle` that of itself stacked on `block`, by Householder reflections. Overwrites the block.

    A wide block outgrows the cache, so several panels are made first, and then applied to a few columns at a time.
    """
    rows = pad(block, rows, columns)
    panels = local.array(_PANELS_SIZE, real)
    first = columns & 1  # leaves the later columns in pairs
    _reflect_columns(triangle, block, rows, 0, first, columns, panels)
    while columns - first > 2 * PANEL:
        count = min((columns - first - PANEL - 1) // PANEL, _PANELS)
        near = first + count * PANEL if columns - first > _CACHED_COLUMNS else columns
        start, end = first, near
        while start < columns:
            for i in range(count):
                own, panel = first + i * PANEL, tail(panels, i * _PANEL_SIZE)
                if start == first:
                    _make_panel(triangle, block, rows, own, panel)
                _apply_panel(triangle, block, rows, own, max(start, own + PANEL), end, panel)
            start, end = end, min(end + _TILE, columns)
        first += count * PANEL
    _reflect_columns(triangle, block, rows, first, columns, columns, panels)


def absorb_narrow(triangle: Reals, block: Reals, rows: int, columns: int) -> None:
    """`absorb` without the panels that pay off from about ten columns; it compiles faster."""
    _reflect_columns(triangle, block, pad(block, rows, columns), 0, columns, columns, local.array(12, real))


def merge(triangle: Reals, other: Reals, block: Reals, columns: int) -> None:
    """Make `triangle` that of the rows behind both. Each lane must hold a whole problem. Overwrites the block."""
    for first in range(0, columns, BLOCK_ROWS):
        rows = min(BLOCK_ROWS, columns - first)
        for j in range(columns):
            for i in range(rows):
                block[j * COLUMN + i] = other[at(first + i, j)] if first + i <= j else real(0.0)
        absorb(triangle, block, rows, columns)


@inline
def pad(block: Reals, rows: int, columns: int) -> int:
    """Add zero rows up to a multiple of four."""
    padded = (rows + 3) & ~3
    for i in range(rows, padded):
        for j in range(columns):
            block[j * COLUMN + i] = per_row(0.0)
    return padded


@inline
def pad_whole_block(block: Reals, rows: int, columns: int) -> int:
    """For a target whose blocks are so short that a constant count of rows is worth more than the spare ones cost."""
    for i in range(BLOCK_ROWS):
        for j in range(columns):
            block[j * COLUMN + i] = block[j * COLUMN + i] if i < rows else per_row(0.0)
    return BLOCK_ROWS


@inline
def _dot(a: Reals, b: Reals, rows: int) -> Real:
    s0 = s1 = s2 = s3 = per_row(0.0)
    for i in range(0, rows, 4):
        s0 += a[i] * b[i]
        s1 += a[i + 1] * b[i + 1]
        s2 += a[i + 2] * b[i + 2]
        s3 += a[i + 3] * b[i + 3]
    return total((s0 + s1) + (s2 + s3))


@inline
def _make_reflector(diagonal: Real, added: Real, reflector: Reals) -> Real:
    """For a column that has the sum of squares `added` below its diagonal. Returns the new diagonal."""
    norm = sqrt(diagonal * diagonal + added)
    one_over = reciprocal(norm)
    reflector[0] = where(added == 0.0, 1.0, diagonal * one_over)
    reflector[1] = one_over
    reflector[2] = reciprocal(diagonal + norm)
    return norm


@inline
def _reflect_entry(triangle: Reals, position: int, dot: Real, reflector: Reals) -> Real:
    """Reflect one entry of the pivot's row; return the multiple of the pivot column that leaves its block column."""
    old = triangle[position]
    new = reflector[0] * old + reflector[1] * dot
    triangle[position] = new
    return (old + new) * reflector[2]


def _reflect_columns(
    triangle: Reals, block: Reals, rows: int, first: int, last: int, columns: int, reflectors: Reals
) -> None:
    """Eliminate block columns [first, last), updating those before `columns`. Keeps the last PANEL reflectors."""
    for j in range(first, last):
        pivot, reflector = tail(block, j * COLUMN), tail(reflectors, 3 * ((j - first) % PANEL))
        triangle[at(j, j)] = _make_reflector(triangle[at(j, j)], _dot(pivot, pivot, rows), reflector)
        for c in range(j + 1, columns):
            column = tail(block, c * COLUMN)
            multiple = _reflect_entry(triangle, at(j, c), _dot(pivot, column, rows), reflector)
            for i in range(0, rows, 4):
                for step in range(4):
                    column[i + step] -= multiple * pivot[i + step]


@inline
def _make_panel(triangle: Reals, block: Reals, rows: int, first: int, reflectors: Reals) -> None:
    _reflect_columns(triangle, block, rows, first, first + PANEL, first + PANEL, reflectors)
    panel, overlap = tail(block, first * COLUMN), tail(reflectors, 3 * PANEL)
    for a in range(1, PANEL):
        for b in range(a):
            overlap[a * PANEL + b] = _dot(tail(panel, a * COLUMN), tail(panel, b * COLUMN), rows)


def _apply_panel(triangle: Reals, block: Reals, rows: int, first: int, start: int, end: int, reflectors: Reals) -> None:
    """Apply PANEL reflectors to columns [start, end), two at a time, so that each load serves several products."""
    panel, overlap = tail(block, first * COLUMN), tail(reflectors, 3 * PANEL)
    multiples, dots = local.array(8, real), local.array(8, per_row)
    for c in range(start, end, 2):
        pair = tail(block, c * COLUMN)
        for m in range(2 * PANEL):
            dots[m] = per_row(0.0)
        for i in range(rows):
            for m in range(2 * PANEL):
                dots[m] += panel[(m >> 1) * COLUMN + i] * pair[(m & 1) * COLUMN + i]
        for m in range(2 * PANEL):
            a, dot = m >> 1, total(dots[m])
            for b in range(PANEL):  # constant bounds let the compiler unroll
                if b < a:
                    dot -= overlap[a * PANEL + b] * multiples[2 * b + (m & 1)]
            multiples[m] = _reflect_entry(triangle, at(first + a, c + (m & 1)), dot, tail(reflectors, 3 * a))
        for i in range(rows):
            left, right = pair[i], pair[COLUMN + i]
            for a in range(PANEL):
                left -= multiples[2 * a] * panel[a * COLUMN + i]
                right -= multiples[2 * a + 1] * panel[a * COLUMN + i]
            pair[i], pair[COLUMN + i] = left, right


def absorb_triangle(triangle: Reals, other: Reals, k: int) -> None:
    """Absorb the first k rows of `other`, which is overwritten. Of k + 1 columns, the last diagonal is left as it is.

    It takes k square roots one after another, where rotations would take k² / 2. A zero triangle changes no bit.
    """
    reflector = local.array(3, real)
    for j in range(k):
        pivot, diagonal = tail(other, at(0, j)), triangle[at(j, j)]
        added = sum_of_squares(pivot, j + 1)
        triangle[at(j, j)] = where(added == 0.0, diagonal, _make_reflector(diagonal, added, reflector))
        for c in range(j + 1, k + 1):
            column, dot = tail(other, at(0, c)), real(0.0)
            for i in range(j + 1):
                dot += pivot[i] * column[i]
            multiple = _reflect_entry(triangle, at(j, c), dot, reflector)
            for i in range(j + 1):
                column[i] -= multiple * pivot[i]


def rotate_in(triangle: Reals, row: Reals, first: int, columns: int) -> None:
    """Absorb one row that is zero before `first`, by Givens rotations. A zero row changes no bit."""
    for j in range(first, columns):
        diagonal, entry = triangle[at(j, j)], row[j]
        norm = sqrt(diagonal * diagonal + entry * entry)
        one_over = reciprocal(norm)
        idle = (entry == 0.0) | (norm == 0.0)
        cosine, sine = where(idle, 1.0, diagonal * one_over), entry * one_over
        triangle[at(j, j)] = where(idle, diagonal, norm)
        for c in range(j + 1, columns):
            old = triangle[at(j, c)]
            triangle[at(j, c)] = cosine * old + sine * row[c]
            row[c] = cosine * row[c] - sine * old


declare_slots(globals(), "BLOCK_ROWS COLUMN absorb pad")
