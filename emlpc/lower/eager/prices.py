"""What a tensor costs a runtime that does one op at a time, in units of one number that is copied."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from math import prod

from emlpc.ir import tensors as t
from emlpc.ir.sets import Edges, Set
from emlpc.ir.sizes import Part, Size, Symbol, estimate, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.contractions import NOMINAL_SIZE, Contraction, EagerMachine, priced_plans

_DEGREE = 16  # the edges to expect for each element, and the slots of a tile or a table


def contraction_of(einsum: Tensor) -> Contraction:
    assert isinstance(einsum.op, t.Einsum)
    sizes = letter_sizes(einsum)
    run_time = [k for k, size in sizes.items() if isinstance(size, Symbol)]
    return Contraction.of(einsum.op.spec, {k: _entries([size]) for k, size in sizes.items()}, run_time)


def letter_sizes(einsum: Tensor) -> dict[str, Size]:
    assert isinstance(einsum.op, t.Einsum)
    (left, right, _), (a, b) = t.letters(einsum.op.spec), einsum.inputs
    return dict(zip(left + right, a.shape + b.shape, strict=True))


def blank(x: Tensor) -> Tensor:
    """Return a stand-in for x, so that only the work after it is priced."""
    return Tensor(t.Argument(""), (), x.shape)


def price(tensors: Iterable[Tensor], machine: EagerMachine, sets: Mapping[str, Set]) -> float:
    total = 0.0
    for y in tensors:
        rows = {size for x in (y, *y.inputs) for size in symbols(x.shape)}
        if not (y.op.is_leaf or y.op == t.Reshape()) and (rows or not machine.folds_weights):
            on_edges = any(isinstance(sets.get(size), Edges) for size in rows)
            total += machine.start + _work(y, machine) * (_DEGREE if on_edges else 1)
    return total


def _entries(shape: Sequence[Size]) -> int:
    return estimate(
        [_DEGREE if isinstance(n, Symbol) and n.part is Part.SLOT else n for n in shape], NOMINAL_SIZE
    )


def _work(y: Tensor, machine: EagerMachine) -> float:
    x, count = y.inputs[0], _entries(y.shape)
    match y.op:
        case t.Einsum():
            return min(cost for cost, _ in priced_plans(contraction_of(y), machine))
        case t.Reduce(_, axes):
            return _entries(x.shape) + machine.reduction * _entries(x.shape[: axes[0]])
        case t.Transpose(axes):
            kept = takewhile(lambda k: axes[k] == k, reversed(range(len(axes))))
            return machine.transpose + count * machine.moving(_entries([y.shape[k] for k in kept]))
        case t.Slice(axis) | t.Pad(axis) | t.Concat(axis):
            return count + machine.loop * len(y.inputs) * _entries(y.shape[:axis])
        case t.Gather(axis) | t.Segment(_, axis):
            walked = y if isinstance(y.op, t.Gather) else x
            loops = _entries(x.shape[:axis]) * _entries(y.inputs[1].shape)
            return _entries(walked.shape) + machine.loop * loops
        case t.Add() | t.Multiply() | t.Select() | t.Broadcast():
            # The innermost loop runs along the last axes in which the same operands are broadcast.
            shapes = [x.shape for x in y.inputs if x.shape]
            long = [([shape[k] == 1 for shape in shapes], n) for k, n in enumerate(y.shape) if n != 1]
            inner = takewhile(lambda axis: axis[0] == long[-1][0], reversed(long))
            return count * (1 + machine.loop / prod(_entries([n]) for _, n in inner))
    return count
