"""From a model and data to a trained model."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Checkpoint, Weights
from emlpc.checkpoint.file import is_checkpoint, read_checkpoint
from emlpc.diagnostics import Code, Fault
from emlpc.ir.signature import first_weights
from emlpc.ir.typed import Origin
from emlpc.model import Model, checked_weights, from_checkpoint, with_network
from emlpc.native.choice import chosen_engine, trains_faster_natively
from emlpc.native.toolchain import find_compiler, required_compiler
from emlpc.system.files import writing
from emlpc.training import settings as options
from emlpc.training.backup import backed_up
from emlpc.training.data import Data
from emlpc.training.engines.native_steps import NativeStepper
from emlpc.training.engines.stepper import Stepper
from emlpc.training.features import from_model
from emlpc.training.fields import Columns
from emlpc.training.hosts import host_count, is_first_host, require_agreement
from emlpc.training.loop import NEW_RUN, Listener, Loop
from emlpc.training.row_task import RowTask
from emlpc.training.run import Report, Run
from emlpc.training.samples.dataset import SampleData, has_sets
from emlpc.training.scalers import choose_scaling, initial_biases, shortfalls
from emlpc.training.scoring import Compared
from emlpc.training.sets.task import SampleTask
from emlpc.training.settings import Settings
from emlpc.training.task import Place, Prepared, Reading, Task


def fit(
    model: Model,
    data: Data | SampleData,
    *,
    params: Mapping[str, Any] | None = None,
    columns: Columns | None = None,
    sample: str | None = None,
    skip_missing: bool = False,
    validation: float | Data | SampleData | None = None,
    checkpoint: Place | None = None,
    resume: bool = False,
    callback: Callable[[Report], object] | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    lr: float | None = None,
    init: float | None = None,
    seed: int | None = None,
    loss: Mapping[str, str] | None = None,
    weight: Mapping[str, float] | None = None,
    delta: float | None = None,
    average: float | None = None,
    penalty: float | None = None,
    augment: bool | None = None,
    ode: float | None = None,
    dtype: str | None = None,
    engine: str = "auto",
    optimizer: str | None = None,
) -> tuple[Model, dict[str, Array]]:
    """Train as `emlpc train` does. Returns the model with its scalers, and the weights that validated best.

    `data` is a file, or a dict of arrays; for a model with sets, also a list of dicts or of `ase.Atoms`.
    With `params` to start from, the model keeps its scalers.
    `engine` is `native`, `jax`, or `auto` for the faster of them.
    `callback` gets each report, with `.step`, `.steps` and the losses `.training` and `.validation`.
    Bad data raises `CompileError`. So does a loss that diverges, with the best `.model` and `.params`.
    """
    given: dict[str, Any] = {"epochs": epochs, "batch": batch, "lr": lr, "seed": seed, "loss": loss}
    given |= {"weight": weight, "penalty": penalty, "augment": augment, "ode": ode}
    given |= {"init": init, "dtype": dtype, "validation": validation}
    given |= {
        "minutes": minutes,
        "delta": delta,
        "average": average,
        "engine": engine,
        "optimizer": optimizer,
    }
    job = Job(model, params, Reading(columns or {}, sample, skip_missing), checkpoint, resume, given)
    return job.run(job.read(data), Listener(callback) if callback else Listener())


@dataclass
class Job:
    """A run's arguments, checked. `given` holds the fields of `Settings`, with None for a default."""

    model: Model
    params: Mapping[str, Any] | None
    reading: Reading
    path: Place | None
    resume: bool
    given: Mapping[str, Any]
    with_hosts: bool = False  # whether other hosts will have joined by the time that it runs

    def __post_init__(self) -> None:
        given, validation = dict(self.given), self.given.get("validation")
        is_data = isinstance(validation, os.PathLike | Iterable)
        self.held_out = validation if is_data else None
        given = options.checked(given if self.held_out is None else {**given, "validation": 0.0})
        if given.get("engine") == "auto":  # it is no choice, so a run to resume keeps its own
            del given["engine"]
        if not self.model.network.graph.weights:
            raise Fault(Code.TRAINING, f"`{self.model.name}` has no weights to train")
        self.saved, self.resumed = self._saved()
        self.chosen = {"ode": self.model.network.time_step, **given}  # by the user, or by the run to resume
        if self.chosen["ode"] and "init" not in given:
            self.chosen["init"] = options.ODE_INIT
        if self.resumed:
            self.chosen = options.resumed(given, self.resumed.settings)
        self.options = {**options.DEFAULTS, **self.chosen}
        options.check_against(self.model, self.options)
        self._check_engine()
        kind = SampleTask if has_sets(self.model) else RowTask
        self.task: Task[Any] = kind(self.model, self.options, self.reading)

    def read(self, data: Data | SampleData) -> Any:
        """Checked data, with at least one target."""
        return self.task.read(data)

    def run(self, data: Any, listener: Listener) -> tuple[Model, dict[str, Array]]:
        held = None if self.held_out is None else self.task.read(self.held_out, like=data)
        training, self._validation = self._split(data, held)
        settings = self._settings(data, len(training[1]))
        digest = self.task.digest([data] if held is None else [data, held])
        if self.resumed and self.resumed.data != digest:
            hint = "give the same data; to go on with other data, give the checkpoint as FILE"
            raise Fault(Code.TRAINING, f"`{self.path}` is from a run on other data", hint)
        for note in self.task.notes(data):
            logging.getLogger("emlpc").warning("%s", note)

        model = self._scaled(*training)
        with _engine(settings) as (devices, make_stepper):
            prepared = self.task.prepare(model, settings, training, self._validation, devices)
            stepper = make_stepper(prepared.objective, prepared.changes)
            loop = Loop(stepper, prepared.batches, digest, self.path, listener)
            done = self.resumed.history[-1].step if self.resumed else 0
            require_agreement(repr((_program(model.network.origin), settings, digest, done)))
            if self.saved and self.resumed:
                loop.check_resumable(self.resumed, self.saved.weights)
                return model, dict(loop.finish(self.resumed, self.saved.weights))
            with backed_up(self.path if is_first_host() else None):
                run, initial = loop.start(self._initial(prepared))
                return model, dict(loop.finish(run, initial))

    def compare(self, model: Model, params: Weights, data: Any = None) -> dict[str, Compared]:
        """The results beside this data; without any, beside the validation data of the last `run`."""
        data, rows = self._validation if data is None else (data, np.arange(self.task.count(data)))
        return self.task.compare(model, params, data, rows, self.engine) if len(rows) else {}

    def _settings(self, data: Any, samples: int) -> Settings:
        values = {**options.DEFAULTS, **self.task.defaults(data), **self.chosen}
        epochs = options.default_epochs(samples, values["batch"], timed=values["minutes"] is not None)
        is_faster = not self._needs_jax() and trains_faster_natively(self.model.network.graph)
        self.engine = chosen_engine(values["engine"], is_faster)
        return Settings(**{"epochs": epochs, **values, "engine": self.engine})

    def _check_engine(self) -> None:
        """Before the data is read, refuse the native engine where it cannot serve."""
        if self.options["engine"] != "native":
            return
        hint = "choose the engine `jax`"
        if self.saved:
            hint = NEW_RUN
            if find_compiler() is None:
                message = (
                    f"`{self.path}` began on the native engine, and no C compiler was found to resume it"
                )
                raise Fault(Code.NO_COMPILER, message, f"install gcc or clang; or {hint}")
        if obstacle := self._needs_jax():
            raise Fault(Code.TRAINING, f"the native engine cannot train with {obstacle}", hint)
        required_compiler()

    def _needs_jax(self) -> str | None:
        if self.options["ode"]:
            return "`--ode`"
        return "several hosts" if self.with_hosts or host_count() > 1 else None

    def _saved(self) -> tuple[Checkpoint | None, Run | None]:
        """The checkpoint to resume, if there is one yet. Also see that one can be written."""
        if self.path is None:
            if self.resume:
                raise ValueError("resume needs a checkpoint")
            return None, None
        path = Path(self.path)
        with writing(path):
            if path.exists() and not (path.is_file() and is_checkpoint(path)):
                message = f"`{path}` exists, and is not a checkpoint"
                raise Fault(Code.UNWRITABLE_OUTPUT, message, "choose another file with `-o`")
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=path.resolve().parent).close()
        if not (self.resume and path.exists()):
            return None, None
        saved = read_checkpoint(path)
        hint = NEW_RUN
        if saved.run is None:
            raise Fault(Code.TRAINING, f"`{path}` holds weights, but no run to resume", hint)
        if _program(saved.origin) != _program(self.model.network.origin):
            raise Fault(Code.TRAINING, f"`{path}` is from another source file, or other parameters", hint)
        try:
            return saved, Run.of(saved.run)
        except ValueError as error:
            raise Fault(
                Code.TRAINING, f"`{path}` holds a run that cannot be resumed: {error}", hint
            ) from None

    def _split(self, data: Any, held: Any) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
        """The data to train on and the data to validate on, each with the numbers of its samples."""
        count, fraction = self.task.count(data), self.options["validation"]
        if held is not None:
            return (data, np.arange(count)), (held, np.arange(self.task.count(held)))
        rng = np.random.default_rng([self.options["seed"], 0])
        order = rng.permutation(count)
        cut = min(int(fraction * count), options.MOST_HELD_OUT)
        if not cut and (parts := self.task.split_within(data, fraction, rng)):
            return (parts[0], np.arange(count)), (parts[1], np.arange(count))
        return (data, np.sort(order[cut:])), (data, np.sort(order[:cut]))

    def _scaled(self, data: Any, rows: Array) -> Model:
        """The model with its scalers. Weights that are given or saved keep those that they have."""
        if self.saved:
            return from_checkpoint(self.saved, {})
        model = with_network(self.model, time_step=self.options["ode"])
        if self.params is not None:
            return model
        observed = self.task.observe(model, data, rows)
        model = with_network(model, scalers=choose_scaling(model, observed, self.task.logits(data)).scalers)
        for warning in shortfalls(model, observed):
            logging.getLogger("emlpc").warning("%s", warning)
        return model

    def _initial(self, prepared: Prepared) -> Weights:
        """In the optimiser's coordinates."""
        settings = prepared.objective.settings
        if self.params is not None:
            return from_model(prepared.changes, checked_weights(self.model, self.params))
        drawn = first_weights(self.model.network.graph.weights, settings.seed, settings.dtype)
        table = self.model.network.graph.weights.items()
        weights = {name: w.mean + settings.init * (drawn[name] - w.mean) for name, w in table}
        for name, change in initial_biases(prepared.objective.model, prepared.observe()).items():
            weights[name] = weights[name] + change
        return weights


@contextmanager
def _engine(settings: Settings) -> Iterator[tuple[int, Callable[..., Stepper]]]:
    """The number of devices, and what makes a stepper of an objective and its changes."""
    if settings.engine == "native":
        yield 1, NativeStepper
        return
    import jax

    from emlpc.training.engines.devices import Devices
    from emlpc.training.engines.jax_steps import JaxStepper

    with jax.enable_x64(settings.dtype == "float64"):
        devices = Devices()
        yield devices.count, partial(JaxStepper, devices=devices)


def _program(origin: Origin) -> object:
    """What decides a model, wherever its files lie."""
    return origin.source.text, origin.model, sorted(origin.defines.items()), list(origin.files.values())
