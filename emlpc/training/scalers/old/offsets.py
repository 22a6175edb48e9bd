"""Which offsets of a model's outputs a change of its biases would make, whatever the other weights are.

Add δ[i] to copy i of a bias, the same invariant vector on all sites. If the bias reaches the outputs only
through sums, selections and pooling, then each of them moves by a known amount. For example, with

    e = linear(h, Atoms)          e moves by δ
    energy = sum(e, Atoms)        energy moves by n·δ, for n atoms
    force = -grad(energy, x)      force stays

Under `sum(e*present, Atoms)`, the energy moves by δ·Σ present, and over a set by δ times its size.
Weights that read labels are a bias for each label: with `e = linear(species, Scalar)`, the energy moves by
Σ δ[label] · (the number of atoms that have it).

Any other use of the moved values, such as a function of them or another layer, rules the bias out. An offset
that is found here can therefore be taken out of the data and added back in float64, and the model still
computes what its source does under some weights.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from math import prod
from operator import add
from typing import NamedTuple, assert_never

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Labels, Piece, Port
from emlpc.ir.learned import Wiring
from emlpc.ir.sets import Lattice, Plain
from emlpc.ir.tallies import LABEL, Tally
from emlpc.training.scalers.old.label_weights import LabelWeight, label_weights

_ROUNDING = 1e-13  # of a sum, relative to its terms


class Multiplier(NamedTuple):
    """What of a sample an offset is proportional to: nothing, or one `column` of a tally.

    A mask has a column for each site, and they all count. Until it is `summed`, each site has its own number.
    """

    tally: Tally | None = None
    column: int | None = None
    summed: bool = True


# A block moves by Σ multiplier · matrix @ δ. Each matrix is (the block's copies, the bias's copies).
Response = Mapping[Multiplier, sparse.csr_array]
Responses = Mapping[str, Sequence[Response]]  # for each piece of each output that moves


class Offset(NamedTuple):
    """An output moves by `shift + Σ tally @ slopes[its key]`. A slope is (the tally's width, its size)."""

    shift: Array
    slopes: dict[str, Array]


class _Unproved(Exception):
    """The moved values are used in a way that is not known to keep them a plain offset."""


def bias_responses(graph: BlockGraph, only_effect: bool = True) -> dict[str, Responses]:
    """For each bias whose only effect is an offset of the outputs, how they move.

    Without `only_effect`, a bias's other effects are ignored. That is a guess, and proves nothing.
    """
    wiring = Wiring(graph)
    owners = {block: name for block in graph.blocks if (name := wiring.invariant_bias(block))}
    starts: dict[str, dict[Block, Response]] = {}
    for block, bias in owners.items():
        starts.setdefault(bias, {})[block] = {
            Multiplier(): sparse.eye_array(block.shape.copies, format="csr")
        }
    for weight in label_weights(wiring):
        starts[weight.name] = {weight.block: _label_response(weight)}
    found = {}
    for bias, adding in starts.items():
        try:
            found[bias] = _output_responses(graph, adding, only_effect)
        except _Unproved:
            continue
    return found


def offset_of(
    graph: BlockGraph, output: str, responses: Mapping[str, Responses], changes: Mapping[str, Array]
) -> Offset:
    """How an output moves under these changes of biases, each of shape (copies, fibre)."""
    port = graph.outputs[output]
    parts = {Multiplier(): np.zeros(port.size)}
    for bias, change in changes.items():
        for piece, response in zip(port.pieces, responses[bias].get(output, ()), strict=False):
            for multiplier, matrix in response.items():
                part = parts.setdefault(multiplier, np.zeros(port.size))
                part[coordinates(port, piece)] += (matrix @ change)[:, None]
    if port.units is not None:
        parts = {multiplier: part * port.units for multiplier, part in parts.items()}
    slopes: dict[str, Array] = {}
    for (tally, column, _), part in parts.items():
        if tally and part.any():
            slope = slopes.setdefault(tally.key, np.zeros((tally.width(graph), port.size)))
            slope[slice(None) if column is None else column] = part
    return Offset(parts[Multiplier()], slopes)


def changes_fit(
    graph: BlockGraph, output: str, responses: Mapping[str, Responses], changes: Mapping[str, Array]
) -> bool:
    """Whether `offset_of` can take these changes, which were made for another graph."""
    for bias, change in changes.items():
        if bias not in responses or output not in graph.outputs:
            return False
        for piece, response in zip(
            graph.outputs[output].pieces, responses[bias].get(output, ()), strict=False
        ):
            if any(change.shape != (matrix.shape[1], piece.shape.fibre) for matrix in response.values()):
                return False
    return True


def coordinates(port: Port, piece: Piece) -> Array:
    """(copies, sites, fibre): where a piece's numbers are among the port's written coordinates."""
    written = np.arange(port.size) if port.shuffle is None else port.shuffle
    own = written[piece.start : piece.start + prod(piece.dims)].reshape(piece.dims)
    return own.transpose(piece.order).reshape(piece.shape.copies, -1, piece.shape.fibre)


def _label_response(weight: LabelWeight) -> Response:
    """The "copies" of such a bias are the weight's pairs (copy in, copy out), row-major."""
    copies = weight.block.shape.copies
    parts = []
    for row, label in enumerate(weight.labels):
        if label is not None:
            matrix = sparse.eye_array(copies, len(weight.labels) * copies, k=row * copies, format="csr")
            parts.append({Multiplier(Tally(label.input, LABEL), label.number): matrix})
    return _sum(parts)


def _output_responses(graph: BlockGraph, owners: Mapping[Block, Response], only_effect: bool) -> Responses:
    """`owners` are the blocks that add the bias, more than one under `shared`, and what it adds to each."""
    moved: dict[Block, Response] = {}
    for block in graph.blocks:
        if block in owners or any(source in moved for source in block.inputs):
            try:
                parts = [_response(graph, block, [moved.get(source, {}) for source in block.inputs])]
            except _Unproved:
                if only_effect:
                    raise
                parts = []
            if block in owners:
                parts.append(owners[block])
            if total := _sum(parts):
                moved[block] = total
    outputs = {}
    for name, results in graph.results.items():
        responses = [moved.get(block, {}) for block in results]
        for multiplier in (multiplier for response in responses for multiplier in response):
            _require_rows(graph, multiplier, graph.outputs[name].per)
        if any(responses):
            outputs[name] = responses
    return outputs


def _response(graph: BlockGraph, block: Block, inputs: Sequence[Response]) -> Response:
    """How a block moves when its inputs do. An empty response means that it stays."""
    op = block.op
    match op:
        case blocks.Linear(terms):
            return _sum(_term(term, x) for term, x in zip(terms, inputs, strict=True) if x)
        case blocks.Take(copies):
            return {multiplier: matrix[np.asarray(copies)] for multiplier, matrix in inputs[0].items()}
        case blocks.Join():
            return _joined(block, inputs)
        case blocks.Watch():
            return inputs[0]
        case blocks.Grad():
            return {}  # an offset depends on no `Watch`, since a tally is read straight from the data
        case blocks.Couple():
            return _coupled(graph, block, op, inputs)
        case blocks.Reduce("sum" | "mean" as how, sites, copies=False):
            count = prod(block.inputs[0].shape.sites[k] for k in sites)
            return _pooled(_times(inputs[0], 1 / count if how == "mean" else 1.0), count, block)
        case blocks.Pool():
            return _over_set(graph, op, inputs[0])
        case blocks.Gather() if set(inputs[0]) == {Multiplier()}:
            return inputs[0]
        case blocks.Reduce() | blocks.Gather() | blocks.Windows() | blocks.Resample():
            raise _Unproved
        case blocks.Read() | blocks.Attend() | blocks.Shifts() | blocks.Noise() | blocks.Pointwise():
            raise _Unproved
    assert_never(op)


def _require_rows(graph: BlockGraph, multiplier: Multiplier, per: str | None) -> None:
    """The multiplier must be one number for each element of this set, or for each sample."""
    if not multiplier.summed or (multiplier.tally and multiplier.tally.per(graph) != per):
        raise _Unproved


def _over_set(graph: BlockGraph, op: blocks.Pool, x: Response) -> Response:
    """A parent without elements gets 0 whatever the bias, so even a mean's offset has a tally."""
    elements = graph.sets[op.per]
    is_constant = set(x) == {Multiplier()}
    if isinstance(elements, Lattice) and is_constant:
        return _times(x, prod(elements.sizes) if op.how == "sum" else 1)
    if not isinstance(elements, Plain) or op.per in graph.inputs or (op.how == "max" and not is_constant):
        raise _Unproved
    how = "sum" if op.how == "sum" else "mean"  # max(x + δ) = max(x) + δ
    pooled = {}
    for multiplier, matrix in x.items():
        _require_rows(graph, multiplier, op.per)
        if multiplier.tally:
            pooled[Multiplier(Tally(multiplier.tally.source, how), multiplier.column)] = matrix
        else:
            pooled[Multiplier(Tally(op.per, how), 0)] = matrix
    return pooled


def _term(term: blocks.Term, x: Response) -> Response:
    if not isinstance(term.mixing, int | float):
        raise _Unproved
    return _times(x, term.mixing)


def _joined(block: Block, inputs: Sequence[Response]) -> Response:
    parts, start = [], 0
    for source, response in zip(block.inputs, inputs, strict=True):
        placing = sparse.eye_array(block.shape.copies, source.shape.copies, k=-start, format="csr")
        parts.append({multiplier: placing @ matrix for multiplier, matrix in response.items()})
        start += source.shape.copies
    return _sum(parts)


def _coupled(graph: BlockGraph, block: Block, op: blocks.Couple, inputs: Sequence[Response]) -> Response:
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
        return _pooled(response, prod(op.sizes[label] for label in pooled), block)
    mask = _mask_name(graph, block.inputs[1 - k], op.operands[1 - k], op.result)
    if set(response) != {Multiplier()} or labels.sites not in ((), op.result.sites):
        raise _Unproved
    if labels.fibre and op.operands[1 - k].fibre:  # one factor of the product must be a plain scalar
        raise _Unproved
    return {Multiplier(Tally(mask), summed=False): response[Multiplier()]}


def _pooled(x: Response, count: int, block: Block) -> Response:
    """Each site of the block is a sum over `count` sites of x."""
    parts = []
    for multiplier, matrix in x.items():
        if multiplier.summed:
            parts.append({multiplier: count * matrix})
        elif not block.shape.sites and count == _site_count(block.inputs[0]):
            parts.append({Multiplier(multiplier.tally): matrix})
        else:
            raise _Unproved
    return _sum(parts)


def _site_count(block: Block) -> int:
    return prod(block.shape.sites)


def _mask_name(graph: BlockGraph, block: Block, labels: Labels, result: Labels) -> str:
    """The input that this operand is the whole of, with one number for each site of the result."""
    if not isinstance(block.op, blocks.Read) or not labels.sites or labels.sites != result.sites:
        raise _Unproved
    port = graph.inputs[block.op.port]
    if port.size != _site_count(block) or port.units is not None or port.per is not None:
        raise _Unproved
    return block.op.port


def _times(x: Response, factor: float) -> Response:
    return {multiplier: factor * matrix for multiplier, matrix in x.items()}


def _sum(parts: Iterable[Response]) -> Response:
    """Without what cancels, as in `f(x) - f(y)` for a shared f.

    What is left of `0.1*h + 0.2*h - 0.3*h` is rounding. Kept, it would let a huge bias make any offset.
    """
    terms: dict[Multiplier, list[sparse.csr_array]] = {}
    for part in parts:
        for multiplier, matrix in part.items():
            terms.setdefault(multiplier, []).append(matrix)
    totals = {}
    for multiplier, matrices in terms.items():
        total = reduce(add, matrices)
        rounding = _ROUNDING * reduce(add, map(abs, matrices))
        total = total.multiply(abs(total) > rounding).tocsr()
        if total.count_nonzero():
            totals[multiplier] = total
    return totals
