"""Spaces of invariants, each held in the least room that its structure allows.

A space has an orthonormal basis Q of shape (size, dimension), which is not formed. On rows,
`expand` multiplies by Q and `measure` by its adjoint.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from math import prod

import numpy as np

from emlpc.algebra.echelon import echelon, orthonormal_in_units
from emlpc.algebra.matrices import Array, Matrix
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics.limits import Limit
from emlpc.solve.certify import certified_residual
from emlpc.solve.irreps.decomposition import Isotypic
from emlpc.solve.linalg import adjoint, along_axes, generic


class Space(ABC):
    def __init__(self, size: int, dimension: int, dtype: np.dtype | type) -> None:
        self.size, self.dimension, self.dtype = size, dimension, np.dtype(dtype)

    @abstractmethod
    def expand(self, coefficients: Array) -> Array:
        """The vectors (count, size) that have these coefficients, (count, dimension)."""

    @abstractmethod
    def measure(self, vectors: Array) -> Array:
        """The inner products (count, dimension) of these vectors, (count, size), with the basis."""

    def project(self, vectors: Array) -> Array:
        """The nearest vector of the space to each row."""
        return self.expand(self.measure(vectors))

    def rows(self) -> Array:
        """The basis, one vector a row."""
        what = f"a dense basis of {self.dimension:,} vectors of size {self.size:,}"
        Limit.DENSE_BYTES.check(max(1, self.dimension) * self.size * self.dtype.itemsize, what)
        rows, step = np.empty((self.dimension, self.size), self.dtype), max(1, 2**21 // max(1, self.size))
        for start in range(0, self.dimension, step):
            chunk = rows[start : start + step]
            chunk[:] = self.expand(np.eye(len(chunk), self.dimension, start))
        return rows

    def sample(self) -> Array:
        """A generic vector of the space."""
        return self.expand(generic(1, self.dimension))


class Listed(Space):
    def __init__(self, rows: Array) -> None:
        super().__init__(rows.shape[1], len(rows), rows.dtype)
        self.listed = rows

    def expand(self, coefficients: Array) -> Array:
        return coefficients @ self.listed

    def measure(self, vectors: Array) -> Array:
        return adjoint(self.listed @ adjoint(vectors))


class Labelled(Space):
    """Vectors with disjoint supports. `labels()` gives each coordinate's vector and sign, on demand."""

    def __init__(self, size: int, dimension: int, labels: Callable[[], tuple[Array, Array]]) -> None:
        super().__init__(size, dimension, float)
        self.labels = labels

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        """Each coordinate's vector, and its value there."""
        index, signs = self.labels()
        return index, signs / np.sqrt(np.bincount(index, np.abs(signs)))[index]

    def expand(self, coefficients: Array) -> Array:
        index, values = self.entries
        return coefficients[:, index] * values

    def measure(self, vectors: Array) -> Array:
        index, values = self.entries
        sums = np.zeros((len(vectors), self.dimension), vectors.dtype)
        for total, vector in zip(sums, vectors, strict=True):
            np.add.at(total, index, vector * values)
        return sums


class Paired(Space):
    """The invariants of A ⊗ B, as the maps from B.T to A: each passes through one shared irreducible."""

    def __init__(self, pairs: Sequence[tuple[Isotypic, Isotypic]]) -> None:
        self.parts = [(a.copies, a.irrep.ends / np.sqrt(a.irrep.size), b.copies) for b, a in pairs]
        self.shapes = [(len(ends), len(a), len(b)) for a, ends, b in self.parts]
        a, _, b = self.parts[0]
        self.sides = a.shape[-1], b.shape[-1]
        super().__init__(prod(self.sides), sum(map(prod, self.shapes)), a.dtype)

    def expand(self, coefficients: Array) -> Array:
        count = len(coefficients)
        total = np.zeros((count, *self.sides), np.result_type(self.dtype, coefficients))
        blocks = np.split(coefficients, np.cumsum([prod(shape) for shape in self.shapes])[:-1], axis=1)
        for (a, ends, b), shape, block in zip(self.parts, self.shapes, blocks, strict=True):
            if block.any():
                mixed = np.tensordot(block.reshape(count, *shape), ends[:, None] @ b, ((1, 3), (0, 1)))
                total += adjoint(a.reshape(-1, self.sides[0])) @ mixed.reshape(count, -1, self.sides[1])
        return total.reshape(count, self.size)

    def measure(self, vectors: Array) -> Array:
        count, blocks = len(vectors), []
        for a, ends, b in self.parts:
            mixed = a.reshape(-1, self.sides[0]) @ vectors.reshape(count, *self.sides)
            block = np.tensordot(
                mixed.reshape(count, len(a), -1, self.sides[1]), (ends[:, None] @ b).conj(), ((2, 3), (2, 3))
            )
            blocks.append(block.swapaxes(1, 2).reshape(count, -1))
        return np.concatenate(blocks, axis=1)


