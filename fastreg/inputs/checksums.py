"""A checksum of each fit's data, taken as they are read, which tells later whether they are still the same."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..kernels.cpu.checksum import add_checksums
from ..kernels.simd.targets import LANES
from ..storage import Fields, Stored

NO_SUMS = np.empty(0, np.uint64)
_ROLE_POSITIONS = 2**48  # so that y and the weights, say, cannot trade places unnoticed


def checksums_of(arrays: Sequence[np.ndarray | None], count: int, first_row: int = 0) -> np.ndarray:
    """Of `count` fits' float64 arrays, each (count, rows) or (count, rows, columns). None keeps a role's place."""
    sums, add = np.zeros(count, np.uint64), add_checksums.on(LANES)
    for role, values in enumerate(arrays):
        if values is not None and values.size:
            bits = values.view(np.uint64) if values.ndim == 3 else values.view(np.uint64)[:, :, None]
            add(bits, role * _ROLE_POSITIONS + first_row * bits.shape[2], sums)
    return sums


class Checksums(Stored):
    """`values` has a sum for each fit, of the inputs that are its own; `common` is that of the shared ones.

    A thread sums a chunk when it comes for its next. A kernel has then just read it, so it is in the cache.
    """

    common: int | None = None  # until all is summed
    on_device: Sequence[Any] = ()  # sums that the GPU took, of the inputs that are there

    def __init__(self, count: int) -> None:
        self.values, self.is_summed = np.zeros(count, np.uint64), np.zeros(count, bool)
        self._waiting: dict[int, tuple[Any, ...]] = {}
        self._stripes: dict[tuple[int, int], tuple[int, np.ndarray]] = {}  # by fit and first row: its end, its sum

    def note(self, fits: Any, count: int, rows: slice | None, arrays: Sequence[np.ndarray | None]) -> None:
        """Some `rows`, or all, of some fits have been read. Reading them again adds nothing."""
        thread = threading.get_ident()
        if earlier := self._waiting.get(thread):
            self._add(*earlier)
        self._waiting[thread] = fits, count, rows, arrays

    def _add(self, fits: Any, count: int, rows: slice | None, arrays: Sequence[np.ndarray | None]) -> None:
        if rows is None:
            if np.count_nonzero(self.is_summed[fits]) < count:
                self.values[fits], self.is_summed[fits] = checksums_of(arrays, count), True
        elif count == 1:
            key = (fits.start or 0) if isinstance(fits, slice) else int(fits[0]), rows.start
            if key not in self._stripes:
                self._stripes[key] = rows.stop, checksums_of(arrays, 1, rows.start)

    def claim(self, fits: slice) -> np.ndarray:
        """Zeros, to which the caller will add the sums of these fits."""
        self.is_summed[fits], self.values[fits] = True, 0
        return self.values[fits]

    def catch_up(self, n: int) -> None:
        """Sum what is waiting, and join the stripes of each fit whose `n` rows they cover."""
        while self._waiting:
            self._add(*self._waiting.popitem()[1])
        for fit in [fit for fit, first_row in self._stripes if first_row == 0]:
            row, total = 0, np.zeros(1, np.uint64)
            while (fit, row) in self._stripes:
                row, more = self._stripes.pop((fit, row))
                total += more
            if row == n:
                self.values[fit], self.is_summed[fit] = total[0], True
        self._stripes.clear()

    def agrees_with(self, other: "Checksums", fits: Any = slice(None)) -> bool:
        pairs = zip(self.on_device, other.on_device, strict=True)
        return (
            self.common == other.common
            and np.array_equal(self.values[fits], other.values[fits])
            and all(np.array_equal(np.asarray(own), np.asarray(others), equal_nan=True) for own, others in pairs)
        )

    def _stored(self) -> Fields:
        return {"values": self.values, "common": self.common}
