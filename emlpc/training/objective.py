"""What a loss is made of: the outputs that are scored and the model's own losses, each with its weight."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.learned import is_derivative
from emlpc.ir.signature import Signature
from emlpc.model import Model
from emlpc.passes import losses
from emlpc.samples.interface import Interface
from emlpc.training.outputs import summed_sets
from emlpc.training.settings import Settings

MEAN = "mean"

# A potential's weights of energy and stress, beside forces of weight 1, for lengths in about ångströms.
_ON_SQUARES, _ON_LENGTHS = (50.0, 100.0), (4.0, 10.0)


class Scored(NamedTuple):
    """An output's part in the loss. If it is a sum over the set `summed`, its error is per element.

    One of the model's own losses has the `loss` `MEAN`.
    """

    loss: str
    weight: float
    summed: str | None = None


@dataclass(frozen=True)
class Objective:
    """Σ weight · loss over the `scored` outputs, or under `--ode` over the inputs' later values.

    The model's own losses are among its outputs. For an output of labels or classes,
    `logits` has the positions (labels, classes) of its logits.
    """

    model: Model
    settings: Settings
    logits: Mapping[str, Array]
    scored: Mapping[str, Scored]

    @property
    def graph(self) -> BlockGraph:
        """The model's, with only the outputs that are trained, and with inputs for the `supplies`."""
        return self._joined.graph

    @property
    def supplies(self) -> Mapping[str, losses.Supply]:
        return self._joined.supplies

    @cached_property
    def is_noisy(self) -> bool:
        """Whether a loss draws noise, and so differs from one step to the next on the same samples."""
        return any(supply.port is None for supply in self.supplies.values())

    @cached_property
    def data_read(self) -> dict[str, dict[str, bool]]:
        """The data that is read by each of the model's own losses that is scored."""
        graph = self.model.network.graph
        return {name: losses.data_read(graph, name) for name in graph.losses if name in self.scored}

    @cached_property
    def _joined(self) -> losses.Joined:
        network = self.model.network
        return losses.joined(network.graph, network.scalers, trained_outputs(network.graph, self.scored))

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


def trained_outputs(graph: BlockGraph, scored: Collection[str]) -> list[str]:
    """The outputs that a run computes.

    Under `--ode` it is the inputs that are scored, and all the outputs move them.
    """
    own = [name for name in graph.outputs if name not in graph.losses]
    return [name for name in scored if name in graph.outputs] or own


def scored_ports(model: Model, with_data: Collection[str], settings: Settings) -> dict[str, Scored]:
    """The targets and the losses that have a weight. A target whose data a loss reads has no loss of its own.

    A model whose forces are fitted is an interatomic potential. Its energy and stress have far smaller
    errors than its forces, so they weigh more. Its loss is Huber's under Adam, as in released runs, or if
    it is given a `delta`.
    """
    graph = model.network.graph
    sums, sets = summed_sets(graph), interface_of(graph).sets
    derivatives = [name for name in with_data if not settings.ode and is_derivative(graph, name)]
    is_potential = any(graph.outputs[name].per in sets for name in derivatives)
    is_robust = is_potential and (settings.optimizer == "adam" or settings.delta != Settings.delta)
    found, taken = {}, {name for loss in graph.losses for name in losses.data_read(graph, loss)}
    for name in (name for name in with_data if name not in taken):
        loss, weight = settings.loss.get(name, "huber" if is_robust else "mse"), 1.0
        energy, stress = _ON_SQUARES if loss == "mse" and settings.optimizer != "adam" else _ON_LENGTHS
        if not settings.ode and graph.outputs[name].labels:
            loss = "cross_entropy"
        elif is_potential and name in sums:
            weight = energy
        elif is_potential and name in derivatives and graph.outputs[name].per is None:
            weight = stress
        if weight := settings.weight.get(name, weight):
            found[name] = Scored(loss, weight, sums.get(name))
    weights = {name: settings.weight.get(name, 1.0) for name in graph.losses}
    return found | {name: Scored(MEAN, weight) for name, weight in weights.items() if weight}
