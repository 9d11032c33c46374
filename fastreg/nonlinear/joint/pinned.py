"""A chunk of curves with the shared parameters pinned: each fits its own ones, and says what it wants of the shared."""

from typing import Any, NamedTuple

import numpy as np

from ...kernels.cpu import joint as kernels
from ...kernels.marquardt.joint import CURVES, PSI_TOTALS, SUMS_OF_SET
from ...kernels.marquardt.robust import AT_START, FINISH, FIRST_CONTROLS, PSI_SUMS
from ...kernels.marquardt.state import SCALE, Rules
from ...kernels.marquardt.sweep import MATRIX
from ...kernels.qr import triangle_size
from ...kernels.simd.targets import LANES
from ...results.estimates import Estimates
from ..settings import ROBUST, Settings
from ..solvers.cpu import CpuSolver
from ..solvers.curves import Curves, open_bounds, stack_rows
from ..tracing.recording import Trace


class Found(NamedTuple):
    estimates: Estimates
    linearizations: np.ndarray

    def store(self, fits: Any, other: "Found") -> None:
        self.estimates.store(fits, other.estimates)
        self.linearizations[:, fits] = other.linearizations

    @classmethod
    def empty(cls, count: int, k: int) -> "Found":
        return cls(Estimates.empty(count, k, has_marks=True), np.empty((MATRIX + triangle_size(k + 1), count)))


def pin(curves: Curves, shared: np.ndarray) -> Curves:
    """By equal bounds, so that J keeps their columns. `shared` is (shared, fits or 1)."""
    k = len(curves.caller.free)
    bounds = open_bounds(k) if curves.bounds is None else curves.bounds
    pinned = np.array(np.broadcast_to(bounds, (2 * k, max(bounds.shape[1], shared.shape[1]))))
    pinned[k - len(shared) : k] = pinned[2 * k - len(shared) :] = shared
    return curves._replace(bounds=pinned)


def hold(curves: Curves, held: np.ndarray, params: np.ndarray) -> Curves:
    """Pin as well the own parameters that are `held`, (own, fits)."""
    if not held.any():
        return curves
    bounds = np.array(np.broadcast_to(curves.bounds, (2 * len(params), curves.fits)))  # type: ignore[arg-type]
    for side in np.split(bounds, 2):
        np.copyto(side[: len(held)], params[: len(held)], where=held)
    return curves._replace(bounds=bounds)


class PinnedSolver(CpuSolver):
    """It keeps the linearisations at its answers. `rules` are changes to the usual ones."""

    def __init__(self, curves: Curves, settings: Settings, trace: Trace | None, **rules: float) -> None:
        super().__init__(curves, settings, trace)
        self._changes = rules | {"known_variance": 1.0}  # a curve needs no freedom of its own to have errors
        self._found = Found.empty(self._columns, self._k)
        self._linearizations = self._found.linearizations

    def _rules(self, attempt: int = 0, scaling: int = 0) -> tuple[float, ...]:
        return tuple(Rules(*super()._rules(attempt, scaling))._replace(**self._changes))

    def fit(self, retries: bool) -> Found:
        """From each start, and if it `retries` in each way of measuring steps."""
        schedule = None if retries else [(0, start) for start in range(len(self.curves.starts))]
        self.make_attempts(self._found.estimates, schedule)
        each = slice(None, None, self._parts)
        return Found(self._found.estimates.columns(each), self._linearizations[:, each])

    def review(self, stage: int, scale: Any, params: np.ndarray) -> np.ndarray:
        """The controls of a robust loss. At the FINISH, what `fit` found is changed as well."""
        controls = self._place(stack_rows([scale, *FIRST_CONTROLS]), per_fit=True)
        self._review((stage, ROBUST[self.settings.loss]), controls, self._place(params), self._found.estimates)
        return controls[:, :: self._parts]

    def implied_scales(self) -> np.ndarray:
        return self.review(AT_START, np.inf, self.curves.starts[0])[SCALE]

    def split(self, found: Found, bounds: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each curve's contribution, and its slopes. An own parameter on one of the `bounds` stays there."""
        k, shared, count = self._k, self.curves.caller.shared, self.curves.fits
        contributions = np.empty((SUMS_OF_SET + triangle_size(shared + 1), count))
        slopes, space = np.empty((shared * (k - shared), count)), np.empty(kernels.space_needed(k))
        error, tables = Rules(*self._rules()).jacobian_error, (*found.estimates[:2], found.linearizations)
        kernels.split_curves.on(LANES)(
            k - shared, error, self.settings.loss == "poisson", bounds, *tables, contributions, slopes, space
        )
        return contributions, slopes

    def split_for_errors(self, found: Found) -> np.ndarray:
        """For which a parameter on its bound is as free as any, and a robust loss leaves J as it is."""
        if self.settings.loss not in ROBUST:
            return self.split(found, open_bounds(self._k))[0]
        *tables, self._linearizations = (
            self._place(v, True).copy() for v in (*found.estimates[:2], found.linearizations)
        )
        self._found = Found(Estimates(*tables), self._linearizations)  # copies, for the review to spoil
        psi_sums = self.review(FINISH, self.curves.loss_scale, found.estimates.params)[PSI_SUMS:]
        psi_sums[0] *= np.square(self.curves.loss_scale)  # so that curves of any scale add up
        found.linearizations[:] = self._linearizations[:, :: self._parts]
        contributions = self.split(found, open_bounds(self._k))[0]
        contributions[PSI_TOTALS:SUMS_OF_SET] = np.where(contributions[CURVES] > 0, psi_sums, 0.0)
        return contributions


def merge_by_set(contributions: np.ndarray, codes: np.ndarray, shared: int) -> tuple[np.ndarray, np.ndarray]:
    """The sets that occur, and a contribution for each."""
    if codes.min() == codes.max():
        order, ends = np.arange(len(codes)), np.array([len(codes)])
    else:
        order = np.argsort(codes, kind="stable")
        ends = np.r_[np.flatnonzero(np.diff(codes[order])) + 1, len(codes)]
    merged = np.empty((len(contributions), len(ends)))
    kernels.merge_runs.on(LANES)(shared, contributions, order, ends, merged, np.empty(kernels.space_needed(shared)))
    return codes[order[ends - 1]], merged
