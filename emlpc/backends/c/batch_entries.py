"""The public functions of a model with sets.

They check the batch, and make what the program needs beside it: the samples of a single sample's elements,
and attention's pairs. Those lie at the start of the workspace.
"""

from collections.abc import Callable

from emlpc.backends.c.batch_layout import BatchLayout, output_name
from emlpc.backends.c.forms import ALIGNMENT, Forms
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import NATIVE, tabulated_program, target_sets
from emlpc.backends.c.names import comment, library_name
from emlpc.backends.interface import interface_of
from emlpc.backends.target import Build
from emlpc.ir.program import Program
from emlpc.ir.signature import Role
from emlpc.ir.sizes import Part, Symbol
from emlpc.loops.plan.simplify import Results
from emlpc.samples.interface import Interface

_ENDS = Role.PAIR_SOURCE, Role.PAIR_TARGET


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
        given = [*layout.arrays, *(role.of(key) for key in self.attending for role in _ENDS)]
        counts = [*layout.counts, *map(Part.PAIR.of, self.attending)]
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
        row_bytes = 2 * (itemsize * (in_workspace + in_arrays) + 8 * len(self.forms.counts))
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
            values[Part.PAIR.of(key)] = f"pair_count({owners}, {self._count(key)})"
        for rows, value in values.items():
            lines += [f"if (is_too_large({value})) return 0;", f"{self._count(rows)} = (ptrdiff_t){value};"]
        return [*lines, "return 1;", "}"]

    def _workspace_bytes(self) -> list[str]:
        indices = [*self.plain.values(), *(Part.PAIR.of(key) for key in self.attending for _ in _ENDS)]
        return [
            f"size_t {self.name}_workspace_bytes(const {self.name}_batch *batch) {{",
            f"ptrdiff_t counts[{len(self.forms.counts)}] = {{0}};",
            "if (!counted(batch, counts)) return 0;",
            "size_t bytes = exact_bytes(counts);",
            *self._with_table("bytes = most_bytes(bytes, tabulated_bytes(counts));"),
            *(f"bytes += padded_bytes((size_t){self._count(rows)} * sizeof(int32_t));" for rows in indices),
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
        for key in self.attending:
            ends, owners = [self._given(role.of(key)) for role in _ENDS], self._given(Role.SAMPLE.of(key))
            size = f"(size_t){self._count(Part.PAIR.of(key))} * sizeof(int32_t)"
            lines += [f"{end} = taken(&workspace, {size});" for end in ends]
            lines.append(f"list_pairs({owners}, {self._count(key)}, {', '.join(ends)});")
        arguments, done = "given, counts, taken(&workspace, 0)", f"return {layout.prefix}_OK;"
        lines += self._with_table(f"if (!tabulated_call({arguments})) {done}")
        return [*lines, f"exact_call({arguments});", done, "}"]
