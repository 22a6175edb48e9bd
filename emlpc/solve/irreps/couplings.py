"""The couplings of reducible fibres, in a basis that pairs one irreducible with another.

Under SU(3), a complex 3×3 matrix is two scalars and two adjoints. Its 48 products have 3,240 non-zero
coefficients on the matrices' own entries, where most repeat each other's work, and 548 on the irreducibles.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.summand import Summand
from emlpc.ir.bases import Irreducible
from emlpc.solve.equivariant import couplings
from emlpc.solve.irreps.maps import through_irreducibles
from emlpc.solve.linalg import cleaned, sparsest

FEWEST_NONZEROS = 1000  # a product with fewer is quick as it is
LEAST_GAIN = 2  # in multiplications, with the changes of basis counted


class Part(NamedTuple):
    """The couplings (paths, d″, d, d′) of two irreducibles to a third.

    `left` and `right` are the rows (copies, d, size) that read each copy of those two from its operand.
    `onto` takes the third to each of its copies in the result.
    """

    left: Array
    right: Array
    tensor: Array
    onto: Irreducible


def joined(parts: Sequence[Part]) -> Array:
    """The same basis on the fibres' own coordinates, in the order of: part, two copies, path, copy."""
    spec = "pcde,mda,neb,kco->mnpkoab"
    whole = (np.einsum(spec, p.tensor, p.left, p.right, p.onto.onto, optimize=True) for p in parts)
    return np.concatenate([tensor.reshape(-1, *tensor.shape[-3:]) for tensor in whole])


def split_couplings(tensor: Array, a: Summand, b: Summand, c: Summand) -> tuple[Part, ...]:
    """Another basis of `tensor`, which couples a and b to c. It is empty unless it takes far less work."""
    return _split(a, b, c) if np.count_nonzero(tensor) >= FEWEST_NONZEROS else ()


@memoised
def _split(a: Summand, b: Summand, c: Summand) -> tuple[Part, ...]:
    tensor, parts = couplings(a, b, c), []
    lefts, rights, results = map(_irreducibles, (a, b, c))
    work = sum(np.count_nonzero(into) for into, _ in lefts + rights + results)
    for into, onto in results:
        same = np.eye(onto.shape[1])[None]
        to_copies = Irreducible((), (), True, same, onto, same)
        for (left, first), (right, second) in product(lefts, rights):
            spanning = np.einsum("koab,co,da,eb->kcde", tensor, into[0], first[0], second[0], optimize=True)
            if len(paths := _basis(spanning)):
                parts.append(Part(left, right, paths * np.sqrt(c.size), to_copies))
                work += len(left) * len(right) * np.count_nonzero(paths)
    count = sum(len(p.left) * len(p.right) * len(p.tensor) * p.onto.dimension for p in parts)
    return tuple(parts) if count == len(tensor) and LEAST_GAIN * work <= np.count_nonzero(tensor) else ()


def _irreducibles(fibre: Summand) -> list[tuple[Array, Array]]:
    """For each irreducible, the rows (copies, d, size) that read its copies, and those that write them."""
    if not fibre.legs:
        return [(np.ones((1, 1, 1)),) * 2]
    found = through_irreducibles(fibre.legs[0].group, fibre.legs, fibre.legs)
    return [(into, onto) for into, onto, _ in found or ()]


def _basis(spanning: Array) -> Array:
    """A sparse basis of unit vectors for the span of some arrays, whose entries are about 1 or rounding."""
    _, lengths, rows = np.linalg.svd(spanning.reshape(len(spanning), -1), full_matrices=False)
    return cleaned(sparsest(rows[lengths > 1e-6], rows.shape[1])).reshape(-1, *spanning.shape[1:])
