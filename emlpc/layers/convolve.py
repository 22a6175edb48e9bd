"""`convolve`: each cell's window of neighbours, and then every equivariant linear map of that.

The group permutes the cells of a window, so a window of x has the rep `Window * typeof(x)`. The linear maps
from it to R are exactly the steerable kernels, k(g·p) = ρ_out(g) k(p) ρ_in(g)⁻¹, at any size of lattice.
No window is ever copied out: `lower/convolutions.py` runs the two steps together.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from emlpc.algebra.reps.lattices import cells_as_sites
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.ports import shape_of
from emlpc.ir import blocks
from emlpc.ir.typed import Node, Place
from emlpc.ir.windows import Window
from emlpc.layers import checks, joining
from emlpc.layers.lattices import lattice_of, require_lattice, require_positive, spelt
from emlpc.layers.linear import Linear
from emlpc.layers.op import SetOp, layer
from emlpc.layers.reference import Reference, Vector

_PADDINGS = ("zeros", "periodic", "none")
_SEARCHED = 16  # how far a hint looks for an option or a size that works


@layer("convolve")
def convolve(
    place: Place,
    x: Node,
    R: Rep,
    support: int = 3,
    stride: int = 1,
    dilation: int = 1,
    padding: str = "zeros",
    bias: bool = True,
) -> Node:
    """Every equivariant convolution to R, on a lattice, with a window that is `support` cells wide."""
    sizes = require_lattice(x, "convolve")
    joining.refuse_points([x], "`convolve`")
    checks.require_target(R, x.rep)
    require_positive(support=support, stride=stride, dilation=dilation)
    if padding not in _PADDINGS:
        raise Fault(Code.BAD_VALUE, f'`padding` is "zeros", "periodic" or "none", not "{padding}"')

    window, padded = Window(support, stride, dilation), padding != "none"
    if not _works(window, sizes, padded):
        raise _off_centre(window, sizes, padded)
    counts = [window.count(size, padded) for size in sizes]
    Limit.TUPLES.check(prod(map(window.span, counts)), "this lattice with its padding")
    Limit.TUPLES.check(support ** len(sizes) * x.rep.size, "this window")

    if support > 1 or stride > 1:
        cells = cells_as_sites(x.rep.group, (support,) * len(sizes), f"Window({support})")
        rep = Rep.of(x.rep.group, [(copies, cells * kind) for kind, copies in x.rep.kinds.items()])
        x = Node(Windows(window, padding == "periodic"), (x,), rep, place, lattice_of(counts))
    return Convolve(bias, support=None, relax=0.0).node(place, [x], R)


def _works(window: Window, sizes: Sequence[int], padded: bool) -> bool:
    return all(window.is_centred(size, window.count(size, padded)) for size in sizes)


def _off_centre(window: Window, sizes: Sequence[int], padded: bool) -> Fault:
    """The error for windows that cannot lie symmetrically. Its hint has the nearest values that can."""
    fixes = []
    for option in ("support", "stride"):
        for value in _around(getattr(window, option)):
            if _works(replace(window, **{option: value}), sizes, padded):
                fixes.append(f"`{option}={value}`")
                break
    nearest = []
    for size in sizes:
        least = size if padded else max(size, window.extent)
        nearest += [other for other in _around(least) if _works(window, [other], padded)][:1]
    if len(nearest) == len(sizes):
        fixes.append(f"a `{spelt(nearest)}` here")

    options = f"`support={window.support}`, `stride={window.stride}`"
    if window.dilation > 1:
        options += f", `dilation={window.dilation}`"
    hint = f"the nearest that work: {', or '.join(fixes)}" if fixes else "write `support=1, stride=1`"
    if not padded and window.extent > min(sizes):
        message = f"a window {window.extent} cells wide does not fit in `{spelt(sizes)}` without padding"
        return Fault(Code.SUPPORT, message, hint)
    message = f"windows with {options} cannot lie symmetrically on `{spelt(sizes)}`"
    return Fault(Code.SUPPORT, message, hint, "they would move the centre by half a cell")


def _around(number: int) -> list[int]:
    """The positive integers near one, nearest first, and the larger before the smaller."""
    near = range(number + _SEARCHED, max(number - _SEARCHED, 0), -1)
    return sorted(near, key=lambda other: abs(other - number))


@dataclass(frozen=True)
class Convolve(Linear):
    """The linear map of the windows."""


@dataclass(frozen=True)
class Windows(SetOp):
    """Each kind of summand gains the cells of the window, as its first sites."""

    window: Window
    periodic: bool

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [x] = node.inputs
        assert x.per and b.per
        op = blocks.Windows(b.graph.set_names[x.per], b.per, self.window, self.periodic)
        pairs = zip(x.rep.kinds, node.rep.kinds.items(), strict=True)
        return {kind: b.block(op, [xs[0][old]], shape_of(copies, kind)) for old, (kind, copies) in pairs}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """Measured from the centres, the window of the cell p reads x at stride·p + dilation·w."""
        [x] = node.inputs
        sizes, counts = require_lattice(x, ""), require_lattice(node, "")
        steps = self.window.stride * _from_centre(counts)
        offsets = self.window.dilation * _from_centre([self.window.support] * len(sizes))
        places = np.rint(steps[:, None] + offsets + (np.array(sizes) - 1) / 2).astype(int)
        inside = self.periodic | ((places >= 0) & (places < sizes)).all(-1)
        cells = np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), sizes, mode="wrap")
        read = xs[0][cells] * inside[..., None]  # (cells, window, x's size)
        parts = [block.swapaxes(1, 2) for block in ref.blocks(read, x.rep).values()]
        return ref.from_blocks(list(zip(node.rep.kinds, parts, strict=True)), node.rep, (len(steps),))


def _from_centre(sizes: Sequence[int]) -> Vector:
    """The place of each cell, (cells, axes)."""
    return np.array(list(np.ndindex(*sizes))) - (np.array(sizes) - 1) / 2
