"""`convolve`: each cell's window of neighbours, and then every equivariant linear map of that.

The group permutes the cells of a window, so a window of x has the rep `Window * typeof(x)`. The linear maps
from it to R are exactly the equivariant kernels, k(g·p) = ρ_out(g) k(p) ρ_in(g)⁻¹, at any size of lattice.
With `frequencies`, fixed filters take the place of the cells, and any turn mixes those.
No window is ever copied out: `lower/convolutions.py` runs the steps together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.filters import steerable_filters
from emlpc.algebra.reps.lattices import cells_as_sites, from_centre
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.ports import shape_of
from emlpc.ir import blocks
from emlpc.ir.typed import Node, Place
from emlpc.ir.windows import Window
from emlpc.layers import checks, joining
from emlpc.layers.lattice_symmetry import require_symmetric
from emlpc.layers.lattices import lattice_of, require_lattice
from emlpc.layers.linear import Linear
from emlpc.layers.op import SetOp, layer
from emlpc.layers.reference import Reference, Vector
from emlpc.layers.window_options import placed_windows


@layer("convolve")
def convolve(
    place: Place,
    x: Node,
    R: Rep,
    support: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    dilation: int | Sequence[int] = 1,
    padding: str | Sequence[str] = "zeros",
    bias: bool = True,
    frequencies: int | None = None,
) -> Node:
    """Every equivariant convolution to R on a lattice, or with `frequencies` every steerable one."""
    sizes, group = require_lattice(x, "convolve"), x.rep.group
    joining.refuse_points([x], "`convolve`")
    checks.require_target(R, x.rep)
    if frequencies is not None and frequencies < 0:
        raise Fault(Code.BAD_VALUE, f"`frequencies` must be 0 or more, not {frequencies}")
    options = {"support": support, "stride": stride, "dilation": dilation, "padding": padding}
    windows, counts = placed_windows(group, sizes, options)
    Limit.TUPLES.check(prod(map(Window.span, windows, counts)), "this lattice with its padding")
    Limit.TUPLES.check(prod(window.support for window in windows) * x.rep.size, "this window")

    if any(window.support > 1 or window.stride > 1 for window in windows):
        sites, filters = _window_sites(group, sizes, windows, frequencies)
        rep = Rep.of(group, [(copies, sites * kind) for kind, copies in x.rep.kinds.items()])
        x = Node(Windows(windows, filters), (x,), rep, place, lattice_of(counts))
    return Convolve(bias, support=None, relax=0.0, steerable=frequencies is not None).node(place, [x], R)


def _window_sites(
    group: Group, sizes: Sequence[int], windows: Sequence[Window], frequencies: int | None
) -> tuple[Summand, Array | None]:
    """The rep of a window's cells; or that of its filters, with their values."""
    supports = tuple(window.support for window in windows)
    widths = ", ".join(map(str, supports if len(set(supports)) > 1 else supports[:1]))
    if prod(supports) == 1:
        return SCALAR, None
    if frequencies is None:
        require_symmetric(group, sizes)
        return cells_as_sites(group, supports, f"Window({widths})"), None
    shapes = [(window.support, window.dilation) for window in windows]
    spheres = (
        tuple(k for k, other in enumerate(shapes) if other == shape) for shape in dict.fromkeys(shapes)
    )
    return steerable_filters(group, supports, tuple(spheres), frequencies, f"Filters({widths})")


@dataclass(frozen=True)
class Convolve(Linear):
    """The linear map of the windows."""

    steerable: bool = False


@dataclass(frozen=True, eq=False)
class Windows(SetOp):
    """Each kind of summand gains the cells of the window, or the `filters` of them, as its first sites."""

    windows: tuple[Window, ...]
    filters: Array | None

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        [x] = node.inputs
        assert x.per and b.per
        op = blocks.Windows(b.graph.set_names[x.per], b.per, self.windows, self.filters)
        pairs = zip(x.rep.kinds, node.rep.kinds.items(), strict=True)
        return {kind: b.block(op, [xs[0][old]], shape_of(copies, kind)) for old, (kind, copies) in pairs}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        """Measured from the centres, the window of the cell p reads x at stride·p + dilation·w."""
        [x], windows = node.inputs, self.windows
        sizes, counts = require_lattice(x, ""), require_lattice(node, "")
        steps = from_centre(counts) * [window.stride for window in windows]
        offsets = from_centre([window.support for window in windows]) * [w.dilation for w in windows]
        places = np.rint(steps[:, None] + offsets + (np.array(sizes) - 1) / 2).astype(int)
        inside = ((places >= 0) & (places < sizes) | [window.periodic for window in windows]).all(-1)
        cells = np.ravel_multi_index(tuple(np.moveaxis(places, -1, 0)), sizes, mode="wrap")
        read = xs[0][cells] * inside[..., None]  # (cells, window, x's size)
        if self.filters is not None:
            read = ref.xp.matmul(self.filters, read)
        parts = [block.swapaxes(1, 2) for block in ref.blocks(read, x.rep).values()]
        return ref.from_blocks(list(zip(node.rep.kinds, parts, strict=True)), node.rep, (len(steps),))
