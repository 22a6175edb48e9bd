"""What a model wants of a data file, and how a refusal is worded."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.diagnostics import Code, Fault
from emlpc.training.axes import written_axes

Arrays = Mapping[str, Array]
Columns = Mapping[str, Sequence[str]]

_LARGEST = 1e150  # so that squares are finite


class Field(NamedTuple):
    """An input or output in a data file: (rows, size), or (rows, times, size) if it is `timed`.

    For class labels, `classes` holds each site's logits as positions in the output: (sites, classes).
    A row has one label for each site, or a single one that picks among all the output's coordinates.
    """

    rep: str
    size: int
    required: bool
    timed: bool = False
    classes: Array | None = None
    axes: tuple[int, ...] = ()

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
        good, problem = np.abs(values) <= np.float64(_LARGEST), "not a finite number"
    else:
        count = field.logits(values.shape[-1]).shape[1]
        good = (values >= 0) & (values < count) & (values == np.floor(values))
        problem = f"not a class label from 0 to {count - 1}"
    if good.all():
        return None
    index = tuple(map(int, np.unravel_index(good.argmin(), good.shape)))
    if field.classes is None and np.isfinite(values[index]):
        problem = "too large"
    return index, f"{values[index]:g} is {problem}"
