"""A long table as a batch: groups of like size are padded into dense chunks."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.cpu.grouping import gather_rows, sort_rows
from ..kernels.simd.targets import LANES
from ..runner import INLINE, Runner
from . import frames
from .arrays import as_float64
from .batch import NO_WEIGHTS, Batch, Chunk, Part, Source
from .checksums import Checksums
from .forms import join_parts
from .frames import factorize
from .labelled import is_labelled
from .layout import Layout, as_groups, as_objects

_SIZE_CLASSES_PER_DOUBLING = 4  # so padding adds at most a fifth


def label_columns(by: Any) -> list[Any]:
    """The columns in `by`, which is one, a list of them or a frame. A list of tuples is one column."""
    if frames.is_frame(by):
        return list(frames.as_frame(by).iter_columns())
    first: Any = by[0] if isinstance(by, list | tuple) and by else None
    return list(by) if not isinstance(first, tuple) and np.ndim(first) == 1 else [by]


class Grouping(NamedTuple):
    """Each row's group (-1 if a label is missing), the sorted groups, and the names of their labels."""

    codes: np.ndarray
    groups: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def of(cls, by: Any, n: int) -> "Grouping":
        if isinstance(by, str) or (frames.names_in(by) and len(by) != n):
            raise TypeError(f"by={by!r:.200} names columns, or has too few labels; to name columns, also pass data=")
        columns = label_columns(by)
        defaults = ["group"] if len(columns) == 1 else [f"group_{i}" for i in range(len(columns))]
        own_names = [getattr(column, "name", None) for column in columns]
        names = frames.distinct(str(own or default) for own, default in zip(own_names, defaults, strict=True))
        codes, groups = find_groups([column.values if is_labelled(column) else column for column in columns], names)
        if len(codes) != n:
            raise ValueError(f"by has {len(codes)} labels but y has {n} rows")
        return cls(codes, groups, tuple(names))


def group(whole: Batch, by: Any) -> Batch:
    """`whole`, which is one fit, as a fit for each label of `by`, which may be a `Grouping` already."""
    if whole.layout.shape or not all(isinstance(source.original, np.ndarray) for source in whole.sources()):
        raise ValueError("by= takes a long table: y must be one column on the host, not a Dask or GPU array")
    codes, groups, names = by if isinstance(by, Grouping) else Grouping.of(by, whole.n)
    layout = Layout(groups.shape)
    layout.groups, layout.group_names = groups, names
    layout.frame_kind, layout.row_index = whole.layout.frame_kind, whole.layout.row_index
    return GroupedBatch(whole, codes, layout)


