"""Passes over a batch of nonlinear fits, a fit to a lane.

Their arguments come as plain tuples, which Numba takes in several times faster than named ones.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import record
from ..arithmetic import copy_where
from ..compiler import inline, kernel, reads, writes
from ..marquardt.attempts import improves_on, is_selected, make_escape_start
from ..marquardt.curve import SUMMARY, Curve, linearize, summarize
from ..marquardt.report import report
from ..marquardt.robust import CONTROLS, FINISH, Review, review_fit
from ..marquardt.solver import advance, begin, cost_limit
from ..marquardt.state import CHOSEN, DONE, PHASE, SCALE, Fit, Problem, Rules, Work, carve_fit, carve_work
from ..primitives import Reals, count_lanes, local, real
from ..qr import COLUMN
from ..simd.intrinsics import lane, lane_bits, lane_numbers
from ..simd.memory import address_of, elements, pointer_to
from ..simd.targets import WIDTH
from ..workspace import measure, take
from .curves import MOST_LANES, Access, read_points
from .transfer import Array, Integers, choose_listed, choose_run, read_fields, write_fields

Plain = tuple[Any, ...]
FRESH = -1  # as the number of fits in the queue: an attempt is to begin


class Options(NamedTuple):
    sweep: int  # the address of the model's kernel
    is_spread: int
    is_placed: int  # 1 if the points are in the space already, and the fits are given their summary and linearisations
    pauses: int  # 1 to return before each evaluation, for the caller to prepare it
    stages: int  # as in `Access`
    plan: int
    max_evaluations: int  # for a block in one call, so that Ctrl-C is answered; 0 for no limit


class Data(NamedTuple):
    """Tables are (fields, fits or 1)."""

    features: Array  # the next three as `read_points` takes them
    y: Array
    weights: Array
    constants: Array  # of the model
    bounds: Array  # the low ones, then the high ones
    is_linear: Array  # (k,)


class Tables(NamedTuple):
    """(fields, fits), or for the first two (fields, fits or 1)."""

    controls: Array
    params: Array  # to start from, or to review at
    records: Array
    inverses: Array
    linearizations: Array  # at the answers, which a joint fit needs; else it has no fields


class Scratch(NamedTuple):
    states: Array  # (`state_size`, fits): the suspended fits, in the order of the queue
    given: Array  # (fields, fits or 1): the summary or linearisation of a placed curve
    queue: Array  # of fits
    space: Array  # of `space_needed` doubles


class Storage(NamedTuple):
    points: Reals
    sizes: Reals  # of the residuals, for a review
    constants: Reals
    low: Reals  # then the high bounds
    high: Reals
    summary: Reals
    controls: Reals
    fit: Fit
    work: Work


_OPTIONS, _RULES = types.UniTuple(types.intp, len(Options._fields)), types.UniTuple(types.float64, len(Rules._fields))
_DATA = types.Tuple([reads(3), *[reads(2)] * 4, types.Array(types.float64, 1, "C", readonly=True)])
_TABLES = types.Tuple([writes(2), reads(2), writes(2), writes(2), writes(2)])
_SCRATCH = types.Tuple([writes(2), reads(2), writes(1, types.intp), writes(1)])


def _carve(space: Reals, k: int, n: int, features: int, constants: int, reviews: int) -> tuple[Storage, Reals]:
    points, space = take(space, n * (features + 2))
    constant_values, space = take(space, constants)
    low, space = take(space, k)
    high, space = take(space, k)
    summary, space = take(space, SUMMARY)
    controls, space = take(space, CONTROLS)
    fit, space = carve_fit(space, k)
    work, space = carve_work(space, k, COLUMN)
    sizes, space = take(space, n * reviews)
    return Storage(points, sizes, constant_values, low, high, summary, controls, fit, work), space


def space_needed(k: int, n: int, features: int, constants: int, reviews: bool) -> int:
    """In doubles, with room to reach a vector boundary."""
    return 8 * (measure(_carve, k, n, features, constants, reviews) + 1)


def state_size(k: int) -> int:
    return measure(carve_fit, k)


@inline
def _lay_out(data: Data, space: Array) -> Storage:
    k, n = len(data.is_linear), data.y.shape[1]
    return _carve(pointer_to(address_of(space), real), k, n, len(data.features), len(data.constants), 1)[0]


def _read_curves(options: Options, data: Data, fits: Integers, first_block: bool, storage: Storage) -> Curve:
    addresses, is_even = local.array(MOST_LANES, np.intp), False
    if not options.is_placed:
        is_even = read_points(data.features, data.y, data.weights, fits, first_block, storage.points)
    if first_block or data.constants.shape[1] > 1:
        read_fields(data.constants, fits, addresses, storage.constants)
    if first_block or data.bounds.shape[1] > 1:
        read_fields(data.bounds, fits, addresses, storage.low)
    access = Access(options.sweep, len(data.features) + 2, options.is_spread > 0, options.stages, options.plan)
    return Curve(storage.points, data.y.shape[1], storage.constants, is_even, access)


def _enqueue(tables: Tables, everything: bool, rules: Rules, queue: Array) -> int:
    """A later attempt leaves out the fits that it has no start for."""
    count = 0
    for fit in range(tables.records.shape[1]):
        is_included = everything or tables.controls[CHOSEN, min(fit, tables.controls.shape[1] - 1)] != 0.0
        if is_included and rules.least_doubt > 0.0:
            is_included = is_selected(rules, tables.records[record.STATUS, fit], tables.records[record.DOUBT, fit])
        if is_included and rules.attempt > 0.0 and len(tables.params):
            is_included = not np.isnan(tables.params[0, min(fit, tables.params.shape[1] - 1)])
        queue[count] = fit
        count += is_included
    return count


@inline
def _begin(
    options: Options,
    problem: Problem,
    curve: Curve,
    weighted: bool,
    arrays: tuple[Tables, Scratch],
    fits: Integers,
    filled: int,
    storage: Storage,
) -> None:
    (tables, scratch), addresses = arrays, local.array(MOST_LANES, np.intp)
    read_fields(tables.params, fits, addresses, storage.fit.trial)
    read_fields(tables.controls[SCALE : SCALE + 1], fits, addresses, storage.controls)
    if problem.rules.retreat:
        read_fields(tables.records, fits, addresses, storage.fit.result)
        make_escape_start(problem, storage.fit.result, storage.fit.trial)
    if options.is_placed:
        read_fields(scratch.given, fits, addresses, storage.summary)
    else:
        summarize(curve, weighted, problem.rules.counts > 0.0, storage.summary)
    begin(problem, storage.fit, storage.summary, storage.controls[SCALE], lane_numbers(real) >= filled)


@inline
def _iterate(
    options: Options, problem: Problem, curve: Curve, given: Array, fits: Integers, patience: int, storage: Storage
) -> None:
    """Until few lanes are left at work or, if it pauses, for one evaluation. `patience` lanes are few at first.

    The longer a block has run, the less it costs by comparison to gather its lanes anew.
    """
    fit, work, evaluations = storage.fit, storage.work, 0
    while count_lanes(fit.values[PHASE] != DONE) > patience + min(evaluations // 8, 3) * patience // 2:
        evaluations += 1
        if options.is_placed:
            read_fields(given, fits, local.array(MOST_LANES, np.intp), work.candidate)
        else:
            linearize(curve, problem, fit, cost_limit(problem, fit), work)
        advance(problem, fit, work)
        if options.pauses or evaluations == options.max_evaluations:
            break


def _suspend(unfinished: int, fits: Integers, state: Reals, scratch: Scratch, suspended: int) -> int:
    for i in range(WIDTH):
        if unfinished >> i & 1:
            scratch.queue[suspended] = fits[i]
            for field in range(len(scratch.states)):
                scratch.states[field, suspended] = lane(state[field], i)
            suspended += 1
    return suspended


@inline
def _resume(states: Array, first: int, count: int, state: Reals) -> None:
    places = local.array(MOST_LANES, np.intp)
    choose_run(places, first, count)
    read_fields(states, places, local.array(MOST_LANES, np.intp), state)


def _store(problem: Problem, fits: Integers, tables: Tables, fit: Fit, work: Work) -> None:
    """Write each lane's record and inverse. A later attempt keeps the stored ones where the new are no better."""
    report(problem, fit, work)
    if problem.rules.attempt:
        earlier, addresses = work.damped, local.array(MOST_LANES, np.intp)
        read_fields(tables.records, fits, addresses, earlier)
        worse = ~improves_on(fit.result, earlier, problem.rules.differenced > 0.0) | (fit.values[PHASE] != DONE)
        copy_where(worse, earlier, fit.result, len(tables.records))
        read_fields(tables.inverses, fits, addresses, earlier)
        copy_where(worse, earlier, work.inverse, len(tables.inverses))
        read_fields(tables.linearizations, fits, addresses, work.candidate)
        copy_where(worse, work.candidate, fit.current, len(tables.linearizations))
    _write_results(fits, tables, fit, work)


