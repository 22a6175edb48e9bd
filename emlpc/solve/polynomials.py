"""All equivariant polynomials from a sum of summands to one summand, none of them twice.

Those of degree d are the linear maps from the d-th symmetric power of the sum. That power splits by how often
each summand occurs, Sym³(A + B) = Sym³A + Sym²A·B + A·Sym²B + Sym³B, and each part is solved alone.
"""

from collections import Counter
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate, combinations_with_replacement

import numpy as np

from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.monomials import all_monomials, normal_mean_squares, power_coordinates
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.powers import power_images
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.solve.equivariant import couplings
from emlpc.solve.linalg import cleaned


@dataclass(frozen=True, eq=False)
class Polynomials:
    """A basis of the polynomials that are of degree 1 in each of `factors`, which number the summands.

    The variables are the summands' balanced coordinates, one summand after another.
    Each polynomial has a mean square of 1 over its coordinates, for standard normal variables.

    monomials     (count, degree): those that occur, each as its sorted variables
    coefficients  (polynomials, target size, count)
    """

    factors: tuple[int, ...]
    monomials: Array
    coefficients: Array


@memoised
def polynomials(sources: tuple[Summand, ...], target: Summand, degree: int) -> list[Polynomials]:
    """The homogeneous ones of a degree, by their factors in lexicographic order."""
    starts = [0, *accumulate(source.size for source in sources)]
    found = []
    for factors in combinations_with_replacement(range(len(sources)), degree):
        counts = Counter(factors)
        powers = tuple(_power(sources[k], count) for k, count in counts.items() if sources[k].legs)
        maps = couplings(Summand.of(powers), SCALAR, target)[..., 0]
        if len(maps):
            parts = [starts[k] + all_monomials(sources[k].size, count) for k, count in counts.items()]
            found.append(_normalised(factors, reduce(_products, parts), maps))
    return found


def _power(summand: Summand, degree: int) -> Leg:
    """`Sym(degree, summand)` of the balanced coordinates."""
    leg = summand.multiplied.balanced
    if degree == 1:
        return leg
    images = power_images(leg, degree, False)
    size = len(all_monomials(leg.size, degree))
    return Leg.of(leg.group, f"Sym({degree}, {summand})", size, images, degree * leg.rank)


def _products(left: Array, right: Array) -> Array:
    """Each monomial of one list times each of the other, row-major."""
    return np.hstack([np.repeat(left, len(right), axis=0), np.tile(right, (len(left), 1))])


def _normalised(factors: tuple[int, ...], monomials: Array, maps: Array) -> Polynomials:
    """The same span, in a basis that is orthogonal as tensors, and does not depend on the solver's own."""
    used = maps.any(axis=(0, 1))
    monomials, maps = monomials[used], maps[..., used]
    rows, _ = echelon(maps.reshape(len(maps), -1), 0.0, rank=len(maps))
    columns, triangle = np.linalg.qr(rows.T)
    orthogonal = cleaned(columns * np.sign(np.diagonal(triangle))).T.reshape(maps.shape)
    coefficients = orthogonal * power_coordinates(monomials)
    mean_squares = normal_mean_squares(monomials, coefficients).mean(axis=1)
    return Polynomials(factors, monomials, coefficients / np.sqrt(mean_squares)[:, None, None])
