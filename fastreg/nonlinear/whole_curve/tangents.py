"""Derivatives through the stages: in reverse within an elementwise one, and forward from each to the next."""

from collections.abc import Sequence

from ..tracing.derivatives import Adjoint, Differentiator, depends_on
from ..tracing.symbols import Node, Symbol, Untraceable
from .graph import ShapedGraph, System, pruned
from .switches import find_switches

Tangents = dict[int, Adjoint]  # by parameter, for those that a node depends on
_STOPS = ("take", "sum", "delay", "recur", "convolve", "product", "solution")


class StageDifferentiator:
    def __init__(self, nodes: tuple[Node, ...], has_infinities: bool) -> None:
        graph = ShapedGraph(0, nodes)
        self._switches = {number: find_switches(graph, number) for number, node in enumerate(nodes) if node[0] == "ode"}
        self.graph, self._nodes = graph, (nodes := tuple(graph.nodes))
        self._worker, self._active = (
            Differentiator(self.graph, nodes, has_infinities),
            depends_on(nodes, "parameter", "state"),
        )
        self._known: dict[int, Tangents] = {}
        self._states: list[Tangents] = []  # of the system whose slopes are being differentiated
        self.augmented: dict[int, tuple[Symbol, list[int]]] = {}  # by "ode" node: with sensitivities, and to what

    def gradient(self, number: int, parameters: Sequence[int]) -> list[int]:
        tangents = self._tangents(number)
        return [self._worker.total([tangents[j]] if j in tangents else []).number for j in parameters]

    def _tangents(self, number: int) -> Tangents:
        parts: dict[int, list[Adjoint]] = {}
        for source, adjoints in self._worker.sweep_back(number, self._active, _STOPS).items():
            for j, tangent in self._of_source(source).items():
                parts.setdefault(j, []).append(self._worker.scaled(self._worker.joined(adjoints), *tangent))
        return {j: self._worker.joined(own) for j, own in parts.items()}

    def _of_source(self, number: int) -> Tangents:
        name, first, *_ = self._nodes[number]
        if name in ("parameter", "state"):
            return {first: (1, 1)} if name == "parameter" else self._states[first]
        if number not in self._known:
            self._known[number] = self._of_solution(number) if name == "solution" else self._through_linear(number)
        return self._known[number]

    def _through_linear(self, number: int) -> Tangents:
        """A stage's own operation, on what varies of each column of derivatives."""
        name, *operands = self._nodes[number]
        parts: dict[int, list[Adjoint]] = {}
        for place in range({"convolve": 2, "recur": len(operands)}.get(name, 1)):
            for j, tangent in self._tangents(operands[place]).items():
                changed = list(operands)
                if name == "recur" and place:  # a change of the feedback drives the same recurrence
                    tangent = self._worker.scaled(tangent, self._delayed(number, place))
                driven, (varying, steady) = 0 if name == "recur" else place, tangent
                column = self.graph.admit(self._worker.scrubbed(varying))
                changed[driven] = self.graph.spread(column, self.graph.lengths[operands[driven]]).number
                parts.setdefault(j, []).append(self._worker.scaled((1, steady), self.graph.add(name, *changed)))
        return {j: self._worker.joined(own) for j, own in parts.items()}

    def _delayed(self, number: int, lag: int) -> Symbol:
        return self.graph.add("delay", self._delayed(number, lag - 1).number if lag > 1 else number)

    def _of_solution(self, number: int) -> Tangents:
        _, ode, component = self._nodes[number]
        if ode not in self.augmented:
            self.augmented[ode] = self._augment(ode)
        states, row = System.of(self._nodes, ode).states, self._nodes[component][1]
        parameters = self.augmented[ode][1]
        rows = (self.graph.admit(row + states * (1 + place)).number for place in range(len(parameters)))
        return {j: (self.graph.add("solution", ode, own), 1) for j, own in zip(parameters, rows, strict=True)}

    def _parameters_of(self, numbers: Sequence[int]) -> list[int]:
        kept = pruned(self._nodes, numbers).values()
        return sorted(node[1] for node in kept if node[0] == "parameter")

    def _augment(self, ode: int) -> tuple[Symbol, list[int]]:
        system, switches = System.of(self._nodes, ode), self._switches[ode]
        graph, states = self.graph, system.states
        if self._parameters_of([system.times, *system.control]):
            raise Untraceable("the times of its ODE depend on the parameters")
        parameters = self._parameters_of([*system.initial, *system.slopes])
        initial = [self.gradient(number, parameters) for number in system.initial]
        outer, self._states = (
            self._states,
            [
                {j: (1, graph.add("state", states * (1 + place) + i)) for place, j in enumerate(parameters)}
                for i in range(states)
            ],
        )
        crossings = [i for number in switches.values() for i in (number, *self.gradient(number, parameters))]
        slopes, self._states = [self.gradient(number, parameters) for number in system.slopes], outer
        by_state = [self._worker.sweep_back(number, self._active, _STOPS) for number in system.slopes]
        leaves, sizes = (
            [graph.add("state", i).number for i in range(states)],
            [graph.add("parameter", j) for j in parameters],
        )
        whole = system._replace(
            initial=[*system.initial, *(row[place] for place in range(len(parameters)) for row in initial)],
            slopes=[*system.slopes, *(row[place] for place in range(len(parameters)) for row in slopes)],
            jacobian=[self._worker.total(row.get(leaf, [])).number for row in by_state for leaf in leaves],
            sizes=[(size == 0).where(1, abs(size)).number for size in sizes],
            switches=list(switches),
            crossings=crossings,
        )
        return whole.add_to(graph), parameters

    def finished_nodes(self) -> list[Node]:
        """With each system replaced by the one that has its Jacobian and sensitivities."""
        for number, node in enumerate(self._nodes):
            if node[0] == "ode" and number not in self.augmented:
                self.augmented[number] = self._augment(number)
        nodes = list(self.graph.nodes)
        for number, (symbol, _) in self.augmented.items():
            nodes[number] = nodes[symbol.number]
        return nodes
