"""The block graph: a model with its direct sums split, and no group left in it.

A block holds all the copies of one kind of summand, with the axes (copies, *sites, fibre).
It has these for each sample, or for each element of a set. A set's size is a symbol: its name.
This is what a checkpoint stores, so a change here needs a new format version.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import ClassVar, Literal, TypeAlias

from emlpc.algebra.matrices import Array
from emlpc.ir.bases import MapBasis
from emlpc.ir.graphs import in_order
from emlpc.ir.links import LinkGroup
from emlpc.ir.sets import End, Label, Lattice, Set
from emlpc.ir.sizes import Reduction
from emlpc.ir.windows import Window


@dataclass(frozen=True)
class Shape:
    copies: int
    sites: tuple[int, ...] = ()
    fibre: int = 1

    @property
    def size(self) -> int:
        return self.copies * prod(self.sites) * self.fibre


@dataclass(frozen=True)
class Weight:
    """An array of shape (copies in, basis elements, copies out), drawn from N(mean, scale²).

    `kept` lists the runs (start, count) of the solver's elements that it holds; the others are dead.
    """

    shape: tuple[int, int, int]
    scale: float
    mean: float = 0.0
    penalised: bool = False
    kept: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Slot:
    """`weight[:, start : start + count]`, reshaped to what its term needs."""

    weight: str
    start: int
    count: int


@dataclass(frozen=True, eq=False)
class Term:
    """`y[o] = Σ mixing[i, k, o] · basis[k] · x[i]`, over copies i and basis elements k.

    A number as the mixing multiplies each copy; the basis is then empty.
    """

    mixing: Slot | Array | float
    basis: MapBasis = ()


class Op:
    """What passes need to know of an op. Each op states those properties that hold for it.

    The defaults are safe for any op. One whose result is per a set of its own names that in a field `per`.
    """

    is_data: ClassVar[bool] = False  # it has no inputs, and changes from batch to batch
    on_each_row: ClassVar[bool] = False  # a row of its result is a function of that row of its inputs
    is_view: ClassVar[bool] = False  # each fibre is 0, or a copy of one of its inputs'

    @property
    def is_linear(self) -> bool:
        """Whether it is a linear map of all its inputs together, for fixed weights."""
        return self.is_view

    @property
    def keeps_fibres(self) -> bool:
        """Whether it only moves or pools whole fibres."""
        return self.is_view or isinstance(self, _Reduction)

    @property
    def sets(self) -> tuple[str, ...]:
        """The sets that it names."""
        return tuple(name for key in ("source", "per") if (name := getattr(self, key, None)))


class _Reduction(Op):
    how: str

    @property
    def is_linear(self) -> bool:
        return self.how != "max"


@dataclass(frozen=True)
class Read(Op):
    """A piece of an input."""

    port: str
    piece: int
    is_data = True


@dataclass(frozen=True)
class Linear(Op):
    """A sum with one term for each input. With no terms, it is zero."""

    terms: tuple[Term, ...]
    on_each_row = is_linear = True


@dataclass(frozen=True)
class Labels:
    """Names for a block's axes: one for each site axis, and any number, row-major, for the other two."""

    copies: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    fibre: tuple[str, ...] = ()

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        copies, sites, fibre = ([sizes[k] for k in part] for part in (self.copies, self.sites, self.fibre))
        return Shape(prod(copies), tuple(sites), prod(fibre))


MOST_ROWS = 64  # of a matrix whose elimination is written out
TENSOR_LABELS = ("path", "out", "left", "right")


@dataclass(frozen=True, eq=False)
class Couple(Op):
    """`scale` times an einsum of up to two blocks and, if given, a `tensor` with `TENSOR_LABELS`.

    The tensor's `out`, `left` and `right` are the last labels of the fibres.
    A label that the result lacks is summed, and one that only it has is broadcast.
    So with one block this rearranges, and with none it is a constant.
    """

    operands: tuple[Labels, ...]
    result: Labels
    sizes: Mapping[str, int]
    scale: float = 1.0
    tensor: Array | None = None
    on_each_row = True


@dataclass(frozen=True)
class Pointwise(Op):
    """A function of `ir/functions.py`, on each coordinate. Only the powers have an `exponent`."""

    function: str
    exponent: float = 0.0
    on_each_row = True


@dataclass(frozen=True)
class MatrixFunction(Op):
    """A function of each fibre, which is a square matrix of numbers or of pairs (re, im)."""

    function: Literal["det", "inv", "expm"]
    rows: int
    on_each_row = True

    @property
    def degree(self) -> int | None:
        """p, if f(s·x) = sᵖ·f(x)."""
        return {"det": self.rows, "inv": -1}.get(self.function)


@dataclass(frozen=True, eq=False)
class Take(Op):
    """Some of the copies."""

    copies: range | Array
    on_each_row = is_view = True


@dataclass(frozen=True)
class Join(Op):
    """The inputs' copies, one input after the other."""

    on_each_row = is_view = True


@dataclass(frozen=True)
class Reduce(_Reduction):
    """A reduction over some of the site axes, and over the copies if `copies` is set."""

    how: Reduction
    sites: tuple[int, ...]
    copies: bool = False
    on_each_row = True


@dataclass(frozen=True)
class Gather(Op):
    """For each element of the set `per`, the input at one end of it."""

    per: str
    end: End
    is_view = True


@dataclass(frozen=True)
class Reverse(Op):
    """For each edge of `per`, which is `pairs` or `neighbours`, the input on the opposite edge."""

    per: str
    is_view = True


@dataclass(frozen=True)
class Pool(_Reduction):
    """An input per the set `per`, reduced into each element's parent. A parent without elements gets 0."""

    per: str
    how: Reduction


