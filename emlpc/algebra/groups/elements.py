"""Random group elements, as words that mean the same on every rep, covers included.

Each factor has a fixed alphabet of well-mixed elements. It starts as the discrete generators and the
exponentials of the Lie generators, and is mixed by product replacement. A sample multiplies a random
half of the alphabet in a random order, so it lies outside any one subgroup at least half the time.
Where the group is not unitary, a product that would stretch the base rep too far is skipped.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import cycle, islice
from math import ceil, inf, log

import numpy as np

from emlpc.algebra.groups import cayley
from emlpc.algebra.groups.group import Element, Factor, Generator, Group
from emlpc.algebra.matrices import (
    Array,
    Matrix,
    blocks,
    entries,
    exponential,
    identity,
    inverse,
    largest,
    tidy,
    to_dense,
)
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.diagnostics.limits import Limit

OPEN_STEP = 0.25  # the mean norm of the logarithm of a boost, shear or scaling in the alphabet
LETTER_STRETCH, SAMPLE_STRETCH = 2, 8  # as multiples of the most that a first letter stretches


@dataclass(frozen=True)
class Alphabet:
    """Letter i starts as `seeds[i]`, a generator and its power or time. A mix (i, j) multiplies i by j.

    Unless the group is unitary, `bases` holds each letter and its inverse on the base rep.
    """

    seeds: tuple[tuple[int, float], ...]
    mixes: tuple[tuple[int, int], ...]
    bases: Array | None = None
    most_stretch: float = inf

    def bounded(self, letters: cayley.Word) -> cayley.Word:
        """A word without the letters that would stretch the base rep too far."""
        if self.bases is None:
            return letters
        word, pair = [], np.array([np.eye(self.bases.shape[-1])] * 2)
        for letter in letters:
            if _stretch(longer := pair @ self.bases[letter]) <= self.most_stretch:
                word.append(letter)
                pair = longer
        return tuple(word)


def act_on_leg(element: Element, leg: Leg, x: Array) -> Array:
    """The element applied along the middle axis of x, which is (any, size of the leg, any)."""
    if leg.digest not in element.images:
        words = {k: _alphabet(leg.group.factors[k]).bounded(element.words[k]) for k in sorted(leg.support)}
        letters = [_letters(leg, k)[letter] for k, word in words.items() for letter in word]
        if not letters:
            return x
        element.images[leg.digest] = reduce(_times, letters)
    value = element.images[leg.digest]
    if value.ndim == 1:
        sources = value[::2]
        return x[:, sources >> 1] * (1 - 2 * (sources & 1))[:, None]
    columns = x.swapaxes(0, 1).reshape(leg.size, -1)
    return (value @ columns).reshape(leg.size, len(x), x.shape[2]).swapaxes(0, 1)


def _times(left: Matrix, right: Matrix) -> Matrix:
    """A product of matrices, or of signed permutations held as the source of each signed point."""
    if left.ndim == 1:
        return right[left]
    product = left @ right
    return product if isinstance(product, np.ndarray) else tidy(product)


@memoised
def _letters(leg: Leg, factor: int) -> list[Matrix]:
    alphabet, own = _alphabet(leg.group.factors[factor]), leg.group.generators_of(factor)
    return _mixed([_seed(leg, own[k], amount) for k, amount in alphabet.seeds], alphabet.mixes)


def _mixed(seeds: list[Matrix], mixes: tuple[tuple[int, int], ...]) -> list[Matrix]:
    letters = list(seeds)
    for i, j in mixes:
        letters[i] = _times(letters[i], letters[j])
        Limit.DENSE_BYTES.check(8 * len(letters) * letters[i].size, "sampling group elements")
    return letters


def _seed(leg: Leg, k: int, amount: float) -> Matrix:
    if leg.permutations is not None:
        index, signs = leg.permutations[k] or (np.arange(leg.size), np.ones(leg.size))
        targets = cayley.on_signed_points(index, signs)
        return targets if amount < 0 else np.argsort(targets).astype(targets.dtype)
    if leg.group.generators[k].lie:
        return exponential(amount * leg.image(k))
    return inverse(leg.image(k)) if amount < 0 else leg.image(k)


@memoised
def _alphabet(factor: Factor) -> Alphabet:
    rng = np.random.default_rng(0)
    base = Leg.base(Group(factor.name, (factor,)), 0)
    moving, count = factor.moving, factor.letters
    if not moving:
        return Alphabet((), ())
    reach = {k: _reach(factor.generators[k], factor.tolerance) for k in moving}
    seeds = tuple(
        (k, sign * reach[k] * (rng.uniform(0.5, 1.5) if factor.generators[k].lie else 1))
        for k, sign in islice(cycle([(k, sign) for k in moving for sign in (1, -1)]), count)
    )
    # A round of mixes multiplies the words' length by about e.
    targets = np.arange(ceil(count * log(_mixing_length(factor, base)))) % count
    partners = (targets + rng.integers(1, count, len(targets))) % count
    mixes = tuple(zip(targets.tolist(), partners.tolist(), strict=True))
    if base.is_orthogonal:
        return Alphabet(seeds, mixes)

    Limit.DENSE_BYTES.check(16 * count * factor.size**2, f"sampling elements of {factor.name}")
    matrices = [to_dense(_seed(base, k, amount)) for k, amount in seeds]
    if not any(factor.generators[k].lie for k in moving):
        with np.errstate(all="ignore"):
            letters = _mixed(matrices, mixes)
        if all(largest(g) < 1e4 and cayley.order(g, max(factor.tolerance, 1e-9), 1000) for g in letters):
            return Alphabet(seeds, mixes)  # a finite group in skew coordinates
    bases = np.array([[matrix, np.linalg.inv(matrix).T] for matrix in matrices])
    unit, kept = max(map(_stretch, bases)), []
    for i, j in mixes:
        if _stretch(product := bases[i] @ bases[j]) <= LETTER_STRETCH * unit:
            bases[i] = product
            kept.append((i, j))
    return Alphabet(seeds, tuple(kept), bases, SAMPLE_STRETCH * unit)


def _stretch(pair: Array) -> float:
    """Σ (σ − 1/σ)² over the singular values of g, from g and its inverse transpose. Zero if g is unitary."""
    return float(np.vdot(pair, pair).real) - 2 * pair.shape[-1]


def _reach(generator: Generator, tolerance: float) -> float:
    """How far to follow a generator: a quarter turn if it only rotates, and a short way otherwise."""
    if not generator.lie:
        return 1.0
    stacks = [stack for _, _, stack in blocks(generator.matrix / generator.scale, True)]
    spectra = [np.linalg.eig(stack) for stack in stacks]
    values = np.concatenate([values for values, _ in spectra], axis=None)
    spread = min(np.linalg.svd(vectors, compute_uv=False).min() for _, vectors in spectra)
    rate = largest(values)
    if largest(values.real) < max(1e-6, 8 * tolerance) * rate and spread > max(1e-4, tolerance**0.5):
        return np.pi / (2 * rate * generator.scale)
    norm = max(np.linalg.svd(stack, compute_uv=False).max() for stack in stacks)
    return OPEN_STEP / (float(norm) * generator.scale)


def _mixing_length(factor: Factor, base: Leg) -> float:
    """The length of word that mixes the group, and no more: an image's error grows in proportion."""
    moving = [factor.generators[k] for k in factor.moving]
    discrete = [own.matrix for own in moving if not own.lie]
    orders = [cayley.order(matrix, factor.tolerance, max(factor.size, 1000)) or 1 for matrix in discrete]
    # Rotations of planes need about n steps to spread over n coordinates; swaps of neighbours need n³.
    rotations = _spread([own.matrix for own in moving if own.lie])
    swaps = _spread([matrix - identity(factor.size) for matrix in discrete]) ** 3
    length = 8 * max(*orders, rotations, swaps)
    return length if base.permutations is not None else max(1, min(length, 1000, 1e-3 / factor.tolerance))


def _spread(changes: list[Matrix]) -> float:
    """How many times more coordinates the generators move together than the most local one does."""
    supports = [np.union1d(*entries(change)[:2]) for change in changes]
    return len(np.unique(np.concatenate(supports))) / min(map(len, supports)) if supports else 1.0
