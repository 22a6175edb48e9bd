"""A summand: a tensor product of legs, seen as sites and a fibre."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from math import prod

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import Leg, product_units
from emlpc.diagnostics.limits import Limit

COMPARED_UP_TO = 4096  # larger fibres are compared leg by leg, and never multiplied out


@dataclass(frozen=True, eq=False)
class Summand:
    """Coordinates are row-major over `legs`. No legs at all is `Scalar`. Build one with `Summand.of`."""

    legs: tuple[Leg, ...] = ()

    @staticmethod
    def of(legs: Iterable[Leg]) -> "Summand":
        """Drop the legs of size 1 that act trivially, alone or together (`Det*Det` under O(3))."""
        legs = tuple(legs)
        Limit.RANK.check(len(legs), "this tensor product")
        for support in dict.fromkeys(leg.support for leg in legs if leg.size == 1):
            lines = [leg for leg in legs if leg.size == 1 and leg.support == support]
            if Leg.product(lines[0].group, "", lines).is_trivial:
                legs = tuple(leg for leg in legs if leg.size > 1 or leg.support != support)
        return Summand(legs)

    @cached_property
    def size(self) -> int:
        return prod(leg.size for leg in self.legs)

    @cached_property
    def sites(self) -> tuple[Leg, ...]:
        return tuple(leg for leg in self.legs if leg.is_permutation)

    @cached_property
    def fibre(self) -> "Summand":
        return Summand(tuple(leg for leg in self.legs if not leg.is_permutation)) if self.sites else self

    @cached_property
    def kind(self) -> "Summand":
        """The same summand with its sites first. Summands of one kind share a block."""
        return Summand(self.sites + self.fibre.legs)

    @property
    def is_scalar(self) -> bool:
        return not self.legs

    @property
    def is_complex(self) -> bool:
        return any(leg.is_complex for leg in self.legs)

    @cached_property
    def units(self) -> Array | None:
        """Written coordinates are `units * balanced`. None stands for ones."""
        return product_units(self.legs)

    @cached_property
    def dual(self) -> "Summand":
        return Summand(tuple(leg.dual for leg in self.legs))

    @cached_property
    def multiplied(self) -> Leg:
        """The whole product as one leg. Not for `Scalar`, which knows no group."""
        return Leg.product(self.legs[0].group, f"({self})", self.legs)

    @cached_property
    def digest(self) -> bytes:
        return sha256(b"".join(leg.digest for leg in self.legs)).digest()

    @cached_property
    def _outline(self) -> tuple[int, ...]:
        """The size, and the stride of each site."""
        sizes = [leg.size for leg in self.legs]
        return self.size, *(prod(sizes[k:]) for k, leg in enumerate(self.legs) if leg.is_permutation)

    def __mul__(self, other: "Summand") -> "Summand":
        return Summand.of(self.legs + other.legs)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Summand) or self.size != other.size:
            return False
        # Summands of one size have one hash, so a table of them compares the same pairs again and again.
        verdict = self._verdicts.get(other._identity)
        if verdict is None:
            verdict = self._verdicts[other._identity] = self._equals(other)
        return verdict

    @cached_property
    def _identity(self) -> bytes:
        """All that a comparison depends on."""
        return self.digest + repr([leg.rank for leg in self.legs]).encode()

    @cached_property
    def _verdicts(self) -> dict[bytes, bool]:
        return {}

    def _equals(self, other: "Summand") -> bool:
        if self._outline != other._outline:
            return False
        if self.legs == other.legs:
            return True
        a, b = self.fibre, other.fibre
        if self.sites != other.sites or a.is_scalar != b.is_scalar:
            return False
        if a.legs == b.legs:
            return True
        return a.size <= COMPARED_UP_TO and a.multiplied == b.multiplied

    def __hash__(self) -> int:
        return hash(self._outline)

    def __repr__(self) -> str:
        powers = [(name, len(list(run))) for name, run in groupby(leg.name for leg in self.legs)]
        return "*".join(name if power == 1 else f"{name}**{power}" for name, power in powers) or "Scalar"


SCALAR = Summand()
