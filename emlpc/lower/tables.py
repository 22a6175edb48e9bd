"""Tables for the parts of a model that depend on one number of an edge, such as a radial network.

Such a part y = f(x) is computed at a few knots that span the batch's own range of x, and each edge then
interpolates between six of them. The table is made of ordinary ops, so training differentiates through it,
and as it reads only x, the model stays exactly equivariant. Its argument is

    Knot.number   real (Knot): 0, 1, 2, ...

A derivative by x, as in forces, has a table of its own. For training, whose batches have few edges for each
knot, tables are *quick* instead: the derivative is that of the interpolant, which magnifies the rounding.

Every call measures its tables: each knot is predicted from its six neighbours, and compared with its value.
The `guard` function gives NaN unless the values and slopes are good to rounding. Native code stops there,
and says by how much they miss. Its caller then tries more knots, or the program without tables.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import ceil, comb, prod
from operator import add, mul

from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.build import Formula
from emlpc.ir.sets import Edges
from emlpc.ir.sizes import Symbol, symbols
from emlpc.ir.tensors import DType, Tensor
from emlpc.lower.named import Named
from emlpc.lower.reverse import gradients

KNOTS = "Knot.number"
KNOT = Symbol("Knot.")  # no set has such a name

_FEWEST_KNOTS, _USUALLY_ENOUGH, _MOST_KNOTS = 96, 256, 4096
_MARGIN = 1.1  # on the estimated number of knots, which is rounded up to a multiple of 16
_POINTS = 6  # of the polynomial through which an edge interpolates
_WORTH = 24  # a part must cost this many multiply-adds for each number that it gives

# With Δ⁶ the sixth difference of the knots, the interpolant between the middle two is off by Δ⁶/205, and
# its slope by Δ⁶/60 for each step. Tolerances are shares of a column's largest entry. Without any table,
# MACE's radial network is off by 2e-6 to 3e-6 of that in float32.
_VALUE_ERROR, _SLOPE_ERROR = 1 / 205, 1 / 60
_VALUE_TOLERANCE, _SLOPE_TOLERANCE, _QUICK_SLOPE_TOLERANCE = 3e-6, 1e-5, 3e-4
_TINY = 1e-36  # so that a column of zeros passes


def next_knot_count(edges: int, tried: int = 0, excess: float = 1.0) -> int | None:
    """The size of table to try after one whose error was `excess` times its tolerance, if any is worth it.

    The error falls as the sixth power of the step. With under two edges for each knot, a table saves little.
    A table that fails has cost a pass over the edges, so many edges start with a larger one.
    """
    first = min(max(_FEWEST_KNOTS, edges // 16), _USUALLY_ENOUGH)
    count = 16 * ceil(max(first, _MARGIN * tried * excess ** (1 / _POINTS)) / 16)
    return count if count <= min(_MOST_KNOTS, edges // 2) else None


def knot_counts(edges: int) -> list[int]:
    """Sizes to try in turn, for a caller that does not look at the excess."""
    counts: list[int] = []
    while count := next_knot_count(edges, counts[-1] if counts else 0, excess=8):
        counts.append(count)
    return counts


def tabulated_blocks(graph: BlockGraph) -> dict[Block, Block]:
    """Each block that is worth a table, and the scalar that it is a function of."""
    if _order_of_derivatives(graph) > 1:  # the interpolant's second derivative is too rough
        return {}
    fixed: set[Block] = set()  # made of weights and constants
    learned: set[Block] = set()  # that depend on a weight
    scalars: dict[Block, tuple[Block, ...]] = {}  # those that all paths from the data pass, earliest first
    users: dict[Block, list[Block]] = defaultdict(list)
    for block in graph.blocks:
        if _has_weights(block) or not learned.isdisjoint(block.inputs):
            learned.add(block)
        varying = [x for x in block.inputs if x not in fixed]
        if _acts_on_each_row(block) and not varying:
            fixed.add(block)
        chains = [scalars[x] + (x,) * (x.shape.size == 1 and x not in learned) for x in varying]
        scalars[block] = _common_start(chains) if _acts_on_each_row(block) else ()
        for x in varying:
            users[x].append(block)

    results = {block for pieces in graph.results.values() for block in pieces}
    return {
        block: chain[-1]
        for block, chain in scalars.items()
        if chain and block in learned and (block in results or not all(map(scalars.get, users[block])))
        if _cost(block, chain[-1]) >= _WORTH * block.shape.size
    }


def _order_of_derivatives(graph: BlockGraph) -> int:
    orders: dict[Block, int] = {}
    for block in graph.blocks:
        orders[block] = max((orders[x] for x in block.inputs), default=0) + isinstance(block.op, blocks.Grad)
    return max(orders.values(), default=0)


def _acts_on_each_row(block: Block) -> bool:
    if isinstance(block.op, blocks.Pointwise):
        return block.op.function != "stop_gradient"  # a table would give it a slope
    return isinstance(block.op, blocks.Linear | blocks.Couple | blocks.Take | blocks.Join | blocks.Reduce)


def _has_weights(block: Block) -> bool:
    terms = block.op.terms if isinstance(block.op, blocks.Linear) else ()
    return any(isinstance(term.mixing, blocks.Slot) for term in terms)


def _common_start(chains: Sequence[tuple[Block, ...]]) -> tuple[Block, ...]:
    return tuple(same[0] for same in zip(*chains, strict=False) if len(set(same)) == 1)


def _cost(result: Block, scalar: Block) -> int:
    """The multiply-adds of the learned linear maps between the two."""
    seen, stack = {scalar}, [result]
    total = 0
    while stack:
        if (block := stack.pop()) not in seen:
            seen.add(block)
            stack += block.inputs
            total += _has_weights(block) * block.shape.size * sum(x.shape.size for x in block.inputs)
    return total


class Tables:
    """The lowering passes each block's value through `value`, in order."""

    def __init__(self, graph: BlockGraph, wanted: bool, quick: bool) -> None:
        self._has_slopes = not quick and _order_of_derivatives(graph) > 0
        self._scalar_of = tabulated_blocks(graph) if wanted else {}
        self._edges = {Symbol(name) for name, one in graph.sets.items() if isinstance(one, Edges)}
        self._grids: dict[Block, _Grid] = {}

    def value(self, block: Block, exact: Named) -> Named:
        shape = exact.tensor.shape
        if block in self._scalar_of.values() and len(shape) == 1 and shape[0] in self._edges:
            marked = Tensor(t.Variable(), (exact.tensor,), shape)  # so that no rewrite reaches past it
            self._grids[block] = _Grid(marked, self._has_slopes)
            return Named(marked, exact.axes)
        grid = self._grids.get(self._scalar_of[block]) if block in self._scalar_of else None
        if grid is None or shape[:1] != grid.x.shape:
            return exact
        return Named(grid.interpolated(exact.tensor), exact.axes)


