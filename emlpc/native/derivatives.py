"""A model's program and its derivatives of any order, each as a function from named arrays to named arrays.

A pullback takes cotangents of some results, and gives those of some operands. A pushforward takes tangents
of some operands, and gives those of the results. It is the pullback of the pullback, by its cotangents.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.backends.c.lowering import NATIVE, gradients_by_key
from emlpc.backends.interface import interface_of
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.program import Program
from emlpc.ir.scalers import Scaler
from emlpc.ir.signature import Role, Signature
from emlpc.ir.sizes import BATCH, Size, Symbol, symbols
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.simplify import Results
from emlpc.lower.program import lower
from emlpc.lower.tables import tabulated_blocks
from emlpc.native.network import NativeNetwork
from emlpc.native.residuals import reading, residuals, stored_shape, written

Shapes: TypeAlias = Mapping[str, tuple[Size, ...]]
Names: TypeAlias = tuple[str, ...]


class ModelSource(NamedTuple):
    """What is lowered. With `noisy`, dropout's masks are operands."""

    graph: BlockGraph
    scalers: Mapping[str, Scaler]
    noisy: bool


@dataclass(frozen=True, eq=False)
class Kept:
    """A program, and the `keys` of its residuals."""

    program: Program
    keys: Mapping[Tensor, str]

    @property
    def shapes(self) -> Shapes:
        return {key: stored_shape(y) for y, key in self.keys.items()}


@dataclass(frozen=True, eq=False)
class Computation:
    """`reals` has the shapes of the operands that can have derivatives; the others are indices.

    `tangent_of` is set for a pushforward: the computation, and the operands that move.

    One that writes or reads residuals has them after the results or the operands of its `plain` one, whose
    derivatives are also its own. Both sides must come from one lowering, which `kept` holds.
    """

    source: ModelSource
    operands: Names
    reals: Shapes
    shapes: Shapes  # of the results
    results: Callable[[Program], Results]
    may_tabulate: bool = True
    order: int = 0
    tangent_of: tuple["Computation", Names] | None = None
    plain: "Computation | None" = None
    kept: Kept | None = None
    networks: dict[np.dtype, NativeNetwork] = field(default_factory=dict)  # that have been made of it
    _derived: dict[object, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return self.source.graph.name + "'" * self.order

    @cached_property
    def signature(self) -> Signature:
        return Signature(interface_of(self.source.graph))

    def pullback(self, by: Names, of: Names) -> "Computation":
        """Return the computation with a result for each of `by`, and a further operand for each of `of`."""
        cotangents = {name: f"cotangent{self.order}:{name}" for name in of}
        shapes = {name: self.reals[name] for name in by}

        def results(program: Program) -> Results:
            return _pulled_back(self.results(program), cotangents, shapes)

        added = {cotangents[name]: self.shapes[name] for name in of}
        return self._derived.setdefault((by, of), self._derivative(by, added, shapes, results))

    def pushforward(self, by: Names) -> "Computation":
        """Return the computation of the results' tangents, with a further operand for each of `by`."""
        tangents = {name: f"tangent{self.order}:{name}" for name in by}
        pullback = self.pullback(by, tuple(self.shapes))
        cotangents = dict(zip(pullback.operands[len(self.operands) :], self.shapes.values(), strict=True))

        def results(program: Program) -> Results:
            moved = _pulled_back(pullback.results(program), tangents, cotangents)
            return dict(zip(self.shapes, moved.values(), strict=True))

        derivative = self._derivative(by, {tangents[k]: self.reals[k] for k in by}, self.shapes, results)
        return self._derived.setdefault((by, None), replace(derivative, tangent_of=(self, by)))

    def keeping(self, by: Names) -> tuple["Computation", "Computation"] | None:
        """Return itself with residuals for a gradient by these, and the pushforward that takes them along.

        A model with tables has none: it is known only in the call whether its tables serve.
        """
        if self.order or self.plain or tabulated_blocks(self.source.graph):
            return None
        if ("keeping", by) not in self._derived:
            program = lower(self.source.graph, self.source.scalers, NATIVE)
            gradients = self.pullback(by, tuple(self.shapes)).results(program)
            kept = Kept(program, residuals(program.outputs.values(), gradients.values()))
            forward = self._with(
                kept,
                shapes={**self.shapes, **kept.shapes},
                results=lambda x: {**x.outputs, **written(kept.keys)},
            )
            self._derived["keeping", by] = forward, self.pushforward(by).reading(kept)
        return self._derived["keeping", by]

    def reading(self, kept: Kept) -> "Computation":
        """Return the same function, which takes these residuals too."""
        operands, reals = (*self.operands, *kept.shapes), {**self.reals, **kept.shapes}
        found = self._with(
            kept, operands=operands, reals=reals, results=lambda x: reading(kept.keys, self.results(x))
        )
        return self._derived.setdefault(kept, found)

    def _with(self, kept: Kept, **changes: Any) -> "Computation":
        return replace(self, plain=self, kept=kept, may_tabulate=False, networks={}, _derived={}, **changes)

    def _derivative(
        self, by: Names, added: Shapes, shapes: Shapes, results: Callable[[Program], Results]
    ) -> "Computation":
        """A table has no further derivatives by the data, which is all that has rows."""
        may_tabulate = self.may_tabulate and not any(symbols(self.reals[name]) for name in by)
        operands, reals = (*self.operands, *added), {**self.reals, **added}
        return Computation(self.source, operands, reals, shapes, results, may_tabulate, self.order + 1)


def dropout_masks(graph: BlockGraph) -> dict[str, Tensor]:
    """The `Noise` tensors of the model's program, by their keys."""
    tensors = (statement.tensor for statement in lower(graph, None, NATIVE).statements)
    return {Role.NOISE.of(y.op.stream): y for y in tensors if isinstance(y.op, t.Noise)}


def model_computation(source: ModelSource, operands: Names, masks: Mapping[str, Tensor]) -> Computation:
    interface = interface_of(source.graph)
    reals: dict[str, tuple[Size, ...]] = {
        **{Role.WEIGHT.of(name): weight.shape for name, weight in source.graph.weights.items()},
        **{key: x.shape for key, x in Signature(interface).given.items() if x.into is None},
        **{key: mask.shape for key, mask in masks.items()},
    }
    outputs = {name: (Symbol(port.per or BATCH), port.size) for name, port in interface.outputs.items()}
    return Computation(source, operands, reals, outputs, lambda program: program.outputs)


def _pulled_back(results: Results, cotangents: Mapping[str, str], operands: Shapes) -> Results:
    """Return the gradient of Σ result · cotangent by each operand. `cotangents` has those arguments' keys."""
    terms = []
    for name, key in cotangents.items():
        y = results[name]
        terms.append(
            build.reduce(build.multiply(y, Tensor(t.Argument(key), (), y.shape)), range(len(y.shape)))
        )
    return gradients_by_key(reduce(build.add, terms), operands)