class Skewed(Space):
    """A space solved in unitarised coordinates, taken back to the legs' own and made orthonormal."""

    def __init__(self, inner: Space, legs: Sequence[Leg], backs: Sequence[Array | None]) -> None:
        super().__init__(inner.size, inner.dimension, inner.dtype)
        self.inner, self.legs, self.backs = inner, legs, backs
        self.sizes = [leg.size for leg in legs]

    @cached_property
    def _listed(self) -> Listed:
        what = f"making {self.dimension:,} vectors orthonormal in these skew coordinates"
        Limit.DENSE_BYTES.check(self.dimension * self.size * self.dtype.itemsize, what)
        listed = Listed(np.linalg.qr(along_axes(self.backs, self.sizes, self.inner.rows()).T)[0].T)
        certified_residual(self.legs, listed.sample())  # nearly parallel vectors lose digits on the way
        return listed

    def expand(self, coefficients: Array) -> Array:
        return self._listed.expand(coefficients)

    def measure(self, vectors: Array) -> Array:
        return self._listed.measure(vectors)

    def sample(self) -> Array:
        if self.size * self.dimension**2 <= 1e9:
            return super().sample()
        return along_axes(self.backs, self.sizes, self.inner.sample())


class InUnits(Space):
    """A space that was solved without a summand's units, made orthonormal with them."""

    def __init__(self, inner: Space, summand: Summand) -> None:
        super().__init__(inner.size, inner.dimension, inner.dtype)
        self.inner, self.summand = inner, summand

    @cached_property
    def _listed(self) -> Listed:
        units = self.summand.units
        assert units is not None
        # With pivots on the largest units, the rows are far from parallel once the units are back.
        rows, pivots = echelon(self.inner.rows(), 0.0, rank=self.dimension, units=units)
        _, orthonormal = orthonormal_in_units(rows[np.argsort(-units[pivots], kind="stable")], units)
        return Listed(orthonormal)

    def expand(self, coefficients: Array) -> Array:
        return self._listed.expand(coefficients)

    def measure(self, vectors: Array) -> Array:
        return self._listed.measure(vectors)


class Turned(Space):
    """A space on the combinations `columns` of some index `tuples`, each axis in its own unitary basis."""

    def __init__(self, inner: Space, columns: Matrix, tuples: Array, bases: Sequence[Array]) -> None:
        self.sizes = [len(basis) for basis in bases]
        super().__init__(prod(self.sizes), inner.dimension, inner.dtype)
        self.inner, self.columns, self.tuples, self.bases = inner, columns, tuples, bases

    def expand(self, coefficients: Array) -> Array:
        vectors = np.zeros((len(coefficients), self.size), complex)
        vectors[:, self.tuples] = self.inner.expand(coefficients) @ self.columns.T
        return self._like(coefficients, along_axes(self.bases, self.sizes, vectors))

    def measure(self, vectors: Array) -> Array:
        turned = along_axes([adjoint(basis) for basis in self.bases], self.sizes, vectors)
        return self.inner.measure(self._like(vectors, turned[:, self.tuples] @ self.columns.conj()))

    def _like(self, given: Array, result: Array) -> Array:
        return result if np.result_type(self.dtype, given).kind == "c" else np.ascontiguousarray(result.real)


