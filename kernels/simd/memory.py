"""Raw memory access for lanes. Addresses are integers, in bytes, and nothing is bounds-checked."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from ..internals import declare_function
from .intrinsics import I64, made_by
from .lanes import DOUBLES, VECTOR_BYTES, Lanes
from .vector import I32, Vector, transpose


@intrinsic
def address_of(typing: Any, storage: Any) -> Any:
    """Where an array or pointer starts."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        is_array = isinstance(storage, types.Array)
        return builder.ptrtoint(
            context.make_array(storage)(context, builder, values[0]).data if is_array else values[0], I64
        )

    return types.intp(storage), generate


@intrinsic
def elements(typing: Any, array: Any) -> Any:
    """A pointer to the first element of a contiguous array."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def as_lanes(typing: Any, pointer: Any) -> Any:
    """Doubles that start on a vector boundary, seen as vectors."""
    wide = types.CPointer(DOUBLES)
    return wide(pointer), lambda context, builder, call, values: builder.bitcast(
        values[0], context.get_value_type(wide)
    )


@intrinsic
def pointer_to(typing: Any, address: Any, make: Any) -> Any:
    """The values of `make`'s type at the next vector boundary from `address`."""
    pointer = types.CPointer(make.instance_type if isinstance(make, types.NumberClass) else made_by(typing, make))

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        aligned = builder.and_(builder.add(values[0], I64(VECTOR_BYTES - 1)), I64(-VECTOR_BYTES))
        return builder.inttoptr(aligned, context.get_value_type(pointer))

    return pointer(types.intp, make), generate


def _stored_type(context: Any, kind: Any, array: Any) -> Any:
    """The LLVM type of as many elements of `array` as `kind` has lanes."""
    element = context.get_data_type(array.dtype)
    return ir.VectorType(element, kind.width) if isinstance(kind, Lanes) else element


def _resize(builder: Any, value: Any, wanted: Any) -> Any:
    """Convert between float32 and float64."""
    if value.type == wanted:
        return value
    widens = isinstance(getattr(wanted, "element", wanted), ir.DoubleType)
    return builder.fpext(value, wanted) if widens else builder.fptrunc(value, wanted)


def _load(builder: Any, address: Any, stored: Any) -> Any:
    return builder.load(builder.inttoptr(address, stored.as_pointer()), align=1)


def _load_run(context: Any, builder: Any, array: Any, kind: Any, address: Any) -> Any:
    return _resize(builder, _load(builder, address, _stored_type(context, kind, array)), context.get_value_type(kind))


def _lane_addresses(builder: Any, addresses: Any, offset: Any, width: int) -> list[Any]:
    return [builder.add(builder.load(builder.gep(addresses, [I64(lane)])), offset) for lane in range(width)]


@intrinsic
def load_run(typing: Any, array: Any, address: Any, make: Any) -> Any:
    """Consecutive elements of `array`, one per lane."""
    kind = made_by(typing, make)
    return kind(array, types.intp, make), lambda context, builder, call, values: _load_run(
        context, builder, array, kind, values[1]
    )


@intrinsic
def store_run(typing: Any, array: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        stored = _stored_type(context, value, array)
        builder.store(_resize(builder, values[2], stored), builder.inttoptr(values[1], stored.as_pointer()), align=1)

    return types.none(array, types.intp, value), generate


@intrinsic
def load_scattered(typing: Any, array: Any, addresses: Any, offset: Any, make: Any) -> Any:
    """For each lane, the element of `array` at its own address plus `offset`."""
    kind = made_by(typing, make)

    def generate(context: Any, builder: Any, call: Any, values: Any) -> Any:
        element = context.get_data_type(array.dtype)
        places = _lane_addresses(builder, values[1], values[2], getattr(kind, "width", 1))
        if not isinstance(kind, Lanes):
            return _load_run(context, builder, array, kind, places[0])
        result = ir.Constant(_stored_type(context, kind, array), ir.Undefined)
        for lane, place in enumerate(places):
            result = builder.insert_element(result, _load(builder, place, element), I32(lane))
        return _resize(builder, result, context.get_value_type(kind))

    return kind(array, addresses, types.intp, make), generate


@intrinsic
def load_square(typing: Any, array: Any, addresses: Any, offset: Any, target: Any, target_step: Any) -> Any:
    """`load_scattered` for as many consecutive offsets as there are lanes, by one transposition."""
    kind = target.dtype

    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        places = _lane_addresses(builder, values[1], values[2], kind.width)
        rows = [Vector(builder, _load_run(context, builder, array, kind, place)) for place in places]
        for i, column in enumerate(transpose(rows)):
            builder.store(column.value, builder.gep(values[3], [builder.mul(values[4], I64(i))]))

    return types.none(array, addresses, types.intp, target, types.intp), generate


@intrinsic
def load_each(typing: Any, values: Any, position: Any) -> Any:
    """For each lane, the element at its own `position`, of its own values or of doubles that all lanes share."""

    def generate(context: Any, builder: Any, call: Any, given: Any) -> Any:
        width, is_own = position.width, isinstance(values.dtype, Lanes)
        doubles = builder.bitcast(given[0], ir.DoubleType().as_pointer())
        places = builder.fptosi(given[1], ir.VectorType(I32, width))
        result = ir.Constant(context.get_value_type(position), ir.Undefined)
        for lane in range(width):
            place = builder.zext(builder.extract_element(places, I32(lane)), I64)
            place = builder.add(builder.mul(place, I64(width)), I64(lane)) if is_own else place
            result = builder.insert_element(result, builder.load(builder.gep(doubles, [place])), I32(lane))
        return result

    return position(values, position), generate


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start loading a cache line into the second-level cache. Any address is safe."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [ir.IntType(8).as_pointer(), I32, I32, I32])
        function = declare_function(builder, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], ir.IntType(8).as_pointer()), I32(0), I32(2), I32(1)])

    return types.none(types.intp), generate


@intrinsic
def call_kernel(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the `Kernel` at `address`, which takes a tuple of integers and returns nothing."""

    def generate(context: Any, builder: Any, call: Any, values: Any) -> None:
        kind = context.call_conv.get_function_type(types.none, [arguments])
        function = builder.inttoptr(values[0], kind.as_pointer())
        context.call_conv.call_function(builder, function, types.none, [arguments], [values[1]])

    return types.none(types.intp, arguments), generate
