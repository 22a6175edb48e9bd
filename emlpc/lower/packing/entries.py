"""A block, entry by entry: each of its numbers as a sum of products of its inputs' numbers and weights."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, reduce
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.bases import MapFactor
from emlpc.ir.blocks import Block, Labels, Shape, Slot, Term, Weight
from emlpc.lower.costs import Layout
from emlpc.lower.named import size_of, stored
from emlpc.lower.packing.terms import Terms

_ROUNDING = 1e-14  # of an entry of a basis, over the element's largest


@lru_cache(maxsize=256)
def numbering(shape: Shape, layout: Layout) -> Array:
    """Return the number of each entry, as (copies, *sites, fibre). They count in the order of storage."""
    axes = layout.axes(shape).all
    held = stored(axes)
    numbers = np.arange(shape.size).reshape([size_of([axis]) for axis in held])
    numbers = numbers.transpose([held.index(axis) for axis in axes if axis in held])
    return numbers.reshape(shape.copies, *shape.sites, shape.fibre)


def selection(block: Block, layout: Layout) -> list[Terms]:
    """Return the terms, in each input, of a block that takes, joins or sums entries."""
    result = numbering(block.shape, layout)
    sources = [numbering(x.shape, layout) for x in block.inputs]
    match block.op:
        case blocks.Take(copies):
            return [_terms(block, result, [sources[0][np.asarray(copies, int)]], 1.0)]
        case blocks.Join():
            runs = np.split(result, np.cumsum([len(x) for x in sources])[:-1])
            return [_terms(block, run, [x], 1.0) for run, x in zip(runs, sources, strict=True)]
        case blocks.Reduce("sum" | "mean" as how, sites, copies):
            gone = [0] * copies + [1 + k for k in sites]
            kept = result.reshape([1 if k in gone else size for k, size in enumerate(sources[0].shape)])
            return [_terms(block, kept, sources, kept.size / sources[0].size if how == "mean" else 1.0)]
    raise AssertionError(f"{block.op} is no selection")


def count_products(op: blocks.Couple) -> int:
    plain = prod(op.sizes[label] for label in _plain_labels(op))
    return plain * (1 if op.tensor is None else int(np.count_nonzero(op.tensor)))


def coupling(block: Block, layout: Layout) -> Terms:
    """A coupling's terms have a factor for each input, and run over its non-zeros and its other labels."""
    op = block.op
    assert isinstance(op, blocks.Couple)
    plain = _plain_labels(op)
    grids = np.indices([*(op.sizes[label] for label in plain), 1], sparse=True)
    places, coefficients = dict(zip(plain, grids, strict=False)), np.ones(1)
    if op.tensor is not None:
        nonzeros = np.nonzero(op.tensor)
        places |= dict(zip(blocks.TENSOR_LABELS, nonzeros, strict=True))
        coefficients = op.tensor[nonzeros]

    def entries(x: Block, labels: Labels) -> Array:
        numbers = numbering(x.shape, layout).reshape([op.sizes[label] for label in _listed(labels)])
        return numbers[tuple(places[label] for label in _listed(labels))]

    factors = [entries(x, labels) for x, labels in zip(block.inputs, op.operands, strict=True)]
    return _terms(block, entries(block, op.result), factors, op.scale * coefficients)


def _listed(labels: Labels) -> tuple[str, ...]:
    return *labels.copies, *labels.sites, *labels.fibre


def _plain_labels(op: blocks.Couple) -> list[str]:
    """Return the labels that do not index the tensor."""
    every = dict.fromkeys(label for labels in (op.result, *op.operands) for label in _listed(labels))
    return [label for label in every if op.tensor is None or label not in blocks.TENSOR_LABELS]


def linear_term(term: Term, x: Block, y: Block, weights: Mapping[str, Weight], layout: Layout) -> Terms:
    """The first factor is an entry of x. A learned term has a second, an entry of its weight."""
    source, target = numbering(x.shape, layout), numbering(y.shape, layout)
    if isinstance(term.mixing, float):
        return _terms(y, target, [source], term.mixing)

    # An entry's number is a sum of one offset for each axis. So the axes are taken a few at a time, and
    # each array below has the shape (copies in, copies out, the basis's non-zeros).
    ins, outs, elements, values = _basis_entries(term.basis, source[0], target[0])
    ins = ins + source.reshape(len(source), -1)[:, 0, None, None]
    outs = outs + target.reshape(len(target), -1)[:, 0, None]

    def per_nonzero(mixing: Array) -> Array:
        return mixing.reshape(len(source), -1, len(target))[:, elements].swapaxes(1, 2)

    if not isinstance(term.mixing, Slot):
        terms = _terms(y, outs, [ins], per_nonzero(term.mixing) * values)
        return terms.chosen(np.flatnonzero(terms.coefficients))
    slot, shape = term.mixing, weights[term.mixing.weight].shape
    numbers = np.arange(prod(shape)).reshape(shape)[:, slot.start : slot.start + slot.count]
    return _terms(y, outs, [ins, per_nonzero(numbers)], values)


def _basis_entries(basis: Sequence[MapFactor], source: Array, target: Array) -> tuple[Array, ...]:
    """List a Kronecker product's non-zeros: the entries that each reads and writes, its element and value.

    `source` and `target` number one copy, as (*sites, fibre).
    """
    ins, outs, values = [], [], []
    elements = np.zeros(1, int)
    unread, unwritten = list(range(source.ndim)), list(range(target.ndim))
    for factor in basis:
        read = [*factor.inputs, *[source.ndim - 1] * factor.fibre]
        written = [*factor.outputs, *[target.ndim - 1] * factor.fibre]
        unread = [axis for axis in unread if axis not in read]
        unwritten = [axis for axis in unwritten if axis not in written]
        element, row, column, value = _nonzeros(factor)
        ins.append(_offsets(source, read)[column])
        outs.append(_offsets(target, written)[row])
        values.append(value)
        elements = np.add.outer(elements * factor.dimension, element).ravel()

    # The other axes pass through, in order.
    ins.append(_offsets(source, unread))
    outs.append(_offsets(target, unwritten))
    values.append(np.ones(len(outs[-1])))
    reads, writes = (reduce(np.add.outer, offsets).ravel() for offsets in (ins, outs))
    return reads, writes, np.repeat(elements, len(outs[-1])), reduce(np.multiply.outer, values).ravel()


@lru_cache(maxsize=64)
def _nonzeros(factor: MapFactor) -> tuple[Array, ...]:
    """Return the non-zeros' elements, rows, columns and values. A model's layers share their factors."""
    dense = factor.dense()
    sizes = abs(dense)
    places = np.nonzero(sizes > _ROUNDING * sizes.max((1, 2), keepdims=True))
    return *places, dense[places]


def _offsets(numbers: Array, axes: Sequence[int]) -> Array:
    """Return the numbers along these axes, row-major, with the others at 0."""
    moved = np.moveaxis(numbers, axes, range(len(axes)))
    return moved.reshape(prod(moved.shape[: len(axes)]), -1)[:, 0]


def _terms(block: Block, targets: Array, factors: Sequence[Array], coefficients: Array | float) -> Terms:
    """Make terms from arrays that broadcast together."""
    *indices, values = (array.ravel() for array in np.broadcast_arrays(targets, *factors, coefficients))
    return Terms(block.shape.size, indices[0], tuple(indices[1:]), values)
