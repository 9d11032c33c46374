"""A table as a formula sees it: the values of its factors."""

import ast
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
import pandas

from .. import frames
from ..arrays import as_float64
from ..dates import Clock, Times, as_times
from ..design import codes_among, with_levels
from ..labels import require_same_rows
from .coding import Evaluated
from .evaluation import Evaluation, Memory
from .operations import NAMES
from .parsing import HOW_TO_SQUARE, Binder, Column, Factor
from .rows import Groups, Rows, as_rows, gaps_in, read_column, taken
from .steps import Step


def _coding_of_labels(data: Any, contrasts: Any = None, *, levels: Any = None, spans_intercept: bool = True) -> Any:
    return levels, {"contrasts": contrasts, "spans_intercept": spans_intercept}


def _coding_of_hashes(data: Any, levels: int, contrasts: Any = None, *, spans_intercept: bool = False) -> Any:
    return range(levels), {"contrasts": contrasts, "spans_intercept": spans_intercept}


def _wants_dates(node: ast.expr) -> bool:
    """Whether a factor keeps its dates though there is a time unit: as in C(d), d.dt.month or d > '2020'."""
    for part in ast.walk(node):
        if getattr(part, "attr", None) in ("dt", "Timestamp") or isinstance(getattr(part, "value", None), str):
            return True
    return getattr(getattr(node, "func", None), "id", None) == "C"


