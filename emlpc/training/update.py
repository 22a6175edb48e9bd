"""A step's update as a tensor program, and the state that it acts on.

The state is one vector for each *slot*: the `latest` weights, their moving `average` if the run keeps one,
and each array of the optimiser's own. A slot is an argument of the update, and the result of the same name.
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
from emlpc.training.optimizers import Formulas, optimizer_named
from emlpc.training.settings import Settings
from emlpc.training.vectors import VectorLayout

LATEST, AVERAGE = "latest", "average"

State: TypeAlias = Mapping[str, Any]  # each slot's vector, as an engine holds it

_WARM_UP = 0.05  # of all steps


class Plan(NamedTuple):
    """A run of so many `steps`, whose learning rate rises to `peak`."""

    steps: int
    peak: float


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


class Update:
    """`scored` is the slot whose weights are validated, and kept."""

    def __init__(self, graph: BlockGraph, settings: Settings, align: int = 1) -> None:
        self._settings, self._optimizer = settings, optimizer_named(settings.optimizer)
        self.scored = AVERAGE if settings.average else LATEST
        self.layout = VectorLayout({name: weight.shape for name, weight in graph.weights.items()}, align)
        slots = self.start({name: np.zeros(shape) for name, shape in self.layout.shapes.items()})
        self.layouts = {
            slot: VectorLayout({name: x.shape for name, x in arrays.items()}, align)
            for slot, arrays in slots.items()
        }

    def start(self, weights: Weights) -> dict[str, Weights]:
        """The first state, as each slot's array for each weight."""
        slots: dict[str, dict[str, Array]] = {LATEST: dict(weights), self.scored: dict(weights)}
        if self._optimizer.per_weight:
            for name, weight in weights.items():
                for slot, array in self._optimizer.start(weight).items():
                    slots.setdefault(slot, {})[name] = array
        else:
            own = self._optimizer.start(self.layout.packed(weights, self._settings.dtype))
            slots |= {slot: self.layout.views(vector) for slot, vector in own.items()}
        return dict(slots)

    def slot(self, name: str) -> Tensor:
        return argument(name, self.layouts[name].size)

    def schedule(self, steps: Array, plan: Plan) -> dict[str, Array]:
        """The update's other arguments, with an entry for each step."""
        numbers = self._numbers(steps, plan).items()
        with np.errstate(over="ignore"):
            return {key(f"step/{name}"): x.astype(self._settings.dtype) for name, x in numbers}

    def results(self, gradient: Tensor, loss: Tensor) -> dict[str, Tensor]:
        """The next state. `gradient` is laid out as the weights are."""
        now = {name: Formula(argument(f"step/{name}")) for name in self._numbers(np.arange(1), Plan(1, 1))}
        now["loss"] = Formula(loss)
        clipped = Formula(gradient)
        if (most := self._optimizer.clip) is not None:
            norm = Formula(build.reduce((clipped * clipped).tensor, [0])).apply("sqrt")
            clipped *= (norm < most).where(1, most / norm)
        old = {slot: Formula(self.slot(slot)) for slot in self.layouts}
        weights, average = old.pop(LATEST), old.pop(AVERAGE, None)
        update = self._each_weight if self._optimizer.per_weight else self._optimizer.update
        weights, state = update(weights, clipped, old, now)
        new = {LATEST: weights, **state}
        if average is not None:
            new[AVERAGE] = average + now["forgetting"] * (weights - average)
        return {key(slot): new[slot].tensor for slot in self.layouts}

    def _numbers(self, steps: Array, plan: Plan) -> dict[str, Array]:
        """Early on the average forgets faster, since the first weights are far from the rest."""
        return {
            "rate": learning_rates(steps, *plan),
            "forgetting": 1 - np.minimum(self._settings.average, (1 + steps) / (10 + steps)),
            **self._optimizer.schedule(steps),
        }

    def _each_weight(
        self, weights: Formula, gradient: Formula, state: Formulas, now: Formulas
    ) -> tuple[Formula, Formulas]:
        old = {slot: self.layouts[slot].split(x.tensor) for slot, x in state.items()}
        gradients = self.layout.split(gradient.tensor)
        new: dict[str, dict[str, Tensor]] = {}
        for name, weight in self.layout.split(weights.tensor).items():
            own = {slot: Formula(arrays[name]) for slot, arrays in old.items() if name in arrays}
            moved, changed = self._optimizer.update(Formula(weight), Formula(gradients[name]), own, now)
            for slot, x in {LATEST: moved, **changed}.items():
                new.setdefault(slot, {})[name] = x.tensor
        joined = {slot: Formula(self.layouts[slot].joined(tensors)) for slot, tensors in new.items()}
        return joined.pop(LATEST), joined
