"""Sums, extremes, differences and products with a matrix."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...kernels.mixing.linear import ENTRIES_AT_ONCE
from ..tracing.symbols import Untraceable
from .array import (
    Traced,
    as_node,
    as_traced,
    by_parts,
    data_of,
    from_data,
    from_piece,
    graph_of,
    groups_of,
    length_of,
    plain,
    sources_of,
)
from .functions import numpy, require_full_precision
from .handlers import TAKE_MASKS, handles
from .pairs import each_part

_FEW = 8  # elements, which are combined one by one
_MOST_ENTRIES = 2**23  # of a matrix


def _method(names: str, *marks: set[str]) -> Callable[..., Any]:
    return lambda handler: handles("ndarray", names, *marks)(numpy(names, *marks)(handler))


def times_matrix(matrix: Any, array: Traced) -> Traced:
    """A fixed matrix, dense or sparse, times the flat elements of an array."""
    from scipy.sparse import csc_array, csr_array

    graph, matrix, total = array.graph, csc_array(matrix), 0.0
    if matrix.dtype.kind == "c":
        return times_matrix(matrix.real, array) + 1j * times_matrix(matrix.imag, array)
    if matrix.nnz > _MOST_ENTRIES:
        raise Untraceable(f"it multiplies by a matrix of more than {_MOST_ENTRIES:,} entries")
    for at, piece, elements in sources_of(array):
        if graph.is_in_slopes or not (length := length_of(graph, piece)):
            total = total + array.ravel()[at[0]] * matrix[:, at].sum(axis=1)
            continue
        own = csr_array(
            matrix[:, at] @ csr_array((np.ones(len(at)), (np.arange(len(at)), elements)), (len(at), length))
        )
        total = total + from_piece(graph, each_part(partial(_sparse_product, own), piece), matrix.shape[0])
    return as_traced(graph, total)


def _sparse_product(matrix: Any, symbol: Any) -> Any:
    graph, counts = symbol.graph, np.diff(matrix.indptr)
    symbol = graph.spread(symbol, matrix.shape[1])
    if (values := graph.data(symbol)) is not None:
        return graph.add_data(values @ matrix.T)
    padding = -counts % ENTRIES_AT_ONCE
    places = matrix.indptr[1:].repeat(padding)
    columns = np.insert(matrix.indices, places, matrix.indices[places - 1])  # a column that the row uses anyway
    tables = np.r_[columns, 0], np.r_[np.insert(matrix.data, places, 0.0), 0], np.cumsum(counts + padding)
    return graph.apply("product", symbol, *map(graph.add_array, tables))


def along(function: Callable[[Traced], Any], a: Any, axis: int) -> Traced:
    """A function of a flat array, on each one along an axis."""
    rows = np.moveaxis(as_traced(graph_of(a), a), axis, -1)
    if math.prod(rows.shape[:-1]) > rows.graph.most_pieces:
        raise Untraceable(f"it works along each of {math.prod(rows.shape[:-1])} rows of an array")
    found = np.stack([as_traced(rows.graph, function(row)) for row in rows.reshape(-1, rows.shape[-1])])
    found = found.reshape(rows.shape[:-1] + found.shape[1:])
    return np.moveaxis(found, -1, axis) if found.ndim == rows.ndim else found  # type: ignore[return-value]


def _reduction(
    of_rows: Callable[[Traced], Any], combine: Callable[[Any, Any], Any], blank: float
) -> Callable[..., Any]:
    """`of_rows` reduces the last of two axes. `blank` stands for a point that is not selected."""

    def handler(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
        require_full_precision(dtype)
        a = as_traced(graph_of(a), a)
        a = +a if a.mask is None else np.where(a.mask, Traced(a.graph, a.places), blank)
        axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
        shape = [1 if i in axes else length for i, length in enumerate(a.shape) if keepdims or i not in axes]
        rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
        is_short = rows.shape[1] <= max(_FEW, min(len(rows), a.graph.most_pieces)) or a.graph.is_in_slopes
        return (reduce(combine, rows.T) if is_short and rows.size else of_rows(rows)).reshape(shape)

    return handler


def _sum_of_row(row: Traced) -> Any:
    graph = row.graph

    def total(count: int, symbol: Any) -> Any:
        return graph.apply("sum", symbol) if graph.varies_by_point(symbol) else symbol * count

    return sum(from_piece(graph, each_part(partial(total, len(at)), piece)) for at, (piece,) in groups_of(row)[1])


def _sum_of_rows(rows: Traced) -> Traced:
    from scipy.sparse import eye_array, kron

    if len(rows) <= _FEW:
        return along(_sum_of_row, rows, 1)
    return times_matrix(kron(eye_array(len(rows)), np.ones((1, rows.shape[1]))), rows)


def _position_of_most(row: Traced) -> Traced:
    return from_piece(row.graph, row.graph.apply("argmax", as_node(row)))


def _most_of_row(row: Traced) -> Traced:
    if (data := data_of(row)) is not None:
        return from_data(row.graph, data.max(axis=1))
    return from_piece(row.graph, row.graph.apply("take", node := as_node(row), row.graph.apply("argmax", node)))


def _product_of_rows(rows: Traced) -> Any:
    raise Untraceable(f"it multiplies {rows.shape[1]} values that depend on the parameters together")


total = _method("sum", TAKE_MASKS)(_reduction(_sum_of_rows, np.add, 0.0))
most = _method("max amax", TAKE_MASKS)(_reduction(lambda rows: along(_most_of_row, rows, 1), np.maximum, -np.inf))
_method("prod")(_reduction(_product_of_rows, np.multiply, 1.0))
_method("min amin", TAKE_MASKS)(lambda a, *more, **options: -most(-as_traced(graph_of(a), a), *more, **options))
_method("argmax")(lambda a: _position_of_most(as_traced(graph_of(a), a).ravel()))
_method("argmin")(lambda a: np.argmax(-as_traced(graph_of(a), a)))
_method("any", TAKE_MASKS)(lambda a, axis=None: total(as_traced(graph_of(a), a) != 0, axis) > 0)
_method("all", TAKE_MASKS)(lambda a, axis=None: total(as_traced(graph_of(a), a) == 0, axis) == 0)
numpy("count_nonzero")(lambda a, axis=None: total(a != 0, axis))
numpy("ptp")(lambda a, axis=None: np.max(a, axis) - np.min(a, axis))
numpy("nansum")(lambda a, *more, **options: total(np.where(a != a, 0, a), *more, **options))
numpy("nanmax")(lambda a, *more, **options: most(np.where(a != a, -np.inf, a), *more, **options))
numpy("nanmin")(lambda a, *more, **options: -np.nanmax(-a, *more, **options))
numpy("nanmean")(lambda a, axis=None: np.nansum(a, axis) / total(a == a, axis))
handles("linalg", "norm")(lambda x, *, axis=None: np.sqrt(total(abs(as_traced(graph_of(x), x)) ** 2, axis)))


@_method("mean", TAKE_MASKS)
def _mean(a: Any, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Any:
    a = as_traced(graph_of(a), a)
    sums = total(a, axis, dtype=dtype, keepdims=keepdims)
    return sums / (a.size / np.size(sums) if a.mask is None else total(a.mask))


@_method("var")
def _variance(a: Any, axis: Any = None, *, ddof: int = 0) -> Any:
    squares = total(abs(a - _mean(a, axis, keepdims=True)) ** 2, axis)
    return squares / (np.size(a) / np.size(squares) - ddof)


_method("std")(lambda a, axis=None, *, ddof=0: np.sqrt(_variance(a, axis, ddof=ddof)))


@numpy("average")
def _average(a: Any, axis: Any = None, weights: Any = 1.0) -> Any:
    if np.ndim(weights) == 1 < np.ndim(a):
        a, axis = np.moveaxis(a, axis, -1), -1
    return np.sum(a * weights, axis) / np.sum(np.ones(np.shape(a)) * weights, axis)


def recur(u: Traced, *feedback: Any) -> Traced:
    """y[i] = u[i] + feedback[0] y[i - 1] + feedback[1] y[i - 2] + ..., for a flat array."""
    graph, factors = u.graph, [as_traced(u.graph, factor) for factor in feedback]
    if any(factor.dtype == complex for factor in factors):
        raise Untraceable("it filters with complex coefficients")
    symbols = [groups_of(factor)[1][0][1][0] for factor in factors]
    return by_parts(lambda real: from_piece(graph, graph.apply("recur", as_node(real), *symbols), len(real)), u)


@numpy("cumulative_sum")
@_method("cumsum")
def _cumulative_sum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    require_full_precision(dtype)
    a = +as_traced(graph_of(a), a)
    if (data := data_of(a)) is not None and a.ndim == 1:
        return from_data(a.graph, data.cumsum(axis=1))

    def of_row(row: Traced) -> Any:
        return times_matrix(np.tri(len(row)), row) if a.graph.is_in_slopes else recur(row, 1.0)

    return along(of_row, a.ravel() if axis is None else a, axis or 0)


@numpy("diff")
def _difference(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    graph = graph_of(a, prepend, append)
    a = np.moveaxis(as_traced(graph, a), axis, -1)
    ends = [None if end is None else as_traced(graph, end) for end in (prepend, append)]
    ends = [
        e if e is None else np.moveaxis(e, axis, -1) if e.ndim else np.broadcast_to(e, (*a.shape[:-1], 1)) for e in ends
    ]
    a = np.concatenate([part for part in (ends[0], a, ends[1]) if part is not None], axis=-1)
    for _ in range(n):
        a = a[..., 1:] != a[..., :-1] if a.dtype == bool else a[..., 1:] - a[..., :-1]
    return np.moveaxis(a, -1, axis)


@numpy("gradient")
def _gradient(f: Any, spacing: Any = 1.0, *, axis: int = -1, edge_order: int = 1) -> Any:
    f = as_traced(graph_of(f, spacing), f)
    if f.ndim > 1 and axis == -1:
        raise Untraceable("it takes the gradient of an array along several axes")
    f = np.moveaxis(f, axis, -1)
    steps = np.diff(spacing) if np.ndim(spacing) else spacing * np.ones(f.shape[-1] - 1)
    slopes = np.diff(f) / steps
    bends = np.diff(slopes) / (steps[:-1] + steps[1:])
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order == 2:
        first, last = first - steps[0] * bends[..., :1], last + steps[-1] * bends[..., -1:]
    return np.moveaxis(np.concatenate([first, slopes[..., :-1] + steps[:-1] * bends, last], axis=-1), -1, axis)


def _trapezoids(y: Any, x: Any, dx: Any, axis: int) -> Any:
    """Their areas, along the last axis."""
    y = np.moveaxis(as_traced(graph_of(y, x, dx), y), axis, -1)
    widths = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return 0.5 * widths * (y[..., 1:] + y[..., :-1])


@numpy("trapezoid trapz")
@handles("integrate", "trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    return np.sum(_trapezoids(y, x, dx, axis), axis=-1)


@handles("integrate", "cumulative_trapezoid")
def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Any:
    sums = np.cumsum(_trapezoids(y, x, dx, axis), axis=-1)
    if initial is not None:
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1)), sums], axis=-1)
    return np.moveaxis(sums, -1, axis)


@numpy("dot matmul")
@handles("ndarray", "dot")
def matrix_product(a: Any, b: Any) -> Any:
    from scipy.sparse import eye_array, issparse, kron

    graph = graph_of(a, b)
    a, b = (value if issparse(plain(value)) else as_traced(graph, value) for value in (a, b))
    if not a.ndim or not b.ndim:
        return a * b
    if max(a.ndim, b.ndim) > 2:
        raise Untraceable("it multiplies stacks of matrices")
    for fixed, other, is_left in ((plain(a), b, True), (plain(b), a, False)):
        if (type(fixed) is np.ndarray and fixed.ndim == 2 and b.shape[0] > _FEW) or issparse(fixed):
            identity = eye_array(other.size // b.shape[0])
            matrix = kron(fixed, identity) if is_left else kron(identity, fixed.T)
            return times_matrix(matrix, other).reshape(a.shape[:-1] + b.shape[1:])
    return total(a * b, -1) if b.ndim == 1 else total(a[..., None] * b, -2)


numpy("inner")(lambda a, b: matrix_product(a, np.transpose(b)))


@numpy("einsum")
def _einsum(subscripts: str, *operands: Any, optimize: Any = False) -> Any:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    letters, product = sorted(set(inputs) - {","}), 1.0
    output = output if arrow else "".join(letter for letter in letters if inputs.count(letter) == 1)
    order = [*output, *(letter for letter in letters if letter not in output)]
    for own, operand in zip(inputs.split(","), operands, strict=True):
        ordered = np.transpose(operand, [own.index(letter) for letter in order if letter in own])
        product = product * ordered[tuple(slice(None) if letter in own else None for letter in order)]
    return total(product, tuple(range(len(output), len(order))))
