"""From a triangle of [J r] to a step: Gauss-Newton's, then cut to the trust radius and the bounds.

The effects are the triangle's last column. Functions of a `Work` read its `reduced` triangle and change its `step`.
"""

from ..arithmetic import copy, copy_where, fill, larger, reciprocal, scaled_norm, smaller, sum_of_squares
from ..compiler import inline
from ..primitives import Mask, Real, Reals, any_lane, not_unrolled, real, sqrt, where
from ..qr import absorb_triangle, at, triangle_size
from ..triangle import back_substitute, drop_column, solve_with
from .state import Fit, Problem, Work

_DAMPING_ITERATIONS = 12
RADIUS_SLACK = 1.2
_BOUNDARY_FRACTION = 0.8  # of the distance to a bound, which one step may cover while the fit is far from converged
_NEAR_BOUND = 0.01  # of a start's distance from a bound, within which a step may always reach it


@inline
def clip(value: Real, problem: Problem, j: int) -> Real:
    """NaN stays NaN."""
    return smaller(problem.high[j], larger(problem.low[j], value))


@inline
def limit_step(value: Real, problem: Problem, fit: Fit, may_reach: Mask, j: int) -> Real:
    """Clip a trial `value` of parameter `j`, short of its bounds unless the step `may_reach` them.

    A derivative often vanishes on a bound (a width or an amplitude of zero), so an early step onto it ends in a saddle.
    """
    end, origin = clip(value, problem, j), fit.params[j]
    bound = where(value > origin, problem.high[j], problem.low[j])
    may_reach |= abs(bound - origin) <= _NEAR_BOUND * abs(bound - fit.start[j])
    farthest = origin + _BOUNDARY_FRACTION * (bound - origin)
    return where(~may_reach & (abs(end - origin) > abs(farthest - origin)), farthest, end)


@inline
def count_unknowns(problem: Problem) -> Real:
    """Equal bounds fix a parameter."""
    unknowns = real(0.0)
    for j in range(problem.k):
        unknowns += where(problem.low[j] == problem.high[j], 0.0, 1.0)
    return unknowns


@inline
def descent(triangle: Reals, k: int, j: int) -> Real:
    """Entry j of J'r: half the rate at which the cost falls as parameter j rises."""
    slope = real(0.0)
    for i in range(j + 1):
        slope += triangle[at(i, j)] * triangle[at(i, k)]
    return slope


def predicted_gain(k: int, work: Work) -> Real:
    """How much the linear model says that the step lowers the cost."""
    change, gain = work.row, real(0.0)
    solve_with(work.reduced, work.step, k, change)
    for j in range(k):
        gain += change[j] * (2.0 * work.reduced[at(j, k)] - change[j])
    return gain


@inline
def _newton_on_damping(k: int, triangle: Reals, length: Real, radius: Real, step: Reals, work: Work) -> Real:
    """The change in the damping that takes 1 / |step| to 1 / radius, to first order. It never overshoots."""
    direction = work.row
    for j in range(k):  # forward substitution
        value = work.scale[j] * (work.scale[j] * step[j] / length)
        for i in range(j):
            value -= triangle[at(i, j)] * direction[i]
        direction[j] = value * reciprocal(triangle[at(j, j)])
    return (length / radius - 1.0) / sum_of_squares(direction, k)


def damp(k: int, radius: Real, guess: Real, too_long: Mask, work: Work) -> Real:
    """Shorten the Gauss-Newton step to about `radius` by Levenberg's damping, which is returned (Moré, 1978)."""
    least = _newton_on_damping(k, work.reduced, scaled_norm(work.scale, work.step, k), radius, work.step, work)
    damping = where(too_long, larger(guess, least), 0.0)
    for remaining in range(not_unrolled(_DAMPING_ITERATIONS), -1, -1):
        _add_damping(k, damping, work)
        back_substitute(work.damped, k, work.spare)
        copy_where(too_long, work.spare, work.step, k)
        length = scaled_norm(work.scale, work.spare, k)
        too_long &= (length > RADIUS_SLACK * radius) | (length * RADIUS_SLACK < radius) & (damping > least)
        if not remaining or not any_lane(too_long):
            break
        change = _newton_on_damping(k, work.damped, length, radius, work.spare, work)
        damping = where(too_long, larger(larger(damping + change, 0.01 * damping), least), damping)
    return damping


def _add_damping(k: int, damping: Real, work: Work) -> None:
    """Write `work.damped`, and overwrite `work.products`. A dropped parameter stays dropped."""
    copy(work.reduced, work.damped, triangle_size(k + 1))
    if any_lane(damping > 0.0):
        fill(work.products, triangle_size(k + 1), real(0.0))
        root = sqrt(damping)
        for j in range(k):
            work.products[at(j, j)] = where(work.reduced[at(j, j)] > 0.0, root * work.scale[j], 0.0)
        absorb_triangle(work.damped, work.products, k)


def keep_within(problem: Problem, fit: Fit, damping: Real, active: Mask, may_reach: Mask, work: Work) -> Mask:
    """Fix each parameter that the step carries past `limit_step` at that limit, and solve again for the others.

    Returns where it did so.
    """
    k, params, step, system, crosses = problem.k, fit.params, work.step, work.damped, active & ~active
    for j in range(k):
        crosses |= active & (limit_step(params[j] + step[j], problem, fit, may_reach, j) != params[j] + step[j])
    if not any_lane(crosses):
        return crosses
    _add_damping(k, damping, work)
    for j in range(k):
        end = limit_step(params[j] + step[j], problem, fit, may_reach, j)
        stopped = end != params[j] + step[j]
        if any_lane(stopped):
            for i in range(j + 1):
                system[at(i, k)] -= where(stopped, system[at(i, j)] * (end - params[j]), 0.0)
            drop_column(system, j, k + 1, stopped, work.row)
    back_substitute(system, k, work.spare)
    for j in range(k):
        step[j] = where(crosses & (system[at(j, j)] > 0.0), work.spare[j], step[j])
    return crosses
