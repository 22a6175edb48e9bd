"""The blocks that go from one lattice to another: `Resample`, and `Windows` where they are copied out."""

from math import inf

from emlpc.ir import blocks
from emlpc.ir.blocks import Block
from emlpc.ir.sizes import known
from emlpc.lower.named import Axis, Named, size_of, stored
from emlpc.lower.sets import Rows
from emlpc.lower.windows import unfolded


def cell_axes(rows: Rows, lattice: str) -> list[Axis]:
    return rows.axes(lattice)[1:]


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


def margins(op: blocks.Windows, rows: Rows) -> list[int]:
    pairs = zip(cell_axes(rows, op.source), cell_axes(rows, op.per), strict=True)
    return [op.window.margin(known(old.size), known(new.size)) for old, new in pairs]


def behind_window(x: Named, block: Block, rows: Rows) -> Named:
    """The input of a `Windows` block, with its sites named as that block's, which has the window's first."""
    old, new = rows.layout.axes(block.inputs[0].shape).sites, rows.layout.axes(block.shape).sites
    return x.renamed(old, new[len(new) - len(old) :])


def copied_windows(x: Named, block: Block, rows: Rows) -> Named:
    """A copy of x for each place in the window. It is computed only if no convolution can read x itself."""
    op = block.op
    assert isinstance(op, blocks.Windows)
    x = behind_window(x, block, rows)
    old, new = cell_axes(rows, op.source), cell_axes(rows, op.per)
    others = stored(axis for axis in x.axes if axis not in old)
    tensor = unfolded(x.full([*others, *old]), len(others), op.window, margins(op, rows), op.periodic)
    places = [Axis(f"in_{cell.name}", op.window.support, cell.rank) for cell in new]
    y = Named.of(tensor, [*others, *(axis for pair in zip(places, new, strict=True) for axis in pair)])
    return y.regrouped(places, rows.layout.axes(block.shape).sites[:1])
