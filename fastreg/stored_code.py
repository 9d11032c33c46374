"""Stores users' functions by value, and opens them under another version of Python.

Bytecode of another version could crash the interpreter, so it is never run. A function is compiled again from its
source, if that was stored. Python 3.11's bytecode, which fastreg 0.1 stored, is translated if it has no branches or
loops. Any other function is replaced by one that says why it cannot be called.
"""

import ast
import builtins
import inspect
import io
import operator
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

from .snapshots import is_library, take_snapshot
from .stored_source import compile_source, find_source

type Version = tuple[int, int] | None  # of Python; format 1 does not say
type Sources = dict[tuple[str, int, bytes], str]  # by qualified name, first line, and bytecode with line table
type Code = tuple[Version, bytes] | tuple[Version, bytes, Sources]

_THIS_PYTHON = sys.version_info[:2]
_CACHED_FUNCTION = type(lru_cache(print))
_NESTING_MODULES = ("numba.core.serialize", "marshal", "dill")  # which hold pickles or code of their own
_ONLY_BEFORE_3_14 = {149, 151}  # opcodes; every function had one

# Python 3.11's opcodes: the words of cache after each, and for the plain ones their operands and source
_CACHES = {25: 4, 92: 1, 106: 4, 107: 2, 116: 5, 122: 1, 160: 10, 166: 1, 171: 4}
_RESUME = 151
_IDLE = {9, 149, _RESUME, 166}
_PLAIN = {10: (1, "+{}"), 11: (1, "-{}"), 15: (1, "~{}"), 25: (2, "{}[{}]")}
_OPERATORS = ("+", "&", "//", "<<", "@", "*", "%", "|", "**", ">>", "-", "/", "^")  # then the same, in place
_COMPARISONS = ("<", "<=", "==", "!=", ">", ">=")
_COLLECTIONS = {102: "({})", 103: "[{}]", 133: "slice({})"}


class _Parts(NamedTuple):
    """The arguments of `CodeType`, which are the same from Python 3.11 on."""

    positional: int
    positional_only: int
    keyword_only: int
    locals: int
    stack: int
    flags: int
    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]
    variables: tuple[str, ...]
    file: str
    name: str
    full_name: str
    first_line: int
    lines: bytes
    handlers: bytes
    free: tuple[str, ...]
    cells: tuple[str, ...]


class _Untranslatable(Exception):
    pass


def _instructions(bytecode: bytes) -> Iterator[tuple[int, int]]:
    """Python 3.12 has other lengths of cache wherever it gives one of these opcodes another meaning."""
    place = 0
    while place < len(bytecode):
        end = place + 2 + 2 * _CACHES.get(bytecode[place], 0)
        if any(bytecode[place + 2 : end]):
            raise _Untranslatable
        yield bytecode[place], bytecode[place + 1]
        place = end


