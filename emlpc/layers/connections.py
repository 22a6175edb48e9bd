"""Gauge fields: an input of the type `Connection(A)`, and `shift` and `holonomy`, which step along a lattice.

U(x, μ) carries a value from the cell x + μ to x. Only `holonomy` and `transport.py` read it.
`locality.py` proves the local symmetry, and adds the transport to each `shift` that needs one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from emlpc.algebra import real
from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import identity, to_dense
from emlpc.algebra.reps.lattices import axis_legs
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.matrices import PART, TIMES, conjugated, contract, mapped_fibre
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.links import LinkGroup
from emlpc.ir.typed import Connection, Node, Place, PortType
from emlpc.layers.fixed import fixed
from emlpc.layers.indices import Indexed
from emlpc.layers.interface import Input
from emlpc.layers.lattices import require_lattice
from emlpc.layers.op import SetOp, layer
from emlpc.layers.reference import Reference, Vector

_MOST_ROWS = 32  # of a link; the check of the data solves for the forms on it


def connection_input(place: Place, declared: PortType) -> Connection:
    A, per = declared.rep, declared.per
    if not (per and isinstance(per.definition, sets.Lattice | sets.Listed)):
        message = (
            f"a connection is per a lattice or per listed edges, not per {f'`{per}`' if per else 'sample'}"
        )
        hint = "write `per lattice(8, 8)`; or declare `set Link from Node to Node`, and write `per Link`"
        raise Fault(Code.CONNECTION, message, hint)
    if A.size > _MOST_ROWS:
        message = f"a connection's matrices have at most {_MOST_ROWS} rows, but `{A}` has size {A.size}"
        raise Fault(Code.CONNECTION, message, "give them on a smaller rep; its tensors are carried too")
    if A.multiplied.is_trivial or any(leg.is_trivial for _, summand in A.terms for leg in summand.legs):
        message = f"{A.group} does not act on {'' if A.multiplied.is_trivial else 'a factor of '}`{A}`"
        last = Leg.base(A.group, len(A.group.factors) - 1)
        hint = f"name the rep of the gauge group alone, as in `Connection({last})`"
        raise Fault(Code.CONNECTION, message, hint)
    op = Links(rep=A)
    axes = len(per.definition.sizes) if isinstance(per.definition, sets.Lattice) else 1
    one = Rep.of(A.group, [(1, op.entries.summand)]) * (op.entries.copies * Rep.scalar(A.group))
    return Connection(Node(op, (), axes * one, place, per), A)


@dataclass(frozen=True, eq=False)
class Links(Input):
    """The input of a connection on `rep`. Its node has the rep by which one element moves all the links.

    A link is a block of one copy, whose fibre is (row, column) or (row, column, `PART`).
    """

    rep: Rep = field(kw_only=True)

    title = "input"

    @cached_property
    def leg(self) -> Leg:
        return self.rep.multiplied.balanced

    @cached_property
    def entries(self) -> Indexed:
        """The matrix as a summand."""
        leg = self.rep.multiplied
        named = [("row", leg), ("column", leg.dual)] if leg.size > 1 else []
        return Indexed.result(named, (), leg.is_complex)

    @property
    def loop(self) -> Rep:
        """The rep of a product along a closed path."""
        return real(self.rep * self.rep.dual)

    @cached_property
    def group(self) -> LinkGroup:
        leg, group = self.rep.multiplied, self.rep.group
        images = {k: to_dense(image) for k, image in enumerate(leg.images) if image is not None}
        entries = (
            x.astype(complex if leg.is_complex else float).ravel().view(float) for x in images.values()
        )
        return LinkGroup(
            " * ".join(group.factors[k].name for k in sorted(leg.support)),
            leg.size,
            leg.is_complex,
            tuple(len(leg.images) - 1 - k for k in images),
            tuple(group.generators[k].lie for k in images),
            tuple(tuple(x.tolist()) for x in entries),
            () if leg.units is None else tuple(leg.units.tolist()),
            leg.rank * group.tolerance,
        )

    @property
    def sizes(self) -> dict[str, int]:
        return dict.fromkeys(("row", "column", "summed"), self.leg.size) | {PART: 2}

    def labels(self, *names: str) -> Labels:
        return Labels(fibre=(*names, *[PART] * self.leg.is_complex))

    def block(self, b: Builder, links: Value, axis: int, back: bool = False, conj: bool = False) -> Block:
        """The link along an axis or, with `back`, its inverse; with `conj`, the conjugate of that."""
        [every], entries = links.values(), self.entries
        own = entries.read(b, b.take(every, range(axis * entries.copies, (axis + 1) * entries.copies)))
        by_dagger, names = back and self.leg.is_orthogonal, entries.names
        x = b.couple([(own, entries.labels())], self.labels(*names[:: -1 if by_dagger else 1]), self.sizes)
        if back and not by_dagger:
            x = b.block(blocks.MatrixFunction("inv", self.leg.size), [x], x.shape, power=1.0)
        return conjugated(b, x) if conj != by_dagger and self.leg.is_complex else x

    def dense(self, ref: Reference, node: Node, links: Vector, axis: int, back: bool = False) -> Vector:
        """The same from rows of the input, for a meaning. It is a real matrix on (index, part) if complex."""
        size, width, entries = self.leg.size, 1 + self.leg.is_complex, self.entries
        own = links.reshape(*links.shape[:-1], node.rep.size // self.group.columns, -1)[..., axis, :]
        own = (own if entries.ratios is None else own * entries.ratios).reshape(
            *own.shape[:-1], size, size, -1
        )
        x = ref.xp.einsum("...ijq,pqr->...ipjr", own, TIMES[:width, :width, :width])
        x = x.reshape(*own.shape[:-3], size * width, size * width)
        return x if not back else x.swapaxes(-1, -2) if self.leg.is_orthogonal else ref.xp.linalg.inv(x)


def links_of(node: Node) -> Links:
    assert isinstance(node.op, Links)
    return node.op


def is_kept(group: Group, axes: int, axis: int) -> bool:
    """Whether the group keeps the direction of one of a lattice's axes."""
    for leg in axis_legs(group, axes) or ():
        if 0 <= axis < leg.size:
            unit, near = np.eye(leg.size)[axis], 10 * group.tolerance
            moved = (leg.image(k) @ unit - unit * (not g.lie) for k, g in enumerate(group.generators))
            return all(np.abs(change).max() <= near for change in moved)
        axis -= leg.size
    return False


