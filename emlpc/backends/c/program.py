"""A plan as C functions: a kernel for each distinct loop, a walk for each region, and three entry points.

    int NAME_run(const struct call *, int thread)       0, or a table's error over its tolerance
    int NAME_bad_index(const struct call *)             0, or 1 + the number of the first bound that fails
    ptrdiff_t NAME_workspace(const ptrdiff_t *sizes, int threads)      in numbers

Each of a call's threads calls `run`, and nobody may before `bad_index` has given 0.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

from emlpc.backends.c.addresses import Parameters, pointer_type, steps_of, summed
from emlpc.backends.c.loops import loop_body
from emlpc.backends.c.products import product_lines
from emlpc.ir.sizes import Symbol
from emlpc.loops.buffers import Access, Buffer
from emlpc.loops.memory import planned_memory
from emlpc.loops.steps import Clear, EdgeWalk, Flip, Loop, Plan, Product, Region, Step, buffers_of

_LOWEST = {"sum": "0", "max": "-INFINITY"}


def source_of(name: str) -> str:
    """One of the C files in this folder."""
    return (files("emlpc.backends.c") / name).read_text("utf-8")


def headers(real_bytes: int) -> str:
    """What all generated code comes after."""
    return "\n".join(
        [f"#define REAL_BYTES {real_bytes}", *map(source_of, ["vectors.h", "functions.h", "library.h"])]
    )


def indented(lines: Iterable[str]) -> str:
    depth, text = 0, []
    for line in lines:
        depth -= line.startswith("}")
        text.append(f"{'  ' * depth}{line}\n")
        depth += line.endswith("{")
    return "".join(text)


@dataclass
class Kernels:
    """The loops of one or more programs. Those with equal text are one function."""

    real_bytes: int
    numbers: dict[tuple[str, tuple[str, ...]], int] = field(default_factory=dict)

    def name(self, parameters: Sequence[str], body: Sequence[str]) -> str:
        return f"loop{self.numbers.setdefault((', '.join(parameters), tuple(body)), len(self.numbers))}"

    def prototypes(self) -> str:
        return "".join(f"KERNEL void loop{k}({parameters});\n" for (parameters, _), k in self.numbers.items())

    def definitions(self) -> list[str]:
        return [
            indented([f"KERNEL void loop{k}({parameters}) {{", *body, "}"])
            for (parameters, body), k in self.numbers.items()
        ]


@dataclass(frozen=True)
class Listing:
    """`arrays` and `sets` say what a call's `arrays`, and its `sizes` from the second on, must hold.

    The workspace has `tile` numbers for each thread; and for no rows and then for each row of each set,
    `shared` numbers and, for each thread but the first, `copies` more.
    """

    text: str
    arrays: list[Buffer]
    sets: list[Symbol]
    shared: list[int]
    copies: list[int]
    tile: int


def listing(plan: Plan, name: str, kernels: Kernels, linkage: str = "") -> Listing:
    """`name` is the compiler's own. `linkage` comes before each entry point."""
    return _Printer(plan, name, kernels).listing(linkage)


