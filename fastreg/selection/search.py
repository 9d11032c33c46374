"""The question that an exact search answers, and the first budget that it spends on every problem."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu import search as kernels
from ..kernels.cpu.search import FULL_RSS, NODES, OPEN_TASKS
from ..kernels.simd.targets import POOLED
from ..kernels.subsets import criteria, ranking
from ..kernels.subsets.basis import INTERCEPT, ROWS, VARIANCE
from ..kernels.subsets.search import TASK_SETS, node_nanoseconds
from ..runner import require_memory
from .candidates import Candidates, Problems, compress_sets, expand_sets, unpack_sets
from .hierarchy import count_subsets
from .screening import Winners

BUDGET = 3e7  # nanoseconds, for one call of a kernel
_MOST_COLUMNS_AT_ONCE = 256  # beyond which a problem does not begin at the root
_MAX_DENSE_COLUMNS = 2048  # beyond which nodes over all columns, at 16 p² bytes each, are avoided
# Insertion into a ranking is linear in `nbest`, so a larger `nbest` is accepted only if few subsets exist.
_MAX_NBEST, _MAX_TABLE_ROWS = 10_000, 100_000


class Rankings(NamedTuple):
    """The state of some problems' searches."""

    scores: np.ndarray  # (problems, rows, SCORES)
    members: np.ndarray  # (problems, rows, words)
    summaries: np.ndarray  # (problems, SUMMARY)

    def pick(self, run: slice) -> "Rankings":
        return Rankings(self.scores[run], self.members[run], self.summaries[run])

    def copy(self) -> "Rankings":
        return Rankings(self.scores.copy(), self.members.copy(), self.summaries.copy())


