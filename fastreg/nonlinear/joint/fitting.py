"""Runs a joint search on a batch, in memory or in Dask's blocks, and gives each curve its part of the answer."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import chunked
from ...inputs.batch import ALL, Batch
from ...kernels import record
from ...kernels.cpu import joint as kernels
from ...kernels.marquardt.joint import CURVES, OWN_RANK, SET_RECORD, SIGMA, is_filler
from ...kernels.simd.targets import LANES
from ...results.estimates import Estimates
from ...runner import Progress, Runner
from ..problem import LOSS_SCALE, Problem
from ..result import NonlinearFit
from ..settings import ROBUST, Settings
from ..solvers.batches import warn_about
from ..tracing.symbols import Untraceable
from .block import Block
from .covariance import correct_covariance
from .memory import Memory
from .search import Search
from .sets import PILOT, Sets, codes_of
from .sharing import Sharing, summarize_sets

_MIN_CORRECTED_CURVES = 5  # in a smaller set the correction is below the linearisation's own error, as in one fit


def _visit_block(
    problem: Problem, settings: Settings, method: Callable[[Block], Any], batch: Batch, memory: Any, runner: Runner
) -> tuple[Memory, Any]:
    block = Block(problem, settings, batch, memory, runner)
    return block.memory, method(block)


def _conclude(
    problem: Problem, settings: Settings, variables: Any, sharing: Sharing, verdicts: np.ndarray, batch: Batch,
    memory: Memory | None, runner: Runner,
) -> NonlinearFit:  # fmt: skip
    k, codes, batch = len(problem.caller.free), codes_of(batch.extras, batch.count), copy.copy(batch)
    estimates = memory.final if memory and memory.final else Estimates.empty(0, k, has_marks=True)
    space = np.empty(kernels.space_needed(k))
    kernels.conclude_curves.on(LANES)(k - problem.caller.shared, k, verdicts, codes, *estimates[:2], space)
    _flag_constant_curves(settings, k - problem.caller.shared, estimates)
    is_restarted = (verdicts[SET_RECORD + record.ATTEMPT, codes] > 0) | (memory.restarted if memory else False)
    estimates.table[record.ATTEMPT] = record.FIRST_RESTART * is_restarted
    batch.extras, batch.lengths = (
        {key: source for key, source in batch.extras.items() if key != PILOT},
        memory.lengths if memory else None,
    )
    robust = None
    if settings.loss in ROBUST:
        scale = batch.extras[LOSS_SCALE].take(ALL) if LOSS_SCALE in batch.extras else sharing.scale[codes]
        robust = np.array(np.broadcast_arrays(scale, 0.0, sharing.variance[codes], sharing.dispersion[codes]))
    if settings.loss == "squared" and (is_worse := sharing.rss > sharing.tss * (1 + 1e-6)).any():
        estimates.table[record.DOUBT, is_worse[codes] & (sharing.tss[codes] > 0) & ~np.isnan(estimates.params[0])] = (
            record.WORSE_THAN_CONSTANT
        )
    solves_odes = memory is not None and memory.solves_odes
    result = NonlinearFit._of(problem, settings, variables, batch, estimates, robust, solves_odes, sharing=sharing)
    warn_about(problem, batch, estimates)
    return result


@np.errstate(all="ignore")
def _correct_verdicts(
    search: Search, settings: Settings, sets: Sets, found: Estimates, verdicts: np.ndarray
) -> np.ndarray:
    """Replace the sets' triangles in `verdicts` as `correct_covariance` says, and return its profile factors."""
    sigma, triangles = verdicts[SIGMA], verdicts[SET_RECORD + len(found.table) :]
    is_regular = np.isfinite(found.stderr).all(axis=0) & (search.totals[OWN_RANK] > 0)
    is_regular &= search.totals[CURVES] >= _MIN_CORRECTED_CURVES
    measure = partial(search.measure, None if settings.loss == "poisson" else sigma)
    triangles[:], factors = correct_covariance(
        measure, np.nan_to_num(found.params), search.bounds, sigma, triangles, is_regular, sets.is_sampled
    )
    return factors


def _flag_constant_curves(settings: Settings, own: int, estimates: Estimates) -> None:
    """They have no say in their set, so their results are not those of the joint problem."""
    table = estimates.table
    is_left_out = is_filler(table[record.TSS], table[record.N_OBS], own, settings.loss == "poisson")
    table[record.STATUS, is_left_out & (table[record.STATUS] == record.OK)] = record.RANK_DEFICIENT
    estimates.stderr[:own, is_left_out] = np.nan


def fit_jointly(problem: Problem, settings: Settings, variables: Any, sets: Sets, batch: Batch, runner: Runner) -> Any:
    blocks = chunked.keep_states(batch, runner)

    def visit(method: Callable[[Block], Any]) -> list[Any]:
        return [part for parts in blocks.visit(partial(_visit_block, problem, settings, method)) for part in parts]

    try:
        with Progress(runner.progress, None, " passes") as progress:
            search = Search(problem, settings, sets, visit, progress)
            found = search.solve(finds_scale=settings.loss in ROBUST and LOSS_SCALE not in batch.extras)
            sharing, verdicts = summarize_sets(problem, settings, sets.labels, found, search.totals, search.scales)
            sharing = sharing._replace(profile_factors=_correct_verdicts(search, settings, sets, found, verdicts))
    except Untraceable as reason:
        return fit_jointly(problem.untraced(str(reason)), settings, variables, sets, batch, runner)
    verdicts[SET_RECORD + record.ATTEMPT] = search.restarted
    sharing = sharing._replace(is_whole=not batch.is_chunked)
    return blocks.conclude(partial(_conclude, problem, settings, variables, sharing, verdicts))
