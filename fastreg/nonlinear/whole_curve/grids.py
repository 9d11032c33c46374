"""Interpolation on a grid of several variables, as a product of B-splines."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from .array import as_traced, graph_of, is_symbolic, plain
from .filters import PADDINGS, reject_output
from .functions import take
from .handlers import handles
from .tables import Knots

_MARGIN = 12  # which ndimage adds before it filters, in the modes that have no exact boundary


def _weights(x: Any, knots: np.ndarray, degree: int) -> tuple[Any, list[Any]]:
    """The number of the first B-spline that is not zero at x, and the values of those, by de Boor's recurrence."""
    graph = graph_of(x)
    first = Knots(graph, knots[degree : len(knots) - degree]).interval(x)
    table = Knots(graph, knots)
    before = [x - table.at(first + (degree - j)) for j in range(degree)]
    after = [table.at(first + (degree + 1 + j)) - x for j in range(degree)]
    values: list[Any] = [1.0]
    for order in range(degree):
        spans = [table.span(first + (degree - order + j), order + 1) for j in range(order + 1)]
        shares = [value / span for value, span in zip(values, spans, strict=True)]
        falling = [share * after[j] for j, share in enumerate(shares)]
        rising = [share * before[order - j] for j, share in enumerate(shares)]
        values = [a + b for a, b in zip([*falling, 0], [0, *rising], strict=True)]
    return first, values


def _tensor_spline(xs: Sequence[Any], knots: Sequence[np.ndarray], degrees: Sequence[int], table: np.ndarray) -> Any:
    if table.ndim != len(xs):
        raise Untraceable("it interpolates several values at each point of a grid")
    graph, strides = graph_of(xs), np.cumprod([1, *table.shape[:0:-1]])[::-1].tolist()
    firsts, weights = zip(*map(_weights, (as_traced(graph, x) for x in xs), knots, degrees, strict=True), strict=True)
    corner, flat = sum(first * stride for first, stride in zip(firsts, strides, strict=True)), table.ravel()

    def total(axis: int, offset: int) -> Any:
        if axis == len(xs):
            return take(flat, corner + offset)
        return sum(weight * total(axis + 1, offset + j * strides[axis]) for j, weight in enumerate(weights[axis]))

    return total(0, 0)


@handles("interpolate", "RectBivariateSpline SmoothBivariateSpline LSQBivariateSpline")
def _call_bivariate(spline: Any, x: Any, y: Any, *, grid: bool = True) -> Any:
    (*knots, coefficients), degrees = spline.tck, spline.degrees
    x, y = (as_traced(graph_of(x, y), values) for values in (x, y))
    xs = (np.ravel(x)[:, None], np.ravel(y)) if grid else (x, y)
    inside = [np.clip(values, own[0], own[-1]) for values, own in zip(xs, knots, strict=True)]
    return _tensor_spline(inside, knots, degrees, coefficients.reshape(len(knots[0]) - degrees[0] - 1, -1))


handles("interpolate", "ev")(lambda spline, xi, yi: _call_bivariate(spline, xi, yi, grid=False))


def _coordinates(xi: Any) -> list[Any]:
    return list(xi) if type(xi) is tuple else list(np.moveaxis(np.atleast_2d(as_traced(graph_of(xi), xi)), -1, 0))


@handles("interpolate", "NdBSpline")
def _call_tensor(spline: Any, xi: Any) -> Any:
    xs = _coordinates(xi)
    values = _tensor_spline(xs, spline.t, spline.k, spline.c)
    for x, knots, degree in zip(xs, spline.t, spline.k, strict=True) if not spline.extrapolate else ():
        values = np.where((x < knots[degree]) | (x > knots[-degree - 1]), np.nan, values)
    return values


@handles("interpolate", "RegularGridInterpolator")
def _call_regular(table: Any, xi: Any) -> Any:
    xs, axes = _coordinates(xi), table.grid
    if table.method == "linear":
        values = _tensor_spline(
            xs, [np.pad(axis, 1, "edge") for axis in axes], [1] * len(axes), np.asarray(table.values)
        )
    elif hasattr(table, "_spline"):  # which SciPy does not publish
        values = _call_tensor(table._spline, tuple(xs))
    else:
        raise Untraceable(f"it interpolates on a grid by the method {table.method!r}")
    graph_of(xs).may_raise |= table.bounds_error
    for x, axis in zip(xs, axes, strict=True) if table.bounds_error or table.fill_value is not None else ():
        values = np.where((x < axis[0]) | (x > axis[-1]), np.nan if table.bounds_error else table.fill_value, values)
    return values


@handles("interpolate", "interpn")
def _interpn(points: Any, values: Any, xi: Any, *settings: Any, **options: Any) -> Any:
    from scipy.interpolate import RegularGridInterpolator

    return _call_regular(RegularGridInterpolator(plain(points), plain(values), *settings, **options), xi)


def _folded(x: Any, length: int, mode: str) -> Any:
    """A coordinate beyond the grid, as ndimage brings it back."""
    if mode in ("grid-wrap", "wrap"):
        return x % (length - (mode == "wrap"))
    if mode in ("mirror", "reflect", "grid-mirror"):
        edge = 0.5 * (mode != "mirror")
        half = length - 1 + 2 * edge
        return half - abs((x + edge) % (2 * half) - half) - edge
    return np.clip(x, 0, length - 1)


@handles("ndimage", "map_coordinates")
def _map_coordinates(
    input: Any, coordinates: Any, output: None = None, order: int = 3, mode: str = "constant", cval: float = 0.0,
    prefilter: bool = True,
) -> Any:  # fmt: skip
    from scipy.ndimage import spline_filter

    reject_output(output)
    if is_symbolic(input) or not order:
        raise Untraceable("it resamples an image that differs by fit or depends on the parameters, or with order 0")
    table, xs, filters = np.asarray(plain(input), float), list(coordinates), prefilter and order > 1
    if mode in ("nearest", "grid-constant"):
        fill: Any = {"constant_values": cval} if mode == "grid-constant" else {}
        table, xs = np.pad(table, _MARGIN, PADDINGS[mode], **fill), [x + _MARGIN for x in xs]  # type: ignore[call-overload]
    table = spline_filter(table, order, mode=mode) if filters else table
    inside = [_folded(x, length, mode) for x, length in zip(xs, table.shape, strict=True)]
    padded = np.pad(table, order, "reflect" if mode in ("constant", "grid-constant", "wrap") else PADDINGS[mode])  # type: ignore[call-overload]
    knots = [np.arange(length + order + 1) - order - (order + 1) / 2 for length in padded.shape]
    values = _tensor_spline(inside, knots, [order] * len(xs), padded)
    for x, length in zip(xs, table.shape, strict=True) if mode == "constant" else ():
        values = np.where((x < 0) | (x > length - 1), cval, values)
    return values


@handles("ndimage", "shift")
def _shift(input: Any, shift: Any, *settings: Any, **options: Any) -> Any:
    shifts = shift if np.ndim(shift) else [shift] * np.ndim(input)
    coordinates = [place - own for place, own in zip(np.indices(np.shape(input)), shifts, strict=True)]
    return _map_coordinates(input, coordinates, *settings, **options)
