"""A schedule as C functions: a kernel for each distinct loop, a walk for each region, and three entry points.

    int NAME_run(const struct call *, int thread)       0, or a table's error over its tolerance
    int NAME_bad_index(const struct call *)             0, or 1 + the number of the first bound that fails
    ptrdiff_t NAME_workspace(const ptrdiff_t *sizes, int threads)      in numbers

Each of a call's threads calls `run`, and nobody may before `bad_index` has given 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files

from emlpc.backends.c.kernels import Kernels, indented
from emlpc.backends.c.places import Places
from emlpc.backends.c.walks import walk_lines
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Buffer
from emlpc.loops.cpu.memory import planned_memory
from emlpc.loops.cpu.steps import Schedule, buffers_of
from emlpc.loops.cpu.tiling import in_whole_vectors


def source_of(name: str, package: str = "emlpc.backends.c") -> str:
    """Return the text of one of a package's C files."""
    return (files(package) / name).read_text("utf-8")


def headers(real_bytes: int) -> str:
    """What all generated code comes after."""
    names = "preamble.h", "vectors.h", "functions.h", "library.h"
    return "\n".join([f"#define REAL_BYTES {real_bytes}", *map(source_of, names)])


@dataclass(frozen=True)
class CListing:
    """A schedule's C source, and what it needs of a call.

    `arrays` and `sets` say what the call's `arrays`, and its `sizes` from the second on, must hold.
    The workspace has `tile` numbers for each thread; and for no rows and then for each row of each set,
    `shared` numbers and, for each thread but the first, `copies` more.
    """

    text: str
    arrays: list[Buffer]
    sets: list[Symbol]
    shared: list[int]
    copies: list[int]
    tile: int


def listing(schedule: Schedule, name: str, kernels: Kernels, linkage: str = "") -> CListing:
    """Print a schedule. `name` is the compiler's own, and `linkage` comes before each entry point."""
    memory = planned_memory(schedule)
    arrays = {buffer: k for k, buffer in enumerate(_given_buffers(schedule))}
    sets = {rows: k for k, rows in enumerate([None, *sorted(schedule.tiles)])}
    shared = [memory.shared.get(rows, 0) for rows in sets]
    copies = [memory.copies.get(rows, 0) for rows in sets]
    tile = in_whole_vectors(memory.tile)

    def places() -> Places:
        return Places(schedule, memory, f"{name}_needs", arrays, sets)

    def function(signature: str, body: Sequence[str]) -> list[str]:
        return ["", f"{linkage}{signature} {{", *body, "}"]

    lines = [
        f"static const ptrdiff_t {name}_shared[] = {{{', '.join(map(str, shared))}}};",
        f"static const ptrdiff_t {name}_copies[] = {{{', '.join(map(str, copies))}}};",
        f"static const struct needs {name}_needs = {{{len(sets)}, {name}_shared, {name}_copies, {tile}}};",
    ]
    run = []
    for number, region in enumerate(schedule.regions):
        lines += ["", *walk_lines(region, f"{name}_walk{number}", places(), kernels)]
        run.append(f"if (!failed) failed = {name}_walk{number}(call, thread);")
    run = ["int failed = 0;", *(run or ["(void)call, (void)thread;"]), "return failed;"]
    lines += function(f"int {name}_run(const struct call *call, int thread)", run)
    lines += function(f"int {name}_bad_index(const struct call *call)", _index_checks(places()))
    end = f"return tile_start(&{name}_needs, sizes, threads, threads);"
    lines += function(f"ptrdiff_t {name}_workspace(const ptrdiff_t *sizes, int threads)", [end])
    return CListing(indented(lines), list(arrays), sorted(schedule.tiles), shared, copies, tile)


def _given_buffers(schedule: Schedule) -> list[Buffer]:
    """The buffers that the caller gives, with the results first."""
    used = [buffer for region in schedule.regions for step in region.steps for buffer in buffers_of(step)]
    every = dict.fromkeys([*schedule.results.values(), *(bound.buffer for bound in schedule.bounds), *used])
    return [buffer for buffer in every if buffer.scope == "given"]


def _index_checks(places: Places) -> list[str]:
    lines = ["(void)call;"]
    for number, (buffer, size, ascending) in enumerate(places.schedule.bounds, 1):
        indices = f"(const int32_t *)call->arrays[{places.arrays[buffer]}], {places.count(buffer)}"
        limit = places.rows(size) if isinstance(size, Symbol) else size
        lines.append(f"if (!are_within({indices}, {limit}, {int(ascending)})) return {number};")
    return [*lines, "return 0;"]
