"""The upper tail of F, for many values with few distinct degrees of freedom.

With z² = df_resid log(1 + df_model F / df_resid), the log of the tail is -z² / 2 plus a smooth function of z. That is
given as a Chebyshev series in `mapped(z)`, so the relative accuracy is the same all the way out.
"""

import numpy as np

from ..arithmetic import smaller
from ..compiler import kernel, reads, writes
from ..primitives import Real, fma, local, real, sqrt, where
from ..simd.intrinsics import lane, lane_bits, lowest_bit
from ..simd.memory import address_of, load_run, store_run
from ..simd.targets import VECTOR_MATH, WIDTH
from .transfer import Array

exp, log1p = VECTOR_MATH["exp"], VECTOR_MATH["log1p"]
FARTHEST, _KNEE = 37.0, 5.0  # values of z: the last with a normal number for its tail, and where the map bends
_STRETCH = 2 * (FARTHEST + _KNEE) / FARTHEST
AT_ONCE = 4  # vectors
UNKNOWN = -1.0  # a tail that is left to the caller


def mapped(z: Real) -> Real:
    """From 0 to FARTHEST, onto -1 to 1."""
    return _STRETCH * z / (z + _KNEE) - 1.0


def unmapped(u: np.ndarray) -> np.ndarray:
    return _KNEE * (u + 1) / (_STRETCH - (u + 1))


@kernel(writes(2), reads(1), reads(2), reads(2))
def upper_tails(values: Array, kinds: Array, freedoms: Array, series: Array) -> None:
    """Replace each F by its tail. The rows of `values`, and `kinds`, are contiguous and of whole runs of vectors.

    A column's kind is its row in `freedoms` (df_model, df_resid, the z² where the tail ends) and in `series`.
    """
    squares, twice, own = local.array(AT_ONCE, real), local.array(AT_ONCE, real), local.array(AT_ONCE, real)
    last, before, step = local.array(AT_ONCE, real), local.array(AT_ONCE, real), 8 * WIDTH
    for row in range(len(values)):
        for first in range(0, values.shape[1], AT_ONCE * WIDTH):
            address, pending = address_of(values) + row * values.strides[0] + 8 * first, 0
            for v in range(AT_ONCE):
                own[v] = load_run(kinds, address_of(kinds) + 8 * first + v * step, real)
                pending |= lane_bits(own[v] >= 0.0) << v * WIDTH
            while pending:
                kind = int(lane(own[lowest_bit(pending) // WIDTH], lowest_bit(pending) % WIDTH))
                df, ratio = freedoms[kind, 1], freedoms[kind, 0] / freedoms[kind, 1]
                for v in range(AT_ONCE):
                    f = where(own[v] == kind, load_run(values, address + v * step, real), 0.0)
                    squares[v] = df * log1p(ratio * f)
                    twice[v] = 2.0 * mapped(smaller(sqrt(squares[v]), real(FARTHEST)))
                    last[v] = before[v] = real(0.0)
                for j in range(series.shape[1] - 1, 0, -1):  # Clenshaw's recurrence
                    for v in range(AT_ONCE):
                        last[v], before[v] = fma(twice[v], last[v], series[kind, j] - before[v]), last[v]
                for v in range(AT_ONCE):
                    smooth = fma(0.5 * twice[v], last[v], series[kind, 0] - before[v])
                    tail = exp(smaller(real(0.0), smooth - 0.5 * smaller(real(FARTHEST * FARTHEST), squares[v])))
                    tail = where(
                        squares[v] > FARTHEST * FARTHEST, where(squares[v] > freedoms[kind, 2], 0.0, UNKNOWN), tail
                    )
                    kept = load_run(values, address + v * step, real)
                    store_run(values, address + v * step, where(own[v] == kind, where(kept == 0.0, 1.0, tail), kept))
                    pending &= ~(lane_bits(own[v] == kind) << v * WIDTH)
