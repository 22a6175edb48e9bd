"""How a port's coordinates are written: their axes, and which of them are the fibres of points."""

from itertools import pairwise
from math import prod

import numpy as np

from emlpc.ir.blocks import Port


def written_axes(port: Port) -> tuple[int, ...]:
    """The sizes above 1 of the axes that all of a port's copies share, outermost first."""
    return tuple(size for size in _axes(port) if size > 1)


def _axes(port: Port) -> tuple[int, ...]:
    pieces = port.pieces
    if port.shuffle is None and len(pieces) == 1:
        return pieces[0].dims
    if port.shuffle is None and pieces:  # such as 5*(Scalar + V)
        terms, count = [(piece.dims, piece.shape) for piece in pieces], len(pieces)
        period = next(k for k in range(1, count + 1) if terms == terms[:k] * (count // k))
        return count // period, port.size * period // count
    if port.shuffle is None:
        return ()

    # An axis of n entries that lie s apart cuts the coordinates into runs of s, and of n·s.
    cuts_of_pieces = []
    for piece in pieces:
        sizes, places = piece.dims[1:], port.shuffle[piece.start :]
        strides = [int(places[prod(sizes[k + 1 :])] - places[0]) for k in range(len(sizes))]
        cuts_of_pieces.append({*strides, *np.multiply(strides, sizes).tolist()})
    cuts = sorted({1, port.size} | set.intersection(*cuts_of_pieces), reverse=True)
    if any(outer % inner for outer, inner in pairwise(cuts)):
        return (port.size,)
    return tuple(outer // inner for outer, inner in pairwise(cuts))


def point_fibres(port: Port) -> tuple[tuple[int, tuple[int, ...]], ...]:
    """List each size of a `Point`'s fibres, with the written coordinates of all such fibres in turn."""
    found: dict[int, list[int]] = {}
    for piece in port.pieces if port.point else ():
        written = np.arange(port.size) if port.shuffle is None else port.shuffle
        own = written[piece.start : piece.start + prod(piece.dims)].reshape(piece.dims).transpose(piece.order)
        found.setdefault(piece.shape.fibre, []).extend(own.ravel().tolist())
    return tuple((size, tuple(places)) for size, places in found.items())
