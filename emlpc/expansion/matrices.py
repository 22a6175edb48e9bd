"""Products of blocks whose fibres are matrices, real or complex.

A complex fibre ends in an axis of two numbers, (re, im), whose label is always `PART`.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.expansion.builder import Builder, labels_of
from emlpc.ir.blocks import Block, Labels

PART = "part"
TIMES = np.array([[[1.0, 0.0], [0.0, -1.0]], [[0.0, 1.0], [1.0, 0.0]]])  # z = x·y, as [z's, x's, y's part]

Operand = tuple[Block, Labels]


def contract(b: Builder, x: Operand, y: Operand, result: Labels, sizes: Mapping[str, int]) -> Block:
    """`b.couple([x, y], result, sizes)`, but a complex product where both fibres end in `PART`."""
    sizes = {**sizes, PART: 2}
    if PART not in x[1].fibre or PART not in y[1].fibre:
        return b.couple([x, y], result, sizes)

    def ending(labels: Labels, part: str) -> Labels:
        return replace(labels, fibre=(*labels.fibre[:-1], part))

    operands = [(x[0], ending(x[1], "left")), (y[0], ending(y[1], "right"))]
    if PART in result.fibre:
        return b.couple(operands, ending(result, "out"), sizes, tensor=TIMES[None])
    copies = tuple("path" if label == PART else label for label in result.copies)
    return b.couple(
        operands, Labels(copies, result.sites, (*result.fibre, "out")), sizes, tensor=TIMES[:, None]
    )


def mapped_fibre(b: Builder, x: Block, maps: Array) -> Block:
    """Constant `maps`, (count, size, x's fibre), of each fibre. The result's copies are (copy, map)."""
    labels = labels_of(x.shape, fibre="left")
    return b.couple(
        [(x, labels)], Labels(("copy", "path"), labels.sites, ("out",)), {}, tensor=maps[..., None]
    )


def scaled_fibre(b: Builder, x: Block, factors: Array | None) -> Block:
    """Each coordinate of the fibre times its factor. None stands for ones."""
    return x if factors is None else mapped_fibre(b, x, np.diag(factors)[None])


def conjugated(b: Builder, x: Block) -> Block:
    """The complex conjugate of a complex fibre."""
    return scaled_fibre(b, x, np.resize([1.0, -1.0], x.shape.fibre))


def repeated(b: Builder, x: Block, copies: int) -> Block:
    """A single copy, so many times. Any other block stays as it is."""
    if x.shape.copies != 1 or copies == 1:
        return x
    labels = labels_of(x.shape)
    return b.couple([(x, replace(labels, copies=()))], labels, {"copy": copies})
