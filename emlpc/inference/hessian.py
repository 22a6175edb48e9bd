"""The Hessian of a potential, by exact derivatives.

Its row for the direction d is −∂(d · forces)/∂position. That is one more model, with d as one more input,
so either engine runs it, on a copy of the structure for each direction.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.expansion.builder import labels_of
from emlpc.inference.running import Runner
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Port, Shape
from emlpc.ir.scalers import IDENTITY
from emlpc.model import Model, with_network
from emlpc.native.choice import Engine
from emlpc.samples.columns import Samples

_DIRECTION, _ROW = "direction()", "row()"  # no port of a user's can have these names
_MOST_ROWS = 2**14  # of the largest set, in the copies that are run at one time


class Hessian:
    """The derivative of the output `source`, which is the forces or else the energy, by `position`."""

    def __init__(
        self, model: Model, weights: Mapping[str, Array], engine: Engine, source: str, position: str
    ) -> None:
        model = model.only(source)
        graph, scalers = model.network.graph, model.network.scalers
        self._atoms = graph.inputs[position].per
        # The network's derivatives are in its own units.
        outer, self._inner = (scalers.get(name, IDENTITY).scale for name in (source, position))
        self._outer = -outer if graph.outputs[source].per else outer / self._inner
        kept = {name: scaler for name, scaler in scalers.items() if name in graph.inputs}
        rows = with_network(model, graph=_rows_graph(graph, source, position), scalers=kept)
        self._runner = Runner(rows, weights, engine, often=True)

    def __call__(self, sample: Samples) -> Array:
        size = 3 * sample.rows(self._atoms)
        hessian = np.zeros((size, size))
        count = max(min(size, _MOST_ROWS // max(1, *map(sample.rows, sample.offsets))), 1)
        copies = sample.take(np.zeros(count, int))  # the last run has spare ones, so that all have one shape
        for start in range(0, size, count):
            directions = {_DIRECTION: np.eye(count, size, start).reshape(-1, 3)}
            rows = self._runner(copies.with_columns(directions, {_DIRECTION: self._atoms})).columns[_ROW]
            hessian[start : start + count] = (rows / self._inner).reshape(count, size)[: size - start]
        return np.resize(self._outer, (size, 1)) * hessian


def _rows_graph(graph: BlockGraph, source: str, position: str) -> BlockGraph:
    """Make the graph of ∂(d · v)/∂position, where v is the forces, or the energy's gradient."""
    port, layer = graph.inputs[position], graph.blocks[-1].layer

    def block(op: blocks.BlockOp, inputs: tuple[Block, ...], shape: Shape = Shape(1)) -> Block:  # noqa: B008
        return Block(op, inputs, shape, layer)

    def read(name: str, port: Port) -> list[Block]:
        return [Block(blocks.Read(name, k), (), piece.shape, 0) for k, piece in enumerate(port.pieces)]

    def gradient(y: Block) -> tuple[Block, ...]:
        return tuple(block(blocks.Grad(), (y, x), x.shape) for x in variables)

    variables = [replace(x, op=blocks.Watch(port.per), inputs=(x,)) for x in read(position, port)]
    new: dict[Block, Block] = {}
    for x in graph.blocks:
        if isinstance(x.op, blocks.Read) and x.op.port == position:
            new[x] = variables[x.op.piece]
        else:
            new[x] = replace(x, inputs=tuple(new[one] for one in x.inputs))
    vectors, direction = tuple(new[x] for x in graph.results[source]), _dual(graph.outputs[source])
    if not direction.per:
        vectors, direction = gradient(vectors[0]), replace(port, point=False, default=None)

    products = []
    for v, d in zip(vectors, read(_DIRECTION, direction), strict=True):
        axes = labels_of(v.shape, "copy", "site", "fibre")
        lengths = v.shape.copies, *v.shape.sites, v.shape.fibre
        sizes = dict(zip(axes.copies + axes.sites + axes.fibre, lengths, strict=True))
        products.append(block(blocks.Couple((axes, axes), blocks.Labels(), sizes), (v, d)))
    each = block(blocks.Linear((blocks.Term(1.0),) * len(products)), tuple(products))
    total = block(blocks.Pool(port.per or "", "sum"), (each,))
    inputs = {**graph.inputs, _DIRECTION: direction}
    return replace(graph, inputs=inputs, outputs={_ROW: _dual(port)}, results={_ROW: gradient(total)})


def _dual(port: Port) -> Port:
    """Describe the values that pair with a port's, whose units are the inverse of its own."""
    return replace(port, point=False, default=None, units=None if port.units is None else 1 / port.units)
