"""What a model's first and last layers could undo beyond one scale: a shift, or a scale for each copy."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph, Slot
from emlpc.training.units import slots

_SELECTIONS = blocks.Join, blocks.Take
_PASSING = *_SELECTIONS, blocks.Watch


@dataclass
class Edges:
    graph: BlockGraph

    def may_shift(self, port: str) -> bool:
        """Whether a bias could undo a shift of this port."""
        if port in self.graph.inputs:
            ends = list(self._ends(port, _PASSING))
            return all(block and self._is_free(block, x) and block.layer in self._biased for block, x in ends)
        return self._is_last(port, blocks.Grad) and self._has_offset(port)

    def may_scale_copies(self, port: str) -> bool:
        """Whether one linear layer could undo a different scale for each copy."""
        if port in self.graph.inputs:
            return all(block and self._is_free(block, x) for block, x in self._ends(port, _SELECTIONS))
        starts = (start for y in self.graph.results[port] for start in _selected_from(y))
        return self._is_last(port) and all(self._is_free(y, *y.inputs) for y in starts)

    def feature_readers(self) -> Iterator[Block]:
        """The linear blocks that read no weights but their own, and more than the inputs as they are."""
        learned: set[Block] = set()
        constant: set[Block] = set()
        for block in self.graph.blocks:
            if constant.issuperset(block.inputs) and not isinstance(block.op, blocks.Read):
                constant.add(block)
            if any(slots(block)) or not learned.isdisjoint(block.inputs):
                first = learned.isdisjoint(block.inputs) and self._is_free(block, *block.inputs)
                starts = (s for x in block.inputs for s in _selected_from(x, _PASSING) if s not in constant)
                if first and any(not isinstance(start.op, blocks.Read) for start in starts):
                    yield block
                learned.add(block)

    @cached_property
    def _readers(self) -> dict[Block, list[Block | None]]:
        """None stands for an output."""
        readers: dict[Block, list[Block | None]] = defaultdict(list)
        for block in self.graph.blocks:
            for x in set(block.inputs):
                readers[x].append(block)
        for results in self.graph.results.values():
            for y in results:
                readers[y].append(None)
        return readers

    @cached_property
    def _unshared(self) -> set[int]:
        uses = Counter(layer.name for layer in self.graph.layers)
        return {k for k, layer in enumerate(self.graph.layers) if uses[layer.name] == 1}

    @cached_property
    def _biased(self) -> set[int]:
        found = (b.layer for b in self.graph.blocks if any("/bias/" in slot.weight for slot in slots(b)))
        return self._unshared.intersection(found)

    def _is_free(self, block: Block, *inputs: Block) -> bool:
        """Whether the block takes these inputs through weights of its own."""
        if not isinstance(block.op, blocks.Linear) or block.layer not in self._unshared:
            return False
        terms = zip(block.op.terms, block.inputs, strict=True)
        return all(isinstance(term.mixing, Slot) for term, x in terms if x in inputs)

    def _ends(self, port: str, passing: tuple[type, ...]) -> Iterator[tuple[Block | None, Block]]:
        """The first readers of an input that do more than pass it on, each with the block that it reads."""
        reached = {b for b in self.graph.blocks if isinstance(b.op, blocks.Read) and b.op.port == port}
        for x in self.graph.blocks:
            for reader in self._readers[x] if x in reached else ():
                if reader and isinstance(reader.op, passing):
                    reached.add(reader)
                else:
                    yield reader, x

    def _is_last(self, port: str, *allowed: type) -> bool:
        """Whether no other output, and no later layer but the allowed, reads this output."""
        own = {x for y in self.graph.results[port] for x in _selected_from(y, everything=True)}
        others = self._other_results(port)
        readers = (reader for x in own for reader in self._readers[x] if reader and reader not in own)
        return own.isdisjoint(others) and all(isinstance(reader.op, allowed) for reader in readers)

    def _has_offset(self, port: str) -> bool:
        """Whether a layer with a bias reaches the output by sums and pooling alone, and past no other."""
        linear, others = set(self.graph.results[port]), self._other_results(port)
        for block in reversed(self.graph.blocks):
            if block in linear and block not in others:
                if block.layer in self._biased and any(slots(block)):
                    return True
                if _is_linear(block) and not any(slots(block)):
                    linear.update(block.inputs)
        return False

    def _other_results(self, port: str) -> set[Block]:
        return {y for name, results in self.graph.results.items() if name != port for y in results}


def _is_linear(block: Block) -> bool:
    pools = isinstance(block.op, blocks.Couple) and len(block.inputs) == 1
    return pools or isinstance(block.op, (blocks.Linear, *_SELECTIONS))


def _selected_from(
    y: Block, passing: tuple[type, ...] = _SELECTIONS, everything: bool = False
) -> list[Block]:
    """The blocks of whose copies y is a selection; with `everything`, also those on the way."""
    found, stack = {}, [y]
    while stack:
        if (block := stack.pop()) not in found:
            found[block] = isinstance(block.op, passing)
            stack += block.inputs * found[block]
    return [block for block, selects in found.items() if everything or not selects]
