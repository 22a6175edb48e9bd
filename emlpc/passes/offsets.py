"""Where a constant can be added inside a model so that its outputs only move, whatever the weights are.

Add δ[i] to copy i of a block, the same invariant vector on all sites. If the block reaches the outputs only
through sums, selections and pooling, then each of them moves by a known amount. For example, with

    e = linear(h, Scalar)         e moves by δ
    energy = sum(e, Atom)         energy moves by n·δ, for n atoms
    force = -grad(energy, x)      force stays

Any other use of the moved values, such as a function of them or another layer, rules the block out. So an
offset that is found here can be taken out of the data and added back in float64, and no identity between
the outputs breaks. Such a place is an *anchor*. There are three kinds:

    a bias                  δ is a change of that weight
    a weight on labels      as in `linear(species, Scalar)`, δ differs by label
    a learned term          of a sum or mean over a set. δ differs by label, and no weight need stand for it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import add
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks, sets
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import Block, BlockGraph, Labels, Piece, Port, Shape
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.learned import Wiring, depends_on_weights, learned_terms, weight_names
from emlpc.ir.scalers import Composition

MOST_ENTRIES = 4096  # of a table that no weight stands for
_ROUNDING = 1e-13  # of a sum, relative to its terms
_CONSTANT = Composition()

# A block moves by Σ composition · matrix @ δ. Each matrix is (the block's copies, the anchor's copies).
# Until it is summed over its sites, a product with a mask has the composition ("own", the mask).
Response = Mapping[Composition, sparse.csr_array]


class Anchor(NamedTuple):
    """δ is added to `block`, and has an entry for each combination of the inputs `labels`.

    `moves` has the response of each piece of an output that moves. `name` is that of the weight, unless the
    anchor is a term of a sum over `elements`. Its block is then per that set, or is linear in the sum.
    """

    name: str
    block: Block
    moves: Mapping[tuple[str, int], Response]
    labels: tuple[str, ...] = ()
    elements: str | None = None


class _Unproved(Exception):
    """The moved values are used in a way that is not known to keep them a plain offset."""


def anchors(graph: BlockGraph) -> list[Anchor]:
    """All of them. A term has a table for each input of its elements' labels with each of its sample's."""
    found = weight_anchors(graph)
    has_atoms = any(isinstance(one, sets.Neighbours) for one in graph.sets.values())
    for term in term_anchors(graph):
        owns: list[tuple[str, ...]] = [(name,) for name in label_inputs(graph, term.elements)]
        shareds: list[tuple[str, ...]] = [(name,) for name in label_inputs(graph, None)]
        for own, shared in product(owns or [()], shareds or [()]):
            entries = prod(Composition(labels=own + shared).sizes(graph))
            if (own or shared or has_atoms) and entries <= MOST_ENTRIES:
                found.append(term._replace(labels=own + shared))
    return found


def weight_anchors(graph: BlockGraph) -> list[Anchor]:
    return [*_bias_anchors(graph), *_label_anchors(graph)]


def label_inputs(graph: BlockGraph, per: str | None) -> list[str]:
    return [name for name, port in graph.inputs.items() if port.labels and port.per == per]


def _bias_anchors(graph: BlockGraph) -> Iterator[Anchor]:
    wiring = Wiring(graph)
    owners: dict[str, list[Block]] = {}  # more than one under `shared`
    for block in graph.blocks:
        if bias := wiring.invariant_bias(block):
            owners.setdefault(bias, []).append(block)
    for bias, adding in owners.items():
        if moves := _moves(graph, adding, _CONSTANT, by_label=False):
            yield Anchor(bias, adding[0], moves)


def _label_anchors(graph: BlockGraph) -> Iterator[Anchor]:
    """Each row of a weight that reads an input's labels is a bias for one label, unless it is `relax`'s."""
    wiring = Wiring(graph)
    holds: dict[Block, list[str]] = {}  # the inputs whose labels are among a block's copies
    for block in graph.blocks:
        if isinstance(block.op, blocks.Read) and (port := graph.inputs[block.op.port]).labels:
            holds[block] = [block.op.port] * (not port.per or isinstance(graph.sets[port.per], sets.Plain))
        elif isinstance(block.op, blocks.Join):
            holds[block] = [name for source in block.inputs for name in holds.get(source, ())]
        reads = dict.fromkeys((slot.weight, source) for slot, source in learned_terms(block))
        for weight, source in reads:
            reads_once = sum(weight == other for other, _ in reads) == 1
            is_own = reads_once and weight not in wiring.shared and not graph.weights[weight].penalised
            if is_own and holds.get(source) and (moves := _moves(graph, [block], _CONSTANT, by_label=True)):
                yield from (Anchor(weight, block, moves, (name,)) for name in holds[source])


def term_anchors(graph: BlockGraph) -> Iterator[Anchor]:
    """The learned terms of sums and means over plain sets, the latest first, and as yet without labels.

    A term needs weights of its own, or it would be a function of another output. One that was normalised
    over its sample, as `q - mean(q, Atom)` and `softmax` are, must keep its total.
    """
    wiring, per, learned = Wiring(graph), block_sets(graph), depends_on_weights(graph)

    def reads_sample(block: Block) -> bool:
        return isinstance(block.op, blocks.Gather) and block.op.end == "sample" and block in learned

    normalised = downstream(graph.blocks, reads_sample, through=lambda block: not weight_names(block))
    pooled: set[Block] = set()  # by way of linear ops without weights
    for block in reversed(graph.blocks):
        starts = [(per[block], _CONSTANT)] if block in pooled else []
        is_linear = block.op.on_each_row and (block.op.is_linear or isinstance(block.op, blocks.Couple))
        if _pooling(graph, block) or (block in pooled and is_linear and not weight_names(block)):
            pooled.update(block.inputs)
        for _, source in learned_terms(block):  # a linear layer of a sum is a sum of linear layers
            parts = source.inputs if isinstance(source.op, blocks.Join) else [source]
            starts += [(one.over, one) for x in parts if (one := _pooling(graph, x)) and one.how == "sum"]
        if block.shape.sites or block in normalised:
            continue
        for elements, start in dict.fromkeys(starts):
            moves = _moves(graph, [block], start, by_label=True) if elements else {}
            is_pooled = any(one.over for response in moves.values() for one in response)
            if is_pooled and has_private_weights(wiring, block):
                yield Anchor(graph.layers[block.layer].name, block, moves, (), elements)


def _pooling(graph: BlockGraph, block: Block) -> Composition | None:
    """The composition of a block that is a sum or a mean over a plain set; else None."""
    match block.op:
        case blocks.Pool(over, "sum" | "mean" as how) if isinstance(graph.sets[over], sets.Plain):
            return Composition(how, over)
    return None


def has_private_weights(wiring: Wiring, block: Block) -> bool:
    """Whether some weights reach the outputs through this block alone."""
    others = set(wiring.results) - {block}  # all that reach an output in another way
    for reader in reversed(wiring.graph.blocks):
        if reader in others:
            others.update(source for source in reader.inputs if source is not block)
    public = {name for other in others for name in weight_names(other)}
    for own in (x for x in in_order([block]) if x not in others):
        if set(weight_names(own)) - public:
            return True
        if isinstance(own.op, blocks.Take) and weight_names(source := own.inputs[0]):  # as after `split`
            rest = [x.op for x in wiring.readers[source] if x in others]
            apart = all(isinstance(op, blocks.Take) and {*op.copies}.isdisjoint(own.op.copies) for op in rest)
            if apart and source not in wiring.results and wiring.shared.isdisjoint(weight_names(source)):
                return True
    return False


def coordinates(port: Port, piece: Piece) -> Array:
    """(copies, sites, fibre): where a piece's numbers are among the port's written coordinates."""
    written = np.arange(port.size) if port.shuffle is None else port.shuffle
    own = written[piece.start : piece.start + prod(piece.dims)].reshape(piece.dims)
    return own.transpose(piece.order).reshape(piece.shape.copies, -1, piece.shape.fibre)


def one_hot(graph: BlockGraph, anchor: Anchor) -> Block:
    """For each of an anchor's elements, its combination of labels as a one-hot vector."""
    layer, gather = anchor.block.layer, blocks.Gather(anchor.elements or "", "sample")
    factors = []
    for name in anchor.labels:
        read = Block(blocks.Read(name, 0), (), Shape(graph.inputs[name].size), layer)
        factors.append(read if graph.inputs[name].per else Block(gather, (read,), read.shape, layer))
    found = factors[0] if factors else Block(gather, (ones(1, layer),), Shape(1), layer)
    for factor in factors[1:]:
        sizes = {"first": found.shape.copies, "second": factor.shape.copies}
        op = blocks.Couple((Labels(("first",)), Labels(("second",))), Labels(("first", "second")), sizes)
        found = Block(op, (found, factor), Shape(prod(sizes.values())), layer)
    return found


