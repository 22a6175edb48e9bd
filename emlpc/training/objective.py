"""What the loss of a batch is made of, in the network's units. Each engine computes it in its own way."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.backends.jax.in_memory import jax_package
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.sets import Lattice
from emlpc.model import Model
from emlpc.training.settings import Settings

SHARE = "/share"  # each row's part in the mean, and 0 for padding; no port can have this name


@lru_cache(maxsize=4)
def unscaled(graph: BlockGraph) -> ModuleType:
    """The model's package without scalers. They are applied outside it, in float64."""
    return jax_package(graph)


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

    @cached_property
    def has_sets(self) -> bool:
        """Whether samples vary in size. A lattice's cells lie in their sample's row."""
        return not all(isinstance(one, Lattice) for one in self.graph.sets.values())

    def port(self, name: str) -> Port:
        graph = self.model.network.graph
        return {**graph.inputs, **graph.outputs}[name]

    def traced(self, batch: Any) -> list[tuple[dict[str, Array], list[str]]]:
        """A batch's inputs and scored outputs, as `find_cause` takes them. Each time of a path is a row."""
        inputs = {name: batch[name].reshape(-1, batch[name].shape[-1]) for name in self.model.inputs}
        return [(inputs, list(self.model.outputs if self.settings.ode else self.scored))]
