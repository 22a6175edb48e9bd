"""`sum`, `mean`, `max`, `count` and `softmax`, over a set or over a group's own sites."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.groups.group import Group
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.ir import sets
from emlpc.ir.blocks import Block
from emlpc.ir.sizes import Reduction
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import checks, joining
from emlpc.layers.op import LayerOp, SetOp, layer
from emlpc.layers.over import Over, OverCopies, OverSet, OverSites, resolved
from emlpc.layers.reference import Reference, Vector

_LENGTHS = "take scalars first, with `norm` or `inner`; `sum` and `mean` pool any rep"


@layer("sum")
def total(place: Place, x: Node, Sites: Rep | Elements) -> Node:
    """Adds over a set's elements, into each parent; or over a factor of sites, which leaves the rep."""
    return pool(place, x, Sites, "sum")


@layer("mean")
def mean(place: Place, x: Node, Sites: Rep | Elements) -> Node:
    """Averages over a set's elements, into each parent; or over a factor of sites, which leaves the rep."""
    return pool(place, x, Sites, "mean")


@layer("max")
def maximum(place: Place, x: Node, Sites: Rep | Elements) -> Node:
    """The greatest of each scalar, over a set's elements or a factor of sites."""
    checks.require_scalar_fibres(x.rep, "`max`", instead=_LENGTHS)
    return pool(place, x, Sites, "max")


@layer("count")
def count(place: Place, group: Group, S: Elements) -> Node:
    """The number of elements of each parent."""
    return pool(place, One().node(place, [], Rep.scalar(group)), S, "sum")


def pool(place: Place, x: Node, over: Rep | Elements, how: Reduction) -> Node:
    x, resolution = resolved(place, x, over, how)
    if how != "mean":
        joining.refuse_points([x], f"`{how}`")
    if isinstance(resolution, OverSites):
        rep = Rep.of(x.rep.group, [(copies, resolution.remainder(s)) for copies, s in x.rep.terms])
        return PoolSites(resolution, how).node(place, [x], rep, point=x.point)
    if x.point and isinstance(resolution.elements.definition, sets.Edges):
        message = "a mean of points over edges is no point: an element without edges would get 0"
        raise Fault(Code.POINT, message, joining.POINT_HINT)
    return Node(PoolSet(resolution, how), (x,), x.rep, place, resolution.elements.parent, x.point)


@dataclass(frozen=True)
class One(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return dict.fromkeys(node.rep.kinds, b.one)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return ref.xp.ones(1)


@dataclass(frozen=True)
class PoolSet(SetOp):
    """A parent without elements gets 0."""

    over: OverSet
    how: Reduction

    keeps_units = True

    @property
    def title(self) -> str:
        return self.how

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: b.pool(x, self.over.elements, self.how) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        pooled = self.over.pooled(ref, xs[0], self.how)
        return pooled if node.per else pooled[0]


@dataclass(frozen=True)
class PoolSites(LayerOp):
    over: OverSites
    how: Reduction

    keeps_units = True

    @property
    def title(self) -> str:
        return self.how

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        pooled = {kind: b.reduce(x, self.over.axes(kind), self.how) for kind, x in xs[0].items()}
        cursor = Cursor(b, pooled)  # several kinds may leave the same remainder
        terms = node.inputs[0].rep.terms
        return b.collect((self.over.remainder(s.kind), cursor.next(copies, s)) for copies, s in terms)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        copies = ref.copies(xs[0], node.inputs[0].rep)
        return ref.from_copies([ref.reduced(x, self.over.axes(k), self.how) for k, x in copies], node.rep)


@layer("softmax")
def softmax(place: Place, x: Node, S: Rep | Elements | None = None) -> Node:
    """The softmax of each copy, among the elements of one parent or along sites.

    Without S, over the copies.
    """
    checks.require_scalar_fibres(x.rep, "`softmax`", instead=_LENGTHS)
    over: Over = OverCopies()
    if S is not None:
        x, over = resolved(place, x, S, "softmax")
    return Softmax(over).node(place, [x], x.rep)


@dataclass(frozen=True)
class Softmax(LayerOp):
    over: Over

    @property
    def reads_whole_sets(self) -> bool:
        return isinstance(self.over, OverSet)

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: softmax_of(b, self.over, kind, x) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = []
        for kind, x in ref.blocks(xs[0], node.rep).items():
            weights = ref.xp.exp(x - self.over.reference(ref, kind, x, "max"))
            parts.append((kind, weights / self.over.reference(ref, kind, weights, "sum")))
        return ref.from_blocks(parts, node.rep, xs[0].shape[:-1])


def softmax_of(b: Builder, over: Over, kind: Summand, x: Block) -> Block:
    """The maximum is subtracted first, so nothing overflows. It cancels, and so needs no derivative."""
    largest = over.statistic(b, kind, b.pointwise(x, "stop_gradient"), "max")
    weights = b.pointwise(b.combine((1.0, x), (-1.0, largest)), "exp")
    totals = over.statistic(b, kind, weights, "sum")
    return b.times(weights, b.pointwise(totals, "power", -1.0))
