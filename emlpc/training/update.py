"""A step's update as a tensor program, and the state that it acts on.

The state is one vector for each *slot*: the `latest` weights, their moving `average` if the run keeps one,
and the optimiser's own. A slot is an argument of the update and, if it changes, the result of the same name.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.build import Formula
from emlpc.ir.sizes import Size
from emlpc.ir.tensors import Tensor
from emlpc.training.freezing import frozen_weights, own_weights
from emlpc.training.optimizers import LATEST, Slots, optimizer_named
from emlpc.training.settings import Settings
from emlpc.training.vectors import VectorLayout

AVERAGE = "average"

State: TypeAlias = Mapping[str, Any]  # each slot's vector, as an engine holds it

_WARM_UP = 0.05  # of all steps


class Plan(NamedTuple):
    """A run of so many `steps`, whose learning rate rises to `peak`.

    The optimiser sees the loss times `scale`. A step's loss is the sum of so many `parts`.
    """

    steps: int
    peak: float
    scale: float = 1.0
    parts: int = 1


def learning_rates(steps: Array, total: int, peak: float) -> Array:
    """A linear warm-up, then half a cosine down to 0."""
    warm = _WARM_UP * total
    decayed = (1 + np.cos(np.pi * np.maximum(steps - warm, 0) / (total - warm))) / 2
    return peak * np.minimum((steps + 1) / max(warm, 1), 1) * decayed


def key(name: str) -> str:
    """The name of one of training's own arguments or results. No port, set or weight has such a name."""
    return f"/{name}"


def argument(name: str, *shape: Size) -> Tensor:
    return Tensor(t.Argument(key(name)), (), shape)


PENALTY_FACTOR = "step/penalty"  # an argument in the schedule


class Update:
    """`scored` is the slot whose weights are validated, and kept."""

    def __init__(self, graph: BlockGraph, settings: Settings, align: int = 1) -> None:
        self._settings, self.optimizer = settings, optimizer_named(settings.optimizer)
        self._frozen = frozen_weights(graph, settings.freeze)
        self._means = {name: graph.weights[name].mean for name in own_weights(graph)}
        self.scored = AVERAGE if settings.average else self.optimizer.scored
        slots = self.start({name: np.zeros(weight.shape) for name, weight in graph.weights.items()})
        self.layouts = {
            slot: VectorLayout({name: x.shape for name, x in arrays.items()}, align)
            for slot, arrays in slots.items()
        }
        self.layout = self.layouts[LATEST]

    def start(self, weights: Weights) -> Slots:
        """Return the first state."""
        slots = {LATEST: weights, self.scored: weights, **self.optimizer.start(weights)}
        return {slot: arrays for slot, arrays in slots.items() if arrays}

    def slot(self, name: str) -> Tensor:
        return argument(name, self.layouts[name].size)

    def schedule(self, steps: Array, plan: Plan) -> dict[str, Array]:
        """Return the update's other arguments, with an entry for each step."""
        numbers = self._numbers(steps, plan).items()
        with np.errstate(over="ignore"):
            return {key(f"step/{name}"): x.astype(self._settings.dtype) for name, x in numbers}

    def results(self, gradients: Mapping[str, Tensor], loss: Tensor) -> dict[str, Tensor]:
        """Return the slots that change. A frozen weight has no gradient, so no optimiser moves it."""
        now = {name: Formula(argument(f"step/{name}")) for name in self._numbers(np.arange(1), Plan(1, 1))}
        now["loss"], gradient = Formula(loss) * now["scale"], self._unless_frozen(gradients) * now["scale"]
        if (most := self.optimizer.clip) is not None:
            norm = Formula(build.reduce((gradient * gradient).tensor, [0])).apply("sqrt")
            gradient *= (norm < most).where(1, most / norm)
        old = {slot: Formula(self.slot(slot)) for slot in self.layouts}
        new = dict(self.optimizer.update(gradient, old, now, self.layouts))
        if decay := self._settings.weight_decay:
            new[LATEST] -= decay * now["rate"] * self._decaying(old[LATEST])
        if AVERAGE in old:
            new[AVERAGE] = old[AVERAGE] + now["forgetting"] * (new[LATEST] - old[AVERAGE])
        return {key(slot): x.tensor for slot, x in new.items()}

    def _numbers(self, steps: Array, plan: Plan) -> dict[str, Array]:
        """Early on the average forgets faster, since the first weights are far from the rest."""
        return {
            "rate": learning_rates(steps, plan.steps, plan.peak),
            "forgetting": 1 - np.minimum(self._settings.average, (1 + steps) / (10 + steps)),
            "scale": np.full(len(steps), plan.scale),
            "penalty": np.full(len(steps), 1 / plan.parts),
            **self.optimizer.schedule(steps),
        }

    def _decaying(self, weights: Formula) -> Formula:
        """A weight decays towards the mean that it is drawn with, which is 1 for a norm's gain."""
        parts = self.layout.split(weights.tensor)
        return self._unless_frozen(
            {name: (Formula(parts[name]) - x).tensor for name, x in self._means.items()}
        )

    def _unless_frozen(self, parts: Mapping[str, Tensor]) -> Formula:
        """Join the parts, with zeros for the frozen weights and for any that are left out."""
        zeros = {name: build.filled(0.0, shape) for name, shape in self.layout.shapes.items()}
        return Formula(self.layout.joined(zeros | {k: x for k, x in parts.items() if k not in self._frozen}))
