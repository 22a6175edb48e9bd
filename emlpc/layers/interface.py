"""A model's inputs and outputs, and `concat`. They move values, and compute nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.ports import port
from emlpc.ir import blocks
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks, hints
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


def model_input(place: Place, R: Rep) -> Node:
    checks.require_real(R)
    return Input().node(place, [], R)


@dataclass(frozen=True)
class Input(LayerOp):
    """The input that has its place's name."""

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        pieces = enumerate(port(node.rep).pieces)
        reads = [b.block(blocks.Read(node.place.name, k), [], piece.shape) for k, piece in pieces]
        return b.collect((term.summand, read) for term, read in zip(node.rep.terms, reads, strict=True))

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        raise AssertionError("the oracle is given the inputs")


def model_output(place: Place, x: Node, R: Rep) -> Node:
    """`x` under its declared rep. Later lines use this node."""
    checks.require_real(R)
    hint = hints.pooled_hint(x, R) or f"end with `|> linear({R})`"
    checks.require_equal(x.rep, R, f"`{place.name}` is declared as", hint)
    return Concat().node(place, [x], R)


@layer("concat")
def concat(place: Place, *xs: Node) -> Node:
    """The direct sum of values, or lists joined end to end."""
    if not xs:
        raise Fault(Code.ARGUMENTS, "`concat` needs at least one value")
    return Concat().node(place, xs, Rep.sum(xs[0].rep.group, [x.rep for x in xs]))


@dataclass(frozen=True)
class Concat(LayerOp):
    """With one input, it only gives the value an equal type, which may be laid out otherwise."""

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return b.collect(part for x in xs for part in x.items())

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        parts = [ref.copies(x, source.rep) for x, source in zip(xs, node.inputs, strict=True)]
        return ref.from_copies([copy for part in parts for _, copy in part], node.rep)
