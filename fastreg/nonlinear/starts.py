"""Starting values by grid search, for a whole chunk of curves at once.

Most models are an amplitude times a shape, plus perhaps an offset. For each shape on a grid those two have a
closed form, so the search is a few matrix products.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

_BLOCK_VALUES = 2**16
_LARGE_GRID = 40  # such grids hold only broad shapes, which a sample of a long curve shows as well
_SAMPLE = np.sort(np.arange(2048) * (5**0.5 - 1) / 2 % 1)  # even, but in step with no period


class Data(NamedTuple):
    """A chunk of curves. x and `used` are (fits or 1, n); `low`, `span` and `gap` (the mean spacing) are columns."""

    x: np.ndarray
    y: np.ndarray  # zero where left out
    used: np.ndarray
    low: np.ndarray
    span: np.ndarray
    gap: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, y: np.ndarray) -> "Data":
        if not isinstance(x, np.ndarray):
            raise ValueError("this model takes one variable")
        low, high, missing = least(x), -least(-x), np.isnan(y)
        steps = np.count_nonzero(np.diff(np.sort(x, axis=1), axis=1) > 0, axis=1, keepdims=True)
        y, used = (np.where(missing, 0.0, y), 1.0 - missing) if missing.any() else (y, np.ones_like(y[:1]))
        return cls(np.where(np.isnan(x), low, x), y, used, low, high - low, (high - low) / np.maximum(steps, 1))

    def sampled(self) -> "Data":
        """Some of each fit's own points."""
        order = np.argsort(self.used == 0, axis=1, kind="stable")
        chosen = np.take_along_axis(order, (self.used.sum(axis=1, keepdims=True) * _SAMPLE).astype(np.intp), axis=1)
        x, y, used = (np.take_along_axis(values, chosen, axis=1) for values in (self.x, self.y, self.used))
        return self._replace(x=x, y=y, used=used)

    def select(self, fits: Any) -> "Data":
        return Data(*(own_rows(values, fits) for values in self))

    def mean(self, values: np.ndarray) -> np.ndarray:
        return sums(values, self.used[:, None]) / self.used.sum(axis=1, keepdims=True)

    def extreme(self, sign: Any) -> np.ndarray:
        """The number of each fit's highest point, or with a `sign` of -1 its lowest."""
        values = self.y if len(self.used) == 1 and self.used.all() else np.where(self.used, self.y, -sign * np.inf)
        return values.argmax(axis=1) if sign > 0 else values.argmin(axis=1)


def own_rows(values: np.ndarray, fits: Any) -> np.ndarray:
    return values[fits] if len(values) > 1 else values


Shape = Callable[..., np.ndarray]  # of x and the grid's coordinates, broadcasting
Shapes = Callable[..., list[np.ndarray]]


def least(values: np.ndarray) -> np.ndarray:
    return np.fmin.reduce(values, axis=1, keepdims=True, initial=np.inf)