def ones(copies: int, layer: int) -> Block:
    return Block(blocks.Couple((), Labels(("copy",)), {"copy": copies}), (), Shape(copies), layer)


def _moves(
    graph: BlockGraph, adding: Sequence[Block], start: Composition, by_label: bool
) -> dict[tuple[str, int], Response]:
    """How the outputs move when these blocks do. It is empty if that is no plain offset."""
    moved: dict[Block, Response] = {}
    for block in graph.blocks:
        parts: list[Response] = []
        if block in adding:
            parts.append({start: sparse.eye_array(block.shape.copies, format="csr")})
        if any(source in moved for source in block.inputs):
            try:
                parts.append(_response(graph, block, [moved.get(x, {}) for x in block.inputs], by_label))
            except _Unproved:
                return {}
        if parts and (total := _sum(parts)):
            moved[block] = total
    found = {
        (name, k): moved[x] for name, xs in graph.results.items() for k, x in enumerate(xs) if x in moved
    }
    if any(one.over and one.how == "own" for response in found.values() for one in response):
        return {}
    return found


def _response(graph: BlockGraph, block: Block, inputs: Sequence[Response], by_label: bool) -> Response:
    """How a block moves when its inputs do. An empty response means that it stays."""
    op, x = block.op, inputs[0]
    is_constant = not by_label and set(x) == {_CONSTANT}
    match op:
        case blocks.Linear(terms):
            moving = [(term.mixing, one) for term, one in zip(terms, inputs, strict=True) if one]
            parts = [_times(one, mixing) for mixing, one in moving if isinstance(mixing, int | float)]
            if len(parts) == len(moving):
                return _sum(parts)
        case blocks.Take(copies):
            return {one: matrix[np.asarray(copies)] for one, matrix in x.items()}
        case blocks.Join():
            return _joined(block, inputs)
        case blocks.Watch() | blocks.Gather() if is_constant or isinstance(op, blocks.Watch):
            return x
        case blocks.Grad():
            return {}  # an offset depends on no `Watch`, since labels and masks are read from the data
        case blocks.Couple():
            return _coupled(graph, block, op, inputs, by_label)
        case blocks.Reduce("sum" | "mean" as how, sites, copies=False):
            count = prod(block.inputs[0].shape.sites[k] for k in sites)
            return _over_sites(_times(x, 1 / count if how == "mean" else 1.0), count, block)
        case blocks.Pool(over, how) if set(x) == {_CONSTANT}:
            elements = graph.sets[over]
            if isinstance(elements, sets.Lattice) and is_constant:
                return _times(x, prod(elements.sizes) if how == "sum" else 1)
            # max(x + δ) = max(x) + δ. A parent without elements gets 0, so even a mean has a composition.
            if isinstance(elements, sets.Plain) and (is_constant or how != "max"):
                return {Composition("sum" if how == "sum" else "mean", over): x[_CONSTANT]}
    raise _Unproved


