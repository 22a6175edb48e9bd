"""The settings of a run: their checks, and their defaults."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, inf, prod
from numbers import Integral, Real
from typing import Any

import numpy as np

from emlpc.data.dataset import Dataset
from emlpc.data.formats.chunks import listed, quoted
from emlpc.data.request import Reading
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Lattice, Plain
from emlpc.model import Model, with_losses
from emlpc.native.choice import ENGINES
from emlpc.training.freezing import check_patterns
from emlpc.training.optimizers import optimizer_named, optimizer_names

NEW_RUN = "to start a new run from its weights, give it as FILE"
LOSSES = ("mse", "mae", "huber", "cross_entropy")
DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Settings:
    """All that decides the course of a run, beside the model and the data.

    A `legacy` run was begun in checkpoint format 1 or 2, and keeps the rules under which it began.
    """

    epochs: int = 0  # until the data's size decides
    batch: int = 128
    lr: float = 0.0  # until the optimiser decides
    init: float = 1.0
    seed: int = 0
    loss: Mapping[str, str] = field(default_factory=dict)
    weight: Mapping[str, float] = field(default_factory=dict)
    penalty: float = 1e-3
    augment: bool = False
    ode: float | None = None
    validation: float = 0.1
    dtype: str = "float32"
    delta: float = 0.01
    average: float = 0.0
    minutes: float | None = None
    engine: str = "auto"
    optimizer: str = "auto"
    weight_decay: float = 0.0
    freeze: tuple[str, ...] = ()
    patience: int | None = None
    trust_labels: bool = False
    legacy: bool = False


OPTIMIZERS = ("auto", *optimizer_names())

_SHORT_RUN = 300  # steps
_SET_AVERAGE, _SET_ADAM_RATE = 0.99, 5e-3  # by default, for a model with sets
_LOW_RATE, _SMALL_INIT, _FEW_STEPS = 3e-3, 0.5, 3000  # see `data_defaults`; the rate also serves fine-tuning
_ODE_INIT = 0.5  # at 1, a random field with products in it can reach infinity within a few time steps
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 5000, 5, 1000  # by default
_FEWEST_PASSES = 500  # by default, where each step is a pass over all the data
_MOST_STEPS = 2**30  # under a time limit
_ELEMENTS = 128  # in a step, by default, where each has a target of its own
_SAMPLES = 16  # in a step, by default, where only samples have targets
_MOST_ROWS = 2**16  # of any one set in a step, by default
_MAY_CHANGE = ("epochs", "minutes", "lr", "patience", "trust_labels")  # on resuming


def _number(low: float, high: float, kind: Any = Real) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and low <= value < high


def _each(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda table: isinstance(table, Mapping) and all(map(accepts, table.values()))


def _are_patterns(value: Any) -> bool:
    return isinstance(value, str | Collection) and all(isinstance(one, str) for one in value)


_RULES: Mapping[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(
        ["epochs", "batch", "steps", "patience"], (_number(1, 2**31, Integral), "a positive whole number")
    ),
    "lr": (_number(1e-300, inf), "a positive number"),
    "init": (_number(1e-300, 1e30), "a positive number"),
    "seed": (_number(0, 2**31, Integral), "a whole number from 0 to 2147483647"),
    "loss": (_each(LOSSES.__contains__), f"one of {', '.join(LOSSES)} for each name"),
    "weight": (_each(_number(0, inf)), "a number of at least 0 for each name"),
    **dict.fromkeys(["penalty", "weight_decay"], (_number(0, inf), "a number of at least 0")),
    "freeze": (_are_patterns, "a pattern, or a list of them"),
    "delta": (_number(1e-15, 1e15), "a positive number"),
    "average": (_number(0, 1), "a number from 0 to less than 1"),
    "minutes": (_number(1e-300, 1e9), "a positive number"),
    **dict.fromkeys(["augment", "trust_labels", "legacy"], (lambda x: isinstance(x, bool), "true or false")),
    "ode": (_number(1e-300, inf), "a positive time step"),
    "validation": (_number(0, 1), "data, or a fraction from 0 to less than 1"),
    "dtype": (DTYPES.__contains__, " or ".join(DTYPES)),
    "engine": (ENGINES.__contains__, f"one of {', '.join(ENGINES)}"),
    "optimizer": (lambda name: name in ("auto", *optimizer_names()), f"one of {', '.join(OPTIMIZERS)}"),
}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None, as plain Python values. A bad one raises `ValueError`."""
    given = {name: _plain(value) for name, value in options.items() if value is not None}
    for name, value in given.items():
        accepts, wanted = _RULES[name]
        if not accepts(value):
            raise ValueError(f"{name} must be {wanted}, but is {value!r}")
    if "freeze" in given:
        given["freeze"] = (given["freeze"],) if isinstance(given["freeze"], str) else tuple(given["freeze"])
    return given


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    return value.item() if isinstance(value, np.generic) else value


def first_settings(model: Model, given: Mapping[str, Any], saved: Settings | None) -> Settings:
    """The settings that are known before the data is. `saved` are the settings of a run to resume."""
    given = {name: value for name, value in given.items() if value != "auto"}
    if saved is None:
        ode = given.get("ode", model.network.time_step)
        return Settings(**{"ode": ode, "init": _ODE_INIT if ode else 1.0, **given})
    for name, value in given.items():
        if name not in _MAY_CHANGE and value != (was := getattr(saved, name)):
            hint = f"only `--epochs`, `--minutes`, `--lr` and `--patience` may change; {NEW_RUN}"
            raise Fault(Code.TRAINING, f"the run to resume has {name} = {was}, not {value}", hint)
    return replace(saved, **given)


