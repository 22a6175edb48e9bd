"""What the loop asks of an engine. An engine only compiles and calls the programs of a step."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Weights
from emlpc.training.batches import Chunk
from emlpc.training.features import Change, to_model
from emlpc.training.objective import Objective
from emlpc.training.update import Plan, State, Update


class Stepper(ABC):
    """A state is in the coordinates of `changes`. Each weight starts at a multiple of `align` in it.

    Results may still be on their way when a method returns: NumPy waits for them.
    """

    device_count = 1

    def __init__(self, objective: Objective, changes: Mapping[str, Change], align: int = 1) -> None:
        self.objective, self.changes, self.dtype = objective, changes, objective.settings.dtype
        self.update = Update(objective.model.network.graph, objective.settings, align)

    @abstractmethod
    def arranged(self, chunk: Chunk) -> Any:
        """The chunk's `arrays`. The host makes them while the devices work on the chunk before."""

    @abstractmethod
    def train(self, state: State, chunk: Chunk, start: int, plan: Plan) -> tuple[State, Any]:
        """The state after the chunk, whose first step is `start`, and a loss for each batch (0 if unused).

        It uses up the memory of the state that it is given.
        """

    @abstractmethod
    def evaluate(self, weights: Any, chunk: Chunk) -> Any:
        """The sum of the batches' losses at this vector of weights, without dropout or penalty."""

    @abstractmethod
    def _placed(self, vector: Array) -> Any:
        """The engine's own copy."""

    def expect(self, numbers: float) -> None:  # noqa: B027
        """Hear how many numbers the model's blocks will hold in the whole run, before its first step."""

    def revised(self, state: State) -> State:
        """Return the state after the optimiser's revision. This one serves NumPy's vectors, in place."""
        assert self.update.optimizer.revise
        with np.errstate(all="ignore"):  # the loop reports what is not finite
            self.update.optimizer.revise(
                {slot: self.update.layouts[slot].views(x) for slot, x in state.items()}
            )
        return state

    def place(self, slots: Mapping[str, Weights]) -> State:
        layouts = self.update.layouts
        return {slot: self._placed(layouts[slot].packed(own, self.dtype)) for slot, own in slots.items()}

    def fetch(self, state: State) -> dict[str, Weights]:
        return {slot: self.update.layouts[slot].views(np.array(vector)) for slot, vector in state.items()}

    def model_weights(self, vector: Any) -> Weights:
        """A vector of weights, in the model's own coordinates."""
        return to_model(self.changes, self.update.layout.views(np.array(vector)))
