"""The nonlinearities: functions of each coordinate, `clip`, `gate` and `dropout`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emlpc import algebra
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.ir import blocks
from emlpc.ir.blocks import Shape
from emlpc.ir.functions import FUNCTIONS, lookup
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


def _enter_function(name: str, odd: bool) -> None:
    @layer(name)
    def rule(place: Place, x: Node) -> Node:
        checks.require_scalar_fibres(x.rep, f"`{name}`", odd=odd)
        return Pointwise(name).node(place, [x], x.rep)

    others = " and signed permutations." if odd else ". Use `gate` on others."
    rule.__doc__ = f"Coordinate by coordinate, on `Scalar` fibres{others}"


for _name, _function in FUNCTIONS.items():
    if _function.public:
        _enter_function(_name, _function.odd)


@dataclass(frozen=True)
class Pointwise(LayerOp):
    """A function of `ir/functions.py`."""

    function: str
    exponent: float = 0.0

    @property
    def keeps_units(self) -> bool:
        return lookup(self.function, self.exponent).degree is not None

    @property
    def title(self) -> str:
        return self.function

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        return {kind: b.pointwise(x, self.function, self.exponent) for kind, x in xs[0].items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return ref.function(self.function, xs[0], self.exponent)


@layer("clip")
def clip(place: Place, x: Node, low: float, high: float) -> Node:
    """Each coordinate, held within two bounds. `clip(x, -c, c)` also takes signed permutations."""
    if not low <= high:
        message = f"the lower bound of `clip`, {low:g}, is above the upper one, {high:g}"
        raise Fault(Code.BAD_VALUE, message, f"write `clip(x, {high:g}, {low:g})`")
    checks.require_scalar_fibres(x.rep, "`clip`", odd=True)
    bound = max(abs(low), abs(high))
    hint = f"the group flips signs, so the bounds must be opposite, as in `clip(x, {-bound:g}, {bound:g})`"
    checks.require_scalar_fibres(x.rep, f"`clip` from {low:g} to {high:g}", odd=low == -high, instead=hint)
    return Clip(float(low), float(high)).node(place, [x], x.rep)


@dataclass(frozen=True)
class Clip(LayerOp):
    low: float
    high: float

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        raised = {kind: b.pointwise(x, "at_least", self.low) for kind, x in xs[0].items()}
        return {kind: b.pointwise(x, "at_most", self.high) for kind, x in raised.items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        [x] = xs
        return ref.xp.where(x.real < self.low, self.low, ref.xp.where(x.real > self.high, self.high, x))


@layer("gate")
def gate(place: Place, x: Node, R: Rep) -> Node:
    """From `gated(R)` to R: silu on scalars, and each other fibre times the sigmoid of its gate."""
    checks.require_target(R, x.rep)
    hint = f"write `linear(gated({R}))` before it"
    checks.require_equal(x.rep, algebra.gated(R), f"`gate({R})` takes", hint)
    return Gate().node(place, [x], R)


@dataclass(frozen=True)
class Gate(LayerOp):
    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        """A kind's copies are gated at once, even if they alternate with others, as in `32*(V + W)`."""
        cursor, places = Cursor(b, xs[0]), defaultdict[Summand, list[int]](list)
        ends = {summand.kind: cursor.indices(copies, summand).stop for copies, summand in node.rep.terms}
        for copies, summand in node.rep.terms:
            if not summand.fibre.is_scalar:
                places[summand.kind] += cursor.indices(copies, Summand(summand.sites))
        result = {kind: b.take(xs[0][kind], range(end)) for kind, end in ends.items()}
        for kind, value in result.items():
            if kind in places:
                gates = b.take(xs[0][Summand(kind.sites).kind], np.array(places[kind]))
                result[kind] = b.times(value, b.pointwise(gates, "sigmoid"))
            else:
                result[kind] = b.pointwise(value, "silu")
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        copies = ref.copies(xs[0], node.inputs[0].rep)
        values, count = [], node.rep.copies
        gates = (ref.function("sigmoid", gate) for _, gate in copies[count:])
        for kind, x in copies[:count]:
            values.append(ref.function("silu", x) if kind.fibre.is_scalar else x * next(gates))
        return ref.from_copies(values, node.rep)


@layer("dropout")
def dropout(place: Place, x: Node, p: float) -> Node:
    """Drops whole copies with probability p, if `apply` is given a key."""
    if not 0 <= p < 1:
        message = f"a dropout rate is at least 0 and below 1, not {p}"
        raise Fault(Code.BAD_VALUE, message, "try `dropout(0.1)`")
    return Dropout(float(p)).node(place, [x], x.rep)


@dataclass(frozen=True)
class Dropout(LayerOp):
    rate: float

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        result = {}
        for kind, x in xs[0].items():
            noise = blocks.Noise(self.rate, len(b.powers), b.per)  # the count of blocks so far is a stream
            result[kind] = b.times(x, b.block(noise, [], Shape(x.shape.copies)))
        return result

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return xs[0]  # as without a key
