"""Where each buffer lies in the workspace. Two buffers share a place if they are never needed together.

    workspace   the shared buffers, set by set | for each thread: its tile, and its copies of the pools

Shared buffers are placed by their numbers for one row, so the places hold for any count of rows.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Buffer
from emlpc.loops.cpu.steps import EdgeWalk, Schedule, Step, Strips, buffers_of
from emlpc.loops.cpu.tiling import MOST_LANES, in_whole_vectors

Rows = Symbol | None


@dataclass
class Memory:
    """The workspace's layout. It counts numbers for each row, or in all for the tile and for no rows."""

    offsets: dict[Buffer, int] = field(default_factory=dict)
    copy_offsets: dict[Buffer, int] = field(default_factory=dict)
    shared: dict[Rows, int] = field(default_factory=dict)
    copies: dict[Rows, int] = field(default_factory=dict)
    tile: int = 0


def planned_memory(schedule: Schedule) -> Memory:
    memory = Memory()
    moments: list[list[Buffer]] = []  # the buffers that are in use at each moment, in order
    for region in schedule.regions:
        used = [buffers_of(step) for step in region.steps]
        if region.rows is None and not region.splits:
            moments += used
        else:  # tiles and threads take turns, so all of the region's shared buffers are in use together
            moments.append([buffer for some in used for buffer in some])
            in_tile = _packed(
                _tile_moments(region.steps), "tile", lambda b: _size_in_tile(b, schedule), memory.offsets
            )
            memory.tile = max(memory.tile, in_tile)
        moments.append([*(pool.buffer for pool in region.pools), *(guard.buffer for guard in region.guards)])
        filled: dict[Rows, int] = defaultdict(int)
        for buffer in region.copied:
            memory.copy_offsets[buffer] = filled[buffer.rows]
            filled[buffer.rows] += _size_shared(buffer)
        memory.copies |= {rows: max(size, memory.copies.get(rows, 0)) for rows, size in filled.items()}

    for rows in dict.fromkeys(buffer.rows for moment in moments for buffer in moment):
        own = [[buffer for buffer in moment if buffer.rows == rows] for moment in moments]
        memory.shared[rows] = _packed(own, "shared", _size_shared, memory.offsets)
    return memory


def _tile_moments(steps: Sequence[Step]) -> list[list[Buffer]]:
    moments = []
    for step in steps:
        if isinstance(step, EdgeWalk):  # it repeats, so what it uses of the targets' tile lives throughout
            outer = [buffer for buffer in buffers_of(step) if buffer.rows != step.rows]
            moments += [outer, *map(buffers_of, step.steps), outer]
        elif isinstance(step, Strips):
            outer = [buffer for buffer in buffers_of(step) if buffer not in step.local]
            moments += [outer, *map(buffers_of, step.steps), outer]
        else:
            moments.append(buffers_of(step))
    return moments


def _size_in_tile(buffer: Buffer, schedule: Schedule) -> int:
    assert buffer.rows is not None
    rows = schedule.tiles[buffer.rows]
    return buffer.size if rows == 1 else in_whole_vectors(rows * buffer.size)


def _size_shared(buffer: Buffer) -> int:
    return buffer.size if buffer.rows else in_whole_vectors(buffer.size)


def _packed(
    moments: Sequence[Iterable[Buffer]],
    scope: str,
    size_of: Callable[[Buffer], int],
    offsets: dict[Buffer, int],
) -> int:
    """Give each buffer of that scope the lowest place that is free when it is first used. Returns the end."""
    last = {buffer: k for k, moment in enumerate(moments) for buffer in moment if buffer.scope == scope}
    held: dict[Buffer, tuple[int, int]] = {}
    end = 0
    for k, moment in enumerate(moments):
        for buffer in moment:
            if buffer in last and buffer not in held:
                start, size = 0, size_of(buffer)
                for taken, stop in sorted(held.values()):
                    if start + size <= taken:
                        break
                    start = max(
                        start, in_whole_vectors(stop) if size >= MOST_LANES and scope == "tile" else stop
                    )
                held[buffer], offsets[buffer] = (start, start + size), start
                end = max(end, start + size)
        held = {buffer: span for buffer, span in held.items() if last[buffer] > k}
    return end
