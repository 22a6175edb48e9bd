"""Tensors whose axes have names, so that a lowering need not know the order in which they are stored.

A tensor is constant along any axis that it lacks: a bias has no batch axis, and a mean no site axis.
Axes of size 1 are always left out. Results are stored in the order of their axes' `rank`.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from string import ascii_letters
from typing import Literal

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import build
from emlpc.ir.sizes import Size, Symbol, per_row, symbols
from emlpc.ir.tensors import Coupling, Data, Reduction, Tensor


@dataclass(frozen=True)
class Axis:
    """An axis of a lower `rank` is stored further out."""

    name: str
    size: Size
    rank: tuple[float, ...] = field(compare=False)

    def split(self, *parts: tuple[str, Size]) -> list["Axis"]:
        """Axes that are stored where this one is, in the order given."""
        return [Axis(name, size, (*self.rank, k)) for k, (name, size) in enumerate(parts)]

    def resized(self, size: Size) -> "Axis":
        return Axis(self.name, size, self.rank)


def stored(axes: Iterable[Axis]) -> list[Axis]:
    """The axes that a tensor holds, in their order in memory."""
    return sorted({axis for axis in axes if axis.size != 1}, key=lambda axis: (axis.rank, axis.name))


def size_of(axes: Iterable[Axis]) -> int:
    """The entries on these axes, for each row of any symbolic ones."""
    return per_row(axis.size for axis in axes)


@dataclass(frozen=True, eq=False)
class Named:
    tensor: Tensor
    axes: tuple[Axis, ...]

    @staticmethod
    def of(tensor: Tensor | Array | float, axes: Iterable[Axis] = ()) -> "Named":
        """Name a tensor's entries, row-major."""
        kept = tuple(axis for axis in axes if axis.size != 1)
        assert len(set(kept)) == len(kept), f"an axis is named twice in {kept}"
        tensor = tensor if isinstance(tensor, Tensor) else build.constant(tensor)
        return Named(build.reshape(tensor, [axis.size for axis in kept]), kept)

    @property
    def batched(self) -> bool:
        """Whether it has rows of data, as opposed to being made of weights and constants."""
        return bool(symbols(self.tensor.shape))

    def aligned(self, axes: Sequence[Axis]) -> Tensor:
        """The tensor with these axes, of size 1 where it lacks one."""
        moved = build.transpose(self.tensor, [self.axes.index(axis) for axis in axes if axis in self.axes])
        return build.reshape(moved, [axis.size if axis in self.axes else 1 for axis in axes])

    def full(self, axes: Sequence[Axis]) -> Tensor:
        """The tensor with these axes, repeated along those that it lacks."""
        return build.broadcast(self.aligned(axes), [axis.size for axis in axes])

    def having(self, axes: Iterable[Axis]) -> "Named":
        """The same value, repeated along any of these axes that it lacks."""
        every = stored([*self.axes, *axes])
        return Named(self.full(every), tuple(every))

    def sorted(self) -> "Named":
        return self.having([])

    def mapped(self, function: str, exponent: float = 0.0) -> "Named":
        return Named(build.apply(function, self.tensor, exponent), self.axes)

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

    def reduced(self, axes: Collection[Axis], how: Reduction = "sum") -> "Named":
        """Reduce along some axes.

        Along one that it lacks, a sum is a multiple, and a mean or a maximum changes nothing.
        """
        gone = [k for k, axis in enumerate(self.axes) if axis in axes]
        kept = tuple(axis for axis in self.axes if axis not in axes)
        result = Named(build.reduce(self.tensor, gone, how), kept)
        lacking = [axis for axis in axes if axis not in self.axes]
        return result.scaled(size_of(lacking)) if how == "sum" else result

    def taken(self, axis: Axis, indices: range | Array, new: Axis) -> "Named":
        if axis not in self.axes:
            return self
        k = self.axes.index(axis)
        if isinstance(indices, range):
            tensor = build.part(self.tensor, k, indices.start, indices.stop)
        else:
            tensor = build.gather(self.tensor, k, indices)
        return Named.of(tensor, (*self.axes[:k], new, *self.axes[k + 1 :]))

    def gathered(self, axis: Axis, index: "Named") -> "Named":
        """`self[index]` along an axis, which the index's axes replace."""
        if axis not in self.axes:
            return self
        k = self.axes.index(axis)
        tensor = build.gather(self.tensor, k, index.tensor)
        return Named(tensor, (*self.axes[:k], *index.axes, *self.axes[k + 1 :]))

    def segmented(self, index: "Named", axis: Axis, how: Literal["sum", "max"]) -> "Named":
        """Each entry along the index's axes, reduced into the place along `axis` that the index names."""
        others = [own for own in self.axes if own not in index.axes]
        k = sum(own.rank < axis.rank for own in others)
        x = self.full([*others[:k], *index.axes, *others[k:]])
        return Named(build.segment(x, k, index.tensor, axis.size, how), (*others[:k], axis, *others[k:]))

    def at(self, axis: Axis, index: int) -> "Named":
        return self.taken(axis, range(index, index + 1), axis.resized(1))


