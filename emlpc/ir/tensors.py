"""The tensor program's operations. They know no group theory, and are closed under differentiation.

A tensor has a dtype, and a shape of numbers and symbols. No reshape merges or splits a symbolic axis,
so each can be sharded. `build.py` makes tensors, `verifier.py` checks them, and `interpreter.py` defines
what each op computes.
"""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import ClassVar, Literal, TypeAlias

from emlpc.algebra.matrices import Array
from emlpc.ir.sizes import Reduction, Size, per_row, symbols
from emlpc.ir.windows import Window


class DType(Enum):
    REAL = "real"  # of the precision that the model is run in
    INDEX = "index"


@dataclass(frozen=True, eq=False)
class Data:
    """An array that is compared by value."""

    array: Array = field(repr=False)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        """A key of only a few hundred entries, since a table of indices can have millions."""
        sample = self.array.flat[:: 1 + self.array.size // 509]
        return self.array.shape, self.array.dtype.kind, sample.tobytes()

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Data) and self._key == other._key):
            return False
        return self.array is other.array or self.array.tobytes() == other.array.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)


class Op:
    """What passes need to know of an op. Each op states those properties that hold for it."""

    is_leaf: ClassVar[bool] = False  # it has no inputs
    is_data: ClassVar[bool] = False  # a leaf that changes from batch to batch
    is_view: ClassVar[bool] = False  # each entry is a copy of one of its first input's
    is_product: ClassVar[bool] = False  # it is linear in each of its two inputs

    @property
    def is_linear(self) -> bool:
        """Whether it is a fixed linear map of its first input. A second input holds indices."""
        return self.is_view

    @property
    def is_maximum(self) -> bool:
        return False

    @property
    def is_stored(self) -> bool:
        """Whether it must be computed only once, so that all who read it see the same bits."""
        return False


class _Leaf(Op):
    is_leaf = True


class _DataLeaf(_Leaf):
    is_data = True


class _View(Op):
    is_view = True


class _Product(Op):
    is_product = True


@dataclass(frozen=True)
class _Reduction(Op):
    """A sum or mean over a set keeps its digits at any size: see `is_long_sum`."""

    how: Reduction

    @property
    def is_maximum(self) -> bool:
        return self.how == "max"

    @property
    def is_linear(self) -> bool:
        return not self.is_maximum


@dataclass(frozen=True)
class Argument(_DataLeaf):
    """An array that the caller gives. An input has the shape (rows, size)."""

    name: str


@dataclass(frozen=True)
class Parameter(_Leaf):
    name: str


@dataclass(frozen=True)
class Constant(_Leaf):
    """Indices, or float64 to be cast to the precision of the run."""

    data: Data


@dataclass(frozen=True)
class Blank(_DataLeaf):
    """Zeros along one symbolic axis. Adding them is how a tensor is broadcast to such an axis."""


@dataclass(frozen=True)
class Eye(_Leaf):
    pass


@dataclass(frozen=True)
class Noise(_DataLeaf):
    """Each entry is 0 with probability `rate`, and else 1 / (1 - rate). Outside training, 1."""

    rate: float
    stream: int


@dataclass(frozen=True)
class Reshape(_View):
    pass


@dataclass(frozen=True)
class Transpose(_View):
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Broadcast(_View):
    """Axes of size 1 grow to the result's known sizes."""


@dataclass(frozen=True)
class Reduce(_Reduction):
    """A reduction along some axes. Entries that tie for a maximum share its derivative equally."""

    axes: tuple[int, ...]


@dataclass(frozen=True)
class Slice(_View):
    axis: int
    start: int
    stop: int


@dataclass(frozen=True)
class Pad(Op):
    """Padding with zeros."""

    axis: int
    before: int
    after: int
    is_linear = True


@dataclass(frozen=True)
class Concat(Op):
    axis: int


@dataclass(frozen=True)
class Gather(_View):
    """`y[j] = x[indices[j]]` along an axis, which the axes of `indices` replace.

    On a target that pads its batches, a run-time index past the end marks padding, and gives 0.
    """

    axis: int


@dataclass(frozen=True)
class Segment(_Reduction):
    """`y[k]` is the sum or the maximum of the `x[j]` with `indices[j] = k`, and 0 if there are none.

    The axes of `indices` stand at `axis` in x. Padding is dropped, so the sum is the transpose of `Gather`.
    """

    axis: int


