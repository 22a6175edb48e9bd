"""The walk for a GPU that has cuEquivariance's kernels. Each region that pays for a launch becomes one op.

The leaves that come from one layer lie side by side in one operand, as a value of the source does. A leaf
that was gathered, from an edge's end or by a label, is read through its index instead.
"""

from collections import defaultdict
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from emlpc.algebra.scaling import without_cancelled
from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block
from emlpc.ir.graphs import in_order
from emlpc.ir.polynomials import Paths, polynomial
from emlpc.ir.program import Program
from emlpc.ir.sizes import Size, Symbol, known, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.named import Axis, Named
from emlpc.lower.packing.layers import expected_rows, packed_layers
from emlpc.lower.packing.regions import Region, copies_after, regions
from emlpc.lower.visitor import Visitor

_MOST_MIXING = 100


class _Source(NamedTuple):
    """What the leaves in one operand share. `rows` is 1 for those that are alike on every row."""

    layer: int
    route: Tensor | None
    rows: Size
    channels: int


def fused_layers(visitor: Visitor) -> Program:
    """Walk as `packed_layers` does, which gets the blocks that are in no region."""
    found = regions(visitor.graph, visitor.layout)
    inner = {block for region in found.values() for block in region.inner}
    visitor.values.deferred |= dict.fromkeys(inner, lambda block: visitor.general(block).sorted())

    def others(layer: list[Block]) -> list[Block]:
        if region := found.get(layer[0].layer):
            needed = set(in_order(region.leaves.values()))
            visitor.visit(block for block in layer if block in needed and block not in visitor.values)
            if not _fuse(region, visitor):
                return layer
            visitor.ways[layer[0].layer].add("fused")
        return [block for block in layer if block not in inner]

    return packed_layers(visitor, others)


def _fuse(region: Region, visitor: Visitor) -> bool:
    """Give the roots their values, unless the region has no one set of rows, or is too small to pay."""
    values, costs, leaves, products = visitor.values, visitor.costs, region.leaves, region.products
    walked = {size for leaf in leaves.values() for size in symbols(values[leaf].tensor.shape)}
    if len(walked) != 1:
        return False
    [rows] = walked
    work = len(products) * region.channels * expected_rows(rows, visitor.graph, costs)
    if costs.element * work < costs.operation:
        return False

    arrays = {k: _in_segments(leaf, region.channels, visitor) for k, leaf in leaves.items()}
    axis, into, pool = Axis(rows.name, rows, visitor.layout.batch.rank), None, next(iter(region.sums)).op
    if isinstance(pool, blocks.Pool) and (route := visitor.rows.route(pool.per, "target")):
        axis, into = route[0], route[1].tensor
        # The library's `naive` counts the rows of the arrays that have no index, so each path needs one.
        if not all(any(_is_direct(*arrays[k]) for k, _ in factors) for factors in products):
            arrays = {
                k: (build.gather(x, 0, index) if index else x, None) for k, (x, index) in arrays.items()
            }
        if not all(any(_is_direct(*arrays[k]) for k, _ in factors) for factors in products):
            return False

    groups: dict[_Source, list[int]] = defaultdict(list)
    for k, (x, index) in arrays.items():
        groups[_Source(leaves[k].layer, index, x.shape[0], known(x.shape[2]))].append(k)
    order = list(chain(*groups.values()))
    starts = dict(
        zip(order, accumulate((known(arrays[k][0].shape[1]) for k in order), initial=0), strict=False)
    )
    segments = list(chain(*region.sums.values()))
    paths: Paths = {
        (segment, *sorted(starts[k] + own for k, own in factors)): c
        for segment, one in enumerate(segments)
        for factors, c in one.items()
    }

    routes = [*(source.route for source in groups), into]
    indices = [k for k in dict.fromkeys(routes) if k]
    operands = [build.concat([arrays[leaf][0] for leaf in group], 1) for group in groups.values()]
    for k, x in enumerate(operands):
        if not symbols(x.shape):
            paths, operands[k] = _sparser(paths, x, sum(known(other.shape[1]) for other in operands[:k]))
    places = [indices.index(k) if k else None for k in routes]
    y = polynomial(paths, [*indices, *operands], places, (axis.size, len(segments), region.channels))
    start = 0
    for root, sums in region.sums.items():
        values[root] = _from_segments(root, build.part(y, 1, start, start + len(sums)), axis, visitor)
        start += len(sums)
    return True


