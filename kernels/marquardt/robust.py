"""What a robust fit needs between and after its attempts: the scale of its loss, and Huber's covariance.

Both read the curve at an infinite scale, where every robust loss leaves the rows of [J r] as they are.
"""

from .. import record
from ..arithmetic import copy, fill, is_finite, larger, smaller
from ..compiler import inline
from ..primitives import EPS, INF, NAN, Mask, Real, Reals, any_lane, real, sqrt, tail, where
from ..qr import BLOCK_ROWS, COLUMN, absorb_narrow, at, triangle_size
from ..triangle import drop_column, invert, row_norms
from .closing import has_minimum
from .curve import Curve, jacobian_rows, join_max, join_sum, join_triangles, prepare_curve, read_response
from .losses import LOSS_SETTINGS
from .state import CHOSEN, SCALE, Fit, Problem, Work
from .step import clip, count_unknowns
from .sweep import MATRIX

# Controls of a robust fit, after SCALE and CHOSEN
VARIANCE = 2  # which multiplies the inverse of J'J
DISPERSION = 3  # the cost that one parameter is worth by chance
STEPS, FIRST_ATTEMPT = 4, 5  # over all the rounds, and of the first
LAST_SCALE, LAST_GAP = 6, 7  # for the secant
HAS_DIVERGED = 8  # in some round; a later one starts out there, and sees only a lost rank
PSI_SUMS = 9  # over the points: of psi squared, of its slope, and of that squared
CONTROLS = 12
FIRST_CONTROLS = (1.0, NAN, NAN, 0.0, -1.0, NAN, NAN, 0.0, NAN, NAN, NAN)  # from CHOSEN on

# A review is (stage, loss). The stages from 0 up are the rounds of fitting and rescaling.
AT_START, FINISH = -2, -1
HUBER, SOFT_L1, CAUCHY = range(3)
Review = tuple[int, int]

_MAD_OF_NORMAL = 0.6744897501960817
_MAD_OF_ROUNDING = 0.25  # in steps
_ROUNDING = 64.0  # of a residual, in units of EPS times y
_LINEAR_PASSES = 6


@inline
def _tuning(loss: int) -> float:
    """Where the loss bends, in units of the median residual, to be 95% efficient on normal noise."""
    return (1.345 if loss == HUBER else 1.287 if loss == SOFT_L1 else 2.385) / _MAD_OF_NORMAL


@inline
def compute_influence(loss: int, z: Real) -> tuple[Real, Real]:
    """The size of psi, and its slope, for a residual of size `z` in units of the scale."""
    if loss == HUBER:
        return smaller(z, real(1.0)), where(z <= 1.0, 1.0, 0.0)
    weight = real(1.0) / (real(1.0) + z * z)
    if loss == SOFT_L1:
        return z * sqrt(weight), weight * sqrt(weight)
    return z * weight, (weight + weight - real(1.0)) * weight


def _measure_residuals(curve: Curve, k: int, fit: Fit, sizes: Reals, factors: bool, work: Work) -> None:
    """Write each weighted residual's size, NaN for a point left out, and if `factors` J's triangle in `reduced`."""
    block, triangle = work.block, work.products
    fill(triangle, triangle_size(k), real(0.0))
    prepare_curve(curve, fit.trial)
    for first in range(0, curve.n, BLOCK_ROWS):
        last = min(first + BLOCK_ROWS, curve.n)
        jacobian_rows(curve, first, last, fit.trial, fit.loss_settings, block)
        for i in range(first, last):
            size = abs(block[k * COLUMN + i - first])
            sizes[i] = where((read_response(curve, i)[1] > 0.0) & is_finite(size), size, NAN)
        if factors:
            absorb_narrow(triangle, block, last - first, k)
    if factors:
        join_triangles(curve, triangle, k, work)


