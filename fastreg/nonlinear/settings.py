"""How a call wants its fits made, and the attempts that follow from that."""

import itertools
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..annotations import (
    Loss,
    Method,
    Precision,
    Search,
)
from ..kernels import record
from ..kernels.marquardt.robust import CAUCHY, HUBER, SOFT_L1
from ..kernels.marquardt.state import Rules
from ..runner import one_of, whole_number
from ..storage import stored_by_name

ROBUST = {"huber": HUBER, "soft_l1": SOFT_L1, "cauchy": CAUCHY}


class Scaling(NamedTuple):
    """The fields of the kernel's rules that say how an attempt measures its steps."""

    relative_steps: float
    first_radius: float
    project_after: float
    retreat: float = 0.0


# No one scaling suits every problem, so a fit that fails is tried again, from its start, with the next.
# The third never projects, since that can merge two rates.
SCALINGS = (Scaling(0.0, 1.0, 20.0), Scaling(20.0, 0.3, 0.0), Scaling(np.inf, 0.1, np.inf), Scaling(20.0, 0.3, -1.0))
PROJECTED = 3  # the index of the one that also projects at the start
# Escape attempts follow. They start from the best result so far, displaced first far and then a little.
ESCAPES = (Scaling(0.0, 1.0, 20.0, 1.0), Scaling(0.0, 1.0, 20.0, 0.05))
_GAUSS_NEWTON = Scaling(0.0, np.inf, np.inf)

JACOBIAN_ERROR = 3e-7  # with room for the cancellation in a forward difference
DEFAULT_MAX_ITER = 1000
_FIRST_BARRIER = 0.03  # counts


@stored_by_name
class Settings(NamedTuple):
    loss: str = "squared"
    method: str = "lm"
    max_iter: int | None = None
    tol: float | None = None
    precision: str = "double"
    known_variance: bool = False
    search: str = "auto"

    def tolerance(self, traced: bool) -> float:
        return self.tol or (1e-3 if self.precision == "single" else 1e-7 if traced else 1e-5)

    @lru_cache  # noqa: B019 (settings are small values)
    def rules(self, attempt: int, scaling: int, bounded: bool, traced: bool, can_project: bool) -> tuple[float, ...]:
        """The kernel's `Rules`, as the plain tuple that it takes."""
        steps = (SCALINGS + ESCAPES)[scaling] if self.method == "lm" else _GAUSS_NEWTON
        least_doubt = record.TRY_ONCE_MORE if steps.retreat else scaling
        rules = Rules(
            tolerance=self.tolerance(traced),
            jacobian_error=1e-4 if self.precision == "single" else 0.0 if traced else JACOBIAN_ERROR,
            max_steps=DEFAULT_MAX_ITER if self.max_iter is None else self.max_iter,
            relative_steps=steps.relative_steps,
            first_radius=steps.first_radius,
            project_after=steps.project_after if can_project else np.inf,
            bounded=bounded,
            known_variance=self.known_variance,
            counts=self.loss == "poisson",
            differenced=not traced,
            attempt=attempt,
            least_doubt=least_doubt if attempt else 0,  # a replay has no earlier result
            first_barrier=_FIRST_BARRIER,
            closes=True,
            retreat=steps.retreat,
        )
        return tuple(map(float, rules))

    @property
    def restarts(self) -> bool:
        """Whether a fit that fails is given other starts."""
        return self.method == "lm" and self.search != "local" and self.max_iter != 0

    @lru_cache  # noqa: B019
    def schedule(self, starts: int) -> tuple[tuple[int, int], ...]:
        """The (scaling, start) of each attempt."""
        if self.method != "lm" or self.max_iter == 0:  # which asks for the cost at the start
            return tuple((0, start) for start in range(starts))
        escapes = [(len(SCALINGS) + index, 0) for index in range(len(ESCAPES))]
        return (*itertools.product(range(len(SCALINGS)), range(starts)), *escapes)


def read_settings(
    loss: str, method: str, max_iter: int | None, tol: float | None, precision: str, has_sigma: bool, search: str
) -> Settings:
    one_of(loss, "loss", Loss)
    one_of(method, "method", Method)
    one_of(search, "search", Search)
    one_of(precision, "precision", Precision)
    if tol is not None and not 0 < tol < 1:
        raise ValueError(f"tol must be between 0 and 1, not {tol!r}")
    if loss == "poisson" and has_sigma:
        raise ValueError("the Poisson loss has its own variance, so it takes no sigma")
    max_iter = None if max_iter is None else whole_number(max_iter, "max_iter")
    known_variance = loss == "poisson" or (has_sigma and loss == "squared")
    return Settings(loss, method, max_iter, tol and float(tol), precision, known_variance, search)
