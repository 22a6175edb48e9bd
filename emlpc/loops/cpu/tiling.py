"""How many rows make a tile, and whether an op's vectors run across those rows or along its channels.

Across the rows, any shape fills the lanes, so that suits the odd sizes of most layers and the few numbers
of an edge's geometry. Along the channels, a row stays in one piece, which suits gathers and single rows.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Symbol, per_row
from emlpc.ir.tensors import DType, Tensor
from emlpc.loops.plan.shapes import (
    LEAST_WIDTH,
    LONG_SUM,
    is_channel_sum,
    letter_sizes,
    multiply_adds,
    picks_rows,
    pools_rows,
    rows_of,
    sizes_of,
)
from emlpc.loops.plan.stages import TargetSets

MOST_LANES = 16  # of any machine; a tile that is walked across has a multiple of this many rows

_TILE = 32
_TALL_TILE, _LARGE_MATRIX = 64, 2**19  # each tile reads all of a matrix, which may lie beyond the cache
_TARGETS_TILE, _EDGES_TILE = 16, 80  # a tile should seldom cut a target's run of edges
_WIDE_ROW = 4096  # numbers; a full tile of wider rows would leave the cache, and one row fills the lanes


@dataclass(frozen=True)
class Tiling:
    """The rows in each set's tile, and the `widths`, or numbers of channels, of the products on its rows.

    An op on a multiple of a width is cut into pieces of that size, so that its loop can fuse with theirs.
    A loop over so many `sites` stays apart from its neighbours, for `strips.py` to cut.
    """

    tiles: dict[Symbol, int]
    widths: dict[Symbol | None, list[int]]
    sites: int
    has_gathers: bool
    is_compact: bool

    @staticmethod
    def choose(
        tensors: Iterable[Tensor], edges: TargetSets, sites: int, one_row: bool, compact: bool
    ) -> "Tiling":
        """`edges` has the targets of those that are walked. `one_row` is for calls with very few rows."""
        widest: dict[Symbol, int] = dict.fromkeys(edges.values(), 0)
        widths, tall, short = defaultdict(set), set(), set()
        for y in tensors:
            if rows := rows_of(y):
                widest[rows] = max(widest.get(rows, 0), 0 if y.op.is_view else per_row(y.shape))
                if _is_of_gathered_matrices(y):
                    short.add(rows)
                elif isinstance(y.op, t.Coupling | t.Einsum) and (
                    _is_by_channel(y) or (is_channel_sum(y) and any(map(picks_rows, y.inputs)))
                ):
                    widths[rows].add(_channels(y))
                if isinstance(y.op, t.Einsum) and any(_is_large_matrix(x, y) for x in y.inputs):
                    tall.add(rows)
        tiles = {rows: _EDGES_TILE if rows in edges else _TILE for rows in widest}
        tiles |= dict.fromkeys(edges.values(), _TARGETS_TILE)
        tiles |= {rows: min(tiles[rows], max(_WIDE_ROW // widest[rows], 1)) for rows in short}
        most = _WIDE_ROW * (4 if len(widest) > 1 else 1)  # a set's wide rows are mostly fused away
        tiles |= {rows: 1 for rows, width in widest.items() if width > most or one_row or sites}
        tiles |= {
            rows: _TALL_TILE for rows in tall if widest[rows] <= 8 * _WIDE_ROW and not (one_row or sites)
        }
        # A wide row, such as an image, would be written out in too many pieces of so few channels.
        least = {rows: LONG_SUM if width > most else LEAST_WIDTH for rows, width in widest.items()}
        kept: dict[Symbol | None, list[int]] = {
            rows: sorted(size for size in sizes if size >= least[rows] and not compact)
            for rows, sizes in widths.items()
        }
        return Tiling(tiles, defaultdict(list, kept), sites, len(widest) > 1, compact)

    def has_lanes_of(self, rows: Symbol | None) -> bool:
        return rows is not None and self.tiles[rows] >= MOST_LANES

    def is_across_rows(self, y: Tensor) -> bool:
        if isinstance(y.op, t.Reduce) and pools_rows(y) and per_row(y.inputs[0].shape) == 1:
            return self.has_lanes_of(rows_of(y.inputs[0]))
        if not self.has_lanes_of(rows_of(y)) or pools_rows(y) or isinstance(y.op, t.Segment):
            return False
        if any(x.dtype is DType.INDEX for x in y.inputs):
            return False
        channels = _channels(y)
        return not self.has_gathers or (channels < LONG_SUM and channels not in self.widths[rows_of(y)])


def in_whole_vectors(size: int) -> int:
    return -(-size // MOST_LANES) * MOST_LANES


def cost_of_few_numbers(y: Tensor) -> int:
    """In multiply-adds. A few numbers are computed across the rows, but are gathered and kept one by one."""
    return 24 * per_row(y.shape) if 1 < per_row(y.shape) < LONG_SUM else 0


def _is_of_gathered_matrices(y: Tensor) -> bool:
    """Whether each row has a product of two matrices of its own, which are large enough for a kernel."""
    if (
        not isinstance(y.op, t.Einsum)
        or not all(map(rows_of, y.inputs))
        or not any(map(picks_rows, y.inputs))
    ):
        return False
    smallest = sorted(per_row(x.shape) for x in (y, *y.inputs))[1]
    return multiply_adds(y) >= max(MOST_LANES * smallest, MOST_LANES**2)


def _is_large_matrix(x: Tensor, product: Tensor) -> bool:
    """Whether a row uses each of its many entries only a few times."""
    size = per_row(x.shape)
    return not rows_of(x) and size >= _LARGE_MATRIX and multiply_adds(product) < 16 * size


def _channels(y: Tensor) -> int:
    """The longest last axis of its rows, among those that a loop could run along."""
    if isinstance(y.op, t.Coupling):
        own, *places = t.letters(y.op.spec)
        sizes = letter_sizes(y)
        lasts = [letters[-1] for letters in places if letters]
        return max((sizes.get(letter, 1) for letter in lasts if letter not in own), default=1)
    return max((sizes_of(x)[-1] for x in (y, *y.inputs) if rows_of(x) and sizes_of(x)), default=1)


def _is_by_channel(y: Tensor) -> bool:
    """Whether it multiplies data by data, channel by channel."""
    assert isinstance(y.op, t.Coupling | t.Einsum)
    *_, left, right, result = t.letters(y.op.spec)
    shares_last = bool(left) and left[-1:] == right[-1:] == result[-1:]
    return isinstance(y.op, t.Coupling) or (shares_last and all(map(rows_of, y.inputs)))
