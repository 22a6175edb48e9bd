"""What each block holds for the pairs of a site with itself, where that is the same for all inputs.

`differences` gives y[i, j] = x[i] − x[j], which is 0 wherever i = j. So is its `norm` d, and `exp(-d)` is 1.
This follows such numbers through the block graph.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from math import prod
from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Labels
from emlpc.ir.functions import lookup

# Two site axes, for the entries whose indices along them are equal. No axes at all stand for every entry.
Diagonal: TypeAlias = tuple[int, ...]
# For each copy, the number that fills its fibres on that diagonal, or NaN if there is none.
Numbers: TypeAlias = Mapping[Diagonal, Array]

EVERYWHERE: Diagonal = ()


def diagonal_numbers(graph: BlockGraph) -> dict[Block, Numbers]:
    """A block has an entry for a diagonal only if some copy has a number there."""
    known: dict[Block, Numbers] = {}
    for block in graph.blocks:
        found = {}
        if not block.inputs or _cancels_somewhere(block) or any(known[source] for source in block.inputs):
            for diagonal in EVERYWHERE, *combinations(range(len(block.shape.sites)), 2):
                numbers = np.broadcast_to(_numbers(block, diagonal, known), block.shape.copies)
                if not np.isnan(numbers).all():
                    found[diagonal] = numbers
        known[block] = found
    return known


def _on(block: Block, diagonal: Diagonal, known: Mapping[Block, Numbers]) -> Array:
    return known[block].get(diagonal, np.full(block.shape.copies, np.nan))


def _numbers(block: Block, diagonal: Diagonal, known: Mapping[Block, Numbers]) -> Array | float:
    inputs = [_on(source, diagonal, known) for source in block.inputs]
    match block.op:
        case blocks.Linear() if _cancels(block, diagonal):
            return 0.0
        case blocks.Linear(terms):
            return sum(map(_term, terms, inputs), np.zeros(block.shape.copies))
        case blocks.Couple() as op:
            return _coupled(block, op, diagonal, known)
        case blocks.Pointwise(function, exponent):
            with np.errstate(all="ignore"):
                values = lookup(function, exponent).value(np, inputs[0])
            return np.where(np.isfinite(inputs[0]) & np.isfinite(values), values, np.nan)
        case blocks.Take(copies):
            return inputs[0][np.asarray(copies)]
        case blocks.Join() | blocks.Watch():
            return np.concatenate(inputs)
        case blocks.Gather() | blocks.Resample():
            return inputs[0]
        case blocks.Pool():
            return np.where(inputs[0] == 0, 0.0, np.nan)
        case blocks.Reduce() | blocks.Windows():
            return 0.0 if (_on(block.inputs[0], EVERYWHERE, known) == 0).all() else np.nan
    return np.nan


def _term(term: blocks.Term, numbers: Array) -> Array | float:
    if any(factor.inputs or factor.outputs for factor in term.basis):  # it moves data between sites
        return np.nan
    if isinstance(term.mixing, float):
        return term.mixing * numbers
    return 0.0 if (numbers == 0).all() else np.nan


def _cancels_somewhere(block: Block) -> bool:
    """Whether the block is c·a − c·b."""
    match block.op:
        case blocks.Linear((blocks.Term(float() as first), blocks.Term(float() as second))):
            return first == -second
    return False


def _cancels(block: Block, diagonal: Diagonal) -> bool:
    """Whether it is c·a − c·b, where a and b are one block, spread over the sites alike on this diagonal."""
    return _cancels_somewhere(block) and len({_spread(source, diagonal) for source in block.inputs}) == 1


def _spread(block: Block, diagonal: Diagonal) -> object:
    """What a block is made from and how, with one label for both axes of the diagonal."""
    op = block.op
    if not (diagonal and isinstance(op, blocks.Couple) and len(op.operands) == 1 and op.tensor is None):
        return block
    kept, dropped = (op.result.sites[axis] for axis in diagonal)
    [operand] = op.operands
    sites = tuple(kept if label == dropped else label for label in operand.sites)
    return block.inputs[0], op.scale, op.result, Labels(operand.copies, sites, operand.fibre)


def _coupled(
    block: Block, op: blocks.Couple, diagonal: Diagonal, known: Mapping[Block, Numbers]
) -> Array | float:
    if not op.operands:
        return op.scale if op.tensor is None else np.nan
    factors = list(_factors(block, op, diagonal, known))
    is_zero = np.any([factor == 0 for factor in factors], axis=0)
    labels = {label for side in op.operands for label in (*side.copies, *side.sites, *side.fibre)}
    summed = labels - {*op.result.copies, *op.result.sites, *op.result.fibre}
    is_plain = op.tensor is None and all(op.sizes[label] == 1 for label in summed)
    return np.where(is_zero, 0.0, op.scale * np.prod(factors, axis=0) if is_plain else np.nan)


def _factors(
    block: Block, op: blocks.Couple, diagonal: Diagonal, known: Mapping[Block, Numbers]
) -> Iterator[Array]:
    """Each operand's number, for each copy of the result."""
    tied = [op.result.sites[axis] for axis in diagonal]
    for source, labels in zip(block.inputs, op.operands, strict=True):
        own = tuple(axis for axis, label in enumerate(labels.sites) if label in tied)
        numbers = _on(source, own if len(own) == 2 else EVERYWHERE, known)
        yield _relabelled(numbers, labels.copies, op.result.copies, op.sizes)


def _relabelled(numbers: Array, old: Sequence[str], new: Sequence[str], sizes: Mapping[str, int]) -> Array:
    """Copies that are row-major over the labels `old`, as copies over `new`."""
    shape = [sizes[label] for label in new]
    if not set(old) <= set(new):  # copies are summed, so they must agree
        return np.full(prod(shape), numbers[0] if (numbers == numbers[0]).all() else np.nan)
    table = numbers.reshape([sizes[label] for label in old])
    table = table.transpose([old.index(label) for label in new if label in old])
    table = table.reshape([sizes[label] if label in old else 1 for label in new])
    return np.broadcast_to(table, shape).ravel()
