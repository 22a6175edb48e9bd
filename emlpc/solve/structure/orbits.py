"""Invariants of signed permutations: one for each orbit of index tuples on which the signs agree."""

from collections.abc import Iterable, Iterator, Sequence
from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.atom import Atom
from emlpc.diagnostics.limits import Limit
from emlpc.solve.cache import stored
from emlpc.solve.progress import report


def components(size: int, links: Iterable[Array]) -> Array:
    """The least point that each point is joined to, where each link joins i to `link[i]`."""
    roots = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64)
    for link in links:
        roots = join(roots, roots, roots[link])
    return roots


def join(roots: Array, here: Array, there: Array) -> Array:
    """Merge the classes of each pair of roots. A class is named by its least point."""
    while len(apart := np.flatnonzero(here != there)):
        here, there = here[apart], there[apart]
        np.minimum.at(roots, np.maximum(here, there), np.minimum(here, there))
        while not np.array_equal(higher := roots[roots], roots):
            roots = higher
        here, there = roots[here], roots[there]
    return roots


def are_signed(atoms: Sequence[Atom]) -> bool:
    return all(atom.permutations is not None for atom in atoms)


@stored
def orbits(atoms: tuple[Atom, ...]) -> tuple[Array, Array]:
    """Each tuple's orbit, numbered by first tuple, and its sign there; both 0 where the signs clash."""
    size = prod(atom.size for atom in atoms)
    Limit.TUPLES.check(size, "listing the orbits")
    if all(atom.is_permutation for atom in atoms):
        roots, signs = components(size, _links(atoms, signed=False)), np.ones(size, np.int8)
    else:  # tuple t is the point 2t, and its negative the point 2t + 1
        plus, minus = components(2 * size, _links(atoms, signed=True)).reshape(size, 2).T
        roots, signs = plus // 2, np.sign(minus - plus).astype(np.int8)
    first = (roots == np.arange(size, dtype=roots.dtype)) & (signs != 0)
    return (np.cumsum(first, dtype=roots.dtype) - 1)[roots] * (signs != 0), signs


def _links(atoms: Sequence[Atom], signed: bool) -> Iterator[Array]:
    dtype = np.int32 if prod(atom.size for atom in atoms) < 2**30 else np.int64
    for k, images in enumerate(zip(*(atom.permutations or () for atom in atoms), strict=True)):
        report("joining orbits", k / len(atoms[0].images))
        if all(image is None for image in images):
            continue
        link, flips = np.zeros(1, dtype), np.zeros(1, bool)
        for atom, image in zip(atoms, images, strict=True):
            index, signs = image or (np.arange(atom.size), np.ones(atom.size))
            link = np.add.outer(link * atom.size, index.astype(dtype)).ravel()
            if signed:
                flips = np.not_equal.outer(flips, signs < 0).ravel()
        yield np.stack([2 * link + flips, 2 * link + ~flips], axis=1).ravel() if signed else link
