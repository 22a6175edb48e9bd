"""What a run learns from its data before the first step, and how its weights become a model after."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.checkpoint.contents import Checkpoint, SavedRun, Unfolded, Weights
from emlpc.checkpoint.provenance import remember_as_drawn
from emlpc.data.conversion import located
from emlpc.data.dataset import Dataset
from emlpc.data.edge_lengths import shortest_edges
from emlpc.diagnostics import Code, Fault
from emlpc.inference.running import Runner
from emlpc.ir.scalers import with_all_labels
from emlpc.model import (
    Model,
    checked_weights,
    lenient,
    opened,
    remember,
    to_checkpoint,
    with_losses,
    with_network,
    without_losses,
    working_dtype,
)
from emlpc.native.choice import Engine
from emlpc.passes.offset_space import OffsetSpace
from emlpc.samples.checking import require_trained
from emlpc.samples.interface import SampleError
from emlpc.samples.scaling import to_network
from emlpc.training.scalers.choose import choose_scaling
from emlpc.training.scalers.corrections import Correction, corrected, learned_corrections
from emlpc.training.scalers.labels import with_trained_labels
from emlpc.training.scalers.last_layers import with_gains
from emlpc.training.scalers.least_squares import usable_offsets, with_offsets
from emlpc.training.scalers.lone_atoms import lone_atoms, pinning
from emlpc.training.scalers.observed import observe, real_ports, without_edges
from emlpc.training.scalers.shortfalls import remedies

_LONE_WEIGHT = 100.0  # of a lone atom in the fit of offsets, over that of all the other samples


@dataclass(frozen=True, eq=False)
class Calibration:
    """`model` is the one to optimise: the `source`, which has its scalers, with `corrections` and `gains`.

    A run from drawn weights starts from the `biases`. `best` has the best weights of a resumed run.
    """

    source: Model
    model: Model
    data: Dataset
    corrections: Sequence[Correction] = ()
    gains: Mapping[str, float] = field(default_factory=dict)
    biases: Weights | None = None
    best: Weights = field(default_factory=dict)
    measures_edges: bool = False

    def initial(self, weights: Weights, frozen: Collection[str] = ()) -> dict[str, Array]:
        """The first weights of `model`, from drawn ones, or from trained ones of the source.

        The source gets the `frozen` ones back as they are.
        """
        dtype, table = working_dtype(weights), self.model.network.graph.weights
        found = {name: np.zeros(x.shape, dtype) for name, x in table.items()} | {**weights}
        if self.biases is None:
            remember(self.model, found := self._with_gains(found, -1))
            return found
        remember_as_drawn(self.source.network.graph, found)
        plain = {k: x.astype(dtype) for k, x in self.biases.items()} | {k: weights[k] for k in frozen}
        return found | self._with_gains(plain, -1)

    def published(self, weights: Weights) -> tuple[Model, dict[str, Array]]:
        """The source's own model and weights that give what `model` does with these."""
        scalers, plain = self.source.network.scalers, self._with_gains(weights, 1)
        for correction in self.corrections:
            scalers = correction.folded(scalers, plain)
        model = with_network(self.source, scalers=scalers, shortest=self._shortest)
        own = {name: plain[name] for name in model.network.graph.weights}
        remember(self.model, weights)
        remember(model, own)
        return without_losses(model), own

    def checkpoint(self, weights: Weights, run: SavedRun) -> Checkpoint:
        model, own = self.published(weights)
        added = {name: values for name, values in self._with_gains(weights, 1).items() if name not in own}
        unfolded = Unfolded(self.source.network.scalers, added) if self.corrections else None
        return replace(to_checkpoint(model, own, run), unfolded=unfolded)

    def require_trained(self, data: Dataset) -> None:
        """Refuse data to be scored that has a label, or needs an offset, that this run will not learn."""
        graph, scalers, start = self.source.network.graph, self.source.network.scalers, 0
        inputs = {name: port for name, port in interface_of(graph).inputs.items() if port.untrained}
        outputs = [name for name in data.targets if name in scalers and scalers[name].offsets]
        for samples in without_edges(graph, data, outputs).runs() if inputs or outputs else ():
            try:
                for name, port in inputs.items():
                    require_trained(samples, name, port)
                for name in outputs:
                    to_network(graph, scalers, name, samples.columns[name], samples)
            except SampleError as error:
                raise located(error, data.where(start + (error.index or 0))) from None
            start += samples.size

    def _with_gains(self, weights: Weights, power: int) -> dict[str, Array]:
        return {name: x * self.gains.get(name, 1.0) ** power for name, x in weights.items()}

    @cached_property
    def _shortest(self) -> Mapping[str, Array]:
        before = self.source.network.shortest
        found = shortest_edges(self.source.network.graph, self.data) if self.measures_edges else before
        return {name: np.minimum(lengths, before.get(name, np.inf)) for name, lengths in found.items()}


