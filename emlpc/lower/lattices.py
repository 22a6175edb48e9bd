"""`Roll`, which moves a lattice's cells, and `Resample`, which goes to a finer or a coarser lattice."""

from math import inf

from emlpc.ir import blocks, build
from emlpc.ir.sizes import known
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.sets import Rows


def cell_axes(rows: Rows, lattice: str) -> list[Axis]:
    return rows.axes(lattice)[1:]


def rolled(x: Named, op: blocks.Roll, rows: Rows) -> Named:
    """Two slices change places, so no table grows with the lattice."""
    cells = cell_axes(rows, op.per)[op.axis]
    if cells not in x.axes:
        return x
    axis, size = x.axes.index(cells), known(cells.size)
    cut = size - 1 if op.backward else 1
    parts = build.part(x.tensor, axis, cut, size), build.part(x.tensor, axis, 0, cut)
    return Named(build.concat(parts, axis), x.axes)


def resampled(x: Named, op: blocks.Resample, rows: Rows) -> Named:
    """All of a cell's channels are taken as one axis, along which the innermost loop then runs."""
    outer = {*rows.axes(op.source)}
    inner = stored(axis for axis in x.axes if axis not in outer)
    channels = Axis("channel", size_of(inner), (inf,))
    return _resampled(x.regrouped(inner, [channels]), op, rows).regrouped([channels], inner)


def _resampled(x: Named, op: blocks.Resample, rows: Rows) -> Named:
    """Each axis of fine cells is read as (coarse cell, place in its block), which moves nothing."""
    old, new = cell_axes(rows, op.source), cell_axes(rows, op.per)
    fine, coarse = (new, old) if op.how == "repeat" else (old, new)
    places = []
    for small, large in zip(fine, coarse, strict=True):
        [place] = large.split((f"in_{large.name}", known(small.size) // known(large.size)))
        places.append(place)
    parts = list(zip(fine, coarse, places, strict=True))
    if op.how != "repeat":
        for small, large, place in parts:
            x = x.regrouped([small], [large, place])
        return x.reduced(places, op.how)
    x = x.having(place for _, large, place in parts if large in x.axes)
    for small, large, place in parts:
        x = x.regrouped([large, place], [small])
    return x
