"""From a model and data to a trained model."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.data.dataset import Dataset
from emlpc.data.reading import Reading
from emlpc.data.request import WEIGHT
from emlpc.diagnostics import Code, Fault
from emlpc.inference.scoring import Compared, compare
from emlpc.ir.signature import first_weights
from emlpc.model import Model, checked_weights, with_losses, with_network, without_losses, working_dtype
from emlpc.native.choice import Engine, chosen_engine, or_with_jax
from emlpc.native.toolchain import find_compiler, required_compiler
from emlpc.training import scalers
from emlpc.training.backup import backed_up
from emlpc.training.course import Course, FullBatchCourse
from emlpc.training.engines.native_steps import NativeStepper
from emlpc.training.engines.stepper import Stepper
from emlpc.training.features import from_model, standardising
from emlpc.training.first_scale import first_scale
from emlpc.training.freezing import frozen_weights
from emlpc.training.gentle_rate import gentle_rate
from emlpc.training.holding_out import split
from emlpc.training.hosts import host_count, is_first_host, require_agreement
from emlpc.training.loop import Listener, Loop
from emlpc.training.loss_values import loss_values
from emlpc.training.objective import Objective
from emlpc.training.outputs import summed_sets
from emlpc.training.progress import Progress
from emlpc.training.resuming import data_digest, program_of, require_writable, saved_run
from emlpc.training.run import Report
from emlpc.training.settings import NEW_RUN, Settings, check_against, checked, data_defaults, first_settings
from emlpc.training.targets import gaps, objective_of, read_for_run

_LOG = logging.getLogger("emlpc")
_FEW_SAMPLES = range(4, 10)  # a tenth of these is none, and only validation shows when tuning does harm


def fit(
    model: Model,
    data: Any,
    *,
    params: Mapping[str, Any] | None = None,
    columns: Mapping[str, Sequence[str]] | None = None,
    sample: str | None = None,
    skip_missing: bool = False,
    scale: Mapping[str, float] | None = None,
    types: Sequence[str] = (),
    weights: str | None = None,
    validation: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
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
    weight_decay: float | None = None,
    freeze: str | Sequence[str] | None = None,
    patience: int | None = None,
    trust_labels: bool | None = None,
    progress: bool | None = None,
) -> tuple[Model, dict[str, Array]]:
    """Train as `emlpc train` does. Returns the model with its scalers, and the weights that validated best.

    `data` is a file or a list of files, a dict of arrays, a `DataFrame`, or a list of dicts or `ase.Atoms`.
    With `params` to start from, the model keeps its scales, and its offsets are fitted again.
    `engine` is `native`, `jax`, or `auto`, which is `native` on one CPU device.
    `callback` gets each report, with `.step`, `.steps` and the losses `.training` and `.validation`.
    If it returns `emlpc.STOP`, the run ends. `progress` is shown by default in a terminal or a notebook.
    Bad data raises `CompileError`. So does a loss that diverges, and that error has the best `.model` and
    `.params`, as does the `KeyboardInterrupt` from Ctrl-C.
    """
    arguments = locals()
    given = {one.name: arguments.get(one.name) for one in fields(Settings)}
    reading = Reading(columns or {}, sample, skip_missing, scale or {}, types, weights)
    job = Job(model, params, reading, checkpoint, resume, given)
    dataset = job.read(data)
    is_weighted = weights is None and any(name.endswith(WEIGHT) for name in dataset.whole.columns)
    _LOG.log(
        logging.WARNING if dataset.keys.defaulted or is_weighted else logging.INFO, "%s", dataset.keys_note()
    )
    with Progress(progress if is_first_host() else False, callback) as shown:
        return job.run(dataset, Listener(shown.report, shown.advance))


@dataclass
class Job:
    """A run's arguments, checked. `given` holds the fields of `Settings`, with None for a default."""

    model: Model
    params: Mapping[str, Any] | None
    reading: Reading
    path: str | os.PathLike[str] | None
    resume: bool
    given: Mapping[str, Any]
    with_hosts: bool = False  # whether other hosts will have joined by the time that it runs

    def __post_init__(self) -> None:
        validation = self.given.get("validation")
        self._validation = validation if isinstance(validation, os.PathLike | Iterable) else None
        self.given = checked(self.given if self._validation is None else {**self.given, "validation": 0.0})
        if not self.model.network.graph.weights:
            raise Fault(Code.TRAINING, f"`{self.model.name}` has no weights to train")
        if self.path is not None:
            require_writable(Path(self.path))
        elif self.resume:
            raise ValueError("resume needs a checkpoint")
        if self.given.get("freeze") and self.params is not None and not self.resume:  # or they would round
            self.given = {"dtype": working_dtype(checked_weights(self.model, self.params)), **self.given}
        self.saved, self.resumed = None, None
        if self.path is not None and self.resume and Path(self.path).exists():
            self.saved, self.resumed = saved_run(Path(self.path), self.model.network.origin)
        self.settings = first_settings(
            self.model, self.given, self.resumed.settings if self.resumed else None
        )
        check_against(self.model, self.settings, self.reading)
        self._check_engine()

    def read(self, data: Any, like: Dataset | None = None, testing: bool = False) -> Dataset:
        """Checked data, with something to score. With `like`, it validates what is trained on that."""
        return read_for_run(data, self.model, self.reading, self.settings, like, testing)

    def run(
        self, data: Dataset, listener: Listener, tests: Iterable[Dataset] = ()
    ) -> tuple[Model, dict[str, Array]]:
        """The `tests` are only checked, so that the run is not in vain."""
        asked, work = self.settings.engine, partial(self._run, data, listener, tuple(tests))
        return or_with_jax(work, chosen_engine(asked, not self._needs_jax()), asked)

    def _run(
        self, data: Dataset, listener: Listener, tests: Iterable[Dataset], engine: Engine
    ) -> tuple[Model, dict[str, Array]]:
        self.engine = engine
        parts = [data] if self._validation is None else [data, self.read(self._validation, like=data)]
        is_tuning = self.params is not None
        if is_tuning and data.size in _FEW_SAMPLES and not self.resumed and "validation" not in self.given:
            self.settings = replace(self.settings, validation=1 / _FEW_SAMPLES.start)
        training, self.held_out = (
            parts if len(parts) == 2 else split(with_losses(self.model), data, self.settings)
        )
        suited = {} if self.resumed else data_defaults(self.model, data, training.size, self.given, is_tuning)
        settings = replace(self.settings, **suited, engine=engine)
        digest = data_digest(parts, settings.legacy)
        if self.resumed and self.resumed.data != digest:
            hint = "give the same data; to go on with other data, give the checkpoint as FILE"
            raise Fault(Code.TRAINING, f"`{self.path}` is from a run on other data", hint)
        for note in gaps(data, self.model):
            _LOG.warning("%s", note)

        calibration = self._calibration(training)
        for other in (*parts[1:], *tests):
            calibration.require_trained(other)
        objective = self._objective(calibration.model, training, settings)
        with _stepper(objective, training) as stepper:
            kind = FullBatchCourse if stepper.update.optimizer.full_batch else Course
            loop = Loop(kind(stepper, training, self.held_out), calibration, digest, self.path, listener)
            done = self.resumed.history[-1].step if self.resumed else 0
            require_agreement(repr((program_of(self.model.network.origin), settings, digest, done)))
            if self.resumed:
                loop.check_resumable(self.resumed, calibration.best)
                best = loop.finish(self.resumed, calibration.best)
            else:
                weights = partial(self._first_weights, calibration, stepper)
                if not (is_tuning or "init" in self.given or objective.data_read):
                    init = first_scale(lambda init: loop.first_loss(weights(init)), settings.init)
                    stepper.objective = replace(objective, settings=replace(settings, init=init))
                first = weights(stepper.objective.settings.init)
                if is_tuning and "lr" in suited and kind is Course:
                    rate = gentle_rate(stepper, next(loop.batches.training(range(1))), first, settings.lr)
                    stepper.objective = replace(objective, settings=replace(settings, lr=rate))
                with backed_up(self.path if is_first_host() else None):
                    best = loop.finish(*loop.start(first))
        return calibration.published(best)

    def compare(self, model: Model, params: Weights, data: Dataset) -> dict[str, Compared]:
        """The results beside this data, on the engine of the last `run`."""
        outputs = compare(model, params, data, self.engine, summed_sets(model.network.graph))
        return outputs | loss_values(model, params, data, self.settings, self.engine)

    def _check_engine(self) -> None:
        """Before the data is read, refuse the native engine where it cannot serve."""
        if self.settings.engine != "native":
            return
        if self.resumed and find_compiler() is None:
            message = f"`{self.path}` began on the native engine, and no C compiler was found to resume it"
            raise Fault(Code.NO_COMPILER, message, f"install gcc or clang; or {NEW_RUN}")
        if obstacle := self._needs_jax():
            hint = NEW_RUN if self.resumed else "choose the engine `jax`"
            raise Fault(Code.TRAINING, f"the native engine cannot train with {obstacle}", hint)
        required_compiler()

    def _needs_jax(self) -> str | None:
        if self.settings.ode:
            return "`--ode`"
        return "several hosts" if self.with_hosts or host_count() > 1 else None

    def _calibration(self, data: Dataset) -> scalers.Calibration:
        if self.saved:
            return scalers.resumed(self.saved, data)
        model = with_network(self.model, time_step=self.settings.ode)
        unweighted = [name for name, weight in self.settings.weight.items() if not weight]
        return scalers.calibrate(model, data, self.params, self.engine, unweighted)

    def _objective(self, model: Model, data: Dataset, settings: Settings) -> Objective:
        if settings.patience and not self.held_out.size:
            message = "`--patience` needs validation data, and no sample is held out"
            raise Fault(Code.TRAINING, message, "give `--validation` a larger fraction, or a file")
        return objective_of(model, data, self.held_out, settings)

    def _first_weights(self, calibration: scalers.Calibration, stepper: Stepper, init: float) -> Weights:
        """The first weights, in the optimiser's coordinates.

        Drawn weights are taken to be in those already.
        """
        if self.params is not None:
            return from_model(stepper.changes, calibration.initial(checked_weights(self.model, self.params)))
        table, settings = calibration.model.network.graph.weights, stepper.objective.settings
        drawn = first_weights(table, settings.seed, settings.dtype)
        if init != 1:
            drawn = {name: w.mean + init * (drawn[name] - w.mean) for name, w in table.items()}
        frozen = frozen_weights(calibration.model.network.graph, settings.freeze)
        return calibration.initial(drawn, frozen)


@contextmanager
def _stepper(objective: Objective, data: Dataset) -> Iterator[Stepper]:
    settings, graph = objective.settings, objective.model.network.graph
    changes = (
        {}
        if settings.legacy and data.interface.sets
        else standardising(
            without_losses(objective.model), data, settings.dtype, frozen_weights(graph, settings.freeze)
        )
    )
    if settings.engine == "native":
        yield NativeStepper(objective, changes)
        return
    import jax

    from emlpc.training.engines.jax_steps import JaxStepper

    with jax.enable_x64(settings.dtype == "float64"):
        yield JaxStepper(objective, changes)
