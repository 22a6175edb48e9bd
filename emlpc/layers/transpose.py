"""`a.T`, `transpose` and `conj`. They only move entries, or change their signs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from emlpc.algebra import real
from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.constructions import real_summand
from emlpc.algebra.reps.rep import Rep, WrittenOrder
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.diagnostics.limits import Limit
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.expansion.matrices import conjugated
from emlpc.expansion.outer import copy_numbers
from emlpc.ir.blocks import Block
from emlpc.ir.typed import Node, Place
from emlpc.layers import checks
from emlpc.layers.block_matrices import block_factors
from emlpc.layers.indices import Indexed
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector

Pair = tuple[Indexed, Indexed]  # a summand, and what it becomes


def transposed(place: Place, a: Node) -> Node:
    """`a.T`: in each summand, the two halves of the indices change places."""
    if factors := block_factors(a.rep):
        return transpose(place, a, *factors)
    pairs = []
    for _, summand in a.rep.terms:
        x = Indexed.of(summand).as_matrix()
        if len(x.indices) % 2:
            message = f"`.T` swaps two factors, but `{x.opened}` has {len(x.indices)}"
            hint = "name the two parts, as in `transpose(a, A, B)`; the dual rep is `typeof(a).T`"
            raise Fault(Code.REP_MISMATCH, message, hint)
        pairs.append(_swapped(x, len(x.indices) // 2))
    rep = Rep.of(
        a.rep.group, ((term.copies, y.summand) for term, (_, y) in zip(a.rep.terms, pairs, strict=True))
    )
    return Transpose(tuple(pairs)).node(place, [a], rep)


def _swapped(x: Indexed, first: int) -> Pair:
    """x, and x with its `first` indices last."""
    x = x.with_names([f"index{k}" for k in range(len(x.indices))])
    moves = dict(zip(x.places, x.places[first:] + x.places[:first], strict=True))
    return x, Indexed.result([x.named[moves.get(k, k)] for k in range(len(x.legs))], x.lines, x.is_complex)


def _moved(b: Builder, block: Block, x: Indexed, y: Indexed) -> Block:
    return y.written(b, b.couple([(x.read(b, block), x.labels("copy"))], y.labels("copy"), x.sizes))


@dataclass(frozen=True, eq=False)
class Transpose(LayerOp):
    """`pairs` has one for each term of the input."""

    pairs: tuple[Pair, ...]

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor, terms = Cursor(b, xs[0]), zip(node.inputs[0].rep.terms, self.pairs, strict=True)
        return b.collect((y.summand, _moved(b, cursor.next(*term), x, y)) for term, (x, y) in terms)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        rep, results = node.inputs[0].rep, list[Vector]()
        pairs = (pair for term, pair in zip(rep.terms, self.pairs, strict=True) for _ in range(term.copies))
        for (_, copy), (x, y) in zip(ref.copies(xs[0], rep), pairs, strict=True):
            results += y.from_array(x.array(copy).transpose(*map(x.names.index, y.names), len(x.names)))
        return ref.from_copies(results, node.rep)


@layer("transpose")
def transpose(place: Place, a: Node, A: Rep, B: Rep) -> Node:
    """From `A*B` to `B*A`, for any two reps, sums included. It is the transpose of that matrix."""
    for factor in A, B:
        checks.require_target(real(factor), a.rep)
    Limit.TUPLES.check(A.copies * B.copies, "`transpose`")
    hint = "A and B are the reps of its rows and its columns; `a.T` transposes each of several copies"
    checks.require_equal(a.rep, real(A * B), f"`transpose(a, {A}, {B})` takes", hint)
    return BlockTranspose(A, B).node(place, [a], real(B * A))


@dataclass(frozen=True, eq=False)
class BlockTranspose(LayerOp):
    """The copy (i, j) becomes (j, i), and is itself transposed."""

    rows: Rep
    columns: Rep

    keeps_units = True
    title = "transpose"

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        known = copy_numbers(node.inputs[0].rep)
        parts, numbers = [], dict[Summand, list[Array]]()
        for (first, i), (second, j) in product(*(copy_numbers(x).items() for x in (self.rows, self.columns))):
            whole = Summand.of(first.legs + second.legs)
            x = Indexed(real_summand(whole), whole, False)
            x = replace(x, is_complex=x.summand.size > whole.size)
            x, y = _swapped(x, sum(leg.size > 1 for leg in first.legs))
            kind = x.summand.kind
            copies = np.searchsorted(known[kind], (i * self.columns.copies + j[:, None]).ravel())
            parts.append((y.summand, _moved(b, b.take(xs[0][kind], copies), x, y)))
            numbers.setdefault(y.summand.kind, []).append((j[:, None] * self.rows.copies + i).ravel())
        joined = b.collect(parts)
        return {kind: b.take(z, np.argsort(np.concatenate(numbers[kind]))) for kind, z in joined.items()}

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        source, whole = node.inputs[0].rep, self.rows * self.columns
        rep = real(whole)
        x = rep.to_written(ref.from_copies([copy for _, copy in ref.copies(xs[0], source)], rep))
        widths = np.empty(whole.size, int)
        for (_, summand), positions in whole.term_positions():
            widths[positions] = real_summand(summand).size // summand.size
        entries = np.split(np.arange(rep.size), np.cumsum(widths)[:-1])
        order = np.arange(whole.size).reshape(self.rows.size, -1).T.ravel()
        return node.rep.to_balanced(x[np.concatenate([entries[k] for k in order])])


@layer("conj")
def conj(place: Place, a: Node) -> Node:
    """The complex conjugate: from `real(R)` to `real(conj(R))`. A real summand stays as it is."""
    if not any(Indexed.of(summand).is_complex for _, summand in a.rep.terms):
        return Conj().node(place, [a], a.rep)
    if layout := a.rep.layout:
        layout = WrittenOrder(f"conj({a.rep})", layout.positions, tuple(x.conjugate for x in layout.factors))
    return Conj().node(place, [a], Rep.of(a.rep.group, ((n, _conjugate(x)) for n, x in a.rep.terms), layout))


def _conjugate(summand: Summand) -> Summand:
    x = Indexed.of(summand)
    return real_summand(Summand(tuple(leg.conjugate for leg in x.opened.legs))) if x.is_complex else summand


@dataclass(frozen=True)
class Conj(LayerOp):
    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor, parts = Cursor(b, xs[0]), []
        for copies, summand in node.inputs[0].rep.terms:
            x = cursor.next(copies, summand)
            parts.append((_conjugate(summand), conjugated(b, x) if Indexed.of(summand).is_complex else x))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        rep = node.inputs[0].rep
        signs = [
            np.resize([1, -1 if Indexed.of(x).is_complex else 1], x.fibre.size)
            for n, x in rep.terms
            for _ in range(n)
        ]
        copies = zip(ref.copies(xs[0], rep), signs, strict=True)
        return ref.from_copies([copy * sign for (_, copy), sign in copies], node.rep)
