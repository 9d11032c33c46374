"""Forward selection, backward elimination, and stepwise in both directions."""

from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from .. import chunked
from ..annotations import (
    Criterion,
    Data,
    Direction,
    Names,
    Tabular,
    Terms,
)
from ..inputs.batch import Batch
from ..inputs.reading import Regression, Rows, read_regression
from ..kernels import record
from ..kernels.cpu import selection as kernels
from ..kernels.subsets import criteria
from ..kernels.subsets.basis import VARIANCE
from ..kernels.subsets.stepwise import RANK, RSS, STEP_FIELDS, TERM
from ..linear.reduction import Reduced, for_each_reduced
from ..runner import ProgressChoice, Runner, make_runner, one_of, require_memory
from ..status import warn_of_failures
from .candidates import NOISE, STATUS, TOTALS, Candidates, pack_sets, read_candidates, read_criterion, read_terms
from .path import StepwisePath


class Plan(NamedTuple):
    candidates: Candidates
    criterion: Any
    settings: tuple[float, ...]  # as the kernel takes them
    start: np.ndarray  # a mask of the candidates
    most_steps: int
    fewest_rows: int


def stepwise(
    X: Data,
    y: Data | None = None,
    *,
    direction: Direction = "both",
    criterion: Criterion | Literal["f"] = "f",
    alpha_enter: float = 0.05,
    alpha_remove: float = 0.10,
    f_enter: float | None = None,
    f_remove: float | None = None,
    start: Any = None,
    max_size: int | None = None,
    include: Names = (),
    exclude: Names = (),
    hierarchy: bool = True,
    requires: Terms | None = None,
    terms: Terms | None = None,
    weights: Data | None = None,
    variance: float | None = None,
    intercept: bool = True,
    axis: int | str = -1,
    data: Tabular | None = None,
    by: Data | None = None,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
) -> StepwisePath:
    """Add or remove one term at a time: `direction` is "forward", "backward" or "both".

    With `criterion="f"` a term leaves when its partial F test's p reaches `alpha_remove`, and else the best one
    enters if its p is at most `alpha_enter`; `f_enter` and `f_remove` give thresholds on F instead. With "aic",
    "bic", "cp", "adj_r2" or a penalty, each step is the move that improves it most. `start` is "empty", "full" or
    a list of terms; by default "empty", unless going backward. The rest is as in `best_subsets`.
    """
    problem = read_regression(X, y, intercept, Rows(weights, axis, data, by), terms)
    job = prepare_steps(
        problem,
        direction,
        criterion,
        alpha_enter,
        alpha_remove,
        f_enter,
        f_remove,
        start,
        max_size,
        include,
        exclude,
        variance,
        hierarchy,
        requires,
    )
    return chunked.run(job, problem.batch, make_runner(threads, progress), merges_rows=True)


def prepare_steps(
    problem: Regression,
    direction: str,
    criterion: Any = "f",
    alpha_enter: float = 0.05,
    alpha_remove: float = 0.10,
    f_enter: float | None = None,
    f_remove: float | None = None,
    start: Any = None,
    max_size: int | None = None,
    include: Any = (),
    exclude: Any = (),
    variance: float | None = None,
    hierarchy: bool = True,
    requires: Any = None,
) -> chunked.Job:
    one_of(direction, "direction", Direction)
    kind, penalty = (criteria.F_TEST, 0.0) if criterion == "f" else read_criterion(criterion, "f")
    thresholds = _read_thresholds(direction if criterion == "f" else "", alpha_enter, alpha_remove, f_enter, f_remove)
    candidates = read_candidates(problem, include, exclude, variance, hierarchy, requires)
    largest, first = candidates.read_max_size(max_size, problem, kind), _read_start(start, direction, candidates)
    if first.sum() > largest and direction == "forward":
        raise ValueError(f"the start has more than max_size={largest} terms, and going forward cannot remove any")
    start_columns = int(candidates.widths[first].sum())
    if start_columns >= problem.batch.n - problem.intercept > 0:
        raise ValueError(
            f"the starting model leaves no degrees of freedom on {problem.batch.n} rows; start from fewer terms"
        )
    settings = tuple(map(float, (kind, direction != "backward", direction != "forward", largest, *thresholds, penalty)))
    longest_run = max(largest, int(first.sum()))
    most_steps = 1 + (4 * longest_run + 16 if direction == "both" else longest_run)
    fewest_rows = max(candidates.fewest_rows(max_size, kind), start_columns + problem.intercept + 1)
    return partial(step_batch, Plan(candidates, criterion, settings, first, most_steps, fewest_rows))


