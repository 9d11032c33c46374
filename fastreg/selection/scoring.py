"""Scores given subsets, and measures how far each is from the best."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np

from .. import chunked
from ..annotations import (
    Criterion,
    Data,
    Floats,
    Tabular,
    Terms,
)
from ..inputs.batch import Batch, split
from ..inputs.labels import by_name
from ..inputs.per_fit import in_order_of_fits, read_per_fit
from ..inputs.reading import Regression, Rows, read_regression
from ..kernels.subsets import criteria
from ..linear.reduction import Reduced, for_each_reduced
from ..results.schema import Listed, output, result_class
from ..runner import ProgressChoice, Runner, make_runner, require_memory
from ..status import warn_of_failures
from .candidates import N_OBS, STATUS, TOTALS, TSS, Candidates, pack_sets, read_candidates, read_criterion
from .exact import search_batch
from .hierarchy import first_lacking
from .search import Search
from .table import BestSubsets, Subsets

_SETS_PER_CHUNK = 2**24  # divided by the work for one


def score_subsets(
    X: Data,
    y: Data | None = None,
    masks: Data | None = None,
    *,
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
) -> "ScoredSubsets":
    """The statistics of each subset in `masks`, which is (terms,), (m, terms) or (*batch, m, terms).

    Without `masks` it scores all 2^terms subsets: row i has term j if bit j of i is set. Under `hierarchy` or
    `requires`, subsets that lack a needed term are left out of those, and refused among `masks`.
    """
    problem = read_regression(X, y, intercept, Rows(weights, axis, data, by), terms)
    candidates, batch = (
        read_candidates(problem, variance=variance, hierarchy=hierarchy, requires=requires),
        problem.batch,
    )
    count = len(candidates.names)
    if masks is None or (isinstance(masks, str) and masks == "all"):
        require_memory((2 * batch.count + 1) * 2.0 ** min(count, 1000), f"all 2^{count} subsets")
        sets = np.arange(2**count, dtype=np.intp)
        for term, needed in enumerate(() if candidates.needs is None else pack_sets(candidates.needs)[:, 0]):
            sets = sets[(sets >> term & 1 == 0) | (sets & needed == needed)]
        sets = sets[:, None]
    else:
        masks = np.atleast_2d(in_order_of_fits(by_name(masks, candidates.names, "masks"), "masks", batch.layout, 2))
        if masks.shape[-1] != count or (masks.dtype != bool and not np.isin(masks, (0, 1)).all()):
            raise ValueError(f"masks must hold a truth value for each of the {count} terms; it has shape {masks.shape}")
        sets = pack_sets(masks := masks.astype(bool, copy=False))
        if candidates.needs is not None and (term := first_lacking(candidates.needs, masks).max(initial=-1)) >= 0:
            raise ValueError(
                f"a mask has {candidates.names[term]!r} without all the terms that it needs; see hierarchy"
            )
    batch.extras["sets"] = read_per_fit(sets, "masks", batch.layout, core=2)
    return chunked.run(
        partial(_score, candidates, sets if sets.ndim == 2 else None), batch, make_runner(threads, progress)
    )


def _score(candidates: Candidates, shared: np.ndarray | None, batch: Batch, runner: Runner) -> "ScoredSubsets":
    sets = np.ascontiguousarray(batch.extras["sets"].raw(slice(None)), np.intp) if shared is None else shared[None]
    m, p = sets.shape[1], int(candidates.starts[-1])
    require_memory(2 * batch.count * m, f"the scores of {m:,} subsets for {batch.count:,} fits")
    outcomes, totals = np.empty((2, batch.count, m)), np.empty((TOTALS, batch.count))
    work_per_set = 20 + min(p, batch.n) ** 2

    def work(reduced: Reduced, inner: Runner) -> None:
        problems, fits = candidates.problems(reduced, totals), reduced.fits
        own = sets if len(sets) == 1 else sets[fits]
        if p < batch.n:
            candidates.estimate_noise(totals, fits, *problems.score(candidates.full_set())[..., 0])

        def score(run: slice) -> None:
            outcomes[:, fits, run] = problems.score(own[:, run])

        inner.map(score, split(m, _SETS_PER_CHUNK / work_per_set / len(reduced.responses), inner))

    for_each_reduced(
        candidates.only_these(Regression(batch, candidates.design, candidates.intercept)),
        runner,
        work,
        m * work_per_set / 30,
    )
    warn_of_failures(totals[STATUS])
    return ScoredSubsets(
        names=candidates.names,
        _layout=batch.layout,
        _batch=batch,
        _candidates=candidates,
        _totals=totals,
        _shares=outcomes[0],
        _ranks=outcomes[1],
        _sets=sets,
        _runner=runner,
    )


@result_class
class ScoredSubsets(Subsets):
    """What `score_subsets` returns. Asking for a gap runs an exact search."""

    _runner: Runner

    def _optimum(self, criterion: Any, largest: int) -> BestSubsets:
        kind, penalty = (criteria.RSS_ALONE, 0.0) if criterion is None else read_criterion(criterion)
        return search_batch(
            self._candidates,
            Search(self._candidates, kind, penalty, 1, None, largest),
            criterion,
            math.inf,
            self._require_batch(),
            self._runner,
        )

    @cached_property
    def _excess(self) -> tuple[np.ndarray, np.ndarray]:
        best = np.take_along_axis(self._optimum(None, int(self._sizes.max(initial=0)))._shares, self._sizes, axis=1)
        return np.where(self._shares - best <= criteria.TIE * best, 0.0, self._shares - best), best

    @output(np.float64, "model", listed=Listed.NOWHERE)
    def gap(self) -> np.ndarray:
        """Each subset's RSS less the least RSS of its size: zero for an optimal one."""
        return self._excess[0] * self._total(TSS)

    @output(np.float64, "model", listed=Listed.NOWHERE)
    def relative_gap(self) -> np.ndarray:
        """`gap` over that least RSS."""
        excess, best = self._excess
        with np.errstate(all="ignore"):
            return np.where(excess == 0, 0.0, excess / best)

    def criterion_gap(self, criterion: Criterion = "bic", max_size: int | None = None) -> Floats:
        """How much worse each subset is by `criterion` than the best of any size, up to `max_size`."""
        problem = Regression(self._require_batch(), self._candidates.design, self._candidates.intercept)
        best = self._optimum(criterion, self._candidates.read_max_size(max_size, problem, read_criterion(criterion)[0]))
        gap = self._badness(criterion) - best._badness(criterion)
        return self._present(np.where(np.abs(gap) <= 1e-9 * self._total(N_OBS), 0.0, gap), "model")