def _sparser(paths: Paths, weights: Tensor, start: int) -> tuple[Paths, Tensor]:
    """Recombine an operand of weights, whose variables begin at `start`, so that fewer paths are left.

    `polynomial` has orthogonal bases, which are denser than they need be. With a weight for each row of a
    matrix, Σ wᵢ·rowᵢ is unchanged if rowᵢ loses r·rowⱼ and wⱼ gains r·wᵢ.
    """
    count, entries = known(weights.shape[1]), []
    columns: dict[tuple[int, ...], int] = {}
    kept: dict[tuple[int, ...], float] = {}
    for (segment, *factors), c in paths.items():
        own = [k for k in factors if start <= k < start + count]
        if len(own) > 1:
            return paths, weights
        if own:
            rest = segment, *(k for k in factors if k not in own)
            entries.append((own[0] - start, columns.setdefault(rest, len(columns)), c))
        else:
            kept[segment, *factors] = c
    rows, mixing = np.zeros((count, len(columns))), np.eye(count)
    for i, column, c in entries:
        rows[i, column] = c
    pairs, before = np.argwhere((rows != 0) @ (rows != 0).T & (mixing == 0)), rows.size + 1
    while before > (before := int(np.count_nonzero(rows))):
        for i, j in pairs:
            both = rows[i] * rows[j] != 0
            ratios = rows[i, both] / rows[j, both]
            _, firsts, counts = np.unique(ratios.round(9), return_index=True, return_counts=True)
            if counts.max(initial=0) > np.count_nonzero(rows[j]) - len(ratios):  # more cancel than appear
                ratio = ratios[firsts[counts.argmax()]]
                fewer = without_cancelled(rows[i] - ratio * rows[j], np.abs(rows[i]), 1e-12)
                rows[i], mixing[:, j] = fewer, mixing[:, j] + ratio * mixing[:, i]
    # A pivot that is only rounding gives large multiples, whose cancellation would cost all digits.
    if before == len(entries) or np.abs(mixing).max() > _MOST_MIXING:
        return paths, weights
    for (segment, *others), column in columns.items():
        kept |= {(segment, *sorted([*others, start + i])): c for i, c in enumerate(rows[:, column]) if c}
    return kept, build.einsum("lic,ij->ljc", weights, build.constant(mixing))


def _is_direct(x: Tensor, index: Tensor | None) -> bool:
    return index is None and isinstance(x.shape[0], Symbol)


def _in_segments(leaf: Block, channels: int, visitor: Visitor) -> tuple[Tensor, Tensor | None]:
    """Return the leaf as (rows, segments, channels), and any index by which to read those rows."""
    x, axes = visitor.values[leaf], visitor.layout.axes(leaf.shape)
    rows, index = [axis for axis in x.axes if isinstance(axis.size, Symbol)], None
    source = x.tensor.inputs[0] if x.tensor.op == t.Reshape() else x.tensor
    if source.op == t.Gather(0) and rows and source.inputs[1].shape == (rows[0].size,) == x.tensor.shape[:1]:
        table, index = source.inputs
        rows = [rows[0].resized(table.shape[0])]
        x = Named.of(table, [*rows, *x.axes[1:]])
    channels = min(channels, leaf.shape.copies)
    shape = rows[0].size if rows else 1, leaf.shape.size // channels, channels
    return build.reshape(x.full([*rows, axes.fibre, axes.copy]), shape), index


def _from_segments(root: Block, y: Tensor, rows: Axis, visitor: Visitor) -> Named:
    axes, channels, after = visitor.layout.axes(root.shape), known(y.shape[2]), copies_after(root)
    sizes = ("before", root.shape.copies // channels // after), ("channel", channels), ("after", after)
    before, channel, later = parts = axes.copy.split(*sizes)
    value = Named.of(y, [rows, axes.fibre, before, later, channel]).regrouped(parts, [axes.copy]).sorted()
    if isinstance(root.op, blocks.Pool) and root.op.how == "mean":
        return visitor.rows.averaged(value, root.op.per)
    return value