@dataclass(frozen=True)
class Attend(Op):
    """For each element of a plain set or a lattice, Σ softmax(q · k) v over its sample's elements.

    The inputs are q, k and v. Each has the heads as its one site axis, and a head's numbers as its copies.
    """

    per: str


@dataclass(frozen=True)
class Shifts(Op):
    """For each edge of `per`, how many of each lattice vector lie between its source and the image meant."""

    per: str
    is_data = True


@dataclass(frozen=True, eq=False)
class Windows(Op):
    """For each cell of the lattice `per`, its window on the lattice `source`. The two have one centre.

    `windows` has one for each axis. Their cells, row-major, become the first site axis, unless there is only
    one. With `filters`, a matrix (filters, cells), those sums of the cells take their place.
    """

    source: str
    per: str
    windows: tuple[Window, ...]
    filters: Array | None = None
    is_view = True

    @property
    def places(self) -> int:
        return prod(window.support for window in self.windows) if self.filters is None else len(self.filters)


Resampling: TypeAlias = Literal["mean", "max", "repeat"]


@dataclass(frozen=True)
class Resample(_Reduction):
    """Pooling or repeating, from the lattice `source` to `per`.

    A cell of the coarser one is a block of cells of the finer.
    """

    source: str
    per: str
    how: Resampling


@dataclass(frozen=True)
class Roll(Op):
    """For each cell of the lattice `per`, the input at the next cell along an axis, periodically."""

    per: str
    axis: int
    backward: bool
    is_view = True


@dataclass(frozen=True)
class Noise(Op):
    """For each row and copy, 0 with probability `rate` and else 1 / (1 - rate). Without a key, 1."""

    rate: float
    stream: int
    per: str | None = None
    is_data = True


Supplied: TypeAlias = Literal["value", "data", "normal", "uniform"]


@dataclass(frozen=True)
class Given(Op):
    """What training supplies to a loss: noise, or a piece of a port's value or data, in the data's units.

    It is never lowered: `passes/losses.py` replaces it first. Each block of noise is drawn apart.
    """

    what: Supplied
    port: str | None
    piece: int
    per: str | None
    is_data = True


@dataclass(frozen=True)
class Watch(Op):
    """The identity. It gives a `Grad` a variable of its own, with an entry for each element of `per`."""

    per: str | None = None
    is_view = True


@dataclass(frozen=True)
class Grad(Op):
    """The gradient of the first input, a scalar, with respect to the second, a `Watch`.

    With `diagonal`, the two have one shape and set, and each entry is differentiated by its own.
    """

    diagonal: bool = False


BlockOp: TypeAlias = (
    Read
    | Linear
    | Couple
    | Pointwise
    | MatrixFunction
    | Take
    | Join
    | Reduce
    | Gather
    | Reverse
    | Pool
    | Attend
    | Shifts
    | Windows
    | Resample
    | Roll
    | Noise
    | Given
    | Watch
    | Grad
)


@dataclass(frozen=True, eq=False)
class Block:
    """`layer` indexes the graph's layers, and is never less than an input's. `rep` is for comments."""

    op: BlockOp
    inputs: tuple["Block", ...] = field(repr=False)
    shape: Shape
    layer: int
    rep: str = ""


@dataclass(frozen=True)
class Piece:
    """`flat[start:]`, read with the shape `dims` and transposed by `order`, is a block of this `shape`."""

    start: int
    dims: tuple[int, ...]
    order: tuple[int, ...]
    shape: Shape


@dataclass(frozen=True, eq=False)
class Port:
    """An input or output. Its pieces lie in the written coordinates, or if given in `written[shuffle]`.

    Blocks hold balanced coordinates. If `units` is given, the written ones are `units * balanced`.
    An input with `labels` is given as an index, and read as a one-hot vector; an output has their logits.
    If it `is_complex`, it is written as (re, im) pairs. A connection has the group of its `links`.
    """

    rep: str
    pieces: tuple[Piece, ...]
    shuffle: Array | None = None
    units: Array | None = None
    per: str | None = None
    point: bool = False
    labels: tuple[Label, ...] | None = None
    default: Array | None = None
    untrained: tuple[Label, ...] = ()  # labels that no training sample had; a sample with one is refused
    is_complex: bool = False
    links: LinkGroup | None = None

    @property
    def size(self) -> int:
        return sum(piece.shape.size for piece in self.pieces)


@dataclass(frozen=True)
class Layer:
    """A node of the typed graph, as text: its place, its layer and the rep of its result."""

    name: str
    op: str
    rep: str


@dataclass(frozen=True, eq=False)
class BlockGraph:
    """`results` holds a block for each piece of each output.

    `sets` has each set after those at its ends. No sample may leave those in `nonempty` empty.
    `losses` names the outputs that are losses. Only training and checkpoints hold a graph that has any.
    """

    name: str
    group: str
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    results: Mapping[str, tuple[Block, ...]]
    layers: tuple[Layer, ...]
    weights: Mapping[str, Weight]
    sets: Mapping[str, Set] = field(default_factory=dict)
    nonempty: tuple[str, ...] = ()
    losses: tuple[str, ...] = ()

    def cells(self, port: Port) -> tuple[int, ...]:
        """The sizes of the lattice that a port is per, if any. All its cells lie in their sample's row."""
        per = self.sets[port.per] if port.per else None
        return per.sizes if isinstance(per, Lattice) else ()

    def columns(self, port: Port) -> int:
        """The width of a port's rows, if labels count as one-hot vectors."""
        return prod(self.cells(port)) * port.size

    @cached_property
    def blocks(self) -> list[Block]:
        """All that the outputs need, layer by layer, each after its inputs."""
        needed = in_order(block for blocks in self.results.values() for block in blocks)
        return sorted(needed, key=lambda block: block.layer)
