"""The terms that a selection may use, and its data as the kernels take them."""

import math
from collections.abc import Iterable
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..inputs.batch import ALL, Chunk, Part
from ..inputs.design import Design, numbered
from ..inputs.reading import Regression
from ..kernels import record
from ..kernels.cpu import selection as kernels
from ..kernels.simd.targets import POOLED
from ..kernels.subsets import criteria
from ..kernels.subsets.basis import INTERCEPT, NORMS, ROWS, VARIANCE
from ..linear.reduction import Reduced
from ..results.estimates import inner
from ..runner import require_memory, whole_number
from ..storage import Stored, former_names, stored_by_name
from .hierarchy import read_needs

__getattr__ = former_names(__name__)

_KINDS = {
    "aic": (criteria.PENALTY, 2.0),
    "bic": (criteria.BIC, 0.0),
    "cp": (criteria.CP, 0.0),
    "adj_r2": (criteria.ADJUSTED_R2, 0.0),
}


def read_criterion(criterion: Any, *others: Any) -> tuple[int, float]:
    """The kernel's kind and penalty. `others` are what else the caller accepts, for the message."""
    if isinstance(criterion, str) and criterion in _KINDS:
        return _KINDS[criterion]
    if isinstance(criterion, Real) and not isinstance(criterion, bool) and 0 <= float(criterion) < math.inf:
        return criteria.PENALTY, float(criterion)
    raise ValueError(
        f"criterion must be {', '.join(map(repr, [*others, *_KINDS]))} or a penalty per parameter, not {criterion!r}"
    )


