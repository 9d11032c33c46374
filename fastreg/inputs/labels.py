"""The labels that inputs carry on their axes, and whether two sets of them agree."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..optional import comes_from

Index = Any  # pandas'; None for an axis without labels


def axis_labels(value: Any) -> list[Index]:
    """For each axis of a series, a frame or a DataArray; empty for any other input."""
    if type(value) is np.ndarray or value is None or isinstance(value, str | float | int):
        return []
    value = value.to_native() if comes_from(value, "narwhals") else value
    if comes_from(value, "xarray"):
        return [value.indexes.get(dim) for dim in value.dims]
    if comes_from(value, "pandas", "modin", "cudf"):
        return list(value.axes) if hasattr(value, "iloc") else []
    if comes_from(value, "polars", "pyarrow") and hasattr(type(value), "columns"):
        import pandas

        names = value.column_names if comes_from(value, "pyarrow") else value.collect_schema().names()
        return [None, None if names == [f"column_{j}" for j in range(len(names))] else pandas.Index(names)]
    return []


def is_default(index: Index) -> bool:
    """Whether it only counts from zero, as pandas' does when nobody has given labels."""
    if index is None:
        return True
    return type(index).__name__ == "RangeIndex" and index.start == 0 and index.step == 1


def as_text(index: Index) -> list[str]:
    """So that the header "1.0" of a file matches the number 1."""

    def text(label: Any) -> str:
        try:
            return repr(float(label)) if abs(float(label)) < 2**53 else str(label)
        except TypeError, ValueError:
            return str(label).removesuffix(" 00:00:00")

    return list(map(text, index))


def require_alike(first: Index, second: Index, first_name: str, second_name: str) -> None:
    """Raise if two axes that are matched by position have labels that say otherwise."""
    if first is None or second is None or len(first) != len(second) or first is second or first.equals(second):
        return
    if is_default(first) or is_default(second):  # which says nothing, unless the other is a shuffle of it
        other, default = (second, first) if is_default(first) else (first, second)
        if other.dtype.kind not in "iu" or not other.sort_values().equals(default):
            return
    own, others = as_text(first), as_text(second)
    if own == others:
        return
    place = next(i for i, pair in enumerate(zip(own, others, strict=True)) if pair[0] != pair[1])
    how = "the same labels in another order" if sorted(own) == sorted(others) else "different labels"
    raise ValueError(
        f"{first_name} and {second_name} have {how}: {first[place]!r} stands beside {second[place]!r}. "
        "Put them in one order, as with .reindex, or pass .to_numpy() to match them by position"
    )


def require_one_index(indexes: Sequence[tuple[str, Index]]) -> Index:
    """The index of some named pandas objects, if any. Rows are matched by position, so they must agree on it."""
    for name, index in indexes[1:]:
        if len(index) == len(indexes[0][1]) and not index.equals(indexes[0][1]):
            raise ValueError(
                f"{indexes[0][0]} and {name} have different indexes; put them in one order, or pass .to_numpy()"
            )
    return indexes[0][1] if indexes else None


def require_same_rows(**named: Any) -> None:
    require_one_index([(name, value.index) for name, value in named.items() if hasattr(value, "iloc")])


def positions_of(wanted: Index, index: Index, name: str, what: str) -> Any:
    """Where `index` has each of the `wanted` labels."""
    if wanted.equals(index):
        return slice(None)
    if not index.is_unique:
        raise ValueError(
            f"{name} is matched to {what} by label, and has the label {index[index.duplicated()][0]!r} twice"
        )
    places = index.get_indexer(wanted) if index.nlevels == wanted.nlevels else np.full(len(wanted), -1)
    if (places < 0).any():
        by_text = {text: place for place, text in enumerate(as_text(index))}
        places = np.array([by_text.get(text, -1) for text in as_text(wanted)], np.intp)
    if (places < 0).any():
        raise ValueError(f"{name} is matched to {what} by label, and has nothing for {wanted[np.argmin(places)]!r}")
    return places


def by_name(value: Any, names: Sequence[str], argument: str) -> Any:
    """A value whose last axis is in the order of `names`, if it has text for its labels there."""
    labels = (axis_labels(value) or [None])[-1]
    if labels is None or labels.inferred_type != "string":
        return value
    if unknown := [label for label in labels if label not in names]:
        raise ValueError(f"{argument} has the label {unknown[0]!r}, which is not among {', '.join(names)}")
    order = [labels.get_loc(name) for name in names if name in labels]
    if hasattr(value, "iloc"):
        return value.iloc[order] if value.ndim == 1 else value.iloc[:, order]
    return value[..., order] if comes_from(value, "xarray") else value.select(labels[order].tolist())
