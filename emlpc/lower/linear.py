"""Lowering a linear block to a few matrix products, each fed by all the terms that end the same way."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, product
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.ir import blocks
from emlpc.ir import tensors as t
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.blocks import Block, Slot, Term, Weight
from emlpc.lower import build, named
from emlpc.lower.costs import BlockAxes, Costs, Layout
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.partitions import Ties, on_diagonals, read_pattern
from emlpc.lower.routes import Route, cheapest, options


@dataclass(frozen=True)
class _Exit:
    """A constant matrix from the axes `old` to the block's axes `new`."""

    matrix: t.Data
    old: tuple[Axis, ...]
    new: tuple[Axis, ...]


@dataclass(frozen=True)
class _Ending:
    """All that follows a product. `grids` holds each convolution's site axis, its parts, and its window."""

    produced: tuple[Axis, ...]
    exits: tuple[_Exit, ...] = ()
    ties: Ties = ()
    grids: tuple[tuple[Axis, tuple[Axis, ...], tuple[Axis, ...]], ...] = ()


@dataclass(frozen=True)
class _Product:
    x: Named
    weights: Named
    contracted: tuple[Axis, ...]
    ending: _Ending


@dataclass
class LinearLowering:
    layout: Layout
    costs: Costs
    weights: Mapping[str, Weight]
    # For a block whose fibre was last in irreducible coordinates: those, and the way out of them.
    frames: dict[Block, list[tuple[Named, _Exit | None]]] = field(default_factory=dict)
    layer: str = ""  # the one being lowered, for messages

    def lower(self, block: Block, xs: Sequence[Named], layer: str) -> tuple[Named, set[str]]:
        """The block's value, and a word for each way of computing it that was used."""
        assert isinstance(block.op, blocks.Linear)
        parts: list[tuple[Named, _Exit | None]] = []
        self.layer = layer
        ways: set[str] = set()
        groups: dict[tuple[_Ending, frozenset[Axis]], list[_Product]] = {}
        terms = zip(block.op.terms, block.inputs, xs, strict=True)
        for (source, x), run in groupby(terms, key=lambda term: term[1:]):
            same = [term for term, _, _ in run]
            parts += [(x.scaled(term.mixing), None) for term in same if isinstance(term.mixing, float)]
            for term, routes in self._plan(
                [k for k in same if not isinstance(k.mixing, float)], source, block, x
            ):
                ways.update([route.title for route in routes] or ["matmul"] if x.batched else [])
                for p in self._products(term, routes, source, block, x):
                    groups.setdefault((p.ending, frozenset(p.x.axes) - set(p.contracted)), []).append(p)

        fibre = self.layout.axes(block.shape).fibre
        for (ending, _), products in groups.items():
            y = on_diagonals(self._multiply(products, ending), ending.ties)
            last = next((exit for exit in ending.exits if exit.new == (fibre,)), None)
            for exit in ending.exits:
                y = y if exit is last else _leave([(y, exit)])
            parts.append((y, last))
        self.frames[block] = parts
        leaving: dict[frozenset[Axis], list[tuple[Named, _Exit]]] = {}
        for y, last in parts:
            if last:
                leaving.setdefault(frozenset(y.axes) - set(last.old), []).append((y, last))
        return named.add([*(y for y, last in parts if not last), *map(_leave, leaving.values())]), ways

    def _plan(
        self, terms: list[Term], source: Block, block: Block, x: Named
    ) -> list[tuple[Term, Sequence[Route]]]:
        """Routes for the terms that read one block: apart, or as one kernel if that is cheaper."""
        src, dst = self.layout.axes(source.shape), self.layout.axes(block.shape)

        def priced(term: Term) -> tuple[float, Sequence[Route]]:
            sizes = [(size_of(_reads(f, src)), size_of(_writes(f, dst))) for f in term.basis]
            rows = source.shape.size / src.copy.size / prod(size for size, _ in sizes)
            choices = [options(factor, *size) for factor, size in zip(term.basis, sizes, strict=True)]
            return cheapest(
                choices, (src.copy.size, dst.copy.size), rows * self.costs.batch**x.batched, self.costs
            )

        apart = [priced(term) for term in terms]
        if (joined := _joined(terms)) and (together := priced(joined))[0] < sum(cost for cost, _ in apart):
            return [(joined, together[1])]
        return [(term, routes) for term, (_, routes) in zip(terms, apart, strict=True)]

    def _products(
        self, term: Term, routes: Sequence[Route], source: Block, block: Block, x: Named
    ) -> Iterator[_Product]:
        own, dst = self.layout.axes(source.shape), self.layout.axes(block.shape)
        src = self.layout.axes(source.shape, "in", "x", "vector")
        elements = [Axis(f"k{j}", factor.dimension, (-1, j)) for j, factor in enumerate(term.basis)]
        w = self._mixing(term, [src.copy, *elements, dst.copy])

        # Axes that no factor mentions take the output's names at once.
        touched = {axis for f in term.basis for axis in (*_reads(f, src), *_writes(f, dst))}
        old, new = ([axis for axis in side.all[1:] if axis not in touched] for side in (src, dst))

        def renamed(x: Named) -> Named:
            return x.renamed(own.all, src.all).renamed(old, new)

        x = renamed(x)
        contracted, ending, entries = [src.copy], _Ending((dst.copy,)), []
        for j, (route, k) in enumerate(zip(routes, elements, strict=True)):
            factor, ins, outs = route.factor, _reads(route.factor, src), _writes(route.factor, dst)
            if isinstance(factor, Partitions):
                continue
            if isinstance(factor, Stencil):
                cells = outs[0].split(*((f"p{j}_{d}", n) for d, n in enumerate(factor.grid)))
                window = tuple(Axis(f"w{j}_{d}", n, (-2, j, d)) for d, n in enumerate(factor.window))
                x = x.renamed(ins[:1], outs[:1])
                w = self._kernel(w, factor.kernel, k, [*outs[1:], *window, *ins[1:]])
                ending = replace(ending, grids=(*ending.grids, (outs[0], tuple(cells), window)))
                ins, outs = ins[1:], outs[1:]
            elif route.way in ("kernel", "gather"):
                w = self._kernel(w, factor, k, [*outs, *ins], route.way == "gather")
            else:
                a, d, b = route.sizes
                [inner], [outer] = src.copy.split((f"a{j}", a)), dst.copy.split((f"e{j}", b))
                passing = dst.fibre.split((f"d{j}", d))
                w = w.regrouped([k], [inner, outer])
                if route.before is None:
                    passing = list(ins)
                elif route.after is None:
                    passing = list(outs)
                if route.after is not None:
                    exit = _Exit(t.Data(route.after), (outer, *passing), tuple(outs))
                    if route.after.shape != (1, 1, 1) or route.after.item() != 1:
                        ending = replace(ending, exits=(*ending.exits, exit))
                if route.before is not None:
                    direct = (
                        self._cancelled(source, route.before, [inner, *passing]) if len(routes) == 1 else None
                    )
                    if direct and ins == (src.fibre,):
                        x = renamed(direct)
                    else:
                        entries.append((route.before, ins, [inner, *passing]))
                ins, outs = (inner,), (outer,)
            contracted += ins
            ending = replace(ending, produced=(*ending.produced, *(axis for axis in outs if axis.size > 1)))

        patterned = [(f, k) for f, k in zip(term.basis, elements, strict=True) if isinstance(f, Partitions)]
        for choice in product(*(range(factor.dimension) for factor, _ in patterned)):
            read, weights, ties = x, w, ending.ties
            for (factor, k), index in zip(patterned, choice, strict=True):
                read, more = read_pattern(
                    read, factor.patterns[index], _reads(factor, src), _writes(factor, dst)
                )
                weights, ties = weights.at(k, index), ties + more
            for matrix, before, after in entries:
                read = named.transform(read, matrix, before, after)
            yield _Product(read, weights, tuple(stored(contracted)), replace(ending, ties=ties))

    def _mixing(self, term: Term, axes: Sequence[Axis]) -> Named:
        if not isinstance(term.mixing, Slot):
            return Named.of(term.mixing, axes)
        slot = term.mixing
        weight = t.Tensor(t.Parameter(slot.weight), (), self.weights[slot.weight].shape)
        return Named.of(build.part(weight, 1, slot.start, slot.start + slot.count), axes)

    def _kernel(
        self,
        w: Named,
        factor: Dense | Irreducible | Orbits,
        k: Axis,
        axes: Sequence[Axis],
        gather: bool | None = None,
    ) -> Named:
        """Σₖ w[k] · element k, whose entries are `axes`."""
        Limit.DENSE_BYTES.check(4 * size_of(w.axes) // k.size * size_of(axes), f"a kernel of `{self.layer}`")
        if isinstance(factor, Orbits) and (k.size > self.costs.gather if gather is None else gather):
            flat = k.resized(size_of(axes))
            w = Named.of(
                w.aligned([k, *(axis for axis in w.axes if axis != k)]), [k, *(a for a in w.axes if a != k)]
            )
            placed = w.taken(k, factor.index.ravel(), flat).regrouped([flat], axes)
            if np.ptp(factor.values) == 0 and k.size > 1:
                return placed.scaled(float(factor.values.flat[0]))
            return named.multiply(placed, Named.of(factor.values, axes))
        return named.contract(w, Named.of(factor.dense(), [k, *axes]), [k])

    def _cancelled(self, source: Block, before: Array, axes: Sequence[Axis]) -> Named | None:
        """`before` applied to a block, at no cost, if the block has just left these coordinates."""
        parts = self.frames.get(source)
        if not parts:
            return None
        kept = []
        for y, exit in parts:
            if exit is None:
                return None
            both = before.reshape(size_of(axes), -1) @ exit.matrix.array.reshape(size_of(exit.old), -1).T
            if np.abs(both).max() > 1e-13:
                if both.shape != (len(both),) * 2 or np.abs(both - np.eye(len(both))).max() > 1e-13:
                    return None
                kept.append(y.regrouped(exit.old, axes))
        return named.add(kept)

    def _multiply(self, products: Sequence[_Product], ending: _Ending) -> Named:
        """One matrix product, or convolution, of all the inputs side by side."""
        rank, produced = (self.layout.copy,), stored(ending.produced)
        sizes = [size_of(p.contracted) for p in products]
        inner, outer = Axis("input", sum(sizes), rank), Axis("output", size_of(produced), rank)
        window = [axis for _, _, parts in ending.grids for axis in parts]
        xs, ws = [], []
        for p, size in zip(products, sizes, strict=True):
            xs.append((p.x.regrouped(p.contracted, [inner.resized(size)]), inner.resized(size)))
            kernel = p.weights.full([*window, *p.contracted, *produced])
            ws.append(build.reshape(kernel, [*(axis.size for axis in window), size, outer.size]))
        x, w = named.concat(xs, inner), Named.of(build.concat(ws, len(window)), [*window, inner, outer])
        if not ending.grids:
            return named.contract(w, x, [inner]).regrouped([outer], produced)
        cells = [axis for _, parts, _ in ending.grids for axis in parts]
        for site, parts, _ in ending.grids:
            x = x.regrouped([site], parts)
        rest = stored(axis for axis in x.axes if axis != inner and axis not in cells)
        y = Named.of(
            build.convolve(x.full([*rest, *cells, inner]), w.full([*window, inner, outer])),
            [*rest, *cells, outer],
        )
        for site, parts, _ in ending.grids:
            y = y.regrouped(parts, [site])
        return y.regrouped([outer], produced)


def _reads(factor: MapFactor, axes: BlockAxes) -> tuple[Axis, ...]:
    return (*(axes.sites[k] for k in factor.inputs), *[axes.fibre] * factor.fibre)


def _writes(factor: MapFactor, axes: BlockAxes) -> tuple[Axis, ...]:
    return (*(axes.sites[k] for k in factor.outputs), *[axes.fibre] * factor.fibre)


def _leave(parts: Sequence[tuple[Named, _Exit]]) -> Named:
    """The sum of the parts, each through its exit, as one change of basis."""
    new = parts[0][1].new
    sizes = [size_of(exit.old) for _, exit in parts]
    joined = Axis("irreducible", sum(sizes), new[-1].rank if new else ())
    pieces = [
        (y.regrouped(exit.old, [joined.resized(size)]), joined.resized(size))
        for (y, exit), size in zip(parts, sizes, strict=True)
    ]
    matrix = np.concatenate([exit.matrix.array.reshape(-1, size_of(new)) for _, exit in parts])
    return named.transform(named.concat(pieces, joined), matrix.T, [joined], new)


def _joined(terms: Sequence[Term]) -> Term | None:
    """Several irreducibles of one weight as a single dense factor, if that is small."""
    factors = [
        term.basis[0] for term in terms if len(term.basis) == 1 and isinstance(term.basis[0], Irreducible)
    ]
    slots = [term.mixing for term in terms if isinstance(term.mixing, Slot)]
    if len(terms) < 2 or len(factors) < len(terms) or len(slots) < len(terms):
        return None
    first, count = factors[0], sum(slot.count for slot in slots)
    whole = (
        len({slot.weight for slot in slots}) == 1
        and slots[-1].start + slots[-1].count - slots[0].start == count
    )
    if not whole or count * first.into.shape[2] * first.onto.shape[2] > 2**22:
        return None
    elements = np.concatenate([factor.dense() for factor in factors])
    return Term(replace(slots[0], count=count), (Dense(first.inputs, first.outputs, first.fibre, elements),))
