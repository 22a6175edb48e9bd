"""Images and volumes: `lattice`, and `downsample` and `upsample`, which change a lattice's size."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.algebra.groups.group import Group
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value
from emlpc.ir import blocks, sets
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.lattice_symmetry import require_axes, spelt
from emlpc.layers.op import SetOp, layer
from emlpc.layers.reference import Reference, Vector


@layer("lattice")
def lattice(place: Place, group: Group, *sizes: int) -> Elements:
    """The cells of an image or a volume, with a size for each coordinate of V."""
    if not sizes:
        raise Fault(Code.ARGUMENTS, "`lattice` needs a size for each axis", "write `lattice(rows, columns)`")
    if min(sizes) < 1:
        raise Fault(Code.BAD_VALUE, f"a lattice has at least one cell along each axis, not {min(sizes)}")
    require_axes(group, sizes)
    return Elements(lattice_of(sizes).definition, place.name)


def lattice_of(sizes: Sequence[int]) -> Elements:
    Limit.TUPLES.check(prod(sizes), f"`{spelt(sizes)}`")
    return Elements(sets.Lattice(tuple(sizes)), spelt(sizes))


def require_lattice(x: Node, layer: str) -> tuple[int, ...]:
    """The sizes of the lattice that x is per."""
    if x.per and isinstance(x.per.definition, sets.Lattice):
        return x.per.definition.sizes
    found = f"`{x.per}`" if x.per else "sample"
    hint = "declare the image as in `input image: Scalar per lattice(rows, columns)`"
    if any(factor.grid for factor in x.rep.group.factors):
        hint = "on a group's own grid, write `linear(R, support=3)`"
    raise Fault(Code.SETS, f"`{layer}` takes a value per lattice, but this is per {found}", hint)


def require_positive(**options: int) -> None:
    for name, value in options.items():
        if value < 1:
            raise Fault(Code.BAD_VALUE, f"`{name}` must be 1 or more, not {value}")


@layer("downsample")
def downsample(place: Place, x: Node, factor: int = 2, how: str = "mean") -> Node:
    """The mean or the maximum of each block of cells, `factor` wide."""
    sizes = require_lattice(x, "downsample")
    require_positive(factor=factor)
    if how not in ("mean", "max"):
        raise Fault(Code.BAD_VALUE, f'`how` is "mean" or "max", not "{how}"')
    if how == "max":
        joining.refuse_points([x], "`max`")
        checks.require_scalar_fibres(x.rep, "`max`", instead='write `how="mean"`, which pools any rep')
    if any(size % factor for size in sizes):
        raise _uneven_blocks(sizes, factor)
    coarse = lattice_of([size // factor for size in sizes])
    return Node(Downsample(factor, "max" if how == "max" else "mean"), (x,), x.rep, place, coarse, x.point)


def _uneven_blocks(sizes: Sequence[int], factor: int) -> Fault:
    nearest = [max(factor, (size + factor // 2) // factor * factor) for size in sizes]
    hint = f"use `{spelt(nearest)}` here"
    divisors = [k for k in range(2, min(*sizes, 2 * factor) + 1) if not any(size % k for size in sizes)]
    if divisors:
        hint += f", or a factor of {min(divisors, key=lambda k: abs(k - factor))}"
    elif all(size % 2 for size in sizes):
        hint += ", or `convolve(R, stride=2)`, which takes odd sizes"
    message = f"blocks of {factor} cells do not tile `{spelt(sizes)}`"
    return Fault(Code.SUPPORT, message, hint, "a part of a block at one end would move the centre")


@layer("upsample")
def upsample(place: Place, x: Node, factor: int = 2) -> Node:
    """Each cell repeated into a block, `factor` wide."""
    sizes = require_lattice(x, "upsample")
    require_positive(factor=factor)
    fine = lattice_of([size * factor for size in sizes])
    return Node(Upsample(factor), (x,), x.rep, place, fine, x.point)


def _resampled(b: Builder, node: Node, x: Value, how: blocks.Resampling) -> Value:
    [source] = node.inputs
    assert source.per and b.per
    op = blocks.Resample(b.graph.set_names[source.per], b.per, how)
    return {kind: b.block(op, [block], block.shape) for kind, block in x.items()}


def _blocks_of_cells(fine: Node, coarse: Node, factor: int) -> Vector:
    """For each cell of the fine lattice, the coarse cell that it lies in."""
    sizes = require_lattice(fine, "")
    places = np.indices(sizes).reshape(len(sizes), -1)
    return np.ravel_multi_index(tuple(places // factor), require_lattice(coarse, ""))


@dataclass(frozen=True)
class Downsample(SetOp):
    factor: int
    how: blocks.Resampling

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return _resampled(b, node, xs[0], self.how)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        owners = _blocks_of_cells(node.inputs[0], node, self.factor)
        members = np.argsort(owners, kind="stable").reshape(ref.members(node.per).count, -1)
        return ref.reduced(xs[0][members], (1,), "max" if self.how == "max" else "mean")


@dataclass(frozen=True)
class Upsample(SetOp):
    factor: int

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return _resampled(b, node, xs[0], "repeat")

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return xs[0][_blocks_of_cells(node, node.inputs[0], self.factor)]
