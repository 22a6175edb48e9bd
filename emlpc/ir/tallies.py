"""Tallies: the numbers of a sample that an output's offset may be proportional to.

A `Scaler` has a slope for each, under the tally's key:

    present          an input's own data: a mask, with one number for each site
    species.label    an input's label, as a one-hot row; for each element, if the input is per a set
    species.sum      how many of a sample's elements have each label
    species.mean     the share of them that have it
    Atom.sum         how many elements a plain set has
    Atom.mean        1 if it has any, and else 0
"""

from typing import NamedTuple

from emlpc.ir.blocks import BlockGraph
from emlpc.ir.sets import Plain

DATA, LABEL = "", "label"
POOLINGS = "sum", "mean"


class Tally(NamedTuple):
    """`source` names an input or a plain set."""

    source: str
    how: str = DATA

    @staticmethod
    def of(key: str) -> "Tally":
        source, _, how = key.partition(".")
        return Tally(source, how)

    @property
    def key(self) -> str:
        return f"{self.source}.{self.how}" if self.how else self.source

    def width(self, graph: BlockGraph) -> int:
        return graph.inputs[self.source].size if self.source in graph.inputs else 1

    def per(self, graph: BlockGraph) -> str | None:
        """The set for each of whose elements it has a row. None stands for the samples."""
        return graph.inputs[self.source].per if self.how == LABEL else None

    def exists(self, graph: BlockGraph) -> bool:
        port = graph.inputs.get(self.source)
        if port is None:
            return self.how in POOLINGS and isinstance(graph.sets.get(self.source), Plain)
        if self.how == DATA:
            return not port.labels and port.per is None
        on_elements = isinstance(graph.sets.get(port.per or ""), Plain)
        if self.how == LABEL:
            return bool(port.labels) and (on_elements or port.per is None)
        return bool(port.labels) and on_elements and self.how in POOLINGS
