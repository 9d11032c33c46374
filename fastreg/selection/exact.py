"""The best subsets, found exactly."""

import math
import time
from functools import partial
from typing import Any

import numpy as np

from .. import chunked
from ..annotations import (
    Criterion,
    Data,
    Names,
    Tabular,
    Terms,
)
from ..inputs.batch import Batch
from ..inputs.reading import Regression, Rows, read_regression
from ..kernels import record
from ..kernels.cpu.search import FULL_RSS, LOST_RANK, NODES
from ..kernels.subsets import criteria, ranking
from ..linear.reduction import Reduced, for_each_reduced
from ..runner import Progress, ProgressChoice, Runner, make_runner, whole_number
from ..status import warn_of_failures
from .candidates import STATUS, TOTALS, TSS, Candidates, Problems, read_candidates, read_criterion
from .hunt import Hunt
from .proving import Prover, compile_all
from .rounding import detect_discarded_variation
from .screening import FEWEST_RESPONSES, Screen
from .search import BUDGET, Open, Rankings, Search
from .table import ROUNDING_NOTE, BestSubsets


def best_subsets(
    X: Data,
    y: Data | None = None,
    *,
    criterion: Criterion | None = None,
    nbest: int = 1,
    size: int | None = None,
    max_size: int | None = None,
    include: Names = (),
    exclude: Names = (),
    hierarchy: bool = True,
    requires: Terms | None = None,
    terms: Terms | None = None,
    weights: Data | None = None,
    time_limit: float | None = None,
    variance: float | None = None,
    intercept: bool = True,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> BestSubsets:
    """The `nbest` subsets of each size with the least RSS or, given a `criterion`, the `nbest` overall.

    `criterion` is "aic", "bic", "cp", "adj_r2" or a penalty per parameter. `include` and `exclude` list terms by
    name or position. A categorical column is one term, as are the columns that `terms={name: positions}` joins.
    `size` searches that size alone. Under `hierarchy` a formula's interaction needs its lower terms, and
    `requires={term: terms}` says what else a term needs.
    After `time_limit` seconds the best so far are returned, not `proven`. `variance` replaces the full model's in Cp.
    """
    problem = read_regression(X, y, intercept, Rows(weights, axis, data, by), terms)
    job = prepare_search(
        problem, criterion, nbest, max_size, include, exclude, time_limit, variance, size, hierarchy, requires
    )
    return chunked.run(job, problem.batch, make_runner(threads, progress), merges_rows=True)


def _read_size(size: int, max_size: int | None, candidates: Candidates) -> int:
    least, most = int(candidates.forced.sum()), len(candidates.forced)
    if max_size is not None:
        raise ValueError("give size or max_size, not both")
    if not least <= whole_number(size, "size") <= most:
        raise ValueError(f"size={size}, but a subset of these {most} feature(s) or terms has from {least} to {most}")
    return int(size)


def prepare_search(
    problem: Regression,
    criterion: Any = None,
    nbest: int = 1,
    max_size: int | None = None,
    include: Any = (),
    exclude: Any = (),
    time_limit: float | None = None,
    variance: float | None = None,
    size: int | None = None,
    hierarchy: bool = True,
    requires: Any = None,
) -> chunked.Job:
    kind, penalty = (criteria.RSS_ALONE, 0.0) if criterion is None else read_criterion(criterion, None)
    if time_limit is not None and not time_limit >= 0:
        raise ValueError(f"time_limit must be a number of seconds, not {time_limit!r}")
    candidates = read_candidates(problem, include, exclude, variance, hierarchy, requires)
    if size is not None:
        size = max_size = _read_size(size, max_size, candidates)
    largest, fewest_rows = candidates.read_max_size(max_size, problem, kind), candidates.fewest_rows(max_size, kind)
    search = Search(candidates, kind, penalty, whole_number(nbest, "nbest", 1), size, largest, fewest_rows)
    return partial(search_batch, candidates, search, criterion, math.inf if time_limit is None else time_limit)


_SEEDING_SECONDS = 0.3  # that swaps may take even under a shorter limit
Hard = dict[int, tuple[Problems, Open]]  # by fit: its problem alone, and what its first budget left open


def _flag_discarded_variation(problems: Problems, rankings: Rankings, totals: np.ndarray, fits: Any) -> None:
    if np.count_nonzero(is_affected := detect_discarded_variation(problems, rankings)):
        totals[STATUS, fits] = np.where(is_affected, record.RANK_DEFICIENT, totals[STATUS, fits])


def _begin(
    candidates: Candidates,
    search: Search,
    batch: Batch,
    runner: Runner,
    rankings: Rankings,
    totals: np.ndarray,
    deadline: float,
) -> Hard:
    """Screen what can be screened, and give the other fits their first budget."""
    budget = min(BUDGET, 5e8 * (deadline - time.monotonic()) / max(batch.count, 1))
    hard: Hard = {}
    screens: list[Screen | None] = []  # made by the first chunk

    def work(reduced: Reduced, _: Runner) -> None:
        problems, fits = candidates.problems(reduced, totals, search.fewest_rows), reduced.fits
        own = rankings.pick(fits) if isinstance(fits, slice) else search.empty_rankings(len(fits))
        if reduced.shared and search.may_screen and batch.count >= FEWEST_RESPONSES:
            if not screens:
                screens.append(Screen.of(reduced))
            if screens[0]:
                search.settle(screens[0].winners(problems, totals[TSS, fits]), problems.headers, totals[TSS, fits], own)
        unfinished = search.begin(problems, own, budget * (time.monotonic() < deadline))
        if len(unfinished) < len(problems.responses):  # `_finish` checks the others
            _flag_discarded_variation(problems, own, totals, fits)
        for i, pool in unfinished.items():
            alone = Problems(*(array.copy() for array in problems.pick(slice(i, i + 1))))
            hard[fits.start + i if isinstance(fits, slice) else int(fits[i])] = alone, pool
        if not isinstance(fits, slice):
            rankings.scores[fits], rankings.members[fits], rankings.summaries[fits] = own

    problem = candidates.only_these(Regression(batch, candidates.design, candidates.intercept))
    for_each_reduced(problem, runner, work, search.cost)
    return hard


def _finish(
    search: Search, hard: Hard, rankings: Rankings, totals: np.ndarray, deadline: float, runner: Runner
) -> np.ndarray:
    """Share the time among the hard fits. Returns the floors of what is left, (fits, sizes)."""
    shape = len(rankings.scores), search.largest - search.smallest + 1
    if not hard:
        return np.broadcast_to(math.inf, shape)
    floors, grace, may_warn = np.full(shape, math.inf), time.monotonic() + _SEEDING_SECONDS, True
    with Progress(runner.progress, None, " nodes") as progress:
        for fit in sorted(hard):
            (problem, pool), now = hard.pop(fit), time.monotonic()
            ends = deadline, max((now + deadline) / 2, grace)  # seeds leave half of the time for proofs
            share, seeding = (now + (end - now) / (len(hard) + 1) for end in ends)
            hunt = Hunt(search, problem, rankings.pick(slice(fit, fit + 1)), share, runner, progress)
            hunt.may_warn &= may_warn
            prover = Prover(hunt)
            prover.seed(until=seeding)
            floors[fit], may_warn = search.floors_by_size(prover.finish(pool)), hunt.may_warn
            _flag_discarded_variation(problem, hunt.rankings, totals, slice(fit, fit + 1))
    return floors


def search_batch(
    candidates: Candidates, search: Search, criterion: Any, seconds: float, batch: Batch, runner: Runner
) -> BestSubsets:
    if seconds < math.inf:
        compile_all()  # which must not eat the time
    deadline = time.monotonic() + seconds
    rankings, totals = search.empty_rankings(batch.count), np.empty((TOTALS, batch.count))
    hard = _begin(candidates, search, batch, runner, rankings, totals, deadline)
    floors, note = _finish(search, hard, rankings, totals, deadline, runner), ""
    if np.count_nonzero(is_unprovable := totals[STATUS] == record.RANK_DEFICIENT):
        floors, note = np.where(is_unprovable[:, None], 0.0, floors), ROUNDING_NOTE
    lost = rankings.summaries[:, LOST_RANK]
    candidates.estimate_noise(totals, slice(None), rankings.summaries[:, FULL_RSS], candidates.starts[-1] - lost)
    if criterion is not None:  # the forced terms alone may leave no degrees of freedom
        has_no_model = (totals[STATUS] == record.OK) & np.isnan(rankings.scores[:, 0, ranking.RSS])
        totals[STATUS, has_no_model] = record.TOO_FEW_POINTS
    warn_of_failures(totals[STATUS], note)
    rows = slice(None) if len(search.rows) == rankings.scores.shape[1] else search.rows
    return BestSubsets(
        names=candidates.names,
        _layout=batch.layout,
        _batch=batch,
        _candidates=candidates,
        _criterion=criterion,
        _totals=totals,
        _shares=rankings.scores[:, rows, ranking.RSS],
        _ranks=rankings.scores[:, rows, ranking.RANK],
        _sets=np.ascontiguousarray(rankings.members[:, rows]),
        _nodes=rankings.summaries[:, NODES],
        _floors=floors,
        _size_of_row=search.list_of_row,
        _fewest_columns=search.fewest_columns[search.smallest : search.largest + 1],
        _lost_ranks=lost,
    )
