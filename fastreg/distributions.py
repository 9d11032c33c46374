"""Tail areas and quantiles. Without degrees of freedom the answer is NaN; infinitely many give the normal limit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .kernels.cpu import tails
from .kernels.simd.targets import LANES, WIDTH

_NORMAL = 1e18  # degrees of freedom
_TERMS = 112  # of a series, at most; a t needs about 60
_AT_ONCE = 2**19  # values, which bounds the temporaries
_MANY = 4096  # values, from which tabulating pays


def _special() -> Any:
    import scipy.special

    return scipy.special


def _freedom(df: Any) -> np.ndarray:
    df = np.asarray(df, float)
    return np.where(df > 0, df, np.nan)


def check_probability(value: float, name: str = "level") -> None:
    if not 0 < value < 1:
        raise ValueError(f"{name} must be between 0 and 1, not {value!r}")


def _exact_tail(f: Any, df_model: Any, df_resid: Any) -> np.ndarray:
    """By SciPy, whose tails of t and chi-squared are the more accurate."""
    f, df_model, df_resid = np.broadcast_arrays(f, df_model, df_resid)
    found, special = np.empty(f.shape), _special()
    is_t, is_chi2 = df_model == 1, np.isinf(df_resid) & (df_model != 1)
    is_f = ~is_t & ~is_chi2
    with np.errstate(invalid="ignore"):
        found[is_t] = 2 * special.stdtr(np.minimum(df_resid[is_t], _NORMAL), -np.sqrt(f[is_t]))
    found[is_chi2] = special.chdtrc(df_model[is_chi2], f[is_chi2] * df_model[is_chi2])
    found[is_f] = special.fdtrc(df_model[is_f], df_resid[is_f], f[is_f])
    return found


@np.errstate(all="ignore")
def _tabulate(df_model: np.ndarray, df_resid: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The kernel's `freedoms` and `series`, and which of those series have converged."""
    from scipy.fft import dct

    half_squares = tails.unmapped(np.cos(np.pi * (np.arange(_TERMS) + 0.5) / _TERMS)) ** 2 / 2
    top, bottom = df_model[:, None], np.minimum(df_resid, _NORMAL)[:, None]
    exact = _exact_tail(np.expm1(2 * half_squares / bottom) * bottom / top, top, df_resid[:, None])
    series = dct(np.log(exact) + half_squares, axis=1) / _TERMS
    series[:, 0] /= 2
    freedoms = np.column_stack([top, bottom, 1500 + 8 * top])
    matters = ~(np.abs(series) < 5e-14)
    is_good = ~matters[:, -8:].any(axis=1)
    return freedoms, series[:, : np.flatnonzero(matters[is_good].any(axis=0)).max(initial=0) + 4], is_good


