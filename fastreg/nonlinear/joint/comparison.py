"""Tests between fits of which one or both share parameters. Each set is one test."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from ...display import Table
from ...distributions import per_freedom
from ...kernels import record
from ...kernels.marquardt.joint import is_filler
from ...results import comparison
from ...results.fit import Fit
from ..inference.nesting import cost_at_scale_of
from .refitting import Resumed, require_whole
from .summary import of_each_set, shared_names

if TYPE_CHECKING:
    from ..result import NonlinearFit


def _sets_of_both(larger: "NonlinearFit", smaller: "NonlinearFit") -> np.ndarray:
    """The sets that hold those of the other fit. Raises unless the `smaller` shares all that the `larger` does."""
    free = {smaller.names[j] for j in smaller._problem.caller.free} - set(shared_names(smaller))
    if apart := [name for name in shared_names(larger) if name in free]:
        raise ValueError(
            f"the fits are not nested: the one with more parameters shares {apart[0]}, and the other does not"
        )
    if larger._sharing is None or smaller._sharing is None:
        return (larger if smaller._sharing is None else smaller)._sets
    if (of_each_set(larger, smaller._sets[None] * 1.0)[0, larger._sets] != smaller._sets).any():
        raise ValueError(
            "the fits are not nested: the one with more parameters joins curves that the other keeps apart"
        )
    return smaller._sets


def _cost(result: "NonlinearFit", reference: "NonlinearFit") -> np.ndarray:
    """For each fit, on the scale of the `reference`. Only its sums over sets mean anything."""
    if result._robust is None or result is reference:
        return result._field(record.COST)
    if result._sharing is None:
        return cost_at_scale_of(result, reference)
    each = per_freedom(Resumed(result, reference._flat("loss_scale")).least_cost(), result._sharing.curves)
    return each[result._sets] + 0 * result._field(record.COST)


def _compare_sets(first: "NonlinearFit", second: "NonlinearFit") -> Table:
    if first._settings.loss != second._settings.loss:
        raise ValueError(f"both fits must use the same loss, here {first._settings.loss!r}")
    comparable = comparison.same_data(first, second)
    is_in, is_in_second = (~np.isnan(fit._field(record.COST)) for fit in (first, second))
    larger, smaller = (first, second) if first._spent[is_in].sum() >= second._spent[is_in].sum() else (second, first)
    sets, reference = _sets_of_both(larger, smaller), smaller if larger._sharing is None else larger
    if larger._problem.caller.function is not smaller._problem.caller.function:
        comparable &= comparison.holds(larger, smaller, comparable & is_in & is_in_second)

    own, tss, n = (
        reference._estimates.k - len(shared_names(reference)),
        *map(reference._field, (record.TSS, record.N_OBS)),
    )
    is_counted = (is_in | is_in_second) & ~is_filler(tss, n, own, reference._settings.loss == "poisson")

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(sets, np.where(is_counted, values, 0.0))[sets]

    # A curve with too few points for a fit of its own has none left over.
    is_short = larger._statuses == record.TOO_FEW_POINTS
    spent = np.where(is_short, larger._field(record.N_OBS), larger._spent)
    cost = np.where(is_short, 0.0, _cost(larger, reference))
    df, extra = np.round(total(larger._field(record.N_OBS) - spent)), np.round(total(spent - smaller._spent))
    if larger._known_variance or larger._robust is not None:
        dispersion = per_freedom(total(reference._dispersion), total(np.ones(len(sets))))
    else:
        dispersion = per_freedom(total(cost), df)
    if extra.size and not (extra > 0).any():
        raise ValueError("compare needs two fits of which one has fewer parameters, nested in the other")
    f = comparison.f_statistic(total(_cost(smaller, reference) - cost), extra, dispersion)
    return comparison.tabulate(larger, np.where(total(~comparable) == 0, f, np.nan), extra, df)


def compare(result: "NonlinearFit", smaller: 'Fit | Literal["constant"]' = "constant") -> Table:
    """Test this fit against a smaller model nested in it, or against "constant", on the same data.

    Gives `fvalue`, `pvalue`, `df_num` and `df_resid`. With a known variance it is the likelihood-ratio test, and
    `fvalue` is chi-squared over `df_num`. If either fit shares parameters, each set is one test, which its fits
    repeat, and the two may come in either order.
    """
    if isinstance(smaller, type(result)) and (result._sharing is not None or smaller._sharing is not None):
        require_whole(result)
        return _compare_sets(result, smaller)
    if result._sharing is not None and not isinstance(smaller, str):
        raise TypeError(
            f"a fit with shared parameters is compared with another from fit, not a {type(smaller).__name__}"
        )
    return comparison.compare(result, smaller)
