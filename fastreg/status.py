"""How each fit ended, and the one warning that reports failures."""

import contextlib
import enum
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from .kernels import record


class Status(enum.IntEnum):
    """How a fit ended. Each member has a line of `advice`."""

    OK = record.OK
    RANK_DEFICIENT = record.RANK_DEFICIENT
    TOO_FEW_POINTS = record.TOO_FEW_POINTS
    NONFINITE = record.NONFINITE
    BAD_START = record.BAD_START
    MAX_ITER = record.MAX_ITER
    STALLED = record.STALLED
    DIVERGED = record.DIVERGED

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    Status.OK: "The fit is at a minimum.",
    Status.RANK_DEFICIENT: "The data do not determine some parameter (its error is NaN); remove it or fix it.",
    Status.TOO_FEW_POINTS: "Fewer usable points than parameters (or than min_obs); look for NaN and zero weights.",
    Status.NONFINITE: (
        "The data hold an infinity, an invalid value such as the log of a negative, or a negative count: make it NaN. "
        "Or they are too large or too small to square: rescale them."
    ),
    Status.BAD_START: (
        "At the start the model or its gradient is not finite, a bound is NaN, or a mean count is negative; change p0."
    ),
    Status.MAX_ITER: "The iterations ran out, and the last iterate is kept; improve the start or raise max_iter.",
    Status.STALLED: (
        "No step lowers the cost, though the gradient says that one should. Look for a jump in the model, "
        "rounded output or the edge of its domain, or else improve the start."
    ),
    Status.DIVERGED: "The cost has levelled off while some parameter runs away (see `diverging`); bound it or fix it.",
}


class FitWarning(UserWarning):
    """Some fits failed, or a call will be much slower than its caller may expect."""


def outside_frames() -> tuple[Any, int]:
    """The first stack frame outside this package, and its level as `warnings.warn` counts from the caller."""
    frame, level, package = sys._getframe(1), 1, os.path.dirname(__file__) + os.sep
    while frame.f_back is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    return frame, level


_QUIET = ContextVar("quiet", default=False)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Hold back this thread's fit warnings; the filters of `warnings` would affect every thread."""
    token = _QUIET.set(True)
    try:
        yield
    finally:
        _QUIET.reset(token)


def warn(message: str) -> None:
    if not _QUIET.get():
        warnings.warn(message, FitWarning, stacklevel=outside_frames()[1])


def count_statuses(statuses: np.ndarray) -> dict[Status, int]:
    counts = {status: int(np.count_nonzero(statuses == status.value)) for status in Status}
    return {status: count for status, count in counts.items() if count}


def warn_of_failures(statuses: np.ndarray, note: str = "") -> None:
    """Give the call's one warning, if any fit failed or there is a `note`."""
    if not note and not np.count_nonzero(statuses):
        return
    failures = {status: count for status, count in count_statuses(statuses).items() if status}
    lines = [f"{count:,} {status.name}: {status.advice}" for status, count in failures.items()]
    heading = [f"{sum(failures.values()):,} of {statuses.size:,} fits are not OK."] if failures else []
    warn("\n  ".join(heading + lines + [note] * bool(note)))


def describe_diverging(names: Sequence[str], counts: Sequence[int], is_batch: bool = True) -> list[str]:
    """A sentence on the parameters that ran away, if any did."""
    listed = [f"{name} in {count:,}" if is_batch else name for name, count in zip(names, counts, strict=True) if count]
    return [f"Diverging: {', '.join(listed)}."] if listed else []
