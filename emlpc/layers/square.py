"""`trace`, `det`, `inv` and `expm`: the functions of one square matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from emlpc.algebra.reps.constructions import TIMES_I
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Cursor, Value
from emlpc.expansion.matrices import PART, mapped_fibre
from emlpc.ir import blocks
from emlpc.ir.blocks import MOST_ROWS, Block, Labels, Shape
from emlpc.ir.typed import Node, Place
from emlpc.layers.block_matrices import block_factors, merged, unmerged
from emlpc.layers.indices import Indexed, are_dual, size_of
from emlpc.layers.op import LayerOp, layer
from emlpc.layers.reference import Reference, Vector

Name = Literal["trace", "det", "inv", "expm"]


@layer("trace")
def trace(place: Place, a: Node) -> Node:
    """The trace of each matrix `A*A.T`: a `Scalar` or, if it is complex, its real and imaginary parts."""
    return _applied(place, a, "trace")


@layer("det")
def det(place: Place, a: Node) -> Node:
    """The determinant of each matrix `A*A.T`: a `Scalar` or, if complex, its real and imaginary parts."""
    return _applied(place, a, "det")


@layer("inv")
def inv(place: Place, a: Node) -> Node:
    """The inverse of each square matrix, from `A*B.T` to `B*A.T`. It is not finite if there is none."""
    return _applied(place, a, "inv")


@layer("expm")
def expm(place: Place, a: Node) -> Node:
    """The exponential of each matrix `A*A.T`, for norms up to 100. Beyond its range it is not finite."""
    return _applied(place, a, "expm")


class Run(NamedTuple):
    """One term of the input, and what becomes of each of its copies."""

    copies: int
    matrix: Indexed
    result: Indexed

    @property
    def rows(self) -> int:
        return size_of(leg for name, leg in self.matrix.named if name.startswith("row"))


def _applied(place: Place, a: Node, name: Name) -> Node:
    if factors := block_factors(a.rep):
        y = _applied(place, merged(place, a, *factors), name)
        if name == "inv":
            return unmerged(place, y, factors[1].dual, factors[0].dual)
        return unmerged(place, y, *factors) if name == "expm" else y
    matrices = ((copies, _square(summand, name)) for copies, summand in a.rep.terms)
    runs = tuple(Run(copies, x, _result(x, name)) for copies, x in matrices)
    if name in ("det", "inv") and (rows := max((run.rows for run in runs), default=0)) > MOST_ROWS:
        raise Fault(Code.LIMIT, f"`{name}` takes matrices of up to {MOST_ROWS} rows, not {rows}")
    rep = Rep.of(a.rep.group, ((run.copies * run.result.copies, run.result.summand) for run in runs))
    return OfSquare(name, runs).node(place, [a], rep)


def _square(summand: Summand, name: Name) -> Indexed:
    """The summand with the indices row0, row1, ..., column0, column1, ..."""
    x = Indexed.of(summand).as_matrix()
    x = x.on_each_site() if len(x.legs) == 1 else x
    count = next((k for k in range(len(x.indices)) if size_of(x.indices[:k]) ** 2 == size_of(x.indices)), 0)
    rows, columns = x.indices[:count], x.indices[count:]
    is_square = size_of(rows) == size_of(columns)
    if not (is_square and (name == "inv" or are_dual(rows, columns))) or (name == "expm" and x.lines):
        wanted = "`A*B.T` with A and B of one size" if name == "inv" else "`A*A.T`"
        hint = "make a matrix with `outer` or `linear`"
        if is_square and not x.lines:
            hint = f"multiply it by a `{Summand(columns + rows).dual}` first, such as a metric"
        raise Fault(Code.REP_MISMATCH, f"`{name}` takes a matrix {wanted}, not `{x.opened}`", hint)
    return x.with_names([f"row{k}" for k in range(count)] + [f"column{k}" for k in range(len(columns))])


def _result(x: Indexed, name: Name) -> Indexed:
    if name == "expm":
        return x
    if name == "inv":
        count = sum(label.startswith("row") for label in x.names)
        moves = dict(zip(x.places, x.places[count:] + x.places[:count], strict=True))
        named = [x.named[moves.get(k, k)] for k in range(len(x.legs))]
        lines = (line.dual for line in x.lines)
        return Indexed.result([(label, leg.dual) for label, leg in named], lines, x.is_complex)
    power = size_of(x.indices[: len(x.indices) // 2]) if name == "det" else 1
    return Indexed.result([(f"site{k}", leg) for k, leg in enumerate(x.stack)], x.lines * power, x.is_complex)


@dataclass(frozen=True, eq=False)
class OfSquare(LayerOp):
    name: Name
    runs: tuple[Run, ...]

    @property
    def keeps_units(self) -> bool:
        return self.name != "expm"

    @property
    def title(self) -> str:
        return self.name

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        cursor, parts = Cursor(b, xs[0]), []
        for run in self.runs:
            copies, x, y = run
            block, width = x.read(b, cursor.next(copies, x.summand)), 1 + x.is_complex
            block = _relabelled(b, block, x.labels("copy"), _plain(x), x)
            if self.name == "trace":
                maps = np.kron(np.eye(run.rows).ravel(), np.eye(width))
                block = mapped_fibre(b, block, maps.reshape(y.copies, width // y.copies, -1))
            else:
                shape = Shape(copies, block.shape.sites, width if self.name == "det" else block.shape.fibre)
                block = b.block(blocks.MatrixFunction(self.name, run.rows), [block], shape, power=1.0)
                block = _relabelled(b, block, _plain(y), y.labels("copy"), x)
            parts.append((y.summand, y.written(b, block)))
        return b.collect(parts)

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        runs = (run for run in self.runs for _ in range(run.copies))
        pairs = zip(ref.copies(xs[0], node.inputs[0].rep), runs, strict=True)
        return ref.from_copies([y for (_, x), run in pairs for y in self._of_one(ref, x, run)], node.rep)

    def _of_one(self, ref: Reference, copy: Vector, run: Run) -> Iterator[Vector]:
        """A complex matrix is taken as a real one of twice the size, as the oracle's steps are imaginary."""
        (_, x, y), n, xp = run, run.rows, ref.xp
        width, (before, after) = 1 + x.is_complex, (_order(side) for side in (x, y))
        entries = x.array(copy).transpose(*map(x.names.index, before), len(before)).reshape(-1, n, n, width)
        units = np.array([np.eye(2), TIMES_I])[:width, :width, :width]
        a = xp.einsum("sijp,pqr->siqjr", entries, units).reshape(-1, n * width, n * width)
        z = _MEANINGS[self.name](xp, a, n).reshape(-1, n, width, n, width)[..., 0].swapaxes(2, 3)
        z = z if self.name in ("inv", "expm") else z[:, 0, 0]
        z = z.reshape(*(y.sizes[label] for label in after), width)
        return y.from_array(z.transpose(*map(after.index, y.names), len(after)))


