"""An ODE and its forward sensitivities. Each lane has its own time and step size.

Steps are Dormand and Prince's explicit 5(4) pair. A lane that these hold back, as a stiff system does, goes on with the
linearly implicit Euler method, extrapolated to order six (Hairer and Wanner, Solving ODEs II, IV.9). That needs only
an approximate Jacobian, so the one of the states serves each parameter's sensitivities too.

No step crosses a *switch*, a change in one of the comparisons or whole numbers in the right-hand side. A step ends just
before it, and a tiny Euler step takes the lane across. If the parameters move the time T of the switch, the
sensitivities jump there by (slope before - slope after) dT/dp.
"""

from typing import Any, NamedTuple

import numpy as np

from ..arithmetic import copy, copy_where, is_finite, larger, smaller
from ..compiler import inline
from ..primitives import EPS, NAN, Mask, Real, Reals, any_lane, fma, real, tail, where
from ..simd.lanes import elementwise
from ..simd.vector import Vector
from ..slots import declare_slots
from ..workspace import take

STATES = 1
COMPONENTS = 1  # of the states, then their sensitivities to each parameter in turn
slopes: Any = None  # (t, y, context, out)
jacobian: Any = None  # (t, y, context, out): of the states, by rows
SWITCHES = 0
switches: Any = None  # (t, y, context, out): their discrete values
crossings: Any = None  # (t, y, context, out): for each, the continuous value behind it and its sensitivities
declare_slots(globals(), "STATES COMPONENTS SWITCHES slopes jacobian switches crossings")

_MOST_EXPLICIT, _MOST_IMPLICIT = 3000, 3000  # steps, beyond one for each output
_STIFF_STEPS = 15  # in a row, at the limit of the explicit method's stability
_LOOSER = 100.0  # the tolerance of the sensitivities, against that of the states
_ORDER = 6
_DEFECT_WEIGHT = 0.1  # of the defect at the end of an implicit step, which is of a lower order than the error
_HOP, _BISECTIONS = 1e-10, 35  # the Euler step across a switch, as a fraction of the time span; 2**-35 is less
_HOP_COST = 0.1  # toward the limit on the steps, so that a state that chatters about a switch fails

_TIMES = np.array([0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1])
_WEIGHTS = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERRORS = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])


class Control(NamedTuple):
    start: Real  # the time of the initial values
    relative: Real  # the tolerances
    absolute: Real
    longest_step: Real
    sizes: Reals  # of each parameter, which turn a sensitivity into a change of the state


class Step(NamedTuple):
    """Scratch: a run of COMPONENTS each, or as noted."""

    y: Reals
    stages: Reals  # seven runs; the first is the slope at y
    trial: Reals
    error: Reals
    table: Reals  # _ORDER runs
    change: Reals
    matrix: Reals  # the Jacobian
    factors: Reals  # of I - h J
    pivots: Reals
    end_slopes: Reals  # _ORDER runs of STATES: estimates of the slope at the end of an implicit step
    signature: Reals  # the values of the switches at y
    probe: Reals  # the same elsewhere
    before: Reals  # the crossings on either side of a switch
    after: Reals


