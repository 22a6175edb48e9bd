"""Adam (Kingma and Ba, 2015)."""

from functools import partial

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir.build import Formula
from emlpc.training.optimizers import LATEST, Formulas, Layouts, Optimizer, Slots

FIRST, SECOND = "first_moments", "second_moments"

_DECAYS = 0.9, 0.99
_EPSILON = 1e-12  # the gradients of a close fit are far below the usual 1e-8


def start(weights: Weights) -> Slots:
    return {slot: {name: np.zeros_like(x) for name, x in weights.items()} for slot in (FIRST, SECOND)}


def corrections(decays: tuple[float, float], steps: Array) -> dict[str, Array]:
    """Moments that start at 0 are too small by these factors."""
    return {slot: 1 / (1 - decay ** (steps + 1)) for slot, decay in zip((FIRST, SECOND), decays, strict=True)}


def direction(
    decays: tuple[float, float], gradient: Formula, state: Formulas, now: Formulas
) -> tuple[Formula, Formulas]:
    """Return the gradient's mean over its RMS, and the next moments."""
    first = decays[0] * state[FIRST] + (1 - decays[0]) * gradient
    second = decays[1] * state[SECOND] + (1 - decays[1]) * (gradient * gradient)
    rms = (second * now[SECOND]).apply("sqrt")
    return first * now[FIRST] / (rms + _EPSILON), {FIRST: first, SECOND: second}


def _update(gradient: Formula, state: Formulas, now: Formulas, _: Layouts) -> Formulas:
    uphill, moments = direction(_DECAYS, gradient, state, now)
    return {LATEST: state[LATEST] - now["rate"] * uphill, **moments}


OPTIMIZER = Optimizer(start, _update, partial(corrections, _DECAYS))
