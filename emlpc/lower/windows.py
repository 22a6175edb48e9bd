"""Windows on tensors of the shape (..., *cells, channels): margins, and `Correlate` with its adjoints."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from string import ascii_letters

import numpy as np

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.sizes import known
from emlpc.ir.tensors import Tensor
from emlpc.ir.windows import Window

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


def unfolded(x: Tensor, first: int, window: Window, margins: Sequence[int], periodic: bool = False) -> Tensor:
    """Copy out the windows. From `first` on, each axis of cells becomes (place in the window, window)."""
    for axis, margin in reversed(list(enumerate(margins, first))):
        x = with_margin(x, axis, margin, periodic)
        x = build.gather(x, axis, _cells_read(window, known(x.shape[axis])))
    return x


def correlated(x: Tensor, kernel: Tensor, window: Window, margins: Sequence[int], periodic: bool) -> Tensor:
    """Apply a kernel (*window, in, out) to x. Margins of zeros are left to the framework, uncopied."""
    first = len(x.shape) - 1 - len(margins)
    if len(margins) > _MOST_AXES:  # the first axis is taken one place in the window at a time
        x = with_margin(x, first, margins[0], periodic)
        parts = []
        for place, cells in enumerate(_cells_read(window, known(x.shape[first]))):
            layer = build.reshape(build.part(kernel, 0, place, place + 1), kernel.shape[1:])
            parts.append(correlated(build.gather(x, first, cells), layer, window, margins[1:], periodic))
        return reduce(build.add, parts)

    zeros = tuple(0 if periodic else max(margin, 0) for margin in margins)
    for axis, (margin, left_over) in enumerate(zip(margins, zeros, strict=True), first):
        x = with_margin(x, axis, margin - left_over, periodic)
    return build.correlate(t.Correlate(window, zeros), x, kernel)


def image_adjoint(op: t.Correlate, kernel: Tensor, g: Tensor) -> Tensor:
    """Return the transposed convolution: g with zeros between its cells, under the reversed kernel."""
    rank, window = len(op.margins), op.window
    for axis in range(rank):
        g = _spaced(g, len(g.shape) - 1 - rank + axis, window.stride)
        kernel = build.gather(kernel, axis, np.arange(window.support)[::-1])
    kernel = build.transpose(kernel, [*range(rank), rank + 1, rank])
    margins = [window.extent - 1 - margin for margin in op.margins]
    return correlated(g, kernel, replace(window, stride=1), margins, periodic=False)


def _spaced(x: Tensor, axis: int, stride: int) -> Tensor:
    """[a, b, c] becomes [a, 0, b, 0, c], for a stride of 2."""
    before, size, after = x.shape[:axis], known(x.shape[axis]), x.shape[axis + 1 :]
    columns = build.pad(build.reshape(x, (*before, size, 1, *after)), axis + 1, 0, stride - 1)
    joined = build.reshape(columns, (*before, size * stride, *after))
    return build.part(joined, axis, 0, (size - 1) * stride + 1)


def kernel_adjoint(copied: Tensor, g: Tensor) -> Tensor:
    """Multiply each place of the `unfolded` windows by g, and sum over the rows and the windows."""
    rank = len(copied.shape) - len(g.shape)
    names, counts = iter(ascii_letters[2:]), (len(g.shape) - 1 - rank, rank, rank)
    rows, places, cells = ("".join(next(names) for _ in range(count)) for count in counts)
    windows = "".join(place + cell for place, cell in zip(places, cells, strict=True))
    return build.einsum(f"{rows}{windows}a,{rows}{cells}b->{places}ab", copied, g)
