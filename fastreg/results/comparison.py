"""Tests of a fit against a smaller model."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from .. import distributions
from ..display import Table
from ..distributions import per_freedom, ratio
from ..inputs.batch import Chunk, Part
from ..kernels import record
from ..status import Status, warn

if TYPE_CHECKING:
    from .fit import Fit


def _same_points(chunk: Chunk, other: Chunk) -> np.ndarray:
    used = chunk.effective_weights() > 0
    differs = (used != (other.effective_weights() > 0)) | (used & (np.abs(chunk.y - other.y) > 1e-6 * np.abs(chunk.y)))
    return ~differs.any(axis=1)


def compare(result: "Fit", smaller: 'Fit | Literal["constant"]' = "constant") -> Table:
    """Test this fit against a smaller model nested in it, or against "constant", on the same data.

    Gives `fvalue`, `pvalue`, `df_num` and `df_resid`. With a known variance it is the likelihood-ratio
    test, and `fvalue` is chi-squared over `df_num`.
    """
    if not (smaller == "constant" if isinstance(smaller, str) else hasattr(smaller, "_estimates")):
        raise TypeError(f"compare takes another fit or 'constant', not {smaller!r}")
    other = None if isinstance(smaller, str) else smaller
    comparable = True if other is None else same_data(result, other)
    gain, extra, dispersion = result._improvement(other)
    if extra.size and not (extra > 0).any() and result._statuses.min() == Status.OK:
        raise ValueError("compare needs a model with fewer parameters, nested in this one: call it on the larger fit")
    if other is not None:
        comparable &= holds(result, other, comparable & (extra > 0) & ~np.isnan(gain))
    f = result._f_against(other, f_statistic(gain, extra, dispersion), extra)
    return tabulate(
        result, np.where(comparable, f, np.nan), extra, result._df if result._known_variance else result._df_error
    )


def f_statistic(gain: np.ndarray, extra: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    return np.where(gain <= 0, 0.0, ratio(per_freedom(gain, extra), dispersion))


def tabulate(result: "Fit", f: np.ndarray, extra: np.ndarray, df: np.ndarray) -> Table:
    f = np.where(extra > 0, f, np.nan)
    p = distributions.chi2_pvalue(f * extra, extra) if result._known_variance else distributions.f_pvalue(f, extra, df)
    columns = {"fvalue": f, "pvalue": p, "df_num": extra.astype(np.intp), "df_resid": df.astype(np.intp)}
    return Table(
        "Comparison with a smaller model", **{name: result._wrap(values) for name, values in columns.items()}
    ).about(result._layout)


def improvement(result: "Fit", smaller: "Fit | None") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The fall in cost from `smaller`, the parameters that it took, and the cost that one is worth by chance."""
    if smaller is None:
        return (
            result._field(record.TSS) - result._field(record.RSS),
            result._field(record.RANK) - result._centred,
            result._variance,
        )
    gain = smaller._field(record.RSS) - result._field(record.RSS)
    return gain, result._field(record.RANK) - smaller._field(record.RANK), result._variance


def lines_up_with(result: "Fit", other: "Fit") -> bool:
    """Whether both hold their data, row beside row."""
    return result._holds_data and other._holds_data and result._batch.sizes_match(other._batch)  # type: ignore[union-attr]


def holds(result: "Fit", smaller: "Fit", matters: np.ndarray) -> np.ndarray:
    """Whether each fit's model has the smaller one nested in it. Raises if none that `matters` has."""
    if not lines_up_with(result, smaller):
        is_nested = np.full(result._layout.count, result._could_hold(smaller))
    else:
        others = smaller._require_batch()

        def judge(part: Part, chunk: Chunk) -> np.ndarray:
            curve = np.where(chunk.effective_weights() > 0, smaller._fitted(part, others.read(part)), np.nan)
            return result._reproduces(part, chunk._replace(y=curve), smaller)

        is_nested = result._require_batch().per_fit(judge, len(result.names) + 4) > 0
    if matters.any() and not is_nested[matters].any():
        raise ValueError("the smaller model is not nested in this one, so there is no F test; compare their aic")
    if lacking := np.count_nonzero(~is_nested & matters):
        warn(f"In {lacking:,} pairs of fits the smaller model is not nested in the larger; their tests are NaN.")
    return is_nested


def same_data(result: "Fit", other: "Fit") -> np.ndarray:
    if other._layout.shape != result._layout.shape:
        raise ValueError(f"the batches differ in shape: {result._layout.shape} and {other._layout.shape}")
    result._layout.require_same_fits(other._layout, "the smaller model")
    same = result._field(record.N_OBS) == other._field(record.N_OBS)
    if result._centred == other._centred:
        same &= ~(np.abs(result._field(record.TSS) - other._field(record.TSS)) > 1e-4 * result._field(record.TSS))
    if lines_up_with(result, other) and same.any():
        others = other._require_batch()
        same &= result._require_batch().per_fit(lambda part, chunk: _same_points(chunk, others.read(part)), 8) > 0
    if same.size and not same.any():
        raise ValueError("the two fits used different observations or weights, so they cannot be compared")
    if not same.all():
        warn(f"{np.count_nonzero(~same):,} pairs of fits used different observations; their tests are NaN.")
    return same
