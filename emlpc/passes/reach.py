"""Which parts of each fibre can be non-zero, can move with the inputs, and are read by an output.

Each answer is a subspace of a block's fibre that holds for all weights. Copies and sites are not told
apart, and the two sides of a product count as independent, so a cancellation is never taken for a zero.
Where a subspace would be dear to find, the answer is the whole fibre, which is always safe.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits
from emlpc.ir.blocks import Block, BlockGraph, Term

_FIBRE_UP_TO = 256
_BASIS_UP_TO = 2**20  # entries
_KEEP_ZERO = ("silu", "relu", "elu", "gelu", "tanh", "sqrt", "sin", "abs", "guarded_power")


@dataclass(frozen=True, eq=False)
class Subspace:
    """The span of orthonormal `rows`. None is the whole fibre."""

    rows: Array | None

    def __bool__(self) -> bool:
        return self is not NOTHING

    def basis(self, size: int) -> Array:
        return np.eye(size) if self.rows is None else self.rows


EVERYTHING, NOTHING = Subspace(None), Subspace(np.zeros((0, 0)))


class Reach:
    def __init__(self, graph: BlockGraph, tolerance: float) -> None:
        self.graph, self.tolerance = graph, tolerance
        self.floor = min(max(1e-9, 30 * tolerance), 0.1)
        self._images: dict[tuple[MapFactor, bool, bytes | None], Subspace] = {}
        self.span: dict[Block, Subspace] = {}
        self.moving: dict[Block, Subspace] = {}
        for block in graph.blocks:
            self.span[block] = self._forward(block, self.span)
            self.moving[block] = self._forward(block, self.moving)

        readers = {block: [EVERYTHING] for outputs in graph.results.values() for block in outputs}
        self.read: dict[Block, Subspace] = {}
        for block in reversed(graph.blocks):
            self.read[block] = self._sum(readers.get(block, ()))
            if self.is_live(block):
                for k, source in enumerate(block.inputs):
                    readers.setdefault(source, []).append(self._backward(block, k))

    def is_live(self, block: Block) -> bool:
        return self._meet(self.span[block], self.read[block])

    def term_is_live(self, block: Block, term: Term, source: Block) -> bool:
        return self._meet(self._through(term, self.span[source], source, block), self.read[block])

    def _forward(self, block: Block, known: dict[Block, Subspace]) -> Subspace:
        """The block's entry in `known`, which is `span` or `moving`."""
        inputs, is_span = [known[source] for source in block.inputs], known is self.span
        match block.op:
            case blocks.Read():
                return EVERYTHING
            case blocks.Watch() | blocks.Noise() if is_span:  # a derivative probes every direction
                return EVERYTHING
            case blocks.Linear(terms):
                pairs = zip(terms, block.inputs, strict=True)
                return self._sum(self._through(term, known[source], source, block) for term, source in pairs)
            case blocks.Couple() as op:
                spans = [self.span[source] for source in block.inputs]
                if is_span:
                    return self._coupled(op, [*spans, None])
                cases = ([*spans[:k], moving, *spans[k + 1 :], None] for k, moving in enumerate(inputs))
                return self._sum(self._coupled(op, case) for case in cases)
            case blocks.Pointwise(function, exponent):
                keeps_zero = function in _KEEP_ZERO or exponent > 0
                return EVERYTHING if inputs[0] or (is_span and not keeps_zero) else NOTHING
            case blocks.Grad():
                return EVERYTHING if inputs[0] else NOTHING
        return self._sum(inputs)

    def _backward(self, block: Block, k: int) -> Subspace:
        """What a live block reads of its input k."""
        source, read = block.inputs[k], self.read[block]
        match block.op:
            case blocks.Linear(terms) if self.term_is_live(block, terms[k], source):
                return self._through(terms[k], read, source, block, backward=True)
            case blocks.Linear():
                return NOTHING
            case blocks.Couple() as op:
                others = [None if j == k else self.span[other] for j, other in enumerate(block.inputs)]
                return self._coupled(op, [*others, read])
            case blocks.Pointwise():
                return EVERYTHING
            case blocks.Grad():
                return EVERYTHING if k == 0 else NOTHING
        return read

    def _through(self, term: Term, part: Subspace, x: Block, y: Block, backward: bool = False) -> Subspace:
        if not part or (isinstance(term.mixing, float) and term.mixing == 0):
            return NOTHING
        factor = next((factor for factor in term.basis if factor.fibre), None)
        if factor is None:
            return part
        key = factor, backward, None if part.rows is None else part.rows.tobytes()
        if key not in self._images:
            self._images[key] = EVERYTHING
            sites = (
                prod(y.shape.sites[k] for k in factor.outputs),
                prod(x.shape.sites[k] for k in factor.inputs),
            )
            dims = factor.dimension, sites[0], y.shape.fibre, sites[1], x.shape.fibre
            small = prod(dims) <= _BASIS_UP_TO and max(dims[2::2]) <= _FIBRE_UP_TO
            if small and isinstance(factor, Dense | Irreducible | Orbits):
                maps = (
                    factor.dense().reshape(dims).transpose((0, 1, 3, 2, 4) if backward else (0, 1, 3, 4, 2))
                )
                images = part.basis(maps.shape[-2]) @ maps
                self._images[key] = self._span(images.reshape(-1, maps.shape[-1]), np.abs(maps).max())
        return self._images[key]

    def _coupled(self, op: blocks.Couple, parts: Sequence[Subspace | None]) -> Subspace:
        """`parts` covers the operands, then the result. Find the one that is None, from random members."""
        if op.scale == 0 or NOTHING in parts:
            return NOTHING
        fibres = [[k for k in labels.fibre if op.sizes[k] > 1] for labels in (*op.operands, op.result)]
        sizes = [prod(op.sizes[k] for k in labels) for labels in fibres]
        wanted = parts.index(None)
        whole = all(part in (None, EVERYTHING) for part in parts)
        if max(sizes) > _FIBRE_UP_TO or (whole and op.tensor is None):
            return EVERYTHING
        numbers = {label: k + 1 for k, label in enumerate(op.sizes)}
        rng, count, scale = np.random.default_rng(0), sizes[wanted] + 2, 1.0
        operands: list[object] = []
        for part, labels, size in zip(parts, fibres, sizes, strict=True):
            if part is not None:
                rows = part.basis(size)
                members = (rng.normal(size=(count, len(rows))) @ rows).reshape(
                    -1, *(op.sizes[k] for k in labels)
                )
                operands += [members, [0, *(numbers[k] for k in labels)]]
        if op.tensor is not None:
            mixed = np.tensordot(rng.normal(size=(count, len(op.tensor))), op.tensor, 1)
            operands += [mixed, [0, *(numbers[k] for k in blocks.TENSOR_LABELS[1:])]]
            scale = np.abs(op.tensor).max()
        found = np.einsum(*operands, [0, *(numbers[k] for k in fibres[wanted])], optimize=max(sizes) > 32)  # type: ignore[call-overload]
        return self._span(found.reshape(count, -1), scale)

    def _span(self, rows: Array, scale: float) -> Subspace:
        _, values, directions = np.linalg.svd(rows, full_matrices=False)
        rank = np.count_nonzero(values > self.floor * scale)
        return EVERYTHING if rank == rows.shape[1] else Subspace(directions[:rank]) if rank else NOTHING

    def _sum(self, parts: Iterable[Subspace]) -> Subspace:
        some = [part for part in dict.fromkeys(parts) if part]
        if len(some) <= 1 or EVERYTHING in some:
            return EVERYTHING if len(some) > 1 else next(iter(some), NOTHING)
        return self._span(np.concatenate([part.rows for part in some if part.rows is not None]), 1.0)

    def _meet(self, vectors: Subspace, covectors: Subspace) -> bool:
        if not (vectors and covectors) or vectors.rows is None or covectors.rows is None:
            return bool(vectors and covectors)
        return bool(np.abs(vectors.rows @ covectors.rows.T).max() > self.floor)
