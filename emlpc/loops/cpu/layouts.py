"""Flipping a tile's buffer where a step's vectors run the other way from those that wrote it."""

from collections.abc import Sequence
from dataclasses import replace

from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.steps import EdgeWalk, Loop, Matmul, Relayout, Step, Store, touched, writes
from emlpc.loops.cpu.values import Load, Value


def with_relayouts(steps: Sequence[Step], rows: Symbol | None) -> list[Step]:
    return _Walk(rows, None).through(steps)


class _Walk:
    """`outer` is the walk over the targets, if this one is over their edges."""

    def __init__(self, rows: Symbol | None, outer: "_Walk | None") -> None:
        self.rows, self.outer = rows, outer
        self.steps: list[Step] = []
        self.copies: dict[Buffer, Buffer] = {}

    def through(self, steps: Sequence[Step]) -> list[Step]:
        for step in steps:
            if isinstance(step, EdgeWalk):
                step = EdgeWalk(step.rows, step.targets, _Walk(step.rows, self).through(step.steps))
            elif isinstance(step, Loop):
                step = self._loop(step)
            elif isinstance(step, Matmul):
                step = self._product(step)
            self.steps.append(step)
            for write in writes(step):
                self.copies.pop(touched(*write)[0], None)
        return self.steps

    def _loop(self, loop: Loop) -> Loop:
        new: dict[Value, Value] = {}
        for old in loop.values:
            if isinstance(old.op, Load):
                new[old] = Value(Load(self._for_loop(old.op.access, loop)))
            else:
                new[old] = Value(old.op, tuple(new[x] for x in old.inputs))
        stores = (Store(target, new[value], pooling) for target, value, pooling in loop.stores)
        return Loop(loop.sizes, loop.lanes, tuple(stores))

    def _for_loop(self, x: Access, loop: Loop) -> Access:
        if loop.lanes == "rows":
            return x if x.buffer.size == 1 and not x.buffer.is_index else self._with_rows_inner(x)
        is_vector = loop.lanes == "last" and x.strides[-1] != 0
        return self._with_rows_outer(x) if is_vector else x

    def _product(self, product: Matmul) -> Matmul:
        if product.form == "across rows":
            return replace(product, right=self._with_rows_inner(product.right))
        left = self._with_rows_outer(product.left) if product.form == "dots" else product.left
        return replace(product, left=left, right=self._with_rows_outer(product.right))

    def _with_rows_inner(self, x: Access) -> Access:
        buffer = x.buffer
        is_so = buffer.rows is None or buffer.rows_inner or (buffer.scope == "tile" and buffer.size == 1)
        return x if is_so else x._replace(buffer=self._relayout(buffer))

    def _with_rows_outer(self, x: Access) -> Access:
        if not x.buffer.rows_inner:
            return x
        walk = self.outer if x.picks_row and self.outer else self
        return x._replace(buffer=walk._relayout(x.buffer))

    def _relayout(self, buffer: Buffer) -> Buffer:
        if buffer not in self.copies:
            self.copies[buffer] = Buffer(self.rows, buffer.size, "tile", rows_inner=not buffer.rows_inner)
            self.steps.append(Relayout(buffer, self.copies[buffer]))
        return self.copies[buffer]
