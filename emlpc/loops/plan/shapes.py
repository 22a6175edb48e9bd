"""A tensor as loops see it: its rows, and the sizes of one row."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Part, Symbol, per_row, symbols
from emlpc.ir.tensors import Tensor

Results = Mapping[str, Tensor]

LONG_SUM = 12  # from this many terms on, a sum is a loop with a running total
LEAST_WIDTH = 8  # channels that are worth a vector


@dataclass(frozen=True)
class GatherAhead(t.Gather):
    """It reads so many rows `ahead` of its index. So the rows that an interpolation reads share one index."""

    ahead: int


@dataclass(frozen=True)
class SegmentAhead(t.Segment):
    ahead: int


def rows_ahead(y: Tensor) -> int:
    return y.op.ahead if isinstance(y.op, GatherAhead | SegmentAhead) else 0


def rows_of(x: Tensor) -> Symbol | None:
    """The set along which it has its rows. Slots belong to their tile, or to their row of a table."""
    found = [size for size in symbols(x.shape) if size.part is not Part.SLOT]
    assert len(found) <= 1, f"{x} has the rows of two sets"
    return found[0] if found else None


def sizes_of(x: Tensor) -> tuple[int, ...]:
    return tuple(size for size in x.shape if isinstance(size, int))


def axis_in_row(x: Tensor, axis: int) -> int:
    """An axis's number among the axes of known size."""
    return sum(isinstance(size, int) for size in x.shape[:axis])


def walked_rows(x: Tensor) -> Symbol | None:
    """The rows that are walked to compute it. They are its input's, if it pools them."""
    if isinstance(x.op, t.Segment):
        return rows_of(x.inputs[0])
    return rows_of(x) or next(filter(None, map(rows_of, x.inputs)), None)


def pools_rows(x: Tensor) -> bool:
    """Whether several rows may add to one of its entries."""
    if isinstance(x.op, t.Segment) and isinstance(x.shape[x.op.axis], Symbol):
        return True
    return rows_of(x) is None and walked_rows(x) is not None


def picks_rows(x: Tensor) -> bool:
    return isinstance(x.op, t.Gather) and isinstance(x.inputs[0].shape[x.op.axis], Symbol)


def read_in_step(y: Tensor) -> tuple[Tensor, ...]:
    """The inputs that it does not read at other rows."""
    return y.inputs[1:] if picks_rows(y) else y.inputs


def letter_sizes(x: Tensor) -> dict[str, int]:
    """The size of each letter of an einsum or a coupling, but that of its rows."""
    assert isinstance(x.op, t.Einsum | t.Coupling)
    places = zip(t.letters(x.op.spec)[-3:], (*x.inputs, x), strict=True)
    pairs = (pair for letters, tensor in places for pair in zip(letters, tensor.shape, strict=True))
    return {letter: size for letter, size in pairs if isinstance(size, int)}


def is_channel_sum(x: Tensor) -> bool:
    """Whether it sums along the last axis of a row's data, as a dot product of many channels does."""
    if not isinstance(x.op, t.Einsum | t.Coupling) or pools_rows(x) or not all(map(rows_of, x.inputs)):
        return False
    *own, left, right, result = t.letters(x.op.spec)
    last = left[-1]
    return (
        last == right[-1]
        and last not in "".join([*own, result])
        and letter_sizes(x).get(last, 0) >= LEAST_WIDTH
    )


def multiply_adds(x: Tensor) -> int:
    """The multiply-adds that compute a tensor, for each row that is walked."""
    if isinstance(x.op, t.Einsum):
        return prod(letter_sizes(x).values())
    if isinstance(x.op, t.Coupling):
        own = t.letters(x.op.spec)[0]
        others = prod(size for letter, size in letter_sizes(x).items() if letter not in own)
        return others * int(np.count_nonzero(x.op.coefficients.array))
    if x.op.is_leaf or x.op.is_view:
        return 0
    return max(per_row(y.shape) for y in (x, *x.inputs))
