"""How a linear fit's x becomes the columns that were fitted: as it is, or as powers of (x - centre) / scale."""

import math
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from ..inputs.batch import Points
from ..inputs.design import Design
from ..inputs.variables import read_new_variables
from ..storage import Stored
from .factors import invert


class Columns(Stored):
    """The user's own columns, whose coefficients are the user's parameters."""

    degree: int | None = None

    def variable_names(self, design: Design) -> tuple[str, ...]:
        return design.columns

    def read(self, design: Design, x: Any) -> tuple[list[Any], int]:
        """A user's new x as arrays, and how many axes each has per fit."""
        return [design.encode(x)], 2

    def along_x(self, design: Design, x: np.ndarray) -> Points:
        if len(design.columns) != 1:
            raise ValueError(f"this needs a fit on one variable, and there are {len(design.columns)} columns")
        return (x[..., None],)

    def fitted_columns(self, x: Points, fits: Any) -> np.ndarray:
        """Those that the coefficients multiply, less the intercept's."""
        return x[0]

    def named_columns(self, x: Points) -> np.ndarray:
        """Those that the user's parameters multiply."""
        return x[0]

    def to_params(self, rows: np.ndarray, fits: Any) -> np.ndarray:
        """Matrices with a row for each coefficient, as ones with a row for each parameter."""
        return rows

    def of_params(self, columns: np.ndarray, fits: Any) -> np.ndarray:
        """Matrices with a column for each coefficient, as ones with a column for each parameter."""
        return columns

    def get_rounding_gains(self, fits: Any) -> Any:
        """Return the factor by which each column magnifies the relative rounding error of x."""
        return 1.0

    def x_of_column(self, values: np.ndarray, fits: Any) -> np.ndarray:
        """A value of a line's column for each fit, as the user's x."""
        return values


def basis_of(basis: np.ndarray, fits: Any) -> np.ndarray:
    """The centres and the scales of some fits."""
    return (basis if len(basis) == 1 else basis[fits]).T


def _powers(x: np.ndarray, degree: int) -> np.ndarray:
    powers = np.empty((len(x), degree, x.shape[1]))
    for j in range(degree):
        np.multiply(x, powers[:, j - 1] if j else 1.0, out=powers[:, j])
    return powers.mT


def expand(basis: np.ndarray, degree: int, x: np.ndarray, fits: Any) -> np.ndarray:
    centre, scale = basis_of(basis, fits)[..., None]
    with np.errstate(all="ignore"):
        return _powers((x - centre) / scale, degree)


@lru_cache(maxsize=32)
def _binomials(least: int, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """For powers i and j from `least` to `degree`: j choose i, and j - i or else 0."""
    powers = np.arange(least, degree + 1)
    binomials = np.reshape([float(math.comb(j, i)) for i in powers for j in powers], (len(powers), len(powers)))
    return binomials, np.maximum(powers - powers[:, None], 0)


@dataclass(eq=False)
class Powers(Columns):
    degree: int = field()  # which has no default here
    intercept: bool
    basis: np.ndarray  # (fits or 1, 2): the centre and the scale
    monomials: np.ndarray  # (fits, k): the user's parameters
    variables: tuple[str, ...] | None

    def variable_names(self, design: Design) -> tuple[str, ...]:
        return self.variables or ("x",)

    def read(self, design: Design, x: Any) -> tuple[list[Any], int]:
        return read_new_variables(x, 1, self.variables, "alone"), 1

    def along_x(self, design: Design, x: np.ndarray) -> Points:
        return (x,)

    def fitted_columns(self, x: Points, fits: Any) -> np.ndarray:
        return expand(self.basis, self.degree, x[0], fits)

    def named_columns(self, x: Points) -> np.ndarray:
        return _powers(x[0], self.degree)

    def _change_of_basis(self, fits: Any) -> np.ndarray:
        """T, where the user's parameters are T times the coefficients."""
        (centre, scale), least = basis_of(self.basis, fits), 1 - self.intercept
        binomials, gaps = _binomials(least, self.degree)
        shifts, units = (np.vander(base, self.degree + 1, increasing=True) for base in (-centre / scale, scale))
        return binomials * shifts[:, gaps] / units[:, least:, None]

    def to_params(self, rows: np.ndarray, fits: Any) -> np.ndarray:
        return self._change_of_basis(fits) @ rows

    def of_params(self, columns: np.ndarray, fits: Any) -> np.ndarray:
        return columns @ invert(self._change_of_basis(fits))

    def get_rounding_gains(self, fits: Any) -> Any:
        centre, scale = basis_of(self.basis, fits)[..., None]
        return 1 + np.abs(centre / scale) * np.arange(1 - self.intercept, self.degree + 1)

    def x_of_column(self, values: np.ndarray, fits: Any) -> np.ndarray:
        centre, scale = basis_of(self.basis, fits)
        return centre + scale * values
