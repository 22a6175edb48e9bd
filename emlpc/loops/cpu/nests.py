"""Each tensor of a stage as steps. An op that only rearranges its input becomes an access, and no step."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import tensors as t
from emlpc.ir.sizes import Symbol, per_row
from emlpc.ir.tensors import Tensor
from emlpc.loops.cpu import unroll, values, views
from emlpc.loops.cpu.buffers import Access, Buffer, Pick, whole
from emlpc.loops.cpu.matmuls import as_matmul
from emlpc.loops.cpu.steps import Carry, Clear, Loop, Pooling, Step, Store, Totals
from emlpc.loops.cpu.tiling import Tiling
from emlpc.loops.cpu.values import Larger, Value
from emlpc.loops.plan.shapes import (
    LEAST_WIDTH,
    LONG_SUM,
    axis_in_row,
    letter_sizes,
    picks_rows,
    pools_rows,
    rows_ahead,
    rows_of,
    sizes_of,
)

_FEW_NONZEROS = 512  # a constant matrix with so few is written out,
_SPARSE = 0.4  # if they are at most this fraction of it
_FEW_TERMS = 8  # of a coupling, which even compact code writes out
_SCALARS = 9  # so few numbers of a row are moved one by one, which spares a tile's transposition


class Nests:
    """The steps of one stage. `at` has the access of each tensor that it may read, and gains its own.

    `once` is the stage without rows that runs before it, where copies of weights can be rearranged.
    """

    def __init__(
        self, rows: Symbol | None, tiling: Tiling, at: MutableMapping[Tensor, Access], once: "Nests | None"
    ) -> None:
        self.rows, self.tiling, self.at = rows, tiling, at
        self.once = once or self
        self.steps: list[Step] = []
        widths, self._scalars = tiling.widths[rows], 0
        if tiling.has_lanes_of(rows):
            self._scalars = min([_SCALARS, *(width - 1 for width in widths)])
        sites = tiling.sites if rows else 0
        self._arranged = partial(unroll.arranged, widths=widths, scalars=self._scalars, sites=sites)
        self._cleared: set[Buffer] = set()
        self._totals: dict[tuple[Buffer, int, int | None], Totals] = {}
        self._copies: dict[tuple[Access, tuple[int, ...], bool], Access] = {}
        self._nests: dict[Buffer, tuple[int, ...]] = {}  # the loops that filled a buffer, if they are several

    def new(self, size: int, across: bool = False) -> Buffer:
        return Buffer(self.rows, size, "tile" if self.rows else "shared", rows_inner=across and size > 1)

    def add(
        self, y: Tensor, xs: Sequence[Access], into: Buffer | None = None, is_pooled: bool = False
    ) -> None:
        """Add the steps that compute y, in a new buffer or `into` one. The caller clears a pooled one."""
        sizes = sizes_of(y)
        if y.op.is_view:
            self.at[y] = self._view(y, xs)
            return
        across = self.tiling.is_across_rows(y)
        self.at[y] = target = whole(into or self.new(per_row(y.shape), across), sizes)
        if is_pooled:
            self._cleared.add(target.buffer)
        if isinstance(y.op, t.Concat | t.Pad):
            self._pieces(y, target, xs, across)
        elif isinstance(y.op, t.Reduce | t.Segment):
            self._pooling(y, target, xs, across)
        elif isinstance(y.op, t.Einsum | t.Coupling):
            self._contraction(y, target, xs, across)
        else:
            operands = [_broadcast(x, own, y) for x, own in zip(xs, y.inputs, strict=True)]
            self.loop(sizes, [target, *operands], across, partial(values.elementwise, y.op))

    def copy(self, sizes: Sequence[int], target: Access, source: Access) -> None:
        along = [axis for axis, stride in enumerate(source.strides) if stride == 1 != target.strides[axis]]
        is_swap = along and source.strides.count(1) == 1 and sizes[along[0]] >= LEAST_WIDTH
        if is_swap and source.picks_row and not target.buffer.rows_inner:
            source = self._contiguous(source, sizes, along[0])  # the kernel that transposes takes no picks
        if prod(sizes):
            is_a_column = target.buffer.size == source.buffer.size == 1 and not source.pick
            across = target.buffer.rows_inner or (is_a_column and self.tiling.has_lanes_of(self.rows))
            nest = self._arranged(sizes, [target, source], 0, 1, across, like=())
            self._store(nest, unroll.pointwise(nest, lambda x: x), None)

    def has_columns(self, x: Access, sizes: Sequence[int]) -> bool:
        """Whether it is a few numbers that can be read across the rows without a transposition."""
        return 1 < prod(sizes) < LONG_SUM and (x.buffer.rows_inner or prod(sizes) <= self._scalars)

    def as_columns(self, x: Access, sizes: Sequence[int]) -> list[Buffer]:
        """Copy each of its numbers to a buffer of its own, for all rows."""
        x = self.dense(x, sizes) if x.pick else x
        columns = {point: Buffer(self.rows, 1, "shared") for point in np.ndindex(*sizes)}
        for point, column in columns.items():
            entry = x.moved(range(len(sizes)), point)._replace(strides=())
            self.loop((), [whole(column, ()), entry], True, lambda x: x)
        return list(columns.values())

    def from_columns(self, columns: Sequence[Buffer], sizes: Sequence[int]) -> Access:
        buffer = self.new(len(columns), True)
        for k, column in enumerate(columns):
            self.loop((), [Access(buffer, k, ()), whole(column, ())], True, lambda x: x)
        return whole(buffer, sizes)

    def loop(
        self,
        sizes: Sequence[int],
        accesses: Sequence[Access],
        across: bool,
        body: Callable[..., Value] | Array,
        pooling: Pooling = "sum",
    ) -> None:
        """Add a loop over the target and the operands. The body may be the coefficients of the first axes."""
        target, *operands = accesses
        if not prod(sizes):
            self._clear(target.buffer, pooling)
            return
        own = 0 if callable(body) else body.ndim
        if across:
            operands = [self._contiguous(x, sizes, None) if x.picks_by_row else x for x in operands]
        elif (axis := unroll.vector_axis(sizes, accesses, own)) is not None and sizes[axis] >= 4:
            operands = [
                x if unroll.runs_along(x, axis) else self._contiguous(x, sizes, axis) for x in operands
            ]
        terms = 1 if callable(body) else max(int(np.count_nonzero(body)), 1)
        like = next((self._nests[x.buffer] for x in operands if x.buffer in self._nests), ())
        if self.rows is None and len(sizes) == 1:  # a flat vector of weights stays flat, for one fused update
            like = ()
        nest = self._arranged(sizes, [target, *operands], own, terms, across, like=like)
        if len(nest.looped) > 1 and prod(nest.looped) == target.buffer.size:
            self._nests[target.buffer] = nest.looped
        self._store(
            nest, unroll.pointwise(nest, body) if callable(body) else unroll.coupled(nest, body), pooling
        )

    def _store(self, nest: unroll.Nest, found: Mapping[Access, list[Value]], pooling: Pooling | None) -> None:
        target = nest.accesses[0]
        if pooling and (nest.sums_in_a_loop or target.pick):
            self._clear(target.buffer, pooling)
        joins = pooling if target.buffer in self._cleared else None
        stores = []
        for place, parts in found.items():
            if pooling == "max":
                value = reduce(lambda a, b: Value(Larger(), (a, b)), parts)
            else:
                value = values.total((1.0, part) for part in parts)
            stores.append(Store(place, value, joins))
        self.steps.append(Loop(nest.looped, nest.lanes, tuple(stores)))

    def _clear(self, buffer: Buffer, pooling: Pooling) -> None:
        if buffer not in self._cleared:
            self._cleared.add(buffer)
            self.steps.append(Clear(buffer, pooling))

    def _contiguous(self, x: Access, sizes: Sequence[int], last: int | None) -> Access:
        """A copy of x without a pick, in which the axis `last` is innermost."""
        moving = [axis for axis, size in enumerate(sizes) if size > 1 and x.moves_with(axis)]
        order = sorted(moving, key=lambda axis: (axis == last, -x.strides[axis]))
        counts = tuple(sizes[axis] for axis in order)
        copy = self.dense(views.aligned(x, range(len(sizes)), order), counts, x.buffer.rows_inner)
        return views.aligned(copy, order, range(len(sizes)))

    def dense(self, x: Access, sizes: Sequence[int], across: bool = False) -> Access:
        """A row-major copy of x."""
        if not x.moves_with_rows and self.once is not self:
            return self.once.dense(x, sizes)
        key = x, tuple(sizes), across and x.moves_with_rows and not x.picks_by_row
        if key not in self._copies:
            self._copies[key] = whole(self.new(prod(sizes), key[2]), sizes)
            self.copy(sizes, self._copies[key], x)
        return self._copies[key]

    def _view(self, y: Tensor, xs: Sequence[Access]) -> Access:
        source, x = y.inputs[0], xs[0]
        old, new = sizes_of(source), sizes_of(y)
        match y.op:
            case t.Reshape():
                across = x.buffer.rows_inner or self.tiling.is_across_rows(y)
                return views.reshaped(x, old, new) or whole(self.dense(x, old, across).buffer, new)
            case t.Transpose(axes):
                known = [axis for axis, size in enumerate(source.shape) if isinstance(size, int)]
                return views.aligned(x, known, [axis for axis in axes if axis in known])
            case t.Slice(axis, start):
                return x.moved([axis_in_row(source, axis)], [start])
            case t.Gather(axis) if not picks_rows(y) and (
                found := views.spaced(x, axis_in_row(source, axis), y.inputs[1].value)
            ):
                return found
            case t.Gather(axis):
                index = self.dense(xs[1], sizes_of(y.inputs[1])) if xs[1].pick else xs[1]
                x = self.dense(x, old, x.buffer.rows_inner) if x.pick else x
                return views.picked(x, axis_in_row(source, axis), index, picks_rows(y), rows_ahead(y))
        return _broadcast(x, source, y)

    def _pieces(self, y: Tensor, target: Access, xs: Sequence[Access], across: bool) -> None:
        assert isinstance(y.op, t.Concat | t.Pad)
        axis, sizes = axis_in_row(y, y.op.axis), list(sizes_of(y))
        pieces: list[tuple[int, Access | None]] = [
            (sizes_of(x)[axis], at) for x, at in zip(y.inputs, xs, strict=True)
        ]
        if isinstance(y.op, t.Pad):
            pieces = [(y.op.before, None), *pieces, (y.op.after, None)]
        starts = accumulate((size for size, _ in pieces), initial=0)
        for (size, x), start in zip(pieces, starts, strict=False):
            sizes[axis] = size
            place = target.moved([axis], [start])
            if prod(sizes) and x and not across and x.strides[-1] > 1 and sizes[-1] >= LONG_SUM:
                self.copy(sizes, place, x)  # a loop would read a contiguous copy of it
            elif prod(sizes) and x:
                self.loop(sizes, [place, x], across, lambda x: x)
            elif prod(sizes):
                self.loop(sizes, [place], across, lambda: values.number(0.0))

    def _pooling(self, y: Tensor, target: Access, xs: Sequence[Access], across: bool) -> None:
        assert isinstance(y.op, t.Reduce | t.Segment)
        source, pool = y.inputs[0], target.buffer
        how: Pooling = "max" if y.op.is_maximum else "sum"
        if isinstance(y.op, t.Segment):
            counts, axis = sizes_of(y.inputs[1]), axis_in_row(y, y.op.axis)
            index = self.dense(xs[1], counts) if xs[1].pick else xs[1]
            self._clear(pool, how)
            target = views.picked(target, axis, index, isinstance(y.shape[y.op.axis], Symbol), rows_ahead(y))
        else:
            known = [axis for axis, size in enumerate(source.shape) if isinstance(size, int)]
            target = views.aligned(target, [axis for axis in known if axis not in y.op.axes], known)
        if how == "sum" and pools_rows(y) and target.picks_by_row:
            if index.buffer.size != prod(counts) or index.buffer.rows_inner:
                index = self.dense(index, counts)
            groups = None if pool.rows else sizes_of(y)[axis]
            self._carry(
                pool, 1 if pool.rows else prod(sizes_of(y)[:axis]), groups, index.buffer, rows_ahead(y)
            )
        elif how == "sum" and pools_rows(y):
            self._carry(pool)
        self.loop(sizes_of(source), [target, xs[0]], across, lambda x: x, how)

    def _carry(
        self,
        pool: Buffer,
        outer: int = 1,
        groups: int | None = 1,
        index: Buffer | None = None,
        ahead: int = 0,
        per_row: bool = True,
    ) -> None:
        """Keep the digits of the sums in a pool, as `Carry` and `Totals` describe."""
        if pool.size:
            buffer = Buffer(pool.rows, (groups or 1) + pool.size, pool.scope)
            totals = Totals(pool, outer, groups, pool.size // outer // (groups or 1), buffer)
            totals = self._totals.setdefault((pool, outer, groups), totals)
            self.steps.append(Carry(totals, index, ahead, per_row))

    def _contraction(self, y: Tensor, target: Access, xs: Sequence[Access], across: bool) -> None:
        assert isinstance(y.op, t.Einsum | t.Coupling)
        sizes = letter_sizes(y)
        *_, first, second, result = (
            [letter for letter in letters if letter in sizes] for letters in t.letters(y.op.spec)
        )
        named = [(target, result), (xs[0], first), (xs[1], second)]
        own: list[str] = []
        coefficients = np.ones(())
        if isinstance(y.op, t.Coupling):
            own, coefficients = list(t.letters(y.op.spec)[0]), y.op.coefficients.array
        elif (k := _sparse_operand(y)) is not None:
            own, coefficients = named.pop(1 + k)[1], np.asarray(y.inputs[k].value)
        axes = [*own, *(letter for letter in sizes if letter not in own)]
        accesses = [views.aligned(access, letters, axes) for access, letters in named]
        if self.tiling.is_compact and np.count_nonzero(coefficients) > _FEW_TERMS and not pools_rows(y):
            return self._by_terms([sizes[k] for k in axes], accesses, across, coefficients)
        self._sum_of_products([sizes[k] for k in axes], accesses, across, coefficients, pools_rows(y))

    def _by_terms(self, sizes: list[int], accesses: list[Access], across: bool, coefficients: Array) -> None:
        """A coupling as a loop over a list of its non-zeros, in place of their code."""
        own, rest = coefficients.ndim, sizes[coefficients.ndim :]
        nonzeros, along = np.argwhere(coefficients), (1, *[0] * len(rest))

        def listed(numbers: Array) -> Access:
            return Access(
                Buffer(None, len(numbers), "given", "", numbers.dtype.kind == "i", numbers), 0, along
            )

        def picked(x: Access) -> Access:
            x = self._contiguous(x, sizes, None) if x.pick else x
            pick = Pick(listed(nonzeros @ np.array(x.strides[:own])), 1)
            return Access(x.buffer, x.offset, (0, *x.strides[own:]), pick)

        terms = [*map(picked, accesses), listed(coefficients[coefficients != 0].astype(float))]
        self.loop([len(nonzeros), *rest], terms, across, lambda *xs: reduce(values.times, xs[::-1]))

    def _sum_of_products(
        self, sizes: list[int], accesses: list[Access], across: bool, coefficients: Array, pools: bool
    ) -> None:
        def contiguous(x: Access, axis: int) -> Access:
            return self._contiguous(x, sizes, axis)

        is_plain = coefficients.ndim == 0 and coefficients == 1 and len(accesses) == 3
        adds = pools or accesses[0].buffer in self._cleared
        matmul = as_matmul(sizes, accesses, across, pools, contiguous) if is_plain else None
        if pools:
            self._carry(accesses[0].buffer, per_row=matmul is None)
        if matmul:
            self.steps.append(replace(matmul, adds=adds))
        else:
            self.loop(sizes, accesses, across, coefficients)


def _broadcast(at: Access, x: Tensor, y: Tensor) -> Access:
    """x under the axes of y. It has y's rank, or none, and may have a 1 where y has its rows."""
    own = [axis if size != 1 else None for axis, size in enumerate(x.shape) if isinstance(size, int)]
    return views.aligned(at, own, [axis for axis, size in enumerate(y.shape) if isinstance(size, int)])


def _sparse_operand(y: Tensor) -> int | None:
    """Which operand of an einsum, if any, is a constant that is mostly zeros."""
    for k, x in enumerate(y.inputs):
        if (
            x.value is not None
            and rows_of(y)
            and np.count_nonzero(x.value) <= min(_FEW_NONZEROS, _SPARSE * x.value.size)
        ):
            return k
    return None
