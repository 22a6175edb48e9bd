"""Attention among all the elements of a sample, along a list of their pairs.

Native code takes this form, since it keeps one tile of pairs in cache at a time. The arguments are

    S.pair.source, S.pair.target   index (S.pair): every ordered pair within a sample, sorted by target
"""

from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower import named
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows


def attend_by_pairs(block: Block, name: str, xs: list[Named], rows: Rows) -> Named:
    [elements] = rows.axes(name)
    pair = Axis("pair", Symbol(f"{name}.pair"), elements.rank)
    source, target = (
        Named(Tensor(t.Argument(f"{name}.pair.{end}"), (), (pair.size,), DType.INDEX), (pair,))
        for end in ("source", "target")
    )
    q, k, v = (x.having([elements]) for x in xs)
    features = rows.layout.axes(block.inputs[1].shape).copy
    scores = named.contract(q.gathered(elements, target), k.gathered(elements, source), [features])
    # Each query's largest score is taken off, so that none overflows. That cancels, so has no derivative.
    largest = scores.mapped("stop_gradient").segmented(target, elements, "max").gathered(elements, target)
    weights = named.add([scores, largest.scaled(-1.0)]).mapped("exp")
    sums = named.multiply(weights, v.gathered(elements, source)).segmented(target, elements, "sum")
    return named.multiply(sums, weights.segmented(target, elements, "sum").mapped("power", -1.0))
