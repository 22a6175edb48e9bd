"""Convolutions as products. Evenly spaced windows are only addresses to a loop, so they are never copied."""

from string import ascii_letters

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
    for axis, size in enumerate(map(known, kernel.shape[:rank])):
        if isinstance(y.op, t.Correlate):
            x = windows.with_margin(x, first + axis, y.op.margins[axis])
        else:
            x = windows.with_margin(x, first + axis, size // 2, periodic=True)
            x = build.part(x, first + axis, 0, known(y.shape[first + axis]) + size - 1)
    for axis, size in reversed(list(enumerate(map(known, kernel.shape[:rank])))):
        window = y.op.windows[axis] if isinstance(y.op, t.Correlate) else Window(size)
        x = build.gather(x, first + axis, windows._cells_read(window, known(x.shape[first + axis])))
    rows, places, cells = ascii_letters[2:][:first], ascii_letters[20:][:rank], ascii_letters[36:][:rank]
    both = "".join(place + cell for place, cell in zip(places, cells, strict=True))
    return build.einsum(f"{rows}{both}a,{places}ab->{rows}{cells}b", x, kernel)
