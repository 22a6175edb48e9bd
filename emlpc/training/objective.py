"""What the loss of a batch is made of, in the network's units. Each engine computes it in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Settings
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.model import Model
from emlpc.passes.offsets import coordinates

SHARE = "/share"  # each row's part in the mean, and 0 for padding; no port can have this name


@lru_cache(maxsize=4)
def unscaled(graph: BlockGraph) -> ModuleType:
    """The model's package without scalers. They are applied outside it, in float64."""
    return pipeline.jax_package(graph)


class Scored(NamedTuple):
    """An output's part in the loss. If it is a sum over the set `summed`, its error is per element."""

    loss: str
    weight: float
    summed: str | None = None


@dataclass(frozen=True)
class Objective:
    """Σ weight · loss over the `scored` outputs, or under `--ode` over the inputs' later values.

    `graph` is the model's, and may be cut down to those outputs. For class labels, `logits` has the shape
    (labels, classes).
    """

    model: Model
    settings: Settings
    logits: Mapping[str, Array]
    graph: BlockGraph
    scored: Mapping[str, Scored]

    @cached_property
    def labelled(self) -> set[str]:
        """The `OneOf` inputs and outputs, whose data are indices."""
        return {name for name in (*self.model.inputs, *self.model.outputs) if self.port(name).labels}

    def port(self, name: str) -> Port:
        graph = self.model.network.graph
        return {**graph.inputs, **graph.outputs}[name]

    def traced(self, batch: Any) -> list[tuple[dict[str, Array], list[str]]]:
        """A batch's inputs and scored outputs, as `find_cause` takes them. Each time of a path is a row."""
        inputs = {name: batch[name].reshape(-1, batch[name].shape[-1]) for name in self.model.inputs}
        return [(inputs, list(self.model.outputs if self.settings.ode else self.scored))]


def fibres_of(port: Port) -> list[Array]:
    """For each piece of vectors or tensors, their coordinates as (copies, sites, fibre).

    Huber's loss takes the mean square along each fibre, which no rotation changes.
    """
    return [coordinates(port, piece) for piece in port.pieces if piece.shape.fibre > 1]
