"""Whether to pack a layer. Packing saves launches, and pays in products with zeros and in gathers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from math import inf, prod

from emlpc.ir import blocks
from emlpc.ir.bases import Stencil
from emlpc.ir.blocks import Block, Slot, Term
from emlpc.lower.costs import Costs
from emlpc.lower.packing.entries import count_products

_LARGEST_BLOCK = 4096
_LARGEST_BASIS = 2**22  # entries of a term's matrices, written out for each element of its basis


def is_learned(block: Block) -> bool:
    return any(isinstance(term.mixing, Slot) for term, _ in terms_of(block))


def is_product(block: Block) -> bool:
    return isinstance(block.op, blocks.Couple) and len(block.inputs) == 2


def terms_of(block: Block) -> Iterator[tuple[Term, Block]]:
    """Return each term of a linear block, with its input."""
    if isinstance(block.op, blocks.Linear):
        yield from zip(block.op.terms, block.inputs, strict=True)


def launches_saved(layer: Sequence[Block], packed: Collection[Block], rows: int, costs: Costs) -> float:
    """Count the launches that packing saves, less its extra work. The `packed` inputs lie in packs."""
    if not all(map(_can_be_packed, layer)):
        return -inf
    terms = [(term, x, y) for y in layer for term, x in terms_of(y) if not isinstance(term.mixing, float)]
    matrices = {(x, y) for _, x, y in terms}

    # Alone, a bias and a product entry by entry fuse with their neighbours.
    apart = sum(bool(x.inputs) or x.shape.size > 1 for x, _ in matrices) + len(packed)
    apart += sum(is_product(y) and any(x.shape != y.shape for x in y.inputs) for y in layer)
    together = _longest_chain(layer, is_learned) + _longest_chain(layer, is_product)

    dense = sum(x.shape.size * y.shape.size for x, y in matrices)
    needed = sum(x.shape.size * y.shape.copies for _, x, y in terms)
    gathered = sum(count_products(y.op) for y in layer if isinstance(y.op, blocks.Couple))
    extra = rows * (max(dense - needed, 0) + costs.element * gathered) + costs.gather * needed
    return apart - together - extra / costs.operation


def _longest_chain(layer: Sequence[Block], counts: Callable[[Block], bool]) -> int:
    """Count the longest chain of dependent blocks of one sort. Each needs a stage of its own."""
    lengths: dict[Block, int] = {}
    for block in layer:
        lengths[block] = counts(block) + max((lengths.get(x, 0) for x in block.inputs), default=0)
    return max(lengths.values(), default=0)


def _can_be_packed(block: Block) -> bool:
    if not all(0 < x.shape.size <= _LARGEST_BLOCK for x in (block, *block.inputs)):
        return False
    match block.op:
        case blocks.Linear():
            return all(_is_small(term, x, block) for term, x in terms_of(block))
        case blocks.Reduce(how):
            return how != "max"
    return isinstance(block.op, blocks.Couple | blocks.Pointwise | blocks.Take | blocks.Join)


def _is_small(term: Term, x: Block, y: Block) -> bool:
    elements = prod(factor.dimension for factor in term.basis)
    convolves = any(isinstance(factor, Stencil) for factor in term.basis)
    copies = x.shape.copies * y.shape.copies
    return not convolves and elements * x.shape.size * y.shape.size <= _LARGEST_BASIS * min(copies, 8)
