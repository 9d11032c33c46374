"""From a traced model's values to a program: an elementwise one if that will do, and else one in stages."""

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...kernels.compiler import inline
from ...kernels.cpu import stages as kernels
from ...kernels.mixing import linear, ode, tables
from ...kernels.simd.lanes import VECTOR_BYTES
from ...kernels.simd.memory import pointer_to
from ...kernels.simd.targets import LANES, WIDTH
from ...kernels.workspace import measure
from ..tracing.derivatives import depends_on, linear_parameters
from ..tracing.program import define, lane_functions, traced_program
from ..tracing.source import SPELLINGS
from ..tracing.symbols import LEAVES, Node, Untraceable
from .array import Traced, groups_of
from .graph import MIXING, pruned
from .stages import SYSTEM_FUNCTIONS, Output, Stages
from .tangents import StageDifferentiator

_MOST_NODES = 3000  # with the derivatives; more would take long to compile
_MOST_SCRATCH = 2**23  # doubles, on each thread
_NAMES = {"double": np.float64, "pointer_to": pointer_to, "Control": ode.Control}
_HELPERS = linear.convolve, linear.multiply_sparse, tables.take, tables.clamp, tables.search


class Plan:
    """A program's arrays in memory, for one thread. `constants` has its numbers, then the arrays of each fit."""

    def __init__(self, program: "StagedProgram", features: Sequence[np.ndarray], constants: Sequence[Any]) -> None:
        lengths = [values.shape[1] for values in features[: program.kinds]]
        sizes = [len(lengths) + len(features) + len(program.buffers)]
        sizes += [values.shape[1] * is_shared for values, is_shared in zip(features, program.is_shared, strict=True)]
        sizes += [WIDTH * (lengths[kind - 1] * rows + extra) for kind, rows, extra in program.buffers]
        starts = [0, *accumulate([size + -size % WIDTH + WIDTH for size in sizes])]
        self._memory = np.empty(starts[-1] + WIDTH)
        self.address = self._memory.ctypes.data + (skip := -self._memory.ctypes.data % VECTOR_BYTES)
        memory, places = self._memory[skip // 8 :], [self.address + 8 * start for start in starts[1:-1]]
        own = [np.reshape(values, (-1, 1)) for values in constants]
        for j, values in enumerate(features):
            if program.is_shared[j]:
                memory[starts[j + 1] :][: values.shape[1]] = values[0]
            else:
                places[j] = sum([earlier.shape[1] for earlier in own])
                own.append(values)
        memory[: sizes[0]].view(np.int64)[:] = lengths + places
        self.constants = _side_by_side(own).T


def _side_by_side(tables: list[np.ndarray]) -> np.ndarray:
    """Of (fits or 1, any length) arrays."""
    ends = [0, *accumulate([table.shape[1] for table in tables])]
    joined = np.empty((max(map(len, tables), default=1), ends[-1]))
    for table, (first, last) in zip(tables, pairwise(ends), strict=True):
        joined[:, first:last] = table
    return joined


class StagedProgram:
    """Its first `kinds` features only show the length of each kind of array. It runs in double precision."""

    is_staged = has_steps = True

    def __init__(
        self,
        nodes: tuple[Node, ...],
        outputs: Sequence[tuple[int | None, int]],
        k: int,
        kinds: int,
        has_infinities: bool,
    ) -> None:
        """`outputs` are the node of some positions, or None for all, and that of the values there."""
        self.k, self.kinds = k, kinds
        self.is_shared = [True] * kinds + [node[3] for node in nodes if node[0] == "feature"]
        linear = linear_parameters(nodes, [value for _, value in outputs], k)
        self.is_linear, self.can_project = np.isin(np.arange(k), linear).astype(float), 0 < len(linear) < k
        self.integrates = any(node[0] == "ode" for node in nodes)
        self.may_jump = _may_jump(nodes)

        worker = StageDifferentiator(nodes, has_infinities)
        rows = [[at, value, *worker.gradient(value, range(k))] for at, value in outputs]
        kept = pruned(worker.finished_nodes(), [i for row in rows for i in row if i is not None])
        if len(kept) > _MOST_NODES:
            raise Untraceable(f"with its derivatives it takes more than {_MOST_NODES} operations")
        self._nodes, places = list(kept.values()), {old: new for new, old in enumerate(kept)}
        written = [Output(None if at is None else places[at], [places[i] for i in columns]) for at, *columns in rows]  # type: ignore[index]
        self._stages = Stages(self._nodes, written, kinds, len(self.is_shared))
        systems = self._stages.systems.items()
        self.buffers = self._stages.buffers(
            {i: measure(ode.carve_step, s.states, len(s.initial), len(s.switches)) for i, s in systems}
        )

    @cached_property
    def address(self) -> int:
        """Of its kernel, which is compiled on first use."""
        calls = {name: len(operands) for name, *operands in self._nodes if name not in (*SPELLINGS, *MIXING, *LEAVES)}
        names = {**_NAMES, **lane_functions(calls), **{helper.__name__: LANES.bind(helper) for helper in _HELPERS}}
        sources = [self._stages.source()]
        for number, system in self._stages.systems.items():
            sources.append(self._stages.system_source(number))
            own = {name: define(sources[-1], **names)[name] for name in SYSTEM_FUNCTIONS}
            target = LANES.extend(
                "ode", STATES=system.states, COMPONENTS=len(system.initial), SWITCHES=len(system.switches), **own
            )
            names[f"integrate{number}"] = target.bind(ode.integrate)
        stages = define(sources[0], **names)["stages"]
        return kernels.run_stages.address(LANES.extend(f"stages_{_digest(sources)}", stages=inline(stages)))

    def run(self, params: Any, features: Sequence[Any], constants: Sequence[Any], with_gradient: bool) -> list[Any]:
        """The value, then the derivatives if asked for, each (fits, n)."""
        plan, params, n = Plan(self, features, constants), np.reshape(params, (self.k, -1)), features[0].shape[1]
        out = np.empty((1 + self.k * with_gradient, max(params.shape[1], plan.constants.shape[1]), n))
        space = np.empty(kernels.space_needed(self.k, n, len(plan.constants)))
        kernels.tabulate.on(LANES)(self.address, plan.address, params, plan.constants, out, space)
        return list(out)


def _digest(sources: Sequence[str]) -> str:
    return hashlib.sha256("".join(sources).encode()).hexdigest()[:16]


def _may_jump(nodes: Sequence[Node]) -> bool:
    """Whether an ODE reads a table whose knots the parameters move. Its sensitivities would miss a jump at those."""
    is_inner, is_active = depends_on(nodes, "state", "time"), depends_on(nodes, "parameter")
    return any(node[0] == "search" and is_inner[i] and is_active[node[1]] for i, node in enumerate(nodes))


_staged_program = lru_cache(maxsize=256)(StagedProgram)


def _renumbered_inputs(
    kept: dict[int, Node], values: dict[int, np.ndarray], lengths: list[int]
) -> tuple[list[Node], dict[str, list[Any]]]:
    """The nodes with a kind in place of each length, which `lengths` comes to list, and the inputs that they use."""
    nodes, inputs = [], dict[str, list[Any]](feature=[], constant=[])
    for old, (name, *operands) in kept.items():
        if name in ("feature", "ones"):
            place = int(name == "feature")
            lengths += [operands[place]] * (operands[place] not in lengths)
            operands[place] = lengths.index(operands[place]) + 1
        if name in inputs:
            operands[0] = len(inputs[name])
            inputs[name].append(values[old].item() if name == "constant" and values[old].size == 1 else values[old])
        nodes.append((name, *operands))
    return nodes, inputs


def to_program(values: Traced, k: int) -> tuple[Any, list[np.ndarray], list[Any]]:
    """The program, its features and its constants. Raises `Untraceable`."""
    graph, groups, lengths = values.graph, groups_of(values)[1], [values.size]
    outputs = [(None if len(groups) == 1 else graph.add_array(at).number, piece.number) for at, (piece,) in groups]
    kept = pruned(graph.nodes, [i for output in outputs for i in output if i is not None])
    nodes, inputs = _renumbered_inputs(kept, graph.values, lengths)
    places, features = {old: new for new, old in enumerate(kept)}, inputs["feature"]
    has_infinities = any(np.isinf(feature).any() for feature in features)
    if len(outputs) == 1 and not any(node[0] in (*MIXING, "ones") for node in nodes):
        plain = tuple(node[:2] if node[0] == "feature" else node for node in nodes)
        return traced_program(plain, len(plain) - 1, k, has_infinities), features, inputs["constant"]

    nodes = [(node[0], node[1] + len(lengths), *node[2:]) if node[0] == "feature" else node for node in nodes]
    numbered = tuple((None if at is None else places[at], places[value]) for at, value in outputs)
    program = _staged_program(tuple(nodes), numbered, k, len(lengths), has_infinities)
    if (
        WIDTH * (values.size * (k + 3) + sum(lengths[kind - 1] * rows for kind, rows, _ in program.buffers))
        > _MOST_SCRATCH
    ):
        raise Untraceable(f"its curves are too long to be mixed within {_MOST_SCRATCH // 2**17} MB on each thread")
    return program, [*(np.zeros((1, length)) for length in lengths), *features], inputs["constant"]
