"""One hard problem's search: its ranking and thresholds, its clock, and rounds of branching on threads."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..kernels.cpu.search import FULL_RSS, GUARDED, LOST_RANK, NODES
from ..kernels.cpu.selection import tabulate_criterion
from ..kernels.least_squares import rank_tolerance
from ..kernels.subsets import criteria, ranking
from ..kernels.subsets.basis import INTERCEPT, ROWS
from ..kernels.subsets.search import node_nanoseconds
from ..runner import Progress, Runner
from ..status import warn
from .candidates import Problems
from .search import BUDGET, Open, Rankings, Search

BUNDLES = 64  # that open work is dealt into whatever the threads, so that the result never depends on them
_COPIED_VALUES = 2**23  # of the ranking, in a round
_MAX_CONCURRENT_ENTRIES = 2**27  # of the root matrices of a round's bundles, which bounds memory on many threads
_PROBES = 100
_FIRST_FORECAST_SECONDS = 2.0
_HOPELESS_SECONDS = 86400.0


class Hunt:
    def __init__(
        self, search: Search, problem: Problems, rankings: Rankings, deadline: float, runner: Runner, progress: Progress
    ) -> None:
        self.search, self.problem, self.rankings, self.deadline = search, problem, rankings, deadline
        self.summary, self._runner, self._progress = rankings.summaries[0], runner._replace(progress=False), progress
        self.may_warn, self._started, self._forecast_due = (
            deadline == math.inf,
            time.monotonic(),
            _FIRST_FORECAST_SECONDS,
        )

    @property
    def has_time(self) -> bool:
        return time.monotonic() < self.deadline

    def share(self, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """On threads. An item whose turn comes after the deadline gives None."""
        return self._runner.map(lambda item: work(item) if self.has_time else None, items)

    def count(self, nodes: float) -> None:
        self.summary[NODES] += nodes
        self._progress.advance(nodes)

    def open_root(self, full_rss: float | None) -> None:
        """For a problem that did not begin there. Given its `full_rss`, it is known to have full rank."""
        if full_rss is not None:
            self.summary[[NODES, GUARDED, FULL_RSS]] = 1, 1, full_rss
        elif not self.summary[NODES]:
            self.search.run(self.problem, self.rankings, None, budget=0.0)

    def open_wide_root(self) -> None:
        """Record what the kernel would for more non-constant columns than rows, without building the root node."""
        header = self.problem.headers[0]
        lost_rank = self.problem.starts[-1] - (header[ROWS] - header[INTERCEPT])
        self.summary[[NODES, GUARDED, LOST_RANK, FULL_RSS]] = 1, 1, lost_rank, 0

    @cached_property
    def _keys(self) -> tuple[np.ndarray, float]:
        """As the kernel has them, and the RSS of a perfect fit."""
        p, (header,), (y,) = int(self.problem.starts[-1]), self.problem.headers, self.problem.responses
        keys, tss, full = np.empty(2 * p + 2), y @ y, (self.summary[FULL_RSS], p - self.summary[LOST_RANK])
        with np.errstate(all="ignore"):
            tabulate_criterion(p, self.search.kind, self.search.penalty, header, tss, *full, keys)
            return keys, rank_tolerance(header[ROWS]) ** 2 * np.fmax(header[-1] ** 2 / tss, 1.0)

    def threshold(self, size: int) -> float:
        """The RSS that a subset must reach."""
        search, rank = self.search, int(max(self.search.fewest_columns[size] - self.summary[LOST_RANK], 0))
        row = (size - search.smallest) * search.nbest * (search.kind == criteria.RSS_ALONE) + search.nbest - 1
        return criteria.rss_for(self._keys[0], self.rankings.scores[0, row, ranking.KEY] * (1 + 2 * criteria.TIE), rank)

    def is_open(self, size: int) -> bool:
        """Whether the model of all terms is good enough, for a subset of this size to be."""
        return bool(self.threshold(size) >= self.summary[FULL_RSS] * (1 - 1e-9))

    def enter(self, sizes: np.ndarray, sets: np.ndarray, rss: np.ndarray, ranks: np.ndarray) -> None:
        (keys, floor), scores = self._keys, np.empty((len(sets), ranking.SCORES))
        scores[:, ranking.KEY] = criteria.key_of(keys, np.maximum(rss, floor), ranks.astype(np.intp))
        scores[:, ranking.RSS], scores[:, ranking.SIZE], scores[:, ranking.RANK] = rss, sizes, ranks
        self.search.merge(self.rankings, scores, sets)

    def branch(self, pool: Open, most: float = math.inf, until: float = math.inf) -> Open:
        """Search the tasks, for about the `most` nanoseconds of work and `until` a time. Returns what is still open."""
        spent = 0.0
        while len(pool.tasks) and spent < most and self.has_time and time.monotonic() < until:
            before, each = self.summary[NODES], node_nanoseconds(pool.free_terms().max())
            pool = self._round(pool, float(np.clip(most / 8, BUDGET / 10, BUDGET)))
            spent += (self.summary[NODES] - before) * each
            if len(pool.tasks) and self.may_warn and time.monotonic() - self._started > self._forecast_due:
                self._forecast(pool, most)
        return pool

    def _round(self, pool: Open, budget: float) -> Open:
        # A bundle is searched from its end. With the small tasks there, the pool stays small.
        free = pool.free_terms()
        count = min(
            BUNDLES,
            len(free),
            max(_COPIED_VALUES // self.rankings.scores.size, 1),
            max(_MAX_CONCURRENT_ENTRIES // (int(free.max()) + 1) ** 2, 1),
            1 + int(np.square(free + 4).sum()) // 1000,
        )
        order, before = np.argsort(-free, kind="stable"), self.summary[NODES]
        bundles = [pool.pick(order[i::count]) for i in range(count)]

        def work(bundle: Open) -> tuple[Rankings, Open]:
            own = self.rankings.copy()
            return own, self.search.run(self.problem, own, bundle, budget)[1]

        for i, outcome in enumerate(self.share(work, bundles)):
            if outcome is not None:
                own, bundles[i] = outcome
                self.search.merge(self.rankings, own.scores[0], own.members[0])
                self.count(own.summaries[0, NODES] - before)
        return Open.joined(bundles)

    def _forecast(self, pool: Open, most: float) -> None:
        """The size of the whole tree, by Knuth's random probes. They tend to fall short."""
        probed, nodes, elapsed = self.rankings.copy(), self.summary[NODES], time.monotonic() - self._started
        self._forecast_due = 2 * elapsed
        if not self.search.is_large and most > 1e9 * _HOPELESS_SECONDS:
            whole = Open(np.tile(self.search.whole, (_PROBES, 1)), np.zeros(_PROBES))
            self.search.run(self.problem, probed, whole, math.inf, seed=int(nodes) | 1)
            total = float(max((probed.summaries[0, NODES] - nodes) / _PROBES, 2 * nodes))
            self._progress.advance(0, total)
            self.expect(total / nodes * elapsed)

    def expect(self, seconds: float) -> None:
        """Warn, once, of a search that looks hopeless."""
        if self.may_warn and seconds > _HOPELESS_SECONDS:
            self.may_warn = False
            warn(
                f"This search may need {seconds / 86400:.2g} days. "
                "It goes on; to bound it pass time_limit, max_size or a criterion, or use stepwise."
            )
