"""Which fits need another attempt, where an escape attempt starts, and which of two results to keep."""

from .. import record
from ..arithmetic import is_finite, larger, smaller
from ..compiler import inline
from ..primitives import EPS, INF, Mask, Real, Reals, any_lane, real, sqrt, where
from .state import LAST_BARRIER, NOISE_FLOOR, ROBUST_ROUGHNESS, ROUGHNESS, Fit, Problem, Rules
from .step import clip
from .termination import BLUR

_CLEAR_SIGNAL = 10.0  # an F statistic
_CHANCE_REDUCTION = 20.0  # noise variances that a free peak or step can explain in pure noise, beside 3 a parameter
_COLLAPSED = 0.999  # the fraction of the TSS above which a failed fit is a constant
_EXPLAINS_LITTLE, _RESHAPED = 0.6, 6.0  # a fraction of the TSS, and a factor in a nonlinear parameter
_LONG_PATH = 16.0  # steps; a fit that needed more may have left the basin of its start
_BARRIER_DISCOUNT = 0.2  # most steps of a fit to sparse counts only follow the barrier down
_JITTER = 0.2  # of an escape's start, relative to the fraction by which it retreats
_GOLDEN_ANGLE = 0.6180339887498949  # in turns; its multiples never repeat, so no two parameters get one jitter


@inline
def _is_unrelated_to_start(problem: Problem, fit: Fit, norms: Reals) -> Mask:
    """Return where the start was on a plateau: a shape has changed many times over, or a main term its sign."""
    explained, is_unrelated = fit.result[record.TSS] - fit.result[record.RSS], real(0.0) > 0.0
    for j in range(problem.k):
        value, start = fit.params[j], fit.start[j]
        is_unrelated |= (problem.is_linear[j] == 0.0) & (abs(value) > _RESHAPED * abs(start)) & (start != 0.0)
        is_unrelated |= (value * start < 0.0) & (abs(value) * norms[j] > sqrt(explained)) & (problem.is_linear[j] > 0.0)
    return is_unrelated


@inline
def get_retry_level(problem: Problem, fit: Fit, norms: Reals, may_be_saddle: Mask, is_on_bound: Mask) -> Real:
    """Return the value of the DOUBT field. Nothing improves on a fit of constant data or a perfect one."""
    k, result = problem.k, fit.result
    status, n, rss, tss = result[record.STATUS], result[record.N_OBS], result[record.RSS], result[record.TSS]
    variance, is_ok = rss / larger(n - k, real(1.0)), status == record.OK
    has_structure = rss > n * fit.values[ROUGHNESS] * (1.0 + 4.0 / sqrt(n))
    is_insignificant = tss - rss < (_CHANCE_REDUCTION + 3.0 * k) * smaller(fit.values[ROBUST_ROUGHNESS], variance)
    if any_lane(has_structure & (rss > _EXPLAINS_LITTLE * tss)):
        is_insignificant |= (rss > _EXPLAINS_LITTLE * tss) & _is_unrelated_to_start(problem, fit, norms)
    is_degenerate = (status == record.RANK_DEFICIENT) | (status == record.DIVERGED)
    has_failed, is_imperfect = (status == record.MAX_ITER) | (status == record.STALLED), (rss > EPS * tss) & (tss > 0.0)
    needs_restart = (rss > tss * (1.0 + sqrt(EPS))) | has_structure & (is_insignificant | ~is_ok) | has_failed
    needs_restart |= ~is_ok & (result[record.N_ITER] == 0.0) | (rss > _COLLAPSED * tss) & (~is_ok | may_be_saddle)
    has_signal = is_imperfect & (tss - rss > _CLEAR_SIGNAL * k * variance)
    step_count = result[record.N_ITER] * where(fit.values[LAST_BARRIER] == 0.0, 1.0, _BARRIER_DISCOUNT)
    other_steps = has_failed | is_degenerate & has_signal
    other_steps |= has_structure & is_imperfect & (step_count >= where(is_on_bound, 0.75, 1.5) * _LONG_PATH)
    floor = fit.values[NOISE_FLOOR]  # which is positive only if y is all zeros
    misses_zero = (floor > 0.0) & (rss > sqrt(EPS) * floor * floor)
    is_doubtful = (is_degenerate | may_be_saddle) & (is_imperfect | misses_zero) | (status == record.BAD_START)
    is_doubtful |= has_signal & (step_count >= _LONG_PATH) | has_structure & is_imperfect & is_on_bound
    level = where(other_steps, record.TRY_OTHER_STEPS, where(is_doubtful, record.TRY_ONCE_MORE, record.NO_DOUBT))
    return where(needs_restart & is_imperfect, record.TRY_OTHER_STARTS, level)


@inline
def is_selected(rules: Rules, status: Real, retry_level: Real) -> Mask:
    """Return whether a later attempt includes a fit. An escape would only prolong one that is still moving."""
    is_at_rest = (status != record.DIVERGED) & (status != record.MAX_ITER)
    return (retry_level >= rules.least_doubt) & ((rules.retreat == 0.0) | is_at_rest)


@inline
def make_escape_start(problem: Problem, earlier: Reals, start: Reals) -> None:
    """Overwrite `start` with a point near the `earlier` record's estimates, off any saddle, bound or plateau.

    A parameter without a standard error retreats toward its start, by the fraction `rules.retreat`. If it is still
    at its start, nothing but a symmetry or a bound can hold it, and it is displaced by a fraction of its size.
    """
    k, retreat, phase = problem.k, problem.rules.retreat, 0.0
    for j in range(k):
        first, low, high = clip(start[j], problem, j), problem.low[j], problem.high[j]
        value = where(is_finite(earlier[record.PARAMS + j]), earlier[record.PARAMS + j], first)
        error = earlier[record.PARAMS + k + j]
        value = where(error == error, value, value + retreat * (first - value))
        if retreat == 1.0:  # a start on a bound gives nothing to retreat to
            inward = where(high - low < INF, 0.4 * (high - low), where(value == 0.0, 1.0, 0.5 * abs(value)))
            value = where(value == low, low + inward, where(value == high, high - inward, value))
        size = smaller(where(value == 0.0, where(high - low < INF, 0.1 * (high - low), 1.0), abs(value)), high - low)
        phase = phase + _GOLDEN_ANGLE - (1.0 if phase + _GOLDEN_ANGLE > 1.0 else 0.0)
        shift = smaller(error, _JITTER * retreat * size) * (phase + 0.5 if phase > 0.5 else phase - 1.0)
        start[j] = where((value + shift > low) & (value + shift < high), value + shift, value - shift)


@inline
def _rank_status(status: Real) -> Real:
    """Lower is better."""
    return where(status == record.DIVERGED, record.RANK_DEFICIENT - 0.5, status)


@inline
def improves_on(result: Reals, earlier: Reals, differenced: bool) -> Mask:
    """A clearly lower cost wins. At the same cost, a minimum beats a failure."""
    cost, earlier_cost = result[record.COST], earlier[record.COST]
    margin = sqrt(EPS) * earlier_cost + EPS * result[record.TSS]
    blur = where((earlier[record.STATUS] == record.STALLED) & differenced, BLUR * cost / result[record.N_OBS], 0.0)
    promoted = _rank_status(result[record.STATUS]) < _rank_status(earlier[record.STATUS])
    promoted &= cost <= earlier_cost + margin + blur
    better = (cost < earlier_cost - margin) | promoted | (cost == cost) & (earlier_cost != earlier_cost)
    return better & (result[record.STATUS] != record.RUNNING)
