"""Values that are given for each fit, such as starts: matched to the fits by label, or else by position."""

from collections.abc import Mapping
from typing import Any

from .arguments import convert
from .batch import Source
from .labelled import LabelledLayout, is_labelled
from .labels import is_default, positions_of
from .layout import Layout


def read_per_fit(value: Any, name: str, layout: Layout, core: int = 0) -> Source:
    """A value that broadcasts to the batch, with `core` further axes."""
    values = in_order_of_fits(value, name, layout, core)
    leading = values.shape[: values.ndim - core]
    if leading and not _broadcasts(leading, layout.shape):
        raise ValueError(
            f"{name} has shape {values.shape}, which does not broadcast to the batch's shape {layout.shape}"
        )
    return Source(values, layout.shape, core)


def in_order_of_fits(value: Any, name: str, layout: Layout, core: int) -> Any:
    if isinstance(value, Mapping) and not is_labelled(value) and [v is None for v in layout.fit_labels()] == [False]:
        import pandas

        value = pandas.DataFrame(list(value.values()), pandas.Index(list(value))) if core else pandas.Series(value)
    _, _, values, labels, dims, *_ = convert(value, name)
    if dims is not None and isinstance(layout, LabelledLayout):
        return layout.arrange(values, dims, labels, layout.dims, core)
    if not labels:
        return values
    what = "the groups" if layout.groups is not None and not layout.names_responses else "the fits"
    for axis, wanted in zip(range(len(labels) - core - 1, -1, -1), reversed(layout.fit_labels()), strict=False):
        own = labels[axis]
        if wanted is None or own is None or (what == "the fits" and is_default(own) and len(own) in (1, len(wanted))):
            continue
        values = values[(slice(None),) * axis + (positions_of(wanted, own, name, what),)]
    return values


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)