def _order(x: Indexed) -> list[str]:
    """The sites that each have a matrix, and then its indices."""
    return sorted(x.names, key=lambda label: not label.startswith("site"))


def _plain(x: Indexed) -> Labels:
    """A block whose fibre is the whole matrix."""
    stack = tuple(label for label in x.names if label.startswith("site"))
    return Labels(("copy",), stack, (*_order(x)[len(stack) :], *[PART] * x.is_complex))


def _relabelled(b: Builder, block: Block, old: Labels, new: Labels, x: Indexed) -> Block:
    return block if old == new else b.couple([(block, old)], new, x.sizes)


# These take a stack of matrices with n² entries, each 1×1 or 2×2. A number comes back times the identity.


def _trace(xp: Vector, a: Vector, n: int) -> Vector:
    entry = xp.einsum("siqir->sqr", a.reshape(len(a), n, -1, n, a.shape[1] // n))
    return xp.einsum("ij,sqr->siqjr", np.eye(n), entry).reshape(a.shape)


def _det(xp: Vector, a: Vector, n: int) -> Vector:
    """The recurrence of Faddeev and LeVerrier."""
    adjugate = xp.eye(a.shape[1])
    for k in range(1, n + 1):
        coefficient = _trace(xp, a @ adjugate, n) / k
        adjugate = coefficient - a @ adjugate
    return coefficient


def _expm(xp: Vector, a: Vector, n: int) -> Vector:
    term = total = xp.eye(a.shape[1])
    for k in range(1, 40):
        term = term @ a / (32 * k)
        total = total + term
    return xp.linalg.matrix_power(total, 32)


_MEANINGS = {"trace": _trace, "det": _det, "inv": lambda xp, a, n: xp.linalg.inv(a), "expm": _expm}
