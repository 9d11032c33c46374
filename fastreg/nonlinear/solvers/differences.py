"""Finite differences, for a model that cannot be traced."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...kernels.marquardt.robust import FINISH, Review
from ...kernels.marquardt.state import CHOSEN
from ..calling import Caller, Variables

if TYPE_CHECKING:
    from .curves import Curves

# What `math`, `numpy.linalg`, root finders and interpolators raise for a value outside their domain
DOMAIN_ERRORS = (ArithmeticError, ValueError)

_WIDENINGS = 3
_NOISY_STEP = 1e-3  # for a model whose own tolerance or rounding swamps the usual step
_ROOT_EPS = float(np.sqrt(np.finfo(float).eps))


class DirectCurve(NamedTuple):
    """One curve, ready to be called."""

    caller: Caller
    variables: Sequence[np.ndarray]
    held: Sequence[Any]
    bounds: np.ndarray | None  # the low ones, then the high ones; steps stay within them
    start: np.ndarray | None = None  # which hints at the size of a parameter that has come to zero

    @classmethod
    def of(
        cls,
        caller: Caller,
        x: Variables,
        held: Sequence[np.ndarray],
        fit: int,
        lengths: np.ndarray | None,
        bounds: np.ndarray | None,
    ) -> "DirectCurve":
        variables, values = caller.one_curve(x, held, fit, None if lengths is None else lengths[fit])
        known = np.isfinite(sum(variables))
        if known.any() and not known.all():  # such points are left out, but an interpolator would refuse them
            variables = [np.where(known, v, v[np.argmax(known)]) for v in variables]
        return cls(caller, variables, values, bounds)

    def __call__(self, params: Any) -> np.ndarray:
        return self.caller.call(self.variables, params, self.held)

    def tabulate(self, params: np.ndarray, table: np.ndarray, is_noisy: bool = False) -> None:
        """Write the value and each derivative to the rows of `table`, (k + 1, n)."""
        value = self(params)
        table = table[:, : len(value)]
        table[0] = value  # a copy, since the model may reuse its array
        relative = _ROOT_EPS if value.dtype == np.float64 else float(np.sqrt(np.finfo(value.dtype).eps))
        relative = _NOISY_STEP if is_noisy else relative
        steps = [relative * abs(param) or relative for param in params.tolist()]

        def difference(j: int, step: float) -> None:
            moved = params.copy()
            moved[j] = self._moved(j, params[j], step)
            try:
                values = self(moved)
            except DOMAIN_ERRORS:  # the edge of the domain is within the step, so it is taken the other way
                moved[j] = 2 * params[j] - moved[j]
                values = self(moved)
            steps[j] = moved[j] - params[j]
            np.subtract(values, table[0], out=table[j + 1])

        # A parameter near zero gives no hint of its scale, so a step that is lost in rounding is widened.
        pending: Sequence[int] = range(len(steps))
        for widening in range(_WIDENINGS + 1):
            for j in pending:
                wider = abs(steps[j]) * 300 if widening else steps[j]
                difference(j, max(wider, 300 * relative * self._typical(j)) if widening == _WIDENINGS else wider)
            size, *changes = np.fmax.reduce(np.abs(table), axis=1, initial=0).tolist()
            if not (pending := [j for j in pending if changes[j] < 1e-3 * relative * size]):
                break
        # One far from zero, such as a time since 1970, may move the curve too much, so its step is narrowed.
        for j, change in enumerate(changes):
            if change > 1e3 * relative * size > 0 and params[j]:
                difference(j, abs(steps[j]) * (relative / min(change / size, 1)) ** 0.5)
        table[1:] /= np.array(steps)[:, None]

    def _typical(self, j: int) -> float:
        return (abs(self.start[j]) if self.start is not None else 0) or 1.0

    def _moved(self, j: int, value: float, step: float) -> float:
        """A step up, or down if the bounds leave more room there."""
        if self.bounds is None:
            return value + step
        low, high = self.bounds[j], self.bounds[len(self.bounds) // 2 + j]
        if low == high:  # pinned by a joint fit, which needs the derivative all the same
            return value + step
        if value + step <= high or high - value >= value - low:
            return min(value + step, high)
        return max(value - step, low)


class Tabulator:
    """Keeps a `table` of the model and its differences, (k + 1, fits, points), which the kernel reads as features."""

    def __init__(self, curves: "Curves", points: int) -> None:
        self._curves, self._direct = curves, dict[int, DirectCurve]()
        self.table = np.zeros((len(curves.caller.free) + 1, curves.fits, points))
        self.is_noisy = np.zeros(curves.fits, bool)

    def tabulate(self, fits: np.ndarray, params: np.ndarray) -> None:
        """A trial that raises a domain error is rejected. At the user's own start, the error is theirs."""
        for fit, own in zip(fits.tolist(), params.T.copy(), strict=True):
            if is_first_call := fit not in self._direct:
                curves = self._curves
                bounds = None if curves.bounds is None else curves.bounds[:, min(fit, curves.bounds.shape[1] - 1)]
                direct = DirectCurve.of(curves.caller, curves.chunk.x, curves.held, fit, curves.chunk.lengths, bounds)
                self._direct[fit] = direct._replace(start=own)
            try:
                self._direct[fit].tabulate(own, self.table[:, fit], self.is_noisy[fit])
            except Exception as error:
                if not self._curves.is_guess and (is_first_call or not isinstance(error, DOMAIN_ERRORS)):
                    raise
                self.table[:, fit] = np.nan

    def tabulate_for_review(self, review: Review, controls: np.ndarray, params: np.ndarray) -> None:
        bounds = self._curves.bounds
        params = np.broadcast_to(params, (len(params), self._curves.fits))
        params = params if bounds is None else np.clip(params, *np.split(bounds, 2))
        (fits,) = (((controls[CHOSEN] > 0) | (review[0] == FINISH)) & ~np.isnan(params).any(axis=0)).nonzero()
        self.table[:] = np.nan
        self.tabulate(fits, params[:, fits])