def pick(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Of (fits or 1, m) values, each fit's own, as a column."""
    return (values[0].take(index) if len(values) == 1 else values[np.arange(len(values)), index])[:, None]


def geometric(low: np.ndarray, high: np.ndarray, count: int) -> np.ndarray:
    return low * (high / low) ** np.linspace(0, 1, count)


def product(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair from two grids, (fits or 1, m) each."""
    a, b = np.broadcast_arrays(first[:, :, None], second[:, None, :])
    return a.reshape(len(a), -1), b.reshape(len(b), -1)


def sums(weights: np.ndarray, table: np.ndarray) -> np.ndarray:
    """(fits or 1, n) by (fits or 1, points, n), to (fits or 1, points)."""
    return weights @ table[0].T if len(table) == 1 else np.einsum("...n,...gn->...g", weights, table)


def search(data: Data, shape: Shape, *grid: np.ndarray, offset: bool) -> list[np.ndarray]:
    """The amplitude, the offset (zero unless wanted) and the grid's coordinates that fit best, as columns."""
    if grid[0].shape[1] > _LARGE_GRID and data.y.shape[1] > 8 * len(_SAMPLE):
        data = data.sampled()
    return search_sums(data, lambda *arguments: [shape(*arguments)], *grid, offset=offset)


def search_sums(data: Data, shapes: Shapes, *grid: np.ndarray, offset: bool = True) -> list[np.ndarray]:
    """As `search`, for one or two shapes at each grid point, each with its amplitude."""
    found, mean = np.empty(0), data.mean(data.y) * offset
    for fits, run, basis in _bases(data, shapes, grid, offset):
        best = basis.best_point(data.y[fits], mean[fits])
        best[1] += run.start
        found = found if found.size else np.empty((len(best), len(data.y), 1))
        found[:, fits] = np.where(best[0] > found[0, fits], best, found[:, fits]) if run.start else best
    return [*found[2:], *(pick(values, found[1, :, 0].astype(np.intp)) for values in grid)]


def _bases(
    data: Data, shapes: Shapes, grid: Sequence[np.ndarray], offset: bool
) -> Iterator[tuple[slice, slice, "_Basis"]]:
    """(fits, grid points, their shapes), in blocks of bounded size. What the fits share is made once."""
    count, n = data.y.shape
    size, shared = grid[0].shape[1], max(map(len, (data.x, *grid))) == 1
    points = max(min(size, _BLOCK_VALUES // max(n, 1)), 1)
    step = max(_BLOCK_VALUES // (points if shared else points * max(n, 1)), 1)
    for run in (slice(first, first + points) for first in range(0, size, points)):
        for fits in (slice(first, first + step) for first in range(0, count, step)):
            if not (shared and fits.start):
                x, *coordinates = (own_rows(values, fits) for values in (data.x, *grid))
                block = shapes(x[:, None], *(values[:, run, None] for values in coordinates))
                block = [np.where(np.isfinite(table), table, 0.0) for table in block]
                products = [block[-1] * table for table in block[:-1]] + [table * table for table in block]
            if not (shared and fits.start and len(data.used) == 1):
                basis = _Basis(block, products, own_rows(data.used, fits), offset)
            yield fits, run, basis


class _Basis:
    """One or two shapes at each place of a block, each (fits or 1, places, n), and the Cholesky factor at each."""

    def __init__(self, block: list[np.ndarray], products: list[np.ndarray], used: np.ndarray, offset: bool) -> None:
        """`products` are that of the two shapes, if there are two, and then their squares."""
        self._count, self._is_pair = used.sum(axis=1, keepdims=True), len(block) == 2
        self._levels = [sums(used, table) * (offset / self._count) for table in block]
        self._scales: list[np.ndarray] = []
        self._overlap = np.zeros((1, 1))
        for square, level in zip(products[self._is_pair :], self._levels, strict=True):
            if self._scales:
                self._overlap = (sums(used, products[0]) - self._count * self._levels[0] * level) * self._scales[0]
            squares = sums(used, square)
            spread = squares - self._count * level * level - self._overlap * self._overlap
            self._scales.append(1 / np.sqrt(np.where(spread > 1e-10 * squares, spread, np.inf)))
        # One set of shapes for all the fits is made orthonormal, which saves some passes over their sums.
        self._is_common = len(used) == len(block[0]) == 1
        self._tables = block
        if self._is_common:
            centred = [table[0].T - level for table, level in zip(block, self._levels, strict=True)]
            self._tables = [table.T[None] for table in self._orthonormal(centred)]

    def _orthonormal(self, centred: list[np.ndarray]) -> list[np.ndarray]:
        """Of the shapes, or of their sums with y, with the places last."""
        first = centred[0] * self._scales[0]
        return [first, (centred[1] - self._overlap * first) * self._scales[1]] if self._is_pair else [first]

    def best_point(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Columns of the gain, the place in the block, the amplitudes and the offset."""
        effects = [sums(y, table) for table in self._tables]
        if not self._is_common:
            total = self._count * mean
            effects = self._orthonormal([e - total * level for e, level in zip(effects, self._levels, strict=True)])
        gains = np.square(effects[0])
        if self._is_pair:
            gains += np.square(effects[1])
        best = gains.argmax(axis=1)
        amplitudes = [
            pick(effect, best) * pick(scale, best) for effect, scale in zip(effects, self._scales, strict=True)
        ]
        if self._is_pair:
            amplitudes[0] -= amplitudes[1] * pick(self._overlap, best) * pick(self._scales[0], best)
        rest = mean - sum(height * pick(level, best) for height, level in zip(amplitudes, self._levels, strict=True))
        return np.array([pick(gains, best), best[:, None], *amplitudes, rest])


def find_strongest_window(data: Data, max_fraction: float) -> tuple[np.ndarray, np.ndarray]:
    """Return columns of the center and the extent in x of the run of points whose mean differs most significantly.

    Runs of 1, 2, 4, ... points are tried, up to `max_fraction` of a curve. A weak line need not hold an extreme point.
    """
    x, deviations, used = data.x, (data.y - data.mean(data.y)) * data.used, data.used
    if (np.diff(x, axis=1) < 0).any():
        order = np.argsort(x, axis=1)
        x, deviations, used = (np.take_along_axis(values, order, axis=1) for values in (x, deviations, used))
    best, first, last = np.full(len(deviations), -1.0), *np.zeros((2, len(deviations)), np.intp)
    length, n = 1, x.shape[1]
    while length == 1 or length <= max_fraction * n:
        scores = deviations * deviations / np.maximum(used, 1)
        index = scores.argmax(axis=1)
        wins = (score := pick(scores, index)[:, 0]) > best
        best[wins], first[wins], last[wins] = score[wins], index[wins], index[wins] + length - 1
        deviations, used = (values[:, length:] + values[:, :-length] for values in (deviations, used))
        length *= 2
    spacing = (pick(x, np.minimum(last + 1, n - 1)) - pick(x, np.maximum(first - 1, 0))) / (last - first + 2)[:, None]
    return (pick(x, first) + pick(x, last)) / 2, np.maximum(spacing, 0.1 * data.gap) * (last - first + 1.5)[:, None]


def without_spikes(x: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
    """y, with the median of its neighbours for each point that is further from it than those medians range."""
    from scipy.ndimage import median_filter

    if not y.size:
        return y
    y, *variables = np.broadcast_arrays(y, *x)
    order = np.lexsort([*variables, ~np.isfinite(y)])
    count = np.maximum(np.isfinite(y).sum(axis=1, keepdims=True), 1)
    ahead = np.arange(y.shape[1] + 2)
    mirrored = np.where(ahead < count, ahead, np.maximum(2 * (count - 1) - ahead, 0))  # over the gaps, which came last
    values = np.take_along_axis(y, np.take_along_axis(order, mirrored, axis=1), axis=1)
    medians = median_filter(np.nan_to_num(values), (1, 5), mode="mirror")
    medians = np.where(ahead < count, medians, medians[:, :1])
    is_far = (np.abs(values - medians) > np.ptp(medians, axis=1, keepdims=True)) & (ahead < count)
    np.put_along_axis(mended := np.empty(y.shape), order, np.where(is_far, medians, np.nan)[:, :-2], axis=1)
    return np.where(np.isnan(mended), y, mended)


def candidates(*starts: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """Starts, each a column per parameter, in the form that `Model` wants."""
    return [
        np.array(np.broadcast_arrays(*(column[:, 0] for column in columns))) for columns in zip(*starts, strict=True)
    ]
