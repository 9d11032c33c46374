"""Nonlinear least squares, and its Poisson and robust relatives."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from .. import chunked
from ..annotations import (
    Data,
    Device,
    Loss,
    Method,
    PerFit,
    Precision,
    Search,
    Tabular,
    TimeUnit,
)
from ..device.running import choose_gpu
from ..inputs.batch import Batch
from ..inputs.free_form import read_model_data
from ..inputs.reading import Rows
from ..runner import ProgressChoice, Runner, make_runner
from .calling import NeedsOwnLengths
from .columns import columns_read, takes_rows_as_variables
from .joint.fitting import fit_jointly
from .joint.sets import read_sets, with_shared_last
from .on_gpu import fit_on_gpu
from .problem import Problem, read_loss_scale, read_problem
from .result import NonlinearFit
from .settings import Settings, read_settings
from .solvers.batches import solve_batch, warn_about
from .tracing.symbols import Untraceable


def fit(
    model: Callable[..., Any],
    x: Any,
    y: Data,
    p0: PerFit | None = None,
    *,
    bounds: Mapping[str, Any] | tuple[Data, Data] | None = None,
    fixed: Mapping[str, PerFit] | None = None,
    shared: str | Sequence[str] | None = None,
    shared_by: PerFit | None = None,
    weights: Data | None = None,
    sigma: Data | None = None,
    loss: Loss = "squared",
    loss_scale: PerFit | None = None,
    starts: Sequence[PerFit] | None = None,
    search: Search = "auto",
    precision: Precision = "double",
    method: Method = "lm",
    max_iter: int | None = None,
    tol: float | None = None,
    axis: int | str | tuple[int | str, ...] | None = None,
    time_unit: TimeUnit | None = None,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    device: Device | None = None,
    progress: ProgressChoice = "auto",
) -> NonlinearFit:
    """Fit `model(x, *params)` to one curve or a batch.

    `y` is (*batch, n), real or complex, with its points along the last axis or `axis`, which for images is a tuple.
    `x` is (n,), shaped like y, a tuple of such, or a frame, a dict or anything else that the model takes. `p0` is
    (k,), (*batch, k) or a dict by name, and `starts` a list of further ones to try. `bounds` is {name: (low, high)}
    and `fixed` {name: value}; every value may differ by fit. `shared` names parameters that have one value for the
    batch, or for each set of fits with the same label in `shared_by`.

    `weights` are relative inverse variances, while `sigma`
    is a known standard deviation. `loss` is "squared", "poisson", or robust: "huber", "soft_l1" or "cauchy", which
    bend at a residual of `loss_scale` (by default found from the median absolute residual). `method` is "lm"
    (Levenberg-Marquardt) or "gn" (undamped Gauss-Newton). `max_iter` defaults to 1000, and `tol` to 1e-7.
    With `search="auto"`, a fit that fails or is no better than a constant is restarted from other starts, and marked
    `restarted`; "local" keeps to the given ones. `max_iter` limits each attempt.
    With `time_unit`, dates and durations in x become numbers.
    `precision="single"` computes in float32. `device` is "cpu" or "cuda"; by default it is where the data are.
    """
    if weights is not None and sigma is not None:
        raise ValueError("give weights (relative) or sigma (known), not both")
    settings = read_settings(loss, method, max_iter, tol, precision, sigma is not None, search)
    runner, inputs = make_runner(threads, progress), (y, x, weights if sigma is None else sigma, p0)
    gpu = choose_gpu(device, *inputs, starts, bounds, fixed, loss_scale)
    if gpu:
        inputs, starts, bounds, fixed, loss_scale = gpu.adopt((inputs, starts, bounds, fixed, loss_scale))
    y, x, weighting, p0 = inputs
    x = tuple(x) if takes_rows_as_variables(model, p0, x, y) else x
    curves = read_model_data(
        x, y, Rows(weighting, axis, data, by, sigma is not None, time_unit), partial(columns_read, model, p0)
    )
    problem, (batch, variables, *_) = read_problem(model, curves, p0, starts, bounds, fixed), curves
    if loss_scale is not None:
        read_loss_scale(loss_scale, loss, batch)
    if shared is None and shared_by is not None:
        raise ValueError("shared_by says which curves share parameters; name those in shared")
    problem = problem.take_snapshot() if batch.is_chunked else problem
    joint = problem if shared is None else with_shared_last(problem, shared)
    if joint.caller.shared and batch.count and batch.layout.shape:
        if gpu:
            raise ValueError("shared parameters are fitted on the CPU only; bring the data to the host")
        return fit_jointly(joint, settings, variables, read_sets(joint, batch, shared_by, data), batch, runner)
    if gpu:
        return fit_on_gpu(gpu, problem, settings, variables, batch, runner)
    return chunked.run(partial(fit_batch, problem, settings, variables), batch, runner)


def fit_batch(
    problem: Problem, settings: Settings, variables: tuple[str, ...] | None, batch: Batch, runner: Runner
) -> NonlinearFit:
    try:  # Python holds the lock for a model that is differenced, which may not be safe on threads
        solution = solve_batch(
            problem, settings, batch, runner._replace(threads=1) if problem.caller.refusal else runner
        )
    except Untraceable as reason:
        refusal = str(reason)
    except NeedsOwnLengths:
        refusal = None
    else:
        result = NonlinearFit._of(problem, settings, variables, batch, *solution)
        warn_about(problem, batch, result._estimates)
        return result
    if refusal is None:
        return fit_batch(problem, settings, variables, batch.unpadded(), runner)
    return fit_batch(problem.untraced(refusal), settings, variables, batch, runner)
