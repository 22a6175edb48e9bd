"""Adam (Kingma and Ba, 2015)."""

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.build import Formula
from emlpc.training.optimizers import Formulas, Optimizer

_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99
_EPSILON = 1e-12  # the gradients of a close fit are far below the usual 1e-8


def _start(weights: Array) -> dict[str, Array]:
    return {"first_moments": np.zeros_like(weights), "second_moments": np.zeros_like(weights)}


def _schedule(steps: Array) -> dict[str, Array]:
    """The corrections for moments that start at 0."""
    return {"first": 1 / (1 - _FIRST_DECAY ** (steps + 1)), "second": 1 / (1 - _SECOND_DECAY ** (steps + 1))}


def _update(weights: Formula, gradient: Formula, state: Formulas, now: Formulas) -> tuple[Formula, Formulas]:
    first = _FIRST_DECAY * state["first_moments"] + (1 - _FIRST_DECAY) * gradient
    second = _SECOND_DECAY * state["second_moments"] + (1 - _SECOND_DECAY) * (gradient * gradient)
    direction = first * now["first"] / ((second * now["second"]).apply("sqrt") + _EPSILON)
    return weights - now["rate"] * direction, {"first_moments": first, "second_moments": second}


OPTIMIZER = Optimizer(_start, _update, _schedule)
