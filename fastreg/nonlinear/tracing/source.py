"""Writes an elementwise graph as the functions that `sweep` calls.

A processor overlaps only as many points as its window of instructions holds, and a long chain, such as a division
and then an exponential, fills that window. So on the CPU each *slow* operation ends a short loop over a run of points,
and what later loops need is *kept*.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .derivatives import depends_on
from .symbols import LEAVES, Node

SPELLINGS = {
    "parameter": "params[{}]",
    "feature": "features[{}]",
    "constant": "constants[{}]",
    "literal": "real({!r})",
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "subtract_product": "fma(-{1}, {2}, {0})",
    "negative": "-{}",
    "absolute": "abs({})",
    "less": "where({} < {}, 1.0, 0.0)",
    "less_equal": "where({} <= {}, 1.0, 0.0)",
    "equal": "where({} == {}, 1.0, 0.0)",
    "where": "where({} != 0.0, {}, {})",
    "real_part": "{}[0]",
    "imaginary_part": "{}[1]",
}

_KEPT_AT_ONCE = 256  # vectors, which is half of the smallest first-level cache
_LONGEST_RUN, _SHORTEST_RUN = 32, 4


def spell(number: int, node: Node) -> str:
    """A line of source for an elementwise node."""
    name, *operands = node
    arguments = operands if name in LEAVES else [f"v{i}" for i in operands]
    return f"v{number} = " + SPELLINGS.get(name, f"{name}({', '.join(['{}'] * len(operands))})").format(*arguments)


def _is_slow(name: str) -> bool:
    """The two parts of `faddeeva` stand for it, since a pair cannot be kept."""
    return name in ("divide", "real_part", "imaginary_part") or name not in (
        *SPELLINGS,
        "floor",
        "faddeeva",
        "mended_log",
    )


class Source(NamedTuple):
    text: str  # of `prepare`, `precompute` and `model`
    invariants: int
    kept: int  # values for each point
    run: int  # points


class _Writer:
    def __init__(self, nodes: Sequence[Node], needed: Sequence[int], outputs: Sequence[int], in_loops: bool) -> None:
        self._nodes, self._needed, self._outputs = nodes, needed, outputs
        self._varies = depends_on(nodes, "feature")
        self._homes: dict[int, int] = {}  # the loop that computes each node; the last is `model`
        self._loops = [self._gather(targets, number) for number, targets in enumerate(self._slow_levels() * in_loops)]
        self._loops.append(self._gather(outputs, len(self._loops)))
        read = [(i, number) for number, loop in enumerate(self._loops) for i in loop]
        self.invariants = sorted({i for i, _ in read if not self._varies[i]})
        self.kept = sorted({i for i, number in read if self._homes.get(i, number) != number})

    def _operands(self, number: int) -> Sequence[int]:
        return () if self._nodes[number][0] in LEAVES else self._nodes[number][1:]

    def _slow_levels(self) -> list[list[int]]:
        """The slow nodes that vary by point, by how many such come before them."""
        depths: dict[int, int] = {}
        levels: dict[int, list[int]] = {}
        for i in self._needed:
            depths[i] = max([depths[operand] for operand in self._operands(i)], default=0)
            if self._varies[i] and _is_slow(self._nodes[i][0]):
                levels.setdefault(depths[i], []).append(i)
                depths[i] += 1
        return [levels[depth] for depth in sorted(levels)]

    def _gather(self, targets: Sequence[int], loop: int) -> list[int]:
        """The nodes that a loop computes or reads, in order."""
        used, waiting = set(), list(targets)
        while waiting:
            used.add(i := waiting.pop())
            if self._varies[i] and self._nodes[i][0] != "feature" and i not in self._homes:
                self._homes[i] = loop
                waiting += self._operands(i)
        return sorted(used)

    def _body(self, loop: int) -> list[str]:
        lines = []
        for i in filter(self._varies.__getitem__, self._loops[loop]):
            is_own = self._homes.get(i, loop) == loop
            lines.append(spell(i, self._nodes[i]) if is_own else f"v{i} = own[{self.kept.index(i)}]")
            lines += [f"own[{self.kept.index(i)}] = v{i}"] if is_own and i in self.kept else []
        return lines

    def _load(self, loop: int) -> list[str]:
        return [f"v{i} = invariants[{self.invariants.index(i)}]" for i in self._loops[loop] if not self._varies[i]]

    def text(self, features: int, stride: int) -> str:
        prepare = [spell(i, self._nodes[i]) for i in self._needed if not self._varies[i]]
        prepare += [f"invariants[{slot}] = v{i}" for slot, i in enumerate(self.invariants)]
        precompute, last = [f"features = local.array({features}, real)"], len(self._loops) - 1
        for loop in range(last):
            body = ["read_point(points, i, features)", f"own = tail(kept, (i - first) * {stride})"]
            precompute += [*self._load(loop), "for i in range(first, last):"]
            precompute += [f"    {line}" for line in body + self._body(loop)]
        value, *gradient = self._outputs
        model = [*self._load(last), *self._body(last), *(f"gradient[{j}] = v{i}" for j, i in enumerate(gradient))]
        functions = (
            ["def prepare(params, constants, invariants):", *prepare, "return"],
            ["def precompute(points, first, last, invariants, kept):", *precompute * bool(last), "return"],
            ["def model(features, invariants, own, gradient):", *model, f"return v{value}"],
        )
        return "\n".join("\n    ".join(lines) for lines in functions)


def write_source(
    nodes: Sequence[Node], needed: Sequence[int], outputs: Sequence[int], features: int, in_loops: bool, spare: int
) -> Source:
    """`outputs` are the value, then the derivatives. Unless `in_loops`, `model` does all the work for a point.

    `spare` more values are kept for each point, after the model's.
    """
    writer = _Writer(nodes, needed, outputs, in_loops)
    if (kept := len(writer.kept) + spare) > _KEPT_AT_ONCE:
        return write_source(nodes, needed, outputs, features, False, spare)
    run = min(max(_KEPT_AT_ONCE // max(kept, 1) & -_SHORTEST_RUN, _SHORTEST_RUN), _LONGEST_RUN)
    return Source(writer.text(features, kept), max(len(writer.invariants), 1), kept, run if kept else 2**30)
