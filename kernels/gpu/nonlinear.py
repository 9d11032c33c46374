"""Passes over a batch of nonlinear fits, a fit to a thread."""

from typing import Any, NamedTuple

from .. import record
from ..arithmetic import is_finite
from ..compiler import Function, Target, inline
from ..marquardt.attempts import improves_on, is_selected, make_escape_start
from ..marquardt.curve import SUMMARY, Curve, linearize, root_of_weight, summarize
from ..marquardt.report import report
from ..marquardt.robust import CONTROLS, FINISH, Review, review_fit
from ..marquardt.solver import advance, begin, cost_limit
from ..marquardt.state import (
    CHOSEN,
    DONE,
    PHASE,
    SCALE,
    Fit,
    Problem,
    Rules,
    Work,
    carve_beside,
    carve_fit,
    record_size,
)
from ..marquardt.sweep import FEATURES, K
from ..primitives import Real, Reals, local, real, tail
from ..qr import triangle_size
from ..slots import declare_slots
from ..workspace import measure, portable
from . import backend
from .access import (
    Array,
    Weights,
    cuda,
    is_weighted,
    own_row,
    read_column,
    start_thread,
    unsigned,
    weight_at,
    write_column,
)
from .storage import LOCAL_SIZE, WORKSPACE_SIZE, end_of_fits, own_space, with_space

_MOST_UNROLLED = 6  # parameters; the code grows with their cube


@portable
class Data(NamedTuple):
    computed: Array  # the features that the host has made, (features, fits or 1, n)
    variables: tuple[Array, ...]  # the first features, where they are the user's own x; else any one array, unread
    y: Array
    weights: Weights
    model_constants: Array
    bounds: Array
    linear: Array  # (k, 1)


# Set by the target
read_variables: Any = None  # (variables, fit, i, features)
CONSTANTS = CONSTANTS_SIZE = VARIABLES = PARAMETERS_SIZE = ROWS_SIZE = 1
declare_slots(globals(), "read_variables CONSTANTS CONSTANTS_SIZE VARIABLES PARAMETERS_SIZE ROWS_SIZE")


def _reader_of(count: int) -> Function:
    """Written out, since the variables may differ in dtype and so cannot be looped over."""
    lines = [f"features[{j}] = own_row(variables[{j}], fit)[i]" for j in range(count)]
    scope: dict[str, Any] = {"__name__": __name__, "own_row": own_row}
    exec("\n    ".join(["def read_variables(variables, fit, i, features):", *lines, "return"]), scope)
    return inline(scope["read_variables"])


def curve_target(model: Target, k: int, constants: int, variables: int) -> Target:
    """`model` is a GPU target with a model in it."""
    return with_space(model, measure(_carve, k)).extend(
        f"{constants}_constants_{variables}_variables",
        read_point=_read_point,
        read_response=_read_response,
        read_variables=_reader_of(variables),
        CONSTANTS=constants,
        CONSTANTS_SIZE=constants + 1,  # an array cannot be empty
        VARIABLES=variables,
        PARAMETERS_SIZE=3 * k,
        ROWS_SIZE=backend.ROWS_IN_BLOCK * (k + 1),
        UNROLLED=k <= _MOST_UNROLLED,
    )


@inline
def _read_point(points: tuple[Data, int], i: int, features: Reals) -> tuple[Real, Real]:
    """A NaN in x leaves its point out, and an infinity spoils the fit, as they do in a weight."""
    (data, number), i = points, unsigned(i)
    read_variables(data.variables, number, i, features)
    for f in range(VARIABLES, FEATURES):
        features[f] = data.computed[f - VARIABLES, min(number, data.computed.shape[1] - 1), i]
    value, weight = real(own_row(data.y, number)[i]), weight_at(data.weights, number, i)
    for f in range(VARIABLES):
        weight = weight if is_finite(features[f]) else weight * abs(features[f])
    return value, root_of_weight(value, weight, is_weighted())


@inline
def _read_response(curve: Curve, i: int) -> tuple[Real, Real]:
    return _read_point(curve.points, i, local.array(FEATURES, real))


@inline
def _read_curve(data: Data, number: int, constants: Reals) -> Curve:
    read_column(data.model_constants, CONSTANTS, number, constants)
    return Curve((data, number), data.y.shape[1], constants, False, 0)