@inline
def carve_step(space: Reals, states: int, size: int, switch_count: int) -> tuple[Step, Reals]:
    y, space = take(space, size)
    stages, space = take(space, 7 * size)
    trial, space = take(space, size)
    error, space = take(space, size)
    table, space = take(space, _ORDER * size)
    change, space = take(space, size)
    matrix, space = take(space, states * states)
    factors, space = take(space, states * states)
    pivots, space = take(space, states)
    end_slopes, space = take(space, _ORDER * states)
    signature, space = take(space, switch_count)
    probe, space = take(space, switch_count)
    before, space = take(space, switch_count * (size // states))
    after, space = take(space, switch_count * (size // states) + 1)
    step = Step(
        y, stages, trial, error, table, change, matrix, factors, pivots, end_slopes, signature, probe, before, after
    )
    return step, space


@inline
def _advance_to_stage(stage: int, h: Real, step: Step, out: Reals) -> None:
    for i in range(COMPONENTS):
        slope = real(0.0)
        for earlier in range(stage):
            slope = fma(step.stages[earlier * COMPONENTS + i], _WEIGHTS[stage, earlier], slope)
        out[i] = fma(h, slope, step.y[i])


@inline
def _explicit_step(t: Real, h: Real, context: Any, step: Step) -> Mask:
    """Write the trial and its error. Returns where the step is near the limit of stability."""
    for stage in range(1, 7):
        point = step.trial if stage == 6 else step.change
        _advance_to_stage(stage, h, step, point)
        slopes(fma(h, _TIMES[stage], t), point, context, tail(step.stages, stage * COMPONENTS))
    for i in range(COMPONENTS):
        error = real(0.0)
        for stage in range(7):
            error = fma(step.stages[stage * COMPONENTS + i], _ERRORS[stage], error)
        step.error[i] = h * error
    rise = run = real(0.0)  # the last two stages are at one time, so they show the largest eigenvalue
    for i in range(STATES):
        slope_gap, gap = (
            step.stages[6 * COMPONENTS + i] - step.stages[5 * COMPONENTS + i],
            step.trial[i] - step.change[i],
        )
        rise, run = fma(slope_gap, slope_gap, rise), fma(gap, gap, run)
    return h * h * rise > 4.0 * run


@inline
def _swap_where(mask: Mask, values: Reals, first: int, second: int) -> None:
    values[first], values[second] = (
        where(mask, values[second], values[first]),
        where(mask, values[first], values[second]),
    )


@inline
def _factor(h: Real, step: Step) -> None:
    """Gaussian elimination of I - h J, with each lane's own pivots. The diagonal is left inverted."""
    factors = step.factors
    for i in range(STATES * STATES):
        factors[i] = (1.0 if i % (STATES + 1) == 0 else 0.0) - h * step.matrix[i]
    for j in range(STATES):
        largest, step.pivots[j] = real(0.0), real(j)
        for i in range(j, STATES):
            size = abs(factors[i * STATES + j])
            step.pivots[j], largest = where(size > largest, i, step.pivots[j]), larger(size, largest)
        for i in range(j + 1, STATES):
            for c in range(j, STATES):
                _swap_where(step.pivots[j] == i, factors, j * STATES + c, i * STATES + c)
        factors[j * STATES + j] = 1.0 / factors[j * STATES + j]
        for i in range(j + 1, STATES):
            factors[i * STATES + j] *= factors[j * STATES + j]
            for c in range(j + 1, STATES):
                factors[i * STATES + c] -= factors[i * STATES + j] * factors[j * STATES + c]


@inline
def _solve(step: Step, values: Reals) -> None:
    for j in range(STATES):
        for i in range(j + 1, STATES):
            _swap_where(step.pivots[j] == i, values, j, i)
        for i in range(j + 1, STATES):
            values[i] -= step.factors[i * STATES + j] * values[j]
    for j in range(STATES - 1, -1, -1):
        values[j] *= step.factors[j * STATES + j]
        for i in range(j):
            values[i] -= step.factors[i * STATES + j] * values[j]


@inline
def _euler_steps(t: Real, h: Real, count: int, context: Any, step: Step, y: Reals) -> None:
    _factor(h, step)
    copy(step.y, y, COMPONENTS)
    for done in range(count):
        slopes(fma(h, done, t), y, context, step.change)
        for first in range(0, COMPONENTS, STATES):
            _solve(step, tail(step.change, first))
        for i in range(COMPONENTS):
            y[i] = fma(h, step.change[i], y[i])


@inline
def _extrapolate(table: Reals, size: int, count: int, first: int) -> None:
    """Aitken and Neville's rule, once run `count` - 1 of `size` values is new. The result is in the run `first`."""
    for fewer in range(count - 1, first, -1):
        for i in range((fewer - 1) * size, fewer * size):
            table[i] = table[i + size] + (table[i + size] - table[i]) * (fewer / (count - fewer))


def _implicit_step(t: Real, h: Real, chosen: Mask, context: Any, step: Step) -> None:
    """For the `chosen` lanes, write the trial, its error and the slope there."""
    table = step.table
    jacobian(t, step.y, context, step.matrix)
    for count in range(1, _ORDER + 1):
        _euler_steps(t, h / count, count, context, step, tail(table, (count - 1) * COMPONENTS))
        copy(step.change, tail(step.end_slopes, (count - 1) * STATES), STATES)
        _extrapolate(table, COMPONENTS, count, 0)
        _extrapolate(step.end_slopes, STATES, count, 1)
    slopes(t + h, table, context, step.change)
    # No Euler step begins in the last sixth, so a steep change there shows only in the slope at the end.
    defect = step.end_slopes
    for i in range(STATES):
        defect[i] = (step.change[i] - step.end_slopes[STATES + i]) * (h * (_DEFECT_WEIGHT / _ORDER))
    _solve(step, defect)
    for i in range(COMPONENTS):
        step.trial[i] = where(chosen, table[i], step.trial[i])
        step.error[i] = where(chosen, table[i] - table[COMPONENTS + i], step.error[i])
        step.stages[6 * COMPONENTS + i] = where(chosen, step.change[i], step.stages[6 * COMPONENTS + i])
    for i in range(STATES):
        step.error[i] = where(chosen, abs(step.error[i]) + abs(defect[i]), step.error[i])


@inline
def _error_ratio(control: Control, step: Step) -> Real:
    """The largest error as a multiple of its tolerance; NaN if the trial is not finite."""
    worst = check = real(0.0)
    for i in range(STATES):
        size = larger(abs(step.y[i]), abs(step.trial[i]))
        allowed = fma(control.relative, size, control.absolute)
        worst, check = larger(abs(step.error[i]) / allowed, worst), check + step.error[i]
        for j in range(1, COMPONENTS // STATES):
            place, unit = j * STATES + i, control.sizes[j - 1]
            loose = _LOOSER * fma(control.relative, abs(step.trial[place]) * unit, allowed)
            worst, check = larger(abs(step.error[place]) * unit / loose, worst), check + step.error[place]
    return where(is_finite(check), worst, NAN)


def _rough_root(x: Vector) -> Vector:
    """x^(-3/16), up to 8% too high, since a double's bits are nearly its logarithm. Square roots are far slower."""
    one, bits = x.like(1.0).bits(), x.bits()
    return (one + ((one >> 3) + (one >> 4)) - ((bits >> 3) + (bits >> 4))).floats()


rough_root = elementwise(_rough_root)


@inline
def _growth(ratio: Real) -> Real:
    """About 0.85 ratio^(-1/5), within limits."""
    return where(ratio == ratio, smaller(larger(0.81 * rough_root(ratio), real(0.1)), real(6.0)), 0.1)


def _has_switched(t: Real, y: Reals, context: Any, step: Step) -> Mask:
    """Return where some switch differs between (t, y) and `step.y`. Writes `step.probe`."""
    switches(t, y, context, step.probe)
    differs = t != t
    for m in range(SWITCHES):
        differs |= abs(step.probe[m] - step.signature[m]) > 0.0
    return differs


def _switches_within(t: Real, h: Real, context: Any, step: Step) -> Mask:
    """The same along the tangent, to its point at t + h, which is left in `step.trial`."""
    for i in range(COMPONENTS):
        step.trial[i] = fma(h, step.stages[i], step.y[i])
    return _has_switched(t + h, step.trial, context, step)


def _locate_switch(t: Real, h: Real, context: Any, step: Step) -> Real:
    """Return the longest step along the tangent that passes no switch, given one of `h` that does."""
    inside = real(0.0)
    for _ in range(_BISECTIONS):
        h = 0.5 * h
        inside = where(_switches_within(t, inside + h, context, step), inside, inside + h)
    return inside


def _hop(t: Real, h: Real, max_length: Real, active: Mask, context: Any, step: Step) -> Mask:
    """Take each `active` lane that has a switch within the tiny step `h` across it. Returns those lanes."""
    hops, width = active & _switches_within(t, h, context, step), COMPONENTS // STATES
    if not any_lane(hops):
        return hops
    probe_length = where(h > 0.0, max_length, -max_length)
    _switches_within(t, probe_length, context, step)
    crossings(t + probe_length, step.trial, context, step.after)
    crossings(t, step.y, context, step.before)
    _switches_within(t, h, context, step)
    slopes(t + h, step.trial, context, step.change)
    for j in range(1, width):
        delay = real(0.0)
        for m in range(SWITCHES - 1, -1, -1):  # the first that changed is the cause of any later ones
            rate = (step.after[m * width] - step.before[m * width]) / probe_length
            delay = where(step.probe[m] != step.signature[m], -step.before[m * width + j] / rate, delay)
        for i in range(STATES):
            step.trial[j * STATES + i] += (step.stages[i] - step.change[i]) * where(is_finite(delay), delay, 0.0)
    slopes(t + h, step.trial, context, step.change)
    copy_where(hops, step.trial, step.y, COMPONENTS)
    copy_where(hops, step.change, step.stages, COMPONENTS)
    copy_where(hops, step.probe, step.signature, SWITCHES)
    return hops


def integrate(times: Reals, count: int, control: Control, context: Any, space: Reals, out: Reals) -> None:
    """From the initial values at the start of `space`, write each component at the `times`, as (COMPONENTS, count).

    A lane that cannot keep the tolerance, as when its solution blows up, is NaN from there on.
    """
    step, t = carve_step(space, STATES, COMPONENTS, SWITCHES)[0], real(control.start)
    slopes(t, step.y, context, step.stages)
    length, steps, stiff_steps = 1e-3 * abs(real(times[count - 1]) - t), real(0.0), real(0.0)
    length, is_stiff, is_alive = where(length > 0.0, length, 1.0), t != t, t == t
    switches(t, step.y, context, step.signature)
    hop_length = 1e3 * _HOP * length + 64.0 * EPS * abs(t)
    for point in range(count):
        end = real(times[point])
        moving = is_alive & (abs(end - t) > 0.0)
        while any_lane(moving):
            length = smaller(length, control.longest_step)
            arrives = abs(end - t) <= 1.01 * length
            h = where(arrives, end - t, where(end > t, length, -length))
            is_cut = moving & _switches_within(t, h, context, step) if SWITCHES else t != t
            if any_lane(is_cut):
                hop = where(abs(end - t) <= hop_length, end - t, where(h > 0.0, hop_length, -hop_length))
                hops = _hop(t, hop, hop_length, is_cut, context, step)
                t, steps = where(hops, where(hop == end - t, end, t + hop), t), steps + where(hops, _HOP_COST, 0.0)
                is_alive &= steps <= _MOST_EXPLICIT + _MOST_IMPLICIT
                moving &= is_alive & (t != end)
                if any_lane(hops):
                    continue
                h, arrives = where(is_cut, _locate_switch(t, h, context, step), h), arrives & ~is_cut
            is_limited = _explicit_step(t, h, context, step)
            if any_lane(moving & is_stiff):
                _implicit_step(t, h, is_stiff, context, step)

            ratio = _error_ratio(control, step)
            accepted, proposed = moving & (ratio <= 1.0), abs(h) * _growth(ratio)
            if SWITCHES:  # the tangent may miss a switch that depends on the state, or place it too late
                overshoots = _has_switched(where(arrives, end, t + h), step.trial, context, step)
                is_tiny = abs(h) <= hop_length  # as on a tangent that only grazes it
                copy_where(accepted & overshoots & is_tiny, step.probe, step.signature, SWITCHES)
                overshoots &= ~is_tiny
                accepted &= ~overshoots
                proposed = where(overshoots, abs(h) * where(is_cut, 0.9, 0.5), proposed)
            copy_where(accepted, step.trial, step.y, COMPONENTS)
            copy_where(accepted, tail(step.stages, 6 * COMPONENTS), step.stages, COMPONENTS)
            t = where(accepted, where(arrives, end, t + h), t)
            length = where(moving, where(accepted & (arrives | is_cut), larger(proposed, length), proposed), length)

            steps += where(moving & is_cut, _HOP_COST, 0.0)
            steps += where(moving & ~(accepted & (arrives | is_cut | (abs(h) == control.longest_step))), 1.0, 0.0)
            stiff_steps = where(
                accepted & ~arrives & ~is_cut, where(is_limited, stiff_steps + 1.0, 0.5 * stiff_steps), stiff_steps
            )
            is_stiff |= (stiff_steps >= _STIFF_STEPS) | (steps > _MOST_EXPLICIT)
            is_alive &= (steps <= _MOST_EXPLICIT + _MOST_IMPLICIT) & (length > EPS * larger(abs(t), EPS * abs(end)))
            moving &= is_alive & (t != end)
        for i in range(COMPONENTS):
            out[i * count + point] = where(t == end, step.y[i], NAN)
