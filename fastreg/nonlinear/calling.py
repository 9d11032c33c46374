"""Calls a model directly, on one curve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..inputs.forms import Form
from .model import Function

Variables = tuple[np.ndarray, ...]  # each (fits or 1, n)


_PLAIN = Form("alone", ())


class NeedsOwnLengths(Exception):
    """The model may mix its points, so a short curve must not be padded."""


def own_row(values: np.ndarray, fit: int) -> Any:
    return values[fit if len(values) > 1 else 0]


class Caller(NamedTuple):
    """A function, and how it is called. `held` values are for the parameters that are not `free`, in order."""

    function: Function
    names: tuple[str, ...]
    free: tuple[int, ...]
    packing: str
    refusal: str | None = None  # why it is not to be traced
    form: Form | None = None  # which then takes the place of `packing`; its arrays of each fit's own are held last
    shared: int = 0  # how many of the free parameters a joint fit shares; they are moved to the end of `free`

    def holding(self, position: int) -> "Caller":
        return self._replace(free=tuple(j for j in self.free if j != position))

    def arguments(self, free: Any, held: Sequence[Any]) -> Sequence[Any]:
        if not len(held) and not self.shared:
            return free
        given, others = dict(zip(self.free, free, strict=True)), iter(held)
        return [given[j] if j in given else next(others) for j in range(len(self.names))]

    def pack(self, variables: Sequence[Any], held: Sequence[Any]) -> Any:
        """One curve's x as the function takes it, and as a copy, which it may overwrite."""
        if self.form is not None:
            return self.form.pack(variables, held)
        return (
            variables[0].copy() if self.packing == "alone" else np.stack(variables, axis=int(self.packing == "columns"))
        )

    def one_curve(
        self, x: Variables, held: Sequence[np.ndarray], fit: int, length: int | None
    ) -> tuple[list[np.ndarray], list[Any]]:
        return [own_row(values, fit)[:length] for values in x], [own_row(values, fit) for values in held]

    def call(self, variables: Sequence[np.ndarray], free: Any, held: Sequence[Any]) -> np.ndarray:
        values, n = (
            np.asarray(self.function(self.pack(variables, held), *self.arguments(free, held))),
            len(variables[0]),
        )
        is_plain = values.shape == (n,) and values.dtype.kind == "f" and self.form is None
        return values if is_plain else self.as_points(values, n)

    def as_points(self, values: Any, n: int) -> Any:
        """What the function returned, as the batch's n real rows."""
        form = self.form or _PLAIN
        if values.dtype.kind not in "biuf" + "c" * form.is_complex:
            shown = values.dtype if values.ndim or values.dtype.kind == "c" else repr(values.item())
            raise TypeError(f"the model must return real numbers, as y has, not {shown}")
        points = n // (1 + form.is_complex)
        if values.size not in (1, points) or (
            form.image and values.size > 1 and values.shape not in (form.image, (points,))
        ):
            wanted = f"images of shape {form.image}" if form.image else f"{points} points"
            hint = "; for images, name their axes, as in axis=(-2, -1)" * (values.ndim > 1 and not form.image)
            raise ValueError(
                f"the model returned shape {values.shape} for {wanted}{hint}"
                + f". {form.complaint}" * bool(form.complaint)
            )
        values = values.ravel()
        values = np.broadcast_to(values if values.dtype.kind in "fc" else values * 1.0, points)
        return np.stack([values.real, values.imag], axis=-1).ravel() if form.is_complex else values
