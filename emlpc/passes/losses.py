"""A graph's losses: setting them apart from its ports, cutting them off, and joining them up for training.

A loss is one more output of the block graph, which `BlockGraph.losses` names. Scalers change what a port's
numbers mean, and a loss must not notice. So it reads no port's blocks, but a `Given` block in their place:

    stored       error = Given("value", y) - Given("data", y)
    in training  error = (scale · y + origin) - (scale · data + origin), of which the origin cancels

The scalers are chosen on the stored graph, where such a loss rules none of them out. One that reads any other
value of the model, or shares its weights, limits them as a second output would.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.ir import blocks
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Given, Port, Term
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.scalers import IDENTITY, Scaler
from emlpc.passes.inputs import unread_inputs, with_optional
from emlpc.passes.set_usage import with_outputs
from emlpc.passes.units import piece_scales, port_of, times


def apart_from_ports(graph: BlockGraph) -> BlockGraph:
    """The graph whose losses read `Given` values in place of the inputs and the outputs."""
    if not graph.losses:
        return graph
    model, per = without_losses(graph), block_sets(graph)
    ports = {x: (name, k) for name, pieces in model.results.items() for k, x in enumerate(pieces)}
    for x in graph.blocks:
        if isinstance(x.op, blocks.Read) and not graph.inputs[x.op.port].labels:
            ports[x] = x.op.port, x.op.piece
    given = {x: replace(x, op=Given("value", *ports[x], per[x]), inputs=()) for x in ports}
    new, shared = dict(given), set(model.blocks)
    for x in (x for x in graph.blocks if x not in shared and x not in given):
        inputs = [new.get(source, source) for source in x.inputs]
        if isinstance(x.op, blocks.Grad) and x.inputs[1] in shared:  # its variable stays the model's own
            inputs[1] = x.inputs[1]
        new[x] = replace(x, inputs=tuple(inputs))
    losses = {name: tuple(new.get(x, x) for x in graph.results[name]) for name in graph.losses}
    return replace(graph, results={**graph.results, **losses})


def without_losses(graph: BlockGraph) -> BlockGraph:
    """The model's own outputs. An input that only a loss reads becomes optional."""
    if not graph.losses:
        return graph
    model = with_outputs(graph, [name for name in graph.outputs if name not in graph.losses])
    return with_optional(model, {*unread_inputs(model)} - {*unread_inputs(graph)})


def data_read(graph: BlockGraph, loss: str) -> dict[str, bool]:
    """The outputs whose data a loss reads. For each, whether an element's loss reads only its own."""
    order = in_order(graph.results[loss])
    found: dict[str, bool] = {}
    for x in order:
        if isinstance(x.op, Given) and x.op.what == "data" and (name := x.op.port):
            readers = downstream(order, {x}.__contains__) - {x}
            is_local = x.op.per == graph.outputs[loss].per and all(y.op.on_each_row for y in readers)
            found[name] = found.get(name, True) and is_local
    return found


class Supply(NamedTuple):
    """What training puts in one of the inputs that it adds: noise, or the `data` or `origin` of a port."""

    what: str
    port: str | None = None


class Joined(NamedTuple):
    """A graph that can be lowered. Its losses are in the data's units, and all else in the network's."""

    graph: BlockGraph
    supplies: Mapping[str, Supply]


def joined(graph: BlockGraph, scalers: Mapping[str, Scaler], outputs: Sequence[str]) -> Joined:
    """The graph of these outputs and losses, in which each `Given` block is computed or is an input."""
    if not graph.losses:
        return Joined(with_outputs(graph, outputs), {})
    joiner = _Joiner(graph, scalers)
    new: dict[Block, Block] = {x: x for x in without_losses(graph).blocks}
    for x in (x for x in with_outputs(graph, outputs).blocks if x not in new):
        new[x] = joiner.block(replace(x, inputs=tuple(new[source] for source in x.inputs)))
    results = {name: tuple(new[x] for x in graph.results[name]) for name in outputs}
    for name in (name for name in outputs if name in graph.losses):
        results[name] = tuple(joiner.in_data_units(name, k, x) for k, x in enumerate(results[name]))
    whole = replace(graph, inputs={**graph.inputs, **joiner.ports}, results=results, losses=())
    return Joined(with_outputs(whole, outputs), joiner.supplies)


class _Joiner:
    def __init__(self, graph: BlockGraph, scalers: Mapping[str, Scaler]) -> None:
        self._graph, self._scalers = graph, scalers
        self.ports: dict[str, Port] = {}
        self.supplies: dict[str, Supply] = {}
        self._origins: dict[tuple[str, int], Block] = {}
        self._sums: set[Block] = set()  # of a value and its origin

    def block(self, x: Block) -> Block:
        """What stands for a block of a loss, whose inputs have been replaced."""
        match x.op:
            case Given("value", str(name), piece):
                own = self._graph.results.get(name)
                value = own[piece] if own else replace(x, op=blocks.Read(name, piece))
                return self.in_data_units(name, piece, value, x.layer)
            case Given("data", str(name), piece):
                data = self._read(Supply("data", name), piece, x)
                return data if self._graph.outputs[name].labels else self.in_data_units(name, piece, data)
            case Given(noise, per=per):
                key = f"{noise}({len(self.ports)})"
                self.ports[key], self.supplies[key] = port_of(x, per), Supply(noise)
                return replace(x, op=blocks.Read(key, 0))
            case blocks.Linear(terms) if self._sums.intersection(x.inputs):
                return self._cancelled(x, terms)
        return x

    def in_data_units(self, name: str, piece: int, x: Block, layer: int = 0) -> Block:
        scaler, layer = self._scalers.get(name, IDENTITY), max(layer, x.layer)
        scaled = times(x, piece_scales(self._port(name), piece, scaler), layer)
        if not (scaler.offsets or np.any(scaler.shift)):
            return scaled
        if (name, piece) not in self._origins:
            self._origins[name, piece] = self._read(Supply("origin", name), piece, replace(x, layer=0))
        total = Block(blocks.Linear((Term(1.0),) * 2), (scaled, self._origins[name, piece]), x.shape, layer)
        self._sums.add(total)
        return total

    def _port(self, name: str) -> Port:
        return self._graph.inputs.get(name) or self._graph.outputs[name]

    def _read(self, supply: Supply, piece: int, like: Block) -> Block:
        key, port = f"{supply.what}({supply.port})", self._port(supply.port or "")
        self.ports[key] = replace(port, labels=None, default=None, point=port.point and supply.what == "data")
        self.supplies[key] = supply
        return replace(like, op=blocks.Read(key, piece), inputs=())

    def _cancelled(self, x: Block, terms: Sequence[Term]) -> Block:
        """A difference leaves out the origin, which could round it away: energies are far from 0."""
        factors: dict[Block, float] = defaultdict(float)
        for term, source in zip(terms, x.inputs, strict=True):
            if not isinstance(term.mixing, int | float):
                return x
            for part in source.inputs if source in self._sums else (source,):
                factors[part] += term.mixing
        kept = {part: factor for part, factor in factors.items() if factor}
        return replace(x, op=blocks.Linear(tuple(map(Term, kept.values()))), inputs=tuple(kept))
