"""An einsum's plan as transposes and reshapes of tensors, for the printers of PyTorch and ONNX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from emlpc.ir import tensors as t
from emlpc.ir.sizes import Size, Symbol, estimate, merged
from emlpc.ir.tensors import Tensor
from emlpc.lower import contractions
from emlpc.lower.contractions import NOMINAL_SIZE, Contraction, Machine, Plan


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


def contraction_of(einsum: Tensor) -> Contraction:
    left, right, result, sizes = _axes(einsum)
    run_time = frozenset(k for k, size in sizes.items() if isinstance(size, Symbol))
    return Contraction(
        left, right, result, {k: estimate([size], NOMINAL_SIZE) for k, size in sizes.items()}, run_time
    )


def arrangement_of(einsum: Tensor, chosen: Plan) -> Arrangement:
    left, right, result, sizes = _axes(einsum)
    a, b = einsum.inputs
    if chosen.swapped:
        a, b, left, right = b, a, right, left
    first, second = chosen.operands
    summed = None
    if chosen.method == "broadcast":
        summed = tuple(j for j, k in enumerate(first) if k and k in chosen.summed)
    made = "".join(chosen.made)
    return Arrangement(
        operands=(a, b),
        orders=(_order(left, "".join(first)), _order(right, "".join(second))),
        shapes=(_shape(first, sizes), _shape(second, sizes)),
        summed=summed,
        raw=_shape(chosen.made, sizes),
        shape=_shape(made, sizes),
        order=_order(made, result),
    )


def _axes(einsum: Tensor) -> tuple[str, str, str, dict[str, Size]]:
    """Return the letters of both operands and of the result, and each letter's size."""
    assert isinstance(einsum.op, t.Einsum)
    left, right, result = contractions.sides(einsum.op.spec)
    a, b = einsum.inputs
    return left, right, result, dict(zip(left + right, a.shape + b.shape, strict=True))


def _order(axes: str, wanted: str) -> tuple[int, ...]:
    return tuple(axes.index(k) for k in wanted)


def _shape(groups: Sequence[str], sizes: Mapping[str, Size]) -> tuple[Size, ...]:
    """Return a size for each group of letters."""
    return tuple(merged(sizes[k] for k in group) for group in groups)
