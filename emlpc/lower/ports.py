"""Between a port's flat rows, in the written coordinates and the data's units, and its blocks."""

from collections.abc import Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Piece, Port, Scaler
from emlpc.ir.tensors import Tensor
from emlpc.lower.costs import Layout
from emlpc.lower.named import Axis, Named


def argument(name: str, port: Port, scaler: Scaler | None, rows: Axis) -> Tensor:
    """An input, (rows, size), scaled and in balanced coordinates, with its pieces one after another."""
    x = Tensor(t.Argument(name), (), (rows.size, port.size))
    if scaler and port.size:
        x = build.multiply(build.add(x, _row(-scaler.shift)), _row(1 / scaler.scale))
    if port.units is not None:
        x = build.multiply(x, _row(1 / port.units))
    return x if port.shuffle is None else build.gather(x, 1, port.shuffle)


def read(x: Tensor, piece: Piece, layout: Layout, rows: Axis) -> Named:
    written, atoms, fibre = _piece_axes(piece, layout)
    columns = build.part(x, 1, piece.start, piece.start + prod(piece.dims))
    return Named.of(columns, [rows, *written]).regrouped(atoms, [fibre])


def result(values: Sequence[Named], port: Port, scaler: Scaler | None, layout: Layout, rows: Axis) -> Tensor:
    """An output, from a value for each of its pieces."""
    if not port.pieces:
        return build.part(build.filled(0.0, (rows.size, 1)), 1, 0, 0)
    parts = []
    for piece, value in sorted(zip(port.pieces, values, strict=True), key=lambda pair: pair[0].start):
        written, atoms, fibre = _piece_axes(piece, layout)
        columns = value.regrouped([fibre], atoms).full([rows, *written])
        parts.append(build.reshape(columns, (rows.size, prod(piece.dims))))
    y = build.concat(parts, 1)
    if port.shuffle is not None:
        y = build.gather(y, 1, np.argsort(port.shuffle))
    if port.units is not None:
        y = build.multiply(y, _row(port.units))
    return _in_data_units(y, scaler) if scaler else y


def _in_data_units(y: Tensor, scaler: Scaler) -> Tensor:
    y = build.add(build.multiply(y, _row(scaler.scale)), _row(scaler.shift))
    for name, slope in scaler.slopes.items():
        mask = Tensor(t.Argument(name), (), (y.shape[0], len(slope)))
        y = build.add(y, build.einsum("bi,io->bo", mask, build.constant(slope)))
    return y


def _row(values: Array) -> Tensor:
    return build.constant(values.flat[0] if np.ptp(values) == 0 else values.reshape(1, -1))


def _piece_axes(piece: Piece, layout: Layout) -> tuple[list[Axis], list[Axis], Axis]:
    """The axes of a piece as it is written; those that make up its fibre; and the fibre."""
    axes = layout.axes(piece.shape)
    atoms = axes.fibre.split(*((f"atom{k}", piece.dims[k]) for k in piece.order[1 + len(axes.sites) :]))
    written = dict(zip(piece.order, [axes.copy, *axes.sites, *atoms], strict=True))
    return [written[k] for k in range(len(written))], atoms, axes.fibre
