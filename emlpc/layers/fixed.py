"""`fixed` and `constant`: a matrix or a vector from the program, which is checked to be equivariant."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import isfinite

import numpy as np

from emlpc.algebra import matrices
from emlpc.algebra.echelon import echelon
from emlpc.algebra.matrices import Array, Matrix
from emlpc.algebra.reps.intertwiners import equivariant_map
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import SCALAR
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, all_axes
from emlpc.expansion.ports import shape_of
from emlpc.ir.bases import Dense
from emlpc.ir.blocks import Term
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector

ALIKE = 1e3  # entries within this ratio may be combined, since that loses few digits of the smaller


@layer("fixed")
def fixed(place: Place, x: Node, M: Matrix, R: Rep) -> Node:
    """Applies the constant matrix M, which must be an equivariant map to R."""
    checks.require_target(R, x.rep)
    if M.shape != (R.size, x.rep.size):
        found = "×".join(map(str, M.shape))
        message = f"a map from `{x.rep}` to `{R}` is a {R.size}×{x.rep.size} matrix, but this is {found}"
        raise Fault(Code.BAD_VALUE, message, "give a row for each coordinate of the result")
    matrix = matrices.tidy(M)
    if np.iscomplexobj(matrix) or not isfinite(matrices.largest(matrix)):
        raise Fault(Code.BAD_VALUE, "the matrix of `fixed` must be real and finite")
    return Fixed(equivariant_map(matrix, x.rep, R)).node(place, [x], R)


@dataclass(frozen=True, eq=False)
class Fixed(LayerOp):
    """`matrix` is between balanced coordinates."""

    matrix: Matrix = field(repr=False)

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return mapped(b, self.matrix, xs[0], node.inputs[0].rep, node.rep)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return matrices.to_dense(self.matrix) @ xs[0]


@layer("constant")
def constant(place: Place, R: Rep, values: float | Sequence[float]) -> Node:
    """A fixed vector of R, which must be invariant. One number stands for every coordinate."""
    checks.require_real(R)
    if isinstance(values, Sequence) and len(values) != R.size:
        message = f"`{R}` has {R.size} coordinates, but there are {len(values)} values"
        raise Fault(Code.BAD_VALUE, message, "give a value for each coordinate, or one number for all")
    hint = f"to give the model a direction, make it data with a default: `input axis: {R} = [...]`"
    return Constant(invariant_column(R, values, "this constant", hint)).node(place, [], R)


def invariant_column(rep: Rep, values: float | Sequence[float], what: str, hint: str) -> Matrix:
    """Written coordinates as a map from `Scalar`, in balanced coordinates. The group must not move them."""
    Limit.TUPLES.check(rep.size, f"a constant of `{rep}`")
    column = np.broadcast_to(np.asarray(values, float), rep.size).reshape(-1, 1)
    if not np.isfinite(column).all():
        raise Fault(Code.BAD_VALUE, f"{what} must be finite")
    try:
        return equivariant_map(column, Rep.scalar(rep.group), rep)
    except Fault as fault:
        if fault.diagnostics[0].code != Code.NOT_EQUIVARIANT:
            raise
        message = f"{what} is not an invariant vector of `{rep}`"
        raise Fault(Code.NOT_EQUIVARIANT, message, hint, f"{rep.group} moves it") from None


@dataclass(frozen=True, eq=False)
class Constant(LayerOp):
    column: Matrix = field(repr=False)

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return mapped(b, self.column, {SCALAR: b.one}, Rep.scalar(node.rep.group), node.rep)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return ref.xp.asarray(matrices.to_dense(self.column)[:, 0])


def mapped(b: Builder, matrix: Matrix, x: Value, x_rep: Rep, result_rep: Rep) -> Value:
    """Apply a constant matrix.

    Between two kinds, it is a few maps of one copy, and constants that mix the copies.
    """
    result = {}
    columns = x_rep.kind_positions()
    for target, rows in result_rep.kind_positions().items():
        shape = shape_of(len(rows), target)
        terms = []
        for source, block in x.items():
            part = matrices.to_dense(matrix[rows.ravel()][:, columns[source].ravel()])
            part = part.reshape(shape.copies, target.size, block.shape.copies, source.size)
            maps = part.transpose(2, 0, 1, 3).reshape(-1, target.size * source.size)  # of pairs of copies
            if maps.any():
                mixing, elements = _factored(maps)
                mixing = mixing.reshape(block.shape.copies, shape.copies, -1).swapaxes(1, 2)
                elements = elements.reshape(-1, target.size, source.size)
                terms.append((block, Term(mixing, (Dense(*all_axes(block.shape, shape), elements),))))
        result[target] = b.sum(terms, shape)
    return result


def _factored(maps: Array) -> tuple[Array, Array]:
    """`mixing` and a few `elements` whose product is `maps`, to the last digits of its smallest entry."""
    sizes = np.abs(maps[maps != 0])
    used = np.flatnonzero(maps.any(axis=1))
    if sizes.max() <= ALIKE * sizes.min():
        elements, pivots = echelon(maps, matrices.ROUNDING)
        return maps[:, pivots], elements
    # Only maps that are multiples of each other share an element.
    factors = maps[used, np.abs(maps[used]).argmax(axis=1)]
    elements, members = _distinct(maps[used] / factors[:, None])
    mixing = np.zeros((len(maps), len(elements)))
    mixing[used, members] = factors
    return mixing, elements


def _distinct(rows: Array) -> tuple[Array, Array]:
    """The rows that differ by more than rounding in some entry, and which of them each row is."""
    mantissas, exponents = np.frexp(rows)
    rounded = np.ldexp(np.round(mantissas * 2.0**46), exponents)
    _, firsts, members = np.unique(rounded, axis=0, return_index=True, return_inverse=True)
    return rows[firsts], members.ravel()
