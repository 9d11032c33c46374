"""The path of one fit, found by running its winning attempt again for one more step each time."""

from typing import TYPE_CHECKING

import numpy as np

from ...display import Table
from ...kernels import record
from ...results.estimates import Estimates
from ...runner import INLINE
from ..problem import Problem
from ..settings import SCALINGS, Settings
from ..solvers.cpu import CpuSolver
from ..solvers.curves import Curves
from ..solvers.restarts import with_other_starts

if TYPE_CHECKING:
    from ..result import NonlinearFit


def replay(problem: Problem, settings: Settings, curves: Curves, found: Estimates) -> Table:
    trace, steps = curves.try_trace(), []
    restart_kind, attempt = divmod(int(found.table[record.ATTEMPT, 0]), record.FIRST_RESTART)
    if restart_kind:
        curves = with_other_starts(problem, settings, curves, is_noise=restart_kind > 1)
    schedule = settings.schedule(len(curves.starts))
    *earlier, (scaling, start) = schedule[: attempt + 1]
    is_escape = scaling >= len(SCALINGS)
    for limit in range(int(found.table[record.N_ITER, 0]) + 1):
        solver = CpuSolver(curves, settings, trace)
        steps.append(solver.replay_attempt(earlier if is_escape else [], scaling, start, limit))
        if steps[-1].table[record.STATUS, 0] != record.MAX_ITER:
            break
    path = Estimates(np.hstack([step.table for step in steps]), steps[0].inverses)
    columns = {problem.caller.names[j]: values for j, values in zip(problem.caller.free, path.params, strict=True)}
    cost = "cost_" if "cost" in columns else "cost"
    return Table("Iterations", [str(i) for i in range(len(steps))], **{cost: path.table[record.COST]}, **columns).about(
        None, "step"
    )


def history(result: "NonlinearFit") -> Table:
    """One fit's path from its start: a row for each iteration, with the `cost` and each parameter.

    A rejected step repeats the row before it. The fit is run again to record this, and under a robust loss
    with its final scale throughout.
    """
    if result._layout.shape:
        raise ValueError("history is for a single fit; fit that curve alone")
    batch = result._require_batch()
    (part,) = batch.parts(1, INLINE)
    with np.errstate(all="ignore"):
        return replay(result._problem, result._settings, result._curves(part, batch.read(part)), result._estimates)
