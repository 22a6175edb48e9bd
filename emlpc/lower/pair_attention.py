"""Attention among all the elements of a sample, along a list of the pairs of their blocks.

Native code takes this form, since it keeps one tile of pairs in cache at a time. It has no tables, so it
takes a divergence in a like form.
"""

from emlpc.ir.blocks import Attend, Block, Grad
from emlpc.lower.attention import lower_attend
from emlpc.lower.divergence import lower_diagonal
from emlpc.lower.named import Named
from emlpc.lower.visitor import BlockRule, Visitor


def attention_by_pairs(visitor: Visitor) -> BlockRule:
    """The rule for attention over a plain set, and for divergences. A lattice's cells are a table already."""

    def rule(block: Block) -> Named | None:
        if block.op == Grad(diagonal=True):
            v, x = (visitor.values[source] for source in block.inputs)
            return lower_diagonal(block, v, x, visitor.rows, by_replicas=True)
        if not (isinstance(block.op, Attend) and visitor.rows.route(block.op.per, "sample")):
            return None
        xs = [visitor.values[x] for x in block.inputs]
        return lower_attend(block, block.op.per, xs, visitor.rows, in_blocks=True)

    return rule
