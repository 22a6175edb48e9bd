"""A learning rate at which trained weights keep what they know.

That depends on how they were scaled and trained. Another program's may bear a hundredth of emlpc's own rate.
"""

import numpy as np

from emlpc.checkpoint.contents import Weights
from emlpc.training.batches import Chunk
from emlpc.training.engines.stepper import Stepper
from emlpc.training.update import Plan

_DIVISORS = 1, 3, 10, 30, 100, 300, 1000, 3000
_HARM = 3  # times the loss, or times 1, which is about the loss of a model that knows nothing


def gentle_rate(stepper: Stepper, chunk: Chunk, weights: Weights, highest: float) -> float:
    """Return the first of some falling rates at which a step on this batch does its loss little harm.

    An optimiser's first step is its roughest, since it moves each weight by the whole rate.
    """
    for divisor in _DIVISORS:
        plan = Plan(1, float(f"{highest / divisor:.3g}"))
        state, before = stepper.train(stepper.place(stepper.update.start(weights)), chunk, 0, plan)
        _, after = stepper.train(state, chunk, 0, plan)
        first, second = (float(np.asarray(losses)[0]) for losses in (before, after))
        if second - first <= _HARM * max(abs(first), 1):
            break
    return plan.peak
