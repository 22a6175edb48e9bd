"""An einsum's plan as transposes and reshapes of tensors, for the printers of PyTorch and ONNX."""

from collections.abc import Sequence
from dataclasses import dataclass

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Size, merged
from emlpc.ir.tensors import Tensor
from emlpc.lower import contractions
from emlpc.lower.contractions import Machine, Plan
from emlpc.lower.eager.prices import contraction_of, letter_sizes


@dataclass(frozen=True)
class Arrangement:
    """Each operand is transposed to its `orders`, then reshaped to its `shapes`.

    With `summed` None they are multiplied as stacks of matrices, as by NumPy's `matmul`. Otherwise they
    are multiplied entry by entry, and those axes are summed. That gives the shape `raw`, which is
    reshaped to `shape` and transposed by `order`.
    """

    operands: tuple[Tensor, Tensor]
    orders: tuple[tuple[int, ...], ...]
    shapes: tuple[tuple[Size, ...], ...]
    summed: tuple[int, ...] | None
    raw: tuple[Size, ...]
    shape: tuple[Size, ...]
    order: tuple[int, ...]


def arranged(einsum: Tensor, machine: Machine) -> Arrangement:
    return arrangement_of(einsum, contractions.plan(contraction_of(einsum), machine))


def arrangement_of(einsum: Tensor, chosen: Plan) -> Arrangement:
    assert isinstance(einsum.op, t.Einsum)
    (a, b), (left, right, result), sizes = einsum.inputs, t.letters(einsum.op.spec), letter_sizes(einsum)
    if chosen.swapped:
        a, b, left, right = b, a, right, left

    def order(axes: str, groups: Sequence[str]) -> tuple[int, ...]:
        return tuple(map(axes.index, "".join(groups)))

    def shape(groups: Sequence[str]) -> tuple[Size, ...]:
        return tuple(merged(sizes[k] for k in group) for group in groups)

    (first, second), made = chosen.operands, "".join(chosen.made)
    summed = tuple(j for j, k in enumerate(first) if k and k in chosen.summed)
    return Arrangement(
        operands=(a, b),
        orders=(order(left, first), order(right, second)),
        shapes=(shape(first), shape(second)),
        summed=summed if chosen.method == "broadcast" else None,
        raw=shape(chosen.made),
        shape=shape(made),
        order=order(made, result),
    )
