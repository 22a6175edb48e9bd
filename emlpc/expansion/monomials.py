"""Evaluating fixed polynomials of a block's fibre, with a few sparse couplings.

The variables are x and a constant 1, which pads every monomial to the highest degree. A monomial is then
its first variable times a shorter monomial, its *tail*, and only the tails that occur are ever made.
For example, with x₀ = 1, the polynomial 2·x₁x₂x₃ + x₂x₃ + x₁x₂² has the tails x₂x₃ and x₂², and is
x₁·(2·x₂x₃ + x₂²) + x₀·(x₂x₃). No block holds the monomials of the highest degree.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder
from emlpc.expansion.fibres import coupled_fibres, stacked_fibres
from emlpc.ir.blocks import Block
from emlpc.solve.polynomials import Polynomials


def evaluate(b: Builder, variables: Sequence[Block], results: Sequence[Sequence[Polynomials]]) -> list[Block]:
    """For each list of bases with one target, a block whose copies are (polynomial, copy).

    `variables` has a block for each summand. They have equal copies and sites.
    """
    bases = [basis for result in results for basis in result]
    degree = max(len(basis.factors) for basis in bases)
    used = {k for basis in bases for k in basis.factors}
    one = b.constant(1.0, replace(variables[0].shape, fibre=1))
    x = stacked_fibres(b, [one, *(block for k, block in enumerate(variables) if k in used)])
    places = np.cumsum([k in used for k, block in enumerate(variables) for _ in range(block.shape.fibre)])

    def padded(basis: Polynomials) -> Array:
        """The basis's monomials, as places in x."""
        return np.pad(places[basis.monomials], [(0, 0), (degree - len(basis.factors), 0)])

    tails, numbers = _monomials(b, x, one, np.concatenate([padded(basis)[:, 1:] for basis in bases]))
    blocks = []
    for result in results:
        count = sum(len(basis.coefficients) for basis in result)
        tensor = _zeros(count, result[0].coefficients.shape[1], tails.shape.fibre, x.shape.fibre)
        start = 0
        for basis in result:
            own, numbers = np.split(numbers, [len(basis.monomials)])
            stop = start + len(basis.coefficients)
            tensor[start:stop, :, own, padded(basis)[:, 0]] = basis.coefficients
            start = stop
        blocks.append(coupled_fibres(b, tails, x, tensor))
    return blocks


def _monomials(b: Builder, x: Block, one: Block, wanted: Array) -> tuple[Block, Array]:
    """A block that holds these monomials of x, (count, degree), and the place of each in its fibre."""
    if wanted.shape[1] == 0:
        return one, np.zeros(len(wanted), np.intp)
    if wanted.shape[1] == 1:
        return x, wanted[:, 0]
    distinct, places = np.unique(wanted, axis=0, return_inverse=True)
    tails, numbers = _monomials(b, x, one, distinct[:, 1:])
    tensor = _zeros(1, len(distinct), tails.shape.fibre, x.shape.fibre)
    tensor[0, np.arange(len(distinct)), numbers, distinct[:, 0]] = 1.0
    return coupled_fibres(b, tails, x, tensor), places.ravel()


def _zeros(paths: int, out: int, left: int, right: int) -> Array:
    Limit.DENSE_BYTES.check(8 * paths * out * left * right, "the table of these polynomials' coefficients")
    return np.zeros((paths, out, left, right))
