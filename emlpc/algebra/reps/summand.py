"""A summand: a tensor product of atoms, seen as sites and a fibre."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from itertools import groupby
from math import prod

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.atom import Atom, product_units
from emlpc.diagnostics.limits import Limit

COMPARED_UP_TO = 4096  # larger fibres are compared atom by atom, and never multiplied out


@dataclass(frozen=True, eq=False)
class Summand:
    """Coordinates are row-major over `atoms`. No atoms at all is `Scalar`. Build one with `Summand.of`."""

    atoms: tuple[Atom, ...] = ()

    @staticmethod
    def of(atoms: Iterable[Atom]) -> "Summand":
        """Drop the atoms of size 1 that act trivially, alone or together (`Det*Det` under O(3))."""
        atoms = tuple(atoms)
        Limit.RANK.check(len(atoms), "this tensor product")
        for support in dict.fromkeys(atom.support for atom in atoms if atom.size == 1):
            lines = [atom for atom in atoms if atom.size == 1 and atom.support == support]
            if Atom.product(lines[0].group, "", lines).is_trivial:
                atoms = tuple(atom for atom in atoms if atom.size > 1 or atom.support != support)
        return Summand(atoms)

    @cached_property
    def size(self) -> int:
        return prod(atom.size for atom in self.atoms)

    @cached_property
    def sites(self) -> tuple[Atom, ...]:
        return tuple(atom for atom in self.atoms if atom.is_permutation)

    @cached_property
    def fibre(self) -> "Summand":
        return Summand(tuple(atom for atom in self.atoms if not atom.is_permutation)) if self.sites else self

    @cached_property
    def kind(self) -> "Summand":
        """The same summand with its sites first. Summands of one kind share a block."""
        return Summand(self.sites + self.fibre.atoms)

    @property
    def is_scalar(self) -> bool:
        return not self.atoms

    @property
    def is_complex(self) -> bool:
        return any(atom.is_complex for atom in self.atoms)

    @cached_property
    def units(self) -> Array | None:
        """Written coordinates are `units * balanced`. None stands for ones."""
        return product_units(self.atoms)

    @cached_property
    def dual(self) -> "Summand":
        return Summand(tuple(atom.dual for atom in self.atoms))

    @cached_property
    def multiplied(self) -> Atom:
        """The whole product as one atom. Not for `Scalar`, which knows no group."""
        return Atom.product(self.atoms[0].group, f"({self})", self.atoms)

    @cached_property
    def digest(self) -> bytes:
        return sha256(b"".join(atom.digest for atom in self.atoms)).digest()

    @cached_property
    def _outline(self) -> tuple[int, ...]:
        """The size, and the stride of each site."""
        sizes = [atom.size for atom in self.atoms]
        return self.size, *(prod(sizes[k:]) for k, atom in enumerate(self.atoms) if atom.is_permutation)

    def __mul__(self, other: "Summand") -> "Summand":
        return Summand.of(self.atoms + other.atoms)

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
        return self.digest + repr([atom.rank for atom in self.atoms]).encode()

    @cached_property
    def _verdicts(self) -> dict[bytes, bool]:
        return {}

    def _equals(self, other: "Summand") -> bool:
        if self._outline != other._outline:
            return False
        if self.atoms == other.atoms:
            return True
        a, b = self.fibre, other.fibre
        if self.sites != other.sites or a.is_scalar != b.is_scalar:
            return False
        if a.atoms == b.atoms:
            return True
        return a.size <= COMPARED_UP_TO and a.multiplied == b.multiplied

    def __hash__(self) -> int:
        return hash(self._outline)

    def __repr__(self) -> str:
        powers = [(name, len(list(run))) for name, run in groupby(atom.name for atom in self.atoms)]
        return "*".join(name if power == 1 else f"{name}**{power}" for name, power in powers) or "Scalar"


SCALAR = Summand()
