"""A model's program and its derivatives of any order, each as a function from named arrays to named arrays.

A pullback takes cotangents of some results, and gives those of some operands. A pushforward takes tangents
of some operands, and gives those of the results. It is the pullback of the pullback, by its cotangents.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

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
from emlpc.native.network import NativeNetwork

Shapes: TypeAlias = Mapping[str, tuple[Size, ...]]
Names: TypeAlias = tuple[str, ...]


class Source(NamedTuple):
    """What is lowered. With `noisy`, dropout's masks are operands."""

    graph: BlockGraph
    scalers: Mapping[str, Scaler]
    noisy: bool


@dataclass(frozen=True, eq=False)
class Computation:
    """`reals` has the shapes of the operands that can have derivatives; the others are indices.

    `tangent_of` is set for a pushforward: the computation, and the operands that move.
    """

    source: Source
    operands: Names
    reals: Shapes
    shapes: Shapes = field(repr=False)  # of the results
    results: Callable[[Program], Results] = field(repr=False)
    may_tabulate: bool = True
    order: int = 0
    tangent_of: tuple["Computation", Names] | None = None

    def __repr__(self) -> str:
        return self.source.graph.name + "'" * self.order

    @cached_property
    def signature(self) -> Signature:
        return Signature(interface_of(self.source.graph))

    @cached_property
    def networks(self) -> dict[np.dtype, NativeNetwork]:
        """Those that have been made of it so far."""
        return {}

    @cached_property
    def _derived(self) -> dict[tuple[Names, Names | None], "Computation"]:
        return {}

    def pullback(self, by: Names, of: Names) -> "Computation":
        """Its operands are these and then a cotangent for each of `of`. It has a result for each of `by`."""
        if (by, of) not in self._derived:
            cotangents = {name: f"cotangent{self.order}:{name}" for name in of}

            def results(program: Program) -> Results:
                found = self.results(program)
                pairs = [(found[name], _argument(cotangents[name], found[name])) for name in of]
                return _pulled_back(pairs, {name: self.reals[name] for name in by})

            added = {cotangents[name]: self.shapes[name] for name in of}
            shapes = {name: self.reals[name] for name in by}
            self._derived[by, of] = self._derivative(by, added, shapes, results)
        return self._derived[by, of]

    def pushforward(self, by: Names) -> "Computation":
        """Its operands are these and then a tangent for each of `by`. Its results are named as these are."""
        if (by, None) not in self._derived:
            tangents = {name: f"tangent{self.order}:{name}" for name in by}
            pullback = self.pullback(by, tuple(self.shapes))
            cotangents = dict(zip(self.shapes, pullback.operands[len(self.operands) :], strict=True))

            def results(program: Program) -> Results:
                found = pullback.results(program)
                pairs = [(found[name], _argument(tangents[name], found[name])) for name in by]
                moved = _pulled_back(pairs, {cotangents[name]: self.shapes[name] for name in self.shapes})
                return {name: moved[cotangents[name]] for name in self.shapes}

            added = {tangents[name]: self.reals[name] for name in by}
            derivative = self._derivative(by, added, self.shapes, results)
            self._derived[by, None] = replace(derivative, tangent_of=(self, by))
        return self._derived[by, None]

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


def model_computation(source: Source, operands: Names, masks: Mapping[str, Tensor]) -> Computation:
    interface = interface_of(source.graph)
    reals: dict[str, tuple[Size, ...]] = {
        **{Role.WEIGHT.of(name): weight.shape for name, weight in source.graph.weights.items()},
        **{key: x.shape for key, x in Signature(interface).given.items() if x.into is None},
        **{key: mask.shape for key, mask in masks.items()},
    }
    outputs = {name: (Symbol(port.per or BATCH), port.size) for name, port in interface.outputs.items()}
    return Computation(source, operands, reals, outputs, lambda program: program.outputs)


def _argument(name: str, like: Tensor) -> Tensor:
    return Tensor(t.Argument(name), (), like.shape)


def _pulled_back(pairs: Sequence[tuple[Tensor, Tensor]], operands: Shapes) -> Results:
    """The gradient of Σ y · cotangent, by each operand."""
    terms = [build.reduce(build.multiply(y, cotangent), range(len(y.shape))) for y, cotangent in pairs]
    return gradients_by_key(reduce(build.add, terms), operands)
