"""The built-in functions that make and combine matrices. Whatever is mostly zero stays sparse."""

from collections.abc import Sequence
from math import ceil, log2

import numpy as np

from emlpc.algebra import matrices, scaling, units
from emlpc.algebra.matrices import Array, Matrix
from emlpc.algebra.reps.rep import Rep
from emlpc.diagnostics import Code, Fault
from emlpc.elaborate.functions import linalg
from emlpc.elaborate.functions.builtins import Count, Items, Site, Size, Vector, table
from emlpc.elaborate.state.values import (
    NUMBERS,
    Number,
    Value,
    as_integer,
    as_vector,
    checked,
    is_nested,
    spell,
)


def eye(site: Site, n: Size) -> Matrix:
    linalg.pay_sparse(site.session, n, n)
    return matrices.identity(n)


def zeros(site: Site, rows: Size, columns: Size | None = None) -> Matrix:
    linalg.pay_sparse(site.session, max(rows, columns or rows), 0)
    nowhere = np.zeros(0, int)
    return matrices.from_entries(nowhere, nowhere, [], (rows, columns or rows))


def ones(site: Site, rows: Size, columns: Size | None = None) -> Matrix:
    linalg.pay_dense(site.session, rows, columns or rows)
    return np.ones((rows, columns or rows))


def diag(site: Site, entries: Vector) -> Matrix:
    linalg.pay_sparse(site.session, _length(entries), 0)
    return matrices.from_permutation(np.arange(len(entries)), entries)


def unit(site: Site, i: Count, j: Count, *, size: Size | None = None) -> Matrix:
    size = _size(site, size)
    _indices([i, j], size)
    linalg.pay_sparse(site.session, size, 1)
    return matrices.from_entries([i], [j], [1.0], (size, size))


def perm(site: Site, p: Items, signs: Vector | None = None) -> Matrix:
    index = _indices(p, _length(p))
    _distinct(index, f"list each of 0 to {len(p) - 1} once")
    if signs is not None and len(signs) != len(p):
        message = f"a permutation of {len(p)} coordinates needs {len(p)} signs, but found {len(signs)}"
        raise Fault(Code.BAD_VALUE, message)
    linalg.pay_sparse(site.session, len(p), 0)
    return matrices.from_permutation(index, signs)


def cycles(site: Site, *cycles: Items, size: Size | None = None) -> Matrix:
    size = _size(site, size)
    linalg.pay_sparse(site.session, size, size)
    index, moved = np.arange(size), [_indices(cycle, size) for cycle in cycles]
    _distinct(np.concatenate([index[:0], *moved]), "cycles are disjoint; compose others with `@`")
    for cycle in moved:
        index[np.roll(cycle, -1)] = cycle
    return matrices.from_permutation(index)


def kron(site: Site, first: Matrix, *others: Matrix) -> Matrix:
    for other in others:
        site.spend(3 * linalg.STEPS_PER_DENSE_CALL)
        rows, columns = (int(a) * int(b) for a, b in zip(first.shape, other.shape, strict=True))
        filled = len(matrices.entries(first)[2]) * len(matrices.entries(other)[2])
        if 4 * filled >= rows * columns:
            linalg.pay_dense(site.session, rows, columns)
        else:
            linalg.pay_sparse(site.session, max(rows, columns), 2 * filled)
        first = linalg.finite(matrices.kron(first, other))
    return first


def blockdiag(site: Site, first: object, *others: object) -> Matrix:
    """A number stands for a 1×1 block."""
    parts, rows, columns = [], 0, 0
    for value in (first, *others):
        block = linalg.as_matrix([[value]] if isinstance(value, NUMBERS) else value, site.session)
        linalg.pay_copy(site.session, block)
        i, j, entries = matrices.entries(block)
        parts.append((i + rows, j + columns, entries))
        rows, columns = rows + int(block.shape[0]), columns + int(block.shape[1])
    linalg.pay_sparse(site.session, max(rows, columns), sum(len(part[2]) for part in parts))
    i, j, entries = map(np.concatenate, zip(*parts, strict=True))
    return matrices.from_entries(i, j, entries, (rows, columns))


def expm(site: Site, M: Matrix) -> Matrix:
    size = linalg.square(M, "`expm`")
    linalg.pay_factoring(site.session, M)
    [M], found = units.balanced([M], [1.0], matrices.ROUNDING)
    if matrices.largest(M) > 1e12:
        raise Fault(Code.BAD_VALUE, "this matrix is too large for its exponential to be accurate")
    products = 18 + ceil(log2(size * (1 + matrices.largest(M))))
    linalg.pay_blocks(site.session, matrices.block_widths(M, diagonal=True), products)
    linalg.pay_sparse(site.session, size, size)
    site.spend(products * linalg.STEPS_PER_DENSE_CALL // 2)
    return linalg.finite(units.to_written(matrices.exponential(M), found))


def inv(site: Site, M: Matrix) -> Matrix:
    return linalg.inverse(site.session, M)


def det(site: Site, M: Matrix) -> Number:
    linalg.square(M, "`det`")
    linalg.pay_factoring(site.session, M)
    try:
        return checked(np.asarray(scaling.determinant(M)).item())
    except RuntimeError:  # SciPy's way to say that a sparse matrix is singular
        return 0.0


def conj(site: Site, x: object) -> Value:
    if isinstance(x, Rep):
        site.spend(100 * len(x.terms))
        return x.conjugate
    if isinstance(x, NUMBERS):
        return x.conjugate()
    if isinstance(x, list) and not is_nested(x):
        return as_vector(x).conj().tolist()
    matrix = linalg.as_matrix(x, site.session)
    linalg.pay_copy(site.session, matrix)
    return matrix.conj()


def _size(site: Site, given: int | None) -> int:
    if size := given or site.context.size:
        return size
    message = f"`{site.name}` has no size here: there is no enclosing `on n`"
    raise Fault(Code.ARGUMENTS, message, "add `size=n`")


def _length(items: Sequence[Value] | Array) -> int:
    if len(items) == 0:
        raise Fault(Code.BAD_VALUE, "this list is empty, and a matrix has at least one row")
    return len(items)


def _indices(items: Sequence[Value], size: int) -> Array:
    for item in items:
        if not 0 <= as_integer(item) < size:
            message = f"there is no coordinate {spell(item)} among {size}"
            raise Fault(Code.BAD_VALUE, message, f"coordinates count from 0 to {size - 1}")
    return np.array(items, int)


def _distinct(index: Array, hint: str) -> None:
    counts = np.bincount(index)
    if counts.max(initial=0) > 1:
        raise Fault(Code.BAD_VALUE, f"{counts.argmax()} appears more than once in this permutation", hint)


FUNCTIONS = table(
    {
        f.__name__: f
        for f in (eye, zeros, ones, diag, unit, perm, cycles, kron, blockdiag, expm, inv, det, conj)
    }
)
