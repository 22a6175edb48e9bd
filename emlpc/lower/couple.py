"""Lowering a coupling: an einsum, or the written-out non-zeros of a sparse tensor."""

from collections.abc import Iterable, Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.ir import blocks
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.tensors import BATCH
from emlpc.lower import named
from emlpc.lower.costs import BlockAxes, Costs, Layout
from emlpc.lower.named import Axis, Named, size_of


def lower_couple(block: Block, xs: Sequence[Named], layout: Layout, costs: Costs) -> tuple[Named, str]:
    """The block's value, and a word on how it is computed."""
    op = block.op
    assert isinstance(op, blocks.Couple)
    sides = [(op.result, layout.axes(block.shape, "", "", " "))]
    sides += [(labels, layout.axes(x.shape)) for labels, x in zip(op.operands, block.inputs, strict=True)]
    axes: dict[str, Axis] = {}  # a label is stored where it first stands
    for labels, whole in sides:
        for names, axis in _groups(labels, whole):
            for part in axis.split(*((f"{name}.", op.sizes[name]) for name in names)):
                axes.setdefault(part.name[:-1], part)

    operands = []
    for x, (labels, whole) in zip(xs, sides[1:], strict=True):
        for names, axis in _groups(labels, whole):
            x = x.regrouped([axis], [axes[name] for name in names])
        operands.append(x)
    kept = {*op.result.copies, *op.result.sites, *op.result.fibre}
    summed = [axis for name, axis in axes.items() if name not in kept]

    if op.tensor is not None:
        path, out, left, right = (axes.get(name, Axis(name, 1, ())) for name in blocks.TENSOR_LABELS)
        x, y = [*operands, Named.of(1.0)][:2]
        others = [axis for axis in summed if axis not in (left, right)]
        y, how = _by_tensor(op.scale * op.tensor, x, y, (path, out, left, right), others, costs)
    elif len(operands) == 2:
        y, how = named.contract(operands[0], operands[1], summed).scaled(op.scale), "einsum"
    else:
        y, how = (operands[0] if operands else Named.of(1.0)).summed(summed).scaled(op.scale), ""
    for names, axis in _groups(op.result, layout.axes(block.shape)):
        y = y.regrouped([axes[name] for name in names], [axis])
    return y, how


def _groups(labels: Labels, axes: BlockAxes) -> list[tuple[tuple[str, ...], Axis]]:
    return list(
        zip([labels.copies, *((site,) for site in labels.sites), labels.fibre], axes.all, strict=True)
    )


def _by_tensor(
    tensor: Array, x: Named, y: Named, axes: Sequence[Axis], summed: Sequence[Axis], costs: Costs
) -> tuple[Named, str]:
    """`axes` are the tensor's, and `summed` the other axes that the result lacks."""
    path, out, left, right = axes
    one_to_one = set(x.axes) - {left} == set(y.axes) - {right} and size_of(summed) == 1
    sparse = min(left.size, right.size) > 1 and np.count_nonzero(tensor) <= costs.unrolled_terms
    if one_to_one and sparse and abs(size_of(set(x.axes) - {left})) >= costs.unrolled_rows:
        xs, ys = [x.at(left, i) for i in range(left.size)], [y.at(right, j) for j in range(right.size)]

        def entry(form: Array) -> Named:
            pairs = zip(*np.nonzero(form), strict=True)
            return named.add(named.multiply(xs[i], ys[j]).scaled(form[i, j]) for i, j in pairs)

        paths = [named.concat([(entry(form), out.resized(1)) for form in forms], out) for forms in tensor]
        return named.concat([(y, path.resized(1)) for y in paths], path), "unrolled"

    def entries(axes: Iterable[Axis]) -> int:
        return prod(costs.batch if axis.size == BATCH else axis.size for axis in axes)

    def cost(matrix: Array, through: Named, gone: Axis, kept: Axis) -> float:
        """Of sending one side through the constant, and then summing its product with the other."""
        made = entries(through.axes) * matrix.size / gone.size**2
        constant = 0 if _multiple_of_identity(matrix, gone) else made * (gone.size + costs.element)
        return constant + costs.product * entries({*x.axes, *y.axes, path, out, kept} - {gone})

    if cost(tensor.swapaxes(2, 3), x, left, right) > cost(tensor, y, right, left):
        x, y, left, right, tensor = y, x, right, left, tensor.swapaxes(2, 3)
    matrix = tensor.swapaxes(2, 3)
    factor = _multiple_of_identity(matrix, left) or 1.0  # on the result, it fuses with what comes next
    x = named.transform(x, matrix / factor, [left], [path, out, right])
    return named.contract(x, y, [right, *summed]).scaled(factor), "einsum"


def _multiple_of_identity(tensor: Array, last: Axis) -> float:
    """The multiple, or 0."""
    matrix = tensor.reshape(-1, last.size)
    same = len(matrix) == last.size and np.allclose(matrix, matrix[0, 0] * np.eye(last.size), 1e-14, 0)
    return float(matrix[0, 0]) if same else 0.0
