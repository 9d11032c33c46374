"""The arrays that fitting kernels fill."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..kernels import record
from ..kernels.qr import triangle_size
from ..runner import require_memory
from ..storage import Fields, stored_as

_places = lru_cache(maxsize=8)(np.tril_indices)  # the column and row of each packed entry


@lru_cache(maxsize=8)
def _flat_places(k: int) -> np.ndarray:
    columns, rows = np.tril_indices(k)
    return rows * k + columns


def unpack(packed: np.ndarray, k: int) -> np.ndarray:
    """(entries, fits) packed by columns, to (fits, k, k) upper triangles."""
    square = np.zeros((packed.shape[1], k * k))
    square[:, _flat_places(k)] = packed.T
    return square.reshape(len(square), k, k)


def pack(square: np.ndarray) -> np.ndarray:
    columns, rows = _places(square.shape[-1])
    return square[:, rows, columns].T


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Sums of products along the last axis. Over an empty one, einsum can return a NaN from outside the arrays."""
    return np.einsum("...i,...i", a, b) if a.shape[-1] else (a * b).sum(axis=-1)


def row_lengths(matrices: np.ndarray) -> np.ndarray:
    """The norm along the last axis, even where its square is out of range."""
    with np.errstate(all="ignore"):
        lengths = np.sqrt(inner(matrices, matrices))
        extreme = (lengths < 1e-140) | (lengths > 1e140)
        if np.count_nonzero(extreme):
            lengths[extreme] = np.hypot.reduce(matrices[extreme], axis=-1, initial=0)
    return lengths


def finite_or_zero(matrices: np.ndarray) -> np.ndarray:
    """LAPACK raises for a whole batch if one matrix is not finite."""
    finite = np.isfinite(matrices)
    return matrices if finite.all() else np.where(finite.all(axis=(1, 2), keepdims=True), matrices, 0.0)


class Estimates(NamedTuple):
    """A record for each fit (see `kernels.record`), and the inverse of its triangle."""

    table: np.ndarray  # (fields, fits)
    inverses: np.ndarray  # (entries, inverses)
    inverse_of: np.ndarray | None = None  # where fits share a design, which inverse is each one's

    def __reduce__(self) -> tuple[Any, ...]:
        fields = dict(zip(record.NAMES, self.table[: record.PARAMS], strict=True))
        arrays = {
            "params": self.params,
            "stderr": self.stderr,
            "marks": self.marks,
            "inverses": self.inverses,
            "inverse_of": self.inverse_of,
        }
        return stored_as(self, fields | arrays)

    @classmethod
    def _restored(cls, fields: Fields) -> "Estimates":
        header = [fields.get(name, np.zeros_like(fields["status"])) for name in record.NAMES]
        table = np.vstack([*header, fields["params"], fields["stderr"], fields["marks"]])
        return cls(table, fields["inverses"], fields["inverse_of"])

    @classmethod
    def empty(cls, count: int, k: int, has_marks: bool = False) -> "Estimates":
        return cls(cls.empty_table(count, k, triangle_size(k), has_marks), np.empty((triangle_size(k), count)))

    @staticmethod
    def empty_table(count: int, k: int, more_per_fit: int = 0, has_marks: bool = False) -> np.ndarray:
        fields = record.PARAMS + (2 + has_marks) * k
        if count > 1 or k > 100:  # a small fit has no time to spare
            require_memory(count * (fields + more_per_fit), f"the results of {count:,} fits of {k} parameters")
        return np.empty((fields, count))

    @property
    def k(self) -> int:
        return math.isqrt(2 * len(self.inverses))

    @property
    def params(self) -> np.ndarray:
        """(k, fits)."""
        return self.table[record.PARAMS : record.PARAMS + self.k]

    @property
    def stderr(self) -> np.ndarray:
        return self.table[record.PARAMS + self.k : record.PARAMS + 2 * self.k]

    @property
    def marks(self) -> np.ndarray:
        """(k, fits) for a nonlinear fit, and else empty."""
        return self.table[record.PARAMS + 2 * self.k :]

    def codes(self, field: int) -> np.ndarray:
        """A field of small whole numbers, on the host. From a GPU they travel as bytes."""
        row = self.table[field]
        return row if type(row) is np.ndarray else np.asarray(row.astype(np.int8))

    def columns(self, fits: Any) -> "Estimates":
        return Estimates(self.table[:, fits], self.inverses[:, fits])

    def output_for(self, fits: Any) -> "Estimates":
        """Where a kernel may write the results of `fits`; pass that to `store` afterwards."""
        if not isinstance(fits, slice):
            return Estimates.empty(len(fits), self.k, len(self.marks) > 0)
        if fits.stop - fits.start == self.table.shape[1]:
            return self
        return self.columns(fits)

    def store(self, fits: Any, found: "Estimates") -> None:
        if found is not self and found.table.base is not self.table:
            self.table[:, fits], self.inverses[:, fits] = found.table, found.inverses

    def overwrite(self, fits: np.ndarray, found: "Estimates") -> None:
        """Replace the results of `fits`, none of which may share its inverse."""
        self.table[:, fits] = found.table
        self.inverses[:, fits if self.inverse_of is None else self.inverse_of[fits]] = found.inverses

    def reject(self, fits: Any, status: int) -> None:
        """Give `fits` a failed status, and blank their estimates."""
        self.table[record.RSS :, fits], self.table[record.STATUS, fits] = np.nan, status

    def scale_parameter(self, j: int, factors: np.ndarray) -> None:
        """Multiply parameter `j` by positive `factors`, with its standard error and its row of the inverse."""
        self.params[j] *= factors
        self.stderr[j] *= factors
        self.inverses[_places(self.k)[1] == j] *= factors

    def make_positive(self, j: int) -> None:
        """Negate parameter `j` where it is negative, with its row of the inverse. The tables may be on a GPU."""
        signs: Any = self.params[j]
        for row in [*(self.inverses[i] for i in np.flatnonzero(_places(self.k)[1] == j).tolist()), signs]:
            if type(row) is np.ndarray:
                np.negative(row, out=row, where=signs < 0)
            else:
                row.negate_where_negative(signs)

    def packed_inverses(self, fits: Any) -> np.ndarray:
        """(entries, fits or 1)."""
        if self.inverse_of is None:
            return self.inverses[:, fits]
        which = self.inverse_of[fits]
        return self.inverses[:, which if which.any() else slice(1)]

    def inverse(self, fits: Any) -> np.ndarray:
        """(fits or 1, k, k): inverse inverse' is the inverse of X'WX."""
        return self.inverse_and_aliases(fits)[0]

    def inverse_and_aliases(self, fits: Any) -> tuple[np.ndarray, np.ndarray | None]:
        """Column j of the aliases has the coefficients that reproduce a dropped column j. None if none was dropped."""
        square = unpack(self.packed_inverses(fits), self.k)
        dropped = square.diagonal(axis1=1, axis2=2)[:, None] == 0
        if not np.count_nonzero(dropped):
            return square, None
        return np.where(dropped, 0.0, square), np.where(dropped, square, 0.0)


def weighted_sums(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each fit's (fits, n) values, over the rows that have weight."""
    sums = inner(values, weights)
    return inner(np.where(weights > 0, values, 0.0), weights) if np.count_nonzero(np.isnan(sums)) else sums
