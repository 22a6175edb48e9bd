"""A matrix group: a direct product of factors, each given by generators."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import sha256
from math import prod

import numpy as np

from emlpc.algebra.matrices import ROUNDING, Array, Matrix, digest, distance, identity, largest, tidy
from emlpc.algebra.units import to_written

DEFAULT_TOLERANCE = 1e-12
FEWEST_LETTERS = 24


@dataclass(frozen=True, eq=False)
class Generator:
    """A discrete or Lie generator. `name` is for messages only: `mirror`, `rotations[2]`."""

    name: str
    lie: bool
    matrix: Matrix

    def __post_init__(self) -> None:
        object.__setattr__(self, "matrix", tidy(self.matrix))

    @cached_property
    def scale(self) -> float:
        """The size against which an image's error counts. A Lie generator's own scale means nothing."""
        return (largest(self.matrix) or 1.0) if self.lie else 1.0

    def is_trivial_on(self, image: Matrix) -> bool:
        """Whether an image of this generator moves nothing, to rounding."""
        change = largest(image) if self.lie else distance(image, identity(image.shape[0]))
        return not change > ROUNDING * self.scale


@dataclass(frozen=True, eq=False)
class Factor:
    """One factor of a direct product, on `size` coordinates. `grid` is the shape of those coordinates.

    The generators are in balanced coordinates, and `units` leads back to the written ones (see `units.py`).
    `tolerance` bounds the error of each balanced entry. Build one with `declare_group`.
    """

    name: str
    size: int
    generators: tuple[Generator, ...]
    tolerance: float = DEFAULT_TOLERANCE
    grid: tuple[int, ...] | None = None
    units: Array | None = None

    @property
    def written_generators(self) -> list[Generator]:
        return [replace(own, matrix=to_written(own.matrix, self.units)) for own in self.generators]

    @property
    def is_exact(self) -> bool:
        """Whether rounding is the only error in the generators."""
        return self.tolerance <= DEFAULT_TOLERANCE

    @property
    def least_step(self) -> float:
        """How far from the identity a discrete generator must be to stand out of its error."""
        return max(1e-10, 4 * self.tolerance)

    @cached_property
    def moving(self) -> tuple[int, ...]:
        """The numbers of the generators that move anything."""
        return tuple(k for k, own in enumerate(self.generators) if not own.is_trivial_on(own.matrix))

    @property
    def letters(self) -> int:
        """The size of the alphabet in which random elements are spelt: see `elements.py`."""
        return max(FEWEST_LETTERS, 2 * len(self.moving)) if self.moving else 0

    @cached_property
    def digest(self) -> bytes:
        hashed = sha256(repr((self.size, self.tolerance, self.grid)).encode())
        for generator in self.generators:
            hashed.update(bytes([generator.lie]) + digest(generator.matrix))
        if self.units is not None:
            hashed.update(self.units.tobytes())
        return hashed.digest()


@dataclass(frozen=True, eq=False)
class Group:
    """Equal groups have equal generators, whatever their names."""

    name: str
    factors: tuple[Factor, ...]

    @property
    def size(self) -> int:
        return prod(factor.size for factor in self.factors)

    @cached_property
    def generators(self) -> tuple[Generator, ...]:
        """Every factor's generators, in order. A leg's images follow this order."""
        return tuple(generator for factor in self.factors for generator in factor.generators)

    @cached_property
    def owners(self) -> tuple[int, ...]:
        """The factor of each generator."""
        return tuple(k for k, factor in enumerate(self.factors) for _ in factor.generators)

    @cached_property
    def tolerance(self) -> float:
        return max(factor.tolerance for factor in self.factors)

    @cached_property
    def digest(self) -> bytes:
        return sha256(b"".join(factor.digest for factor in self.factors)).digest()

    def generators_of(self, factor: int) -> range:
        """Where one factor's generators lie among the group's."""
        start = sum(len(earlier.generators) for earlier in self.factors[:factor])
        return range(start, start + len(self.factors[factor].generators))

    def sample(self, rng: "np.random.Generator") -> "Element":
        """A random element: close to uniform in a compact group, and of moderate norm in any other."""
        counts = (factor.letters for factor in self.factors)
        return Element(
            self, tuple(tuple(rng.permutation(n)[: rng.binomial(n, 0.5)].tolist()) for n in counts)
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __mul__(self, other: "Group") -> "Group":
        return Group(f"{self.name} * {other.name}", self.factors + other.factors)

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Element:
    """A word for each factor of a group, in that factor's alphabet. `images` keeps its value on legs."""

    group: Group
    words: tuple[tuple[int, ...], ...]
    images: dict[bytes, Matrix] = field(default_factory=dict, compare=False, repr=False)
