"""Evaluates a factor on all the rows of a table, each group as if it were alone.

Whatever works row by row is done on whole columns. The rest is done within each group, and either gives a summary,
such as a mean, which is remembered for new data; or is a *crossing*, such as a lag, which new data cannot repeat.
"""

import ast
import contextlib
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas

from .limits import require_small_basis
from .operations import ALONG_ROWS, NAMES, SUMMARIES, Kind
from .parsing import Column
from .rows import (
    Groups,
    Rows,
    agree,
    as_rows,
    gaps_in,
    in_own_order,
    is_reordered,
    is_rows,
    scattered,
    taken,
    with_gaps,
)
from .steps import Step

Memory = dict[str, Any]  # by the text of a step: its summary, or the state of its transform, for each group


class ByGroup(NamedTuple):
    """Something for each group that is not a value for each row: a mean, some quantiles, a rolling window."""

    items: Sequence[Any]
    is_reordered: bool = False  # the items are rows after all, which further steps must see in the order they came in


def _is_summary(item: Any) -> bool:
    return pandas.api.types.is_scalar(item) or isinstance(item, np.ndarray | pandas.Series | list | tuple)


class Evaluation:
    """`memory` is used where it has an entry, and gains the others.

    With `heals`, invalid values become ones. The gaps that this closes are those that came from invalid values.
    """

    def __init__(
        self, read: Callable[[str], Rows], scope: Mapping[str, Any], groups: Groups, memory: Memory, heals: bool = False
    ) -> None:
        self._read, self._scope, self._groups, self._heals = read, scope, groups, heals
        self.memory, self.crosses, self.made_invalid = memory, False, False

    def rows(self, node: ast.expr) -> Rows:
        value = self._value(node)
        if is_rows(value):
            return value
        if (spread := self._spread(value)) is not None:
            return spread
        pieces = list(map(in_own_order, value.items, self._groups.sizes.tolist(), strict=True))
        if any(piece is None and item is not None for piece, item in zip(pieces, value.items, strict=True)):
            raise ValueError("it does not give a value for each row")
        self.crosses = True
        return self._groups.join(pieces)

    def _spread(self, value: ByGroup) -> Rows | None:
        """A number for each group, as one for each row."""
        if not isinstance(value.items, np.ndarray) and not all(map(pandas.api.types.is_scalar, value.items)):
            return None
        return taken(pandas.Series(value.items), self._groups.codes)

    def _value(self, node: ast.expr) -> Any:
        if type(node) is Column:
            column = self._read(node.id)
            return column.rename(node.id) if column.ndim == 1 else column
        step = Step(node, self._scope)
        if isinstance(self.memory.get(step.text), dict) and "summaries" in self.memory[step.text]:
            return ByGroup(self.memory[step.text]["summaries"])
        crossed_before, values = self.crosses, [self._value(operand) for operand in step.operands]
        result = self._apply_to_numbers(step, values)
        is_summary = isinstance(result, ByGroup) and not result.is_reordered and all(map(_is_summary, result.items))
        if is_summary and step.operands:
            self.memory[step.text], self.crosses = {"summaries": result.items}, crossed_before
        return result

    def _apply_to_numbers(self, step: Step, values: list[Any]) -> Any:
        """In arithmetic, a column of truth values is ones and zeros. Logic, which refuses those, gets it as it is."""
        pairs = zip(step.operands, values, strict=True)
        counted = [_counted(value) if type(operand) is Column else value for operand, value in pairs]
        if any(map(operator.is_not, counted, values, strict=True)) and step.is_arithmetic():
            with contextlib.suppress(TypeError):
                return self._apply(step, counted)
        return self._apply(step, values)

    def _apply(self, step: Step, values: list[Any]) -> Any:
        if any(map(_is_reordered, values)):
            return self._unknown(step, values, Kind.UNKNOWN)
        columns = sum(map(is_rows, values))
        if not values:
            return ByGroup([step()] * self._groups.count)
        if columns == len(values) == 1 and (special := self._transform(step, values[0])) is not None:
            return special
        if getattr(step.function, "__is_stateful_transform__", False) and is_rows(values[0]):
            return self._with_state(step, values)
        kind = step.kind(columns) if columns else Kind.UNKNOWN
        if step.function is pandas.cut and _cuts_evenly(step, values):
            kind = Kind.UNKNOWN
        if kind is not Kind.UNKNOWN and (operands := self._for_whole_columns(values)) is not None:
            return self._row_by_row(step, kind, operands)
        return self._unknown(step, values, kind)

    def _for_whole_columns(self, values: list[Any]) -> list[Any] | None:
        if self._groups.count == 1:
            return [value.items[0] if isinstance(value, ByGroup) else value for value in values]
        spread = [self._spread(value) if isinstance(value, ByGroup) else value for value in values]
        return None if any(value is None for value in spread) else spread

    def _row_by_row(self, step: Step, kind: Kind, operands: list[Any]) -> Rows:
        n = self._groups.n
        is_column = [is_rows(value) and len(value) == n for value in operands]
        columns = [value for value, per_row in zip(operands, is_column, strict=True) if per_row]
        if kind is Kind.CHOICE:
            columns = [value for value in columns if value.ndim == 1 and value.dtype == "boolean"]
            operands = [v.fillna(False).astype(bool) if any(v is c for c in columns) else v for v in operands]
        gaps = gaps_in(columns) if columns and kind is not Kind.SEES_GAPS else np.zeros(n, bool)
        if (
            gaps.any()
            and (kind is Kind.LOOKUP or not all(_is_float(column) for column in columns))
            and kind is not Kind.CHOICE
        ):
            present = np.flatnonzero(~gaps)
            some = [taken(v, present) if per_row else v for v, per_row in zip(operands, is_column, strict=True)]
            result = scattered(_require_rows(step(*some), len(present)), present, n)
        else:
            result = with_gaps(_require_rows(step(*operands), n), gaps)
        return self._judged(result, gaps) if kind is Kind.ARITHMETIC else result

    def _judged(self, result: Rows, gaps: np.ndarray) -> Rows:
        """Take note of the NaN that are not among the operands' `gaps`."""
        invalid = gaps_in([result]) & ~gaps
        if not invalid.any():
            return result
        self.made_invalid = True
        if not self._heals or (result.ndim == 1 and not _is_float(result)):
            return result
        return result.mask(invalid if result.ndim == 1 else np.broadcast_to(invalid[:, None], result.shape), 1.0)

    def _transform(self, step: Step, column: Rows) -> Any:
        """Those of one column that are done for all groups at once; None for the others."""
        name = next((name for name in _OWN_TRANSFORMS if step.function is NAMES[name]), step.method)
        if not step.is_call or name not in (*_OWN_TRANSFORMS, *ALONG_ROWS, *SUMMARIES):
            return None
        given, named = step.arguments(column)
        if name in ("I", "C"):
            return column if name == "I" else column.astype("category")
        if column.ndim != 1:
            return None
        if name in _SCALINGS:
            return self._scaled(step.text, column, *_SCALINGS[name](*given, **named))
        if name == "lag":
            name, given, named = "shift", (*given[1:], *named.values()), {}
        is_grouped = self._groups.count > 1
        column = column.astype("boolean") if column.dtype == bool and name == "shift" else column
        result = getattr(column.groupby(self._groups.codes) if is_grouped else column, name)(*given, **named)
        if name in SUMMARIES:
            return ByGroup(result.reindex(range(self._groups.count)).to_numpy() if is_grouped else [result])
        self.crosses = True
        return _require_rows(result, self._groups.n)

    def _scaled(self, text: str, column: Rows, center: Any, scale: Any, ddof: float) -> Rows:
        """As formulaic's `scale`. The last three are True to estimate, False to skip, or numbers."""
        values, groups = column.to_numpy(float, na_value=np.nan), self._groups
        state = dict(self.memory.get(text, {}))
        if center is True and "center" not in state:
            state["center"] = groups.means(values)
        values = values - (state["center"][groups.codes] if center is True else center)
        if scale is True and "scale" not in state:
            state["scale"] = np.sqrt(groups.means(values * values, ddof))
        values = values / (state["scale"][groups.codes] if scale is True else scale or 1)
        if state:
            self.memory[text] = state
        return self._judged(pandas.Series(values, copy=False), gaps_in([column]))

    def _with_state(self, step: Step, values: list[Any]) -> Rows:
        """One of formulaic's transforms that remember the data, such as `poly` and `bs`."""
        states = self.memory.get(step.text, {}).get("states") or [{} for _ in range(self._groups.count)]

        spans_groups = step.text in self.memory and self._groups.count > 1

        def transform(state: dict[str, Any], *operands: Any) -> Rows:
            is_present = ~gaps_in(operands[:1])
            if (
                (spans_groups or self._groups.is_probing)
                and "lower_bound" in state
                and "extrapolation" not in step.text
            ):  # of this group's spline
                is_present &= operands[0].between(state["lower_bound"], state["upper_bound"]).to_numpy()
            present = np.flatnonzero(is_present)
            given, named = step.arguments(taken(operands[0], present), *operands[1:])
            require_small_basis(step.function, given, named)
            found = _require_rows(step.function(*given, **named, _state=state), len(present))
            return scattered(found, present, len(operands[0]))

        pieces = self._in_each_group(transform, [ByGroup(states), *values])
        if any(states):
            self.memory[step.text] = {"states": states}
        result = self._judged(self._groups.join(pieces), gaps_in(values[:1]))
        result.attrs = next(piece.attrs for piece in pieces if piece is not None)
        return result

    def _in_each_group(self, function: Callable[..., Any], values: list[Any]) -> list[Any]:
        """None for a group on which it fails, since no group may affect another. If all fail, it raises."""
        outcomes, errors = [], []
        pieces = [self._groups.split(value) if is_rows(value) else value.items for value in values]
        for operands in zip(*pieces, strict=False):
            try:
                outcomes.append(function(*operands))
            except Exception as error:
                outcomes.append(None)
                errors.append(error)
        if len(errors) == len(outcomes):
            raise errors[0]
        return outcomes

    def _unknown(self, step: Step, values: list[Any], kind: Kind) -> Any:
        groups, is_column, flags = self._groups, list(map(is_rows, values)), list[str]()
        with np.errstate(invalid="call", call=lambda kind, _: flags.append(kind)):
            outcomes = self._in_each_group(lambda *operands: _despite_gaps(step, operands, is_column), values)
        if any(map(is_reordered, outcomes, groups.sizes.tolist(), strict=True)):
            self.crosses = True
            return ByGroup(outcomes, is_reordered=True)
        pieces = [as_rows(outcome, size) for outcome, size in zip(outcomes, groups.sizes.tolist(), strict=True)]
        if any(piece is None and outcome is not None for piece, outcome in zip(pieces, outcomes, strict=True)) or (
            not any(is_column)
            and all(_is_summary(item) and not value.is_reordered for value in values for item in value.items)
        ):
            return ByGroup(outcomes)
        result = groups.join(pieces)
        gaps = gaps_in([value for value in values if is_rows(value)] or [result])
        if kind is Kind.UNKNOWN and not (all(is_column) and _seems_row_wise(step, values, result)):
            self.crosses = True
        if result.ndim == 1 and result.dtype == bool:  # a comparison makes a gap false
            return with_gaps(result, gaps)
        failed = np.array([outcome is None for outcome in outcomes])[groups.codes]
        return self._judged(result, gaps if flags else gaps | ~failed)