def _split_at(curve: Curve, sizes: Reals, pivot: Real) -> tuple[Real, Real, Real]:
    """How many sizes are at most `pivot`, the largest of those, and the smallest of the others."""
    count, under, over = real(0.0), real(0.0), real(INF)
    for i in range(curve.n):
        is_under = sizes[i] <= pivot
        count += where(is_under, 1.0, 0.0)
        under = larger(where(is_under, sizes[i], 0.0), under)
        over = smaller(where(is_under, INF, sizes[i]), over)
    return join_sum(curve, count), join_max(curve, under), -join_max(curve, -over)


def _median(curve: Curve, sizes: Reals, skipped: Real, guess: Real, active: Mask) -> Real:
    """Of the sizes without the `skipped` smallest. It narrows a bracket by counting, so it moves no data."""
    up_to_high, high, _ = _split_at(curve, sizes, real(INF))
    last = larger(up_to_high - 1.0, real(0.0))
    middle = 0.5 * (smaller(larger(skipped, real(0.0)), last) + last)  # a rank, or half way between two
    low, below_low, pivot, passes = real(0.0), real(0.0), guess, 0
    while any_lane(active & (low < high)):
        is_open = low < high
        count, under, over = _split_at(curve, sizes, where((pivot >= low) & (pivot < high), pivot, low))
        lowers, raises = is_open & (count >= middle + 0.5), is_open & (count < middle + 0.5)
        high, up_to_high = where(lowers, under, high), where(lowers, count, up_to_high)
        low, below_low = where(raises, over, low), where(raises, count, below_low)
        low = where(lowers & (count <= middle + 1.0), high, low)
        high = where(raises & (count >= middle - 0.5), low, high)
        pivot, passes = low + (high - low) * (middle + 0.5 - below_low) / (up_to_high - below_low), passes + 1
        if passes > _LINEAR_PASSES and passes & 1:  # outliers may span many decades
            pivot = sqrt(low) * sqrt(high)
    count, _, over = _split_at(curve, sizes, high)
    return where(count >= middle + 1.0, high, where(count > 0.0, 0.5 * (high + over), NAN))


def _floor_under_ties(curve: Curve, unknowns: Real, sizes: Reals, median: Real, active: Mask) -> tuple[Real, Real]:
    """A least median residual where a quarter of the points share one y, and so say nothing of the noise; else zero.

    It is what rounding y to the next value would leave, or the other points' own median. The first of these is
    returned as well. Spoils `sizes` for the tied fits.
    """
    nearest, tied_y = real(INF), real(-INF)
    for i in range(curve.n):
        nearest = smaller(abs(sizes[i] - median), nearest)
    nearest = -join_max(curve, -nearest)
    for i in range(curve.n):
        tied_y = larger(where(abs(sizes[i] - median) == nearest, read_response(curve, i)[0], -INF), tied_y)
    tied_y, ties, others, step, weight = join_max(curve, tied_y), real(0.0), real(0.0), real(INF), real(0.0)
    for i in range(curve.n):
        y, root_weight = read_response(curve, i)
        is_tied, is_other = (sizes[i] == sizes[i]) & (y == tied_y), (sizes[i] == sizes[i]) & (y != tied_y)
        ties, others = ties + where(is_tied, 1.0, 0.0), others + where(is_other, 1.0, 0.0)
        step, weight = smaller(where(is_other, abs(y - tied_y), INF), step), weight + where(is_tied, root_weight, 0.0)
    ties, others, step = join_sum(curve, ties), join_sum(curve, others), -join_max(curve, -step)
    has_ties = active & (ties >= 3.0) & (3.0 * ties >= others) & (others > 0.0)
    if not any_lane(has_ties):
        return real(0.0), real(0.0)
    has_enough = has_ties & (others >= unknowns + 2.0) & (6.0 * others >= ties)  # fewer may all be outliers
    for i in range(curve.n):
        sizes[i] = where(read_response(curve, i)[0] == tied_y, NAN, sizes[i])
    rounding = _MAD_OF_ROUNDING * step * join_sum(curve, weight) / ties
    floor = larger(_median(curve, sizes, unknowns - 1.0, rounding, has_enough), rounding)
    rounding = where(has_enough | has_ties & (step == 1.0), rounding, 0.0)
    return where(has_enough, floor, rounding), rounding


