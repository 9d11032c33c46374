"""Fast, accurate regression for one problem or millions: linear, nonlinear, and subset selection."""

import lazy_loader

from .kernels.interrupts import defer_interrupt

# The exports are listed in __init__.pyi. Each loads on first use, so a program pays only for the jobs it runs.
_load_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = defer_interrupt()(_load_export)
