"""Summing messages over edges without making them.

A message is usually a product: features from the source, coupled with the edge's direction, times a
strength for each copy. It has (components × copies) numbers on every edge, but its factors are small:

    m[e, o, c] = Σᵢ narrow[e, i, o] · wide[e, i, c]

`wide` is the features times the strengths, and `narrow` is the coupling's matrix, which all copies share.
Where the edges lie in tiles that have one target each, the sum over a tile and over i is one small matrix
product. So 32 scalars coupled with 7 harmonics hold 32 + 7 numbers on an edge, and not 224.

Native code makes each message in registers, and from the same two factors: see `scaled_before_coupling`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, BlockGraph, Labels
from emlpc.ir.learned import Wiring
from emlpc.lower import named
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.couplings import lower_couple
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows
from emlpc.lower.visitor import BlockRule, Visitor


@dataclass(frozen=True)
class Message:
    """A run of a block's copies: `core`, times `factor`, times each of the `strengths`.

    A strength is a block of scalars, and the first of its copies that belongs to this run.
    """

    core: Block
    factor: float = 1.0
    strengths: tuple[tuple[Block, int], ...] = ()


def padded_rows(graph: BlockGraph, layout: Layout, costs: Costs) -> Rows:
    """Batches are padded. Edges lie in tiles if the messages that this saves pay for the spare slots."""
    unmade = dict.fromkeys((name for name, one in graph.sets.items() if isinstance(one, sets.Edges)), 0)
    for block in graph.blocks:
        if isinstance(block.op, blocks.Pool) and block.op.how != "max" and block.op.per in unmade:
            cores = [message.core for message in _messages(block.inputs[0])]
            unmade[block.op.per] += sum(core.shape.size for core in cores if _wide_side(core) is not None)
    tiled = frozenset(name for name, size in unmade.items() if size >= costs.tiled_from)
    return Rows(graph.sets, layout, pads=True, tiled=tiled)


def sums_in_tiles(visitor: Visitor, joined: bool = False) -> BlockRule:
    """The rule for a sum or a mean over tiled edges. If `joined`, one scatter serves all of its parts."""

    def rule(block: Block) -> Named | None:
        op, rows = block.op, visitor.rows
        if not isinstance(op, blocks.Pool) or op.how == "max" or op.per not in rows.tiled:
            return None
        total = _sum_in_tiles(block.inputs[0], op.per, visitor.values, rows, joined)
        return total if op.how == "sum" else rows.averaged(total, op.per)

    return rule


def _sum_in_tiles(block: Block, name: str, values: Mapping[Block, Named], rows: Rows, joined: bool) -> Named:
    """Return the sum of a block per the tiled set `name`, over each target's edges."""
    layout = rows.layout
    copy = layout.axes(block.shape).copy
    parts = []
    for message in _messages(block):
        own = copy.resized(message.core.shape.copies)
        wide, narrow, inner = _factors(message.core, values, layout)
        wide, narrow = _with_strengths(message, wide, narrow, values, own)
        parts.append((rows.in_each_tile(narrow, wide, inner, name), message.factor, own))
    if joined:
        return rows.pool_tiles(
            named.concat([(x.scaled(factor), own) for x, factor, own in parts], copy), name
        )
    return named.concat([(rows.pool_tiles(x, name).scaled(factor), own) for x, factor, own in parts], copy)


def scaled_before_coupling(visitor: Visitor) -> BlockRule:
    """The rule that multiplies features by their strengths before the coupling, where that is less work.

    The derivatives by the features and by the strengths then share one pass over the coupling's non-zeros.
    """
    values, layout, readers = visitor.values, visitor.layout, Wiring(visitor.graph).readers

    def early_side(core: Block) -> int | None:
        if (side := _wide_side(core)) is None or len(readers[core]) > 1:
            return None
        assert isinstance(core.op, blocks.Couple)
        before, after = core.inputs[side].shape.fibre, core.shape.fibre
        nonzeros = max(before, after) if core.op.tensor is None else np.count_nonzero(core.op.tensor)
        return side if 4 * before < nonzeros + 3 * after else None  # the products of a value and its gradient

    def part(message: Message, own: Axis) -> Named:
        core = message.core
        if (side := early_side(core)) is None:
            return named.multiply(
                *_with_strengths(message, values[core], Named.of(message.factor), values, own)
            )
        narrow = values[core.inputs[1 - side]].scaled(message.factor)
        factors = _with_strengths(message, values[core.inputs[side]], narrow, values, own)
        return lower_couple(core, factors[::-1] if side else factors, layout)

    def rule(block: Block) -> Named | None:
        if (side := _scaled_side(block)) is None or len(readers[block.inputs[side]]) > 1:
            return None
        messages, copy = _messages(block), layout.axes(block.shape).copy
        if all(early_side(message.core) is None for message in messages):
            return None
        owns = [copy.resized(message.core.shape.copies) for message in messages]
        return named.concat([(part(*pair), pair[1]) for pair in zip(messages, owns, strict=True)], copy)

    return rule


