"""What the solver is told, what it knows of a fit, and where it works. All storage is carved from one space."""

from typing import NamedTuple

from .. import record
from ..compiler import inline
from ..primitives import Reals
from ..qr import triangle_size
from ..workspace import portable, take
from .losses import LOSS_SETTINGS
from .sweep import MATRIX

MAX_PARAMETERS = 128


@portable
class Rules(NamedTuple):
    """The same for every fit of an attempt. All are floats, so that they pass from Python as one plain tuple."""

    tolerance: float  # on sqrt(predicted gain / scatter), and on the relative step
    jacobian_error: float  # the relative error of J, where that is above rounding
    max_steps: float
    relative_steps: float  # so many are measured against each parameter's size, and later ones by their effect
    first_radius: float  # as a multiple of the scaled start; infinite for plain Gauss-Newton
    project_after: float  # steps; from then on the linear parameters are solved for exactly at each trial
    # A negative `project_after` solves for them at the start as well.
    bounded: float
    known_variance: float
    counts: float  # 1 under the Poisson loss
    differenced: float  # 1 if J comes from finite differences
    attempt: float  # 0 writes every result; later ones only replace worse results
    least_doubt: float  # that a fit's record must have for this attempt to include it
    first_barrier: float  # in counts; zero for a start that is the answer to nearly the same problem
    closes: float  # 0 leaves out the last evaluations, which only the errors need
    retreat: float  # if positive, this is an escape attempt: it starts near the earlier result (`make_escape_start`)


@portable
class Problem(NamedTuple):
    k: int  # free parameters
    low: Reals
    high: Reals
    is_linear: Reals  # 1 for each parameter that the model is linear in; the same for all lanes
    rules: Rules


# Controls: what the passes over a batch tell each other about a fit
SCALE = 0  # of a robust loss
CHOSEN = 1  # 1 if the next pass includes this fit

# A fit's `values`
(
    PHASE,
    STEPS,
    RADIUS,  # of the trust region; zero until it is set from the size of the parameters
    DAMPING,  # times the radius, at the last step that needed any
    GAIN,  # that a full Gauss-Newton step from here predicts
    LAST_GAIN,  # the same, at the point before
    PREDICTED,  # the gain of the step under trial
    WITHIN_REACH,  # the same, before the bounds cut it
    LENGTH,  # of that step, scaled
    NOISE,  # the norm of the rounding error in the residuals
    NOISE_FLOOR,  # its source, for data that are all zero
    BEST_RANK,  # so far
    ANCHOR_STEP,  # of the last checkpoint
    ANCHOR_COST,
    KINK_COST,  # at which a slide along a kink began; zero while there is none
    LAST_BARRIER,  # the height at which the barrier of a fit to low counts will end
    PROBED,  # the next parameter that may need a probe
    SQUARES,  # the weighted sum of y squared
    ROUGHNESS,  # the noise variance that the differences of neighbouring points suggest
    ROBUST_ROUGHNESS,  # the same from their absolute values, which a narrow peak hardly inflates
    LAST_COST,  # at the point before
    REACHES_BOUND,  # 1 if the step under trial puts a parameter on a bound
    ENOUGH,  # a gain that is not worth a step; only a driver that knows its cost to be rough sets it
    VALUES,
) = range(24)

# Values of PHASE: what the evaluation at `trial` is for
STARTING = 0  # to linearise there, whatever it costs
STEPPING = 1  # to accept or reject a step
PROJECTING = 2  # to give the linear parameters their best values first
PROBING = 3  # to see whether a parameter that contributes nothing still matters
LIFTING = 4  # to find the errors of a fit to counts without the weights of its zeros
DONE = 5


@portable
class Fit(NamedTuple):
    """All that a fit needs to be suspended, and resumed with the same bits. It lies in one run, from `values` on."""

    values: Reals
    result: Reals  # its record, with marks
    params: Reals
    trial: Reals
    loss_settings: Reals  # for the evaluation at `trial`
    current: Reals  # the linearisation at `params`
    peaks: Reals  # the largest norm that each column of J has had
    anchor: Reals  # the parameters at the last checkpoint
    drift: Reals  # their relative change up to it
    normal: Reals  # of the kink that the fit slides along
    start: Reals  # of this attempt
    pivots: Reals  # the diagonal of the triangle at the end of the previous barrier stage
    staged: Reals  # the parameters there
    silenced: Reals  # 1 for each parameter that a probe found powerless


@portable
class Work(NamedTuple):
    """Scratch. None of it lasts from one evaluation to the next but `candidate`."""

    block: Reals  # of rows, for a QR
    candidate: Reals  # the linearisation at `trial`
    products: Reals  # its cross products
    norms: Reals  # of J's columns
    roles: Reals
    reduced: Reals  # the triangle of the parameters that may move
    inverse: Reals  # of that
    tangled: Reals  # 1 for each parameter that an undetermined one depends on
    step: Reals
    scale: Reals  # what a unit change of each parameter counts toward the length of a step
    damped: Reals  # a triangle
    row: Reals
    spare: Reals  # a run of k + 1


@inline
def record_size(k: int) -> int:
    return record.PARAMS + 3 * k


def carve_fit(space: Reals, k: int) -> tuple[Fit, Reals]:
    values, space = take(space, VALUES)
    result, space = take(space, record_size(k))
    params, space = take(space, k)
    trial, space = take(space, k)
    loss_settings, space = take(space, LOSS_SETTINGS)
    current, space = take(space, MATRIX + triangle_size(k + 1))
    peaks, space = take(space, k)
    anchor, space = take(space, k)
    drift, space = take(space, k)
    normal, space = take(space, k)
    start, space = take(space, k)
    pivots, space = take(space, k)
    staged, space = take(space, k)
    silenced, space = take(space, k + 1)  # no run may start at the very end
    fit = Fit(
        values, result, params, trial, loss_settings, current, peaks, anchor, drift, normal, start, pivots, staged,
        silenced,
    )  # fmt: skip
    return fit, space


def carve_work(space: Reals, k: int, column: int) -> tuple[Work, Reals]:
    """`column` is the target's distance between the columns of a block."""
    block, space = take(space, column * (k + 1))
    return carve_beside(block, space, k)


def carve_beside(block: Reals, space: Reals, k: int) -> tuple[Work, Reals]:
    """The same, with a block that lies elsewhere."""
    triangle = triangle_size(k + 1)
    candidate, space = take(space, MATRIX + triangle)
    products, space = take(space, MATRIX + triangle)
    norms, space = take(space, k + 1)
    roles, space = take(space, k + 1)
    reduced, space = take(space, triangle)
    inverse, space = take(space, triangle)
    tangled, space = take(space, k + 1)
    step, space = take(space, k + 1)
    scale, space = take(space, k + 1)
    damped, space = take(space, max(triangle, record_size(k)))
    row, space = take(space, k + 1)
    spare, space = take(space, k + 2)
    work = Work(block, candidate, products, norms, roles, reduced, inverse, tangled, step, scale, damped, row, spare)
    return work, space