@inline
def _count_parameters(data: Data) -> int:
    """Not a constant for a large model, whose loops would be unrolled until the registers overflow."""
    return len(data.linear) if WORKSPACE_SIZE else K


@inline
def _read_problem(data: Data, rules: Rules, number: int, space: Reals) -> Problem:
    read_column(data.bounds, 2 * K, number, space)
    read_column(data.linear, K, number, tail(space, 2 * K))
    return Problem(_count_parameters(data), tail(space, 0), tail(space, K), tail(space, 2 * K), rules)


@inline
def _carve(space: Reals, k: int, block: Reals = None) -> tuple[Fit, Work, Reals]:
    """The block is apart, since its rows are not indexed by constants."""
    fit, rest = carve_fit(space, k)
    work, rest = carve_beside(block, rest, k)
    return fit, work, rest


def fit_curves(
    workspace: Array, rules: Rules, data: Data, controls: Array, starts: Array, records: Array, inverses: Array
) -> None:
    """Make one attempt at each CHOSEN fit."""
    start_thread()
    thread = cuda.grid(1)
    in_local = local.array(LOCAL_SIZE, real)
    for number in range(thread, end_of_fits(workspace, thread, records.shape[1]), workspace.shape[1]):
        status, retry_level = records[record.STATUS, number], records[record.DOUBT, number]
        is_settled = rules.least_doubt > 0.0 and not is_selected(rules, status, retry_level)
        if controls[CHOSEN, min(number, controls.shape[1] - 1)] and not is_settled:
            _fit_curve(own_space(in_local, workspace, thread), number, rules, data, controls, starts, records, inverses)


def _fit_curve(
    space: Reals, number: int, rules: Rules, data: Data, controls: Array, starts: Array, records: Array, inverses: Array
) -> None:
    fit, work, _ = _carve(space, K, local.array(ROWS_SIZE, real))
    curve, summary = _read_curve(data, number, local.array(CONSTANTS_SIZE, real)), local.array(SUMMARY, real)
    problem = _read_problem(data, rules, number, local.array(PARAMETERS_SIZE, real))
    read_column(starts, K, number, fit.trial)
    if rules.retreat:
        read_column(records, record_size(K), number, fit.result)
        make_escape_start(problem, fit.result, fit.trial)
    summarize(curve, is_weighted(), rules.counts > 0.0, summary)
    begin(problem, fit, summary, real(controls[SCALE, min(number, controls.shape[1] - 1)]), real(0.0) > 0.0)
    while fit.values[PHASE] != DONE:
        linearize(curve, problem, fit, cost_limit(problem, fit), work)
        advance(problem, fit, work)
    report(problem, fit, work)
    if rules.attempt:
        read_column(records, record.PARAMS, number, work.damped)
        if not improves_on(fit.result, work.damped, False):
            return
    write_column(fit.result, record_size(K), number, records)
    write_column(work.inverse, triangle_size(K), number, inverses)


def review_curves(
    workspace: Array,
    rules: Rules,
    data: Data,
    controls: Array,
    params: Array,
    records: Array,
    inverses: Array,
    review: Review,
    sizes: Array,
) -> None:
    """`review_fit` at `params`, for each CHOSEN fit or at the FINISH for all. `sizes` is (n, fits) scratch."""
    start_thread()
    thread = cuda.grid(1)
    in_local, own, block = local.array(LOCAL_SIZE, real), local.array(CONTROLS, real), local.array(ROWS_SIZE, real)
    constants, limits = local.array(CONSTANTS_SIZE, real), local.array(PARAMETERS_SIZE, real)
    for number in range(thread, end_of_fits(workspace, thread, records.shape[1]), workspace.shape[1]):
        if review[0] != FINISH and not controls[CHOSEN, number]:
            continue
        fit, work, _ = _carve(own_space(in_local, workspace, thread), K, block)
        curve, problem = _read_curve(data, number, constants), _read_problem(data, rules, number, limits)
        read_column(controls, CONTROLS, number, own)
        read_column(records, record_size(K), number, fit.result)
        read_column(params, K, number, fit.trial)
        read_column(inverses, triangle_size(K), number, work.inverse)
        review_fit(problem, curve, review, sizes[:, number], own, fit, work)
        write_column(own, CONTROLS, number, controls)
        if review[0] == FINISH:
            write_column(fit.result, record_size(K), number, records)
            write_column(work.inverse, triangle_size(K), number, inverses)
