"""`inv`, `det` and `expm` of a small matrix in each row, with no branch and no loop at run time.

Elimination pivots on the largest entry that is left, until `small_matrices.py` can take over. A one-hot
vector stands for its row and another for its column, and products with them, which are exact, move the pivot
to the corner. What cannot be computed is multiplied by 1/0, so that it is not finite.
"""

from collections.abc import Callable
from math import factorial

import numpy as np

from emlpc.expansion.matrices import TIMES
from emlpc.ir import blocks
from emlpc.ir.blocks import Block
from emlpc.ir.build import Formula
from emlpc.lower import named, small_matrices
from emlpc.lower.named import Axis, Named, add, multiply
from emlpc.lower.sets import Rows
from emlpc.lower.small_matrices import Matrix, Number

# A matrix is singular if so many roundings of each entry could change its determinant by all that it is.
_ROUNDINGS = 16
# exp(a) is a Taylor polynomial of degree 16 in b = a/2⁷, squared 7 times. With ‖b⁴‖ below ½, the remainder is
# less than float64's rounding. That holds if ‖a‖ is at most 100.
_SQUARINGS, _PLAIN_SQUARINGS, _FOURTH_POWER = 7, 2, 0.5


def lower_matrix_function(block: Block, x: Named, rows: Rows) -> Named:
    op = block.op
    assert isinstance(op, blocks.MatrixFunction)
    fibre = rows.layout.axes(block.inputs[0].shape).fibre
    algebra = _Algebra(fibre, op.rows)
    axes = [*algebra.axes(op.rows), algebra.part]
    a = x.having([fibre]).regrouped([fibre], axes)
    if rows.padded and a.batched:  # padding gets the identity, whose functions are finite
        is_padding = rows.masked(Named.of(0.0).having(axis for axis in a.axes if axis not in axes), 1.0)
        a = add([rows.masked(a), multiply(is_padding, algebra.eye(op.rows))])
    y = {"det": algebra.det, "inv": algebra.checked_inverse, "expm": algebra.expm}[op.function](a, op.rows)
    return y.regrouped(axes[2:] if op.function == "det" else axes, [rows.layout.axes(block.shape).fibre])


