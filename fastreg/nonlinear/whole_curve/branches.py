"""A Python `if` on a parameter: the function is run each way, and the results are joined with `where`."""

import dis
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from ..tracing.symbols import Untraceable
from .array import Fork, Traced, as_traced
from .graph import ArrayGraph

PRIVATE = "__fastreg_private__"  # a global of each private copy of a function
_MOST_RUNS, _MOST_CONDITIONS = 200, 24


def _is_deliberate(error: Exception) -> bool:
    """Whether a `raise` or an `assert` of the model's own made it."""
    frame = list(traceback.walk_tb(error.__traceback__))[-1][0]
    return PRIVATE in frame.f_globals and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"


def on_every_branch(graph: ArrayGraph, run: Callable[[], Any]) -> Traced:
    """What `run` returns. A branch on which the model raises an error of its own gives NaN."""
    outer, runs = graph.decisions, 0

    def follow(decisions: dict[int, bool]) -> Any:
        nonlocal runs
        graph.decisions, runs = decisions, runs + 1
        try:
            return as_traced(graph, run())
        except Fork as fork:
            if runs > _MOST_RUNS or len(decisions) > _MOST_CONDITIONS:
                reason = "it branches on the parameters too often, as a loop that tests them does"
                raise Untraceable(reason).with_traceback(fork.__traceback__) from None
            number, condition = fork.args
        except Exception as error:
            if decisions is outer or not _is_deliberate(error):
                raise
            graph.may_raise = True
            return np.nan
        return np.where(condition, *(follow(decisions | {number: truth}) for truth in (True, False)))

    try:
        return follow(outer)
    finally:
        graph.decisions = outer
