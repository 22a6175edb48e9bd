"""A value's blocks as one block of plain numbers for each head of `attention`, and back.

The joined block has the site axes (heads, *attending sites). Its copies are a head's numbers: each block's
other sites, its fibre and that head's share of its copies, one block after another.
"""

from collections.abc import Sequence
from math import prod
from typing import TypeAlias

from emlpc.expansion.builder import Builder, labels_of
from emlpc.ir.blocks import Block, Labels

Part: TypeAlias = tuple[Block, tuple[int, ...]]  # a block, and those of its site axes that attend


def to_heads(b: Builder, parts: Sequence[Part], heads: int) -> Block:
    flattened = []
    for x, axes in parts:
        own, by_head, sizes = _labels(x, axes, heads)
        flattened.append(b.couple([(x, own)], by_head, sizes))
    return b.join(flattened)


def from_heads(b: Builder, y: Block, like: Sequence[Part]) -> list[Block]:
    """The inverse of `to_heads(b, like, heads)`."""
    results, start = [], 0
    for x, axes in like:
        own, by_head, sizes = _labels(x, axes, y.shape.sites[0])
        stop = start + prod(sizes[label] for label in by_head.copies)
        results.append(b.couple([(b.take(y, range(start, stop)), by_head)], own, sizes))
        b.powers[results[-1]] = b.powers[x]
        start = stop
    return results


def _labels(x: Block, axes: tuple[int, ...], heads: int) -> tuple[Labels, Labels, dict[str, int]]:
    """The block's labels, those of its part of the joined block, and their sizes."""
    sites = labels_of(x.shape).sites
    attending = tuple(sites[axis] for axis in axes)
    others = tuple(site for site in sites if site not in attending)
    sizes = {"head": heads, "copy": x.shape.copies // heads, "fibre": x.shape.fibre}
    sizes.update(zip(sites, x.shape.sites, strict=True))
    own = Labels(("head", "copy"), sites, ("fibre",))
    return own, Labels((*others, "fibre", "copy"), ("head", *attending)), sizes
