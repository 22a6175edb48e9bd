"""What a model wants of a data file, and how a refusal is worded."""

import re
from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.backends.interface import interface_of
from emlpc.diagnostics import Code, Fault
from emlpc.ir.sets import Label, Lattice
from emlpc.model import Model
from emlpc.training.axes import written_axes

Arrays = Mapping[str, Array]
Columns = Mapping[str, Sequence[str]]

LARGEST = 1e150  # so that squares are finite
SKIP_HINT = "`--skip-missing` leaves an output's missing values out of the loss"
_GAPS = frozenset(["", "nan", "na", "n/a", "#n/a", "null", "none"])


class Field(NamedTuple):
    """An input or output in a data file: (rows, size), or (rows, times, size) if it is `timed`.

    For class labels, `classes` holds each site's logits as positions in the output: (sites, classes).
    A row has one label for each site, or a single one that picks among all the output's coordinates.

    The data of a field with `labels` are those labels, and are read as their indices. A `text` field is
    read as it is written. With `gaps`, a missing value is read as NaN. A `default` stands in for no data.
    """

    rep: str
    size: int
    required: bool
    timed: bool = False
    classes: Array | None = None
    axes: tuple[int, ...] = ()
    labels: tuple[Label, ...] | None = None
    default: tuple[float, ...] | None = None
    gaps: bool = False
    text: bool = False

    @staticmethod
    def of(rep: Rep, required: bool, timed: bool = False, classes: Array | None = None) -> "Field":
        axes = written_axes(rep) if classes is None else ()
        return Field(str(rep), rep.size, required, timed, classes, axes)

    @property
    def widths(self) -> list[int]:
        if self.classes is None:
            return [self.size]
        return sorted({1, len(self.classes)}, reverse=True)

    def logits(self, width: int) -> Array:
        """The positions among which each of a row's `width` labels picks."""
        assert self.classes is not None
        return self.classes if width == len(self.classes) else np.arange(self.size)[None]


def port_field(model: Model, name: str, timed: bool = False) -> Field:
    """An input or output, for one sample or element. A lattice's cells come before the rep's own axes."""
    graph = model.network.graph
    interface, is_input = interface_of(graph), name in model.inputs
    port = (interface.inputs if is_input else interface.outputs)[name]
    rep = (model.inputs if is_input else model.outputs)[name]
    per = graph.sets.get((graph.inputs if is_input else graph.outputs)[name].per or "")
    cells = per.sizes if isinstance(per, Lattice) else ()
    required = is_input and port.default is None
    if port.labels:
        return Field(
            port.rep, prod(cells), required, timed, axes=cells, labels=port.labels, default=port.default
        )
    axes = (*cells, *written_axes(rep))
    return Field(port.rep if cells else str(rep), port.size, required, timed, axes=axes, default=port.default)


def is_gap(text: str) -> bool:
    """Whether this is how a spreadsheet, R or pandas writes a missing value."""
    return text.strip().casefold() in _GAPS


def label_indices(texts: Sequence[str], field: Field) -> Array:
    """As floats: -1 for an unknown label, and NaN for a gap that is allowed. 6.0 is the label 6."""
    indices = {str(label): k for k, label in enumerate(field.labels or ())}

    def index(text: str) -> float:
        bare = text.strip().removeprefix("'")  # which keeps a spreadsheet from seeing a formula
        for spelling in text, text.strip(), bare, re.sub(r"(?<=\d)[.,]0+$", "", bare):
            if spelling in indices:
                return indices[spelling]
        return np.nan if field.gaps and is_gap(text) else -1

    found = {text: index(text) for text in set(texts)}
    return np.array([found[text] for text in texts], np.float64)


def unknown_label(text: str, field: Field) -> str:
    if not text.strip():
        return "the label is missing"
    return f"{quoted(text)} is none of the labels {listed([str(label) for label in field.labels or ()])}"


def bad_data(source: str, problem: str, hint: str = "") -> Fault:
    return Fault(Code.DATA, f"{source}: {problem}", hint)


def quoted(text: str) -> str:
    """A user's text, short and harmless on a terminal."""
    shown = "".join(c if c.isprintable() else "?" for c in text[:40])
    return f"`{shown}{'...' * (len(text) > 40)}`"


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(quoted, names[:12])) + f" and {len(names) - 12} more" * (len(names) > 12) or "none"


def first_bad(values: Array, field: Field) -> tuple[tuple[int, ...], str] | None:
    """The index of the first value that a field cannot hold, and what is wrong with it."""
    if field.classes is None:
        good, problem = np.abs(values) <= np.float64(LARGEST), "not a finite number"
    else:
        count = field.logits(values.shape[-1]).shape[1]
        good = (values >= 0) & (values < count) & (values == np.floor(values))
        problem = f"not a class label from 0 to {count - 1}"
    if field.gaps:
        good |= np.isnan(values)
    if good.all():
        return None
    index = tuple(map(int, np.unravel_index(good.argmin(), good.shape)))
    if field.classes is None and np.isfinite(values[index]):
        problem = "too large"
    return index, f"{values[index]:g} is {problem}"
