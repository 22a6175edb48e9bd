"""Fixing the table of weights: only the live basis elements, scaled by the live fan-in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from emlpc.expansion.builder import Fan
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot, Weight
from emlpc.passes.prune import rewrite
from emlpc.passes.set_usage import without_unused_sets


def freeze(graph: BlockGraph, fans: Mapping[Slot, Fan]) -> BlockGraph:
    terms = (term for block in graph.blocks if isinstance(block.op, blocks.Linear) for term in block.op.terms)
    slots = dict.fromkeys(term.mixing for term in terms if isinstance(term.mixing, Slot))
    live: dict[str, list[Slot]] = defaultdict(list)
    fan_in: dict[str, float] = defaultdict(float)
    for slot in slots:
        live[slot.weight].append(slot)
        if slot in fans:
            fan_in[fans[slot].pool] += fans[slot].amount

    weights = {}
    for name, weight in graph.weights.items():
        if runs := sorted(live[name], key=lambda slot: slot.start):
            weights[name] = replace(
                weight,
                shape=(weight.shape[0], sum(slot.count for slot in runs), weight.shape[2]),
                scale=weight.scale / fan_in[fans[runs[0]].pool] ** 0.5 if runs[0] in fans else weight.scale,
                kept=tuple((slot.start, slot.count) for slot in runs),
            )
    return with_table(graph, weights)


def with_table(graph: BlockGraph, weights: Mapping[str, Weight]) -> BlockGraph:
    """The graph with these weights, which hold only their `kept` runs. A term of any other run is dropped."""
    moved = {}
    for name, weight in weights.items():
        place = 0
        for start, count in weight.kept:
            moved[Slot(name, start, count)] = Slot(name, place, count)
            place += count

    def renumber(_: Block, block: Block) -> Block:
        if not isinstance(block.op, blocks.Linear):
            return block
        kept = [
            (replace(term, mixing=moved[term.mixing]) if isinstance(term.mixing, Slot) else term, x)
            for term, x in zip(block.op.terms, block.inputs, strict=True)
            if not isinstance(term.mixing, Slot) or term.mixing in moved
        ]
        return replace(block, op=blocks.Linear(tuple(t for t, _ in kept)), inputs=tuple(x for _, x in kept))

    return without_unused_sets(rewrite(replace(graph, weights=weights), renumber))
