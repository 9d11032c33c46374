"""Takes up a joint fit again from its answer: at another scale of its loss, or with a shared parameter held."""

import copy
from typing import TYPE_CHECKING

import numpy as np

from ...kernels.marquardt.joint import COST_SUM
from ...runner import Progress, Runner
from ..problem import LOSS_SCALE
from .block import Block
from .memory import Memory
from .search import Search
from .sets import Sets, shared_bounds
from .summary import of_each_set

if TYPE_CHECKING:
    from ..result import NonlinearFit


def require_whole(result: "NonlinearFit") -> None:
    if result._sharing is not None and not result._sharing.is_whole:
        raise ValueError("with shared parameters this needs every curve in memory; compute the data first")


class Resumed:
    def __init__(self, result: "NonlinearFit", scales: np.ndarray | None = None) -> None:
        """`scales` are those of a robust loss for each fit, in place of its own."""
        require_whole(result)
        assert result._sharing is not None
        result._require_same_model()
        problem, batch, count = result._problem, copy.copy(result._require_batch()), len(result._sharing.curves)
        batch.extras = dict(result._extras)
        if result._robust is not None:
            batch.add_extra(LOSS_SCALE, result._flat("loss_scale") if scales is None else scales)
        memory = Memory(result._estimates.k, problem.caller.shared, batch.count)
        memory.best[:], memory.best[memory.params] = 0.0, result._estimates.params
        settings, self.bounds = (
            result._settings._replace(method="lm", max_iter=None),
            shared_bounds(problem, batch, count),
        )
        self.shared = of_each_set(result, result._estimates.params[-problem.caller.shared :])
        block = Block(problem, settings, batch, memory, Runner())
        self._search = Search(
            problem, settings, Sets(None, self.bounds), lambda method: method(block), Progress(False, None, "")
        )

    def least_cost(self, held: int | None = None, values: np.ndarray | None = None) -> np.ndarray:
        """Of each set, with the shared parameter that is `held` at its `values`. A NaN leaves it where it was."""
        search, start = self._search, self.shared.copy()
        if held is not None and values is not None:
            start[held] = np.where(np.isnan(values), start[held], values)
        search.minimize_holding(start, held)
        return search.totals[COST_SUM].copy()
