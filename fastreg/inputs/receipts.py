"""What a result keeps of inputs that are too large to travel with it, so that they can be given again."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..storage import stored_by_name
from . import frames
from .batch import Batch
from .checksums import Checksums
from .free_form import read_model_data
from .layout import Layout
from .reading import Rows, read_regression


@stored_by_name
class Receipt(NamedTuple):
    """All of a batch but its data."""

    arguments: Mapping[str, Any]
    checksums: Checksums
    layout: Layout
    transforms: tuple[Any, ...]
    extras: dict[Any, Any]

    @classmethod
    def of(cls, batch: Batch) -> "Receipt":
        return cls(batch.arguments, batch.complete_checksums(), batch.layout, batch.transforms, batch.extras)

    def redeem(self, given: Mapping[str, Any]) -> Batch:
        """The batch again. What is not `given` is as in the first call, if it was a name or an axis there."""
        arguments = dict(self.arguments) | {name: value for name, value in given.items() if value is not None}
        if given["y"] is None and given["data"] is None and "x" in self.arguments and frames.is_frame(given["x"]):
            arguments |= {"x": self.arguments["x"], "data": given["x"]}
        rows = Rows(**{name: arguments[name] for name in Rows._fields if name in arguments})
        x, y = arguments.get("x"), arguments.get("y")
        if "intercept" in arguments:
            batch = read_regression(x, y, arguments["intercept"], rows, like=arguments.get("design")).batch
        else:
            batch = read_model_data(x, y, rows, lambda names: arguments.get("columns")).batch
        if batch.is_chunked:
            raise TypeError("with_data needs the data in memory; compute them first")
        if batch.layout.shape != self.layout.shape:
            raise ValueError(f"these data give a batch of shape {batch.layout.shape}, not {self.layout.shape}")
        if not self.checksums.agrees_with(batch.complete_checksums()):
            raise ValueError(
                "these are not the data that were fitted: their checksum differs. "
                "Give the same x, y and any weights and groups, in the same order"
            )
        self.layout.require_same_fits(batch.layout, "these data")
        batch.layout, batch.transforms, batch.extras = self.layout, self.transforms, self.extras
        return batch
