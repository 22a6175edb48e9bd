"""Sets as rows: gathering along edges, pooling into parents, and keeping padding harmless.

All the elements of a batch's samples lie along one symbolic axis for each set, tied together by the indices
of `ir/signature.py`. A lattice needs none: its rows are the batch axis, and an axis for each of its sizes.

On a target that pads its batches, a padding row's indices point past the end, so it gathers zeros and is
pooled into nothing. Such a target may also lay a set's edges out in tiles, for `messages.py`. The set's rows
then have two axes, of tiles and of slots, and a spare slot is like any other padding. Only ports keep the
given order.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce

from emlpc.ir import build, functions, sets
from emlpc.ir import tensors as t
from emlpc.ir.signature import END_ROLES, REAL, Role, index_arguments
from emlpc.ir.sizes import BATCH, Part, Size, Symbol, symbols
from emlpc.ir.tensors import Reduction, Tensor
from emlpc.lower import named
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named

_TILED_ENDS = {"source": Role.TILE_SOURCES, "target": Role.TILE_TARGETS}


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
        if name is None or name not in self.tiled:
            return self.given_axes(name)
        tiles, slots = Part.TILE.of(name), Part.SLOT.of(name)
        return self.layout.batch.split((tiles, tiles), (slots, slots))

    def given_axes(self, name: str | None) -> list[Axis]:
        """The same for an argument or a result, which is never in tiles."""
        batch = self.layout.batch
        if name is None:
            return [batch]
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return [batch, *batch.split(*((f"cell{k}", size) for k, size in enumerate(definition.sizes)))]
        return [Axis(name, Symbol(name), batch.rank)]

    def index(self, role: Role, name: str, axes: Sequence[Axis]) -> Named:
        """One of a set's arguments, under these names for its axes."""
        return Named.of(build.argument(index_arguments(name, self.definitions[name])[role]), axes)

    def from_given(self, x: Named, name: str | None) -> Named:
        if name is None or name not in self.tiled:
            return x
        [edges] = self.given_axes(name)
        return x.gathered(edges, self.index(Role.TILE_EDGES, name, self.axes(name)))

    def to_given(self, x: Named, name: str | None) -> Named:
        if name is None or name not in self.tiled:
            return x
        [edges] = self.given_axes(name)
        return x.segmented(self.index(Role.TILE_EDGES, name, self.axes(name)), edges, "sum")

    def route(self, name: str, end: sets.End) -> tuple[Axis, Named] | None:
        """The axis that a set's elements read from, and their indices into it. A lattice needs neither."""
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return None
        if (name, end) not in self._indices:
            role = _TILED_ENDS[end] if name in self.tiled else END_ROLES[end]
            self._indices[name, end] = self.index(role, name, self.axes(name))
        [there] = self.axes(sets.set_at(definition, end))
        return there, self._indices[name, end]

    def gather(self, x: Named, name: str, end: sets.End) -> Named:
        route = self.route(name, end)
        return x.gathered(*route) if route else x

    def reversed(self, x: Named, name: str) -> Named:
        """x on each edge's opposite."""
        if not set(self.axes(name)) & set(x.axes):
            return x
        edges = self.given_axes(name)
        opposites = self.index(Role.REVERSE, name, edges)
        return self.from_given(self.to_given(x, name).gathered(edges[0], opposites), name)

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
        return x.segmented(self.index(Role.TILE_TARGET, name, [tile]), parents, "sum")

    def averaged(self, total: Named, name: str) -> Named:
        """A sum over each parent's elements, divided by their number if there are any."""
        route = self.route(name, sets.parent_end(self.definitions[name]))
        assert route
        parents, index = route
        count = Named.of(1.0).segmented(index, parents, "sum")
        return named.multiply(total, count.mapped("at_least", 1.0).mapped("power", -1.0))

    def shifts(self, name: str, copies: Axis) -> Named:
        shifts = Tensor(t.Argument(Role.SHIFT.of(name)), (), (Symbol(name), copies.size))
        return self.from_given(Named.of(shifts, [*self.given_axes(name), copies]), name)

    def mapped(self, x: Named, function: str, exponent: float) -> Named:
        """A function of x. Padding has finite values and derivatives, which its zero cotangent cancels."""
        row = functions.lookup(function, exponent)
        return (self.masked(x, row.regular_at) if row.singular else x).mapped(function, exponent)

    def masked(self, x: Named, fill: float = 0.0) -> Named:
        """x with `fill` on its padding rows."""
        masks = [self._real(size) for size in symbols(x.tensor.shape) if size.part is not Part.SLOT]
        if not (self.padded and masks):
            return x
        real = reduce(named.multiply, masks)
        return named.where(real, x, fill)

    def _real(self, rows: Size) -> Named:
        """1 for a real row, and 0 for padding. The symbol of a set's tiles stands for their slots too."""
        if rows == BATCH:
            return Named.of(Tensor(t.Argument(REAL), (), (BATCH,)), [self.layout.batch])
        name = Symbol(rows).owner
        end = sets.parent_end(self.definitions[name])
        parents = self._real(self.axes(sets.set_at(self.definitions[name], end))[0].size)
        if name in self.tiled and rows == name:
            return parents.gathered(parents.axes[0], self.index(END_ROLES[end], name, self.given_axes(name)))
        return self.gather(parents, name, end)
