"""Repeats a selection on parts of the rows: cross-validation and the bootstrap."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..annotations import (
    Criterion,
    Data,
    NestedSelector,
    Selector,
)
from ..display import Table
from ..inputs.batch import NO_WEIGHTS, Batch, Chunk, Part
from ..inputs.reading import Regression, Rows, read_regression
from ..linear.reduction import Reduced, for_each_reduced
from ..linear.solving import solve_chunk
from ..results.estimates import Estimates, weighted_sums
from ..runner import Progress, ProgressChoice, Runner, make_runner, one_of, whole_number
from ..status import Status, quietly, warn_of_failures
from .exact import prepare_search
from .stepping import prepare_steps
from .table import ROUNDING_NOTE, BestSubsets

_UNPROVEN = "Time ran out on {:,} of the searches, so their subsets are not proven to be the best."
HeldOut = Callable[[Part, Chunk], np.ndarray]  # which rows of a chunk, (fits or 1, n)


class _Draws:
    """Random numbers for a fit of any length. They depend on that length alone, so a group is treated as if alone."""

    def __init__(self, seed: Any, draw: Callable[[np.random.Generator, int], np.ndarray]) -> None:
        self._first, self._draw = np.random.default_rng(seed), draw
        self._generators: dict[int, np.random.Generator] = {}

    def next(self, batch: Batch) -> dict[int, np.ndarray]:
        lengths = np.unique(getattr(batch, "sizes", batch.n)).tolist()
        if not self._generators:
            self._generators = {n: copy.deepcopy(self._first) for n in lengths[1:]} | dict.fromkeys(
                lengths[:1], self._first
            )
        return {n: self._draw(self._generators[n], n) for n in lengths}


def _for_rows(draws: dict[int, np.ndarray], part: Part, chunk: Chunk) -> np.ndarray:
    """Each fit's draws for the part's rows, (fits or 1, n); -1 for padding."""
    if chunk.lengths is None:
        return next(iter(draws.values()))[None, part.rows]
    lengths, kind_of_fit = np.unique(chunk.lengths, return_inverse=True)
    table = np.full((len(lengths), max(lengths.max(), part.rows.stop)), -1.0)
    for row, length in zip(table, lengths.tolist(), strict=True):
        row[:length] = draws[length]
    return table[:, part.rows][kind_of_fit]


def _in_fold(shuffled: dict[int, np.ndarray], folds: int, fold: int, part: Part, chunk: Chunk) -> np.ndarray:
    return _for_rows(shuffled, part, chunk) % folds == fold


def _without(held_out: HeldOut, part: Part, chunk: Chunk) -> Chunk:
    return chunk._replace(weights=(chunk.weights if chunk.weights.size else 1.0) * ~held_out(part, chunk))


def _resampled(draws: dict[int, np.ndarray], part: Part, chunk: Chunk) -> Chunk:
    lengths = part.n if chunk.lengths is None else np.clip(chunk.lengths[:, None] - part.first_row, 0, part.n)
    places = np.arange(part.n)
    rows = np.where(places < lengths, _for_rows(draws, part, chunk) * lengths, places).astype(np.intp)
    x, y, weights = chunk.x[0], chunk.y, chunk.weights
    weights = np.take_along_axis(weights, rows, axis=1) if weights.size else weights
    return chunk._replace(
        x=(np.take_along_axis(x, rows[..., None], axis=1),), y=np.take_along_axis(y, rows, axis=1), weights=weights
    )


def _read(X: Any, y: Any, options: dict[str, Any]) -> Regression:
    """Takes the arguments about the data out of `options`."""
    rows = Rows(
        options.pop("weights", None), options.pop("axis", -1), options.pop("data", None), options.pop("by", None)
    )
    problem = read_regression(X, y, options.pop("intercept", True), rows, options.pop("terms", None))
    if problem.batch.is_chunked:
        raise TypeError("resampling needs the data in memory; compute them first")
    return problem


def _count_unproven(found: Any) -> np.ndarray:
    """Return the counts of searches that timed out and that are RANK_DEFICIENT."""
    if not isinstance(found, BestSubsets):
        return np.zeros(2, np.intp)
    statuses = found._statuses
    return np.count_nonzero([~found._proven & (statuses == Status.OK), statuses == Status.RANK_DEFICIENT], axis=1)


def _describe_unproven(counts: np.ndarray) -> str:
    notes = _UNPROVEN.format(counts[0]), f"{counts[1]:,} of the searches are RANK_DEFICIENT. {ROUNDING_NOTE}"
    return " ".join(note for note, count in zip(notes, counts, strict=True) if count)


def cross_validate_size(
    X: Data,
    y: Data | None = None,
    *,
    folds: int = 10,
    method: NestedSelector = "exact",
    seed: Any = 0,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
    **options: Any,
) -> Table:
    """The prediction error of each model size, with the search ("exact" or "forward") repeated inside each fold.

    Gives `size`, `mse` and its `stderr` over the folds, and two marks: `best`, and `within_one_se`, the smallest
    size whose error is within one standard error of the best. `options` are those of `best_subsets`.
    """
    one_of(method, "method", NestedSelector)
    problem, runner = _read(X, y, options), make_runner(threads, False)
    batch, layout = problem.batch, problem.batch.layout
    if whole_number(folds, "folds", 2) > batch.n:
        raise ValueError(f"there are {folds} folds for {batch.n} rows")
    if fixed := options.keys() & {"criterion", "nbest", "size", "direction", "start"}:
        raise TypeError(f"cross_validate_size compares the best model of each size, so it takes no {fixed.pop()}")
    prepare: Callable[..., Any] = (
        prepare_search if method == "exact" else partial(prepare_steps, direction="forward", alpha_enter=1.0)
    )
    job = prepare(problem, **options)
    if options.get("max_size") is None:  # the whole table needs no limit, so a fold with fewer rows is not refused
        job = prepare(problem, **options | {"max_size": len(problem.design.terms)})
    shuffled, errors = _Draws(seed, np.random.Generator.permutation).next(batch), []
    unproven = np.zeros(2, np.intp)
    with quietly(), Progress(progress, folds, " folds") as bar:
        for fold in range(folds):
            held_out = partial(_in_fold, shuffled, folds, fold)
            training = batch.transformed(partial(_without, held_out))
            found = job(training, runner)
            unproven += _count_unproven(found)
            errors.append(_test_errors(problem, training, found, held_out, runner))
            bar.advance(1)
    warn_of_failures(found._statuses, _describe_unproven(unproven))
    squares, weights = np.array(errors).swapaxes(0, 1)
    with np.errstate(all="ignore"):
        mse, used = squares.sum(axis=0) / weights.sum(axis=0), (weights > 0).sum(axis=0)
        stderr = np.sqrt(np.sum(np.square(squares / weights - mse), axis=0, where=weights > 0) / (used * (used - 1)))
    best = np.argmin(np.nan_to_num(mse, nan=np.inf), axis=1)[:, None]
    simplest = np.argmax(mse <= np.take_along_axis(mse + np.nan_to_num(stderr), best, axis=1), axis=1)[:, None]
    steps = np.arange(mse.shape[1])
    sizes = steps + found._candidates.forced.sum()
    columns = {"size": np.broadcast_to(sizes, mse.shape), "mse": mse, "stderr": stderr}
    marks = {"best": (steps == best) & ~np.isnan(mse), "within_one_se": (steps == simplest) & ~np.isnan(mse)}
    return Table(
        f"{folds}-fold cross-validation",
        [""] * len(sizes),
        **{name: layout.wrap(v, model=None) for name, v in (columns | marks).items()},
    ).about(layout)


def _fit_subsets(reduced: Reduced, columns: np.ndarray, intercept: bool) -> np.ndarray:
    """The (fits, sizes, p) slopes of each subset of `columns`, zero for the others."""
    (fits, sizes, p), first = columns.shape, int(intercept)
    width = int(columns.sum(axis=2).max(initial=0))
    chosen = np.argsort(~columns, axis=2, kind="stable")[..., :width]
    # The means go back in as a first row, since they set the level at which a column counts as dependent.
    rows = np.zeros((fits, first + p, first + reduced.responses.shape[1]))
    rows[:, first:, first:] = reduced.designs
    if intercept:
        rows[:, :, 0] = np.sqrt(reduced.weight)[:, None] * np.insert(reduced.means[:, :-1], 0, 1.0, axis=1)
    places = np.concatenate([np.zeros((fits, sizes, first), np.intp), chosen + first], axis=2)
    x = rows[np.arange(fits)[:, None, None], places]
    x[:, :, first:] *= np.take_along_axis(columns, chosen, axis=2)[..., None]
    height = max(x.shape[3], x.shape[2])  # zero rows make up for those that the reduction took
    design, y = np.zeros((fits * sizes, height, x.shape[2])), np.zeros((fits * sizes, height))
    design[:, : x.shape[3]] = x.reshape(fits * sizes, *x.shape[2:]).mT
    y[:, first : x.shape[3]] = reduced.responses.repeat(sizes, axis=0)
    found = solve_chunk(Chunk((design,), y, NO_WEIGHTS), False, Estimates.empty(fits * sizes, first + width)).params
    slopes, found = np.zeros(columns.shape), found[first:].T.reshape(fits, sizes, width)
    np.put_along_axis(slopes, chosen, np.where(found == found, found, 0.0), axis=2)
    return slopes


def _test_errors(problem: Regression, training: Batch, found: Any, held_out: HeldOut, runner: Runner) -> np.ndarray:
    """(2, fits, sizes): the weighted squared error on the held-out rows, and their weight."""
    candidates = found._candidates
    train, test = (candidates.only_these(problem._replace(batch=batch)) for batch in (training, problem.batch))
    columns = np.repeat(found._masks_by_size()[..., candidates.allowed], candidates.widths, axis=2)
    errors, sizes = np.empty((2, *columns.shape[:2])), columns.shape[1]

    def work(reduced: Reduced, _: Runner) -> None:
        slopes = _fit_subsets(reduced, columns[reduced.fits], problem.intercept)
        slopes[columns[reduced.fits].sum(axis=2) + problem.intercept > reduced.rows[:, None]] = np.nan
        for which, part, chunk in reduced.rows_in(test.batch, test.k + sizes):
            weights = chunk.effective_weights() * held_out(part, chunk)
            x = chunk.x[0] - reduced.means[which, None, :-1]
            residuals = (chunk.y - reduced.means[which, -1:])[:, None] - slopes[which] @ x.mT
            errors[0, part.fits] = weighted_sums(np.square(residuals), weights[:, None])
            errors[1, part.fits] = weights.sum(axis=1, keepdims=True)

    for_each_reduced(train, runner, work, cost=2 * sizes * train.k * min(train.k, training.n))
    return errors + 0 * found._shares[:, :sizes]


def bootstrap_inclusion(
    X: Data,
    y: Data | None = None,
    *,
    resamples: int = 200,
    method: Selector = "exact",
    criterion: Criterion = "bic",
    seed: Any = 0,
    threads: int | None = None,
    progress: ProgressChoice = "auto",
    **options: Any,
) -> Table:
    """The `frequency` with which each term is selected when the rows are drawn with replacement.

    `method` is "exact", or a direction of `stepwise`. `options` go to that function.
    """
    one_of(method, "method", Selector)
    problem, runner, draws = _read(X, y, options), make_runner(threads, False), _Draws(seed, np.random.Generator.random)
    if criterion is None:
        raise ValueError("the bootstrap needs a criterion, to choose one model from each resample")
    job: Callable[..., Any] = (
        prepare_search(problem, criterion=criterion, **options)
        if method == "exact"
        else prepare_steps(problem, direction=method, criterion=criterion, **options)
    )
    counts, solved = np.zeros((problem.batch.count, len(problem.design.terms))), np.zeros(problem.batch.count)
    unproven = np.zeros(2, np.intp)
    with quietly(), Progress(progress, resamples, " resamples") as bar:
        for _ in range(whole_number(resamples, "resamples", 1)):
            found = job(problem.batch.transformed(partial(_resampled, draws.next(problem.batch))), runner)
            best_sets = found._sets.reshape(len(counts), -1, found._sets.shape[-1])[:, 0]
            counts += found._candidates.masks(best_sets) * (found._statuses == 0)[:, None]
            solved += found._statuses == 0
            unproven += _count_unproven(found)
            bar.advance(1)
    warn_of_failures(np.where(solved > 0, 0, found._statuses), _describe_unproven(unproven))
    frequency = problem.batch.layout.wrap(counts / np.where(solved > 0, solved, np.nan)[:, None], term=found.names)
    return Table(f"Inclusion in {resamples} resamples", found.names, frequency=frequency).about(problem.batch.layout)
