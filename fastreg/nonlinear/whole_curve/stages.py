"""Writes a whole-curve graph as source: a few loops over arrays, with the calls of mixing kernels between them.

A node's *level* counts the whole arrays that must be finished before it. Each level has one loop for each length of
array. Only what a later level reads is stored, in a *buffer*.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..tracing.source import spell
from ..tracing.symbols import LEAVES, Node, Untraceable
from .graph import ShapedGraph, System

SYSTEM_FUNCTIONS = ("slopes", "jacobian", "switches", "crossings")
_CALLS = ("convolve", "product", "ode", "solution")  # which fill a buffer themselves
_REDUCTIONS = ("sum", "argmax")
_WHOLE_OPERANDS = {"take": 1, "search": 1, "convolve": 3, "product": 4, "ode": 1, "solution": 1}  # the first so many


class Output(NamedTuple):
    positions: int | None  # the node of the points that it fills, unless those are all
    columns: Sequence[int]  # the value, then the derivatives


class Buffer(NamedTuple):
    """`rows` arrays of a kind of length, and `extra` values after them."""

    kind: int
    rows: int = 1
    extra: int = 0


class Stages:
    """A node's length here only names a kind of length, from 1 for the curve's own.

    The plan has the length of each kind, the place of each feature, then the address of each of the `buffers`.
    """

    def __init__(self, nodes: Sequence[Node], outputs: Sequence[Output], kinds: int, features: int) -> None:
        self._nodes, self._outputs, self._kinds, self._features = nodes, outputs, kinds, features
        self._lengths = ShapedGraph(0, nodes).lengths
        self._inner: set[int] = set()  # what the right-hand side of an ODE computes
        self._levels: list[int] = []
        for number in range(len(nodes)):
            self._place(number)
        self.systems = {i: System.of(nodes, i) for i, node in enumerate(nodes) if node[0] == "ode"}
        self._stored = {i for number in range(len(nodes)) for i in self._whole(number) if not self._is_in_memory(i)}
        self._loops = self._gather_loops()
        self._buffered = sorted(self._stored | {i for i, node in enumerate(nodes) if node[0] in _CALLS[:3]})

    def _operands(self, number: int) -> Sequence[int]:
        return () if self._nodes[number][0] in LEAVES else self._nodes[number][1:]

    def _whole(self, number: int) -> Sequence[int]:
        """The operands that it needs all of at once."""
        return self._operands(number)[: _WHOLE_OPERANDS.get(self._nodes[number][0], 0)]

    def _each(self, number: int) -> Sequence[int]:
        return self._operands(number)[len(self._whole(number)) :]

    def _is_in_memory(self, number: int) -> bool:
        return self._nodes[number][0] in ("feature", *_CALLS)

    def _place(self, number: int) -> None:
        name, operands = self._nodes[number][0], self._operands(number)
        if name in ("state", "time") or (name != "ode" and self._inner.intersection(operands)):
            if self._lengths[number] or name in _REDUCTIONS:
                raise Untraceable("the right-hand side of its ODE mixes the states as an array")
            self._inner.add(number)
        ready = [self._levels[i] + (not self._is_in_memory(i)) for i in self._whole(number)]
        self._levels.append(max([0, *ready, *(self._levels[i] + (name in _REDUCTIONS) for i in self._each(number))]))

    def _gather_loops(self) -> dict[tuple[int, int], list[int]]:
        """By level and kind of length, the nodes that each loop has. It reads what an earlier one computed."""
        wanted: dict[tuple[int, int], list[int]] = {}
        for i, node in enumerate(self._nodes):
            if i in self._stored or node[0] in _REDUCTIONS:
                source = i if i in self._stored else node[1]
                wanted.setdefault((self._levels[source], self._lengths[source]), []).append(i)
        for output in self._outputs:
            own = [*output.columns, *[output.positions] * (output.positions is not None)]
            wanted.setdefault((max(self._levels), self._kind_of(output)), []).extend(i for i in own if self._lengths[i])  # type: ignore[index, misc]
        self._homes: dict[int, tuple[int, int]] = {}
        return {key: self._gather(key, wanted[key]) for key in sorted(wanted)}

    def _gather(self, key: tuple[int, int], waiting: list[int]) -> list[int]:
        members = set()
        while waiting:
            if (number := waiting.pop()) in members:
                continue
            members.add(number)
            if self._is_in_memory(number):
                continue
            if self._homes.setdefault(number, key) != key:
                self._stored.add(number)
            else:
                waiting += [i for i in self._each(number) if self._lengths[i]]
        return sorted(members)

    def _kind_of(self, output: Output) -> int:
        return 1 if output.positions is None else self._lengths[output.positions]

    def buffers(self, step_size: dict[int, int]) -> list[Buffer]:
        """`step_size` is the scratch of each system."""
        rows = {i: len(system.initial) for i, system in self.systems.items()}
        return [Buffer(self._lengths[i], rows.get(i, 1), step_size.get(i, 0)) for i in self._buffered]

    def _size(self, number: int) -> str:
        return f"n{self._lengths[number]}"

    def _pointers(self, numbers: Iterable[int]) -> list[str]:
        lines = [f"n{kind + 1} = plan[{kind}]" for kind in range(self._kinds)]
        for i in numbers:
            name, *operands = self._nodes[i]
            if name == "feature":
                place = f"plan[{self._kinds + operands[0]}]"
                lines += [f"a{i} = pointer_to({place}, double)" if operands[2] else f"a{i} = tail(constants, {place})"]
            elif name == "solution":
                row = int(self._nodes[operands[1]][1])
                lines += [f"a{i} = tail({self._buffer(operands[0])}, {row} * {self._size(i)})"]
            elif i in self._buffered:
                lines += [f"a{i} = {self._buffer(i)}"]
        return lines

    def _buffer(self, number: int) -> str:
        return f"pointer_to(plan[{self._kinds + self._features + self._buffered.index(number)}], real)"

    def _line(self, number: int) -> str:
        """Of a number, or of an element of an array that needs no earlier one."""
        name, *operands = node = self._nodes[number]
        if name in ("take", "search"):
            table, position = operands
            kind, *about = self._nodes[position]
            if name == "take" and kind == "feature" and about[2] and self._lengths[number]:  # one place for all lanes
                return f"v{number} = real(a{table}[clamp(a{position}[i], {self._size(table)})])"
            return f"v{number} = {name}(a{table}, {self._size(table)}, v{position})"
        special = {"ones": "real(1.0)", "time": "t", "state": f"y[{operands[0]}]"}
        return f"v{number} = {special[name]}" if name in special else spell(number, node)

    def _carried(self, number: int) -> tuple[list[str], list[str]]:
        """Of a node that remembers earlier elements: its lines before the loop, and in it."""
        name, first, *factors = self._nodes[number]
        v, past = f"v{number}", [f"p{number}_{lag}" for lag in range(max(len(factors), 1))]
        before = [f"{' = '.join(past)} = real(0.0)"]
        if name == "sum":
            return [f"{v} = real(0.0)"], [f"{v} = {v} + v{first}"]
        if name == "argmax":
            better = f"(v{first} > {past[0]}) | (v{first} != v{first})"
            update = f"{v}, {past[0]} = where({better}, i, {v}), where({better}, v{first}, {past[0]})"
            return [f"{v}, {past[0]} = real(0.0), real(-inf)"], [update]
        if name == "delay":
            return before, [f"{v}, {past[0]} = {past[0]}, v{first}"]
        feedback = "".join(f" + v{factor} * {earlier}" for factor, earlier in zip(factors, past, strict=True))
        return before, [f"{v} = v{first}{feedback}", f"{', '.join(past)} = {', '.join([v, *past[:-1]])}"]

    def _loop(self, key: tuple[int, int]) -> list[str]:
        before, body = list[str](), list[str]()
        for i in self._loops[key]:
            if self._homes.get(i) != key:
                body += [f"v{i} = real(a{i}[i])"]
                continue
            is_carried = self._nodes[i][0] in ("delay", "recur", *_REDUCTIONS)
            first, each = self._carried(i) if is_carried else ([], [self._line(i)])
            before, body = before + first, body + each + [f"a{i}[i] = v{i}"] * (i in self._stored)
        for output in self._outputs if key[0] == max(self._levels) else ():
            if self._kind_of(output) == key[1]:
                point = "i" if output.positions is None else f"integer(a{output.positions}[i])"
                body += [f"point = tail(points, {point} * {len(output.columns) + 2} + 2)"]
                body += [f"point[{j}] = v{column}" for j, column in enumerate(output.columns)]
        return [*before, f"for i in range(n{key[1]}):", *(f"    {line}" for line in body)]

    def _outer(self, system: System) -> tuple[list[int], list[int]]:
        """What a system's functions compute, and the numbers from outside that they read."""
        needed, waiting = set(), [*system.slopes, *system.jacobian, *system.switches, *system.crossings]
        while waiting:
            if (number := waiting.pop()) not in needed:
                needed.add(number)
                waiting += self._each(number) if number in self._inner else ()
        return sorted(needed & self._inner), sorted(needed - self._inner)

    def _call(self, number: int) -> list[str]:
        name, *operands = self._nodes[number]
        arrays, out = [f"a{i}" for i in operands], f"{self._size(number)}, a{number}"
        if name == "convolve":
            both = ", ".join(f"a{i}, {self._size(i)}" for i in operands[:2])
            return [f"convolve({both}, integer({arrays[2]}[0]), {out})"]
        if name != "ode":
            return [f"multiply_sparse({', '.join(arrays)}, {out})"] * (name == "product")
        system, given = self.systems[number], f"given{number}"
        values = [*system.sizes, *self._outer(system)[1]]
        lines = [
            f"{given} = local.array({len(values) + 1}, real)",
            *(f"{given}[{j}] = v{i}" for j, i in enumerate(values)),
        ]
        lines += [f"space = tail(a{number}, {len(system.initial)} * {self._size(number)})"]
        lines += [f"space[{j}] = v{i}" for j, i in enumerate(system.initial)]
        context = f"({given}, plan, constants)"
        control = f"Control({', '.join(f'v{i}' for i in system.control)}, {given})"
        return [
            *lines,
            f"integrate{number}({arrays[0]}, {self._size(number)}, {control}, {context}, space, a{number})",
        ]

    def source(self) -> str:
        lines = self._pointers(range(len(self._nodes)))
        for level in range(max(self._levels) + 1):
            for i, (name, *_) in enumerate(self._nodes):
                if self._levels[i] != level or i in self._inner or name in _REDUCTIONS:
                    continue
                lines += self._call(i) if name in _CALLS else [] if self._lengths[i] else [self._line(i)]
            lines += [line for key in self._loops if key[0] == level for line in self._loop(key)]
        return "\n    ".join(["def stages(plan, params, constants, points):", *lines])

    def system_source(self, number: int) -> str:
        """The `SYSTEM_FUNCTIONS` of an "ode" node."""
        system, functions = self.systems[number], []
        inner, outer = self._outer(system)
        lines = [
            "given, plan, constants = context",
            *self._pointers(sorted({a for i in inner for a in self._whole(i)})),
        ]
        lines += [f"v{i} = given[{len(system.sizes) + j}]" for j, i in enumerate(outer)]
        for name in SYSTEM_FUNCTIONS:
            outputs = getattr(system, name)
            own = self._outer(system._replace(slopes=outputs, jacobian=(), switches=(), crossings=()))[0]
            body = [*lines, *map(self._line, own), *(f"out[{j}] = v{i}" for j, i in enumerate(outputs)), "return"]
            functions.append("\n    ".join([f"def {name}(t, y, context, out):", *body]))
        return "\n".join(functions)
