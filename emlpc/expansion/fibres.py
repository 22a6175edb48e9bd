"""Blocks whose fibre is a plain vector of numbers, such as a list of monomials, and no longer a summand."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from emlpc.algebra.matrices import Array
from emlpc.expansion.builder import Builder, labels_of
from emlpc.ir.blocks import Block, Labels


def with_sites(b: Builder, x: Block, sites: tuple[int, ...]) -> Block:
    """The same numbers with these site axes. x's further ones join its fibre, or new ones split from it."""
    if sites == x.shape.sites:
        return x
    longer = max(sites, x.shape.sites, key=len)
    names = tuple(f"site{k}" for k in range(len(longer)))
    sizes = dict(zip(names, longer, strict=True))
    sizes["fibre"] = x.shape.size // x.shape.copies // prod(longer)

    def labels(count: int) -> Labels:
        return Labels(("copy",), names[:count], (*names[count:], "fibre"))

    return b.couple([(x, labels(len(x.shape.sites)))], labels(len(sites)), sizes)


def stacked_fibres(b: Builder, parts: Sequence[Block]) -> Block:
    """Blocks with the same copies and sites, joined along their fibres."""
    labels = labels_of(parts[0].shape)
    as_copies = Labels(("fibre", "copy"), labels.sites)
    joined = b.join([b.couple([(x, labels)], as_copies, {}) for x in parts])
    sizes = {"copy": parts[0].shape.copies, "fibre": sum(x.shape.fibre for x in parts)}
    return b.couple([(joined, as_copies)], labels, sizes)


def coupled_fibres(b: Builder, x: Block, y: Block, tensor: Array) -> Block:
    """z[path, copy] = tensor[path] · (x[copy] ⊗ y[copy]), site by site. A single copy pairs with all."""
    left, right = labels_of(x.shape, fibre="left"), labels_of(y.shape, fibre="right")
    if x.shape.copies < y.shape.copies:
        left = replace(left, copies=())
    if y.shape.copies < x.shape.copies:
        right = replace(right, copies=())
    result = Labels(("path", "copy"), left.sites or right.sites, ("out",))
    return b.couple([(x, left), (y, right)], result, {}, tensor=tensor)
