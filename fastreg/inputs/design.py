"""What the columns of a design are called, which belong together, and how new data become such columns."""

import copy
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..runner import require_memory
from ..status import warn
from ..storage import Stored
from . import frames
from .arrays import as_float64
from .labelled import is_labelled, with_columns_last
from .layout import as_objects
from .sequences import is_named_array

INTERCEPT = "Intercept"


class Design(Stored):
    """A design given as an array. `terms` maps each term's name to its columns."""

    def __init__(self, columns: Sequence[str], terms: Mapping[str, Sequence[int]] | None = None) -> None:
        self.columns = tuple(columns)
        if terms is None:
            terms = {name: (j,) for j, name in enumerate(columns)}
        self.terms = {name: tuple(positions) for name, positions in terms.items()}

    def names(self, intercept: bool) -> tuple[str, ...]:
        return (INTERCEPT + "_" * (INTERCEPT in self.columns), *self.columns) if intercept else self.columns

    def encode(self, new: Any) -> np.ndarray:
        """New data as (..., m, p)."""
        if (frame := _as_new_frame(new, self.terms)) is not None:
            return self._encode_frame(frame, range(len(self.columns)))
        if is_labelled(new):
            new = with_columns_last(new, self.columns, is_named=self.columns != numbered(len(self.columns)).columns)
            if new.ndim > 2 and new.shape[-1] == len(self.columns):
                return new  # its dimensions are still to be matched to the batch's
        return _as_rows(new, len(self.columns))

    def _encode_frame(self, frame: Any, wanted: Sequence[int]) -> np.ndarray:
        """The `wanted` columns. An array has no names, so a frame without the default ones is taken in its order."""
        names = [self.columns[j] for j in wanted]
        if set(names) <= set(frame.columns):
            return frames.as_array(frame.select(names), "the new X") if names else np.empty((len(frame), 0))
        if self.columns != numbered(len(self.columns)).columns and not has_default_names(frame):
            return frames.as_array(frames.look_up(names, frame), "the new X")
        if len(frame.columns) == len(names):
            return frames.as_array(frame, "the new X")
        return _as_rows(frame, len(self.columns))[:, wanted]

    def refuse_if_fitted_to_data(self) -> None:
        """Raise if a column's values depend on all the rows, so that it cannot be made a chunk at a time."""

    def levels(self) -> Mapping[str, Sequence[Any]]:
        """Of each variable that is a set of labels."""
        return {}

    def label_terms(self) -> Mapping[str, Sequence[int]]:
        """The columns of each term that codes labels."""
        return {}

    def constants(self) -> dict[str, Any]:
        """The caller's values that the columns were made with."""
        return {}

    def factors_of(self, term: str) -> frozenset[str]:
        return frozenset([term])

    def lower_terms(self) -> np.ndarray:
        """(terms, terms): true where the second is a lower term of the first, as a and b are of a:b."""
        factors = list(map(self.factors_of, self.terms))
        lower = np.zeros((len(factors), len(factors)), bool)
        for i, own in enumerate(factors):
            if len(own) > 1:
                lower[i] = [other < own for other in factors]
        return lower

    def grouped(self, terms: Mapping[str, Any]) -> "Design":
        """With the columns that `terms` lists, by position or name, as one term each."""
        chosen = {str(name): self._positions(columns) for name, columns in terms.items()}
        taken = [j for positions in chosen.values() for j in positions]
        if len(set(taken)) < len(taken) or not all(chosen.values()):
            raise ValueError("each of terms needs at least one column, and no column may be in two")
        rest = {name: tuple(j for j in positions if j not in taken) for name, positions in self.terms.items()}
        rest = {name: positions for name, positions in rest.items() if positions}
        if clash := rest.keys() & chosen.keys():
            raise ValueError(f"the term {clash.pop()!r} has the name of another column")
        design = copy.copy(self)
        design.terms = dict(sorted((rest | chosen).items(), key=lambda term: min(term[1])))
        return design

    def _positions(self, columns: Any) -> tuple[int, ...]:
        return tuple(map(self._position, np.atleast_1d(np.array(columns, object)).tolist()))

    def _position(self, column: Any) -> int:
        if column in self.columns:
            return self.columns.index(column)
        if isinstance(column, int | np.integer) and not isinstance(column, bool) and 0 <= column < len(self.columns):
            return int(column)
        raise ValueError(
            f"terms names the column {column!r}, but X has the {len(self.columns)} columns {self.columns[:20]}"
        )


def has_default_names(frame: Any) -> bool:
    return list(frame.columns) in (list(range(len(frame.columns))), [f"column_{j}" for j in range(len(frame.columns))])


def _as_new_frame(new: Any, terms: Iterable[str]) -> Any:
    """A frame from a frame, a dict, or a row that was taken from a pandas frame; else None."""
    if frames.is_row(new, terms):
        new = new.to_dict()
    elif is_named_array(new) and new.names:
        new = dict(zip(new.names, new.values.T, strict=True))
    if frames.is_frame(new) or (isinstance(new, Mapping) and not is_labelled(new)):
        return frames.as_frame(new, "the new data")
    return None


