"""Holding a potential to the energies of lone atoms, against which cohesive energies are taken.

As plain data they are a few samples in thousands, and are fitted badly. So training corrects each atom's term
by (the lone atom's energy − what the network gives for it), for the weights of that very step. The network's
value is a copy of its graph in which every sum over edges is empty.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir import blocks, sets
from emlpc.ir.bases import Dense
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Labels, Shape, Term
from emlpc.ir.graphs import in_order
from emlpc.ir.learned import is_derivative
from emlpc.ir.scalers import Composition, Scaler
from emlpc.passes.offsets import MOST_ENTRIES, Anchor, coordinates, label_inputs, one_hot, ones, term_anchors
from emlpc.passes.prune import prune
from emlpc.passes.reach import Reach
from emlpc.samples.checking import cell_inputs
from emlpc.samples.scaling import terms, to_network
from emlpc.training.scalers.corrections import Correction, graph_of, linear


class LoneAtoms(NamedTuple):
    """The samples that fix an output, and for each the combination of labels that it stands for."""

    output: str
    rows: Array
    entries: Array


def lone_atoms(graph: BlockGraph, data: Dataset) -> Iterator[LoneAtoms]:
    """The samples of one atom and no edges, for each energy.

    Of those with the same labels, only the ones count whose other inputs, such as a charge, are all 0;
    or else all of them, if they have the same inputs.
    """
    plain = [name for name, one in graph.sets.items() if not isinstance(one, sets.Edges)]
    if len(plain) != 1 or plain[0] not in data.interface.sets:
        return
    [atoms] = plain
    is_lone = np.all([data.counts(name) == (name == atoms) for name in graph.sets], 0)
    positions = [name for name, port in graph.inputs.items() if port.point and port.per == atoms]
    positions += [one.position for one in graph.sets.values() if isinstance(one, sets.Neighbours)]
    kinds = Composition(labels=(*label_inputs(graph, atoms), *label_inputs(graph, None)))
    if not (is_lone.any() and positions and prod(kinds.sizes(graph)) <= MOST_ENTRIES):
        return
    others = {name for name, port in graph.inputs.items() if port.per in (None, atoms) and not port.labels}
    others -= {*positions, *cell_inputs(data.interface)}
    for output in (name for name in data.targets if _anchor(graph, name)):
        rows = np.flatnonzero(is_lone & (data.known(output) > 0))
        samples = data.take(rows)
        entries = terms(graph, kinds, samples, atoms).entries
        inputs = np.hstack([np.zeros((len(rows), 1)), *(samples.columns[name] for name in sorted(others))])
        chosen = np.asarray(~inputs.any(1))
        for entry in np.setdiff1d(entries, entries[chosen]):
            chosen[entries == entry] = not np.ptp(inputs[entries == entry], axis=0).any()
        if chosen.any():
            yield LoneAtoms(output, rows[chosen], entries[chosen])


def _anchor(graph: BlockGraph, output: str) -> Anchor | None:
    """A term of this output, if it is one number that sums over atoms; the one that moves the fewest."""
    port = graph.outputs[output]
    if port.per or port.size != 1 or port.labels or is_derivative(graph, output):
        return None
    found = [anchor for anchor in term_anchors(graph) if _sensitivity(anchor, output).any()]
    return min(found, key=lambda x: len(x.moves), default=None)


def _sensitivity(anchor: Anchor, output: str) -> Array:
    """How far a lone atom's output moves with each copy of the anchor."""
    return np.sum([matrix.toarray()[0] for matrix in anchor.moves.get((output, 0), {}).values()], 0)


def pinning(graph: BlockGraph, scalers: Mapping[str, Scaler], data: Dataset, lone: LoneAtoms) -> Correction:
    """The correction under which the graph gives these samples' energies, whatever its weights are."""
    anchor = _anchor(graph, lone.output)
    assert anchor
    anchor = anchor._replace(labels=(*label_inputs(graph, anchor.elements), *label_inputs(graph, None)))
    labels, layer, samples = one_hot(graph, anchor), anchor.block.layer, data.take(lone.rows)
    repeats = np.bincount(lone.entries, minlength=labels.shape.copies)

    def by_label(values: Array, shape: Shape) -> Block:
        """A block that has the mean of the samples' values for their labels, and 0 for the others."""
        table = np.zeros((len(repeats), *values.shape[1:]))
        np.add.at(table, lone.entries, values / repeats[lone.entries, None, None])
        size = shape.size // shape.copies
        basis = Dense((), tuple(range(len(shape.sites))), True, np.eye(size)[:, :, None])
        factors = () if shape == Shape(shape.copies) else (basis,)
        return linear([(Term(table.swapaxes(1, 2), factors), labels)], shape, layer)

    def data_of(name: str, piece: int) -> Block:
        port = graph.inputs.get(name) or graph.outputs[name]
        values = to_network(graph, scalers, name, samples.columns[name], samples) * (not port.point)
        values = values if port.units is None else values / port.units
        shape = port.pieces[piece].shape
        return by_label(values[:, coordinates(port, port.pieces[piece]).reshape(shape.copies, -1)], shape)

    wanted, found = data_of(lone.output, 0), _alone(graph, lone.output, anchor, data_of)
    error = linear([(Term(1.0), wanted), (Term(-1.0), found)], Shape(1), layer)
    sensitivity = _sensitivity(anchor, lone.output)
    moves = by_label(
        np.tile(sensitivity / (sensitivity @ sensitivity), (samples.size, 1))[..., None], anchor.block.shape
    )
    product = blocks.Couple((Labels(), Labels(("copy",))), Labels(("copy",)), {"copy": len(sensitivity)})
    whole = graph_of(graph, Block(product, (error, moves), anchor.block.shape, layer), anchor)
    [value] = prune(Reach(whole, 0.0))[0].results["value"]
    return Correction(graph, anchor, value)


def _alone(graph: BlockGraph, output: str, anchor: Anchor, data_of: Callable[[str, int], Block]) -> Block:
    """A block per atom, which holds the output of a sample that has only that atom."""
    per, layer, copies = block_sets(graph), anchor.block.layer, dict[Block, Block]()
    for block in in_order(graph.results[output]):
        if per[block] not in (None, anchor.elements):
            continue
        match block.op:
            case blocks.Read(name, piece) if not graph.inputs[name].labels:
                copies[block] = data_of(name, piece)
            case blocks.Read(name):
                copies[block] = one_hot(graph, anchor._replace(labels=(name,)))
            case blocks.Pool(over) if over != anchor.elements:
                copies[block] = linear([], block.shape, layer)
            case blocks.Pool() | blocks.Gather() | blocks.Watch() | blocks.Attend():
                copies[block] = copies[block.inputs[-1]]
            case blocks.Noise():
                copies[block] = ones(block.shape.copies, layer)
            case _:
                copies[block] = replace(block, inputs=tuple(copies[x] for x in block.inputs), layer=layer)
    return copies[graph.results[output][0]]
