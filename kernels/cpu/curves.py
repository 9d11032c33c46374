"""Curves in lanes: how their points are read, and how the solver reaches a model.

The solver is compiled once for all models, and calls a model's `sweep` kernel through its address.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import types

from ..arithmetic import copy, fill
from ..compiler import Target, inline, jit_helper, kernel, reads, writes
from ..internals import ShortLoops
from ..marquardt.curve import SUMMARY, Curve, factor_products, root_of_weight, summarize, triangulate
from ..marquardt.state import Work, carve_work
from ..marquardt.sweep import fill_block, sum_products
from ..primitives import Real, Reals, any_lane, integer, local, real, tail
from ..qr import COLUMN, absorb_narrow, merge, triangle_size
from ..simd.intrinsics import lane, max_lanes, sum_lanes
from ..simd.memory import address_of, call_kernel, pointer_to
from ..simd.targets import WIDTH
from .transfer import Array, Integers, choose_run, fit_stride, locate, read_series

MOST_LANES = 16


class Access(NamedTuple):
    sweep: int  # the address of the model's kernel
    stride: int  # values for each point: y, the root of its weight, and the features
    is_spread: bool  # whether each WIDTH consecutive "fits" are the parts of one long curve
    stages: int  # the address of a whole-curve model's kernel, which makes the features; else 0
    plan: int  # and of what that kernel is told


class Request(NamedTuple):
    """For `sweep`. The first five are addresses."""

    points: int
    params: int
    constants: int
    loss_settings: int
    out: int
    first: int  # SUMS or EVEN_SUMS, or else the first point of a block of rows
    last: int


SUMS, EVEN_SUMS = -1, -2
_REQUEST = types.UniTuple(types.intp, len(Request._fields))


@kernel(_REQUEST)
def sweep(fields: tuple[int, ...]) -> None:
    """`sum_products` or `fill_block`, for the fields of a `Request`."""
    request = Request(*fields)
    points, params, out = (
        pointer_to(request.points, real),
        pointer_to(request.params, real),
        pointer_to(request.out, real),
    )
    constants, settings = pointer_to(request.constants, real), pointer_to(request.loss_settings, real)
    if request.first < 0:
        sum_products(points, request.last, request.first == EVEN_SUMS, params, constants, settings, out)
    else:
        fill_block(points, request.first, request.last, params, constants, settings, out)


@inline
def _run_stages(curve: Curve, params: Reals) -> None:
    if curve.access.stages:
        addresses = curve.access.plan, address_of(params), address_of(curve.constants), address_of(curve.points)
        call_kernel(curve.access.stages, addresses)


@inline
def _call_sweep(curve: Curve, first: int, last: int, params: Reals, loss_settings: Reals, out: Reals) -> None:
    inputs = (address_of(curve.points), address_of(params), address_of(curve.constants), address_of(loss_settings))
    call_kernel(curve.access.sweep, inputs + (address_of(out), integer(first), integer(last)))  # noqa: RUF005 (no * in Numba)


@inline
def _cross_products(curve: Curve, params: Reals, loss_settings: Reals, out: Reals, size: int) -> None:
    _call_sweep(curve, EVEN_SUMS if curve.is_even else SUMS, curve.n, params, loss_settings, out)
    if curve.access.is_spread:
        for m in range(size):
            out[m] = real(sum_lanes(out[m]))


@inline
def _join_sum(curve: Curve, value: Real) -> Real:
    return real(sum_lanes(value)) if curve.access.is_spread else value


@inline
def _join_max(curve: Curve, value: Real) -> Real:
    return real(max_lanes(value)) if curve.access.is_spread else value


def _join_triangles(curve: Curve, triangle: Reals, columns: int, work: Work) -> None:
    if not curve.access.is_spread:
        return
    parts = work.damped
    copy(triangle, parts, triangle_size(columns))
    fill(triangle, triangle_size(columns), real(0.0))
    for part in range(WIDTH):
        for i in range(triangle_size(columns)):
            work.reduced[i] = real(lane(parts[i], part))
        merge(triangle, work.reduced, work.block, columns)


@inline
def _read_response(curve: Curve, i: int) -> tuple[Real, Real]:
    return curve.points[i * curve.access.stride], curve.points[i * curve.access.stride + 1]


def solver_target(lanes: Target) -> Target:
    return lanes.extend(
        "solver",
        partial(jit_helper, pipeline=ShortLoops),
        absorb=absorb_narrow,
        prepare_curve=_run_stages,
        cross_products=_cross_products,
        jacobian_rows=_call_sweep,
        join_sum=_join_sum,
        join_max=_join_max,
        join_triangles=_join_triangles,
        read_response=_read_response,
    )


def read_points(features: Array, y: Array, weights: Array, fits: Integers, first_block: bool, points: Reals) -> bool:
    """`features` is (features, fits or 1, n); y and weights are (fits or 1, n), and no weights is an empty array.

    Returns whether every point has the weight 1.
    """
    n, stride, addresses = y.shape[1], len(features) + 2, local.array(MOST_LANES, np.intp)
    if first_block or features.shape[1] > 1:
        for f in range(len(features)):
            locate(addresses, address_of(features) + f * features.strides[0], fits, fit_stride(features, 1))
            read_series(features, addresses, n, features.strides[2], tail(points, 2 + f), stride)
    locate(addresses, address_of(y), fits, fit_stride(y, 0))
    read_series(y, addresses, n, y.strides[1], points, stride)
    weighted, is_uneven = weights.size > 0, real(0.0) > 0.0
    if weighted:
        locate(addresses, address_of(weights), fits, fit_stride(weights, 0))
        read_series(weights, addresses, n, weights.strides[1], tail(points, 1), stride)
    for i in range(0, n * stride, stride):
        points[i + 1] = root_of_weight(points[i], points[i + 1] if weighted else real(1.0), weighted)
        is_uneven |= points[i + 1] != 1.0
    return not any_lane(is_uneven)


@kernel(reads(3), reads(2), reads(2), types.boolean, types.intp, writes(1))
def read_stripe(features: Array, y: Array, weights: Array, counts: bool, address: int, out: Array) -> bool:
    """Put a stripe of a long curve, split into WIDTH parts, at `address`, and write its summary."""
    points, parts, summary = pointer_to(address, real), local.array(MOST_LANES, np.intp), local.array(SUMMARY, real)
    choose_run(parts, 0, WIDTH)
    is_even = read_points(features, y, weights, parts, True, points)
    curve = Curve(points, y.shape[1], points, is_even, Access(0, len(features) + 2, True, 0, 0))
    summarize(curve, weights.size > 0, counts, summary)
    for field in range(SUMMARY):
        out[field] = lane(summary[field], 0)
    return is_even


@kernel(_REQUEST, types.intp, types.intp, writes(1))
def triangulate_stripe(fields: tuple[int, ...], model: int, k: int, out: Array) -> None:
    """Write the triangle of a stripe that `read_stripe` has placed. The request's `out` is space for a `Work`."""
    request = Request(*fields)
    work, _ = carve_work(pointer_to(request.out, real), k, COLUMN)
    points, constants = pointer_to(request.points, real), pointer_to(request.constants, real)
    curve = Curve(points, request.last, constants, False, Access(model, 0, True, 0, 0))
    triangulate(
        curve, k, pointer_to(request.params, real), pointer_to(request.loss_settings, real), work.products, work
    )
    for i in range(len(out)):
        out[i] = lane(work.products[i], 0)


@kernel(reads(1), types.intp, writes(1), writes(1))
def factor_sums(products: Array, k: int, out: Array, space: Array) -> bool:
    """`factor_products` for one curve whose cross products were summed elsewhere."""
    work, _ = carve_work(pointer_to(address_of(space), real), k, COLUMN)
    for i in range(len(products)):
        work.products[i] = real(products[i])
    needs_qr = factor_products(work.products, k, work.candidate, work.row)
    for i in range(len(out)):
        out[i] = lane(work.candidate[i], 0)
    return any_lane(needs_qr)


@kernel(reads(2), types.intp, writes(1), writes(1))
def merge_stripes(triangles: Array, k: int, out: Array, space: Array) -> None:
    """Write the triangle of a curve, from the (stripes, entries) ones of its stripes."""
    work, _ = carve_work(pointer_to(address_of(space), real), k, COLUMN)
    fill(work.products, len(out), real(0.0))
    for triangle in triangles:
        for i in range(len(out)):
            work.reduced[i] = real(triangle[i])
        merge(work.products, work.reduced, work.block, k + 1)
    for i in range(len(out)):
        out[i] = lane(work.products[i], 0)