def _as_rows(new: Any, p: int) -> np.ndarray:
    values = frames.as_array(new, "the new X")
    given = values.shape
    if values.ndim < 2:
        values = values.reshape((-1, 1) if p == 1 else (1, -1))
    if values.shape[-1] != p:
        raise ValueError(f"the new X has shape {given}, but the fit has {p} columns: it must be (m, {p})")
    return values


@lru_cache(maxsize=64)
def numbered(p: int) -> Design:
    return Design([f"x{j + 1}" for j in range(p)])


class FrameDesign(Design):
    """A design from a frame. A categorical column becomes an indicator for each level but the first."""

    def __init__(self, frame: Any, intercept: bool) -> None:
        self._levels: dict[str, list[Any] | None] = {}
        self._baseline: dict[str, int] = {}
        columns: list[str] = []
        terms = {}
        for name, series in zip(map(str, frame.columns), frame.iter_columns(), strict=True):
            names, self._levels[name] = [name], None
            if frames.is_categorical(series, name):
                levels = self._levels[name] = with_levels(series, name)[1]
                # Without an intercept, the first categorical column takes its place.
                skip = self._baseline[name] = int(len(levels) > 1 and (intercept or bool(self._baseline)))
                names = [f"{name}[{'T.' * skip}{level}]" for level in levels[skip:]] or names
                require_memory(
                    (len(frame) + 4 * len(names)) * len(names), f"the {len(levels):,} levels of column {name!r}"
                )
            terms[name] = range(len(columns), len(columns) + len(names))
            columns += names
        super().__init__(columns, terms)
        self._places = dict(self.terms)

    def levels(self) -> Mapping[str, Sequence[Any]]:
        return {name: levels for name, levels in self._levels.items() if levels is not None}

    def label_terms(self) -> Mapping[str, Sequence[int]]:
        return {name: self._places[name] for name in self.levels()}

    def _encode_frame(self, frame: Any, wanted: Sequence[int]) -> np.ndarray:
        values, row_of = np.empty((len(wanted), len(frame))), {j: row for row, j in enumerate(wanted)}
        for name, places in self._places.items():
            if row_of.keys().isdisjoint(places):
                continue
            for j, column in zip(places, self._columns_from(frames.column_of(frame, name), name), strict=True):
                if j in row_of:
                    values[row_of[j]] = column
        return values.T

    def _columns_from(self, series: Any, name: str) -> Iterator[np.ndarray]:
        if (levels := self._levels[name]) is None:
            yield as_float64(frames.numbers_of(series, name))
            return
        codes = codes_among(series, name, levels)
        for indicator in range(len(self._places[name])):
            yield np.where(codes < 0, np.nan, codes == indicator + self._baseline[name])


def with_levels(series: Any, name: str) -> tuple[np.ndarray, list[Any]]:
    """A column's codes and its distinct labels, with a warning if two look like spellings of one."""
    codes, found = frames.factorize(series, name)
    levels, spellings = as_objects(found).tolist(), dict[str, str]()
    for level in levels:
        if isinstance(level, str) and (other := spellings.setdefault(_plain(level), level)) != level:
            warn(f"Column {name!r} has both {other!a} and {level!a}; they are fitted as different levels.")
            break
    return codes, levels


def _plain(label: str) -> str:
    """Without differences of spacing, Unicode form or case. In short codes, such as genotypes, case has meaning."""
    plain = " ".join(unicodedata.normalize("NFKC", label).split())
    return plain.casefold() if len(plain) > 4 else plain


def codes_among(series: Any, name: str, levels: Sequence[Any]) -> np.ndarray:
    """Each value's position in `levels`, or -1 if it is missing."""
    codes, found = frames.factorize(series, name)
    positions, own = {level: i for i, level in enumerate(levels)}, as_objects(found).tolist()
    if unseen := [level for level in own if level not in positions]:
        raise ValueError(f"column {name!r} has the level {unseen[0]!r}, which the fit has not seen")
    return np.array([*(positions[level] for level in own), -1])[codes]


class SubsetDesign(Design):
    """Some columns of another design. New data may have all of that design's columns, or only these."""

    def __init__(self, whole: Design, terms: Sequence[str]) -> None:
        self._whole, self.kept = whole, sorted(j for term in terms for j in whole.terms[term])
        places = {term: [self.kept.index(j) for j in whole.terms[term]] for term in terms}
        super().__init__([whole.columns[j] for j in self.kept], places)

    def label_terms(self) -> Mapping[str, Sequence[int]]:
        whole = self._whole.label_terms().items()
        return {term: [self.kept.index(j) for j in places] for term, places in whole if set(places) <= set(self.kept)}

    def factors_of(self, term: str) -> frozenset[str]:
        return self._whole.factors_of(term)

    def encode(self, new: Any) -> np.ndarray:
        if (frame := _as_new_frame(new, self.terms)) is not None:
            return self._whole._encode_frame(frame, self.kept)
        new = with_columns_last(new, self._whole.columns) if is_labelled(new) else new
        if np.shape(new)[-1:] == (len(self._whole.columns),):
            return self._whole.encode(new)[..., self.kept]
        return super().encode(new)