class Table:
    """A frame, with the caller's `visible` names. Those that have a value for each row become columns: any if
    `adoptable` is None, else only these. With `copies`, each group is the whole frame, which `groups` counts so.
    """

    def __init__(
        self, frame: Any, visible: Mapping[str, Any], groups: Groups, adoptable: Sequence[str] | None, copies: int = 1
    ) -> None:
        self._frame, self._groups, self._adoptable, self._copies = frame, groups, adoptable, copies
        self.adopted: dict[str, Any] = {}
        self.variables: dict[str, None] = {}  # the columns that were read, in order
        self.variables_of: dict[str, list[str]] = {}  # by factor
        self.crossing: list[str] = []  # the factors that read other rows than their own
        self._binder = Binder(set(map(str, frame.columns)), visible, self._adopt)
        self._read_cached, self._reads_dates = cache(self._read_column), False
        self.clock: Clock | None = None

    @property
    def context(self) -> dict[str, Any]:
        """The caller's names that were used, other than as columns."""
        return self._binder.context

    def _adopt(self, text: str, value: Any) -> bool:
        if self._adoptable is not None and text not in self._adoptable:
            return False
        is_own = frames.is_series(value)
        if is_own:
            values = frames.as_series(value)
        else:
            values = as_rows(
                np.ma.filled(value.astype(float), np.nan) if np.ma.isMaskedArray(value) else value, len(self._frame)
            )
        if values is None or len(values) != len(self._frame):
            return False
        require_same_rows(**{"data": self._frame.to_native(), text: value})
        self.adopted[text] = values if is_own or values.ndim == 2 else frames.as_series(values)
        return True

    def _series(self, name: str) -> Any:
        self.variables[name] = None
        return self.adopted[name] if name in self.adopted else frames.column_of(self._frame, name)

    def columns_as_numbers(self, factors: Iterable[Factor]) -> dict[str, Any]:
        """Those that some factor reads other than as dates."""
        nodes = [node for node in map(self.bind, factors) if not _wants_dates(node)]
        names = [column.id for node in nodes for column in ast.walk(node) if type(column) is Column]
        return {
            name: self.adopted[name] if name in self.adopted else frames.column_of(self._frame, name) for name in names
        }

    def _times(self, name: str) -> Times | None:
        return None if self.clock is None or self._reads_dates else as_times(self._series(name))

    def _read(self, name: str) -> Rows:
        return self._read_cached(name, self._reads_dates)

    def numbers(self, name: str) -> Rows:
        self._reads_dates = False
        return self._read(name)

    def measure_ranges(self, names: Iterable[str], group_count: int) -> dict[str, np.ndarray]:
        """Return the (2, groups) extremes of each variable that is a number."""
        ranges, self._reads_dates = {}, False
        for name in names:
            series = self._series(name)
            if not isinstance(series, pandas.DataFrame) and (series.dtype.is_numeric() or self._times(name)):
                values = self.numbers(name).to_numpy(float, na_value=np.nan)
                ranges[name] = self._groups.find_extremes(values)[:, :group_count]
        return ranges

    def _read_column(self, name: str, as_dates: bool) -> Rows:
        series = self._series(name)
        if self.clock is not None and (times := self._times(name)) is not None:
            times = times._replace(values=np.tile(times.values, self._copies))
            is_grouped = self.clock.is_grouped and self._groups.codes is not None
            return pandas.Series(self.clock.numbers(times, self._groups.codes if is_grouped else None))
        rows = series if isinstance(series, pandas.DataFrame) else read_column(series, name)
        return rows if self._copies == 1 else taken(rows, np.tile(np.arange(len(rows)), self._copies))

    def bind(self, factor: Factor) -> ast.expr:
        return self._binder.bind(factor)

    def evaluate(self, factor: Factor, memory: Memory, levels: Sequence[Any] | None, as_numbers: bool) -> Evaluated:
        """Labels are coded by the `levels` of an earlier table, if there are any."""
        node = self.bind(factor)
        self._reads_dates = _wants_dates(node)
        self.variables_of[factor.text] = [column.id for column in ast.walk(node) if type(column) is Column]
        for name in self.variables_of[factor.text]:  # a column that is lacking is no fault of the formula
            self._series(name)
        with np.errstate(all="ignore"):
            node, stated, options = self._without_coding(factor, node)
            if (
                type(node) is Column
                and self._times(node.id) is None
                and not isinstance(series := self._series(node.id), pandas.DataFrame)
            ):
                found = _from_series(series, node.id, levels if stated is None else stated, options, as_numbers)
                return found if self._copies == 1 else found._replace(values=np.tile(found.values, self._copies))
            rows, invalid = self._compute(factor, node, memory)
        if rows.ndim == 2:
            values = as_float64(frames.as_array(rows.set_axis(range(rows.shape[1]), axis=1), factor.text)).T
            return Evaluated(values, invalid, list(rows.columns), options=dict(rows.attrs))
        series = frames.as_series(rows)
        if options is None and frames.is_text(series):
            options = {}
        found = _from_series(series, factor.text, levels if stated is None else stated, options, as_numbers)
        return found._replace(invalid=invalid)

    def _without_coding(self, factor: Factor, node: ast.expr) -> tuple[ast.expr, Any, Any]:
        """What stands inside C(), with the levels that it states and its options. These are None without C()."""
        name = getattr(getattr(node, "func", None), "id", None)
        if name not in ("C", "hashed") or self.context.get(name, NAMES[name]) is not NAMES[name]:
            return node, None, None
        with _naming(factor):
            step = Step(node, NAMES | self.context)
            given, named = step.arguments(*step.operands)
            stated, options = (_coding_of_labels if name == "C" else _coding_of_hashes)(*given, **named)
            if not step.operands:
                raise ValueError("it does not give a value for each row")
        return step.operands[0] if name == "C" else node, None if stated is None else list(stated), options

    def _compute(self, factor: Factor, node: ast.expr, memory: Memory) -> tuple[Rows, np.ndarray | None]:
        """The values, and which of the missing ones are invalid."""
        for column in ast.walk(node):
            if type(column) is Column:
                self._read(column.id)
        scope = NAMES | self.context
        with _naming(factor):
            earlier, plain = dict(memory), Evaluation(self._read, scope, self._groups, memory)
            rows = plain.rows(node)
            self.crossing += [factor.text] * plain.crosses
            if not plain.made_invalid:
                return rows, None
            healed = Evaluation(self._read, scope, self._groups, earlier, heals=True).rows(node)
        return rows, gaps_in([rows]) & ~gaps_in([healed])


@contextmanager
def _naming(factor: Factor) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        hint = f"; {HOW_TO_SQUARE}" if "^" in factor.text else ""
        raise ValueError(f"cannot use the formula's {factor.text}: {type(error).__name__}: {error}{hint}") from error


def _from_series(series: Any, name: str, levels: Sequence[Any] | None, options: Any, as_numbers: bool) -> Evaluated:
    if levels is not None:
        return Evaluated(codes_among(series, name, levels), levels=levels, options=options or {})
    if as_numbers or (options is None and not frames.is_categorical(series, name)):
        return Evaluated(as_float64(frames.numbers_of(series, name))[None])
    codes, levels = with_levels(series, name)
    return Evaluated(codes, levels=levels, options=options or {})
