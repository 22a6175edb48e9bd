"""How far a model with steerable kernels is from equivariance under the elements that move cells off cells.

Such an element cannot be applied to an array, but it can to a formula. So each input is a sum of long waves
that fades out within the lattice's inscribed ball, sampled once as it is and once turned. An output per
lattice is turned by interpolation, and compared in the middle, away from the edges.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

import numpy as np
from scipy.ndimage import map_coordinates

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.lattices import axis_leg, from_centre
from emlpc.algebra.reps.rep import Rep
from emlpc.ir.sets import Lattice
from emlpc.model import Model
from emlpc.symmetries import Sample, Symmetry, random_sample, with_sorted_edges

_WAVES = 8  # in each coordinate of a field
_WAVENUMBER = 0.4  # radians per cell, as a root mean square: a wavelength of 16 cells


def over_subgroup(model: Model) -> Model:
    """The model, over the elements that map its lattices to themselves."""
    if not (subgroup := model.subgroup):
        return model
    inputs, outputs = (
        {k: subgroup.restricted(x) for k, x in side.items()} for side in (model.inputs, model.outputs)
    )
    return replace(model, group=subgroup.group, inputs=inputs, outputs=outputs)


class _Turn(Symmetry):
    """A symmetry that acts on each cell's value, and leaves moving the cells to its caller."""

    def _cells(self, lattice: Lattice) -> Array:
        return np.arange(prod(lattice.sizes))

    def sources(self, sizes: Sequence[int]) -> Array:
        """For each cell p, the place g⁻¹p, measured from the centre."""
        return from_centre(sizes) @ Rep.leg(axis_leg(self.model.group, len(sizes))).matrix(self.element)


def smooth_errors(
    model: Model,
    apply: Callable[[Sequence[Sample]], list[Sample]],
    rng: np.random.Generator,
    elements: int,
    samples: int,
) -> dict[str, float]:
    """Each output's largest error, relative to how much it varies among the samples.

    Relative to its size, an output that is mostly its bias would always seem equivariant.
    """
    graph = model.network.graph
    ports = {**graph.inputs, **graph.outputs}
    cells = {name: sizes for name, port in ports.items() if (sizes := graph.cells(port))}
    xs = [random_sample(model, rng) for _ in range(samples)]
    fields = [{name: _field(model, name, rng) for name in graph.inputs if name in cells} for _ in xs]

    def sampled(places: Callable[[Sequence[int]], Array]) -> list[Sample]:
        pairs = zip(xs, fields, strict=True)
        return [x | {name: field(places(cells[name])) for name, field in own.items()} for x, own in pairs]

    ys, errors = apply(sampled(from_centre)), dict.fromkeys(model.outputs, 0.0)
    for _ in range(elements):
        turn = _Turn(model, rng)
        orders = [turn.orders(x) for x in xs]
        found = apply([*map(turn.moved, sampled(turn.sources), orders)])
        wanted = [with_sorted_edges(graph, y) for y in map(turn.moved, ys, orders)]
        for name, rep in model.outputs.items():
            new, old = (
                np.concatenate([y[name].reshape(-1, rep.size) for y in side]) for side in (found, wanted)
            )
            if sizes := cells.get(name, ()):
                distances = _distances(model, sizes, from_centre(sizes))
                middle = distances <= max(0.5, distances.min())
                new = new.reshape(samples, -1, rep.size)[:, middle]
                old = _interpolated(old.reshape(samples, *sizes, rep.size), turn.sources(sizes)[middle])
            miss, spread = (np.linalg.norm(rep.to_balanced(y)) for y in (new - old, old - old.mean(axis=0)))
            size = max(
                spread, 1e-4 * np.linalg.norm(rep.to_balanced(old))
            )  # a constant has only its rounding
            errors[name] = float(np.max([errors[name], miss / (size or 1.0)]))
    return errors


def _distances(model: Model, sizes: Sequence[int], places: Array) -> Array:
    """How far out some places lie, where 1 is the edge of the largest ball that turns inside the lattice."""
    mixed = axis_leg(model.group, len(sizes)).mixed_sets
    return np.linalg.norm(places / [np.min(np.compress(mixed == own, sizes)) / 2 for own in mixed], axis=1)


def _field(model: Model, name: str, rng: np.random.Generator) -> Callable[[Array], Array]:
    """A random input, as a function of the places of its cells. A label is that of the largest coordinate."""
    port, rep, scaler = model.network.graph.inputs[name], model.inputs[name], model.network.scalers.get(name)
    sizes = model.network.graph.cells(port)
    vectors = rng.normal(0, _WAVENUMBER / np.sqrt(len(sizes)), (len(sizes), _WAVES))
    amplitudes = rng.normal(size=(_WAVES, rep.size, 2)) @ [1, 1j] / np.sqrt(_WAVES)

    def field(places: Array) -> Array:
        fading = np.cos(np.pi / 2 * np.minimum(_distances(model, sizes, places), 1)) ** 2
        values = (
            np.where(fading > 1e-20, fading, 0)[:, None] * (np.exp(1j * places @ vectors) @ amplitudes).real
        )
        if port.labels:
            return values.argmax(axis=1)
        return (
            scaler.shift + scaler.scale * rep.to_written(values) if scaler else rep.to_written(values)
        ).ravel()

    return field


def _interpolated(images: Array, places: Array) -> Array:
    """Images (samples, *cells, size) at some places, by cubic splines: (samples, places, size)."""
    indices = (places + (np.array(images.shape[1:-1]) - 1) / 2).T
    planes = np.moveaxis(images.astype(float), -1, 1)
    return np.array([[map_coordinates(x, indices, mode="nearest") for x in own] for own in planes]).swapaxes(
        1, 2
    )
