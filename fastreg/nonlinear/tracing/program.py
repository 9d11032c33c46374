"""A model and its gradient as straight-line code: run by NumPy, or written out as source for a kernel."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...kernels import primitives
from ...kernels.compiler import Target, inline
from ...kernels.marquardt import sweep
from ...kernels.marquardt.losses import LOSSES
from ...kernels.qr import triangle_size
from ...kernels.simd.special import scalar_function
from ...kernels.simd.targets import VECTOR_MATH
from .derivatives import differentiate, linear_parameters
from .rewriting import make_cheaper
from .source import SPELLINGS, write_source
from .symbols import COMPARISONS, LEAVES, Node


@lru_cache
def numpy_function(name: str) -> Any:
    if name in ("less", "less_equal", "equal"):
        return lambda a, b: getattr(np, name)(a, b) * 1.0
    if name in ("real_part", "imaginary_part"):
        return lambda both, x, y: both.real if name == "real_part" else both.imag
    if name == "subtract_product":
        return lambda a, b, c: a - b * c - np.nan_to_num(primitives.product_error(b, c, b * c), posinf=0, neginf=0)
    if name == "faddeeva":
        return lambda x, y: numpy_function("wofz")(x + 1j * y)
    if hasattr(np, name):
        return getattr(np, name)
    import scipy.special

    return getattr(scipy.special, name)


def lane_functions(calls: Mapping[str, int]) -> dict[str, Any]:
    """The CPU's versions of some functions, given with their numbers of arguments."""
    return {name: VECTOR_MATH.get(name) or scalar_function(name, arity) for name, arity in calls.items()}


def define(source: str, **names: Any) -> dict[str, Any]:
    """The functions in generated source, which holds only numbered values and the names of known operations."""
    scope = {"__name__": __name__, "inf": np.inf, **names}
    scope |= {name: getattr(primitives, name) for name in ("real", "fma", "where", "local", "tail", "integer")}
    exec(source, scope)
    return scope


class Program:
    """`nodes[value]` is the model, and `gradient` lists its derivatives."""

    is_staged = integrates = may_jump = False  # see `StagedProgram`

    def __init__(
        self, nodes: tuple[Node, ...], value: int, gradient: Sequence[int], linear: Sequence[int] = ()
    ) -> None:
        self._nodes, self._value, self._gradient = nodes, value, list(gradient)
        self.k = len(gradient)
        self.is_linear = np.isin(np.arange(self.k), linear).astype(float)
        self.can_project = 0 < len(linear) < self.k
        self.has_steps = any(node[0] in (*COMPARISONS, "floor") for node in nodes[: value + 1])
        self.features = max(sum(node[0] == "feature" for node in nodes), 1)
        self._for_value, self._for_all = self._needed([value]), self._needed([value, *gradient])
        # The functions that a target must supply, with their numbers of arguments
        self.calls = {nodes[i][0]: len(nodes[i]) - 1 for i in self._for_all if nodes[i][0] not in SPELLINGS}

    def _needed(self, outputs: Sequence[int]) -> list[int]:
        needed = set(outputs)
        for number in range(max(outputs), -1, -1):
            if number in needed and self._nodes[number][0] not in LEAVES:
                needed.update(self._nodes[number][1:])
        return sorted(needed)

    def run(self, params: Any, features: Sequence[Any], constants: Sequence[Any], with_gradient: bool) -> list[Any]:
        """The value, then the derivatives if asked for, by NumPy."""
        inputs, found = {"parameter": params, "feature": features, "constant": constants}, {}
        for number in self._for_all if with_gradient else self._for_value:
            name, *operands = self._nodes[number]
            if name in LEAVES:
                found[number] = np.asarray(operands[0] if name == "literal" else inputs[name][operands[0]], float)
            else:
                found[number] = numpy_function(name)(*[found[i] for i in operands])
        return [found[i] for i in [self._value, *self._gradient * with_gradient]]

    def made_cheaper(self, adds_features: bool, with_powers: bool = True) -> tuple["Program", list[int]]:
        """A quicker one for kernels alone, and the features whose logarithms it takes after the others."""
        outputs, features = [self._value, *self._gradient], self.features if adds_features else None
        nodes, (value, *gradient), logged = make_cheaper(self._nodes, self._for_all, outputs, features, with_powers)
        quicker = Program(nodes, value, gradient)
        quicker.features = self.features + len(logged)
        return quicker, logged

    def target(self, base: Target, loss: str, functions: dict[str, Any], in_loops: bool = False) -> Target:
        """`base`, with this model and loss in `sweep`. `functions` are its versions of `calls`."""
        outputs, keeps_loss = [self._value, *self._gradient], in_loops and loss != "squared"
        source = write_source(
            self._nodes, self._for_all, outputs, self.features, in_loops, sweep.KEPT_BY_LOSS * keeps_loss
        )
        scope = define(source.text, read_point=sweep.read_point, **functions)
        return base.extend(
            loss,
            prepare=inline(scope["prepare"]),
            precompute=scope["precompute"] if source.kept else inline(scope["precompute"]),
            model=inline(scope["model"]),
            **LOSSES[loss],
            PLAIN=loss == "squared",
            KEEPS_LOSS=keeps_loss,
            K=self.k,
            ROW=self.k + 1,
            GROUP_VALUES=sweep.GROUP * (self.k + 1),
            SUMS_IN_REGISTERS=sweep.MATRIX + triangle_size(self.k + 1) * (self.k <= sweep.MOST_IN_REGISTERS),
            FEATURES=self.features,
            INVARIANTS=source.invariants,
            KEPT_EACH=source.kept,
            RUN=source.run,
            KEPT_VALUES=source.kept * source.run + 1,
        )


@lru_cache(maxsize=1024)
def traced_program(nodes: tuple[Node, ...], value: int, k: int, has_infinities: bool) -> Program:
    nodes, gradient = differentiate(nodes, value, k, has_infinities)
    return Program(nodes, value, gradient, linear_parameters(nodes, [value], k))


@lru_cache
def tabulated_program(k: int) -> Program:
    """A model whose value and k derivatives are worked out elsewhere, and read as features."""
    return Program(tuple(("feature", j) for j in range(k + 1)), 0, range(1, k + 1))
