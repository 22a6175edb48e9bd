"""Training a model with sets, whose samples differ in size and may lack some outputs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.checkpoint.contents import Weights
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Listed, Plain
from emlpc.model import Model
from emlpc.native.choice import Engine
from emlpc.samples.batches import totals
from emlpc.training.fields import bad_data, listed
from emlpc.training.prediction import run_samples
from emlpc.training.samples.dataset import Dataset, read_samples
from emlpc.training.samples.units import sample_in_network_units, target_in_network_units
from emlpc.training.scalers import IDENTITY, Observed
from emlpc.training.scoring import Compared
from emlpc.training.sets.batches import SampleBatches
from emlpc.training.sets.joined import JoinedBatches
from emlpc.training.sets.objective import SampleObjective
from emlpc.training.sets.observing import observe_samples
from emlpc.training.sets.outputs import scored_outputs, summed_sets
from emlpc.training.settings import SET_DEFAULTS, Settings, check_losses, label_logits
from emlpc.training.task import Prepared, Reading, digest_of

_ELEMENTS = 128  # in a step, by default, where each has a target of its own
_SAMPLES = 16  # in a step, by default, where only samples have targets
_MOST_ROWS = 2**16  # of any one set in a step, by default


class SampleTask:
    """A `Task`. `options` holds the fields of `Settings` that are known before the data is."""

    def __init__(self, model: Model, options: Mapping[str, Any], reading: Reading) -> None:
        check_losses(model, options)
        for name, loss in options["loss"].items():
            if loss == "cross_entropy" and not model.network.graph.outputs[name].labels:
                message = f"`cross_entropy` needs labels, but `{name}` is `{model.outputs[name]}`"
                raise Fault(Code.TRAINING, message, "declare it as `OneOf(...)`")
        self.model, self.options, self.reading = model, options, reading
        self.interface = interface_of(model.network.graph)

    def read(self, data: Any, like: Dataset | None = None) -> Dataset:
        columns, sample, skip_missing = self.reading
        found = read_samples(data, self.model, columns, sample_column=sample, skip_missing=skip_missing)
        source = f"`{data}`" if isinstance(data, str | os.PathLike) else "the data"
        weights, present = self.options["weight"], self._with_data(found)
        wanted = self._with_data(like) if like else list(self.model.outputs)
        if not any(name in present and weights.get(name, 1) for name in wanted):
            hint = f"the loss is taken on {listed(wanted)}; `--columns` reads data of another name"
            raise bad_data(source, "there is no data for any output that has a weight", hint)
        for name in wanted:
            if name not in present and (name in self.options["loss"] or weights.get(name, 0)):
                raise bad_data(source, f"no sample has `{name}`", f"`--columns {name}=KEY` reads another key")
        return found

    def count(self, data: Dataset) -> int:
        return len(data.samples)

    def split_within(
        self, data: Dataset, fraction: float, rng: np.random.Generator
    ) -> tuple[Dataset, Dataset] | None:
        """So one large graph is validated on some of its labelled nodes."""
        if not all(self.interface.outputs[name].per for name in self._with_data(data)):
            return None
        kept = [dict(own) for own in data.targets]
        held: list[dict[str, Array]] = [{} for _ in data.targets]
        for k, own in enumerate(data.targets):
            for name, values in own.items():
                known = rng.permutation(np.flatnonzero(~np.isnan(values).all(1)))
                is_held = np.isin(np.arange(len(values)), known[: int(fraction * len(known))])[:, None]
                if is_held.any():
                    kept[k][name] = np.where(is_held, np.nan, values)
                    held[k][name] = np.where(is_held, values, np.nan)
        return (data._replace(targets=kept), data._replace(targets=held)) if any(held) else None

    def defaults(self, data: Dataset) -> dict[str, Any]:
        means = {name: total / len(data.samples) for name, total in totals(data.samples).items()}
        sets = [self.interface.outputs[name].per for name in self._with_data(data)]
        elements = max(
            (means[per] for per in sets if per and isinstance(self.interface.sets[per], Plain)), default=0
        )
        batch = min(_ELEMENTS / max(elements, 1) if elements else _SAMPLES, _MOST_ROWS / max(means.values()))
        return {**SET_DEFAULTS, "batch": max(round(batch), 1)}

    def digest(self, parts: Iterable[Dataset]) -> str:
        return digest_of(item for data in parts for item in self._arrays(data))

    def notes(self, data: Dataset) -> Iterator[str]:
        count, present = len(data.samples), self._with_data(data)
        for name in self.model.outputs:
            own = [targets[name] for targets in data.targets if name in targets]
            if name not in present:
                yield f"`{name}` has no data, so it is not trained"
                continue
            if len(own) < count:
                yield f"{count - len(own):,} of the {count:,} samples lack `{name}`, and are not scored on it"
            if gaps := sum(np.count_nonzero(np.isnan(values)) for values in own):
                total = sum(values.size for values in own)
                yield f"{gaps:,} of the {total:,} values of `{name}` are missing, and are skipped"
        for name, port in self.interface.inputs.items():
            if port.labels:
                seen = set(
                    np.unique(np.concatenate([sample.inputs[name] for sample in data.samples])).tolist()
                )
                if unseen := [str(label) for k, label in enumerate(port.labels) if k not in seen]:
                    yield f"no sample has the `{name}` {listed(unseen)}, so the model learns nothing of that"

    def observe(self, model: Model, data: Dataset, rows: Array) -> Mapping[str, Observed]:
        return observe_samples(model.network.graph, _some(data, rows))

    def logits(self, data: Dataset) -> dict[str, Array]:
        labelled = {name: port for name, port in self.interface.outputs.items() if port.labels}
        counts = {name: len(port.labels or ()) for name, port in labelled.items()}
        return {name: label_logits(labelled[name].size // count, count) for name, count in counts.items()}

    def prepare(
        self,
        model: Model,
        settings: Settings,
        training: tuple[Dataset, Array],
        held: tuple[Dataset, Array],
        devices: int,
    ) -> Prepared:
        data, validation = (_in_network_units(model, _some(*part)) for part in (training, held))
        scored = scored_outputs(model.network.graph, self._with_data(data), settings)
        if not scored:
            message = "all the samples that have data for an output are held out"
            raise Fault(Code.TRAINING, message, "pass `--validation 0`, or a file")
        if validation.samples and scored.keys().isdisjoint(self._with_data(validation)):
            message = "no sample that is held out has data for an output"
            raise Fault(Code.TRAINING, message, "give `--validation` a larger fraction, or 0, or a file")
        cut = model.only(*scored).network.graph
        objective = SampleObjective(model, settings, self.logits(data), cut, scored)
        kind = JoinedBatches if settings.engine == "native" else SampleBatches
        batches = kind(objective, data, validation, devices)
        return Prepared(objective, batches, {}, partial(observe_samples, model.network.graph, data))

    def compare(
        self, model: Model, params: Weights, data: Dataset, rows: Array, engine: Engine
    ) -> dict[str, Compared]:
        data = _some(data, rows)
        names, sums, logits = self._with_data(data), summed_sets(model.network.graph), self.logits(data)
        if not names:
            return {}
        results = run_samples(model.only(*names), params, data, engine)
        compared = {}
        for name in names:
            own = [k for k, targets in enumerate(data.targets) if name in targets]
            size = self.interface.outputs[name].size
            found = np.concatenate([results[k][name].reshape(-1, size) for k in own])
            wanted = np.concatenate([data.targets[k][name] for k in own])
            compared[name] = Compared(found, wanted, logits.get(name))
            if name in sums:
                elements = np.array([[max(data.samples[k].counts[sums[name]], 1)] for k in own])
                compared[name] = compared[name]._replace(summed=sums[name], elements=elements)
        return compared

    def _with_data(self, data: Dataset) -> list[str]:
        """The outputs for which some sample has a value."""

        def has_value(name: str) -> bool:
            return any(name in own and not np.isnan(own[name]).all() for own in data.targets)

        return list(filter(has_value, self.model.outputs))

    def _arrays(self, data: Dataset) -> Iterator[tuple[str, Array]]:
        """All that the samples hold. Computed edges follow from it, and their order may differ by machine."""
        for sample, targets in zip(data.samples, data.targets, strict=True):
            yield from sorted({**sample.inputs, **targets}.items())
            for name, definition in self.interface.sets.items():
                yield name, np.array(sample.counts[name], np.int64)
                if isinstance(definition, Listed):
                    yield name, np.stack(sample.edges[name][:2])


def _some(data: Dataset, rows: Array) -> Dataset:
    samples, targets = [data.samples[k] for k in rows], [data.targets[k] for k in rows]
    return Dataset(samples, targets, lambda k: data.where(int(rows[k])))


def _in_network_units(model: Model, data: Dataset) -> Dataset:
    scalers = model.network.scalers
    targets = [
        {name: target_in_network_units(x, scalers.get(name, IDENTITY), sample) for name, x in own.items()}
        for sample, own in zip(data.samples, data.targets, strict=True)
    ]
    return Dataset([sample_in_network_units(sample, scalers) for sample in data.samples], targets, data.where)
