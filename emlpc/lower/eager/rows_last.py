"""Moving the rows to the last axis, wherever that makes the ops cheaper by more than the transposes cost.

A model with sets is lowered with its rows first, as gathers want. But an edge's geometry has 1 to 7 numbers,
so every broadcast or sum of it would be a loop of that length. Each tensor can stay, or have its rows last,
and one whose readers differ from it must be transposed. The cheapest choice is a minimum cut.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sets import Lattice
from emlpc.ir.sizes import Symbol, symbols
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower.contractions import EagerMachine
from emlpc.lower.costs import Costs
from emlpc.lower.cuts import SINK, SOURCE, with_sink
from emlpc.lower.eager.prices import blank, price

_WHOLE = 2**28  # the capacities add up to about this, and an edge of twice as much is never cut


def with_rows_last(machine: EagerMachine, program: Program, costs: Costs) -> Program:
    if all(isinstance(one, Lattice) for one in program.graph.sets.values()):  # its layout has seen to that
        return program
    tensors = [statement.tensor for statement in program.statements]
    movable = {y: moved for y in tensors if (moved := _moved(y, {}))}
    if not movable:
        return program
    readers = defaultdict(list, {y: [SOURCE] for y in program.outputs.values()})
    vertex = defaultdict(lambda: SOURCE, {y: 2 + k for k, y in enumerate(movable)})
    for y in tensors:
        for x in filter(_can_move, y.inputs):
            readers[x].append(vertex[y])

    def cost(y: Tensor) -> float:
        return price([y], machine, program.graph.sets)

    # The tensors on the sink's side have their rows last. Two more vertices say whether any reader differs.
    prices, forbidden, count = {}, [], 2 + len(movable)
    for y, moved in movable.items():
        prices[SOURCE, vertex[y]], prices[vertex[y], SINK] = cost(moved), cost(y)
    for x, own in readers.items():
        if _can_move(x):
            prices[vertex[x], count] = prices[count + 1, vertex[x]] = cost(
                build.transpose(blank(x), _order(x))
            )
            forbidden += [pair for reader in own for pair in ((count, reader), (reader, count + 1))]
            count += 2
    unit = sum(prices.values()) / _WHOLE or 1.0
    capacities = {pair: round(x / unit) for pair, x in prices.items()} | dict.fromkeys(forbidden, 2 * _WHOLE)
    chosen = with_sink(capacities, count)

    last: dict[Tensor, Tensor] = {}
    for y in movable:
        if vertex[y] in chosen and (moved := _moved(y, last)):
            last[y] = moved
    return rewritten(
        program, {y: build.transpose(x, np.argsort(_order(y)).tolist()) for y, x in last.items()}
    )


def _can_move(x: Tensor) -> bool:
    """Whether x is real, and has its rows side by side. In tiles they are two axes."""
    places = [k for k, size in enumerate(x.shape) if isinstance(size, Symbol)]
    return x.dtype is DType.REAL and bool(places) and places[-1] - places[0] < len(places)


def _order(x: Tensor) -> list[int]:
    """List x's axes, with its rows last."""
    return sorted(range(len(x.shape)), key=lambda k: isinstance(x.shape[k], Symbol))


def _moved(y: Tensor, last: Mapping[Tensor, Tensor]) -> Tensor | None:
    """Return y with its rows last, or None if they must stay. `last` has some inputs so moved."""
    op, order, with_rows = y.op, _order(y), [x for x in y.inputs if symbols(x.shape)]
    if not with_rows or not all(
        _can_move(x) and symbols(x.shape) == symbols(y.shape) for x in (y, *with_rows)
    ):
        return None
    xs = [last.get(x) or (build.transpose(x, _order(x)) if x in with_rows else x) for x in y.inputs]
    new_axis = _order(y.inputs[0]).index
    match op:
        case t.Slice(axis) | t.Pad(axis) | t.Concat(axis) | t.Gather(axis) | t.Segment(_, axis):
            op = replace(op, axis=new_axis(axis))
        case t.Reduce(_, axes):
            op = replace(op, axes=tuple(map(new_axis, axes)))
        case t.Transpose(axes):
            axes = tuple(new_axis(axes[k]) for k in order)
            long = [k for k in axes if xs[0].shape[k] != 1]
            op = t.Reshape() if long == sorted(long) else t.Transpose(axes)
        case t.Einsum(spec):
            pairs = zip(t.letters(spec), (*y.inputs, y), strict=True)
            op = t.Einsum("{},{}->{}".format(*("".join(side[k] for k in _order(x)) for side, x in pairs)))
        case t.Reshape() | t.Broadcast() | t.Add() | t.Multiply() | t.Scale() | t.Map() | t.Select():
            # An operand that is alike on every row has 1s there.
            xs = [x if symbols(x.shape) or not x.shape else build.transpose(x, order) for x in xs]
        case _:
            return None
    return Tensor(op, tuple(xs), tuple(y.shape[k] for k in order))
