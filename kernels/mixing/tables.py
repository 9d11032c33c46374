"""Tables that each lane reads at a position of its own."""

from ..arithmetic import larger, smaller
from ..compiler import inline
from ..primitives import Real, Reals, integer, real, where
from ..simd.memory import load_each


@inline
def take(table: Reals, length: int, position: Real) -> Real:
    """The entry at a whole `position`, or the nearest one. NaN reads the first."""
    return load_each(table, smaller(larger(position, real(0.0)), real(length - 1)))


@inline
def clamp(position: float, length: int) -> int:
    """The same for a position that the lanes share."""
    return integer(min(position, length - 1.0) if position > 0.0 else 0.0)


@inline
def search(knots: Reals, length: int, x: Real) -> Real:
    """The position of the last of the ascending `knots` that is at most x, or else 0. It bisects."""
    position, span = real(0.0), length
    while span > 1:
        half = span >> 1
        position = where(load_each(knots, position + half) <= x, position + half, position)
        span -= half
    return position
