"""Prediction where x or y has a form of its own: the model gets the new x whole, and says how many points."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...inputs import frames
from ...inputs.arrays import as_float64
from ...inputs.forms import Entry, Form, join_parts
from ...inputs.free_form import OWN, is_complex, own_sources, split_stack, take_apart
from ...inputs.labelled import is_labelled
from ...inputs.per_fit import in_order_of_fits
from ...results.prediction import label_points
from ...runner import INLINE
from .validity import NOT_POINTWISE

if TYPE_CHECKING:
    from ..result import NonlinearFit


def _new_items(form: Form, x: Any) -> list[Any]:
    keys = [entry.key for entry in form.entries]
    if form.container in ("alone", "stack"):
        items = {0: x} if form.container == "alone" else split_stack(x, np.size(keys[0]))
    else:
        items = take_apart(x, keys if frames.is_frame(x) else None)[1]
    if lacking := [key for key in keys if key not in items]:
        raise ValueError(f"the new x must be like the one that was fitted, and it lacks the item {lacking[0]!r}")
    return [items[key] for key in keys]


def _new_entries(result: "NonlinearFit", form: Form, x: Any) -> tuple[list[Entry], list[Any]]:
    """An item is each fit's own if it has the batch's axes before those that the fitted one had."""
    entries, own, layout = [], list[Any](), result._layout
    for entry, item in zip(form.entries, _new_items(form, x), strict=True):
        if entry.variable is None and entry.own is None and type(entry.value) is not np.ndarray:
            entries.append(Entry(entry.key, value=item))
            continue
        core = len(result._extras[OWN, entry.own].core_shape) if entry.own else len(entry.shape) or 1
        is_numeric = entry.levels is None and not is_complex(item)
        values = np.atleast_1d(
            frames.as_array(item.data if is_labelled(item) else item, "the new x") if is_numeric else item
        )
        if entry.value is None and layout.shape and values.ndim == len(layout.shape) + core and is_numeric:
            values = in_order_of_fits(item, "the new x", layout, core)
            own.insert(0, np.broadcast_to(values, layout.shape + values.shape[-core:]))
            entries.append(Entry(entry.key, own=-len(own)))
        else:
            is_float = entry.variable is not None and entry.dtype == "float64" and is_numeric
            entries.append(Entry(entry.key, value=np.array(as_float64(values) if is_float else values)))
    return entries, own


def _require_same_ends(result: "NonlinearFit", form: Form, entries: list[Entry], own: list[Any]) -> None:
    """A model that mixes its points gives other values on a stretch of them."""
    variables = [(old, new) for old, new in zip(form.entries, entries, strict=True) if old.variable is not None]
    if form.image or not variables or result._is_pointwise:
        return
    batch = result._require_batch()
    for part in batch.parts(4, INLINE) if result._holds_data else ():
        chunk = batch.read(part)
        for old, new in (pair for pair in variables if pair[0].levels is None):
            values = new.value[None] if new.own is None else own[new.own].reshape(batch.count, -1)[part.fits]
            if not np.all(values[:, [0, -1]] == chunk.x[old.variable][:, [0, -1]]):  # type: ignore[index]
                raise ValueError(
                    NOT_POINTWISE + "; predict at all the fitted points, or call the model with the estimates"
                )


def moved_to(result: "NonlinearFit", x: Any) -> tuple["NonlinearFit", Any, Callable[..., Any]]:
    problem, layout = result._problem, result._layout
    if (form := problem.caller.form) is None:
        return result, x, partial(label_points, layout, x)
    x = x if result._clock is None else result._clock.for_all_fits(x)
    result._require_same_model()
    entries, own = _new_entries(result, form, x)
    _require_same_ends(result, form, entries, own)
    extras = {key: source for key, source in result._extras.items() if key[0] != OWN} | own_sources(own, layout)
    caller = problem.caller._replace(form=Form(form.container, tuple(entries), is_complex=form.is_complex))
    held = [values[0] if len(values) else np.ones(values.shape[1:]) for values in problem.held(extras, slice(1))]
    solved = result._estimates.params[:, ~np.isnan(result._estimates.params).any(axis=0)]
    with np.errstate(all="ignore"):
        params = solved[:, 0] if solved.size else np.ones(len(solved))
        shape = np.shape(caller.function(caller.pack((), held), *caller.arguments(params, held))) or (1,)

    def label(values: np.ndarray, **axes: Any) -> Any:
        values = join_parts(values, 1) if form.is_complex else values
        points = dict.fromkeys(["point"] if len(shape) == 1 else [f"point_{axis}" for axis in range(len(shape))])
        return layout.wrap(values.reshape(len(values), *shape, *values.shape[2:]), **points, **axes)

    fields = {"_clock": None, "_batch": None, "_variables": None, "_variable_count": 1, "_was_pointwise": True}
    moved = result._replace(
        _problem=problem._replace(caller=caller._replace(packing="alone")), _extras=extras, **fields
    )
    return moved, np.arange(float(np.prod(shape) * (1 + form.is_complex))), label
