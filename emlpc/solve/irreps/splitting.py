"""Splitting one rep, given by normal operators, into irreducibles in canonical bases.

This is the method of highest weights, for any group. Diagonalise some commuting operators, and take the top
eigenspace as a seed E. Apply operators to it until nothing new appears. If some word w has a Hermitian part
`E* w E` that is not a multiple of I, its top eigenspace is a smaller seed. If none has, the columns of E
are one vector of an irreducible, once for each copy and self-map, and the words spell out the rest of it.
No step depends on the coordinates, so equivalent irreducibles come out with equal matrices.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from math import isclose

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.solve.certify import Margins
from emlpc.solve.linalg import NEARLY, adjoint, generic, hermitian, pivot, squares, triangular


class Unsplit(Exception):
    """The splitting could not be certified. A solver that assumes less must decide."""


@dataclass(frozen=True, eq=False)
class Irrep:
    """`operators` is (count, d, d). `ends` is (1, 2 or 4, d, d): a basis of the commutant, from the identity.

    The commutant of a real irreducible is ℝ, ℂ or ℍ. Its elements are called self-maps below.
    """

    operators: Array
    ends: Array

    @property
    def size(self) -> int:
        return self.operators.shape[-1]

    @cached_property
    def _spectrum(self) -> Array:
        """The singular values of a generic word: they tell irreducibles apart in any bases."""
        weights = generic(2, 2, len(self.operators))
        weights = weights[0] + 1j * weights[1] if np.iscomplexobj(self.operators) else weights[0]
        a, b = np.eye(self.size) + np.tensordot(weights, self.operators, 1)
        return np.linalg.svd(a @ b + a, compute_uv=False)

    @cached_property
    def _length(self) -> float:
        """The operators' norm: another invariant, which is weaker but far cheaper."""
        return float(np.linalg.norm(self.operators))

    def matches(self, other: "Irrep", margins: Margins) -> bool:
        if self.size != other.size:
            return False
        apart = np.abs(self.operators - other.operators).max(initial=0.0)
        if apart <= margins.noise * max(1.0, np.abs(self.operators).max(initial=0.0)):
            return True
        if apart <= margins.floor:
            raise Unsplit
        alike = isclose(self._length, other._length, rel_tol=1e-4)
        if alike and np.allclose(self._spectrum, other._spectrum, rtol=1e-7, atol=0):
            raise Unsplit
        return False


def split(operators: Array, torus: Array, margins: Margins) -> list[tuple[Irrep, Array]]:
    """Each irreducible with its copies: (copies, d, n), together the rows of a unitary matrix."""
    found, size = [], operators.shape[-1]
    for maps in _components(operators, torus, margins):
        if 1 < maps.shape[1] < size:  # the seed's path depended on the other irreducibles: retrace it alone
            frame = next(_components(maps[0] @ operators @ adjoint(maps[0]), torus, margins))[0]
            if frame.shape[0] != frame.shape[1]:
                raise Unsplit
            maps = frame @ maps
        found.append(_copies(operators, maps))
    rows = np.concatenate([copies.reshape(-1, size) for _, copies in found])
    if len(rows) != size or np.abs(rows @ adjoint(rows) - np.eye(size)).max() > margins.noise:
        raise Unsplit
    bound = margins.noise * max(1.0, np.abs(operators).max(initial=0.0))
    for irrep, copies in found:
        for operator, small in zip(operators, irrep.operators, strict=True):
            moved = (copies.reshape(-1, size) @ operator).reshape(copies.shape)
            if np.abs(moved - small @ copies).max() > bound:
                raise Unsplit
    return found


def _copies(operators: Array, maps: Array) -> tuple[Irrep, Array]:
    """An irreducible and one map for each of its copies, from an orthogonal basis of the maps onto it."""
    count, size, _ = maps.shape
    ends = np.eye(size)[None]
    if count > 1 and not np.iscomplexobj(maps):
        overlaps = (maps[1:] @ maps[0].T).reshape(count - 1, -1) / np.sqrt(size)
        _, values, units = np.linalg.svd(overlaps, full_matrices=False)
        units = triangular(units[values > 0.5]).reshape(-1, size, size) * np.sqrt(size)
        ends = np.concatenate([ends, units])

    def orbit(row: Array) -> Array:
        return (ends @ row.reshape(size, -1)).reshape(len(ends), -1)

    copies = triangular(maps.reshape(count, -1) / np.sqrt(size), orbit) * np.sqrt(size)
    copies = copies.reshape(len(copies), size, -1)
    return Irrep(copies[0] @ operators @ adjoint(copies[0]), ends), copies


