"""Each loss turns a point into the factor that scales its row of J, its scaled residual, its cost and its scatter.

It does so in three steps, the row, a logarithm and the costs, so that the CPU can give each a short loop.
`root_weight` is the square root of the point's weight. The scatter is what a predicted gain is compared with: the
cost, except that neither an outlier under a robust loss nor a barrier may loosen the test for convergence.
"""

from ..arithmetic import smaller
from ..compiler import inline
from ..primitives import Real, Reals, any_lane, fma, log, real, sqrt, where

# A loss's settings. The last three are Poisson's, and act on the points with no counts.
SCALE = 0  # of a robust loss
BARRIER = 1  # such a point is given this count, so that its cost is a barrier at a mean of zero
STIFFNESS = 2  # the barrier's height in the curvature; the last height makes a better first step after a change
LIFT = 3  # added to its mean, which takes away the huge weight of a mean near zero
LOSS_SETTINGS = 4

LEAST_MEAN = 1e-24  # which is added to every mean; its power of 3/2 is in the range of a float32
_MOST_PRESSURE = 300.0  # on the barrier, in points' worth; the limit lets a mean of almost zero rise in one step

Row = tuple[Real, Real, Real]  # the factor, the scaled residual, and a memo for the cost
Costs = tuple[Real, Real]


@inline
def squared_row(y: Real, value: Real, root_weight: Real, settings: Reals) -> Row:
    residual = (y - value) * root_weight
    return root_weight, residual, residual


@inline
def squared_costs(y: Real, value: Real, root_weight: Real, settings: Reals, residual: Real, unused: Real) -> Costs:
    return residual * residual, residual * residual


@inline
def _mean_and_count(y: Real, value: Real, settings: Reals) -> tuple[Real, Real]:
    return value + where(y == 0.0, settings[LIFT], 0.0) + LEAST_MEAN, where(y == 0.0, settings[BARRIER], y)


@inline
def poisson_row(y: Real, value: Real, root_weight: Real, settings: Reals) -> Row:
    """Fisher scoring, and Newton's method on the barrier. A mean of zero is allowed; a negative one gives NaN."""
    (mean, count), is_zero = _mean_and_count(y, value, settings), y == 0.0
    stiffened = mean + where(is_zero, smaller(settings[STIFFNESS], _MOST_PRESSURE * mean), 0.0)
    one_over = real(1.0) / mean
    factor = sqrt(stiffened) * one_over * root_weight
    residual = (count - mean) * factor
    if any_lane(is_zero):
        residual *= mean / stiffened
    return factor, residual, count * one_over


@inline
def log_of_ratio(ratio: Real) -> Real:
    return log(where(ratio == 0.0, 1.0, ratio))


@inline
def poisson_costs(y: Real, value: Real, root_weight: Real, settings: Reals, ratio: Real, logarithm: Real) -> Costs:
    """In this form of the deviance, the rounding of `ratio` cancels to first order."""
    mean, count = _mean_and_count(y, value, settings)
    half, weight = fma(count, logarithm, mean * (real(1.0) - ratio)), real(2.0) * root_weight * root_weight
    return abs(half) * weight, abs(where(y == 0.0, value, half)) * weight


@inline
def huber_row(y: Real, value: Real, root_weight: Real, settings: Reals) -> Row:
    residual, scale = (y - value) * root_weight, settings[SCALE]
    size = abs(residual)
    share = where(size <= scale, 1.0, sqrt(scale / size))
    return root_weight * share, residual * share, size


@inline
def huber_costs(y: Real, value: Real, root_weight: Real, settings: Reals, size: Real, unused: Real) -> Costs:
    pull = where(size <= settings[SCALE], size, settings[SCALE])
    return pull * (size + size - pull), pull * pull


@inline
def soft_l1_row(y: Real, value: Real, root_weight: Real, settings: Reals) -> Row:
    residual, scale = (y - value) * root_weight, settings[SCALE]
    weight = real(1.0) / sqrt(real(1.0) + residual * residual / (scale * scale))
    share = sqrt(weight)
    return root_weight * share, residual * share, weight


@inline
def soft_l1_costs(y: Real, value: Real, root_weight: Real, settings: Reals, weight: Real, unused: Real) -> Costs:
    residual = (y - value) * root_weight
    weighted = residual * residual * weight
    return (weighted + weighted) / (real(1.0) + weight), weighted * weight


@inline
def cauchy_row(y: Real, value: Real, root_weight: Real, settings: Reals) -> Row:
    residual, scale = (y - value) * root_weight, settings[SCALE]
    excess = residual * residual / (scale * scale)
    share = sqrt(real(1.0) / (real(1.0) + excess))
    return root_weight * share, residual * share, excess


@inline
def log_one_plus(excess: Real) -> Real:
    rounded = real(1.0) + excess
    return log(rounded) + (excess - (rounded - real(1.0))) / rounded


@inline
def cauchy_costs(y: Real, value: Real, root_weight: Real, settings: Reals, excess: Real, logarithm: Real) -> Costs:
    pull = (y - value) * root_weight / (real(1.0) + excess)
    return settings[SCALE] * settings[SCALE] * logarithm, pull * pull


@inline
def no_logarithm(memo: Real) -> Real:
    return memo


# The replacements for the slots of `sweep`
LOSSES = {
    name: dict(zip(("loss_row", "loss_logarithm", "loss_costs"), steps, strict=True))
    for name, *steps in (
        ("squared", squared_row, no_logarithm, squared_costs),
        ("poisson", poisson_row, log_of_ratio, poisson_costs),
        ("huber", huber_row, no_logarithm, huber_costs),
        ("soft_l1", soft_l1_row, no_logarithm, soft_l1_costs),
        ("cauchy", cauchy_row, log_one_plus, cauchy_costs),
    )
}
