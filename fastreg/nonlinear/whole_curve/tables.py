"""Interpolation in one variable: a table of polynomials, read at positions that may depend on the parameters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from .array import as_node, as_traced, data_of, elementwise, from_data, graph_of, is_symbolic, plain
from .filters import even_steps, without_rounding
from .functions import get_sort_order, numpy, require_ascending, search_sorted, take
from .handlers import handles
from .sums import times_matrix


class Knots:
    """Ascending positions. Even ones are found by arithmetic, and others by bisection."""

    def __init__(self, graph: Any, values: Any, operation: str = "a spline") -> None:
        self.values = as_traced(graph, values)
        require_ascending(self.values, operation)
        data = data_of(self.values)
        step = None if data is None else even_steps(data)
        self._step = None if step is None or not (step > 0).all() else from_data(graph, step[:, 0])

    def interval(self, x: Any) -> Any:
        """The number of the one that holds x, or is nearest."""
        if self._step is None:
            graph = self.values.graph
            found = elementwise(partial(graph.apply, "search", as_node(self.values)), as_traced(graph, x))
        else:
            found = np.floor((x - self.values[0]) * (1 / self._step))
        return np.clip(found, 0, len(self.values) - 2)

    def at(self, number: Any) -> Any:
        return take(self.values, number) if self._step is None else self.values[0] + number * self._step

    def span(self, number: Any, steps: int = 1) -> Any:
        """The distance from a knot to a later one."""
        return take(self.values[steps:] - self.values[:-steps], number) if self._step is None else steps * self._step


def _linear(x: Any, xp: Any, fp: Any) -> Any:
    """Beyond the ends it goes on straight."""
    if np.ndim(fp) != 1:
        raise Untraceable("it interpolates several curves at once")
    knots = Knots(graph_of(x, xp, fp), xp, "interp")
    fp, number = as_traced(knots.values.graph, fp), knots.interval(x)
    low, width = take(fp, number), knots.span(number)
    return low + (take(fp, number + 1) - low) * np.where(width > 0, (x - knots.at(number)) / width, 1.0)


@numpy("interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    graph = graph_of(x, xp, fp, left, right, period)
    x, xp, fp = (as_traced(graph, values) for values in (x, xp, fp))
    if period is not None:
        period = abs(period)
        order = np.argsort(plain(xp % period))
        xp, fp = (xp % period)[order], fp[order]
        x, xp = x % period, np.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return _linear(x, xp, np.concatenate([fp[-1:], fp, fp[:1]]))
    beyond = np.where(x < xp[0], fp[0] if left is None else left, fp[-1] if right is None else right)
    return np.where((x < xp[0]) | (x > xp[-1]), beyond, _linear(x, xp, fp))


def _piecewise(x: Any, breaks: np.ndarray, coefficients: Sequence[Any], extrapolate: Any) -> Any:
    """As SciPy's PPoly: `coefficients` has a table for each power, the highest first."""
    knots = Knots(graph_of(x, coefficients), breaks)
    x = as_traced(knots.values.graph, x)
    if extrapolate == "periodic":
        x = breaks[0] + (x - breaks[0]) % (breaks[-1] - breaks[0])
    number = knots.interval(x)
    offset, value = x - knots.at(number), 0.0
    for table in coefficients:
        value = value * offset + take(as_traced(x.graph, table), number)
    return value if extrapolate else np.where((x < breaks[0]) | (x > breaks[-1]), np.nan, value)


