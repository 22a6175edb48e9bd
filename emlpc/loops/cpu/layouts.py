"""Transposing a tile's buffer where a step's vectors run the other way from those that wrote it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.steps import Clear, EdgeWalk, Loop, Matmul, Relayout, Step, buffers_of, writes
from emlpc.loops.cpu.tiling import MOST_LANES, in_whole_vectors
from emlpc.loops.cpu.values import Load, Value


def with_relayouts(steps: Sequence[Step], rows: Symbol | None) -> list[Step]:
    _turn_scalar_buffers(steps)
    return _Relayouts(rows, None).through(steps)


def _turn_scalar_buffers(steps: Sequence[Step]) -> None:
    """A buffer that is written one number at a time can lie as its readers across the rows want it."""
    wanted: set[Buffer] = set()
    fixed: set[Buffer] = set()
    for step in steps:
        if isinstance(step, Loop):
            wanted.update(x.buffer for x in step.loads if step.lanes == "rows")
            targets = (store.target for store in step.stores if step.lanes != "none")
            fixed.update(x.buffer for x in targets if step.lanes == "rows" or x.strides[-1])
        elif not isinstance(step, Clear):
            fixed.update(buffers_of(step))
        if isinstance(step, EdgeWalk):
            _turn_scalar_buffers(step.steps)
    written = {
        x.target.buffer for step in steps if isinstance(step, Loop) for x in step.stores if not x.target.pick
    }
    for buffer in (wanted & written) - fixed:
        buffer.rows_inner |= buffer.scope == "tile" and buffer.size > 1


class _Relayouts:
    """The steps of one walk. `outer` is the walk over the targets, if this one is over their edges."""

    def __init__(self, rows: Symbol | None, outer: "_Relayouts | None") -> None:
        self.rows, self.outer = rows, outer
        self.steps: list[Step] = []
        self.copies: dict[Buffer, Buffer] = {}

    def through(self, steps: Sequence[Step]) -> list[Step]:
        for step in steps:
            if isinstance(step, EdgeWalk):
                step = EdgeWalk(step.rows, step.targets, _Relayouts(step.rows, self).through(step.steps))
            elif isinstance(step, Loop):
                step = replace(step, stores=tuple(step.with_loads(partial(self._load, step))))
            elif isinstance(step, Matmul):
                step = self._matmul(step)
            self.steps.append(step)
            for place, _ in writes(step):
                self.copies.pop(place.buffer, None)
        return self.steps

    def _load(self, loop: Loop, x: Access) -> Value:
        if loop.lanes == "rows" and (x.buffer.size != 1 or x.buffer.is_index):
            x = self._with_rows_inner(x)
        elif loop.lanes == "last" and x.strides[-1] != 0:
            x = self._with_rows_outer(x)
        return Value(Load(x))

    def _matmul(self, matmul: Matmul) -> Matmul:
        if matmul.form == "across rows":
            return replace(matmul, right=self._with_rows_inner(matmul.right))
        left = self._with_rows_outer(matmul.left) if matmul.form == "dots" else matmul.left
        return replace(matmul, left=left, right=self._with_rows_outer(matmul.right))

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
            is_padded = buffer.rows_inner and buffer.size > MOST_LANES  # so that each row is aligned
            size = in_whole_vectors(buffer.size) if is_padded else buffer.size
            self.copies[buffer] = Buffer(self.rows, size, "tile", rows_inner=not buffer.rows_inner)
            self.steps.append(Relayout(buffer, self.copies[buffer]))
        return self.copies[buffer]
