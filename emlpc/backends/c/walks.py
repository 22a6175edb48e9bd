"""A region as a C function, which each thread calls to walk its own run of the rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, assert_never

from emlpc.backends.c.addresses import Parameters, summed
from emlpc.backends.c.kernels import Kernels
from emlpc.backends.c.loops import LOWEST, loop_body
from emlpc.backends.c.matmuls import matmul_lines, row_by_row
from emlpc.backends.c.places import Places
from emlpc.ir.sizes import Symbol
from emlpc.ir.tensors import LONGEST_PLAIN_SUM
from emlpc.loops.cpu.buffers import Buffer
from emlpc.loops.cpu.steps import (
    Carry,
    Clear,
    Cut,
    EdgeWalk,
    Loop,
    Matmul,
    Region,
    Relayout,
    Step,
    Strips,
    Totals,
    reads,
    totals_of,
    writes,
)


class _Tile(NamedTuple):
    """A tile's set, and the C names of its first row and of its number of rows."""

    rows: Symbol | None
    first: str
    n: str


def walk_lines(region: Region, name: str, places: Places, kernels: Kernels) -> list[str]:
    """A region's function, which gives 0, or the `excess` of a guard that fails."""
    places.pools = set(region.copied)
    body = [
        f"fill({places.base(pool.buffer)}, {places.count(pool.buffer)}, {LOWEST[pool.pooling]});"
        for pool in region.pools
    ]
    printer = _Steps(places, kernels, region)
    if region.rows:
        walk = _for_each_tile(
            region.rows, places, printer.lines(region.steps, _Tile(region.rows, "first", "n"))
        )
        body += printer.carrying(totals_of(region.steps, "shared"), walk)
    else:
        body += printer.without_rows(region.steps)
    body.append("meet(call);")

    places.pools = set()
    if region.pools:
        body += ["if (call->threads > 1) {", *(_joining(pool, places) for pool in region.pools), "}"]
    failed = " | ".join(f"excess(*({places.start(guard, '')}))" for guard in region.guards)
    if owned := places.schedule.owned:  # the LAMMPS target defines these three functions
        pools = [pool.buffer for pool in region.pools if pool.buffer.rows in owned]
        body += [f"to_owners({places.base(x)}, {x.size});" for x in pools]
        body += [f"to_ghosts({places.base(x)}, {x.size});" for x in region.sent]
        failed = failed and f"worst_of_ranks({failed})"
    body.append(f"const int failed = {failed or 0};")
    if region.pools or region.guards:
        body.append("meet(call);")
    opening = f"static APART int {name}(const struct call *call, int thread) {{"
    return [opening, *places.declarations.values(), *body, "return failed;", "}"]


