"""A linear block as a few matrix products, each fed by all the terms that end the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.bases import Dense, Irreducible
from emlpc.ir.blocks import Block, Slot, Term, Weight
from emlpc.lower import named
from emlpc.lower.costs import Costs, Layout
from emlpc.lower.linear.operands import Operand, Operands
from emlpc.lower.linear.partitions import Ties, on_diagonals
from emlpc.lower.linear.routes import Route, cheapest, options
from emlpc.lower.linear.term import BasisChange, Epilogue, MatrixProduct, TermLowering, reads, writes
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.windows import wrapped_around

_ROUNDING = 1e-13  # of products of changes of basis, whose entries are of order 1
_JOINED_UP_TO = 2**22  # entries of a basis that is multiplied out


class PartialSum(NamedTuple):
    """A part of a block's value. With a `change`, its fibre is still in irreducible coordinates."""

    value: Named
    change: BasisChange | None = None


@dataclass
class LinearLowering:
    layout: Layout
    costs: Costs
    weights: Mapping[str, Weight]
    operands: Operands
    parts: dict[Block, list[PartialSum]] = field(default_factory=dict)  # of the blocks lowered so far

    def lower(self, block: Block, layer: str) -> tuple[Named, set[str]]:
        """Return the block's value, and a word for each way of computing it that was used."""
        assert isinstance(block.op, blocks.Linear)
        parts: list[PartialSum] = []
        ways: set[str] = set()
        alike: dict[tuple[Epilogue, frozenset[Axis]], list[MatrixProduct]] = {}
        for source, run in groupby(zip(block.op.terms, block.inputs, strict=True), key=lambda pair: pair[1]):
            terms = [term for term, _ in run]
            whole = self.operands.values[source]
            parts += [
                PartialSum(whole.scaled(term.mixing)) for term in terms if isinstance(term.mixing, float)
            ]
            maps = [term for term in terms if not isinstance(term.mixing, float)]
            for x in self.operands.of(source, block):
                for term, routes in self._plan(maps, x, block):
                    ways.update(_words(x, routes))
                    for product in self.products(term, routes, x, source, block, layer):
                        rows = frozenset(product.x.axes) - set(product.contracted)
                        epilogue = replace(product.epilogue, choice=x.choice, gathers=x.gathers)
                        alike.setdefault((epilogue, rows), []).append(product)

        fibre = self.layout.axes(block.shape).fibre
        diagonals: dict[Ties, list[Named]] = {}  # those on one diagonal are added before they are spread
        for (epilogue, _), products in alike.items():
            y = self._multiply(products, epilogue)
            if epilogue.ties and not (epilogue.changes or epilogue.gathers):
                diagonals.setdefault(epilogue.ties, []).append(y)
            else:
                parts.append(self._part(y, epilogue, fibre))
        parts += [PartialSum(on_diagonals(named.add(some), ties)) for ties, some in diagonals.items()]
        self.parts[block] = parts
        return _assembled(parts), ways

    def _plan(self, terms: list[Term], x: Operand, block: Block) -> list[tuple[Term, Sequence[Route]]]:
        """Choose routes for the terms that read one block: apart, or as one kernel if that is cheaper."""
        ins, outs = self.layout.axes(x.shape), self.layout.axes(block.shape)
        samples = self.costs.batch if x.value.batched else 1

        def priced(term: Term) -> tuple[float, Sequence[Route]]:
            sizes = [(size_of(reads(f, ins)), size_of(writes(f, outs))) for f in term.basis]
            untouched = x.shape.size / x.shape.copies / prod(size for size, _ in sizes)
            choices = [options(factor, *size) for factor, size in zip(term.basis, sizes, strict=True)]
            copies = x.shape.copies, block.shape.copies
            return cheapest(choices, copies, untouched * samples, self.costs)

        apart = [priced(term) for term in terms]
        if joined := _joined(terms):
            cost, routes = priced(joined)
            if cost < sum(own for own, _ in apart):
                return [(joined, routes)]
        return [(term, routes) for term, (_, routes) in zip(terms, apart, strict=True)]

    def products(
        self, term: Term, routes: Sequence[Route], x: Operand, source: Block, block: Block, layer: str
    ) -> Iterator[MatrixProduct]:
        # The source's axes get other names, to keep them apart from the result's.
        own, ins = self.layout.axes(x.shape), self.layout.axes(x.shape, "in", "x", "vector")
        outs = self.layout.axes(block.shape)
        elements = [Axis(f"k{j}", factor.dimension, (-1, j)) for j, factor in enumerate(term.basis)]
        every = Axis("every", source.shape.copies, ins.copy.rank)
        weights = self._mixing(term, [every, *elements, outs.copy])

        # The operand has a run of the source's copies, and so of the weights.
        copies = [x.choice.axis, ins.copy] if x.choice else [ins.copy]
        run = every.resized(size_of(copies))
        weights = weights.taken(every, range(x.start, x.start + size_of(copies)), run).regrouped(
            [run], copies
        )

        def shortcut(before: Array, axes: Sequence[Axis]) -> Named | None:
            found = _cancelled(self.parts.get(x.block, []) if x.block else [], before, axes)
            return found and found.renamed(own.all, ins.all)

        lowering = TermLowering(
            x.value.renamed(own.all, ins.all), weights, ins, outs, shortcut, self.costs, layer
        )
        return lowering.products(routes, elements)

    def _mixing(self, term: Term, axes: Sequence[Axis]) -> Named:
        if not isinstance(term.mixing, Slot):
            return Named.of(term.mixing, axes)
        slot = term.mixing
        weight = t.Tensor(t.Parameter(slot.weight), (), self.weights[slot.weight].shape)
        return Named.of(build.part(weight, 1, slot.start, slot.start + slot.count), axes)

    def _part(self, y: Named, epilogue: Epilogue, fibre: Axis) -> PartialSum:
        """Apply a product's epilogue, except for a change of basis on the fibre alone."""
        y = on_diagonals(y, epilogue.ties)
        last = next((change for change in epilogue.changes if change.new == (fibre,)), None)
        for change in epilogue.changes:
            if change is not last:
                y = _changed([(y, change)])
        for axis, index in epilogue.gathers:
            y = y.gathered(axis, index)
        return PartialSum(y, last)

    def _multiply(self, products: Sequence[MatrixProduct], epilogue: Epilogue) -> Named:
        """Compute Σ Wᵢxᵢ as one product or convolution, with the xᵢ side by side and the Wᵢ stacked."""
        produced = stored(epilogue.produced)
        window = [axis for grid in epilogue.grids for axis in grid.window]
        choice = epilogue.choice
        stack = [choice.axis] if choice else window  # the axes along which there are several matrices
        inner = Axis("input", sum(size_of(p.contracted) for p in products), (self.layout.copy,))
        outer = Axis("output", size_of(produced), (self.layout.copy,))
        xs, kernels = [], []
        for p in products:
            own = inner.resized(size_of(p.contracted))
            xs.append((p.x.regrouped(p.contracted, [own]), own))
            kernel = p.weights.full([*stack, *p.contracted, *produced])
            kernels.append(build.reshape(kernel, [axis.size for axis in (*stack, own, outer)]))
        x = named.concat(xs, inner)
        w = Named.of(build.concat(kernels, len(stack)), [*stack, inner, outer])
        if choice:
            w = w.gathered(choice.axis, choice.index)
        if not epilogue.grids:
            return named.contract(w, x, [inner]).regrouped([outer], produced)

        for grid in epilogue.grids:
            x = x.regrouped([grid.site], grid.cells)
        cells = [axis for grid in epilogue.grids for axis in grid.cells]
        rows = stored(axis for axis in x.axes if axis != inner and axis not in cells)
        convolve = wrapped_around if size_of(window) < size_of(cells) else build.convolve
        convolved = convolve(x.full([*rows, *cells, inner]), w.full([*window, inner, outer]))
        y = Named.of(convolved, [*rows, *cells, outer])
        for grid in epilogue.grids:
            y = y.regrouped(grid.cells, [grid.site])
        return y.regrouped([outer], produced)