@handles("interpolate", "PPoly CubicSpline PchipInterpolator Akima1DInterpolator CubicHermiteSpline")
def _call_piecewise(spline: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    tables = spline.derivative(nu).c if nu else spline.c
    if tables.ndim == 2:
        return _piecewise(x, spline.x, list(tables), extrapolate)
    columns = [_piecewise(x, spline.x, list(own), extrapolate) for own in np.moveaxis(tables, 2, 0)]
    return np.stack(columns, axis=0 if spline.axis else -1)


def _polynomials_of(spline: Any) -> tuple[np.ndarray, np.ndarray]:
    """The breaks and the coefficients of a BSpline."""
    breaks = np.unique(spline.t[spline.k : len(spline.t) - spline.k])
    factorials = np.cumprod(np.r_[1, 1 : spline.k + 1])
    return breaks, np.array([spline(breaks[:-1], nu) / factorials[nu] for nu in range(spline.k, -1, -1)])


@handles("interpolate", "BSpline")
def _call_basis(spline: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    from scipy.interpolate import PPoly

    breaks, tables = _polynomials_of(spline)
    return _call_piecewise(PPoly(tables, breaks, spline.extrapolate), x, nu, extrapolate)


@handles("interpolate", "BPoly")
def _call_bernstein(spline: Any, *arguments: Any, **options: Any) -> Any:
    from scipy.interpolate import PPoly

    return _call_piecewise(PPoly.from_bernstein_basis(spline), *arguments, **options)


@handles("interpolate", "splev")
def _evaluate_fitpack(x: Any, tck: Any, der: int = 0, ext: Any = 0) -> Any:
    from scipy.interpolate import BSpline

    spline = tck if isinstance(tck, BSpline) else BSpline(*plain(tuple(tck)))
    low, high = spline.t[spline.k], spline.t[-spline.k - 1]
    value = _call_basis(spline, np.clip(x, low, high) if ext in (3, "const") else x, der, True)
    if ext in (0, 3, "extrapolate", "const"):
        return value
    x.graph.may_raise |= ext in (2, "raise")
    return np.where((x < low) | (x > high), 0.0 if ext in (1, "zeros") else np.nan, value)


@handles("interpolate", "UnivariateSpline InterpolatedUnivariateSpline LSQUnivariateSpline")
def _call_univariate(spline: Any, x: Any, nu: int = 0, ext: Any = None) -> Any:
    knots, coefficients = spline.get_knots(), spline.get_coeffs()
    degree = len(coefficients) - len(knots) + 1
    tck = np.pad(knots, degree, "edge"), coefficients, degree
    return _evaluate_fitpack(x, tck, nu, spline.ext if ext is None else ext)


def _within(x: Any, knots: Any, values: Any, bounds_error: Any, fill_value: Any) -> Any:
    """As `interp1d` treats an x beyond its ends."""
    if isinstance(fill_value, str):
        return values
    graph_of(values).may_raise |= bounds_error is not False
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value, fill_value)
    below, above = (np.nan, np.nan) if bounds_error is not False else fills
    return np.where(x < knots[0], below, np.where(x > knots[-1], above, values))


def _call_interp1d(table: Any, x: Any) -> Any:
    kind = table._kind  # which SciPy does not publish
    if table.y.ndim != 1:
        raise Untraceable("it interpolates several curves at once")
    if kind in ("spline", "cubic"):
        values = _call_basis(table._spline, x, 0, True)[..., 0]
    elif kind == "linear":
        values = _linear(x, table.x, table.y)
    elif kind in ("previous", "next"):
        values = take(
            table.y, search_sorted(table.x, x, "right") - 1 if kind == "previous" else search_sorted(table.x, x)
        )
    else:
        values = take(
            table.y, search_sorted((table.x[1:] + table.x[:-1]) / 2, x, "left" if kind == "nearest" else "right")
        )
    return _within(x, table.x, values, table.bounds_error, table.fill_value)


def _spline_through(breaks: np.ndarray, units: np.ndarray, y: Any, extrapolate: Any) -> Callable[[Any], Any]:
    """`units` (powers, intervals, points) has the coefficients for each point of y alone."""
    if np.ndim(y) != 1:
        raise Untraceable("it builds a spline through several curves at once")
    tables = [times_matrix(without_rounding(matrix), as_traced(graph_of(y), y)) for matrix in units]
    return lambda x: _piecewise(x, breaks, tables, extrapolate)


def _fixed(knots: Any) -> np.ndarray:
    if is_symbolic(knots):
        raise Untraceable("it builds a spline on knots that depend on the parameters, or differ by fit")
    return np.asarray(plain(knots))


def _build_cubic(x: Any, y: Any, axis: int = 0, bc_type: str = "not-a-knot", extrapolate: Any = None) -> Any:
    from scipy.interpolate import CubicSpline

    if not isinstance(bc_type, str) or bc_type == "periodic":
        raise Untraceable("it builds a spline with given ends through values that depend on the parameters")
    units = CubicSpline(_fixed(x), np.eye(len(x)), 0, bc_type, extrapolate)
    return _spline_through(units.x, units.c, y, units.extrapolate)


def _build_basis(x: Any, y: Any, k: int = 3) -> Any:
    from scipy.interpolate import make_interp_spline

    return _spline_through(*_polynomials_of(make_interp_spline(_fixed(x), np.eye(len(x)), k)), y, True)


def _build_interp1d(
    x: Any, y: Any, kind: Any = "linear", *, axis: int = -1, copy: bool = True, bounds_error: Any = None,
    fill_value: Any = np.nan, assume_sorted: bool = False,
) -> Any:  # fmt: skip
    graph = graph_of(x, y)
    x, y = (as_traced(graph, values).copy() for values in (x, y))
    if not assume_sorted and (order := get_sort_order(x)) is not None:
        x, y = x[order], y[order]
    degree = {"linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3}.get(kind, kind)
    inside = (lambda new: _linear(new, x, y)) if degree == 1 else _build_basis(x, y, degree)
    return lambda new: _within(new, x, inside(new), bounds_error, fill_value)


handles("interpolate", "interp1d")(_call_interp1d)
handles("new interpolate", "interp1d")(_build_interp1d)
handles("new interpolate", "CubicSpline")(_build_cubic)
handles("interpolate", "make_interp_spline")(_build_basis)
handles("new interpolate", "InterpolatedUnivariateSpline")(lambda x, y, *, k=3: _build_basis(x, y, k))
