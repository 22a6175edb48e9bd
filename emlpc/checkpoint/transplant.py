"""Putting one graph's bases into another graph of the same model, so that a weight means the same in both.

A weight holds coordinates: in a basis of linear maps, or in the paths of a coupling tensor. These are
found by the weight's name and compared by their span, never by where they stand in a layer's blocks.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.spans import Space, resized_like, same_factors, same_space, same_span
from emlpc.ir import blocks
from emlpc.ir.bases import MapBasis
from emlpc.ir.block_rules import block_fits
from emlpc.ir.blocks import Block, BlockGraph, Slot, Term
from emlpc.passes.prune import rewrite


def transplant(donor: BlockGraph, graph: BlockGraph) -> tuple[BlockGraph, set[str]]:
    """`graph` with the donor's bases, on its own numbers of sites. Their weights differ in rows at most.

    It comes with a description of each place that kept its own basis, as the donor has none of that span.
    """
    donor_maps, own_maps = _learned_maps(donor), _learned_maps(graph)
    donor_couplings, own_couplings = _couplings(donor), _couplings(graph)
    unmatched = set()

    def with_donated_terms(block: Block) -> Block:
        pairs: list[tuple[Block, Term]] = []
        for (source, weight), own in _terms_by_weight(block).items():
            terms = own if weight is None else _donated_terms(own, own_maps[weight], donor_maps.get(weight))
            if terms is None or not block_fits(_with_terms(block, [(source, t) for t in terms]), graph):
                unmatched.add(f"`{weight}` would weigh other maps")
                terms = own
            pairs += [(source, term) for term in terms]
        return _with_terms(block, pairs)

    def change(original: Block, block: Block) -> Block:
        if isinstance(block.op, blocks.Linear) and any(_slots(block)):
            return with_donated_terms(block)
        if isinstance(block.op, blocks.Couple) and original in own_couplings:
            own = own_couplings[original]
            tensor = _donated_tensor(own, list(donor_couplings.values()))
            if tensor is not None:
                return replace(block, op=replace(block.op, tensor=tensor))
            unmatched.add(f"the products of `{own.layer}` differ")
        return block

    changed = rewrite(graph, change)
    weights = {
        k: x if x.shape == graph.weights[k].shape else graph.weights[k] for k, x in donor.weights.items()
    }
    return replace(changed, weights=weights), unmatched


# Linear maps


class _Maps(NamedTuple):
    """The basis of each slot of one weight, and the shapes of a block's input and result that use it."""

    source: blocks.Shape
    target: blocks.Shape
    bases: dict[Slot, MapBasis]

    @property
    def space(self) -> Space:
        return Space(self.source, self.target, list(self.bases.values()))


def _slots(block: Block) -> Iterator[tuple[Block, Slot, MapBasis]]:
    """Each learned term of a block, as its input, its slot and its basis."""
    if isinstance(block.op, blocks.Linear):
        for source, term in zip(block.inputs, block.op.terms, strict=True):
            if isinstance(term.mixing, Slot):
                yield source, term.mixing, term.basis


def _learned_maps(graph: BlockGraph) -> dict[str, _Maps]:
    found: dict[str, _Maps] = {}
    for block in graph.blocks:
        for source, slot, basis in _slots(block):
            maps = found.setdefault(slot.weight, _Maps(source.shape, block.shape, {}))
            maps.bases[slot] = basis
    return found


def _terms_by_weight(block: Block) -> dict[tuple[Block, str | None], list[Term]]:
    """A linear block's terms, by their input and their weight's name, or None if they have no weight."""
    assert isinstance(block.op, blocks.Linear)
    grouped = defaultdict(list)
    for source, term in zip(block.inputs, block.op.terms, strict=True):
        weight = term.mixing.weight if isinstance(term.mixing, Slot) else None
        grouped[source, weight].append(term)
    return grouped


def _with_terms(block: Block, pairs: list[tuple[Block, Term]]) -> Block:
    op = blocks.Linear(tuple(term for _, term in pairs))
    return replace(block, op=op, inputs=tuple(source for source, _ in pairs))


def _donated_terms(terms: list[Term], own: _Maps, donor: _Maps | None) -> list[Term] | None:
    """What takes the place of the terms in which one weight meets one input."""
    if donor is None:
        return None
    if not any([*own.bases.values(), *donor.bases.values()]):
        return terms  # the weight only mixes copies, and it may do so before a product or after it

    cut_alike = own.bases.keys() == donor.bases.keys()
    if cut_alike and all(same_factors(basis, donor.bases[slot]) for slot, basis in own.bases.items()):
        slots = [term.mixing for term in terms if isinstance(term.mixing, Slot)]
    elif same_space(own.space, donor.space):
        slots = list(donor.bases)
    else:
        return None
    return [Term(slot, resized_like(donor.bases[slot], own.space.bases)) for slot in slots]


# Coupling tensors


class _Coupling(NamedTuple):
    """`weights` are those of its layer that mix its operands or its result. `copies` are its operands'."""

    layer: str
    weights: set[str]
    copies: list[int]
    tensor: Array


def _couplings(graph: BlockGraph) -> dict[Block, _Coupling]:
    beside: dict[Block, set[str]] = defaultdict(set)
    for block in graph.blocks:
        for source in block.inputs:
            if source.layer == block.layer:
                beside[block] |= {slot.weight for _, slot, _ in _slots(source)}
                beside[source] |= {slot.weight for read, slot, _ in _slots(block) if read is source}
    found = {}
    for block in graph.blocks:
        if isinstance(block.op, blocks.Couple) and block.op.tensor is not None:
            copies = [source.shape.copies for source in block.inputs]
            found[block] = _Coupling(graph.layers[block.layer].name, beside[block], copies, block.op.tensor)
    return found


def _donated_tensor(own: _Coupling, donors: list[_Coupling]) -> Array | None:
    """The donor's tensor beside the same weight. A layer with none, as `inner` is, takes one of its span."""
    in_layer = [donor for donor in donors if donor.layer == own.layer]
    of_weight = [donor for donor in in_layer if donor.weights & own.weights]
    candidates = sorted(of_weight or in_layer, key=lambda donor: donor.copies != own.copies)
    return next((donor.tensor for donor in candidates if same_span(donor.tensor, own.tensor)), None)
