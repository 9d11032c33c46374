"""All of fastreg's compiled arithmetic.

`ols`, `make_fitter` and `best_subsets` are for use inside your own `@njit` code. The rest is internal.
"""

from typing import Any

from .interrupts import defer_interrupt

__all__ = ["best_subsets", "make_fitter", "ols"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with defer_interrupt():
        from .. import embedding  # which traces models, and so lives above the kernels

    return getattr(embedding, name) if name == "make_fitter" else getattr(embedding, f"make_{name}")()
