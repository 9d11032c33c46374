"""Optional packages, which load on use."""

import importlib
from functools import lru_cache
from types import ModuleType


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, from fastreg's '{extra}' extra: "
            f"run `pip install '.[{extra}]'` in a checkout of fastreg"
        ) from error


def comes_from(value: object, *packages: str) -> bool:
    """Whether `value` is an instance of a class from one of `packages`, found without importing them."""
    return not _packages_of(type(value)).isdisjoint(packages)  # type: ignore[arg-type]


@lru_cache(256)
def _packages_of(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)
