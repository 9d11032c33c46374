"""Rewrites a function's named tuples as plain ones, which are all that the GPU's compiler has."""

import ast
import inspect
import textwrap
from functools import cache
from types import CodeType

from ..compiler import Function
from ..workspace import FIELD_PLACES, RECORDS


class _Flattener(ast.NodeTransformer):
    def __init__(self, function: Function) -> None:
        self._globals = function.__globals__

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr not in FIELD_PLACES:
            return node
        return ast.copy_location(ast.Subscript(node.value, ast.Constant(FIELD_PLACES[node.attr]), node.ctx), node)

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        called = self._globals.get(node.func.id) if isinstance(node.func, ast.Name) else None
        is_record = isinstance(called, type) and called in RECORDS
        return ast.copy_location(ast.Tuple(node.args, ast.Load()), node) if is_record else node


@cache
def with_plain_tuples(function: Function) -> CodeType:
    """The code of `function`, with an index for each field of a `portable` tuple."""
    code = function.__code__
    if not any(name in FIELD_PLACES or function.__globals__.get(name) in tuple(RECORDS) for name in code.co_names):
        return code
    tree = _Flattener(function).visit(ast.parse(textwrap.dedent(inspect.getsource(function))))
    module = compile(
        ast.fix_missing_locations(ast.increment_lineno(tree, code.co_firstlineno - 1)), code.co_filename, "exec"
    )
    return next(item for item in module.co_consts if isinstance(item, CodeType) and item.co_name == code.co_name)