@inline
def _write_results(fits: Integers, tables: Tables, fit: Fit, work: Work) -> None:
    write_fields(fit.result, fits, tables.records)
    write_fields(work.inverse, fits, tables.inverses)
    write_fields(fit.current, fits, tables.linearizations)


def fit_queue(options: Options, rules: Rules, data: Data, tables: Tables, scratch: Scratch, count: int) -> int:
    """Make one attempt at each CHOSEN fit if `count` is FRESH, or else go on with so many fits of the queue.

    Lanes would wait for their slowest fit, so a block stops when few are left. Those are suspended and gathered into
    the next round, which changes none of their bits. Returns how many are suspended, which is none unless it pauses or
    limits the evaluations.
    """
    storage, fits, fresh = _lay_out(data, scratch.space), local.array(MOST_LANES, np.intp), count == FRESH
    problem = Problem(len(data.is_linear), storage.low, storage.high, elements(data.is_linear), rules)
    if fresh:
        count = _enqueue(tables, False, rules, scratch.queue)
    while count:
        suspended, patience = 0, WIDTH // 4 if count > WIDTH and not options.pauses else 0
        for first in range(0, count, WIDTH):
            choose_listed(fits, scratch.queue, first, count)
            curve, filled = _read_curves(options, data, fits, first == 0, storage), min(count - first, WIDTH)
            if fresh:
                _begin(options, problem, curve, data.weights.size > 0, (tables, scratch), fits, filled, storage)
            else:
                _resume(scratch.states, first, count, storage.fit.values)
            if not (fresh and options.pauses):
                _iterate(options, problem, curve, scratch.given, fits, patience, storage)
            unfinished = lane_bits(storage.fit.values[PHASE] != DONE) & (1 << filled) - 1
            suspended = _suspend(unfinished, fits, storage.fit.values, scratch, suspended)
            if unfinished != (1 << filled) - 1:
                _store(problem, fits, tables, storage.fit, storage.work)
        if options.pauses or options.max_evaluations:
            return suspended
        count, fresh = suspended, False
    return 0


