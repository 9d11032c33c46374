"""Convolutions and linear filters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..tracing.symbols import Symbol, Untraceable
from .array import Traced, as_node, as_traced, by_parts, data_of, flattened, from_piece, graph_of, is_symbolic, plain
from .functions import numpy, pad, with_zeros
from .handlers import handles
from .sums import along, recur, times_matrix

Term = tuple[Any, Any]  # a number, and the array that it multiplies or else None
_MOST_TERMS = 8
_SHORT = 4  # taps, which are applied one by one
_LONGEST_WITHOUT_FFT = 4096
_MOST_PROBES = 2048
PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}
PADDINGS |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}  # ndimage's modes as NumPy's


def _terms(symbol: Symbol) -> list[Term]:
    """An array as a sum of amplitudes times shapes. The amplitudes then stay outside a convolution."""
    graph: Any = symbol.graph
    operation = graph.operation(symbol)
    if not graph.varies_by_point(symbol) or operation == "ones":
        return [(1 if operation == "ones" else symbol, None)]
    operands = graph.operands(symbol) if operation in ("add", "subtract", "negative", "multiply", "divide") else []
    is_number = [not graph.varies_by_point(operand) for operand in operands]
    if operation in ("add", "subtract", "negative"):
        signs = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,)}[operation]
        found = [(sign * a, shape) for sign, own in zip(signs, operands, strict=True) for a, shape in _terms(own)]
        return found if len(found) <= _MOST_TERMS else [(1, symbol)]
    if operation == "multiply" and any(is_number):
        return [(a * operands[is_number[1]], shape) for a, shape in _terms(operands[is_number[0]])]
    if operation == "divide" and is_number[1]:
        return [(a / operands[1], shape) for a, shape in _terms(operands[0])]
    return [(1, symbol)]


def even_steps(values: np.ndarray) -> np.ndarray | None:
    """The (fits, 1) step of (fits, n) values that rise or fall evenly, up to their rounding."""
    step = (values[:, -1:] - values[:, :1]) / max(values.shape[1] - 1, 1)
    error = np.abs(values - (values[:, :1] + step * np.arange(values.shape[1])))
    return step if (error <= 1e-15 * np.abs(values).max(axis=1, keepdims=True)).all() else None


def _progression(symbol: Symbol) -> tuple[Any, Any] | None:
    """The first element and the step of an array whose steps are even."""
    graph: Any = symbol.graph
    if not graph.varies_by_point(symbol):
        return symbol, graph.admit(0)
    if (values := graph.data(symbol)) is not None:
        step = even_steps(values)
        return None if step is None else (graph.add_data(values[:, :1]), graph.add_data(step))
    if (operation := graph.operation(symbol)) not in ("add", "subtract", "negative", "multiply", "divide"):
        return None
    operands = graph.operands(symbol)
    parts: list[Any] = [_progression(operand) for operand in operands]
    varies = [graph.varies_by_point(operand) for operand in operands]
    if any(part is None for part in parts) or (operation, varies[-1]) == ("divide", True):
        return None
    if operation == "multiply" and all(varies):
        return None
    scales = operation in ("multiply", "divide")
    steps = [first if scales and not own else step for (first, step), own in zip(parts, varies, strict=True)]
    return graph.apply(operation, *(first for first, _ in parts)), graph.apply(operation, *steps)


def _as_exponential(shape: Any) -> tuple[Any, Any] | None:
    """The first element of a geometric series, and the logarithm of its ratio."""
    if shape is None or shape.graph.operation(shape) != "exp":
        return None
    found = _progression(shape.graph.operands(shape)[0])
    return None if found is None else (shape.graph.apply("exp", found[0]), found[1])


def _with_exponential(series: Traced, first: Any, rate: Any, kernel: Traced) -> Traced:
    """In linear time. What lies beyond the series' own length is a sum from its end, so nothing is subtracted."""
    n, m = len(series), len(kernel)
    head = first * recur(with_zeros(kernel, 0, n - m), np.exp(rate))
    if m == 1:
        return head
    late = np.cumsum((kernel * series[::-1][:m])[:0:-1])[::-1]
    return np.concatenate([head, late * np.exp(rate * np.arange(1, m))])  # type: ignore[return-value]


def _convolve_shapes(a: Traced, b: Traced) -> Any:
    graph = a.graph
    data: list[Any] = [data_of(a), data_of(b)]
    if all(values is not None and len(values) == 1 for values in data):
        return Traced(graph, known=np.convolve(data[0][0], data[1][0]))
    for series, kernel in ((a, b), (b, a)):
        if _SHORT < len(kernel) <= len(series) and (found := _as_exponential(flattened(series))) is not None:
            first, rate = (from_piece(graph, number) for number in found)
            return _with_exponential(series, first, rate, kernel)
    outputs = np.arange(len(a) + len(b) - 1)
    nodes = map(as_node, sorted((a, b), key=len))
    return from_piece(graph, graph.apply("convolve", *nodes, graph.add_array(outputs)), len(outputs))


def _trimmed(a: Traced) -> tuple[Traced, int, int]:
    """Without the zeros at its ends, and how many those were."""
    data = data_of(a)
    (kept,) = np.nonzero(a.places if data is None else data.any(axis=0))
    first, last = (int(kept[0]), int(kept[-1]) + 1) if len(kept) else (0, 1)
    return a if last - first == len(a) else a[first:last], first, len(a) - last


def _split(a: Traced) -> list[tuple[Any, Traced]]:
    graph = a.graph
    return [
        (
            from_piece(graph, graph.admit(amplitude)),
            from_piece(graph, graph.admit(1 if shape is None else shape), len(a)),
        )
        for amplitude, shape in _terms(flattened(a))
    ]


