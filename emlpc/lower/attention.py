"""Attention among all the elements of a sample, as dense products.

A plain set's elements are gathered into a table, with a row for each sample. Its argument is

    S.table.members   index (S.table, S.slot)

A sample's spare slots repeat one of its elements, and the repeats share that element's weight equally.
So the scores need no mask, which a large enough score would outweigh, and no target needs padding rows.
With the samples [0, 0, 0, 1, 1],

    members  [[0, 1, 2], [3, 4, 4]]
    shares   [[1, 1, 1], [1, ½, ½]]

An empty sample has no row or, on a target that pads its batches, a row of indices past the end.
"""

from math import prod

from emlpc.ir import sets
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block
from emlpc.ir.sizes import Symbol, known
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower import named
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows


def lower_attend(block: Block, name: str, xs: list[Named], rows: Rows) -> Named:
    axes = rows.layout.axes(block.shape)
    [head] = axes.sites
    q, k, v = xs
    compared = rows.layout.axes(block.inputs[0].shape).copy

    # Each product is a stack of matrices, over the samples and the heads.
    stacked, first, second, third = axes.copy.split(*(("", 1) for _ in range(4)))
    stacked = Axis("head", head.size, stacked.rank)
    feature, channel = Axis("feature", compared.size, third.rank), Axis("channel", axes.copy.size, third.rank)
    q, k = (x.renamed([head, compared], [stacked, feature]) for x in (q, k))
    v = v.renamed([head, axes.copy], [stacked, channel])

    if isinstance(rows.definitions[name], sets.Lattice):
        _, *cells = rows.axes(name)
        count = prod(known(axis.size) for axis in cells)
        query, key = Axis("query", count, first.rank), Axis("key", count, second.rank)
        q, k, v = (x.having(cells).regrouped(cells, [to]) for x, to in [(q, query), (k, key), (v, key)])
        y = _attended(q, k, v, Named.of(1.0), key, feature).regrouped([query], cells)
    else:
        [elements] = rows.axes(name)
        table, slots = Axis("table", Symbol(f"{name}.table"), elements.rank), Symbol(f"{name}.slot")
        query, key = Axis("query", slots, first.rank), Axis("key", slots, second.rank)
        members = Tensor(t.Argument(f"{name}.table.members"), (), (table.size, slots), DType.INDEX)
        queries, keys = Named(members, (table, query)), Named(members, (table, key))
        q, k, v = (_tabled(x, elements, index) for x, index in [(q, queries), (k, keys), (v, keys)])
        repeats = Named.of(1.0).segmented(keys, elements, "sum").gathered(elements, keys)
        shares = repeats.mapped("at_least", 1.0).mapped("power", -1.0)
        y = _attended(q, k, v, shares, key, feature)
        y = named.multiply(y, shares.renamed([key], [query])).segmented(queries, elements, "sum")
    return y.renamed([stacked, channel], [head, axes.copy])


def _tabled(x: Named, elements: Axis, index: Named) -> Named:
    return x.having([elements]).gathered(elements, index).sorted()


def _attended(q: Named, k: Named, v: Named, shares: Named, key: Axis, feature: Axis) -> Named:
    """The weights are normalised after they have met v, where there are far fewer numbers to divide.

    The maximum is subtracted first, so nothing overflows. It cancels, and so needs no derivative.
    """
    scores = named.contract(q, k, [feature])
    largest = scores.mapped("stop_gradient").reduced([key], "max")
    weights = named.add([scores, largest.scaled(-1.0)]).mapped("exp")
    totals = named.multiply(weights, shares).reduced([key])
    sums = named.contract(weights, named.multiply(v, shares), [key])
    return named.multiply(sums, totals.mapped("power", -1.0))
