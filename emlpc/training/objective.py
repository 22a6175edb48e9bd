"""What a loss is made of: the outputs that are scored, and the loss and weight that suit each."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.signature import Signature
from emlpc.model import Model
from emlpc.samples.interface import Interface
from emlpc.training.outputs import is_derivative, summed_sets
from emlpc.training.settings import Settings

_ENERGY_WEIGHT, _STRESS_WEIGHT = 4.0, 10.0  # beside forces of weight 1, for lengths in about ångströms


class Scored(NamedTuple):
    """An output's part in the loss. If it is a sum over the set `summed`, its error is per element."""

    loss: str
    weight: float
    summed: str | None = None


@dataclass(frozen=True)
class Objective:
    """Σ weight · loss over the `scored` outputs, or under `--ode` over the inputs' later values.

    For an output of labels or classes, `logits` has the positions (labels, classes) of its logits.
    """

    model: Model
    settings: Settings
    logits: Mapping[str, Array]
    scored: Mapping[str, Scored]

    @cached_property
    def graph(self) -> BlockGraph:
        """The model's, without the outputs that the loss does not read."""
        return (self.model if self.settings.ode else self.model.only(*self.scored)).network.graph

    @cached_property
    def interface(self) -> Interface:
        return interface_of(self.graph)

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.interface)

    def port(self, name: str) -> Port:
        graph = self.model.network.graph
        return {**graph.inputs, **graph.outputs}[name]

    def set_of(self, name: str) -> str | None:
        """The set that gives a port its rows. A lattice's cells lie in their sample's row."""
        return per if (per := self.port(name).per) in self.interface.sets else None

    def columns(self, name: str) -> int:
        """The width of a row of an output's data."""
        return len(self.logits[name]) if name in self.logits else self.graph.columns(self.port(name))


def scored_ports(model: Model, with_data: Collection[str], settings: Settings) -> dict[str, Scored]:
    """The targets that have data and a weight.

    A model whose forces are fitted is an interatomic potential. Its data has outliers, so its loss is
    Huber's; and its energy and stress have far smaller errors than its forces, so they weigh more.
    """
    graph = model.network.graph
    sums, sets = summed_sets(graph), interface_of(graph).sets
    derivatives = [name for name in with_data if not settings.ode and is_derivative(graph, name)]
    is_potential = any(graph.outputs[name].per in sets for name in derivatives)
    found = {}
    for name in with_data:
        loss, weight = "huber" if is_potential else "mse", 1.0
        if not settings.ode and graph.outputs[name].labels:
            loss = "cross_entropy"
        elif is_potential and name in sums:
            weight = _ENERGY_WEIGHT
        elif is_potential and name in derivatives and graph.outputs[name].per is None:
            weight = _STRESS_WEIGHT
        if weight := settings.weight.get(name, weight):
            found[name] = Scored(settings.loss.get(name, loss), weight, sums.get(name))
    return found
