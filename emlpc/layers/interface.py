"""A model's inputs and outputs, and `concat`. They move values, and compute nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.ports import port
from emlpc.ir import blocks, sets
from emlpc.ir.typed import Node, Place, PortType
from emlpc.layers import checks, hints, joining
from emlpc.layers.op import LayerOp, layer, spread
from emlpc.layers.reference import Reference, Vector


def model_input(place: Place, declared: PortType, default: Array | None = None) -> Node:
    """`default` stands in for the input where a dict or a data file leaves it out."""
    rep, per = declared.rep, declared.per
    checks.require_real(rep)
    if per and not isinstance(per.definition, sets.Plain | sets.Listed | sets.Lattice):
        message = f"no input can be per `{per}`, whose edges are computed, in no fixed order"
        hint = (
            f"list the edges in the data instead: `set {per} from {per.at('source')} to {per.at('target')}`"
        )
        raise Fault(Code.SETS, message, hint)
    return Node(Input(default), (), rep, place, per, declared.point, declared.labels)


@dataclass(frozen=True, eq=False)
class Input(LayerOp):
    """The input that has its place's name."""

    default: Array | None = None

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        pieces = enumerate(port(node.rep).pieces)
        reads = [b.block(blocks.Read(node.place.name, k), [], piece.shape) for k, piece in pieces]
        if node.labels:
            b.powers[reads[0]] = 1 / len(node.labels)  # of a one-hot vector
        return b.collect((term.summand, read) for term, read in zip(node.rep.terms, reads, strict=True))

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        raise AssertionError("the oracle is given the inputs")


def model_output(place: Place, x: Node, declared: PortType) -> Node:
    """`x` under its declared type. Later lines use this node."""
    R, what = declared.rep, f"`{place.name}` is declared as"
    checks.require_real(R)
    checks.require_equal(x.rep, R, what, hints.pooled_hint(x, R) or f"end with `|> linear({R})`")
    joining.require_per(x, declared.per, what)
    if declared.point and not x.point:
        hint = f"add it to a point, such as an input position, or declare the output as `{R}`"
        raise Fault(Code.POINT, f"{what} a point, but this does not move under translations", hint)
    if x.point and not declared.point:
        hint = f"declare the output as `Point({R})`, or subtract a point from it"
        raise Fault(Code.POINT, f"{what} `{R}`, but this is a point, which moves under translations", hint)
    return Output(declared.labels).node(place, [spread(place, x, declared.per)], R, point=x.point)


@layer("concat")
def concat(place: Place, *xs: Node) -> Node:
    """The direct sum of values, or lists joined end to end."""
    if not xs:
        raise Fault(Code.ARGUMENTS, "`concat` needs at least one value")
    rep = Rep.sum(xs[0].rep.group, [x.rep for x in xs])
    return Concat().node(place, xs, rep, point=all(x.point for x in xs) or None)


@dataclass(frozen=True)
class Concat(LayerOp):
    """A direct sum.

    With one input, it only gives the value an equal type, which may be laid out otherwise.
    """

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return b.collect(part for x in xs for part in x.items())

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = [ref.copies(x, source.rep) for x, source in zip(xs, node.inputs, strict=True)]
        return ref.from_copies([copy for part in parts for _, copy in part], node.rep)


@dataclass(frozen=True)
class Output(Concat):
    """An output. One of the type `OneOf` names the labels whose `logits` it holds."""

    logits: tuple[sets.Label, ...] | None = None

    title = "concat"  # as released checkpoints have it
