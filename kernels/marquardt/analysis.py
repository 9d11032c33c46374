"""What is worked out at each point: which parameters may move, and the Gauss-Newton step."""

from .. import record
from ..arithmetic import copy, larger, reciprocal, sum_of_squares
from ..compiler import inline
from ..least_squares import rank_tolerance
from ..primitives import EPS, TINY, Mask, Real, Reals, any_lane, real, sqrt, tail, where
from ..qr import at, rotate_in, triangle_size
from ..triangle import back_substitute, column_norms, drop_column, invert_independent
from .state import KINK_COST, NOISE_FLOOR, Fit, Problem, Work
from .step import descent
from .sweep import INDEPENDENCE, MATRIX, SIZE

FREE, ON_BOUND, POWERLESS, FIXED = range(4)  # roles

NEGLIGIBLE = 1e3  # an effect on the curve within this many times its rounding is no effect


@inline
def assign_roles(problem: Problem, fit: Fit, work: Work) -> Real:
    """Decide which parameters may move; return the norm of the rounding error in the residuals."""
    k, norms, params = problem.k, work.norms, fit.params
    column_norms(tail(fit.current, MATRIX), k, norms)
    size = sqrt(fit.current[SIZE]) + fit.values[NOISE_FLOOR]
    for j in range(k):
        fit.peaks[j] = larger(norms[j], fit.peaks[j])
        size += abs(params[j]) * norms[j]
    noise = EPS * size
    for j in range(k):
        vanished = (abs(params[j]) * norms[j] <= NEGLIGIBLE * noise) & (norms[j] < sqrt(EPS) * fit.peaks[j])
        vanished |= (fit.silenced[j] > 0.0) | (norms[j] < sqrt(TINY / EPS))  # whose square has lost its digits
        work.roles[j] = where(vanished, POWERLESS, FREE)
        if problem.rules.bounded:
            slope = descent(tail(fit.current, MATRIX), k, j)
            presses = (params[j] <= problem.low[j]) & (slope <= 0.0) | (params[j] >= problem.high[j]) & (slope >= 0.0)
            work.roles[j] = where(problem.low[j] == problem.high[j], FIXED, where(presses, ON_BOUND, work.roles[j]))
    return noise


@inline
def tolerance_of_rank(problem: Problem, fit: Fit) -> Real:
    return rank_tolerance(fit.result[record.N_OBS]) + problem.rules.jacobian_error


def drop_held(problem: Problem, work: Work) -> None:
    """Take from `work.reduced` each parameter that is not FREE."""
    for j in range(problem.k):
        if any_lane(work.roles[j] != FREE):
            drop_column(work.reduced, j, problem.k + 1, work.roles[j] != FREE, work.row)


def _forbid_crossing(problem: Problem, fit: Fit, sliding: Mask, work: Work) -> None:
    """Add a stiff row along the kink's normal."""
    k, squares = problem.k, real(0.0)
    for j in range(k):
        work.row[j] = where(sliding & (work.reduced[at(j, j)] > 0.0), fit.normal[j], 0.0)
        unit = work.row[j] * reciprocal(work.norms[j])
        squares += unit * unit
    for j in range(k):
        work.row[j] *= reciprocal(sqrt(squares * sqrt(EPS)))
    work.row[k] = real(0.0)
    rotate_in(work.reduced, work.row, 0, k + 1)


@inline
def gauss_newton_step(problem: Problem, fit: Fit, work: Work) -> Real:
    """Solve for the free, independent parameters; return the predicted gain."""
    k, tolerance, sliding = problem.k, tolerance_of_rank(problem, fit), fit.values[KINK_COST] > 0.0
    copy(tail(fit.current, MATRIX), work.reduced, triangle_size(k + 1))
    roles, independence = real(0.0), fit.current[INDEPENDENCE]
    for j in range(k):
        roles += work.roles[j]
    if any_lane(roles > 0.0):
        drop_held(problem, work)
    doubtful = (independence * independence * independence < EPS) | (independence < 1e3 * tolerance * tolerance)
    if any_lane(doubtful):
        tolerance = where(doubtful, tolerance, 0.0)
        invert_independent(work.reduced, k, work.norms, tolerance, work.inverse, work.tangled, work.row)
    if any_lane(sliding):
        _forbid_crossing(problem, fit, sliding, work)
    back_substitute(work.reduced, k, work.step)
    return sum_of_squares(tail(work.reduced, at(0, k)), k)


@inline
def count_determined(k: int, triangle: Reals) -> Real:
    """The parameters that a triangle has not dropped."""
    rank = real(0.0)
    for j in range(k):
        rank += where(triangle[at(j, j)] > 0.0, 1.0, 0.0)
    return rank