def _implied_scale(curve: Curve, unknowns: Real, loss: int, sizes: Reals, guess: Real, active: Mask) -> Real:
    """One fewer of the smallest residuals than there are `unknowns` are left out, since a fit can make them zero.

    It stays above the rounding of the points that the curve comes near, so an outlier does not raise it.
    """
    largest = largest_near = real(0.0)
    for i in range(curve.n):
        y, root_weight = read_response(curve, i)
        size = abs(y) * root_weight
        largest, largest_near = larger(size, largest), larger(where(sizes[i] < 0.5 * size, size, 0.0), largest_near)
    median = _median(curve, sizes, unknowns - 1.0, guess / _tuning(loss), active)
    median = larger(_floor_under_ties(curve, unknowns, sizes, median, active)[0], median)
    scale, largest = (
        larger(_ROUNDING * EPS * join_max(curve, largest_near), _tuning(loss) * median),
        join_max(curve, largest),
    )
    scale = where(scale == 0.0, _ROUNDING * EPS * largest, scale)
    return where(largest > 0.0, scale, larger(real(EPS * EPS), scale))


@inline
def _tally_steps(result: Reals, controls: Reals) -> None:
    controls[STEPS] += where(controls[CHOSEN] > 0.0, result[record.N_ITER], 0.0)
    controls[HAS_DIVERGED] = where(result[record.STATUS] == record.DIVERGED, 1.0, controls[HAS_DIVERGED])
    controls[FIRST_ATTEMPT] = where(controls[FIRST_ATTEMPT] < 0.0, result[record.ATTEMPT], controls[FIRST_ATTEMPT])


@inline
def _next_scale(stage: int, scale: Real, implied: Real, controls: Reals) -> Real:
    """The secant method, from the third round. A scale that keeps drifting one way takes ever longer steps."""
    if stage < 2:
        return implied
    gap, last_step = implied - scale, scale - controls[LAST_SCALE]
    secant, doubling = last_step / (controls[LAST_GAP] - gap), 2.0 * last_step / gap  # both as shares of the gap
    share = where(secant > 0.0, smaller(secant, larger(doubling, real(4.0))), larger(doubling, real(1.0)))
    return larger(scale + share * gap, 0.5 * smaller(scale, implied))


def _rescale(curve: Curve, unknowns: Real, review: Review, sizes: Reals, result: Reals, controls: Reals) -> None:
    """Leave CHOSEN only the fits whose residuals imply another scale, and move theirs toward it."""
    stage, scale = review[0], controls[SCALE]
    solved = has_minimum(result[record.STATUS]) if stage else is_finite(result[record.COST])
    active = (controls[CHOSEN] > 0.0) & solved
    implied = _implied_scale(curve, unknowns, review[1], sizes, scale, active)
    gap = implied - scale
    moves = active & (abs(gap) > larger(real(1e-5), real(1000.0 * EPS)) * implied)
    _tally_steps(result, controls)
    controls[SCALE] = where(moves, _next_scale(stage, scale, implied, controls), scale)
    controls[CHOSEN], controls[LAST_SCALE], controls[LAST_GAP] = where(moves, 1.0, 0.0), scale, gap


@inline
def huber_dispersion(n: Real, rank: Real, scale: Real, slope: Real, psi_sums: Reals) -> tuple[Real, Real]:
    """And his correction for small samples, given psi's mean `slope`. NumPy arrays may stand for the values."""
    correction = 1.0 + rank / n * (psi_sums[2] / (n * slope * slope) - 1.0)
    return correction * psi_sums[0] / (n - rank) * scale * scale / slope, correction


