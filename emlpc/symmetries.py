"""Random samples for a model, and all the ways of moving them that the model must commute with.

A sample is a dict here, as users write one. A value per element is (elements, size), and any other is flat.
"""

from collections import defaultdict
from collections.abc import Mapping
from math import prod

import numpy as np

from emlpc.algebra.groups.elements import act_on_leg
from emlpc.algebra.groups.group import Element
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.lattices import axis_leg, source_cells
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.ir import sets
from emlpc.ir.blocks import BlockGraph
from emlpc.model import Model

Sample = dict[str, Array]

_MOST_ELEMENTS = 6
_FRAMES = 64  # random elements, from which each site and each link draws its own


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
        elif port.links:
            count = rep.size // port.links.columns
            value = Frames(model, rng).links(name, rng.integers(_FRAMES, size=(*shapes[port.per], count)))
            value = value.view(float).reshape(*shapes[port.per], rep.size)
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


class Frames:
    """Random elements of the factors that a model's connections make local. Each site draws one by number."""

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.graph, group = model, model.network.graph, model.group
        self._legs: dict[str, Leg] = {}
        for name, port in self.graph.inputs.items():
            if links := port.links:
                own = dict(zip(links.numbers, links.generators, strict=True))
                images = tuple(map(own.get, reversed(range(len(group.generators)))))
                self._legs[name] = Leg(group, name, links.size, images, units=np.array(links.units or 1.0))
        local = {factor for leg in self._legs.values() for factor in leg.support}
        drawn = (group.sample(rng).words for _ in range(_FRAMES if local else 0))
        self.elements = [Element(group, tuple(x * (k in local) for k, x in enumerate(one))) for one in drawn]

    def links(self, name: str, numbers: Array) -> Array:
        """The matrices of these elements on a connection's rep, in its written coordinates."""
        leg = self._legs[name]
        found = np.stack([act_on_leg(g, leg.balanced, np.eye(leg.size)[None])[0] for g in self.elements])
        if leg.units is not None:
            found = found * np.outer(leg.units, 1 / leg.units)
        return found.astype(complex if leg.is_complex else float)[numbers]

    def drawn(self, sample: Sample, rng: np.random.Generator) -> dict[str, Array]:
        """Under `S/frame`, a number for each element of S; under `S/far`, those at its links' far ends."""
        numbers = {}
        for name, one in self.graph.sets.items() if self.elements else ():
            if isinstance(one, sets.Plain):
                numbers[f"{name}/frame"] = rng.integers(_FRAMES, size=int(sample[f"{name}_count"]))
            elif isinstance(one, sets.Lattice):
                own = rng.integers(_FRAMES, size=one.sizes)
                far = np.stack([np.roll(own, -1, axis).ravel() for axis in range(own.ndim)], 1)
                numbers |= {f"{name}/frame": own.ravel(), f"{name}/far": far}
            elif isinstance(one, sets.Listed):
                numbers[f"{name}/frame"] = numbers[f"{one.target}/frame"][sample[name][:, 1]]
                numbers[f"{name}/far"] = numbers[f"{one.source}/frame"][sample[name][:, :1]]
        return numbers

    def moved(self, sample: Sample, numbers: Mapping[str, Array]) -> Sample:
        """A sample's inputs or its outputs, in the new frames. An edge has its target's."""
        result, reps = dict(sample), {**self.model.inputs, **self.model.outputs}
        for name, port in (*self.graph.inputs.items(), *self.graph.outputs.items()):
            if not (self.elements and name in sample and port.per and not port.labels):
                continue
            own = numbers.get(f"{port.per}/frame")
            if own is None:  # computed edges come with their outputs
                own = numbers[f"{sets.set_at(self.graph.sets[port.per], 'target')}/frame"][
                    sample[port.per][:, 1]
                ]
            rows = np.array(sample[name], float).reshape(len(own), port.size)
            if port.links:
                near, far = self.links(name, own[:, None]), self.links(name, numbers[f"{port.per}/far"])
                rows = (near @ port.links.matrices(rows).reshape(far.shape) @ np.linalg.inv(far)).view(float)
            for number in np.unique(own) if not port.links else ():
                rows[own == number] = reps[name].act(self.elements[number], rows[own == number])
            result[name] = rows.reshape(sample[name].shape)
        return result


class Symmetry:
    """A random element of the group, a shift of all points, and a new order for each given set's elements.

    With a connection, each site first gets a new frame.
    """

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.graph = model, model.network.graph
        self.element = model.group.sample(rng)
        self._rng, self._frames = rng, Frames(model, rng)
        self._shifts: dict[Summand, Array] = {}

    def orders(self, sample: Sample) -> dict[str, Array]:
        """For each set that the data gives, the old place of each element; and the sites' new frames."""
        orders = self._frames.drawn(sample, self._rng)
        for name, one in self.graph.sets.items():
            if isinstance(one, sets.Plain | sets.Listed):
                count = len(sample[name]) if isinstance(one, sets.Listed) else int(sample[f"{name}_count"])
                orders[name] = self._rng.permutation(count)
        return orders

    def moved(self, sample: Sample, orders: Mapping[str, Array]) -> Sample:
        """A sample's inputs or its outputs, moved."""
        sample = self._frames.moved(sample, orders)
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
        matrix = Rep.leg(axis_leg(self.model.group, len(lattice.sizes))).matrix(self.element)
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
