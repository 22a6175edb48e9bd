"""Sets as rows: gathering along edges, pooling into parents, and keeping padding harmless.

All the elements of a batch's samples lie along one symbolic axis for each set, tied together by indices:

    S.sample             for a plain set, each element's sample
    S.source, S.target   for edges, the elements at their ends
    S.shift              for `neighbours` with a cell, the lattice vectors from the source to its image

A lattice needs no indices: its rows are the batch axis, and an axis for each of its sizes.

A target that pads its batches also gives `batch.real`, which is 0 for a padding sample. A padding row's
indices point past the end, so it gathers zeros and is pooled into nothing.
"""

from collections.abc import Mapping
from functools import reduce

from emlpc.ir import build, sets
from emlpc.ir import tensors as t
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.ir.tensors import DType, Reduction, Tensor
from emlpc.lower import named
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named, stored


class Rows:
    def __init__(self, definitions: Mapping[str, sets.Set], layout: Layout, pads: bool) -> None:
        self.definitions, self.layout = definitions, layout
        self.padded = pads and any(not isinstance(one, sets.Lattice) for one in definitions.values())
        self._indices: dict[tuple[str, sets.End], Named] = {}

    def axes(self, name: str | None) -> list[Axis]:
        """The axes along which a value per that set, or per sample, has its rows."""
        batch = self.layout.batch
        if name is None:
            return [batch]
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return [batch, *batch.split(*((f"cell{k}", size) for k, size in enumerate(definition.sizes)))]
        return [Axis(name, Symbol(name), batch.rank)]

    def route(self, name: str, end: sets.End) -> tuple[Axis, Named] | None:
        """The axis that a set's elements read from, and their indices into it. A lattice needs neither."""
        definition = self.definitions[name]
        if isinstance(definition, sets.Lattice):
            return None
        if (name, end) not in self._indices:
            index = Tensor(t.Argument(f"{name}.{end}"), (), (Symbol(name),), DType.INDEX)
            self._indices[name, end] = Named.of(index, self.axes(name))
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
        if how != "mean":
            return x.segmented(index, parents, how)
        count = Named.of(1.0).segmented(index, parents, "sum")
        at_least_one = (build.Formula(count.tensor) - 1).apply("relu") + 1
        return named.multiply(
            x.segmented(index, parents, "sum"), Named((at_least_one**-1).tensor, count.axes)
        )

    def shifts(self, name: str, copies: Axis) -> Named:
        shifts = Tensor(t.Argument(f"{name}.shift"), (), (Symbol(name), copies.size))
        return Named.of(shifts, [*self.axes(name), copies])

    def masked(self, x: Named, fill: float = 0.0) -> Named:
        """x with `fill` on its padding rows, where it must be finite already."""
        masks = [self._real(axis.size) for axis in stored(x.axes) if isinstance(axis.size, Symbol)]
        if not (self.padded and masks):
            return x
        real = reduce(named.multiply, masks)
        kept = named.multiply(x, real)
        return (
            named.add([kept, Named(((1 - build.Formula(real.tensor)) * fill).tensor, real.axes)])
            if fill
            else kept
        )

    def _real(self, rows: Symbol) -> Named:
        """1 for a real row, and 0 for padding."""
        if rows == BATCH:
            return Named.of(Tensor(t.Argument("batch.real"), (), (BATCH,)), [self.layout.batch])
        end = sets.parent_end(self.definitions[rows.name])
        parent = sets.set_at(self.definitions[rows.name], end)
        return self.gather(self._real(Symbol(parent) if parent else BATCH), rows.name, end)
