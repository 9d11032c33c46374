"""Proves a size on a tall design by the perspective bound: it rules out terms, and branches until few are left."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..kernels.cpu import large as kernels
from ..kernels.simd.targets import POOLED
from ..kernels.subsets.basis import padded
from .candidates import pack_sets
from .gram import Gram, Root, aligned_zeros
from .hunt import Hunt
from .search import Open
from .sifting import Sifter, sifting_nanoseconds
from .spectrum import floor_of_spectrum

_FEW_COLUMNS = 64  # which the general search takes over
_AT_ONCE = 4  # branches, whatever the threads
_SHRUNK = 0.7  # the share of its columns at which a branch looks for a larger eigenvalue
_SLACK = 1e-9


class Branch(NamedTuple):
    """Masks are over the root's terms."""

    kept: np.ndarray
    free: np.ndarray
    g: np.ndarray  # by column of the root
    least: float  # under the eigenvalues of its free columns, and of any fewer
    measured_at: int  # columns
    floor: float  # under the RSS


def price(gram: Gram, least: float, left: int, goal: float, g: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """A constant and a price for each term, whose sum over any subset bounds its gain; and the better `g`."""
    count, stride = len(g), padded(len(g) + 1)
    matrix, runs = aligned_zeros((count, stride)), aligned_zeros((10, stride))
    matrix[:, :count], runs[0, :count], runs[1, :count] = gram.matrix, gram.vector, g
    base = kernels.price_terms.on(POOLED)(matrix, np.r_[0, np.cumsum(gram.widths)], least, left, goal, runs)
    return base, runs[2, : len(gram.terms)], runs[1, :count]


class Pricer:
    def __init__(self, hunt: Hunt, root: Root, size: int) -> None:
        self._hunt, self._size, self._gram = hunt, size, root.definite[0]
        every, columns = np.ones(len(root.gram.terms), bool), len(root.gram.vector)
        self._stack = [Branch(~every, every, np.zeros(columns), root.least_eigenvalue, columns, 0.0)]
        self._is_single = columns == len(every)

    def _among_all(self, mask: np.ndarray, included: bool) -> np.ndarray:
        every = self._hunt.search.candidates.forced & included
        every[self._gram.terms[mask]] = True
        return every

    def _as_task(self, branch: Branch) -> Open:
        kept, free = pack_sets(np.array([self._among_all(branch.kept, True), self._among_all(branch.free, False)]))
        return Open.of(self._size, kept[None], free[None], branch.floor)

    def _left(self, branch: Branch) -> int:
        return self._size - self._hunt.search.included - int(branch.kept.sum())

    def _divide(self, threshold: float, branch: Branch) -> list[Branch]:
        """What remains of a branch, and the subset that its relaxation suggests. The most promising comes last."""
        gram, left, columns = (
            self._gram.narrowed(branch.kept, branch.free),
            self._left(branch),
            branch.free.repeat(self._gram.widths),
        )
        if len(gram.vector) < _SHRUNK * branch.measured_at:
            branch = branch._replace(
                least=max(floor_of_spectrum(gram.matrix), branch.least), measured_at=len(gram.vector)
            )
        goal, g = gram.rss - threshold - _SLACK, np.zeros(len(branch.g))
        base, prices, g[columns] = price(gram, branch.least, left, goal, branch.g[columns])
        ranked = np.sort(prices)[::-1]
        if (margin := (bound := base + ranked[:left].sum()) - goal) < 0:
            return []
        places, kept, free = np.flatnonzero(branch.free), branch.kept.copy(), branch.free.copy()
        is_in, is_out = prices - ranked[left] > margin, ranked[left - 1] - prices > margin
        kept[places[is_in]], free[places[is_in | is_out]] = True, False
        rest = branch._replace(kept=kept, free=free, g=g, floor=max(gram.rss - bound - _SLACK, branch.floor))
        if is_in.any() or np.count_nonzero(is_out) > (1 - _SHRUNK) * len(places):
            return [rest]
        lengths = np.where(free, np.add.reduceat(g * g, np.cumsum(self._gram.widths) - self._gram.widths), -1.0)
        order, suggested, strongest = np.argsort(-lengths, kind="stable"), kept.copy(), np.zeros(len(kept), bool)
        suggested[order[:left]], strongest[order[0]] = True, True
        without = rest._replace(free=free & ~strongest)
        return [without, without._replace(kept=kept | strongest), rest._replace(kept=suggested, free=free & False)]

    def _settle(self, branch: Branch, most: float) -> Open | None:
        """By another test, if that is quicker than the `most` nanoseconds. Returns what is left for the general one."""
        left, columns = self._left(branch), int(self._gram.widths[branch.free].sum())
        if not left or columns <= _FEW_COLUMNS or left >= np.count_nonzero(branch.free):
            return self._as_task(branch._replace(free=branch.free & (left > 0)))
        if not self._is_single or sifting_nanoseconds(columns, left) > most + 20 * columns**2:
            return None
        gram, task = self._gram.narrowed(branch.kept, branch.free), self._as_task(branch)
        if gram.rss * (1 - 1e-6) <= self._hunt.threshold(self._size):
            return task
        return (
            task.pick(slice(0))
            if Sifter(self._hunt, self._size, self._among_all(branch.kept, True), gram).run()
            else task
        )

    def run(self) -> Open:
        """Returns what is open when time runs out. The longer it goes on, the more it leaves to the sieve."""
        hunt, stack, spent, pool = self._hunt, self._stack, 0.0, self._as_task(self._stack[0]).pick(slice(0))
        while stack and hunt.has_time:
            tasks, hard = [pool], list[Branch]()
            while stack and len(hard) < _AT_ONCE and len(tasks) < 50:
                if (task := self._settle(branch := stack.pop(), 2 * spent)) is None:
                    hard.insert(0, branch)
                else:
                    tasks.append(task)
            pool = hunt.branch(Open.joined(tasks))
            outcomes = hunt.share(partial(self._divide, hunt.threshold(self._size)), hard)
            for branch, parts in zip(hard, outcomes, strict=True):
                stack += [branch] if parts is None else parts
                spent += 3e5 + 10.0 * np.count_nonzero(branch.free) ** 2
            hunt.count(len(hard))
        return Open.joined([pool, *map(self._as_task, stack)])
