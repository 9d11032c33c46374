"""Cheaper powers, logarithms and quotients, for a graph that has its derivatives.

The derivative of a**b by b needs log(a), and with that the power is one exponential. The logarithm of x, or of x
over a parameter, needs log(x) only once for a whole fit. The derivative of a / b needs 1 / b, and with that
the quotient is a product. Each rewriting errs as a change of an operand in its last digits.
"""

from collections.abc import Sequence

from .derivatives import depends_on
from .symbols import LEAVES, Graph, Node, Symbol

_SMOOTH = ("add", "subtract", "multiply", "divide", "negative", "exp", "expm1", "sin", "cos", "tanh", "erf", "erfc")


def _must_be_exact(nodes: Sequence[Node], value: int) -> set[int]:
    """The nodes whose last digit may decide the value, at a step or at the edge of a function's domain."""
    reached, exact = {value}, set[int]()
    for number in range(value, -1, -1):
        name, *operands = nodes[number]
        if number in reached and name not in LEAVES:
            reached.update(operands)
            exact.update(operands if number in exact or name not in _SMOOTH else ())
    return exact


class _Rewriter:
    def __init__(self, nodes: Sequence[Node], features: int | None) -> None:
        self._nodes, self._features, self._varies = nodes, features, depends_on(nodes, "feature")
        self.graph, self.new, self.logged = Graph(), dict[int, Symbol](), list[int]()

    def _log_of_factor(self, number: int) -> Symbol | None:
        """If that costs nothing at each point."""
        name, feature = self._nodes[number][:2]
        if not self._varies[number]:
            return self.graph.apply("log", self.new[number])
        if name != "feature" or self._features is None:
            return None
        self.logged += [feature] * (feature not in self.logged)
        return self.graph.add("feature", self._features + self.logged.index(feature))

    def log(self, number: int) -> Symbol:
        name, *operands = self._nodes[number]
        is_simple = [self._nodes[i][0] == "feature" or not self._varies[i] for i in operands if name not in LEAVES]
        if name in ("multiply", "divide") and self._varies[number] and all(is_simple) and self._features is not None:
            first, second = map(self._log_of_factor, operands)
            guess = self.graph.apply("add" if name == "multiply" else "subtract", first, second)
            return self.graph.apply("mended_log", guess, self.new[number])
        found = self._log_of_factor(number)
        return self.graph.apply("log", self.new[number]) if found is None else found


def make_cheaper(
    nodes: Sequence[Node], needed: Sequence[int], outputs: Sequence[int], features: int | None, with_powers: bool
) -> tuple[tuple[Node, ...], list[int], list[int]]:
    """The new nodes and outputs, and the features whose logarithms must follow the given number of `features`.

    If that is None, no feature is added.
    """
    writer, varies = _Rewriter(nodes, features), depends_on(nodes, "feature")
    bases = {nodes[i][1] for i in needed if nodes[i][0] == "power" and with_powers}
    bases &= {nodes[i][1] for i in needed if nodes[i][0] == "log"}
    quotients = {i: nodes[i][1:] for i in needed if nodes[i][0] == "divide"}
    inverted = {below for above, below in quotients.values() if nodes[above] == ("literal", 1.0)}
    exact = _must_be_exact(nodes, outputs[0])
    for number in needed:
        (name, *operands), may_round = nodes[number], varies[number] and number not in exact
        if name in LEAVES:
            found = writer.graph.add(name, *operands)
        elif name in ("log", "power") and operands[0] in bases and may_round:
            found = writer.log(operands[0])
            if name == "power":
                found = writer.graph.apply("power_by_log", *(writer.new[i] for i in operands), found)
        elif name == "divide" and operands[1] in inverted and may_round:
            found = writer.new[operands[0]] * (1 / writer.new[operands[1]])
        else:
            found = writer.graph.apply(name, *(writer.new[i] for i in operands))
        writer.new[number] = found
    return tuple(writer.graph.numbers), [writer.new[i].number for i in outputs], writer.logged
