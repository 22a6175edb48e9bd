"""`x[i:j]` and `split`: some consecutive copies of a value."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.op import LayerOp, layer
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


@layer("split")
def split(place: Place, x: Node, *parts: Rep) -> list[Node]:
    """A list of x's consecutive parts, whose reps add up to x's."""
    if not parts:
        raise Fault(Code.ARGUMENTS, "`split` needs the rep of each part", "write `split(x, A, B)`")
    for part in parts:
        checks.require_target(part, x.rep)
    whole = Rep.sum(x.rep.group, parts)
    checks.require_equal(x.rep, whole, "the parts of this `split` add up to", _split_hint(x.rep, whole))
    values, start = [], 0
    for part in parts:
        stop = start + part.size
        values.append(Slice(_runs(x.rep, start, stop), start, stop).node(place, [x], part, point=x.point))
        start = stop
    return values


def _split_hint(found: Rep, whole: Rep) -> str:
    """A hint that names the rest of the value, if the parts are its beginning."""
    rest, start = [], 0
    for copies, summand in found.terms:
        used = min(max(whole.size - start, 0) // summand.size, copies)
        rest.append((copies - used, summand))
        start += copies * summand.size
    if whole + (missing := Rep.of(found.group, rest)) == found:
        return f"name the rest too, as a last part `{missing}`"
    return f"list the parts in the value's own order, or map it with `linear({whole})` first"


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
    """`runs` holds the copies that it takes from each term of its input.

    `start` and `stop` count coordinates copy after copy, which is the written order unless there is a layout.
    """

    runs: tuple[range, ...]
    start: int
    stop: int

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor = Cursor(b, xs[0])
        parts = []
        for run, (copies, summand) in zip(self.runs, node.inputs[0].rep.terms, strict=True):
            taken = cursor.indices(copies, summand)[run.start : run.stop]
            if taken:
                parts.append((summand, b.take(xs[0][summand.kind], taken)))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        taken = xs[0][node.inputs[0].rep.positions()[self.start : self.stop]]
        return taken[np.argsort(node.rep.positions())]
