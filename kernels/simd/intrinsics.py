"""The primitives on lanes. Each also takes scalars, so that one kernel can mix the two."""

from types import ModuleType
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from .lanes import Lanes, coerce, common_type, elementwise
from .vector import I32, Vector

I64 = ir.IntType(64)


def maker(wanted: Any) -> Any:
    """The `real` primitive for values of type `wanted`."""

    @intrinsic
    def make(typing: Any, value: Any) -> Any:
        return wanted(value), lambda context, builder, call, values: coerce(context, builder, values[0], value, wanted)

    return make


def made_by(typing: Any, make: Any) -> Any:
    """The type that a `maker`, passed as an argument, makes."""
    return typing.resolve_function_type(make, (types.float64,), {}).return_type


def selector(real_type: Any) -> Any:
    """The `where` primitive of a target whose lanes are `real_type`."""

    @intrinsic
    def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
        wanted = real_type if isinstance(mask, Lanes) else common_type(chosen, otherwise)

        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            options = (coerce(context, builder, values[i], call.args[i], wanted) for i in (1, 2))
            return builder.select(values[0], *options)

        return wanted(mask, chosen, otherwise), generate

    return where


fma = elementwise(Vector.fma, 3)
product_error = elementwise(lambda a, b, product: a.exact_fma(b, -product), 3)
rounded_product = elementwise(lambda a, b: a * b, 2)


_TAG_MASK = 127


@intrinsic(prefer_literal=True)
def with_tag(typing: Any, value: Any, tag: Any) -> Any:
    """`value` with a constant below 128 in its last bits, so that a minimum shows where it came from."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return (Vector(builder, values[0]).bits() & ~_TAG_MASK | tag.literal_value).floats().value

    return value(value, tag), generate


tag_of = elementwise(lambda value: (value.bits() & _TAG_MASK).convert("sitofp", value.value.type.element))


@intrinsic
def lane_bits(typing: Any, mask: Any) -> Any:
    """A mask as an integer with a bit per lane."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return builder.zext(Vector(builder, values[0]).packed() if isinstance(mask, Lanes) else values[0], I64)

    return types.int64(mask), generate


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, call, values: builder.ctpop(values[0])


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, call, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def lane(typing: Any, value: Any, position: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        if not isinstance(value, Lanes):
            return values[0]
        return context.cast(builder, builder.extract_element(*values), value.element, types.float64)

    return types.float64(value, types.intp), generate


@intrinsic
def lane_numbers(typing: Any, make: Any) -> Any:
    """0, 1, 2, ... across the lanes."""
    lanes = made_by(typing, make)
    numbers = [float(i) for i in range(lanes.width)]
    return lanes(make), lambda context, builder, call, values: ir.Constant(context.get_value_type(lanes), numbers)


def _reduction(combine: Any) -> Any:
    @intrinsic
    def reduce(typing: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
            if not isinstance(value, Lanes):
                return values[0]
            rest = Vector(builder, values[0])
            while half := rest.width // 2:
                rest = combine(rest.shuffle(rest, range(half)), rest.shuffle(rest, range(half, 2 * half)))
            return context.cast(builder, builder.extract_element(rest.value, I32(0)), value.element, types.float64)

        return types.float64(value), generate

    return reduce


sum_lanes = _reduction(lambda a, b: a + b)
max_lanes = _reduction(lambda a, b: a.replace(b > a, b))


@intrinsic(prefer_literal=True)
def _stack_array(typing: Any, size: Any, dtype: Any) -> Any:
    if not isinstance(size, types.IntegerLiteral):
        return None
    element = dtype.instance_type if isinstance(dtype, types.NumberClass) else made_by(typing, dtype)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        with builder.goto_entry_block():  # Numba's own helper would also fill it with zeros, on every call
            storage = builder.alloca(ir.ArrayType(context.get_data_type(element), size.literal_value))
        return builder.bitcast(storage, context.get_value_type(call.return_type))

    return types.CPointer(element)(size, dtype), generate


local = ModuleType("local")
local.array = _stack_array  # type: ignore[attr-defined]


@intrinsic
def tail(typing: Any, pointer: Any, start: Any) -> Any:
    return pointer(pointer, types.intp), lambda context, builder, call, values: builder.gep(values[0], [values[1]])
