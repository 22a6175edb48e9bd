"""`reverse`, which reads a value on the opposite edge."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.ir import blocks, sets
from emlpc.ir.typed import Elements, Node, Place
from emlpc.layers import joining
from emlpc.layers.op import SetOp, layer, spread
from emlpc.layers.reference import Reference, Vector


@layer("reverse")
def reverse(place: Place, x: Node, Edges: Elements) -> Node:
    """x on the opposite edge, with the opposite periodic image. The edges are `pairs` or `neighbours`."""
    if not isinstance(Edges.definition, sets.Pairs | sets.Neighbours):
        message = f"`reverse` needs edges that each have an opposite, and `{Edges}` need not"
        hint = "`pairs` and `neighbours` do; on other edges, compute the value again with its ends swapped"
        raise Fault(Code.SETS, message, hint)
    joining.require_per(x, Edges, f"`reverse(x, {Edges})` takes")
    return Node(Reverse(), (x,), x.rep, place, Edges, x.point) if x.per else spread(place, x, Edges)


@dataclass(frozen=True)
class Reverse(SetOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        assert b.per
        return {kind: b.block(blocks.Reverse(b.per), [x], x.shape) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        edges = ref.members(node.per)
        rows = list(zip(edges.source, edges.target, map(tuple, edges.shift), strict=True))
        opposites = [rows.index((target, source, tuple(-k for k in shift))) for source, target, shift in rows]
        return xs[0][np.array(opposites, int)]
