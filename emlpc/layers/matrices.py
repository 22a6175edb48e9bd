"""`a @ b` and `trace`, copy by copy and on each site. Under `real(...)`, the entries are complex."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.expansion.matrices import PART, TIMES, contract, mapped_fibre
from emlpc.ir.blocks import Labels
from emlpc.ir.typed import Node, Place
from emlpc.layers.arithmetic import scaled_runs
from emlpc.layers.indices import Indexed, are_dual, size_of
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector


class Run(NamedTuple):
    """Some consecutive products of the same two summands."""

    copies: int
    left: Indexed
    right: Indexed
    result: Indexed


def matmul(place: Place, a: Node, b: Node) -> Node:
    """`a @ b`: from `A*B.T` and `B*C` to `A*C`."""
    m, n = a.rep.copies, b.rep.copies
    if m != n and 1 not in (m, n):
        message = f"`@` pairs copies one to one, but `{a.rep}` has {m} and `{b.rep}` has {n}"
        raise Fault(
            Code.COPIES, message, "bring them to one count with `linear`; a single copy pairs with all"
        )
    pairs = scaled_runs(a.rep, b.rep) if m >= n else ((k, x, y) for k, y, x in scaled_runs(b.rep, a.rep))
    runs = tuple(Run(copies, *_multiplied(x, y)) for copies, x, y in pairs)
    rep = Rep.of(a.rep.group, ((run.copies * run.result.copies, run.result.summand) for run in runs))
    return Matmul(runs).node(place, [a, b], rep)


def _multiplied(left: Summand, right: Summand) -> tuple[Indexed, Indexed, Indexed]:
    x, y, count = next(_fits(left, right), (None, None, 0))
    if x is None or y is None:
        a, b = (Indexed.of(summand).as_matrix() for summand in (left, right))
        message = f"`@` needs `A*B.T` and `B*C`, but these are `{a.opened}` and `{b.opened}`"
        hint = "scale a value with `*`; `outer` is the tensor product"
        if a.indices and b.indices:
            hint = f"the right side must begin with `{a.indices[-1].dual}`; transpose a side, or use `linear`"
        raise Fault(Code.REP_MISMATCH, message, hint)
    rows = [f"row{k}" for k in range(len(x.indices) - count)]
    columns = [f"column{k}" for k in range(len(y.indices) - count)]
    summed = [f"summed{k}" for k in range(count)]
    x, y = x.with_names(rows + summed), y.with_names(summed + columns)
    legs, stack = dict(x.named + y.named), [f"site{k}" for k in range(max(x.stacked, y.stacked))]
    named = [(name, legs[name]) for name in stack + rows + columns]
    for like in x, y:  # The sites stay where an operand has them, so that `a + a @ a` has a type.
        if stack and like.stacked and len(like.indices) == len(rows + columns):
            names = like.with_names(rows + columns).names
            named = [(name, legs[name]) for name in names]
            break
    return x, y, Indexed.result(named, x.lines + y.lines, x.is_complex or y.is_complex)


def _fits(left: Summand, right: Summand) -> Iterator[tuple[Indexed, Indexed, int]]:
    """Each way to read the two as matrices, the likeliest first, with the number of indices to sum over."""
    a, b = Indexed.of(left), Indexed.of(right)
    lefts = [a.as_matrix()] * (len(a.legs) > 1 or len(b.legs) > 1) + [a.on_each_site()]
    for x, opened in product(lefts, [b] if a.opened is not left else [b, Indexed.of(right, as_real=True)]):
        for y in (
            replace(opened, stacked=min(x.stacked, len(opened.opened.sites))),
            opened,
            opened.on_each_site(),
        ):
            if x.stack and y.stack and x.stack != y.stack:
                continue
            for count in range(max(len(x.indices) // 2, 1), 0, -1):
                if x.indices and are_dual(x.indices[-count:], y.indices[:count]):
                    yield x, y, count
    x, y = a.on_each_site(), b.on_each_site()
    numbers = [side for side in (x, y) if not side.indices]  # matrices of 1×1, which may be complex
    if (len(numbers) == 2 or any(side.lines for side in numbers)) and len({x.stack, y.stack} - {()}) < 2:
        yield x, y, 0


@dataclass(frozen=True, eq=False)
class Matmul(LayerOp):
    runs: tuple[Run, ...]

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursors, parts = [Cursor(b, x) for x in xs], []
        for copies, *sides, z in self.runs:
            operands = []
            for x, cursor, source in zip(sides, cursors, node.inputs, strict=True):
                is_single = source.rep.copies == 1
                block = cursor.value[x.summand.kind] if is_single else cursor.next(copies, x.summand)
                operands.append((x.read(b, block), x.labels(*["copy"] * (not is_single))))
            sizes = sides[0].sizes | sides[1].sizes | {"copy": copies}
            y = contract(b, operands[0], operands[1], z.labels("copy"), sizes)
            terms = size_of(leg for name, leg in sides[0].named if name not in z.names)
            b.powers[y] = b.powers[operands[0][0]] * b.powers[operands[1][0]] * terms
            b.powers[y] = min(b.powers[y] * (1 + (sides[0].is_complex and sides[1].is_complex)), 1e4)
            parts.append((z.summand, z.written(b, y)))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        lefts, rights = (ref.copies(x, source.rep) for x, source in zip(xs, node.inputs, strict=True))
        results: list[Vector] = []
        for k, (_, x, y, z) in enumerate(run for run in self.runs for _ in range(run.copies)):
            a, b = x.array(lefts[k % len(lefts)][1]), y.array(rights[k % len(rights)][1])
            numbers = {name: n for n, name in enumerate(x.names + y.names, 3)}
            i, j, o = ([numbers[name] for name in side.names] for side in (x, y, z))
            times = TIMES[: 1 + z.is_complex, : a.shape[-1], : b.shape[-1]]
            results += z.from_array(ref.xp.einsum(times, [0, 1, 2], a, [*i, 1], b, [*j, 2], [*o, 0]))
        return ref.from_copies(results, node.rep)


def square(summand: Summand, layer: str, dual: bool = True) -> Indexed:
    """A summand as a square matrix. With `dual`, it must map a rep to itself."""
    x = Indexed.of(summand).as_matrix()
    if len(x.legs) == 1 and x.opened.sites:
        x = x.on_each_site()
    half = len(x.indices) // 2
    rows, columns = x.indices[:half], x.indices[half:]
    if not are_dual(rows, columns) and (dual or size_of(rows) != size_of(columns)):
        wanted = "`A*A.T`" if dual else "`A*B.T` with A and B of one size"
        hint = "make a matrix with `outer` or `linear`"
        if rows and size_of(rows) == size_of(columns):
            hint = f"multiply it by a `{Summand(columns).dual * Summand(rows).dual}` first, such as a metric"
        raise Fault(Code.REP_MISMATCH, f"`{layer}` takes a matrix {wanted}, not `{x.opened}`", hint)
    return x.with_names([f"row{k}" for k in range(half)] + [f"column{k}" for k in range(len(columns))])


@layer("trace")
def trace(place: Place, a: Node) -> Node:
    """The trace of each matrix `A*A.T`: a `Scalar` or, if it is complex, its real and imaginary parts."""
    runs = []
    for copies, summand in a.rep.terms:
        x = square(summand, "trace")
        runs.append(
            (
                copies,
                x,
                Indexed.result([(f"site{k}", leg) for k, leg in enumerate(x.stack)], x.lines, x.is_complex),
            )
        )
    rep = Rep.of(a.rep.group, ((copies * y.copies, y.summand) for copies, _, y in runs))
    return Trace(tuple(runs)).node(place, [a], rep)


@dataclass(frozen=True, eq=False)
class Trace(LayerOp):
    runs: tuple[tuple[int, Indexed, Indexed], ...]

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor, parts = Cursor(b, xs[0]), []
        for copies, x, y in self.runs:
            block, width = x.read(b, cursor.next(copies, x.summand)), 1 + x.is_complex
            flat = Labels(("copy",), y.names, (*(x.names[k] for k in x.places), *[PART] * x.is_complex))
            if flat != x.labels("copy"):
                block = b.couple([(block, x.labels("copy"))], flat, x.sizes)
            diagonal = np.eye(size_of(x.indices[: len(x.indices) // 2])).reshape(1, -1)
            maps = np.kron(diagonal, np.eye(width)).reshape(y.copies, width // y.copies, -1)
            parts.append((y.summand, y.written(b, mapped_fibre(b, block, maps))))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        results: list[Vector] = []
        runs = (run for run in self.runs for _ in range(run[0]))
        for (_, copy), (_, x, y) in zip(ref.copies(xs[0], node.inputs[0].rep), runs, strict=True):
            names = [name.replace("column", "row") for name in x.names]
            axes = [1 + names.index(name) for name in names]
            kept = [1 + names.index(name) for name in y.names]
            results += y.from_array(ref.xp.einsum(x.array(copy), [*axes, 0], [*kept, 0]))
        return ref.from_copies(results, node.rep)
