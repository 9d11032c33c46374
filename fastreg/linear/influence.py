"""Passes over a linear fit's own rows: residuals, influence and scores."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..annotations import (
    Floats,
)
from ..inputs.batch import Batch, Chunk, Part
from ..kernels import influence as questions
from ..kernels.cpu import influence as kernels
from ..kernels.cpu.influence import ANSWER, BEGIN, CENTRE, END, RECALL
from . import factors
from .exact_fits import blank_exact_fits

if TYPE_CHECKING:
    from .result import LinearFit


_NO_TABLE = np.empty((0, 0))
_NO_BINNING = np.empty((0, 0), np.intp), np.empty((0, 0, 0))


def _passes(result: "LinearFit", question: int, part: Part, chunk: Chunk | None) -> Iterator[tuple[int, slice, Chunk]]:
    """The kernel's steps, with the rows for each. Unless its `chunk` is given, a tall fit is read in stripes."""
    batch, stripes = cast(Batch, result._batch), factors.stripes_of(part, len(result.names) + 1)
    if chunk is not None or len(stripes) == 1 or part.count > 1:
        yield BEGIN | CENTRE | ANSWER | END, part.rows, chunk or batch.read(part)
        return
    plan = [(CENTRE, stripe) for stripe in stripes if question >= questions.LEVERAGE and result._centred]
    plan += [(ANSWER, stripe) for stripe in stripes]
    for number, (step, stripe) in enumerate(plan):
        yield step | BEGIN * (number == 0) | END * (number == len(plan) - 1), stripe.rows, batch.read(stripe)


def examine(
    result: "LinearFit",
    question: int,
    part: Part,
    out: np.ndarray,
    chunk: Chunk | None = None,
    errors: np.ndarray = _NO_TABLE,
    binning: tuple[np.ndarray, np.ndarray] = _NO_BINNING,
) -> np.ndarray:
    """Fill and return `out`: the (fits, n) answers or, with `errors` to fill too, a sandwich's triangles."""
    estimates, columns = result._estimates, len(result.names) + 1
    target = factors.target_for(part.n, columns)
    space = np.empty(kernels.space_needed(columns, factors.fits_at_once(target)))
    fits = estimates.table[:, part.fits], estimates.packed_inverses(part.fits)
    for steps, rows, (x, y, weights, _) in _passes(result, question, part, chunk):
        data, answers = (
            (result._predictors.fitted_columns(x, part.fits), y, weights),
            out if errors.size else out[:, rows],
        )
        kernels.examine.on(target)(
            *data, (question, steps), *fits, answers, errors, binning[0][:, rows], binning[1], space
        )
    is_test = question in (questions.STUDENTIZED, questions.STANDARDIZED, questions.COOK)
    return blank_exact_fits(result, out, part.numbers()) if is_test else out


def fitted_in_chunk(result: "LinearFit", part: Part, chunk: Chunk) -> np.ndarray:
    return examine(result, questions.FITTED, part, np.empty((part.count, part.n)), chunk)


def influence_in_chunk(result: "LinearFit", part: Part, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
    out = np.empty((2, part.count, part.n))
    return examine(result, questions.LEVERAGE, part, out[0], chunk), examine(
        result, questions.STANDARDIZED, part, out[1], chunk
    )


def _for_each_row(result: "LinearFit", question: int) -> Any:
    return result._require_batch().fill_rows(partial(examine, result, question), 2 * len(result.names) + 2)


def fitted(result: "LinearFit") -> Floats:
    """The model at each observation, arranged as y was."""
    return _for_each_row(result, questions.FITTED)


def residuals(result: "LinearFit") -> Floats:
    """y - fitted(), unweighted."""
    return _for_each_row(result, questions.RESIDUAL)


def leverage(result: "LinearFit") -> Floats:
    """The diagonal of the hat matrix; NaN for a row that was left out."""
    return _for_each_row(result, questions.LEVERAGE)


def studentized(result: "LinearFit", external: bool = True) -> Floats:
    """Residuals over their standard deviations, estimated without the row itself if `external`."""
    return _for_each_row(result, questions.STUDENTIZED if external else questions.STANDARDIZED)


def cooks_distance(result: "LinearFit") -> Floats:
    """How far leaving out each row would move the fit."""
    return _for_each_row(result, questions.COOK)


def errors_from(result: "LinearFit", part: Part, sandwich: np.ndarray) -> np.ndarray:
    """The (k, fits) standard errors that some triangles give."""
    estimates, k, target = result._estimates, len(result.names), factors.target_for(0, len(result.names) + 1)
    no_rows, errors = (np.empty((1, 0, k - result._centred)), np.empty((1, 0)), _NO_TABLE), np.empty((k, part.count))
    fits = estimates.table[:, part.fits], estimates.packed_inverses(part.fits)
    space = np.empty(kernels.space_needed(k + 1, factors.fits_at_once(target)))
    kernels.examine.on(target)(
        *no_rows, (questions.HC0, BEGIN | RECALL | END), *fits, sandwich, errors, *_NO_BINNING, space
    )
    return errors
