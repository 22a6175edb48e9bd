"""Moving the rows to the last axis, wherever that makes the ops cheaper by more than the transposes cost.

A model with sets is lowered with its rows first, as gathers want. But an edge's geometry has 1 to 7 numbers,
so every broadcast or sum of it would be a loop of that length. Each tensor can be computed with its rows
first or last, and one whose readers differ from it must be transposed. The cheapest choice is a minimum cut.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sizes import symbols
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower.contractions import EagerMachine
from emlpc.lower.costs import Costs
from emlpc.lower.cuts import SINK, SOURCE, with_sink
from emlpc.lower.eager.prices import price

_WHOLE = 2**28  # the capacities add up to about this, and an edge of twice as much is never cut


def with_rows_last(machine: EagerMachine, program: Program, costs: Costs) -> Program:
    tensors = [statement.tensor for statement in program.statements]
    movable = {y: moved for y in tensors if program.graph.sets and (moved := _moved(y, {}))}
    if not movable:
        return program
    readers = defaultdict(list, {y: [SOURCE] for y in program.outputs.values()})
    vertex = defaultdict(lambda: SOURCE, {y: 2 + k for k, y in enumerate(movable)})
    for y in tensors:
        for x in filter(_row_axes, y.inputs):
            readers[x].append(vertex[y])

    def cost(y: Tensor) -> float:
        return price([y], machine, program.graph.sets)

    # The tensors on the sink's side have their rows last. Two more vertices say whether any reader differs.
    prices, forbidden, count = {}, [], 2 + len(movable)
    for y, moved in movable.items():
        prices[SOURCE, vertex[y]], prices[vertex[y], SINK] = cost(moved), cost(y)
    for x, own in readers.items():
        if _row_axes(x):
            prices[vertex[x], count] = prices[count + 1, vertex[x]] = cost(_rolled(x, _row_axes(x)))
            forbidden += [pair for reader in own for pair in ((count, reader), (reader, count + 1))]
            count += 2
    unit = sum(prices.values()) / _WHOLE or 1.0
    capacities = {pair: round(x / unit) for pair, x in prices.items()} | dict.fromkeys(forbidden, 2 * _WHOLE)
    chosen = with_sink(capacities, count)

    last: dict[Tensor, Tensor] = {}
    for y in movable:
        if vertex[y] in chosen and (moved := _moved(y, last)):
            last[y] = moved
    return rewritten(program, {y: _rolled(moved, -_row_axes(y)) for y, moved in last.items()})


def _row_axes(x: Tensor) -> int:
    """Count the axes of x's rows, which are two in tiles; or give 0, unless they come first."""
    rows = symbols(x.shape)
    return len(rows) if x.dtype is DType.REAL and rows == x.shape[: len(rows)] else 0


def _rolled(x: Tensor, count: int) -> Tensor:
    """Move so many axes from the start to the end. An operand that is alike on every row has 1s there."""
    return build.transpose(x, [(k + count) % len(x.shape) for k in range(len(x.shape))])


def _moved(y: Tensor, last: Mapping[Tensor, Tensor]) -> Tensor | None:
    """Return y with its rows last, or None if it must keep them first. `last` has some inputs so moved."""
    op, count = y.op, _row_axes(y)
    if not count or any(symbols(x.shape) and x.shape[: _row_axes(x)] != y.shape[:count] for x in y.inputs):
        return None
    xs = [last.get(x) or _rolled(x, count) for x in y.inputs]
    match op:
        case t.Slice(axis) | t.Pad(axis) | t.Concat(axis):
            op = replace(op, axis=axis - count)
        case t.Gather(axis) | t.Segment(_, axis) if y.inputs[1].value is not None:
            op, xs = replace(op, axis=axis - count), [xs[0], y.inputs[1]]
        case t.Reduce(_, axes) if axes[0] >= count:
            op = replace(op, axes=tuple(k - count for k in axes))
        case t.Transpose(axes):
            op = t.Transpose(tuple((k - count) % len(axes) for k in (*axes[count:], *axes[:count])))
        case t.Einsum(spec):
            rows = t.letters(spec)[2][:count]
            sides = (side[count:] + rows if rows in side else side for side in t.letters(spec))
            op = t.Einsum("{},{}->{}".format(*sides))
            xs = [moved if symbols(x.shape) else x for x, moved in zip(y.inputs, xs, strict=True)]
        case t.Reshape() | t.Broadcast() | t.Add() | t.Multiply() | t.Scale() | t.Map() | t.Select():
            pass
        case _:
            return None
    return Tensor(op, tuple(xs), (*y.shape[count:], *y.shape[:count]))