def _counted(value: Rows) -> Rows:
    return value.astype(float) if value.ndim == 1 and value.dtype in (bool, "boolean") else value


def _is_reordered(value: Any) -> bool:
    return isinstance(value, ByGroup) and value.is_reordered


def _is_float(rows: Rows) -> bool:
    return rows.ndim == 1 and isinstance(rows.dtype, np.dtype) and rows.dtype.kind == "f"


def _require_rows(value: Any, n: int) -> Rows:
    if (rows := as_rows(value, n)) is None:
        raise ValueError("it does not give a value for each row")
    return rows


def _cuts_evenly(step: Step, values: list[Any]) -> bool:
    """Whether `pd.cut` was given a number of bins, whose edges then depend on the range of the rows."""
    given, named = step.arguments(*(value.items[0] if isinstance(value, ByGroup) else value for value in values))
    return np.ndim(given[1] if len(given) > 1 else named["bins"]) == 0


def _despite_gaps(step: Step, operands: Sequence[Any], is_column: Sequence[bool]) -> Any:
    """A function that one gap spoils wholly, as it does np.median, gets the other rows."""
    columns = [value for value, per_row in zip(operands, is_column, strict=True) if per_row]
    if not columns or not (gaps := gaps_in(columns)).any():
        return step(*operands)
    try:
        result = step(*operands)
        if not np.all(pandas.isna(result)):
            return result
    except TypeError, ValueError:
        pass
    present = np.flatnonzero(~gaps)
    result = step(*(taken(v, present) if per_row else v for v, per_row in zip(operands, is_column, strict=True)))
    rows = in_own_order(result, len(present))
    return result if rows is None else scattered(rows, present, len(gaps))


