"""Tensors whose axes have names, so that a lowering need not know the order in which they are stored.

A tensor is constant along any axis that it lacks: a bias has no batch axis, and a mean no site axis.
Axes of size 1 are always left out. Results are stored in the order of their axes' `rank`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from string import ascii_letters

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.tensors import BATCH, Tensor
from emlpc.lower import build


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    rank: tuple[float, ...] = field(compare=False)

    def split(self, *parts: tuple[str, int]) -> list["Axis"]:
        """Axes that are stored where this one is, in the order given."""
        return [Axis(name, size, (*self.rank, k)) for k, (name, size) in enumerate(parts)]

    def resized(self, size: int) -> "Axis":
        return Axis(self.name, size, self.rank)


def stored(axes: Iterable[Axis]) -> list[Axis]:
    return sorted({axis for axis in axes if axis.size != 1}, key=lambda axis: (axis.rank, axis.name))


def size_of(axes: Iterable[Axis]) -> int:
    return prod(axis.size for axis in axes)


@dataclass(frozen=True, eq=False)
class Named:
    tensor: Tensor
    axes: tuple[Axis, ...]

    @staticmethod
    def of(tensor: Tensor | Array | float, axes: Iterable[Axis] = ()) -> "Named":
        """Name a tensor's entries, row-major."""
        kept = tuple(axis for axis in axes if axis.size != 1)
        tensor = tensor if isinstance(tensor, Tensor) else build.constant(tensor)
        return Named(build.reshape(tensor, [axis.size for axis in kept]), kept)

    @property
    def batched(self) -> bool:
        return BATCH in self.tensor.shape

    def aligned(self, axes: Sequence[Axis]) -> Tensor:
        """The tensor with these axes, of size 1 where it lacks one."""
        moved = build.transpose(self.tensor, [self.axes.index(axis) for axis in axes if axis in self.axes])
        return build.reshape(moved, [axis.size if axis in self.axes else 1 for axis in axes])

    def full(self, axes: Sequence[Axis]) -> Tensor:
        return build.broadcast(self.aligned(axes), [axis.size for axis in axes])

    def sorted(self) -> "Named":
        return Named.of(self.aligned(stored(self.axes)), stored(self.axes))

    def renamed(self, old: Sequence[Axis], new: Sequence[Axis]) -> "Named":
        names = dict(zip(old, new, strict=True))
        return Named(self.tensor, tuple(names.get(axis, axis) for axis in self.axes))

    def regrouped(self, old: Sequence[Axis], new: Sequence[Axis]) -> "Named":
        """Read the axes `old` as `new`, both row-major."""
        present = [k for k, axis in enumerate(self.axes) if axis in old]
        if not present:
            return self
        before = self.axes[: present[0]]
        after = [axis for axis in self.axes[present[0] :] if axis not in old]
        merged = [axis for axis in old if axis.size != 1]
        return Named.of(self.full([*before, *merged, *after]), [*before, *new, *after])

    def scaled(self, factor: float) -> "Named":
        return Named(build.scale(self.tensor, factor), self.axes)

    def summed(self, axes: Collection[Axis], mean: bool = False) -> "Named":
        gone = [k for k, axis in enumerate(self.axes) if axis in axes]
        result = Named(build.total(self.tensor, gone), tuple(axis for axis in self.axes if axis not in axes))
        present = size_of(self.axes[k] for k in gone)
        return result.scaled(1 / present if mean else size_of(axes) / present)

    def taken(self, axis: Axis, indices: range | Array, new: Axis) -> "Named":
        if axis not in self.axes:
            return self
        k = self.axes.index(axis)
        if isinstance(indices, range):
            tensor = build.part(self.tensor, k, indices.start, indices.stop)
        else:
            tensor = build.gather(self.tensor, k, indices)
        return Named.of(tensor, (*self.axes[:k], new, *self.axes[k + 1 :]))

    def at(self, axis: Axis, index: int) -> "Named":
        return self.taken(axis, range(index, index + 1), axis.resized(1))


def add(parts: Iterable[Named]) -> Named:
    """The sum, smallest parts first, so that broadcasting comes last."""

    def plus(a: Named, b: Named) -> Named:
        axes = stored(a.axes + b.axes)
        return Named.of(build.add(*_aligned(axes, a, b)), axes)

    some = sorted(parts, key=lambda x: (x.batched, abs(size_of(x.axes))))
    return reduce(plus, some) if some else Named.of(0.0)


def multiply(a: Named, b: Named) -> Named:
    axes = stored(a.axes + b.axes)
    return Named.of(build.multiply(*_aligned(axes, a, b)), axes)


def _aligned(axes: Sequence[Axis], *xs: Named) -> list[Tensor]:
    return [x.aligned(axes) if x.axes else x.tensor for x in xs]


def concat(parts: Sequence[tuple[Named, Axis]], new: Axis) -> Named:
    """Join each part along its own axis."""
    if len(parts) == 1:
        return parts[0][0].renamed([parts[0][1]], [new])
    axes = stored([new, *(axis for x, own in parts for axis in x.axes if axis != own)])
    tensors = [x.full([own if axis == new else axis for axis in axes]) for x, own in parts]
    return Named.of(build.concat(tensors, axes.index(new)), axes)


def contract(a: Named, b: Named, over: Collection[Axis] = ()) -> Named:
    """The product, summed over some axes."""
    shared = [axis for axis in over if axis in a.axes and axis in b.axes]
    a, b = (
        a.summed([k for k in over if k not in b.axes]),
        b.summed([k for k in over if k not in a.axes and k in b.axes]),
    )
    axes = stored(axis for axis in a.axes + b.axes if axis not in shared)
    per_sample = a.batched and b.batched
    # A product that broadcasts has a sum in its derivative, so it counts as a contraction too.
    if not shared and (set(a.axes) == set(b.axes) or not per_sample):
        return multiply(a, b)
    names = _letters([*a.axes, *b.axes])
    left, right, result = ("".join(names[axis] for axis in side) for side in (a.axes, b.axes, axes))
    return Named.of(build.einsum(f"{left},{right}->{result}", a.tensor, b.tensor, per_sample), axes)


def transform(x: Named, matrix: Array, old: Sequence[Axis], new: Sequence[Axis]) -> Named:
    """A constant matrix, of shape (size of `new`, size of `old`), applied to some axes."""
    matrix = matrix.reshape(size_of(new), size_of(old))
    diagonal = np.diagonal(matrix)
    if len(matrix) == matrix.shape[1] and np.count_nonzero(matrix) == np.count_nonzero(diagonal):
        x = x.regrouped(old, new)
        if np.ptp(diagonal) < 1e-15 * np.abs(diagonal).max():
            return x.scaled(float(diagonal[0]))
        return multiply(x, Named.of(diagonal, new))
    return contract(Named.of(matrix, [*new, *old]), x, old)


def _letters(axes: Sequence[Axis]) -> dict[Axis, str]:
    """A letter for each axis: one from its name if that is free."""
    letters: dict[Axis, str] = {}
    for axis in dict.fromkeys(sorted(axes, key=lambda axis: axis.size != BATCH)):
        letters[axis] = next(
            c for c in axis.name + ascii_letters if c in ascii_letters and c not in letters.values()
        )
    return letters
