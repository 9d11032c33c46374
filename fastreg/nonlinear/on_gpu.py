"""A batch of curves on a GPU: its chunks, its failed fits and its result."""

from typing import Any

import numpy as np

from ..device.result import deliver
from ..device.running import STREAMED_WIDTH, Gpu
from ..device.streams import Stream
from ..inputs.batch import ALL, Batch, Chunk, Part
from ..kernels import record
from ..results.estimates import Estimates
from ..runner import Runner
from .evenness import make_even_parameters_positive
from .problem import FIXED, Problem
from .result import NonlinearFit
from .settings import ROBUST, Settings
from .solvers.batches import finish_batch, validate_fits, warn_about
from .solvers.chunks import Solution, curves_to_fit
from .solvers.gpu import GpuSolver
from .solvers.passes import KEPT_CONTROLS
from .tracing.symbols import Untraceable

_SAMPLE_SIZE = 3  # fits that are compared with direct calls; each is a copy from the device


def _find_stopped(estimates: Estimates) -> np.ndarray:
    """Return the fits that a guard of the lowering may have stopped."""
    return np.flatnonzero(np.isin(estimates.codes(record.STATUS), (record.BAD_START, record.STALLED)))


def fit_on_gpu(
    gpu: Gpu, problem: Problem, settings: Settings, variables: tuple[str, ...] | None, batch: Batch, runner: Runner
) -> Any:
    if not batch.n and batch.count:
        raise ValueError("the curves have no points, so there is nothing to run on the GPU")
    in_place = gpu.leave_in_place(batch, traces_x=True)
    batch.complete_checksums(runner)  # first, so that the GPU takes its own while the host traces
    is_sigma = batch.is_sigma and not in_place.is_sigma
    robust = gpu.empty_table(KEPT_CONTROLS, batch.count) if settings.loss in ROBUST else None

    def work(part: Part, stream: Stream, out: Estimates) -> None:
        chunk: Chunk = in_place.read(part)
        seen = batch.read(part) if problem.self_start else chunk
        curves = curves_to_fit(problem, settings, in_place.extras, part, seen)._replace(chunk=chunk)
        controls = GpuSolver(curves, settings, gpu.backend, stream, is_sigma).solve(out)
        if robust is not None and controls is not None:
            stream.wait()
            robust[:, part.fits] = controls[:KEPT_CONTROLS]

    def build(estimates: Estimates) -> NonlinearFit:
        kept = None if robust is None else np.asarray(robust)
        return NonlinearFit._of(problem, settings, variables, batch, estimates, kept, mismatches=solution.mismatches)

    width = 8 * STREAMED_WIDTH if problem.self_start else gpu.width_for(batch, 1)  # a start function is NumPy's
    estimates, is_troubled = gpu.run(in_place, len(problem.caller.free), width, runner, work, has_marks=True)
    solution, sample = (
        Solution(estimates, robust),
        np.unique(np.linspace(0, batch.count - 1, _SAMPLE_SIZE, dtype=np.intp)),
    )
    has_mismatch = batch.count > 0 and validate_fits(problem, settings, batch, estimates, sample) is not None
    if is_troubled and not has_mismatch and len(failed := _find_stopped(estimates)):
        has_mismatch = validate_fits(problem, settings, batch, estimates, failed) is not None
    if is_troubled or has_mismatch:
        try:
            solution = finish_batch(problem, settings, batch, solution, runner, has_mismatch)  # on the CPU
        except Untraceable as reason:
            raise ValueError(f"only a traced model runs on the GPU, and this one cannot be traced: {reason}.") from None
        warn_about(problem, batch, estimates)
    if gpu.example is not None:
        make_even_parameters_positive(problem, batch, estimates)
    fixed = {
        name: in_place.extras[FIXED, name].take(ALL) for name in problem.caller.names if (FIXED, name) in batch.extras
    }
    return deliver(gpu.example, NonlinearFit, estimates, batch.layout, problem.caller.names, build, fixed)
