"""Holding only the part of a fibre that can be non-zero and is read.

Under O(5), the paper's `V**2` features are all multiples of the identity: one number, not 25.
The function of the weights stays the same.
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array
from emlpc.algebra.scaling import without_cancelled
from emlpc.expansion.builder import labels_of
from emlpc.ir import blocks
from emlpc.ir.bases import Dense, Irreducible, MapFactor
from emlpc.ir.blocks import Block, BlockGraph, Couple, Labels, Term
from emlpc.passes.prune import rewrite
from emlpc.passes.reach import Reach, regroups_fibres

_FIBRE_UP_TO = 128  # a coupling's tensor may hold three fibres
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class LivePart:
    """A fibre x is held as `pack @ x`, and `unpack @ pack @ x` serves every reader as x does."""

    pack: Array
    unpack: Array


def narrow(graph: BlockGraph) -> BlockGraph:
    frames = _frames(graph)

    def convert(x: Block, source: LivePart | None, target: LivePart | None) -> Block:
        matrix = _between(source, target, x.shape.fibre)
        if matrix is None:
            return x
        labels = labels_of(x.shape, fibre="left")
        sizes = {"copy": x.shape.copies, **dict(zip(labels.sites, x.shape.sites, strict=True))}
        op = Couple((labels,), labels, sizes | {"left": len(matrix.T)})
        op = _with_tensor(op, matrix[None, :, :, None])
        return Block(op, (x,), replace(x.shape, fibre=len(matrix)), x.layer)

    def change(old: Block, new: Block) -> Block:
        frame, sources = frames.get(old), [frames.get(x) for x in old.inputs]
        if frame is None and not any(sources):
            return new
        if frame:
            shape = replace(old.shape, fibre=len(frame.pack))
            new = replace(new, shape=shape, rep=old.rep and f"{old.rep}, its live part")
        if isinstance(old.op, Couple):
            return replace(new, op=_coupling(old.op, sources, frame))
        if not isinstance(old.op, blocks.Linear):
            return replace(new, inputs=tuple(map(convert, new.inputs, sources, [frame] * len(sources))))
        terms, inputs = [], []
        for term, x, whole, source in zip(old.op.terms, new.inputs, old.inputs, sources, strict=True):
            if any(factor.fibre for factor in term.basis):
                basis = (_factor(f, whole, source, old, frame) if f.fibre else f for f in term.basis)
                term = Term(term.mixing, tuple(basis))
            else:
                x = convert(x, source, frame)
            terms.append(term)
            inputs.append(x)
        return replace(new, op=blocks.Linear(tuple(terms)), inputs=tuple(inputs))

    return rewrite(graph, change) if frames else graph


def _frames(graph: BlockGraph) -> dict[Block, LivePart]:
    """Choose a frame for each block whose live part is at most half of the fibre."""
    whole = {block for outputs in graph.results.values() for block in outputs}
    for block in graph.blocks:
        match block.op:
            case blocks.Linear(terms):
                for term, x in zip(terms, block.inputs, strict=True):
                    if any(f.fibre and not isinstance(f, Dense | Irreducible) for f in term.basis):
                        whole |= {block, x}
            case Couple() as op if regroups_fibres(op):
                whole |= {block, *block.inputs}
            case Couple() if max(x.shape.fibre for x in (block, *block.inputs)) <= _FIBRE_UP_TO:
                pass
            case (
                blocks.Take()
                | blocks.Join()
                | blocks.Reduce()
                | blocks.Gather()
                | blocks.Reverse()
                | blocks.Pool()
                | blocks.Roll()
            ):
                pass
            case _:
                whole |= {block, *block.inputs}
    reach, frames = Reach(graph, 0.0), {}
    for block in graph.blocks:
        span, read, size = reach.span[block], reach.read[block], block.shape.fibre
        if block in whole or not reach.is_live(block) or (span.rows is None and read.rows is None):
            continue
        vectors, pivots = echelon(span.basis(size))
        forms, chosen = echelon(read.basis(size) @ vectors.T, max(span.error, read.error))
        if 2 * len(forms) <= size:
            frames[block] = LivePart(forms @ np.eye(size)[pivots], vectors[chosen].T)
    return frames


def _between(source: LivePart | None, target: LivePart | None, size: int) -> Array | None:
    """Return the matrix from one frame to the other, unless it is the identity."""
    matrix = source.unpack if source else np.eye(size if target else 0)
    matrix = _product(target.pack, matrix) if target else matrix
    same = len(matrix) == len(matrix.T) and np.allclose(matrix, np.eye(len(matrix)), 0, _ROUNDING)
    return None if same else matrix


def _product(a: Array, b: Array) -> Array:
    """Multiply, with zeros where terms cancel. An entry that is merely small, as in `fixed`, is kept."""
    return without_cancelled(a @ b, np.abs(a) @ np.abs(b), _ROUNDING)


def _factor(
    factor: MapFactor, x: Block, source: LivePart | None, y: Block, target: LivePart | None
) -> MapFactor:
    def on_fibre(array: Array, fibre: int, matrix: Array | None) -> Array:
        """The last axis is some sites, then the fibre."""
        if matrix is None:
            return array
        return _product(array.reshape(-1, fibre), matrix).reshape(*array.shape[:-1], -1)

    reading = x.shape.fibre, source.unpack if source else None
    writing = y.shape.fibre, target.pack.T if target else None
    if isinstance(factor, Irreducible):
        return replace(factor, into=on_fibre(factor.into, *reading), onto=on_fibre(factor.onto, *writing))
    if isinstance(factor, Dense):
        elements = on_fibre(on_fibre(factor.elements, *reading).swapaxes(1, 2), *writing)
        return replace(factor, elements=elements.swapaxes(1, 2))
    return factor


def _coupling(op: Couple, sources: list[LivePart | None], target: LivePart | None) -> Couple:
    """Return the same coupling, with all that it does to the fibres in one tensor."""
    numbers = {label: k for k, label in enumerate(op.sizes, 4)}
    sides = [op.result, *op.operands, Labels(), Labels()][:3]
    unpacks = [frame.unpack.T if frame else None for frame in sources]
    matrices = [target.pack if target else None, *unpacks, None, None][:3]
    arguments: list[object] = [np.ones(1), [0]]
    if op.tensor is not None:
        arguments = [op.tensor, [0, *(numbers[label] for label in blocks.TENSOR_LABELS[1:])]]
    for k, (labels, matrix) in enumerate(zip(sides, matrices, strict=True), 1):
        dims = [op.sizes[label] for label in labels.fibre]
        rows = np.eye(prod(dims)) if matrix is None else matrix
        arguments += [rows.reshape(-1, *dims), [k, *(numbers[label] for label in labels.fibre)]]
    tensor = np.einsum(*arguments, [0, 1, 2, 3], optimize=True)  # type: ignore[call-overload]
    peaks = np.abs(tensor).max(axis=(1, 2, 3), keepdims=True)  # each coupling has a scale of its own
    return _with_tensor(op, np.where(np.abs(tensor) > _ROUNDING * peaks, tensor, 0.0))


def _with_tensor(op: Couple, tensor: Array) -> Couple:
    sizes = dict(zip(blocks.TENSOR_LABELS, tensor.shape, strict=True))
    taken = set(sizes) if op.tensor is None else set(sizes) - {"path"}

    def spelt(labels: tuple[str, ...]) -> tuple[str, ...]:
        """Copies or sites that had one of the tensor's labels, such as `out`, get another."""
        names = tuple(f"other_{label}" if label in taken else label for label in labels)
        sizes.update(zip(names, (op.sizes[label] for label in labels), strict=True))
        return names

    sides = zip((op.result, *op.operands), blocks.TENSOR_LABELS[1:], strict=False)
    result, *operands = (Labels(spelt(x.copies), spelt(x.sites), (fibre,)) for x, fibre in sides)
    return Couple(tuple(operands), result, sizes, op.scale, tensor)
