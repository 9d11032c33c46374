"""One node of a factor's syntax tree, as a function of the parts below it that come from columns."""

import ast
import copy
from collections.abc import Mapping
from typing import Any

from .operations import (
    ACCESSORS,
    ALONG_ROWS,
    NAMES,
    Kind,
    kind_by_trial,
    kind_of_function,
    kind_of_method,
    kind_of_operator,
)
from .parsing import Column, compiled, reads_columns

_CONTAINERS = (ast.List, ast.Tuple, ast.Starred, ast.keyword, ast.Dict, ast.Slice)
_OWN_SCOPES = (ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp, ast.IfExp, ast.BoolOp)


class Step:
    """Calling it with values for its `operands` evaluates the node. `function` is what it calls, or `method`."""

    function: Any = None
    method = ""

    def __init__(self, node: ast.expr, scope: Mapping[str, Any]) -> None:
        self.text, self.operands = ast.unparse(node), list[ast.expr]()
        self._scope, self._node, self._is_accessed = dict(scope), copy.deepcopy(node), False
        head: Any = self._node.func if isinstance(self._node, ast.Call) else self._node
        if isinstance(head, ast.Attribute) and reads_columns(head):
            self.method = head.attr
            self._is_accessed = isinstance(head.value, ast.Attribute) and head.value.attr in ACCESSORS
            owner: Any = head.value if self._is_accessed else head
            owner.value = self._operand(owner.value)
        elif head is not self._node and not reads_columns(head):
            self.function = eval(compiled(head), self._scope)
        self._replace_below(self._node, only_names=isinstance(node, _OWN_SCOPES))
        self._code = compiled(self._node)

    def _operand(self, node: ast.expr) -> ast.Name:
        self.operands.append(node)
        return ast.Name(f"_operand_{len(self.operands) - 1}", ast.Load())

    def _replace_below(self, node: ast.AST, only_names: bool) -> None:
        def replaced(child: Any) -> Any:
            if not isinstance(child, ast.AST) or not reads_columns(child):
                return child
            if type(child) is not Column and (only_names or isinstance(child, (*_CONTAINERS, ast.Lambda))):
                self._replace_below(child, only_names or isinstance(child, ast.Lambda))
                return child
            return self._operand(child)  # type: ignore[arg-type]

        for field, value in ast.iter_fields(node):
            setattr(node, field, list(map(replaced, value)) if isinstance(value, list) else replaced(value))

    def _evaluate(self, code: Any, values: Any, **more: Any) -> Any:
        return eval(code, self._scope | {f"_operand_{i}": value for i, value in enumerate(values)} | more)

    def __call__(self, *values: Any) -> Any:
        return self._evaluate(self._code, values)

    def arguments(self, *values: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Of a call, by position and by keyword."""
        call: Any = copy.copy(self._node)
        call.func = ast.Name("_gather", ast.Load())
        return self._evaluate(compiled(call), values, _gather=lambda *given, **named: (given, named))

    @property
    def is_call(self) -> bool:
        return isinstance(self._node, ast.Call)

    def is_arithmetic(self) -> bool:
        if self.method:
            return self.method in ALONG_ROWS or self.kind(1) is Kind.ARITHMETIC
        return self.function not in (NAMES["I"], NAMES["C"]) and self.kind(len(self.operands)) is Kind.ARITHMETIC

    def kind(self, columns: int) -> Kind:
        """`columns` of the operands have a value for each row."""
        if self._is_accessed:
            return Kind.UNKNOWN if self.method in ("cat", "get_dummies") else Kind.LOOKUP
        if self.method:
            return kind_of_method(self.method, columns, {word.arg for word in getattr(self._node, "keywords", ())})
        if self.function is None:
            return kind_of_operator(self._node)
        known = kind_of_function(self.function, columns)
        return kind_by_trial(self, len(self.operands)) if known is Kind.UNKNOWN else known
