"""Functions of a distance, for message passing: `bessel` and `envelope`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb, factorial, inf, pi

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Value, labels_of
from emlpc.ir.blocks import Block, Shape, Term
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector

# Below this argument, sin(u)/u is its Taylor series in u², whose terms here reach float64's precision.
_SERIES_BELOW = 0.5
_SINC_SERIES = [(-1) ** j / factorial(2 * j + 1) for j in range(7)]
_MOST_ORDER = 64


def _require_distance(d: Node, cutoff: float, name: str) -> None:
    checks.require_scalar_fibres(d.rep, f"`{name}`", instead="take the length first, with `norm`")
    if not 0 < cutoff < inf:
        message = f"the cutoff of `{name}` must be positive and finite, not {cutoff}"
        raise Fault(Code.BAD_VALUE, message, "give it in the units of the distance, as in `cutoff=5.0`")


@layer("bessel")
def bessel(place: Place, d: Node, count: int, cutoff: float) -> Node:
    """A radial basis: √(2/cutoff) · sin(kπd/cutoff)/d, for k from 1 to `count`."""
    _require_distance(d, cutoff, "bessel")
    if count < 1:
        raise Fault(Code.BAD_VALUE, f"`bessel` needs at least 1 function, not {count}", "try `count=8`")
    Limit.DENSE_BYTES.check(8 * count, "the frequencies of `bessel`")
    rep = Rep.of(d.rep.group, ((copies * count, summand) for copies, summand in d.rep.terms))
    return Bessel(count, float(cutoff)).node(place, [d], rep)


@dataclass(frozen=True)
class Bessel(LayerOp):
    """Each copy of d gives `count` copies in a row."""

    count: int
    cutoff: float

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        frequencies = np.arange(1, self.count + 1) * pi / self.cutoff
        phase_factors = b.sum([(b.one, Term(frequencies.reshape(1, 1, -1)))], Shape(self.count))
        result = {}
        for kind, d in xs[0].items():
            own = labels_of(d.shape)
            each = replace(own, copies=("copy", "k"))
            waves = replace(own, copies=("k",), sites=())
            sincs = _sinc(b, b.couple([(d, own), (phase_factors, waves)], each, {}))
            sizes = {"copy": d.shape.copies}
            result[kind] = b.couple([(sincs, each), (phase_factors, waves)], each, sizes, self._amplitude)
            b.powers[result[kind]] = self._mean_square
        return result

    @property
    def _amplitude(self) -> float:
        return (2 / self.cutoff) ** 0.5

    @property
    def _mean_square(self) -> float:
        """The basis's mean square over neighbours that fill a ball evenly, with sin² at its mean of 1/2."""
        return 3 / self.cutoff**3

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        xp = ref.xp
        points, weights = np.polynomial.legendre.leggauss(12)
        copies = []
        for _, d in ref.copies(xs[0], node.inputs[0].rep):
            for k in range(1, self.count + 1):
                frequency = k * pi / self.cutoff
                near = xp.abs(frequency * d.real) < 1
                quotient = xp.sin(frequency * d) / xp.where(near, 1, d)
                # sin(ωd)/d is also half the integral of ω·cos(ωdt) from -1 to 1, which has no 0/0.
                integral = frequency * xp.cos(frequency * d[..., None] * points) @ weights / 2
                copies.append(self._amplitude * xp.where(near, integral, quotient))
        return ref.from_copies(copies, node.rep)


def _sinc(b: Builder, u: Block) -> Block:
    """sin(u)/u. Near 0 that quotient's derivatives lose their digits, so a series takes over.

    Each branch gets a harmless argument where the other one counts, so no derivative meets a 0/0.
    """
    near = b.pointwise(_affine(b, b.pointwise(u, "abs"), -1.0, _SERIES_BELOW), "step")
    small = b.times(u, near)
    series = b.times(_horner(b, b.times(small, small), _SINC_SERIES), near)
    large = b.combine((1.0, u), (-1.0, small))
    divisor = b.combine((1.0, large), (1.0, near))
    quotient = b.times(b.pointwise(large, "sin"), b.pointwise(divisor, "power", -1.0))
    return b.combine((1.0, series), (1.0, quotient))


@layer("envelope")
def envelope(place: Place, d: Node, cutoff: float, order: int = 5) -> Node:
    """A smooth cutoff: a polynomial in u = d/cutoff that leaves 1 as u**order does, and is 0 from u = 1."""
    _require_distance(d, cutoff, "envelope")
    if not 2 <= order <= _MOST_ORDER:
        message = f"the order of `envelope` must be from 2 to {_MOST_ORDER}, not {order}"
        raise Fault(Code.BAD_VALUE, message, "try `order=6`")
    return Envelope(float(cutoff), order).node(place, [d], d.rep)


@dataclass(frozen=True)
class Envelope(LayerOp):
    cutoff: float
    order: int

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """Expand it as (1 − u)³(1 + 3u + 6u² + 10u³ + ...), in which nothing cancels near the cutoff."""
        result, triangular = {}, [comb(k + 2, 2) for k in range(self.order)]
        for kind, d in xs[0].items():
            gap = b.pointwise(_affine(b, d, -1.0, self.cutoff), "relu")
            rest = b.combine((1 / self.cutoff, gap))  # 1 − u, and exactly 0 from the cutoff on
            u = _affine(b, rest, -1.0, 1.0)
            result[kind] = b.times(b.pointwise(rest, "power", 3.0), _horner(b, u, triangular))
            b.powers[result[kind]] = 1.0  # what it takes away is meant, so no later weight makes up for it
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        u, p = xs[0] / self.cutoff, self.order
        fall = u**p * (comb(p + 2, 2) - p * (p + 2) * u + comb(p + 1, 2) * u**2)
        return ref.xp.where(u.real < 1, 1 - fall, 0)


def _affine(b: Builder, x: Block, factor: float, shift: float) -> Block:
    return b.combine((factor, x), (1.0, b.constant(shift, x.shape)))


def _horner(b: Builder, x: Block, coefficients: Sequence[float]) -> Block:
    """The polynomial in x with these coefficients, the constant first."""
    *lower, second, highest = map(float, coefficients)
    y = _affine(b, x, highest, second)
    for coefficient in reversed(lower):
        y = _affine(b, b.times(y, x), 1.0, coefficient)
    return y
