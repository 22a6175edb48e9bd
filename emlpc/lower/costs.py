"""The cost model, and the order in which a block's axes are stored."""

from collections.abc import Iterable
from dataclasses import dataclass

from emlpc.ir.bases import Stencil
from emlpc.ir.blocks import Attend, BlockGraph, Linear, Roll, Shape, Windows
from emlpc.ir.sets import Lattice
from emlpc.ir.sizes import BATCH
from emlpc.lower.contractions import NOMINAL_SIZE
from emlpc.lower.named import Axis


@dataclass(frozen=True)
class Costs:
    """A target's prices, in multiply-adds inside a large matrix product. The defaults suit XLA on a CPU."""

    batch: int = NOMINAL_SIZE  # the samples over which work on the weights alone is spread
    weight_work: float = 1.0  # a factor on that work; 0 where it is done once, beforehand
    element: float = 20.0  # reading or writing one number
    operation: float = 1e6  # starting one kernel
    gather: float = 100.0  # placing one weight by index, and adding up its gradient
    many_sites: int = 32  # from here on, a site axis is long enough to vectorise along
    tiled_from: float = 64  # padded edges lie in tiles if that saves making this many numbers on each


@dataclass(frozen=True)
class BlockAxes:
    copy: Axis
    sites: tuple[Axis, ...]
    fibre: Axis

    @property
    def all(self) -> tuple[Axis, ...]:
        return self.copy, *self.sites, self.fibre

    def some(self, sites: Iterable[int], fibre: bool) -> tuple[Axis, ...]:
        """Return these site axes, and then the fibre if it is wanted."""
        chosen = tuple(self.sites[k] for k in sites)
        return (*chosen, self.fibre) if fibre else chosen


@dataclass(frozen=True)
class Layout:
    """A layout says where each sort of axis is stored; a lower rank is further out.

    Batch-last, (copies, few sites, fibre, batch, many sites), mixes copies by one matrix product and
    runs every loop along a long axis. Channels-last is what convolution kernels want, and it keeps each
    element of a set in one piece, for gathers. On lattices, the channels are (fibre, copies, sites), since
    there are often fewer copies of `Regular` than it has sites. A gauge network has no convolution, and
    few copies of small matrices, so it stores the batch and then the cells last.
    """

    copy: int
    few_sites: int
    fibre: int
    batch_rank: int
    many_sites: int
    many: int

    @staticmethod
    def batch_first(graph: BlockGraph, costs: Costs) -> "Layout":
        """Store the channels last, in any model but one that only shifts a lattice's cells."""
        if graph.sets and all(isinstance(one, Lattice) for one in graph.sets.values()):
            ops = {type(block.op) for block in graph.blocks}
            if Roll in ops and ops.isdisjoint([Windows, Attend]):
                return Layout(0, 1, 2, 3, 4, costs.many_sites)
            return Layout(copy=2, few_sites=3, fibre=1, batch_rank=0, many_sites=3, many=costs.many_sites)
        return Layout(4, 2, 3, 0, 1, costs.many_sites)

    @staticmethod
    def batch_last(graph: BlockGraph, costs: Costs) -> "Layout":
        """Store the batch last, unless the model has convolutions or sets."""
        terms = (term for block in graph.blocks if isinstance(block.op, Linear) for term in block.op.terms)
        if graph.sets or any(isinstance(factor, Stencil) for term in terms for factor in term.basis):
            return Layout.batch_first(graph, costs)
        return Layout(0, 1, 2, 3, 4, costs.many_sites)

    @property
    def batch(self) -> Axis:
        return Axis("batch", BATCH, (self.batch_rank,))

    def axes(self, shape: Shape, copy: str = "copy", site: str = "site", fibre: str = "fibre") -> BlockAxes:
        ranks = [self.many_sites if size >= self.many else self.few_sites for size in shape.sites]
        sites = tuple(Axis(f"{site}{k}", size, (ranks[k], k)) for k, size in enumerate(shape.sites))
        return BlockAxes(
            Axis(copy, shape.copies, (self.copy,)), sites, Axis(fibre, shape.fibre, (self.fibre,))
        )
