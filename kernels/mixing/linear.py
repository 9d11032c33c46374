"""Linear maps of a curve's values. Each serves their derivatives as well."""

from ..arithmetic import fill
from ..primitives import Reals, fma, integer, local, real

_OUTPUTS_AT_ONCE = 8
ENTRIES_AT_ONCE = 4


def convolve(a: Reals, a_length: int, b: Reals, b_length: int, first: int, count: int, out: Reals) -> None:
    """out[i] = the sum of a[j] b[first + i - j]. A window of b slides through registers, for several i at once."""
    sums, window = local.array(_OUTPUTS_AT_ONCE, real), local.array(_OUTPUTS_AT_ONCE, real)
    for done in range(0, count, _OUTPUTS_AT_ONCE):
        start = first + done
        low, high = max(start - b_length + 1, 0), min(start + _OUTPUTS_AT_ONCE, a_length)
        fill(sums, _OUTPUTS_AT_ONCE, real(0.0))
        for m in range(_OUTPUTS_AT_ONCE):
            place = start - low + m + 1
            window[m] = real(b[place]) if 0 <= place < b_length else real(0.0)
        for j in range(low, high):
            for m in range(_OUTPUTS_AT_ONCE - 1, 0, -1):
                window[m] = window[m - 1]
            window[0] = real(b[start - j]) if j <= start else real(0.0)
            for m in range(_OUTPUTS_AT_ONCE):
                sums[m] = fma(real(a[j]), window[m], sums[m])
        for m in range(_OUTPUTS_AT_ONCE):
            if done + m < count:
                out[done + m] = sums[m]


def multiply_sparse(values: Reals, columns: Reals, entries: Reals, ends: Reals, rows: int, out: Reals) -> None:
    """out = a shared matrix times `values`. Each row's entries, a multiple of ENTRIES_AT_ONCE, stop at its end."""
    sums, start = local.array(ENTRIES_AT_ONCE, real), integer(0)
    for row in range(rows):
        fill(sums, ENTRIES_AT_ONCE, real(0.0))
        for first in range(start, integer(ends[row]), ENTRIES_AT_ONCE):
            for m in range(ENTRIES_AT_ONCE):
                sums[m] = fma(real(entries[first + m]), real(values[integer(columns[first + m])]), sums[m])
        out[row], start = (sums[0] + sums[1]) + (sums[2] + sums[3]), integer(ends[row])
