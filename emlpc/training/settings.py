"""The settings of a run: their checks, their defaults, and what they ask of the data."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from math import ceil, inf
from numbers import Integral, Real
from typing import Any

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Lattice
from emlpc.model import Model
from emlpc.native.choice import ENGINES
from emlpc.training.fields import Columns, Field, listed, port_field, quoted
from emlpc.training.optimizers import optimizer_names

LOSSES = ("mse", "mae", "huber", "cross_entropy")
DTYPES = ("float32", "float64")


@dataclass(frozen=True)
class Settings:
    """All that decides the course of a run, beside the model and the data.

    A `legacy` run was begun in checkpoint format 1 or 2, and keeps the rules under which it began.
    """

    epochs: int = 0  # until the data's size decides
    batch: int = 128
    lr: float = 3e-3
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
    optimizer: str = "adam"
    legacy: bool = False


DEFAULTS: Mapping[str, Any] = {name: x for name, x in asdict(Settings()).items() if name != "epochs"}
SET_DEFAULTS: Mapping[str, Any] = {"lr": 5e-3, "average": 0.99}  # for a model with sets
ODE_INIT = 0.5  # at 1, a random field with products in it can reach infinity within a few time steps
MOST_HELD_OUT = 10_000  # rows
_STEPS, _FEWEST_EPOCHS, _MOST_EPOCHS = 5000, 5, 1000  # by default
_MOST_STEPS = 2**30  # under a time limit
_MAY_CHANGE = ("epochs", "minutes", "lr")  # on resuming


def _number(low: float, high: float, kind: Any = Real) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and low <= value < high


def _each(accepts: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda table: isinstance(table, Mapping) and all(map(accepts, table.values()))


_RULES: Mapping[str, tuple[Callable[[Any], bool], str]] = {
    "epochs": (_number(1, 2**31, Integral), "a positive whole number"),
    "batch": (_number(1, 2**31, Integral), "a positive whole number"),
    "steps": (_number(1, 2**31, Integral), "a positive whole number"),
    "lr": (_number(1e-300, inf), "a positive number"),
    "init": (_number(1e-300, 1e30), "a positive number"),
    "seed": (_number(0, 2**31, Integral), "a whole number from 0 to 2147483647"),
    "loss": (_each(LOSSES.__contains__), f"one of {', '.join(LOSSES)} for each name"),
    "weight": (_each(_number(0, inf)), "a number of at least 0 for each name"),
    "penalty": (_number(0, inf), "a number of at least 0"),
    "delta": (_number(1e-15, 1e15), "a positive number"),
    "average": (_number(0, 1), "a number from 0 to less than 1"),
    "minutes": (_number(1e-300, 1e9), "a positive number"),
    "augment": (lambda value: isinstance(value, bool), "true or false"),
    "ode": (_number(1e-300, inf), "a positive time step"),
    "validation": (_number(0, 1), "data, or a fraction from 0 to less than 1"),
    "dtype": (DTYPES.__contains__, " or ".join(DTYPES)),
    "engine": (ENGINES.__contains__, f"one of {', '.join(ENGINES)}"),
    "optimizer": (lambda name: name in optimizer_names(), f"one of {', '.join(optimizer_names())}"),
    "legacy": (lambda value: isinstance(value, bool), "true or false"),
}


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not None. A bad one raises `ValueError`."""
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        accepts, wanted = _RULES[name]
        if not accepts(value):
            raise ValueError(f"{name} must be {wanted}, but is {value!r}")
    return given


def resumed(given: Mapping[str, Any], saved: Settings) -> dict[str, Any]:
    for name in (one.name for one in fields(saved)):
        if name in given and name not in _MAY_CHANGE and given[name] != (was := getattr(saved, name)):
            hint = (
                "only `--epochs`, `--minutes` and `--lr` may change; "
                "to start a new run from its weights, give it as FILE"
            )
            raise Fault(Code.TRAINING, f"the run to resume has {name} = {was}, not {given[name]}", hint)
    return {**asdict(saved), **given}