def _joined(block: Block, inputs: Sequence[Response]) -> Response:
    parts, start = [], 0
    for source, response in zip(block.inputs, inputs, strict=True):
        placing = sparse.eye_array(block.shape.copies, source.shape.copies, k=-start, format="csr")
        parts.append({one: placing @ matrix for one, matrix in response.items()})
        start += source.shape.copies
    return _sum(parts)


def _coupled(
    graph: BlockGraph, block: Block, op: blocks.Couple, inputs: Sequence[Response], by_label: bool
) -> Response:
    """A pooling or broadcast of one moved block over sites, or its product with a mask."""
    moving = [k for k, response in enumerate(inputs) if response]
    if len(moving) > 1 or op.tensor is not None:
        raise _Unproved
    [k] = moving
    source, labels = block.inputs[k], op.operands[k]
    same_copies = labels.copies == op.result.copies or source.shape.copies == block.shape.copies == 1
    same_fibre = labels.fibre == op.result.fibre or (not labels.fibre and block.shape.fibre == 1)
    if not (same_copies and same_fibre):
        raise _Unproved
    response = _times(inputs[k], op.scale)
    if len(inputs) == 1:
        pooled = set(labels.sites) - set(op.result.sites)
        return _over_sites(response, prod(op.sizes[label] for label in pooled), block)
    mask = _mask_name(graph, block.inputs[1 - k], op.operands[1 - k], op.result)
    if by_label or set(response) != {_CONSTANT} or labels.sites not in ((), op.result.sites):
        raise _Unproved
    if labels.fibre and op.operands[1 - k].fibre:  # one factor of the product must be a plain scalar
        raise _Unproved
    return {Composition("own", mask): response[_CONSTANT]}


def _over_sites(x: Response, count: int, block: Block) -> Response:
    """Each site of the block is a sum over `count` sites of x."""
    parts = []
    for one, matrix in x.items():
        if not (one.over and one.how == "own"):
            parts.append({one: count * matrix})
        elif not block.shape.sites and count == prod(block.inputs[0].shape.sites):
            parts.append({Composition("mask", one.over): matrix})
        else:
            raise _Unproved
    return _sum(parts)


def _mask_name(graph: BlockGraph, block: Block, labels: Labels, result: Labels) -> str:
    """The input that this operand is the whole of, with one number for each site of the result."""
    if not isinstance(block.op, blocks.Read) or not labels.sites or labels.sites != result.sites:
        raise _Unproved
    port = graph.inputs[block.op.port]
    if port.size != prod(block.shape.sites) or port.units is not None or port.per is not None:
        raise _Unproved
    return block.op.port


def _times(x: Response, factor: float) -> Response:
    return {one: factor * matrix for one, matrix in x.items()}


def _sum(parts: Iterable[Response]) -> Response:
    """The sum, without what cancels, as in `f(x) - f(y)` for a shared f.

    What is left of `0.1*h + 0.2*h - 0.3*h` is rounding. Kept, it would let a huge bias make any offset.
    """
    terms: dict[Composition, list[sparse.csr_array]] = {}
    for part in parts:
        for one, matrix in part.items():
            terms.setdefault(one, []).append(matrix)
    totals = {}
    for one, matrices in terms.items():
        total = reduce(add, matrices)
        rounding = _ROUNDING * reduce(add, map(abs, matrices))
        total = total.multiply(abs(total) > rounding).tocsr()
        if total.count_nonzero():
            totals[one] = total
    return totals