def _require_step(group: Group, sizes: Sequence[int], step: int) -> None:
    if not 0 < abs(step) <= len(sizes):
        message = f"a step is an axis, from 1 to {len(sizes)}, or its negative, and not {step}"
        raise Fault(Code.STEP, message, "to go further, take several steps")
    if not is_kept(group, len(sizes), abs(step) - 1):
        others = [factor.name for factor in group.factors[len(axis_legs(group, len(sizes)) or ()) :]]
        hint = f"write the model `over {' * '.join([f'Trivial({len(sizes)})', *others])}`"
        hint += "; `convolve` reads all of a cell's neighbours alike"
        raise Fault(Code.STEP, f"{group} does not keep the direction of the axis {abs(step)}", hint)


def _rolled(b: Builder, x: Block, step: int) -> Block:
    assert b.per
    rolled = b.block(blocks.Roll(b.per, abs(step) - 1, backward=step < 0), [x], x.shape)
    b.powers[rolled] = b.powers[x]
    return rolled


def _next_cells(sizes: Sequence[int], step: int) -> Vector:
    places = np.indices(sizes).reshape(len(sizes), -1)
    places[abs(step) - 1] += np.sign(step)
    return np.ravel_multi_index(tuple(places), tuple(sizes), mode="wrap")


@layer("shift")
def shift(place: Place, x: Node, step: int) -> Node:
    """x from the next cell along an axis, periodically; a connection carries it to its new frame."""
    _require_step(x.rep.group, require_lattice(x, "shift"), step)
    return Node(Shift(step), (x,), x.rep, place, x.per, x.point, x.labels)


