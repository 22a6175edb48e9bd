"""A leg: a representation given by its generators' images, and not written as a sum or a product."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from hashlib import sha256
from math import ceil, prod

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.groups.group import Group
from emlpc.algebra.matrices import Array, Matrix, distance, identity, kron, largest, tidy
from emlpc.algebra.scaling import reciprocal, without_small
from emlpc.algebra.units import (
    Balanced,
    balanced,
    exact_units,
    in_range,
    mixed_sets,
    normalised,
    to_balanced,
    to_written,
)
from emlpc.diagnostics.limits import Limit


@dataclass(frozen=True, eq=False)
class Leg:
    """`images` follows `group.generators`; None stands for a generator that acts trivially.

    The images are in balanced coordinates. The written ones are `units * balanced`, and None stands for
    ordinary units, which stay in the images (see `units.py`).

    Legs are equal when their images and units are, within tolerance. `digest` tells exact values apart.
    `name` is source text for the leg. `rank` counts the generator entries multiplied in an entry of
    an image, and so how many times their error it may hold. Build one with `Leg.from_written`
    from a program's own matrices, and with `Leg.of` from other legs' images.
    A leg that `real` made remembers the complex legs that it holds, as `realifies`.
    """

    group: Group
    name: str
    size: int
    images: tuple[Matrix | None, ...]
    rank: int = 1
    units: Array | None = None
    realifies: tuple["Leg", ...] = ()

    @staticmethod
    def of(
        group: Group,
        name: str,
        size: int,
        images: Iterable[Matrix | None],
        rank: int = 1,
        units: Array | None = None,
    ) -> "Leg":
        """Tidy the images, dropping those that are trivial and imaginary parts that are rounding."""
        kept: list[Matrix | None] = []
        for generator, image in zip(group.generators, images, strict=True):
            if image is not None:
                rounding = matrices.ROUNDING * generator.scale
                if np.iscomplexobj(image) and largest(image.imag) <= rounding:
                    image = image.real
                image = None if generator.is_trivial_on(image) else tidy(image)
            kept.append(image)
        return Leg(group, name, size, tuple(kept), rank, units)

    @staticmethod
    def from_written(
        group: Group, name: str, size: int, images: Iterable[Matrix | None], rank: int = 1
    ) -> "Leg":
        """A leg from images in the written coordinates, whatever their units."""
        draft = Leg(group, name, size, tuple(images), rank)
        return draft._with(balanced(*draft._to_balance()))

    def in_units(self, units: Array | None) -> "Leg":
        """The leg with the same images, whose written coordinates are `units` times theirs."""
        return self if units is None else self._with(normalised(self._to_balance()[0], units))

    def _to_balance(self) -> tuple[list[Matrix], list[float | None], float]:
        """The images that are not trivial, their scales, and the error of their entries."""
        moving = self._moving()
        scales: list[float | None] = [self.group.generators[k].scale for k, _ in moving]
        return [image for _, image in moving], scales, self.rank * self.group.tolerance

    def _with(self, found: Balanced) -> "Leg":
        remaining = iter(found.matrices)
        images = [None if image is None else next(remaining) for image in self.images]
        return Leg.of(self.group, self.name, self.size, images, self.rank, found.units)

    @staticmethod
    def base(group: Group, factor: int) -> "Leg":
        """The rep by which a factor is declared."""
        name = "V" if len(group.factors) == 1 else f"V[{factor}]"
        owned = zip(group.generators, group.owners, strict=True)
        images = (generator.matrix if owner == factor else None for generator, owner in owned)
        own = group.factors[factor]
        return Leg.of(group, name, own.size, images, units=own.units)

    @staticmethod
    def product(group: Group, name: str, legs: Sequence["Leg"]) -> "Leg":
        """The tensor product, multiplied out."""
        if len(legs) == 1:
            return legs[0]
        images = (product_image(group, legs, k) for k in range(len(group.generators)))
        size, rank = prod(leg.size for leg in legs), sum(leg.rank for leg in legs)
        return Leg.of(group, name, size, images, max(rank, 1), product_units(legs))

    def image(self, k: int) -> Matrix:
        """Generator k's image, written out even if it is trivial."""
        image = self.images[k]
        if image is not None:
            return image
        return identity(self.size) * (0.0 if self.group.generators[k].lie else 1.0)

    def written_images(self) -> list[Matrix | None]:
        return [None if image is None else to_written(image, self.units) for image in self.images]

    def without_errors(self, rounding_only: bool = False) -> "Leg":
        """The leg with 0 for the entries that may be 0, so that no change of units can magnify them."""
        images = list(self.images)
        for k, image in self._moving():
            rounding = matrices.ROUNDING * max(self.group.generators[k].scale, largest(image))
            images[k] = without_small(image, rounding if rounding_only else self.error(k))
        return replace(self, images=tuple(images))

    @cached_property
    def balanced(self) -> "Leg":
        """The same rep, written in its balanced coordinates."""
        return self if self.units is None else replace(self, units=None)

    @cached_property
    def without_units(self) -> tuple["Leg", Array | None]:
        """The balanced leg and its units, with ordinary units taken out too, as a high power needs."""
        units = exact_units(*self._to_balance()) if self.units is None else None
        if units is None:
            return self.balanced, self.units
        images = (None if image is None else to_balanced(image, units) for image in self.images)
        return Leg.of(self.group, self.name, self.size, images, self.rank), units

    @cached_property
    def mixed_sets(self) -> Array:
        """A label for each coordinate, shared by those that the group mixes. Each set has its own scale."""
        return mixed_sets(self.without_errors()._to_balance()[0], self.size)

    def error(self, k: int) -> float:
        """The most by which the group's tolerance lets an entry of generator k's image be off."""
        group, image = self.group, self.images[k]
        tolerance = self.rank * group.factors[group.owners[k]].tolerance
        return tolerance * max(group.generators[k].scale, 0.0 if image is None else largest(image))

    def step(self, k: int) -> float:
        """How far generator k's image is from doing nothing."""
        image = self.images[k]
        if image is None:
            return 0.0
        return largest(image) if self.group.generators[k].lie else distance(image, identity(self.size))

    def slack(self, k: int) -> float:
        """How far two values of generator k's image may differ and still be the same.

        Both have their error, and computing one from the other, as a dual's inverse does, may double it.
        """
        return 4 * self.error(k)

    def _moving(self) -> list[tuple[int, Matrix]]:
        return [(k, image) for k, image in enumerate(self.images) if image is not None]

    @cached_property
    def support(self) -> frozenset[int]:
        """The factors of the group that act on this leg."""
        return frozenset(self.group.owners[k] for k, _ in self._moving())

    @cached_property
    def is_complex(self) -> bool:
        return any(np.iscomplexobj(image) for _, image in self._moving())

    @cached_property
    def is_trivial(self) -> bool:
        return all(self.step(k) <= self._near(k) for k, _ in self._moving())

    def _near(self, k: int) -> float:
        """How far an image may lie from an exact matrix that it stands for. Only the image has an error."""
        is_exact = self.group.factors[self.group.owners[k]].is_exact
        return self.slack(k) if is_exact else self.error(k) * (1 + 1e-9)

    @cached_property
    def permutations(self) -> tuple[tuple[Array, Array] | None, ...] | None:
        """Each image as `(index, signs)`, or None where it is trivial; None unless all have that form."""
        if self.units is not None:  # the written images rescale too
            return None
        found: list[tuple[Array, Array] | None] = [None] * len(self.images)
        for k, image in self._moving():
            if self.group.generators[k].lie:
                if largest(image) > self._near(k):
                    return None
            elif (permutation := matrices.signed_permutation(image, self._near(k))) is None:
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
        """Whether the group keeps lengths (so: unitary, if the leg is complex)."""
        return self.dual == self.conjugate

    @cached_property
    def dual(self) -> "Leg":
        if self.permutations is not None:
            return self
        images = (
            None if image is None else (-image if generator.lie else matrices.inverse(image)).T
            for generator, image in zip(self.group.generators, self.images, strict=True)
        )
        name = self.name.removesuffix(".T") if self.name.endswith(".T") else f"{self.name}.T"
        dual = Leg.of(self.group, name, self.size, images, self.rank, reciprocal(self.units))
        if dual == self:
            return self
        return replace(dual, realifies=tuple(leg.conjugate.dual for leg in self.realifies))

    @cached_property
    def conjugate(self) -> "Leg":
        if not self.is_complex:
            return self
        images = (None if image is None else image.conj() for image in self.images)
        return Leg.of(self.group, f"conj({self.name})", self.size, images, self.rank, self.units)

    @cached_property
    def digest(self) -> bytes:
        values = b"".join(map(matrices.digest, self.images))
        units = b"" if self.units is None else self.units.tobytes()
        return sha256(self.group.digest + str(self.size).encode() + values + units).digest()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Leg) or self.size != other.size or self.group != other.group:
            return False
        if self.digest == other.digest:
            return True
        return self._has_units_of(other) and all(
            self._has_image_of(other, k) for k in range(len(self.images))
        )

    def _has_image_of(self, other: "Leg", k: int) -> bool:
        if self.images[k] is other.images[k]:
            return True
        apart, slack = distance(self.image(k), other.image(k)), max(self.slack(k), other.slack(k))
        if apart > slack or self.group.factors[self.group.owners[k]].is_exact:
            return apart <= slack
        # Two small turns are near each other even if one is twice the other, and their powers are not.
        step = max(self.step(k), other.step(k))
        return apart <= step / 4 or step <= slack / 2

    def _has_units_of(self, other: "Leg") -> bool:
        if self.units is None and other.units is None:
            return True
        ratios = (1.0 if self.units is None else self.units) / (1.0 if other.units is None else other.units)
        return bool(np.abs(np.log(ratios)).max() <= 4 * max(self.rank, other.rank) * self.group.tolerance)

    def __hash__(self) -> int:
        return self.size  # nothing finer survives a change within tolerance

    def __repr__(self) -> str:
        return self.name


