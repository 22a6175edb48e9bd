"""Measuring how far an emitted model is from equivariance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code, Fault
from emlpc.ir.scalers import loses_digits
from emlpc.model import Model, lenient
from emlpc.samples.joining import Batch, split
from emlpc.smooth_fields import over_subgroup, smooth_errors
from emlpc.symmetries import Sample, Symmetry, as_given, random_sample, with_sorted_edges
from emlpc.tracing.causes import Cause
from emlpc.tracing.trace import find_cause


@dataclass(frozen=True)
class Measurement:
    """‖f(g·x) − g·f(x)‖ / ‖g·f(x)‖ for each output, in balanced coordinates.

    It is the largest over the group elements, and over the parts of the output that the group does not mix.
    If the model has a `subgroup`, that gives the elements, and `smooth` has the errors under all the others.
    """

    errors: Mapping[str, float]
    dtype: str
    causes: Mapping[str, Cause | None]  # of the errors that are not finite
    smooth: Mapping[str, float]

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
    """Measure the equivariance error on normal inputs in the data's units, and random weights unless given.

    Along with each group element, points are shifted and the elements of sets are shuffled.
    With a connection, each site also gets an element of its own.
    """
    rng = np.random.default_rng(seed)
    weights = perturbed(model, rng, dtype) if params is None else params
    weights = {name: np.asarray(value, dtype) for name, value in weights.items()}
    whole = lenient(model, weights)  # the symmetry holds for untrained labels too
    model = over_subgroup(whole)
    graph = model.network.graph
    if dtype == "float32" and (reason := loses_digits(graph, model.network.scalers)):
        raise Fault(Code.CHECKPOINT, reason, "leave out `--dtype float32`")
    real = [name for name, port in graph.inputs.items() if not (port.labels or port.links)]

    def apply(xs: Sequence[Sample]) -> list[Sample]:
        with jax.enable_x64(dtype == "float64"):
            return [with_sorted_edges(graph, y) for y in _outputs(model, weights, xs)]

    def changed(
        xs: Sequence[Sample], change: Callable[[Array], Array], also: Sequence[str] = ()
    ) -> list[Sample]:
        return [x | {name: change(x[name]) for name in (*real, *also)} for x in xs]

    def joined(ys: Sequence[Sample], name: str) -> Array:
        return np.concatenate([y[name].reshape(-1, model.outputs[name].size) for y in ys], dtype=float)

    xs = [random_sample(model, rng) for _ in range(samples)]
    ys = apply(xs)
    if not all(np.isfinite(joined(ys, name)).all() for name in model.outputs):
        xs = changed(xs, np.abs)  # `log` and `sqrt` want positive inputs
        ys = apply(xs)
    # Nudging the last digits of the inputs shows how much of each output is only rounding.
    nudge = 4 * np.finfo(dtype).eps
    links = [name for name, port in graph.inputs.items() if port.links]
    nudged = apply(changed(xs, lambda value: value * (1 + nudge * rng.normal(size=value.shape)), links))

    errors: dict[str, list[float]] = {name: [] for name in model.outputs}
    tried = list(xs)
    for _ in range(elements):
        symmetry = Symmetry(model, rng)
        orders = [symmetry.orders(x) for x in xs]
        tried += map(symmetry.moved, xs, orders)
        found = apply(tried[-samples:])
        wanted = [with_sorted_edges(graph, y) for y in map(symmetry.moved, ys, orders)]
        for name, rep in model.outputs.items():
            unsure = rep.act(symmetry.element, joined(nudged, name) - joined(ys, name)) / (8 * nudge)
            miss = joined(found, name) - joined(wanted, name)
            errors[name].append(_relative_error(rep, miss, joined(wanted, name), unsure))
    largest = {name: float(np.max(errors[name])) for name in model.outputs}
    causes = {
        name: find_cause(model, weights, _arrays(model, tried), dtype, [name], scalers=model.network.scalers)
        for name, error in largest.items()
        if not np.isfinite(error)
    }
    smooth = smooth_errors(whole, apply, rng, elements, samples) if whole.subgroup else {}
    return Measurement(largest, dtype, causes, smooth)


def _arrays(model: Model, xs: Sequence[Sample]) -> dict[str, Array]:
    """The samples as one batch."""
    graph = model.network.graph
    if interface_of(graph).sets:
        return model.batch([as_given(graph, x) for x in xs]).arrays
    return {name: np.stack([x[name] for x in xs]) for name in model.inputs}


def _outputs(model: Model, weights: Mapping[str, Array], xs: Sequence[Sample]) -> list[Sample]:
    interface, arrays = interface_of(model.network.graph), _arrays(model, xs)
    if interface.sets:
        return split(interface, arrays, model.apply(weights, Batch(arrays)))
    ys = {name: np.asarray(y) for name, y in model.apply(weights, arrays).items()}
    return [{name: y[k] for name, y in ys.items()} for k in range(len(xs))]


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
