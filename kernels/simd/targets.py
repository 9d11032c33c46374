"""The CPU's targets."""

from typing import Any

import numpy as np
from numba import types

from ..compiler import Target, inline
from ..primitives import Mask, Real
from ..slots import declare_slots
from . import intrinsics
from .elementary import FUNCTIONS, mended_log, power_by_log
from .faddeeva import faddeeva_parts
from .intrinsics import count_bits, lane, lane_bits, lowest_bit, sum_lanes
from .lanes import DOUBLES, SINGLES, Lanes, elementwise

WIDTH = DOUBLES.width  # lanes in a vector
FITS = WIDTH  # problems that those lanes hold
declare_slots(globals(), "WIDTH FITS")

VECTOR_MATH = {name: elementwise(emit, 2 if name == "power" else 1) for name, emit in FUNCTIONS.items()}
VECTOR_MATH["faddeeva"] = faddeeva_parts
VECTOR_MATH |= {"power_by_log": elementwise(power_by_log, 3), "mended_log": elementwise(mended_log, 2)}


@inline
def _any_lane(mask: Mask) -> bool:
    return bool(lane_bits(mask))


@inline
def _count_lanes(mask: Mask) -> int:
    return count_bits(lane_bits(mask))


@inline
def _first_lane_where(mask: Mask, value: Real) -> float:
    bits = lane_bits(mask)
    return lane(value, lowest_bit(bits)) if bits else 0.0


def _problem_per_lane(name: str, lanes: Lanes) -> Target:
    make = intrinsics.maker(lanes)
    names: dict[str, Any] = {
        "sqrt": VECTOR_MATH["sqrt"],
        "log": VECTOR_MATH["log"],
        "EPS": float(np.finfo(str(lanes.element)).eps),
        "TINY": float(np.finfo(str(lanes.element)).tiny),
        "WIDTH": lanes.width,
        "FITS": lanes.width,
        "real": make,
        "per_row": make,
        "where": intrinsics.selector(lanes),
        "any_lane": _any_lane,
        "count_lanes": _count_lanes,
        "total": make,
    }
    shared = ("local", "fma", "product_error", "rounded_product", "tail")
    return Target(name, names | {primitive: getattr(intrinsics, primitive) for primitive in shared})


LANES = _problem_per_lane("lanes", DOUBLES)
SINGLE_LANES = _problem_per_lane("single", SINGLES)

# One problem at a time, with its rows spread over the lanes.
POOLED = LANES.extend(
    "pooled", FITS=1, real=intrinsics.maker(types.float64), total=sum_lanes, first_where=_first_lane_where
)
