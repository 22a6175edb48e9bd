"""Sizes of axes: a number that the compiler knows, or a symbol for one that only the data gives."""

from collections.abc import Iterable
from enum import Enum
from math import prod
from typing import Literal, TypeAlias


class Symbol(str):
    """The size of a set, under the set's name; or of a `Part` of its layout."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str.__str__(self)

    @property
    def owner(self) -> str:
        """The name of its set."""
        return self.partition(".")[0]

    @property
    def part(self) -> "Part | None":
        return _PARTS.get(self.rpartition(".")[2]) if "." in self else None

    def __repr__(self) -> str:
        return self.name


class Part(Enum):
    """The axes of a set's other layouts."""

    BLOCK = "block"  # runs of a sample's elements, for attention
    PAIR = "pair"  # the ordered pairs of those within each sample
    TABLE = "table"  # a row for each sample, likewise
    TILE = "tile"  # runs of edges with one target
    SLOT = "slot"  # the places in a table's row, or in a tile

    def of(self, name: str) -> Symbol:
        return Symbol(f"{name}.{self.value}")


_PARTS = {part.value: part for part in Part}

Size: TypeAlias = int | Symbol
Reduction: TypeAlias = Literal["sum", "mean", "max"]  # how an axis is done away with

BATCH = Symbol("batch")  # the number of samples


def symbols(shape: Iterable[Size]) -> tuple[Symbol, ...]:
    return tuple([size for size in shape if isinstance(size, Symbol)])


def per_row(shape: Iterable[Size]) -> int:
    """The product of the known sizes: 12 for (3, batch, 4)."""
    return prod([size for size in shape if isinstance(size, int)])


def known(size: Size) -> int:
    """A size that cannot be a symbol where it is used."""
    assert isinstance(size, int), f"{size} is only known at run time"
    return size


def estimate(shape: Iterable[Size], rows: int) -> int:
    """The number of entries, for a cost model that takes every symbol to be `rows`."""
    return prod(rows if isinstance(size, Symbol) else size for size in shape)


def merged(shape: Iterable[Size]) -> Size:
    """The size of these axes as one. Only a backend merges a symbol, as `batch*3`, within one op."""
    sizes = tuple(shape)
    count = per_row(sizes)
    if not symbols(sizes):
        return count
    factors = [*symbols(sizes), count] if count != 1 else symbols(sizes)
    return Symbol("*".join(map(str, factors)))


def unmerged(size: Symbol) -> list[Size]:
    """The factors of a size that `merged` may have made: [batch, 3] for `batch*3`."""
    return [int(factor) if factor.isdigit() else Symbol(factor) for factor in size.name.split("*")]
