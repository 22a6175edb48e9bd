"""What one pass of a loop's body computes: a graph of vectors, each of which has a lane for each index."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TypeAlias

from emlpc.ir.tensors import Select
from emlpc.loops.cpu.buffers import Access


@dataclass(frozen=True)
class Load:
    access: Access


@dataclass(frozen=True)
class Number:
    number: float


@dataclass(frozen=True)
class Sum:
    """Of the inputs, each times its coefficient."""

    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class Times:
    pass


@dataclass(frozen=True)
class Larger:
    """Of two. It is NaN if either is."""


@dataclass(frozen=True)
class Call:
    """A function of `ir/functions.py`."""

    function: str
    exponent: float = 0.0


ValueOp: TypeAlias = Load | Number | Sum | Times | Larger | Call | Select


@dataclass(eq=False, slots=True)
class Value:
    op: ValueOp
    inputs: tuple["Value", ...] = field(default=(), repr=False)


def number(value: float) -> Value:
    return Value(Number(float(value)))


def load(access: Access) -> Value:
    """An entry of a constant that the loop does not move along is written into the code."""
    constant = access.buffer.constant
    if constant is not None and access.pick is None and not any(access.strides):
        return number(constant.flat[access.offset])
    return Value(Load(access))


def total(terms: Iterable[tuple[float, Value]]) -> Value:
    """Σ coefficient · value, without its zeros, and with multiples of multiples as one."""
    kept = []
    for coefficient, x in terms:
        if isinstance(x.op, Sum) and len(x.inputs) == 1 and _in_range(coefficient * x.op.coefficients[0]):
            coefficient, x = coefficient * x.op.coefficients[0], x.inputs[0]
        if x.op != Number(0.0):
            kept.append((float(coefficient), x))
    if not kept:
        return number(0.0)
    if len(kept) == 1 and abs(kept[0][0] - 1) < 1e-15:
        return kept[0][1]
    coefficients, inputs = zip(*kept, strict=True)
    return Value(Sum(coefficients), inputs)


def times(a: Value, b: Value) -> Value:
    for x, other in (a, b), (b, a):
        if isinstance(other.op, Number):
            return total([(other.op.number, x)])
    return Value(Times(), (a, b))


def call(function: str, exponent: float, x: Value) -> Value:
    if function == "silu":  # its derivative needs the same sigmoid
        return times(x, call("sigmoid", 0.0, x))
    return Value(Call(function, exponent), (x,))


def rebuilt(old: Value, inputs: tuple[Value, ...]) -> Value:
    """The same op on other inputs, which may be numbers that fold."""
    if inputs == old.inputs:
        return old
    if isinstance(old.op, Sum):
        return total(zip(old.op.coefficients, inputs, strict=True))
    return times(*inputs) if isinstance(old.op, Times) else Value(old.op, inputs)


def _in_range(factor: float) -> bool:
    return 1e-30 < abs(factor) < 1e30  # float32 must hold it
