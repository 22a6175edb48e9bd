"""What a reader is asked for, and what it yields.

A reader finds the keys of the data and parses them. It does not judge the values: shapes, labels, defaults
and finiteness are checked afterwards, in one way for all formats.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.samples.records import matching

CHUNK_BYTES = 2**21  # about how much of a file one chunk holds

LINE, NAME, ROW = "/line", "/name", "/row"  # the columns that keep `Chunk.lines`, `.names` and `.rows`


@dataclass(frozen=True)
class Field:
    """One value that is wanted of the data, for each sample or for each element of the set `per`.

    `size` counts its entries, and is 0 if any number will do. A table may have one of `other_sizes` instead.
    A `text` field holds labels or names, which a table must not parse as numbers. A `timed` one has an axis
    of times after its rows. Among arrays, one row of a `shared` field serves all the samples.
    """

    size: int
    per: str | None = None
    required: bool = False
    text: bool = False
    other_sizes: tuple[int, ...] = ()
    timed: bool = False
    shared: bool = False
    default: Sequence[float | str] = ()  # for a sample that leaves it empty in all the rows of its elements


@dataclass(frozen=True)
class Request:
    """The wanted fields by name, and the user's options.

    `sets` are those whose sizes the data may state, as `Atom_count`. `elements` is the one, if any, whose
    elements are a structure's atoms or a table's rows.
    """

    fields: Mapping[str, Field]
    sets: Sequence[str] = ()
    elements: str | None = None
    columns: Mapping[str, Sequence[str]] = field(default_factory=dict)  # `--columns`
    sample: str | None = None  # `--sample`
    types: Sequence[str] = ()  # `--types`
    scaled: Sequence[str] = ()  # the names that `--scale` multiplies

    def keys(self, name: str) -> Sequence[str]:
        return self.columns.get(name, (name,))

    @cached_property
    def taken(self) -> frozenset[str]:
        """The keys that are asked for. None of them serves as another spelling of a second one."""
        return frozenset(key for name in self.fields for key in self.keys(name))

    def hint(self, name: str, present: Sequence[str], what: str = "KEY") -> str:
        """Say what to do if the data lacks a field. One that an option asks for has no name to give."""
        option = f"; `--columns {name}={what}` reads another" if name.isidentifier() else ""
        return f"it has {listed(present)}{option}"

    def serving(self, key: str, names: Iterable[str]) -> list[str]:
        """Find the data's names that serve for a key."""
        return matching(key, names, self.taken)


@dataclass(frozen=True)
class Chunk:
    """A run of `size` samples that all have the same fields, from the sample `first` of `source` on.

    A column's first axis is the samples or, for a field per a set, their elements, one sample after another.
    Its other axes and its dtype are the data's own. In a table, a missing number is NaN.
    """

    source: str
    first: int
    size: int
    columns: Mapping[str, Array]
    counts: Mapping[str, Array]  # for each set whose sizes the data gives, its elements in each sample
    keys: Mapping[str, Sequence[str]]  # for each field in `columns`, the data's own keys or columns
    ignored: Sequence[str] = ()  # the data's other keys
    lines: Array | None = None  # in a text file, where each sample starts
    rows: Array | None = None  # in a table, the line of each element, or of each sample if there is no set
    names: Array | None = None  # in a table of elements, each sample's name
    boxes: Array | None = None  # for structures, (size, 3, 3): all three cell vectors, periodic or not
    pbc: Array | None = None  # for structures, (size, 3): whether they repeat along each
    warning: str = ""  # which is given once, and again by a run from the cache

    def place(self, sample: int, element: int | None = None, name: str = "", entry: int = 0) -> str:
        """Say where a value stands: a sample of this chunk, its element, a field and its entry."""
        if self.rows is not None and (self.names is None or element is not None):
            row = sample if element is None else sum(c[:sample].sum() for c in self.counts.values()) + element
            keys = self.keys.get(name, ())
            column = f", column {quoted(keys[entry])}" if entry < len(keys) else ""
            return f"{self.source}, row {self.rows[row]}{column}"
        if self.names is not None:
            return f"{self.source}, sample {quoted(str(self.names[sample]))}"
        line = None if self.lines is None else self.lines[sample]
        return sample_place(self.source, self.first + sample, line, element)


def sample_place(source: str, sample: int, line: int | None = None, element: int | None = None) -> str:
    within = "" if element is None else f", element {element}"
    return f"{source}, sample {sample}{within} (counting from 0{f'; line {line}' if line else ''})"


def bad_data(place: str, problem: str, hint: str = "") -> Fault:
    return Fault(Code.DATA, f"{place}: {problem}", hint)


def quoted(text: str) -> str:
    """A user's text, short and harmless on a terminal."""
    shown = "".join(c if c.isprintable() else "?" for c in text[:40])
    return f"`{shown}{'...' * (len(text) > 40)}`"


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12) or "none"