def _seems_row_wise(step: Step, columns: list[Rows], result: Rows) -> bool:
    """Whether some rows get the same values alone, the extremes and a gap among them, and a sample in reverse."""
    n, gaps = len(result), gaps_in(columns)
    singles = {0, n // 2, n - 1, int(np.argmax(gaps))} if n else set()
    for column in filter(_is_float, columns):
        singles |= {int(column.argmin()), int(column.argmax())} if column.notna().any() else set()
    for which in [*(np.array([row]) for row in singles), np.arange(n)[:: -1 - n // 100]]:
        try:
            alone = as_rows(_despite_gaps(step, [taken(c, which) for c in columns], [True] * len(columns)), len(which))
        except Exception:
            alone = None
        is_lone_gap = alone is None and gaps[which].all()
        if not is_lone_gap and (alone is None or not agree(alone, taken(result, which))):
            return False
    return _ignores_strangers(step, columns, result)


def _ignores_strangers(step: Step, columns: list[Rows], result: Rows) -> bool:
    """Whether rows keep their values beside far larger and smaller ones. Rows that are all alike hide a summary."""
    own = np.flatnonzero(~gaps_in(columns))[:1]
    joined = [taken(column, own.repeat(3)) for column in columns]
    for column in filter(_is_float, joined if len(own) else ()):
        column += (1 + column.abs()) * [0, 7, -3]
    try:
        found = in_own_order(step(*joined), 3 * len(own))
    except Exception:  # the strangers may be outside its domain
        return True
    return found is None or agree(taken(found, slice(1)), taken(result, own))


# The centre, the scale and the degrees of freedom that each of formulaic's scalings is asked for
_SCALINGS: dict[str, Callable[..., tuple[Any, Any, float]]] = {
    "center": lambda data: (True, False, 1),
    "scale": lambda data, center=True, scale=True, ddof=1: (center, scale, ddof),
    "standardize": lambda x, center=True, rescale=True, ddof=0: (center, rescale, ddof),
}
_OWN_TRANSFORMS = ("I", "C", "lag", *_SCALINGS)
