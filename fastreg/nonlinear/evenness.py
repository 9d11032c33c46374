"""A built-in model's parameter whose sign means nothing, such as the width of a Gaussian, is reported as positive."""

import numpy as np

from ..inputs.batch import Batch
from ..results.estimates import Estimates
from .problem import HIGH, LOW, Problem


def make_even_parameters_positive(problem: Problem, batch: Batch, estimates: Estimates) -> None:
    """A parameter keeps its sign if its bounds could exclude the opposite one."""
    for name in getattr(problem.caller.function, "even_parameters", ()):
        free_names = [problem.caller.names[j] for j in problem.caller.free]
        if (LOW, name) in batch.extras:
            low, high = (np.asarray(batch.extras[side, name].original) for side in (LOW, HIGH))
            if np.any(-low > high):
                continue
        if name in free_names:
            estimates.make_positive(free_names.index(name))
