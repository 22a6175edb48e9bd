"""The op that the fused form for GPUs adds to the tensor program: a sparse polynomial of each channel.

Its operands and its result have the shape (rows, segments, channels). An operand with one row or one channel
is shared by all, and a result with one row or one channel is their sum. The operands' segments are numbered
in one sequence, and are the polynomial's variables. With x of 3 segments and y of 3, the dot product is

    paths   [[0, 0, 3], [0, 1, 4], [0, 2, 5]]     the result's segment, and then the variables to multiply

An operand may be gathered, and the result summed, by an index. So one op computes a layer's messages and
adds them to their targets, and no message is stored. Its derivatives are such polynomials again.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from emlpc.ir.sizes import Size, known
from emlpc.ir.tensors import Data, DType, Op, Tensor

# Coefficients, by the result's segment and then the variables in rising order.
Paths: TypeAlias = Mapping[tuple[int, ...], float]


@dataclass(frozen=True)
class Polynomial(Op):
    """The inputs are some indices, and then the operands.

    `table` has a row for each path: its coefficient, its numbers, and -1 in any spare places.
    `routes` has, for each operand and then the result, the place of its index among the inputs, or None.
    """

    table: Data
    routes: tuple[int | None, ...]

    @property
    def paths(self) -> Paths:
        return {tuple(int(k) for k in row[1:] if k >= 0): row[0] for row in self.table.array.tolist()}


def polynomial(
    paths: Paths, inputs: Sequence[Tensor], routes: Sequence[int | None], shape: Sequence[Size]
) -> Tensor:
    width = max(map(len, paths))
    table = np.array([(c, *path, *[-1] * (width - len(path))) for path, c in sorted(paths.items())], float)
    op: Any = Polynomial(Data(table), tuple(routes))
    return Tensor(op, tuple(inputs), tuple(shape))


def operands(y: Tensor) -> list[Tensor]:
    return [x for x in y.inputs if x.dtype is DType.REAL]


def adjoint(op: Polynomial, y: Tensor, k: int, g: Tensor) -> Tensor | None:
    """Return what input k's cotangent gains from y's, g. All of these have the same inputs: y's, and g."""
    xs = operands(y)
    own = k - (len(y.inputs) - len(xs))
    starts = np.cumsum([0, *(known(x.shape[1]) for x in xs)]).tolist()
    paths: dict[tuple[int, ...], float] = defaultdict(float)
    for (segment, *factors), c in op.paths.items():
        for j, variable in enumerate(factors):
            if starts[own] <= variable < starts[own + 1]:
                paths[variable - starts[own], *factors[:j], *factors[j + 1 :], starts[-1] + segment] += c
    return polynomial(paths, [*y.inputs, g], [*op.routes, op.routes[own]], xs[own].shape) if paths else None


def is_well_formed(op: Polynomial, y: Tensor) -> bool:
    arrays, numbers = [*operands(y), y], op.table.array[:, 1:]
    walked = (x if route is None else y.inputs[route] for x, route in zip(arrays, op.routes, strict=True))
    rows, channels = {x.shape[0] for x in walked} - {1}, {x.shape[2] for x in arrays} - {1}
    variables = sum(known(x.shape[1]) for x in arrays[:-1])
    in_range = numbers[:, 0].max() < known(y.shape[1]) and numbers[:, 1:].max() < variables
    return len(rows) == len(channels) == 1 and in_range