def add(parts: Iterable[Named]) -> Named:
    """The sum, smallest parts first, so that broadcasting comes last."""

    def plus(a: Named, b: Named) -> Named:
        axes = stored(a.axes + b.axes)
        return Named.of(build.add(*_aligned(axes, a, b)), axes)

    some = sorted(parts, key=lambda x: (x.batched, size_of(x.axes)))
    return reduce(plus, some) if some else Named.of(0.0)


def multiply(a: Named, b: Named) -> Named:
    axes = stored(a.axes + b.axes)
    return Named.of(build.multiply(*_aligned(axes, a, b)), axes)


def where(mask: Named, x: Named, otherwise: float) -> Named:
    """x where the mask is positive."""
    axes = stored(mask.axes + x.axes)
    positive, chosen = map(build.Formula, _aligned(axes, mask, x))
    return Named.of((positive > 0).where(chosen, otherwise).tensor, axes)


def _aligned(axes: Sequence[Axis], *xs: Named) -> list[Tensor]:
    return [x.aligned(axes) if x.axes else x.tensor for x in xs]


def concat(parts: Sequence[tuple[Named, Axis]], new: Axis) -> Named:
    """Join each part along its own axis."""
    if len(parts) == 1:
        return parts[0][0].renamed([parts[0][1]], [new])
    axes = stored([new, *(axis for x, own in parts for axis in x.axes if axis != own)])
    tensors = [x.full([own if axis == new else axis for axis in axes]) for x, own in parts]
    return Named.of(build.concat(tensors, axes.index(new)), axes)


def _summed_alone(a: Named, b: Named, over: Collection[Axis]) -> tuple[Named, Named, list[Axis]]:
    """A sum over an axis that only one factor has is taken before the product. The rest are shared."""
    shared = [axis for axis in over if axis in a.axes and axis in b.axes]
    only_b = [axis for axis in over if axis not in a.axes and axis in b.axes]
    return a.reduced([axis for axis in over if axis not in b.axes]), b.reduced(only_b), shared


def contract(a: Named, b: Named, over: Collection[Axis] = ()) -> Named:
    """The product, summed over some axes."""
    a, b, shared = _summed_alone(a, b, over)
    # A product of data that broadcasts has a sum in its derivative, so it counts as a contraction too.
    if not shared and (set(a.axes) == set(b.axes) or not (a.batched and b.batched)):
        return multiply(a, b)
    axes = stored(axis for axis in a.axes + b.axes if axis not in shared)
    left, right, result = _spelt(a.axes, b.axes, axes)
    return Named.of(build.einsum(f"{left},{right}->{result}", a.tensor, b.tensor), axes)


def couple(coefficients: Array, axes: Sequence[Axis], a: Named, b: Named, over: Collection[Axis]) -> Named:
    """Contract a and b with constant `coefficients`, whose last two `axes` are summed with a's and b's."""
    *_, left, right = axes
    a, b, shared = _summed_alone(a.having([left]), b.having([right]), over)
    own = [axis for axis in axes if axis.size != 1]
    every = stored([*own, *a.axes, *b.axes])
    kept = [axis for axis in every if axis not in (left, right, *shared)]
    *sides, result, order = _spelt(own, a.axes, b.axes, kept, every)
    data = Data(coefficients.reshape([size_of([axis]) for axis in own]))
    op = Coupling(data, f"{','.join(sides)}->{result}", order)
    return Named.of(build.coupling(op, a.tensor, b.tensor), kept)


def transform(x: Named, matrix: Array, old: Sequence[Axis], new: Sequence[Axis]) -> Named:
    """Apply a constant matrix, (size of `new`, size of `old`), to some axes. An axis may be in both."""
    matrix = matrix.reshape(size_of(new), size_of(old))
    diagonal = np.diagonal(matrix)
    if len(matrix) == matrix.shape[1] and np.count_nonzero(matrix) == np.count_nonzero(diagonal):
        x = x.regrouped(old, new)
        if np.ptp(diagonal) < 1e-15 * np.abs(diagonal).max():
            return x.scaled(float(diagonal[0]))
        return multiply(x, Named.of(diagonal, new))
    summed = [replace(axis, name=f"{axis.name}'") if axis in new else axis for axis in old]
    return contract(Named.of(matrix, [*new, *summed]), x.renamed(old, summed), summed)


def _spelt(*sides: Sequence[Axis]) -> list[str]:
    """Each side in einsum letters. An axis gets a letter of its name if one is free; rows choose first."""
    axes = sorted((axis for side in sides for axis in side), key=lambda a: not isinstance(a.size, Symbol))
    letters: dict[Axis, str] = {}
    for axis in dict.fromkeys(axes):
        free = (c for c in axis.name + ascii_letters if c in ascii_letters and c not in letters.values())
        letters[axis] = next(free)
    return ["".join(letters[axis] for axis in side) for side in sides]
