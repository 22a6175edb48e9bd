"""Convolutions as products. Evenly spaced windows are only addresses to a loop, so they are never copied.

A product's vectors run along the output channels. If those are few, neighbouring cells join them. With two
cells at a time, the kernel (a, b, c) becomes one of stride 2, with twice the channels:

    first cell     a b c 0
    second cell    0 a b c
"""

import numpy as np

from emlpc.ir import build
from emlpc.ir import tensors as t
from emlpc.ir.sizes import known, per_row
from emlpc.ir.tensors import Tensor
from emlpc.ir.windows import Window
from emlpc.lower.windows import LANES, unfolded, window_letters

_CACHED = 2**17  # numbers of a kernel that stay in a core's own cache
_PANEL = 64  # channels


def as_product(y: Tensor) -> Tensor:
    """A `Correlate` as an einsum of the windows and the kernel."""
    assert isinstance(y.op, t.Correlate)
    (x, kernel), (*others, last), (*margins, margin) = y.inputs, y.op.windows, y.op.margins
    axis, cells, outs = len(y.shape) - 2, known(y.shape[-2]), known(y.shape[-1])
    runs = -(-cells // max(LANES // outs, 1))
    length = -(-cells // runs)
    joined = Window(last.span(length), last.stride * length)
    if 4 * joined.support > 3 * length * last.support:  # its zeros would cost most of what it gains
        return _product(unfolded(x, axis - len(others), y.op.windows, y.op.margins), kernel)

    x = build.pad(x, axis, margin, margin + (runs * length - cells) * last.stride)
    x = unfolded(x, axis - len(others), [*others, joined], [*margins, 0])
    found = _product(x, _for_several_cells(kernel, last, length))
    return build.part(build.reshape(found, (*y.shape[:axis], runs * length, outs)), axis, 0, cells)


def _for_several_cells(kernel: Tensor, window: Window, length: int) -> Tensor:
    axis, (ins, outs) = len(kernel.shape) - 3, kernel.shape[-2:]
    places = window.places(np.subtract.outer(range(window.span(length)), window.stride * np.arange(length)))
    kernel = build.gather(build.pad(kernel, axis, 0, 1), axis, places)
    kernel = build.transpose(kernel, [*range(axis + 1), axis + 2, axis + 1, axis + 3])
    return build.reshape(kernel, (*kernel.shape[: axis + 1], ins, length * known(outs)))


def _product(windows: Tensor, kernel: Tensor) -> Tensor:
    """Each line of cells reads the whole kernel, so a large one is copied into panels of output channels."""
    rank, outs = len(kernel.shape) - 2, known(kernel.shape[-1])
    rows = len(windows.shape) - 1 - 2 * rank
    panels, spec = [kernel], "{},{}->{}".format(*window_letters(rows, rank))
    if per_row(kernel.shape) > _CACHED:
        starts = range(0, outs, _PANEL)
        panels = [build.stored(build.part(kernel, rank + 1, k, min(k + _PANEL, outs))) for k in starts]
    return build.concat([build.einsum(spec, windows, panel) for panel in panels], rows + rank)
