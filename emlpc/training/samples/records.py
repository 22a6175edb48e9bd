"""Samples as the data holds them, before they are checked against a model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.training.fields import quoted


class Records(NamedTuple):
    """`items` are dicts or `ase.Atoms`, and `source` names their file in messages.

    An XYZ file gives each sample's first line. A CSV file gives each sample's name, and its elements' rows.
    """

    source: str
    items: Sequence[Any]
    lines: Sequence[int] = ()
    rows: Mapping[str, Array] | None = None

    def where(self, k: int) -> str:
        if self.rows:
            return f"{self.source}, sample {quoted(list(self.rows)[k])}"
        return sample_place(self.source, k, self.lines[k] if self.lines else None)


def sample_place(source: str, k: int, line: int | None = None) -> str:
    return f"{source}, sample {k} (counting from 0{f'; line {line}' if line else ''})"


class Renamed(dict[str, Any]):
    """A sample that has the model's own names already, since its file's reader applied `--columns`."""
