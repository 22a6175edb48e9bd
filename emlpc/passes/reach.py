"""Which parts of each fibre can be non-zero, can move with the inputs, and are read by an output.

Each answer is a subspace of a block's fibre that holds for all weights. Copies and sites are not told
apart, and the two sides of a product count as independent, so a cancellation is never taken for a zero.
Where a subspace would be dear to find, the answer is the whole fibre, which is always safe.

Fibres are in balanced coordinates, where the solver's maps have entries near 1, and errors that follow from
the group's tolerance. A constant matrix may have entries of any size, and each of them is meant.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from emlpc.algebra.groups.group import DEFAULT_TOLERANCE
from emlpc.algebra.matrices import Array
from emlpc.algebra.scaling import without_cancelled
from emlpc.ir import blocks, functions
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits
from emlpc.ir.blocks import Block, BlockGraph, Term

_MARGIN = 30  # how many times the generators' error a solved map may hold
_ROUNDING = 1e-13
_FIBRE_UP_TO = 256
_BASIS_UP_TO = 2**20  # entries


@dataclass(frozen=True, eq=False)
class Subspace:
    """The span of orthonormal `rows`. None is the whole fibre. An overlap up to `error` may be 0."""

    rows: Array | None
    error: float = 0.0

    def __bool__(self) -> bool:
        return self is not NOTHING

    def basis(self, size: int) -> Array:
        return np.eye(size) if self.rows is None else self.rows


EVERYTHING, NOTHING = Subspace(None), Subspace(np.zeros((0, 0)))


def regroups_fibres(op: blocks.Couple) -> bool:
    """Whether an axis of one fibre is copies or sites elsewhere. Subspaces of fibres then say nothing."""
    sides = (*op.operands, op.result)
    in_fibres = {label for labels in sides for label in labels.fibre if op.sizes[label] > 1}
    return any(not in_fibres.isdisjoint(labels.copies + labels.sites) for labels in sides)


class Reach:
    def __init__(self, graph: BlockGraph, tolerance: float) -> None:
        self.graph, self.tolerance = graph, tolerance
        self.floor = min(_MARGIN * max(tolerance, DEFAULT_TOLERANCE), 0.1)
        self._images: dict[tuple[MapFactor, bool, bytes | None, float], Subspace] = {}
        self._sums: dict[tuple[Subspace, ...], Subspace] = {}
        self.span: dict[Block, Subspace] = {}
        for block in graph.blocks:
            self.span[block] = self._forward(block, self.span)

        readers = {block: [EVERYTHING] for outputs in graph.results.values() for block in outputs}
        self.read: dict[Block, Subspace] = {}
        for block in reversed(graph.blocks):
            self.read[block] = self._sum(readers.get(block, ()))
            if self.is_live(block):
                for k, source in enumerate(block.inputs):
                    readers.setdefault(source, []).append(self._backward(block, k))

    @cached_property
    def moving(self) -> dict[Block, Subspace]:
        """The part of each block that moves with the inputs. Only the warnings need it."""
        moving: dict[Block, Subspace] = {}
        for block in self.graph.blocks:
            moving[block] = self._forward(block, moving)
        return moving

    def is_live(self, block: Block) -> bool:
        return self._meet(self.span[block], self.read[block])

    def term_is_live(self, block: Block, term: Term, source: Block) -> bool:
        return self._meet(self._through(term, self.span[source], source, block), self.read[block])

    def _forward(self, block: Block, known: dict[Block, Subspace]) -> Subspace:
        """The block's entry in `known`, which is `span` or `moving`."""
        inputs, is_span = [known[source] for source in block.inputs], known is self.span
        match block.op:
            case blocks.Watch() | blocks.Noise():  # a derivative probes every direction
                return EVERYTHING if is_span else self._sum(inputs)
            case blocks.Pool():  # even a constant's sum moves, with the number of elements
                return self.span[block.inputs[0]]
            case blocks.Attend():  # a weighted mean of the values
                return inputs[2] if is_span else self._sum(inputs)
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
                keeps_zero = functions.lookup(function, exponent).keeps_zero
                return EVERYTHING if inputs[0] or (is_span and not keeps_zero) else NOTHING
            case blocks.Grad():
                return EVERYTHING if inputs[0] else NOTHING
        return self._sum(inputs) if block.op.keeps_fibres else EVERYTHING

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
            case blocks.Grad():
                return EVERYTHING if k == 0 else NOTHING
        return read if block.op.keeps_fibres else EVERYTHING

    def _through(self, term: Term, part: Subspace, x: Block, y: Block, backward: bool = False) -> Subspace:
        if not part or (isinstance(term.mixing, float) and term.mixing == 0):
            return NOTHING
        factor = next((factor for factor in term.basis if factor.fibre), None)
        if factor is None:
            return part
        key = factor, backward, None if part.rows is None else part.rows.tobytes(), part.error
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
                if isinstance(term.mixing, np.ndarray):
                    self._images[key] = self._constant_image(part, maps)
                else:
                    images = (part.basis(maps.shape[-2]) @ maps).reshape(-1, maps.shape[-1])
                    self._images[key] = self._span(images / (np.abs(maps).max() or 1.0), self.floor)
        return self._images[key]

    def _constant_image(self, part: Subspace, maps: Array) -> Subspace:
        """A subspace that holds the images under `maps`, (..., from, to), whatever their entries' sizes."""
        rows = part.basis(maps.shape[-2])
        rows = np.where(np.abs(rows) > part.error / _MARGIN, rows, 0.0)
        images = without_cancelled(rows @ maps, np.abs(rows) @ np.abs(maps), _ROUNDING)
        images = images.reshape(-1, maps.shape[-1])
        peaks = np.abs(images).max(axis=1, keepdims=True)
        images = images / np.where(peaks > 0, peaks, 1.0)
        # A later map may magnify a faint coordinate, so that counts as a direction of its own.
        error = max(part.error, _ROUNDING)
        faint = ((images != 0) & (np.abs(images) < np.sqrt(error))).any(axis=0)
        return self._span(np.concatenate([images, np.eye(len(faint))[faint]]), _ROUNDING, error)

    def _coupled(self, op: blocks.Couple, parts: Sequence[Subspace | None]) -> Subspace:
        """`parts` covers the operands, then the result. Find the one that is None, from random members."""
        if op.scale == 0 or NOTHING in parts:
            return NOTHING
        fibres = [[k for k in labels.fibre if op.sizes[k] > 1] for labels in (*op.operands, op.result)]
        sizes = [prod(op.sizes[k] for k in labels) for labels in fibres]
        wanted = parts.index(None)
        whole = all(part in (None, EVERYTHING) for part in parts)
        if max(sizes) > _FIBRE_UP_TO or (whole and op.tensor is None) or regroups_fibres(op):
            return EVERYTHING
        numbers = {label: k + 1 for k, label in enumerate(op.sizes)}
        # A few random members may all be short by chance, which matters once the floor is high.
        count = sizes[wanted] + 2 if self.floor < 1e-6 else 2 * sizes[wanted] + 16
        rng = np.random.default_rng(0)
        operands: list[object] = []
        for part, labels, size in zip(parts, fibres, sizes, strict=True):
            if part is not None:
                rows = part.basis(size)
                members = (rng.normal(size=(count, len(rows))) @ rows).reshape(
                    -1, *(op.sizes[k] for k in labels)
                )
                operands += [members, [0, *(numbers[k] for k in labels)]]
        if op.tensor is not None:
            peaks = np.abs(op.tensor).max(axis=(1, 2, 3))  # each coupling has a scale of its own
            weights = rng.normal(size=(count, len(peaks))) / np.where(peaks, peaks, 1)
            mixed = np.tensordot(weights, op.tensor, 1)
            operands += [mixed, [0, *(numbers[k] for k in blocks.TENSOR_LABELS[1:])]]
        for label in fibres[wanted]:  # the result is constant along a label that nothing else has
            if op.tensor is None and sum(label in labels for labels in fibres) == 1:
                operands += [np.ones(op.sizes[label]), [numbers[label]]]
        found = np.einsum(*operands, [0, *(numbers[k] for k in fibres[wanted])], optimize=max(sizes) > 32)  # type: ignore[call-overload]
        return self._span(found.reshape(count, -1), self.floor)

    def _span(self, rows: Array, floor: float, error: float = 0.0) -> Subspace:
        """The span of rows whose entries are about 1 at most.

        What they reach by `floor` or less is left out.
        """
        _, values, directions = np.linalg.svd(rows, full_matrices=False)
        rank = np.count_nonzero(values > floor)
        if rank == rows.shape[1]:
            return EVERYTHING
        return Subspace(directions[:rank], max(floor, error)) if rank else NOTHING

    def _sum(self, parts: Iterable[Subspace]) -> Subspace:
        some = [part for part in dict.fromkeys(parts) if part]
        if len(some) <= 1 or EVERYTHING in some:
            return EVERYTHING if len(some) > 1 else next(iter(some), NOTHING)
        if (key := tuple(some)) not in self._sums:
            rows = np.concatenate([part.rows for part in some if part.rows is not None])
            self._sums[key] = self._span(rows, max(part.error for part in some))
        return self._sums[key]

    def _meet(self, vectors: Subspace, covectors: Subspace) -> bool:
        if not (vectors and covectors) or vectors.rows is None or covectors.rows is None:
            return bool(vectors and covectors)
        return bool(np.abs(vectors.rows @ covectors.rows.T).max() > max(vectors.error, covectors.error))
