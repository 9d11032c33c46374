"""LLVM vectors as Numba scalar types, and their operators.

Operators are lowered straight to instructions: going through `@overload` would compile a function for each.
"""

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model

from ..internals import type_operator
from .vector import I32, Vector

VECTOR_BYTES = 64  # narrower processors split a vector over several registers


class Lanes(types.Type):
    """`width` numbers, or truth values, handled as one."""

    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"lanes{width}_{element}")

    @property
    def mask(self) -> "Lanes":
        return Lanes(types.boolean, self.width)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


DOUBLES = Lanes(types.float64, VECTOR_BYTES // 8)
SINGLES = Lanes(types.float32, VECTOR_BYTES // 4)


def common_type(*kinds: Any) -> Any:
    """The lane type among `kinds`; float64 if all are scalars."""
    return next((kind for kind in kinds if isinstance(kind, Lanes)), types.float64)


def coerce(context: Any, builder: Any, value: Any, kind: Any, wanted: Any) -> Any:
    """Convert a scalar to `wanted`, broadcasting it if that is a lane type."""
    if isinstance(kind, Lanes):
        return value
    if not isinstance(wanted, Lanes):
        return context.cast(builder, value, kind, wanted)
    empty = ir.Constant(context.get_value_type(wanted), ir.Undefined)
    first = Vector(builder, builder.insert_element(empty, context.cast(builder, value, kind, wanted.element), I32(0)))
    return first.shuffle(first, [0] * wanted.width).value


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    """A Numba code generator that calls `emit(builder, *values)` with its arguments in their common type."""

    def generate(context: Any, builder: Any, call: Any, values: Sequence[Any]) -> Any:
        wanted = common_type(*call.args)
        return emit(
            builder, *(coerce(context, builder, v, kind, wanted) for v, kind in zip(values, call.args, strict=True))
        )

    return generate


def elementwise(emit: Callable[..., Vector], arity: int = 1) -> Any:
    """An intrinsic from a function of `Vector`s. Given only scalars it works on a vector of one."""

    def on_values(builder: Any, *values: Any) -> Any:
        if isinstance(values[0].type, ir.VectorType):
            return emit(*(Vector(builder, value) for value in values)).value
        empty = ir.Constant(ir.VectorType(values[0].type, 1), ir.Undefined)
        result = emit(*(Vector(builder, builder.insert_element(empty, value, I32(0))) for value in values))
        return builder.extract_element(result.value, I32(0))

    def typer(typing: Any, *kinds: Any, **named: Any) -> Any:
        return common_type(*kinds)(*kinds), _lowering(on_values)

    names = ["typing", *"abcd"[:arity]]  # Numba reads the number of arguments from the signature
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    typer.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return intrinsic(typer)


def _define_operator(
    symbols: Sequence[Any], emit: Callable[..., Any], *, arity: int = 2, compares: bool = False
) -> None:
    def find_signature(kinds: Sequence[Any]) -> Any:
        lanes = common_type(*kinds)
        if isinstance(lanes, Lanes) and all(kind == lanes or isinstance(kind, _SCALARS) for kind in kinds):
            return (lanes.mask if compares else lanes)(*(types.unliteral(kind) for kind in kinds))
        return None

    mixed = [pair for scalar in _SCALARS for pair in ((Lanes, scalar), (scalar, Lanes))]
    for symbol in symbols:
        type_operator(symbol, find_signature)
        for pattern in [(Lanes,)] if arity == 1 else [(Lanes, Lanes), *mixed]:
            lower_builtin(symbol, *pattern)(_lowering(emit))


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


_SCALARS = (types.Number, types.Boolean)
_define_operator([operator.add, operator.iadd], _arithmetic("fadd"))
_define_operator([operator.sub, operator.isub], _arithmetic("fsub"))
_define_operator([operator.mul, operator.imul], _arithmetic("fmul"))
_define_operator([operator.truediv, operator.itruediv], _arithmetic("fdiv"))
_define_operator([operator.and_, operator.iand], lambda builder, a, b: builder.and_(a, b))
_define_operator([operator.or_, operator.ior], lambda builder, a, b: builder.or_(a, b))
_define_operator([operator.invert], lambda builder, a: (~Vector(builder, a)).value, arity=1)
_define_operator([operator.neg], lambda builder, a: builder.fneg(a), arity=1)
_define_operator([abs], lambda builder, a: abs(Vector(builder, a)).value, arity=1)
_define_operator([operator.lt], _comparison("<"), compares=True)
_define_operator([operator.le], _comparison("<="), compares=True)
_define_operator([operator.gt], _comparison(">"), compares=True)
_define_operator([operator.ge], _comparison(">="), compares=True)
_define_operator([operator.eq], _comparison("=="), compares=True)
_define_operator([operator.ne], lambda builder, a, b: builder.fcmp_unordered("!=", a, b), compares=True)
