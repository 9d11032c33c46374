"""Polynomials. They are fitted, and evaluated, in powers of (x - centre) / scale, which keeps their digits."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from .. import chunked
from ..annotations import (
    Covariance,
    Data,
    Tabular,
    TimeUnit,
)
from ..inputs.batch import CHUNK_VALUES, Batch, Chunk, Part, split
from ..inputs.design import Design
from ..inputs.reading import Regression, Rows
from ..inputs.variables import read_curves
from ..kernels import record
from ..kernels.cpu import polynomial as kernels
from ..kernels.simd.targets import LANES
from ..results.estimates import Estimates
from ..runner import INLINE, ProgressChoice, Runner, make_runner, whole_number
from ..status import warn_of_failures
from ..storage import former_names
from .factors import stripes_of
from .predictors import Powers, basis_of, expand
from .result import LinearFit
from .sandwiches import Errors, read_errors, with_errors
from .solving import remainders, solve_again, solve_batch

_MAX_DEGREE = 200  # powers are dependent in float64 long before that
_EMPTY_RANGE = np.array([[np.inf, -np.inf]])
_NO_REMAINDERS = np.empty((0, 0))

__getattr__ = former_names(__name__)


def polyfit(
    x: Data,
    y: Data,
    degree: int,
    *,
    intercept: bool = True,
    weights: Data | None = None,
    cov: Covariance = "classic",
    lags: int | None = None,
    cluster: Data | None = None,
    time_unit: TimeUnit | None = None,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> LinearFit:
    """Fit b0 + b1 x + ... + b_degree x^degree; the constant comes first. `x` is (n,) or shaped like `y`."""
    curves = read_curves(x, y, Rows(weights, axis, data, by, False, time_unit))
    if len(curves.batch.x) != 1:
        raise ValueError(f"polyfit takes one variable, not {len(curves.batch.x)}")
    degree = whole_number(degree, "degree")
    if degree > _MAX_DEGREE:
        raise ValueError(f"a polynomial of degree {degree:,} exceeds the limit of {_MAX_DEGREE}")
    job = partial(_fit, degree, bool(intercept), read_errors(cov, lags, cluster, curves.batch, data), curves.variables)
    return chunked.run(job, curves.batch, make_runner(threads, progress))


def _choose_basis(stripes: Iterable[Chunk], count: int, centred: bool) -> np.ndarray:
    """(fits, 2): the centre and the scale."""
    ranges = _EMPTY_RANGE.repeat(count, axis=0)
    for chunk in stripes:
        kernels.widen_ranges.on(LANES)(chunk.x[0], chunk.y, chunk.weights, ranges)
    kernels.choose_bases.on(LANES)(ranges, centred)
    return ranges


def _to_monomials(problem: Regression, estimates: Estimates, basis: np.ndarray) -> np.ndarray:
    """The user's parameters. Where the change of basis cancels, it is redone from coefficients of twice the digits."""

    def convert(coefficients: np.ndarray, low_parts: np.ndarray, bases: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.empty(coefficients.shape).T, np.empty(coefficients.shape[1], bool)
        space = np.empty((3, problem.k))
        kernels.to_monomials.on(LANES)(coefficients, low_parts, bases, 1 - problem.intercept, *found, space)
        return found

    params, is_rough = convert(estimates.params, _NO_REMAINDERS, basis)
    (rough,) = is_rough.nonzero()
    for run in split(len(rough), CHUNK_VALUES / (8 * problem.k + 1), INLINE):
        fits = rough[run]
        with np.errstate(all="ignore"):
            low_parts = remainders(_in_basis(problem, basis).batch, estimates, fits)
        params[fits] = convert(estimates.params[:, fits], low_parts, basis_of(basis, fits).T)[0]
    return params


def _in_basis(problem: Regression, basis: np.ndarray) -> Regression:
    """The problem with its x replaced by the powers."""
    degree = len(problem.design.columns)

    def as_powers(part: Part, chunk: Chunk) -> Chunk:
        x, y = chunk.x[0], chunk.y
        if not degree:  # no column is left to carry a missing or infinite x
            y = np.where(np.isfinite(x) | np.isnan(y), y, x)
        return chunk._replace(x=(expand(basis, degree, x, part.fits),), y=y)

    return problem._replace(batch=problem.batch.transformed(as_powers))


def _choose_own_bases(problem: Regression, fits: np.ndarray | None, basis: np.ndarray) -> None:
    for part in problem.batch.parts(4, INLINE, fits):
        basis[part.fits] = _choose_basis(map(problem.batch.read, stripes_of(part, 4)), part.count, problem.intercept)


def _solve(problem: Regression, runner: Runner) -> tuple[np.ndarray, Estimates]:
    """The basis of each fit, or the one of all, and the estimates in it."""
    batch = problem.batch
    if batch.count > 1 and batch.shares_rows:
        return _solve_in_shared_basis(problem, runner)
    basis = np.empty((batch.count, 2))
    _choose_own_bases(problem, None, basis)
    return basis, solve_batch(_in_basis(problem, basis), runner)


def _solve_in_shared_basis(problem: Regression, runner: Runner) -> tuple[np.ndarray, Estimates]:
    """A response whose gaps narrow the range of x would lose digits in the shared basis, so it is fitted again."""
    batch = problem.batch
    gapless = batch.shared_rows()
    shared = _choose_basis([gapless], 1, problem.intercept)
    estimates = solve_batch(_in_basis(problem, shared), runner)
    (with_gaps,) = np.nonzero(estimates.table[record.N_OBS] < np.count_nonzero(gapless.effective_weights()))
    if not len(with_gaps):
        return shared, estimates
    basis = shared.repeat(batch.count, axis=0)
    _choose_own_bases(problem, with_gaps, basis)
    narrower = with_gaps[(basis[with_gaps] != shared).any(axis=1)]
    if not len(narrower):
        return shared, estimates
    solve_again(_in_basis(problem, basis), narrower, estimates, runner)
    return basis, estimates


def _fit(
    degree: int, intercept: bool, errors: Errors, variables: tuple[str, ...] | None, batch: Batch, runner: Runner
) -> LinearFit:
    name = variables[0] if variables else "x"
    design = Design([name if power == 1 else f"{name}^{power}" for power in range(1, degree + 1)])
    problem = Regression(batch, design, intercept)
    basis, estimates = _solve(problem, runner)
    params = _to_monomials(problem, estimates, basis)
    if np.count_nonzero(is_finite := np.isfinite(params)) < params.size:
        overflowed = (~is_finite & np.isfinite(estimates.params.T)).any(axis=1)
        estimates.reject(overflowed, record.NONFINITE)
        params[overflowed] = np.nan
    warn_of_failures(estimates.table[record.STATUS])
    powers = Powers(degree, intercept, basis, params, variables)
    return with_errors(LinearFit._of(problem, estimates, _predictors=powers), errors, runner)
