"""The public functions of a model with sets.

They check the batch, and make what the program needs beside it: the samples of a single sample's elements,
attention's blocks, the opposites of edges, and a divergence's replicas. Those lie at the workspace's start.
"""

from collections.abc import Callable, Iterator

from emlpc.backends.c.addresses import summed
from emlpc.backends.c.batch_layout import BatchLayout, output_name
from emlpc.backends.c.forms import ALIGNMENT, Forms
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import NATIVE, tabulated_program, target_sets
from emlpc.backends.c.names import comment, library_name
from emlpc.backends.interface import interface_of
from emlpc.backends.target import Build
from emlpc.ir.program import Program
from emlpc.ir.signature import BLOCK_ROLES, BLOCK_SIZE, Argument, Role, replica
from emlpc.ir.sizes import Part, Symbol, per_row
from emlpc.loops.plan.simplify import Results
from emlpc.samples.interface import Interface


class BatchEntries:
    """The form `exact` serves any batch. In float32, the form `tabulated` may be tried before it.

    `results` and `interface` are for a caller that also wants the outputs' first derivatives by the data.
    """

    def __init__(
        self,
        build: Build,
        results: Callable[[Program], Results] = lambda program: program.outputs,
        interface: Interface | None = None,
    ) -> None:
        self.name, graph = library_name(build.name), build.graph
        self.layout = layout = BatchLayout(interface or interface_of(graph), self.name, build.dtype)
        self.plain = {x.key: x.rows for x in layout.signature.given.values() if x.role is Role.SAMPLE}
        self.attending = layout.signature.attended
        self.signature = signature = layout.signature
        keys = [role.of(key) for key in self.attending for role in BLOCK_ROLES]
        keys += map(Role.REVERSE.of, signature.reversed)
        self.derived = [*(signature.arguments[key] for key in keys), *signature.replicated]
        given = [*layout.arrays, *(x.key for x in self.derived)]
        counts = list(dict.fromkeys([*layout.counts, *(x.rows for x in self.derived)]))
        self.forms = Forms(build, target_sets(layout.signature), given, counts)
        tabulated = None
        if build.dtype == "float32":
            tabulated = tabulated_program(graph, build.scalers, differentiated=interface is not None)
        self.has_table = tabulated is not None
        for form, program in ("exact", build.program(NATIVE)), ("tabulated", tabulated):
            if program:
                self.forms.add(form, {output_name(key): y for key, y in results(program).items()})

    def declarations(self) -> str:
        reads = "the counts and each element's sample" if self.attending else "only the counts"
        reads = "the counts and the indices" if self.signature.replicas else reads
        return "\n\n".join(
            [
                self.layout.declarations(),
                comment(f"The workspace for this batch, or 0 if it is too large. It reads {reads}.")
                + f"\nsize_t {self.name}_workspace_bytes(const {self.name}_batch *batch);",
                comment(
                    f"Writes the outputs and gives {self.layout.prefix}_OK, which is 0; or writes none and"
                    " gives another status. The workspace may have any alignment and contents. Calls that"
                    " run at the same time need one each."
                )
                + f"\nint {self.name}_apply(const {self.name}_batch *batch, void *workspace);",
            ]
        )

    def definitions(self) -> str:
        parts = self._counted(), self._workspace_bytes(), self._apply()
        return "\n".join(indented(lines) for lines in parts)

    def _count(self, rows: str) -> str:
        return f"counts[{self.forms.counts.index(Symbol(rows))}]"

    def _given(self, key: str) -> str:
        return f"given[{self.forms.given.index(key)}]"

    def _with_table(self, line: str) -> list[str]:
        return ["#if FAST_FORMS", line, "#endif"] if self.has_table else []

    def _counted(self) -> list[str]:
        """No count may be so large that the workspace's size, or a place in an array, could overflow."""
        layout, itemsize = self.layout, self.forms.dtype.itemsize
        in_workspace = max(sum(listing.shared[1:]) for listing in self.forms.listings)
        in_arrays = max(member.width for member in layout.arrays.values())
        row_bytes = 2 * (
            itemsize * (in_workspace + in_arrays) + 4 * (BLOCK_SIZE + 2) * len(self.forms.counts)
        )
        lines = [
            "static int is_too_large(uint64_t count) {",
            f"return count > INT32_MAX || count > PTRDIFF_MAX / {row_bytes};",
            "}",
            "",
            "/* Fills in each set's number of rows. It gives 0 if one is too large. */",
            f"static int counted(const {self.name}_batch *batch, ptrdiff_t *counts) {{",
        ]
        values = {rows: f"batch->{member}" for rows, member in layout.counts.items()}
        for key in self.attending:
            owners = layout.array(Role.SAMPLE.of(key))
            for k, part in enumerate([Part.BLOCK, Part.PAIR]):
                values[part.of(key)] = f"block_count({owners}, {self._count(key)}, {BLOCK_SIZE}, {k})"
        for key, (sets, _) in self.signature.replicas.items():
            largest = f"(uint64_t){self._ranked(key, 'NULL')}"
            values |= {replica(key, rows): f"{largest} * (uint64_t){self._count(rows)}" for rows in sets}
        for rows, value in values.items():
            lines += [f"if (is_too_large({value})) return 0;", f"{self._count(rows)} = (ptrdiff_t){value};"]
        return [*lines, "return 1;", "}"]

    def _ranked(self, key: str, seeds: str) -> str:
        index = self.signature.parents[Symbol(key)]
        plain, targets = (
            (key, "NULL") if index.role is Role.SAMPLE else (str(index.into), self.layout.array(index.key))
        )
        samples = f"{self.layout.array(Role.SAMPLE.of(plain))}, {self._count(plain)}"
        return f"rank_elements({samples}, {targets}, {self._count(key)}, {seeds})"

    def _bytes(self, x: Argument) -> str:
        count = summed([(self._count(x.rows), per_row(x.shape))])
        return f"(size_t){count} * sizeof({'real' if x.role is Role.SEED else 'int32_t'})"

    def _workspace_bytes(self) -> list[str]:
        made = [*(self.signature.given[key] for key in self.plain), *self.derived]
        return [
            f"size_t {self.name}_workspace_bytes(const {self.name}_batch *batch) {{",
            f"ptrdiff_t counts[{len(self.forms.counts)}] = {{0}};",
            "if (!counted(batch, counts)) return 0;",
            "size_t bytes = exact_bytes(counts);",
            *self._with_table("bytes = most_bytes(bytes, tabulated_bytes(counts));"),
            *(f"bytes += padded_bytes({self._bytes(x)});" for x in made),
            f"return {ALIGNMENT} + bytes;",
            "}",
        ]

    def _apply(self) -> list[str]:
        layout = self.layout
        lines = [
            f"int {self.name}_apply(const {self.name}_batch *batch, void *workspace) {{",
            f"ptrdiff_t counts[{len(self.forms.counts)}] = {{0}};",
            layout.refusal("!counted(batch, counts)", "TOO_LARGE"),
            layout.refusal("!workspace", "MISSING"),
            *layout.checks(),
            "",
            f"void *given[{len(self.forms.given)}] = {{0}};",
            "void *const nothing = taken(&workspace, 0);",
        ]
        for key, member in layout.arrays.items():
            if key in self.plain:
                value = f"samples_or_zeros({layout.array(key)}, {self._count(member.rows)}, &workspace)"
            else:
                value = f"or_else({layout.array(key)}, nothing)"
            lines.append(f"{self._given(key)} = {value};")
        lines += [f"{self._given(x.key)} = taken(&workspace, {self._bytes(x)});" for x in self.derived]
        lines += self._derivations()
        arguments, done = "given, counts, taken(&workspace, 0)", f"return {layout.prefix}_OK;"
        lines += self._with_table(f"if (!tabulated_call({arguments})) {done}")
        return [*lines, f"exact_call({arguments});", done, "}"]

    def _derivations(self) -> Iterator[str]:
        """Statements that fill the `derived` arrays."""
        given, count = self._given, self._count
        for key in self.attending:
            found = ", ".join(given(role.of(key)) for role in BLOCK_ROLES)
            yield f"list_blocks({given(Role.SAMPLE.of(key))}, {count(key)}, {BLOCK_SIZE}, {found});"
        for key in self.signature.reversed:
            ends = ", ".join(given(role.of(key)) for role in (Role.SOURCE, Role.TARGET))
            shift = self.signature.given.get(Role.SHIFT.of(key))
            shifts = f"{given(shift.key)}, {shift.shape[1]}" if shift else "NULL, 0"
            found = f"list_opposites({ends}, {shifts}, {count(key)}, {given(Role.REVERSE.of(key))})"
            yield self.layout.refusal(f"!{found}", "NO_OPPOSITE")
        for key, (sets, indices) in self.signature.replicas.items():
            seeds = given(Role.SEED.of(replica(key, key)))
            yield f"fill({seeds}, {count(replica(key, key))}, 0);"
            yield f"{self._ranked(key, seeds)};"
            parts = [("NULL", rows, "0", Role.ORIGINAL.of(replica(key, rows))) for rows in sets]
            parts += [(given(x.key), x.rows, count(str(x.into)), replica(key, x.key)) for x in indices]
            for source, rows, stride, own in parts:
                width = per_row(self.signature.arguments[own].shape)
                each, total = (summed([(count(x), width)]) for x in (rows, replica(key, rows)))
                yield f"replicate({source}, {each}, {stride}, {total}, {given(own)});"