class _Algebra:
    """A matrix has the axes `row` and `column`. A complex entry is (re, im) along `part`."""

    def __init__(self, fibre: Axis, n: int) -> None:
        width = named.size_of([fibre]) // n**2
        self.row, self.inner, self.column, *self.parts = fibre.split(
            ("row", n), ("inner", n), ("column", n), ("part", width), ("left", width), ("right", width)
        )
        self.part = self.parts[0]
        self.one = Named.of(np.eye(width)[0], [self.part])

    def axes(self, n: int) -> tuple[Axis, Axis]:
        return self.row.resized(n), self.column.resized(n)

    def eye(self, n: int) -> Named:
        return Named.of(
            np.multiply.outer(np.eye(n), np.eye(named.size_of([self.part]))[0]), [*self.axes(n), self.part]
        )

    def times(self, a: Named, b: Named, *over: Axis) -> Named:
        """The product of entries, summed over some axes."""
        if self.part.size == 1:
            return named.contract(a, b, over) if over else multiply(a, b)
        a, b = (x.renamed([self.part], [own]) for x, own in zip((a, b), self.parts[1:], strict=True))
        return named.couple(TIMES, self.parts, a, b, over)

    def matmul(self, a: Named, b: Named) -> Named:
        return self.times(
            a.renamed([self.column], [self.inner]), b.renamed([self.row], [self.inner]), self.inner
        )

    def sizes(self, a: Named) -> Named:
        """|re| + |im| of each entry, with no derivative."""
        return add(_along(a.mapped("stop_gradient").mapped("abs"), self.part))

    def entrywise(self, function: Callable[[Matrix], Matrix], a: Named, n: int) -> Named:
        """A function of `small_matrices.py`. Its result may have fewer rows."""
        row, column = self.axes(n)
        others = tuple(axis for axis in a.axes if axis not in (row, column, self.part))

        def number(x: Named) -> Number:
            return Number(tuple(Formula(part.tensor) for part in _along(x, self.part)))

        def whole(z: Number) -> Named:
            return _stacked([Named(part.tensor, others) for part in z.parts], self.part)

        found = function([list(map(number, _along(x, column))) for x in _along(a, row)])
        return _stacked([_stacked(list(map(whole, entries)), column) for entries in found], row)

    def pivoted(self, a: Named, n: int) -> tuple[Named, Named, Named]:
        """The matrix with its largest entry last, and the one-hot row and column in which that stood."""
        row, column = self.axes(n)
        ranks = Named.of(1.0 + np.arange(n * n), [row, column])  # of several that tie, the last is taken
        chosen = _is_largest(multiply(_is_largest(self.sizes(a), row, column), ranks), row, column)
        in_row, in_column = chosen.reduced([column]), chosen.reduced([row])
        return _swapped(_swapped(a, in_row, row), in_column, column), in_row, in_column

    def split(self, a: Named, n: int) -> tuple[Named, Named, Named, Named]:
        """All but the last row and column, that column and that row without their corner, and the corner."""
        row, column = self.axes(n)
        (rest, right), (bottom, corner) = (_cut(part, column) for part in _cut(a, row))
        return rest, right, bottom, corner

    def det(self, a: Named, n: int) -> Named:
        """A pivot of 0 is not divided by. The result is then 0, and its first two derivatives are right."""
        if n <= small_matrices.MOST_ROWS:
            return self.entrywise(lambda entries: [[small_matrices.det(entries)]], a, n)
        a, *places = self.pivoted(a, n)
        rest, right, bottom, pivot = self.split(a, n)
        is_zero = add([Named.of(1.0), self.sizes(pivot).mapped("step").scaled(-1.0)])
        factors = self.times(right, self.inverse(add([pivot, multiply(is_zero, self.one)]), 1))
        for place, axis in zip(places, self.axes(n), strict=True):  # each swap changes the sign
            pivot = multiply(pivot, add([place.at(axis, n - 1).scaled(2.0), Named.of(-1.0)]))
        return self.times(pivot, self.det(add([rest, self.times(factors, bottom).scaled(-1.0)]), n - 1))

    def checked_inverse(self, a: Named, n: int) -> Named:
        """Σ |aᵢⱼ| |xⱼᵢ| is the determinant's condition, in any units. It is too large if adding 1 is lost."""
        x, (row, column) = self.inverse(a, n), self.axes(n)
        turned = self.sizes(x).renamed([row, column], [column, row])
        condition = named.contract(self.sizes(a), turned, [row, column]).scaled(_ROUNDINGS)
        k = Formula(condition.tensor).stored()
        return _unless(Named((k < (k + 1).stored()).where(1, 0).tensor, condition.axes), x)

    def inverse(self, a: Named, n: int) -> Named:
        """By the inverse s of the Schur complement: [[s, −s u], [−v s, 1/p + v s u]], with u and v over p."""
        row, column = self.axes(n)
        if n <= small_matrices.MOST_ROWS:
            return self.entrywise(small_matrices.inverse, a, n)
        a, in_row, in_column = self.pivoted(a, n)
        rest, right, bottom, pivot = self.split(a, n)
        over = self.inverse(pivot, 1)
        u, v, (i, j) = (
            self.times(right, over.scaled(-1.0)),
            self.times(bottom, over.scaled(-1.0)),
            self.axes(n - 1),
        )
        s = self.inverse(add([rest, self.times(u, bottom)]), n - 1)
        su, vs = self.times(s, u.renamed([i], [j]), j), self.times(v.renamed([j], [i]), s, i)
        corner = add([over, self.times(vs, u.renamed([i], [j]), j)])
        x = _joined(_joined(s, su, column), _joined(vs, corner, column), row)
        x = _swapped(x, in_column.renamed([column], [row]), row)
        return _swapped(x, in_row.renamed([row], [column]), column)

    def expm(self, a: Named, n: int) -> Named:
        """The mean of the diagonal is taken out first. Until the last squarings, e is exp(b) − 1."""
        (row, column), eye = self.axes(n), self.eye(n)
        diagonal = Named.of(np.eye(n), [row, column])
        mean = add(a.at(row, k).at(column, k) for k in range(n)).scaled(1 / n).mapped("stored")
        if n == 1:
            return self.exp(mean)
        powers = [add([a, multiply(mean, diagonal).scaled(-1.0)]).scaled(2.0**-_SQUARINGS)]
        for k in 0, 1, 2:
            powers.append(self.matmul(powers[0], powers[k]))
        e = add(x.scaled(1 / factorial(k)) for k, x in enumerate(powers, 13))
        for start in 9, 5, 1:  # Horner's rule in b⁴
            terms = (x.scaled(1 / factorial(k)) for k, x in enumerate(powers, start))
            e = add([*terms, self.matmul(powers[3], e)])
        for _ in range(_SQUARINGS - _PLAIN_SQUARINGS):
            e = add([e.scaled(2.0), self.matmul(e, e)])
        x = self.times(add([e, eye]), self.exp(mean.scaled(2.0**-_PLAIN_SQUARINGS)))
        for _ in range(_PLAIN_SQUARINGS):
            x = self.matmul(x, x)
        fourth = powers[3].mapped("stop_gradient")
        square = named.contract(fourth, fourth, [row, column, self.part])
        return _unless(Named((Formula(square.tensor) < _FOURTH_POWER**2).where(1, 0).tensor, square.axes), x)

    def exp(self, z: Named) -> Named:
        if self.part.size == 1:
            return z.mapped("exp")
        length, angle = z.at(self.part, 0).mapped("exp"), z.at(self.part, 1)
        return multiply(length, _joined(angle.mapped("cos"), angle.mapped("sin"), self.part))