def data_defaults(
    model: Model, data: Dataset, samples: int, given: Mapping[str, Any], is_tuning: bool
) -> dict[str, Any]:
    """Return the settings that suit this data, of which so many samples are trained on, unless given.

    With more weights than the data has numbers, much of their first draw stays in them, as noise.
    So they start smaller, and SOAP moves them less. Adam keeps the defaults that it has always had.
    """
    name = given.get("optimizer", "auto").replace("auto", _best_optimizer(data, samples, given))
    optimizer, steps = optimizer_named(name), _STEPS
    suited: dict[str, Any] = {"batch": Settings.batch, "lr": optimizer.rate}
    if data.interface.sets:
        suited["batch"] = _batch_with_sets(data)
        suited |= {} if optimizer.full_batch else {"average": _SET_AVERAGE}
        suited |= {"lr": _SET_ADAM_RATE} if name == "adam" else {}
    elif name != "adam" and _has_spare_weights(model, data):
        suited["lr"], steps = _LOW_RATE, _FEW_STEPS
        suited |= {} if given.get("freeze") else {"init": _SMALL_INIT}
    if is_tuning and name != "adam":
        suited["lr"] = _LOW_RATE
    epochs = ceil(steps * min(given.get("batch", suited["batch"]), samples) / samples)
    fewest = _FEWEST_PASSES if optimizer.full_batch else _FEWEST_EPOCHS
    suited["epochs"] = min(max(epochs, fewest), _MOST_EPOCHS)
    if "minutes" in given:  # the clock ends the run
        suited["epochs"] = max(_MOST_STEPS // samples, 1)
    return {key: value for key, value in suited.items() if key not in given} | {"optimizer": name}


def _best_optimizer(data: Dataset, samples: int, given: Mapping[str, Any]) -> str:
    """SOAP wins `benchmarks/optimizers.py`. Without sets, it needs some steps to make up for their cost."""
    steps = given.get("epochs", inf) * samples / min(given.get("batch", Settings.batch), samples)
    return "adam" if steps < _SHORT_RUN and not data.interface.sets else "soap"


def _batch_with_sets(data: Dataset) -> int:
    sets = data.interface.sets
    means = {name: float(data.counts(name).mean()) for name in sets}
    own = (data.interface.outputs[name].per for name in data.targets)
    elements = max((means[per] for per in own if per and isinstance(sets[per], Plain)), default=0)
    batch = _ELEMENTS / max(elements, 1) if elements else _SAMPLES
    return max(round(min(batch, _MOST_ROWS / max(1, *means.values()))), 1)


def _has_spare_weights(model: Model, data: Dataset) -> bool:
    numbers = sum(int(data.known(name).sum()) for name in data.targets)
    return sum(prod(weight.shape) for weight in model.network.graph.weights.values()) > numbers > 0


def check_against(model: Model, settings: Settings, reading: Reading) -> None:
    """Refuse settings that do not fit the model's sets, labels or names."""
    graph, timed = with_losses(model).network.graph, settings.ode is not None
    check_patterns(model, settings.freeze)
    if settings.optimizer != "auto" and optimizer_named(settings.optimizer).full_batch:
        for option in filter(vars(settings).get, ["average", "weight_decay", "augment"]):
            message = f"`--{option.replace('_', '-')}` has no meaning for `{settings.optimizer}`"
            raise Fault(Code.TRAINING, f"{message}, which minimises one fixed loss", "leave out one of them")
    if timed and (
        graph.sets or any(port.labels for port in (*graph.inputs.values(), *graph.outputs.values()))
    ):
        raise Fault(
            Code.TRAINING, f"`--ode` needs a model without sets or labels, which `{model.name}` is not"
        )
    if settings.legacy and reading.weights:
        raise Fault(Code.TRAINING, "the run to resume has no `--weights`", NEW_RUN)
    if timed and reading.skip_missing:
        raise Fault(Code.TRAINING, "`--skip-missing` is for outputs, which have no data under `--ode`")
    if timed and "cross_entropy" in settings.loss.values():
        raise Fault(Code.TRAINING, "`cross_entropy` has no meaning under `--ode`")
    if settings.augment and any(isinstance(one, Lattice) for one in graph.sets.values()):
        hint = "leave it out: only a model with `relax` gains anything by it"
        raise Fault(Code.TRAINING, "`--augment` cannot move the cells of a lattice", hint)
    targets = {**graph.inputs, **{k: graph.outputs[k] for k in graph.losses}} if timed else graph.outputs
    for option, table in ("loss", settings.loss), ("weight", settings.weight):
        if unknown := [name for name in table if name not in targets]:
            message = f"`--{option}` names {quoted(unknown[0])}, which is no {'input' if timed else 'output'}"
            raise Fault(Code.TRAINING, message, f"the loss is taken on {listed(list(targets))}")
    for name, loss in settings.loss.items():
        if targets[name].labels and loss != "cross_entropy":
            raise Fault(Code.TRAINING, f"`{name}` is a `OneOf`, so its loss is `cross_entropy`, not `{loss}`")