def _with_strengths(
    message: Message, wide: Named, narrow: Named, values: Mapping[Block, Named], own: Axis
) -> tuple[Named, Named]:
    """Multiply a message's two factors by its strengths. `own` is the axis of its copies."""
    for strength, start in message.strengths:
        if strength.shape.copies == 1:
            narrow = named.multiply(narrow, values[strength])
        else:
            every, chosen = (
                own.resized(strength.shape.copies),
                range(start, start + message.core.shape.copies),
            )
            wide = named.multiply(wide, values[strength].taken(every, chosen, own))
    return wide, narrow


def _messages(block: Block) -> list[Message]:
    """Return the block's copies in order, seen through whatever joins or scales them."""
    match block.op:
        case blocks.Join():
            return [message for piece in block.inputs for message in _messages(piece)]
        case blocks.Linear([blocks.Term(float(factor))]):
            return [replace(one, factor=factor * one.factor) for one in _messages(block.inputs[0])]
        case blocks.Couple(scale=scale) if (side := _scaled_side(block)) is not None:
            strength, start, found = block.inputs[1 - side], 0, []
            for one in _messages(block.inputs[side]):
                found.append(Message(one.core, scale * one.factor, (*one.strengths, (strength, start))))
                start += one.core.shape.copies
            return found
    return [Message(block)]


def _scaled_side(block: Block) -> int | None:
    """Find the input that the block only multiplies by one scalar, or by one for each copy."""
    op = block.op
    if not isinstance(op, blocks.Couple) or len(op.operands) != 2 or op.tensor is not None:
        return None
    result, *operands = (_without_ones(labels, op) for labels in (op.result, *op.operands))
    for side in 0, 1:
        if operands[side] == result and operands[1 - side] in (Labels(), Labels(result.copies)):
            return side
    return None


def _wide_side(block: Block) -> int | None:
    """Find the input of which the block sends each copy through one matrix, made of the other input."""
    op = block.op
    if not isinstance(op, blocks.Couple) or len(op.operands) != 2:
        return None
    if any(x.shape.sites for x in (block, *block.inputs)):
        return None
    result, *operands = (_without_ones(labels, op) for labels in (op.result, *op.operands))
    for side in 0, 1:
        copy_by_copy = operands[side].copies == result.copies and not operands[1 - side].copies
        apart = set(result.copies).isdisjoint([*operands[1 - side].fibre, *blocks.TENSOR_LABELS])
        small_matrix = min(block.inputs[side].shape.fibre, block.shape.fibre) < block.shape.copies
        if copy_by_copy and apart and small_matrix:
            return side
    return None


def _without_ones(labels: Labels, op: blocks.Couple) -> Labels:
    """Labels of size 1 say nothing, except that they hold the place of a site axis."""
    copies, fibre = (tuple(k for k in part if op.sizes[k] != 1) for part in (labels.copies, labels.fibre))
    return Labels(copies, labels.sites, fibre)


def _factors(core: Block, values: Mapping[Block, Named], layout: Layout) -> tuple[Named, Named, list[Axis]]:
    """Return `wide`, `narrow`, and the axes along which their product is summed to give the block."""
    side = _wide_side(core)
    if side is None:
        return values[core], Named.of(1.0), []
    fibre = layout.axes(core.inputs[side].shape).fibre
    inner = Axis("inner", fibre.size, (layout.fibre - 0.5,))
    operands = [values[x] for x in core.inputs]
    wide = operands[side].renamed([fibre], [inner])

    # The coupling is linear in the wide input, so its matrix is what it makes of the identity.
    operands[side] = Named.of(np.eye(core.inputs[side].shape.fibre), [inner, fibre])
    return wide, lower_couple(core, operands, layout), [inner]
