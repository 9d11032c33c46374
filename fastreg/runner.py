"""Runs chunks of work on threads, with Ctrl-C and a progress bar."""

import operator
import sys
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from .storage import stored_by_name

ProgressChoice = bool | Literal["auto"]

_MEMORY_LIMITS = Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")
_QUIET_SECONDS = 2.0  # before an automatic progress bar appears

_worker = threading.local()  # `cancelled` is the event of the call that a pool's thread works for


def raise_if_cancelled() -> None:
    """Stop a worker thread between two kernels if its call was interrupted. The main thread gets Ctrl-C itself."""
    if (cancelled := getattr(_worker, "cancelled", None)) and cancelled.is_set():
        raise CancelledError


def whole_number(value: Any, name: str, least: int = 0) -> int:
    """`value` as an int, or an error that names the argument."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def one_of(value: Any, name: str, choices: Any) -> None:
    """`choices` are a `Literal` or a collection."""
    choices = getattr(choices, "__args__", choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _usable_memory() -> int:
    """In bytes. psutil does not know a container's limit."""
    import psutil

    limits = [path.read_text().strip() for path in _MEMORY_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


def require_memory(doubles: float, purpose: str) -> None:
    """Refuse, before any work, a request that this machine cannot hold."""
    if doubles >= 2**24 and 8 * doubles > (usable := _usable_memory()):
        raise MemoryError(
            f"{purpose} would take {8 * doubles / 2**30:,.1f} GiB; "
            f"the limit is this machine's {usable / 2**30:,.1f} GiB"
        )


@cache
def _usable_cores() -> int:
    """Within a container's quota, and the limit that joblib or the user has set for Numba's threads."""
    from joblib import cpu_count
    from numba import config

    return int(min(cpu_count(), config.NUMBA_NUM_THREADS))


class Progress:
    """A bar that, unless it was asked for, appears only on long work and only on a terminal or in a notebook."""

    def __init__(self, choice: ProgressChoice, total: float | None, unit: str) -> None:
        self._choice, self._total, self._unit = choice, total, unit
        self._due = time.monotonic() + (_QUIET_SECONDS if choice == "auto" else 0.0)
        self._done = 0.0
        self._bar: Any = None

    def advance(self, amount: float, total: float | None = None) -> None:
        self._done += amount
        self._total = total or self._total
        if self._bar is not None:
            self._bar.total = self._total
            self._bar.update(amount)
        elif self._choice and time.monotonic() >= self._due:
            from tqdm.auto import tqdm

            in_notebook = "ipykernel" in sys.modules  # whose output is no terminal, with or without widgets
            hidden = None if self._choice == "auto" and not in_notebook else False
            self._bar = tqdm(total=self._total, initial=self._done, unit=self._unit, unit_scale=True, disable=hidden)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()


@stored_by_name
class Runner(NamedTuple):
    """How a call may use the machine."""

    threads: int | None = None  # None is every usable core
    progress: ProgressChoice = False

    @property
    def workers(self) -> int:
        return self.threads or _usable_cores()

    def map[Item, Outcome](self, work: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
        """`work` on each item, in order. Items should take tens of milliseconds, the delay of a Ctrl-C."""
        if len(items) == 1 and self.progress is not True:
            return [work(items[0])]
        workers = min(self.workers, len(items))
        if workers <= 1:
            return self._collect(map(work, items), len(items))
        # A pool per call: one that is kept hangs after a fork.
        cancelled = threading.Event()
        pool = ThreadPoolExecutor(workers, "fastreg", setattr, (_worker, "cancelled", cancelled))
        try:
            return self._collect(pool.map(work, items), len(items))
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)

    def _collect[Outcome](self, outcomes: Iterable[Outcome], count: int) -> list[Outcome]:
        collected = []
        with Progress(self.progress, count, " chunks") as progress:
            for outcome in outcomes:
                collected.append(outcome)
                progress.advance(1)
        return collected


class Team:
    """Threads that outlast many short passes over the same data. The caller's own thread is one of them."""

    def __init__(self, runner: Runner) -> None:
        self._size = runner.workers
        self._pool = ThreadPoolExecutor(self._size - 1, thread_name_prefix="fastreg") if self._size > 1 else None

    def share(self, work: Callable[[int], None], count: int) -> None:
        """`work` on each number below `count`. It returns, or raises, only once no thread is at work."""
        numbers = iter(range(count))

        def take_turns() -> None:
            for number in numbers:
                work(number)

        helpers = [self._pool.submit(take_turns) for _ in range(min(self._size, count) - 1)] if self._pool else []
        try:
            take_turns()
        finally:
            wait(helpers)
        for helper in helpers:
            helper.result()

    def __enter__(self) -> "Team":
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool:
            self._pool.shutdown()


INLINE = Runner(1)
ALONE = Team(INLINE)


def make_runner(threads: int | None, progress: ProgressChoice) -> Runner:
    if progress not in ("auto", True, False):
        raise ValueError(f"progress must be True, False or 'auto', not {progress!r}")
    return Runner(None if threads is None else whole_number(threads, "threads", 1), progress)