class Within(Space):
    """The space whose coefficients in `outer` lie in `inner`."""

    def __init__(self, outer: Space, inner: Space) -> None:
        super().__init__(outer.size, inner.dimension, np.result_type(outer.dtype, inner.dtype))
        self.outer, self.inner = outer, inner

    def expand(self, coefficients: Array) -> Array:
        return self.outer.expand(self.inner.expand(coefficients))

    def measure(self, vectors: Array) -> Array:
        return self.inner.measure(self.outer.measure(vectors))


class Kronecker(Space):
    """The Kronecker product of spaces. Together their axes are the axes `order` of a tensor of `shape`."""

    def __init__(self, parts: Sequence[Space], shape: Sequence[int], order: Sequence[int]) -> None:
        dtype = np.result_type(*(part.dtype for part in parts))
        super().__init__(prod(shape), prod(part.dimension for part in parts), dtype)
        self.parts = parts
        axes = [axis for axis in order if shape[axis] > 1]
        self.shape, self.written = [shape[axis] for axis in axes], np.argsort(axes)

    def expand(self, coefficients: Array) -> Array:
        vectors = _each_axis(coefficients, [(part.dimension, part.expand) for part in self.parts])
        return vectors.reshape(-1, *self.shape).transpose(0, *(self.written + 1)).reshape(-1, self.size)

    def measure(self, vectors: Array) -> Array:
        vectors = vectors.reshape(-1, *(self.shape[k] for k in self.written))
        vectors = vectors.transpose(0, *(np.argsort(self.written) + 1)).reshape(-1, self.size)
        return _each_axis(vectors, [(part.size, part.measure) for part in self.parts])


def _each_axis(rows: Array, steps: list[tuple[int, Callable[[Array], Array]]]) -> Array:
    """Each step maps the last axis and moves it to the front, so they end in their first order."""
    count = len(rows)
    for length, step in reversed(steps):
        mapped = step(rows.reshape(-1, length))
        rows = mapped.reshape(count, -1, mapped.shape[-1]).swapaxes(1, 2).reshape(count, -1)
    return rows


class Sum(Space):
    """Copies of spaces, each at its own coordinates. `places()` gives those: (copies, size of one)."""

    def __init__(
        self, size: int, parts: Sequence[tuple[int, Space]], places: Callable[[], list[Array]]
    ) -> None:
        dtype = np.result_type(float, *{space.dtype for _, space in parts})
        super().__init__(size, sum(copies * space.dimension for copies, space in parts), dtype)
        self.parts, self.places = parts, places

    def _pieces(self) -> Iterator[tuple[Space, Array, slice]]:
        start = 0
        for (copies, space), positions in zip(self.parts, self.places(), strict=True):
            if space.dimension:
                yield space, positions.ravel(), slice(start, start := start + copies * space.dimension)

    def expand(self, coefficients: Array) -> Array:
        vectors = np.zeros((len(coefficients), self.size), np.result_type(self.dtype, coefficients))
        for space, positions, own in self._pieces():
            if coefficients[:, own].any():
                expanded = space.expand(coefficients[:, own].reshape(-1, space.dimension))
                vectors[:, positions] = expanded.reshape(len(vectors), -1)
        return vectors

    def measure(self, vectors: Array) -> Array:
        coefficients = np.empty((len(vectors), self.dimension), np.result_type(self.dtype, vectors))
        for space, positions, own in self._pieces():
            measured = space.measure(vectors[:, positions].reshape(-1, space.size))
            coefficients[:, own] = measured.reshape(len(vectors), -1)
        return coefficients


def scattered(size: int, blocks: Sequence[Array], dtype: np.dtype | type) -> Space:
    """A space from each block's coordinates and then its orthonormal rows.

    No blocks at all give the zero space.
    """
    blocks = blocks or (np.zeros(0, int), np.zeros((0, 0), dtype))
    return Sum(size, [(1, Listed(rows)) for rows in blocks[1::2]], lambda: list(blocks[::2]))
