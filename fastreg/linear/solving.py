"""Least squares for a batch: factor, solve, and refine where rounding calls for it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..inputs.batch import Batch, Chunk, Part
from ..inputs.reading import Regression
from ..kernels import record
from ..kernels.compiler import Target, bind_driver, with_globals
from ..kernels.cpu import drivers
from ..kernels.cpu import linear as kernels
from ..results.estimates import Estimates, pack
from ..runner import INLINE, Runner
from . import factors
from .shared import SharedDesign, is_worth_sharing

_MAX_UNDERDETERMINED_PARAMS = 500


def require_enough_rows(param_count: int, row_count: int) -> None:
    """Reject a large problem at once if its status could only be TOO_FEW_POINTS."""
    if param_count > max(row_count, _MAX_UNDERDETERMINED_PARAMS):
        raise ValueError(
            f"{param_count:,} parameters cannot be fitted to {row_count:,} rows; beyond "
            f"{_MAX_UNDERDETERMINED_PARAMS} parameters the limit is the row count. Use ridge or best_subsets"
        )


def solve_batch(problem: Regression, runner: Runner) -> Estimates:
    batch = problem.batch
    if batch.is_chunked:
        return factors.solve_all(factors.factorize(problem, runner), problem.intercept)
    if is_worth_sharing(problem) and (shared := _solve_shared(problem, runner)):
        return shared
    estimates = Estimates.empty(batch.count, problem.k)
    parts, outer, inner = factors.plan(batch, problem.k, runner)

    def work(part: Part) -> None:
        estimates.store(part.fits, _solve_part(problem, part, inner, estimates.output_for(part.fits)))

    outer.map(work, parts)
    return estimates


def solve_again(problem: Regression, fits: np.ndarray, estimates: Estimates, runner: Runner) -> None:
    """Replace the estimates of some `fits` that have a design of their own."""
    parts, outer, inner = factors.plan(problem.batch, problem.k, runner, fits)

    def work(part: Part) -> None:
        estimates.overwrite(part.fits, _solve_part(problem, part, inner, estimates.output_for(part.fits)))

    outer.map(work, parts)


def solve_chunk(chunk: Chunk, intercept: bool, out: Estimates) -> Estimates:
    target = factors.target_for(chunk.y.shape[1], out.k + 1)
    rows, space = (chunk.x[0], chunk.y, chunk.weights), factors.scratch(out.k + 1, target)
    bind_driver(drivers.solve_rows, target)(rows, intercept, out.table, out.inverses, space)
    _refine(out, target, rows)
    return out


def _solve_part(problem: Regression, part: Part, runner: Runner, out: Estimates) -> Estimates:
    batch, stripes = problem.batch, factors.stripes_of(part, out.k + 1)
    if len(stripes) == 1:
        return solve_chunk(batch.read(part), problem.intercept, out)
    target = factors.target_for(part.n, out.k + 1)
    table = factors.factorize_part(batch, stripes, out.k, problem.intercept, runner)
    factors.solve(table, problem.intercept, target, out)

    def sum_residuals(x: None, y: None, weights: None, params: Any, rough: Any, sums: Any, space: Any) -> None:
        sums[:] = _sum_stripes(batch, stripes, runner, params, rough)

    _refine(out, target, (None, None, None), sum_residuals)
    return out


def _sum_stripes(
    batch: Batch, stripes: list[Part], runner: Runner, params: np.ndarray, rough: np.ndarray
) -> np.ndarray:
    target = factors.target_for(sum(stripe.n for stripe in stripes), len(params) + 1)
    by_stripe = runner.map(lambda stripe: _residual_sums(batch.read(stripe), target, params, rough), stripes)
    sums = np.stack(by_stripe, axis=2)
    totals = sums.sum(axis=2)
    for j, fit in np.ndindex(len(params), len(rough) * (len(stripes) > 1)):  # the stripes cancel, so add them exactly
        terms = sums[2 * j : 2 * j + 2, fit]
        if np.isfinite(np.abs(terms).sum()):  # else the trial has diverged
            totals[2 * j : 2 * j + 2, fit] = math.fsum(terms.flat), 0.0
    return totals


def remainders(batch: Batch, estimates: Estimates, fits: np.ndarray) -> np.ndarray:
    """(k, fits): what the exact coefficients exceed the stored ones by; zero where refinement did not settle."""
    found = np.empty((estimates.k, len(fits)))
    for part in batch.parts(estimates.k + 1, INLINE, fits):
        params, inverse = estimates.params[:, part.fits], estimates.inverse(part.fits)
        sums = _sum_stripes(batch, factors.stripes_of(part, estimates.k + 1), INLINE, params, np.arange(part.count))
        gradient = (sums[:-1:2] + sums[1::2]).T[..., None]
        found[:, np.searchsorted(fits, part.fits)] = (inverse @ (inverse.mT @ gradient))[..., 0].T
    is_rounding = np.abs(found) <= 1e-9 * np.fmax.reduce(np.abs(estimates.params[:, fits]), axis=0)
    return np.where(is_rounding.all(axis=0), found, 0.0)


def _residual_sums(chunk: Chunk, target: Target, params: np.ndarray, rough: np.ndarray) -> np.ndarray:
    sums, space = np.empty((2 * len(params) + 1, len(rough))), factors.scratch(len(params) + 1, target)
    kernels.sum_residuals.on(target)(chunk.x[0], chunk.y, chunk.weights, params, rough, sums, space)
    return sums


def _refine(out: Estimates, target: Target, rows: Any, sum_residuals: Callable[..., None] | None = None) -> None:
    """`sum_residuals` takes the place of the kernel of that name, for rows that are not all in memory."""
    if np.count_nonzero(out.table[record.ROUGH]):
        refine = bind_driver(drivers.refine, target)
        refine = with_globals(refine, {"sum_residuals": sum_residuals}) if sum_residuals else refine
        refine(rows, out.table, out.inverses, factors.scratch(out.k + 1, target))


def factor_shared(problem: Regression) -> tuple[SharedDesign, Estimates] | None:
    """The one design of a batch, and its record and inverse. None if no response could be fitted on it."""
    design_only = problem.batch.shared_rows()
    template = solve_chunk(design_only, problem.intercept, Estimates.empty(1, problem.k))
    if template.table[record.STATUS, 0] > record.RANK_DEFICIENT:
        return None
    design = SharedDesign(design_only, problem.intercept, kept=~np.isnan(template.params[:, 0]))
    inverse = pack(design.inverse()[None]).copy()
    if (aliases := template.inverse_and_aliases(slice(1))[1]) is not None:
        inverse += pack(aliases)
    return design, template._replace(inverses=inverse)


def _solve_shared(problem: Regression, runner: Runner) -> Estimates | None:
    """Factor the design once. A response with missing values has a design of its own, and is fitted so."""
    if (factored := factor_shared(problem)) is None:
        return None
    batch, k, (design, template) = problem.batch, problem.k, factored
    table, inverse = Estimates.empty_table(batch.count, k), template.inverses
    target = factors.target_for(batch.n, k + 1)

    def work(part: Part) -> tuple[np.ndarray, Estimates]:
        checksums, found = batch.leave_checksums_to_reader(part), Estimates(table[:, part.fits], inverse)
        chunk = batch.read(part)
        design.estimate(chunk.y, inverse[:, 0], template.table[:, 0], found.table, checksums)
        _refine(found, target, (chunk.x[0], chunk.y, chunk.weights))
        (apart,) = (found.table[record.STATUS] == record.NONFINITE).nonzero()
        own = Estimates.empty(len(apart), k)
        if len(apart):
            found.table[:, apart] = solve_chunk(chunk.select(apart), problem.intercept, own).table
        return part.fits.start + apart, own

    outcomes = runner.map(work, batch.parts(0.5, runner))
    apart = np.concatenate([fits for fits, _ in outcomes])
    inverse_of = np.zeros(batch.count, np.intp)
    inverse_of[apart] = np.arange(1, len(apart) + 1)
    return Estimates(table, np.hstack([inverse, *(own.inverses for _, own in outcomes)]), inverse_of)


def solve_columns(problem: Regression, columns: np.ndarray) -> Estimates:
    """Fit each response on its own `columns`, a (fits, p) mask. The other estimates are NaN."""
    batch, intercept = problem.batch, int(problem.intercept)
    estimates, sizes = Estimates.empty(batch.count, problem.k), columns.sum(axis=1)
    estimates.table[:], estimates.inverses[:] = np.nan, 0.0
    for size in np.unique(sizes).tolist():
        for part in batch.parts(problem.k + 1, INLINE, np.flatnonzero(sizes == size)):
            chunk, chosen = batch.read(part), columns[part.fits].nonzero()[1].reshape(part.count, size)
            chunk = chunk._replace(x=(np.take_along_axis(chunk.x[0], chosen[:, None, :], axis=2),))
            found = solve_chunk(chunk, problem.intercept, Estimates.empty(part.count, size + intercept))
            places = np.hstack([np.zeros((part.count, intercept), np.intp), chosen + intercept]).T
            later, earlier = (places[index] for index in np.tril_indices(size + intercept))
            estimates.table[: record.PARAMS, part.fits] = found.table[: record.PARAMS]
            estimates.params[places, part.fits], estimates.stderr[places, part.fits] = found.params, found.stderr
            estimates.inverses[later * (later + 1) // 2 + earlier, part.fits] = found.inverses
    return estimates
