"""Sets, and the layers that read along edges: `source`, `target` and `offsets`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite

from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Labels, Shape
from emlpc.ir.sizes import BATCH
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.interface import Input
from emlpc.layers.op import SetOp, layer, spread
from emlpc.layers.reference import Reference, Vector


def plain_set(name: str) -> Elements:
    return named_set(name, Elements(sets.Plain(name), name))


def listed_set(name: str, source: Elements, target: Elements) -> Elements:
    ends = (_plain(end, "an edge's end").name for end in (source, target))
    return named_set(name, Elements(sets.Listed(name, *ends), name))


def named_set(name: str, elements: Elements) -> Elements:
    """The same set, as a `set` statement calls it."""
    if name == BATCH.name:
        raise Fault(Code.SETS, f"`{name}` stands for the samples, so no set can have that name", "rename it")
    return replace(elements, name=name)


def _plain(elements: Elements | None, what: str) -> sets.Plain:
    if elements is None or not isinstance(elements.definition, sets.Plain):
        found = f"`{elements}` is not one" if elements else "this is per sample"
        hint = "declare one as `set Atom`, and its inputs as in `input position: V per Atom`"
        raise Fault(Code.SETS, f"{what} must be a plain set, and {found}", hint)
    return elements.definition


@layer("pairs")
def pairs(place: Place, S: Elements, loops: bool = False) -> Elements:
    """Every ordered pair of a sample's elements; with `loops`, also each element with itself."""
    return Elements(sets.Pairs(_plain(S, "the argument of `pairs`").name, loops), place.name)


@layer("neighbours")
def neighbours(place: Place, position: Node, cutoff: float, cell: Node | None = None) -> Elements:
    """The ordered pairs closer than `cutoff`. Each copy of `cell` is a lattice vector, or 0."""
    elements = _require_position(position, "neighbours")
    if not (isfinite(cutoff) and cutoff > 0):
        raise Fault(Code.BAD_VALUE, f"a cutoff must be a positive length, not {cutoff}")
    if cell:
        _require_cell(cell, position)
    definition = sets.Neighbours(
        elements, position.place.name, float(cutoff), cell.place.name if cell else None
    )
    return _with_offsets(Elements(definition, place.name), place, [position, cell] if cell else [position])


@layer("nearest")
def nearest(place: Place, position: Node, k: int) -> Elements:
    """Each target's k nearest others, and any that tie with the k-th."""
    elements = _require_position(position, "nearest")
    if k < 1:
        raise Fault(Code.BAD_VALUE, f"`nearest` needs at least one neighbour, not {k}")
    definition = sets.Nearest(elements, position.place.name, k)
    return _with_offsets(Elements(definition, place.name), place, [position])


def _require_input(x: Node, role: str) -> None:
    if not isinstance(x.op, Input) or x.labels:
        message = f"the {role} must be one of the model's inputs, as neighbours are found before it runs"
        hint = "pass the input itself; to pair computed positions, use `pairs` and subtract its two ends"
        raise Fault(Code.SETS, message, hint)


def _require_position(position: Node, layer: str) -> str:
    """The name of its set."""
    _require_input(position, "position")
    checks.require_orthogonal(position.rep, layer)
    return _plain(position.per, "the set of the position").name


def _require_cell(cell: Node, position: Node) -> None:
    _require_input(cell, "cell")
    joining.require_per(cell, None, "a cell is")
    size = position.rep.size
    if cell.point:
        raise Fault(
            Code.POINT, "lattice vectors do not move under translations", "declare it without `Point`"
        )
    if (
        position.rep.copies != 1
        or not 0 < cell.rep.copies <= size
        or cell.rep != cell.rep.copies * position.rep
    ):
        message = (
            f"a cell for `{position.rep}` has up to {size} lattice vectors of that rep, not `{cell.rep}`"
        )
        raise Fault(Code.REP_MISMATCH, message, f"declare it as `{size}*{position.rep}`")


def _with_offsets(edges: Elements, place: Place, geometry: Sequence[Node]) -> Elements:
    edges.offsets.append(Node(Offsets(), tuple(geometry), geometry[0].rep, place, per=edges))
    return edges


@layer("offsets")
def offsets(place: Place, Edges: Elements) -> Node:
    """The source's position minus the target's, to the right periodic image. Each call is the same value."""
    if not Edges.offsets:
        message = f"only `neighbours` and `nearest` have offsets, and `{Edges}` is neither"
        hint = f"write `source(position, {Edges}) - target(position, {Edges})`"
        raise Fault(Code.SETS, message, hint if isinstance(Edges.definition, sets.Edges) else "")
    return Edges.offsets[0]


@dataclass(frozen=True)
class Offsets(SetOp):
    """position[source] − position[target] + shift · cell, where the shift counts whole lattice vectors."""

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        assert node.per
        result = {}
        for kind, position in xs[0].items():
            ends = [b.gather(position, node.per, "source"), b.gather(position, node.per, "target")]
            terms = [(1.0, ends[0]), (-1.0, ends[1])]
            if len(xs) > 1:
                cell = b.spread(xs[1][kind], node.per)
                shifts = b.block(blocks.Shifts(b.graph.set_names[node.per]), [], Shape(cell.shape.copies))
                labels = labels_of(cell.shape)
                operands = [(shifts, Labels(labels.copies)), (cell, labels)]
                terms.append((1.0, b.couple(operands, replace(labels, copies=()), {})))
            result[kind] = b.combine(*terms)
            b.powers[result[kind]] = 1.0
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        edges = ref.members(node.per)
        apart = xs[0][edges.source] - xs[0][edges.target]
        if len(xs) == 1:
            return apart
        vectors = [vector.reshape(-1) for _, vector in ref.copies(xs[1], node.inputs[1].rep)]
        return apart + edges.shift @ ref.xp.stack([ref.from_copies([v], node.rep) for v in vectors])


@layer("source")
def source(place: Place, x: Node, Edges: Elements) -> Node:
    """x at each edge's source."""
    return _at_end(place, x, Edges, "source")


@layer("target")
def target(place: Place, x: Node, Edges: Elements) -> Node:
    """x at each edge's target."""
    return _at_end(place, x, Edges, "target")


def _at_end(place: Place, x: Node, edges: Elements, end: sets.End) -> Node:
    if not isinstance(edges.definition, sets.Edges):
        hint = f"make edges with `pairs({edges})` or `neighbours`, or list them: `set Link from A to B`"
        raise Fault(Code.SETS, f"`{end}` reads along edges, and `{edges}` is not a set of edges", hint)
    joining.require_per(x, edges.at(end), f"`{end}(x, {edges})` takes")
    if x.per is None:
        return spread(place, x, edges)
    return Node(AtEnd(end), (x,), x.rep, place, edges, x.point, x.labels)


@dataclass(frozen=True)
class AtEnd(SetOp):
    end: sets.End

    keeps_units = True

    @property
    def title(self) -> str:
        return self.end

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        assert node.per
        return {kind: b.gather(x, node.per, self.end) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return xs[0][getattr(ref.members(node.per), self.end)]
