"""`det` and `inv` of up to four rows, written out entry by entry, with no pivots.

Cofactors alone lose the square of the condition number where two singular values are small. So each row first
loses its projections on the earlier ones, by factors that count as constants. Whatever they are, that keeps
the determinant, whose derivatives are therefore exact at any rank.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, reduce
from operator import add

from emlpc.ir.build import Formula

MOST_ROWS = 4


@dataclass(frozen=True)
class Number:
    """One part if it is real, and else (re, im)."""

    parts: tuple[Formula, ...]

    def __add__(self, other: "Number") -> "Number":
        return Number(tuple(map(add, self.parts, other.parts)))

    def __neg__(self) -> "Number":
        return self.mapped(Formula.__neg__)

    def __mul__(self, other: "Number | Formula") -> "Number":
        if isinstance(other, Formula):
            return self.mapped(other.__mul__)
        if len(self.parts) == 1:
            return self * other.parts[0]
        (a, b), (c, d) = self.parts, other.parts
        return Number((a * c - b * d, a * d + b * c))

    def mapped(self, function: Callable[[Formula], Formula]) -> "Number":
        return Number(tuple(map(function, self.parts)))

    @property
    def conjugate(self) -> "Number":
        return Number((self.parts[0], *(-part for part in self.parts[1:])))

    @property
    def reciprocal(self) -> "Number":
        if len(self.parts) == 1:
            return Number((1 / self.parts[0],))
        scale = 1 / _size([self])  # so that no square overflows
        z = self * scale
        return z.conjugate * (scale / _real_dot([z], [z]))


Matrix = list[list[Number]]
_Step = tuple[int, int, Number]  # the first row gains the second, times that


def det(a: Matrix) -> Number:
    every = tuple(range(len(a)))
    return _minors(_separated(a)[0])(every, every)


def inverse(a: Matrix) -> Matrix:
    """The rows are scaled first, so that no minor overflows."""
    if len(a) == 1:
        return [[a[0][0].reciprocal]]
    every, scales = tuple(range(len(a))), [1 / _size(row) for row in a]
    a, steps = _separated([[x * scale for x in row] for row, scale in zip(a, scales, strict=True)])
    minor = _minors(a)
    columns = [[_signed(i + j, minor(_without(every, i), _without(every, j))) for j in every] for i in every]
    for i, k, factor in reversed(steps):
        columns[k] = _plus(columns[k], factor, columns[i])
    over = minor(every, every).reciprocal
    return [[column[j] * over * scale for column, scale in zip(columns, scales, strict=True)] for j in every]


def _separated(a: Matrix) -> tuple[Matrix, list[_Step]]:
    """Gram–Schmidt, but for its last step, which a minor of two rows does not need. A zero row is skipped."""
    a, steps = list(a), []
    for k in range(len(a) - 2):
        scale = _size(a[k]).apply("guarded_power", -1.0)
        direction = [x * scale for x in a[k]]
        over = -_real_dot(direction, a[k]).apply("guarded_power", -1.0)
        for i in range(k + 1, len(a)):
            factor = reduce(add, (u.conjugate * x for u, x in zip(direction, a[i], strict=True))) * over
            steps.append((i, k, factor.mapped(lambda x: x.apply("stop_gradient").stored())))
            a[i] = _plus(a[i], steps[-1][2], a[k])
    return a, steps


def _minors(a: Matrix) -> Callable[[tuple[int, ...], tuple[int, ...]], Number]:
    @cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Number:
        if len(rows) == 1:
            return a[rows[0]][columns[0]]
        terms = (a[rows[0]][j] * minor(rows[1:], _without(columns, j)) for j in columns)
        return reduce(add, (_signed(k, term) for k, term in enumerate(terms)))

    return minor


def _plus(u: list[Number], factor: Number, v: list[Number]) -> list[Number]:
    return [x + factor * y for x, y in zip(u, v, strict=True)]


def _signed(power: int, x: Number) -> Number:
    return -x if power % 2 else x


def _without(indices: tuple[int, ...], gone: int) -> tuple[int, ...]:
    return tuple(k for k in indices if k != gone)


def _size(xs: Iterable[Number]) -> Formula:
    """The sum of all the parts' magnitudes, with no derivative."""
    return reduce(add, (part.apply("abs") for x in xs for part in x.parts)).apply("stop_gradient")


def _real_dot(u: list[Number], v: list[Number]) -> Formula:
    return reduce(
        add, (p * q for x, y in zip(u, v, strict=True) for p, q in zip(x.parts, y.parts, strict=True))
    )