@dataclass(frozen=True)
class Add(Op):
    """A sum. Like `Multiply`, it takes two tensors of one rank, or one of rank 0, and broadcasts."""


@dataclass(frozen=True)
class Multiply(_Product):
    pass


@dataclass(frozen=True)
class Scale(Op):
    factor: float
    is_linear = True


@dataclass(frozen=True)
class Map(Op):
    """A function of `functions.py`, on each entry."""

    function: str
    exponent: float = 0.0

    @property
    def is_stored(self) -> bool:
        return self.function == "stored"


Relation: TypeAlias = Literal["<", "<=", "=="]


@dataclass(frozen=True)
class Select(Op):
    """A choice, on the inputs (a, b, x, y): x where a and b are so related, and else y.

    They broadcast as in `Add`.

    The entry that is not chosen has no effect, even if it is NaN. No relation holds for a NaN.
    """

    relation: Relation


@dataclass(frozen=True)
class Einsum(_Product):
    """A contraction of two tensors. Every letter is in at least two of the three places, and once in each."""

    spec: str


@dataclass(frozen=True)
class Coupling(_Product):
    """An einsum of a constant, usually sparse, with two tensors: a Clebsch–Gordan product.

    `spec` lists the constant first, as in `oij,cib,cjb->cob`, and each of its letters stands in exactly
    one other place. `order` lists all the letters, outermost in memory first. The op stays whole
    through differentiation; `lower/couplings.py` then expands it as a backend's costs suggest.
    """

    coefficients: Data
    spec: str
    order: str


@dataclass(frozen=True)
class Convolve(_Product):
    """`y[..., p, o] = Σ x[..., p + w - grid // 2, i] kernel[w, i, o]`, periodic in the cell p.

    x is (..., *grid, in) and the kernel (*grid, in, out).
    """


@dataclass(frozen=True)
class Correlate(_Product):
    """`y[..., p, o] = Σ x[..., stride·p + dilation·w - margins, i] kernel[w, i, o]`, with zeros outside x.

    This is a framework's convolution layer, on up to three axes of cells. x is (..., *cells, in), and the
    kernel (*window, in, out). Each axis has its own windows, of which the last ends where the margin does.
    """

    windows: tuple[Window, ...]
    margins: tuple[int, ...]

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(window.stride for window in self.windows)

    @property
    def dilations(self) -> tuple[int, ...]:
        return tuple(window.dilation for window in self.windows)


@dataclass(frozen=True, eq=False)
class Variable(Op):
    """The identity, to differentiate with respect to. No finished program holds one."""


TensorOp: TypeAlias = (
    Argument
    | Parameter
    | Constant
    | Blank
    | Eye
    | Noise
    | Reshape
    | Transpose
    | Broadcast
    | Reduce
    | Slice
    | Pad
    | Concat
    | Gather
    | Segment
    | Add
    | Multiply
    | Scale
    | Map
    | Select
    | Einsum
    | Coupling
    | Convolve
    | Correlate
    | Variable
)


@dataclass(frozen=True, eq=False)
class Tensor:
    op: TensorOp
    inputs: tuple["Tensor", ...] = field(repr=False)
    shape: tuple[Size, ...]
    dtype: DType = DType.REAL

    @property
    def value(self) -> Array | None:
        """The array, if this is a constant."""
        return self.op.data.array if isinstance(self.op, Constant) else None


LONGEST_PLAIN_SUM = 64  # terms that may be added one after another in float32, for a relative error of 1e-6


def is_long_sum(y: Tensor) -> bool:
    """Whether y is a sum or mean over a set, or over a fixed axis as long as a large lattice's.

    Its error must not grow with the number of terms, so a backend either adds them as a tree, or moves
    each run of at most `LONGEST_PLAIN_SUM` of them into a total of float64.
    """
    if not isinstance(y.op, Reduce | Segment) or y.op.is_maximum:
        return False
    summed = [y.inputs[0].shape[k] for k in y.op.axes] if isinstance(y.op, Reduce) else y.inputs[1].shape
    return bool(symbols(summed)) or (isinstance(y.op, Reduce) and per_row(summed) > 16 * LONGEST_PLAIN_SUM)


def letters(spec: str) -> list[str]:
    """Each operand's letters, and then the result's."""
    return spec.replace("->", ",").split(",")
