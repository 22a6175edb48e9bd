"""An einsum as a matrix product, or as a broadcast product and a sum, for targets that run op by op."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import prod

from emlpc.ir import tensors as t
from emlpc.ir.tensors import BATCH, Tensor
from emlpc.lower.build import letters

# In units of one number that is copied.
_SAMPLES = 256  # the batch size to plan for
_MATRIX = 200  # starting one product of a stack
_MULTIPLY_ADD = 0.05  # inside a matrix product
_LOOP = 16  # starting the innermost loop of a broadcast


@dataclass(frozen=True)
class Product:
    """Each operand is transposed to its `orders`, then reshaped to its `shapes`; BATCH is what is left.

    With `summed` None they are multiplied as stacks of matrices, as by NumPy's `matmul`. Otherwise they
    are multiplied entry by entry, and those axes are summed. That gives the shape `raw`, which is
    reshaped to `shape` and transposed by `order`.
    """

    operands: tuple[Tensor, Tensor]
    orders: tuple[tuple[int, ...], ...]
    shapes: tuple[tuple[int, ...], ...]
    summed: tuple[int, ...] | None
    raw: tuple[int, ...]
    shape: tuple[int, ...]
    order: tuple[int, ...]


def plan(tensor: Tensor, folded: bool) -> Product:
    """The way that moves the fewest numbers. If `folded`, work on the weights alone is free."""
    return min(_Einsum(tensor, folded).options(), key=lambda option: option[0])[1]


class _Einsum:
    def __init__(self, tensor: Tensor, folded: bool) -> None:
        assert isinstance(tensor.op, t.Einsum)
        left, right, self.result = letters(tensor.op.spec)
        self.sides = (left, tensor.inputs[0]), (right, tensor.inputs[1])
        self.sizes = dict(zip(left + right, tensor.inputs[0].shape + tensor.inputs[1].shape, strict=True))
        self.per_sample = tensor.op.per_sample
        self.folded = folded

    def options(self) -> Iterator[tuple[float, Product]]:
        for first, second in self.sides, self.sides[::-1]:
            left, right = first[0], second[0]
            rows, columns = _without(self.result, right), _without(self.result, left)
            stack = _without(self.result, rows + columns)
            # The result's last axes alone as the matrices: then it needs no transpose.
            last = _suffix(self.result, columns)
            before = _suffix(self.result.removesuffix(last), rows)
            for summed in _without(left, self.result), _without(right, self.result):
                yield self._matmul(first, second, stack, rows, summed, columns)
                yield self._matmul(
                    first, second, self.result.removesuffix(before + last), before, summed, last
                )
        if self.per_sample:
            for (axes, _), (others, _) in self.sides, self.sides[::-1]:
                yield self._broadcast(_without(axes, self.result) + self.result)
                yield self._broadcast(_without(others, axes) + axes)

    def _matmul(
        self,
        first: tuple[str, Tensor],
        second: tuple[str, Tensor],
        stack: str,
        rows: str,
        summed: str,
        columns: str,
    ) -> tuple[float, Product]:
        cost = _MATRIX * self._count(stack) + _MULTIPLY_ADD * self._count("".join(self.sizes))
        cost += self._count(self.result) + self._moved(self.result, stack + rows + columns)
        cost += BATCH in second[1].shape  # a tie goes to weights on the right, where runtimes pack them
        groups = []
        for (axes, _), inner, outer in (first, rows, summed), (second, summed, columns):
            own = "".join(k for k in stack if k in axes)
            groups.append([*(k if k in axes else "" for k in stack if own), inner, outer])
            cost += self._count(stack + inner + outer) / 4
            if axes != own + outer + inner:  # a matrix kernel reads either way round
                cost += self._moved(axes, own + inner + outer)
        return cost, self._product((first, second), groups, None, [*stack, rows, columns])

    def _broadcast(self, every: str) -> tuple[float, Product]:
        groups = [[k if k in axes else "" for k in every] for axes, _ in self.sides]
        kept = [k for k in every if k in self.result]
        like_last = [k for k in every if all((k in axes) == (every[-1] in axes) for axes, _ in self.sides)]
        run = self._count(_suffix(every, "".join(like_last)))
        cost = self._count(every) * (1 + _LOOP / run) + self._moved(self.result, "".join(kept))
        cost += sum(self._moved(axes, "".join(g)) for (axes, _), g in zip(self.sides, groups, strict=True))
        summed = tuple(j for j, k in enumerate(every) if k not in kept)
        return cost if summed else cost / 2, self._product(self.sides, groups, summed, kept)

    def _product(
        self,
        sides: Sequence[tuple[str, Tensor]],
        groups: Sequence[Sequence[str]],
        summed: tuple[int, ...] | None,
        raw: Sequence[str],
    ) -> Product:
        made = "".join(raw)
        return Product(
            operands=(sides[0][1], sides[1][1]),
            orders=tuple(
                tuple(map(axes.index, "".join(g))) for (axes, _), g in zip(sides, groups, strict=True)
            ),
            shapes=tuple(map(self._shape, groups)),
            summed=summed,
            raw=self._shape(raw),
            shape=self._shape(made),
            order=tuple(map(made.index, self.result)),
        )

    def _shape(self, groups: Sequence[str]) -> tuple[int, ...]:
        return tuple(max(BATCH, prod(self.sizes[k] for k in group)) for group in groups)

    def _count(self, axes: str) -> int:
        return prod(_SAMPLES if self.sizes[k] == BATCH else self.sizes[k] for k in axes)

    def _moved(self, axes: str, wanted: str) -> float:
        free = axes == wanted or (self.folded and all(self.sizes[k] != BATCH for k in axes))
        return 0 if free else self._count(axes) * (1 if axes[-1] == wanted[-1] else 3)


def _without(axes: str, others: str) -> str:
    return "".join(k for k in axes if k not in others)


def _suffix(axes: str, allowed: str) -> str:
    return "".join(takewhile(allowed.__contains__, reversed(axes)))[::-1]
