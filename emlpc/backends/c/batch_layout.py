"""The struct in which a caller gives a batch of a model with sets, and the checks of what it holds."""

from typing import NamedTuple

from emlpc.backends.c.descriptions import about_port, about_set, real_type
from emlpc.backends.c.names import Identifiers, comment
from emlpc.ir import sets
from emlpc.ir.signature import Role, Signature
from emlpc.ir.sizes import BATCH, Symbol, per_row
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
    "NO_OPPOSITE": "An edge lacks its opposite, which `reverse` reads.",
}
_ABOUT = {
    Role.SAMPLE: "Each one's sample, ascending. NULL will do for one sample.",
    Role.SOURCE: "Indices into all the batch's {}.",
    Role.TARGET: "Indices into all the batch's {}, ascending.",
    Role.SHIFT: "Whole numbers: the edge comes from the source's position + shift @ cell.",
}


def output_name(name: str) -> str:
    """Return an output's key among a call's arrays. An input may have the same name."""
    return f"output:{name}"


class Member(NamedTuple):
    """An array of the struct, with `width` entries for each of its `rows`."""

    name: str
    rows: Symbol
    width: int


class BatchLayout:
    """`counts` has the struct's member for each set, and `arrays` for each argument and result."""

    def __init__(self, interface: Interface, name: str, dtype: str) -> None:
        self.interface, self.name, self.prefix = interface, name, name.upper()
        self.signature, self._scope, self._real = Signature(interface), Identifiers(), real_type(dtype)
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
        for x in self.signature.given.values():
            if x.role in _ABOUT and x.owner == key:
                member = Member(self._scope.new(x.key), rows, per_row(x.shape))
                kind = f"const {self._real if x.into is None else 'int32_t'}"
                self._add(x.key, member, kind, _ABOUT[x.role].format(x.into))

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

    def count(self, rows: str) -> str:
        return f"counts[{list(self.counts).index(Symbol(rows))}]"

    def refusal(self, condition: str, status: str) -> str:
        return f"if ({condition}) return {self.prefix}_{status};"

    def checks(self) -> list[str]:
        """Statements that return a status, unless every array is there and every index is good."""
        samples, given, lines = self.count(BATCH), self.signature.given, []
        for key, member in self.arrays.items():
            is_optional = key in given and given[key].role is Role.SAMPLE
            needed = f"{self.count(member.rows)} > 0" + f" && {samples} != 1" * is_optional
            lines.append(self.refusal(f"!{self.array(key)} && {needed}", "MISSING"))
        for key, x in given.items():
            array, count = self.array(key), f"{self.count(x.rows)} * {per_row(x.shape)}"
            if x.into is not None:
                limit = self.count(x.into) if isinstance(x.into, Symbol) else x.into
                status = "BAD_LABEL" if x.role is Role.INPUT else "BAD_INDEX"
                lines.append(self.refusal(f"{array} && !are_within({array}, {count}, {limit}, 0)", status))
            if x in self.signature.parents.values():
                lines.append(self.refusal(f"{array} && !is_sorted({array}, {count})", "UNSORTED"))
        for name, one in self.interface.sets.items():
            if isinstance(one, sets.Edges):
                ends = {Role.SOURCE: one.source, Role.TARGET: one.target}
                keys = (key for end, there in ends.items() for key in (end.of(name), Role.SAMPLE.of(there)))
                stay = f"stay_in_samples({', '.join(map(self.array, keys))}, {self.count(name)})"
                lines.append(self.refusal(f"!{stay}", "ACROSS_SAMPLES"))
            elif name in self.interface.nonempty:
                found = f"samples_with_elements({self.array(Role.SAMPLE.of(name))}, {self.count(name)})"
                lines.append(self.refusal(f"{found} < {samples}", "EMPTY_SET"))
        return lines
