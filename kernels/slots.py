"""The global names that a target may replace."""

from collections.abc import Iterable, Mapping
from typing import Any

DEFAULTS: dict[str, Any] = {}


def declare_slots(module_globals: Mapping[str, Any], names: str) -> None:
    """Open some of a module's names, given with spaces between them, to targets. Its values are their defaults."""
    DEFAULTS.update({name: module_globals[name] for name in names.split()})


def require_slots(names: Iterable[str]) -> None:
    """A misspelt name would otherwise leave the default in place, without a word."""
    if unknown := sorted(set(names) - DEFAULTS.keys()):
        raise KeyError(f"no module declares {', '.join(unknown)} as a slot for a target to replace")


def is_slot(name: str, value: Any) -> bool:
    """False for a module's own global that merely has a slot's name."""
    return name in DEFAULTS and DEFAULTS[name] is value
