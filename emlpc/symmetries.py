"""Random samples for a model, and all the ways of moving them that the model must commute with.

A sample is a dict here, as users write one. A value per element is (elements, size), and any other is flat.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.lattices import axis_legs, source_cells
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir import sets
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model

Sample = dict[str, Array]

_MOST_ELEMENTS = 6


def random_sample(model: Model, rng: np.random.Generator, elements: int | None = None) -> Sample:
    """Normal inputs in the data's units. Labels are indices. Each plain set has `elements`, or a few."""
    graph = model.network.graph
    sample: Sample = {}
    shapes: dict[str | None, tuple[int, ...]] = {None: ()}
    for name, one in graph.sets.items():
        if isinstance(one, sets.Plain):
            shapes[name] = (int(rng.integers(2, _MOST_ELEMENTS + 1)) if elements is None else elements,)
            sample[f"{name}_count"] = np.array(shapes[name][0])
        elif isinstance(one, sets.Listed):
            ends = [*shapes[one.source], *shapes[one.target]]
            shapes[name] = (sum(ends) if all(ends) else 0,)
            sample[name] = (rng.random((*shapes[name], 2)) * ends).astype(int)
        elif isinstance(one, sets.Lattice):
            shapes[name] = one.sizes

    for name, rep in model.inputs.items():
        port, scaler = graph.inputs[name], model.network.scalers.get(name)
        if port.labels:
            trained = np.flatnonzero([label not in port.untrained for label in port.labels])
            value = trained[rng.integers(len(trained), size=(*shapes[port.per], 1))]
        else:
            value = rep.to_written(rng.normal(size=(*shapes[port.per], rep.size)))
            value = scaler.shift + scaler.scale * value if scaler else value
        sample[name] = value.ravel() if _lattice(graph, port.per) else value

    for one in graph.sets.values():
        if isinstance(one, sets.Neighbours):  # in a box so small that there are edges, and periodic images
            count, size = sample[one.position].shape
            side = (0.9 if one.cell else 0.7) * one.cutoff * max(count, 1) ** (1 / size)
            sample[one.position] = side * rng.random((count, size))
            if one.cell:
                vectors = len(sample[one.cell]) // size
                sample[one.cell] = (
                    side * (np.eye(vectors, size) + 0.1 * rng.normal(size=(vectors, size))).ravel()
                )
    return sample


def _lattice(graph: BlockGraph, name: str | None) -> sets.Lattice | None:
    found = graph.sets[name] if name else None
    return found if isinstance(found, sets.Lattice) else None


class Symmetry:
    """A random element of the group, a shift of all points, and a new order for each given set's elements."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.graph = model, model.network.graph
        self.element = model.group.sample(rng)
        self._rng = rng
        self._shifts: dict[Summand, Array] = {}

    def orders(self, sample: Sample) -> dict[str, Array]:
        """For each set that the data gives, the old place of each element."""
        orders = {}
        for name, one in self.graph.sets.items():
            if isinstance(one, sets.Plain | sets.Listed):
                count = len(sample[name]) if isinstance(one, sets.Listed) else int(sample[f"{name}_count"])
                orders[name] = self._rng.permutation(count)
        return orders

    def moved(self, sample: Sample, orders: Mapping[str, Array]) -> Sample:
        """A sample's inputs or its outputs, moved."""
        result = dict(sample)
        reps, ports = {**self.model.inputs, **self.model.outputs}, {**self.graph.inputs, **self.graph.outputs}
        for name in [name for name in sample if name in ports]:
            port, value = ports[name], sample[name]
            lattice = _lattice(self.graph, port.per)
            if lattice:
                value = value.reshape(prod(lattice.sizes), -1)[self._cells(lattice)]
            elif port.per is not None and port.per in orders:
                value = value[orders[port.per]]
            if not port.labels:
                value = reps[name].act(self.element, value)
            if port.point:
                value = value + self._shift(reps[name])
            result[name] = value.ravel() if lattice else value
        for name, one in self.graph.sets.items():
            if name in sample and isinstance(one, sets.Edges):
                ends = sample[name][orders[name]] if name in orders else sample[name]
                places = np.argsort(orders[one.source]), np.argsort(orders[one.target])
                result[name] = np.stack([places[0][ends[:, 0]], places[1][ends[:, 1]]], 1)
        return result

    def _shift(self, rep: Rep) -> Array:
        """Each kind of fibre has one shift, on all its copies and sites."""
        vector = np.zeros(rep.size)
        for kind, positions in rep.kind_positions().items():
            if kind.fibre not in self._shifts:
                self._shifts[kind.fibre] = self._rng.normal(size=kind.fibre.size)
            vector[positions] = self._shifts[kind.fibre]
        return rep.to_written(vector)

    def _cells(self, lattice: sets.Lattice) -> Array:
        """For each cell p, the cell g⁻¹p that it takes its value from. The lattice turns about its centre."""
        group = self.model.group
        legs = axis_legs(group, len(lattice.sizes))
        assert legs
        axes = Rep.of(group, [(1, Summand.of([leg])) for leg in legs])
        matrix = axes.act(self.element, np.eye(axes.size)).T
        return source_cells(np.rint(matrix), lattice.sizes)


def with_sorted_edges(graph: BlockGraph, outputs: Sample) -> Sample:
    """Computed edges come in no fixed order. Put each set's in one, with the outputs per it."""
    names: dict[str, list[str]] = defaultdict(list)
    for name, port in graph.outputs.items():
        if port.per in outputs and name in outputs:
            names[port.per].append(name)
    result = dict(outputs)
    for edges, per_edge in names.items():
        keys = [key for key in (edges, f"{edges}_shift") if key in outputs]
        order = np.lexsort(np.concatenate([outputs[key] for key in keys], 1).T)
        result |= {name: outputs[name][order] for name in (*keys, *per_edge)}
    return result


def as_given(graph: BlockGraph, sample: Sample) -> Sample:
    """The sample with labels in place of their indices, as `batch` takes them."""
    labelled = {name: port.labels for name, port in graph.inputs.items() if port.labels}
    return sample | {name: np.array(labels)[sample[name]] for name, labels in labelled.items()}
