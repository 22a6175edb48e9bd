"""The tensor program's operations. They know no group theory, and are closed under differentiation.

A tensor has a dtype, and a shape of numbers and symbols. No reshape merges or splits a symbolic axis,
so each can be sharded. `build.py` makes tensors, `verifier.py` checks them, and `interpreter.py` defines
what each op computes.
"""

from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Literal, TypeAlias

from emlpc.algebra.matrices import Array
from emlpc.ir.sizes import Reduction, Size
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
        """Only a few hundred entries, since a table of indices can have millions."""
        sample = self.array.flat[:: 1 + self.array.size // 509]
        return self.array.shape, self.array.dtype.kind, sample.tobytes()

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Data) and self._key == other._key):
            return False
        return self.array is other.array or self.array.tobytes() == other.array.tobytes()

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True)
class Argument:
    """An array that the caller gives. An input has the shape (rows, size)."""

    name: str


@dataclass(frozen=True)
class Parameter:
    name: str


@dataclass(frozen=True)
class Constant:
    """Indices, or float64 to be cast to the precision of the run."""

    data: Data


@dataclass(frozen=True)
class Blank:
    """Zeros along one symbolic axis. Adding them is how a tensor is broadcast to such an axis."""


@dataclass(frozen=True)
class Eye:
    pass


@dataclass(frozen=True)
class Noise:
    """Each entry is 0 with probability `rate`, and else 1 / (1 - rate). Outside training, 1."""

    rate: float
    stream: int


@dataclass(frozen=True)
class Reshape:
    pass


@dataclass(frozen=True)
class Transpose:
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Broadcast:
    """Axes of size 1 grow to the result's known sizes."""


@dataclass(frozen=True)
class Reduce:
    """Along some axes. Entries that tie for a maximum share its derivative equally."""

    how: Reduction
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Slice:
    axis: int
    start: int
    stop: int


@dataclass(frozen=True)
class Pad:
    """With zeros."""

    axis: int
    before: int
    after: int


@dataclass(frozen=True)
class Concat:
    axis: int


@dataclass(frozen=True)
class Gather:
    """`y[j] = x[indices[j]]` along an axis, which the axes of `indices` replace.

    On a target that pads its batches, a run-time index past the end marks padding, and gives 0.
    """

    axis: int


@dataclass(frozen=True)
class Segment:
    """`y[k]` is the sum or the maximum of the `x[j]` with `indices[j] = k`, and 0 if there are none.

    The axes of `indices` stand at `axis` in x. Padding is dropped, so the sum is the transpose of `Gather`.
    """

    how: Literal["sum", "max"]
    axis: int


@dataclass(frozen=True)
class Add:
    """Like `Multiply`, it takes two tensors of one rank, or one of rank 0, and broadcasts."""


@dataclass(frozen=True)
class Multiply:
    pass


@dataclass(frozen=True)
class Scale:
    factor: float


@dataclass(frozen=True)
class Map:
    """A function of `functions.py`, on each entry."""

    function: str
    exponent: float = 0.0


@dataclass(frozen=True)
class Einsum:
    """Of two tensors; every letter is in at least two of the three places, and once in each."""

    spec: str


@dataclass(frozen=True)
class Coupling:
    """An einsum of a constant, usually sparse, with two tensors: a Clebsch–Gordan product.

    `spec` lists the constant first, as in `oij,cib,cjb->cob`, and each of its letters stands in exactly
    one other place. `order` lists all the letters, outermost in memory first. The op stays whole
    through differentiation; `lower/couplings.py` then expands it as a backend's costs suggest.
    """

    coefficients: Data
    spec: str
    order: str


@dataclass(frozen=True)
class Convolve:
    """`y[..., p, o] = Σ x[..., p + w - window // 2, i] kernel[w, i, o]`, periodic in the cell p.

    x is (..., *grid, in) and the kernel (*window, in, out). With `spectral`, the window is the grid.
    """

    spectral: bool


@dataclass(frozen=True)
class Correlate:
    """`y[..., p, o] = Σ x[..., stride·p + dilation·w - margins, i] kernel[w, i, o]`, with zeros outside x.

    This is a framework's convolution layer, on up to three axes of cells. x is (..., *cells, in), and the
    kernel (*window, in, out). The last window ends exactly where the margin does.
    """

    window: Window
    margins: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Variable:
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


def letters(spec: str) -> list[str]:
    """Each operand's letters, and then the result's."""
    return spec.replace("->", ",").split(",")
