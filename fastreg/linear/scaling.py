"""Centring and scaling columns, and the way back."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..annotations import (
    Data,
)
from ..inputs import frames
from ..inputs.arrays import as_float64
from ..inputs.design import Design
from ..kernels.cpu import scaling as kernels
from ..kernels.simd.targets import POOLED
from ..runner import require_memory
from ..storage import stored_by_name


@stored_by_name
class Standardized(NamedTuple):
    """`values` = (X - `mean`) / `scale`. The last two are (*batch, p), or scalars for a 1-D X.

    As the X of a fit it stands for `values`, with the column `names`.
    """

    values: np.ndarray
    mean: Any
    scale: Any
    names: tuple[str, ...] | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def _aligned(self, X: Any) -> tuple[np.ndarray, Any, Any]:
        values = as_float64(Design(self.names).encode(X) if self.names else frames.as_array(X, "X"))
        if np.ndim(self.mean) > 1:
            return values, self.mean[..., None, :], self.scale[..., None, :]
        return values, self.mean, self.scale

    @np.errstate(all="ignore")
    def transform(self, X: Any) -> np.ndarray:
        """Standardise new data alike."""
        values, mean, scale = self._aligned(X)
        return (values - mean) / scale

    @np.errstate(all="ignore")
    def inverse(self, values: Any = None) -> np.ndarray:
        """Standardised values, by default these, in the original units."""
        values, mean, scale = self._aligned(self.values if values is None else values)
        return values * scale + mean


class IndexedStandardized(Standardized):
    """Has the index of a pandas X outside the tuple's fields, so that a fit can check it against that of y."""

    row_index: Any

    def __reduce__(self) -> Any:
        return Standardized(*self).__reduce__()


def standardize(X: Data, *, center: bool = True, scale: bool = True) -> Standardized:
    """Centre each column of X, (n,) or (*batch, n, p), and divide it by its standard deviation (divisor n - 1).

    NaN is ignored and kept. A constant column has the scale 1.
    """
    given = np.asanyarray(frames.as_array(X, "X"))
    if given.ndim == 0:
        raise ValueError("X must hold a value for each observation, not one number")
    require_memory(given.size, "the standardised values")
    values = np.ascontiguousarray(as_float64(given)) if np.ma.isMaskedArray(given) else given.astype(float, order="C")
    n, p = values.shape[-2:] if values.ndim > 1 else (len(values), 1)
    tables = values.reshape(math.prod(values.shape[:-2]), n, p)
    means, deviations, space = np.zeros((len(tables), p)), np.ones((len(tables), p)), np.empty((kernels.SPACE, p))
    kernels.standardize.on(POOLED)(tables, bool(center), bool(scale), means, deviations, space)
    shape = (*values.shape[:-2], p) if values.ndim > 1 else ()
    names = tuple(map(str, frames.as_frame(X).columns)) if frames.is_frame(X) else None
    fields = np.asarray(values), means.reshape(shape)[()], deviations.reshape(shape)[()], names
    if not hasattr(X, "iloc"):
        return Standardized(*fields)
    indexed = IndexedStandardized(*fields)
    indexed.row_index = X.index  # type: ignore[union-attr]
    return indexed
