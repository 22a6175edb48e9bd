"""The group that the matrices of a `Connection` belong to, as plain numbers. Built packages carry a copy."""

from typing import NamedTuple

import numpy as np


class LinkGroup(NamedTuple):
    """A group of `size`×`size` matrices, by the generators that move anything.

    `numbers` has each generator's place in the model's group, counted from the end, since a subgroup may
    replace the factors that move the cells. `entries` has its matrix, row-major and in balanced coordinates,
    with a complex entry as (re, im). Any `units` lead from those coordinates to the written ones.
    """

    name: str
    size: int
    is_complex: bool
    numbers: tuple[int, ...]
    lie: tuple[bool, ...]
    entries: tuple[tuple[float, ...], ...]
    units: tuple[float, ...]
    tolerance: float

    @property
    def columns(self) -> int:
        """The real numbers in one matrix."""
        return self.size**2 * (1 + self.is_complex)

    @property
    def generators(self) -> np.ndarray:
        return self.matrices(np.array(self.entries))

    def matrices(self, entries: np.ndarray) -> np.ndarray:
        """Real numbers in any shape, as a stack of matrices."""
        numbers = np.ascontiguousarray(entries, float).reshape(-1)
        return (numbers.view(complex) if self.is_complex else numbers).reshape(-1, self.size, self.size)