class _Printer:
    def __init__(self, plan: Plan, name: str, kernels: Kernels) -> None:
        self.plan, self.name, self.kernels = plan, name, kernels
        self.memory = planned_memory(plan)
        used = [buffer for region in plan.regions for step in region.steps for buffer in buffers_of(step)]
        every = dict.fromkeys([*plan.results.values(), *(bound.buffer for bound in plan.bounds), *used])
        self.arrays = {buffer: k for k, buffer in enumerate(b for b in every if b.scope == "given")}
        self.sets = {rows: k for k, rows in enumerate([None, *sorted(plan.tiles)])}
        self.locals: dict[str, str] = {}  # of the walk that is being printed
        self.pools: set[Buffer] = set()

    def listing(self, linkage: str) -> Listing:
        name, memory = self.name, self.memory
        shared, copies = (
            [widths.get(rows, 0) for rows in self.sets] for widths in (memory.shared, memory.copies)
        )
        tile = -(-memory.tile // 16) * 16
        needs = f"{len(shared)}, {name}_shared, {name}_copies, {tile}"
        lines = [
            f"static const ptrdiff_t {name}_shared[] = {{{', '.join(map(str, shared))}}};",
            f"static const ptrdiff_t {name}_copies[] = {{{', '.join(map(str, copies))}}};",
            f"static const struct needs {name}_needs = {{{needs}}};",
        ]
        run = []
        for number, region in enumerate(self.plan.regions):
            lines += ["", *self._region(region, f"{name}_walk{number}")]
            run.append(f"if (!failed) failed = {name}_walk{number}(call, thread);")
        lines += ["", f"{linkage}int {name}_run(const struct call *call, int thread) {{"]
        lines += ["int failed = 0;", *(run or ["(void)call, (void)thread;"]), "return failed;", "}"]
        lines += [
            "",
            f"{linkage}int {name}_bad_index(const struct call *call) {{",
            *self._checks(),
            "return 0;",
            "}",
        ]
        lines += ["", f"{linkage}ptrdiff_t {name}_workspace(const ptrdiff_t *sizes, int threads) {{"]
        lines += [f"return tile_start(&{name}_needs, sizes, threads, threads);", "}"]
        return Listing(indented(lines), list(self.arrays), sorted(self.plan.tiles), shared, copies, tile)

    def _checks(self) -> list[str]:
        lines = ["(void)call;"]
        for number, (buffer, size, ascending) in enumerate(self.plan.bounds, 1):
            count = summed([(self._rows(buffer.rows), buffer.size)])
            limit = self._rows(size) if isinstance(size, Symbol) else size
            indices = f"(const int32_t *)call->arrays[{self.arrays[buffer]}]"
            lines.append(f"if (!are_within({indices}, {count}, {limit}, {int(ascending)})) return {number};")
        return lines

    def _rows(self, rows: Symbol | None) -> str:
        return f"call->sizes[{self.sets[rows]}]"

    def _region(self, region: Region, name: str) -> list[str]:
        self.locals, self.pools = {}, {pool.buffer for pool in region.pools}
        body = [
            f"fill({self._base(pool.buffer)}, {self._count(pool.buffer)}, {_LOWEST[pool.pooling]});"
            for pool in region.pools
        ]
        steps = self._steps(region.steps, region.rows, "first", "n")
        if region.rows is None:
            body += ["if (thread == 0) {", *steps, "}"]
        else:
            rows, tile = self._rows(region.rows), self.plan.tiles[region.rows]
            body += [
                f"const ptrdiff_t start = share_start({rows}, thread, call->threads);",
                f"const ptrdiff_t stop = share_start({rows}, thread + 1, call->threads);",
                f"for (ptrdiff_t first = start; first < stop; first += {tile}) {{",
                f"const ptrdiff_t n = least({tile}, stop - first);",
                "(void)n;",
                *steps,
                "}",
            ]
        body.append("meet(call);")
        self.pools = set()
        for pool in region.pools:
            place = f"{self.sets[pool.buffer.rows]}, {self.memory.copy_offsets[pool.buffer]}"
            whole = f"{self._base(pool.buffer)}, {self._count(pool.buffer)}, {int(pool.pooling == 'max')}"
            body.append(f"join_copies(&{self.name}_needs, call, thread, {place}, {whole});")
        failed = " | ".join(f"excess(*({self._start(guard, '')}))" for guard in region.guards)
        body.append(f"const int failed = {failed or 0};")
        body += ["meet(call);"] * bool(region.pools or region.guards)
        opening = f"static APART int {name}(const struct call *call, int thread) {{"
        return [opening, *self.locals.values(), *body, "return failed;", "}"]

    def _count(self, buffer: Buffer) -> str:
        return summed([(self._rows(buffer.rows), buffer.size)])

    def _local(self, kind: str, name: str, value: str) -> str:
        self.locals.setdefault(name, f"{kind} {name} = {value};")
        return name

    def _base(self, buffer: Buffer) -> str:
        """The address of its first row, or of the tile's."""
        needs = f"&{self.name}_needs, call->sizes"
        if buffer.scope == "given":
            kind = pointer_type(buffer, buffer in self.plan.results.values())
            number = self.arrays[buffer]
            return self._local(f"{kind}const", f"array{number}", f"({kind})call->arrays[{number}]")
        if buffer.scope == "tile":
            tile = self._local(
                "real *const", "tile", f"call->workspace + tile_start({needs}, thread, call->threads)"
            )
            return summed([(tile, 1), ("", self.memory.offsets[buffer])])
        number = self.sets[buffer.rows]
        rows = (
            self._local("const ptrdiff_t", f"rows{number}", f"padded_rows(call->sizes, {number})")
            if buffer.rows
            and (self.memory.offsets[buffer] or (buffer in self.pools and self.memory.copy_offsets[buffer]))
            else ""
        )
        arena = self._local(
            "real *const", f"shared{number}", f"call->workspace + arena_start({needs}, {number}, 0)"
        )
        place = summed([(arena, 1), (rows, self.memory.offsets[buffer])])
        if buffer not in self.pools:
            return place
        arena = self._local(
            "real *const", f"copies{number}", f"call->workspace + arena_start({needs}, {number}, thread)"
        )
        copy = summed([(arena, 1), (rows, self.memory.copy_offsets[buffer])])
        return self._local(
            "real *const", f"pool{number}_{self.memory.copy_offsets[buffer]}", f"thread ? {copy} : {place}"
        )

    def _at_tile(self, buffer: Buffer, first: str) -> str:
        """The address of the tile's first row."""
        is_for_all_rows = buffer.rows is not None and buffer.scope != "tile"
        return summed([(self._base(buffer), 1), (first, buffer.size * is_for_all_rows)])

    def _start(self, x: Access, first: str) -> str:
        return summed(
            [(self._at_tile(x.buffer, first), 1), ("", x.offset * steps_of(x.buffer, self.plan.tiles)[1])]
        )

    def _steps(self, steps: Sequence[Step], rows: Symbol | None, first: str, n: str) -> list[str]:
        """`first` and `n` name the tile's first row and its number of rows."""
        lines = []
        for step in steps:
            match step:
                case Loop():
                    lines.append(self._loop(step, rows, first, n))
                case Product():
                    lines += product_lines(step, rows, n, self.plan.tiles, lambda x: self._start(x, first))
                case Clear(buffer, pooling):
                    count = (
                        self.plan.tiles[rows] * buffer.size
                        if rows and (buffer.rows_inner or buffer.size == 1)
                        else summed([(n if rows else "", buffer.size)])
                    )
                    lines.append(f"fill({self._base(buffer)}, {count}, {_LOWEST[pooling]});")
                case Flip(source, target) if rows:
                    ends = (
                        f"{self._at_tile(x, first)}, {self.plan.tiles[rows] if x.rows_inner else x.size}"
                        for x in (source, target)
                    )
                    sizes = f"{n}, {source.size}" if target.rows_inner else f"{source.size}, {n}"
                    lines.append(f"transpose({sizes}, {', '.join(ends)}, {int(target.rows_inner)});")
                case EdgeWalk():
                    lines += self._edges(step)
        return lines

    def _edges(self, walk: EdgeWalk) -> list[str]:
        edges, tile = f"{self._base(walk.targets)}, {self._rows(walk.rows)}", self.plan.tiles[walk.rows]
        limits = f"edge = first_edge({edges}, first), end = first_edge({edges}, first + n)"
        opening = [
            f"for (ptrdiff_t {limits}; edge < end; edge += {tile}) {{",
            f"const ptrdiff_t m = least({tile}, end - edge);",
        ]
        return [*opening, *self._steps(walk.steps, walk.rows, "edge", "m"), "}"]

    def _loop(self, loop: Loop, rows: Symbol | None, first: str, n: str) -> str:
        parameters = Parameters(self.plan.tiles)
        body = loop_body(loop, rows is not None, parameters, self.kernels.real_bytes)
        counts = {"n": n} if rows else {}
        if any(buffer.scope == "tile" and picked for buffer, picked in parameters.names):
            counts["first"] = "first"
        name = self.kernels.name(
            [*(f"ptrdiff_t {count}" for count in counts), *parameters.declarations()], body
        )
        places = (self._base(b) if picked else self._at_tile(b, first) for b, picked in parameters.names)
        return f"{name}({', '.join([*counts.values(), *places])});"
