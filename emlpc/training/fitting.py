"""From a model and data to a trained model."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint, Report, Settings, Weights
from emlpc.checkpoint.file import is_checkpoint, read_checkpoint
from emlpc.diagnostics import Code, Fault
from emlpc.ir.typed import Origin
from emlpc.model import Model, checked_weights, from_checkpoint, with_network
from emlpc.system.files import writing
from emlpc.training import settings as options
from emlpc.training.backup import backed_up
from emlpc.training.batches import RowBatches
from emlpc.training.data import Data, count_rows, describe, read_data
from emlpc.training.devices import Devices, is_first_host, require_agreement
from emlpc.training.features import Change, from_model, standardising
from emlpc.training.fields import Arrays, Columns, bad_data, listed
from emlpc.training.loop import Listener, Loop
from emlpc.training.objective import Objective, unscaled
from emlpc.training.scalers import choose_scaling, in_network_units, initial_biases, shortfalls
from emlpc.training.steps import Stepper

Place = str | os.PathLike[str]


def fit(
    model: Model,
    data: Data,
    *,
    params: Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    validation: float | Data | None = None,
    checkpoint: Place | None = None,
    resume: bool = False,
    callback: Callable[[Report], object] | None = None,
    epochs: int | None = None,
    batch: int | None = None,
    lr: float | None = None,
    init: float | None = None,
    seed: int | None = None,
    loss: Mapping[str, str] | None = None,
    weight: Mapping[str, float] | None = None,
    penalty: float | None = None,
    augment: bool | None = None,
    ode: float | None = None,
    dtype: str | None = None,
) -> tuple[Model, dict[str, Array]]:
    """Train as `emlpc train` does. Returns the model with its scalers, and the weights that validated best.

    `data` is a file, or a dict of arrays. With `params` to start from, the model keeps its scalers.
    `callback` gets each report, with `.step`, `.steps` and the losses `.training` and `.validation`.
    Bad data raises `CompileError`. So does a loss that diverges, with the best `.model` and `.params`.
    """
    given: dict[str, Any] = {"epochs": epochs, "batch": batch, "lr": lr, "seed": seed, "loss": loss}
    given |= {"weight": weight, "penalty": penalty, "augment": augment, "ode": ode}
    given |= {"init": init, "dtype": dtype, "validation": validation}
    job = Job(model, params, columns or {}, checkpoint, resume, given)
    return job.run(job.read(data), Listener(callback) if callback else Listener())


@dataclass
class Job:
    """A run's arguments, checked. `given` holds the fields of `Settings`, with None for a default."""

    model: Model
    params: Mapping[str, Any] | None
    columns: Columns
    path: Place | None
    resume: bool
    given: Mapping[str, Any]

    def __post_init__(self) -> None:
        given, validation = dict(self.given), self.given.get("validation")
        self.held_out = validation if isinstance(validation, str | os.PathLike | Mapping) else None
        given = options.checked(given if self.held_out is None else {**given, "validation": 0.0})
        if not self.model.network.graph.weights:
            raise Fault(Code.TRAINING, f"`{self.model.name}` has no weights to train")
        options.check_columns(self.model, self.columns)
        self.saved = self._saved()
        self.options = {**options.DEFAULTS, "ode": self.model.network.time_step, **given}
        if self.options["ode"] and "init" not in given:
            self.options["init"] = options.ODE_INIT
        if self.saved and self.saved.run:
            self.options = options.resumed(given, self.saved.run.settings)
        self.fields = options.data_fields(self.model, self.options)

    def read(self, data: Data, like: Arrays | None = None) -> dict[str, Array]:
        """Data with at least one target. With `like`, it has the same arrays, in the same shapes."""
        fields = {name: self.fields[name]._replace(required=True) for name in like} if like else self.fields
        arrays = read_data(data, fields, self.columns)
        targets = self.model.inputs if self.options["ode"] else self.model.outputs
        if not any(name in arrays and self.options["weight"].get(name, 1) for name in targets):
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

    def run(self, data: Arrays, listener: Listener) -> tuple[Model, dict[str, Array]]:
        held = data if self.held_out is None else self.read(self.held_out, like=data)
        rows, held_rows = self._split(count_rows(data), None if held is data else count_rows(held))
        epochs = options.default_epochs(len(rows), self.options["batch"])
        settings = Settings(**{"epochs": epochs, **self.options})
        digest = _digest(data, {} if held is data else held)
        if self.saved and self.saved.run and self.saved.run.data != digest:
            hint = "give the same data; to go on with other data, give the checkpoint as FILE"
            raise Fault(Code.TRAINING, f"`{self.path}` is from a run on other data", hint)
        for name in self.model.outputs if settings.ode is None else ():
            if name not in data:
                logging.getLogger("emlpc").warning("`%s` has no data, so it is not trained", name)

        labels = {name: x.shape[-1] for name, x in data.items() if self.fields[name].classes is not None}
        model = self._scaled(data, rows, labels)
        training = in_network_units(data, rows, model.network.scalers, settings.dtype)
        validation = in_network_units(held, held_rows, model.network.scalers, settings.dtype)
        logits = {name: self.fields[name].logits(count) for name, count in labels.items()}
        objective = Objective(model, settings, logits)
        with jax.enable_x64(settings.dtype == "float64"):
            devices = Devices()
            changes = standardising(model.network.graph, training, settings.dtype)
            batches = RowBatches(objective, training, validation, devices.count)
            loop = Loop(Stepper(objective, devices, changes), batches, digest, self.path, listener)
            done = self.saved.run.history[-1].step if self.saved and self.saved.run else 0
            require_agreement(repr((_program(model.network.origin), settings, digest, done)))
            if self.saved and self.saved.run:
                loop.check_resumable(self.saved.run, self.saved.weights)
                return model, dict(loop.finish(self.saved.run, self.saved.weights))
            with backed_up(self.path if is_first_host() else None):
                run, initial = loop.start(self._initial(objective, changes, training))
                return model, dict(loop.finish(run, initial))

    def _saved(self) -> Checkpoint | None:
        """The checkpoint to resume, if there is one yet. Also see that one can be written."""
        if self.path is None:
            if self.resume:
                raise ValueError("resume needs a checkpoint")
            return None
        path = Path(self.path)
        with writing(path):
            if path.exists() and not (path.is_file() and is_checkpoint(path)):
                message = f"`{path}` exists, and is not a checkpoint"
                raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose another file with `-o`")
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.resolve().parent).close()
        if not (self.resume and path.exists()):
            return None
        saved = read_checkpoint(path)
        hint = "to start a new run from its weights, give it as FILE"
        if saved.run is None:
            raise Fault(Code.TRAINING, f"`{path}` holds weights, but no run to resume", hint)
        if _program(saved.origin) != _program(self.model.network.origin):
            raise Fault(Code.TRAINING, f"`{path}` is from another source file, or other parameters", hint)
        return saved

    def _split(self, count: int, held: int | None) -> tuple[Array, Array]:
        if held is not None:
            return np.arange(count), np.arange(held)
        order = np.random.default_rng([self.options["seed"], 0]).permutation(count)
        cut = min(int(self.options["validation"] * count), options.MOST_HELD_OUT)
        return np.sort(order[cut:]), np.sort(order[:cut])

    def _scaled(self, data: Arrays, rows: Array, labels: Mapping[str, int]) -> Model:
        """The model with its scalers. Weights that are given or saved keep those that they have."""
        if self.saved:
            return from_checkpoint(self.saved, {})
        time_step = self.options["ode"]
        model = with_network(self.model, time_step=time_step)
        if self.params is not None:
            return model
        if time_step:
            data = {**data, **_time_derivatives(model, data, time_step)}
        model = with_network(model, scalers=choose_scaling(model, data, rows, labels).scalers)
        for warning in shortfalls(model, data, rows, labels):
            logging.getLogger("emlpc").warning("%s", warning)
        return model

    def _initial(self, objective: Objective, changes: Mapping[str, Change], training: Arrays) -> Weights:
        """In the optimiser's coordinates."""
        settings = objective.settings
        if self.params is not None:
            return from_model(changes, checked_weights(self.model, self.params))
        drawn = unscaled(self.model.network.graph).init(jax.random.key(settings.seed), settings.dtype)
        table = self.model.network.graph.weights.items()
        weights = {name: w.mean + settings.init * (np.asarray(drawn[name]) - w.mean) for name, w in table}
        for name, change in initial_biases(objective.model, training, objective.logits).items():
            weights[name] = weights[name] + change
        return weights


def _time_derivatives(model: Model, trajectories: Arrays, time_step: float) -> dict[str, Array]:
    """Finite differences of the inputs, which stand in for the outputs' data under `--ode`."""
    states = np.concatenate([trajectories[name] for name in model.inputs], -1, dtype=np.float64)
    rates = np.diff(states, axis=1) / time_step
    ends = np.cumsum([rep.size for rep in model.outputs.values()])
    return dict(zip(model.outputs, np.split(rates, ends[:-1], -1), strict=True))


def _program(origin: Origin) -> object:
    """What decides a model, wherever its files lie."""
    return origin.source.text, origin.model, sorted(origin.defines.items()), list(origin.files.values())


def _digest(*sets: Arrays) -> str:
    hashed = sha256()
    for arrays in sets:
        for name, values in arrays.items():
            hashed.update(f"{name}{values.shape}".encode())
            hashed.update(np.ascontiguousarray(values).ravel().view(np.uint8).data)
    return hashed.hexdigest()