def _read_thresholds(
    direction: str, alpha_enter: float, alpha_remove: float, f_enter: Any, f_remove: Any
) -> tuple[bool, float, float]:
    if f_enter is None and f_remove is None:
        if not (0 <= alpha_enter <= 1 and 0 <= alpha_remove <= 1):
            raise ValueError(f"alpha_enter and alpha_remove must be from 0 to 1, not {alpha_enter} and {alpha_remove}")
        if direction == "both" and alpha_enter > alpha_remove:
            raise ValueError(
                f"alpha_enter={alpha_enter} above alpha_remove={alpha_remove} could cycle: "
                "a term would enter and leave again"
            )
        return True, alpha_enter, alpha_remove
    f_enter, f_remove = f_remove if f_enter is None else f_enter, f_enter if f_remove is None else f_remove
    if not direction or not (f_enter >= 0 and f_remove >= 0):
        raise ValueError("f_enter and f_remove must not be negative, and are only for criterion='f'")
    if direction == "both" and f_enter < f_remove:
        raise ValueError(f"f_enter={f_enter} below f_remove={f_remove} could cycle: a term would enter and leave again")
    return False, f_enter, f_remove


def _read_start(start: Any, direction: str, candidates: Candidates) -> np.ndarray:
    if start is None or isinstance(start, str):
        start = start or ("full" if direction == "backward" else "empty")
        one_of(start, "start (unless it is a list of terms)", ("empty", "full"))
        return candidates.forced | (start == "full")
    listed = read_terms(start, "start", candidates.names)
    if (listed & ~candidates.allowed).any():
        raise ValueError("start has a term that is excluded")
    listed = listed[candidates.allowed]
    return candidates.forced | listed | (False if candidates.needs is None else candidates.needs[listed].any(axis=0))


def step_batch(plan: Plan, batch: Batch, runner: Runner) -> StepwisePath:
    candidates, (start, forced) = plan.candidates, pack_sets(np.array([plan.start, plan.candidates.forced]))
    require_memory(batch.count * plan.most_steps * STEP_FIELDS, f"the steps of {batch.count:,} fits")
    totals, sets = np.empty((TOTALS, batch.count)), np.empty((batch.count, len(start)), np.intp)
    steps, step = np.empty((batch.count, plan.most_steps, STEP_FIELDS)), kernels.step.on(kernels.stepwise_target())

    def work(reduced: Reduced, _: Runner) -> None:
        problems = candidates.problems(reduced, totals, plan.fewest_rows)
        fits, count = reduced.fits, len(reduced.responses)
        if plan.criterion == "cp" and candidates.variance is None:
            candidates.estimate_noise(totals, fits, *problems.score(candidates.full_set())[..., 0])
            problems.headers[:, VARIANCE] = totals[NOISE, fits]
        members, finished = start[None].repeat(count, axis=0), np.ones(count, bool)
        moves = np.full((count, *steps.shape[1:]), np.nan)
        step(*problems, plan.settings, forced, members, moves, finished, problems.scratch())
        sets[fits], steps[fits] = members * (totals[STATUS, fits] == record.OK)[:, None], moves
        totals[STATUS, fits] = np.where(finished, totals[STATUS, fits], record.MAX_ITER)

    p = int(candidates.starts[-1])
    cost = p * min(p, batch.n) * plan.most_steps / 100
    for_each_reduced(
        candidates.only_these(Regression(batch, candidates.design, candidates.intercept)), runner, work, cost
    )
    warn_of_failures(totals[STATUS])
    return StepwisePath(
        names=candidates.names,
        _layout=batch.layout,
        _batch=batch,
        _candidates=candidates,
        _criterion=plan.criterion,
        _totals=totals,
        _sets=sets,
        _moves=steps[..., TERM],
        _shares=steps[..., RSS],
        _ranks=steps[..., RANK],
    )
