"""A region as a C function, which each thread calls to walk its own share of the rows."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from emlpc.backends.c.addresses import Parameters, summed
from emlpc.backends.c.kernels import Kernels
from emlpc.backends.c.loops import loop_body
from emlpc.backends.c.matmuls import matmul_lines
from emlpc.backends.c.places import Places
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.steps import Clear, EdgeWalk, Loop, Matmul, Region, Relayout, Step

_LOWEST = {"sum": "0", "max": "-INFINITY"}


class _Tile(NamedTuple):
    """Its set, and the C names of its first row and of its number of rows."""

    rows: Symbol | None
    first: str
    n: str


def walk_lines(region: Region, name: str, places: Places, kernels: Kernels) -> list[str]:
    """The function gives 0, or the `excess` of a guard that fails."""
    places.pools = {pool.buffer for pool in region.pools}
    body = [
        f"fill({places.base(pool.buffer)}, {places.count(pool.buffer)}, {_LOWEST[pool.pooling]});"
        for pool in region.pools
    ]
    steps = _Steps(places, kernels).lines(region.steps, _Tile(region.rows, "first", "n"))
    body += _for_each_tile(region.rows, places, steps) if region.rows else ["if (thread == 0) {", *steps, "}"]
    body.append("meet(call);")

    places.pools = set()
    body += [_joining(pool, places) for pool in region.pools]
    failed = " | ".join(f"excess(*({places.start(guard, '')}))" for guard in region.guards)
    body.append(f"const int failed = {failed or 0};")
    if region.pools or region.guards:
        body.append("meet(call);")
    opening = f"static APART int {name}(const struct call *call, int thread) {{"
    return [opening, *places.declarations.values(), *body, "return failed;", "}"]


def _for_each_tile(rows: Symbol, places: Places, steps: Sequence[str]) -> list[str]:
    count, size = places.rows(rows), places.schedule.tiles[rows]
    return [
        f"const ptrdiff_t start = share_start({count}, thread, call->threads);",
        f"const ptrdiff_t stop = share_start({count}, thread + 1, call->threads);",
        f"for (ptrdiff_t first = start; first < stop; first += {size}) {{",
        f"const ptrdiff_t n = least({size}, stop - first);",
        "(void)n;",
        *steps,
        "}",
    ]


def _joining(pool: Clear, places: Places) -> str:
    copies = f"{places.sets[pool.buffer.rows]}, {places.memory.copy_offsets[pool.buffer]}"
    whole = f"{places.base(pool.buffer)}, {places.count(pool.buffer)}"
    return f"join_copies(&{places.needs}, call, thread, {copies}, {whole}, {int(pool.pooling == 'max')});"


class _Steps:
    def __init__(self, places: Places, kernels: Kernels) -> None:
        self.places, self.kernels, self.tiles = places, kernels, places.schedule.tiles

    def lines(self, steps: Sequence[Step], tile: _Tile) -> list[str]:
        return [line for step in steps for line in self._step(step, tile)]

    def _step(self, step: Step, tile: _Tile) -> list[str]:
        match step:
            case Loop():
                return [self._loop(step, tile)]
            case Matmul():
                starts = [self.places.start(x, tile.first) for x in (step.left, step.right, step.target)]
                return matmul_lines(step, tile.rows, tile.n, self.tiles, starts)
            case Clear():
                return [self._clear(step, tile)]
            case Relayout():
                return [self._relayout(step, tile)]
            case EdgeWalk():
                return self._edges(step)
        assert_never(step)

    def _loop(self, loop: Loop, tile: _Tile) -> str:
        parameters = Parameters(self.tiles)
        body = loop_body(loop, tile.rows is not None, parameters, self.kernels.real_bytes)
        counts = {"n": tile.n} if tile.rows else {}
        if any(buffer.scope == "tile" and picked for buffer, picked in parameters.names):
            counts["first"] = "first"  # of the targets' tile
        declarations = [*(f"ptrdiff_t {count}" for count in counts), *parameters.declarations()]
        pointers = [
            self.places.base(buffer) if picked else self.places.at_tile(buffer, tile.first)
            for buffer, picked in parameters.names
        ]
        return f"{self.kernels.name(declarations, body)}({', '.join([*counts.values(), *pointers])});"

    def _clear(self, clear: Clear, tile: _Tile) -> str:
        buffer = clear.buffer
        if tile.rows is None:
            count = str(buffer.size)
        elif buffer.rows_inner or buffer.size == 1:  # vectors across the rows reach past the last one
            count = str(self.tiles[tile.rows] * buffer.size)
        else:
            count = summed([(tile.n, buffer.size)])
        return f"fill({self.places.base(buffer)}, {count}, {_LOWEST[clear.pooling]});"

    def _relayout(self, relayout: Relayout, tile: _Tile) -> str:
        assert tile.rows is not None
        ends = [
            f"{self.places.at_tile(x, tile.first)}, {self.tiles[tile.rows] if x.rows_inner else x.size}"
            for x in (relayout.source, relayout.target)
        ]
        width, to_rows_inner = relayout.source.size, relayout.target.rows_inner
        sizes = f"{tile.n}, {width}" if to_rows_inner else f"{width}, {tile.n}"
        return f"transpose({sizes}, {', '.join(ends)}, {int(to_rows_inner)});"

    def _edges(self, walk: EdgeWalk) -> list[str]:
        edges, size = (
            f"{self.places.base(walk.targets)}, {self.places.rows(walk.rows)}",
            self.tiles[walk.rows],
        )
        limits = f"edge = first_edge({edges}, first), end = first_edge({edges}, first + n)"
        return [
            f"for (ptrdiff_t {limits}; edge < end; edge += {size}) {{",
            f"const ptrdiff_t m = least({size}, end - edge);",
            *self.lines(walk.steps, _Tile(walk.rows, "edge", "m")),
            "}",
        ]
