"""Making blocks and their weights, for one layer after another."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.scales import mean_square
from emlpc.ir import blocks, sets
from emlpc.ir.blocks import Block, Labels, Shape, Slot, Term, Weight
from emlpc.ir.sizes import Reduction
from emlpc.ir.typed import Elements, TypedGraph

Value = Mapping[Summand, Block]  # a block for each kind


@dataclass(frozen=True)
class Fan:
    """A slot's part of the fan-in of a result. Weights are scaled by the live parts of their `pool`."""

    pool: str
    amount: float


class Builder:
    def __init__(self, graph: TypedGraph) -> None:
        self.graph = graph
        self.weights: dict[str, Weight] = {}
        self.fans: dict[Slot, Fan] = {}
        self.powers: dict[Block, float] = {}  # estimated mean squares
        self.layer = 0
        self.one = self.couple([], Labels(), {})

    @property
    def per(self) -> str | None:
        """The name of the set that the current layer's result is per."""
        elements = self.graph.nodes[self.layer].per
        return self.graph.set_names[elements] if elements else None

    def name(self, *parts: str | Summand) -> str:
        """A name under the current layer's place."""
        return self.graph.weight_name(self.graph.nodes[self.layer], *parts)

    def block(self, op: blocks.BlockOp, inputs: Sequence[Block], shape: Shape, power: float = 0.0) -> Block:
        block = Block(op, tuple(inputs), shape, self.layer)
        given = [self.powers[x] for x in inputs]
        power = power or mean_square(op, given, [x.shape.copies for x in inputs])
        # Estimates of long products run away. But an input that is outside the bounds is so by its unit.
        self.powers[block] = min(max(power, min([1e-2, *given])), max([1e4, *given]))
        return block

    def labelled(self, block: Block, kind: Summand) -> Block:
        """`block`, with its rep noted if this layer made it."""
        if block.layer != self.layer or block.rep:
            return block
        labelled = replace(block, rep=str(Rep.of(self.graph.group, [(block.shape.copies, kind)])))
        self.powers[labelled] = self.powers[block]
        return labelled

    def slots(
        self, name: str, weight: Weight, runs: Sequence[tuple[int, float]], pool: str = ""
    ) -> list[Slot]:
        """Declare a weight, and cut it into runs of (elements, fan-in). With no pool, its scale is final."""
        Limit.DENSE_BYTES.check(4 * prod(weight.shape), f"the weight `{name}`")
        self.weights[name] = weight
        slots, start = [], 0
        for count, fan in runs:
            slots.append(Slot(name, start, count))
            if pool:
                self.fans[slots[-1]] = Fan(pool, fan)
            start += count
        return slots

    def sum(self, terms: Sequence[tuple[Block, Term]], shape: Shape, power: float = 0.0) -> Block:
        return self.block(
            blocks.Linear(tuple(term for _, term in terms)), [x for x, _ in terms], shape, power
        )

    def combine(self, *terms: tuple[float, Block]) -> Block:
        return self.sum([(x, Term(coefficient)) for coefficient, x in terms], terms[0][1].shape)

    def couple(
        self,
        operands: Sequence[tuple[Block, Labels]],
        result: Labels,
        sizes: Mapping[str, int],
        scale: float = 1.0,
        tensor: Array | None = None,
    ) -> Block:
        """`sizes` need not hold the labels that are an operand's whole axis, or the tensor's."""
        sizes = dict(sizes)
        for block, labels in operands:
            sizes.update(zip(labels.sites, block.shape.sites, strict=True))
            for names, size in (labels.copies, block.shape.copies), (labels.fibre, block.shape.fibre):
                if len(names) == 1:
                    sizes[names[0]] = size
        if tensor is not None:
            sizes.update(zip(blocks.TENSOR_LABELS, tensor.shape, strict=True))
        op = blocks.Couple(tuple(labels for _, labels in operands), result, sizes, scale, tensor)
        return self.block(op, [block for block, _ in operands], result.shape(sizes))

    def constant(self, value: float, shape: Shape) -> Block:
        return self.couple([], labels_of(shape), sizes_of(shape), value)

    def per_copy(self, name: str, copies: int, initial: float) -> Block:
        """A learned number for each copy."""
        [slot] = self.slots(name, Weight((1, 1, copies), 0.0, initial), [(1, 0.0)])
        return self.sum([(self.one, Term(slot))], Shape(copies), power=1.0)

    def broadcast(self, x: Block, shape: Shape) -> Block:
        """Scalars repeated to this shape. `x` has its sites or none, and its copies or one."""
        labels = labels_of(shape)
        own = Labels(labels.copies if x.shape.copies > 1 else (), labels_of(x.shape).sites)
        return self.couple([(x, own)], labels, sizes_of(shape))

    def reduce(self, x: Block, sites: Sequence[int], how: Reduction, copies: bool = False) -> Block:
        """Reduce over some of the site axes, and over the copies if asked."""
        kept = tuple(size for k, size in enumerate(x.shape.sites) if k not in sites)
        shape = Shape(1 if copies else x.shape.copies, kept, x.shape.fibre)
        return self.block(blocks.Reduce(how, tuple(sites), copies), [x], shape)

    def gather(self, x: Block, per: Elements, end: sets.End) -> Block:
        """For each element of a set, x at one end of it."""
        gathered = self.block(blocks.Gather(self.graph.set_names[per], end), [x], x.shape)
        self.powers[gathered] = self.powers[x]
        return gathered

    def spread(self, x: Block, per: Elements) -> Block:
        """A value per sample, for each of the sample's elements."""
        x = self.spread(x, per.parent) if per.parent else x
        return self.gather(x, per, sets.parent_end(per.definition))

    def pool(self, x: Block, per: Elements, how: Reduction) -> Block:
        return self.block(blocks.Pool(self.graph.set_names[per], how), [x], x.shape)

    def by_label(self, x: Block, onehot: Block) -> Block:
        """onehot ⊗ x, whose copies are (label, copy). A linear map of it has weights for each label."""
        labels = labels_of(x.shape)
        result = replace(labels, copies=("label", *labels.copies))
        chosen = self.couple([(onehot, Labels(("label",))), (x, labels)], result, {})
        self.powers[chosen] = self.powers[x] / onehot.shape.copies
        return chosen

    def times(self, x: Block, s: Block) -> Block:
        """`s` has a scalar fibre, x's sites or none, and x's copies or one."""
        labels = labels_of(x.shape)
        factor = Labels(labels.copies if s.shape.copies > 1 else (), labels_of(s.shape).sites)
        return self.couple([(x, labels), (s, factor)], labels, {})

    def pointwise(self, x: Block, function: str, exponent: float = 0.0) -> Block:
        return self.block(blocks.Pointwise(function, exponent), [x], x.shape)

    def take(self, x: Block, copies: range | Array) -> Block:
        if isinstance(copies, np.ndarray) and (np.diff(copies) == 1).all():
            copies = range(int(copies[0]), int(copies[-1]) + 1)
        if isinstance(copies, range):
            if len(copies) == x.shape.copies:
                return x
            if isinstance(x.op, blocks.Join):  # so that one part does not seem to read the others
                return self.join([self.take(part, run) for part, run in _overlaps(x.inputs, copies)])
        return self.block(blocks.Take(copies), [x], replace(x.shape, copies=len(copies)))

    def join(self, parts: Sequence[Block]) -> Block:
        if len(parts) == 1:
            return parts[0]
        copies = sum(part.shape.copies for part in parts)
        return self.block(blocks.Join(), parts, replace(parts[0].shape, copies=copies))

    def collect(self, parts: Iterable[tuple[Summand, Block]]) -> Value:
        """The direct sum of some parts."""
        found: dict[Summand, list[Block]] = {}
        for summand, block in parts:
            found.setdefault(summand.kind, []).append(block)
        return {kind: self.join(same) for kind, same in found.items()}