def calibrate(
    model: Model,
    data: Dataset,
    params: Mapping[str, Any] | None = None,
    engine: Engine = "jax",
    ignored: Collection[str] = (),
) -> Calibration:
    """Choose a model's scalers from its training data. With `params`, only fit its offsets again.

    The `ignored` outputs have no weight in the loss.
    """
    model, fresh = with_losses(model), params is None
    weights = {} if params is None else checked_weights(model, params)
    if fresh:
        model = with_network(model, scalers={}, shortest={})
    else:
        remember(model, weights)
    space, before = _offsets(model, data, fresh), model.network
    # Under `--ode`, finite differences are too rough to correct trained weights by.
    moved = {name for name, _ in space.maps} if fresh or not before.time_step else set()
    names = [name for name in real_ports(before.graph, data) if name in moved]
    runner = None if fresh or not names else Runner(lenient(model, weights).only(*names), weights, engine)
    observed = [observe(model, data, names, runner)]
    for lone in (one for one in lone_atoms(before.graph, data) if one.output in names):
        own = observe(model, data.subset(lone.rows), [lone.output], runner)
        observed.append(x._replace(weights=np.full(len(x.weights), _LONE_WEIGHT * data.size)) for x in own)
    scalers = with_offsets(before.scalers, space, chain(*observed))
    if fresh:
        scalers = choose_scaling(with_network(model, scalers=scalers), data).scalers
    source = with_network(model, graph=with_trained_labels(before.graph, data, fresh), scalers=scalers)
    # The shortest edges of earlier training are unknown if a trained model has no record of them.
    measures = bool(before.shortest or not before.scalers)
    return replace(_calibration(source, space, data, fresh, ignored), measures_edges=measures)


def resumed(saved: Checkpoint, data: Dataset) -> Calibration:
    """The calibration with which a saved run began."""
    model, best = opened(saved, {})
    source, space = with_losses(model), None
    if saved.unfolded:
        source = with_network(source, scalers=saved.unfolded.scalers)
        space = _offsets(source, data, fresh=False)
        best |= saved.unfolded.corrections
    found = _calibration(source, space, data, fresh=False)
    shapes = {name: weight.shape for name, weight in found.model.network.graph.weights.items()}
    if shapes != {name: x.shape for name, x in best.items()}:
        hint = "to start a new run from its weights, give it as FILE"
        raise Fault(Code.TRAINING, "the saved run corrects other offsets than this one would", hint)
    return replace(found, best=found.initial(best))


def _offsets(model: Model, data: Dataset, fresh: bool) -> OffsetSpace:
    bare = with_network(model, graph=with_all_labels(model.network.graph))
    return usable_offsets(bare, real_ports(model.network.graph, data), data.logits, again=not fresh)


def _calibration(
    source: Model, space: OffsetSpace | None, data: Dataset, fresh: bool, ignored: Collection[str] = ()
) -> Calibration:
    """The calibration of a source that has its scalers. Without a `space` of offsets it corrects none."""
    graph, corrections = learned_corrections(space) if space else (source.network.graph, [])
    pinned = []
    for lone in lone_atoms(space.graph, data) if space else ():
        corrections.append(pinning(graph, source.network.scalers, data, lone))
        graph = corrected(graph, corrections[-1:])
        pinned.append(lone.output)
    scalers, biases, gains = remedies(with_network(source, graph=graph), data, fresh, pinned, ignored)
    source = with_network(source, scalers=scalers)
    model = with_network(source, graph=with_gains(graph, gains))
    return Calibration(source, model, data, corrections, gains, biases if fresh else None)
