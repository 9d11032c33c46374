"""Finds the places where the right-hand side of an ODE may jump, as at the end of an infusion."""

import math
from collections.abc import Iterator, Sequence

from ..tracing.derivatives import depends_on
from ..tracing.symbols import LEAVES, Node, Symbol
from .graph import ShapedGraph, System, pruned

_BOOLEAN_LITERALS = ("literal", 0.0), ("literal", 1.0)


def _only_selects_extreme(nodes: Sequence[Node], used: Sequence[int], outputs: Sequence[int], comparison: int) -> bool:
    """Return whether a comparison only chooses between its own operands, as in max and clip, which are continuous."""
    booleans, operands = {comparison}, set(nodes[comparison][1:])
    for number in used:
        name, *own = nodes[number]
        if name in LEAVES or booleans.isdisjoint(own):
            continue
        is_logical = name == "where" and all(
            i in booleans or nodes[i] in _BOOLEAN_LITERALS or nodes[i][0] in ("equal", "where") for i in own[1:]
        )
        if name == "where" and set(own[1:]) == operands:
            continue
        if name != "equal" and not is_logical:
            return False
        booleans.add(number)
    return booleans.isdisjoint(outputs)


def _find_turning_points(graph: ShapedGraph, node: Node, is_inner: Sequence[bool]) -> Iterator[tuple[int, int]]:
    """Yield switches between which an operation is monotonic, so that no step holds both ends of `abs(t - c) < w`."""
    name, *operands = node
    if name in ("sin", "cos"):
        half_turns = Symbol(graph, operands[0]) / math.pi + 0.5 * (name == "sin")
        yield graph.add("floor", half_turns.number).number, half_turns.number
    elif name in ("absolute", "power", "cosh", "hypot") or (name == "multiply" and all(is_inner[i] for i in operands)):
        zero = graph.add("literal", 0.0).number
        yield from ((graph.add("less", i, zero).number, i) for i in operands if is_inner[i])


def find_switches(graph: ShapedGraph, ode: int) -> dict[int, int]:
    """Map each discrete node in the slopes to the continuous one that decides it. Inner ones come first."""
    nodes, switches = tuple(graph.nodes), {}
    slopes, is_inner = System.of(nodes, ode).slopes, depends_on(nodes, "state", "time")
    used = sorted(i for i in pruned(nodes, slopes) if is_inner[i])
    for number in used:
        name, *operands = nodes[number]
        if name in ("floor", "search"):
            switches[number] = operands[-1]
        elif name in ("less", "less_equal") and not _only_selects_extreme(nodes, used, slopes, number):
            switches[number] = graph.add("subtract", *operands).number
    deciders = set(pruned(nodes, [i for number in switches for i in nodes[number][1:]]))
    ordered: dict[int, int] = {}
    for number in used:
        ordered.update(_find_turning_points(graph, nodes[number], is_inner) if number in deciders else ())
        ordered.update({number: switches[number]} if number in switches else {})
    return ordered
