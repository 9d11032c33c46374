"""When a fit has converged, and when its cost has levelled off. No test depends on a unit."""

from .. import record
from ..arithmetic import larger, smaller
from ..compiler import inline
from ..primitives import EPS, INF, Mask, Real, Reals, real, sqrt, where
from .state import ANCHOR_COST, ANCHOR_STEP, ENOUGH, GAIN, LAST_BARRIER, LAST_GAIN, NOISE, STEPS, Fit, Problem, Work
from .sweep import COST, SCATTER, SIZE

WINDOW = 8  # steps between checkpoints
_LEVEL = 0.002  # the fall still to come, in noise variances, below which the cost has levelled off
_LATE_LEVEL = 0.1  # to which that rises as the steps go by: a third of a standard error
LATE_STEPS = 80  # after which a parameter need not move steadily to count as diverging
_MAX_CANCELLATION = 1e4  # inside a model, as in 1 - exp(-t / T1): the factor by which it may raise the rounding error


@inline
def cost_noise(fit: Fit) -> Real:
    """The rounding error in the cost: a smaller gain cannot be confirmed."""
    return 2.0 * fit.values[NOISE] * sqrt(fit.current[SCATTER]) + 8.0 * EPS * fit.current[COST]


@inline
def noise_variance(k: int, fit: Fit) -> Real:
    return fit.current[SCATTER] / larger(fit.result[record.N_OBS] - k, real(1.0))


@inline
def is_close(fit: Fit, blur: Real) -> Mask:
    """The minimum is a small fraction of a standard error away."""
    return fit.values[GAIN] <= 1e-8 * fit.current[SCATTER] + blur


@inline
def has_converged(problem: Problem, fit: Fit, step: Reals) -> Mask:
    tolerance, gain, last_gain = problem.rules.tolerance, fit.values[GAIN], fit.values[LAST_GAIN]
    goal, noise = tolerance * tolerance * fit.current[SCATTER], fit.values[NOISE]
    # The last step is taken unseen. It leaves about this share of the error, judging by the step before.
    rate = smaller(larger(sqrt(gain / last_gain), real(0.1)), real(1.0))
    settled = gain * rate * rate <= goal
    for j in range(problem.k):
        settled &= abs(step[j]) * rate <= tolerance * abs(fit.params[j])
    # Steps too small to confirm are taken on trust, for as long as they shrink.
    blur = cost_noise(fit)
    no_longer_shrinks = (smaller(gain, last_gain) <= blur) & (rate > 0.99) & is_close(fit, blur)
    least_gain = where(fit.values[LAST_BARRIER] > 0.0, goal, 1e-4 * goal)  # a barrier leaves a parameter no size
    return settled | (gain <= least_gain) | (gain <= noise * noise + fit.values[ENOUGH]) | no_longer_shrinks


@inline
def has_levelled_off(k: int, fit: Fit) -> Mask:
    """At a checkpoint. A runaway's cost falls like 1 / steps, which is extrapolated."""
    fall, steps = fit.values[ANCHOR_COST] - fit.current[COST], fit.values[STEPS]
    level = smaller(larger(_LEVEL * (steps / 40.0) * (steps / 40.0), real(_LEVEL)), real(_LATE_LEVEL))
    return fall * steps <= level * WINDOW * noise_variance(k, fit)


@inline
def is_frozen(k: int, fit: Fit) -> Mask:
    """At a late checkpoint: every step of two windows was rejected, though the radius cannot shrink a projection."""
    frozen = fit.values[STEPS] >= LATE_STEPS
    for j in range(k):
        frozen &= (fit.drift[j] == 0.0) & (fit.params[j] == fit.anchor[j])
    return frozen


@inline
def is_step_negligible(problem: Problem, fit: Fit, work: Work) -> Mask:
    """Return whether the Gauss-Newton step changes each parameter by less than the tolerance or than rounding.

    An exact fit has no noise to compare its predicted reduction with, so this decides if it can go no further.
    """
    is_negligible = fit.values[GAIN] < INF
    for j in range(problem.k):
        size = abs(work.step[j])
        is_rounding = size * work.norms[j] <= _MAX_CANCELLATION * fit.values[NOISE]
        is_negligible &= is_rounding | (size <= problem.rules.tolerance * abs(fit.params[j]))
    return is_negligible & (fit.values[GAIN] <= problem.rules.tolerance * problem.rules.tolerance * fit.current[SIZE])


@inline
def get_drift(fit: Fit, j: int) -> Real:
    change = fit.params[j] - fit.anchor[j]
    return where(change == 0.0, 0.0, change / (abs(fit.params[j]) + abs(fit.anchor[j])))


def set_checkpoint(k: int, fit: Fit, due: Mask) -> None:
    for j in range(k):
        fit.drift[j] = where(due, get_drift(fit, j), fit.drift[j])
        fit.anchor[j] = where(due, fit.params[j], fit.anchor[j])
    fit.values[ANCHOR_STEP] = where(due, fit.values[STEPS], fit.values[ANCHOR_STEP])
    fit.values[ANCHOR_COST] = where(due, fit.current[COST], fit.values[ANCHOR_COST])
