"""Training a model without sets, whose samples are rows of one size."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.diagnostics import Code, Fault
from emlpc.model import Model
from emlpc.native.choice import Engine
from emlpc.training.batches import RowBatches
from emlpc.training.data import count_rows, describe, read_data
from emlpc.training.features import standardising
from emlpc.training.fields import Arrays, bad_data, listed
from emlpc.training.objective import Objective, Scored
from emlpc.training.prediction import run_model
from emlpc.training.scalers import Observed, in_network_units, observe_rows
from emlpc.training.scoring import Compared
from emlpc.training.settings import Settings, check_columns, data_fields, label_logits
from emlpc.training.task import Prepared, Reading, digest_of


class RowTask:
    """A `Task`. `options` holds the fields of `Settings` that are known before the data is."""

    def __init__(self, model: Model, options: Mapping[str, Any], reading: Reading) -> None:
        if reading.sample is not None:
            raise Fault(
                Code.DATA, f"`{model.name}` has no sets, so each row is a sample", "leave out `--sample`"
            )
        if reading.skip_missing and options["ode"]:
            raise Fault(Code.TRAINING, "`--skip-missing` is for outputs, which have no data under `--ode`")
        check_columns(model, reading.columns)
        self.model, self.options, self.columns = model, options, reading.columns
        self.fields = data_fields(model, options)
        for name in self.fields.keys() & model.outputs.keys():
            self.fields[name] = self.fields[name]._replace(gaps=reading.skip_missing)

    def read(self, data: Any, like: Arrays | None = None) -> Arrays:
        """With `like`, it has the same arrays, in the same shapes."""
        if not isinstance(data, str | os.PathLike | Mapping):
            raise Fault(
                Code.DATA, f"`{self.model.name}` has no sets, so its data is a file or one dict of arrays"
            )
        fields = self.fields
        if like:
            fields = {name: fields[name]._replace(required=not fields[name].default) for name in like}
        arrays = read_data(data, fields, self.columns)
        targets = self.model.inputs if self.options["ode"] else self.model.outputs
        scored = [name for name in targets if name in arrays and self.options["weight"].get(name, 1)]
        if all(np.isnan(arrays[name]).all() and arrays[name].size for name in scored):
            hint = f"the loss is taken on {listed(list(targets))}; `--columns` reads data of another name"
            raise bad_data(describe(data), "there is no data for any output that has a weight", hint)
        for name, values in arrays.items():
            if self.options["ode"] and values.shape[1] < 2:
                hint = "give an `.npz` file whose arrays have the shape (trajectories, times, ...)"
                raise bad_data(describe(data), f"`{name}` has no time axis, which `--ode` needs", hint)
            if like and values.shape[1:] != like[name].shape[1:]:
                shapes = f"{values.shape[1:]}, and those of the training data {like[name].shape[1:]}"
                raise bad_data(describe(data), f"the rows of `{name}` have the shape {shapes}")
        return arrays

    def count(self, data: Arrays) -> int:
        return count_rows(data)

    def split_within(self, data: Arrays, fraction: float, rng: np.random.Generator) -> None:
        return None

    def defaults(self, data: Arrays) -> dict[str, Any]:
        return {}

    def digest(self, parts: Iterable[Arrays]) -> str:
        return digest_of(item for arrays in parts for item in arrays.items())

    def notes(self, data: Arrays) -> Iterator[str]:
        for name in self.model.outputs if self.options["ode"] is None else ():
            if name not in data:
                yield f"`{name}` has no data, so it is not trained"
            elif gaps := np.count_nonzero(np.isnan(data[name])):
                yield f"{gaps:,} of the {data[name].size:,} values of `{name}` are missing, and are skipped"

    def observe(self, model: Model, data: Arrays, rows: Array) -> Mapping[str, Observed]:
        if time_step := self.options["ode"]:
            data = {**data, **_time_derivatives(model, data, time_step)}
        return observe_rows(model, data, rows, self.logits(data))

    def logits(self, data: Arrays) -> dict[str, Array]:
        found = {}
        for name in self.fields.keys() & data.keys() & self.model.outputs.keys():
            field = self.fields[name]
            if field.labels:
                found[name] = label_logits(field.size, len(field.labels))
            elif field.classes is not None:
                found[name] = field.logits(data[name].shape[-1])
        return dict(sorted(found.items()))

    def prepare(
        self,
        model: Model,
        settings: Settings,
        training: tuple[Arrays, Array],
        held: tuple[Arrays, Array],
        devices: int,
    ) -> Prepared:
        data = in_network_units(*training, model.network.scalers, settings.dtype)
        validation = in_network_units(*held, model.network.scalers, settings.dtype)
        targets = model.inputs if settings.ode else model.outputs
        weights = {name: settings.weight.get(name, 1.0) for name in targets if name in data}
        scored = {name: Scored(settings.loss.get(name, "mse"), w) for name, w in weights.items() if w}
        objective = Objective(model, settings, self.logits(data), model.network.graph, scored)
        changes = standardising(model.network.graph, data, settings.dtype)
        batches = RowBatches(objective, data, validation, devices)
        rows = np.arange(count_rows(data))
        return Prepared(
            objective, batches, changes, lambda: observe_rows(model, data, rows, objective.logits)
        )

    def compare(
        self, model: Model, params: Weights, data: Arrays, rows: Array, engine: Engine
    ) -> dict[str, Compared]:
        """A rollout's first state is given, and does not count."""
        if len(rows) < count_rows(data):
            data = {name: values[rows] for name, values in data.items()}
        logits, first = self.logits(data), int(bool(self.options["ode"]))
        compared = {}
        for name, found in run_model(model, params, data, engine=engine).items():
            if name in data and found.size:
                compared[name] = Compared(found[:, first:], data[name][:, first:], logits.get(name))
        return compared


def _time_derivatives(model: Model, trajectories: Arrays, time_step: float) -> dict[str, Array]:
    """Finite differences of the inputs, which stand in for the outputs' data under `--ode`."""
    states = np.concatenate([trajectories[name] for name in model.inputs], -1, dtype=np.float64)
    rates = np.diff(states, axis=1) / time_step
    ends = np.cumsum([rep.size for rep in model.outputs.values()])
    return dict(zip(model.outputs, np.split(rates, ends[:-1], -1), strict=True))
