"""Reading data for a run: whether it has the targets and inputs that the run needs, and what it lacks."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emlpc.data.dataset import Dataset
from emlpc.data.formats.chunks import bad_data, listed
from emlpc.data.reading import Reading, read
from emlpc.data.request import Use
from emlpc.diagnostics import Code, Fault
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.learned import weight_names
from emlpc.ir.scalers import with_all_labels
from emlpc.model import Model, with_losses, with_network
from emlpc.passes.inputs import unread_inputs, with_optional
from emlpc.passes.losses import data_read, joined
from emlpc.passes.set_usage import with_outputs
from emlpc.training.objective import Objective, scored_ports
from emlpc.training.settings import Settings
from emlpc.training.supplies import counted_entries


def targets_of(data: Dataset) -> list[str]:
    """The outputs that have data; under `--ode`, the inputs."""
    return list(data.interface.inputs) if data.wanted.timed else data.targets


def read_for_run(
    data: Any, model: Model, reading: Reading, settings: Settings, like: Dataset | None, testing: bool
) -> Dataset:
    """Return checked data that gives something to train or test. `like` is the data that it is to validate.

    An input that no trained output or loss reads needs no data. But which outputs are trained depends on the
    data, so data that is refused is read again, to see whether it lacks only such inputs.
    """
    model = with_losses(model)
    graph = with_all_labels(model.network.graph)  # the run may learn more
    _check_losses(graph, settings)
    own = [name for name in graph.outputs if name not in graph.losses]
    classes = [name for name, loss in settings.loss.items() if loss == "cross_entropy"]
    use: Use = "testing" if testing or settings.legacy else "training"  # only training weighs the samples

    def read_without(spare: Collection[str]) -> Dataset:
        ports = replace(with_optional(with_outputs(graph, own), spare), sets=graph.sets)
        return read(
            data, with_network(model.only(*own), graph=ports), reading, use, bool(settings.ode), classes
        )

    try:
        found = read_without(())
    except Fault:
        losses = _weighted_losses(graph, settings)
        choices = [losses] if losses else [[name] for name in own]
        optional = set() if settings.ode else set().union(*(_unread_by(graph, names) for names in choices))
        if not optional:
            raise
        found = read_without(optional)
        spare = optional & _unread_by(graph, list(scored_ports(model, found.targets, settings)))
        found = _without(found if spare == optional else read_without(spare), graph, spare)
    _check_targets(found, graph, settings, like, testing)
    return found


def _weighted_losses(graph: BlockGraph, settings: Settings) -> list[str]:
    return [name for name in graph.losses if settings.weight.get(name, 1)]


def _unread_by(graph: BlockGraph, outputs: Sequence[str]) -> set[str]:
    """Every search for edges still runs, so its positions count as read."""
    return {*unread_inputs(replace(joined(graph, {}, outputs).graph, sets=graph.sets))} & {*graph.inputs}


def _without(data: Dataset, graph: BlockGraph, spare: set[str]) -> Dataset:
    """Return the data without the outputs that read a `spare` input, since those could not be scored."""
    stale = [name for name in data.targets if spare & {*data.keys.defaulted} - _unread_by(graph, [name])]
    keys = replace(data.keys, defaulted=[name for name in data.keys.defaulted if name not in spare])
    whole = data.whole.only(name for name in data.whole.columns if name not in stale)
    return replace(data, keys=keys, whole=whole)


def _check_losses(graph: BlockGraph, settings: Settings) -> None:
    """Refuse settings that do not fit the model's own losses."""
    for loss in graph.losses:
        if loss in settings.loss:
            message = f"`--loss` names `{loss}`, which is a loss and no output"
            raise Fault(Code.TRAINING, message, f"`--weight {loss}=X` scales it")
        if settings.ode and settings.weight.get(loss, 1):
            message = f"`--ode` fits trajectories, on which the loss `{loss}` has no meaning"
            raise Fault(Code.TRAINING, message, f"`--weight {loss}=0` leaves it out")
        for name in data_read(graph, loss):
            if name in settings.loss or settings.weight.get(name):
                message = f"`{name}` has no loss of its own, since the loss `{loss}` reads its data"
                raise Fault(Code.TRAINING, message, f"`--weight {loss}=X` scales that loss")