class _Grid:
    """Evenly spaced knots over the range of x, and each edge's place among them.

    With `has_slopes`, each function's derivative has a table too.
    """

    def __init__(self, x: Tensor, has_slopes: bool) -> None:
        self.x, self.has_slopes = x, has_slopes
        self.fixed = Formula(x).apply("stop_gradient")
        self.numbers = Formula(Tensor(t.Argument(KNOTS), (), (KNOT,)))
        self.last = _largest(self.numbers)
        high, low = _largest(self.fixed), -_largest(-self.fixed)
        least_width = 0.25 * high.apply("abs")  # in a perfect crystal, all edges may have one length
        width = least_width + (high - low - least_width).apply("relu")
        self.low, self.step = high - width, width * self.last**-1
        self.at_knots = {x: (self.low + self.numbers * self.step).tensor}

    def interpolated(self, y: Tensor) -> Tensor:
        """y = f(x₀) + (x − x₀)·f′(x₀), at x = x₀. Reverse mode then finds the slope, and needs no more."""
        table = self._at_knots(y)
        if table is None:
            return y
        per_step = self.step**-1
        slope_table = _derivative(table, self.at_knots[self.x]) if self.has_slopes else None
        passed = (self._excess(table, slope_table) + 0 * per_step).apply("guard")
        # Each edge waits for the guard, so that a table that fails wastes no work on the edges.
        place = (self.fixed - (self.low + passed)) * per_step
        first = _at_most((place - (_POINTS // 2 - 1)).apply("relu").apply("floor"), self.last - (_POINTS - 1))
        within = place - first
        values, slopes = [], []
        for k in range(_POINTS):
            others = [j for j in range(_POINTS) if j != k]
            lagrange = reduce(mul, [within - j for j in others]) * (1 / prod(k - j for j in others))
            knot = _rows_at(table, first + k)
            values.append(knot * _as_column(lagrange, y))
            if slope_table:
                slopes.append(_rows_at(slope_table, first + k) * _as_column(lagrange, y))
            else:
                [slope] = gradients(lagrange.tensor, [within.tensor])
                slopes.append(knot * _as_column(Formula(slope) * per_step, y))
        deviation = _as_column(Formula(self.x).apply("deviation"), y)
        result = (reduce(add, values) + deviation * reduce(add, slopes)).tensor
        self.at_knots[result] = table
        return result

    def _excess(self, table: Tensor, slope_table: Tensor | None) -> Formula:
        """The largest error of any column, over its tolerance."""
        sixth, size, rise = self._measured(table)
        ratios = [_ratio(_VALUE_ERROR * sixth, _VALUE_TOLERANCE * size)]
        if slope_table:
            sixth, size, _ = self._measured(slope_table)
            ratios.append(_ratio(_VALUE_ERROR * sixth, _SLOPE_TOLERANCE * size))
        else:
            ratios.append(_ratio(_SLOPE_ERROR * sixth, _QUICK_SLOPE_TOLERANCE * rise))
        return _largest(Formula(build.concat(ratios, 0)))

    def _measured(self, table: Tensor) -> list[Formula]:
        """For each column, its largest sixth difference, entry and first difference."""
        table = build.apply("stop_gradient", table)
        first = _at_most(self.numbers, self.last - _POINTS)
        knots = [_rows_at(table, first + k) for k in range(_POINTS + 1)]
        sixth = reduce(add, [(-1) ** k * comb(_POINTS, k) * knot for k, knot in enumerate(knots)])
        return [_largest(x.apply("abs")) for x in (sixth, Formula(table), knots[1] - knots[0])]

    def _at_knots(self, y: Tensor) -> Tensor | None:
        """The same ops, with a row for each knot. None if they read more of an edge than x."""
        stack = [y]
        while stack:
            node = stack[-1]
            varying = [x for x in node.inputs if symbols(x.shape) and x not in self.at_knots]
            if isinstance(node.op, t.Argument | t.Noise) or symbols(node.shape) != self.x.shape:
                return None
            if node in self.at_knots or not varying:
                stack.pop()
                inputs = tuple(self.at_knots.get(x, x) for x in node.inputs)
                shape = tuple(KNOT if isinstance(size, Symbol) else size for size in node.shape)
                self.at_knots.setdefault(node, replace(node, inputs=inputs, shape=shape))
            else:
                stack += varying
        return self.at_knots[y]


def _derivative(y: Tensor, x: Tensor) -> Tensor:
    """Of each entry of y, by its row's x. Reverse mode is linear in its cotangent, so twice gives this."""
    cotangent = Tensor(t.Variable(), (build.filled(1.0, y.shape),), y.shape)
    [pulled_back] = gradients(build.multiply(cotangent, y), [x])
    return gradients(pulled_back, [cotangent])[0]


def _ratio(error: Formula, allowed: Formula) -> Tensor:
    """The largest over the columns, with the shape (1,)."""
    ratios = (error * (allowed + _TINY) ** -1).tensor
    return build.reshape(build.reduce(ratios, range(len(ratios.shape)), "max"), [1])


def _largest(x: Formula) -> Formula:
    return Formula(build.reduce(x.tensor, [0], "max"))


def _at_most(x: Formula, bound: Formula) -> Formula:
    return bound - (bound - x).apply("relu")


def _rows_at(table: Tensor, rows: Formula) -> Formula:
    index = Tensor(t.Map("floor"), (rows.tensor,), rows.tensor.shape, DType.INDEX)
    return Formula(build.gather(table, 0, index))


def _as_column(x: Formula, like: Tensor) -> Formula:
    return Formula(build.reshape(x.tensor, [like.shape[0], *[1] * (len(like.shape) - 1)]))
