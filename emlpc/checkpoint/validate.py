"""Checking that a checkpoint's parts fit each other, so that lowering can trust them."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint, Weights
from emlpc.checkpoint.conversions import check_units
from emlpc.checkpoint.forms import Damaged, require
from emlpc.diagnostics.limits import Limit
from emlpc.ir import sets
from emlpc.ir.block_rules import first_misfit
from emlpc.ir.blocks import BlockGraph, Port, Shape, Weight
from emlpc.ir.tallies import Tally


def validate(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    _check_ports(checkpoint)
    _check_sets(graph)
    for k, block in enumerate(graph.blocks):
        Limit.RANK.check(len(block.shape.sites), "a block of this checkpoint")
        Limit.DENSE_BYTES.check(4 * block.shape.size, "a block of this checkpoint")
        in_order = block.layer < len(graph.layers) and all(x.layer <= block.layer for x in block.inputs)
        if not in_order:
            raise Damaged("a block is of an earlier layer than its inputs", "graph", "blocks", k)
    if (misfit := first_misfit(graph)) is not None:
        raise Damaged("a block does not fit its inputs", "graph", "blocks", misfit)
    run = checkpoint.run
    for weights in (
        checkpoint.weights,
        *([run.latest, run.first_moments, run.second_moments] if run else []),
        *([run.average] if run and run.settings.average else []),
    ):
        _check_weights(weights, graph.weights)
    require(not run or run.history, "the run has no history")


def _check_weights(weights: Weights, table: Mapping[str, Weight]) -> None:
    require(weights.keys() == table.keys(), "the weights are not those of the model")
    for name, value in weights.items():
        fits = value.ndim == 3 and value.shape == table[name].shape and table[name].scale >= 0
        require(fits and value.dtype in (np.float32, np.float64), f"`{name}` has the wrong shape or type")
        require(np.isfinite(value).all(), f"`{name}` is not finite")


def _check_ports(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    ports, reps = {**graph.inputs, **graph.outputs}, {**checkpoint.inputs, **checkpoint.outputs}
    names = [*checkpoint.inputs], [*checkpoint.outputs], [*graph.results]
    require(names == ([*graph.inputs], [*graph.outputs], [*graph.outputs]), "the ports' names differ")
    require(graph.outputs and len(ports) == len(graph.inputs) + len(graph.outputs), "an output is missing")
    for name, port in ports.items():
        rep = reps[name]
        Limit.TUPLES.check(port.size, "a port of this checkpoint")
        require(port.size == rep.size and _is_tiled(port), f"`{name}` does not fit its rep")
        check_units(port.units, port.size)
        for order in port.shuffle, rep.layout.positions() if rep.layout else None:
            require(order is None or _is_permutation(order, port.size), f"`{name}` has a broken layout")
    for name, results in graph.results.items():
        wanted = [piece.shape for piece in graph.outputs[name].pieces]
        require([block.shape for block in results] == wanted, f"`{name}` does not fit its blocks")
    for name, scaler in checkpoint.scalers.items():
        fits = name in ports and {scaler.shift.shape, scaler.scale.shape} <= {(), (ports[name].size,)}
        require(fits and (scaler.scale > 1e-300).all(), f"the scaler of `{name}` does not fit it")
        for key, slope in scaler.slopes.items():
            tally = Tally.of(key)
            known = name in graph.outputs and tally.exists(graph) and tally.per(graph) == ports[name].per
            fits = known and slope.shape == (tally.width(graph), ports[name].size)
            require(fits and checkpoint.time_step is None, f"the offsets of `{name}` do not fit it")


def _check_sets(graph: BlockGraph) -> None:
    plain: set[str] = set()
    for name, one in graph.sets.items():
        fits = "." not in name and name != "batch"
        if isinstance(one, sets.Plain):
            plain.add(name)
        if isinstance(one, sets.Edges):
            fits &= {one.source, one.target} <= plain
        if isinstance(one, sets.Neighbours | sets.Nearest):
            position = graph.inputs.get(one.position)
            fits &= bool(position and position.per == one.elements and not position.labels)
            if position and isinstance(one, sets.Neighbours) and one.cell:
                cell = graph.inputs.get(one.cell)
                fits &= bool(cell and not cell.per and not cell.labels and cell.size % position.size == 0)
        if isinstance(one, sets.Lattice):
            Limit.TUPLES.check(prod(one.sizes), "a lattice of this checkpoint")
        require(fits, f"the set `{name}` does not fit the model")
    for name, port in (*graph.inputs.items(), *graph.outputs.items()):
        columns = 1 if port.labels else port.size
        fits = port.per in (None, *graph.sets) and (port.default is None or len(port.default) == columns)
        fits &= port.labels is None or [piece.shape for piece in port.pieces] == [Shape(len(port.labels))]
        require(fits, f"`{name}` does not fit its set, labels or default")


def _is_permutation(order: Sequence[int] | Array, size: int) -> bool:
    return len(order) == size and bool((np.sort(order) == np.arange(size)).all())


def _is_tiled(port: Port) -> bool:
    start = 0
    for piece in sorted(port.pieces, key=lambda piece: piece.start):
        if piece.start != start or not _is_permutation(piece.order, len(piece.dims)):
            return False
        dims, shape = [piece.dims[k] for k in piece.order], piece.shape
        if dims[: 1 + len(shape.sites)] != [shape.copies, *shape.sites] or prod(dims) != shape.size:
            return False
        start += shape.size
    return True
