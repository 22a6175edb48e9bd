"""What a linear block reads, seen through the blocks that only select or join.

Three shortcuts follow, each because a linear map commutes with selecting rows:

    W·concat(a, b) = W₁a + W₂b     so the other two apply to the parts of a `concat`
    W·x[source] = (Wx)[source]     an edge's product is done once, on the element that it reads
    W·(onehot ⊗ x) = W[label]·x    a label picks its weights, however many labels there are
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, Shape
from emlpc.lower.costs import Costs
from emlpc.lower.named import Axis, Named
from emlpc.lower.sets import Rows

_SMALL_PRODUCT = 10  # a multiply-add in a product for each row, over one in a large matrix product


@dataclass(frozen=True)
class Choice:
    """Each row's label, as an `index` along `axis`."""

    axis: Axis
    index: Named


@dataclass(frozen=True)
class Operand:
    """A run of a block's copies, from `start` on. `value` and `shape` are those of `block`, if there is one.

    With a `choice`, the copies are (label, copy of the value), and are zero but for each row's own label.
    `gathers` take the value's rows to the block's; each is an axis, and an index into it.
    """

    value: Named
    shape: Shape
    block: Block | None = None
    start: int = 0
    choice: Choice | None = None
    gathers: tuple[tuple[Axis, Named], ...] = ()


@dataclass
class Operands:
    values: Mapping[Block, Named]
    rows: Rows
    costs: Costs
    choices: dict[Block, Choice] = field(default_factory=dict)  # for the blocks that hold labels

    def of(self, source: Block, target: Block) -> list[Operand]:
        """Return the parts of a source of the linear block `target`."""
        whole = Operand(self.values[source], source.shape, source)
        if source in self.choices:
            return [Operand(Named.of(1.0), Shape(1), choice=self.choices[source])]
        match source.op:
            case blocks.Couple() if self._is_labelled(source) and self._picks_weights(source, target):
                labels, x = source.inputs
                return [Operand(self.values[x], x.shape, choice=self.choices[labels])]
            case blocks.Gather(name, end) if whole.value.batched and self._multiplies_first(source, target):
                if route := self.rows.route(name, end):
                    parts = self.of(source.inputs[0], target)
                    return [replace(part, gathers=(*part.gathers, route)) for part in parts]
            case blocks.Join():
                parts, start = [], 0
                for piece in source.inputs:
                    parts += [replace(part, start=start + part.start) for part in self.of(piece, target)]
                    start += piece.shape.copies
                if any(part.choice or part.gathers for part in parts):
                    return parts
        return [whole]

    def _is_labelled(self, block: Block) -> bool:
        """Whether the block is onehot ⊗ x."""
        op = block.op
        if not (isinstance(op, blocks.Couple) and len(op.operands) == 2 and block.inputs[0] in self.choices):
            return False
        labels, x = op.operands
        return (
            op.tensor is None and op.scale == 1 and op.result == replace(x, copies=labels.copies + x.copies)
        )

    def _picks_weights(self, source: Block, target: Block) -> bool:
        """Whether each row looks up its weights.

        With few labels, one large product with the zeros in it beats a small product for each row.
        """
        if source.shape.sites or target.shape.sites:
            return False
        labels, x = (block.shape for block in source.inputs)
        matrix = x.copies * target.shape.copies
        picked = matrix * (self.costs.element + _SMALL_PRODUCT * x.fibre)
        return picked < labels.copies * (matrix * x.fibre + self.costs.element * x.size)

    def _multiplies_first(self, source: Block, target: Block) -> bool:
        """Edges far outnumber their ends, so only the work on them counts."""
        product = source.shape.size * target.shape.copies
        return self.costs.element * target.shape.size < product + self.costs.element * source.shape.size