def product_units(legs: Sequence[Leg]) -> Array | None:
    """The unit of each coordinate of a tensor product; None if all are ordinary."""
    if all(leg.units is None for leg in legs):
        return None
    Limit.TUPLES.check(prod(leg.size for leg in legs), "the units of this tensor product")
    factors = (np.ones(leg.size) if leg.units is None else leg.units for leg in legs)
    return reduce(lambda left, right: in_range(np.kron(left, right)), factors)


def product_image(group: Group, legs: Sequence[Leg], k: int) -> Matrix | None:
    """Generator k on a tensor product: ⊗ of the images, or their Kronecker sum for a Lie generator."""
    if all(leg.images[k] is None for leg in legs):
        return None
    if (size := prod(leg.size for leg in legs)) > matrices.DENSE_UP_TO:
        per_row = [matrices.count_entries(leg.image(k)) / leg.size for leg in legs]
        fill = sum(per_row) if group.generators[k].lie else prod(per_row)
        Limit.TUPLES.check(size * ceil(fill), "multiplying out this tensor product")
    total = legs[0].image(k)
    for leg in legs[1:]:
        if group.generators[k].lie:
            total = kron(total, identity(leg.size)) + kron(identity(total.shape[0]), leg.image(k))
        else:
            total = kron(total, leg.image(k))
    return total
