"""Walking through a group breadth first, by words in some of its matrices (the letters)."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from math import floor, lcm, sqrt
from operator import matmul

import numpy as np

from emlpc.algebra.components import orbit_labels
from emlpc.algebra.matrices import (
    Array,
    Matrix,
    cycle_lengths,
    distance,
    identity,
    largest,
    signed_permutation,
)
from emlpc.diagnostics.limits import Limit

Word = tuple[int, ...]  # letters, multiplied from left to right


class _Points:
    """Tells signed permutations apart, exactly, by where they send some points."""

    has_diverged = False

    def __init__(self, letters: Sequence[Array], start: Array) -> None:
        self.letters, self.start = letters, start
        self.numbers: dict[bytes, int] = {}

    def moved(self, letter: int, state: Array) -> Array:
        return self.letters[letter].take(state)

    def state_of(self, matrix: Matrix) -> Array:
        permutation = signed_permutation(matrix, 0.0)
        assert permutation is not None
        return on_signed_points(*permutation)[self.start]

    def find(self, state: Array, length: int) -> int | None:
        return self.numbers.get(state.tobytes())

    def add(self, state: Array, length: int) -> None:
        self.numbers[state.tobytes()] = len(self.numbers)


class _Probes:
    """Tells any matrices apart by where they send a few vectors, within an error that grows with length."""

    def __init__(self, letters: Sequence[Matrix], size: int, tolerance: float) -> None:
        self.letters, self.start = letters, probes(size)
        self.error = letter_error(letters, size, tolerance)
        direction = np.random.default_rng(1).standard_normal(self.start.shape)
        self.direction = direction / np.abs(direction).sum()
        self.width = max(64 * self.error, 1e-7)
        self.buckets: dict[int, list[tuple[int, int, Array]]] = {}
        self.count, self.has_diverged = 0, False
        self.spacing = np.inf  # from the identity to its nearest neighbour so far

    def moved(self, letter: int, state: Array) -> Array:
        return self.letters[letter] @ state

    def state_of(self, matrix: Matrix) -> Array:
        return matrix @ self.start

    def _key(self, state: Array) -> float:
        key = complex(np.vdot(self.direction, state))
        return (key.real + key.imag) / 2

    def find(self, state: Array, length: int) -> int | None:
        key, reach = self._key(state), min(2 * length * self.error, self.spacing / 3)
        for bucket in range(floor((key - reach) / self.width), floor((key + reach) / self.width) + 1):
            for number, other_length, other in self.buckets.get(bucket, ()):
                if distance(state, other) <= min((length + other_length) * self.error, reach):
                    return number
        return None

    def add(self, state: Array, length: int) -> None:
        if self.count:
            away = distance(state, self.start)
            self.spacing, self.has_diverged = min(self.spacing, away), self.has_diverged or away > 1e9
        self.buckets.setdefault(floor(self._key(state) / self.width), []).append((self.count, length, state))
        self.count += 1


@dataclass(frozen=True)
class Walk:
    """Elements are numbered as they are met, from the identity. `table[h, letter]` is letter · h.

    `steps[h]` is the (letter, element) by which h was met. If the walk was cut short, `table` has
    rows for the first elements only.
    """

    table: Array
    steps: list[tuple[int, int]]
    seen: _Points | _Probes

    @property
    def is_complete(self) -> bool:
        return len(self.table) == len(self.steps)

    def word(self, element: int) -> Word:
        letters = []
        while element:
            letter, element = self.steps[element]
            letters.append(letter)
        return tuple(letters)

    def candidate(self, matrix: Matrix) -> Word | None:
        """The word of the element that a matrix seems to be, judged by the probes or points alone."""
        element = self.seen.find(self.seen.state_of(matrix), len(self.word(len(self.steps) - 1)) + 1)
        return None if element is None else self.word(element)


def walk(letters: Sequence[Matrix], size: int, tolerance: float, most: int) -> Walk:
    """The whole group, or its first elements if there are more than `most` or they grow without bound."""
    permutations = [signed_permutation(letter, tolerance) for letter in letters]
    points = [on_signed_points(*permutation) for permutation in permutations if permutation is not None]
    if len(points) < len(letters):
        return _walk(_Probes(letters, size, tolerance), most)
    # Follow one point of each orbit, and add the points' images until that tells no more elements apart.
    # The points' stabiliser is then normal and fixes a point of each orbit, so it is trivial.
    start, found = _orbit_starts(points, size), None
    while True:
        wider = _walk(_Points(points, start), most)
        if not wider.is_complete or (found and len(found.steps) == len(wider.steps)):
            return wider
        start, found = np.unique(np.concatenate([start, *(targets[start] for targets in points)])), wider


def first_elements(letters: Sequence[Matrix], size: int, tolerance: float, most: int) -> Walk:
    """A short walk in which two words meet only if they are equal, even where it is cut short."""
    return _walk(_Probes(letters, size, tolerance), most)


def _walk(seen: _Points | _Probes, most: int) -> Walk:
    letters = range(len(seen.letters))
    seen.add(seen.start, 0)
    steps, waiting, rows = [(0, 0)], deque([(seen.start, 1)]), 0
    table: list[int] = []
    while waiting and len(steps) <= most and not seen.has_diverged:
        if rows % 256 == 0:
            Limit.DENSE_BYTES.check(2 * len(steps) * seen.start.nbytes, "listing the group")
        state, length = waiting.popleft()
        for letter in letters:
            moved = seen.moved(letter, state)
            if (element := seen.find(moved, length)) is None:
                element = len(steps)
                seen.add(moved, length)
                steps.append((letter, rows))
                waiting.append((moved, length + 1))
            table.append(element)
        rows += 1
    return Walk(np.array(table, np.intp).reshape(rows, len(letters)), steps, seen)


def on_signed_points(index: Array, signs: Array) -> Array:
    """Where a signed permutation sends each ±eᵢ. The point 2i is +eᵢ, and 2i + 1 is −eᵢ."""
    targets = np.empty((len(index), 2), np.int32)
    targets[index] = (2 * np.arange(len(index)) + (signs < 0))[:, None] ^ np.arange(2)
    return targets.ravel()


def _orbit_starts(points: Sequence[Array], size: int) -> Array:
    """One point +eᵢ of each orbit of axes."""
    axes = (targets[::2] // 2 for targets in points)
    return 2 * np.unique(orbit_labels(size, axes))


def letter_error(letters: Sequence[Matrix], size: int, tolerance: float) -> float:
    """What one letter may add to the error of a product. Large entries carry more, and magnify it."""
    return 2 * sqrt(size) * tolerance * max([1.0, *map(largest, letters)]) ** 2


def probes(size: int) -> Array:
    """A few orthonormal columns in general position, which only the identity leaves in place."""
    return np.linalg.qr(np.random.default_rng(0).standard_normal((size, min(size, 4))))[0]


def spelling(word: Word, names: Sequence[str]) -> str:
    """A word as source text. A letter may be named as an inverse, such as `turn**-1`."""
    runs = [(names[letter], len(list(run))) for letter, run in groupby(word)]
    powers = (name if count == 1 else f"{name}**{count}".replace("**-1**", "**-") for name, count in runs)
    return " @ ".join(powers) or "1"


def multiply(letters: Sequence[Matrix], word: Word, size: int) -> Matrix:
    return reduce(matmul, (letters[letter] for letter in word), identity(size))


def power(matrix: Matrix, exponent: int) -> Matrix:
    """A positive power, by squaring. Sparse matrices stay sparse."""
    result = matrix
    for bit in f"{exponent:b}"[1:]:
        result = result @ result @ matrix if bit == "1" else result @ result
    return result


def order(matrix: Matrix, tolerance: float, most: int) -> int | None:
    """The least positive power that is the identity within tolerance, if it is at most `most`."""
    if (permutation := signed_permutation(matrix, tolerance)) is not None:
        exponent = lcm(*np.unique(cycle_lengths(on_signed_points(*permutation))).tolist())
        return exponent if exponent <= most else None
    size = matrix.shape[0]
    error = letter_error([matrix], size, tolerance)
    most = min(most, int(sqrt(8 / error)))  # angles of larger orders are too close to be told apart
    exponents = _returns(matrix, error, most) if isinstance(matrix, np.ndarray) else range(1, most + 1)
    start = state = probes(size)
    reached, error = 0, error * max(1.0, largest(matrix))
    for exponent in exponents:
        state, reached = power(matrix, exponent - reached) @ state, exponent
        if (miss := distance(state, start) / largest(start)) <= min(exponent * error, 0.5):
            return exponent
        if miss > 1e9:
            break
    return None


def _returns(matrix: Array, error: float, most: int) -> list[int]:
    """The first exponent that takes every eigenvalue back to 1, if there is one."""
    values = np.linalg.eigvals(matrix)
    exponents = np.arange(1, most + 1 if np.abs(np.abs(values) - 1).max() <= sqrt(error) else 0)
    for turns in np.angle(values) / (2 * np.pi):
        missed = 2 * np.pi * np.abs(exponents * turns - np.round(exponents * turns))
        exponents = exponents[missed <= np.minimum(exponents * error, 1 / exponents)]
    return exponents[:1].tolist()
