"""A product of two sums, such as `Orbitals*Orbitals`, is one matrix, although it has many summands.

The matrix layers act on it as on a single summand, whose two legs are those sums.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from emlpc.algebra import real
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value, labels_of, sizes_of
from emlpc.expansion.matrices import scaled_fibre
from emlpc.expansion.ports import shape_of
from emlpc.ir.blocks import Labels, Shape
from emlpc.ir.typed import Node, Place
from emlpc.layers.op import LayerOp
from emlpc.layers.reference import Reference, Vector


def block_factors(rep: Rep) -> tuple[Rep, ...]:
    """A and B, if the rep was written as `A*B` or `real(A*B)` of two sums. Otherwise none."""
    factors = rep.layout.factors if rep.layout else ()
    are_sums = all(x.copies > 1 and any(not kind.is_scalar for kind in x.kinds) for x in factors)
    return factors if factors and are_sums and real(factors[0] * factors[1]) == rep else ()


def merged(place: Place, x: Node, *factors: Rep, copies: int = 1) -> Node:
    """Copies of the product of these factors, with each factor as one leg."""
    apart, together = _spellings(factors, copies)
    return Relayout(apart).node(place, [x], together)


def unmerged(place: Place, x: Node, *factors: Rep, copies: int = 1) -> Node:
    """The inverse of `merged`."""
    apart, together = _spellings(factors, copies)
    return Relayout(together).node(place, [x], apart)


def _spellings(factors: Sequence[Rep], copies: int) -> tuple[Rep, Rep]:
    apart = reduce(Rep.__mul__, factors)
    together = real(copies * reduce(Rep.__mul__, (Rep.leg(x.multiplied) for x in factors)))
    if copies * real(apart).size != together.size:
        message = f"`{real(apart)}` is no complex matrix: some of its blocks have no imaginary part"
        raise Fault(Code.COMPLEX_REP, message, "make each factor one leg, as in `rebase(A, eye(size(A)))`")
    return real(apart if copies == 1 else copies * apart), together


@dataclass(frozen=True, eq=False)
class Relayout(LayerOp):
    """The written coordinates that the input has as a `source`, under another type."""

    source: Rep

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        places = self.source.kind_positions()
        parts = (xs[0][kind] for kind in places)
        flat = b.join([b.couple([(x, labels_of(x.shape))], _flat(x.shape), {}) for x in parts])
        order = np.argsort(np.concatenate([positions.ravel() for positions in places.values()]))
        ratios = node.rep.to_balanced(self.source.to_written(np.ones(len(order))))
        result = {}
        for kind, positions in node.rep.kind_positions().items():
            shape = shape_of(len(positions), kind)
            y = b.couple(
                [(b.take(flat, order[positions.ravel()]), _flat(shape))], labels_of(shape), sizes_of(shape)
            )
            if not np.allclose(
                own := ratios[positions].reshape(shape.copies, -1, shape.fibre)[:, 0], 1, 1e-14, 0
            ):
                y = b.join([scaled_fibre(b, b.take(y, range(k, k + 1)), own[k]) for k in range(len(own))])
            result[kind] = y
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        x = ref.from_copies([copy for _, copy in ref.copies(xs[0], node.inputs[0].rep)], self.source)
        return node.rep.to_balanced(self.source.to_written(x))


def _flat(shape: Shape) -> Labels:
    labels = labels_of(shape)
    return Labels(labels.copies + labels.sites + labels.fibre)
