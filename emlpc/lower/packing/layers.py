"""A packed layer, in stages. Each stage computes all the blocks of one sort whose inputs are ready.

The paper's `bilinear` under the Lorentz group has some 45 blocks, and three stages: a matrix product that
mixes copies, one gather for every product of two blocks, and a matrix product that mixes those.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot
from emlpc.ir.program import Program, Statement
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sets import Edges, Lattice
from emlpc.ir.sizes import Symbol
from emlpc.lower.costs import Costs
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.packing import entries
from emlpc.lower.packing.matrices import Matrices
from emlpc.lower.packing.packs import ONE, Packs
from emlpc.lower.packing.prices import is_learned, is_product, launches_saved, terms_of
from emlpc.lower.packing.terms import Terms, added, stacked, unstacked
from emlpc.lower.visitor import Visitor, block_by_block

_ELEMENTS, _EDGES = 4, 64  # the rows to expect of a set, over those of a batch without sets
_MOST_TERMS = 8  # of a view, on average for each entry. Sums of sums would otherwise grow without end.


def packed_layers(visitor: Visitor, others: Callable[[list[Block]], list[Block]] = list) -> Program:
    """The walk that packs each layer where that pays, and lowers the others block by block.

    `others` may lower some of a layer's blocks in its own way, and gives those that are left.
    """
    if any(isinstance(one, Lattice) for one in visitor.graph.sets.values()):
        return block_by_block(visitor)
    packing, marks = _Packing(visitor), []
    for number, run in groupby(visitor.graph.blocks, lambda block: block.layer):
        layer = list(run)
        visitor.visit(block for block in layer if isinstance(block.op, blocks.Noise))
        rest = [block for block in others(layer) if block not in visitor.values]
        before = len(packing.packs.arrays)
        if not packing.pack(rest):
            visitor.visit(rest)
        marks += [Statement(pack.tensor, number) for pack in packing.packs.arrays[before:]]
    return rewritten(visitor.program(marks), packing.matrices.replacements() or None)


def expected_rows(rows: Symbol, graph: BlockGraph, costs: Costs) -> int:
    if rows.owner not in graph.sets:
        return costs.batch
    return costs.batch * (_EDGES if isinstance(graph.sets[rows.owner], Edges) else _ELEMENTS)


class _Packing:
    def __init__(self, visitor: Visitor) -> None:
        self.graph, self.rows, self.costs = visitor.graph, visitor.rows, visitor.costs
        self.layout, self.values = visitor.layout, visitor.values
        self.packs = Packs(self.layout.copy)
        self.matrices = Matrices(self.graph.weights, self.packs)
        self.views: dict[Block, Terms] = {}
        self.row_axes: dict[Block, frozenset[Axis]] = {}  # of the blocks of packed layers

    def _unpacked(self, block: Block) -> Named:
        axes = stored(self.layout.axes(block.shape).all)
        flat = self.packs.value(self.views[block])
        return flat.regrouped([self.packs.axis(block.shape.size)], axes).sorted()

    def pack(self, layer: Sequence[Block]) -> bool:
        """Pack a layer, if that pays and all its blocks have the same rows. Return whether it did."""
        own = set(layer)
        inputs = list(dict.fromkeys(x for block in layer for x in block.inputs if x not in own))
        found = {self._row_axes(x) for x in inputs} - {frozenset()}
        if not self.graph.sets:
            found = {frozenset([self.layout.batch])}
        if len(found) != 1:
            return False
        [rows] = found
        count = expected_rows(min(Symbol(axis.size) for axis in rows), self.graph, self.costs)
        if launches_saved(layer, [x for x in inputs if x in self.row_axes], count, self.costs) <= 0:
            return False
        self.row_axes |= dict.fromkeys(layer, rows)
        self.values.deferred |= dict.fromkeys(layer, self._unpacked)
        self.views |= {x: self._view(x) for x in inputs if x not in self.views}
        if any(is_product(block) or _is_pointwise(block) for block in layer):
            self._add_up(inputs)  # once, before any parts are taken from them

        while any(block not in self.views for block in layer):
            self._matrix_products(self._ready(layer, is_learned), self.costs.operation / count)
            self._products(self._ready(layer, is_product))
            self._functions(self._ready(layer, _is_pointwise))
        return True

    def _ready(self, layer: Sequence[Block], belongs: Callable[[Block], bool]) -> list[Block]:
        """Return the blocks for a stage. Those that only change a view need none, and are done on the way."""
        ready = []
        for block in layer:
            if block in self.views or not all(x in self.views for x in block.inputs):
                continue
            if belongs(block):
                ready.append(block)
            elif not (is_learned(block) or is_product(block) or _is_pointwise(block)):
                self.views[block] = self._fixed_part(block)
        return ready

    def _row_axes(self, block: Block) -> frozenset[Axis]:
        if block in self.row_axes:
            return self.row_axes[block]
        return frozenset(axis for axis in self.values[block].axes if isinstance(axis.size, Symbol))

    def _view(self, block: Block) -> Terms:
        """Return the view of a block that was lowered alone. It becomes a pack, unless it is a constant."""
        x, axes = self.values[block], stored(self.layout.axes(block.shape).all)
        held = [axis for axis in axes if axis in x.axes]

        def spread(array: Array) -> Array:
            array = array.reshape([size_of([axis]) if axis in held else 1 for axis in axes])
            return np.broadcast_to(array, [size_of([axis]) for axis in axes]).ravel()

        if x.tensor.value is not None:
            ones = Terms.picking(np.full(block.shape.size, ONE))
            return replace(ones, coefficients=spread(x.tensor.value))
        return Terms.picking(spread(self.packs.add(x, held)))

    def _add_up(self, some: Sequence[Block]) -> None:
        """Compute the sums in these blocks' views, all at once."""
        self._compute({block: self.views[block] for block in some if self.views[block].has_sums})

    def _compute(self, terms: Mapping[Block, Terms]) -> None:
        if terms:
            self._assign(list(terms), self.packs.computed(stacked(list(terms.values()))))

    def _assign(self, some: Sequence[Block], view: Terms) -> None:
        """Give each block its part of a view, which holds them one after another."""
        self.views.update(zip(some, unstacked(view, [block.shape.size for block in some]), strict=True))

    def _fixed_part(self, block: Block) -> Terms:
        """Return the view of a block that is linear in its inputs, without any terms that have weights."""
        match block.op:
            case blocks.Couple(operands=()):
                constant = entries.coupling(block, self.layout)
                return replace(constant, factors=(np.full(len(constant), ONE),))
            case blocks.Couple():
                parts = [(entries.coupling(block, self.layout), block.inputs[0])]
            case blocks.Linear():
                fixed = [(term, x) for term, x in terms_of(block) if not isinstance(term.mixing, Slot)]
                parts = [(entries.linear_term(term, x, block, {}, self.layout), x) for term, x in fixed]
            case _:
                parts = list(zip(entries.selection(block, self.layout), block.inputs, strict=True))
        view = added(block.shape.size, [terms.substituted(0, self.views[x]) for terms, x in parts])
        return self.packs.computed(view) if len(view) > _MOST_TERMS * view.size else view

    def _products(self, ready: Sequence[Block]) -> None:
        self._add_up([x for block in ready for x in block.inputs])
        products = {}
        for block in ready:
            left, right = (self.views[x] for x in block.inputs)
            products[block] = entries.coupling(block, self.layout).substituted(0, left).substituted(1, right)
        self._compute(products)

    def _functions(self, ready: Sequence[Block]) -> None:
        """The inputs of one function are read in the order in which they lie, so that few slices serve."""
        self._add_up([block.inputs[0] for block in ready])
        ready = sorted(ready, key=lambda block: self.views[block.inputs[0]].factors[0][:1].tolist())
        for op in dict.fromkeys(block.op for block in ready):
            assert isinstance(op, blocks.Pointwise)
            alike = [block for block in ready if block.op == op]
            view = stacked([self.views[block.inputs[0]] for block in alike])
            y = self.rows.mapped(self.packs.value(view), op.function, op.exponent)
            made = self.packs.add(y, [self.packs.axis(view.size)])
            self._assign(alike, Terms.picking(made))

    def _matrix_products(self, ready: Sequence[Block], launch: float) -> None:
        """A launch costs as much as `launch` more entries in a matrix."""
        learned = [self._learned_part(block) for block in ready]
        for block, view in zip(ready, self.matrices.multiplied(learned, launch), strict=True):
            self.views[block] = added(view.size, [view, self._fixed_part(block)])

    def _learned_part(self, block: Block) -> Terms:
        """Return terms of two factors: an entry of a pack, and an entry of the weights."""
        parts = []
        for term, x in terms_of(block):
            if isinstance(term.mixing, Slot):
                terms = entries.linear_term(term, x, block, self.graph.weights, self.layout)
                weights = terms.factors[1] + self.matrices.start(term.mixing.weight)
                parts.append(
                    replace(terms, factors=(terms.factors[0], weights)).substituted(0, self.views[x])
                )
        return added(block.shape.size, parts)


def _is_pointwise(block: Block) -> bool:
    return isinstance(block.op, blocks.Pointwise)