class Open(NamedTuple):
    """Tasks that are still to be searched, and a floor under each one's RSS."""

    tasks: np.ndarray
    floors: np.ndarray

    @classmethod
    def of(cls, size: int, kept: np.ndarray, free: np.ndarray | None = None, floor: float = 0.0) -> "Open":
        """From (tasks, words) sets."""
        sets = [np.full((len(kept), TASK_SETS), size), kept, np.zeros_like(kept) if free is None else free]
        return cls(np.hstack(sets).astype(np.intp, copy=False), np.full(len(kept), floor))

    @classmethod
    def joined(cls, pools: "Sequence[Open]") -> "Open":
        return cls(*(np.concatenate(arrays) for arrays in zip(*pools, strict=True)))

    def pick(self, which: Any) -> "Open":
        return Open(self.tasks[which], self.floors[which])

    def within(self, low: int, high: int) -> "Open":
        """For these sizes only."""
        tasks = self.tasks.copy()
        tasks[:, 0], tasks[:, 1] = np.maximum(tasks[:, 0], low), np.minimum(tasks[:, 1], high)
        return Open(tasks, self.floors).pick(tasks[:, 0] <= tasks[:, 1])

    def map_sets(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Open":
        """Return these tasks with `convert` applied to their kept and free sets."""
        sets = map(convert, np.hsplit(self.tasks[:, TASK_SETS:], 2))
        return Open(np.hstack([self.tasks[:, :TASK_SETS], *sets]), self.floors)

    def free_terms(self) -> np.ndarray:
        words = (self.tasks.shape[1] - TASK_SETS) // 2
        return np.bitwise_count(self.tasks[:, -words:].view(np.uintp)).sum(axis=1, dtype=np.intp)


class Search:
    """One call's question: which sizes, how many subsets, and by what criterion."""

    def __init__(
        self,
        candidates: Candidates,
        kind: int,
        penalty: float,
        nbest: int,
        smallest: int | None,
        largest: int,
        fewest_rows: int = 0,
    ) -> None:
        self.candidates, self.fewest_rows, self.kind, self.penalty = candidates, fewest_rows, kind, penalty
        forced, p = candidates.forced, int(candidates.starts[-1])
        self.included = int(np.count_nonzero(forced))
        self.smallest, self.largest = self.included if smallest is None else smallest, largest
        listed = self._count_table_rows(nbest)
        self.nbest, self._lists = max(listed), len(listed)
        require_memory(self.nbest * self._lists * (ranking.SCORES + 3), f"the {nbest:,} best subsets")
        self.list_of_row = np.repeat(np.arange(len(listed)), listed)
        # Those of the ranking that can fill
        self.rows = np.flatnonzero(np.arange(self.nbest) < np.array(listed)[:, None])
        self.whole = kernels.whole_task(forced, self.smallest, largest)
        widths = np.concatenate([[0], candidates.widths[forced], np.sort(candidates.widths[~forced])])
        self.fewest_columns = np.cumsum(widths)
        self.may_screen = self.nbest == 1 and not self.smallest and p == len(forced) and candidates.needs is None
        self.is_large, self._depth = p > _MOST_COLUMNS_AT_ONCE, largest - self.included + 1
        self.avoids_dense_nodes = p > _MAX_DENSE_COLUMNS
        self.dive = node_nanoseconds(p) * (largest + 2)
        self.cost = min(BUDGET, 2 ** min(p / 4, 30) * node_nanoseconds(p)) / 10

    def _count_table_rows(self, nbest: int) -> list[int]:
        """Return the row count of each size or, under a criterion, of the single list. Rejects an oversize `nbest`."""
        counts, total, is_per_size = [], 0, self.kind == criteria.RSS_ALONE
        for size in range(self.smallest, self.largest + 1):
            max_count = nbest if is_per_size else nbest - total
            if not max_count:
                break
            counts.append(self._count(size - self.included, min(max_count, _MAX_TABLE_ROWS + 1)))
            total += counts[-1]
            if nbest > _MAX_NBEST and total > _MAX_TABLE_ROWS:
                raise ValueError(
                    f"nbest={nbest:,} exceeds the limit of {_MAX_NBEST:,}, which applies to a table of more than "
                    f"{_MAX_TABLE_ROWS:,} subsets; reduce nbest or max_size, or enumerate subsets with score_subsets"
                )
        return counts if is_per_size else [total]

    def _count(self, extra: int, most: int) -> int:
        """The subsets with so many terms beyond the included ones."""
        free, needs = ~self.candidates.forced, self.candidates.needs
        if needs is None:
            return min(math.comb(len(free) - self.included, extra), most) if most > 1 else 1
        return count_subsets(needs[np.ix_(free, free)], extra, most)

    def empty_rankings(self, count: int) -> Rankings:
        rows, words = self._lists * self.nbest, (len(self.whole) - TASK_SETS) // 2
        require_memory(count * rows * (ranking.SCORES + words), f"the tables of {count:,} searches")
        return Rankings(*kernels.empty_rankings(count, rows, words))

    def run(
        self, problems: Problems, rankings: Rankings, given: Open | None, budget: float = BUDGET, seed: int = 0
    ) -> tuple[int, Open]:
        """Returns how many problems it reached, and what the last of them left open."""
        # Without a given variance, the kernel derives that of Cp from the column count.
        needs_all_columns = self.kind == criteria.CP and self.candidates.variance is None
        if given is None or not self.avoids_dense_nodes or needs_all_columns:
            return self._run_kernel(problems, rankings, given, budget, seed)
        is_used = self._find_used_terms(rankings, given)
        compress, expand = partial(compress_sets, is_used=is_used), partial(expand_sets, is_used=is_used)
        compact = rankings._replace(members=compress(rankings.members))
        reached, left = self._run_kernel(problems.take_terms(is_used), compact, given.map_sets(compress), budget, seed)
        rankings.members[:] = expand(compact.members)
        return reached, left.map_sets(expand)

    def _find_used_terms(self, rankings: Rankings, given: Open) -> np.ndarray:
        """Return a mask of the terms in the tasks and in one problem's ranking, and of those that they require."""
        sets = np.vstack([*np.hsplit(given.tasks[:, TASK_SETS:], 2), rankings.members[0]])
        is_used = unpack_sets(np.bitwise_or.reduce(sets), len(self.candidates.forced))
        is_used[: self.largest] = True  # the kernel's arrays by size have the length of the term count
        needs = self.candidates.needs
        return is_used if needs is None else is_used | needs[is_used].any(axis=0)

    def _get_stack_depth(self, problems: Problems, given: Open | None) -> int:
        """Among single columns the last two terms are scored in closed form, so they need no node."""
        has_single_columns = problems.starts[-1] == len(problems.starts) - 1
        if not (self.avoids_dense_nodes and has_single_columns):
            return self._depth
        tasks = self.whole[None] if given is None else given.tasks
        kept_counts = np.bitwise_count(np.hsplit(tasks[:, TASK_SETS:], 2)[0].view(np.uintp)).sum(axis=1, dtype=np.intp)
        return int((tasks[:, 1] - kept_counts - 2).max(initial=1))

    def _run_kernel(
        self, problems: Problems, rankings: Rankings, given: Open | None, budget: float, seed: int
    ) -> tuple[int, Open]:
        count, widest = 0 if given is None else len(given.tasks), None
        task_length = TASK_SETS + 2 * rankings.members.shape[2]
        left = Open(np.empty((count + self._depth + 2, task_length), np.intp), np.empty(count + self._depth + 2))
        if given is not None:
            left.tasks[:count], left.floors[:count] = given
            rankings.summaries[0, OPEN_TASKS] = count
            widest = int(given.free_terms().max(initial=0) * self.candidates.widths.max())
        settings = self.kind, self.penalty, self.nbest, budget, seed
        space = problems.scratch(self._get_stack_depth(problems, given), widest)
        reached = kernels.search.on(POOLED)(
            *problems, settings, self.whole, self.fewest_columns, *rankings, *left, space
        )
        return reached, left.pick(slice(int(rankings.summaries[reached - 1, OPEN_TASKS])))

    def merge(self, rankings: Rankings, scores: np.ndarray, members: np.ndarray) -> None:
        """Enter rows on one problem's ranking."""
        settings = self.nbest, self.smallest if self.kind == criteria.RSS_ALONE else -1
        kernels.merge_rankings.on(POOLED)(settings, rankings.scores[0], rankings.members[0], scores, members)

    def settle(self, winners: Winners, headers: np.ndarray, tss: np.ndarray, rankings: Rankings) -> None:
        """Complete the rankings of the responses that screening has settled."""
        settled, sets, shares = winners.settled, winners.sets[: self.largest + 1], winners.shares[: self.largest + 1]
        sizes, p = np.arange(len(sets))[:, None], len(winners.sets) - 1
        if self.kind != criteria.RSS_ALONE:
            rows, intercept, keys = headers[:, ROWS].max(initial=1), headers[0, INTERCEPT], np.empty(2 * len(sets))
            criteria.tabulate_keys(self.kind, self.penalty, rows, intercept, 1.0, len(sets), keys)
            variance = (
                headers[:, VARIANCE] / tss if headers[0, VARIANCE] > 0 else winners.shares[p] / (rows - intercept - p)
            )
            scores = shares * keys[::2, None] + variance * keys[1::2, None]
            sizes = np.argmax(scores <= scores.min(axis=0) * (1 + criteria.TIE), axis=0)[None]
            sets, shares = (np.take_along_axis(values, sizes, axis=0) for values in (sets, shares))
        rankings.scores[..., ranking.RSS], rankings.scores[..., ranking.RANK], rankings.members[..., 0] = (
            shares.T,
            sizes.T,
            sets.T,
        )
        rankings.summaries[:, NODES], rankings.summaries[:, FULL_RSS] = settled * 2.0**p, winners.shares[p]
        rankings.scores[~settled, :, ranking.RSS :], rankings.members[~settled] = math.nan, 0

    def begin(self, problems: Problems, rankings: Rankings, budget: float) -> dict[int, Open]:
        """Give each problem its first budget, which is enough for most. Returns what is open, by problem."""
        if self.is_large:  # even its root may take long
            return {i: Open(self.whole[None], np.zeros(1)) for i in np.flatnonzero(problems.headers[:, ROWS]).tolist()}
        first, unfinished = 0, {}
        while first < len(problems.responses):
            rest = slice(first, None)
            reached, left = self.run(problems.pick(rest), rankings.pick(rest), None, max(budget, self.dive))
            first += reached
            if len(left.tasks):
                unfinished[first - 1] = left
        return unfinished

    def floors_by_size(self, pool: Open) -> np.ndarray:
        sizes = np.arange(self.smallest, self.largest + 1)
        covered = (pool.tasks[:, :1] <= sizes) & (sizes <= pool.tasks[:, 1:2])
        return np.where(covered, np.maximum(pool.floors, 0)[:, None], math.inf).min(axis=0, initial=math.inf)