class Cursor:
    """Hands out a value's copies in their written order."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder, self.value = builder, value
        self.used = dict.fromkeys(value, 0)

    def indices(self, copies: int, summand: Summand) -> range:
        start = self.used[summand.kind]
        self.used[summand.kind] += copies
        return range(start, start + copies)

    def next(self, copies: int, summand: Summand) -> Block:
        return self.builder.take(self.value[summand.kind], self.indices(copies, summand))


def labels_of(shape: Shape, copy: str = "copy", site: str = "site", fibre: str = "fibre") -> Labels:
    return Labels((copy,), tuple(f"{site}{k}" for k in range(len(shape.sites))), (fibre,))


def all_axes(source: Shape, target: Shape) -> tuple[tuple[int, ...], tuple[int, ...], bool]:
    """The `Axes` of a basis factor that reads and writes everything but the copies."""
    return tuple(range(len(source.sites))), tuple(range(len(target.sites))), True


def sizes_of(shape: Shape) -> dict[str, int]:
    """The size of each of `labels_of(shape)`."""
    sites = zip(labels_of(shape).sites, shape.sites, strict=True)
    return {"copy": shape.copies, **dict(sites), "fibre": shape.fibre}


def _overlaps(parts: Sequence[Block], copies: range) -> Iterable[tuple[Block, range]]:
    start = 0
    for part in parts:
        if run := range(max(copies.start - start, 0), min(copies.stop - start, part.shape.copies)):
            yield part, run
        start += part.shape.copies
        if start >= copies.stop:
            break
