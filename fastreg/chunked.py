"""Dask: a chunked batch is fitted block by block when computed, and one tall fit by merging triangles."""

import copy
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .display import Summary, Table
from .inputs.arrays import is_chunked
from .inputs.batch import Batch, Source
from .inputs.layout import Labels, Layout
from .optional import require
from .results.base import Result, as_dataset
from .results.schema import mirror
from .runner import INLINE, Runner
from .snapshots import take_snapshot
from .status import quietly

Job = Callable[[Batch, Runner], Any]
StatefulJob = Callable[[Batch, Any, Runner], Any]

_MERGE_WIDTH = 16


def _dask() -> Any:
    require("dask.array", "dask")
    return require("dask", "dask")


def _blocks(source: Source, batch_axes: int, chunks: Sequence[Any]) -> Callable[[tuple[int, ...]], Any]:
    """A look-up of the source's block at an index. `chunks` has an entry for each leading axis that is split."""
    values = source.original[(None,) * (batch_axes + len(source.core_shape) - source.original.ndim)]
    wanted: list[Any] = [-1] * values.ndim
    for axis, lengths in enumerate(chunks[: values.ndim]):
        if values.shape[axis] == sum(lengths):  # else the blocks share it
            wanted[axis] = lengths
    if is_chunked(values):
        delayed = values.rechunk(tuple(wanted)).to_delayed()
    else:
        delayed = _dask().array.from_array(values, tuple(wanted), name=False, asarray=False).to_delayed()
    return lambda index: delayed[tuple(i % n for i, n in itertools.zip_longest(index, delayed.shape, fillvalue=0))]


class _Shell:
    """A batch without its arrays, which can travel to a worker."""

    def __init__(self, batch: Batch) -> None:
        self._cores = [len(source.core_shape) for source in batch.sources()]
        self._hollow = batch.map_sources(lambda _: Source(np.empty(()), (), 0), Layout(()))

    def filled(self, layout: Layout, arrays: Sequence[np.ndarray]) -> Batch:
        """`arrays` are in the order of `Batch.sources`."""
        sources = (Source(values, layout.shape, core) for values, core in zip(arrays, self._cores, strict=True))
        batch = self._hollow.map_sources(lambda _: next(sources), layout)
        batch.n = batch.y.core_shape[0]
        if batch.weights is not None and (batch.weights.original < 0).any():
            raise ValueError("weights and sigma must not be negative")
        return batch


