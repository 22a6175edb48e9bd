"""All equivariant linear and bilinear maps between real summands, in the form that their structure gives."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import chain, product
from math import prod
from typing import TypeAlias

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.memo import memoised
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import SCALAR, Summand
from emlpc.diagnostics import Code, Fault
from emlpc.ir.bases import Dense, Irreducible, MapBasis, Orbits, Partitions, Stencil
from emlpc.solve.bounds import SMALL, check_dense_bases
from emlpc.solve.invariants import solve_summand
from emlpc.solve.irreps.maps import through_irreducibles
from emlpc.solve.linalg import cleaned, sparsest
from emlpc.solve.prepare.action import action
from emlpc.solve.selection import fitting, most_invariants
from emlpc.solve.structure import grids
from emlpc.solve.structure.clusters import clusters
from emlpc.solve.structure.orbits import are_signed, orbits
from emlpc.solve.structure.partitions import are_symmetric, patterns
from emlpc.solve.structure.schur import is_plainly_irreducible

_Axes: TypeAlias = tuple[tuple[int, ...], tuple[int, ...], bool]
_Summands: TypeAlias = tuple[Summand, ...]
_Paths: TypeAlias = list[list[tuple[int, int, Array]]]

MOST_TRIED = 16  # earlier couplings, in place of a solve
_any_basis = ContextVar("any_basis", default=False)


@memoised
def maps(source: Summand, target: Summand, support: int | None = None) -> tuple[MapBasis, ...]:
    """A basis of the maps between two summands that have their sites first, as a sum of Kronecker terms.

    Like `couplings`, they are between the balanced coordinates, in which a model computes.
    Axes that a term does not mention pass through unchanged. With `support`, only the convolutions
    within a window of that width.
    """
    if support is not None:
        _check_support(source, target, support)
    return tuple(_solve(_Part.whole(source, target), support))


def check_maps(sources: Sequence[Summand], targets: Sequence[Summand]) -> None:
    """Refuse a linear layer before any of its `maps` is solved, if their dense bases cannot fit together.

    A basis is sure to be dense if it involves a rep that does not split, as those of SE(n) do not.
    """
    dense = []
    for source, target in product(sources, targets):
        if source.fibre.size * target.fibre.size <= SMALL:
            continue
        piece = _Part.whole(source, target).pieces()[-1]  # the one with the fibres
        legs = piece.writes + tuple(leg.dual for leg in piece.reads)
        if are_signed(legs) or any(map(grids.grid_of, legs)):
            continue
        if not all(action(leg).normal for leg in piece.writes + piece.reads):
            dense.append(legs)
    check_dense_bases(dense, "listing all the maps of this layer")


@memoised
def couplings(a: Summand, b: Summand, c: Summand) -> Array:
    """The bilinear maps from fibres a and b to c: (maps, c, a, b), sparse, each of squared norm `c.size`."""
    elements = _listed(a.legs + b.legs, c.legs)
    return elements.reshape(len(elements), c.size, a.size, b.size)


def forms(a: Summand, b: Summand) -> Array:
    """Some basis of the invariant bilinear forms on the fibres a and b: (forms, a, b)."""
    if len(a.legs) == 1 and is_plainly_irreducible(a.legs[0]) and a.legs == b.dual.legs:
        return np.eye(a.size)[None] / np.sqrt(a.size)
    return couplings(a, b, SCALAR)[:, 0]


@contextmanager
def spans_only() -> Iterator[None]:
    """Let `all_couplings` give any basis of each span, for work that needs no weights, such as `check`."""
    token = _any_basis.set(True)
    try:
        yield
    finally:
        _any_basis.reset(token)


def all_couplings(lefts: _Summands, rights: _Summands, targets: _Summands) -> _Paths:
    """For each target, every (i, j, `couplings` of the fibres) by which left i and right j reach it.

    A product works site by site, so the two must have the target's sites between them.
    """
    return _all_couplings(lefts, rights, targets, _any_basis.get())


@memoised
def _all_couplings(lefts: _Summands, rights: _Summands, targets: _Summands, any_basis: bool) -> _Paths:
    """Many triples have one span: every two waves couple to the sum of their frequencies alike. A basis that
    fits, and has as many vectors as the selection rule allows, is complete, but may not be the solver's.
    """
    fibres = [[summand.fibre for summand in side] for side in (lefts, rights, targets)]
    most = most_invariants(fibres[0], fibres[1], [fibre.dual for fibre in fibres[2]])
    solved: dict[tuple[float, ...], list[Array]] = {}  # by shape
    paths: _Paths = [[] for _ in targets]
    for i, j, k in np.argwhere(most).tolist():  # pair by pair, so that each is split only once
        if (lefts[i].sites or rights[j].sites) != targets[k].sites:
            continue
        a, b, c = fibres[0][i], fibres[1][j], fibres[2][k]
        alike = solved.get((most[i, j, k], c.size, a.size, b.size), [])[-MOST_TRIED:] if any_basis else []
        if (tensor := fitting(alike, c.legs + a.dual.legs + b.dual.legs)) is None:
            tensor = couplings(a, b, c)
            solved.setdefault(tensor.shape, []).append(tensor)
        if len(tensor):
            paths[k].append((i, j, tensor))
    return paths


@dataclass(frozen=True)
class _Part:
    """Some of the site axes of two summands, and perhaps their fibres."""

    source: Summand
    target: Summand
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    fibre: bool

    @staticmethod
    def whole(source: Summand, target: Summand) -> "_Part":
        return _Part(source, target, tuple(range(len(source.sites))), tuple(range(len(target.sites))), True)

    @property
    def axes(self) -> _Axes:
        return self.inputs, self.outputs, self.fibre

    @property
    def reads(self) -> tuple[Leg, ...]:
        return tuple(self.source.sites[k] for k in self.inputs) + self.source.fibre.legs * self.fibre

    @property
    def writes(self) -> tuple[Leg, ...]:
        return tuple(self.target.sites[k] for k in self.outputs) + self.target.fibre.legs * self.fibre

    def without(self, inputs: list[int], outputs: list[int]) -> "_Part":
        kept_inputs = tuple(k for k in self.inputs if k not in inputs)
        return replace(self, inputs=kept_inputs, outputs=tuple(k for k in self.outputs if k not in outputs))

    def pieces(self) -> list["_Part"]:
        """The parts on which disjoint factors of the group act. The fibres stay together, and come last."""
        axes = [((k,), (), False) for k in self.inputs] + [((), (k,), False) for k in self.outputs]
        singles = [_Part(self.source, self.target, *axis) for axis in [*axes, ((), (), self.fibre)]]
        singles = [part for part in singles if part.reads or part.writes]
        supports = [frozenset().union(*(a.support for a in part.reads + part.writes)) for part in singles]
        pieces = []
        for cluster in clusters(supports):
            inputs, outputs, fibres = zip(*(singles[k].axes for k in cluster), strict=True)
            pieces.append(_Part(self.source, self.target, sum(inputs, ()), sum(outputs, ()), any(fibres)))
        return sorted(pieces, key=lambda part: part.fibre)


def _solve(part: _Part, support: int | None) -> list[MapBasis]:
    sums = [_solve_piece(piece, support) for piece in part.pieces()]
    return [tuple(chain(*terms)) for terms in product(*sums)]


def _solve_piece(part: _Part, support: int | None) -> list[MapBasis]:
    reads, writes = part.reads, part.writes
    if support is None and are_symmetric(writes + reads):
        size = (writes + reads)[0].size
        return [(Partitions(*part.axes, size, patterns(len(writes + reads), size)),)]
    if (on_grid := _on_grid(part, support)) is not None:
        return on_grid
    if support is not None and are_symmetric(writes + reads):
        return _solve_piece(part, None)

    if len(reads) == 1 and reads == writes and is_plainly_irreducible(reads[0]):
        return [()]
    if len(reads + writes) == 1 and is_plainly_irreducible((reads + writes)[0]):
        return []

    found: list[Dense | Irreducible | Orbits]
    if are_signed(reads + writes):
        found = list(_orbits(part.axes, reads, writes))
    elif (irreducibles := through_irreducibles((reads + writes)[0].group, reads, writes)) is not None:
        found = [Irreducible(*part.axes, *arrays) for arrays in irreducibles]
    else:
        found = list(_dense(part.axes, reads, writes))
    only_identity = sum(factor.dimension for factor in found) == 1 and reads == writes
    return [()] if only_identity else [(factor,) for factor in found]


def _on_grid(part: _Part, support: int | None) -> list[MapBasis] | None:
    """Convolutions, pooling or broadcasting; None if the part is none of these."""
    inputs = [k for k in part.inputs if grids.grid_of(part.source.sites[k])]
    outputs = [k for k in part.outputs if grids.grid_of(part.target.sites[k])]
    cells = [part.source.sites[k] for k in inputs] + [part.target.sites[k] for k in outputs]
    if not cells:
        return None
    rest = part.without(inputs, outputs)
    single = len(inputs) <= 1 and len(outputs) <= 1 and cells[0] == cells[-1]
    if not single or not grids.is_convolution(cells[0], rest.reads + rest.writes):
        if support is None:
            return None
        raise Fault(
            Code.SUPPORT,
            f"the maps from `{part.source}` to `{part.target}` are not convolutions, so they have no window",
            hint="remove `support`: it needs generators that are affine on the grid, and shifts that move "
            "nothing but the cells",
        )
    if len(cells) == 1:
        pool = Partitions(tuple(inputs), tuple(outputs), False, cells[0].size, ((0,),))
        return [(pool, *term) for term in _solve(rest, None)]

    grid = grids.grid_of(cells[0]) or ()
    window = tuple(min(length, support or length) for length in grid)
    offsets, places = grids.offsets(cells[0], window)
    reads = (offsets, *rest.reads)
    solver = _orbits if are_signed(reads + rest.writes) else _dense
    axes = (*inputs, *rest.inputs), (*outputs, *rest.outputs), part.fibre
    kernels = solver(((), (), False), reads, rest.writes)
    return [(Stencil(*axes, grid, window, _padded(kernel, places, prod(window))),) for kernel in kernels]


def _padded(kernel: Orbits | Dense, places: Array, cells: int) -> Orbits | Dense:
    """A kernel on some places of the window, with zeros on the others."""

    def pad(array: Array) -> Array:
        *lead, _ = array.shape
        whole = np.zeros((*lead, cells, array.shape[-1] // len(places)), array.dtype)
        whole[..., places, :] = array.reshape(*lead, len(places), -1)
        return whole.reshape(*lead, -1)

    if isinstance(kernel, Dense):
        return replace(kernel, elements=pad(kernel.elements))
    return replace(kernel, index=pad(kernel.index), values=pad(kernel.values))


def _orbits(axes: _Axes, reads: tuple[Leg, ...], writes: tuple[Leg, ...]) -> list[Orbits]:
    index, signs = (a.reshape(prod(leg.size for leg in writes), -1) for a in orbits(writes + reads))
    if not signs.any():
        return []
    # The rows that an orbit meets are one orbit of rows, so it has equally many entries in each. Count them
    # in the first: orbits are numbered in order, so that is a row in which a higher number appears.
    highest = np.maximum.accumulate(np.where(signs.any(axis=1), index.max(axis=1), -1))
    firsts = np.flatnonzero(np.diff(highest, prepend=-1))
    per_row = np.bincount(index[firsts][signs[firsts] != 0])
    values = (1 / per_row)[index]
    values *= signs
    return [Orbits(*axes, index, values)]


def _dense(axes: _Axes, reads: tuple[Leg, ...], writes: tuple[Leg, ...]) -> list[Dense]:
    elements = _listed(reads, writes)
    return [Dense(*axes, elements)] if len(elements) else []


def _listed(reads: tuple[Leg, ...], writes: tuple[Leg, ...]) -> Array:
    """Every map as a sparse matrix whose rows have a mean squared length of 1."""
    rows, columns = prod(leg.size for leg in writes), prod(leg.size for leg in reads)
    legs = tuple(leg.balanced for leg in writes) + tuple(leg.dual.balanced for leg in reads)
    check_dense_bases([legs], f"a dense basis of {rows:,}×{columns:,} maps")
    basis = solve_summand(Summand(legs), "auto").space.rows()
    used = np.flatnonzero(basis.any(axis=0))  # often a tiny share, on which the work is done in place
    basis[:, used] = cleaned(sparsest(basis[:, used], rows * columns) * np.sqrt(rows))
    basis += 0.0  # no -0.0
    basis.flags.writeable = False
    return basis.reshape(len(basis), rows, columns)


def _check_support(source: Summand, target: Summand, support: int) -> None:
    if support < 1 or support % 2 == 0:
        hint = "a window is centred on its cell: use 1, 3, 5, ..."
        raise Fault(Code.SUPPORT, f"`support` must be odd and positive, but is {support}", hint=hint)
    found = [[site for site in side.sites if grids.grid_of(site)] for side in (source, target)]
    for side, cells in zip((source, target), found, strict=True):
        if not cells or len(set().union(*(site.support for site in cells))) < len(cells):
            raise Fault(
                Code.SUPPORT,
                f"`support` needs one grid factor in every summand, but `{side}` has {len(cells) or 'none'}",
                hint="remove `support`, or use a group with a `grid`, such as `p4(n)`, "
                "and one `V` in each summand",
            )
    if {site.support for site in found[0]} != {site.support for site in found[1]}:
        message = f"`support` needs the same grid on both sides, but `{source}` and `{target}` differ"
        raise Fault(Code.SUPPORT, message, hint="remove `support`")
