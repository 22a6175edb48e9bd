"""Checking that a checkpoint's parts fit each other, so that lowering can trust them."""

from collections.abc import Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.lattices import axis_legs
from emlpc.checkpoint.contents import Checkpoint, Unfolded
from emlpc.checkpoint.conversions import check_units
from emlpc.checkpoint.forms import Damaged, require
from emlpc.diagnostics.limits import Limit
from emlpc.ir import sets
from emlpc.ir.block_rules import first_misfit
from emlpc.ir.blocks import BlockGraph, Given, Port, Shape
from emlpc.ir.graphs import in_order
from emlpc.ir.scalers import Composition, Scaler, kinds_of

_LINKED = sets.Lattice, sets.Listed


def validate(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    _check_ports(checkpoint)
    _check_sets(graph)
    axes = {len(one.sizes) for one in graph.sets.values() if isinstance(one, sets.Lattice)}
    require(all(axis_legs(checkpoint.group, count) for count in axes), "a lattice does not fit the group")
    for k, block in enumerate(graph.blocks):
        Limit.RANK.check(len(block.shape.sites), "a block of this checkpoint")
        Limit.DENSE_BYTES.check(4 * block.shape.size, "a block of this checkpoint")
        in_order = block.layer < len(graph.layers) and all(x.layer <= block.layer for x in block.inputs)
        if not in_order:
            raise Damaged("a block is of an earlier layer than its inputs", "graph", "blocks", k)
    if (misfit := first_misfit(graph)) is not None:
        raise Damaged("a block does not fit its inputs", "graph", "blocks", misfit)
    require(checkpoint.weights.keys() == graph.weights.keys(), "the weights are not those of the model")
    for name, value in checkpoint.weights.items():
        fits = value.ndim == 3 and value.shape == graph.weights[name].shape and graph.weights[name].scale >= 0
        require(fits, f"`{name}` has the wrong shape")
    state = checkpoint.run.state.values() if checkpoint.run else ()
    unfolded = checkpoint.unfolded or Unfolded({}, {})
    for weights in checkpoint.weights, *state, unfolded.corrections:
        for name, value in weights.items():
            require(value.dtype.kind == "f" and np.isfinite(value).all(), f"`{name}` is not real and finite")
    for name, scaler in *checkpoint.scalers.items(), *unfolded.scalers.items():
        _check_scaler(graph, name, scaler)
        require(not scaler.offsets or checkpoint.time_step is None, "a time derivative has offsets")
    for name, lengths in checkpoint.shortest.items():
        edges = graph.sets.get(name)
        kinds = (
            kinds_of(graph, edges.elements)
            if isinstance(edges, sets.Pairs | sets.Neighbours | sets.Nearest)
            else None
        )
        require(kinds and lengths.shape == (prod(kinds.sizes(graph)),) * 2, f"`{name}` has no such edges")


def _check_scaler(graph: BlockGraph, name: str, scaler: Scaler) -> None:
    port = graph.inputs.get(name) or graph.outputs.get(name)
    shapes = {(), (port.size,)} if port and not (port.labels and name in graph.inputs) else set()
    fits = {scaler.shift.shape, scaler.scale.shape} <= shapes and bool((scaler.scale > 1e-300).all())
    require(fits, f"the scaler of `{name}` does not fit it")
    for composition, table in scaler.offsets.items():
        fits = name in graph.outputs and _has_composition(graph, graph.outputs[name], composition)
        fits = fits and table.shape == (prod(composition.sizes(graph)), graph.outputs[name].size)
        require(fits and not np.isinf(table).any(), f"the offsets of `{name}` do not fit it")


def _has_composition(graph: BlockGraph, port: Port, composition: Composition) -> bool:
    how, over, labels = composition
    if how == "mask":
        mask = graph.inputs.get(over or "")
        return bool(mask and not (mask.labels or mask.per or port.per or labels))
    elements = port.per if how == "own" else over
    is_plain = isinstance(graph.sets.get(elements or ""), sets.Plain)
    fits = (
        (is_plain or not elements) and bool(labels) and not over
        if how == "own"
        else is_plain and not port.per
    )
    inputs = [graph.inputs.get(name) for name in labels]
    return (
        fits
        and len({*labels}) == len(labels)
        and all(x and x.labels and x.per in (None, elements) for x in inputs)
    )


def _check_ports(checkpoint: Checkpoint) -> None:
    graph = checkpoint.graph
    ports, reps = {**graph.inputs, **graph.outputs}, {**checkpoint.inputs, **checkpoint.outputs}
    names = [*checkpoint.inputs], [*checkpoint.outputs], [*graph.results]
    require(names == ([*graph.inputs], [*graph.outputs], [*graph.outputs]), "the ports' names differ")
    require(graph.outputs and len(ports) == len(graph.inputs) + len(graph.outputs), "an output is missing")
    own = [name for name in graph.outputs if name not in graph.losses]
    is_given = any(isinstance(x.op, Given) for x in in_order(x for name in own for x in graph.results[name]))
    require({*graph.losses} <= {*graph.outputs} and own and not is_given, "the losses do not fit")
    for name, port in ports.items():
        rep = reps[name]
        Limit.TUPLES.check(port.size, "a port of this checkpoint")
        require(port.size == rep.size and _is_tiled(port), f"`{name}` does not fit its rep")
        check_units(port.units, port.size)
        require(not port.links or _links_fit(checkpoint, name), f"`{name}` does not fit its connection")
        for order in port.shuffle, rep.layout.positions() if rep.layout else None:
            require(order is None or _is_permutation(order, port.size), f"`{name}` has a broken layout")
    for name, results in graph.results.items():
        wanted = [piece.shape for piece in graph.outputs[name].pieces]
        require([block.shape for block in results] == wanted, f"`{name}` does not fit its blocks")


def _links_fit(checkpoint: Checkpoint, name: str) -> bool:
    graph, port = checkpoint.graph, checkpoint.graph.inputs.get(name)
    if not (port and (links := port.links) and isinstance(graph.sets.get(port.per or ""), _LINKED)):
        return False
    return (
        port.size == links.columns * max(len(graph.cells(port)), 1)
        and len(links.numbers) == len(links.lie) == len(links.entries)
        and set(map(len, links.entries)) == {links.columns}
        and max(links.numbers) < len(checkpoint.group.generators)
        and len(links.units) in (0, links.size)
        and name not in checkpoint.scalers
    )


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
        fits &= {*port.untrained} <= {*(port.labels or ())}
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
