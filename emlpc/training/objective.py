"""The loss of a batch, in the network's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from emlpc import pipeline
from emlpc.algebra.matrices import Array
from emlpc.checkpoint.contents import Settings
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.model import Model
from emlpc.passes.offsets import coordinates

Batch = Mapping[str, jax.Array]

SHARE = "/share"  # each row's part in the mean, and 0 for padding; no port can have this name


@lru_cache(maxsize=4)
def unscaled(graph: BlockGraph) -> ModuleType:
    """The model's package without scalers. They are applied outside it, in float64."""
    return pipeline.jax_package(graph)


@dataclass(frozen=True)
class Objective:
    """Σ weight · loss over the targets. For class labels, `logits` has the shape (labels, classes)."""

    model: Model
    settings: Settings
    logits: Mapping[str, Array]

    @property
    def package(self) -> ModuleType:
        return unscaled(self.model.network.graph)

    @cached_property
    def labelled(self) -> set[str]:
        """The `OneOf` inputs and outputs, whose data are indices."""
        graph = self.model.network.graph
        return {name for name, port in {**graph.inputs, **graph.outputs}.items() if port.labels}

    def constants(self) -> Array:
        """What depends on the data's scale. As an argument, it leaves the compiled step the same."""
        if self.settings.ode is None:
            return np.zeros(1)
        from emlpc.training.flow import rates  # diffrax takes a second to import

        return rates(self.model)

    def loss(self, params: Any, batch: Batch, constants: jax.Array, key: jax.Array | None) -> jax.Array:
        network = partial(self.package.apply, key=key)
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
        return self.settings.penalty * self.package.penalty(params)

    def traced(self, batch: Any) -> list[tuple[dict[str, Array], list[str]]]:
        """A batch's inputs and scored outputs, as `find_cause` takes them. Each time of a path is a row."""
        inputs = {name: batch[name].reshape(-1, batch[name].shape[-1]) for name in self.model.inputs}
        scored = [name for name in self.model.outputs if name in batch and self.settings.weight.get(name, 1)]
        return [(inputs, list(self.model.outputs) if self.settings.ode else scored)]

    def errors(self, name: str, loss: str, miss: jax.Array) -> jax.Array:
        """The loss of each entry of a port. The last axis holds its rep, once or for each cell."""
        graph = self.model.network.graph
        port = {**graph.inputs, **graph.outputs}[name]
        cells = miss.shape[-1] // max(port.size, 1)
        if port.units is not None:  # in balanced coordinates, so that a large one cannot drown a small one
            miss = miss / np.tile(port.units, cells).astype(miss.dtype)
        if loss != "huber":
            return jnp.abs(miss) if loss == "mae" else miss**2
        squares = _fibre_means(port, (miss**2).reshape(*miss.shape[:-1], cells, port.size))
        return _huber(squares, self.settings.delta).reshape(miss.shape)

    def _rows(self, name: str, found: jax.Array, wanted: jax.Array) -> jax.Array:
        if name in self.logits:  # `wanted` is one-hot, in the output's layout
            positions = self.logits[name]
            return -(wanted[:, positions] * jax.nn.log_softmax(found[:, positions])).sum(-1).mean(-1)
        miss = jnp.where(jnp.isnan(wanted), 0, found - wanted)
        errors = self.errors(name, self.settings.loss.get(name, "mse"), miss)
        return errors.sum(range(1, errors.ndim)) / max(1, np.prod(errors.shape[1:]).item())


def _fibre_means(port: Port, values: jax.Array) -> jax.Array:
    """Each coordinate's mean with the others of its vector or tensor, which no rotation changes."""
    for piece in port.pieces:
        if piece.shape.fibre > 1:
            fibres = coordinates(port, piece)
            values = values.at[..., fibres].set(values[..., fibres].mean(-1, keepdims=True))
    return values


def _huber(squares: jax.Array, delta: float) -> jax.Array:
    """Of an error e, given e²: e²/2δ up to δ, and |e| − δ/2 beyond."""
    far = jnp.sqrt(jnp.maximum(squares, delta**2)) - delta / 2
    return jnp.where(squares < delta**2, squares / (2 * delta), far)
