"""Rejects a formula that would take minutes to expand or to evaluate, before that work starts."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from formulaic.parser import DefaultFormulaParser

MAX_TERM_COUNT = 20_000
MAX_INTERACTION_ORDER = 10
MAX_BASIS_SIZE = 1_000
_MAX_POWER_PRODUCTS = 200_000  # formulaic expands a power of m terms through all m**k ordered products


def _count_terms(node: Any, dot_size: int) -> int:
    """Return an upper bound for a node of formulaic's syntax tree. Raises if some part exceeds a limit."""
    chained_count = 0
    while len(getattr(node, "args", ())) == 2 and node.operator.symbol in ("+", "-"):  # too long a chain to recurse on
        chained_count += _count_terms(node.args[1], dot_size) * (node.operator.symbol == "+")
        node = node.args[0]
    counts = [_count_terms(argument, dot_size) for argument in getattr(node, "args", ())]
    match node.operator.symbol if hasattr(node, "operator") else None:
        case None:
            count = 1
        case ".":
            return chained_count + dot_size
        case ":":
            count = math.prod(counts)
        case "*":
            count = sum(counts) + math.prod(counts)
        case "**" | "^" if str(node.args[1]).isdigit():
            power = int(str(node.args[1]))
            if counts[0] ** min(power, 64) > _MAX_POWER_PRODUCTS:
                raise ValueError(
                    f"the formula crosses {counts[0]:,} terms to the power {power}, "
                    f"which exceeds the limit of {_MAX_POWER_PRODUCTS:,} products"
                )
            count = sum(math.comb(counts[0], size + 1) for size in range(min(power, counts[0])))
        case _:
            return chained_count + sum(counts)
    if count > MAX_TERM_COUNT:
        raise ValueError(f"the formula expands to {count:,} terms or more; the limit is {MAX_TERM_COUNT:,}")
    return chained_count + count


def require_small_expansion(formula: str, context: Mapping[str, Any], dot_size: int) -> None:
    if any(symbol in formula for symbol in "*^:"):
        _count_terms(DefaultFormulaParser().get_ast(formula, context=dict(context)), dot_size)


def require_low_order(terms: Sequence[Sequence[Any]]) -> None:
    if (order := max(map(len, terms), default=0)) > MAX_INTERACTION_ORDER:
        raise ValueError(f"the formula has an interaction of {order} factors; the limit is {MAX_INTERACTION_ORDER}")


def require_small_basis(function: Callable[..., Any], given: Sequence[Any], named: Mapping[str, Any]) -> None:
    """Check the size arguments of a spline or a polynomial."""
    arguments = dict(zip(inspect.signature(function).parameters, given, strict=False)) | dict(named)
    for name in ("df", "degree"):
        if (arguments.get(name) or 0) > MAX_BASIS_SIZE:
            raise ValueError(f"{name}={arguments[name]:,} exceeds the limit of {MAX_BASIS_SIZE:,}")
