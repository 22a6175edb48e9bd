"""The optimisers. Each is one file of this folder that defines `OPTIMIZER`; `--optimizer` takes its name.

An update is written once, in `Formula`s, and each engine compiles it. `adam.py` is the example to copy.
The schedule of the rate, the moving average and the saving of the state are the same for all of them.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple, TypeAlias

from emlpc.algebra.matrices import Array
from emlpc.ir.build import Formula

Formulas: TypeAlias = Mapping[str, Formula]


class Optimizer(NamedTuple):
    """How a gradient changes the weights.

    `start(weights)` gives the first state, as named NumPy arrays.
    `update(weights, gradient, state, numbers)` gives the next weights and the next state. Among the `numbers`
    are the learning `rate`, the batch's `loss`, and whatever `schedule(steps)` gives: NumPy arrays with an
    entry for each of these steps, which count from 0.

    Both functions see all the weights as one vector, so the update is a few loops however many arrays the
    model has, and each array of the state has that shape. With `per_weight` they see one weight at a time,
    of the shape (copies in, basis elements, copies out), and the state's arrays may have any shapes.
    The whole gradient is first scaled down to a norm of at most `clip`, unless that is None.
    """

    start: Callable[[Array], Mapping[str, Array]]
    update: Callable[[Formula, Formula, Formulas, Formulas], tuple[Formula, Formulas]]
    schedule: Callable[[Array], Mapping[str, Array]] = lambda _: {}
    per_weight: bool = False
    clip: float | None = 1.0


def optimizer_names() -> list[str]:
    return sorted(module.name for module in iter_modules(__path__))


def optimizer_named(name: str) -> Optimizer:
    return import_module(f"{__name__}.{name}").OPTIMIZER
