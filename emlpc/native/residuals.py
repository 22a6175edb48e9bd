"""What a forward pass keeps, so that its gradient, which is another call, need not repeat the costly part.

Those values are its *residuals*: long sums, such as a matrix product's, and what must be computed only once.
The gradient computes all else again, which is quicker than writing it and reading it back.
"""

from collections.abc import Collection, Iterable, Mapping

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.graphs import in_order
from emlpc.ir.rewriting import Rewriter
from emlpc.ir.sizes import Size, per_row
from emlpc.ir.tensors import DType, Tensor
from emlpc.loops.plan.shapes import Results, multiply_adds, pools_rows, rows_of

_COSTLY = 64  # multiply-adds for each entry, which take as long as writing it and reading it back
_PASSING = t.Add, t.Scale, t.Reshape, t.Transpose  # a sum of costly terms is kept in their place


def residuals(outputs: Iterable[Tensor], gradients: Collection[Tensor]) -> dict[Tensor, str]:
    """Choose them, and give each a key."""
    costly: set[Tensor] = set()
    for y in in_order(outputs):
        is_long = pools_rows(y) or multiply_adds(y) >= _COSTLY * max(per_row(y.shape), 1)
        passes = isinstance(y.op, _PASSING) and not costly.isdisjoint(y.inputs)
        if y.dtype is DType.REAL and (is_long or passes or y.op.is_stored):
            costly.add(y)
    needed = set(gradients)
    for y in reversed(tensors := in_order(gradients)):
        if y in needed and y not in costly:
            needed.update(y.inputs)
    return {y: f"residual:{k}" for k, y in enumerate(y for y in tensors if y in needed and y in costly)}


def stored_shape(y: Tensor) -> tuple[Size, int]:
    """A call's arrays have their rows first."""
    return rows_of(y) or 1, per_row(y.shape)


def written(kept: Mapping[Tensor, str]) -> dict[str, Tensor]:
    return {
        key: build.reshape(build.transpose(y, _rows_first(y)), stored_shape(y)) for y, key in kept.items()
    }


def reading(kept: Mapping[Tensor, str], results: Results) -> dict[str, Tensor]:
    """The results, with arguments in place of the residuals."""
    given = {}
    for y, key in kept.items():
        order = _rows_first(y)
        x = build.reshape(Tensor(t.Argument(key), (), stored_shape(y)), [y.shape[axis] for axis in order])
        given[y] = build.transpose(x, [order.index(axis) for axis in range(len(order))])
    rewriter = Rewriter(replacements=given)
    return {name: rewriter(y) for name, y in results.items()}


def _rows_first(y: Tensor) -> list[int]:
    return sorted(range(len(y.shape)), key=lambda axis: isinstance(y.shape[axis], int))
