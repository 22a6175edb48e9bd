"""Lowering one pattern of S(n): diagonals and means going in, diagonals and broadcasts going out."""

from collections.abc import Sequence

import numpy as np

from emlpc.ir import tensors as t
from emlpc.ir.sizes import known
from emlpc.lower import named
from emlpc.lower.named import Axis, Named

Ties = tuple[tuple[Axis, Axis], ...]


def read_pattern(
    x: Named, labels: Sequence[int], inputs: Sequence[Axis], outputs: Sequence[Axis]
) -> tuple[Named, Ties]:
    """Return x on the output axes that the pattern ties to inputs, and its pairs of tied output axes."""
    written: dict[int, Axis] = {}
    ties = []
    for label, axis in zip(labels, outputs, strict=False):
        if written.setdefault(label, axis) != axis:
            ties.append((written[label], axis))
    read: dict[int, Axis] = {}
    for label, axis in zip(labels[len(outputs) :], inputs, strict=True):
        if read.setdefault(label, axis) != axis:
            x = _diagonal(x, read[label], axis)
    for label, axis in reversed(read.items()):  # one at a time, so that patterns share their first means
        if label not in written:
            x = x.reduced([axis], "mean")
    shared = [label for label in read if label in written]
    return x.renamed([read[label] for label in shared], [written[label] for label in shared]), tuple(ties)


def _diagonal(x: Named, kept: Axis, other: Axis) -> Named:
    if kept not in x.axes or other not in x.axes:
        return x.renamed([other], [kept])
    size = known(kept.size)
    pairs = kept.resized(size**2)
    merged = x.regrouped([axis for axis in x.axes if axis in (kept, other)], [pairs])
    return merged.taken(pairs, np.arange(size) * (size + 1), kept)


def on_diagonals(y: Named, ties: Ties) -> Named:
    for first, second in ties:
        y = named.multiply(y, Named.of(t.Tensor(t.Eye(), (), (first.size, second.size)), [first, second]))
    return y
