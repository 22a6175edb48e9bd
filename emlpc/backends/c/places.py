"""Where a walk finds each buffer: among the call's arrays, or in the workspace."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from emlpc.backends.c.addresses import pointer_type, steps_of, summed
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Access, Buffer
from emlpc.loops.cpu.memory import Memory
from emlpc.loops.cpu.steps import Schedule


@dataclass
class Places:
    """C expressions for one walk, and the local variables that they need.

    `needs` names the program's `struct needs`. `arrays` and `sets` number a call's arrays and sizes.
    While a buffer is among the `pools`, each thread but the first finds a copy of its own.
    """

    schedule: Schedule
    memory: Memory
    needs: str
    arrays: Mapping[Buffer, int]
    sets: Mapping[Symbol | None, int]
    pools: set[Buffer] = field(default_factory=set)
    declarations: dict[str, str] = field(default_factory=dict)

    def rows(self, rows: Symbol | None) -> str:
        return f"call->sizes[{self.sets[rows]}]"

    def count(self, buffer: Buffer) -> str:
        """The count of a buffer's numbers, for all rows."""
        return summed([(self.rows(buffer.rows), buffer.size)])

    def base(self, buffer: Buffer) -> str:
        """The address of its first row, or of the tile's."""
        if buffer.scope == "given":
            kind = pointer_type(buffer, buffer in self.schedule.results.values())
            number = self.arrays[buffer]
            return self._local(f"{kind}const", f"array{number}", f"({kind})call->arrays[{number}]")
        offset = self.memory.offsets[buffer]
        if buffer.scope == "tile":
            tile = self._in_workspace("tile", "tile_start", "thread, call->threads")
            return summed([(tile, 1), ("", offset)])
        shared = self._in_arena(buffer.rows, "shared", "0", offset)
        if buffer not in self.pools:
            return shared
        offset = self.memory.copy_offsets[buffer]
        copy = self._in_arena(buffer.rows, "copies", "thread", offset)
        name = f"pool{self.sets[buffer.rows]}_{offset}"
        return self._local("real *const", name, f"thread ? {copy} : {shared}")

    def at_tile(self, buffer: Buffer, first: str) -> str:
        """The address of the tile's first row, whose number is `first`."""
        is_for_all_rows = buffer.rows is not None and buffer.scope != "tile"
        return summed([(self.base(buffer), 1), (first, buffer.size if is_for_all_rows else 0)])

    def start(self, x: Access, first: str) -> str:
        _, step = steps_of(x.buffer, self.schedule.tiles)
        return summed([(self.at_tile(x.buffer, first), 1), ("", x.offset * step)])

    def _in_arena(self, rows: Symbol | None, kind: str, thread: str, offset: int) -> str:
        """An address in a set's part of the workspace. `offset` counts numbers for each row."""
        number = self.sets[rows]
        arena = self._in_workspace(f"{kind}{number}", "arena_start", f"{number}, {thread}")
        if rows is None or not offset:
            return summed([(arena, 1), ("", offset)])
        padded = self._local("const ptrdiff_t", f"rows{number}", f"padded_rows(call->sizes, {number})")
        return summed([(arena, 1), (padded, offset)])

    def _in_workspace(self, name: str, function: str, arguments: str) -> str:
        start = f"{function}(&{self.needs}, call->sizes, {arguments})"
        return self._local("real *const", name, f"call->workspace + {start}")

    def _local(self, kind: str, name: str, value: str) -> str:
        self.declarations.setdefault(name, f"{kind} {name} = {value};")
        return name
