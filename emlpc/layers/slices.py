"""`x[i:j]`: some consecutive copies of a value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.ir.typed import Node, Place
from emlpc.layers.op import LayerOp
from emlpc.layers.reference import Reference, Vector


def slice_value(place: Place, x: Node, start: int, stop: int) -> Node:
    """Coordinates `start` to `stop`, where 0 <= start <= stop <= the size. A slice of a point is a point."""
    if start == stop:
        raise Fault(Code.BAD_VALUE, f"this slice is empty: `{x.rep}` has coordinates 0 to {x.rep.size - 1}")
    if stop - start == x.rep.size:
        return x
    if x.rep.layout and not np.array_equal(x.rep.positions()[start:stop], np.arange(start, stop)):
        message = f"coordinates {start} to {stop} of `{x.rep}` do not lie one copy after another"
        raise Fault(Code.COPIES, message, "write the copies first, as in `2*V`, or take a kind with `select`")
    runs = _runs(x.rep, start, stop)
    terms = [(len(run), term.summand) for run, term in zip(runs, x.rep.terms, strict=True)]
    return Slice(runs, start, stop).node(place, [x], Rep.of(x.rep.group, terms), point=x.point)


def _runs(rep: Rep, start: int, stop: int) -> tuple[range, ...]:
    """The copies of each term that the slice takes: range(1, 2) and range(1) for `2*V + 2*Scalar`, 3 to 7."""
    runs = []
    offset = 0
    for term in rep.terms:
        size = term.summand.size
        within = [min(max(bound - offset, 0), term.size) for bound in (start, stop)]
        for bound in within:
            if bound % size:
                below = offset + bound - bound % size
                message = f"a cut at {offset + bound} falls inside a copy of `{term.summand}`"
                hint = f"single coordinates are not equivariant: cut at {below} or {below + size}"
                raise Fault(Code.COPIES, message, hint)
        runs.append(range(within[0] // size, within[1] // size))
        offset += term.size
    return tuple(runs)


@dataclass(frozen=True)
class Slice(LayerOp):
    """`runs` holds the copies that it takes from each term of its input."""

    runs: tuple[range, ...]
    start: int
    stop: int

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor = Cursor(b, xs[0])
        parts = []
        for run, (copies, summand) in zip(self.runs, node.inputs[0].rep.terms, strict=True):
            taken = cursor.indices(copies, summand)[run.start : run.stop]
            if taken:
                parts.append((summand, b.take(xs[0][summand.kind], taken)))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        return xs[0][self.start : self.stop]
