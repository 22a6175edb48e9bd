"""Monomials, each written as the sorted tuple of its variables: x₀x₂² is (0, 2, 2)."""

from itertools import combinations_with_replacement

import numpy as np

from emlpc.algebra.matrices import Array


def all_monomials(size: int, degree: int) -> Array:
    """(count, degree), in the order of `Sym`'s coordinates."""
    return np.array(list(combinations_with_replacement(range(size), degree)), np.intp)


def _exponents(monomials: Array) -> list[Array]:
    """For each variable that occurs, its exponent in each monomial."""
    return [np.count_nonzero(monomials == variable, axis=1) for variable in np.unique(monomials)]


def power_coordinates(monomials: Array) -> Array:
    """The factor on each monomial in `Sym`'s orthonormal coordinates of a power: x₀², √2·x₀x₁, x₁²."""
    factorials = np.cumprod([1.0, *range(1, monomials.shape[1] + 1)])
    orderings = np.full(len(monomials), factorials[-1])
    for exponents in _exponents(monomials):
        orderings /= factorials[exponents]
    return np.sqrt(orderings)


def normal_mean_squares(monomials: Array, coefficients: Array) -> Array:
    """E[p(x)²] for a standard normal x, for each polynomial p. `coefficients` is (..., monomials)."""
    moments = np.zeros(2 * monomials.shape[1] + 1)  # E[zᵏ] is 1, 0, 1, 0, 3, 0, 15, ...
    moments[::2] = np.cumprod([1.0, *range(1, len(moments) - 1, 2)])
    gram = np.ones((len(monomials), len(monomials)))
    for exponents in _exponents(monomials):
        gram *= moments[np.add.outer(exponents, exponents)]
    return np.sum((coefficients @ gram) * coefficients, axis=-1)
