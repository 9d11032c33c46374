"""Linear fits on a GPU, a fit to a thread."""

from typing import Any

import numpy as np

from ..device.result import deliver
from ..device.running import Gpu
from ..device.streams import Stream, kinds_of_weights
from ..inputs.batch import NO_WEIGHTS, Part
from ..inputs.reading import Regression
from ..kernels import record
from ..kernels.gpu import linear as kernels
from ..kernels.qr import triangle_size
from ..results.estimates import Estimates
from ..runner import Runner
from ..status import warn_of_failures
from .result import LinearFit
from .sandwiches import SANDWICHES, Errors, with_sandwich
from .shared import is_worth_sharing
from .solving import factor_shared

_NONE = np.empty(0)
_NOT_SHARED = kernels.Shared(np.empty((0, 1)), _NONE, _NONE, 0, _NONE, _NONE)


def _factor_once(problem: Regression) -> kernels.Shared:
    """On the host, for a design that many responses share."""
    if not is_worth_sharing(problem) or (factored := factor_shared(problem)) is None:
        return _NOT_SHARED
    design, template = factored
    return kernels.Shared(*design.factors(), template.inverses[:, 0], template.table[:, 0])


def _send(shared: kernels.Shared, stream: Stream) -> tuple[Any, ...]:
    parts = shared._asdict().items()
    return tuple(part if isinstance(part, int) else stream.send(name, part) for name, part in parts)


def refuse_dependent_errors(cov: str, cluster: Any) -> None:
    """Before `cluster` is read, since it may be on the device."""
    if cluster is not None or cov in ("cluster", "HAC"):
        asked = "cluster=" if cluster is not None else f"cov={cov!r}"
        raise ValueError(f"{asked} runs on the CPU only; bring the data to the host, and use device='cpu'")


def fit_on_gpu(gpu: Gpu, problem: Regression, errors: Errors, runner: Runner) -> Any:
    cov, batch = errors.kind, gpu.leave_in_place(problem.batch, traces_x=False)
    problem.batch.complete_checksums(runner)
    double, shape = gpu.backend.target(np.float64), (len(problem.design.columns), int(problem.intercept))
    sandwich = gpu.empty_table(triangle_size(problem.k), batch.count) if cov in SANDWICHES else None
    shared = _factor_once(problem)

    def work(part: Part, stream: Stream, out: Estimates) -> None:
        (x,), y, weights, _ = batch.read(part)
        rows = stream.send("X", x), stream.send("y", y), stream.send_weights(NO_WEIGHTS, weights)
        target = kernels.linear_target(double, kinds_of_weights(NO_WEIGHTS, weights, False), *shape)
        stream.launch_fits(
            kernels.fit_designs, target, part.count, rows, _send(shared, stream), out.table, out.inverses
        )
        if sandwich is not None:
            found = stream.scratch("sandwich", out.inverses.shape)
            stream.launch_fits(kernels.find_sandwiches, target, part.count, SANDWICHES[cov], rows, *out[:2], found)
            stream.wait()
            sandwich[:, part.fits] = found

    def build(estimates: Estimates) -> LinearFit:
        result = LinearFit._of(problem, estimates)
        return result if sandwich is None else with_sandwich(result, errors, np.asarray(sandwich))

    width = gpu.width_for(batch, 1 if batch.x[0].shared else problem.k)
    estimates, is_troubled = gpu.run(batch, problem.k, width, runner, work)
    if is_troubled:
        warn_of_failures(estimates.codes(record.STATUS))
    return deliver(gpu.example, LinearFit, estimates, batch.layout, problem.design.names(problem.intercept), build)