def find_groups(labels: Sequence[Any], names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's group (-1 if a label is missing), and the sorted groups: records if there are several columns."""
    codes, groups = factorize(labels[0], names[0])
    fields = [groups]
    for column, name in zip(labels[1:], names[1:], strict=True):
        inner, levels = factorize(column, name)
        if len(inner) != len(codes):
            raise ValueError(f"the columns of by differ in length: {len(codes)} and {len(inner)}")
        pairs = np.ma.masked_array(codes * len(levels) + inner, (codes < 0) | (inner < 0))
        codes, found = factorize(pairs, name)
        fields = [*(field[found // len(levels)] for field in fields), levels[found % len(levels)]]
    return codes, as_groups(fields, names)


def padded_lengths(sizes: np.ndarray) -> np.ndarray:
    """A group's padded length depends on its own size alone, and so do its bits."""
    doublings = np.frexp(np.maximum(sizes - 1, 1) // _SIZE_CLASSES_PER_DOUBLING)[1]
    step = 2 ** np.maximum(doublings - 1, 0)
    return -(-sizes // step) * step


def _take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`table[rows]` as float64, for an (n,) or (n, p) table."""
    if type(table) is not np.ndarray or table.dtype != np.float64 or not table.flags.aligned:
        return as_float64(table[rows])
    columns = table[:, None] if table.ndim == 1 else table
    taken = np.empty((rows.size, columns.shape[1]))
    gather_rows.on(LANES)(columns, rows.ravel(), taken)
    return taken.reshape(*rows.shape, *table.shape[1:])


class GroupedBatch(Batch):
    """`whole` is the table as one fit, and `codes` gives each of its rows a group."""

    def __init__(self, whole: Batch, codes: np.ndarray, layout: Layout) -> None:
        self.sizes = np.bincount(codes + 1, minlength=layout.count + 1)[1:]
        super().__init__(layout, int(self.sizes.max(initial=0)), whole.x, whole.y, whole.weights, whole.is_sigma)
        self.table_rows, self._codes = whole.n, codes
        self._starts = np.cumsum(self.sizes) - self.sizes
        self._order = np.empty(self.sizes.sum(), np.intp)
        sort_rows.on(LANES)(codes, self._starts.copy(), self._order)

    @property
    def shares_rows(self) -> bool:
        return False

    def _padded_parts(self, width: float, runner: Runner, fits: np.ndarray | None) -> list[Part]:
        return self._alike(padded_lengths(self.sizes), width, fits)

    def _note(self, checksums: Checksums, part: Part, chunk: Chunk) -> None:
        """The table is summed whole, in its own order, which is quicker than by groups."""

    def _sum_the_rest(self, checksums: Checksums, runner: Runner, fits: np.ndarray | None) -> None:
        x = (*self.x, Source(self._codes, (), 1))
        table = Batch(Layout(()), self.table_rows, x, self.y, self.weights, self.is_sigma)
        checksums.common = int(table.complete_checksums(runner).values[0])

    def rows_layout(self) -> Layout:
        """For a result with a fit per row of the table."""
        columns = list(self.layout.group_columns().values())
        if (self._codes < 0).any():  # the code -1 picks the None
            columns = [np.append(as_objects(labels), np.array([None])) for labels in columns]
        layout = Layout((self.table_rows,))
        layout.groups = as_groups([labels[self._codes] for labels in columns], self.layout.group_names)
        layout.group_names, layout.frame_kind = self.layout.group_names, self.layout.frame_kind
        layout.fit_index, layout.order_column = self.layout.row_index, self.layout.order_column
        layout.group_codes = self._codes
        return layout

    def ordered_by(self, ranks: np.ndarray) -> "GroupedBatch":
        """With each group's rows in the order of their `ranks`."""
        ordered = copy.copy(self)
        ordered._order = self._order[np.lexsort((ranks[self._order], self._codes[self._order]))]
        return ordered

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row that has a next one in its group, and that next one."""
        earlier, later = self._order[:-1], self._order[1:]
        same = self._codes[earlier] == self._codes[later]
        return earlier[same], later[same]

    def reduce_rows(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Of a value for each row of the table, over each group."""
        return operation.reduceat(values[self._order], self._starts)

    def row_numbers(self, part: Part) -> tuple[np.ndarray, np.ndarray]:
        """The table's row for each place of a chunk, and which places are only padding."""
        places, sizes = np.arange(part.first_row, part.first_row + part.n), self.sizes[part.fits, None]
        return self._order.take(self._starts[part.fits, None] + np.minimum(places, sizes - 1)), places >= sizes

    def _read(self, part: Part) -> Chunk:
        rows, padding = self.row_numbers(part)

        def gather(source: Source) -> np.ndarray:
            values = _take_rows(source.raw(0)[0], rows)
            if values.ndim == 2:  # a NaN in y is enough to leave out a row of the design
                values[padding] = np.nan
            return values

        weights = NO_WEIGHTS if self.weights is None else self._as_weights(gather(self.weights))
        return Chunk(
            tuple(map(gather, self.x)), gather(self.y), weights, self.sizes[part.fits] if self.lengths is None else None
        )

    def fill_rows(self, fill: Callable[[Part, np.ndarray], Any], width: float) -> np.ndarray:
        """In the table's own order."""
        values = np.full(self.table_rows, np.nan)
        for part in self.parts(width, INLINE):
            rows, padding = self.row_numbers(part)
            fill(part, found := np.empty(rows.shape))
            values[rows[~padding]] = found[~padding]
        return join_parts(values) if self.layout.is_complex else values