def _upper_tail(f: np.ndarray, df_model: Any, df_resid: Any, is_root: bool = False) -> np.ndarray:
    """`f` is (fits,) or (fits, m), or with `is_root` the t whose square it is."""
    if np.size(f) <= _AT_ONCE:
        return _tail_of_run(f, df_model, df_resid, is_root)
    found, step = np.empty(f.shape), -(-len(f) // -(-f.size // _AT_ONCE))
    for run in (slice(first, first + step) for first in range(0, len(f), step)):
        top, bottom = (df[run] if np.shape(df)[:1] == (len(f),) else df for df in (df_model, df_resid))
        found[run] = _tail_of_run(f[run], top, bottom, is_root)
    return found


def _tail_of_run(f: np.ndarray, df_model: Any, df_resid: Any, is_root: bool = False) -> np.ndarray:
    """Many values go to the kernel."""
    df_model, df_resid = _freedom(df_model), _freedom(df_resid)
    if np.size(f) < _MANY:
        return _exact_tail(np.square(f) if is_root else f, df_model, df_resid)
    if f.ndim > 1 and df_model.shape[1:] > (1,):
        return np.stack(
            [_tail_of_run(*columns, df_resid[:, 0]) for columns in zip(f.T, df_model.T, strict=True)], axis=1
        )
    count, (kinds, (tops, bottoms)) = len(f), _distinct(df_model.ravel(), df_resid.ravel())
    if len(tops) * 4 * _TERMS > f.size:
        return _exact_tail(np.square(f) if is_root else f, df_model, df_resid)
    (freedoms, series, is_good), length = _tabulate(tops, bottoms), count + -count % (tails.AT_ONCE * WIDTH)
    values, padded = np.zeros((f.size // count, length)), np.full(length, -1.0)
    found, padded[:count] = values[:, :count].T.reshape(f.shape), np.where(is_good[kinds], kinds, -1)
    np.square(f, out=found) if is_root else np.copyto(found, f)
    tails.upper_tails.on(LANES)(values, padded, freedoms, series)
    values[:, np.flatnonzero(padded[:count] < 0)] = tails.UNKNOWN
    if np.count_nonzero(left := found == tails.UNKNOWN):
        tops, bottoms = (np.broadcast_to(df, f.shape)[left] for df in (df_model, df_resid))
        found[left] = _exact_tail(f[left] ** (1 + is_root), tops, bottoms)
    return found


def _distinct(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """A code for each pair, or one for all, and the pairs. A batch has few, and each is slow."""
    if first.min() == first.max() and second.min() == second.max():
        return np.zeros(1, np.intp), (first[:1], second[:1])
    import pandas

    (codes, firsts), (inner, seconds) = (pandas.factorize(df, use_na_sentinel=False) for df in (first, second))
    codes, pairs = pandas.factorize(codes * len(seconds) + inner)
    return codes, (firsts[pairs // len(seconds)], seconds[pairs % len(seconds)])


@np.errstate(over="ignore")
def t_pvalue(t: Any, df: Any) -> np.ndarray:
    """Two-sided, with the shape of `t`."""
    if np.size(t) < _MANY:  # a small fit has no time to spare
        return 2 * _special().stdtr(np.minimum(_freedom(df), _NORMAL), -np.abs(t))
    return _upper_tail(t, 1.0, df, is_root=True)


def f_pvalue(f: Any, df_model: Any, df_resid: Any) -> np.ndarray:
    return _upper_tail(f, df_model, df_resid)


def chi2_pvalue(statistic: Any, df: Any) -> np.ndarray:
    return _upper_tail(per_freedom(statistic, df), df, np.inf)


def _for_distinct(function: Callable[[np.ndarray, np.ndarray], np.ndarray], first: Any, second: Any) -> np.ndarray:
    first, second = np.broadcast_arrays(_freedom(first), _freedom(second))
    if first.size <= 8:
        return function(first, second)
    codes, pairs = _distinct(first.ravel(), second.ravel())
    return np.broadcast_to(function(*pairs)[codes], first.size).reshape(first.shape)


def t_quantile(level: float, df: Any) -> np.ndarray:
    """The half-width of a central interval."""
    check_probability(level)
    special, tail = _special(), (1 - level) / 2
    return _for_distinct(lambda _, df: -np.where(np.isinf(df), special.ndtri(tail), special.stdtrit(df, tail)), 1, df)


def f_quantile(level: float, df_model: Any, df_resid: Any) -> np.ndarray:
    check_probability(level)
    return _for_distinct(lambda top, bottom: _special().fdtri(top, bottom, level), df_model, df_resid)


def discoveries(pvalues: np.ndarray, rate: float) -> np.ndarray:
    """Which are significant at a false discovery rate, by Benjamini and Hochberg. A NaN is no test."""
    check_probability(rate, "fdr")
    ordered = np.sort(pvalues[~np.isnan(pvalues)])
    passing = ordered[ordered * len(ordered) <= rate * np.arange(1, len(ordered) + 1)]
    return pvalues <= passing.max(initial=-1.0)


def ratio(numerator: Any, denominator: Any) -> np.ndarray:
    """Division that quietly gives NaN or infinity."""
    with np.errstate(all="ignore"):
        return np.true_divide(numerator, denominator)


def per_freedom(value: Any, df: Any) -> np.ndarray:
    return value / _freedom(df)


def gaussian_loglik(rss: Any, n: Any, log_weight: Any) -> np.ndarray:
    """At the maximum over the variance, as R's logLik."""
    with np.errstate(all="ignore"):
        return 0.5 * (log_weight - n * (np.log(2 * np.pi * rss / n) + 1))


def information(loglik: Any, parameters: Any, n: Any, bayesian: bool) -> np.ndarray:
    """AIC or BIC."""
    return -2 * loglik + parameters * (np.log(np.maximum(n, 1)) if bayesian else 2)
