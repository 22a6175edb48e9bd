"""One term of a linear block, as matrix products.

A basis is a Kronecker product of factors. Along its route, each factor does one of these:

    kernel, gather   it is multiplied into the weights:        y = (Σₖ w[k]·B[k]) x
    spread, collect, irreducible   the data passes through it: y = after · W · before · x
    sparse           like spread, with gathers in place of the matrix `before`
    convolution      its window becomes axes of the weights
    means            each pattern of S(n) reads x in its own way, and gives a product of its own

For example, take 30 copies of `V**2` to 40 under SO(3), through the irreducible representation of size 5.
`before` is (1, 5, 9), and takes x from (30, 9, batch) to (30, 5, batch). The weights are (30, 40), and the
product is (40, 5, batch). `after`, again (1, 5, 9), is left in the epilogue, so that it can be shared with
the other terms, or cancelled by the next layer's `before`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.ir.bases import Dense, Irreducible, MapFactor, Orbits, Partitions, Stencil
from emlpc.ir.tensors import Data
from emlpc.lower import named
from emlpc.lower.costs import BlockAxes, Costs
from emlpc.lower.linear import sparse
from emlpc.lower.linear.operands import Choice
from emlpc.lower.linear.partitions import Ties, read_pattern
from emlpc.lower.linear.routes import Route
from emlpc.lower.named import Axis, Named, size_of, stored


@dataclass(frozen=True)
class BasisChange:
    """A constant matrix from the axes `old` to the block's axes `new`."""

    matrix: Data
    old: tuple[Axis, ...]
    new: tuple[Axis, ...]


@dataclass(frozen=True)
class Grid:
    """A site axis that is convolved: its axes of cells, and those of the kernel's window."""

    site: Axis
    cells: tuple[Axis, ...]
    window: tuple[Axis, ...]


@dataclass(frozen=True)
class Epilogue:
    """The axes that a product makes, and all that follows it. Products with equal epilogues can be joined."""

    produced: tuple[Axis, ...]
    changes: tuple[BasisChange, ...] = ()
    ties: Ties = ()
    grids: tuple[Grid, ...] = ()
    choice: Choice | None = None  # the weights have its axis, from which each row picks its own
    gathers: tuple[tuple[Axis, Named], ...] = ()


@dataclass(frozen=True)
class MatrixProduct:
    """The weights times x, summed over the `contracted` axes."""

    x: Named
    weights: Named
    contracted: tuple[Axis, ...]
    epilogue: Epilogue


def reads(factor: MapFactor, axes: BlockAxes) -> tuple[Axis, ...]:
    return axes.some(factor.inputs, factor.fibre)


def writes(factor: MapFactor, axes: BlockAxes) -> tuple[Axis, ...]:
    return axes.some(factor.outputs, factor.fibre)


