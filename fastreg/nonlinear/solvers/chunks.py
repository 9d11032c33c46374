"""One chunk of curves on the CPU: it is given its starts, solved, and its trace is checked against direct calls."""

from typing import Any, NamedTuple

import numpy as np

from ...inputs.batch import Chunk, Part
from ...kernels import record
from ...results.estimates import Estimates
from ...runner import ALONE, Team
from ..checking import TraceMismatch
from ..problem import Problem
from ..settings import ROBUST, Settings
from ..tracing.recording import Trace
from .cpu import VERY_LONG_CURVE, CpuSolver
from .curves import Curves
from .passes import KEPT_CONTROLS
from .validation import Mismatches, find_mismatches


class Solution(NamedTuple):
    estimates: Estimates
    robust: np.ndarray | None  # the controls that a robust fit's result keeps
    solves_odes: bool = False
    mismatches: Mismatches | None = None  # the fits that ran by finite differences, although the model was traced


def alone_if_very_long(part: Part) -> list[Part]:
    return part.singly() if part.n >= VERY_LONG_CURVE else [part]


def curves_to_fit(problem: Problem, settings: Settings, extras: Any, part: Part, chunk: Chunk) -> Curves:
    curves = problem.curves(extras, part, chunk)
    if problem.self_start is None or settings.loss == "squared" or problem.starts > 1:
        return curves
    if settings.loss in ROBUST:
        return curves._replace(starts=problem.despiked_starts(curves))
    return curves._replace(starts=[*curves.starts, *problem.smoothed_starts(curves)])


def _surface_errors(curves: Curves, settings: Settings, found: Estimates) -> None:
    """Where the trace has NaN for an error of the model's, a fit that failed is run by direct calls, which raise it."""
    (failed,) = np.isin(found.table[record.STATUS], (record.BAD_START, record.STALLED)).nonzero()
    if len(failed):
        CpuSolver(curves.select(failed[:1]), settings, None).run_attempts([(0, 0)])


def _check_start(curves: Curves, trace: Trace) -> None:
    """Raise `Untraceable` if the trace is wrong for every fit. One that is wrong for some is worth compiling."""
    try:
        curves.check(trace, curves.starts[0], is_answer=False)
    except TraceMismatch as mismatch:
        if mismatch.is_total:
            raise


def solve_chunk(
    curves: Curves, trace: Trace | None, settings: Settings, out: Estimates, checked: set[Any], team: Team = ALONE
) -> Solution:
    """Fill `out` and validate it. Raises `Untraceable`.

    A program is checked near the start once, before it costs a compilation, and then joins the `checked` ones.
    """
    if trace and trace.program not in checked and (curves.fits > 1 or (trace.is_doubtful and not trace.is_remembered)):
        _check_start(curves, trace)
        checked.add(trace.program)
    controls = CpuSolver(curves, settings, trace, team).run(out)
    mismatches = trace and find_mismatches(curves, trace, out)
    if trace and trace.may_raise and not curves.is_guess:
        _surface_errors(curves, settings, out)
    solves_odes = trace is not None and trace.program.integrates
    return Solution(out, None if controls is None else controls[:KEPT_CONTROLS], solves_odes, mismatches or None)