class _Opaque:
    """Keeps Dask from looking inside a callable's arguments."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._call = partial(function, *arguments)

    def __call__(self, *more: Any) -> Any:
        return self._call(*more)

    def later(self, *more: Any) -> Any:
        return _dask().delayed(self, name="fastreg", pure=False, traverse=False)(*more)


def _run_block(job: Job, shell: _Shell, layout: Layout, *arrays: np.ndarray) -> Any:
    with quietly():  # a warning for each block, on a worker, would help nobody: the statuses tell
        return job(shell.filled(layout, arrays), INLINE)


def reduce_rows(batch: Batch, summarize: Job, merge: Callable[..., Any]) -> Any:
    """Compute `summarize` on each block of rows, where it lives, and `merge` the summaries in a tree."""
    axes = len(batch.layout.shape)
    rows = next(s.original.chunks[-len(s.core_shape)] for s in batch.sources() if is_chunked(s.original))
    lookups = [_blocks(source, axes, [*[(n,) for n in batch.layout.shape], rows]) for source in batch.sources()]
    task = _Opaque(_run_block, summarize, _Shell(batch), Layout(batch.layout.shape))
    level = [task.later(*(block((*[0] * axes, i)) for block in lookups)) for i in range(len(rows))]
    while len(level) > 1:
        level = [_Opaque(merge).later(*level[i : i + _MERGE_WIDTH]) for i in range(0, len(level), _MERGE_WIDTH)]
    return level[0].compute()


def run(job: Job, batch: Batch, runner: Runner, merges_rows: bool = False) -> Any:
    """`job` now, or lazily if the batch is chunked. A job that `merges_rows` takes one tall chunked fit itself."""
    if not batch.is_chunked:
        return job(batch.keep_checksums(), runner)
    if merges_rows and not batch.layout.shape:
        return job(batch, runner)
    return _Blocks(batch).conclude(partial(_without_state, job))


class _Blank(np.ndarray):
    """An array of no fits, which tells the shape, type and labels of its lazy twin."""

    axes: Labels | None  # None stands for a value per observation


class _BlankLayout(Layout):
    """That of a batch with no fits, as Dask describes an array by one with no elements."""

    extension: tuple[Any, ...] = ()
    wants_labels = True

    def label(self, values: Any, axes: Labels | None) -> Any:
        blank = values.view(_Blank)
        blank.axes = axes
        return blank

    def label_rows(self, values: Any) -> Any:
        return self.label(values, None)

    def extended(self, length: int, name: str, labels: Sequence[Any] | None = None) -> Layout:
        longer = _BlankLayout((*self.shape, length))
        longer.extension = length, name, labels
        return longer


class _Step(NamedTuple):
    """Reading an attribute of a result, and calling it if there are `arguments`."""

    name: str
    arguments: tuple[Any, ...] | None = None
    options: dict[str, Any] | None = None

    def on(self, result: Any) -> Any:
        with quietly():
            value = getattr(result, self.name)
            return value if self.arguments is None else value(*self.arguments, **self.options or {})


def _read_block(steps: Sequence[_Step], shell: _Shell, layout: Layout, result: Any, *arrays: np.ndarray) -> np.ndarray:
    result = result._rejoined(shell.filled(layout, arrays))  # it loses them when it moves between workers
    for step in steps:
        result = step.on(result)
    return np.asarray(result)


class LazyResult:
    """The result for a chunked batch. Its arrays, and those of its methods, tables and refits, are Dask arrays.

    Each block is fitted once for all the arrays that are computed together. Arguments of methods are shared
    by all fits. `compute()` gives the arrays of the ordinary result at once, as an xarray Dataset.
    """

    _fields: dict[str, Any]  # which are these:
    _blank: Result  # the same result for no fits
    _layout: Layout
    _shell: _Shell
    _chunks: list[tuple[int, ...]]
    _blocks: dict[tuple[int, ...], tuple[Any, ...]]  # by index: its delayed result, then its inputs
    _steps: tuple[_Step, ...] = ()  # from each block's result to the one that this stands for

    def __init__(self, **fields: Any) -> None:
        """It is no dataclass, since Dask would take one apart."""
        self.__dict__.update(fields, _fields=fields)

    def _replace(self, **fields: Any) -> "LazyResult":
        fields = self._fields | fields
        return mirror(LazyResult, fields["_blank"].__class__)(**fields)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a lazy result cannot be pickled or copied; its arrays and its compute() can")

    def _read(self, name: str) -> Any:
        return self._take(_Step(name))

    def _call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        arguments = tuple(take_snapshot(value) if callable(value) else value for value in arguments)
        options = {key: take_snapshot(value) if callable(value) else value for key, value in options.items()}
        return self._take(_Step(name, arguments, options))

    def __getitem__(self, name: str) -> Any:
        return self._take(_Step("__getitem__", (name,)))

    def _take(self, step: _Step) -> Any:
        if step.name in ("to_frame", "tidy", "plot"):
            raise TypeError(f"{step.name} needs every fit in memory; compute() gives them as an xarray Dataset")
        try:
            blank = step.on(self._blank)
        except (TypeError, ValueError) as error:
            error.add_note(
                "A lazy result tries a method on no fits: its arguments must be in memory and shared by all."
            )
            raise
        steps = (*self._steps, step)
        if isinstance(blank, Result):
            return self._replace(_blank=blank, _steps=steps)
        if isinstance(blank, Table):
            columns = {name: self._array(v, *steps, _Step("__getitem__", (name,))) for name, v in blank.columns.items()}
            return Table(blank.title, blank.rows, **columns).about(self._layout, blank.row_name)
        return self._array(blank, *steps) if isinstance(blank, _Blank) else blank

    def _array(self, blank: Any, *steps: _Step) -> Any:
        """The Dask array of what `steps` give for each block, which for no fits was `blank`."""
        core = blank.shape[len(self._chunks) :]
        blocks = np.empty((*map(len, self._chunks), *[1] * len(core)), object)
        for index, delayed in self._blocks.items():
            layout = _block_layout(self._chunks, index)
            task = _Opaque(_read_block, steps, self._shell, layout).later(*delayed)
            blocks[(*index, *[0] * len(core))] = _dask().array.from_delayed(task, (*layout.shape, *core), blank.dtype)
        values, axes = _dask().array.block(blocks.tolist()), blank.axes
        return self._layout.label_rows(values) if axes is None else self._layout.label(values, axes)

    def to_xarray(self) -> Any:
        """The main arrays as a lazy xarray Dataset."""
        return as_dataset(self, self._blank)

    def compute(self, **options: Any) -> Any:
        """`to_xarray()`, computed."""
        return self.to_xarray().compute(**options)

    def summary(self) -> Summary:
        return Summary(repr(self))

    def __repr__(self) -> str:
        return f"<lazy {type(self._blank).__name__}; batch {self._layout.shape} in {len(self._blocks):,} blocks>"


def _batch_chunks(batch: Batch) -> list[tuple[int, ...]]:
    """How the first input that is chunked along each batch axis splits it."""
    chunks: list[tuple[int, ...]] = [(n,) for n in batch.layout.shape]
    for source in reversed([batch.y, *batch.sources()]):
        if is_chunked(source.original):
            own = source.original.chunks[: source.original.ndim - len(source.core_shape)]
            for axis in range(-len(own), 0):
                chunks[axis] = own[axis] if len(own[axis]) > 1 else chunks[axis]
    return chunks


def _block_layout(chunks: Sequence[tuple[int, ...]], index: tuple[int, ...]) -> Layout:
    return Layout(tuple(lengths[i] for lengths, i in zip(chunks, index, strict=True)))


def _for_no_fits(source: Source, axes: int) -> np.ndarray:
    is_at_hand = source.shared and not source.is_chunked
    return source.original if is_at_hand else np.empty((*[0] * axes, *source.core_shape))


class _Visited:
    """Dask would look inside a tuple."""

    def __init__(self, state: Any = None, answer: Any = None) -> None:
        self.state, self.answer = state, answer


def _run_with_state(job: StatefulJob, shell: _Shell, layout: Layout, last: _Visited | None, *arrays: np.ndarray) -> Any:
    """On a copy, since a task may be run again."""
    state = None if last is None else copy.deepcopy(last.state)
    return _run_block(lambda batch, runner: job(batch, state, runner), shell, layout, *arrays)


def _visit(job: StatefulJob, batch: Batch, state: Any, runner: Runner) -> _Visited:
    return _Visited(*job(batch, state, runner))


class _Blocks:
    """A chunked batch, with a state for each block that stays where that block is worked on."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._shell, self._chunks = batch, _Shell(batch), _batch_chunks(batch)
        lookups = [_blocks(source, len(self._chunks), self._chunks) for source in batch.sources()]
        self._arrays = {index: [block(index) for block in lookups] for index in np.ndindex(*map(len, self._chunks))}
        self._states: dict[tuple[int, ...], Any] = dict.fromkeys(self._arrays)

    def _tasks(self, job: StatefulJob) -> list[Any]:
        return [
            _Opaque(_run_with_state, job, self._shell, _block_layout(self._chunks, index)).later(
                state, *self._arrays[index]
            )
            for index, state in self._states.items()
        ]

    def visit(self, job: StatefulJob) -> Sequence[Any]:
        """`job` returns a block's next state, and an answer. Only the answers travel."""
        visited = _dask().persist(*self._tasks(partial(_visit, job)))
        self._states = dict(zip(self._states, visited, strict=True))
        return _dask().compute(*(block.answer for block in visited))

    def conclude(self, job: StatefulJob) -> LazyResult:
        """`job` returns a block's result."""
        batch, shell, axes = self._batch, self._shell, len(self._chunks)
        blocks = {
            index: (task, *arrays) for (index, arrays), task in zip(self._arrays.items(), self._tasks(job), strict=True)
        }
        nothing = (_for_no_fits(source, axes) for source in batch.sources())
        blank = _run_with_state(job, shell, _BlankLayout((0,) * axes), None, *nothing)
        layout = batch.layout.extended(*blank._layout.extension) if blank._layout.extension else batch.layout
        return mirror(LazyResult, blank.__class__)(
            _blank=blank, _layout=layout, _shell=shell, _chunks=self._chunks, _blocks=blocks
        )


class OneBlock:
    """The same for a batch in memory."""

    def __init__(self, batch: Batch, runner: Runner, state: Any = None) -> None:
        self._batch, self._runner, self._state = batch, runner, state

    def visit(self, job: StatefulJob) -> Sequence[Any]:
        self._state, answer = job(self._batch, self._state, self._runner)
        return [answer]

    def conclude(self, job: StatefulJob) -> Any:
        return job(self._batch, self._state, self._runner)


def keep_states(batch: Batch, runner: Runner) -> _Blocks | OneBlock:
    """For a job that passes over a batch several times."""
    return _Blocks(batch) if batch.is_chunked else OneBlock(batch.keep_checksums(), runner)


def _without_state(job: Job, batch: Batch, state: None, runner: Runner) -> Any:
    return job(batch, runner)
