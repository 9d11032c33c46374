"""How fastreg's objects are pickled: as a format number, the name of a kind, and named fields.

A pickle therefore names no private class and relies on no position. To change a field, raise `FORMAT` and add a
step to `upgrades.py`.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

FORMAT = 3

Fields = dict[str, Any]

# The module of each kind that can be stored
HOMES = {
    kind: module
    for module, kinds in {
        "display": ("Table",),
        "runner": ("Runner",),
        "inputs.batch": ("Batch", "Source"),
        "inputs.checksums": ("Checksums",),
        "inputs.dates": ("Clock",),
        "inputs.design": ("Design", "FrameDesign", "SubsetDesign"),
        "inputs.forms": ("Entry", "Form", "Image"),
        "inputs.formulas.design": ("FormulaDesign",),
        "inputs.groups": ("GroupedBatch",),
        "inputs.labelled": ("LabelledLayout",),
        "inputs.layout": ("Layout",),
        "inputs.receipts": ("Receipt",),
        "results.estimates": ("Estimates",),
        "linear.collinearity": ("Correlations",),
        "linear.contrasts": ("Contrast",),
        "linear.predictors": ("Columns", "Powers"),
        "linear.result": ("LinearFit",),
        "linear.running": ("RunningOLS",),
        "linear.scaling": ("Standardized",),
        "linear.shrunk": ("ShrunkFit",),
        "nonlinear.inference.derived": ("Derived",),
        "nonlinear.joint.sharing": ("Sharing",),
        "nonlinear.model": ("Model",),
        "nonlinear.problem": ("Problem",),
        "nonlinear.result": ("NonlinearFit",),
        "nonlinear.settings": ("Settings",),
        "selection.candidates": ("Candidates", "KeepColumns"),
        "selection.path": ("StepwisePath",),
        "selection.scoring": ("ScoredSubsets",),
        "selection.simulation": ("Simulated",),
        "selection.table": ("BestSubsets",),
        "transforms": ("LinearizedFit", "Straighten"),
    }.items()
    for kind in kinds
}


def _upgrades() -> Any:
    return importlib.import_module("fastreg.upgrades")  # which knows every layer


def require_known(format: int) -> None:
    if format > FORMAT:
        raise ValueError(
            f"this was stored in format {format} by a newer fastreg, and this one reads formats up to {FORMAT}; "
            "upgrade fastreg"
        )


def restore(format: int, kind: str, fields: Fields) -> Any:
    """What every pickle calls. Its name and arguments must never change."""
    require_known(format)
    fields = fields if format == FORMAT else _upgrades().upgrade(format, kind, fields)
    cls = getattr(importlib.import_module(f"fastreg.{HOMES[kind]}"), kind)
    return cls._restored(fields) if hasattr(cls, "_restored") else cls(**fields)


def stored_as(value: Any, fields: Fields) -> tuple[Any, ...]:
    """For `__reduce__`."""
    return restore, (FORMAT, type(value).__name__, fields)


def stored_by_name[Class: type](cls: Class) -> Class:
    """Make a named tuple pickle its fields by name."""
    cls.__reduce__ = lambda self: stored_as(self, self._asdict())  # type: ignore[method-assign, assignment, misc]
    return cls


def former_names(module: str) -> Callable[[str], Any]:
    """A module's `__getattr__`, for the names that only old pickles ask it for."""

    def find(name: str) -> Any:
        if name.startswith("__") or (module, name) not in _upgrades().FORMER_NAMES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return _upgrades().FORMER_NAMES[module, name]

    return find


class Stored:
    """Pickles its attributes. `_ROW_NAMES` names the rows of those that are tables."""

    _ROW_NAMES: ClassVar[Mapping[str, Sequence[str]]] = {}

    def _attributes(self) -> Fields:
        kind, attributes = type(self), self.__dict__.items()
        return {name: value for name, value in attributes if not isinstance(getattr(kind, name, None), cached_property)}

    def _stored(self) -> Fields:
        fields = self._attributes()
        for name, rows in self._ROW_NAMES.items():
            if fields[name] is not None:
                fields[name] = dict(zip(rows, fields[name], strict=True))
        return fields

    @classmethod
    def _restored(cls, fields: Fields) -> Any:
        restored = object.__new__(cls)
        restored.__dict__.update(fields)  # past the guard of a frozen class
        for name, rows in cls._ROW_NAMES.items():
            if fields[name] is not None:
                restored.__dict__[name] = np.array([fields[name][row] for row in rows])
        return restored

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_as(self, self._stored())

    def __setstate__(self, state: Any) -> None:
        """Only format 1, which was Python's default pickling, comes this way."""
        self.__dict__.update(restore(1, type(self).__name__, state).__dict__)

    def __copy__(self) -> Any:
        copied = object.__new__(type(self))
        copied.__dict__.update(self.__dict__)
        return copied
