"""A summand, read as an array of real or complex numbers with a name for each index.

`real(V*V.T)` is one leg, but the matrix layers need its two complex ones. A leg of size 1, such as `Det` or
a charge of U(1), is no index: it is a *line*, which a result inherits.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.constructions import real_summand
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import Summand
from emlpc.expansion.builder import Builder
from emlpc.expansion.matrices import PART, scaled_fibre
from emlpc.ir.blocks import Block, Labels
from emlpc.layers.reference import Vector


@dataclass(frozen=True, eq=False)
class Indexed:
    """`summand` holds the entries of `opened`. The first `stacked` sites each have an array of their own.

    `names` has a label for each of `legs`. With `is_complex`, an entry is (re, im). If the summand has no
    room for both, as for the trace of a complex matrix, they are two copies of it.
    """

    summand: Summand
    opened: Summand
    is_complex: bool
    stacked: int = 0
    names: tuple[str, ...] = ()

    @staticmethod
    def of(summand: Summand, as_real: bool = False) -> "Indexed":
        """A summand whose fibre ends in its only `real(...)` is opened, unless it is read `as_real`."""
        fibre = summand.fibre.legs
        if as_real or [leg for leg in fibre if leg.realifies] != list(fibre[-1:]):
            return Indexed(summand, summand, False)
        opened = Summand(tuple(inner for leg in summand.legs for inner in leg.realifies or (leg,)))
        return Indexed(summand, opened, summand.size > opened.size)

    @staticmethod
    def result(named: Sequence[tuple[str, Leg]], lines: Iterable[Leg], is_complex: bool) -> "Indexed":
        opened = Summand.of([*(leg for _, leg in named), *lines])
        return Indexed(real_summand(opened), opened, is_complex, names=tuple(name for name, _ in named))

    @cached_property
    def legs(self) -> tuple[Leg, ...]:
        return tuple(leg for leg in self.opened.legs if leg.size > 1)

    @property
    def lines(self) -> tuple[Leg, ...]:
        return tuple(leg for leg in self.opened.legs if leg.size == 1)

    @property
    def stack(self) -> tuple[Leg, ...]:
        return self.opened.sites[: self.stacked]

    @cached_property
    def places(self) -> list[int]:
        """Where the indices stand among `legs`."""
        stack = [k for k, leg in enumerate(self.legs) if leg.is_permutation][: self.stacked]
        return [k for k in range(len(self.legs)) if k not in stack]

    @property
    def indices(self) -> tuple[Leg, ...]:
        return tuple(self.legs[k] for k in self.places)

    def as_matrix(self) -> "Indexed":
        """Its fibre gives the indices. If that has fewer than two, the last sites make up for them."""
        return replace(self, stacked=max(min(len(self.opened.sites), len(self.legs) - 2), 0))

    def on_each_site(self) -> "Indexed":
        return replace(self, stacked=len(self.opened.sites))

    def with_names(self, indices: Sequence[str]) -> "Indexed":
        own, stack = iter(indices), (f"site{k}" for k in range(self.stacked))
        return replace(
            self, names=tuple(next(own if k in self.places else stack) for k in range(len(self.legs)))
        )

    @property
    def named(self) -> list[tuple[str, Leg]]:
        return list(zip(self.names, self.legs, strict=True))

    @property
    def sizes(self) -> dict[str, int]:
        return {PART: 2} | {name: leg.size for name, leg in self.named}

    @property
    def copies(self) -> int:
        """The copies of the summand that one array takes."""
        return 2 if self.is_complex and self.summand.size == self.opened.size else 1

    def labels(self, *copies: str) -> Labels:
        sites, fibre = (
            [name for name, leg in self.named if leg.is_permutation == own] for own in (True, False)
        )
        if self.copies == 2:
            return Labels((*copies, PART), tuple(sites), tuple(fibre))
        return Labels(copies, tuple(sites), (*fibre, *[PART] * self.is_complex))

    @cached_property
    def ratios(self) -> Array | None:
        """From the fibre's balanced coordinates to those of the opened legs, if `real` chose others."""
        own, opened = (
            np.ones(x.fibre.size) if x.units is None else x.fibre.units for x in (self.summand, self.opened)
        )
        assert own is not None and opened is not None
        ratios = own / np.repeat(opened, len(own) // len(opened))
        return None if np.allclose(ratios, 1, 1e-14, 0) else ratios

    def read(self, b: Builder, x: Block) -> Block:
        return scaled_fibre(b, x, self.ratios)

    def written(self, b: Builder, x: Block) -> Block:
        return scaled_fibre(b, x, None if self.ratios is None else 1 / self.ratios)

    # For the layers' meanings, an array has an axis for each leg, and a last one of 1 or 2 parts.

    def array(self, copy: Vector) -> Vector:
        order = sorted(range(len(self.legs)), key=lambda k: not self.legs[k].is_permutation)
        entries = (copy if self.ratios is None else copy * self.ratios).reshape(
            *(self.legs[k].size for k in order), 1 + self.is_complex
        )
        return entries.transpose(*np.argsort(order).astype(int).tolist(), len(order))

    def from_array(self, array: Vector) -> Iterator[Vector]:
        order = sorted(range(len(self.legs)), key=lambda k: not self.legs[k].is_permutation)
        entries = array.transpose(*order, len(order))
        for part in [entries] if self.copies == 1 else [entries[..., 0], entries[..., 1]]:
            yield part.reshape(-1, self.summand.fibre.size) / (1.0 if self.ratios is None else self.ratios)


def are_dual(left: Sequence[Leg], right: Sequence[Leg]) -> bool:
    return len(left) == len(right) and all(a == b.dual for a, b in zip(left, right, strict=True))


def size_of(legs: Iterable[Leg]) -> int:
    return prod(leg.size for leg in legs)
