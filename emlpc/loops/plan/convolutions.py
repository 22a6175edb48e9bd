"""Convolutions as products. Evenly spaced windows are only addresses to a loop, so they are never copied."""

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.ir.windows import Window
from emlpc.lower import windows


def as_product(y: Tensor) -> Tensor:
    """A `Convolve` or a `Correlate` as an einsum of the windows and the kernel."""
    x, kernel = y.inputs
    rank = len(kernel.shape) - 2
    first = len(x.shape) - 1 - rank
    if isinstance(y.op, t.Correlate):
        x = windows.unfolded(x, first, y.op.windows, y.op.margins)
    else:
        sizes = [known(size) for size in kernel.shape[:rank]]
        x = windows.unfolded(x, first, [Window(n, periodic=True) for n in sizes], [n // 2 for n in sizes])
        for axis in range(rank):
            x = build.part(x, first + 2 * axis + 1, 0, known(y.shape[first + axis]))
    return build.einsum("{},{}->{}".format(*windows.window_letters(first, rank)), x, kernel)
