"""From the text of a formula to its terms, and from each factor to a syntax tree whose columns are known."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import formulaic
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from ...snapshots import take_snapshot
from .limits import require_low_order, require_small_expansion

HOW_TO_SQUARE = "write I(x**2) for a squared column"
_QUOTED = re.compile(r"""("(?:\\.|[^"])*"|'(?:\\.|[^'])*')|`([^`]*)`""")
# Their later arguments are settings, even if they happen to have a value for each row
_TAKE_SETTINGS = frozenset(["C", "bs", "cc", "cr", "cs", "cut", "qcut", "digitize", "interp", "isin", "quantile"])


class Factor(NamedTuple):
    text: str
    kind: str  # "lookup", "python" or "literal"


Terms = tuple[tuple[Factor, ...], ...]


class Column(ast.Name):
    """A name that has a value for each row."""


Column.__name__ = "Name"  # by which `ast.unparse` finds how to write it


@contextmanager
def explaining(formula: str) -> Iterator[None]:
    """Turn formulaic's complaints into a ValueError."""
    try:
        yield
    except (FormulaicError, SyntaxError) as error:
        raise ValueError(f"cannot use the formula {formula!r}: {error}") from error


def plain_terms(side: Any) -> Terms:
    return tuple(tuple(Factor(factor.expr, factor.eval_method.value) for factor in term.factors) for term in side)


def parse(formula: str, intercept: bool, dot: list[str]) -> tuple[Terms, Terms]:
    """The two sides. `dot` lists the columns that a dot may stand for."""
    _refuse_powers(formula)
    with explaining(formula):
        require_small_expansion(formula, context := {"__formulaic_variables_available__": dot}, len(dot))
        parsed: Any = formulaic.Formula(formula if intercept else f"{formula} - 1", _context=context)
    if not hasattr(parsed, "lhs"):
        raise ValueError(f"the formula {formula!r} has no response; write it before the ~")
    if isinstance(parsed.lhs, tuple) or isinstance(parsed.rhs, tuple):
        raise ValueError(f"the formula {formula!r} has several parts; for a fit per group pass by=")
    require_low_order(right := plain_terms(parsed.rhs))
    return plain_terms(parsed.lhs), right


def _refuse_powers(formula: str) -> None:
    """In a formula x^2 is x crossed with itself, which is x: never what its writer meant."""
    bare, changed = re.sub(r"`[^`]*`|\{[^}]*\}", "x", formula), 1
    while changed:  # reduce each call, and each bracket around one name, to a name
        bare, changed = re.subn(r"[\w.]+\((?:[^()]|\([^()]*\))*\)|\(\s*[\w.]*\w\s*\)", "x", bare)
    if re.search(r"\w\s*(\^|\*\*)", bare):
        raise ValueError(f"in {formula!r} a power only crosses terms; {HOW_TO_SQUARE}")


def factors_of(terms: Terms) -> list[Factor]:
    """Each once, without the literals."""
    return list(dict.fromkeys(factor for term in terms for factor in term if factor.kind != "literal"))


def syntax_of(factor: Factor) -> ast.expr:
    """A name in backticks becomes a name like any other."""
    if factor.kind == "lookup":
        return ast.Name(factor.text, ast.Load())
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        if match[2] is not None:
            quoted[name := f"_quoted_{len(quoted)}"] = match[2]
        return match[1] or f" {name} "

    tree = ast.parse(_QUOTED.sub(stand_in, factor.text).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = quoted.get(node.id, node.id)
    return tree


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def reads_columns(node: ast.AST) -> bool:
    return any(type(part) is Column for part in ast.walk(node))


def compiled(node: ast.expr) -> Any:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


class Binder(ast.NodeTransformer):
    """Marks the columns in a syntax tree, and collects in `context` the caller's other names that it uses.

    `adopt(text, value)` says whether a value of the caller's, such as `extra` or `df.x`, has become a column.
    """

    def __init__(
        self, columns: Collection[str], visible: Mapping[str, Any], adopt: Callable[[str, Any], bool] | None = None
    ) -> None:
        self._columns, self._visible, self._adopt = columns, visible, adopt
        self._own_names: set[str] = set()  # of lambdas and comprehensions
        self.context: dict[str, Any] = {}
        self._attributes: set[str] = set()

    def bind(self, factor: Factor) -> ast.expr:
        tree = syntax_of(factor)
        self._own_names = {
            getattr(node, "arg", None) or last_name(node)
            for node in ast.walk(tree)
            if isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store)
        }
        tree = self.visit(tree)
        self._attributes |= {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if type(node) is ast.Name and node.id in self._visible and node.id not in self._own_names:
                value = eval(node.id, {node.id: self._visible[node.id]})  # which resolves a lazy import
                if callable(value) or node not in called:
                    self.context[node.id] = take_snapshot(value, self._attributes)
        return tree if factor.kind != "lookup" or reads_columns(tree) or factor.text in self.context else _column(tree)

    def _as_column(self, node: ast.expr) -> ast.expr:
        if reads_columns(node):
            return node
        text = ast.unparse(node)
        return _column(node) if text in self._columns or self._is_adopted(text, node) else node

    def _is_adopted(self, text: str, node: ast.expr) -> bool:
        if self._adopt is None:
            return False
        try:
            value = eval(compiled(node), {**TRANSFORMS, **self._visible})
        except Exception:  # it will fail again where it is used, with the term named
            return False
        return self._adopt(text, value)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return node if node.id in self._own_names else self._as_column(node)

    def visit_Attribute(self, node: Any) -> ast.expr:
        whole = node if reads_columns(node) or self._names_a_column(node) else self._as_column(node)
        return whole if whole is not node else self.generic_visit(node)  # type: ignore[return-value]

    visit_Subscript = visit_Attribute

    def _names_a_column(self, node: ast.expr) -> bool:
        return any(isinstance(part, ast.Name) and part.id in self._columns for part in ast.walk(node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if last_name(node.func) == "Q" and node.args and isinstance(node.args[0], ast.Constant):
            return Column(str(node.args[0].value), ast.Load())
        if isinstance(node.func, ast.Attribute):
            node.func.value = self.visit(node.func.value)
        is_method, adopt = reads_columns(node.func), self._adopt
        for place, argument in enumerate([*node.args, *node.keywords], is_method):
            self._adopt = None if place and last_name(node.func) in _TAKE_SETTINGS else adopt
            if isinstance(argument, ast.keyword):
                argument.value = self.visit(argument.value)
            else:
                node.args[place - is_method] = self.visit(argument)
        self._adopt = adopt
        return self._as_column(node)


def _column(node: ast.expr) -> Column:
    return Column(ast.unparse(node), ast.Load())