def pack_sets(masks: np.ndarray) -> np.ndarray:
    """(..., terms) truth values as (..., words) sets."""
    packed = np.zeros((*masks.shape[:-1], -(-masks.shape[-1] // 64) * 8), np.uint8)
    packed[..., : -(-masks.shape[-1] // 8)] = np.packbits(masks, axis=-1, bitorder="little")
    return packed.view("<i8").astype(np.intp, copy=False)


def unpack_sets(sets: np.ndarray, terms: int) -> np.ndarray:
    return np.unpackbits(
        np.ascontiguousarray(sets, "<i8").view(np.uint8), axis=-1, count=terms, bitorder="little"
    ).view(bool)


def compress_sets(sets: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Renumber `sets` over the terms of the mask `is_used`, in the same order."""
    return pack_sets(unpack_sets(sets, len(is_used))[..., is_used])


def expand_sets(sets: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Invert `compress_sets`."""
    masks = np.zeros((*sets.shape[:-1], len(is_used)), bool)
    masks[..., is_used] = unpack_sets(sets, int(np.count_nonzero(is_used)))
    return pack_sets(masks)


def read_terms(given: Any, argument: str, names: tuple[str, ...]) -> np.ndarray:
    """A mask from names or positions."""
    mask = np.zeros(len(names), bool)
    for term in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        if isinstance(term, str) and term in names:
            mask[names.index(term)] = True
        elif isinstance(term, int | np.integer) and not isinstance(term, bool) and -len(names) <= term < len(names):
            if str(term) in names and names.index(str(term)) != term:
                raise ValueError(
                    f"{argument} has {term}, which is the label of one term and the position of another; "
                    f"for the label write {str(term)!r}"
                )
            mask[term] = True
        else:
            raise ValueError(
                f"{argument} has {term!r}, which is neither a name nor a position "
                f"among the {len(names):,} terms {', '.join(names[:30])}{', ...' * (len(names) > 30)}"
            )
    return mask


_space_needed = lru_cache(kernels.space_needed)


class Problems(NamedTuple):
    """The arguments that every selection kernel starts with."""

    designs: np.ndarray
    responses: np.ndarray
    headers: np.ndarray
    starts: np.ndarray
    needs: np.ndarray

    def pick(self, run: slice) -> "Problems":
        return Problems(
            self.designs[run] if len(self.designs) > 1 else self.designs,
            self.responses[run],
            self.headers[run],
            self.starts,
            self.needs,
        )

    def take_terms(self, is_used: np.ndarray) -> "Problems":
        """Return the problems restricted to a mask of terms, which must contain every term that those require."""
        widths = np.diff(self.starts)
        columns = is_used.repeat(widths)
        headers = self.headers.compress(np.r_[np.ones(NORMS, bool), columns, True], axis=1)
        needs = compress_sets(self.needs[is_used], is_used) if len(self.needs) else self.needs
        starts = np.r_[0, widths[is_used].cumsum()]
        return Problems(self.designs.compress(columns, axis=1), self.responses, headers, starts, needs)

    def scratch(self, depth: int = 0, widest: int | None = None) -> np.ndarray:
        p = int(self.starts[-1])
        size = _space_needed(
            p, len(self.starts) - 1, self.responses.shape[1], depth, p if widest is None else min(widest, p)
        )
        require_memory(size, f"a search among {p:,} columns")
        return np.empty(size)

    def score(self, sets: np.ndarray) -> np.ndarray:
        """The RSS, as a share of the TSS, and the rank of `sets` (problems or 1, m, words): (2, problems, m)."""
        outcomes = np.full((2, len(self.responses), sets.shape[1]), np.nan)
        kernels.score.on(POOLED)(*self, np.ascontiguousarray(sets), outcomes, self.scratch())
        return outcomes


@stored_by_name
class KeepColumns(NamedTuple):
    """A batch's transform. It also leaves out the rows that lack any of the `needed` columns."""

    kept: Any
    needed: Any

    def __call__(self, part: Part, chunk: Chunk) -> Chunk:
        (x,), y = chunk.x, chunk.y
        if self.needed is not None and (lacking := np.isnan(x[..., self.needed]).any(axis=2)).any():
            y = np.where(lacking, np.nan, y)
        return chunk._replace(x=(x[..., self.kept],), y=y)


# Rows of a table of totals, with a column for each fit
STATUS, N_OBS, TSS, LOG_WEIGHT, NOISE, TOTALS = range(6)  # NOISE is the variance for Cp


class Candidates(Stored):
    """The kernels number only the terms that are not excluded."""

    needs: np.ndarray | None = None  # among those; see `read_needs`

    def __init__(
        self,
        design: Design,
        intercept: bool,
        include: Any = (),
        exclude: Any = (),
        variance: float | None = None,
        hierarchy: bool = True,
        requires: Any = None,
    ) -> None:
        self.design, self.intercept, self.names = design, intercept, tuple(design.terms)
        forced, excluded = read_terms(include, "include", self.names), read_terms(exclude, "exclude", self.names)
        needs = read_needs(design, hierarchy, requires, partial(read_terms, names=self.names))
        forced = forced if needs is None else forced | needs[forced].any(axis=0)
        if (forced & excluded).any():
            name = self.names[np.argmax(forced & excluded)]
            raise ValueError(f"{name!r} is both included and excluded, or an included term needs it")
        if needs is not None:
            excluded |= needs[:, excluded].any(axis=1)
            self.needs = needs[np.ix_(~excluded, ~excluded)]
        if variance is not None and (np.ndim(variance) or not 0 < variance < math.inf):
            raise ValueError(f"variance must be a positive number, the same for all fits, not {variance!r}")
        self.variance, self.allowed, self.forced = variance, ~excluded, forced[~excluded]
        columns = [
            positions for positions, out in zip(design.terms.values(), excluded.tolist(), strict=True) if not out
        ]
        if not columns:
            raise ValueError("there are no terms to select from")
        self.widths = np.array([len(positions) for positions in columns], np.intp)
        self.starts = np.array([0, *accumulate(map(len, columns))], np.intp)
        order = [j for positions in columns for j in positions]
        self._order = None if order == list(range(len(design.columns))) else np.array(order)

    def read_max_size(self, max_size: int | None, problem: Regression, kind: int) -> int:
        p, n, forced = self.starts[-1], problem.batch.n, np.count_nonzero(self.forced)
        if p >= n - self.intercept and max_size is None:
            raise ValueError(f"with {p:,} columns and {n:,} rows some subset fits any data perfectly: pass max_size")
        if p >= n - self.intercept and kind == criteria.CP and self.variance is None:
            raise ValueError(
                f"with {p:,} columns and {n:,} rows the full model cannot estimate the variance for Cp: pass variance"
            )
        if max_size is not None and whole_number(max_size, "max_size") < forced:
            raise ValueError(f"max_size={max_size} is less than the {forced} terms that are included")
        return len(self.widths) if max_size is None else min(int(max_size), len(self.widths))

    def fewest_rows(self, max_size: int | None, kind: int) -> int:
        """What `read_max_size` asks of the whole table, each fit needs among its own complete rows."""
        needs_full_model = max_size is None or (kind == criteria.CP and self.variance is None)
        return int(self.starts[-1]) + self.intercept + 1 if needs_full_model else 0

    def problems(self, reduced: Reduced, totals: np.ndarray, fewest_rows: int = 0) -> Problems:
        """Also fills the fits' `totals`."""
        norms = reduced.norms()
        status = reduced.statuses(norms, self.intercept)
        if np.count_nonzero(is_short := reduced.rows < fewest_rows):
            status[is_short & (status == record.OK)] = record.TOO_FEW_POINTS
        headers = np.empty((len(norms), NORMS + norms.shape[1]))
        headers[:, ROWS], headers[:, INTERCEPT] = reduced.rows * (status == record.OK), self.intercept
        headers[:, VARIANCE], headers[:, NORMS:] = self.variance or np.nan, norms
        tss = inner(reduced.responses, reduced.responses)
        totals[:, reduced.fits] = status, reduced.rows, tss, reduced.log_weight, headers[:, VARIANCE]
        return Problems(reduced.designs, reduced.responses, headers, self.starts, self._packed_needs)

    @cached_property
    def _packed_needs(self) -> np.ndarray:
        return np.empty((0, 1), np.intp) if self.needs is None else pack_sets(self.needs)

    def estimate_noise(self, totals: np.ndarray, fits: Any, full_share: np.ndarray, full_rank: np.ndarray) -> None:
        if self.variance is None:
            freedom = totals[N_OBS, fits] - self.intercept - full_rank
            totals[NOISE, fits] = full_share * totals[TSS, fits] / np.where(freedom > 0, freedom, np.nan)

    def columns_of(self, masks: np.ndarray) -> np.ndarray:
        """Masks of terms as masks of columns."""
        term_of = np.empty(len(self.design.columns), np.intp)
        for term, columns in enumerate(self.design.terms.values()):
            term_of[list(columns)] = term
        return masks[..., term_of]

    def only_these(self, problem: Regression) -> Regression:
        """The problem with the candidates' columns alone, term by term: a NaN in an excluded one costs no row."""
        if self._order is None:
            return problem
        return Regression(
            problem.batch.transformed(KeepColumns(self._order, None)),
            numbered(len(self._order)),
            self.intercept,
        )

    def complete_rows(self, kept: list[int] | None = None) -> KeepColumns:
        """A transform that keeps the `kept` columns (or all), on the rows that the selection used."""
        return KeepColumns(ALL if kept is None else kept, ALL if self._order is None else self._order)

    def full_set(self) -> np.ndarray:
        return pack_sets(np.ones((1, 1, len(self.widths)), bool))

    def masks(self, sets: np.ndarray) -> np.ndarray:
        """Over all the terms."""
        if self.allowed.all():
            return unpack_sets(sets, len(self.widths))
        masks = np.zeros((*sets.shape[:-1], len(self.names)), bool)
        masks[..., self.allowed] = unpack_sets(sets, len(self.widths))
        return masks


def read_candidates(
    problem: Regression,
    include: Any = (),
    exclude: Any = (),
    variance: float | None = None,
    hierarchy: bool = True,
    requires: Any = None,
) -> Candidates:
    if (
        type(include) is type(exclude) is tuple
        and not include
        and not exclude
        and variance is requires is None
        and hierarchy is True
    ):
        return _every_term(problem.design, problem.intercept)
    return Candidates(problem.design, problem.intercept, include, exclude, variance, hierarchy, requires)


_every_term = lru_cache(maxsize=4)(Candidates)  # arrays of one width share their design
