"""Windows on tensors of the shape (..., *cells, channels): margins, and `Correlate` with its adjoints."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from string import ascii_letters

import numpy as np

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.program import Program
from emlpc.ir.rewriting import rewritten
from emlpc.ir.sizes import known, per_row
from emlpc.ir.tensors import Tensor
from emlpc.ir.windows import Window
from emlpc.lower.costs import Costs

LANES = 16  # channels that fill a vector of any machine
_MOST_AXES = 3  # of one convolution, in PyTorch and on any GPU


def with_margin(x: Tensor, axis: int, margin: int, periodic: bool = False) -> Tensor:
    """Give x this many more cells at each end of an axis, or fewer if it is negative."""
    size = known(x.shape[axis])
    if margin <= 0:
        return build.part(x, axis, -margin, size + margin)
    if not periodic:
        return build.pad(x, axis, margin, margin)
    if margin > size:
        return build.gather(x, axis, np.arange(-margin, size + margin) % size)
    return build.concat([build.part(x, axis, size - margin, size), x, build.part(x, axis, 0, margin)], axis)


def _cells_read(window: Window, size: int) -> np.ndarray:
    """Return the cell, of `size` with the margins, that each place of each window reads."""
    starts = window.stride * np.arange(window.count(size, padded=False))
    return np.add.outer(window.dilation * np.arange(window.support), starts)


def unfolded(x: Tensor, first: int, windows: Sequence[Window], margins: Sequence[int]) -> Tensor:
    """Gather the windows. From `first` on, each axis of cells becomes (place in the window, window)."""
    axes = list(zip(range(first, first + len(windows)), windows, margins, strict=True))[::-1]
    for axis, window, margin in axes:
        x = with_margin(x, axis, margin, window.periodic)
    for axis, window, _ in axes:
        x = build.gather(x, axis, _cells_read(window, known(x.shape[axis])))
    return x


def correlated(
    x: Tensor, kernel: Tensor, windows: Sequence[Window], margins: Sequence[int], most: int = _MOST_AXES
) -> Tensor:
    """Apply a kernel (*window, in, out) to x. Margins of zeros are left to the framework, uncopied."""
    first = len(x.shape) - 1 - len(margins)
    if len(margins) > most:  # the first axis is taken one place in the window at a time
        x = with_margin(x, first, margins[0], windows[0].periodic)
        parts = []
        for place, cells in enumerate(_cells_read(windows[0], known(x.shape[first]))):
            layer = build.reshape(build.part(kernel, 0, place, place + 1), kernel.shape[1:])
            parts.append(correlated(build.gather(x, first, cells), layer, windows[1:], margins[1:], most))
        return reduce(build.add, parts)

    zeros = [0 if window.periodic else max(n, 0) for window, n in zip(windows, margins, strict=True)]
    for k in reversed(range(len(windows))):
        x = with_margin(x, first + k, margins[k] - zeros[k], windows[k].periodic)
    plain = tuple(replace(window, periodic=False) for window in windows)
    return build.correlate(t.Correlate(plain, tuple(zeros)), x, kernel)


def wrapped_around(x: Tensor, kernel: Tensor) -> Tensor:
    """Apply a centred kernel to a periodic grid. An even window lacks its last place."""
    sizes = [known(size) for size in kernel.shape[:-2]]
    for axis, size in enumerate(sizes):
        kernel = build.pad(kernel, axis, 0, 1 - size % 2)
    return correlated(x, kernel, [Window(n | 1, periodic=True) for n in sizes], [n // 2 for n in sizes])


def volumes_by_planes(program: Program, costs: Costs) -> Program:
    """The pass for XLA on a CPU, whose convolution on three axes is many times slower than one on two."""
    found = {}
    for y in (statement.tensor for statement in program.statements):
        if isinstance(y.op, t.Correlate) and len(y.op.windows) > 2:
            found[y] = correlated(y.inputs[0], y.inputs[1], y.op.windows, y.op.margins, most=2)
    return rewritten(program, found)


def image_adjoint(op: t.Correlate, kernel: Tensor, g: Tensor) -> Tensor:
    """Return the transposed convolution, which is g under the reversed kernel.

    With a stride s, the cells s·q + r for each r have a kernel of their own: every s-th place of the whole.
    So r joins the channels of the result, and nothing multiplies the zeros between the cells of g.
    """
    rank, first = len(op.windows), len(g.shape) - 1 - len(op.windows)
    windows, margins, cuts = [], [], []
    for axis, (window, margin) in enumerate(zip(op.windows, op.margins, strict=True)):
        stride, step = window.stride, window.dilation if window.stride == 1 else 1
        places = window.places(np.add.outer(np.arange(0, window.extent, stride * step)[::-1], range(stride)))
        kernel = build.gather(build.pad(kernel, 2 * axis, 0, int(window.support in places)), 2 * axis, places)
        windows.append(Window(len(places), 1, step))
        margins.append(windows[-1].extent - 1 - margin // stride)
        cuts.append((margin % stride, window.span(known(g.shape[first + axis])) - 2 * margin))
    *_, ins, outs = kernel.shape
    kernel = build.transpose(kernel, [*range(0, 2 * rank, 2), 2 * rank + 1, *range(1, 2 * rank, 2), 2 * rank])
    kernel = build.reshape(kernel, (*kernel.shape[:rank], outs, per_row(kernel.shape[rank + 1 :])))
    y = correlated(g, kernel, windows, margins)
    y = build.reshape(y, (*y.shape[:-1], *op.strides, ins))
    pairs = (first + axis + side for axis in range(rank) for side in (0, rank))
    cells = (known(y.shape[first + axis]) * stride for axis, stride in enumerate(op.strides))
    y = build.reshape(
        build.transpose(y, [*range(first), *pairs, first + 2 * rank]), (*y.shape[:first], *cells, ins)
    )
    for axis, (start, size) in enumerate(cuts, first):
        y = build.part(y, axis, start, start + size)
    return y


def window_letters(rows: int, rank: int) -> tuple[str, str, str]:
    """The einsum letters of `unfolded` windows, of a kernel, and of their product."""
    names = iter(ascii_letters[2:])
    outer, places, cells = ("".join(next(names) for _ in range(count)) for count in (rows, rank, rank))
    windows = "".join(place + cell for place, cell in zip(places, cells, strict=True))
    return f"{outer}{windows}a", f"{places}ab", f"{outer}{cells}b"


def kernel_adjoint(copied: Tensor, g: Tensor) -> Tensor:
    """Multiply each place of the `unfolded` windows by g, and sum over the rows and the windows.

    Vectors run along a product's last axis. So if g has few channels, they come first in it.
    """
    rank = len(copied.shape) - len(g.shape)
    windows, kernel, result = window_letters(len(g.shape) - 1 - rank, rank)
    if known(g.shape[-1]) >= min(LANES, known(copied.shape[-3]) * known(copied.shape[-1])):
        return build.einsum(f"{windows},{result}->{kernel}", copied, g)
    found = build.einsum(f"{windows},{result}->{kernel[-1]}{kernel[:-1]}", copied, g)
    return build.transpose(found, [*range(1, rank + 2), 0])
