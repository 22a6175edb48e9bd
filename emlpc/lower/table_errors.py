"""The certificate of a table: whether it is accurate at every point of its range, and hides no feature.

Each value on the way from x to the table has a *variation* at each knot: the square of its change over one
step, summed over the paths from x, so that none cancels another. Forward mode finds it. Then

- no function's argument may move far in one step, beside the distance over which that function bends. So
  no narrow feature can lie between two knots, and the knots' sixth difference measures the table's error;
- that error must be small beside the entry's own value and variation, at each knot and in each column.

Each test gives a ratio that is at most 1 if it passes, and that falls as the sixth power of the step.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce
from math import comb
from operator import add

from emlpc.ir import build, functions
from emlpc.ir import tensors as t
from emlpc.ir.build import Formula
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.tensors import DType, Tensor

POINTS = 6  # of the polynomial through which an edge interpolates

# With Δ⁶ the sixth difference, the interpolant between the middle two of its knots is off by Δ⁶/205, and its
# derivative by Δ⁶/60 for each step. Between the first or last two, each is about five times as far off.
_VALUE_ERROR, _DERIVATIVE_ERROR, _AT_THE_ENDS = 1 / 205, 1 / 60, 5
_VALUE_TOLERANCE, _DERIVATIVE_TOLERANCE, _TRAINING_TOLERANCE = 3e-6, 5e-6, 1e-3
_ROUNDING = 2**-21  # a value or a derivative may also be off by what this relative change of x would do to it
_TINY = 1e-36  # so that a column of zeros passes

_MOST_DEGREE = 128  # a product of more factors could be a narrow peak, though each of them is smooth
_SATURATING = "silu", "gelu", "tanh", "sigmoid", "softplus", "erf", "erfc", "asinh", "exp"
_SINGULAR = {"sqrt": 0, "log": 0, "log1p": -1, "power": 0, "guarded_power": 0}  # where each one is
_PIECEWISE = "relu", "elu", "abs", "sign", "step", "at_least", "at_most"


class Unbounded(Exception):
    """The smoothness of a part of the model cannot be bounded, so it gets no table."""


def rows_at(table: Tensor, rows: Formula) -> Formula:
    index = Tensor(t.Map("floor"), (rows.tensor,), rows.tensor.shape, DType.INDEX)
    return Formula(build.gather(table, 0, index))


def as_column(x: Formula, like: Tensor) -> Formula:
    return Formula(build.reshape(x.tensor, [like.shape[0], *[1] * (len(like.shape) - 1)]))


def largest(x: Formula) -> Formula:
    """Take the maximum, over the rows first, which vectors do for all the columns at once."""
    by_column = build.reduce(x.tensor, [0], "max")
    return Formula(build.reduce(by_column, range(len(by_column.shape)), "max"))


def clipped(x: Formula, high: Formula) -> Formula:
    return (x < 0).where(0, (x > high).where(high, x))


class Certificate:
    """The tests of tables over the knots `x`, which each have a `step`.

    Within its piece, which begins at the row `start`, each knot has one of the `numbers` 0 to `last`.
    """

    def __init__(
        self, x: Formula, step: Formula, numbers: Formula, last: Formula, start: Formula | float
    ) -> None:
        self._x, self._step = x, step
        self._first = clipped(numbers - POINTS // 2, last - POINTS) + start  # of the seven knots around each
        self._is_end = (numbers * (last - numbers)).equals(0)

    def excess(
        self, table: Tensor, derivatives: Tensor | None, differentiated: bool, seams: Collection[Tensor]
    ) -> Formula:
        """The largest ratio. `differentiated` says that the derivative of the interpolant is used.

        `seams` are steps between two formulas for one smooth function, which may lie anywhere.
        """
        variation, ratios = self._variation(table, seams)
        ends = self._first, self._first + POINTS
        change = (0.5 * reduce(add, [rows_at(variation, k) for k in ends])).apply("sqrt")
        steps = self._x.apply("abs") / self._step  # from 0 to each knot
        sixth = self._sixth_difference(table)
        if differentiated and not derivatives:  # this bounds the values' error too
            ratios.append(_ratio(_DERIVATIVE_ERROR * sixth, _TRAINING_TOLERANCE * change))
        else:
            size = 0.5 * reduce(add, [rows_at(table, k).apply("abs") for k in ends])
            allowed = _VALUE_TOLERANCE * size + as_column(_ROUNDING * steps, table) * change
            ratios.append(_ratio(_VALUE_ERROR * sixth, allowed))
        if derivatives:
            error = self._sixth_difference(derivatives) * as_column(_VALUE_ERROR * self._step, table)
            # Near a cutoff, where a derivative vanishes, rounding x changes it by more than the tolerance.
            bend = (rows_at(derivatives, ends[1]) - rows_at(derivatives, ends[0])).apply("abs") / POINTS
            rounding = as_column(_ROUNDING * self._x.apply("abs"), table) * bend
            ratios.append(_ratio(error, _DERIVATIVE_TOLERANCE * change + rounding))
        ratios.append(largest((steps * (1 / POINTS)) ** -POINTS))  # or an edge near 0 would lose its digits
        return largest(Formula(build.concat([build.reshape(x.tensor, [1]) for x in ratios], 0)))

    def _sixth_difference(self, table: Tensor) -> Formula:
        terms = [(-1) ** k * comb(POINTS, k) * rows_at(table, self._first + k) for k in range(POINTS + 1)]
        return reduce(add, terms).apply("abs") * as_column(self._is_end.where(_AT_THE_ENDS, 1), table)

    def _variation(self, table: Tensor, seams: Collection[Tensor]) -> tuple[Tensor, list[Formula]]:
        """The table's variation, and the ratio of each function on the way."""
        x, tensors = self._x.tensor, in_order([table])
        learned = downstream(tensors, lambda y: isinstance(y.op, t.Parameter))
        variations = {x: (self._step**2).tensor}
        degrees, ratios = {x: 1.0}, []
        for y in tensors:
            own = [degrees[source] for source in y.inputs if source in degrees]
            if not own or y in seams:
                continue
            degrees[y] = sum(own) if y.op.is_product else max(own)
            if isinstance(y.op, t.Map):
                degrees[y] *= max(abs(y.op.exponent), 1) if y.op.function.endswith("power") else 1
                ratios += self._bends(y.op, y.inputs[0], Formula(variations[y.inputs[0]]), y in learned)
            variations[y] = _propagated(y, [variations.get(source) for source in y.inputs])
        if degrees.get(table, _MOST_DEGREE) >= _MOST_DEGREE:
            raise Unbounded
        return variations[table], ratios

    def _bends(self, op: t.Map, argument: Tensor, variation: Formula, is_learned: bool) -> list[Formula]:
        """The ratio for one function, whose argument may move half of the way to its nearest bend."""
        u, name = Formula(argument), op.function
        if name == "stored" or (name == "power" and op.exponent >= 0 and op.exponent % 1 == 0):
            return []
        if name in _PIECEWISE and not is_learned:  # a learned kink is nearly always in range
            # More knots cannot help. A kink may only lie at an end of the range, as a cutoff's does.
            clearance = as_column(self._is_end.where(float("inf"), 0), argument) + (u - op.exponent) ** 2
            return [largest((variation <= 1.02 * clearance).where(0, float("inf")))]
        if name in _SINGULAR:
            variation = variation * (u - _SINGULAR[name]) ** -2
        elif name in _SATURATING:
            variation = variation / (1 + u * u)
        elif name not in ("sin", "cos"):
            raise Unbounded
        return [(4 * largest(variation)) ** (POINTS // 2)]


def _propagated(y: Tensor, variations: Sequence[Tensor | None]) -> Tensor:
    """The variation of y from its inputs', which are None for those that do not depend on x."""
    op, given = y.op, [x or build.filled(0.0, old.shape) for x, old in zip(variations, y.inputs, strict=True)]
    if isinstance(op, t.Map):
        rule = functions.lookup(op.function, op.exponent).derivative
        derivative = rule(Formula(y.inputs[0]), Formula(y)) if rule else 0.0
        return (Formula(given[0]) * (derivative * derivative)).tensor
    if isinstance(op, t.Scale):
        return build.scale(given[0], op.factor * op.factor)
    if isinstance(op, t.Add):
        return build.broadcast(reduce(build.add, filter(None, variations)), y.shape)
    if isinstance(op, t.Concat):
        return replace(y, inputs=tuple(given))
    if op.is_linear:
        return replace(y, inputs=(given[0], *y.inputs[1:]))
    if not op.is_product:
        raise Unbounded
    if isinstance(op, t.Coupling):
        op = replace(op, coefficients=t.Data(op.coefficients.array**2))
    a, b = (build.multiply(x, x) for x in y.inputs)
    pairs = zip(variations, [(given[0], b), (a, given[1])], strict=True)
    return reduce(build.add, [replace(y, op=op, inputs=inputs) for varies, inputs in pairs if varies])


def _ratio(error: Formula, allowed: Formula) -> Formula:
    return largest(error / (allowed + _TINY) + 0 * allowed)  # NaN, if what is allowed has overflowed
