"""What a model asks of a sample."""

from collections.abc import Mapping
from typing import NamedTuple

from emlpc.ir.sets import Set
from emlpc.samples.ports import Port


class Interface(NamedTuple):
    """`sets` has each set after those at its ends, and no lattice. No sample may leave `nonempty` empty.

    `attention` reads the plain sets in `tabled` as tables, with a row for each sample.
    `reverse` reads the edges in `reversed`. `probed` is what `ir/probes.py` finds for `divergence`.
    """

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    sets: Mapping[str, Set]
    nonempty: tuple[str, ...] = ()
    tabled: tuple[str, ...] = ()
    reversed: tuple[str, ...] = ()
    probed: tuple[tuple[str, ...], ...] = ()


class SampleError(ValueError):
    """A sample that the model cannot take. `index` is its place among the samples, once that is known.

    If one value is at fault, `name` is its input or output, `element` its row and `entry` its column.
    """

    def __init__(
        self,
        problem: str,
        hint: str = "",
        index: int | None = None,
        element: int | None = None,
        name: str = "",
        entry: int | None = None,
    ) -> None:
        super().__init__(problem, hint, index)
        self.problem, self.hint, self.index = problem, hint, index
        self.element, self.name, self.entry = element, name, entry

    def at(self, index: int) -> "SampleError":
        """The same error, for the sample of this number."""
        return type(self)(self.problem, self.hint, index, self.element, self.name, self.entry)

    def __str__(self) -> str:
        place = "" if self.index is None else f"sample {self.index}: "
        return place + self.problem + (f"; {self.hint}" if self.hint else "")
