"""A torus of the group, and the coordinates on each leg in which it is diagonal.

The torus is a generic skew element of the Lie algebra, a Hermitian one that commutes with it, and the normal
discrete generators that commute with both. It need not be maximal: a larger one only saves more work.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emlpc.algebra.components import components
from emlpc.algebra.matrices import Array, entries, largest, to_dense
from emlpc.algebra.reps.leg import Leg
from emlpc.solve.linalg import ROUNDING, adjoint, commute, generic, hermitian, is_normal
from emlpc.solve.prepare.action import action
from emlpc.solve.prepare.generators import kappas
from emlpc.solve.prepare.lie import parity

EXACT = 1e-11  # relative errors up to here are rounding
APART = 1e-3  # eigenvalues that differ by this fraction have accurate eigenspaces


class WeightBasis(NamedTuple):
    """`vectors` has orthonormal columns. In a real problem, column `partner[i]` is the conjugate of column i.

    `weights` is (elements of the torus, size): a Lie element's eigenvalues, or the logarithms of a
    discrete one's. `operators` are the leg's, in these coordinates.
    """

    vectors: Array
    partner: Array
    weights: Array
    operators: Array


class Torus(NamedTuple):
    """Commuting operators, diagonalised on each leg.

    The last elements are the operators `discrete`. `bases` is by the legs' digests.
    """

    discrete: list[int]
    bases: dict[bytes, WeightBasis]


def find_torus(legs: Sequence[Leg]) -> Torus | None:
    kappa, distinct = kappas(legs[0].group), {leg.digest: leg for leg in legs}
    stacks = [_stack(leg) for leg in distinct.values()]
    elements = _lie_elements([stack[kappa == 0] for stack in stacks])
    discrete = []
    for k in np.flatnonzero(kappa).tolist():
        images = [stack[k] for stack in stacks]
        pairs = (pair for element in elements for pair in zip(element, images, strict=True))
        if all(is_normal(image, EXACT) for image in images) and all(commute(*pair, EXACT) for pair in pairs):
            elements.append(images)
            discrete.append(k)
    if not elements:
        return None

    bases, lie_count = {}, len(elements) - len(discrete)
    is_real = not any(leg.is_complex for leg in legs)
    for digest, stack, own in zip(distinct, stacks, map(np.array, zip(*elements, strict=True)), strict=True):
        vectors, partner = _eigenvectors(own, is_real)
        diagonal = adjoint(vectors) @ own @ vectors
        weights = np.einsum("kii->ki", diagonal).astype(complex)
        if largest(diagonal * (1 - np.eye(len(vectors)))) > EXACT * max(1.0, largest(own)):
            return None
        values = 1 + kappa[discrete, None] * weights[lie_count:]
        if np.abs(values).min(initial=1.0) < EXACT:
            return None
        weights[lie_count:] = np.log(values)
        bases[digest] = WeightBasis(vectors, partner, weights, _snapped(adjoint(vectors) @ stack @ vectors))
    return Torus(discrete, bases)


def _stack(leg: Leg) -> Array:
    zero = np.zeros((leg.size, leg.size))
    return np.array([zero if operator is None else to_dense(operator) for operator in action(leg).operators])


def _snapped(stack: Array) -> Array:
    return stack * (np.abs(stack) > 5 * ROUNDING * np.abs(stack).max(axis=(-2, -1), keepdims=True))


def _lie_elements(stacks: list[Array]) -> list[list[Array]]:
    """Each element's image on each leg, scaled so that the largest eigenvalue is near 1."""
    signs = [{parity(m, EXACT) for m in images if m.any()} for images in zip(*stacks, strict=True)]
    skew, stretching = ([k for k, found in enumerate(signs) if found == {sign}] for sign in (-1, 1))
    # Brackets make the element regular even where the operators span little of their algebra.
    turns = [_mixed(stack[skew]) + _brackets(stack[skew]) + _brackets(stack[stretching]) for stack in stacks]
    stretches = [_mixed(stack[stretching]) for stack in stacks]
    elements = _normalised(turns)
    if elements and stretching:
        averaged = [_averaged(*pair) for pair in zip(stretches, elements[0], strict=True)]
        stretches = [image for image in averaged if image is not None]
    return elements + (_normalised(stretches) if len(stretches) == len(stacks) else [])


def _mixed(stack: Array) -> Array:
    return np.tensordot(generic(len(stack)), stack, 1)


def _brackets(stack: Array) -> Array:
    partners = np.tensordot(generic(len(stack), len(stack)), stack, 1)
    return (stack @ partners - partners @ stack).sum(axis=0) / max(1, len(stack))


def _normalised(images: list[Array]) -> list[list[Array]]:
    length = max(np.linalg.norm(image, axis=0).max() for image in images)
    return [[_snapped(image / length) for image in images]] if length > APART else []


def _averaged(image: Array, turn: Array) -> Array | None:
    """The mean of the image's conjugates by `expm(t*turn)`, which is in the algebra and commutes with it."""
    values, vectors = np.linalg.eigh(1j * turn)
    apart = np.abs(values[:, None] - values)
    if ((apart > EXACT) & (apart < APART)).any():
        return None
    mean = vectors @ (adjoint(vectors) @ image @ vectors * (apart <= EXACT)) @ adjoint(vectors)
    return mean if np.iscomplexobj(image) else mean.real


def _eigenvectors(elements: Array, is_real: bool) -> tuple[Array, Array]:
    """The common eigenvectors of commuting normal matrices.

    Coordinates that they never mix stay apart, so operators stay sparse.
    """
    size = elements.shape[-1]
    units = np.array([element / (largest(element) or 1.0) for element in elements])
    rows, columns, _ = entries(np.abs(units).sum(axis=0))
    roots = components(size, rows, columns)
    weights = 1 + np.tanh(generic(2, len(units))) / 2
    stretch, turn = (
        hermitian(np.tensordot(weights[0], units, 1)),
        hermitian(np.tensordot(1j * weights[1], units, 1)),
    )
    vectors, partner = np.zeros((size, size), complex), np.arange(size)
    for root in np.unique(roots):
        own = np.flatnonzero(roots == root)
        block = np.ix_(own, own)
        _, found = np.linalg.eigh(stretch[block] + turn[block])
        if is_real:
            rates = (found.conj() * (turn[block] @ found)).sum(axis=0).real
            turning = found[:, rates > 1e3 * EXACT]
            count = turning.shape[1]
            still = np.linalg.eigh((turning @ adjoint(turning)).real)[1][:, : len(own) - 2 * count]
            still = still @ np.linalg.eigh(still.T @ stretch[block] @ still)[1]
            found = np.concatenate([turning, turning.conj(), still], axis=1)
            partner[own[: 2 * count]] = np.roll(own[: 2 * count], count)
        vectors[block] = found
    return vectors, partner
