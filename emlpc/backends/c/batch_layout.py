"""The struct in which a caller gives a batch of a model with sets, and the checks of what it holds."""

from typing import NamedTuple

import numpy as np

from emlpc.backends.c.descriptions import about_port, about_set, real_type
from emlpc.backends.c.names import Scope, comment
from emlpc.ir import sets
from emlpc.ir.sizes import BATCH, Symbol
from emlpc.samples.interface import Interface
from emlpc.samples.ports import Port

_STATUSES = {
    "OK": "The outputs are written.",
    "TOO_LARGE": "A count is 2^31 or more, or the workspace would not fit in the address space.",
    "MISSING": "The workspace is NULL, or an array that should hold numbers.",
    "BAD_INDEX": "An index of a sample or an element is outside its set.",
    "UNSORTED": "Elements are not sorted by sample, or edges by target.",
    "ACROSS_SAMPLES": "An edge joins two samples.",
    "BAD_LABEL": "An input holds an index that is no label's.",
    "EMPTY_SET": "A sample has no elements in a set whose mean position the model needs.",
}


def output_name(name: str) -> str:
    """Of an output, among a call's arrays. An input may have the same name."""
    return f"output:{name}"


class Member(NamedTuple):
    """An array of the struct, with `width` entries for each of its `rows`."""

    name: str
    rows: Symbol
    width: int


class BatchLayout:
    """`counts` has the struct's member for each set, and `arrays` for each argument and result."""

    def __init__(self, interface: Interface, name: str, dtype: np.dtype) -> None:
        self.interface, self.name, self.prefix = interface, name, name.upper()
        self._scope, self._real = Scope(), real_type(dtype)
        self.counts = {BATCH: self._scope.new("samples")}
        self.arrays: dict[str, Member] = {}
        self._lines = ["  size_t samples;"]
        for key, one in interface.sets.items():
            self._add_set(key, one)
        for is_input, ports in (True, interface.inputs), (False, interface.outputs):
            self._lines.append("")
            for key, port in ports.items():
                self._add_port(key, port, is_input)

    def _add_set(self, key: str, one: sets.Set) -> None:
        rows = Symbol(key)
        self.counts[rows] = self._scope.new(f"{key}_count")
        self._lines += ["", comment(about_set(key, one), "  "), f"  size_t {self.counts[rows]};"]

        def add(part: str, kind: str, width: int, about: str) -> None:
            self._add(f"{key}.{part}", Member(self._scope.new(f"{key}_{part}"), rows, width), kind, about)

        if not isinstance(one, sets.Edges):
            add("sample", "const int32_t", 1, "Each one's sample, ascending. NULL will do for one sample.")
            return
        add("source", "const int32_t", 1, f"Indices into all the batch's {one.source}.")
        add("target", "const int32_t", 1, f"Indices into all the batch's {one.target}, ascending.")
        if isinstance(one, sets.Neighbours) and one.cell:
            vectors = self.interface.inputs[one.cell].size // self.interface.inputs[one.position].size
            about = "Whole numbers: the edge comes from the source's position + shift @ cell."
            add("shift", f"const {self._real}", vectors, about)

    def _add_port(self, key: str, port: Port, is_input: bool) -> None:
        rows = Symbol(port.per) if port.per else BATCH
        member = Member(self._scope.new(f"{'in' if is_input else 'out'}_{key}"), rows, port.size)
        kind = f"const {'int32_t' if port.labels else self._real}" if is_input else self._real
        self._add(key if is_input else output_name(key), member, kind, about_port(key, port, is_input))

    def _add(self, key: str, member: Member, kind: str, about: str) -> None:
        self.arrays[key] = member
        shape = f"[{self.counts[member.rows]}]" + f"[{member.width}]" * (member.width != 1)
        self._lines += [comment(f"{shape} {about}", "  "), f"  {kind} *{member.name};"]

    def declarations(self) -> str:
        about = "Samples, joined: each set's elements lie sample after sample. Outputs must overlap nothing."
        statuses = (f"{comment(text, '  ')}\n  {self.prefix}_{key}," for key, text in _STATUSES.items())
        return "\n".join(
            [
                comment(about),
                f"typedef struct {self.name}_batch {{",
                *self._lines,
                f"}} {self.name}_batch;",
                "",
                "enum {",
                "\n".join(statuses).removesuffix(","),
                "};",
            ]
        )

    def array(self, key: str) -> str:
        return f"batch->{self.arrays[key].name}"

    def count(self, rows: Symbol) -> str:
        return f"counts[{list(self.counts).index(rows)}]"

    def refusal(self, condition: str, status: str) -> str:
        return f"if ({condition}) return {self.prefix}_{status};"

    def checks(self) -> list[str]:
        """Statements that return a status, unless every array is there and every index is good."""
        samples = self.count(BATCH)
        lines = []
        for key, member in self.arrays.items():
            needed = f"{self.count(member.rows)} > 0" + f" && {samples} != 1" * key.endswith(".sample")
            lines.append(self.refusal(f"!{self.array(key)} && {needed}", "MISSING"))
        for name, one in self.interface.sets.items():
            lines += self._edge_checks(name, one) if isinstance(one, sets.Edges) else self._set_checks(name)
        for name, port in self.interface.inputs.items():
            if port.labels:
                count = f"{self.count(self.arrays[name].rows)} * {port.size}"
                within = f"are_within({self.array(name)}, {count}, {len(port.labels)}, 0)"
                lines.append(self.refusal(f"!{within}", "BAD_LABEL"))
        return lines

    def _set_checks(self, name: str) -> list[str]:
        owners, count, samples = self.array(f"{name}.sample"), self.count(Symbol(name)), self.count(BATCH)
        lines = [
            self.refusal(f"{owners} && !are_within({owners}, {count}, {samples}, 0)", "BAD_INDEX"),
            self.refusal(f"{owners} && !is_sorted({owners}, {count})", "UNSORTED"),
        ]
        if name in self.interface.nonempty:
            lines.append(self.refusal(f"samples_with_elements({owners}, {count}) < {samples}", "EMPTY_SET"))
        return lines

    def _edge_checks(self, name: str, edges: sets.Edges) -> list[str]:
        count, lines, ends = self.count(Symbol(name)), [], []
        for end, elements in ("source", edges.source), ("target", edges.target):
            indices = self.array(f"{name}.{end}")
            within = f"are_within({indices}, {count}, {self.count(Symbol(elements))}, 0)"
            lines.append(self.refusal(f"!{within}", "BAD_INDEX"))
            ends += [indices, self.array(f"{elements}.sample")]
        return [
            *lines,
            self.refusal(f"!is_sorted({self.array(f'{name}.target')}, {count})", "UNSORTED"),
            self.refusal(f"!stay_in_samples({', '.join(ends)}, {count})", "ACROSS_SAMPLES"),
        ]
