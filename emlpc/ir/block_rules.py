"""What each op of the block graph needs of its inputs' shapes and its own, so that lowering can trust it."""

from dataclasses import replace
from math import prod
from typing import assert_never

from emlpc.diagnostics.limits import Limit
from emlpc.ir import blocks, sets
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, BlockGraph, Labels, Shape, Slot, Term


def first_misfit(graph: BlockGraph) -> int | None:
    """The number of the first block that does not fit its inputs' shapes and sets, or its output's set."""
    per = block_sets(graph)
    wanted: dict[Block, list[str | None]] = {block: [] for block in graph.blocks}
    for name, results in graph.results.items():
        for block in results:
            wanted[block].append(graph.outputs[name].per)
    for number, block in enumerate(graph.blocks):
        if not block_fits(block, graph):
            return number
        read = {_reads_per(block, per[block], graph), None}
        if any(per[source] not in read for source in block.inputs[block.op == blocks.Grad() :]):
            return number
        if per[block] and set(wanted[block]) - {per[block]}:
            return number
    return None


def block_sets(graph: BlockGraph) -> dict[Block, str | None]:
    """The set that each block is per. None is per sample, or constant."""
    per: dict[Block, str | None] = {}
    for block in graph.blocks:
        match block.op:
            case blocks.Read(port):
                per[block] = graph.inputs[port].per if port in graph.inputs else None
            case blocks.Pool(name):
                per[block] = sets.set_at(graph.sets[name], "target") if name in graph.sets else None
            case blocks.Grad():
                per[block] = per[block.inputs[-1]] if block.inputs else None
            case op:
                inherited = next((per[source] for source in block.inputs if per[source]), None)
                per[block] = getattr(op, "per", inherited)
    return per


def _reads_per(block: Block, own: str | None, graph: BlockGraph) -> str | None:
    if isinstance(block.op, blocks.Gather):
        return sets.set_at(graph.sets[block.op.per], block.op.end)
    if isinstance(block.op, blocks.Windows | blocks.Resample):
        return block.op.source
    return block.op.per if isinstance(block.op, blocks.Pool) else own


def block_fits(block: Block, graph: BlockGraph) -> bool:
    op, shape, shapes = block.op, block.shape, [x.shape for x in block.inputs]
    alike = all(replace(other, copies=shape.copies) == shape for other in shapes)
    match op:
        case blocks.Read(port, piece):
            pieces = graph.inputs[port].pieces if port in graph.inputs else ()
            return not shapes and piece < len(pieces) and pieces[piece].shape == shape
        case blocks.Linear(terms):
            pairs = zip(terms, shapes, strict=True)
            return len(terms) == len(shapes) and all(_term_fits(*pair, shape, graph) for pair in pairs)
        case blocks.Couple():
            return _couple_fits(op, shapes, shape)
        case blocks.Pointwise():
            return shapes == [shape]
        case blocks.MatrixFunction(function, rows):
            wanted = [replace(shape, fibre=shape.fibre * rows**2) if function == "det" else shape]
            is_small = function == "expm" or rows <= blocks.MOST_ROWS
            return shapes == wanted and wanted[0].fibre in (rows**2, 2 * rows**2) and is_small
        case blocks.Watch(per):
            return shapes == [shape] and (per is None or per in graph.sets)
        case blocks.Reduce(_, sites, copies):
            if len(shapes) != 1 or not set(sites) <= set(range(len(shapes[0].sites))):
                return False
            kept = tuple(size for k, size in enumerate(shapes[0].sites) if k not in sites)
            return shape == Shape(1 if copies else shapes[0].copies, kept, shapes[0].fibre)
        case blocks.Gather(per, end):
            on_edges = isinstance(graph.sets.get(per), sets.Edges)
            return shapes == [shape] and per in graph.sets and on_edges == (end != "sample")
        case blocks.Reverse(per):
            return shapes == [shape] and isinstance(graph.sets.get(per), sets.Pairs | sets.Neighbours)
        case blocks.Pool(per):
            return shapes == [shape] and per in graph.sets
        case blocks.Attend(per):
            by_head = len(shape.sites) == shape.fibre == 1 and alike
            paired = len(shapes) == 3 and shapes[0] == shapes[1] and shapes[2] == shape
            return by_head and paired and isinstance(graph.sets.get(per), sets.Plain | sets.Lattice)
        case blocks.Shifts(per):
            edges = graph.sets.get(per)
            cell = graph.inputs.get(edges.cell or "") if isinstance(edges, sets.Neighbours) else None
            vectors = sum(piece.shape.copies for piece in cell.pieces) if cell else 0
            return not shapes and shape == Shape(vectors)
        case blocks.Windows():
            return len(shapes) == 1 and _windows_fit(op, shapes[0], shape, graph)
        case blocks.Resample(_, _, how):
            sizes = [pair[::-1] if how == "repeat" else pair for pair in _paired_sizes(op, graph)]
            return shapes == [shape] and bool(sizes) and not any(fine % coarse for fine, coarse in sizes)
        case blocks.Roll(per, axis):
            cells = graph.sets.get(per)
            return shapes == [shape] and isinstance(cells, sets.Lattice) and axis < len(cells.sizes)
        case blocks.Take(copies):
            if len(shapes) != 1 or not alike or len(copies) != shape.copies:
                return False
            ends = (copies[0], copies[-1]) if isinstance(copies, range) else (copies.min(), copies.max())
            return ends[0] >= 0 and ends[1] < shapes[0].copies
        case blocks.Join():
            return alike and sum(other.copies for other in shapes) == shape.copies
        case blocks.Noise(rate, stream, per):
            drawn = 0 <= rate < 1 and stream < 2**32 and (per is None or per in graph.sets)
            return not shapes and shape == Shape(shape.copies) and drawn
        case blocks.Given(what, name, piece, per):
            given = {**graph.outputs, **(graph.inputs if what == "value" else {})}.get(name or "")
            fits = given is not None and [x.shape for x in given.pieces[piece : piece + 1]] == [shape]
            is_known = fits and name not in graph.losses if what in ("value", "data") else name is None
            return not shapes and is_known and (per is None or per in graph.sets)
        case blocks.Grad(diagonal):
            wanted = [shape if diagonal else Shape(1), shape]
            return shapes == wanted and isinstance(block.inputs[1].op, blocks.Watch)
    assert_never(op)


