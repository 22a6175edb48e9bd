"""The public functions of a model with sets.

They check the batch, and make what the program needs beside it: the samples of a single sample's elements,
attention's pairs, and a table's knots. Those lie at the start of the workspace.
"""

from collections.abc import Callable, Mapping

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.batch_layout import BatchLayout, output_name
from emlpc.backends.c.forms import ALIGNMENT, Forms, prepared
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import homes_of, native_program
from emlpc.backends.c.names import comment
from emlpc.backends.interface import interface_of
from emlpc.ir import tensors as t
from emlpc.ir.blocks import BlockGraph, Scaler
from emlpc.ir.program import Program
from emlpc.ir.sets import Edges, Plain
from emlpc.ir.sizes import Symbol
from emlpc.loops.simplify import Results
from emlpc.lower.tables import KNOT, KNOTS, knot_counts, tabulated_blocks
from emlpc.samples.interface import Interface

_MOST_ROWS = 2**31 - 1


class BatchEntries:
    """The form `exact` serves any batch. In float32, the form `tabulated` may be tried before it.

    `results` and `interface` are for a caller that wants more of the program than the graph's outputs.
    """

    def __init__(
        self,
        graph: BlockGraph,
        scalers: Mapping[str, Scaler] | None,
        weights: Mapping[str, Array],
        name: str,
        dtype: np.dtype,
        results: Callable[[Program], Results] = lambda program: program.outputs,
        interface: Interface | None = None,
    ) -> None:
        self.name, self.interface = name, interface or interface_of(graph)
        self.layout = BatchLayout(self.interface, name, dtype)
        self.plain = [key for key, one in self.interface.sets.items() if isinstance(one, Plain)]
        self.attending = self.interface.tabled
        ends = [f"{key}.pair.{end}" for key in self.attending for end in ("source", "target")]
        pairs = [Symbol(f"{key}.pair") for key in self.attending]
        given, counts = [*self.layout.arrays, *ends, KNOTS], [*self.layout.counts, *pairs, KNOT]
        self.forms = Forms(dtype, homes_of(graph), given, counts)

        def add(form: str, program: Program) -> None:
            outputs = {output_name(key): y for key, y in results(program).items()}
            self.forms.add(form, prepared(outputs, weights))

        add("exact", native_program(graph, scalers, False))
        self.has_table = False
        if dtype == np.float32 and tabulated_blocks(graph):
            program = native_program(graph, scalers, True)
            self.has_table = any(s.tensor.op == t.Argument(KNOTS) for s in program.statements)
            if self.has_table:
                add("tabulated", program)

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
        parts = self._ladder(), self._counted(), self._workspace_bytes(), self._apply()
        return "\n".join(indented(lines) for lines in parts if lines)

    def _count(self, rows: str | Symbol) -> str:
        return f"counts[{self.forms.counts.index(Symbol(rows) if isinstance(rows, str) else rows)}]"

    def _given(self, key: str) -> str:
        return f"given[{self.forms.given.index(key)}]"

    def _with_table(self, lines: list[str]) -> list[str]:
        return ["#if FAST_FORMS", *lines, "#endif"] if self.has_table else []

    def _ladder(self) -> list[str]:
        sizes = knot_counts(_MOST_ROWS)
        edges = [self._count(key) for key, one in self.interface.sets.items() if isinstance(one, Edges)]
        return self._with_table(
            [
                "/* The sizes of table to try in turn. One pays from two edges for each knot on. */",
                f"static const ptrdiff_t table_knots[] = {{{', '.join(map(str, sizes))}}};",
                "",
                "static int is_worth_trying(size_t table, const ptrdiff_t *counts) {",
                f"if (table >= {len(sizes)}) return 0;",
                f"return {' || '.join(f'{count} >= 2 * table_knots[table]' for count in edges)};",
                "}",
            ]
        )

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
            owners = layout.array(f"{key}.sample")
            values[Symbol(f"{key}.pair")] = f"pair_count({owners}, {self._count(key)})"
        for rows, value in values.items():
            lines += [f"if (is_too_large({value})) return 0;", f"{self._count(rows)} = (ptrdiff_t){value};"]
        return [*lines, "return 1;", "}"]

    def _workspace_bytes(self) -> list[str]:
        indices = [self._count(key) for key in self.plain]
        indices += [self._count(f"{key}.pair") for key in self.attending for _ in ("source", "target")]
        knots = f"(size_t){self._count(KNOT)} * sizeof(real)"
        return [
            f"size_t {self.name}_workspace_bytes(const {self.name}_batch *batch) {{",
            f"ptrdiff_t counts[{len(self.forms.counts)}] = {{0}};",
            "if (!counted(batch, counts)) return 0;",
            "size_t bytes = exact_bytes(counts);",
            *self._with_table(
                [
                    "for (size_t table = 0; is_worth_trying(table, counts); table++) {",
                    f"{self._count(KNOT)} = table_knots[table];",
                    f"bytes = most_bytes(bytes, padded_bytes({knots}) + tabulated_bytes(counts));",
                    "}",
                ]
            ),
            *(f"bytes += padded_bytes((size_t){count} * sizeof(int32_t));" for count in indices),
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
            if key.endswith(".sample"):
                value = f"samples_or_zeros({layout.array(key)}, {self._count(member.rows)}, &workspace)"
            else:
                value = f"or_else({layout.array(key)}, nothing)"
            lines.append(f"{self._given(key)} = {value};")
        for key in self.attending:
            ends = [self._given(f"{key}.pair.{end}") for end in ("source", "target")]
            size = f"(size_t){self._count(f'{key}.pair')} * sizeof(int32_t)"
            lines += [f"{end} = taken(&workspace, {size});" for end in ends]
            lines.append(
                f"list_pairs({self._given(f'{key}.sample')}, {self._count(key)}, {', '.join(ends)});"
            )
        knots = self._count(KNOT)
        tables = [
            "double too_few = 0;",
            "for (size_t table = 0; is_worth_trying(table, counts); table++) {",
            "if (table_knots[table] <= too_few) continue;",
            f"{knots} = table_knots[table];",
            "void *rest = workspace;",
            f"real *const knots = taken(&rest, (size_t){knots} * sizeof(real));",
            f"for (ptrdiff_t k = 0; k < {knots}; k++) knots[k] = (real)k;",
            f"given[{len(self.forms.given) - 1}] = knots;",
            "const int missed_by = tabulated_call(given, counts, taken(&rest, 0));",
            f"if (!missed_by) return {layout.prefix}_OK;",
            f"too_few = {knots} * pow(missed_by, 1.0 / 6); /* the error falls as the step's sixth power */",
            "}",
        ]
        last = ["exact_call(given, counts, taken(&workspace, 0));", f"return {layout.prefix}_OK;", "}"]
        return [*lines, *self._with_table(tables), *last]
