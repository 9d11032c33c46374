"""Nonlinear fits on a GPU, a fit to a thread."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...device.streams import Stream, kinds_of_weights
from ...inputs.arrays import as_float64
from ...inputs.batch import NO_WEIGHTS
from ...inputs.resident import DeviceArray
from ...kernels.compiler import Target
from ...kernels.gpu import nonlinear as kernels
from ...kernels.gpu.access import weighted_target
from ...kernels.gpu.backend import Backend
from ...kernels.marquardt.robust import Review
from ...results.estimates import Estimates
from ..calling import NeedsOwnLengths
from ..settings import Settings
from ..tracing.program import Program, numpy_function
from ..tracing.recording import Trace, record_trace
from ..tracing.symbols import Untraceable
from ..whole_curve.recording import trace_model
from .curves import Curves, lay_out
from .passes import Solver

_WHOLE_CURVE = "a whole-curve model (a convolution, a cumulative sum or integral, an interpolation or the like)"
_DTYPES = {"double": np.float64, "single": np.float32}


@lru_cache(maxsize=256)
def curve_target(
    backend: Backend, program: Program, loss: str, precision: str, weights: tuple[int, int], *counts: int
) -> Target:
    """`counts` are those of the constants, and of the variables that are on the device."""
    program = program.made_cheaper(adds_features=False, with_powers=False)[0]
    functions = {name: backend.function(name, numpy_function(name)) for name in program.calls}
    base = weighted_target(backend.target(_DTYPES[precision]), weights)
    return kernels.curve_target(program.target(base, loss, functions), program.k, *counts)


def _on_device(arrays: Sequence[Any]) -> bool:
    return any(type(values) is DeviceArray for values in arrays)


def _first_fit(arrays: Sequence[Any]) -> tuple[np.ndarray, ...]:
    return tuple(as_float64(values[:1]) for values in arrays)


def _refusal(what: str) -> ValueError:
    return ValueError(f"{what} runs on the CPU only; bring the data to the host, and use device='cpu'")


def _trace(curves: Curves) -> tuple[Curves, Trace]:
    """The curves as the host sees them, and their trace.

    NumPy cannot compute with x or fixed values that are on the device, so these are traced as well. They are then
    the first features and constants, and one fit's are read to check the trace.
    """
    if curves.caller.form is not None and curves.caller.form.is_complex:
        raise _refusal("a fit to complex values")
    x, held = curves.chunk.x, curves.held
    traces_x, traces_held = _on_device(x), _on_device(held)
    x, held = _first_fit(x) if traces_x else x, _first_fit(held) if traces_held else held
    start = curves.starts[0]
    start = as_float64(start[:, :1]) if type(start) is DeviceArray else start
    seen = curves._replace(chunk=curves.chunk._replace(x=x, weights=NO_WEIGHTS), held=held, starts=[start])
    try:
        if curves.caller.form is None and (traces_x or traces_held):
            trace = record_trace(curves.caller, x, held, curves.chunk.lengths is not None, traces_x, traces_held)
        elif traces_x or traces_held:
            raise Untraceable("its x is an image, a frame or the like, and differs by fit")
        elif (trace := trace_model(curves.caller, x, held, curves.chunk.lengths is not None)).program.is_staged:
            raise _refusal("a model that solves an ODE" if trace.program.integrates else _WHOLE_CURVE)
        seen.check(trace, start, is_answer=False)
        if trace.may_pool:
            seen.check(trace, start, is_answer=True)
        return seen, trace
    except NeedsOwnLengths:
        raise _refusal(f"{_WHOLE_CURVE}, or one that needs each group unpadded,") from None
    except Untraceable as reason:
        hint = " An x or fixed value for each fit that is on the device is traced too; on the host it need not be."
        raise ValueError(
            f"only a traced model runs on the GPU, and this one cannot be traced: {reason}."
            + hint * (traces_x or traces_held)
        ) from None


class GpuSolver(Solver):
    def __init__(self, curves: Curves, settings: Settings, backend: Backend, stream: Stream, is_sigma: bool) -> None:
        seen, trace = _trace(curves)
        super().__init__(curves, settings, trace.program)
        self._stream, self._tables = stream, 0
        variables = curves.chunk.x if _on_device(curves.chunk.x) else ()
        held = curves.held if _on_device(curves.held) else []
        trace = trace._replace(
            features=trace.features[len(variables) :], constants=[*held, *trace.constants[len(held) :]]
        )
        if variables:  # the kernel finds their gaps
            seen = seen._replace(chunk=seen.chunk._replace(x=(np.zeros((1, 1)),)))
        features, _, gaps, constants, bounds, is_linear = lay_out(seen, trace)
        y = stream.send("y", curves.chunk.y)
        variant = kinds_of_weights(gaps, curves.chunk.weights, is_sigma), len(constants), len(variables)
        self._target = curve_target(backend, trace.program, settings.loss, settings.precision, *variant)
        self._data = (
            stream.send("features", features),
            tuple(stream.send(f"x {j}", values) for j, values in enumerate(variables)) or (y,),
            y,
            stream.send_weights(gaps, curves.chunk.weights),
            stream.send("constants", constants),
            stream.send("bounds", bounds),
            stream.send("is_linear", is_linear[:, None]),
        )

    def _new_name(self) -> str:
        self._tables += 1
        return f"table {self._tables}"

    def _place(self, table: Any, per_fit: bool = False) -> DeviceArray:
        placed = self._stream.send(self._new_name(), table)
        if per_fit and placed.shape[1] != self.curves.fits:
            shared, placed = placed, self._stream.scratch(self._new_name(), (len(placed), self.curves.fits))
            self._stream.wait()
            placed[...] = shared
        return placed

    def _launch(self, kernel: Any, rules: tuple[float, ...], *arguments: Any) -> None:
        rules = tuple(np.array(rules, _DTYPES[self.settings.precision]))
        self._stream.launch_fits(kernel, self._target, self.curves.fits, rules, *arguments)

    def _attempt(self, rules: tuple[float, ...], controls: Any, starts: Any, out: Estimates) -> None:
        self._launch(kernels.fit_curves, rules, self._data, controls, starts, out.table, out.inverses)

    def _review(self, review: Review, controls: Any, params: Any, out: Estimates) -> None:
        shape = self.curves.chunk.y.shape[1], self.curves.fits
        sizes = self._stream.scratch("sizes", shape, _DTYPES[self.settings.precision])
        self._launch(
            kernels.review_curves, self._rules(), self._data, controls, params, out.table, out.inverses, review, sizes
        )

    def _any(self, row: DeviceArray) -> bool:
        return self._stream.any_positive(row[None])
