"""The public functions of a model without sets, which take rows in the flat layout."""

from emlpc.backends.c.descriptions import about_port, real_type
from emlpc.backends.c.forms import ALIGNMENT, Forms
from emlpc.backends.c.kernels import indented
from emlpc.backends.c.lowering import FEW_ROWS, NATIVE, ONE_ROW
from emlpc.backends.c.names import Identifiers, comment, library_name
from emlpc.backends.interface import flat_columns, interface_of
from emlpc.backends.target import Build
from emlpc.ir import tensors as t
from emlpc.ir.build import concat, part
from emlpc.ir.program import Program
from emlpc.ir.rewriting import transformed
from emlpc.ir.sizes import BATCH
from emlpc.ir.tensors import DType, Tensor
from emlpc.loops.plan.simplify import Results

_X, _Y = "flat:x", "flat:y"  # no input has such a name
_MOST_ROWS = 256  # at a time, so that the workspace stays small
_PADDED_ROWS = 16  # `padded_rows` of one row


class FlatEntries:
    """The form `single` takes one row. The form `many`, if it differs, takes tiles of rows."""

    def __init__(self, build: Build) -> None:
        self.name, self.interface = library_name(build.name), interface_of(build.graph)
        inputs = self.interface.inputs
        self.columns = flat_columns(inputs)
        self.width = sum(port.size for port in inputs.values())
        self.outputs = sum(port.size for port in self.interface.outputs.values())
        self.labels = {name: port for name, port in inputs.items() if port.labels}
        self.forms = Forms(build, {}, [_X, _Y, *self.labels], [BATCH])
        self.forms.add("single", self._flat_results(build.program(ONE_ROW)), one_row=True)
        self.forms.add("many", self._flat_results(build.program(NATIVE)))

    def _flat_results(self, program: Program) -> Results:
        x = Tensor(t.Argument(_X), (), (BATCH, self.width))

        def from_x(y: Tensor) -> Tensor:
            if not isinstance(y.op, t.Argument) or y.dtype is DType.INDEX:
                return y
            return part(x, 1, self.columns[y.op.name].start, self.columns[y.op.name].stop)

        return {_Y: concat(list(transformed(program.outputs, from_x).values()), 1)}

    @property
    def one_row_bytes(self) -> int:
        """The workspace's size for one row. A header cannot call `single_bytes`, so this repeats its sum."""
        single = self.forms.listings[0]
        numbers = single.shared[0] + _PADDED_ROWS * sum(single.shared[1:]) + single.tile
        labels = sum(ALIGNMENT + 4 * port.size for port in self.labels.values())
        return ALIGNMENT + labels + numbers * self.forms.dtype.itemsize

    def declarations(self) -> str:
        prefix, real, scope = self.name.upper(), real_type(self.forms.dtype.name), Identifiers()
        parts = [
            comment("The numbers in one row of x, and of y.")
            + f"\n#define {prefix}_INPUT_SIZE {self.width}\n#define {prefix}_OUTPUT_SIZE {self.outputs}"
        ]
        for side, array, ports in ("IN", "x", self.interface.inputs), ("OUT", "y", self.interface.outputs):
            lines = [comment(f"Where each {side.lower()}put starts in a row of {array}, and its size.")]
            for name, place in flat_columns(ports).items():
                macro = scope.new(f"{side}_{name}".upper())
                lines += [
                    comment(about_port(name, ports[name], side == "IN")),
                    f"#define {prefix}_{macro} {place.start}",
                    f"#define {prefix}_{scope.new(f'{macro}_SIZE')} {ports[name].size}",
                ]
            parts.append("\n".join(lines))
        bad_label = " A row with an index that is no label's gets NaN for every output." * bool(self.labels)
        return "\n\n".join(
            [
                *parts,
                comment("The workspace for one row, as a constant for a static array.")
                + f"\n#define {prefix}_WORKSPACE_BYTES {self.one_row_bytes}",
                comment("The workspace for calls with up to this many rows.")
                + f"\nsize_t {self.name}_workspace_bytes(size_t rows);",
                comment(
                    f"From x[rows][{self.width}] to y[rows][{self.outputs}], which must not overlap."
                    f"{bad_label} The workspace may have any alignment and contents. Calls that run at"
                    " the same time need one each."
                )
                + f"\nvoid {self.name}_apply(const {real} *x, {real} *y, size_t rows, void *workspace);",
            ]
        )

    def definitions(self) -> str:
        one_row = f"{self.name.upper()}_WORKSPACE_BYTES"
        label_bytes = sum(4 * port.size for port in self.labels.values())
        beside = f"{ALIGNMENT * (1 + len(self.labels))} + {label_bytes} * (size_t)n"
        columns = [
            f"x + {self.columns[name].start}, n, {self.width}, {port.size}, {len(port.labels or ())}"
            for name, port in self.labels.items()
        ]
        return indented(
            [
                "/* How many of the rows that are left to take next. */",
                "static ptrdiff_t next_rows(size_t rows) {",
                f"if (!FAST_FORMS || rows <= {FEW_ROWS}) return 1;",
                f"return rows < {_MOST_ROWS} ? (ptrdiff_t)rows : {_MOST_ROWS};",
                "}",
                "",
                f"size_t {self.name}_workspace_bytes(size_t rows) {{",
                "#if FAST_FORMS",
                "const ptrdiff_t n = next_rows(rows);",
                f"if (n > 1) return most_bytes({one_row}, {beside} + many_bytes(&n));",
                "#endif",
                "(void)rows;",
                f"return {one_row};",
                "}",
                "",
                f"void {self.name}_apply(const real *x, real *y, size_t rows, void *workspace) {{",
                "while (rows > 0) {",
                "const ptrdiff_t n = next_rows(rows);",
                "void *rest = workspace;",
                f"void *given[{2 + len(columns)}] = {{(void *)x, y}};",
                *(f"given[{k}] = read_labels({where}, &rest);" for k, where in enumerate(columns, 2)),
                "#if FAST_FORMS",
                "(n > 1 ? many_call : single_call)(given, &n, taken(&rest, 0));",
                "#else",
                "single_call(given, &n, taken(&rest, 0));",
                "#endif",
                *(f"spoil_bad_rows({where}, y, {self.outputs});" for where in columns),
                f"x += n * {self.width};",
                f"y += n * {self.outputs};",
                "rows -= (size_t)n;",
                "}",
                "}",
            ]
        )
