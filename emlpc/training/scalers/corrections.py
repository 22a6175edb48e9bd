"""Blocks that training adds at a model's anchors, and that are folded into its offsets afterwards.

A correction is a function of the labels and the weights alone, so for given weights it is a table.
The plainest is a weight of its own. Offsets that were fitted to a pair potential's energies hold its mean
cohesive energy, which no pair term could take back out; with that weight, the model can.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.checkpoint.contents import Weights
from emlpc.ir import blocks
from emlpc.ir.bases import Dense
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Shape, Slot, Term, Weight
from emlpc.ir.interpreter import interpret
from emlpc.ir.program import Program
from emlpc.ir.scalers import IDENTITY, Composition, Scaler
from emlpc.lower.program import lower
from emlpc.passes.offset_space import OffsetSpace, with_added
from emlpc.passes.offsets import Anchor, one_hot
from emlpc.passes.prune import rewrite
from emlpc.passes.units import port_of
from emlpc.samples.columns import Samples
from emlpc.samples.joining import arrays_of


@dataclass(frozen=True, eq=False)
class Correction:
    """`value` is per the anchor's elements, and has the shape of its block. `graph` has its weights."""

    graph: BlockGraph
    anchor: Anchor
    value: Block

    def folded(self, scalers: Mapping[str, Scaler], weights: Weights) -> dict[str, Scaler]:
        """The scalers under which the graph without this correction gives what it gave with it."""
        program, every_entry = self._table
        values = interpret(program, weights, every_entry)["value"]
        space = OffsetSpace(self.graph, [self.anchor], [np.eye(self.value.shape.fibre)])
        tables = space.tables(values.ravel())
        return with_added(scalers, {k: x * scalers.get(k[0], IDENTITY).scale for k, x in tables.items()})

    @cached_property
    def _table(self) -> tuple[Program, dict[str, Array]]:
        """The value's program, and a batch of one element for each combination of the labels."""
        labels, elements = self.anchor.labels, self.anchor.elements or ""
        graph = graph_of(self.graph, self.value, self.anchor)
        sizes = Composition(labels=labels).sizes(graph)
        columns = dict(zip(labels, np.indices(sizes).reshape(len(sizes), prod(sizes), 1), strict=True))
        per = {name: graph.inputs[name].per for name in labels}
        offsets = {elements: np.arange(prod(sizes) + 1)}
        return lower(graph), arrays_of(interface_of(graph), Samples(prod(sizes), columns, per, offsets))


def graph_of(graph: BlockGraph, value: Block, anchor: Anchor) -> BlockGraph:
    """The graph from an anchor's labels to a block that is per its elements."""
    elements, port = anchor.elements or "", port_of(value, anchor.elements)
    inputs, sets = {name: graph.inputs[name] for name in anchor.labels}, {elements: graph.sets[elements]}
    return replace(
        graph, inputs=inputs, outputs={"value": port}, results={"value": (value,)}, sets=sets, nonempty=()
    )


def linear(terms: Sequence[tuple[Term, Block]], shape: Shape, layer: int) -> Block:
    return Block(blocks.Linear(tuple(term for term, _ in terms)), tuple(x for _, x in terms), shape, layer)


def learned_corrections(space: OffsetSpace) -> tuple[BlockGraph, list[Correction]]:
    """The graph with a new weight for each anchor that the source has none for."""
    weights = dict(space.graph.weights)
    values: list[tuple[Anchor, Block]] = []
    for anchor, basis in zip(space.anchors, space.bases, strict=True):
        if anchor.elements:
            name, labels, shape = f"offsets/{len(values)}", one_hot(space.graph, anchor), anchor.block.shape
            weights[name] = Weight((labels.shape.copies, len(basis), shape.copies), 0.0)
            factors = (Dense((), (), True, basis[:, :, None]),) if shape.fibre > 1 else ()
            term = Term(Slot(name, 0, len(basis)), factors)
            values.append((anchor, linear([(term, labels)], shape, anchor.block.layer)))
    graph = replace(space.graph, weights=weights)
    corrections = [Correction(graph, anchor, value) for anchor, value in values]
    return (corrected(graph, corrections) if corrections else space.graph), corrections


def corrected(graph: BlockGraph, corrections: Sequence[Correction]) -> BlockGraph:
    per = block_sets(graph)

    def change(old: Block, new: Block) -> Block:
        for anchor, value in ((x.anchor, x.value) for x in corrections if x.anchor.block is old):
            if per[old] != anchor.elements:
                value = Block(blocks.Pool(anchor.elements or "", "sum"), (value,), value.shape, old.layer)
            new = replace(linear([(Term(1.0), new), (Term(1.0), value)], old.shape, old.layer), rep=old.rep)
        return new

    return rewrite(graph, change)