class _Translator:
    """Gives each value on the stack a variable of its own, so that the order of evaluation is kept."""

    def __init__(self, parts: _Parts) -> None:
        self._parts, self._keywords = parts, tuple[str, ...]()
        self._stack: list[str] = []
        self.lines: list[str] = []

    def _push(self, source: str) -> None:
        self._stack.append(name := f"_value_{len(self.lines)}")
        self.lines.append(f"{name} = {source}")

    def _pop(self, count: int) -> list[str]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _call(self, count: int) -> None:
        _, function, *arguments = self._pop(count + 2)
        labels, self._keywords = [""] * (count - len(self._keywords)) + [f"{name}=" for name in self._keywords], ()
        self._push(f"{function}({', '.join(map(str.__add__, labels, arguments, strict=True))})")

    def _operate(self, number: int) -> None:
        (left, right), symbol = self._pop(2), _OPERATORS[number % len(_OPERATORS)]
        self._push(f"{left} {symbol} {right}" if number < len(_OPERATORS) else left)
        self.lines += [f"{self._stack[-1]} {symbol}= {right}"] * (number >= len(_OPERATORS))

    def add(self, opcode: int, argument: int) -> None:
        parts, stack = self._parts, self._stack
        match opcode:
            case _ if opcode in _IDLE:
                pass
            case _ if opcode in _PLAIN:
                self._push(_PLAIN[opcode][1].format(*self._pop(_PLAIN[opcode][0])))
            case _ if opcode in _COLLECTIONS:
                self._push(_COLLECTIONS[opcode].format("".join(f"{item}, " for item in self._pop(argument))))
            case 2:  # PUSH_NULL, which lies under a function
                stack.append("")
            case 83:  # RETURN_VALUE
                self.lines.append(f"return {stack.pop()}")
            case 92:  # UNPACK_SEQUENCE
                whole, items = stack.pop(), [f"_item_{len(self.lines)}_{i}" for i in range(argument)]
                self.lines.append(f"[{', '.join(items)}] = {whole}")
                stack += items[::-1]
            case 99:  # SWAP
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case 100 if not isinstance(parts.constants[argument], CodeType):  # LOAD_CONST
                self._push(ast.unparse(ast.Constant(parts.constants[argument])))
            case 106 | 160:  # LOAD_ATTR, LOAD_METHOD
                owner = stack.pop()
                stack += [""] * (opcode == 160)
                self._push(f"{owner}.{parts.names[argument]}")
            case 107:  # COMPARE_OP
                self._push(f" {_COMPARISONS[argument]} ".join(self._pop(2)))
            case 116:  # LOAD_GLOBAL
                stack += [""] * (argument & 1)
                self._push(parts.names[argument >> 1])
            case 122:  # BINARY_OP
                self._operate(argument)
            case 124 | 137:  # LOAD_FAST, LOAD_DEREF
                self._push((*parts.variables, *parts.free)[argument])
            case 125:  # STORE_FAST
                self.lines.append(f"{parts.variables[argument]} = {stack.pop()}")
            case 171:  # CALL
                self._call(argument)
            case 172:  # KW_NAMES
                self._keywords = parts.constants[argument]
            case _:
                raise _Untranslatable


def _body(parts: _Parts) -> list[str]:
    translator = _Translator(parts)
    try:
        hides_slice = "slice" in (*parts.variables, *parts.free, *parts.names)
        if parts.handlers or parts.cells or hides_slice or _RESUME not in parts.bytecode[::2]:
            raise _Untranslatable
        for opcode, argument in _instructions(parts.bytecode):
            translator.add(opcode, argument)
    except _Untranslatable, IndexError:
        reason = (
            f"the function {parts.name} was stored under another version of Python, and cannot run under this one. "
            "Fit again, with the stored estimates as the start, or use that Python"
        )
        return [f"raise RuntimeError({reason!r})"]
    return translator.lines


def _heading(parts: _Parts) -> str:
    """Defaults belong to the function, and not to its code."""
    names = [name if name.isidentifier() else f"_{index}" for index, name in enumerate(parts.variables)]
    count = parts.positional + parts.keyword_only
    listed, keywords, rest = names[: parts.positional], names[parts.positional : count], names[count:]
    listed[parts.positional_only : parts.positional_only] = ["/"] * bool(parts.positional_only)
    listed += [f"*{rest.pop(0)}"] if parts.flags & inspect.CO_VARARGS else ["*"] * bool(keywords)
    return ", ".join([*listed, *keywords, *([f"**{rest[0]}"] if parts.flags & inspect.CO_VARKEYWORDS else [])])


def _write_source(parts: _Parts) -> str:
    body = "\n    ".join([*_body(parts), f"[{', '.join(parts.free)}]"])
    return f"def __stored({_heading(parts)}):\n    {body}"


def _make_code(version: Version, sources: Sources, *arguments: Any) -> CodeType:
    parts = _Parts(*arguments)
    if version is None and _THIS_PYTHON == (3, 14) and _ONLY_BEFORE_3_14.isdisjoint(parts.bytecode[::2]):
        return CodeType(*arguments)
    source = sources.get((parts.full_name, parts.first_line, parts.bytecode + parts.lines)) or _write_source(parts)
    code = compile_source(source, parts.free, f"<{parts.name}, as it was stored>")
    return code.replace(co_name=parts.name, co_qualname=parts.full_name)


