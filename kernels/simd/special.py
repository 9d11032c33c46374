"""Functions with no vector form, which run lane by lane through SciPy or the C library."""

import ctypes
from functools import cache
from typing import Any

from llvmlite import binding

from .elementary import in_double
from .lanes import elementwise
from .vector import I32

C_LIBRARY = {
    "arcsin": "asin",
    "arccos": "acos",
    "arctan2": "atan2",
    "arcsinh": "asinh",
    "arccosh": "acosh",
    "arctanh": "atanh",
    "cbrt": "cbrt",
    "hypot": "hypot",
}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _scipy_address(name: str, arity: int) -> int:
    """The all-double version of a function in `scipy.special.cython_special`."""
    from scipy.special import cython_special

    wanted = f"double ({'double, ' * arity}int __pyx_skip_dispatch)".encode()
    for exported, capsule in cython_special.__pyx_capi__.items():
        if exported.removeprefix("__pyx_fuse_").lstrip("0123456789_") == name and _capsule_name(capsule) == wanted:
            return int(_capsule_pointer(capsule, wanted))
    raise LookupError(f"scipy.special.{name} has no compiled form for {arity} real arguments")


@cache
def scalar_function(name: str, arity: int) -> Any:
    """An intrinsic for the NumPy or SciPy function `name`. Call this before loading a kernel that uses it."""
    if name in C_LIBRARY:
        symbol, extra = C_LIBRARY[name], []
    else:
        symbol, extra = f"fastreg_special_{name}", [I32(0)]
        binding.add_symbol(symbol, _scipy_address(name, arity))
    return elementwise(in_double(lambda first, *others: first.lane_by_lane(symbol, *others, extra=extra)), arity)
