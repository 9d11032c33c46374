"""The canonical batch: fits along one flat axis, handed out as dense float64 chunks."""

import copy
import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from ..runner import INLINE, Runner, require_memory
from ..storage import Fields, Stored
from .arrays import as_float64, is_chunked
from .checksums import NO_SUMS, Checksums, checksums_of
from .layout import Layout
from .resident import DeviceArray

ALL, _FIRST = slice(None), slice(0, 1)
NO_WEIGHTS = np.empty((0, 0))
CHUNK_VALUES = 2**19  # 4 MB
_WORTH_SUMMING = 2**13  # values; copying fewer is quicker

_IS_CHUNKED, _IS_SHARED = attrgetter("is_chunked"), attrgetter("shared")


def fit_numbers(fits: Any, count: int) -> np.ndarray:
    """Some of `count` fits, given as a slice or an index array, as an index array."""
    return np.arange(*fits.indices(count)) if isinstance(fits, slice) else fits


class Part(NamedTuple):
    """Some fits, and `n` rows of each."""

    fits: Any  # a slice or an index array
    count: int  # type: ignore[assignment]  # hides tuple.count
    n: int
    first_row: int = 0

    @property
    def rows(self) -> slice:
        return slice(self.first_row, self.first_row + self.n)

    def numbers(self) -> np.ndarray:
        """The fits as an index array."""
        return np.arange(self.fits.start, self.fits.start + self.count) if isinstance(self.fits, slice) else self.fits

    def singly(self) -> list["Part"]:
        return [self._replace(fits=slice(fit, fit + 1), count=1) for fit in self.numbers().tolist()]

    def stripes(self, rows: int) -> list["Part"]:
        return [self._replace(n=min(rows, self.n - first), first_row=first) for first in range(0, self.n, rows)]


class Source(Stored):
    """A user's array with `core` axes per fit, whose leading axes broadcast to the batch. Never copied whole."""

    def __init__(self, values: Any, shape: tuple[int, ...], core: int) -> None:
        leading = values.ndim - core
        self.core_shape, self.original, self._shape = values.shape[leading:], values, shape
        self.shared = not leading or math.prod(values.shape[:leading]) == 1
        self.is_chunked = type(values) is not np.ndarray and is_chunked(values)
        self.flat = None  # (fits or 1, *core), where that is a view
        if self.is_chunked:
            return
        if self.shared:
            self.flat = values.reshape((1, *self.core_shape))
        elif values.shape[: -core or None] == shape and _flattens(values, len(shape)):
            self.flat = values.reshape((math.prod(shape), *self.core_shape))

    def raw(self, fits: Any, rows: slice = ALL) -> np.ndarray:
        """(fits or 1, *core) in the user's dtype."""
        if self.flat is not None:
            if self.shared and rows is ALL:
                return self.flat
            fits = ALL if self.shared else fits
            return self.flat[fits, rows] if self.core_shape else self.flat[fits]
        numbers = fit_numbers(fits, math.prod(self._shape))
        values = self.original[(None,) * (len(self._shape) + len(self.core_shape) - self.original.ndim)]
        index = [at % length for at, length in zip(np.unravel_index(numbers, self._shape), values.shape, strict=False)]
        return values[(*index, rows) if self.core_shape else tuple(index)]

    def take(self, fits: Any, rows: slice = ALL) -> np.ndarray:
        return as_float64(self.raw(fits, rows))

    def _stored(self) -> Fields:
        return {"values": self.original, "shape": self._shape, "core": len(self.core_shape)}

    @classmethod
    def _restored(cls, fields: Fields) -> "Source":
        return cls(**fields)


def _flattens(values: np.ndarray, axes: int) -> bool:
    """Whether the first `axes` can be made one without a copy."""
    long = [axis for axis in range(axes) if values.shape[axis] > 1]
    return all(values.strides[outer] == values.shape[inner] * values.strides[inner] for outer, inner in pairwise(long))


Points = tuple[np.ndarray, ...]  # the design (fits, n, p), or each variable (fits, n)


