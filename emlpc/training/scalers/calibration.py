"""What a run learns from its data before the first step, and how its weights become a model after."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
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
    with_network,
    working_dtype,
)
from emlpc.native.choice import Engine
from emlpc.passes.offset_space import OffsetSpace
from emlpc.samples.checking import require_trained
from emlpc.samples.interface import SampleError
from emlpc.samples.scaling import to_network
from emlpc.training.scalers.choose import choose_scaling, mean_squares
from emlpc.training.scalers.corrections import Correction, corrected, learned_corrections
from emlpc.training.scalers.initial_biases import initial_biases
from emlpc.training.scalers.labels import with_trained_labels
from emlpc.training.scalers.least_squares import usable_offsets, with_offsets
from emlpc.training.scalers.lone_atoms import lone_atoms, pinning
from emlpc.training.scalers.observed import Observed, observe, real_ports, without_edges
from emlpc.training.scalers.shortfalls import Shortfall, balanced_rms, shortfalls

_LONE_WEIGHT = 100.0  # of a lone atom in the fit of offsets, over that of all the other samples
_JUDGED_ROWS = 2**14  # on about so many rows, shortfalls are looked for and judged
_BAD_FIT = 0.05  # an RMS error over the data's spread


@dataclass(frozen=True, eq=False)
class Calibration:
    """`model` is the one to optimise: the `source`, which has its scalers, with the `corrections` added.

    A run from drawn weights adds the `biases` to them. `best` has the best weights of a resumed run.
    """

    source: Model
    model: Model
    data: Dataset
    corrections: Sequence[Correction] = ()
    biases: Weights | None = None
    best: Weights = field(default_factory=dict)
    engine: Engine = "jax"
    measures_edges: bool = False

    def initial(self, weights: Weights) -> dict[str, Array]:
        """The first weights of `model`, from drawn ones, or from trained ones of the source."""
        dtype, table = working_dtype(weights), self.model.network.graph.weights
        found = {
            name: weights[name] if name in weights else np.zeros(x.shape, dtype) for name, x in table.items()
        }
        if self.biases is None:
            remember(self.model, found)
            return found
        remember_as_drawn(self.source.network.graph, found)
        return found | {name: (found[name] + change).astype(dtype) for name, change in self.biases.items()}

    def published(self, weights: Weights) -> tuple[Model, dict[str, Array]]:
        """The source's own model and weights that give what `model` does with these."""
        scalers = self.source.network.scalers
        for correction in self.corrections:
            scalers = correction.folded(scalers, weights)
        model = with_network(self.source, scalers=scalers, shortest=self._shortest)
        own = {name: weights[name] for name in model.network.graph.weights}
        remember(self.model, weights)
        remember(model, own)
        return model, own

    def checkpoint(self, weights: Weights, run: SavedRun) -> Checkpoint:
        model, own = self.published(weights)
        added = {name: values for name, values in weights.items() if name not in own}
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

    def check(self, weights: Weights, ignored: Collection[str] = ()) -> None:
        """After a run, refuse a bad fit of an output that could not be scaled, and was not `ignored`."""
        for name, problem, hint, spread in (one for one in self.shortfalls if one.output not in ignored):
            model, own = self.published(weights)
            errors = _left_over(model, own, self._judged, [name], self.engine)
            error = balanced_rms(model, name, mean_squares(model.network.graph, {}, errors))
            if error > _BAD_FIT * spread:
                message = (
                    f"{problem}; it was fitted badly, with an error of {error / spread:.0%} of its spread"
                )
                raise Fault(Code.TRAINING, message, hint)

    @cached_property
    def shortfalls(self) -> list[Shortfall]:
        return [] if self.source.network.time_step else list(shortfalls(self.source, self._judged))

    @cached_property
    def _judged(self) -> Dataset:
        graph = self.source.network.graph
        rows = max(
            self.data.counts(x.per if x.per in self.data.interface.sets else None).sum()
            for x in graph.outputs.values()
        )
        return self.data.subset(np.arange(0, self.data.size, 1 + rows // _JUDGED_ROWS))

    @cached_property
    def _shortest(self) -> Mapping[str, Array]:
        before = self.source.network.shortest
        found = shortest_edges(self.source.network.graph, self.data) if self.measures_edges else before
        return {name: np.minimum(lengths, before.get(name, np.inf)) for name, lengths in found.items()}


def calibrate(
    model: Model, data: Dataset, params: Mapping[str, Any] | None = None, engine: Engine = "jax"
) -> Calibration:
    """Choose a model's scalers from its training data. With `params`, only fit its offsets again."""
    fresh = params is None
    weights = {} if params is None else checked_weights(model, params)
    if fresh:
        model = with_network(model, scalers={}, shortest={})
    else:
        remember(model, weights)
    graph, before = model.network.graph, model.network
    space = _offsets(model, data, fresh)
    names = [name for name in real_ports(graph, data) if any(name == moved for moved, _ in space.maps)]
    if before.time_step and not fresh:  # finite differences are too rough to correct trained weights by
        names = []

    def observed(some: Dataset, outputs: list[str]) -> Iterator[Observed]:
        return observe(model, some, outputs) if fresh else _left_over(model, weights, some, outputs, engine)

    lone = [
        x
        for one in lone_atoms(graph, data)
        if one.output in names
        for x in observed(data.subset(one.rows), [one.output])
    ]
    heavy = (x._replace(weights=np.full(len(x.weights), _LONE_WEIGHT * data.size)) for x in lone)
    scalers = with_offsets(before.scalers, space, chain(observed(data, names), heavy))
    if fresh:
        scalers = choose_scaling(with_network(model, scalers=scalers), data).scalers
    source = with_network(model, graph=with_trained_labels(graph, data, fresh), scalers=scalers)
    biases = initial_biases(source, data) if fresh else None
    # The shortest edges of earlier training are unknown if a trained model has no record of them.
    measures = bool(before.shortest or not before.scalers)
    found = replace(
        _with_corrections(source, space, data), biases=biases, engine=engine, measures_edges=measures
    )
    for one in found.shortfalls:
        logging.getLogger("emlpc").warning("%s, so it may train badly; %s", one.problem, one.hint)
    return found


def resumed(saved: Checkpoint, data: Dataset, engine: Engine = "jax") -> Calibration:
    """The calibration with which a saved run began."""
    model, best = opened(saved, {})
    if saved.unfolded is None:
        return Calibration(model, model, data, best=best, engine=engine)
    source = with_network(model, scalers=saved.unfolded.scalers)
    found = _with_corrections(source, _offsets(source, data, fresh=False), data)
    best |= saved.unfolded.corrections
    if {k: x.shape for k, x in best.items()} != {
        k: x.shape for k, x in found.model.network.graph.weights.items()
    }:
        hint = "to start a new run from its weights, give it as FILE"
        raise Fault(Code.TRAINING, "the saved run corrects other offsets than this one would", hint)
    remember(found.model, best)
    return replace(found, best=best, engine=engine)


def _offsets(model: Model, data: Dataset, fresh: bool) -> OffsetSpace:
    bare = with_network(model, graph=with_all_labels(model.network.graph))
    return usable_offsets(bare, real_ports(model.network.graph, data), data.logits, again=not fresh)


def _with_corrections(source: Model, space: OffsetSpace, data: Dataset) -> Calibration:
    graph, corrections = learned_corrections(space)
    for lone in lone_atoms(space.graph, data):
        corrections.append(pinning(graph, source.network.scalers, data, lone))
        graph = corrected(graph, corrections[-1:])
    return Calibration(source, with_network(source, graph=graph), data, corrections)


def _left_over(
    model: Model, weights: Weights, data: Dataset, names: list[str], engine: Engine
) -> Iterator[Observed]:
    """The data of these outputs, less the model's results. An offset that it does not know counts as 0."""
    if names:
        yield from observe(model, data, names, Runner(lenient(model, weights).only(*names), weights, engine))
