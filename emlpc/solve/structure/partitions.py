"""Invariants of the symmetric group: one for each way to tie indices together."""

from collections.abc import Iterator, Sequence
from itertools import chain
from math import isqrt

import numpy as np

from emlpc.algebra.components import orbit_labels
from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit

WORDS = 40  # most elements of a symmetric group have a power that is a cycle of prime length


def are_symmetric(legs: Sequence[Leg]) -> bool:
    """Whether these are one set of sites, and any tuple of them goes to any other with the same ties."""
    first = legs[0]
    same = first.is_permutation and first.permutations is not None and all(leg == first for leg in legs)
    return same and _transitivity(first) >= min(len(legs), first.size)


def count_patterns(rank: int, size: int) -> int:
    """The partitions of `rank` axes into at most `size` blocks: a sum of Stirling numbers."""
    stirling = [1] + [0] * min(rank, size)
    for _ in range(rank):
        stirling = [0] + [k * stirling[k] + stirling[k - 1] for k in range(1, len(stirling))]
    return sum(stirling)


def patterns(rank: int, size: int) -> tuple[tuple[int, ...], ...]:
    """The partitions of the axes as labels, fewest blocks first, so a larger `size` only adds to the end."""
    Limit.TUPLES.check(count_patterns(rank, size) * rank**2, f"listing the partitions of {rank} indices")
    found: list[tuple[int, ...]] = [(0,)]
    for _ in range(rank - 1):
        found = [(*labels, label) for labels in found for label in range(min(max(labels) + 2, size))]
    return tuple(sorted(found, key=max))


def ties(rank: int, size: int) -> tuple[Array, Array]:
    """What `orbits` gives, without the generators: each index tuple's partition, and signs of 1."""
    Limit.TUPLES.check(size**rank, "listing the orbits")
    numbers, blocks = (
        np.zeros(1, np.int32),
        np.zeros(1, np.int32),
    )  # each prefix's partition; each one's blocks
    labels = np.full((1, size), -1, np.int8)  # for each prefix, the block of each index that it holds
    for left in reversed(range(rank)):
        last = np.where(labels < 0, blocks[numbers, None].astype(np.int8), labels)
        children = np.minimum(blocks + 1, size)
        firsts = np.cumsum(children, dtype=np.int32) - children
        numbers = (firsts[numbers, None] + last).ravel()
        if left:
            own = np.arange(children.sum()) - np.repeat(firsts, children)
            blocks = np.maximum(np.repeat(blocks, children), own + 1)
            labels = np.repeat(labels, size, axis=0)
            labels[np.arange(len(labels)), np.tile(np.arange(size), len(last))] = last.ravel()
    return numbers, np.ones(len(numbers), np.int8)


@memoised
def _transitivity(leg: Leg) -> int:
    """n for S(n), n - 2 for A(n), and 0 for a group not proved to be either.

    By Jordan's theorem, a primitive group with a cycle of prime length p ≤ max(3, n - 3) contains A(n).
    """
    generators = [image[0] for image in leg.permutations or () if image is not None]
    for word in _words(generators):
        if (point := _prime_cycle(word)) is not None:
            if not _is_primitive(generators, point, int(word[point])):
                return 0
            odd = any((leg.size - len(np.unique(orbit_labels(leg.size, [g])))) % 2 for g in generators)
            return leg.size if odd else leg.size - 2
    return 0


def _words(generators: list[Array]) -> Iterator[Array]:
    """The generators, then ever longer products of them."""
    yield from generators
    if len(generators) > 1:
        rng, pool = np.random.default_rng(0), list(chain(generators, generators))
        for _ in range(WORDS):
            for _ in pool:
                i, j = rng.choice(len(pool), 2, replace=False)
                pool[i] = pool[i][pool[j]]
            yield pool[i]


def _prime_cycle(permutation: Array) -> int | None:
    """A point on a cycle that Jordan's theorem can use, and that some power of the permutation isolates."""
    lengths = np.bincount(orbit_labels(len(permutation), [permutation]))
    moving = lengths[lengths > 1]
    for length in np.unique(moving).tolist():
        prime = all(length % divisor for divisor in range(2, isqrt(length) + 1))
        if prime and length <= max(3, len(permutation) - 3) and (moving % length == 0).sum() == 1:
            return int(np.argmax(lengths == length))
    return None


def _is_primitive(generators: list[Array], a: int, b: int) -> bool:
    """Whether the only invariant partition that joins a and b has one block.

    A cycle of prime length lies within one block of any proper partition, so two of its points decide.
    """
    images = [generator.tolist() for generator in generators]
    parents = list(range(len(images[0])))

    def root(point: int) -> int:
        while parents[point] != point:
            parents[point] = point = parents[parents[point]]
        return point

    blocks, waiting = len(parents), [(a, b)]
    while waiting:
        a, b = waiting.pop()
        if (low := root(a)) != (high := root(b)):
            parents[max(low, high)] = min(low, high)
            blocks -= 1
            waiting += [(image[a], image[b]) for image in images]
    return blocks == 1