def _for_each_tile(rows: Symbol, places: Places, steps: Sequence[str]) -> list[str]:
    count, size = places.rows(places.schedule.owned.get(rows, rows)), places.schedule.tiles[rows]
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
    def __init__(self, places: Places, kernels: Kernels, region: Region) -> None:
        self.places, self.kernels = places, kernels
        self.splits, self.tiles = region.splits, places.schedule.tiles
        # Where a row is at most one term of each sum, a small batch saves the work of counting them.
        is_plain = not any(
            isinstance(x, EdgeWalk) or (isinstance(x, Carry) and x.index) for x in region.steps
        )
        self.if_long = f"if ({places.rows(region.rows)} > {LONGEST_PLAIN_SUM}) " if is_plain else ""

    def without_rows(self, steps: Sequence[Step]) -> list[str]:
        tile = _Tile(None, "first", "(stop - start)")
        lines = ["if (thread == 0) {", *self.lines([x for x in steps if x not in self.splits], tile), "}"]
        for step, (_, size, unit) in self.splits.items():
            start, stop = (f"run_start({size}, {unit}, {k}, call)" for k in ("thread", "thread + 1"))
            lines += ["{", f"const ptrdiff_t start = {start}, stop = {stop};", *self._step(step, tile), "}"]
        return lines

    def carrying(self, carried: Sequence[Totals], walk: Sequence[str]) -> list[str]:
        """The lines of a walk, between the start of its counts and the return of its totals."""
        starts = (f"{self.if_long}fill({self.places.base(x.buffer)}, {self._groups(x)}, 0);" for x in carried)
        return [*starts, *walk, *(f"{self.if_long}add_totals({self._totals(x)});" for x in carried)]

    def _groups(self, totals: Totals) -> str:
        if totals.groups is not None:
            return str(totals.groups)
        return "n" if totals.pool.scope == "tile" else self.places.rows(totals.pool.rows)

    def _totals(self, totals: Totals) -> str:
        buffers = ", ".join(map(self.places.base, (totals.pool, totals.buffer)))
        return f"{buffers}, {totals.outer}, {self._groups(totals)}, {totals.inner}"

    def _carry(self, carry: Carry, tile: _Tile) -> str:
        totals, index = self._totals(carry.totals), carry.index
        if index is None:
            return f"{self.if_long}carry({totals}, 0, {tile.n if carry.per_row else 1});"
        entries = self.places.at_tile(index, tile.first)
        if carry.totals.pool.scope == "tile":  # the edges are sorted, so a long sum fills whole tiles of them
            first, last = f"({entries})[0]", f"({entries})[{tile.n} - 1]"
            return f"if ({first} == {last}) carry({totals}, {first} - first, {tile.n});"
        either = f"{entries}, NULL" if index.is_index else f"NULL, {entries}"
        return f"carry_each({totals}, {either}, {carry.ahead}, {summed([(tile.n, index.size)])});"

    def lines(self, steps: Sequence[Step], tile: _Tile) -> list[str]:
        return [line for step in steps for line in self._step(step, tile)]

    def _step(self, step: Step, tile: _Tile, cut: Cut | None = None) -> list[str]:
        split = cut.axis if cut else self.splits[step].axis if step in self.splits else None
        advances = cut.advances if cut else {}
        match step:
            case Loop():
                return [self._kernel(step, tile, split, advances)]
            case Matmul() if step.left.pick or step.right.pick:
                return [self._kernel(step, tile, split, advances)]
            case Matmul():
                starts = []
                for x in step.left, step.right, step.target:
                    move = ("start", 0 if split is None else x.strides[split])
                    move = ("strip", advances[x.buffer]) if cut else move
                    starts.append(summed([(self.places.start(x, tile.first), 1), move]))
                count = tile.n if split is None else "(stop - start)"
                return matmul_lines(step, tile.rows, count, self.tiles, starts, split)
            case Carry():
                return [self._carry(step, tile)]
            case Clear():
                return [self._clear(step, tile)]
            case Relayout():
                return [self._relayout(step, tile)]
            case EdgeWalk():
                return self.carrying(totals_of(step.steps, "tile"), self._edges(step))
            case Strips():
                return self._strips(step, tile)
        assert_never(step)

    def _kernel(
        self, step: Loop | Matmul, tile: _Tile, split: int | None, advances: Mapping[Buffer, int]
    ) -> str:
        parameters = Parameters(self.tiles, (x for x, _ in (*reads(step), *writes(step))))
        if isinstance(step, Loop):
            body = loop_body(step, tile.rows is not None, split, parameters, self.kernels.real_bytes)
        else:
            body = row_by_row(step, parameters)
        counts = {"n": tile.n} if tile.rows else {}
        counts |= {} if split is None else {"start": "start", "stop": "stop"}
        if any(buffer.scope == "tile" and picked for buffer, picked in parameters.names):
            counts["first"] = "first"  # of the targets' tile
        declarations = [*(f"ptrdiff_t {count}" for count in counts), *parameters.declarations()]
        pointers = []
        for buffer, picked in parameters.names:
            base = self.places.base(buffer) if picked else self.places.at_tile(buffer, tile.first)
            moves = ("", parameters.starts[buffer, picked]), ("strip", advances.get(buffer, 0))
            pointers.append(summed([(base, 1), *moves]))
        return f"{self.kernels.name(declarations, body)}({', '.join([*counts.values(), *pointers])});"

    def _clear(self, clear: Clear, tile: _Tile) -> str:
        buffer = clear.buffer
        if clear in self.splits:
            return f"fill({self.places.base(buffer)} + start, {tile.n}, {LOWEST[clear.pooling]});"
        if tile.rows is None:
            count = str(buffer.size)
        elif buffer.rows_inner or buffer.size == 1:  # vectors across the rows reach past the last one
            count = str(self.tiles[tile.rows] * buffer.size)
        else:
            count = summed([(tile.n, buffer.size)])
        return f"fill({self.places.at_tile(buffer, tile.first)}, {count}, {LOWEST[clear.pooling]});"

    def _relayout(self, relayout: Relayout, tile: _Tile) -> str:
        assert tile.rows is not None
        ends = [
            f"{self.places.at_tile(x, tile.first)}, {self.tiles[tile.rows] if x.rows_inner else x.size}"
            for x in (relayout.source, relayout.target)
        ]
        width, to_rows_inner = relayout.source.size, relayout.target.rows_inner
        sizes = f"{tile.n}, {width}" if to_rows_inner else f"{width}, {tile.n}"
        return f"transpose({sizes}, {', '.join(ends)}, {int(to_rows_inner)});"

    def _strips(self, strips: Strips, tile: _Tile) -> list[str]:
        lines = [f"for (ptrdiff_t strip = 0; strip < {strips.count}; strip++) {{"]
        for step, cut in strips.cuts.items():
            assert isinstance(step, Loop | Matmul)
            if cut.axis is None:
                lines.append(f"if (strip == {strips.count - 1}) {{")
            else:
                left = f"{step.sizes[cut.axis]} - strip * {cut.length}"
                lines += [
                    f"if ({left} > 0) {{",
                    f"const ptrdiff_t start = 0, stop = least({cut.length}, {left});",
                ]
            lines += [*self._step(step, tile, cut), "}"]
        return [*lines, "}"]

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
