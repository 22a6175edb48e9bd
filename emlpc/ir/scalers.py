"""Scalers: the changes of unit and origin between a model's data and its network.

An output's origin may depend on the sample. For a potential with two levels of theory,

    energy = scale · network + Σ over atoms of table[species, head]

and the table is stored under `Composition("sum", "Atom", ("species", "head"))`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph

_FARTHEST = 1e4  # an input's shift over its scale; float32 then keeps three digits of the difference
_LEAST_SCALE, _GREATEST_SCALE = 1e-30, 1e30  # in float32, with room for the values that they multiply


class Composition(NamedTuple):
    """Which entries of a table of offsets a row gets. The table has one for each combination of `labels`.

    own          the entry of the row's own labels, and of its sample's
    sum, mean    those of a sample's elements in the plain set `over`
    mask         the entry, times the sum of the input `over`, which has a number for each site
    """

    how: Literal["own", "sum", "mean", "mask"] = "own"
    over: str | None = None
    labels: tuple[str, ...] = ()

    def sizes(self, graph: BlockGraph) -> list[int]:
        """The number of labels of each input. The table's entries are their combinations, row-major."""
        return [graph.inputs[name].size for name in self.labels]


@dataclass(frozen=True, eq=False)
class Scaler:
    """Data is `shift + scale * value`, for the network's value. Each is a number or one a coordinate.

    An output also gains its `offsets`, which are tables of the shape (entries, the output's size). An entry
    for which there was no data is NaN. `spread` is the size of the data in the network's units, where
    no scale could bring that near 1. The loss measures errors against it.
    """

    shift: Array
    scale: Array
    offsets: Mapping[Composition, Array] = field(default_factory=dict)
    spread: float = 1.0


IDENTITY = Scaler(np.zeros(()), np.ones(()))


def known_zeros(scaler: Scaler) -> Scaler:
    """The scaler, with 0 for the offsets that are unknown."""
    return replace(scaler, offsets={k: np.nan_to_num(table) for k, table in scaler.offsets.items()})


def with_all_labels(graph: BlockGraph) -> BlockGraph:
    """The graph that refuses no label as untrained."""
    if not any(port.untrained for port in graph.inputs.values()):
        return graph
    return replace(graph, inputs={name: replace(port, untrained=()) for name, port in graph.inputs.items()})


def kinds_of(graph: BlockGraph, elements: str) -> Composition:
    """The kind of each element of a set, such as an atom's species: its first input of labels, if any."""
    labelled = [name for name, port in graph.inputs.items() if port.labels and port.per == elements]
    return Composition(labels=tuple(labelled[:1]))


def loses_digits(graph: BlockGraph, scalers: Mapping[str, Scaler]) -> str | None:
    """Why these scalers cannot be applied in float32, if they cannot."""
    for name, scaler in scalers.items():
        if name in graph.inputs and (far := (np.abs(scaler.shift) / scaler.scale).max()) > _FARTHEST:
            return (
                f"`{name}` is {far:.1g} times as far from 0 as it varies, so float32 rounds its changes away"
            )
        for scale in scaler.scale.min(), scaler.scale.max():
            if not _LEAST_SCALE < scale < _GREATEST_SCALE:
                return f"`{name}` has a size of {scale:.1g}, which is at or past the end of float32's range"
    return None
