"""What the loop asks of an engine, and the optimiser that both engines implement.

It is Adam on the gradient clipped by its norm. It sees all weights as one vector, so it is a few fused
loops however many arrays a model has.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Run, Weights
from emlpc.training.batches import Chunk
from emlpc.training.features import Change
from emlpc.training.objective import Objective

CLIP = 1.0  # the gradient's greatest norm
FIRST_DECAY, SECOND_DECAY = 0.9, 0.99  # of Adam's two moments
EPSILON = 1e-12  # the gradients of a close fit are far below the usual 1e-8
_WARM_UP = 0.05  # of all steps


class State(NamedTuple):
    """`average` is the weights' moving average, or None if the run keeps none."""

    weights: Any
    first_moments: Any
    second_moments: Any
    average: Any = None

    @property
    def scored(self) -> Any:
        """The weights that are validated, and kept."""
        return self.weights if self.average is None else self.average


def learning_rates(steps: Array, total: int, peak: float) -> Array:
    """A linear warm-up, then half a cosine down to 0."""
    warm = _WARM_UP * total
    decayed = (1 + np.cos(np.pi * np.maximum(steps - warm, 0) / (total - warm))) / 2
    return peak * np.minimum((steps + 1) / max(warm, 1), 1) * decayed


def average_decay(step: Any, most: float, xp: Any = np) -> Any:
    """Early on the average forgets faster, since the first weights are far from the rest."""
    return xp.minimum(most, (1 + step) / (10 + step))


class Stepper(ABC):
    """A state is in the coordinates of `changes`. Each weight starts at a multiple of `align` in it.

    Results may still be on their way when a method returns: NumPy waits for them.
    """

    def __init__(self, objective: Objective, changes: Mapping[str, Change], align: int = 1) -> None:
        self.objective, self.changes = objective, changes
        self.dtype = objective.settings.dtype
        self._shapes = {name: weight.shape for name, weight in objective.model.network.graph.weights.items()}
        ends = np.cumsum([-(-prod(shape) // align) * align for shape in self._shapes.values()]).tolist()
        self.starts = dict(zip(self._shapes, [0, *ends[:-1]], strict=True))
        self.size: int = ends[-1]

    @abstractmethod
    def train(self, state: State, chunk: Chunk, start: int, total: int) -> tuple[State, Any]:
        """The state after the chunk, whose first step is `start`, and a loss for each batch (0 if unused).

        It uses up the memory of the state that it is given.
        """

    @abstractmethod
    def evaluate(self, state: State, chunk: Chunk) -> Any:
        """The sum of the batches' losses, without dropout or penalty."""

    @abstractmethod
    def _placed(self, vector: Array) -> Any:
        """The engine's own copy."""

    def place(self, *parts: Weights) -> State:
        """The weights, their two moments and any average, each as one vector."""
        vectors = np.zeros((len(parts), self.size), self.dtype)
        for vector, part in zip(vectors, parts, strict=True):
            for name, weight in self.named(vector).items():
                weight[...] = part[name]
        return State(*map(self._placed, vectors))

    def restore(self, run: Run) -> State:
        average = [run.average] if run.settings.average else []
        return self.place(run.latest, run.first_moments, run.second_moments, *average)

    def fetch(self, vector: Any) -> dict[str, Array]:
        return self.named(np.array(vector))

    def named(self, vector: Any, xp: Any = np) -> dict[str, Any]:
        """Each weight's part of a vector. JAX differentiates one `split` faster than many slices."""
        parts = zip(self._shapes.items(), xp.split(vector, [*self.starts.values()][1:]), strict=True)
        return {name: part[: prod(shape)].reshape(shape) for (name, shape), part in parts}
