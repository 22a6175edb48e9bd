"""The paper's models in emlp 1.0.3, on its Flax layers (its objax ones fail with today's JAX)."""

from typing import Any

import jax
from emlp import groups
from emlp.nn.flax import EMLP
from emlp.reps import Scalar, T, V

from benchmarks.steps import Network, normal

_TASKS = {
    "O(5)": lambda: (2 * V, Scalar, groups.O(5)),
    "inertia": lambda: (5 * Scalar + 5 * V, T(2), groups.O(3)),
    "Lorentz": lambda: (4 * V, Scalar, groups.Lorentz()),
}


def construct(task: str, width: int = 384) -> tuple[Any, int, int]:
    """The module, with all its bases solved, and the sizes of its input and output."""
    source, target, group = _TASKS[task]()
    return EMLP(source, target, group, ch=width, num_layers=3), source(group).size(), target(group).size()


def initialised(module: Any, inputs: int, outputs: int) -> Network:
    """`init` is jitted, which is several times faster than Flax's eager default."""
    return Network(jax.jit(module.init)(jax.random.key(0), normal(1, inputs)), module.apply, inputs, outputs)
