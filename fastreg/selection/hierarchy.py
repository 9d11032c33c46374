"""Which terms need which: an interaction its lower terms, and whatever `requires` says."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from ..inputs.design import Design


def read_needs(
    design: Design, hierarchy: bool, requires: Any, read_terms: Callable[[Any, str], np.ndarray]
) -> np.ndarray | None:
    """(terms, terms): true where the first needs the second, directly or not. None if no term needs any."""
    if not isinstance(hierarchy, bool | np.bool_):
        raise TypeError(f"hierarchy must be True or False, not {hierarchy!r}")
    interactions = (
        [term for term in design.terms if len(design.factors_of(term)) > 1] if hasattr(design, "formula") else []
    )
    if not hierarchy and (coded := [term for term in interactions if term in design.label_terms()]):
        raise ValueError(
            f"hierarchy=False is refused: without its lower terms, {coded[0]} depends on how its labels are coded"
        )
    if not (hierarchy and interactions) and requires is None:
        return None
    if not isinstance(requires, Mapping | None):
        raise TypeError(f"requires must be a dict from a term to those that it needs, not a {type(requires).__name__}")
    needs = design.lower_terms() if hierarchy else np.zeros((len(design.terms),) * 2, bool)
    for term, needed in (requires or {}).items():
        needs[read_terms([term], "requires")] |= read_terms(needed, "requires")
    for middle in np.flatnonzero(needs.any(axis=0) & needs.any(axis=1)):
        needs[needs[:, middle]] |= needs[middle]
    if needs.diagonal().any():
        name = list(design.terms)[needs.diagonal().argmax()]
        raise ValueError(f"by requires, {name!r} needs itself; join terms that only go together with terms=")
    return needs if needs.any() else None


def whole_subsets(needs: np.ndarray, size: int) -> Iterator[int]:
    """Each subset of a size that has all that its terms need, as bits. Every branch leads to one."""
    order = np.argsort(needs.sum(axis=1), kind="stable").tolist()
    dependants = [sum(1 << other for other in np.flatnonzero(column).tolist()) for column in needs.T]
    stack = [(0, 0, (1 << len(order)) - 1)]
    while stack:
        place, kept, free = stack.pop()
        if kept.bit_count() == size:
            yield kept
        elif kept.bit_count() + free.bit_count() >= size:
            while not free >> order[place] & 1:
                place += 1
            bit = 1 << order[place]
            stack += [(place + 1, kept, free & ~bit & ~dependants[order[place]]), (place + 1, kept | bit, free & ~bit)]


def count_subsets(needs: np.ndarray, size: int, most: int) -> int:
    return sum(1 for _ in islice(whole_subsets(needs, size), most)) if most > 1 else 1


def first_lacking(needs: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """For (..., terms) masks, a term in each that lacks one of its needs, or -1."""
    lacks = masks & (~masks @ needs.T)
    return np.where(lacks.any(axis=-1), lacks.argmax(axis=-1), -1)
