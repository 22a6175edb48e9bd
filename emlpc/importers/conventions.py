"""From weights under e3nn's conventions to the weights of a compiled source.

A linear layer only mixes copies, so it is the same in any basis of an irrep. Products are not. A coupling
is a multiple of emlpc's, and a polynomial is a sum of emlpc's. Those factors are fitted by least squares,
and a fit that is not exact is refused.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.solid_harmonics import harmonic_coefficients
from emlpc.algebra.reps.summand import Summand
from emlpc.importers.fields import unsupported
from emlpc.importers.irreps import EVEN, Blocks, Irrep, spherical_harmonics
from emlpc.ir.typed import TypedGraph
from emlpc.solve.polynomials import polynomials

_EXACT = 1e-4  # a fit's relative residual. The coefficients may have been stored in float32.


class Path(NamedTuple):
    """So many copies of `left`, each coupled with a harmonic. `tensor` is (left, harmonic, result)."""

    copies: int
    left: Irrep
    harmonic: Irrep
    result: Irrep
    tensor: Array


class Convolution(NamedTuple):
    """The weights of the layer `convolution`. The radial `network` has a column for each copy of each path.

    `mixing` has a row for each of them, under the path's result.
    """

    network: Sequence[Array]
    paths: Sequence[Path]
    mixing: Blocks


class Contraction(NamedTuple):
    """The weights of a `polynomial` of one copy of each of the `variables`.

    For each result and each degree from 1, `terms` has the coefficients, of the shape
    (result, variables, ..., variables, polynomials), and the weights, (labels, polynomials, channels).
    """

    variables: Sequence[Irrep]
    terms: Mapping[Irrep, Sequence[tuple[Array, Array]]]


# A layer's weights, by its place in the source. A matrix (copies in, copies out) goes by a weight's own name.
Table: TypeAlias = dict[str, Blocks | Convolution | Contraction | Array]


class Converter:
    def __init__(self, typed: TypedGraph, has_parity: bool) -> None:
        self._typed, self._has_parity = typed, has_parity
        self._nodes: dict[str, Any] = {node.place.name: node for node in typed.nodes}
        self._rng = np.random.default_rng(0)
        self._bases: dict[int, Array] = {}

    def weights(self, table: Table) -> dict[str, Array]:
        """Return each weight by name, dead ones too."""
        found: dict[str, Array] = {}
        for place, entry in table.items():
            match entry:
                case Convolution():
                    found.update(self._convolution(place, entry))
                case Contraction():
                    found.update(self._contraction(place, entry))
                case np.ndarray():
                    found[place] = entry[:, None]
                case _:
                    found.update(self._linear(place, entry))
        return found

    def _linear(self, place: str, blocks: Blocks) -> Iterator[tuple[str, Array]]:
        node = self._nodes[place]
        for kind in node.rep.kinds:
            if (irrep := self._irrep(kind)) in blocks:
                yield self._typed.weight_name(node, kind, "->", kind), blocks[irrep][:, None]

    def _convolution(self, place: str, foreign: Convolution) -> Iterator[tuple[str, Array]]:
        """The paths are put in the source's order. Each one's factor goes into its rows of the mixing."""
        *hidden, last = foreign.network
        found, start, used = {}, 0, Counter[Irrep]()
        for path in foreign.paths:
            found[path[1:4]] = path, start, used[path.result]
            start += path.copies
            used[path.result] += path.copies
        if last.shape[1] != start or any(len(x) != used[irrep] for irrep, x in foreign.mixing.items()):
            raise ValueError("a convolution's weights do not fit its irreps")
        columns, rows = [], dict[Irrep, list[Array]]()
        for own in self._nodes[f"{place}/couple0"].op.paths:
            irreps = self._irrep(own[0]), self._irrep(own[1]), self._irrep(own[2])
            path, column, row = found[irreps]
            bases = (self._basis(irrep.degree) for irrep in irreps)
            tensor = np.einsum("ijk,ai,bj,ck->cab", path.tensor, *bases, optimize=True)
            [[factor]] = _fitted(own.tensor.reshape(-1, 1), tensor.reshape(-1, 1), "a tensor product")
            columns.append(last[:, column : column + path.copies])
            rows.setdefault(path.result, []).append(
                factor * foreign.mixing[path.result][row : row + path.copies]
            )
        mixing = {irrep: np.vstack(parts) for irrep, parts in rows.items()}
        for k, blocks in enumerate([*({EVEN: x} for x in (*hidden, np.hstack(columns))), mixing]):
            yield from self._linear(f"{place}/linear{k}", blocks)

    def _contraction(self, place: str, foreign: Contraction) -> Iterator[tuple[str, Array]]:
        node = self._nodes[place]
        sources = tuple(sorted(map(self._typed.kinds.__getitem__, node.inputs[0].rep.kinds), key=_size))
        for kind in node.rep.kinds:
            result = self._irrep(kind)
            for degree, (coefficients, weights) in enumerate(foreign.terms[result], 1):
                bases = polynomials(sources, self._typed.kinds[kind], degree)
                if not bases:
                    continue
                count = 8 + 2 * sum(len(basis.coefficients) for basis in bases) // kind.size
                parts = {self._irrep(x): self._rng.normal(size=(count, x.size)) for x in sources}
                ours = np.hstack([*parts.values()])
                theirs = np.hstack([parts[x] @ self._basis(x.degree) for x in foreign.variables])
                known = [(x.coefficients @ ours[:, x.monomials].prod(-1).T).T for x in bases]
                wanted = np.tensordot(theirs, coefficients, (1, 1))
                for _ in range(degree - 1):
                    wanted = np.einsum("nmi...,ni->nm...", wanted, theirs)
                sides = np.concatenate(known, -1), self._basis(result.degree) @ wanted
                left, right = (x.reshape(count * kind.size, -1) for x in sides)
                change = _fitted(left, right, "a symmetric contraction")
                yield self._typed.weight_name(node, f"degree{degree}->", kind), change @ weights

    def _irrep(self, kind: Summand) -> Irrep:
        degree = kind.size // 2
        return Irrep(degree, (-1) ** (degree + ("Det" in str(kind))) if self._has_parity else 1)

    def _basis(self, degree: int) -> Array:
        """The orthogonal matrix from e3nn's coordinates of an irrep to emlpc's."""
        if degree not in self._bases:
            x = self._rng.normal(size=(8 * degree + 8, 3))
            x /= np.linalg.norm(x, axis=1, keepdims=True)
            monomials, coefficients = harmonic_coefficients(self._vector.multiplied, degree)
            ours = x[:, monomials].prod(-1) @ coefficients.T
            self._bases[degree] = _fitted(spherical_harmonics(degree, x), ours, "a harmonic").T
        return self._bases[degree]

    @cached_property
    def _vector(self) -> Rep:
        return self._typed.inputs["position"].rep


def _size(kind: Summand) -> int:
    return kind.size


def _fitted(known: Array, wanted: Array, what: str) -> Array:
    """The factors that make the `wanted` columns out of the `known` ones."""
    if not np.isfinite(wanted).all():
        raise ValueError(f"{what} is not finite")
    factors = np.linalg.lstsq(known, wanted)[0]
    if not np.linalg.norm(known @ factors - wanted) <= _EXACT * np.linalg.norm(wanted):
        raise unsupported(f"{what} whose coefficients are not equivariant in e3nn's basis")
    return factors
