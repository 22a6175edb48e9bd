"""Tables for the parts of a model that depend on one number of an edge, such as a radial network.

Such a part y = f(x) is computed at a few hundred knots that span the edges' x, and each edge interpolates
between six of them. The table is made of ordinary ops, so training differentiates through it, and as it
reads only x, the model stays exactly equivariant. `backends/c/knots.py` supplies the argument `KNOTS`.

A derivative by x, as in forces, has a table of its own. A step of training has few edges for each knot, and
takes the derivative of the interpolant instead, which magnifies the rounding.

Every call certifies its tables (`table_errors.py`) before it does any work on the edges. Native code stops at
a `guard` whose argument is above 1, and gives that number as its status.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from math import prod
from operator import add, mul
from typing import NamedTuple

from emlpc.ir import blocks, build
from emlpc.ir import tensors as t
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.build import Formula
from emlpc.ir.graphs import downstream, in_order
from emlpc.ir.learned import Wiring, depends_on_weights, weight_names
from emlpc.ir.sets import Edges
from emlpc.ir.signature import Role
from emlpc.ir.sizes import BATCH, Symbol, symbols
from emlpc.ir.tensors import Tensor
from emlpc.lower.named import Named
from emlpc.lower.reverse import gradients
from emlpc.lower.table_errors import POINTS, Certificate, Unbounded, as_column, clipped, largest, rows_at
from emlpc.lower.visitor import Visitor

KNOTS = Role.KNOTS.of(BATCH)
KNOT = Symbol("Knot.")  # no set has such a name

_WORTH = 24  # a part must cost this many multiply-adds for each number that it gives


def tabulated_blocks(graph: BlockGraph) -> dict[Block, Block]:
    """Each block that is worth a table, and the scalar that it is a function of."""
    if _order_of_derivatives(graph) > 1:  # the interpolant's second derivative is too rough
        return {}
    wiring, learned = Wiring(graph), depends_on_weights(graph)
    varying = downstream(graph.blocks, lambda x: not (x.op.on_each_row or isinstance(x.op, blocks.Gather)))
    # An affine map of a distance would serve as well, but may pass through 0, where no table is certified.
    scalars = {x for x in varying - learned if x.shape.size == 1 and not isinstance(x.op, blocks.Linear)}
    chains: dict[Block, tuple[Block, ...]] = {}  # the scalars that all paths from the data pass, in order
    for block in graph.blocks:
        inputs = [chains[x] + (x,) * (x in scalars) for x in block.inputs if x in varying]
        chains[block] = _common_start(inputs) if _acts_on_each_row(block) else ()
    return {
        block: chain[-1]
        for block, chain in chains.items()
        if chain and block in learned
        if block in wiring.results or not all(map(chains.get, wiring.readers[block]))
        if _cost(block) >= _WORTH * block.shape.size
    }


def _order_of_derivatives(graph: BlockGraph) -> int:
    orders: dict[Block, int] = {}
    for block in graph.blocks:
        orders[block] = max((orders[x] for x in block.inputs), default=0) + isinstance(block.op, blocks.Grad)
    return max(orders.values(), default=0)


def _acts_on_each_row(block: Block) -> bool:
    return block.op.on_each_row and block.op != blocks.Pointwise("stop_gradient")  # a table would undo that


def _common_start(chains: Sequence[tuple[Block, ...]]) -> tuple[Block, ...]:
    return tuple(same[0] for same in zip(*chains, strict=False) if len(set(same)) == 1)


def _cost(result: Block) -> int:
    """The multiply-adds of the learned linear maps that lead to a block."""
    learned = filter(weight_names, in_order([result]))
    return sum(block.shape.size * x.shape.size for block in learned for x in block.inputs)


class TableRule:
    """The rule that lowers a graph's `tabulated_blocks` to tables. `training` is for the steps of a fit.

    `differentiated` says that the caller will take a derivative by the data, which the graph does not show.
    """

    def __init__(self, visitor: Visitor, training: bool = False, differentiated: bool = False) -> None:
        self._visitor, graph = visitor, visitor.graph
        self._differentiated, self._training = differentiated or _order_of_derivatives(graph) > 0, training
        self._scalar_of = tabulated_blocks(graph)
        self._edges = {Symbol(name) for name, one in graph.sets.items() if isinstance(one, Edges)}
        self._grids: dict[Block, _Knots] = {}
        self._seams: list[Tensor] = []
        self._kinks = {
            block.inputs[0]: block.op.exponent
            for block in in_order(self._scalar_of)
            if isinstance(block.op, blocks.Pointwise) and block.op.function == "at_least"
        }

    def __call__(self, block: Block) -> Named:
        exact = self._visitor.general(block).sorted()
        shape, layer = exact.tensor.shape, self._visitor.graph.layers[block.layer]
        if layer.op == "bessel" and block.op == blocks.Pointwise("step"):  # between sin(u)/u and its series
            self._seams.append(exact.tensor)
        if block in self._scalar_of.values() and len(shape) == 1 and shape[0] in self._edges:
            marked = Tensor(t.Variable(), (exact.tensor,), shape)  # so that no rewrite reaches past it
            kink = self._kinks.get(block)
            self._grids[block] = _Knots(marked, self._differentiated, self._training, self._seams, kink)
            return Named(marked, exact.axes)
        grid = self._grids.get(self._scalar_of[block]) if block in self._scalar_of else None
        if grid and shape[:1] == grid.x.shape:
            with suppress(Unbounded):
                return Named(grid.interpolated(exact.tensor), exact.axes)
        return exact


class _Piece(NamedTuple):
    """The knots numbered `start` to `start + last`, from `low` to `high`. No stencil leaves its piece."""

    start: Formula | float
    last: Formula
    low: Formula
    high: Formula

    @property
    def step(self) -> Formula:
        return (_root(self.high) - _root(self.low)) / self.last


class _Knots:
    """Knots over the range of x, and each edge's place among them.

    They are evenly spaced in √x, since functions of a distance bend most where it is short. If x is clipped
    from below, as by a switch that starts at a `kink`, each side of that has a piece of the knots.
    """

    def __init__(
        self, x: Tensor, differentiated: bool, training: bool, seams: Sequence[Tensor], kink: float | None
    ) -> None:
        self.x, self.differentiated, self.training, self.seams = x, differentiated, training, seams
        fixed, numbers = Formula(x).apply("stop_gradient"), Formula(Tensor(t.Argument(KNOTS), (), (KNOT,)))
        high, low = largest(fixed), -largest(-fixed)
        least_width = 0.25 * high.apply("abs")  # in a perfect crystal, all edges may have one length
        low = (high - low < least_width).where(high - least_width, low)
        self.root, self.piece = _root(fixed), _Piece(0.0, largest(numbers), low, high)
        own = self.piece
        if kink is not None:
            pieces = _split(own, kink)
            own, self.piece = (
                _Piece(*map(is_lower.where, *pieces))
                for is_lower in (numbers < pieces[1].start, fixed < pieces[1].low)
            )
            numbers -= own.start
        roots = _root(own.low) + numbers * own.step
        # The end knots are the ends of x to the bit, so that a jump just there, as in sign(x - 3), shows.
        knots = numbers.equals(own.last).where(
            own.high, numbers.equals(0).where(own.low, roots * roots.apply("abs"))
        )
        self.at_knots = {x: knots.tensor}
        self.certificate = Certificate(knots, 2 * own.step * roots.apply("abs"), numbers, own.last, own.start)

    def interpolated(self, y: Tensor) -> Tensor:
        """y = f(x₀) + (x − x₀)·f′(x₀), at x = x₀. Reverse mode then finds f′, and needs no more."""
        table = self._at_knots(y)
        has_two_tables = self.differentiated and not self.training
        derivatives = _derivative(table, self.at_knots[self.x]) if has_two_tables else None
        seams = {self.at_knots[step] for step in self.seams if step in self.at_knots}
        passed = self.certificate.excess(table, derivatives, self.differentiated, seams).apply("guard")
        per_step = self.piece.step**-1
        place = (self.root - (_root(self.piece.low) + passed)) * per_step  # so each edge waits for the guard
        per_x = 0.5 * per_step / self.root.apply("abs")
        first = clipped((place - (POINTS // 2 - 1)).apply("floor"), self.piece.last - (POINTS - 1)).stored()
        within, first = place - first, first + self.piece.start
        values, rates = [], []
        for k in range(POINTS):
            others = [j for j in range(POINTS) if j != k]
            lagrange = reduce(mul, [within - j for j in others]) * (1 / prod(k - j for j in others))
            knot = rows_at(table, first + k)
            values.append(knot * as_column(lagrange, y))
            if derivatives:
                rates.append(rows_at(derivatives, first + k) * as_column(lagrange, y))
            else:
                [rate] = gradients(lagrange.tensor, [within.tensor])
                rates.append(knot * as_column(Formula(rate) * per_x, y))
        deviation = as_column(Formula(self.x).apply("deviation"), y)
        result = (reduce(add, values) + deviation * reduce(add, rates)).tensor
        self.at_knots[result] = table
        return result

    def _at_knots(self, y: Tensor) -> Tensor:
        """The same ops, with a row for each knot. They may read no more of an edge than x."""
        stack = [y]
        while stack:
            node = stack[-1]
            varying = [x for x in node.inputs if symbols(x.shape) and x not in self.at_knots]
            if isinstance(node.op, t.Argument | t.Noise) or symbols(node.shape) != self.x.shape:
                raise Unbounded
            if node in self.at_knots or not varying:
                stack.pop()
                inputs = tuple(self.at_knots.get(x, x) for x in node.inputs)
                shape = tuple(KNOT if isinstance(size, Symbol) else size for size in node.shape)
                self.at_knots.setdefault(node, replace(node, inputs=inputs, shape=shape))
            else:
                stack += varying
        return self.at_knots[y]


def _split(whole: _Piece, kink: float) -> tuple[_Piece, _Piece]:
    """Two pieces that meet at the kink or, if that is out of range, in the middle. Neither is very short."""
    _, last, low, high = whole
    middle = 0.5 * (low + high)
    meeting = (low < kink).where((high < kink).where(middle, kink), middle).stored()
    margin = 0.02 * meeting.apply("abs")
    low = (low < meeting - margin).where(low, meeting - margin)
    high = (high > meeting + margin).where(high, meeting + margin)
    share = (_root(meeting) - _root(low)) / (_root(high) - _root(low))
    count = (last * (0.25 + 0.5 * share)).apply("floor").stored()
    just_below = meeting - 2**-23 * meeting.apply("abs")
    return _Piece(0.0, count - 1, low, just_below), _Piece(count, last - count, meeting, high)


def _root(x: Formula) -> Formula:
    """The square root of x's size, with x's sign."""
    root = x.apply("abs").apply("sqrt")
    return (x < 0).where(-root, root)


def _derivative(y: Tensor, x: Tensor) -> Tensor:
    """Differentiate each entry of y by its row's x. Reverse mode, done twice, gives forward mode."""
    cotangent = Tensor(t.Variable(), (build.filled(1.0, y.shape),), y.shape)
    [pulled_back] = gradients(build.multiply(cotangent, y), [x])
    return gradients(pulled_back, [cotangent])[0]
