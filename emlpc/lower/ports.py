"""Converting a port's flat rows, in the written coordinates and the data's units, to and from its blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import inf, nan, prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Piece
from emlpc.ir.scalers import Composition, Scaler
from emlpc.ir.sets import parent_end, set_at
from emlpc.ir.sizes import Size
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named, add, contract, multiply, size_of
from emlpc.lower.sets import Rows


@dataclass
class Ports:
    """A port has a row for each sample, or for each element of its set. A lattice lies within one row."""

    graph: BlockGraph
    scalers: Mapping[str, Scaler]
    layout: Layout
    rows: Rows

    def labels(self, name: str) -> Named:
        """An input's labels, as indices."""
        per = self.graph.inputs[name].per
        rows = self.rows.given_axes(per)
        labels = Named.of(Tensor(t.Argument(name), (), _flat(rows, 1), DType.INDEX), rows)
        return self.rows.from_given(labels, per)

    def read(self, name: str, number: int) -> Named:
        """One piece of an input, scaled and in balanced coordinates."""
        port, scaler = self.graph.inputs[name], self.scalers.get(name)
        rows = self.rows.given_axes(port.per)
        x = Tensor(t.Argument(name), (), _flat(rows, port.size))
        x = build.reshape(x, [*(axis.size for axis in rows), port.size])
        if scaler and port.size:
            x = build.multiply(build.add(x, _last(-scaler.shift, x)), _last(1 / scaler.scale, x))
            x = self._zero_padding(x, rows) if scaler.shift.any() else x
        if port.units is not None:
            x = build.multiply(x, _last(1 / port.units, x))
        if port.shuffle is not None:
            x = build.gather(x, len(rows), port.shuffle)
        piece = port.pieces[number]
        written, legs, fibre = _piece_axes(piece, self.layout)
        columns = build.part(x, len(rows), piece.start, piece.start + prod(piece.dims))
        value = Named.of(columns, [*rows, *written]).regrouped(legs, [fibre])
        return self.rows.from_given(value, port.per)

    def result(self, name: str, values: Sequence[Named]) -> Tensor:
        """An output, from a value for each of its pieces."""
        port, scaler = self.graph.outputs[name], self.scalers.get(name)
        rows = self.rows.given_axes(port.per)
        if not port.pieces:
            return build.part(build.filled(0.0, (rows[0].size, 1)), 1, 0, 0)
        parts = []
        for piece, value in sorted(zip(port.pieces, values, strict=True), key=lambda pair: pair[0].start):
            written, legs, fibre = _piece_axes(piece, self.layout)
            given = self.rows.to_given(value, port.per)
            columns = given.regrouped([fibre], legs).full([*rows, *written])
            parts.append(build.reshape(columns, [*(axis.size for axis in rows), prod(piece.dims)]))
        y = build.concat(parts, len(rows))
        if port.shuffle is not None:
            y = build.gather(y, len(rows), np.argsort(port.shuffle))
        if port.units is not None:
            y = build.multiply(y, _last(port.units, y))
        if scaler:
            y = self._in_data_units(y, scaler, port.per)
        return build.reshape(self._refusing(self._zero_padding(y, rows), name), _flat(rows, port.size))

    def _in_data_units(self, y: Tensor, scaler: Scaler, per: str | None) -> Tensor:
        y = build.add(build.multiply(y, _last(scaler.scale, y)), _last(scaler.shift, y))
        column = Axis("column", y.shape[-1], (inf,))
        for composition, table in scaler.offsets.items():
            offset = self._offset(composition, np.nan_to_num(table), column, per)
            y = build.add(y, offset.full([*self.rows.given_axes(per), column]))
        return y

    def _offset(self, composition: Composition, table: Array, column: Axis, per: str | None) -> Named:
        """Each row's offset. Labels are counted first: that is exact, and a long sum of offsets is not."""
        how, over, names = composition
        axes = {
            name: Axis(f"entry.{name}", self.graph.inputs[name].size, (inf, k))
            for k, name in enumerate(names)
        }
        offset = Named.of(table, [*axes.values(), column])
        if how == "mask":
            sites = Axis("site", self.graph.inputs[over or ""].size, (inf,))
            mask = Tensor(t.Argument(over or ""), (), (self.layout.batch.size, sites.size))
            return multiply(Named.of(mask, [self.layout.batch, sites]).reduced([sites]), offset)
        elements = over or per
        counted = [name for name in names if self.graph.inputs[name].per]
        for name in names:
            if name not in counted:  # a label of the sample picks a part of the table
                offset = contract(self._one_hot(name, axes[name]), offset, [axes[name]])
        counts = reduce(multiply, (self._one_hot(name, axes[name]) for name in counted), Named.of(1.0))
        if over:
            counts = self.rows.pool(counts, over, "sum" if how == "sum" else "mean")
        elif elements:
            offset = self.rows.gather(offset, elements, "sample")
        return contract(counts, offset, [axes[name] for name in counted])

    def _one_hot(self, name: str, entry: Axis) -> Named:
        label = Axis("label", entry.size, self.layout.batch.rank)
        identity = Named.of(Tensor(t.Eye(), (), (label.size, entry.size)), [label, entry])
        return identity.gathered(label, self.labels(name))

    def _refusing(self, y: Tensor, name: str) -> Tensor:
        """An output, but NaN in each sample that has an untrained label, or whose offset is unknown."""
        per, column = self.graph.outputs[name].per, Axis("column", y.shape[-1], (inf,))
        counts = [self.rows.to_given(self._from_samples(x, per), per) for x in self._untrained]
        for composition, table in self.scalers[name].offsets.items() if name in self.scalers else ():
            if (unknown := np.isnan(table).any(1, keepdims=True)).any():
                counts.append(self._offset(composition, unknown.astype(float), column.resized(1), per))
        if not counts:
            return y
        count = self.rows.masked(add(counts)).aligned([*self.rows.given_axes(per), column])
        return (build.Formula(count) > 0).where(nan, build.Formula(y)).tensor

    @cached_property
    def _untrained(self) -> list[Named]:
        """Count each sample's untrained labels, for each input that has some."""
        found = []
        for name, port in self.graph.inputs.items():
            if port.untrained:
                label = Axis("label", port.size, self.layout.batch.rank)
                flags = np.array([one in port.untrained for one in port.labels or ()], float)
                count, per = Named.of(flags, [label]).gathered(label, self.labels(name)), port.per
                while per:
                    count, per = self.rows.pool(count, per, "sum"), set_at(self.graph.sets[per], "target")
                found.append(count)
        return found

    def _from_samples(self, x: Named, per: str | None) -> Named:
        if not per:
            return x
        definition = self.graph.sets[per]
        return self.rows.gather(
            self._from_samples(x, set_at(definition, "target")), per, parent_end(definition)
        )

    def _zero_padding(self, x: Tensor, rows: Sequence[Axis]) -> Tensor:
        if not self.rows.padded:
            return x
        axes = [*rows, Axis("column", x.shape[-1], (inf,))]
        return self.rows.masked(Named.of(x, axes)).full(axes)


def _flat(rows: Sequence[Axis], size: int) -> tuple[Size, int]:
    return rows[0].size, size_of(rows) * size


def _last(values: Array, x: Tensor) -> Tensor:
    """One number, or one for each place along the last axis of x."""
    if np.ptp(values) == 0:
        return build.constant(values.flat[0])
    return build.constant(values.reshape(*[1] * (len(x.shape) - 1), -1))


def _piece_axes(piece: Piece, layout: Layout) -> tuple[list[Axis], list[Axis], Axis]:
    """The axes of a piece as it is written; those that make up its fibre; and the fibre."""
    axes = layout.axes(piece.shape)
    legs = axes.fibre.split(*((f"leg{k}", piece.dims[k]) for k in piece.order[1 + len(axes.sites) :]))
    written = dict(zip(piece.order, [axes.copy, *axes.sites, *legs], strict=True))
    return [written[k] for k in range(len(written))], legs, axes.fibre
