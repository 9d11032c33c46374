"""The usual test problems for selectors, and the usual measures of what they recover."""

from typing import Any, NamedTuple

import numpy as np

from ..annotations import (
    Data,
    Pattern,
    Signal,
)
from ..display import Table
from ..distributions import ratio
from ..inputs.labels import axis_labels, require_alike
from ..runner import one_of, require_memory, whole_number
from ..storage import stored_by_name


@stored_by_name
class Simulated(NamedTuple):
    """y = X coef + noise. X and y have a first axis of replicates, if those were asked for."""

    X: np.ndarray
    y: np.ndarray
    coef: np.ndarray
    support: np.ndarray  # coef != 0
    sigma: float  # of the noise
    correlation: float
    pattern: str

    @property
    def covariance(self) -> np.ndarray:
        """Of a row of X, (p, p)."""
        return _covariance(np.arange(len(self.coef)), self.correlation, self.pattern)


def _blocks(columns: np.ndarray, pattern: str) -> np.ndarray:
    return columns // 5 if pattern == "blocks" else 0 * columns


def _covariance(columns: np.ndarray, correlation: float, pattern: str) -> np.ndarray:
    if pattern == "ar1":
        return correlation ** np.abs(columns - columns[:, None])
    block = _blocks(columns, pattern)
    return np.where(columns == columns[:, None], 1.0, correlation * (block == block[:, None]))


def simulate_design(
    n: int,
    p: int,
    nonzero: int,
    *,
    correlation: float = 0.0,
    pattern: Pattern = "ar1",
    snr: float = 1.0,
    signal: Signal = "spread",
    replicates: int | None = None,
    seed: Any = 0,
) -> Simulated:
    """Normal columns with unit variance, and a response that depends on `nonzero` of them.

    `pattern` is "ar1" (correlation^|i - j|), "constant", or "blocks" (constant within each five columns).
    `signal` is "spread" (ones, evenly spaced), "first" (ones, adjacent) or "decaying" (1, 1/2, 1/4, ... spaced).
    `snr` is the variance of the signal over that of the noise; with no signal the noise has variance 1.
    """
    one_of(pattern, "pattern", Pattern)
    one_of(signal, "signal", Signal)
    if whole_number(nonzero, "nonzero") > whole_number(p, "p", 1):
        raise ValueError(f"nonzero={nonzero} is more than p={p}")
    if not snr > 0 or not (-1 < correlation < 1 if pattern == "ar1" else 0 <= correlation < 1):
        raise ValueError(
            f"snr must be positive, and correlation below 1 (and not negative, except for 'ar1'); "
            f"they are {snr} and {correlation}"
        )
    shape = (
        (whole_number(n, "n", 1),)
        if replicates is None
        else (whole_number(replicates, "replicates"), whole_number(n, "n", 1))
    )
    require_memory(2 * p * np.prod(shape, dtype=float), "the simulation")
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((*shape, p))
    if pattern == "ar1":
        for j in range(1, p):
            X[..., j] = correlation * X[..., j - 1] + np.sqrt(1 - correlation**2) * X[..., j]
    else:
        block = _blocks(np.arange(p), pattern)
        X = (
            np.sqrt(1 - correlation) * X
            + np.sqrt(correlation) * rng.standard_normal((*shape, block[-1] + 1))[..., block]
        )
    coef = np.zeros(p)
    places = np.arange(nonzero) if signal == "first" else np.linspace(0, p - 1, nonzero).round().astype(int)
    coef[places] = 0.5 ** np.arange(nonzero) if signal == "decaying" else 1.0
    signal_variance = coef[places] @ _covariance(places, correlation, pattern) @ coef[places]
    sigma = float(np.sqrt(signal_variance / snr)) if nonzero else 1.0
    return Simulated(X, X @ coef + sigma * rng.standard_normal(shape), coef, coef != 0, sigma, correlation, pattern)


def recovery(masks: Data, truth: Data, *, coef: Data | None = None) -> Table:
    """Compare selected `masks` (..., p) with the `truth`: a mask, or a `Simulated`.

    Gives `true_positives`, `false_positives`, `precision`, `recall`, `f1` and `exact`. With a `Simulated` and the
    estimated slopes `coef` (NaN counts as zero), it adds `relative_error`: the expected test error over the noise's.
    """
    labels, true_labels = ((axis_labels(value) or [None])[-1] for value in (masks, truth))
    require_alike(labels, true_labels, "the terms of masks", "those of the truth")
    masks, support = np.asarray(masks, bool), np.asarray(truth.support if isinstance(truth, Simulated) else truth, bool)
    if masks.shape[-1:] != support.shape[-1:]:
        raise ValueError(f"masks has shape {masks.shape} but the truth has shape {support.shape}")
    hits, chosen, wanted = (masks & support).sum(axis=-1), masks.sum(axis=-1), support.sum(axis=-1)
    measures = {
        "true_positives": hits,
        "false_positives": chosen - hits,
        "precision": ratio(hits, chosen),
        "recall": ratio(hits, wanted),
        "f1": ratio(2 * hits, chosen + wanted),
        "exact": (masks == support).all(axis=-1),
    }
    if coef is not None:
        if not isinstance(truth, Simulated):
            raise TypeError("the error of coef needs the whole Simulated as the truth")
        error = np.nan_to_num(np.asarray(coef)) - truth.coef
        measures["relative_error"] = 1 + ((error @ truth.covariance) * error).sum(axis=-1) / truth.sigma**2
    return Table("Recovery", **measures)
