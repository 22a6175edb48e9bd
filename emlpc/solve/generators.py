"""A well-scaled set of generators for each factor of a group, as a recipe that any rep can follow.

The solvers work with *moves*: a Lie generator's image A, or (h - I) / κ for a discrete one's image h.
A vector is invariant exactly when every move sends it to 0, and on a tensor product a move is
`M ⊗ I + I ⊗ M' + κ M ⊗ M'`, with κ = 0 for a Lie generator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emlpc.algebra.group import DEFAULT_TOLERANCE, Factor
from emlpc.algebra.matrices import Array, Matrix, distance, entries, identity, largest, to_dense
from emlpc.diagnostics.limits import Limit
from emlpc.solve.balance import BALANCED_UP_TO, balance
from emlpc.solve.linalg import adjoint, generic, pivot
from emlpc.solve.memo import memoised

MANY = 24  # beyond this many Lie generators, a few generic combinations generate the same algebra
FEW = 3


@dataclass(frozen=True, eq=False)
class Recipe:
    """The Lie images are extended by `brackets` of combinations of them, then combined by `mix`.

    `kappa` has an entry for each move: the discrete ones, then the Lie ones. `torus` weighs a generic
    combination of moves that commute. `gain` is how much larger an error is in a move than in a generator.
    A singular value below `doubt` may be a zero that was spoilt by inexact generators.
    """

    lie: tuple[bool, ...]
    brackets: tuple[tuple[Array, Array], ...]
    mix: Array
    kappa: Array
    torus: Array
    gain: float
    doubt: float

    def moves(self, images: Sequence[Matrix]) -> list[Matrix]:
        unit = identity(images[0].shape[0]) if images else None
        discrete = [image for image, lie in zip(images, self.lie, strict=True) if not lie]
        algebra = [image for image, lie in zip(images, self.lie, strict=True) if lie]
        for left, right in self.brackets:
            a, b = combine(left, algebra), combine(right, algebra)
            algebra.append(a @ b - b @ a)
        shifted = [(image - unit) / kappa for image, kappa in zip(discrete, self.kappa, strict=False)]
        return shifted + [combine(row, algebra) for row in self.mix]


def combine(weights: Array, matrices: Sequence[Matrix]) -> Matrix:
    return sum((weights[k] * matrices[k] for k in np.flatnonzero(weights)), 0.0 * matrices[0])


def commute(a: Matrix, b: Matrix, slack: float) -> bool:
    return distance(a @ b, b @ a) <= slack * largest(a) * largest(b)


@memoised
def recipe(factor: Factor) -> Recipe:
    slack = 100 * factor.tolerance if factor.tolerance <= DEFAULT_TOLERANCE else 4 * factor.tolerance
    lie = tuple(generator.lie for generator in factor.generators)
    scales = np.array([generator.scale for generator in factor.generators])
    images = [generator.matrix / generator.scale for generator in factor.generators]
    pure = all(_parity(image, slack) for image, is_lie in zip(images, lie, strict=True) if is_lie)
    if not pure and factor.size <= BALANCED_UP_TO:
        stack = dense_stack(images)
        if (change := balance(stack, factor.tolerance)) is not None:
            images = list(change @ stack @ np.linalg.inv(change))
            slack = max(slack, 1e-14 * np.linalg.cond(change) ** 2)

    algebra = [image for image, is_lie in zip(images, lie, strict=True) if is_lie]
    brackets, mix = _lie_recipe(algebra, slack) if algebra else ((), np.zeros((0, 0)))
    steps = [distance(h, identity(factor.size)) for h, is_lie in zip(images, lie, strict=True) if not is_lie]
    kappa = np.array([min(step, 1.0) if step > slack else 1.0 for step in steps] + [0.0] * len(mix))
    gain = max([1.0, *(1 / kappa[: len(steps)]), *np.linalg.norm(mix, axis=1) / max(1, len(mix.T) / MANY)])
    draft = Recipe(lie, brackets, mix, kappa, np.zeros(0), gain, _doubt(factor))

    # So far the recipe is for generators divided by their scales.
    units = np.concatenate([1 / scales[list(lie)], np.ones(len(brackets))])
    brackets = tuple((a * units[: len(a)], b * units[: len(b)]) for a, b in brackets)
    return replace(draft, brackets=brackets, mix=mix * units, torus=_torus(draft.moves(images), kappa, slack))


def dense_stack(matrices: Sequence[Matrix]) -> Array:
    size = matrices[0].shape[0]
    Limit.DENSE_BYTES.check(8 * len(matrices) * int(size) ** 2, f"a stack of generators of size {size}")
    return np.array([to_dense(matrix) for matrix in matrices])


def _parity(matrix: Matrix, slack: float) -> int:
    """1 for a Hermitian matrix, -1 for a skew one, else 0."""
    flipped, bound = matrix.conj().T, slack * largest(matrix)
    return next((sign for sign in (-1, 1) if distance(matrix, sign * flipped) <= bound), 0)


def _lie_recipe(algebra: list[Matrix], slack: float) -> tuple[tuple[tuple[Array, Array], ...], Array]:
    """Generators that are orthogonal, or else few; and each skew or Hermitian, if the algebra has such."""
    parities = np.array([_parity(matrix, slack) for matrix in algebra])
    if parities.all() and len(algebra) > MANY:
        return (), _thinned(parities)
    flat = _flat(dense_stack(algebra))
    brackets: tuple[tuple[Array, Array], ...] = ()
    mix = _orthonormal(flat, slack)
    if not parities.all() and (cartan := _cartan(dense_stack(algebra), mix, slack)):
        brackets, mix, parities = cartan
        if len(mix) > MANY:
            mix = _thinned(parities) @ mix
    return brackets, np.sqrt(2) * mix  # so that a rotation in one plane has the entries ±1


def _thinned(parities: Array) -> Array:
    weights = generic(FEW, len(parities)) / np.sqrt(FEW)
    return np.concatenate([weights * (parities == sign) for sign in np.unique(parities)])


def _flat(stack: Array) -> Array:
    """Matrices as real vectors: a Lie algebra is a real space."""
    return np.ascontiguousarray(stack).reshape(len(stack), -1).view(np.float64)


def _orthonormal(flat: Array, slack: float) -> Array:
    """The combinations of the rows that Gram-Schmidt makes; rows that are orthogonal stay apart."""
    lengths = np.linalg.norm(flat, axis=1)
    mix = np.diag(np.divide(1, lengths, out=np.zeros_like(lengths), where=lengths > 0))
    flat, chosen = mix @ flat, []
    while (lengths := np.linalg.norm(flat, axis=1)).max() > slack:
        best = pivot(lengths)
        row, weights = flat[best] / lengths[best], mix[best] / lengths[best]
        chosen.append(weights)
        overlaps = flat @ row
        met = np.flatnonzero(overlaps)
        flat[met] -= np.outer(overlaps[met], row)
        mix[met] -= np.outer(overlaps[met], weights)
    return np.reshape(chosen, (-1, len(mix)))


def _cartan(stack: Array, mix: Array, slack: float) -> tuple[tuple, Array, Array] | None:
    """Brackets that complete the algebra, and a skew and Hermitian basis with its parities, if it has one."""
    brackets: list[tuple[Array, Array]] = []
    while True:
        basis = np.tensordot(mix, stack, 1)
        span, flipped = _flat(basis), _flat(adjoint(basis))
        flip = flipped @ span.T
        if np.abs(flipped - flip @ span).max() <= slack:
            break
        left, right = generic(len(brackets) + 1, 2, len(mix))[-1] @ mix / np.sqrt(len(mix))
        a, b = np.tensordot(left, stack, 1), np.tensordot(right, stack, 1)
        stack = np.concatenate([stack, [a @ b - b @ a]])
        new = _flat(stack[-1:])[0]
        length = np.linalg.norm(new - (span @ new) @ span)
        if length <= np.sqrt(slack) / 10:
            return None
        brackets.append((left, right))
        mix = np.block([[mix, np.zeros((len(mix), 1))], [-(span @ new) @ mix / length, 1 / length]])
    parts = []
    for sign in (-1, 1):
        projector = (np.eye(len(mix)) + sign * flip) / 2
        projector[np.linalg.norm(projector, axis=1) ** 2 < 0.1 / len(mix)] = 0
        parts.append(_orthonormal(projector, 1e-3 + slack) @ projector @ mix)
    return tuple(brackets), np.concatenate(parts), np.repeat([-1, 1], [len(part) for part in parts])


def _torus(moves: list[Matrix], kappa: Array, slack: float) -> Array:
    chosen: list[int] = []
    for k in np.argsort(kappa > 0, kind="stable"):  # Lie generators first: they tell more vectors apart
        if largest(moves[k]) > slack and all(commute(moves[k], moves[j], slack) for j in chosen):
            chosen.append(k)
    weights = np.zeros(len(moves))
    weights[chosen] = 1 + np.tanh(generic(len(chosen))) / 2
    return weights


def _doubt(factor: Factor) -> float:
    """Short binary fractions are surely exact. Anything else may have been learned, or rounded."""
    parts = [entries(g.matrix / g.scale if g.lie else g.matrix)[2] for g in factor.generators]
    values = np.concatenate([np.zeros(0), *(part.view(np.float64) for part in parts)]) * 2**16
    return 0.0 if (values == np.round(values)).all() else 3e-3
