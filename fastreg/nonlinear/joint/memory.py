"""What a joint search remembers of each curve between its evaluations."""

from typing import Any

import numpy as np

from ...kernels import record
from ...results.estimates import Estimates
from .pinned import Found

_FAR = 0.05  # a relative move of an own parameter, from which its prediction is not trusted alone
FROZEN = -1  # the mark of a runaway that is held where it got to


class Memory:
    """Tables for the `best` evaluation of each curve's set, and for the `latest`.

    Their rows are the k parameters, the own ones' slopes in the shared ones, the doubt, and the own ones' marks.
    """

    def __init__(self, k: int, shared: int, count: int) -> None:
        self.own = own = k - shared
        self.params, self.slopes, self.doubt = slice(k), slice(k, k + shared * own), k + shared * own
        self.marks = slice(self.doubt + 1, None)
        self.best, self.latest = (np.full((self.doubt + 1 + own, count), np.nan) for _ in range(2))
        self.lengths: np.ndarray | None = None  # if the model needs its curves unpadded
        self.final: Estimates | None = None  # with triangles in place of their inverses
        self.solves_odes, self.restarted = False, np.zeros(count, bool)

    def predict(self, known: np.ndarray, shared: np.ndarray, is_linear: np.ndarray) -> list[np.ndarray]:
        """Starts for new `shared` values, from some columns of `best`."""
        params, slopes = known[self.params], known[self.slopes].reshape(len(shared), self.own, known.shape[1])
        moves, predicted = shared - params[self.own :], params.copy()
        for slope, move in zip(slopes, moves, strict=True):
            predicted[: self.own] -= slope * move
        curved = np.flatnonzero(~is_linear)
        is_far = (np.abs(predicted[curved] - params[curved]) > _FAR * np.abs(params[curved])).any(axis=0)
        return [predicted, np.where(is_far, params, np.nan)] if is_far.any() else [predicted]

    def has_outrun(self, known: np.ndarray, shared: np.ndarray, found: Found) -> np.ndarray:
        """The curves that a warm start has failed, or whose runaway was frozen for quite other shared values."""
        status, before = found.estimates.table[record.STATUS], known[self.params][self.own :]
        has_failed = (status >= record.BAD_START) & (status != record.DIVERGED) & ~np.isnan(known[0])
        is_far = (np.abs(shared - before) > _FAR * np.abs(shared)).any(axis=0)
        return has_failed | is_far & (known[self.marks] == FROZEN).any(axis=0)

    def note(self, fits: Any, found: Found, slopes: np.ndarray, marks: np.ndarray) -> None:
        table = found.estimates.table
        self.latest[self.params, fits], self.latest[self.marks, fits] = found.estimates.params, marks
        self.latest[self.slopes, fits] = slopes
        self.latest[self.doubt, fits] = table[record.DOUBT] + table[record.STATUS] + marks.any(axis=0)


def freeze_one_more(found: Found, earlier: np.ndarray, is_linear: np.ndarray) -> np.ndarray:
    """The marks of the own parameters, with one more FROZEN in each fit that ran away.

    A runaway would creep on at every evaluation, and its curve's gradient would be that of no minimum. One that is
    held lets the others settle. A linear parameter is chosen only if no other is, or can be.
    """
    marks = np.where(np.abs(earlier) > 0, earlier, found.estimates.marks[: len(earlier)] == record.DIVERGING)
    (fits,) = (found.estimates.table[record.STATUS] == record.DIVERGED).nonzero()
    if len(fits) and len(marks):
        merits = (found.estimates.marks[: len(marks), fits] == record.DIVERGING) * (2 - is_linear[:, None])
        merits[(marks[:, fits] == FROZEN) | is_linear[:, None] & (marks[:, fits] == FROZEN).any(axis=0)] = 0
        chosen = len(marks) - 1 - merits[::-1].argmax(axis=0)
        marks[chosen, fits] = np.where(merits.any(axis=0), FROZEN, marks[chosen, fits])
    return marks


def recall_divergence(found: Found, earlier: np.ndarray) -> None:
    """A fit that starts where it had run away to no longer sees it move. It has diverged if that is still loose."""
    table, own = found.estimates.table, len(earlier)
    (fits,) = ((np.abs(earlier) > 0).any(axis=0) & ~np.isnan(table[record.COST])).nonzero()
    params, stderr, marks = (
        rows[:own] for rows in (found.estimates.params, found.estimates.stderr, found.estimates.marks)
    )
    sigma = np.sqrt(table[record.COST, fits] / table[record.N_OBS, fits])
    ran_off = (earlier[:, fits] != 0) & ~(sigma * stderr[:, fits] < np.abs(params[:, fits]))
    marks[:, fits], stderr[:, fits] = (
        np.where(ran_off, record.DIVERGING, marks[:, fits]),
        np.where(ran_off, np.nan, stderr[:, fits]),
    )
    table[record.STATUS, fits[ran_off.any(axis=0)]] = record.DIVERGED