def _components(operators: Array, torus: Array, margins: Margins) -> Iterator[Array]:
    """For each irreducible in turn, an orthogonal basis of the maps onto it: (maps, d, n)."""
    vectors, starts = _weight_spaces(np.tensordot(torus, operators, 1))
    operators = adjoint(vectors) @ operators[operators.any(axis=(1, 2))] @ vectors
    spaces = [slice(start, end) for start, end in zip(starts, [*starts[1:], len(vectors)], strict=True)]
    # The projector, in each weight space, onto what no irreducible has taken yet.
    free = [np.eye(space.stop - space.start, dtype=operators.dtype) for space in spaces]
    for top in range(len(spaces)):
        while np.trace(free[top]).real > 0.5:
            values, seed = np.linalg.eigh(free[top])
            seed = seed[:, values > 0.5]
            while isinstance(spun := _spin(operators, spaces, free, top, seed, margins), np.ndarray):
                seed = seed @ spun
            frame, weight_of = spun
            # Each vector of the irreducible was reached once for each of its self-maps.
            ends = round(squares(adjoint(seed) @ frame[:, spaces[top]]).sum())
            for vector, weight in zip(frame, weight_of, strict=True):
                block = vector[spaces[weight]]
                free[weight] -= block @ adjoint(block) * (seed.shape[1] / ends)
            columns = frame.transpose(2, 0, 1).reshape(-1, len(vectors)) @ vectors.T
            yield columns.conj().reshape(seed.shape[1], len(frame), -1) * np.sqrt(seed.shape[1])


def _weight_spaces(element: Array) -> tuple[Array, Array]:
    """A Hermitian function of a normal matrix: its eigenvectors from the top, and where each value starts.

    Values that are close count as one. That is always safe, and keeps the spaces accurate.
    """
    skew = element - hermitian(element)
    turning = 1j * skew if np.iscomplexobj(element) else skew.T @ skew
    values, vectors = np.linalg.eigh(-hermitian(element) - np.sqrt(np.pi) * turning)
    steps = np.diff(values, prepend=-np.inf)
    return vectors, np.flatnonzero(steps > NEARLY / 100 * max(1.0, np.abs(values).max()) ** 0.5)


def _spin(
    operators: Array, spaces: list[slice], free: list[Array], top: int, seed: Array, margins: Margins
) -> Array | tuple[Array, list[int]]:
    """An orthonormal basis (d, n, m) of all words applied to the seed, and each one's weight space.

    Or, as soon as a word shows the seed to be too large, the part of the seed to keep: (m, fewer).
    """
    size, width = operators.shape[-1], seed.shape[1]
    starts = [space.start for space in spaces]
    frame = np.zeros((4, size, width), operators.dtype)
    pool = np.zeros((4, len(operators), size, width), operators.dtype)  # operators @ frame
    # The pool's squared lengths outside the frame, in each weight space.
    scores = np.zeros((4, len(operators), len(spaces)))
    weight_of: list[int] = []
    weight, vector, peak = top, seed, 0.0
    while True:
        space, count = spaces[weight], len(weight_of) + 1
        if count > len(frame):
            frame, pool, scores = (np.concatenate([a, np.zeros_like(a)]) for a in (frame, pool, scores))
        known = frame[:count, space].reshape(count, -1)
        vector = (free[weight] @ vector).ravel()
        for _ in range(2):  # the second pass removes what rounding left in the first
            vector -= (known @ vector.conj()).conj() @ known
        if (length := np.linalg.norm(vector)) <= margins.floor / 2:
            raise Unsplit
        vector /= length
        frame[count - 1, space] = block = vector.reshape(-1, width)
        if weight_of and weight == top and (part := _top_part(adjoint(seed) @ block)) is not None:
            return part
        weight_of.append(weight)

        known = frame[:count].reshape(count, size * width)
        waiting = pool[: count - 1, :, space].reshape((count - 1) * len(operators), len(vector))
        scores[: count - 1, :, weight] -= squares(waiting @ vector.conj()).reshape(count - 1, len(operators))
        pool[count - 1] = new = operators[:, :, space] @ block
        scores[count - 1] = np.add.reduceat(squares(new).sum(axis=-1), starts, axis=-1)
        peak = max(peak, scores[count - 1].max(initial=0.0))
        overlaps = known @ adjoint(new.reshape(len(operators), size * width))
        np.subtract.at(scores[count - 1].T, weight_of, squares(overlaps))

        best = scores[:count].max(axis=(0, 1), initial=0.0)
        if best.max() <= 1e-6 * peak:  # subtraction has left too few digits: measure again
            rest = pool[:count].reshape(count * len(operators), size * width)
            rest -= (rest @ adjoint(known)) @ known
            scores[:count] = np.add.reduceat(squares(pool[:count]).sum(axis=-1), starts, axis=-1)
            best = scores[:count].max(axis=(0, 1), initial=0.0)
            peak = best.max()
        if best.max() <= margins.floor**2:
            return frame[:count], weight_of
        weight = pivot(best)
        vector = pool[(*divmod(pivot(scores[:count, :, weight].ravel()), len(operators)), spaces[weight])]


def _top_part(word: Array) -> Array | None:
    """The top eigenvectors of a traceless word's Hermitian part, cut at a wide gap; None if that is nil."""
    for part in (hermitian(word), hermitian(1j * word)) if np.iscomplexobj(word) else (hermitian(word),):
        if np.linalg.norm(part) > NEARLY / 20:
            values, vectors = np.linalg.eigh(-part)
            return vectors[:, : pivot(np.diff(values)) + 1]
    return None