class TermLowering:
    """A term takes in one factor after another, and so builds up the two sides of the product.

    `weights` has the axes (source.copy, *elements, target.copy), with an axis of elements for each factor.
    `shortcut(before, axes)` gives `before · x` if that is known without a product, and else None.
    """

    def __init__(
        self,
        x: Named,
        weights: Named,
        source: BlockAxes,
        target: BlockAxes,
        shortcut: Callable[[Array, Sequence[Axis]], Named | None],
        costs: Costs,
        layer: str,
    ) -> None:
        self.x, self.weights, self.source, self.target = x, weights, source, target
        self.shortcut, self.costs, self.layer = shortcut, costs, layer
        self.contracted = [source.copy]
        self.epilogue = Epilogue((target.copy,))
        self.befores: list[tuple[Array, Sequence[Axis], Sequence[Axis]]] = []  # matrix, old axes, new axes
        self.partitions: list[tuple[Partitions, Axis]] = []

    def products(self, routes: Sequence[Route], elements: Sequence[Axis]) -> Iterator[MatrixProduct]:
        for number, (route, k) in enumerate(zip(routes, elements, strict=True)):
            if isinstance(route.factor, Partitions):
                self.partitions.append((route.factor, k))
            elif isinstance(route.factor, Stencil):
                self._convolve(route.factor, k, number)
            elif route.way in ("kernel", "gather"):
                ins, outs = reads(route.factor, self.source), writes(route.factor, self.target)
                self._expand_kernel(route.factor, k, [*outs, *ins], by_gather=route.way == "gather")
                self._contract(ins, outs)
            elif route.way == "sparse":
                ins, outs = reads(route.factor, self.source), writes(route.factor, self.target)
                self.x = sparse.spread(self.x, route.sparse_maps, ins, k, outs)
                self._contract([k], [])
            else:
                self._pass_through(route, k, number, alone=len(routes) == 1)
        self._rename_untouched([route.factor for route in routes])
        for patterns in product(*(range(factor.dimension) for factor, _ in self.partitions)):
            yield self._product(patterns)

    def _contract(self, ins: Sequence[Axis], outs: Sequence[Axis]) -> None:
        """The weights take these axes of x to these of the result."""
        self.contracted += ins
        produced = (*self.epilogue.produced, *(axis for axis in outs if axis.size != 1))
        self.epilogue = replace(self.epilogue, produced=produced)

    def _expand_kernel(
        self, factor: Dense | Irreducible | Orbits, k: Axis, entries: Sequence[Axis], by_gather: bool
    ) -> None:
        """Replace the weights' axis k by the axes `entries` of Σₖ w[k] · element k."""
        w = self.weights
        size = size_of(w.axes) // factor.dimension * size_of(entries)
        Limit.DENSE_BYTES.check(4 * size, f"a kernel of `{self.layer}`")
        if not (by_gather and isinstance(factor, Orbits)):
            self.weights = named.contract(w, Named.of(factor.dense(), [k, *entries]), [k])
            return
        # Orbits do not overlap, so each entry is one weight times a constant.
        first = [k, *(axis for axis in w.axes if axis != k)]
        flat = k.resized(size_of(entries))
        w = Named.of(w.aligned(first), first).taken(k, factor.index.ravel(), flat).regrouped([flat], entries)
        if np.ptp(factor.values) == 0 and factor.dimension > 1:
            self.weights = w.scaled(float(factor.values.flat[0]))
        else:
            self.weights = named.multiply(w, Named.of(factor.values, entries))

    def _convolve(self, factor: Stencil, k: Axis, number: int) -> None:
        (source_site, *ins), (site, *outs) = reads(factor, self.source), writes(factor, self.target)
        cells = site.split(*((f"p{number}_{d}", size) for d, size in enumerate(factor.grid)))
        window = [Axis(f"w{number}_{d}", size, (-2, number, d)) for d, size in enumerate(factor.window)]
        self.x = self.x.renamed([source_site], [site])
        by_gather = factor.dimension > self.costs.gather
        self._expand_kernel(factor.kernel, k, [*outs, *window, *ins], by_gather)
        grid = Grid(site, tuple(cells), tuple(window))
        self.epilogue = replace(self.epilogue, grids=(*self.epilogue.grids, grid))
        self._contract(ins, outs)

    def _pass_through(self, route: Route, k: Axis, number: int, alone: bool) -> None:
        """In y = after · W · before · x, W takes the axis `inner` to `outer`, and leaves `passing` alone."""
        ins, outs = reads(route.factor, self.source), writes(route.factor, self.target)
        inner_size, passing_size, outer_size = route.sizes
        [inner] = self.source.copy.split((f"a{number}", inner_size))
        [outer] = self.target.copy.split((f"e{number}", outer_size))
        passing = self.target.fibre.split((f"d{number}", passing_size))
        if route.before is None or route.after is None:
            passing = list(ins if route.before is None else outs)
        self.weights = self.weights.regrouped([k], [inner, outer])

        if route.before is not None:
            known = alone and ins == (self.source.fibre,) and self.shortcut(route.before, [inner, *passing])
            if known:
                self.x = known
            else:
                self.befores.append((route.before, ins, [inner, *passing]))
        if route.after is not None and not np.array_equal(route.after, [[[1.0]]]):
            change = BasisChange(Data(route.after), (outer, *passing), outs)
            self.epilogue = replace(self.epilogue, changes=(*self.epilogue.changes, change))
        self._contract([inner], [outer])

    def _rename_untouched(self, factors: Sequence[MapFactor]) -> None:
        """The axes that no factor mentions pass from the source to the target, in order."""
        read = {axis for factor in factors for axis in reads(factor, self.source)}
        written = {axis for factor in factors for axis in writes(factor, self.target)}
        old = [axis for axis in self.source.all[1:] if axis not in read]
        new = [axis for axis in self.target.all[1:] if axis not in written]
        self.x = self.x.renamed(old, new)

    def _product(self, patterns: Sequence[int]) -> MatrixProduct:
        """Take one pattern of each S(n) factor. Means come before changes of basis, as they shrink x."""
        x, weights, ties = self.x, self.weights, self.epilogue.ties
        for (factor, k), index in zip(self.partitions, patterns, strict=True):
            ins, outs = reads(factor, self.source), writes(factor, self.target)
            x, tied = read_pattern(x, factor.patterns[index], ins, outs)
            weights = weights.at(k, index)
            ties += tied
        for matrix, old, new in self.befores:
            x = named.transform(x, matrix, old, new)
        return MatrixProduct(x, weights, tuple(stored(self.contracted)), replace(self.epilogue, ties=ties))
