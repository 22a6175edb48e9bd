"""Whether images keep the relations among a group's discrete generators, as far as a short search sees."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from emlpc.algebra.groups import cayley
from emlpc.algebra.groups.cayley import Word
from emlpc.algebra.groups.group import Factor
from emlpc.algebra.matrices import ROUNDING, Array, Matrix, blocks, distance, exponential, inverse, largest
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics import Code, Fault

SEARCH_STEPS = 3000  # products of a generator and an element, on a small rep
POWERED_WORDS = 24  # short words whose order is checked, however long the relation that it makes
LARGEST_ORDER = 10**4  # or the size of V. Among many more powers, one is near the identity by chance.
FINEST = 1e-10  # the least error that is put down to the images, and not to rounding


@dataclass(frozen=True)
class Relation:
    """`left ** power = right`. The letter 2k is the k-th discrete generator, and 2k + 1 its inverse."""

    left: Word
    right: Word = ()
    power: int = 1

    @property
    def length(self) -> int:
        return self.power * len(self.left) + len(self.right)

    def remainder(self, letters: Sequence[Matrix]) -> Matrix:
        """`right⁻¹ left ** power`, which the relation says is the identity."""
        size = letters[0].shape[0]
        undone = cayley.multiply(letters, _inverted(self.right), size)
        return undone @ cayley.power(cayley.multiply(letters, self.left, size), self.power)

    def spelling(self, generators: Sequence[str]) -> str:
        names = [name for generator in generators for name in (generator, f"{generator}**-1")]
        right = cayley.spelling(self.right, names)
        if self.power > 1 and len(self.left) > 1:
            return f"({cayley.spelling(self.left, names)})**{self.power} = {right}"
        return f"{cayley.spelling(self.left * self.power, names)} = {right}"


def _inverted(word: Word) -> Word:
    return tuple(letter ^ 1 for letter in reversed(word))


@dataclass(frozen=True)
class _Letters:
    """Some generators' matrices on one rep, each followed by its inverse."""

    generators: Sequence[Matrix]
    tolerance: float

    @cached_property
    def all(self) -> list[Matrix]:
        return [letter for matrix in self.generators for letter in (matrix, inverse(matrix))]

    @cached_property
    def probes(self) -> Array:
        return cayley.probes(self.generators[0].shape[0])

    @cached_property
    def error(self) -> float:
        return cayley.letter_error(self.all, len(self.probes), max(self.tolerance, FINEST))

    def rounding(self, relation: Relation) -> float:
        """What rounding may add to `miss`. A word in boosts or shears is large, unlike its remainder."""
        left = cayley.power(cayley.multiply(self.all, relation.left, len(self.probes)), relation.power)
        undone = cayley.multiply(self.all, _inverted(relation.right), len(self.probes))
        return ROUNDING * relation.length * largest(undone) * largest(left) if relation.right else 0.0

    def miss(self, relation: Relation) -> float:
        return distance(relation.remainder(self.all) @ self.probes, self.probes)


def check_relations(leg: Leg, factor: int) -> None:
    group, own = leg.group, leg.group.factors[factor]
    discrete = [k for k in group.generators_of(factor) if not group.generators[k].lie]
    if all(leg.images[k] is None for k in discrete):
        return
    base = _base_letters(own)
    images = _Letters([leg.image(k) for k in discrete], leg.rank * own.tolerance)
    with np.errstate(all="ignore"):
        for relation in _suspects(own, images):
            miss = images.miss(relation)
            if (
                not miss <= relation.length * images.error
                and not miss <= images.rounding(relation)
                and base.miss(relation) <= min(relation.length * base.error, 0.1)
                and not _is_full_turn(relation.remainder(images.all), leg, factor)
            ):
                raise broken(leg, relation.spelling([group.generators[k].name for k in discrete]), miss)


def check_factors_commute(leg: Leg) -> None:
    group, probes = leg.group, cayley.probes(leg.size)
    moving = [(k, image) for k, image in enumerate(leg.images) if image is not None]
    for (j, a), (k, b) in combinations(moving, 2):
        if group.owners[j] != group.owners[k]:
            scale = largest(a) * largest(b)
            miss = distance(a @ (b @ probes), b @ (a @ probes)) / scale
            if miss > max(4 * leg.size * leg.rank * group.tolerance, FINEST):
                first, second = group.generators[j].name, group.generators[k].name
                raise broken(leg, f"{first} @ {second} = {second} @ {first}", miss)


def broken(leg: Leg, relation: str, miss: float) -> Fault:
    hint = "the images must multiply as the generators do"
    if miss < 0.02:
        hint = f"they miss it by only {miss:.0e}: give more digits, or give the group a `tolerance`"
    message = f"`{leg}` is not a rep of {leg.group}: its images break the relation `{relation}`"
    return Fault(Code.BROKEN_RELATION, message, hint=hint)


@memoised
def _base_letters(factor: Factor) -> _Letters:
    return _Letters([own.matrix for own in factor.generators if not own.lie], factor.tolerance)


def _suspects(factor: Factor, images: _Letters) -> Iterator[Relation]:
    """Relations to test: the orders of short words, then the Cayley graph's loops that seem broken."""
    walk, orders = _search(factor)
    yield from orders
    states = [images.probes]
    for letter, element in walk.steps[1:]:
        states.append(images.all[letter] @ states[element])
    for element, row in enumerate(walk.table.tolist()):
        for letter, target in enumerate(row):
            if not distance(images.all[letter] @ states[element], states[target]) <= 2 * images.error:
                yield Relation((letter, *walk.word(element)), walk.word(target))


@memoised
def _search(factor: Factor) -> tuple[cayley.Walk, list[Relation]]:
    letters = _base_letters(factor).all
    effort = min(1.0, 200 / factor.size)
    most = max(int(SEARCH_STEPS * effort / len(letters)), 2 * len(letters), 40)
    walk = cayley.first_elements(letters, factor.size, factor.tolerance, most)
    products = (word for word in map(walk.word, range(len(walk.steps))) if len(word) > 1)
    words: list[Word] = [(letter,) for letter in range(0, len(letters), 2)]
    words += [word for word in products if word[0] % 2 == 0][: max(int(POWERED_WORDS * effort), 4)]
    longest = max(LARGEST_ORDER, factor.size)
    orders = (
        (word, cayley.order(cayley.multiply(letters, word, factor.size), factor.tolerance, longest))
        for word in words
    )
    return walk, [Relation(word, power=order) for word, order in orders if order]


def _is_full_turn(remainder: Matrix, leg: Leg, factor: int) -> bool:
    """Whether the remainder is the image of full turns, which are the identity on V but −1 on spinors.

    A rep of a covering group keeps the relations only up to such elements.
    """
    group, turns = leg.group, []
    tolerance = max(leg.rank * group.factors[factor].tolerance, FINEST)
    for k in group.generators_of(factor):
        generator = group.generators[k]
        if generator.lie and leg.images[k] is not None:
            rate = max(
                largest(np.linalg.eigvals(stack).imag) for _, _, stack in blocks(generator.matrix, True)
            )
            if rate > 1e-3 * generator.scale:
                count = cayley.order(exponential(2 * np.pi / rate * generator.matrix), 8 * tolerance, 12)
                if count:
                    turns.append(exponential(2 * np.pi * count / rate * leg.image(k)))
    return cayley.first_elements(turns, leg.size, 16 * tolerance, 64).candidate(remainder) is not None
