"""A graph whose nodes are numbers or flat arrays, with operations that mix an array's elements.

| Node | Is |
|---|---|
| take(a, position) | a[position] |
| search(knots, x) | the position of the last knot that is at most x |
| sum(a), argmax(a) | a number |
| delay(a) | a[i - 1], and 0 at first |
| recur(u, q1, q2, ...) | y[i] = u[i] + q1 y[i - 1] + q2 y[i - 2] + ... |
| convolve(a, b, outputs) | the run `outputs` of their full convolution |
| product(a, columns, entries, ends) | a sparse matrix times a |
| ode(...), solution(ode, j) | a `System`, and its component j at each time |

An input is ("feature", its number, its length, whether the fits share it) or ("constant", its number).
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..tracing.program import numpy_function
from ..tracing.symbols import COMPARISONS, LEAVES, Graph, Node, Symbol, Truth, Untraceable, as_plain_array

MIXING = ("take", "search", "sum", "argmax", "delay", "recur", "convolve", "product", "ode", "solution")
_MOST_NODES = 6000
_LINEAR = ("add", "subtract", "multiply", "divide", "negative")


class System(NamedTuple):
    """The operands of an "ode" node. `initial` and `slopes` list the states, then any sensitivities."""

    times: int
    control: Sequence[int]  # the first time, the two tolerances and the longest step
    states: int  # how many
    initial: Sequence[int]
    slopes: Sequence[int]  # of the leaves ("time", 0) and ("state", j)
    jacobian: Sequence[int] = ()
    sizes: Sequence[int] = ()  # of the parameters that it has sensitivities to
    switches: Sequence[int] = ()  # the discrete values in the slopes, which may jump when one changes
    crossings: Sequence[int] = ()  # for each switch: the continuous value that decides it, then its sensitivities

    @classmethod
    def of(cls, nodes: Sequence[Node], number: int) -> "System":
        _, times, *rest = nodes[number]
        states, *lengths = (int(nodes[i][1]) for i in rest[4:10])
        return cls(times, rest[:4], states, *(part.tolist() for part in np.split(rest[10:], np.cumsum(lengths))))

    def add_to(self, graph: Graph) -> Symbol:
        lists = self.initial, self.slopes, self.jacobian, self.sizes, self.switches, self.crossings
        counts = (graph.add("literal", float(count)).number for count in (self.states, *map(len, lists[:-1])))
        return graph.add("ode", self.times, *self.control, *counts, *(i for nodes in lists for i in nodes))


class ShapedGraph(Graph):
    """It knows each node's length, which is 0 for a number."""

    def __init__(self, n: int = 0, nodes: Sequence[Node] = ()) -> None:
        super().__init__(n)
        self.nodes: list[Node] = []
        self.lengths: list[int] = []
        for node in nodes:
            self.add(*node)

    def _length_of(self, name: str, *operands: Any) -> int:
        if name in LEAVES:
            return operands[1] if name == "feature" else operands[0] if name == "ones" else 0
        if name in ("sum", "argmax"):
            return 0
        if name in ("take", "search", "convolve", "product"):
            return self.lengths[operands[-1]]
        return self.lengths[operands[0]] if name == "ode" else max([self.lengths[i] for i in operands])

    def add(self, *node: Any) -> Symbol:
        if node not in self.numbers:
            self.numbers[node] = len(self.nodes)
            self.lengths.append(self._length_of(*node))
            self.nodes.append(node)
        return Symbol(self, self.numbers[node])

    def apply(self, operation: str, *operands: Any) -> Symbol:
        return self.add(operation, *[self.admit(operand).number for operand in operands])

    def varies_by_point(self, symbol: Symbol) -> bool:
        return self.lengths[symbol.number] > 0

    def operands(self, symbol: Symbol) -> list[Symbol]:
        return [Symbol(self, i) for i in self.nodes[symbol.number][1:]]

    def operation(self, symbol: Symbol) -> str:
        return self.nodes[symbol.number][0]

    def spread(self, symbol: Symbol, length: int) -> Symbol:
        """As an array, if it is a number."""
        if self.lengths[symbol.number]:
            return symbol
        return self.add("multiply", symbol.number, self.add("ones", length).number)


