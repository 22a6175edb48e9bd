"""`a @ b`, copy by copy and on each site. Under `real(...)`, the entries are complex."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from emlpc.algebra import real
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.expansion.matrices import TIMES, contract
from emlpc.ir.typed import Node, Place
from emlpc.layers.arithmetic import scaled_runs
from emlpc.layers.block_matrices import block_factors, merged, unmerged
from emlpc.layers.indices import Indexed, are_dual, size_of
from emlpc.layers.op import LayerOp
from emlpc.layers.reference import Reference, Vector


class Run(NamedTuple):
    """Some consecutive products of the same two summands."""

    copies: int
    left: Indexed
    right: Indexed
    result: Indexed


def matmul(place: Place, a: Node, b: Node) -> Node:
    """`a @ b`: from `A*B.T` and `B*C` to `A*C`."""
    if block_factors(a.rep) or block_factors(b.rep):
        return _of_blocks(place, a, b)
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


def _of_blocks(place: Place, a: Node, b: Node) -> Node:
    """The product, where a side is a matrix of blocks. The other may be a vector, or on the right several."""
    scalar = Rep.scalar(a.rep.group)
    rows, inner = a.rep.layout.factors if a.rep.layout and a.rep.layout.factors else (scalar, a.rep)
    legs = Indexed.of(b.rep.terms[0].summand).opened.legs if b.rep.terms else ()
    options = [(1, factor) for factor in (b.rep.layout.factors[1:] if b.rep.layout else ())]
    options += [(max(b.rep.size // real(inner).size, 1), scalar), *((1, Rep.leg(leg)) for leg in legs[-1:])]
    for copies, columns in options:
        if real(rows * inner) == a.rep and real(copies * (inner.dual * columns)) == b.rep:
            y = matmul(
                place, merged(place, a, rows, inner), merged(place, b, inner.dual, columns, copies=copies)
            )
            return y if y.rep.copies > copies else unmerged(place, y, rows, columns, copies=copies)
    message = f"`@` needs `A*B.T` and `B*C`, but these are `{a.rep}` and `{b.rep}`"
    raise Fault(Code.REP_MISMATCH, message, f"a product of two sums is one matrix, so B is `{inner.dual}`")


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
