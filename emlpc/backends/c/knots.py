"""The entry points of a program with tables, which choose the number of knots, so that no caller has to."""

from dataclasses import replace
from functools import reduce

from emlpc.backends.c.kernels import Kernels, indented
from emlpc.backends.c.program import CListing, listing, source_of
from emlpc.loops.cpu.steps import Schedule
from emlpc.lower.tables import KNOT, KNOTS

FEWEST_KNOTS = 96


def entry_points(schedule: Schedule, name: str, kernels: Kernels, linkage: str) -> CListing:
    """Return the `listing`, without knots. Its `run` gives 1, and writes nothing, if no table will do."""
    if KNOT not in schedule.tiles:
        return listing(schedule, name, kernels, linkage)
    inner = listing(schedule, f"{name}_once", kernels, "static ")
    arrays = [buffer for buffer in inner.arrays if buffer.name != KNOTS]
    sets, at = [rows for rows in inner.sets if rows != KNOT], 1 + inner.sets.index(KNOT)
    counts = {rows: f"given[{k}]" for k, rows in enumerate(sets, 1)}
    edges = reduce("most_of({}, {})".format, counts.values())
    sizes = ["1", *(counts.get(rows, f"most_knots({edges})") for rows in inner.sets)]
    pointers = [f"call->arrays[{k}]" for k in range(len(arrays))]
    pointers.insert([buffer.name for buffer in inner.arrays].index(KNOTS), "(void *)knot_numbers")
    with_sizes = f"ptrdiff_t sizes[] = {{{', '.join(sizes)}}};"
    with_call = [
        "const ptrdiff_t *const given = call->sizes;",
        with_sizes,
        f"void *const arrays[] = {{{', '.join(pointers)}}};",
        "struct call whole = *call;",
        "whole.arrays = arrays, whole.sizes = sizes;",
    ]
    lines = [
        f"{linkage}int {name}_run(const struct call *call, int thread) {{",
        *with_call,
        f"return with_enough_knots({name}_once_run, &whole, thread, sizes + {at}, {edges});",
        f"}}\n\n{linkage}int {name}_bad_index(const struct call *call) {{",
        *with_call,
        f"return {name}_once_bad_index(&whole);",
        f"}}\n\n{linkage}ptrdiff_t {name}_workspace(const ptrdiff_t *given, int threads) {{",
        with_sizes,
        f"return {name}_once_workspace(sizes, threads);",
        "}",
    ]
    search = f"#define FEWEST_KNOTS {FEWEST_KNOTS}\n{source_of('knots.c')}"
    text = "\n".join([inner.text, search, indented("\n".join(lines).splitlines())])
    shared, copies = ([*sizes[:at], *sizes[at + 1 :]] for sizes in (inner.shared, inner.copies))
    return replace(inner, text=text, arrays=arrays, sets=sets, shared=shared, copies=copies)