def _paired_sizes(op: blocks.Windows | blocks.Resample, graph: BlockGraph) -> list[tuple[int, int]]:
    """For each axis, the sizes of the lattices read and written. It is empty if they are no such pair."""
    old, new = graph.sets.get(op.source), graph.sets.get(op.per)
    if isinstance(old, sets.Lattice) and isinstance(new, sets.Lattice) and len(old.sizes) == len(new.sizes):
        return list(zip(old.sizes, new.sizes, strict=True))
    return []


def _windows_fit(op: blocks.Windows, source: Shape, result: Shape, graph: BlockGraph) -> bool:
    sizes, cells = _paired_sizes(op, graph), prod(window.support for window in op.windows)
    axes = [(window, *pair) for window, pair in zip(op.windows, sizes, strict=False)]
    return (
        len(sizes) == len(op.windows) > 0
        and (op.filters is None or op.filters.shape[1] == cells > 0 < op.places)
        and result == replace(source, sites=(op.places,) * (op.places > 1) + source.sites)
        and all(w.is_centred(size, count) and count <= w.count(size, True) for w, size, count in axes)
        and prod(window.span(count) for window, _, count in axes) <= Limit.TUPLES.current
    )


def _couple_fits(op: blocks.Couple, operands: list[Shape], result: Shape) -> bool:
    def names(labels: Labels) -> tuple[str, ...]:
        return labels.copies + labels.sites + labels.fibre

    if len(operands) != len(op.operands) or len(operands) > 2:
        return False
    for labels, shape in zip((*op.operands, op.result), (*operands, result), strict=True):
        distinct = len(set(names(labels))) == len(names(labels))
        if not distinct or set(names(labels)) - op.sizes.keys() or labels.shape(op.sizes) != shape:
            return False
    if op.tensor is None:
        return True
    fibres = [labels.fibre[-1:] for labels in (op.result, *op.operands)]
    others = {name for labels in op.operands for name in labels.copies + labels.sites + labels.fibre[:-1]}
    return (
        fibres in ([("out",), ("left",)], [("out",), ("left",), ("right",)])
        and op.tensor.shape == tuple(op.sizes.get(name) for name in blocks.TENSOR_LABELS)
        and (len(op.operands) == 2 or op.sizes["right"] == 1)
        and ("path" in op.result.copies or op.sizes["path"] == 1)
        and others.isdisjoint(blocks.TENSOR_LABELS)
    )


def _term_fits(term: Term, source: Shape, target: Shape, graph: BlockGraph) -> bool:
    if isinstance(term.mixing, float):
        return source == target and not term.basis
    # The sizes of the axes that no factor has taken yet. The fibre is axis -1.
    reads, writes = (dict(enumerate(shape.sites)) | {-1: shape.fibre} for shape in (source, target))
    for factor in term.basis:
        ins = [reads.pop(k, 0) for k in factor.inputs + (-1,) * factor.fibre]
        outs = [writes.pop(k, 0) for k in factor.outputs + (-1,) * factor.fibre]
        if 0 in ins + outs or not _factor_fits(factor, ins, outs):
            return False
    if list(reads.values()) != list(writes.values()):
        return False
    needed = source.copies * prod(factor.dimension for factor in term.basis) * target.copies
    if not isinstance(term.mixing, Slot):
        return term.mixing.size == needed
    slot = term.mixing
    if slot.weight not in graph.weights or len(shape := graph.weights[slot.weight].shape) != 3:
        return False
    return slot.start + slot.count <= shape[1] and shape[0] * slot.count * shape[2] == needed


def _factor_fits(factor: MapFactor, ins: list[int], outs: list[int]) -> bool:
    match factor:
        case Dense(elements=elements):
            return elements.size > 0 and elements.shape[1:] == (prod(outs), prod(ins))
        case Orbits(index=index, values=values):
            shaped = index.shape == values.shape == (prod(outs), prod(ins))
            return shaped and index.min() >= 0 and index.max() < index.size
        case Irreducible(into=into, onto=onto, ends=ends):
            d = ends.shape[1]
            shapes = into.shape[1:], onto.shape[1:], ends.shape[2]
            return factor.dimension * d > 0 and shapes == ((d, prod(ins)), (d, prod(outs)), d)
        case Partitions(size=size, patterns=patterns):
            return set(ins + outs) == {size} and set(map(len, patterns)) == {len(ins + outs)}
        case Stencil(grid=grid, window=window, kernel=kernel):
            if not (factor.inputs and factor.outputs and 0 < len(grid) == len(window)):
                return False
            inside = all(w == n or (w < n and w % 2) for w, n in zip(window, grid, strict=True))
            cells = ins[0] == outs[0] == prod(grid)
            return inside and cells and _factor_fits(kernel, [*window, *ins[1:]], outs[1:])
    assert_never(factor)
