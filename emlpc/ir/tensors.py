"""The tensor program's operations. They know no group theory, and are closed under differentiation.

A shape may hold `BATCH` once. No reshape merges that axis with another, so it can be sharded.
"""

from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from typing import TypeAlias

from emlpc.algebra.matrices import Array

BATCH = -1


@dataclass(frozen=True, eq=False)
class Data:
    """An array that is compared by value."""

    array: Array = field(repr=False)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return self.array.shape, self.array.dtype.kind, sha256(self.array.tobytes()).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Data) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@dataclass(frozen=True)
class Argument:
    """An input, of shape (BATCH, size)."""

    name: str


@dataclass(frozen=True)
class Parameter:
    name: str


@dataclass(frozen=True)
class Constant:
    """Float64, to be cast to the weights' dtype."""

    data: Data


@dataclass(frozen=True)
class Blank:
    """A zero for each sample. Adding it is the only way to gain the batch axis."""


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
    """Axes of size 1 grow to the result's. None of them becomes the batch axis."""


@dataclass(frozen=True)
class Sum:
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
    """`y[j] = x[indices[j]]` along an axis."""

    axis: int
    indices: Data


@dataclass(frozen=True)
class Scatter:
    """`y[indices[j]] += x[j]` along an axis, from zeros."""

    axis: int
    indices: Data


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
    """One of the language's functions (`gelu` in its tanh form), `sign`, `step` (1 above 0, else 0),
    `power`, or `guarded_power`, which is 0 up to `NORM_FLOOR`."""

    function: str
    exponent: float = 0.0


@dataclass(frozen=True)
class Einsum:
    """Of two tensors; every letter is in at least two of the three places, and once in each.

    `per_sample` marks products too small for a matrix kernel, where short sums are best written out.
    """

    spec: str
    per_sample: bool = False


@dataclass(frozen=True)
class Convolve:
    """`y[..., p, o] = Σ x[..., p + w - window // 2, i] kernel[w, i, o]`, periodic in the cell p.

    x is (..., *grid, in) and the kernel (*window, in, out). With `spectral`, the window is the grid.
    """

    spectral: bool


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
    | Sum
    | Slice
    | Pad
    | Concat
    | Gather
    | Scatter
    | Add
    | Multiply
    | Scale
    | Map
    | Einsum
    | Convolve
    | Variable
)


@dataclass(frozen=True, eq=False)
class Tensor:
    op: TensorOp
    inputs: tuple["Tensor", ...] = field(repr=False)
    shape: tuple[int, ...]

    @property
    def value(self) -> Array | None:
        """The array, if this is a constant."""
        return self.op.data.array if isinstance(self.op, Constant) else None
