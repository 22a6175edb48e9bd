"""Taking the work that all channels share out of a loop along the channels.

An edge's coupling is a matrix that depends only on its direction. So its entries are computed beforehand,
for a vector of rows at a time, and the loop then spends one multiply-add on each.
"""

from collections.abc import Iterator, Sequence

from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import Multiply
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.paths import in_parts
from emlpc.loops.cpu.steps import EdgeWalk, Loop, Step, Store
from emlpc.loops.cpu.tiling import MOST_LANES, Tiling
from emlpc.loops.cpu.values import Load, Number, Sum, Value, Values

_MANY_BUFFERS = 4  # plain loads from so many are worth a copy, which leaves the loop with one pointer


def hoisted(steps: Sequence[Step], rows: Symbol | None, tiling: Tiling) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, EdgeWalk):
            yield EdgeWalk(step.rows, step.targets, list(hoisted(step.steps, step.rows, tiling)))
        elif isinstance(step, Loop) and step.lanes == "last" and tiling.has_lanes_of(rows):
            yield from _Hoisting(rows).loops(step)
        else:
            yield step


class _Hoisting:
    """A value is `uniform` if it is the same throughout a row."""

    def __init__(self, rows: Symbol | None) -> None:
        self.rows, self.values = rows, Values()
        self.uniform: set[Value] = set()

    def loops(self, loop: Loop) -> list[Loop]:
        new: dict[Value, Value] = {}
        for old in loop.values:
            new[old] = self._rewritten(Value(old.op, tuple(new[x] for x in old.inputs)))
        loop = Loop(loop.sizes, loop.lanes, tuple(x._replace(value=new[x.value]) for x in loop.stores))
        return [one for part in in_parts(loop, self.uniform) for one in self._apart(part)]

    def _apart(self, loop: Loop) -> list[Loop]:
        read = [x for y in loop.values if y not in self.uniform for x in y.inputs if x in self.uniform]
        shared = [x for x in dict.fromkeys(read) if x.inputs or (isinstance(x.op, Load) and _is_near(x.op))]
        buffers = {x.op.access.buffer for x in shared if isinstance(x.op, Load)}
        if not any(x.inputs for x in shared) and len(buffers) < _MANY_BUFFERS:
            return [loop]

        buffer = Buffer(self.rows, len(shared), "tile", rows_inner=len(shared) > 1)
        first = Loop((), "rows", tuple(Store(Access(buffer, k, ()), x) for k, x in enumerate(shared)))
        stores = first.with_loads(lambda x: Value(Load(x._replace(strides=()))))
        new = {x: Value(Load(Access(buffer, k, (0,) * len(loop.sizes)))) for k, x in enumerate(shared)}
        for old in loop.values:
            new.setdefault(old, Value(old.op, tuple(new[x] for x in old.inputs)))
        rest = tuple(x._replace(value=new[x.value]) for x in loop.stores)
        return [Loop((), "rows", tuple(stores)), Loop(loop.sizes, loop.lanes, rest)]

    def _rewritten(self, y: Value) -> Value:
        """Move constants onto uniform factors: c·(u·x) and u·(c·x) become (c·u)·x."""
        if isinstance(y.op, Sum):
            signs, terms = zip(*map(self._term, y.op.coefficients, y.inputs), strict=True)
            y = terms[0] if signs == (1,) else Value(Sum(signs), terms)
        elif (factors := self._factors(y)) and isinstance((x := factors[1]).op, Sum) and len(x.inputs) == 1:
            product = self._one(Value(Multiply(), (factors[0], x.inputs[0])))
            sign, term = self._term(x.op.coefficients[0], product)
            y = y if abs(sign) != 1 else term if sign == 1 else Value(Sum((sign,)), (term,))
        return self._one(y)

    def _term(self, coefficient: float, x: Value) -> tuple[float, Value]:
        size, factors = abs(coefficient), self._factors(x)
        if size == 1 or not factors or not 1e-3 < size < 1e3:  # a larger change of scale could overflow
            return coefficient, x
        scaled = self._one(Value(Sum((size,)), factors[:1]))
        return coefficient / size, self._one(Value(Multiply(), (scaled, factors[1])))

    def _factors(self, x: Value) -> tuple[Value, ...]:
        """The factors of a product of which just one is uniform, with that one first."""
        if not isinstance(x.op, Multiply) or x in self.uniform or self.uniform.isdisjoint(x.inputs):
            return ()
        return x.inputs if x.inputs[0] in self.uniform else x.inputs[::-1]

    def _one(self, y: Value) -> Value:
        y = self.values.one(y)
        if isinstance(y.op, Load):
            x = y.op.access
            is_narrow = x.buffer.rows_inner or x.buffer.size <= MOST_LANES  # or else it is dear to transpose
            if not (x.pick or any(x.strides)) and (x.buffer.rows is None or is_narrow):
                self.uniform.add(y)
        elif isinstance(y.op, Number) or self.uniform.issuperset(y.inputs):
            self.uniform.add(y)
        return y


def _is_near(load: Load) -> bool:
    """Whether a vector of its rows lies together."""
    buffer = load.access.buffer
    return buffer.rows is not None and (buffer.rows_inner or buffer.size == 1)
