"""The curve of a formula in one variable, such as y ~ x + I(x**2)."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from ..inputs.batch import Part, Points
from ..inputs.groups import GroupedBatch

if TYPE_CHECKING:
    from .result import LinearFit


def curve_of_formula(result: "LinearFit", part: Part) -> tuple[str, np.ndarray, Callable[[np.ndarray], Points]] | None:
    batch = result._batch
    if batch is None or batch.variable is None:
        return None
    name, values = batch.variable

    def columns(x: np.ndarray) -> Points:
        design = result._design.encode({name: x[0]})
        return (design[None] if design.ndim == 2 else design[part.fits],)

    return name, values[batch.row_numbers(part)[0]] if isinstance(batch, GroupedBatch) else values[None], columns
