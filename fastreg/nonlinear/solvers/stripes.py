"""One very long curve, whose passes are made a stripe at a time on threads.

The stripes, and so the bits, depend only on its length.
"""

import numpy as np

from ...kernels.compiler import Target
from ...kernels.cpu import curves as kernels
from ...kernels.cpu.curves import EVEN_SUMS, SUMS, Request
from ...kernels.cpu.nonlinear import Data
from ...kernels.marquardt import curve
from ...kernels.marquardt.state import carve_work
from ...kernels.marquardt.sweep import COST, MATRIX
from ...kernels.qr import COLUMN, triangle_size
from ...kernels.simd.lanes import VECTOR_BYTES
from ...kernels.workspace import measure
from ...runner import Team

_STRIPE_ROWS = 4096


def split_points(values: np.ndarray, count: int, parts: int) -> np.ndarray:
    """(..., fits or 1, n) as (..., fits * parts, n / parts), padded with NaN."""
    *leading, fits, n = values.shape
    if n % parts or fits != count:
        padded = np.full((*leading, count, n + -n % parts), np.nan)
        padded[..., :n] = values
        values = padded
    return values.reshape(*leading, count * parts, -1)


def _vectors(space: np.ndarray, count: int, dtype: np.dtype) -> np.ndarray:
    """The first whole vectors in some doubles, as (count, lanes)."""
    space = space[-space.ctypes.data % VECTOR_BYTES // 8 :]
    return space[: 8 * count].view(dtype).reshape(count, VECTOR_BYTES // dtype.itemsize)


class Stripes:
    """It places the points at the start of the solver's `space`, where a robust fit's reviews read them too."""

    def __init__(
        self, data: Data, counts: bool, space: np.ndarray, dtype: np.dtype, solver: Target, model: Target, team: Team
    ) -> None:
        self._solver, self._model, self._team, self._dtype = solver, model, team, dtype
        self._k, self._width, stride = len(data.is_linear), VECTOR_BYTES // dtype.itemsize, len(data.features) + 2
        rows = -(-data.y.shape[1] // self._width)
        points = _vectors(space, rows * stride, dtype)
        self._stripes = [
            points[first * stride : (first + _STRIPE_ROWS) * stride] for first in range(0, rows, _STRIPE_ROWS)
        ]
        self._requests = [
            Request(stripe.ctypes.data, 0, 0, 0, 0, SUMS, len(stripe) // stride) for stripe in self._stripes
        ]
        self._constants, self._work_size = (
            self._in_lanes(data.constants[:, 0]),
            8 * measure(carve_work, self._k, COLUMN) + 8,
        )
        self.summary = self._read(data, counts)

    def _in_lanes(self, values: np.ndarray) -> np.ndarray:
        vectors = _vectors(np.empty(8 * len(values) + 16), len(values) + 1, self._dtype)
        vectors[:-1] = values[:, None]
        return vectors

    def _read(self, data: Data, counts: bool) -> np.ndarray:
        read, summaries = kernels.read_stripe.on(self._solver), np.empty((len(self._stripes), curve.SUMMARY))

        def work(i: int) -> None:
            points = slice(i * _STRIPE_ROWS * self._width, (i + 1) * _STRIPE_ROWS * self._width)
            own = (split_points(values[..., points], 1, self._width) if values.size else values for values in data[:3])
            if read(*own, counts, self._requests[i].points, summaries[i]):
                self._requests[i] = self._requests[i]._replace(first=EVEN_SUMS)

        self._team.share(work, len(self._stripes))
        summary, weighty = summaries.sum(axis=0), summaries[summaries[:, curve.WEIGHT] > 0]
        weights, means = weighty[:, curve.WEIGHT], weighty[:, curve.MEAN]
        summary[curve.MEAN] = mean = (weights * means).sum() / summary[curve.WEIGHT]
        summary[curve.TSS] += (weights * (means - mean) ** 2).sum()
        return summary[:, None]

    def linearize(self, params: np.ndarray, loss_settings: np.ndarray) -> np.ndarray:
        """As the kernel's `linearize`, for a table of one fit."""
        inputs = self._in_lanes(params), self._constants, self._in_lanes(loss_settings)
        addresses = tuple(values.ctypes.data for values in inputs)
        found = np.empty(MATRIX + triangle_size(self._k + 1))
        factor = kernels.factor_sums.on(self._solver)
        if (
            factor(self._multiply(addresses, len(found)), self._k, found, np.empty(self._work_size))
            and found[COST] >= 0
        ):
            found[MATRIX:] = self._triangulate(addresses)
        return found[:, None]

    def _multiply(self, addresses: tuple[int, ...], size: int) -> np.ndarray:
        count, sweep = len(self._stripes), kernels.sweep.on(self._model)
        sums = _vectors(np.empty(8 * (count * size + 1)), count * size, self._dtype)
        start = sums.ctypes.data

        def work(i: int) -> None:
            request = self._requests[i]
            sweep((request.points, *addresses, start + i * size * VECTOR_BYTES, request.first, request.last))

        self._team.share(work, count)
        return sums.reshape(count, size, -1).sum(axis=0, dtype=float).sum(axis=1)

    def _triangulate(self, addresses: tuple[int, ...]) -> np.ndarray:
        columns, sweep = self._k + 1, kernels.sweep.address(self._model)
        packed, triangulate = (
            np.empty((len(self._stripes), triangle_size(columns))),
            kernels.triangulate_stripe.on(self._solver),
        )

        def work(i: int) -> None:
            request, space = self._requests[i], np.empty(self._work_size)
            triangulate((request.points, *addresses, space.ctypes.data, 0, request.last), sweep, self._k, packed[i])

        self._team.share(work, len(packed))
        merged = np.empty(triangle_size(columns))
        kernels.merge_stripes.on(self._solver)(packed, self._k, merged, np.empty(self._work_size))
        return merged
