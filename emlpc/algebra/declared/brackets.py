"""Whether images keep a Lie algebra's relations: linear ones, brackets, and conjugation."""

from collections.abc import Iterator

import numpy as np

from emlpc.algebra.declared.relations import broken
from emlpc.algebra.groups.cayley import probes
from emlpc.algebra.groups.closure import (
    Algebra,
    Derivation,
    acted,
    flattened,
    lie_algebra,
    row_norms,
    stacked,
)
from emlpc.algebra.groups.group import Factor
from emlpc.algebra.matrices import Array, Matrix, inverse, largest, to_dense
from emlpc.algebra.reps.leg import Leg

CHECKED_DIMENSIONS = 256


def check_brackets(leg: Leg, factor: int) -> None:
    """Write each Lie generator, and each generator's action on the algebra, in the algebra's own elements.

    The same combination must hold among the images. They are compared on a few probe vectors.
    """
    own = leg.group.factors[factor]
    indices = leg.group.generators_of(factor)
    if all(leg.images[k] is None for k in indices if leg.group.generators[k].lie):
        return
    images = [leg.image(k) for k in indices]
    for generator, image in zip(own.generators, images, strict=True):
        if generator.lie and largest(generator.matrix) == 0 and largest(image) > own.tolerance:
            raise broken(leg, f"{generator.name} = 0", largest(image))
    algebra = lie_algebra(own, CHECKED_DIMENSIONS).clear_part()
    if not algebra.derivations:
        return

    vectors = probes(leg.size)
    elements = stacked(_element_images(own, algebra, images))
    known = (elements @ vectors).reshape(len(algebra.derivations), -1)
    to_elements = np.linalg.inv(to_dense(algebra.coordinates(algebra.elements)))
    for sources, rows, found, scale, growth in _derived(own, algebra, images, elements, vectors):
        coordinates = algebra.coordinates(rows)
        inside = row_norms(rows - coordinates @ algebra.basis) <= algebra.threshold * scale
        weights = to_dense(coordinates) @ to_elements
        sizes = (growth + scale * largest(to_elements) + np.abs(weights).sum(axis=1)) * max(
            1.0, largest(known)
        )
        misses = np.abs(found - weights @ known).max(axis=1) / sizes
        for row in np.flatnonzero(inside & ~(misses <= leg.rank * algebra.threshold))[:1]:
            raise broken(leg, _equation(own, algebra, sources[row], weights[row], scale), misses[row])


def _element_images(factor: Factor, algebra: Algebra, images: list[Matrix]) -> list[Matrix]:
    elements: list[Matrix] = []
    for (k, parent), length in zip(algebra.derivations, algebra.lengths, strict=True):
        image = images[k]
        if parent is not None and factor.generators[k].lie:
            image = image @ elements[parent] - elements[parent] @ image
        elif parent is not None:
            image = image @ elements[parent] @ inverse(image)
        elements.append(image / length)
    return elements


def _derived(
    factor: Factor, algebra: Algebra, images: list[Matrix], elements: Matrix, vectors: Array
) -> Iterator[tuple[list[Derivation], Matrix, Array, float, float]]:
    """Members of the algebra, in batches.

    Each has its sources, their base matrices, their images on the probes, the base matrices' scale,
    and the factor by which making the images magnified an error.
    """
    count, generators = len(algebra.derivations), factor.generators
    lengths = [float(row_norms(flattened(generator.matrix))[0]) for generator in generators]
    for k, generator in enumerate(generators):
        if generator.lie and lengths[k]:
            found = (images[k] @ vectors).reshape(1, -1)
            yield [Derivation(k, None)], flattened(generator.matrix), found, lengths[k], 0.0
    for k, (generator, image) in enumerate(zip(generators, images, strict=True)):
        if not lengths[k]:
            continue
        rows = acted(generator.matrix, generator.lie, algebra.elements)
        if generator.lie:
            found = _left(image, elements @ vectors) - elements @ (image @ vectors)
            scale, growth = lengths[k], largest(image)
        else:
            undone = inverse(image)
            found = _left(image, elements @ (undone @ vectors))
            scale, growth = float(row_norms(rows).max()), largest(image) * largest(undone)
        yield [Derivation(k, j) for j in range(count)], rows, found.reshape(count, -1), scale, growth


def _left(image: Matrix, stack: Array) -> Array:
    """The image times each of some blocks that lie one above the other."""
    return np.concatenate([image @ block for block in np.split(stack, len(stack) // image.shape[0])])


def _equation(factor: Factor, algebra: Algebra, source: Derivation, weights: Array, scale: float) -> str:
    """The relation in the generators' own names and scales."""
    names: list[str] = []
    norms: list[float] = []
    for (k, parent), length in zip([*algebra.derivations, source], [*algebra.lengths, 1.0], strict=True):
        name = factor.generators[k].name
        if parent is not None:
            inner = names[parent]
            name = f"[{name}, {inner}]" if factor.generators[k].lie else f"{name} @ {inner} @ {name}**-1"
        names.append(name)
        norms.append(length * (1.0 if parent is None else norms[parent]))
    terms = []
    for j in np.flatnonzero(np.abs(weights) > algebra.threshold * scale):
        weight = weights[j] * norms[-1] / norms[j]
        terms.append(f"{'-' if weight < 0 else '+'} {f'{abs(weight):.4g}*'.removeprefix('1*')}{names[j]}")
    combination = " ".join(terms).removeprefix("+ ") or "0"
    return f"{names[-1]} = {'-' + combination[2:] if combination.startswith('-') else combination}"
