"""The table of library functions that have a traced form."""

from collections.abc import Callable
from typing import Any

Handler = Callable[..., Any]

HANDLERS: dict[str, Handler] = {}  # by names such as "numpy.convolve", "signal.lfilter" or "ndarray.reshape"
TAKE_MASKS: set[str] = set()  # those that may be given the points that a traced mask selects
CALL_BACK: set[str] = set()  # those that call the model's own functions, whose closures may hold parameters


def handles(package: str, names: str, *marks: set[str]) -> Callable[[Handler], Handler]:
    """Declare a function as the traced form of some, given with spaces between them."""

    def register(handler: Handler) -> Handler:
        for name in (f"{package}.{name}" for name in names.split()):
            HANDLERS[name] = handler
            for mark in marks:
                mark.add(name)
        return handler

    return register


def name_of(function: Any) -> str:
    """Its key in `HANDLERS`. Going by name spares importing the parts of SciPy that a model does not use."""
    named = function if hasattr(function, "__name__") else type(function)
    if (owner := getattr(named, "__objclass__", None)) is not None:
        return f"{owner.__name__}.{named.__name__}"
    package, *inner = (getattr(named, "__module__", None) or "").split(".")
    is_inner = inner and (package == "scipy" or inner[0] in ("fft", "linalg", "polynomial"))
    return f"{inner[0] if is_inner else package}.{named.__name__}"
