"""The passes that a loss needs over a chunk of curves, whichever processor makes them."""

from collections.abc import Sequence
from typing import Any

from ...kernels import record
from ...kernels.marquardt.robust import AT_START, DISPERSION, FINISH, FIRST_CONTROLS, Review
from ...kernels.marquardt.state import CHOSEN
from ...results.estimates import Estimates
from ..settings import ROBUST, Settings
from ..tracing.program import Program
from .curves import Curves, stack_rows

KEPT_CONTROLS = DISPERSION + 1  # the rows that a robust fit's result holds
_SCALE_ROUNDS = 40

Table = Any  # (fields, fits or 1), where the processor can read it
_PLAIN = stack_rows([0.0, 1.0])  # controls with no scale, and every fit chosen


class Solver:
    """A subclass supplies the first four methods, which run its kernels and make its tables."""

    def __init__(self, curves: Curves, settings: Settings, program: Program | None) -> None:
        """Without a `program`, the model is differenced."""
        self.curves, self.settings, self._program = curves, settings, program

    def _place(self, table: Any, per_fit: bool = False) -> Table:
        """A table for the kernels to read or, with a column `per_fit`, to change."""
        raise NotImplementedError

    def _attempt(self, rules: tuple[float, ...], controls: Table, starts: Table, out: Estimates) -> None:
        raise NotImplementedError

    def _review(self, review: Review, controls: Table, params: Table, out: Estimates) -> None:
        raise NotImplementedError

    def _any(self, row: Any) -> bool:
        """Whether a row of a table has a positive entry."""
        raise NotImplementedError

    def make_attempts(self, out: Estimates, schedule: Sequence[tuple[int, int]] | None = None) -> None:
        """Fit at the given scale of the loss, and keep each fit's best attempt."""
        scale = self.curves.loss_scale
        controls = self._place(_PLAIN if scale is None else stack_rows([scale, 1.0]))
        self._try_starts(controls, self._starts(), out, schedule)

    def solve(self, out: Estimates) -> Table | None:
        """Fit as the loss requires. Returns the controls of a robust one."""
        if self.settings.loss in ROBUST:
            return self._solve_robustly(out)
        self.make_attempts(out)
        return None

    def _starts(self) -> list[Table]:
        return [self._place(start) for start in self.curves.starts]

    def _rules(self, attempt: int = 0, scaling: int = 0) -> tuple[float, ...]:
        can_project = self._program is not None and self._program.can_project
        is_exact = self._program is not None and not self._program.integrates
        return self.settings.rules(attempt, scaling, self.curves.bounds is not None, is_exact, can_project)

    def _try_starts(self, controls: Table, starts: Sequence[Table], out: Estimates, schedule: Any = None) -> None:
        """Any attempt but the first only replaces a worse result."""
        for attempt, (scaling, start) in enumerate(schedule or self.settings.schedule(len(starts))):
            if attempt and scaling and not self._any(out.table[record.DOUBT]):
                break
            self._attempt(self._rules(attempt, scaling), controls, starts[start], out)

    def _solve_robustly(self, out: Estimates) -> Table:
        """Unless the scale is given, alternate between the fit and the scale of its residuals until they agree."""
        loss, given, starts = ROBUST[self.settings.loss], self.curves.loss_scale, self._starts()
        controls = self._place(stack_rows([float("inf") if given is None else given, *FIRST_CONTROLS]), per_fit=True)
        for start in starts if given is None else ():
            self._review((AT_START, loss), controls, start, out)
        self._try_starts(controls, starts, out)
        for stage in range(_SCALE_ROUNDS if given is None else 0):
            self._review((stage, loss), controls, out.params, out)
            if not self._any(controls[CHOSEN]):
                break
            self._try_starts(controls, [out.params], out)
        self._review((FINISH, loss), controls, out.params, out)
        return controls