class Chunk(NamedTuple):
    """Float64 arrays with a first axis of fits, of length one where they are shared."""

    x: Points
    y: np.ndarray
    weights: np.ndarray  # empty if there are none
    lengths: np.ndarray | None = None  # of each fit's rows, where NaN pads them to a common length

    def effective_weights(self) -> np.ndarray:
        """(fits, n), and zero where a point is left out."""
        lacking = np.isnan(self.y)
        for x in self.x:
            gaps: Any = np.isnan(x)
            if gaps.ndim == 3:  # reducing a short axis is slow, and seldom needed
                gaps = gaps.any(axis=2) if np.count_nonzero(gaps) else np.zeros(x.shape[:2], bool)
            lacking = lacking | gaps
        return (
            np.where((self.weights > 0) & ~lacking, self.weights, 0.0)
            if self.weights.size
            else (~lacking).astype(float)
        )

    def select(self, which: Any) -> "Chunk":
        def pick(values: np.ndarray) -> np.ndarray:
            return values[which] if len(values) > 1 else values

        lengths = None if self.lengths is None else self.lengths[which]
        return Chunk(tuple(map(pick, self.x)), pick(self.y), pick(self.weights), lengths)


Transform = Any  # called with a part and its chunk, it gives the chunk to use


class Batch(Stored):
    """Fits of `n` rows each. `extras` are any further values per fit, such as starts."""

    transforms: tuple[Transform, ...] = ()
    arguments: Mapping[str, Any] = {}  # of the call, less its data; see `receipts`
    clock: Any = None  # the `Clock` that made numbers of its dates
    dates: tuple[np.ndarray, ...] = ()  # those among x that have one for each row
    variable: tuple[str, np.ndarray] | None = None  # of a formula that has only one: its name and its rows
    checksums: Checksums | None = None  # once `keep_checksums` has asked for them
    lengths: np.ndarray | None = None  # if each fit is read up to a length of its own, and never padded
    _copies: dict[Source, np.ndarray] | None = None  # of a tiny batch's data, which are summed only if it comes to that

    def __init__(
        self, layout: Layout, n: int, x: tuple[Source, ...], y: Source, weights: Source | None, is_sigma: bool = False
    ) -> None:
        self.layout, self.n, self.x, self.y, self.weights, self.is_sigma = layout, n, x, y, weights, is_sigma
        self.count = layout.count
        self.extras: dict[Any, Source] = {}

    def sources(self) -> list[Source]:
        return [*self.x, self.y, *(() if self.weights is None else (self.weights,)), *self.extras.values()]

    def add_extra(self, key: Any, values: np.ndarray) -> None:
        """From a value for each fit, along one axis."""
        self.extras[key] = Source(values.reshape(self.layout.shape), self.layout.shape, 0)

    def map_sources(self, change: Callable[[Source], Source], layout: Layout) -> "Batch":
        changed = copy.copy(self)
        changed.layout, changed.count, changed.checksums, changed._copies = layout, layout.count, None, None
        changed.x, changed.y = tuple(map(change, self.x)), change(self.y)
        changed.weights = None if self.weights is None else change(self.weights)
        changed.extras = {key: change(source) for key, source in self.extras.items()}
        return changed

    @property
    def is_chunked(self) -> bool:
        return any(map(_IS_CHUNKED, self.sources()))

    @property
    def nbytes(self) -> int:
        return sum(source.original.nbytes for source in self.sources())

    @property
    def shares_rows(self) -> bool:
        """Whether every fit has the same x and weights."""
        return all(map(_IS_SHARED, self.x)) and (self.weights is None or self.weights.shared)

    def sizes_match(self, other: Any) -> bool:
        """Whether a part of this batch is a part of the other too."""
        return np.array_equal(getattr(self, "sizes", self.n), getattr(other, "sizes", other.n))

    def parts(self, width: float, runner: Runner, fits: np.ndarray | None = None) -> list[Part]:
        """Split the batch, or some `fits`, into chunks, given the values that each row will take."""
        return (
            self._padded_parts(width, runner, fits) if self.lengths is None else self._alike(self.lengths, width, fits)
        )

    def _alike(self, lengths: np.ndarray, width: float, fits: np.ndarray | None) -> list[Part]:
        fits, parts = np.arange(self.count) if fits is None else fits, []
        for length in np.unique(lengths[fits]).tolist():
            alike = fits[lengths[fits] == length]
            runs = split(len(alike), CHUNK_VALUES / (max(length, 8) * width), INLINE)
            parts += [Part(alike[run], run.stop - run.start, length) for run in runs]
        return parts

    def unpadded(self) -> "Batch":
        """For a model that mixes its points. Each fit then ends with its last x, as it would alone."""

        def length(part: Part, chunk: Chunk) -> np.ndarray:
            has_x = ~np.isnan(sum(chunk.x)) | ~np.isnan(chunk.y)
            return np.max(has_x * np.arange(1, part.n + 1), axis=1, initial=0)

        changed = copy.copy(self)
        changed.complete_checksums()
        changed.lengths = self.per_fit(length, 4).astype(np.intp)
        return changed

    def _padded_parts(self, width: float, runner: Runner, fits: np.ndarray | None) -> list[Part]:
        if self.count == 1 and fits is None:
            return [Part(_FIRST, 1, self.n)]
        count = self.count if fits is None else len(fits)
        runs = split(count, CHUNK_VALUES / (max(self.n, 8) * width), runner)
        return [Part(run if fits is None else fits[run], run.stop - run.start, self.n) for run in runs]

    def transformed(self, transform: Transform) -> "Batch":
        """The same batch, with `transform` applied to each chunk as it is read."""
        changed = copy.copy(self)
        changed.transforms = (*self.transforms, transform)
        return changed

    def read(self, part: Part) -> Chunk:
        chunk = self._read(part)
        if self.checksums is not None and self.checksums.common is None:
            self._note(self.checksums, part, chunk)
        for transform in self.transforms:
            chunk = transform(part, chunk)
        return chunk

    def shared_rows(self) -> Chunk:
        """The x and the weights that all the fits share, with zeros for y."""
        unchecked = copy.copy(self)
        unchecked.checksums = None
        return unchecked.read(Part(_FIRST, 1, self.n))._replace(y=np.zeros((1, self.n)))

    def _read(self, part: Part) -> Chunk:
        fits, rows = part.fits, ALL if part.n == self.n else part.rows
        weights = NO_WEIGHTS if self.weights is None else self._as_weights(self.weights.take(fits, rows))
        return Chunk(tuple([x.take(fits, rows) for x in self.x]), self.y.take(fits, rows), weights)

    def _as_weights(self, values: np.ndarray) -> np.ndarray:
        if not self.is_sigma:
            return values
        with np.errstate(divide="ignore", over="ignore"):
            return 1 / np.square(values)

    def _data(self) -> list[Source | None]:
        return [self.y, self.weights, *self.x]

    def _is_common(self, source: Source | None) -> bool:
        return source is not None and source.shared and self.count != 1

    def _note(self, checksums: Checksums, part: Part, chunk: Chunk) -> None:
        read = zip(self._data(), (chunk.y, chunk.weights, *chunk.x), strict=True)
        own = [None if self._is_common(source) else values for source, values in read]
        checksums.note(part.fits, part.count, None if part.n == self.n else part.rows, own)

    def keep_checksums(self) -> "Batch":
        """From now on, take checksums of what is read."""
        self.checksums = self._copies = None
        if self.count + sum([source.original.size for source in self._data() if source]) < _WORTH_SUMMING:
            self._copies = {source: source.original.copy() for source in self._data() if source}
        else:
            require_memory(2 * self.count, f"the results of {self.count:,} fits")
            self.checksums = Checksums(self.count)
        return self

    def leave_checksums_to_reader(self, part: Part) -> np.ndarray:
        """Where a kernel is to add the checksums of y, all else being shared. Empty if there is no call for that."""
        if self.checksums is None or self.checksums.common is not None or self.transforms:
            return NO_SUMS
        return self.checksums.claim(part.fits)

    def seal(self) -> None:
        """Make sure that the checksums will be those of the data as they are now."""
        if self._copies is None and not self.is_chunked:
            self.complete_checksums()

    def complete_checksums(self, runner: Runner = INLINE, fits: np.ndarray | None = None) -> Checksums:
        """Read whatever has not been summed yet, of all the fits or some."""
        if (copies := self._copies) is not None:
            as_they_were = self.map_sources(
                lambda s: Source(copies.get(s, s.original), s._shape, len(s.core_shape)), self.layout
            )
            self.checksums, self._copies = as_they_were.complete_checksums(), None
        if self.checksums is None:
            self.checksums = Checksums(self.count)
        if self.checksums.common is None:
            self._sum_the_rest(self.checksums, runner, fits)
        return self.checksums

    def _sum_the_rest(self, checksums: Checksums, runner: Runner, fits: np.ndarray | None) -> None:
        checksums.catch_up(self.n)
        summed, on_host = np.count_nonzero(checksums.is_summed), self._off_device(checksums)
        width = 2 + sum([math.prod(x.core_shape[1:]) for x in on_host.x])
        if summed < self.count and (on_host is self or on_host._has_own_values()):
            parts = on_host._padded_parts(width, runner, np.flatnonzero(~checksums.is_summed) if summed else fits)
            stripes = [stripe for part in parts for stripe in _short_enough(part, width)]
            runner._replace(progress=False).map(
                lambda part: on_host._note(checksums, part, on_host._read(part)), stripes
            )
            checksums.catch_up(on_host.n)
        common = np.zeros(1, np.uint64)
        for stripe in _short_enough(Part(ALL, 1, self.n), width) if self.count != 1 else ():
            shared = [s.take(ALL, stripe.rows) if s and on_host._is_common(s) else None for s in on_host._data()]
            common += checksums_of(shared, 1, stripe.first_row)
        checksums.common = int(common[0])

    def _has_own_values(self) -> bool:
        return any(source.original.size and not self._is_common(source) for source in self._data() if source)

    def _off_device(self, checksums: Checksums) -> "Batch":
        """The batch without the inputs that the GPU holds, which it sums itself."""
        resident = [s for s in self._data() if s and type(s.flat) is DeviceArray]
        if not resident:
            return self
        checksums.on_device = [source.raw(ALL).checksums() for source in resident]  # type: ignore[attr-defined]
        nothing = Source(np.empty((self.count, 0)), (self.count,), 1)
        return self.map_sources(lambda source: nothing if source in resident else source, self.layout)

    def is_unchanged(self, fits: np.ndarray | None = None) -> bool:
        """Whether the data, of all the fits or some, still have the checksums that were taken."""
        if self._copies is not None and all([_same_bits(own.original, kept) for own, kept in self._copies.items()]):
            return True
        now = self.map_sources(lambda source: source, self.layout).complete_checksums(fits=fits)
        return self.complete_checksums().agrees_with(now, ALL if fits is None else fits)

    def on_host(self) -> "Batch":
        """With copies of the inputs that are on a GPU, and the checksums that they have here."""
        if not self.complete_checksums().on_device:
            return self
        moved = self.map_sources(lambda s: Source(np.asarray(s.original), s._shape, len(s.core_shape)), self.layout)
        moved.complete_checksums().common += not self.is_unchanged()  # type: ignore[operator]
        return moved

    def per_fit(self, compute: Callable[[Part, Chunk], np.ndarray], width: float, *core: int) -> np.ndarray:
        """Collect (fits, *core) values, computed a chunk at a time."""
        require_memory(self.count * math.prod(core), "the result")
        values = np.full((self.count, *core), np.nan)
        with np.errstate(all="ignore"):
            for part in self.parts(width, INLINE):
                values[part.fits] = compute(part, self.read(part))
        return values

    def per_row(self, compute: Callable[[Part, Chunk], np.ndarray], width: float) -> Any:
        """Collect a value for each observation, arranged as y was."""
        with np.errstate(all="ignore"):
            return self.fill_rows(lambda part, out: np.copyto(out, compute(part, self.read(part))), width)

    def fill_rows(self, fill: Callable[[Part, np.ndarray], Any], width: float) -> Any:
        """The same, where `fill` reads a part itself and writes its (fits, n) values."""
        require_memory(self.count * self.n, "the result")
        values = np.empty((self.count, self.n)) if self.lengths is None else np.full((self.count, self.n), np.nan)
        for part in self.parts(width, INLINE):
            fill(part, found := values[part.fits, : part.n])
            if self.lengths is not None:
                values[part.fits, : part.n] = found
        return self.layout.wrap_rows(values)


def _same_bits(first: Any, second: Any) -> bool:
    return type(first) is np.ndarray and first.tobytes() == second.tobytes()


def _short_enough(part: Part, width: int) -> list[Part]:
    return part.stripes(CHUNK_VALUES // width + 1) if part.count == 1 and part.n else [part]


def split(count: int, most: float, runner: Runner) -> list[slice]:
    """Even runs of at most about `most` fits, in whole vectors where they are long, as many for each thread."""
    if count <= max(most / 16, 1):
        return [slice(0, count)] if count else []
    pieces = math.ceil(count / max(most, 1))
    if runner.threads != 1:
        pieces = min(-(-pieces // runner.workers) * runner.workers, math.ceil(16 * count / max(most, 1)))
    size = math.ceil(count / pieces)
    size += -size % 16 if size > 4 and most >= 8 else 0
    return [slice(first, min(first + size, count)) for first in range(0, count, size)]
