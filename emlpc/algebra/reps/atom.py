"""An atom: a representation given by its generators' images, and not written as a sum or a product."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import sha256
from math import ceil, prod

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array, Matrix, distance, identity, kron, largest, tidy
from emlpc.diagnostics.limits import Limit


@dataclass(frozen=True, eq=False)
class Atom:
    """`images` follows `group.generators`; None stands for a generator that acts trivially.

    Atoms are equal when their images are, within tolerance. `digest` tells exact values apart.
    `name` is source text for the atom. `rank` counts the generator entries multiplied in an entry of
    an image, and so how many times their error it may hold. Build one with `Atom.of`.
    """

    group: Group
    name: str
    size: int
    images: tuple[Matrix | None, ...]
    rank: int = 1

    @staticmethod
    def of(group: Group, name: str, size: int, images: Iterable[Matrix | None], rank: int = 1) -> "Atom":
        """Tidy the images, dropping those that are trivial and imaginary parts that are rounding."""
        kept: list[Matrix | None] = []
        for generator, image in zip(group.generators, images, strict=True):
            if image is not None:
                rounding = matrices.ROUNDING * generator.scale
                if np.iscomplexobj(image) and largest(image.imag) <= rounding:
                    image = image.real
                moves = largest(image) if generator.lie else distance(image, identity(size))
                image = tidy(image) if moves > rounding else None
            kept.append(image)
        return Atom(group, name, size, tuple(kept), rank)

    @staticmethod
    def base(group: Group, factor: int) -> "Atom":
        """The rep by which a factor is declared."""
        name = "V" if len(group.factors) == 1 else f"V[{factor}]"
        owned = zip(group.generators, group.owners, strict=True)
        images = (generator.matrix if owner == factor else None for generator, owner in owned)
        return Atom.of(group, name, group.factors[factor].size, images)

    @staticmethod
    def product(group: Group, name: str, atoms: Sequence["Atom"]) -> "Atom":
        """The tensor product, multiplied out."""
        if len(atoms) == 1:
            return atoms[0]
        images = (product_image(group, atoms, k) for k in range(len(group.generators)))
        size, rank = prod(atom.size for atom in atoms), sum(atom.rank for atom in atoms)
        return Atom.of(group, name, size, images, max(rank, 1))

    def image(self, k: int) -> Matrix:
        """Generator k's image, written out even if it is trivial."""
        image = self.images[k]
        if image is not None:
            return image
        return identity(self.size) * (0.0 if self.group.generators[k].lie else 1.0)

    def slack(self, k: int) -> float:
        """How far two values of generator k's image may differ and still be the same."""
        group, image = self.group, self.images[k]
        tolerance = self.rank * group.factors[group.owners[k]].tolerance
        return 4 * tolerance * max(group.generators[k].scale, 0.0 if image is None else largest(image))

    def _moving(self) -> list[tuple[int, Matrix]]:
        return [(k, image) for k, image in enumerate(self.images) if image is not None]

    @cached_property
    def support(self) -> frozenset[int]:
        """The factors of the group that act on this atom."""
        return frozenset(self.group.owners[k] for k, _ in self._moving())

    @cached_property
    def is_complex(self) -> bool:
        return any(np.iscomplexobj(image) for _, image in self._moving())

    @cached_property
    def is_trivial(self) -> bool:
        return self == replace(self, images=(None,) * len(self.images))

    @cached_property
    def permutations(self) -> tuple[tuple[Array, Array] | None, ...] | None:
        """Each image as `(index, signs)`, or None where it is trivial; None unless all have that form."""
        found: list[tuple[Array, Array] | None] = [None] * len(self.images)
        for k, image in self._moving():
            if self.group.generators[k].lie:
                if largest(image) > self.slack(k):
                    return None
            elif (permutation := matrices.signed_permutation(image, self.slack(k))) is None:
                return None
            else:
                found[k] = permutation
        return tuple(found)

    @cached_property
    def is_permutation(self) -> bool:
        """Whether the group only permutes the coordinates, without signs: they are then sites."""
        return self.permutations is not None and all(p is None or p[1].min() > 0 for p in self.permutations)

    @cached_property
    def is_orthogonal(self) -> bool:
        """Whether the group keeps lengths (so: unitary, if the atom is complex)."""
        return self.dual == self.conjugate

    @cached_property
    def dual(self) -> "Atom":
        if self.permutations is not None:
            return self
        images = (
            None if image is None else (-image if generator.lie else matrices.inverse(image)).T
            for generator, image in zip(self.group.generators, self.images, strict=True)
        )
        name = self.name.removesuffix(".T") if self.name.endswith(".T") else f"{self.name}.T"
        dual = Atom.of(self.group, name, self.size, images, self.rank)
        return self if dual == self else dual

    @cached_property
    def conjugate(self) -> "Atom":
        if not self.is_complex:
            return self
        images = (None if image is None else image.conj() for image in self.images)
        return Atom.of(self.group, f"conj({self.name})", self.size, images, self.rank)

    @cached_property
    def digest(self) -> bytes:
        values = b"".join(map(matrices.digest, self.images))
        return sha256(self.group.digest + str(self.size).encode() + values).digest()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Atom) or self.size != other.size or self.group != other.group:
            return False
        return self.digest == other.digest or all(
            a is b or distance(self.image(k), other.image(k)) <= max(self.slack(k), other.slack(k))
            for k, (a, b) in enumerate(zip(self.images, other.images, strict=True))
        )

    def __hash__(self) -> int:
        return self.size  # nothing finer survives a change within tolerance

    def __repr__(self) -> str:
        return self.name


def product_image(group: Group, atoms: Sequence[Atom], k: int) -> Matrix | None:
    """Generator k on a tensor product: ⊗ of the images, or their Kronecker sum for a Lie generator."""
    if all(atom.images[k] is None for atom in atoms):
        return None
    if (size := prod(atom.size for atom in atoms)) > matrices.DENSE_UP_TO:
        per_row = [matrices.count_entries(atom.image(k)) / atom.size for atom in atoms]
        fill = sum(per_row) if group.generators[k].lie else prod(per_row)
        Limit.TUPLES.check(size * ceil(fill), "multiplying out this tensor product")
    total = atoms[0].image(k)
    for atom in atoms[1:]:
        if group.generators[k].lie:
            total = kron(total, identity(atom.size)) + kron(identity(total.shape[0]), atom.image(k))
        else:
            total = kron(total, atom.image(k))
    return total
