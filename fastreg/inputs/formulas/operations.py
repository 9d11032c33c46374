"""What is known of the operations in a formula: which work row by row, and what each makes of a gap."""

import ast
import enum
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas
from formulaic.transforms import TRANSFORMS
from numpy.lib.mixins import NDArrayOperatorsMixin


class Kind(enum.Enum):
    """All but the last work row by row."""

    ARITHMETIC = enum.auto()  # a gap stays a gap, and any other NaN that comes out is invalid
    LOOKUP = enum.auto()  # sees only the rows without gaps; a NaN that comes out is a gap
    CHOICE = enum.auto()  # a gap in its condition stays a gap
    SEES_GAPS = enum.auto()
    UNKNOWN = enum.auto()


def _table(**names: str) -> dict[str, Kind]:
    return {name: Kind[kind] for kind, listed in names.items() for name in listed.split()}


_METHODS = _table(
    ARITHMETIC="abs add sub mul div truediv floordiv mod pow",
    LOOKUP="astype round clip between eq ne lt le gt ge isin map apply",
    CHOICE="where mask",
    SEES_GAPS="isna notna isnull notnull fillna combine_first replace to_numpy values copy",
)
_FUNCTIONS = _table(
    ARITHMETIC="sinc abs pow",
    LOOKUP="clip round around digitize interp isin cut to_numeric to_datetime",
    CHOICE="where select",
    SEES_GAPS="isnan isfinite fmax fmin nan_to_num isna isnull notna notnull asarray array column_stack",
)
_READ_OTHERS_WHOLE = frozenset(["isin", "map", "apply", "replace", "digitize", "interp", "cut"])  # after the first
ACCESSORS = ("dt", "str")

# Methods that pandas can apply to all groups at once
ALONG_ROWS = frozenset(
    ["shift", "diff", "pct_change", "cumsum", "cumprod", "cummax", "cummin", "rank", "ffill", "bfill"]
)
SUMMARIES = frozenset(["mean", "sum", "min", "max", "std", "var", "median", "count"])

NAMES = TRANSFORMS | {"pd": pandas, "exp10": lambda x: np.power(10.0, x)}  # formulaic's exp10 is x**10


def kind_of_operator(node: ast.expr) -> Kind:
    if isinstance(node, ast.Compare):
        is_plain = len(node.ops) == 1 and not isinstance(node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot)
        return Kind.LOOKUP if is_plain else Kind.UNKNOWN
    if not isinstance(node, ast.BinOp | ast.UnaryOp) or isinstance(node.op, ast.MatMult | ast.Not):
        return Kind.UNKNOWN
    # pandas' logic knows that `True | gap` is true.
    return Kind.SEES_GAPS if isinstance(node.op, ast.BitAnd | ast.BitOr | ast.Invert) else Kind.ARITHMETIC


def kind_of_method(name: str, columns: int, keywords: set[str | None]) -> Kind:
    if (name in _READ_OTHERS_WHOLE and columns > 1) or keywords & {"method", "limit", "by_row"}:
        return Kind.UNKNOWN
    return Kind.SEES_GAPS if "fill_value" in keywords and name in _METHODS else _METHODS.get(name, Kind.UNKNOWN)


def kind_of_function(function: Any, columns: int) -> Kind:
    name = getattr(function, "__name__", "")
    if isinstance(function, np.ufunc):
        return Kind.UNKNOWN if function.signature else _FUNCTIONS.get(name, Kind.ARITHMETIC)
    is_known = str(getattr(function, "__module__", "")).partition(".")[0] in ("numpy", "pandas", "builtins")
    if not is_known or (name in _READ_OTHERS_WHOLE and columns > 1):
        return Kind.UNKNOWN
    return _FUNCTIONS.get(name, Kind.UNKNOWN)


class _AnyRow(NDArrayOperatorsMixin):
    """Stands in for a column, and allows only what works row by row."""

    def __init__(self) -> None:
        self.kinds: set[Kind] = set()

    def _allow(self, kind: Kind, operands: Any) -> "_AnyRow":
        if kind is Kind.UNKNOWN or any(item is not self and np.ndim(item) for item in operands):
            raise TypeError
        self.kinds.add(kind)
        return self

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> "_AnyRow":
        return self._allow(kind_of_function(ufunc, 1) if method == "__call__" else Kind.UNKNOWN, operands)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, options: Any) -> "_AnyRow":
        return self._allow(kind_of_function(function, 2), operands)

    def __getattr__(self, name: str) -> Callable[..., "_AnyRow"]:
        if name not in _METHODS:
            raise AttributeError(name)

        def method(*operands: Any, **options: Any) -> "_AnyRow":
            kind = kind_of_method(name, 2, set(options))
            return self._allow(Kind.SEES_GAPS if kind is Kind.CHOICE else kind, operands)  # which may make gaps

        return method

    def __bool__(self) -> bool:
        raise TypeError

    def __array__(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError


def kind_by_trial(function: Callable[..., Any], columns: int) -> Kind:
    """Of a user's own function, from what it does to stand-ins for its columns."""
    row = _AnyRow()
    try:
        is_row_wise = function(*[row] * columns) is row
    except Exception:
        return Kind.UNKNOWN
    if not is_row_wise:
        return Kind.UNKNOWN
    return Kind.SEES_GAPS if Kind.SEES_GAPS in row.kinds else Kind.ARITHMETIC
