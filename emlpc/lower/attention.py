"""Attention among all the elements of a sample, as dense products.

A plain set's elements are gathered into a table, with a row for each sample, by the argument `MEMBERS`.
A sample's spare slots repeat one of its elements, and the repeats share that element's weight equally.
So the scores need no mask, which a large enough score would outweigh, and no target needs padding rows.
With the samples [0, 0, 0, 1, 1],

    members    [[0, 1, 2], [3, 4, 4]]
    fractions  [[1, 1, 1], [1, ½, ½]]

An empty sample has no row or, on a target that pads its batches, a row of indices past the end.
"""

from math import prod

from emlpc.ir import sets
from emlpc.ir.blocks import Block
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Part, Size, known
from emlpc.lower import named
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows

# After the samples, the axes are stored in this order: each product is then a stack of plain matrices.
_ORDER = "head", "feature", "query", "key"


def lower_attend(block: Block, name: str, xs: list[Named], rows: Rows) -> Named:
    def axis(role: str, size: Size) -> Axis:
        return Axis(role, size, (rows.layout.copy, _ORDER.index(role)))

    of_keys, of_values = (rows.layout.axes(x.shape) for x in block.inputs[1:])
    head = axis("head", block.shape.sites[0])
    compared, carried = axis("feature", of_keys.copy.size), axis("feature", of_values.copy.size)
    q, k = (x.renamed([*of_keys.sites, of_keys.copy], [head, compared]) for x in xs[:2])
    v = xs[2].renamed([*of_values.sites, of_values.copy], [head, carried])

    if isinstance(rows.definitions[name], sets.Lattice):
        _, *cells = rows.axes(name)
        count = prod(known(cell.size) for cell in cells)
        query, key = axis("query", count), axis("key", count)
        q, k, v = (
            x.having(cells).regrouped(cells, [to]).sorted() for x, to in [(q, query), (k, key), (v, key)]
        )
        y = _weighted_means(_weights(q, k, compared, key), v, Named.of(1.0), carried, key)
        y = y.regrouped([query], cells)
    else:
        [elements] = rows.axes(name)
        table, slots = Axis("table", Part.TABLE.of(name), elements.rank), Part.SLOT.of(name)
        query, key = axis("query", slots), axis("key", slots)
        queries = rows.index(Role.MEMBERS, name, [table, query])
        keys = queries.renamed([query], [key])
        q, k, v = (_tabled(x, elements, index) for x, index in [(q, queries), (k, keys), (v, keys)])
        repeats = Named.of(1.0).segmented(keys, elements, "sum").gathered(elements, keys)
        fractions = repeats.mapped("at_least", 1.0).mapped("power", -1.0)
        y = _weighted_means(_weights(q, k, compared, key), v, fractions, carried, key)
        y = named.multiply(y, fractions.renamed([key], [query])).segmented(queries, elements, "sum")
    return y.renamed([head, carried], [*of_values.sites, of_values.copy])


def _tabled(x: Named, elements: Axis, index: Named) -> Named:
    return x.having([elements]).gathered(elements, index).sorted()


def _weights(q: Named, k: Named, feature: Axis, key: Axis) -> Named:
    """exp(q · k), over each query's largest, so that none overflows. That cancels, so has no derivative."""
    scores = named.contract(q, k, [feature]).mapped("stored")
    largest = scores.mapped("stop_gradient").reduced([key], "max")
    return named.add([scores, largest.scaled(-1.0)]).mapped("exp")


def _weighted_means(weights: Named, v: Named, fractions: Named, feature: Axis, key: Axis) -> Named:
    """Σ weight · fraction · v over Σ weight · fraction, along the keys.

    v gets one more feature, of ones. One matrix product then gives both sums, and no other op, forwards or
    backwards, has to pass over the weights.
    """
    count = known(feature.size)
    wider = feature.resized(count + 1)
    with_ones = named.concat([(v, feature), (Named.of(1.0), feature.resized(1))], wider)
    sums = named.contract(weights, named.multiply(with_ones, fractions), [key])
    totals = sums.at(wider, count)
    return named.multiply(sums.taken(wider, range(count), feature), totals.mapped("power", -1.0))
