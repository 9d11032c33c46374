"""Finishes a hard problem: it seeds every size, then gives each to the test that suits it, the cheap ones first."""

import math
import time

import numpy as np

from ..kernels.cpu import large, search, selection
from ..kernels.cpu.search import FULL_RSS
from ..kernels.simd.targets import POOLED
from .candidates import pack_sets, unpack_sets
from .gram import Root
from .hunt import Hunt
from .pricing import Pricer
from .search import BUDGET, Open
from .seeding import Seeds
from .sifting import Sifter, sifting_nanoseconds

_WIDE = 1.5  # columns per row, from which the general search has bounds too late to matter
_MOST_PRICED = 1 / 8  # of the terms, as a size


def compile_all() -> None:
    for kernel in (search.search, search.merge_rankings, selection.improve, selection.score, large.price_terms):
        kernel.on(POOLED)
    for target in large.SIEVES.values():
        large.sift_matrix.on(target)


class Prover:
    def __init__(self, hunt: Hunt) -> None:
        self._hunt, self._forced = hunt, hunt.search.candidates.forced
        self._root, self._free = Root(hunt.problem, self._forced), len(self._forced) - hunt.search.included
        self._is_single = bool((hunt.search.candidates.widths[~self._forced] == 1).all())
        self._is_very_wide = hunt.search.avoids_dense_nodes and self._root.is_wide
        if self._is_very_wide:
            hunt.open_wide_root()
        else:
            hunt.open_root(self._root.full_rss if hunt.search.is_large else None)
        self._seeds = Seeds(hunt)

    def _sifting_cost(self, size: int) -> float:
        return sifting_nanoseconds(self._free, size - self._hunt.search.included) if self._is_single else math.inf

    def _suits_pricing(self, size: int) -> bool:
        search = self._hunt.search
        return (
            search.is_large and size - search.included <= _MOST_PRICED * self._free and self._root.least_eigenvalue > 0
        )

    def _suits_sifting(self, size: int) -> bool:
        cost = self._sifting_cost(size)
        return cost < BUDGET / 10 + 20 * self._free**2 or (cost < math.inf and self._root.columns_per_row >= _WIDE)

    def _fill_list(self, size: int) -> None:
        """With the best neighbours of the seed, so that the last of `nbest` rows is a fair threshold."""
        hunt, gram, seed = self._hunt, self._root.gram, unpack_sets(self._seeds.sets[size], len(self._forced))
        kept, neighbours = np.flatnonzero(seed[gram.terms]), [np.empty((0, len(seed)), bool)]
        for leaving in kept.tolist():
            others, masks = (
                kept[kept != leaving],
                np.tile(seed, (min(hunt.search.nbest, len(gram.terms) - len(kept)), 1)),
            )
            rows = np.linalg.pinv(gram.matrix[np.ix_(others, others)], hermitian=True) @ gram.matrix[others]
            gains = (gram.vector - gram.vector[others] @ rows) ** 2 / np.maximum(
                1 - (rows * gram.matrix[others]).sum(axis=0), 1e-9
            )
            gains[kept] = -1
            masks[:, gram.terms[leaving]] = False
            masks[np.arange(len(masks)), gram.terms[np.argsort(-gains, kind="stable")[: len(masks)]]] = True
            neighbours.append(masks)
        hunt.branch(Open.of(size, pack_sets(np.vstack(neighbours))))

    def _sift(self, size: int, pool: Open) -> Open:
        hunt, gram = self._hunt, self._root.gram
        if hunt.search.nbest > 1:
            self._fill_list(size)
        threshold = hunt.threshold(size)
        # Ties with the full model are quicker to branch on, unless nodes over all columns are too large.
        ties_full_model = threshold <= hunt.summary[FULL_RSS] * (1 + 1e-6) + 1e-20 and not self._is_very_wide
        if gram.rss * (1 - 1e-6) <= threshold or ties_full_model:
            return hunt.branch(pool)  # all its subsets may tie
        if hunt.search.nbest == 1 and hunt.search.candidates.needs is None and self._root.is_redundant.any():
            gram = gram.narrowed(np.zeros(len(gram.terms), bool), ~self._root.is_redundant)
        return pool.pick(slice(0)) if Sifter(hunt, size, self._forced, gram).run() else pool

    def _prove(self, size: int, pool: Open) -> Open:
        """Returns what is still open of its tasks."""
        hunt, cost = self._hunt, self._sifting_cost(size)
        if size == hunt.search.included or not hunt.is_open(size):  # the first has one subset, which was a seed
            return pool.pick(slice(0))
        if not len(pool.tasks) or not hunt.has_time:
            return pool
        if not self._suits_sifting(size):
            if self._suits_pricing(size):
                if hunt.search.nbest > 1 and self._is_single:
                    self._fill_list(size)
                return Pricer(hunt, self._root, size).run()
            pool = hunt.branch(pool, most=cost / 4)
        return self._sift(size, pool) if len(pool.tasks) and hunt.has_time else pool

    def seed(self, until: float) -> None:
        self._sizes = self._seeds.go_forward()
        self._seeds.polish(self._sizes, until)

    def finish(self, pool: Open) -> Open:
        """Returns what is open when time runs out. One general search for many sizes is cheaper than one for each."""
        hunt, unproven = self._hunt, [pool.pick(slice(0))]
        pool = pool.within(self._sizes.min(initial=hunt.search.largest + 1), self._sizes.max(initial=-1))
        pool = pool._replace(floors=np.maximum(pool.floors, hunt.summary[FULL_RSS]))
        if not len(pool.tasks) or not hunt.has_time:
            return pool
        low, high = int(pool.tasks[:, 0].min()), int(pool.tasks[:, 1].max())
        sifting = sum(self._sifting_cost(size) for size in range(max(low, hunt.search.included + 1), high + 1))
        if self._root.columns_per_row >= _WIDE and self._is_single:
            hunt.expect(1e-9 * min(sifting, 1e300))
        if not (hunt.search.is_large or self._root.columns_per_row >= _WIDE):
            now = time.monotonic()
            pool = hunt.branch(pool, sifting / 4, until=now + (hunt.deadline - now) / 4)
        while low <= high and len((pool := pool.within(low, high)).tasks) and hunt.has_time:
            has_own_test = self._suits_sifting(low) or self._suits_pricing(low) or low == hunt.search.included
            if not has_own_test and hunt.deadline == math.inf and sifting > 1e15:
                return hunt.branch(pool)
            from_top = (
                not has_own_test
                and len(self._forced) - high < low - hunt.search.included
                and self._root.columns_per_row < 1
            )
            size = high if from_top else low
            unproven.append(self._prove(size, pool.within(size, size)))
            low, high = low + (not from_top), high - from_top
        return Open.joined([*unproven, pool.within(low, high)])
