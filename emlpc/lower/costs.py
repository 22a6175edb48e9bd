"""The cost model, and the order in which a block's axes are stored."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from emlpc.ir.bases import Stencil
from emlpc.ir.blocks import BlockGraph, Linear, Shape
from emlpc.ir.sets import Lattice
from emlpc.ir.sizes import BATCH
from emlpc.lower.contractions import NOMINAL_SIZE, XLA_CPU, Machine
from emlpc.lower.named import Axis


@dataclass(frozen=True)
class Costs:
    """Costs in units of one multiply-add inside a large matrix product. The defaults suit XLA on a CPU."""

    machine: Machine = XLA_CPU  # the costs by which each single product is planned
    batch: int = NOMINAL_SIZE  # the samples over which work on the weights alone is spread
    fixed_weights: bool = False  # whether kernels are expanded beforehand, and so cost nothing
    element: float = 20.0  # reading or writing one number
    operation: float = 1e6  # starting one kernel
    gather: float = 100.0  # placing one weight by index, and adding up its gradient
    many_sites: int = 32  # from here on, a site axis is long enough to vectorise along
    batch_last: bool = True
    pads: bool = False  # whether batches with sets have padding rows
    tiled_from: float = inf  # edges lie in tiles if that saves making this many numbers on each
    expand_couplings: bool = True  # for a backend that has no sparse product of its own
    fold: bool = True  # two products in a row, into one, where the first widens its operand
    merge: bool = False  # a layer's products with one operand, into one
    narrow: bool = True  # hold only the live part of each fibre
    gpu: bool = False  # the backend then spells some ops in another way
    pack: bool = False  # a layer's small blocks, side by side in one array, where that saves kernels
    tables: bool = False  # interpolate the costly functions of one number of an edge
    quick_tables: bool = False  # without tables of their derivatives
    attend_by_pairs: bool = False  # for a backend whose tensors have at most one symbolic axis


@dataclass(frozen=True)
class BlockAxes:
    copy: Axis
    sites: tuple[Axis, ...]
    fibre: Axis

    @property
    def all(self) -> tuple[Axis, ...]:
        return self.copy, *self.sites, self.fibre

    def some(self, sites: Iterable[int], fibre: bool) -> tuple[Axis, ...]:
        """These site axes, and then the fibre if it is wanted."""
        chosen = tuple(self.sites[k] for k in sites)
        return (*chosen, self.fibre) if fibre else chosen


@dataclass(frozen=True)
class Layout:
    """Where each sort of axis is stored; a lower rank is further out.

    Batch-last, (copies, few sites, fibre, batch, many sites), mixes copies by one matrix product and
    runs every loop along a long axis. Channels-last is what convolution kernels want, and it keeps each
    element of a set in one piece, for gathers. On lattices, the channels are (fibre, copies, sites), since
    there are often fewer copies of `Regular` than it has sites.
    """

    copy: int
    few_sites: int
    fibre: int
    batch_rank: int
    many_sites: int
    many: int

    @staticmethod
    def choose(graph: BlockGraph, costs: Costs) -> "Layout":
        terms = (term for block in graph.blocks if isinstance(block.op, Linear) for term in block.op.terms)
        convolves = any(isinstance(factor, Stencil) for term in terms for factor in term.basis)
        if graph.sets and all(isinstance(one, Lattice) for one in graph.sets.values()):
            return Layout(copy=2, few_sites=3, fibre=1, batch_rank=0, many_sites=3, many=costs.many_sites)
        if costs.batch_last and not convolves and not graph.sets:
            return Layout(0, 1, 2, 3, 4, costs.many_sites)
        return Layout(4, 2, 3, 0, 1, costs.many_sites)

    @property
    def batch(self) -> Axis:
        return Axis("batch", BATCH, (self.batch_rank,))

    def axes(self, shape: Shape, copy: str = "copy", site: str = "site", fibre: str = "fibre") -> BlockAxes:
        ranks = [self.many_sites if size >= self.many else self.few_sites for size in shape.sites]
        sites = tuple(Axis(f"{site}{k}", size, (ranks[k], k)) for k, size in enumerate(shape.sites))
        return BlockAxes(
            Axis(copy, shape.copies, (self.copy,)), sites, Axis(fibre, shape.fibre, (self.fibre,))
        )
