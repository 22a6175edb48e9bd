"""A representation: copies of summands, and where the user wrote their coordinates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from emlpc.algebra.groups.elements import act_on_leg
from emlpc.algebra.groups.group import Element, Group
from emlpc.algebra.matrices import Array, Matrix, entries, from_entries
from emlpc.algebra.reps.leg import Leg, product_image
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics.limits import Limit

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Multiple(NamedTuple):
    """One term of a direct sum, such as `8*V`."""

    copies: int
    summand: Summand

    @property
    def size(self) -> int:
        return self.copies * self.summand.size


@dataclass(frozen=True)
class WrittenOrder:
    """A written order other than term after term, as in `V*(2*Scalar)`. It is formed only on demand.

    That of a tensor product has its two `factors`.
    """

    spelling: str
    positions: Callable[[], Array]
    factors: tuple["Rep", ...] = ()


@dataclass(frozen=True)
class Rep:
    """Products are distributed over sums, and equal neighbours merged. Build one with `Rep.of`.

    Equality is that of types: it ignores the layout.
    """

    group: Group
    terms: tuple[Multiple, ...]
    layout: WrittenOrder | None = field(default=None, compare=False)

    @staticmethod
    def of(group: Group, terms: Iterable[tuple[int, Summand]], layout: WrittenOrder | None = None) -> "Rep":
        merged: list[Multiple] = []
        for copies, summand in terms:
            if merged and merged[-1].summand == summand:
                merged[-1] = Multiple(merged[-1].copies + copies, merged[-1].summand)
            elif copies and summand.size:
                merged.append(Multiple(copies, summand))
        Limit.SUMMANDS.check(len(merged), "this rep")
        return Rep(group, tuple(merged), layout)

    @staticmethod
    def scalar(group: Group) -> "Rep":
        return Rep.of(group, [(1, SCALAR)])

    @staticmethod
    def leg(leg: Leg) -> "Rep":
        return Rep.of(leg.group, [(1, Summand.of([leg]))])

    @staticmethod
    def base(group: Group) -> "Rep":
        """`V`: the tensor product of the factors' base reps."""
        return Rep.of(group, [(1, Summand.of(Leg.base(group, k) for k in range(len(group.factors))))])

    @staticmethod
    def sum(group: Group, reps: Sequence["Rep"]) -> "Rep":
        """The direct sum of many reps, in time linear in their number."""
        layout = None
        if any(rep.layout for rep in reps):
            layout = WrittenOrder(" + ".join(map(str, reps)), partial(_sum_positions, tuple(reps)))
        return Rep.of(group, (term for rep in reps for term in rep.terms), layout)

    @cached_property
    def size(self) -> int:
        return sum(term.size for term in self.terms)

    @property
    def copies(self) -> int:
        return sum(term.copies for term in self.terms)

    @cached_property
    def kinds(self) -> dict[Summand, int]:
        """The number of copies of each kind of summand, in order of first appearance."""
        counts: dict[Summand, int] = {}
        for copies, summand in self.terms:
            counts[summand.kind] = counts.get(summand.kind, 0) + copies
        return counts

    def positions(self) -> Array:
        """The written position of each coordinate, taken term by term and copy by copy."""
        Limit.TUPLES.check(self.size, f"the layout of `{self}`")
        return self.layout.positions() if self.layout else np.arange(self.size)

    def term_positions(self) -> Iterator[tuple[Multiple, Array]]:
        """Each term with its written positions, of shape (copies, summand size)."""
        ends = np.cumsum([term.size for term in self.terms], dtype=object)
        positions = self.positions()
        for term, end in zip(self.terms, ends, strict=True):
            yield term, positions[end - term.size : end].reshape(term.copies, -1)

    def kind_positions(self) -> dict[Summand, Array]:
        """Each kind with its written positions, of shape (copies, *sites, fibre)."""
        found: dict[Summand, list[Array]] = {kind: [] for kind in self.kinds}
        for (copies, summand), positions in self.term_positions():
            legs = [leg for leg in summand.legs if leg.size > 1]
            sites_first = sorted(range(len(legs)), key=lambda k: not legs[k].is_permutation)
            positions = positions.reshape(copies, *(leg.size for leg in legs))
            positions = positions.transpose(0, *(k + 1 for k in sites_first))
            found[summand.kind].append(positions.reshape(copies, *(site.size for site in summand.sites), -1))
        return {kind: np.concatenate(parts) for kind, parts in found.items()}

    @cached_property
    def units(self) -> Array | None:
        """Written coordinates are `units * balanced`, in the written layout. None stands for ones."""
        if all(summand.units is None for _, summand in self.terms):
            return None
        units = np.ones(self.size)
        for (_, summand), positions in self.term_positions():
            if summand.units is not None:
                units[positions] = summand.units
        return units

    def to_balanced(self, written: Array) -> Array:
        """Vectors of shape (..., size), with their units taken out."""
        return written if self.units is None else written / self.units

    def to_written(self, balanced: Array) -> Array:
        return balanced if self.units is None else balanced * self.units

    def mixed_sets(self) -> Array:
        """A label from 0 for each written coordinate. The group mixes no coordinates whose labels differ."""
        labels = np.empty(self.size, np.intp)
        for (_, summand), positions in self.term_positions():
            firsts = np.zeros(1, np.intp)  # the first coordinate of each one's set, within one copy
            for leg in summand.legs:
                firsts = np.add.outer(firsts * leg.size, leg.mixed_sets).ravel()
            labels[positions] = positions[:, firsts]
        return np.unique(labels, return_inverse=True)[1]

    def image(self, k: int) -> Matrix | None:
        """Generator k on the balanced coordinates, in the written layout; None if it acts trivially."""
        if all(leg.images[k] is None for _, summand in self.terms for leg in summand.legs):
            return None
        parts = []
        for (copies, summand), positions in self.term_positions():
            image = product_image(self.group, summand.legs, k)
            if image is not None:
                rows, columns, values = entries(image)
                Limit.TUPLES.check(copies * len(values), f"a matrix of `{self}`")
                parts.append((positions[:, rows], positions[:, columns], np.tile(values, copies)))
            elif not self.group.generators[k].lie:
                parts.append((positions, positions, np.ones(positions.size)))
        rows, columns, values = (np.concatenate(part, axis=None) for part in zip(*parts, strict=True))
        return from_entries(rows, columns, values, (self.size, self.size))

    @cached_property
    def multiplied(self) -> Leg:
        """The whole rep as one leg, in the written layout."""
        if self.copies == 1 and len(legs := self.terms[0].summand.legs) == 1 and not self.layout:
            return legs[0]
        rank = max((sum(leg.rank for leg in summand.legs) for _, summand in self.terms), default=1)
        images = map(self.image, range(len(self.group.generators)))
        return Leg.of(self.group, f"({self})", self.size, images, max(rank, 1), self.units)

    def act(self, element: Element, x: "ArrayLike") -> Array:
        """A group element applied to written vectors of shape (..., size), one tensor factor at a time."""
        x = np.asarray(x)
        if x.shape[-1:] != (self.size,):
            raise ValueError(f"`{self}` has size {self.size}, but the vectors have the shape {x.shape}")
        if element.group != self.group:
            raise ValueError(f"`{self}` is a rep of {self.group}, but the element is of {element.group}")
        is_complex = any(summand.is_complex for _, summand in self.terms)
        x = self.to_balanced(x)
        moved = np.empty(x.shape, np.result_type(x, np.complex128 if is_complex else np.float64))
        for (_, summand), positions in self.term_positions():
            block, inner = x[..., positions], summand.size
            for leg in summand.legs:
                inner //= leg.size
                block = act_on_leg(element, leg, block.reshape(-1, leg.size, inner))
            moved[..., positions] = block.reshape(*x.shape[:-1], *positions.shape)
        return self.to_written(moved)

    def matrix(self, element: Element) -> Array:
        """A group element's dense matrix, in the written layout."""
        Limit.DENSE_BYTES.check(8 * self.size**2, f"a matrix of `{self}`")
        return self.act(element, np.eye(self.size)).T

    def map_legs(self, change: Callable[[Leg], Leg], spelling: str, group: Group | None = None) -> "Rep":
        """Replace each leg by one of the same size, of `group` if given. `spelling` has `{}` for self."""
        terms = ((copies, Summand.of(map(change, summand.legs))) for copies, summand in self.terms)
        if layout := self.layout:
            factors = tuple(factor.map_legs(change, spelling, group) for factor in layout.factors)
            layout = WrittenOrder(spelling.format(self), layout.positions, factors)
        return Rep.of(group or self.group, terms, layout)

    @property
    def dual(self) -> "Rep":
        return self.map_legs(lambda leg: leg.dual, "({}).T")

    @property
    def conjugate(self) -> "Rep":
        return self.map_legs(lambda leg: leg.conjugate, "conj({})")

    def __add__(self, other: "Rep") -> "Rep":
        return Rep.sum(self.group, (self, other))

    def __rmul__(self, count: int) -> "Rep":
        return Rep.of(self.group, [(count, SCALAR)]) * self

    def __mul__(self, other: "Rep") -> "Rep":
        if len(other.terms) <= 1:
            terms = [(m * n, a * b) for m, a in self.terms for n, b in other.terms]
        else:
            Limit.SUMMANDS.check(self.copies * len(other.terms), "this rep")
            terms = [t for m, a in self.terms for t in [(n, a * b) for n, b in other.terms] * m]
        in_order = other.copies <= 1 or all(term.summand.size == 1 for term in self.terms)
        if not terms or (in_order and not self.layout and not other.layout):
            return Rep.of(self.group, terms)
        spelling = f"{self._operand()}*{other._operand()}"
        layout = WrittenOrder(spelling, partial(_product_positions, self, other), (self, other))
        return Rep.of(self.group, terms, layout)

    def __pow__(self, power: int) -> "Rep":
        Limit.RANK.check(power, "this tensor power")
        return reduce(Rep.__mul__, [self] * power, Rep.scalar(self.group))

    def __rshift__(self, target: "Rep") -> "Rep":
        return target * self.dual

    def _operand(self) -> str:
        return f"({self})" if self.layout or self.copies > 1 else str(self)

    def __repr__(self) -> str:
        if self.layout:
            return self.layout.spelling
        terms = [str(summand) if copies == 1 else f"{copies}*{summand}" for copies, summand in self.terms]
        return " + ".join(_without_repeats(terms)) or "0*Scalar"


def _without_repeats(terms: list[str]) -> Iterator[str]:
    """A short run of terms that comes three times or more is written once, as in `32*(Scalar + V)`."""
    start = 0
    while start < len(terms):
        for length in range(2, 9):
            run, count = terms[start : start + length], 1
            while terms[start + count * length : start + (count + 1) * length] == run:
                count += 1
            if count >= 3:
                yield f"{count}*({' + '.join(run)})"
                start += count * length
                break
        else:
            yield terms[start]
            start += 1


def _sum_positions(reps: tuple[Rep, ...]) -> Array:
    starts = np.cumsum([0, *(rep.size for rep in reps)])
    return np.concatenate([rep.positions() + start for rep, start in zip(reps, starts, strict=False)])


def _product_positions(left: Rep, right: Rep) -> Array:
    """Copy by copy of `left`, then copy by copy of `right`, each pair row-major."""
    inner = [positions for _, positions in right.term_positions()]
    parts = []
    for _, outer in left.term_positions():
        pairs = [outer[:, None, :, None] * right.size + columns[:, None, :] for columns in inner]
        parts.append(np.concatenate([pair.reshape(len(outer), -1) for pair in pairs], axis=1).ravel())
    return np.concatenate(parts)
