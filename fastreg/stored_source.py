"""Finds the source of a function's code, so that another version of Python can compile it again."""

import ast
import contextlib
import inspect
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType

type Definition = ast.FunctionDef | ast.Lambda


def _walk_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _walk_code(constant)


def _fingerprint(code: CodeType) -> tuple[object, ...]:
    constants = tuple(_fingerprint(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts)
    return code.co_code, code.co_names, code.co_varnames, constants


@lru_cache(maxsize=16)
def _parse_file(text: str) -> tuple[list[Definition], set[tuple[object, ...]]]:
    """Return the definitions in a file, and the fingerprints of its code: compiled whole, and as a notebook does."""
    tree, fingerprints = ast.parse(text), set()
    for body in (tree.body, *([statement] for statement in tree.body)):
        with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            fingerprints |= set(map(_fingerprint, _walk_code(compile(ast.Module(body, []), "", "exec"))))
    return [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)], fingerprints


def _defines(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return node.name == code.co_name and first_line == code.co_firstlineno
    first, last = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if None not in (a, c) and (a, c) != (b, d)]
    is_here = code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    return is_here and bool(spans) and all(first <= start and end <= last for start, end in spans)


def compile_source(source: str, free_names: tuple[str, ...], filename: str) -> CodeType:
    """Return the code of one definition, whose closure has a cell for each of the `free_names`, in order."""
    outer = ast.parse(f"def __outer({', '.join(free_names)}): pass")
    outer.body[0].body = ast.parse(source).body  # type: ignore[attr-defined]
    _, _, code, *_ = _walk_code(compile(outer, filename, "exec"))
    if code.co_freevars != free_names:
        raise ValueError(f"the source uses the free variables {code.co_freevars}, and the closure has {free_names}")
    return code


def _write_definition(node: Definition) -> str:
    """Defaults, annotations and decorators belong to the function object, and not to its code."""
    (copy,) = ast.parse(ast.unparse(node)).body
    definition = getattr(copy, "value", copy)
    definition.args.defaults, definition.args.kw_defaults = [], [None] * len(definition.args.kwonlyargs)  # type: ignore[union-attr]
    for argument in (item for item in ast.walk(definition.args) if isinstance(item, ast.arg)):  # type: ignore[union-attr]
        argument.annotation = None
    if isinstance(definition, ast.FunctionDef):
        definition.decorator_list, definition.returns, definition.type_params = [], None, []
        definition.name = "__stored"  # so that a recursive call still reads the global or the closure
    return ast.unparse(definition)


@lru_cache(maxsize=256)
def find_source(code: CodeType) -> str | None:
    """Return None if Python has no source for `code`, or its file has been edited since it was compiled."""
    try:
        definitions, fingerprints = _parse_file("".join(inspect.findsource(code)[0]))
        matches = [node for node in definitions if _defines(node, code)]
        if not matches or _fingerprint(code) not in fingerprints:
            return None
        source = _write_definition(matches[-1])
        return source if compile_source(source, code.co_freevars, "").co_names == code.co_names else None
    except OSError, SyntaxError, ValueError:
        return None
