"""A formula applied to a table."""

import re
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ...status import outside_frames
from ..dates import Clock, times_in
from ..design import Design
from . import coding
from .coding import Evaluated
from .design import OF_ALL_ROWS, FormulaDesign, make_chunk_error
from .evaluation import Memory
from .parsing import Terms, explaining, factors_of, parse
from .rows import Groups
from .table import Table

_TWO_SIDED = re.compile(r"\b(bfill|interpolate|gradient|convolve|\w+_filter\w*|filtfilt)\(|center=True")
_TRAILING_WINDOW = re.compile(r"\b(rolling|expanding|ewm)\(")


def _depends_on_later_rows(text: str, memory: Memory, is_crossing: bool) -> bool:
    """A lead such as `shift(-1)` does too, but is asked for. A spline with stated knots and bounds does not."""
    if is_crossing and _TWO_SIDED.search(text):
        return True
    if is_crossing and OF_ALL_ROWS.search(text):
        return not _TRAILING_WINDOW.search(text)
    return any(not all(f"{name}=" in key for name in ("lower_bound", "upper_bound")) or "df=" in key for key in memory)


class Formula:
    """The two sides of a formula, and the names that its caller could see. A dot leaves out `other_roles`."""

    def __init__(self, text: str, columns: Sequence[Any], intercept: bool, other_roles: Collection[str]) -> None:
        dot = [name for name in map(str, columns) if name not in other_roles]
        self.text, (self._left, self._right) = text, parse(text, intercept, dot)
        caller = outside_frames()[0]
        self._visible: Mapping[str, Any] = ChainMap(caller.f_locals, caller.f_globals)
        self._adoptable: Sequence[str] | None = None
        self._summarizing: list[str] = []
        self.only_variable: tuple[str, np.ndarray] | None = None  # once it has been read, if it is a number

    def columns_as_numbers(self, frame: Any) -> list[str]:
        return list(Table(frame, self._visible, Groups(0), ()).columns_as_numbers(factors_of(self._right + self._left)))

    def like(self, design: Design | None) -> "Formula":
        """With the functions and constants of an earlier design, which the caller may no longer see."""
        if isinstance(design, FormulaDesign) and design.formula == self.text:
            self._visible, self._adoptable = ChainMap(design.context, self._visible), design._adopted  # type: ignore[arg-type]
        return self

    def for_partitions(self, frame: Any) -> "Formula":
        """Ready to travel to where the partitions of a frame like this one are."""
        table = Table(frame, self._visible, Groups(0), ())
        for factor in factors_of(self._left + self._right):
            table.bind(factor)
        self._visible, self._adoptable = table.context, ()
        return self

    def _evaluate(
        self, table: Table, side: Terms, memory: Memory, levels: Mapping[str, Any], fitted_to_data: list[str]
    ) -> dict[str, Evaluated]:
        factors = {}
        for factor in factors_of(side):
            own: Memory = {}
            with explaining(self.text):
                factors[factor.text] = table.evaluate(factor, own, levels.get(factor.text), side is self._left)
            fitted_to_data += [factor.text] * bool(own or factor.text in table.crossing)
            self._summarizing += [factor.text] * _depends_on_later_rows(factor.text, own, factor.text in table.crossing)
            memory |= own
        return factors

    def rows_with_every_level(self, frame: Any, clock: Clock | None) -> np.ndarray:
        """The first row of each level of each factor, in a partition."""
        table, fitted_to_data = Table(frame, self._visible, Groups(len(frame)), ()), list[str]()
        table.clock = clock
        factors = self._evaluate(table, self._right, {}, {}, fitted_to_data).values()
        if fitted_to_data:
            raise make_chunk_error(fitted_to_data[0])
        firsts = [np.unique(factor.values, return_index=True)[1] for factor in factors if factor.levels is not None]
        return np.unique(np.concatenate([np.zeros(0, np.intp), *firsts]))

    def read(
        self,
        frame: Any,
        codes: np.ndarray | None = None,
        count: int = 1,
        known: Design | None = None,
        time_unit: Any = None,
    ) -> tuple[np.ndarray, dict[str, np.ndarray], FormulaDesign]:
        """X without the intercept's column, the responses by name, and the design.

        `codes` gives each row one of `count` groups. The frame is a further chunk of a `known` design, if one is given.
        """
        design = known if isinstance(known, FormulaDesign) and known.formula == self.text else None
        n, memory, fitted_to_data = len(frame), Memory(), list[str]()
        table = Table(frame, self.like(design)._visible, Groups(n, codes, count), self._adoptable)
        table.clock = time_unit
        if isinstance(time_unit, str):
            with explaining(self.text):
                columns = table.columns_as_numbers(factors_of(self._right + self._left))
            table.clock = Clock.of(time_unit, times_in(columns), codes, count)
        factors = self._evaluate(table, self._right, memory, design.levels() if design else {}, fitted_to_data)
        variables = list(table.variables)
        if len(variables) == 1 and not table.crossing and all(factor.levels is None for factor in factors.values()):
            rows = table.numbers(variables[0])
            self.only_variable = (variables[0], np.array(rows)) if rows.ndim == 1 and rows.dtype == float else None
        left = self._evaluate(table, self._left, {}, {}, fitted_to_data)
        if design is not None and fitted_to_data:
            raise make_chunk_error(fitted_to_data[0])
        levels = {text: factor.levels for text, factor in factors.items() if factor.levels is not None}
        with explaining(self.text):
            design = design or FormulaDesign(
                coding.plan(self._right, factors, n),
                formula=self.text,
                context=table.context,
                _kinds=dict(factors_of(self._right)),
                _levels=levels,
                _memory=memory,
                _groups=count,
                _variables=variables,
                _adopted=list(table.adopted),
                _crossing=table.crossing,
                _fitted_to_data=fitted_to_data,
                _summarizing=self._summarizing,
                _variables_of=table.variables_of,
                _ranges=table.measure_ranges(self._get_transformed_variables(table, bool(levels)), count),
                clock=table.clock,
            )
            responses = self._responses(left, n)
        coded = {text for recipe in design._recipes for text in recipe["factors"]}
        for text in factors.keys() - coded:  # a factor of one level has no column to show its gaps
            responses = {name: np.where(factors[text].gaps(), np.nan, y) for name, y in responses.items()}
        return coding.build(design._recipes, factors, n, np.inf).T, responses, design

    def _get_transformed_variables(self, table: Table, has_labels: bool) -> list[str]:
        """Return those that `calibrate` may have to search along: all, unless each term is a variable."""
        texts = [factor.text for factor in factors_of(self._right)]
        is_plain = all(len(term) == 1 for term in self._right) and set(texts) <= table.variables.keys()
        return (
            []
            if is_plain and not has_labels
            else list(dict.fromkeys(name for text in texts for name in table.variables_of[text]))
        )

    def _responses(self, factors: Mapping[str, Evaluated], n: int) -> dict[str, np.ndarray]:
        if all(len(term) == 1 for term in self._left) and all(f.fields is None for f in factors.values()):
            return {
                text: factor.values[0] if factor.invalid is None else np.where(factor.invalid, np.inf, factor.values[0])
                for text, factor in factors.items()
            }
        recipes = coding.plan(self._left, factors, n)
        names = [name for recipe in recipes for name in recipe["columns"]]
        return dict(zip(names, coding.build(recipes, factors, n, np.inf), strict=True))