@kernel(_OPTIONS, _RULES, _DATA, _TABLES, _SCRATCH, types.intp)
def fit_curves(options: Plain, rules: Plain, data: Plain, tables: Plain, scratch: Plain, count: int) -> int:
    return fit_queue(Options(*options), Rules(*rules), Data(*data), Tables(*tables), Scratch(*scratch), count)


@kernel(_OPTIONS, _RULES, _DATA, _TABLES, _SCRATCH, types.UniTuple(types.intp, 2))
def review_curves(options: Plain, rules: Plain, data: Plain, tables: Plain, scratch: Plain, review: Review) -> None:
    review_queue(Options(*options), Rules(*rules), Data(*data), Tables(*tables), Scratch(*scratch), review)


def review_queue(options: Options, rules: Rules, data: Data, tables: Tables, scratch: Scratch, review: Review) -> None:
    """`review_fit` for each CHOSEN fit, or at the FINISH for all."""
    storage, finishes = _lay_out(data, scratch.space), review[0] == FINISH
    problem = Problem(len(data.is_linear), storage.low, storage.high, elements(data.is_linear), rules)
    fits, addresses, fit, work = (
        local.array(MOST_LANES, np.intp),
        local.array(MOST_LANES, np.intp),
        storage.fit,
        storage.work,
    )
    count = _enqueue(tables, finishes, rules, scratch.queue)
    for first in range(0, count, WIDTH):
        choose_listed(fits, scratch.queue, first, count)
        curve = _read_curves(options, data, fits, first == 0, storage)
        read_fields(tables.controls, fits, addresses, storage.controls)
        read_fields(tables.records, fits, addresses, fit.result)
        read_fields(tables.params, fits, addresses, fit.trial)
        if finishes:
            read_fields(tables.inverses, fits, addresses, work.inverse)
            read_fields(tables.linearizations, fits, addresses, fit.current)
        review_fit(problem, curve, review, storage.sizes, storage.controls, fit, work)
        write_fields(storage.controls, fits, tables.controls)
        if finishes:
            _write_results(fits, tables, fit, work)


def empty_scratch(state_size: int, columns: int, space_size: int) -> tuple[Any, Any, Any, Any]:
    """The fields of a `Scratch`. Compiled callers use it too."""
    return np.empty((state_size, columns)), np.empty((0, 1)), np.empty(columns, np.intp), np.empty(space_size)