def _check_targets(
    data: Dataset, graph: BlockGraph, settings: Settings, like: Dataset | None, testing: bool
) -> None:
    ports = list(data.interface.inputs if settings.ode else data.interface.outputs)
    wanted, present = targets_of(like) if like else ports, targets_of(data)
    losses = _weighted_losses(graph, settings)
    if testing:  # it may score whatever it has the data for
        losses = [loss for loss in losses if {*present}.issuperset(data_read(graph, loss))]
    for loss in losses:
        for name in sorted(data_read(graph, loss).keys() - present):
            hint = f"`--columns {name}=KEY` reads another key, and `--weight {loss}=0` leaves that loss out"
            raise bad_data(data.source, f"no sample has `{name}`, which the loss `{loss}` reads", hint)
    taken = {name for loss in graph.losses if not testing for name in data_read(graph, loss)}
    if not losses and not any(name in present and settings.weight.get(name, 1) for name in {*wanted} - taken):
        hint = f"the loss is taken on {listed(wanted)}; `--columns` reads data of another name"
        raise bad_data(data.source, "there is no data for any output that has a weight", hint)
    for name in wanted:
        if name not in present and (name in settings.loss or settings.weight.get(name, 0)):
            raise bad_data(
                data.source, f"no sample has `{name}`", f"`--columns {name}=KEY` reads another key"
            )
        if settings.ode and data.whole.columns[name].shape[1] < 2:
            hint = "give an `.npz` file whose arrays have the shape (trajectories, times, ...)"
            raise bad_data(data.source, f"`{name}` has no time axis, which `--ode` needs", hint)


def objective_of(model: Model, data: Dataset, held_out: Dataset, settings: Settings) -> Objective:
    """Return what a run on this data minimises. Both parts of the data must give it something to score."""
    objective = Objective(model, settings, data.logits, scored_ports(model, targets_of(data), settings))

    def scored_in(part: Dataset) -> set[str]:
        losses = (name for name in objective.data_read if counted_entries(objective, name, part).any())
        return {*losses, *targets_of(part)} & objective.scored.keys()

    for loss in sorted(objective.data_read.keys() - scored_in(data)):
        names = listed([*objective.data_read[loss]]) or "its set"
        message = f"no training sample has all the data that the loss `{loss}` reads of {names}"
        raise Fault(Code.TRAINING, message, "fill the gaps, or pass `--validation 0`")
    if not objective.scored:
        message = "all the samples that have data for an output are held out"
        raise Fault(Code.TRAINING, message, "pass `--validation 0`, or a file")
    if held_out.size and not scored_in(held_out):
        message = "no sample that is held out has data for an output"
        raise Fault(Code.TRAINING, message, "give `--validation` a larger fraction, or 0, or a file")
    return objective


def splits_by_element(graph: BlockGraph) -> bool:
    """Whether some elements' data may be held out. A loss that mixes them needs all of a sample's."""
    return all(all(data_read(graph, loss).values()) for loss in graph.losses)


def gaps(data: Dataset, model: Model) -> Iterator[str]:
    """Yield a sentence for each output that lacks some or all of its data, unless a loss trains it."""
    graph = with_losses(model).network.graph
    for name in data.wanted.outputs:
        if name not in data.targets:
            if _weights_of(graph, [name]).isdisjoint(_weights_of(graph, graph.losses)):
                yield f"`{name}` has no data, so it is not trained"
            continue
        known = data.known(name)
        entries = data.counts(data.whole.per[name]) * data.whole.columns[name].shape[1]
        if lacking := np.count_nonzero((known == 0) & (entries > 0)):
            yield f"{lacking:,} of the {data.size:,} samples lack `{name}`, and are not scored on it"
        total = entries[known > 0].sum()
        if missing := total - known.sum():
            yield f"{missing:,} of the {total:,} values of `{name}` are missing, and are skipped"


def _weights_of(graph: BlockGraph, outputs: Sequence[str]) -> set[str]:
    return {name for block in joined(graph, {}, outputs).graph.blocks for name in weight_names(block)}
