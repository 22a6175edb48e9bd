"""Any value of a trained model, in the data's units.

Scalers are changes of unit and origin that the weights could undo. So each block of the network has a value
*in the source*: what it would hold if they did, and if the model ran on the data as it is. That is

    source value = scale · network's value + offset

where dimensional analysis gives the scales, and the offsets start as constants at the model's anchors.
For `e = linear(h, Scalar)` and `energy = sum(e, Atom)`, e gets the scale of `energy`, and each atom's
entry of its table of offsets, so the two still add up. Where the source leaves a unit free, it stays 1.
"""

from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.expansion.builder import labels_of, sizes_of
from emlpc.ir import blocks
from emlpc.ir.bases import Dense
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Shape, Slot, Term
from emlpc.ir.functions import lookup
from emlpc.ir.learned import Wiring, learned_terms, weight_names
from emlpc.ir.scalers import IDENTITY, Scaler
from emlpc.passes.dimensions import Dimensions, selected_copies
from emlpc.passes.offset_space import OffsetSpace
from emlpc.passes.offsets import Anchor, anchors, coordinates, one_hot, ones
from emlpc.passes.set_usage import with_outputs
from emlpc.passes.units import piece_scales, times


class NoSourceValue(Exception):
    """A block applies shared weights, which were trained on shifted data, to something else."""


def in_source_units(graph: BlockGraph, scalers: Mapping[str, Scaler], names: Collection[str]) -> BlockGraph:
    """The graph whose outputs `names` are source values. The `scalers` were chosen for its other outputs."""
    trained = with_outputs(graph, [name for name in graph.outputs if name not in names])
    values = _SourceValues(trained, scalers)
    for block in (*trained.blocks, *with_outputs(graph, list(names)).blocks):
        values.add(block)
    results = {name: tuple(values.source[block] for block in graph.results[name]) for name in names}
    return replace(graph, results={**graph.results, **results})


class _SourceValues:
    """`network` and `scales` are for the trained graph's blocks, and `shifted` has those with an offset."""

    def __init__(self, trained: BlockGraph, scalers: Mapping[str, Scaler]) -> None:
        self._graph, self._scalers, self._trained = trained, scalers, set(trained.blocks)
        self._free = _free_scales(trained, scalers)
        self._exponents = {x.inputs[0]: s for x, s in self._free.items() if x.op == blocks.Pointwise("exp")}
        self._constants = list(_anchor_constants(trained, scalers))
        self._uses = {slot: (block, x) for block in trained.blocks for slot, x in learned_terms(block)}
        self.source: dict[Block, Block] = {}
        self._network: dict[Block, Block] = {}
        self._scales: dict[Block, Array] = {}
        self._shifted: set[Block] = set()

    def add(self, block: Block) -> None:
        """Find the source value of a block, after those of its inputs."""
        if block in self.source:
            return
        if isinstance(op := block.op, blocks.Given) and op.port:  # a loss reads a port in the data's units
            own = self._graph.results.get(op.port)
            value = own[op.piece] if own else replace(block, op=blocks.Read(op.port, op.piece))
            self.add(value)
            self.source[block] = self._network[block] = self.source[value]
            self._scales[block] = np.ones(block.shape.copies)
            return
        is_trained = block in self._trained or isinstance(op, blocks.Read)
        value = self._converted(block) if is_trained else self._recomputed(block)
        if offsets := list(self._offsets(block)):
            self._shifted.add(block)
        self.source[block] = _sum([(1.0, x) for x in (value, *offsets)], block)

    def _converted(self, block: Block) -> Block:
        """A block of the trained graph, with its scale and the offsets of its inputs."""
        self._network[block] = replace(block, inputs=tuple(self._network[x] for x in block.inputs))
        self._scales[block] = self._scale(block)
        scaled, op = self._scaled(block), block.op
        if isinstance(op, blocks.Linear) and weight_names(block):  # the weights take up an input's shift
            plain = [(t.mixing, x) for t, x in zip(op.terms, block.inputs, strict=True) if not t.basis]
            carried = [(factor, x) for factor, x in plain if isinstance(factor, float)]
        elif isinstance(op, blocks.Watch):  # a derivative by it must pass through it
            carried = [(1.0, block.inputs[0])]
        elif self._shifted.isdisjoint(block.inputs) or block in self._free or isinstance(op, blocks.Grad):
            return scaled
        else:
            self._shifted.add(block)
            return self._recomputed(block)
        parts = [(1.0, scaled)]
        for factor, x in (pair for pair in carried if pair[1] in self._shifted):
            self._shifted.add(block)
            parts += [(factor, self.source[x]), (-factor, self._scaled(x))]
        return _sum(parts, block)

    def _recomputed(self, block: Block) -> Block:
        """The block's own op, on source values."""
        op, inputs = block.op, [self.source[x] for x in block.inputs]
        if isinstance(op, blocks.Grad) and (watched := block.inputs[1]) in self._network:
            gradient = replace(block, inputs=(inputs[0], self._network[watched]))
            return times(gradient, 1 / self._scales[watched], block.layer)
        if not (isinstance(op, blocks.Linear) and weight_names(block)):
            return replace(block, inputs=tuple(inputs))
        parts = []
        for term, x in zip(op.terms, inputs, strict=True):
            part = replace(block, op=blocks.Linear((term,)), inputs=(x,))
            if isinstance(term.mixing, Slot):  # the weights are for the units of their use in training
                result, operand = self._uses[term.mixing]
                if operand in self._shifted:
                    raise NoSourceValue(term.mixing.weight)
                part = replace(part, inputs=(times(x, 1 / self._scales[operand], block.layer),))
                part = times(part, self._scales[result], block.layer)
            parts.append((1.0, part))
        return _sum(parts, block)

    def _scaled(self, block: Block) -> Block:
        return times(self._network[block], self._scales[block], block.layer)

    def _scale(self, block: Block) -> Array:
        """The scale of each copy."""
        op, scales, copies = block.op, [self._scales[x] for x in block.inputs], block.shape.copies
        match op:
            case blocks.Read(name, piece):
                return piece_scales(self._graph.inputs[name], piece, self._scalers.get(name, IDENTITY))
            case _ if block in self._free:
                return self._free[block]
            case blocks.Take(taken):
                return scales[0][np.asarray(taken)]
            case blocks.Join():
                return np.concatenate(scales)
            case blocks.Couple():
                return _coupled_scales(op, scales)
            case blocks.Pointwise(function, exponent):
                return scales[0] ** (lookup(function, exponent).degree or 0)
            case blocks.MatrixFunction(degree=degree):
                return scales[0] ** (degree or 0)
            case blocks.Grad():
                return scales[0] / scales[1]
        # A block that is always zero fits any unit, and attention has that of its values.
        scales = [x for x, source in zip(scales, block.inputs, strict=True) if source.op != blocks.Linear(())]
        return np.resize(scales[-1] if scales else 1.0, copies)

    def _offsets(self, block: Block) -> Iterator[Block]:
        """The constants that start at this block."""
        one, shape = ones(1, block.layer), block.shape
        if isinstance(block.op, blocks.Read) and block.op.port in self._scalers:
            port = self._graph.inputs[block.op.port]
            shift = np.broadcast_to(self._scalers[block.op.port].shift, port.size)
            shift = shift if port.units is None else shift / port.units
            if (values := shift[coordinates(port, port.pieces[block.op.piece])[:, 0]]).any():
                yield _looked_up(values, one, shape, block.layer)
        if block in self._exponents:  # s·exp(h) = exp(h + log s)
            yield _looked_up(np.log(self._exponents[block]), one, shape, block.layer)
        for anchor, values in self._constants:
            if block is anchor.block or anchor.name in weight_names(block):
                yield self._at_anchor(anchor, values, block)

    def _at_anchor(self, anchor: Anchor, values: Array, block: Block) -> Block:
        if not anchor.elements:
            reads = [
                Block(blocks.Read(x, 0), (), Shape(self._graph.inputs[x].size), 0) for x in anchor.labels
            ]
            return _looked_up(values, reads[0] if reads else ones(1, 0), block.shape, block.layer)
        value = _looked_up(values, one_hot(self._graph, anchor), block.shape, block.layer)
        if block_sets(self._graph)[block] == anchor.elements:
            return value
        return Block(blocks.Pool(anchor.elements, "sum"), (value,), block.shape, block.layer)


