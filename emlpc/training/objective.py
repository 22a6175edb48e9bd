"""The loss of a batch, in the network's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.backends.loader import import_package
from emlpc.checkpoint.contents import Settings
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model

Batch = Mapping[str, jax.Array]

SHARE = "/share"  # each row's part in the mean, and 0 for padding; no port can have this name


@lru_cache(maxsize=4)
def unscaled(graph: BlockGraph) -> ModuleType:
    """The model's package without scalers. They are applied outside it, in float64."""
    return import_package(pipeline.emit(graph))


@dataclass(frozen=True)
class Objective:
    """Σ weight · loss over the targets. For class labels, `logits` has the shape (labels, classes)."""

    model: Model
    settings: Settings
    logits: Mapping[str, Array]

    def constants(self) -> Array:
        """What depends on the data's scale. As an argument, it leaves the compiled step the same."""
        if self.settings.ode is None:
            return np.zeros(1)
        from emlpc.training.flow import rates  # diffrax takes a second to import

        return rates(self.model)

    def loss(self, params: Any, batch: Batch, constants: jax.Array, key: jax.Array | None) -> jax.Array:
        network = partial(unscaled(self.model.network.graph).apply, key=key)
        x = {name: batch[name] for name in self.model.inputs}
        if self.settings.ode is None:
            found, wanted = network(params, x), batch
        else:
            from emlpc.training.flow import TRAINING_TOLERANCE, follow

            path = jnp.concatenate(list(x.values()), -1)
            later = follow(network, params, constants, path[:, 0], path.shape[1] - 1, TRAINING_TOLERANCE)
            ends = np.cumsum([value.shape[-1] for value in x.values()])[:-1]
            found = dict(zip(x, jnp.split(later, ends, -1), strict=True))
            wanted = {name: value[:, 1:] for name, value in x.items()}
        weights = {name: self.settings.weight.get(name, 1.0) for name in found if name in wanted}
        rows = sum(w * self._rows(name, found[name], wanted[name]) for name, w in weights.items() if w)
        return jnp.sum(rows * batch[SHARE])

    def penalty(self, params: Any) -> jax.Array:
        return self.settings.penalty * unscaled(self.model.network.graph).penalty(params)

    def _rows(self, name: str, found: jax.Array, wanted: jax.Array) -> jax.Array:
        if name in self.logits:  # `wanted` is one-hot, in the output's layout
            positions = self.logits[name]
            return -(wanted[:, positions] * jax.nn.log_softmax(found[:, positions])).sum(-1).mean(-1)
        graph = self.model.network.graph
        units = {**graph.inputs, **graph.outputs}[name].units
        miss = found - wanted
        if units is not None:  # in balanced coordinates, so that a large one cannot drown a small one
            miss = miss / units.astype(miss.dtype)
        errors = jnp.abs(miss) if self.settings.loss.get(name) == "mae" else miss**2
        return errors.sum(range(1, errors.ndim)) / max(1, np.prod(errors.shape[1:]).item())
