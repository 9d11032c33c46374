"""The design of a formula, which repeats its columns on new data."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...runner import require_memory
from ...storage import Fields
from ...stored_code import UnavailableNames, open_code, store_code
from .. import frames
from ..dates import Clock, as_times
from ..design import Design
from . import coding
from .coding import Recipe
from .evaluation import Memory
from .parsing import Factor
from .rows import Groups
from .table import Table

_ALONG_ROWS = re.compile(r"\b(lag|shift|diff|pct_change|cum\w+|[fb]fill|rolling|expanding|ewm)\b")
OF_ALL_ROWS = re.compile(r"\b(rank|rankdata|q?cut|transform|zscore)\(")


def make_chunk_error(factor: str) -> ValueError:
    return ValueError(f"{factor} depends on all the rows, so it cannot be made a chunk at a time; add it as a column")


def _refusal_of_new_rows(factor: str) -> ValueError:
    return ValueError(
        f"{factor} reads other rows than its own, so it has no value at a new point; add it as a column, and fit that"
    )


class FormulaDesign(Design):
    """A design from a formula, with all that is needed to make the same columns of other rows."""

    formula: str
    intercept: bool
    context: dict[str, Any]  # the caller's functions and constants
    _recipes: list[Recipe]  # of the terms that have columns, without the intercept
    _kinds: dict[str, str]  # of each factor
    _levels: dict[str, list[Any]]
    _memory: Memory
    _groups: int  # that the memory has entries for
    _variables: list[str]
    _adopted: list[str]
    _crossing: list[str]  # factors that read other rows than their own
    _fitted_to_data: list[str]  # those, and any other on either side that depends on all the rows
    _summarizing: Sequence[str] = ()  # those whose value in a row depends on later rows, as a mean or a rank does
    _variables_of: Mapping[str, Sequence[str]] = {}  # by factor
    _ranges: Mapping[str, np.ndarray] = {}  # (2, groups), for each numeric variable that is not simply a column
    clock: Clock | None = None

    def __init__(self, recipes: Sequence[Recipe], **fields: Any) -> None:
        self.__dict__.update(fields)
        self.intercept = any(not recipe["factors"] for recipe in recipes)
        self._recipes = [recipe for recipe in recipes if recipe["factors"] and recipe["columns"]]
        super().__init__([name for recipe in self._recipes for name in recipe["columns"]], self._places())

    def _places(self) -> dict[str, range]:
        ends = np.cumsum([len(recipe["columns"]) for recipe in self._recipes], dtype=int).tolist()
        return {r["name"]: range(end - len(r["columns"]), end) for r, end in zip(self._recipes, ends, strict=True)}

    def levels(self) -> Mapping[str, Sequence[Any]]:
        return self._levels

    def label_terms(self) -> dict[str, Sequence[int]]:
        places, labels = self._places(), {text for text in self._levels if not text.startswith("hashed(")}
        return {r["name"]: places[r["name"]] for r in self._recipes if not labels.isdisjoint(r["factors"])}

    def factors_of(self, term: str) -> frozenset[str]:
        """C(g) and g are one factor."""
        factors = next((r["factors"] for r in self._recipes if r["name"] == term), [term])
        return frozenset(re.sub(r"^C\((\w+)(,.*)?\)$", r"\1", factor) for factor in factors)

    def constants(self) -> dict[str, Any]:
        return {name: value for name, value in self.context.items() if np.isscalar(value) or type(value) is np.ndarray}

    def encode(self, new: Any) -> np.ndarray:
        """Bare values could be of x or of log(x), so a transformed column needs its variable by name."""
        new = new.to_dict() if frames.is_row(new, self._variables) else new
        is_named = frames.is_frame(new) or isinstance(new, Mapping)
        if self.clock is not None and len(self._variables) == 1 and not is_named and as_times(new) is not None:
            new, is_named = {self._variables[0]: new if np.ndim(new) else [new]}, True
        if set(self.columns).difference(self._variables) and not is_named and np.ndim(new) < 2:
            raise ValueError(f"for {self.formula!r}, pass new data as a frame or a dict with {self._variables}")
        return super().encode(new)

    def _encode_frame(self, frame: Any, wanted: Sequence[int]) -> np.ndarray:
        """(m, columns), or (groups, m, columns) where each group has its own centre, knots or the like."""
        n, needed = len(frame), self._get_recipes(wanted)[1]
        has_own_origins = self.clock is not None and self.clock.offsets.any()
        copies = self._groups if has_own_origins or set(needed).intersection(self._fitted_to_data) else 1
        require_memory(4 * copies * n * len(wanted), "the new rows of every group")
        values = self._build(frame, wanted, Groups(copies * n, np.arange(copies).repeat(n), copies), copies)
        return values if copies == 1 else values.reshape(copies, n, len(wanted))

    def encode_by_group(self, frame: Any, indexes: Sequence[int], codes: np.ndarray) -> np.ndarray:
        """Return some columns for the rows of a search, each by the centre, knots or the like of its own group."""
        groups = Groups(len(frame), codes if self._groups > 1 else None, self._groups)
        groups.is_probing = True
        values = self._build(frame, indexes, groups, 1)
        return np.where(np.isfinite(values), values, np.nan)

    def get_variables(self, columns: Sequence[str]) -> list[str]:
        """Return the variables that some columns are made from."""
        factors = self._get_recipes([self.columns.index(name) for name in columns])[1]
        return list(dict.fromkeys(name for text in factors for name in self._variables_of.get(text, self._variables)))

    def get_range(self, variable: str) -> np.ndarray:
        if variable not in self._ranges:
            raise ValueError(f"no numeric range of {variable!r} is known; hold it with at=, or pass within=(low, high)")
        return self._ranges[variable]

    def get_ordered_factors(self) -> list[str]:
        """Return the factors whose values depend on the order of the rows."""
        return [text for text in self._crossing if _ALONG_ROWS.search(text) or not OF_ALL_ROWS.search(text)]

    def _get_recipes(self, indexes: Sequence[int]) -> tuple[list[Recipe], list[str]]:
        """Return the recipes of some columns, and their factors."""
        places = self._places()
        recipes = [recipe for recipe in self._recipes if not set(places[recipe["name"]]).isdisjoint(indexes)]
        return recipes, list(dict.fromkeys(text for recipe in recipes for text in recipe["factors"]))

    def _build(self, frame: Any, indexes: Sequence[int], groups: Groups, copies: int) -> np.ndarray:
        places, (recipes, needed) = self._places(), self._get_recipes(indexes)
        if crossing := [text for text in needed if text in self._crossing]:
            raise _refusal_of_new_rows(crossing[0])
        table, memory = Table(frame, self.context, groups, (), copies), dict(self._memory)
        table.clock = self.clock
        factors = {
            text: table.evaluate(Factor(text, self._kinds[text]), memory, self._levels.get(text), True)
            for text in needed
        }
        if unforeseen := [*table.crossing, *(memory.keys() - self._memory.keys())]:  # format 1 kept no summaries
            raise _refusal_of_new_rows(unforeseen[0])
        made = [j for recipe in recipes for j in places[recipe["name"]]]
        return coding.build(recipes, factors, groups.n, np.nan)[np.searchsorted(made, indexes)].T

    def refuse_if_fitted_to_data(self) -> None:
        if self._fitted_to_data:
            raise make_chunk_error(self._fitted_to_data[0])

    def _stored(self) -> Fields:
        fields = super()._stored()
        stored = fields.pop("_stored_context", None)  # which may be more than this Python could open
        return fields | {"context": stored or store_code(self.context)}

    @classmethod
    def _restored(cls, fields: Fields) -> "FormulaDesign":
        code = fields["context"]
        context = open_code(code, make_fallback=UnavailableNames)
        return super()._restored(fields | {"context": context, "_stored_context": code})