def _free_scales(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> dict[Block, Array]:
    """Each copy's scale in the blocks whose unit does not follow from their inputs', as learned ones'."""
    ports = {**graph.inputs, **graph.outputs}
    wanted = {name: float(scalers.get(name, IDENTITY).scale.flat[0]) for name in ports if ports[name].size}
    choices = [Dimensions(Wiring(graph), soft_units=soft).nearest_scales(wanted) for soft in (False, True)]

    def misfit(scales: Mapping[Hashable, float]) -> float:
        return round(sum(abs(np.log(scales[name] / scale)) for name, scale in wanted.items()), 6)

    best = min(choices, key=misfit)
    found = {x: np.full(x.shape.copies, scale) for x, scale in best.items() if isinstance(x, Block)}
    for name, results in graph.results.items():  # an output may have a scale for each copy of a last layer
        for k, result in enumerate(results):
            scales = piece_scales(ports[name], k, scalers.get(name, IDENTITY))
            for (block, copy), scale in zip(selected_copies([result]), scales, strict=True):
                if block in found:
                    found[block][copy] = scale
    return found


def _anchor_constants(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> Iterator[tuple[Anchor, Array]]:
    """The least constants at the anchors that give the outputs their shifts and offsets."""
    every = anchors(graph)
    space = OffsetSpace(graph, every, [np.eye(anchor.block.shape.fibre) for anchor in every])
    constants = space.constants(scalers)
    return ((x, constants[own]) for x, own in zip(every, space.unknowns, strict=True) if constants[own].any())


def _coupled_scales(op: blocks.Couple, operands: list[Array]) -> Array:
    """Copies that are summed over have one scale, so the first stands for them all."""
    sizes = [op.sizes[label] for label in op.result.copies]
    places, found = dict(zip(op.result.copies, np.indices(sizes), strict=True)), np.ones(sizes)
    for labels, scales in zip(op.operands, operands, strict=True):
        own = scales.reshape([op.sizes[label] for label in labels.copies])
        found = found * own[tuple(places.get(label, 0) for label in labels.copies)]
    return found.reshape(prod(sizes))


def _looked_up(table: Array, labels: Block, shape: Shape, layer: int) -> Block:
    """For each row, its label's entry of a table (labels, copies, fibre), on all the sites."""
    mixing = table.reshape(labels.shape.copies, shape.copies, shape.fibre).swapaxes(1, 2)
    basis = (Dense((), (), True, np.eye(shape.fibre)[:, :, None]),) * (shape.fibre > 1)
    entry = Block(blocks.Linear((Term(mixing, basis),)), (labels,), replace(shape, sites=()), layer)
    return Block(
        blocks.Couple((labels_of(entry.shape),), labels_of(shape), sizes_of(shape)), (entry,), shape, layer
    )


def _sum(parts: list[tuple[float, Block]], like: Block) -> Block:
    if len(parts) == 1:
        return parts[0][1]
    op = blocks.Linear(tuple(Term(factor) for factor, _ in parts))
    return Block(op, tuple(x for _, x in parts), like.shape, like.layer)