def _unless(is_good: Named, x: Named) -> Named:
    """x where `is_good` is 1. Where it is 0, the result is not finite."""
    return multiply(x, is_good.mapped("power", -1.0))


def _is_largest(x: Named, *axes: Axis) -> Named:
    """1 for the entries that reach the maximum along these axes, and else 0."""
    x = x.having(axes).mapped("stored")
    largest = Formula(x.reduced(axes, "max").aligned(x.axes))
    return Named((Formula(x.tensor) < largest).where(0, 1).tensor, x.axes)


def _along(x: Named, axis: Axis) -> list[Named]:
    return [x.at(axis, k) for k in range(named.size_of([axis]))]


def _stacked(xs: list[Named], axis: Axis) -> Named:
    return named.concat([(x, axis.resized(1)) for x in xs], axis.resized(len(xs)))


def _cut(x: Named, axis: Axis) -> tuple[Named, Named]:
    """All but the last entry along an axis, and the last."""
    count = named.size_of([axis]) - 1
    return x.taken(axis, range(count), axis.resized(count)), x.at(axis, count)


def _joined(rest: Named, last: Named, axis: Axis) -> Named:
    """The inverse of `_cut`."""
    return named.concat([(rest, axis.resized(named.size_of([axis]) - 1)), (last, axis.resized(1))], axis)


def _swapped(x: Named, onehot: Named, axis: Axis) -> Named:
    """x, with the entry that `onehot` marks along an axis in place of the last, and that in its place."""
    (rest, last), (moves, _) = _cut(x, axis), _cut(onehot, axis)
    axes = named.stored(moves.axes + rest.axes + last.axes)
    mask, new, old = (Formula(part.aligned(axes)) for part in (moves, last, rest))
    kept = Named((mask > 0).where(new, old).tensor, tuple(axes))
    return _joined(kept, multiply(onehot, x).reduced([axis]), axis)
