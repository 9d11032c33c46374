"""The singular directions of standardised columns."""

from typing import Any, NamedTuple

import numpy as np

from ..inputs.reading import Regression
from ..kernels.least_squares import rank_tolerance
from ..results.estimates import finite_or_zero, inner
from .reduction import Reduced


class Spectrum(NamedTuple):
    """The singular value decomposition of reduced designs whose columns were scaled to norm 1."""

    scales: np.ndarray  # (designs, p); zero for a constant column
    left: np.ndarray  # (designs, height, r)
    values: np.ndarray  # (designs, r); zero at rounding level
    right: np.ndarray  # (designs, p, r)

    @classmethod
    def of(cls, reduced: Reduced) -> "Spectrum":
        count = len(reduced.designs)
        designs = finite_or_zero(reduced.designs)
        spread, centres = (
            np.sqrt(inner(designs, designs)),
            np.sqrt(reduced.weight[:count, None]) * reduced.means[:count, :-1],
        )
        rounding = rank_tolerance(reduced.rows[:count])[:, None] * np.fmax(np.hypot(spread, centres), spread)
        scales = np.where(spread > rounding, 1 / spread, 0.0)
        right, values, left = np.linalg.svd(designs * scales[..., None], full_matrices=False)
        blur = np.einsum("fpr,fp->fr", np.abs(right), rounding * scales) + rank_tolerance(0) * values[:, :1]
        return cls(scales, left.mT, np.where(values > blur, values, 0.0), right)

    def precision_factor(self) -> np.ndarray:
        """S with S S' the inverse of the correlation matrix; NaN in the rows of columns that are dependent."""
        informative = self.right * (self.values > 0)[:, None]
        factor = informative / np.where(self.values > 0, self.values, 1.0)[:, None]
        return np.where(np.square(informative).sum(axis=2, keepdims=True) > 1 - 1e-10, factor, np.nan)


class Directions(NamedTuple):
    """Some fits in the singular directions of their standardised designs."""

    problem: Regression
    reduced: Reduced
    spectrum: Spectrum
    effects: np.ndarray  # (fits, r)
    outside: np.ndarray  # the RSS that no direction can explain
    freedom: np.ndarray  # of that RSS

    @classmethod
    def of(cls, problem: Regression, reduced: Reduced) -> "Directions":
        spectrum = Spectrum.of(reduced)
        effects = (reduced.responses[:, None] @ spectrum.left)[:, 0] * (spectrum.values > 0)
        outside = np.square(reduced.responses - (spectrum.left @ effects[..., None])[..., 0]).sum(axis=1)
        freedom = reduced.rows - problem.intercept - (spectrum.values > 0).sum(axis=1)
        return cls(problem, reduced, spectrum, effects, outside * (freedom > 0), freedom)

    def values_of(self, fits: Any) -> np.ndarray:
        return self.spectrum.values if len(self.spectrum.values) == 1 else self.spectrum.values[fits]

    def coefficients(self) -> np.ndarray:
        """Of each direction, by least squares."""
        return self.effects / np.where(self.spectrum.values > 0, self.spectrum.values, 1)

    def params(self, losses: np.ndarray) -> np.ndarray:
        """(fits, m, k), in the original units."""
        spectrum, means = self.spectrum, self.reduced.means
        slopes = ((1 - losses) * self.coefficients()[:, None]) @ spectrum.right.mT * spectrum.scales[:, None]
        if not self.problem.intercept:
            return slopes
        return np.concatenate([means[:, -1, None, None] - slopes @ means[:, :-1, None], slopes], axis=2)

    def effective_df(self, losses: np.ndarray) -> np.ndarray:
        return ((1 - losses) * (self.spectrum.values > 0)[:, None]).sum(axis=2)

    def ridge_losses(self, alpha: np.ndarray) -> np.ndarray:
        """The share of each direction that is given up, (fits, alphas, r), for `alpha` of (fits, alphas)."""
        penalty, values = (alpha / self.reduced.rows[:, None])[..., None], self.spectrum.values[:, None]
        return penalty / (penalty + np.where(values > 0, values**2, np.inf))

    def rss(self, losses: np.ndarray) -> np.ndarray:
        return self.outside[:, None] + (np.square(losses) @ np.square(self.effects)[..., None])[..., 0]

    def gcv(self, losses: np.ndarray, reserved: Any = 0) -> np.ndarray:
        """With each fit's `reserved` degrees of freedom taken off."""
        freedom = (self.freedom - reserved)[:, None] + losses @ np.ones(losses.shape[2])
        return self.rss(losses) / np.maximum(freedom, 0) ** 2