def _estimate_variance(curve: Curve, unknowns: Real, loss: int, sizes: Reals, result: Reals, controls: Reals) -> None:
    """Huber's. Tied points cannot take it below the noise of rounding."""
    scale, n, rank = controls[SCALE], result[record.N_OBS], result[record.RANK]
    psi_squares = slopes = slope_squares = real(0.0)
    for i in range(curve.n):
        used = is_finite(sizes[i])
        psi, slope = compute_influence(loss, sizes[i] / scale)
        psi_squares += where(used, psi * psi, 0.0)
        slopes += where(used, slope, 0.0)
        slope_squares += where(used, slope * slope, 0.0)
    sums, everywhere = tail(controls, PSI_SUMS), n > 0.0
    sums[0], sums[1], sums[2] = join_sum(curve, psi_squares), join_sum(curve, slopes), join_sum(curve, slope_squares)
    slope = where((sums[1] > 0.0) & (n > rank), sums[1] / n, NAN)
    dispersion, correction = huber_dispersion(n, rank, scale, slope, sums)
    median = _median(curve, sizes, unknowns - 1.0, scale / _tuning(loss), everywhere)
    least_noise = _floor_under_ties(curve, unknowns, sizes, median, everywhere)[1] / _MAD_OF_NORMAL
    controls[DISPERSION] = larger(least_noise * least_noise * slope, dispersion)
    controls[VARIANCE] = controls[DISPERSION] * correction / slope


def _replace_errors(k: int, variance: Real, result: Reals, work: Work) -> None:
    """From the triangle of the plain J, without the parameters that the fit's own inverse has dropped."""
    triangle, inverse, stderr = work.products, work.inverse, tail(result, record.PARAMS + k)
    for j in range(k):
        if any_lane(inverse[at(j, j)] == 0.0):
            drop_column(triangle, j, k, inverse[at(j, j)] == 0.0, work.row)
    invert(triangle, k, inverse)
    row_norms(inverse, k, work.row)
    for j in range(k):
        stderr[j] = where(stderr[j] == stderr[j], work.row[j] * sqrt(variance), NAN)


@inline
def _recall_divergence(problem: Problem, result: Reals, controls: Reals) -> None:
    k, params = problem.k, tail(result, record.PARAMS)
    ran_off = (result[record.STATUS] == record.RANK_DEFICIENT) & (controls[HAS_DIVERGED] > 0.0)
    for j in range(k):
        is_lost = (
            ran_off & (params[k + j] != params[k + j]) & (params[j] > problem.low[j]) & (params[j] < problem.high[j])
        )
        params[2 * k + j] = where(is_lost, record.DIVERGING, params[2 * k + j])
        result[record.STATUS] = where(is_lost, record.DIVERGED, result[record.STATUS])


def review_fit(
    problem: Problem, curve: Curve, review: Review, sizes: Reals, controls: Reals, fit: Fit, work: Work
) -> None:
    """One stage, at `fit.trial`, for the fit whose record is `fit.result`. `sizes` is scratch, a value for each point.

    AT_START lowers SCALE to what a start implies, a round is `_rescale`, and FINISH completes the record and
    `work.inverse`, and leaves the triangle of the plain J in `fit.current`.
    """
    (stage, loss), k, result, unknowns = review, problem.k, fit.result, count_unknowns(problem)
    for j in range(k):
        fit.trial[j] = clip(fit.trial[j], problem, j)
    fill(fit.loss_settings, LOSS_SETTINGS, real(INF))
    _measure_residuals(curve, k, fit, sizes, stage == FINISH, work)
    if stage == AT_START:
        implied = _implied_scale(curve, unknowns, loss, sizes, real(NAN), controls[CHOSEN] > 0.0)
        controls[SCALE] = smaller(implied, controls[SCALE])
    elif stage == FINISH:
        _tally_steps(result, controls)
        result[record.N_ITER], result[record.ATTEMPT] = controls[STEPS], controls[FIRST_ATTEMPT]
        _estimate_variance(curve, unknowns, loss, sizes, result, controls)
        copy(work.products, tail(fit.current, MATRIX), triangle_size(k))
        _replace_errors(k, controls[VARIANCE], result, work)
        _recall_divergence(problem, result, controls)
    else:
        _rescale(curve, unknowns, review, sizes, result, controls)
