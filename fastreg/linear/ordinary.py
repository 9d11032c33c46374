"""Ordinary and weighted least squares."""

from functools import partial

from .. import chunked
from ..annotations import (
    Covariance,
    Data,
    Device,
    Tabular,
    Terms,
    TimeUnit,
)
from ..device.running import choose_gpu
from ..inputs.batch import Batch
from ..inputs.design import Design
from ..inputs.frames import names_in
from ..inputs.reading import Regression, Rows, read_regression
from ..kernels import record
from ..runner import ProgressChoice, Runner, make_runner
from ..status import warn_of_failures
from .gpu import fit_on_gpu, refuse_dependent_errors
from .result import LinearFit
from .sandwiches import Errors, read_errors, with_errors
from .solving import require_enough_rows, solve_batch


def ols(
    X: Data,
    y: Data | None = None,
    *,
    intercept: bool = True,
    weights: Data | None = None,
    cov: Covariance = "classic",
    lags: int | None = None,
    cluster: Data | None = None,
    time_unit: TimeUnit | None = None,
    terms: Terms | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    device: Device | None = None,
    progress: ProgressChoice = "auto",
) -> LinearFit:
    """Fit y = b0 + X b by Householder QR, for one problem or a batch.

    `y` is (*batch, n). `X` is (n,), (n, p) or (*batch, n, p), a frame, or with `data=` column names or a
    formula. `weights` are relative inverse variances. `cov` is "classic", one of the sandwich estimators "HC0" to
    "HC3", or "HAC" for Newey-West errors with `lags`; `cluster`, a label for each row, gives clustered ones instead.
    With `time_unit`, dates and durations in X become numbers.
    A row with a NaN is left out of its own fit, and of dependent columns the later is dropped.
    """
    gpu = choose_gpu(device, y, X, weights)
    if gpu:
        refuse_dependent_errors(cov, cluster)
        X, y, weights = gpu.adopt((X, y, weights))
    rows = Rows(weights, axis, data, by, False, time_unit, tuple(names_in(cluster)))
    problem = read_regression(X, y, intercept, rows, terms)
    require_enough_rows(problem.k, problem.batch.n)
    errors = read_errors(cov, lags, cluster, problem.batch, data)
    if gpu:
        return fit_on_gpu(gpu, problem, errors, make_runner(threads, progress))
    job = partial(_fit, problem.design, problem.intercept, errors)
    return chunked.run(job, problem.batch, make_runner(threads, progress), merges_rows=True)


def _fit(design: Design, intercept: bool, errors: Errors, batch: Batch, runner: Runner) -> LinearFit:
    if errors.kind != "classic" and batch.is_chunked:
        raise ValueError(f"cov={errors.kind!r} needs each row's residual, which a tall Dask fit does not keep")
    problem = Regression(batch, design, intercept)
    estimates = solve_batch(problem, runner)
    warn_of_failures(estimates.table[record.STATUS])
    return with_errors(LinearFit._of(problem, estimates), errors, runner)