class ArrayGraph(ShapedGraph):
    """It holds the values of its inputs, as (fits or 1, length or 1), and works out at once what needs only those."""

    may_raise = False  # whether the trace gives NaN where the function would raise
    is_in_slopes = False  # whether it is tracing the right-hand side of an ODE, where arrays are only lists of numbers
    has_assignments = False  # whether the model has written into any array
    is_vectorized = False  # whether an array stands for each of its numbers in turn

    def __init__(self, n: int, most_pieces: int, keeps_zero_signs: bool = False) -> None:
        """If it `keeps_zero_signs`, x * 0 and x + 0 are not simplified. The side of a branch cut may depend on them."""
        super().__init__(n)
        self.keeps_zero_signs = keeps_zero_signs
        self.violations: list[Any] = []  # a boolean number for each precondition of a whole array
        self.known_arrays: list[Any] = []  # weak references to the stand-ins that may share an ordinary array
        self.most_pieces = most_pieces
        self.values: dict[int, np.ndarray] = {}
        self.decisions: dict[int, bool] = {}  # on the conditions of the branch that is being run
        self.pieces: list[Any] = [self.add("literal", 0.0)]  # see `Traced`
        self.piece_numbers: dict[tuple[Any, ...], int] = {(Symbol, 0): 0}
        self._by_contents: dict[Any, Symbol] = {}
        self._convolved: set[int] = set()  # linear combinations that hold a convolution

    def data(self, symbol: Symbol) -> np.ndarray | None:
        """Its values, if it is an input."""
        name, value = self.nodes[symbol.number][:2]
        return np.full((1, 1), value) if name == "literal" else self.values.get(symbol.number)

    def admit(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            return value
        if type(value) in (int, float) and _is_literal(value):
            return self.add("literal", float(value))
        return self.add_data(as_plain_array(value).reshape(1, -1))

    def add_data(self, values: np.ndarray, is_array: bool = False) -> Symbol:
        """Equal values become one input. Unless it `is_array`, so do those of a constant array."""
        if values.dtype.kind not in "biuf":
            raise Untraceable(f"it combines a parameter with values of type {values.dtype}")
        kind = Truth if values.dtype.kind == "b" else Symbol
        if is_constant(values, axis=0):
            values = values[:1]
        if not is_array and is_constant(values, axis=1):
            values = values[:, :1]
        if not is_array and values.size == 1 and _is_literal(values.item()):
            return kind(self, self.add("literal", float(values.item())).number)
        is_array = is_array or values.shape[1] > 1
        values = values.astype(float)
        key = values.shape, is_array, values[:: len(values) // 8 + 1].tobytes()
        symbol = self._by_contents.get(key)
        if symbol is None or (len(values) >= 8 and self.values[symbol.number].tobytes() != values.tobytes()):
            shape = (values.shape[1], len(values) == 1) if is_array else ()
            symbol = self._by_contents[key] = self.add("feature" if shape else "constant", len(self.values), *shape)
            self.values[symbol.number] = values
        return kind(self, symbol.number)

    def add_array(self, values: np.ndarray) -> Symbol:
        """An input that stays an array even if it is constant."""
        return self.add_data(np.atleast_2d(values), is_array=True)

    def spread(self, symbol: Symbol, length: int) -> Symbol:
        if self.lengths[symbol.number] or (values := self.data(symbol)) is None:
            return super().spread(symbol, length)
        return self.add_array(np.broadcast_to(values, (len(values), length)))

    def apply(self, operation: str, *operands: Any) -> Symbol:
        if len(self.nodes) > _MOST_NODES:
            raise Untraceable(f"it takes more than {_MOST_NODES} operations on the parameters")
        symbols = [self.admit(operand) for operand in operands]
        truths = [type(symbol) is Truth for symbol in symbols]
        if operation == "add" and all(truths):
            return symbols[0] | symbols[1]
        number = self._simplified(operation, symbols).number
        if operation == "convolve" or (operation in _LINEAR and any([s.number in self._convolved for s in symbols])):
            self._convolved.add(number)
        keeps_truth = operation in ("multiply", "absolute", "where") and all(truths[operation == "where" :])
        return (Truth if operation in COMPARISONS or keeps_truth else Symbol)(self, number)

    def _simplified(self, operation: str, symbols: list[Symbol]) -> Symbol:
        data: list[Any] = [self.data(symbol) for symbol in symbols]
        if all([values is not None for values in data]) and (folded := _fold(operation, data)) is not None:
            return self.add_data(folded)
        literals = [self.nodes[s.number][1] if self.operation(s) == "literal" else None for s in symbols]
        if self.keeps_zero_signs and operation in ("add", "multiply"):
            literals = [value or None for value in literals]
        if (kept := _kept_operand(operation, literals)) is not None:
            return symbols[kept]
        if operation == "where" and symbols[1].number == symbols[2].number:
            return symbols[1]
        return super().apply(operation, *symbols)

    def select(self, symbol: Symbol, places: np.ndarray) -> Symbol:
        """The elements of an array at some fixed `places`."""
        length = self.lengths[symbol.number]
        if not length or (len(places) == length > 1 and not np.count_nonzero(places - np.arange(length))):
            return symbol
        if symbol.number in self._convolved and np.ptp(places) < 0.75 * length - 1:
            selected = self._narrowed(symbol, places)
        elif self.operation(symbol) == "take" and self.data(self.operands(symbol)[1]) is not None:
            source, earlier = self.operands(symbol)
            selected = self.apply("take", source, self.select(earlier, places))
        else:
            selected = self.apply("take", symbol, places)
        return type(symbol)(self, selected.number)

    def _narrowed(self, symbol: Symbol, places: np.ndarray) -> Symbol:
        """Without computing the outputs of its convolutions that lie beyond the `places`."""
        operation, operands = self.operation(symbol), self.operands(symbol)
        if operation != "convolve":
            return self.apply(operation, *[self.select(operand, places) for operand in operands])
        outputs = self.values[operands[2].number][0, places.min() : places.max() + 1]
        return self.select(self.apply("convolve", *operands[:2], self.add_array(outputs)), places - places.min())


def _is_literal(value: float) -> bool:
    """-0.0 is not, since as a key it equals 0.0."""
    return value in (0, 1) and math.copysign(1, value) > 0


def is_constant(values: np.ndarray, axis: int) -> bool:
    """Along an axis, with NaN equal to itself. Two slices are enough to tell most arrays."""
    rows = values.swapaxes(0, axis)
    if len(rows) == 1:
        return True
    if any([rows[i].tobytes() != rows[0].tobytes() for i in (1, -1)]):
        return False
    is_same, is_nan = rows == rows[0], rows[0] != rows[0]
    if rows.dtype.kind == "f" and not rows[0].all():
        is_same &= np.signbit(rows) == np.signbit(rows[0])
    return bool((is_same | (is_nan & (rows != rows)) if is_nan.any() else is_same).all())


def _fold(operation: str, data: list[np.ndarray]) -> np.ndarray | None:
    """An operation on inputs alone, where NumPy does it as quickly for all the fits at once."""
    if operation == "take":
        positions = np.fmin(np.fmax(data[1], 0), data[0].shape[1] - 1).astype(np.intp)
        return data[0].take(positions[0], 1) if len(positions) == 1 else np.take_along_axis(data[0], positions, 1)
    if operation == "sum":
        return data[0].sum(axis=1, keepdims=True)
    if operation == "search" and len(data[0]) == 1:
        return np.maximum(np.searchsorted(data[0][0], data[1], "right") - 1, 0)
    return None if operation in (*MIXING, "faddeeva") else numpy_function(operation)(*data)


def _kept_operand(operation: str, literals: list[float | None]) -> int | None:
    """The operand that is the whole result, as in x + 0, x * 1 and x * 0."""
    if operation == "where":
        return None if literals[0] is None else 1 if literals[0] else 2
    if operation in ("add", "multiply"):
        neutral = float(operation == "multiply")
        return 1 - literals.index(neutral) if neutral in literals else literals.index(0) if 0 in literals else None
    return 0 if (operation, literals[-1]) in (("subtract", 0), ("divide", 1)) else None


def pruned(nodes: Sequence[Node], outputs: Sequence[int]) -> dict[int, Node]:
    """The nodes that the `outputs` need, by their old numbers and in a new order, with their operands renumbered."""
    kept: dict[int, Node] = {}
    places: dict[int, int] = {}
    waiting = list(reversed(outputs))
    while waiting:
        name, *operands = node = nodes[waiting[-1]]
        if name not in LEAVES and (lacking := [i for i in operands if i not in places]):
            waiting += reversed(lacking)
        elif (number := waiting.pop()) not in places:
            places[number], kept[number] = len(places), node if name in LEAVES else (name, *map(places.get, operands))
    return kept