@dataclass(frozen=True)
class Shift(SetOp):
    step: int

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: _rolled(b, x, self.step) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return xs[0][_next_cells(require_lattice(node, ""), self.step)]


@layer("holonomy")
def holonomy(place: Place, links: Connection, path: Sequence[int]) -> Node:
    """The product of the links along a closed path from each cell, such as [1, 2, -1, -2]."""
    node, A = links.node, links.rep
    if not (node.per and isinstance(node.per.definition, sets.Lattice)):
        hint = f"along edges, `source(x, {node.per})` carries a value to the target's frame"
        raise Fault(Code.CONNECTION, f"`holonomy` follows a lattice's axes, and `{node.per}` has none", hint)
    sizes = node.per.definition.sizes
    for step in dict.fromkeys(path):
        _require_step(A.group, sizes, step)
    back: list[int] = []
    for axis, size in enumerate(sizes, 1):
        away = path.count(axis) - path.count(-axis)
        back += [-axis if away > 0 else axis] * (abs(away) if away % size else 0)
    if back:
        label = "the product would have its two ends in different frames"
        hint = f"close it, as in `{[*path, *back]}`" if len(path) <= 24 else "add the steps that lead back"
        raise Fault(Code.STEP, "this path does not come back to its cell", hint, label)
    entries = links_of(node).entries
    rep, written = Rep.of(A.group, [(entries.copies, entries.summand)]), links_of(node).loop
    loop = Holonomy(tuple(path)).node(place, [node], rep)
    is_split = written != rep and written.size == rep.size and entries.copies == 1  # A is a sum
    return fixed(place, loop, identity(written.size), written) if is_split else loop


@dataclass(frozen=True)
class Holonomy(SetOp):
    """The product is built from the path's far end, so that each step takes one product and one shift."""

    path: tuple[int, ...]

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        links, rest = links_of(node.inputs[0]), None
        matrix, entries = links.labels("row", "column"), links.entries
        for step in reversed(self.path):
            x = links.block(b, xs[0], abs(step) - 1, back=step < 0)
            if rest:
                right = _rolled(b, rest, step) if step > 0 else rest, links.labels("summed", "column")
                x = contract(b, (x, links.labels("row", "summed")), right, matrix, links.sizes)
            rest = x if step > 0 else _rolled(b, x, step)
        if not rest:
            unit = np.kron(np.eye(links.leg.size), np.eye(1, 1 + links.leg.is_complex))
            rest = mapped_fibre(b, b.one, unit.reshape(1, -1, 1))
        y = entries.written(
            b, b.couple([(rest, links.labels(*entries.names))], entries.labels(), links.sizes)
        )
        b.powers[y] = links.leg.size / node.rep.size  # of a unitary matrix
        return {entries.summand.kind: y}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        links, sizes = links_of(node.inputs[0]), require_lattice(node, "")
        size, width, cells = links.leg.size, 1 + links.leg.is_complex, np.arange(len(xs[0]))
        total = np.tile(np.eye(size * width), (len(cells), 1, 1))
        for step in self.path:
            ahead = _next_cells(sizes, step)[cells]
            own = xs[0][cells if step > 0 else ahead]
            total, cells = total @ links.dense(ref, node.inputs[0], own, abs(step) - 1, step < 0), ahead
        arrays = total.reshape(-1, size, width, size, width)[..., 0].swapaxes(2, 3)
        copies = ([*links.entries.from_array(x if size > 1 else x[0, 0])] for x in arrays)
        return ref.xp.stack([ref.from_copies(own, node.rep) for own in copies])
