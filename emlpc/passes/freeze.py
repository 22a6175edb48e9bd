"""Fixing the table of weights: only the live basis elements, scaled by the live fan-in."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from emlpc.expansion.builder import Fan
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot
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

    weights, moved = {}, {}
    for name, weight in graph.weights.items():
        if runs := sorted(live[name], key=lambda slot: slot.start):
            count = 0
            for slot in runs:
                moved[slot] = replace(slot, start=count)
                count += slot.count
            weights[name] = replace(
                weight,
                shape=(weight.shape[0], count, weight.shape[2]),
                scale=weight.scale / fan_in[fans[runs[0]].pool] ** 0.5 if runs[0] in fans else weight.scale,
                kept=tuple((slot.start, slot.count) for slot in runs),
            )

    def renumber(_: Block, block: Block) -> Block:
        if not isinstance(block.op, blocks.Linear):
            return block
        terms = (
            replace(t, mixing=moved[t.mixing]) if isinstance(t.mixing, Slot) else t for t in block.op.terms
        )
        return replace(block, op=blocks.Linear(tuple(terms)))

    return without_unused_sets(rewrite(replace(graph, weights=weights), renumber))
