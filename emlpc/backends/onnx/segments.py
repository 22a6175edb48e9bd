"""Sums and maxima over each element's edges, or over each sample's elements; and edges laid out in tiles.

ONNX Runtime's `ScatterND` would be quick, but its threads add to one row without a lock, so an index that
repeats loses terms. `ScatterElements` is safe, but works out an address for every number. So wide rows are
gathered into a table, with a row of slots for each place, and reduced along the slots. With 2 slots,

    index [0, 2, 0, 0]   gives the table [[0, 2], [4, 4], [1, 4]]   4 is a row of zeros

and only the term 3, which found no slot, is scattered. So a hub does not widen the table of all the others.
"""

from functools import partial

import numpy as np

from emlpc.backends.onnx.graph import DOUBLE, FLOAT, Graph
from emlpc.ir.sizes import Reduction
from emlpc.ir.tensors import LONGEST_PLAIN_SUM

_WIDE = 12  # numbers in a row, from which sorting the index costs less than scattering them
_SLOTS = 2, 4, 6, 8, 12, 16, 20, 24, 32, 48  # that a tile may have
_TILE = 1  # what a tile itself costs, in slots


class Places:
    """An index of terms into `size` places, both given as vectors. An index out of range fails the run.

    With `padded`, a term whose index is `size` is dropped.
    """

    def __init__(self, g: Graph, index: str, size: str, padded: bool = False) -> None:
        self.g, self.size, self.spare = g, size, g.node("Shape", index)
        self.terms = self.numbers(self.spare)
        if padded:
            self.terms = g.node("Compress", self.terms, g.node("Less", index, size))
        self.index, self.padded = g.node("Gather", index, self.terms) if padded else index, padded
        self.count = g.node("Shape", self.index)
        self.counts = self._tally(self.index, size)
        self.longest = g.node("ReduceMax", g.node("Concat", self.counts, g.integers([1]), axis=0))
        self.starts = g.node("CumSum", self.counts, g.integers(0), exclusive=1)
        self.order = g.order(self.index)

    def reduced(self, how: Reduction, x: str, before: str, after: int) -> str:
        """Reduce x, (before, terms, after), into (before, size, after). An empty place gets 0."""
        g, index, is_sum = self.g, self.index, how == "sum"
        start = g.floats(0 if is_sum else -np.inf)
        widened = partial(g.node, "Cast", to=DOUBLE) if is_sum else str  # terms are added one after another

        def filled(rows: str) -> str:
            return g.node("Expand", start, g.node("Concat", before, rows, g.integers([after]), axis=0))

        if after < _WIDE:
            y, x = widened(filled(self.size)), g.node("Gather", x, self.terms, axis=1) if self.padded else x
        else:
            table, rest = self._table()
            slots = g.node("Gather", g.node("Concat", x, filled(g.integers([1])), axis=1), table, axis=1)
            reduce = partial(g.node, f"Reduce{how.capitalize()}", keepdims=0)
            y = reduce(widened(reduce(slots, g.integers([3]))), g.integers([1]))
            x, index = (
                g.node("Gather", x, g.node("Gather", self.terms, rest), axis=1),
                g.node("Gather", index, rest),
            )
        every = g.node("Expand", self.column(index), g.node("Shape", x))
        y = g.node("ScatterElements", y, every, widened(x), axis=1, reduction="add" if is_sum else "max")
        return (
            g.node("Cast", y, to=FLOAT)
            if is_sum
            else g.node("Where", g.node("Equal", y, start), g.floats(0), y)
        )

    def inverse(self) -> str:
        """Return each place's term, where each has exactly one."""
        return self.g.node("ScatterElements", self.terms, self.index, self.terms)

    def tiles(self) -> tuple[str, str]:
        """Return each tile's terms, and its place, as `jax/tiles.py` does. There is no spare tile."""
        g, options = self.g, self.g.integers(_SLOTS)
        needs = g.node(
            "ReduceSum", self._parts(self.column(self.counts), options), g.integers([0]), keepdims=0
        )
        slots = g.node(
            "Gather", options, g.node("ArgMin", g.node("Mul", needs, g.integers(np.add(_SLOTS, _TILE))))
        )
        needed = self._parts(self.counts, slots)
        ends, count = g.node("CumSum", needed, g.integers(0)), g.node("ReduceSum", needed)
        numbers, ended = self.numbers(count), self._tally(ends, g.node("Add", count, g.integers(1)))
        places = g.node("Gather", g.node("CumSum", ended, g.integers(0)), numbers)
        earlier = g.node("Sub", numbers, g.node("Gather", g.node("Sub", ends, needed), places))
        ranks = g.node("Add", self.column(g.node("Mul", earlier, slots)), self.numbers(slots))
        return self._picked(ranks, *(g.node("Gather", x, places) for x in (self.starts, self.counts))), places

    def _table(self) -> tuple[str, str]:
        """Return the table, (runs, size, slots), and what it leaves out. A run may be added in float32."""
        g, one = self.g, self.g.integers([1])
        twice_the_mean = g.node("Div", g.node("Add", self.count, self.count), g.node("Max", self.size, one))
        width = g.node("Min", self.longest, g.node("Add", twice_the_mean, one))
        runs = self._parts(width, g.integers(LONGEST_PLAIN_SUM))
        slots = self._parts(width, runs)
        width = g.node("Mul", runs, slots)
        ranks = g.node("Reshape", self.numbers(width), g.node("Concat", runs, one, slots, axis=0))
        firsts = g.node("Gather", self.starts, g.node("Gather", self.index, self.order))
        is_left = g.node("GreaterOrEqual", g.node("Sub", self.numbers(self.count), firsts), width)
        return self._picked(ranks, self.starts, self.counts), g.node("Compress", self.order, is_left)

    def _picked(self, ranks: str, starts: str, counts: str) -> str:
        """Return the terms of these ranks among their place's, or the spare one where it has fewer."""
        g = self.g
        is_real, found = g.node("Less", ranks, self.column(counts)), g.node("Add", self.column(starts), ranks)
        in_order = g.node("Concat", g.node("Gather", self.terms, self.order), self.spare, axis=0)
        return g.node("Gather", in_order, g.node("Where", is_real, found, self.count))

    def _tally(self, index: str, size: str) -> str:
        g = self.g
        ones = g.node("Expand", g.integers(1), g.node("Shape", index))
        return g.node("ScatterElements", g.node("Expand", g.integers(0), size), index, ones, reduction="add")

    def _parts(self, count: str, size: str) -> str:
        """Divide, and round up."""
        return self.g.node(
            "Div", self.g.node("Add", count, self.g.node("Sub", size, self.g.integers(1))), size
        )

    def numbers(self, count: str) -> str:
        return self.g.node("Range", self.g.integers(0), self.g.node("Squeeze", count), self.g.integers(1))

    def column(self, x: str) -> str:
        return self.g.node("Unsqueeze", x, self.g.integers([1]))
