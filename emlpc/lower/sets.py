"""Sets as rows: gathering along edges, pooling into parents, and keeping padding harmless.

All the elements of a batch's samples lie along one symbolic axis for each set, tied together by indices:

    S.sample             for a plain set, each element's sample
    S.source, S.target   for edges, the elements at their ends
    S.shift              for `neighbours` with a cell, the lattice vectors from the source to its image

A lattice needs no indices: its rows are the batch axis, and an axis for each of its sizes.

A target that pads its batches also gives `batch.real`, which is 0 for a padding sample. A padding row's
indices point past the end, so it gathers zeros and is pooled into nothing.

Such a target may also lay a set's edges out in tiles, for `messages.py`. The set's rows then have the two
axes `S.tile` and `S.slot`, and a spare slot is like any other padding. Only ports keep the given order.

    S.tile.edges         the edge in each slot of each tile
    S.tile.sources, S.tile.targets   its two ends
    S.tile.target        the target that a tile's edges share
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from emlpc.ir import build, sets
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH, Size, Symbol, symbols
from emlpc.ir.tensors import DType, Reduction, Tensor
from emlpc.lower import named
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named


class Rows:
    def __init__(
        self, definitions: Mapping[str, sets.Set], layout: Layout, pads: bool, tiled: Collection[str] = ()
    ) -> None:
        assert pads or not tiled, "spare slots are padding"
        self.definitions, self.layout, self.tiled = definitions, layout, tiled
        self.padded = pads and any(not isinstance(one, sets.Lattice) for one in definitions.values())
        self._indices: dict[tuple[str, sets.End], Named] = {}

    def axes(self, name: str | None) -> list[Axis]:
        """The axes along which a value per that set, or per sample, has its rows."""
        if name not in self.tiled:
            return self.given_axes(name)
        return self.layout.batch.split(*((part, Symbol(part)) for part in (f"{name}.tile", f"{name}.slot")))

    def given_axes(self, name: str | None) -> list[Axis]:
        """The same for an argument or a result, which is never in tiles."""
        batch = self.layout.batch
        if name is None:
            return [batch]
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return [batch, *batch.split(*((f"cell{k}", size) for k, size in enumerate(definition.sizes)))]
        return [Axis(name, Symbol(name), batch.rank)]

    def from_given(self, x: Named, name: str | None) -> Named:
        if name not in self.tiled:
            return x
        [edges] = self.given_axes(name)
        return x.gathered(edges, _index(f"{name}.tile.edges", self.axes(name)))

    def to_given(self, x: Named, name: str | None) -> Named:
        if name not in self.tiled:
            return x
        [edges] = self.given_axes(name)
        return x.segmented(_index(f"{name}.tile.edges", self.axes(name)), edges, "sum")

    def route(self, name: str, end: sets.End) -> tuple[Axis, Named] | None:
        """The axis that a set's elements read from, and their indices into it. A lattice needs neither."""
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return None
        if (name, end) not in self._indices:
            argument = f"{name}.tile.{end}s" if name in self.tiled else f"{name}.{end}"
            self._indices[name, end] = _index(argument, self.axes(name))
        [there] = self.axes(sets.set_at(definition, end))
        return there, self._indices[name, end]

    def gather(self, x: Named, name: str, end: sets.End) -> Named:
        route = self.route(name, end)
        return x.gathered(*route) if route else x

    def pool(self, x: Named, name: str, how: Reduction) -> Named:
        route = self.route(name, sets.parent_end(self.definitions[name]))
        if route is None:
            return x.reduced(self.axes(name)[1:], how)
        parents, index = route
        if how == "mean":
            return self.averaged(x.segmented(index, parents, "sum"), name)
        return x.segmented(index, parents, how)

    def in_each_tile(self, narrow: Named, wide: Named, over: Collection[Axis], name: str) -> Named:
        """The sum of narrow · wide over some axes and over a tile's edges, for a tiled set."""
        tile, slot = self.axes(name)
        return named.contract(named.multiply(narrow, self._real(tile.size)), wide, [slot, *over])

    def pool_tiles(self, x: Named, name: str) -> Named:
        """The sum over each target's tiles."""
        tile, _ = self.axes(name)
        [parents] = self.axes(sets.set_at(self.definitions[name], "target"))
        return x.segmented(_index(f"{name}.tile.target", [tile]), parents, "sum")

    def averaged(self, total: Named, name: str) -> Named:
        """A sum over each parent's elements, divided by their number if there are any."""
        route = self.route(name, sets.parent_end(self.definitions[name]))
        assert route
        parents, index = route
        count = Named.of(1.0).segmented(index, parents, "sum")
        at_least_one = (build.Formula(count.tensor) - 1).apply("relu") + 1
        return named.multiply(total, Named((at_least_one**-1).tensor, count.axes))

    def shifts(self, name: str, copies: Axis) -> Named:
        shifts = Tensor(t.Argument(f"{name}.shift"), (), (Symbol(name), copies.size))
        return self.from_given(Named.of(shifts, [*self.given_axes(name), copies]), name)

    def masked(self, x: Named, fill: float = 0.0) -> Named:
        """x with `fill` on its padding rows, where it must be finite already."""
        masks = [self._real(size) for size in symbols(x.tensor.shape) if not size.name.endswith(".slot")]
        if not (self.padded and masks):
            return x
        real = reduce(named.multiply, masks)
        kept = named.multiply(x, real)
        return (
            named.add([kept, Named(((1 - build.Formula(real.tensor)) * fill).tensor, real.axes)])
            if fill
            else kept
        )

    def _real(self, rows: Size) -> Named:
        """1 for a real row, and 0 for padding. The symbol of a set's tiles stands for their slots too."""
        if rows == BATCH:
            return Named.of(Tensor(t.Argument("batch.real"), (), (BATCH,)), [self.layout.batch])
        name, tiled, _ = str(rows).partition(".")
        end = sets.parent_end(self.definitions[name])
        parents = self._real(self.axes(sets.set_at(self.definitions[name], end))[0].size)
        if name in self.tiled and not tiled:
            return parents.gathered(parents.axes[0], _index(f"{name}.{end}", self.given_axes(name)))
        return self.gather(parents, name, end)


def _index(argument: str, axes: Sequence[Axis]) -> Named:
    shape = tuple(axis.size for axis in axes)
    return Named.of(Tensor(t.Argument(argument), (), shape, DType.INDEX), axes)
