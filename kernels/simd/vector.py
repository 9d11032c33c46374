"""Emits LLVM vector instructions through Python operators, so that vector math reads as formulas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from ..internals import declare_function

type Operand = Vector | float
I32 = ir.IntType(32)


@dataclass(frozen=True)
class Vector:
    """A vector of floats, integers or truth values in a function under construction.

    Nothing here is contracted or reordered: `fma` is the only fused operation.
    """

    builder: Any
    value: Any

    @property
    def width(self) -> int:
        return int(self.value.type.count)

    @property
    def is_single(self) -> bool:
        return isinstance(self.value.type.element, ir.FloatType)

    def _new(self, value: Any) -> "Vector":
        return Vector(self.builder, value)

    def like(self, other: Operand) -> "Vector":
        """`other` with this vector's type."""
        return other if isinstance(other, Vector) else self._new(ir.Constant(self.value.type, [other] * self.width))

    def _apply(self, for_floats: str, for_integers: str, other: Operand) -> "Vector":
        name = for_integers if isinstance(self.value.type.element, ir.IntType) else for_floats
        return self._new(getattr(self.builder, name)(self.value, self.like(other).value))

    def __add__(self, other: Operand) -> "Vector":
        return self._apply("fadd", "add", other)

    def __sub__(self, other: Operand) -> "Vector":
        return self._apply("fsub", "sub", other)

    def __mul__(self, other: Operand) -> "Vector":
        return self._apply("fmul", "mul", other)

    def __truediv__(self, other: Operand) -> "Vector":
        return self._apply("fdiv", "sdiv", other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: float) -> "Vector":
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> "Vector":
        return self.like(other) / self

    def __and__(self, other: Operand) -> "Vector":
        return self._apply("", "and_", other)

    def __or__(self, other: Operand) -> "Vector":
        return self._apply("", "or_", other)

    def __xor__(self, other: Operand) -> "Vector":
        return self._apply("", "xor", other)

    def __lshift__(self, other: int) -> "Vector":
        return self._apply("", "shl", other)

    def __rshift__(self, other: int) -> "Vector":
        return self._apply("", "lshr", other)

    def __invert__(self) -> "Vector":
        return self ^ -1

    def __neg__(self) -> "Vector":
        return self._new(self.builder.fneg(self.value))

    def __abs__(self) -> "Vector":
        return self.call("fabs")

    def _compare(self, symbol: str, other: Operand) -> "Vector":
        return self._new(self.builder.fcmp_ordered(symbol, self.value, self.like(other).value))

    def __lt__(self, other: Operand) -> "Vector":
        return self._compare("<", other)

    def __gt__(self, other: Operand) -> "Vector":
        return self._compare(">", other)

    def equals(self, other: Operand) -> "Vector":
        return self._compare("==", other)

    def call(self, intrinsic: str, *others: Operand) -> "Vector":
        """An LLVM intrinsic whose arguments and result have this vector's type."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        kind = ir.FunctionType(self.value.type, [self.value.type] * len(arguments))
        name = f"llvm.{intrinsic}.v{self.width}f{32 if self.is_single else 64}"
        return self._new(self.builder.call(declare_function(self.builder, kind, name), arguments))

    def fma(self, factor: Operand, addend: Operand) -> "Vector":
        """self * factor + addend, fused where that is fast."""
        return self.call("fmuladd", factor, addend)

    def exact_fma(self, factor: Operand, addend: Operand) -> "Vector":
        """self * factor + addend with one rounding, on any processor."""
        return self.call("fma", factor, addend)

    def replace(self, mask: "Vector", other: Operand) -> "Vector":
        """`other` where `mask` holds, else this vector."""
        return self._new(self.builder.select(mask.value, self.like(other).value, self.value))

    def clamp(self, low: float, high: float) -> "Vector":
        """NaN stays NaN."""
        raised = self.replace(self < low, low)
        return raised.replace(raised > high, high)

    def convert(self, instruction: str, element: Any) -> "Vector":
        return self._new(getattr(self.builder, instruction)(self.value, ir.VectorType(element, self.width)))

    def bits(self) -> "Vector":
        return self.convert("bitcast", ir.IntType(32 if self.is_single else 64))

    def floats(self) -> "Vector":
        return self.convert("bitcast", ir.FloatType() if self.value.type.element.width == 32 else ir.DoubleType())

    def shuffle(self, other: "Vector", lanes: Sequence[int]) -> "Vector":
        order = ir.Constant(ir.VectorType(I32, len(lanes)), list(lanes))
        return self._new(self.builder.shuffle_vector(self.value, other.value, order))

    def packed(self) -> Any:
        """A mask as an integer with a bit per lane."""
        return self.builder.bitcast(self.value, ir.IntType(self.width))

    def any(self) -> Any:
        packed = self.packed()
        return self.builder.icmp_unsigned("!=", packed, packed.type(0))

    def polynomial(self, coefficients: Sequence[float]) -> "Vector":
        """Horner's rule, constant term first; the higher terms run as two chains to halve the latency."""
        square = self * self
        even, odd = (square._horner(coefficients[start::2]) for start in (1, 2))
        return odd.fma(self, even).fma(self, coefficients[0])

    def _horner(self, coefficients: Sequence[float]) -> "Vector":
        result = self.like(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            result = result.fma(self, coefficient)
        return result

    def unless(self, rare: "Vector", emit: Callable[[], "Vector"]) -> "Vector":
        """This vector, with `emit()` in the `rare` lanes; that code runs only if there are any."""
        return each_unless([self], rare, lambda: [emit()])[0]

    def lane_by_lane(self, symbol: str, *others: "Vector", extra: Sequence[Any] = ()) -> "Vector":
        """Call a C function of doubles on each lane; `extra` are further arguments, the same for all."""
        builder, vectors = self.builder, [self, *others]
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * len(vectors) + [value.type for value in extra])
        function = declare_function(builder, kind, symbol)
        result = self.value
        for lane in map(I32, range(self.width)):
            arguments = [builder.extract_element(vector.value, lane) for vector in vectors]
            result = builder.insert_element(result, builder.call(function, [*arguments, *extra]), lane)
        return self._new(result)


def each_unless(usual: Sequence[Vector], rare: Vector, emit: Callable[[], Sequence[Vector]]) -> list[Vector]:
    """`Vector.unless` for several values that are computed together."""
    builder, usual_block = rare.builder, rare.builder.block
    with builder.if_then(rare.any(), likely=False):
        mended = [vector.replace(rare, other) for vector, other in zip(usual, emit(), strict=True)]
        rare_block = builder.block
    joined = [builder.phi(vector.value.type) for vector in usual]
    for phi, vector, other in zip(joined, usual, mended, strict=True):
        phi.add_incoming(vector.value, usual_block)
        phi.add_incoming(other.value, rare_block)
    return [Vector(builder, phi) for phi in joined]


def transpose(rows: list[Vector]) -> list[Vector]:
    """Transpose a square of vectors by swapping ever larger off-diagonal blocks."""
    width, rows = len(rows), list(rows)
    for size in (1 << power for power in range(width.bit_length() - 1)):
        upper = [width + lane - size if lane & size else lane for lane in range(width)]
        lower = [width + lane if lane & size else lane + size for lane in range(width)]
        for i in (i for i in range(width) if not i & size):
            a, b = rows[i], rows[i + size]
            rows[i], rows[i + size] = a.shuffle(b, upper), a.shuffle(b, lower)
    return rows
