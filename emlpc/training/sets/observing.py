"""Samples and their targets as the scalers see them: each port's rows, joined over the samples."""

from collections.abc import Collection, Sequence

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.sets import Lattice
from emlpc.ir.tallies import DATA, LABEL, POOLINGS, Tally
from emlpc.samples.preparing import Sample
from emlpc.training.samples.dataset import Dataset
from emlpc.training.samples.units import pooled_tally
from emlpc.training.scalers import Observed
from emlpc.training.sets.outputs import summed_sets


def observe_samples(graph: BlockGraph, data: Dataset, logits: Collection[str] = ()) -> dict[str, Observed]:
    """The ports that have real numbers as their data."""
    sums = summed_sets(graph)
    found = {}
    for name, port in {**graph.inputs, **graph.outputs}.items():
        if port.labels or name in logits:
            continue
        if name in graph.inputs:
            samples, parts = data.samples, [sample.inputs[name] for sample in data.samples]
        else:
            samples = [sample for sample, own in zip(data.samples, data.targets, strict=True) if name in own]
            parts = [own[name] for own in data.targets if name in own]
        if all(np.isnan(part).all() for part in parts):
            continue
        values = _joined(graph, port, parts)
        tallies = {} if name in graph.inputs else _tallies(graph, port.per, samples)
        elements = np.array([max(one.counts[sums[name]], 1) for one in samples]) if name in sums else None
        found[name] = Observed(values, np.arange(len(values)), tallies, elements)
    return found


def _joined(graph: BlockGraph, port: Port, parts: Sequence[Array]) -> Array:
    """Points are taken about their centre, since only their spread has a meaning."""
    on_lattice = isinstance(graph.sets.get(port.per or ""), Lattice)
    if port.point and port.per and not on_lattice:
        return np.concatenate([_centred(part) for part in parts])
    values = np.concatenate(parts)
    if on_lattice:
        values = values.reshape(len(values), -1, port.size)
    return _centred(values) if port.point else values


def _centred(points: Array) -> Array:
    known = np.maximum(np.isfinite(points).sum(0), 1)
    return points - np.nansum(points, 0) / known


def _tallies(graph: BlockGraph, per: str | None, samples: Sequence[Sample]) -> dict[str, Array]:
    """All that have a row for each element of `per`, or for each sample."""
    found = {}
    for source in (*graph.inputs, *graph.sets):
        for tally in (Tally(source, how) for how in (DATA, LABEL, *POOLINGS)):
            if not tally.exists(graph) or tally.per(graph) != per:
                continue
            if tally.how in POOLINGS:
                found[tally.key] = np.array([pooled_tally(tally, tally.width(graph), one) for one in samples])
            else:
                found[source] = np.concatenate([sample.inputs[source] for sample in samples])
    return found
