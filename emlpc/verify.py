"""Measuring how far an emitted model is from equivariance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.model import Model
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import find_cause


@dataclass(frozen=True)
class Measurement:
    """‖f(g·x) − g·f(x)‖ / ‖g·f(x)‖ for each output, in balanced coordinates.

    It is the largest over the group elements, and over the parts of the output that the group does not mix.
    """

    errors: Mapping[str, float]
    dtype: str
    causes: Mapping[str, Cause | None]  # of the errors that are not finite

    @property
    def error(self) -> float:
        return float(np.max([0.0, *self.errors.values()]))


def perturbed(model: Model, rng: np.random.Generator, dtype: Any) -> dict[str, Array]:
    """Initial weights, and noise on those that start at a constant, such as biases."""
    drawn = {}
    for name, weight in model.network.graph.weights.items():
        drawn[name] = rng.normal(weight.mean, weight.scale or 0.1, weight.shape).astype(dtype)
    return drawn


@np.errstate(all="ignore")  # what is not finite is traced afterwards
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
    x = {name: rep.to_written(rng.normal(size=(samples, rep.size))) for name, rep in model.inputs.items()}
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
    # Nudging the last digits of the inputs shows how much of each output is only rounding.
    nudge = 4 * np.finfo(dtype).eps
    nudged = apply({name: value * (1 + nudge * rng.normal(size=value.shape)) for name, value in x.items()})
    errors: dict[str, list[float]] = {name: [] for name in y}
    tried = [x]
    for _ in range(elements):
        g = model.group.sample(rng)
        tried.append({name: model.inputs[name].act(g, value) for name, value in x.items()})
        moved = apply(tried[-1])
        for name, rep in model.outputs.items():
            wanted, unsure = rep.act(g, y[name]), rep.act(g, nudged[name] - y[name]) / (8 * nudge)
            errors[name].append(_relative_error(rep, moved[name] - wanted, wanted, unsure))
    largest = {name: float(np.max(errors[name])) for name in model.outputs}
    rows = {name: np.concatenate([some[name] for some in tried]) for name in x}
    causes = {
        name: find_cause(model, weights, rows, dtype, [name], scalers=model.network.scalers)
        for name, error in largest.items()
        if not np.isfinite(error)
    }
    return Measurement(largest, dtype, causes)


def _relative_error(rep: Rep, miss: Array, wanted: Array, unsure: Array) -> float:
    """The largest relative miss of a part, so that a large coordinate cannot hide a small one's error.

    A part that cancels to rounding, as a vector's cross product with itself does, has no digit to get right.
    It is measured against `unsure`, the size that a value with its rounding would have.
    """
    labels = rep.mixed_sets()

    def norms(values: Array) -> Array:
        return np.sqrt(np.bincount(labels, np.square(rep.to_balanced(values)).sum(axis=0)))

    sizes = norms(wanted)
    whole = np.linalg.norm(sizes) or 1.0
    sizes = np.maximum(sizes, np.minimum(norms(unsure), whole))
    return float((norms(miss) / np.where(sizes == 0, whole, sizes)).max(initial=0.0))