class _ForeignUnpickler(pickle.Unpickler):
    def __init__(self, version: Version, pickled: bytes, sources: Sources | None = None) -> None:
        super().__init__(io.BytesIO(pickled))
        self._make_code = partial(_make_code, version, sources or {})

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_NESTING_MODULES) or (module.endswith("pickle") and name.lstrip("_") == "loads"):
            raise pickle.UnpicklingError(f"{module}.{name} would load bytecode of another version of Python")
        if module == "dataclasses" and name.startswith("_") and name.endswith("_TYPE"):  # sentinels, which vary
            return object
        if (module, name) == ("builtins", "frozendict"):  # from Python 3.15 on
            return getattr(builtins, name, dict)
        found: Callable[..., Any] = super().find_class(module, name)
        if "cloudpickle" in module and name == "_builtin_type":
            return lambda kind: self._make_code if kind == "CodeType" else found(kind)
        return found


def _reduce_by_value(value: Any) -> Any:
    """Return how to pickle what would otherwise be stored by a name, or with bytecode that is out of reach."""
    kind = type(value)
    if kind is _CACHED_FUNCTION and not is_library(value.__module__):
        parameters = value.cache_parameters()
        return cache_function, (take_snapshot(value.__wrapped__), parameters["maxsize"], parameters["typed"])
    if isinstance(value, tuple) and hasattr(kind, "_fields") and not is_library(kind.__module__):
        return operator.call, (tuple.__new__, kind, tuple(value))  # its own __new__ is generated, and has no source
    if kind.__module__.startswith("numba") and hasattr(value, "py_func"):
        return partial(sys.modules["numba"].jit, **value.targetoptions), (take_snapshot(value.py_func),)
    return NotImplemented


def cache_function(function: Callable[..., Any], maxsize: int | None, typed: bool) -> Any:
    """Rebuilds a cached function. Pickles name it."""
    return lru_cache(maxsize, typed)(function)


def raise_unavailable(message: str, *arguments: Any, **options: Any) -> Any:
    """Stands for a function that could not be stored or opened. Pickles name it."""
    raise RuntimeError(message)


class UnavailableNames(dict[str, Any]):
    """Stands for the caller's names in a formula, if they could not be opened. Any use calls `fail`."""

    def __init__(self, fail: Callable[..., Any]) -> None:
        self.fail = fail

    def __contains__(self, name: object) -> bool:
        return bool(self.fail())


def store_code(value: Any) -> Code:
    """Pickle anything that may hold lambdas, closures and modules, with the source of each function."""
    import cloudpickle

    buffer, sources = io.BytesIO(), dict[tuple[str, int, bytes], str]()

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if type(item) is CodeType and (source := find_source(item)):
                sources[item.co_qualname, item.co_firstlineno, item.co_code + item.co_linetable] = source
            reduced = _reduce_by_value(item)
            return super().reducer_override(item) if reduced is NotImplemented else reduced

    try:
        Pickler(buffer).dump(value)
    except Exception as error:  # such as a lock among the globals; the result's numbers are still worth storing
        return _THIS_PYTHON, pickle.dumps(_Failure(f"{type(error).__name__}: {error}")), {}
    return _THIS_PYTHON, buffer.getvalue(), sources


class _Failure(NamedTuple):
    reason: str

    def __reduce__(self) -> tuple[Any, ...]:
        return raise_unavailable, (f"it could not be stored ({self.reason})",)


def open_code(code: Code, make_fallback: Callable[[Callable[..., Any]], Any] = lambda fail: fail) -> Any:
    """If it cannot be opened, return `make_fallback` of a function that raises an error naming the cause."""
    try:
        return pickle.loads(code[1]) if code[0] == _THIS_PYTHON else _ForeignUnpickler(*code).load()
    except Exception as error:
        origin = "" if code[0] == _THIS_PYTHON else " by another version of Python"
        message = (
            f"the function that was stored with this result{origin} cannot be opened: {error}. "
            "Fit again, with the stored estimates as the start, or open it where it was stored"
        )
        return make_fallback(partial(raise_unavailable, message))