def default_epochs(rows: int, batch: int, timed: bool = False) -> int:
    if timed:  # the clock ends the run
        return max(_MOST_STEPS // rows, 1)
    return min(max(ceil(_STEPS * min(batch, rows) / rows), _FEWEST_EPOCHS), _MOST_EPOCHS)


def check_against(model: Model, options: Mapping[str, Any]) -> None:
    """Refuse what cannot be done with sets, lattices or labels."""
    graph = model.network.graph
    if options["ode"] and (
        graph.sets or any(port.labels for port in (*graph.inputs.values(), *graph.outputs.values()))
    ):
        raise Fault(
            Code.TRAINING, f"`--ode` needs a model without sets or labels, which `{model.name}` is not"
        )
    if options["augment"] and any(isinstance(one, Lattice) for one in graph.sets.values()):
        hint = "leave it out: only a model with `relax` gains anything by it"
        raise Fault(Code.TRAINING, "`--augment` cannot move the cells of a lattice", hint)


def check_losses(model: Model, options: Mapping[str, Any]) -> None:
    timed = options["ode"] is not None
    targets = model.inputs if timed else model.outputs
    for option in "loss", "weight":
        if unknown := [name for name in options[option] if name not in targets]:
            message = f"`--{option}` names {quoted(unknown[0])}, which is no {'input' if timed else 'output'}"
            raise Fault(Code.TRAINING, message, f"the loss is taken on {listed(list(targets))}")
    for name, loss in options["loss"].items():
        if not timed and model.network.graph.outputs[name].labels and loss != "cross_entropy":
            raise Fault(Code.TRAINING, f"`{name}` is a `OneOf`, so its loss is `cross_entropy`, not `{loss}`")


def label_logits(cells: int, classes: int) -> Array:
    """(cells, classes): where the logits of a `OneOf` output are in its row."""
    return np.arange(cells * classes).reshape(cells, classes)


def input_fields(model: Model, timed: bool) -> dict[str, Field]:
    if not model.input_rep.size:
        raise Fault(Code.TRAINING, f"`{model.name}` has no inputs, so it cannot read data")
    if timed and model.input_rep != model.output_rep:
        message = (
            f"the outputs, `{model.output_rep}`, are no time derivative of the inputs, `{model.input_rep}`"
        )
        raise Fault(Code.TRAINING, message, "declare one output for each input, of its rep and in its order")
    return {name: port_field(model, name, timed) for name in model.inputs}


def data_fields(model: Model, options: Mapping[str, Any]) -> dict[str, Field]:
    """Under `ode`, the inputs' later values are the targets."""
    timed = options["ode"] is not None
    found = input_fields(model, timed)
    check_losses(model, options)
    labelled = [name for name, loss in options["loss"].items() if loss == "cross_entropy"]
    if timed and labelled:
        raise Fault(Code.TRAINING, "`cross_entropy` has no meaning under `--ode`")
    for name, rep in model.outputs.items() if not timed else ():
        required = name in options["loss"] or options["weight"].get(name, 0) > 0
        found[name] = port_field(model, name)._replace(required=required)
        if name in labelled and not found[name].labels:
            found[name] = Field.of(rep, required, classes=_classes(name, rep))
    return found


def check_columns(model: Model, columns: Columns) -> None:
    ports = [*model.inputs, *model.outputs]
    for name, names in columns.items():
        if name not in ports:
            message = f"`--columns` names {quoted(name)}, which is no input or output"
            raise Fault(Code.DATA, message, f"the model has {listed(ports)}")
        if isinstance(names, str) or not names:
            raise ValueError(f"columns must give a list of names for {name!r}")


def _classes(name: str, rep: Rep) -> Array:
    if rep.size < 2 or not all(kind.fibre.is_scalar for kind in rep.kinds):
        message = f"`cross_entropy` needs one logit for each class, but `{name}` is `{rep}`"
        raise Fault(Code.TRAINING, message, "declare it as `k*Scalar` for k classes, with k at least 2")
    first, *others = rep.kind_positions().values()
    return np.arange(rep.size)[None] if others or len(first) == 1 else first.reshape(len(first), -1).T