def _convolve_real(a: Traced, b: Traced) -> Any:
    (a, a_first, a_last), (b, b_first, b_last) = _trimmed(a), _trimmed(b)
    terms = [_split(a), _split(b)]
    if len(terms[0]) > 1 and len(terms[1]) > 1:  # which would multiply the work
        terms[1] = [(1, b)]
    full = sum((p * q) * _convolve_shapes(u, v) for p, u in terms[0] for q, v in terms[1])
    return with_zeros(as_traced(a.graph, full), a_first + b_first, a_last + b_last)


def convolve_in_full(a: Any, b: Any, by_fft: bool = False) -> Any:
    a, b = (np.atleast_1d(as_traced(graph_of(a, b), value)) for value in (a, b))
    if a.ndim > 1 or b.ndim > 1:
        raise Untraceable("it convolves along several axes with a kernel that depends on the parameters")
    if by_fft and min(len(a), len(b)) > _LONGEST_WITHOUT_FFT:
        raise Untraceable(f"its own FFT is the quicker way to convolve more than {_LONGEST_WITHOUT_FFT:,} points")
    return by_parts(lambda u: by_parts(partial(_convolve_real, u), b), a)


def _convolve(a: Any, b: Any, mode: str, same_length: int, by_fft: bool = False) -> Any:
    full = convolve_in_full(a, b, by_fft)
    count = {"full": len(full), "same": same_length, "valid": abs(np.size(a) - np.size(b)) + 1}[mode]
    return full[(len(full) - count) // 2 :][:count]


@numpy("convolve")
def _numpy_convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return _convolve(a, v, mode, max(np.size(a), np.size(v)))


@numpy("correlate")
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = (as_traced(graph_of(a, v), value) for value in (a, v))
    if len(a) < len(v):
        return np.conjugate(_correlate(v, a, mode))[::-1]
    return _numpy_convolve(a, np.conjugate(v[::-1]), mode)


@handles("signal", "convolve fftconvolve oaconvolve")
def _signal_convolve(in1: Any, in2: Any, mode: str = "full", method: Any = None, axes: Any = None) -> Any:
    if np.ndim(in1) > 1:
        from scipy.signal import fftconvolve

        return probed(fftconvolve, in1, in2, mode, axes)
    return _convolve(in1, in2, mode, np.size(in1), by_fft=method != "direct")


@handles("signal", "correlate")
def _signal_correlate(in1: Any, in2: Any, mode: str = "full", method: Any = None) -> Any:
    return _signal_convolve(in1, np.conjugate(np.flip(in2)), mode, method)


def reject_output(output: Any) -> None:
    if output is not None:
        raise Untraceable("it passes `output` to a function of scipy.ndimage")


@handles("ndimage", "convolve1d")
def _convolve1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: None = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    reject_output(output)
    after = len(weights) // 2 + origin

    def of_row(row: Traced) -> Any:
        return _numpy_convolve(pad(row, (len(weights) - 1 - after, after), PADDINGS[mode], cval), weights, "valid")

    return along(of_row, as_traced(graph_of(input, weights), input), axis)


@handles("ndimage", "correlate1d")
def _correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: None = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return _convolve1d(input, np.conjugate(weights[::-1]), axis, output, mode, cval, len(weights) % 2 - 1 - origin)


@handles("signal", "lfilter")
def _linear_filter(b: Any, a: Any, x: Any, axis: int = -1) -> Any:
    graph = graph_of(b, a, x)
    b, a = (np.atleast_1d(as_traced(graph, coefficients)) for coefficients in (b, a))

    def of_row(row: Traced) -> Any:
        if len(b) > _SHORT:
            driven = convolve_in_full(row, b / a[0])[: len(row)]
        else:
            driven = sum(b[lag] / a[0] * with_zeros(row, lag, 0)[: len(row)] for lag in range(len(b)))
        return recur(as_traced(graph, driven), *(-factor / a[0] for factor in a[1:])) if len(a) > 1 else driven

    return along(of_row, as_traced(graph, x), axis)


def probed(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A function that is linear in one array, as the matrix that it gives for each unit array in turn."""
    reject_output(options.get("output"))
    place = next((i for i, argument in enumerate(arguments[:2]) if is_symbolic(argument)), 0)
    if is_symbolic((arguments[:place], arguments[place + 1 :], options)):
        raise Untraceable(f"it passes {function.__name__} a setting that depends on the parameters")
    array = as_traced(graph_of(arguments), arguments[place])
    if array.size > _MOST_PROBES:
        raise Untraceable(f"it passes {function.__name__} more than {_MOST_PROBES:,} points")

    def at(values: np.ndarray) -> np.ndarray:
        return np.asarray(function(*plain(arguments[:place]), values, *plain(arguments[place + 1 :]), **plain(options)))

    offset = at(np.zeros(array.shape))
    matrix = np.array([(at(unit.reshape(array.shape)) - offset).ravel() for unit in np.eye(array.size)]).T
    return times_matrix(without_rounding(matrix), array).reshape(offset.shape) + offset


def without_rounding(values: np.ndarray) -> np.ndarray:
    """With zeros for what is lost in the rounding of the largest, so that it can be skipped."""
    return np.where(np.abs(values) > 2e-16 * np.abs(values).max(initial=0), values, 0)


# Those that are linear in the array that they take first
PROBED = {
    *(f"ndimage.{name}" for name in ("convolve", "correlate", "gaussian_filter", "gaussian_filter1d")),
    *(f"ndimage.{name}" for name in ("uniform_filter", "uniform_filter1d")),
    *(f"signal.{name}" for name in ("convolve2d", "correlate2d", "savgol_filter", "sosfilt")),
    *("integrate.simpson", "integrate.cumulative_simpson"),
}
