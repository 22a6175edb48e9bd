"""The optimisers. Each is one file of this folder that defines `OPTIMIZER`; `--optimizer` takes its name.

An update is written once, in `Formula`s, and each engine compiles it. `adam.py` is the example to copy.
The rate's schedule, decay, freezing, the moving average and the saving of the state are the same for all.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple, TypeAlias

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir.build import Formula
from emlpc.training.vectors import VectorLayout

LATEST = "latest"  # the slot of the weights at which the gradient is taken
SCORED_LOSS = "scored_loss"

Formulas: TypeAlias = Mapping[str, Formula]
Layouts: TypeAlias = Mapping[str, VectorLayout]
Slots: TypeAlias = Mapping[str, Weights]


class Optimizer(NamedTuple):
    """An optimiser says how a gradient changes the state, in which each *slot* holds named arrays.

    `start(weights)` gives its own first slots. A weight's shape is (copies in, basis elements, copies out).

    `update(gradient, state, numbers, layouts)` gives the slots that a batch changes, `LATEST` among them.
    It sees each slot as one vector, so it is a few loops however many arrays the model has; a slot's layout
    splits and joins them. The gradient is laid out as the weights are, and its norm is at most `clip`.
    Among the `numbers` are the learning `rate`, the batch's `loss`, and whatever `schedule(steps)` gives:
    NumPy arrays with an entry for each of these steps, which count from 0.

    `revise(slots)` is for what a tensor program cannot do. It changes the arrays in place, in NumPy, after
    the steps that `course.py` chooses. With `full_batch`, a step is an update on each batch of all the data,
    and then a revision, which leaves the loss of the scored weights in the slot `SCORED_LOSS`.

    `rate` is the default for `--lr`, and `scored` is the slot whose weights are validated and kept.
    """

    start: Callable[[Weights], Slots]
    update: Callable[[Formula, Formulas, Formulas, Layouts], Formulas]
    schedule: Callable[[Array], Mapping[str, Array]] = lambda _: {}
    revise: Callable[[Slots], None] | None = None
    full_batch: bool = False
    clip: float | None = 1.0
    rate: float = 3e-3
    scored: str = LATEST


def optimizer_names() -> list[str]:
    return sorted(module.name for module in iter_modules(__path__))


def optimizer_named(name: str) -> Optimizer:
    return import_module(f"{__name__}.{name}").OPTIMIZER