def _words(x: Operand, routes: Sequence[Route]) -> list[str]:
    if x.choice:
        return ["lookup"]
    return [route.title for route in routes] or ["matmul"] if x.value.batched else []


def _assembled(parts: Sequence[PartialSum]) -> Named:
    """Return the sum of the parts. Those with the same other axes leave irreducible coordinates together."""
    together: dict[frozenset[Axis], list[tuple[Named, BasisChange]]] = {}
    for y, change in parts:
        if change:
            together.setdefault(frozenset(y.axes) - set(change.old), []).append((y, change))
    plain = [y for y, change in parts if not change]
    return named.add([*plain, *map(_changed, together.values())])


def _changed(parts: Sequence[tuple[Named, BasisChange]]) -> Named:
    """Compute Σ Uᵢyᵢ as one product: the yᵢ are joined along their irreducible coordinates."""
    new = parts[0][1].new
    joined = Axis("irreducible", sum(size_of(change.old) for _, change in parts), new[-1].rank if new else ())
    pieces = []
    for y, change in parts:
        own = joined.resized(size_of(change.old))
        pieces.append((y.regrouped(change.old, [own]), own))
    matrix = np.concatenate([change.matrix.array.reshape(-1, size_of(new)) for _, change in parts])
    return named.transform(named.concat(pieces, joined), matrix.T, [joined], new)


def _cancelled(parts: Sequence[PartialSum], before: Array, axes: Sequence[Axis]) -> Named | None:
    """Apply `before` to a block for free, if its product with each part's change of basis is 1 or 0.

    So in a row of linear layers U·W₂·U⁻¹·U·W₁·U⁻¹, the data stays in irreducible coordinates.
    """
    kept = []
    for y, change in parts:
        if change is None:
            return None
        both = before.reshape(size_of(axes), -1) @ change.matrix.array.reshape(size_of(change.old), -1).T
        if np.abs(both).max() <= _ROUNDING:
            continue
        if len(both) != len(both.T) or np.abs(both - np.eye(len(both))).max() > _ROUNDING:
            return None
        kept.append(y.regrouped(change.old, axes))
    return named.add(kept) if parts else None


def _joined(terms: Sequence[Term]) -> Term | None:
    """Join terms through several irreducibles into a dense factor, if they are a small run of one weight."""
    factors = [term.basis[0] for term in terms if len(term.basis) == 1]
    irreducibles = [factor for factor in factors if isinstance(factor, Irreducible)]
    slots = [term.mixing for term in terms if isinstance(term.mixing, Slot)]
    if len(terms) < 2 or len(irreducibles) < len(terms) or len(slots) < len(terms):
        return None
    first, count = irreducibles[0], sum(slot.count for slot in slots)
    one_weight = len({slot.weight for slot in slots}) == 1
    one_run = slots[-1].start + slots[-1].count - slots[0].start == count
    if not (one_weight and one_run) or count * first.into.shape[2] * first.onto.shape[2] > _JOINED_UP_TO:
        return None
    elements = np.concatenate([factor.dense() for factor in irreducibles])
    return Term(replace(slots[0], count=count), (Dense(first.inputs, first.outputs, first.fibre, elements),))
