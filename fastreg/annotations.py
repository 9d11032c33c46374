"""The types in public signatures. Each `Literal` is also the list that its option is checked against.

Results are typed as NumPy input gives them. With xarray, Dask or GPU input, their arrays are that library's.
An output that is a scalar for one fit and an array for a batch is typed `Any`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Tabular(Protocol):
    """A frame or a column, of any library."""

    def __len__(self) -> int: ...


class OnDevice(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


type Floats = NDArray[np.float64]
type Data = ArrayLike | Tabular | OnDevice  # with `data=` also a column's name, or a formula
type PerFit = Data | Mapping[Any, Any]  # one value, or one for each fit
type Terms = Mapping[str, Any]
type Names = str | int | Sequence[str | int]

Covariance = Literal["classic", "HC0", "HC1", "HC2", "HC3", "HAC"]
TimeUnit = Literal["s", "h", "D", "year"]
Device = Literal["cpu", "cuda"]
Interval = Literal["observation", "mean"]
IntervalMethod = Literal["wald", "profile"]
PlotKind = Literal["fit", "residuals", "qq", "leverage", "map"]
Loss = Literal["squared", "poisson", "huber", "soft_l1", "cauchy"]
Method = Literal["lm", "gn"]
Search = Literal["auto", "local"]
Precision = Literal["double", "single"]
PenaltyRule = Literal["gcv", "loo", "hkb"]
FormName = Literal["exponential", "power", "logarithmic", "exp_x", "reciprocal", "hyperbola", "arrhenius", "s_curve"]
type Criterion = Literal["aic", "bic", "cp", "adj_r2"] | float
Direction = Literal["both", "forward", "backward"]
Selector = Literal["exact", "both", "forward", "backward"]
NestedSelector = Literal["exact", "forward"]  # which gives a subset of each size
Pattern = Literal["ar1", "constant", "blocks"]
Signal = Literal["spread", "first", "decaying"]
