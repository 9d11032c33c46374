"""Good subsets of every size, before any branching: they set the thresholds, and are the answer if time runs out."""

import time

import numpy as np

from ..kernels.cpu import selection as kernels
from ..kernels.cpu.search import LOST_RANK
from ..kernels.simd.targets import POOLED
from .candidates import pack_sets
from .hunt import Hunt
from .search import BUDGET

_RESTARTS = 3


class Seeds:
    """The best subset so far of each size."""

    def __init__(self, hunt: Hunt) -> None:
        self._hunt, search = hunt, hunt.search
        self._forced, self._space = pack_sets(search.candidates.forced), hunt.problem.scratch()
        self.sets, self._rss = np.tile(self._forced, (search.largest + 2, 1)), np.full(search.largest + 2, np.inf)
        self._step = 0.5 * hunt.problem.designs.size  # nanoseconds for a move

    def _improve(self, sizes: np.ndarray, sets: np.ndarray, goes_on: bool, swaps: bool) -> None:
        hunt, outcomes, sets = self._hunt, np.empty((2, len(sizes))), sets.copy()
        kernels.improve.on(POOLED)(*hunt.problem, self._forced, sizes, (goes_on, swaps), sets, outcomes, self._space)
        for size, members, rss in zip(sizes.tolist(), sets, outcomes[0].tolist(), strict=True):
            if rss < self._rss[size]:
                self.sets[size], self._rss[size] = members, rss
        if hunt.search.nbest > 1:  # a list knows a subset again only by the same digits
            outcomes = hunt.problem.score(sets[None])[:, 0]
        hunt.enter(sizes, sets, *outcomes)

    def go_forward(self) -> np.ndarray:
        """Returns the sizes that could still win. Under a criterion the path need not go far."""
        search, first = self._hunt.search, self._hunt.search.smallest
        while first <= search.largest and (first == search.smallest or self._hunt.is_open(first)):
            sizes = np.arange(first, min(max(4 * first, 32 if search.is_large else search.largest), search.largest) + 1)
            self._improve(sizes, self.sets[[max(first - 1, 0)] * len(sizes)], goes_on=True, swaps=False)
            first = sizes[-1] + 1
        return np.array([size for size in range(search.smallest, first) if self._hunt.is_open(size)], np.intp)

    def _swap(self, sizes: np.ndarray, starts: np.ndarray, until: float) -> None:
        costs = np.cumsum(4 * self._step * (sizes + 1)) // BUDGET
        for run in np.split(np.arange(len(sizes)), np.flatnonzero(np.diff(costs)) + 1):
            if len(run) and time.monotonic() < until:
                self._improve(sizes[run], starts[run], goes_on=False, swaps=True)

    def polish(self, sizes: np.ndarray, until: float) -> None:
        """By swaps: from the forward path, the backward one, the neighbouring sizes and, if it is cheap, at random."""
        search, rng = self._hunt.search, np.random.default_rng(0)
        self._swap(sizes, self.sets[sizes], until)
        forced, cost = search.candidates.forced, 4 * self._step * sizes.sum()
        if not len(sizes) or time.monotonic() > until or cost > 20 * BUDGET:
            return
        if not self._hunt.summary[LOST_RANK] and not search.is_large:
            self._improve(sizes[::-1], pack_sets(np.ones((len(sizes), len(forced)), bool)), goes_on=True, swaps=False)
        for neighbours in (sizes + 1, np.maximum(sizes - 1, 0)):
            self._swap(sizes[known := np.isfinite(self._rss[neighbours])], self.sets[neighbours[known]], until)
        for _ in range(_RESTARTS if cost < BUDGET / 4 and search.candidates.needs is None else 0):
            ranks = rng.random((len(sizes), len(forced))) - forced
            self._swap(sizes, pack_sets(ranks.argsort(axis=1).argsort(axis=1) < sizes[:, None]), until)
