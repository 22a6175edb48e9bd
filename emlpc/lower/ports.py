"""Between a port's flat rows, in the written coordinates and the data's units, and its blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf, prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Piece, Scaler
from emlpc.ir.sizes import Size
from emlpc.ir.tallies import DATA, LABEL, Tally
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named, contract, size_of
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
            y = self._in_data_units(y, scaler, rows)
        return build.reshape(self._zero_padding(y, rows), _flat(rows, port.size))

    def _in_data_units(self, y: Tensor, scaler: Scaler, rows: Sequence[Axis]) -> Tensor:
        y = build.add(build.multiply(y, _last(scaler.scale, y)), _last(scaler.shift, y))
        column = Axis("column", y.shape[-1], (inf,))
        for key, slope in scaler.slopes.items():
            y = build.add(y, self._offset(Tally.of(key), slope, column).full([*rows, column]))
        return y

    def _offset(self, tally: Tally, slope: Array, column: Axis) -> Named:
        """tally @ slope. Labels are counted first: that is exact, and a long sum of large slopes is not."""
        entry = Axis("entry", len(slope), (inf,))
        slopes = Named.of(slope, [entry, column])
        how: t.Reduction = "sum" if tally.how == "sum" else "mean"
        if tally.how == LABEL:
            return slopes.gathered(entry, self.labels(tally.source))
        if tally.how == DATA:
            batch = self.layout.batch
            counts = Named.of(Tensor(t.Argument(tally.source), (), (batch.size, entry.size)), [batch, entry])
        elif tally.source in self.graph.inputs:
            label = Axis("label", entry.size, self.layout.batch.rank)
            identity = Named.of(Tensor(t.Eye(), (), (label.size, entry.size)), [label, entry])
            onehot = identity.gathered(label, self.labels(tally.source))
            counts = self.rows.pool(onehot, self.graph.inputs[tally.source].per or "", how)
        else:
            counts = self.rows.pool(Named.of(1.0), tally.source, how)
        return contract(counts, slopes, [entry])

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
