"""The forms of one model in the C target. They share their kernels and their constant arrays.

A form called NAME is two functions. `given` has the caller's arrays, and `counts` each set's rows:

    size_t NAME_bytes(const ptrdiff_t *counts)                                    of its workspace
    int NAME_call(void *const *given, const ptrdiff_t *counts, void *workspace)   0, unless a table fails

Every form but the first is only there for speed, and is compiled only if `FAST_FORMS` is 1.
"""

import textwrap
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.backends.c.kernels import Kernels, indented
from emlpc.backends.c.knots import entry_points
from emlpc.backends.c.loops import literal
from emlpc.backends.c.lowering import folded
from emlpc.backends.c.program import CListing
from emlpc.backends.target import Build
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sizes import Symbol
from emlpc.loops.cpu.buffers import Buffer
from emlpc.loops.cpu.scheduler import scheduled
from emlpc.loops.cpu.steps import Schedule
from emlpc.loops.plan.simplify import Results, simplified
from emlpc.loops.plan.stages import TargetSets

ALIGNMENT = 64  # bytes; each part of the workspace starts at a multiple of it


class Forms:
    """`given` and `counts` name the entries of the two C arrays."""

    def __init__(
        self, build: Build, targets: TargetSets, given: Sequence[str], counts: Sequence[Symbol]
    ) -> None:
        self.dtype, self.given, self.counts = np.dtype(build.dtype), list(given), list(counts)
        self._weights, self._targets = build.weights, targets
        self.listings: list[CListing] = []
        self.constant_bytes = 0  # of the first form
        self._kernels = Kernels(self.dtype.itemsize)
        self._constants: dict[tuple[bool, bytes], str] = {}
        self._texts: list[str] = []

    @property
    def text(self) -> str:
        first, *others = self._texts
        return "\n".join([first, *(f"#if FAST_FORMS\n{text}#endif\n" for text in others)])

    def add(
        self,
        name: str,
        results: Results,
        one_row: bool = False,
        revised: Callable[[Schedule], Schedule] = lambda schedule: schedule,
    ) -> None:
        results, fixed = folded(simplified(results, noisy=False), self._weights)
        known_kernels = len(self._kernels.numbers)
        schedule = revised(scheduled(results, self._targets, one_row))
        walks = entry_points(schedule, name, self._kernels, "SOMETIMES ")
        constants: list[str] = []
        arrays = [self._address(buffer, fixed, constants) for buffer in walks.arrays]
        kernels = self._kernels.definitions()[known_kernels:]
        self._texts.append("\n".join([*constants, *kernels, walks.text, self._entries(name, walks, arrays)]))
        self.listings.append(walks)

    def _address(self, buffer: Buffer, fixed: Mapping[str, Array], definitions: list[str]) -> str:
        """`definitions` gains the array, if it is a new constant."""
        values = fixed.get(buffer.name) if buffer.constant is None else buffer.constant
        if values is None:
            return f"given[{self.given.index(buffer.name)}]"
        with np.errstate(over="ignore"):
            array = np.ravel(values).astype(np.int32 if buffer.is_index else self.dtype)
        if buffer.constant is None and np.isinf(array[np.isfinite(np.ravel(values))]).any():
            message = "a weight, or a product of weights, is too large for float32"
            raise Fault(Code.NOT_FINITE, message, "build with `--dtype float64`")
        key = buffer.is_index, array.tobytes()
        if key not in self._constants:
            self._constants[key] = f"constant{len(self._constants)}"
            definitions.append(_definition(self._constants[key], array))
            self.constant_bytes += 0 if self.listings else array.nbytes
        return f"(void *){self._constants[key]}"

    def _entries(self, name: str, walks: CListing, arrays: Sequence[str]) -> str:
        rows = ["1", *(f"counts[{self.counts.index(rows)}]" for rows in walks.sets)]
        sizes = f"const ptrdiff_t sizes[] = {{{', '.join(rows)}}};"
        return indented(
            [
                f"SOMETIMES size_t {name}_bytes(const ptrdiff_t *counts) {{",
                sizes,
                "(void)counts;",
                f"return (size_t){name}_workspace(sizes, 1) * sizeof(real);",
                "}",
                "",
                f"static int {name}_call(void *const *given, const ptrdiff_t *counts, void *workspace) {{",
                sizes,
                "void *const arrays[] = {",
                *textwrap.wrap(", ".join(arrays), 104),
                "};",
                "const struct call call = {",
                ".arrays = arrays, .sizes = sizes, .workspace = workspace, .threads = 1",
                "};",
                "(void)given, (void)counts;",
                f"return {name}_run(&call, 0);",
                "}",
            ]
        )


def _definition(name: str, array: Array) -> str:
    """C has no empty arrays, so one is given a zero."""
    is_index = array.dtype.kind == "i"
    numbers = [str(x) if is_index else literal(x, array.itemsize) for x in array.tolist()] or ["0"]
    rows = "".join(f"  {', '.join(numbers[k : k + 6])},\n" for k in range(0, len(numbers), 6))
    kind = "const int32_t" if is_index else "_Alignas(VECTOR_BYTES) const real"
    return f"static {kind} {name}[{len(numbers)}] = {{\n{rows}}};\n"
