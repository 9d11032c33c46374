"""Standard errors that allow for unequal, clustered or autocorrelated noise.

Each is a triangle T of some rows of scores in the basis Q: every row's own, their sums over each cluster, or their
moving sums, whose cross products have Bartlett's weights.
"""

from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from ..annotations import Covariance
from ..inputs.batch import NO_WEIGHTS, Batch, Chunk, Part
from ..inputs.groups import GroupedBatch
from ..inputs.per_row import read_clusters
from ..inputs.times import require_time_order
from ..kernels import influence as questions
from ..kernels import record
from ..kernels.cpu.influence import sum_windows
from ..kernels.qr import triangle_size
from ..kernels.simd.targets import LANES
from ..runner import Runner, one_of, whole_number
from ..status import warn
from . import factors
from .influence import errors_from, examine

if TYPE_CHECKING:
    from .result import LinearFit

SANDWICHES = {"HC0": questions.HC0, "HC1": questions.HC1, "HC2": questions.HC2, "HC3": questions.HC3}

_CANCELLED = 1e-9  # of a classic error


class Errors(NamedTuple):
    """Which errors a call asks for."""

    kind: str = "classic"  # a `Covariance`, or "cluster"
    lags: int | None = None
    clusters: np.ndarray | None = None  # a code for each row


CLASSIC = Errors()


def read_errors(cov: str, lags: int | None, cluster: Any, batch: Batch, data: Any) -> Errors:
    if cov == "classic" and lags is cluster is None:
        return CLASSIC
    if cov == "cluster":
        raise ValueError("for clustered errors, pass the rows' labels as cluster= and leave cov out")
    one_of(cov, "cov", Covariance)
    if lags is not None and cov != "HAC":
        raise ValueError("lags is only for cov='HAC'")
    if cluster is not None and cov != "classic":
        raise ValueError(f"cluster gives errors of its own kind, so it cannot go with cov={cov!r}")
    if cluster is not None:
        return Errors("cluster", clusters=read_clusters(cluster, batch, data))
    if cov == "HAC":
        require_time_order(batch, data)
    if lags is not None and whole_number(lags, "lags") > 10 * max(batch.n, 10):
        raise ValueError(f"lags={lags:,} is far more than the {batch.n:,} rows")
    return Errors(cov, lags)


def sandwich_note(kind: str, lags: int | None = None) -> str:
    if kind == "cluster":
        return "Standard errors and tests are clustered, with one degree of freedom fewer than there are clusters."
    if kind == "HAC":
        return (
            f"Standard errors and tests are Newey-West's, with {'the usual number of' if lags is None else lags} lags."
        )
    return f"Standard errors and F tests are heteroscedasticity-consistent ({kind})."


def _bins_of_clusters(batch: Batch, part: Part, clusters: np.ndarray) -> np.ndarray:
    """Each group numbers its own."""
    if not isinstance(batch, GroupedBatch):
        return clusters[None]
    own = clusters[batch.row_numbers(part)[0]]
    order, bins = own.argsort(axis=1), np.zeros(own.shape, np.intp)
    np.put_along_axis(bins, order[:, 1:], (np.diff(np.take_along_axis(own, order, axis=1)) > 0).cumsum(axis=1), axis=1)
    return bins


def _sum_scores(result: "LinearFit", part: Part, bins: np.ndarray, count: int) -> np.ndarray:
    sums = np.zeros((count, len(result.names) + 1, part.count))
    examine(result, questions.SCORES, part, np.empty((0, 0)), binning=(bins, sums))
    return sums


def _triangles_of(sums: np.ndarray) -> np.ndarray:
    k, rows = sums.shape[1] - 1, sums.transpose(2, 0, 1)
    chunk = Chunk((rows[..., : k - 1],), rows[..., k - 1], NO_WEIGHTS)
    return factors.factorize_chunk(chunk, len(rows), False, factors.target_for(len(sums), k))[-triangle_size(k) :]


def _clustered(result: "LinearFit", part: Part, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The triangles, and how many clusters each fit has."""
    bins = _bins_of_clusters(cast(Batch, result._batch), part, clusters)
    sums = _sum_scores(result, part, bins, int(bins.max(initial=0)) + 1)
    count, n, df = (
        np.count_nonzero(sums[:, -1] > 0, axis=0),
        result._field(record.N_OBS)[part.fits],
        result._df[part.fits],
    )
    factor = np.where((count > 1) & (df > 0), count / (count - 1) * (n - 1) / df, np.nan)
    return _triangles_of(sums) * np.sqrt(factor), count


def _newey_west(result: "LinearFit", part: Part, lags: int | None) -> np.ndarray:
    n = result._field(record.N_OBS)[part.fits]
    widths = 1 + (np.floor(4 * (n / 100) ** (2 / 9)) if lags is None else np.full(part.count, lags)).astype(np.intp)
    sums = _sum_scores(result, part, np.arange(part.n)[None], part.n + int(widths.max()) - 1)
    sum_windows.on(LANES)(sums, widths, np.zeros((len(result.names), part.count)))
    return _triangles_of(sums) / np.sqrt(widths)


def with_errors(result: "LinearFit", errors: Errors, runner: Runner) -> Any:
    """This new fit, whose standard errors are replaced unless they are to be classic."""
    if errors.kind == "classic" or not result.names:
        return result
    batch, estimates = cast(Batch, result._batch), result._estimates
    sandwich, counts = np.empty((len(estimates.inverses), batch.count)), np.zeros(batch.count)

    @np.errstate(all="ignore")
    def work(part: Part) -> None:
        if errors.kind in SANDWICHES:
            found, stderr = np.empty((len(sandwich), part.count)), np.empty((estimates.k, part.count))
            examine(result, SANDWICHES[errors.kind], part, found, errors=stderr)
        else:
            if errors.clusters is None:
                found = _newey_west(result, part, errors.lags)
            else:
                found, counts[part.fits] = _clustered(result, part, errors.clusters)
            stderr = errors_from(result, part, found)
            # Scores cancel within each cluster if the columns only tell the clusters apart.
            is_rounding = stderr < _CANCELLED * estimates.stderr[:, part.fits]
            stderr[is_rounding] = np.nan
            found[:, is_rounding.any(axis=0) & np.isnan(stderr).all(axis=0)] = np.nan
        sandwich[:, part.fits], estimates.stderr[:, part.fits] = found, stderr

    runner.map(work, batch.parts(2 * len(result.names) + 2, runner))
    if errors.clusters is not None and (alone := np.count_nonzero(counts == 1)):
        warn(f"{alone:,} of the fits have a single cluster, so their errors are NaN.")
    return with_sandwich(result, errors, sandwich)._replace(_clusters=None if errors.clusters is None else counts)


def with_sandwich(result: "LinearFit", errors: Errors, sandwich: np.ndarray) -> Any:
    return result._replace(_sandwich=sandwich, _notes=(*result._notes, sandwich_note(errors.kind, errors.lags)))
