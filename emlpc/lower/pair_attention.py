"""Attention among all the elements of a sample, along a list of their pairs.

Native code takes this form, since it keeps one tile of pairs in cache at a time. It has no tables, so it
takes a divergence in a like form.
"""

from emlpc.ir.blocks import Attend, Block, Grad
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Part
from emlpc.lower import named
from emlpc.lower.divergence import lower_diagonal
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows
from emlpc.lower.visitor import BlockRule, Visitor


def attention_by_pairs(visitor: Visitor) -> BlockRule:
    """The rule for attention over a plain set, and for divergences. A lattice's cells are a table already."""

    def rule(block: Block) -> Named | None:
        if block.op == Grad(diagonal=True):
            v, x = (visitor.values[source] for source in block.inputs)
            return lower_diagonal(block, v, x, visitor.rows, by_replicas=True)
        if not (isinstance(block.op, Attend) and visitor.rows.route(block.op.per, "sample")):
            return None
        return _attend(block, block.op.per, [visitor.values[x] for x in block.inputs], visitor.rows)

    return rule


def _attend(block: Block, name: str, xs: list[Named], rows: Rows) -> Named:
    [elements] = rows.axes(name)
    pair = Axis("pair", Part.PAIR.of(name), elements.rank)
    source, target = (rows.index(role, name, [pair]) for role in (Role.PAIR_SOURCE, Role.PAIR_TARGET))
    q, k, v = (x.having([elements]) for x in xs)
    features = rows.layout.axes(block.inputs[1].shape).copy
    scores = named.contract(q.gathered(elements, target), k.gathered(elements, source), [features])
    scores = scores.mapped("stored")
    # Each query's largest score is taken off, so that none overflows. That cancels, so has no derivative.
    largest = scores.mapped("stop_gradient").segmented(target, elements, "max").gathered(elements, target)
    weights = named.add([scores, largest.scaled(-1.0)]).mapped("exp")
    sums = named.multiply(weights, v.gathered(elements, source)).segmented(target, elements, "sum")
    return named.multiply(sums, weights.segmented(target, elements, "sum").mapped("power", -1.0))
