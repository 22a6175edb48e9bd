"""e3nn's irreps, its coefficients, and the way in which its layers lay out their weights."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from math import factorial, prod, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.importers.fields import MOST_DEGREE, shown, unsupported, whole


class Irrep(NamedTuple):
    """They sort as in e3nn. Under SO(3), every parity is 1."""

    degree: int
    parity: int

    @property
    def size(self) -> int:
        return 2 * self.degree + 1

    def products(self, other: "Irrep") -> list["Irrep"]:
        degrees = range(abs(self.degree - other.degree), self.degree + other.degree + 1)
        return [Irrep(degree, self.parity * other.parity) for degree in degrees]


EVEN, ODD = Irrep(0, 1), Irrep(0, -1)

Irreps: TypeAlias = Sequence[tuple[int, Irrep]]  # copies of each, in order; an irrep may come again
Counts: TypeAlias = Mapping[Irrep, int]
Blocks: TypeAlias = Mapping[Irrep, Array]  # a linear map: for each irrep, (copies in, copies out)


def checked_term(copies: Any, degree: Any, parity: Any) -> tuple[int, Irrep]:
    irrep = Irrep(whole(degree, "l", 0, MOST_DEGREE), 1 if parity == 1 else -1)
    return whole(copies, "an irrep's multiplicity", 0), irrep


def parsed(text: Any, name: str) -> Counts:
    """The irreps of a text such as `128x0e + 64x1o`, each of which may come only once."""
    found = [re.fullmatch(r"\s*(?:(\d{1,9})x)?(\d{1,9})([eo])\s*", term) for term in text.split("+")]
    terms = [checked_term(int(x[1] or 1), int(x[2]), x[3] == "e") for x in found if x]
    if len({irrep for _, irrep in terms}) != len(found):
        raise unsupported(f"`{name}` = {shown(text)}", "each irrep must come once, as in `8x0e + 4x1o`")
    return counted(terms)


def counted(irreps: Irreps) -> dict[Irrep, int]:
    counts: dict[Irrep, int] = {}
    for copies, irrep in irreps:
        counts[irrep] = counts.get(irrep, 0) + copies
    return {irrep: copies for irrep, copies in counts.items() if copies}


def listed(counts: Counts) -> list[tuple[int, Irrep]]:
    return [(copies, irrep) for irrep, copies in counts.items()]


def spherical(degree: int, has_parity: bool = True) -> list[Irrep]:
    """The irreps of the spherical harmonics up to a degree."""
    return [Irrep(k, (-1) ** k if has_parity else 1) for k in range(degree + 1)]


def with_gates(counts: Counts) -> dict[Irrep, int]:
    """What a gate reads: after the even scalars comes one more for each copy that is no scalar."""
    return {**counts, EVEN: counts[EVEN] + sum(copies for x, copies in counts.items() if x.degree)}


def linear_blocks(
    flat: Array,
    sources: Irreps,
    targets: Irreps,
    labels: int = 1,
    instructions: Iterable[tuple[int, int, float]] | None = None,
) -> Blocks:
    """The map of a `Linear`, or of a fully connected product with a one-hot vector of so many `labels`.

    Each instruction is a source, a target and a factor. By default all are there, over the root of their
    fan-in. With labels, the rows are (label, copy).
    """
    rows, columns = counted(sources), counted(targets)
    if instructions is None:
        pairs = ((i, o, x) for i, (_, x) in enumerate(sources) for o, (_, y) in enumerate(targets) if x == y)
        instructions = [(i, o, (labels * rows[x]) ** -0.5) for i, o, x in pairs]
    shapes = {x: (labels, rows[x], columns[x]) for x in columns if x in rows}
    if flat.shape != (expected := sum(map(prod, shapes.values())),):
        raise ValueError(f"a linear layer has {flat.size:,} weights, and its irreps need {expected:,}")
    blocks, start = {irrep: np.zeros(shape) for irrep, shape in shapes.items()}, 0
    for i, o, factor in instructions:
        (height, irrep), (width, _) = sources[i], targets[o]
        row, column = counted(sources[:i]).get(irrep, 0), counted(targets[:o]).get(irrep, 0)
        part = flat[start : (start := start + height * labels * width)].reshape(height, labels, width)
        blocks[irrep][:, row : row + height, column : column + width] += factor * part.swapaxes(0, 1)
    return {irrep: block.reshape(-1, block.shape[-1]) for irrep, block in blocks.items()}


def network_matrices(weights: Sequence[Array], gain: float) -> list[Array]:
    """The matrices of a `FullyConnectedNet`, with the `gain` on each activation moved into the next one."""
    return [x * (gain if k else 1) / sqrt(len(x)) for k, x in enumerate(weights)]


@cache
def wigner_3j(left: int, right: int, result: int) -> Array:
    """The real coefficients of e3nn-jax, and of e3nn since 0.5. Before that, some had the other sign."""
    spherical = np.zeros((2 * left + 1, 2 * right + 1, 2 * result + 1))
    for a, b in np.ndindex(spherical.shape[:2]):
        if abs(total := a - left + b - right) <= result:
            spherical[a, b, total + result] = _racah(left, a - left, right, b - right, result)
    bases = _to_complex(left), _to_complex(right), _to_complex(result).conj()
    real = np.einsum("abc,ai,bj,ck->ijk", spherical, *bases, optimize=True).real
    return real / np.linalg.norm(real)


def _racah(j1: int, m1: int, j2: int, m2: int, j: int) -> float:
    """⟨j1 m1, j2 m2 | j m1+m2⟩ by Racah's sum, up to a positive factor that no m changes."""
    root = sqrt(prod(factorial(k + m) * factorial(k - m) for k, m in ((j1, m1), (j2, m2), (j, m1 + m2))))
    terms = (
        (k, j1 + j2 - j - k, j1 - m1 - k, j2 + m2 - k, j - j2 + m1 + k, j - j1 - m2 + k)
        for k in range(j1 + j2 + 1)
    )
    return root * sum((-1) ** term[0] / prod(map(factorial, term)) for term in terms if min(term) >= 0)


def _to_complex(degree: int) -> Array:
    """The complex harmonics in terms of the real ones, with the phase that makes all couplings real."""
    basis = np.zeros((2 * degree + 1,) * 2, complex)
    for m in range(1, degree + 1):
        cosine, sine = degree + m, degree - m
        basis[sine, [cosine, sine]] = np.array([1, -1j]) / sqrt(2)
        basis[cosine, [cosine, sine]] = np.array([1, 1j]) * (-1) ** m / sqrt(2)
    basis[degree, degree] = 1
    return basis * (-1j) ** degree


def spherical_harmonics(degree: int, directions: Array) -> Array:
    """e3nn's, of unit vectors, with a mean square of 1 over each degree's coordinates."""
    found = np.ones((len(directions), 1))
    for k in range(degree):
        found = np.einsum("abc,na,nb->nc", wigner_3j(k, 1, k + 1), found, directions)
    return found / np.sqrt(np.mean(found**2, axis=1, keepdims=True))
