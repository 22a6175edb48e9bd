"""The training data as the scalers read it: a run of samples at a time, so memory does not grow with it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset, sample_weights
from emlpc.data.request import WEIGHT
from emlpc.ir.block_rules import block_sets
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.scalers import IDENTITY
from emlpc.ir.sets import Plain
from emlpc.model import Model
from emlpc.samples.columns import Samples
from emlpc.samples.origins import moved, origins_of
from emlpc.samples.scaling import origin, row_set
from emlpc.training.outputs import summed_sets


class Observed(NamedTuple):
    """One port's data in a run of samples. A row is a sample or an element, and has a `weight`.

    `values` is (rows, times and cells, size) in float64, with NaN for what is missing.
    For a sum over a set, `terms` has each row's number of terms, and else it has ones.
    """

    name: str
    samples: Samples
    values: Array
    weights: Array
    terms: Array


def given_inputs(graph: BlockGraph, data: Dataset) -> dict[str, Port]:
    """All but those that nothing trained reads, for which the data may hold mere fillers."""
    read = data.interface.inputs
    return {k: x for k, x in graph.inputs.items() if x.default is not None or read[k].default is None}


def real_ports(graph: BlockGraph, data: Dataset) -> list[str]:
    """The inputs and outputs that have real numbers as their data. Trajectories give their derivatives'."""
    outputs = graph.outputs if data.wanted.timed else data.targets
    ports = {**given_inputs(graph, data), **{k: graph.outputs[k] for k in outputs if k not in graph.losses}}
    return [name for name, port in ports.items() if port.size and not port.labels and name not in data.logits]


def without_edges(graph: BlockGraph, data: Dataset, names: Collection[str]) -> Dataset:
    """The data with only its inputs, its weights and these ports. Edges are most of what there is to read."""
    whole = data.whole.only(
        k for k in data.whole.columns if k in (*graph.inputs, *names) or k.endswith(WEIGHT)
    )
    used = {whole.per[name] for name in whole.columns}
    offsets = {k: x for k, x in whole.offsets.items() if k in used or isinstance(graph.sets[k], Plain)}
    return replace(data, whole=replace(whole, offsets=offsets))


def observe(
    model: Model,
    data: Dataset,
    names: Collection[str],
    predict: Callable[[Samples], Samples] | None = None,
) -> Iterator[Observed]:
    """These ports' data, or with `predict` what its results leave over. A set's points are centred."""
    graph, time_step = model.network.graph, model.network.time_step
    sums, ports = summed_sets(graph), {**graph.inputs, **graph.outputs}
    for samples in (data if predict else without_edges(graph, data, names)).runs() if names else ():
        if time_step:
            samples = _with_derivatives(graph, samples, time_step)
        results = predict(samples).columns if predict else {}
        for name in names:
            port, per = ports[name], row_set(graph, name)
            if port.point and not per:
                own = {name: data.interface.inputs.get(name) or data.interface.outputs[name]}
                samples = moved(own, samples, origins_of(data.interface, samples), -1)
            if not len(values := samples.columns[name].astype(np.float64)):
                continue
            if predict:
                values = np.where(np.isfinite(results[name]), values - results[name], np.nan)
            if port.point and per:
                parts = np.nan_to_num(values), ~np.isnan(values)
                totals, counts = (np.stack([samples.summed(x, per) for x in own.T], 1) for own in parts)
                values -= samples.spread(totals / np.maximum(counts, 1), per)
            weights = sample_weights(samples, name)
            weights = np.ones(len(values)) if weights is None else samples.spread(weights.ravel(), per)
            terms = np.maximum(samples.counts(sums[name]), 1) if name in sums else np.ones(len(values))
            yield Observed(name, samples, values.reshape(len(values), -1, port.size), weights, terms)


def _with_derivatives(graph: BlockGraph, samples: Samples, time_step: float) -> Samples:
    """Finite differences of the inputs stand in for the outputs' data under `--ode`."""
    states = np.concatenate([samples.columns[name] for name in graph.inputs], -1, dtype=np.float64)
    ends = np.cumsum([graph.columns(port) for port in graph.outputs.values()])
    rates = np.split(np.diff(states, axis=1) / time_step, ends[:-1], -1)
    return samples.with_columns(dict(zip(graph.outputs, rates, strict=True)))


def per_term(model: Model, one: Observed) -> Array:
    """The values in the network's units and balanced coordinates. For a sum, they are those of one term."""
    graph, scaler = model.network.graph, model.network.scalers.get(one.name, IDENTITY)
    units = (graph.inputs.get(one.name) or graph.outputs[one.name]).units
    size = scaler.scale * one.terms[:, None, None] * (1 if units is None else units)
    return (one.values - origin(graph, scaler, one.name, one.samples)) / size


def averages(observed: Iterable[Observed], function: Callable[[Observed], Array]) -> Mapping[str, Array]:
    """The function's weighted mean, for each port and coordinate. One that is always missing gets 0."""
    sums: dict[str, Array] = {}
    for one in observed:
        values = function(one)
        flat, weights = values.reshape(-1, values.shape[-1]), one.weights.repeat(values.shape[1])
        total, count = weights @ flat, np.full(flat.shape[1], weights.sum())
        if np.isnan(total).any():
            total, count = weights @ np.nan_to_num(flat), weights @ ~np.isnan(flat)
        sums[one.name] = sums.get(one.name, 0) + np.stack([total, count])
    return {name: total / np.where(count > 0, count, 1) for name, (total, count) in sums.items()}


def activations(graph: BlockGraph, data: Dataset) -> float:
    """How many numbers the graph computes for an average sample."""
    rows = {name: float(data.counts(name).mean()) for name in data.interface.sets}
    return sum(block.shape.size * rows.get(per or "", 1) for block, per in block_sets(graph).items())


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
