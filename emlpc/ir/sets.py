"""Sets: what a value can be *per*. A definition holds no group, so the typed and block graphs share it.

`source`, `target` and `elements` name plain sets. `position` and `cell` name inputs.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True)
class Plain:
    """Any number of elements in each sample, as the data says."""

    name: str


@dataclass(frozen=True)
class Listed:
    """Edges that the data lists."""

    name: str
    source: str
    target: str


@dataclass(frozen=True)
class _Computed:
    """Edges within one set, which are found when a batch is made."""

    elements: str

    @property
    def source(self) -> str:
        return self.elements

    @property
    def target(self) -> str:
        return self.elements


@dataclass(frozen=True)
class Pairs(_Computed):
    """Every ordered pair in a sample; with `loops`, also each element with itself."""

    loops: bool


@dataclass(frozen=True)
class Neighbours(_Computed):
    """The ordered pairs closer than `cutoff`, with an edge for each periodic image."""

    position: str
    cutoff: float
    cell: str | None


@dataclass(frozen=True)
class Nearest(_Computed):
    """Each target's k nearest others, and any that tie with the last."""

    position: str
    k: int


@dataclass(frozen=True)
class Lattice:
    """The cells of an image or a volume. Its size is fixed, so it is no symbol in a tensor program."""

    sizes: tuple[int, ...]


Edges: TypeAlias = Listed | Pairs | Neighbours | Nearest
Set: TypeAlias = Plain | Edges | Lattice

# Where an element reads from: an edge from its two ends, and any other element from its sample.
End: TypeAlias = Literal["source", "target", "sample"]

Label: TypeAlias = str | int


def parent_end(definition: Set) -> End:
    return "target" if isinstance(definition, Edges) else "sample"


def set_at(definition: Set, end: End) -> str | None:
    """The name of the set at that end. None stands for the samples."""
    if not isinstance(definition, Edges):
        return None
    return definition.source if end == "source" else definition.target
