"""Finding the blocks that one `Polynomial` can compute, and multiplying them out.

A region ends in a layer's products, or in its sums over edges. It reaches back through the products, sums and
selections that nothing else reads, as long as they treat all channels alike. In a layer of MACE,

    sum(couple(source(h, Bond), angles, R)*strengths, Bond)

is one region, whose leaves are `source(h, Bond)`, `angles` and `strengths`. Blocks with 128, 64 and 32 copies
have 32 channels, and 4, 2 and 1 segments for each component.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from math import gcd, prod

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.graphs import in_order
from emlpc.ir.sets import Edges, Lattice
from emlpc.lower.costs import Layout
from emlpc.lower.packing import entries
from emlpc.lower.packing.terms import Terms

FEWEST_CHANNELS = 8  # a GPU's threads run along them, 32 at a time
_MOST_PATHS, _MOST_FACTORS = 20_000, 5  # the kernel's source spells out every path
_CANCELLED = 1e-12  # of a sum, over its terms

Variable = tuple[int, int]  # a leaf's number, and one of its segments
Sum = Mapping[tuple[Variable, ...], float]  # the coefficient of each product


@dataclass(frozen=True)
class Region:
    """`sums` has each segment of each root. Nothing outside the region reads the `inner` blocks."""

    channels: int
    sums: Mapping[Block, Sequence[Sum]]
    inner: Collection[Block]
    numbered: Sequence[Block]

    @property
    def products(self) -> list[tuple[Variable, ...]]:
        return [factors for sums in self.sums.values() for one in sums for factors in one]

    @property
    def leaves(self) -> dict[int, Block]:
        return {k: self.numbered[k] for k in sorted({k for factors in self.products for k, _ in factors})}


def regions(graph: BlockGraph, layout: Layout) -> dict[int, Region]:
    """Return the regions, by the layer in which each ends. The last come first, and take what they can."""
    readers: dict[Block, set[Block | None]] = defaultdict(set)
    for block in graph.blocks:
        for x in block.inputs:
            readers[x].add(block)
    for pieces in graph.results.values():
        for block in pieces:
            readers[block].add(None)

    found: dict[int, Region] = {}
    if any(isinstance(one, Lattice) for one in graph.sets.values()):
        return found
    taken: set[Block] = set()
    for number, layer in groupby(reversed(graph.blocks), lambda block: block.layer):
        ends = [block for block in layer if block not in taken and _may_end(block, graph)]
        if ends and (region := _region(ends, readers, layout)):
            found[number] = region
            taken.update(region.inner)
    return found


def _may_end(block: Block, graph: BlockGraph) -> bool:
    if isinstance(block.op, blocks.Pool):
        return block.op.how != "max" and isinstance(graph.sets[block.op.per], Edges)
    return isinstance(block.op, blocks.Couple) and len(block.inputs) == 2


def _region(ends: list[Block], readers: Mapping[Block, set[Block | None]], layout: Layout) -> Region | None:
    members: set[Block] = set()
    roots, channels = [], 0
    for block in reversed(in_order(ends)):
        is_inner = readers[block] <= members and not isinstance(block.op, blocks.Pool)
        is_inner = is_inner and copies_after(block) == 1
        if (is_inner or block in ends) and gcd(channels, _channels(block)) >= FEWEST_CHANNELS:
            channels = gcd(channels, _channels(block))
            members.add(block)
            roots += [] if is_inner else [block]
    if not any(map(_is_coupling, members)):
        return None

    # One call gives all the roots, so one that another needs is left to be computed alone.
    inner = members - set(roots)
    needed = set(in_order(x for block in members for x in block.inputs if x not in inner))
    if early := needed.intersection(roots):
        return _region([block for block in ends if block not in early], readers, layout)

    sums: dict[Block, Sequence[Sum]] = {}
    numbered = in_order(reversed(roots))
    numbers = {block: k for k, block in enumerate(numbered)}
    for block in filter(members.__contains__, numbered):
        xs = [sums.get(x) or _leaf(x, numbers[x], channels) for x in block.inputs]
        if (found := _multiplied_out(block, xs, channels, layout)) is None:
            return None
        sums[block] = found
    region = Region(channels, {root: sums[root] for root in reversed(roots)}, inner, numbered)
    products = region.products
    has_channels = all(any(numbered[k].shape.copies > 1 for k, _ in factors) for factors in products)
    return region if has_channels and 0 < len(products) <= _MOST_PATHS else None


def _is_coupling(block: Block) -> bool:
    op = block.op
    return (
        isinstance(op, blocks.Couple)
        and len(op.operands) == 2
        and op.tensor is not None
        and op.tensor.size > 1
    )


def _channel_label(op: blocks.Couple) -> str | None:
    """Return the label along which it works copy by copy. An operand without it must have a single copy."""
    lasts = {
        [k for k in x.copies if op.sizes[k] > 1][-1] for x in op.operands if x.shape(op.sizes).copies > 1
    }
    lasts = lasts if op.operands else set(op.result.copies[-1:])
    label = lasts.pop() if len(lasts) == 1 else None
    is_elsewhere = label in blocks.TENSOR_LABELS or any(label in x.fibre for x in op.operands)
    return label if label in op.result.copies and not is_elsewhere else None


def copies_after(block: Block) -> int:
    """Count the copies that lie between one channel and the next, as the couplings of a `product` do."""
    op = block.op
    if not isinstance(op, blocks.Couple) or not (label := _channel_label(op)):
        return 1
    return prod(op.sizes[k] for k in op.result.copies[op.result.copies.index(label) + 1 :])


def _channels(block: Block) -> int:
    """Return the most channels that the block treats alike, or 1 if it is no polynomial of its inputs."""
    if any(x.shape.sites for x in (block, *block.inputs)):
        return 1
    match block.op:
        case blocks.Couple(sizes=sizes) if label := _channel_label(block.op):
            return sizes[label]
        case blocks.Take(range(start=start, step=1)):
            return gcd(start, block.shape.copies, block.inputs[0].shape.copies)
        case blocks.Linear(terms) if not all(isinstance(term.mixing, float) for term in terms):
            return 1
        case blocks.Linear() | blocks.Join() | blocks.Pool():
            return gcd(block.shape.copies, *(x.shape.copies for x in block.inputs))
    return 1


def _one_channel(block: Block, channels: int) -> Block:
    """Return the block as one channel sees it, whose entries are the segments."""
    return replace(block, shape=replace(block.shape, copies=max(block.shape.copies // channels, 1)))


def _leaf(block: Block, number: int, channels: int) -> list[Sum]:
    count = _one_channel(block, channels).shape.size
    if isinstance(block.op, blocks.Couple) and not block.inputs and block.op.tensor is None:
        return [{(): block.op.scale}] * count
    return [{((number, k),): 1.0} for k in range(count)]


def _multiplied_out(
    block: Block, xs: Sequence[Sequence[Sum]], channels: int, layout: Layout
) -> Sequence[Sum] | None:
    """Return each of the block's segments, given its inputs'; or None if they grow too large."""
    small = replace(
        _one_channel(block, channels), inputs=tuple(_one_channel(x, channels) for x in block.inputs)
    )
    parts: list[tuple[Terms, Sequence[Sequence[Sum]]]]
    match op := block.op:
        case blocks.Pool():
            return xs[0]
        case blocks.Couple(sizes=sizes):
            op = replace(
                op, sizes={k: n // channels if k == _channel_label(op) else n for k, n in sizes.items()}
            )
            parts = [(entries.coupling(replace(small, op=op), layout), xs)]
        case blocks.Linear():
            each = zip(op.terms, small.inputs, xs, strict=True)
            parts = [(entries.linear_term(term, x, small, {}, layout), [sums]) for term, x, sums in each]
        case _:
            if isinstance(op, blocks.Take):
                small = replace(
                    small, op=blocks.Take(range(op.copies[0] // channels, op.copies[-1] // channels + 1))
                )
            parts = [(terms, [x]) for terms, x in zip(entries.selection(small, layout), xs, strict=True)]

    found: list[dict[tuple[Variable, ...], list[float]]] = [
        defaultdict(list) for _ in range(small.shape.size)
    ]
    count = 0
    for terms, sources in parts:
        for target, c, *places in zip(terms.targets, terms.coefficients, *terms.factors, strict=True):
            for chosen in product(*(sums[k].items() for sums, k in zip(sources, places, strict=True))):
                factors = tuple(sorted(variable for own, _ in chosen for variable in own))
                found[target][factors].append(c * prod(coefficient for _, coefficient in chosen))
                count += 1
                if count > _MOST_PATHS or len(factors) > _MOST_FACTORS:
                    return None
    return [
        {k: sum(cs) for k, cs in one.items() if abs(sum(cs)) > _CANCELLED * max(map(abs, cs))}
        for one in found
    ]
