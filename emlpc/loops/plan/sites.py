"""Rows that are wide because they end in long axes of sites, as under S(n) with a large n."""

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Size, known, per_row
from emlpc.ir.tensors import Tensor
from emlpc.loops.plan.shapes import rows_of

_FEWEST_SITES = 32
_LEAST_ROW = 1 << 14  # numbers; a few narrower rows stay in cache


class Sites(NamedTuple):
    """The first such axis has `size` sites, and one channel has so many `entries`: n and n² for `V**2`."""

    size: int
    entries: int

    @staticmethod
    def of(tensors: Iterable[Tensor]) -> "Sites | None":
        """Those of the widest pointwise op with its channels before its rows, if there is only one set."""
        with_rows = [y for y in tensors if rows_of(y)]
        shapes = (y.shape for y in with_rows if isinstance(y.op, t.Add | t.Multiply | t.Map))
        found = ((per_row(shape), _after_rows(shape)) for shape in shapes if isinstance(shape[0], int))
        size, after = max((x for x in found if per_row(x[1][:1]) >= _FEWEST_SITES), default=(0, []))
        if size < _LEAST_ROW or len(set(map(rows_of, with_rows))) > 1:
            return None
        return Sites(after[0], per_row(after))

    def is_wide(self, x: Tensor) -> bool:
        """Whether it has a number for each site, or is a view of what has."""
        is_view = x.op.is_view and self.is_wide(x.inputs[0])
        return rows_of(x) is not None and (per_row(x.shape) >= self.entries or is_view)

    def is_summary(self, x: Tensor) -> bool:
        """Whether it is complete only when all the sites have been visited, as their mean is."""
        is_sum = isinstance(x.op, t.Reduce | t.Einsum | t.Coupling)
        return is_sum and not self.is_wide(x) and any(map(self.is_wide, x.inputs))

    def is_swap(self, y: Tensor) -> bool:
        """Whether it transposes two axes of sites."""
        if not isinstance(y.op, t.Transpose) or not self.is_wide(y):
            return False
        axes = [axis for axis in y.op.axes if y.inputs[0].shape[axis] == self.size]
        return axes != sorted(axes)


def _after_rows(shape: Sequence[Size]) -> list[int]:
    return [known(size) for size in takewhile(lambda size: isinstance(size, int), reversed(shape))][::-1]
