"""Attention among all the elements of a sample, as dense products.

A plain set's elements are gathered into a table, with a row for each sample, by the argument `MEMBERS`.
A sample's spare slots repeat one of its elements, and the repeats share that element's weight equally.
So the scores need no mask, which a large enough score would outweigh, and no target needs padding rows.
With the samples [0, 0, 0, 1, 1],

    members    [[0, 1, 2], [3, 4, 4]]
    fractions  [[1, 1, 1], [1, ½, ½]]

An empty sample has no row or, on a target that pads its batches, a row of indices past the end.

Native code needs fixed sizes. It cuts each row of the table into blocks, and walks a list of their pairs.
"""

from math import prod
from typing import Literal, NamedTuple

from emlpc.ir import sets
from emlpc.ir.blocks import Block
from emlpc.ir.signature import BLOCK_SIZE, Role
from emlpc.ir.sizes import Part, Size, known
from emlpc.lower import named
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows

# After the samples, the axes are stored in this order: each product is then a stack of plain matrices.
_ORDER = "head", "feature", "query", "key"
_BLOCK_ORDER = "head", "feature", "key", "query"  # vectors run along the queries, so no sum is of their lanes


class _Pairs(NamedTuple):
    """The pairs of `rows` that meet. Without indices, each row of a table meets only itself."""

    rows: Axis | None = None
    source: Named | None = None
    target: Named | None = None

    def gathered(self, x: Named, index: Named | None) -> Named:
        return x.gathered(self.rows, index) if self.rows and index else x

    def pooled(self, x: Named, how: Literal["sum", "max"]) -> Named:
        return x.segmented(self.target, self.rows, how) if self.rows and self.target else x


def lower_attend(block: Block, name: str, xs: list[Named], rows: Rows, in_blocks: bool = False) -> Named:
    def axis(role: str, size: Size) -> Axis:
        return Axis(role, size, (rows.layout.copy, (_BLOCK_ORDER if in_blocks else _ORDER).index(role)))

    of_keys, of_values = (rows.layout.axes(x.shape) for x in block.inputs[1:])
    head = axis("head", block.shape.sites[0])
    compared, carried = axis("feature", of_keys.copy.size), axis("feature", of_values.copy.size)
    q, k = (x.renamed([*of_keys.sites, of_keys.copy], [head, compared]) for x in xs[:2])
    v = xs[2].renamed([*of_values.sites, of_values.copy], [head, carried])

    pairs = _Pairs()
    if isinstance(rows.definitions[name], sets.Lattice):
        _, *cells = rows.axes(name)
        count = prod(known(cell.size) for cell in cells)
        query, key = axis("query", count), axis("key", count)
        q, k, v = (
            x.having(cells).regrouped(cells, [to]).sorted() for x, to in [(q, query), (k, key), (v, key)]
        )
        y = _weighted_means(_weights(q, k, compared, key, pairs), v, Named.of(1.0), carried, key, pairs)
        y = y.regrouped([query], cells)
    else:
        [elements] = rows.axes(name)
        table = Axis("table", (Part.BLOCK if in_blocks else Part.TABLE).of(name), elements.rank)
        slots: Size = BLOCK_SIZE if in_blocks else Part.SLOT.of(name)
        if in_blocks:
            pair = Axis("pair", Part.PAIR.of(name), elements.rank)
            pairs = _Pairs(
                table, *(rows.index(x, name, [pair]) for x in (Role.PAIR_SOURCE, Role.PAIR_TARGET))
            )
        query, key = axis("query", slots), axis("key", slots)
        queries = rows.index(Role.BLOCK_MEMBERS if in_blocks else Role.MEMBERS, name, [table, query])
        keys = queries.renamed([query], [key])
        q, k, v = (_tabled(x, elements, index) for x, index in [(q, queries), (k, keys), (v, keys)])
        repeats = Named.of(1.0).segmented(keys, elements, "sum").gathered(elements, keys)
        fractions = repeats.mapped("at_least", 1.0).mapped("power", -1.0)
        y = _weighted_means(_weights(q, k, compared, key, pairs), v, fractions, carried, key, pairs)
        y = named.multiply(y, fractions.renamed([key], [query])).segmented(queries, elements, "sum")
    return y.renamed([head, carried], [*of_values.sites, of_values.copy])


def _tabled(x: Named, elements: Axis, index: Named) -> Named:
    return x.having([elements]).gathered(elements, index).sorted()


def _weights(q: Named, k: Named, feature: Axis, key: Axis, pairs: _Pairs) -> Named:
    """exp(q · k), over each query's largest, so that none overflows. That cancels, so has no derivative."""
    scores = named.contract(pairs.gathered(q, pairs.target), pairs.gathered(k, pairs.source), [feature])
    scores = scores.mapped("stored")
    largest = pairs.pooled(scores.mapped("stop_gradient").reduced([key], "max"), "max")
    return named.add([scores, pairs.gathered(largest, pairs.target).scaled(-1.0)]).mapped("exp")


def _weighted_means(
    weights: Named, v: Named, fractions: Named, feature: Axis, key: Axis, pairs: _Pairs
) -> Named:
    """Σ weight · fraction · v over Σ weight · fraction, along the keys.

    v gets one more feature, of ones. One matrix product then gives both sums, and no other op, forwards or
    backwards, has to pass over the weights.
    """
    count = known(feature.size)
    wider = feature.resized(count + 1)
    with_ones = named.concat([(v, feature), (Named.of(1.0), feature.resized(1))], wider)
    values = pairs.gathered(named.multiply(with_ones, fractions), pairs.source)
    sums = pairs.pooled(named.contract(weights, values, [key]), "sum")
    totals = sums.at(wider, count)
    return named.multiply(sums.taken(wider, range(count), feature), totals.mapped("power", -1.0))
