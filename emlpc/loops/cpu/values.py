"""What one pass of a loop's body computes: a graph of vectors, each of which has a lane for each index."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TypeAlias

from emlpc.ir.tensors import Add, Map, Multiply, Scale, Select, TensorOp
from emlpc.loops.cpu.buffers import Access


@dataclass(frozen=True)
class Load:
    access: Access


@dataclass(frozen=True)
class Number:
    number: float


@dataclass(frozen=True)
class Sum:
    """The sum of the inputs, each times its coefficient."""

    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class Larger:
    """The larger of two inputs. It is NaN if either is."""


ValueOp: TypeAlias = Load | Number | Sum | Larger | Multiply | Map | Select


@dataclass(eq=False, slots=True)
class Value:
    op: ValueOp
    inputs: tuple["Value", ...] = field(default=(), repr=False)


Term: TypeAlias = tuple[float, Value]


class Values:
    """Makes equal values one, given that their inputs are one already."""

    def __init__(self) -> None:
        self._known: dict[object, Value] = {}

    def one(self, y: Value) -> Value:
        key: object = y.op, y.inputs
        if isinstance(y.op, Multiply):
            key = frozenset(y.inputs)
        elif isinstance(y.op, Sum):  # coefficients that should be equal may differ in their last bits
            key = tuple(map(rounded, y.op.coefficients)), y.inputs
        return self._known.setdefault(key, y)


@lru_cache(maxsize=4096)
def rounded(coefficient: float) -> float:
    return float(f"{coefficient:.14e}")


def operands(y: Value) -> list[Value]:
    """What a value's instructions read. A sum's products are made within it, each by one multiply-add."""
    if not isinstance(y.op, Sum):
        return list(y.inputs)
    terms = zip(y.op.coefficients, y.inputs, strict=True)
    return [z for c, x in terms for z in (x.inputs if abs(c) == 1 and isinstance(x.op, Multiply) else [x])]


def flat_sums(values: list[Value], uses: Counter[Value]) -> dict[Value, list[Term]]:
    """The terms of each sum whose order is free. Two terms that are no products might cancel exactly."""
    sums: dict[Value, list[Term]] = {}

    def flattened(coefficient: float, x: Value) -> Iterator[Term]:
        if abs(coefficient) == 1 and uses[x] == 1 and x in sums:
            return ((coefficient * c, inner) for c, inner in sums[x])
        return iter([(coefficient, x)])

    for y in values:
        if isinstance(y.op, Sum):
            terms = [
                term for pair in zip(y.op.coefficients, y.inputs, strict=True) for term in flattened(*pair)
            ]
            if sum(abs(c) == 1 and not isinstance(x.op, Multiply) for c, x in terms) <= 1:
                sums[y] = terms
    return sums


def number(value: float) -> Value:
    return Value(Number(float(value)))


def load(access: Access) -> Value:
    """The value at an address. An entry of a constant that the loop does not move along is a literal."""
    constant = access.buffer.constant
    if constant is not None and access.pick is None and not any(access.strides):
        return number(constant.flat[access.offset])
    return Value(Load(access))


def total(terms: Iterable[Term]) -> Value:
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
    return Value(Multiply(), (a, b))


def elementwise(op: TensorOp, *operands: Value) -> Value:
    """An entry of a tensor op, from those of its inputs."""
    match op:
        case Add():
            return total((1.0, x) for x in operands)
        case Scale(factor):
            return total([(factor, operands[0])])
        case Multiply():
            return times(*operands)
        case Map("silu"):  # its derivative needs the same sigmoid
            return times(operands[0], Value(Map("sigmoid"), operands))
        case Map() | Select():
            return Value(op, operands)
    raise AssertionError(f"{op} should have been simplified away")


def rebuilt(old: Value, inputs: tuple[Value, ...]) -> Value:
    """The same op on other inputs, which may be numbers that fold."""
    if inputs == old.inputs:
        return old
    if isinstance(old.op, Sum):
        return total(zip(old.op.coefficients, inputs, strict=True))
    return times(*inputs) if isinstance(old.op, Multiply) else Value(old.op, inputs)


def _in_range(factor: float) -> bool:
    return 1e-30 < abs(factor) < 1e30  # float32 must hold it
