"""Measuring how far an emitted model is from equivariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.model import Model


@dataclass(frozen=True)
class Measurement:
    """‖f(g·x) − g·f(x)‖ / ‖g·f(x)‖ for each output: the largest over the group elements."""

    errors: Mapping[str, float]
    dtype: str

    @property
    def error(self) -> float:
        return float(np.max([0.0, *self.errors.values()]))


def perturbed(model: Model, rng: np.random.Generator, dtype: Any) -> dict[str, Array]:
    """Initial weights, and noise on those that start at a constant, such as biases."""
    drawn = {}
    for name, weight in model.network.graph.weights.items():
        drawn[name] = rng.normal(weight.mean, weight.scale or 0.1, weight.shape).astype(dtype)
    return drawn


def measure(
    model: Model,
    params: Mapping[str, Any] | None = None,
    *,
    dtype: str = "float64",
    elements: int = 8,
    samples: int = 8,
    seed: int = 0,
) -> Measurement:
    """On normal inputs in the data's units, and random weights unless given."""
    rng = np.random.default_rng(seed)
    weights = perturbed(model, rng, dtype) if params is None else params
    weights = {name: np.asarray(value, dtype) for name, value in weights.items()}
    x = {name: rng.normal(size=(samples, rep.size)) for name, rep in model.inputs.items()}
    for name in x.keys() & model.network.scalers.keys():
        x[name] = model.network.scalers[name].shift + model.network.scalers[name].scale * x[name]

    def apply(x: Mapping[str, Array]) -> dict[str, Array]:
        with jax.enable_x64(dtype == "float64"):
            y = model.apply(weights, {name: value.astype(dtype) for name, value in x.items()})
        return {name: np.asarray(value, float) for name, value in y.items()}

    y = apply(x)
    if not all(np.isfinite(value).all() for value in y.values()):  # `log` and `sqrt` want positive inputs
        x = {name: np.abs(value) for name, value in x.items()}
        y = apply(x)
    errors: dict[str, list[float]] = {name: [] for name in y}
    for _ in range(elements):
        g = model.group.sample(rng)
        moved = apply({name: model.inputs[name].act(g, value) for name, value in x.items()})
        for name, rep in model.outputs.items():
            wanted = rep.act(g, y[name])
            errors[name].append(float(np.linalg.norm(moved[name] - wanted) / (np.linalg.norm(wanted) or 1)))
    return Measurement({name: float(np.max(errors[name])) for name in model.outputs}, dtype)
