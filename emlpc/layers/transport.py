"""Parallel transport: a link U, applied to a value of any rep that is made from the connection's rep A.

An index of A, of its dual or of a conjugate takes U itself, so `real(V*V.T)` costs the two products of UWU†.
Any other leg, such as `Adjoint` or `Harmonic(2)`, is found among the tensors of A: some equivariant E has
T(U) E = E ρ(U), where T(U) acts on each index of a tensor. So ρ(U) = E⁺ T(U) E, once for each link.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from emlpc.algebra.matrices import Array, snapped, to_dense
from emlpc.algebra.reps.constructions import real_summand
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Fault
from emlpc.expansion.builder import Builder, Value
from emlpc.expansion.matrices import PART, TIMES, contract, mapped_fibre
from emlpc.ir.blocks import Block, Labels
from emlpc.ir.typed import Node
from emlpc.layers.connections import Links, links_of
from emlpc.layers.indices import Indexed
from emlpc.layers.op import LayerOp
from emlpc.layers.reference import Reference, Vector, dense_maps

_MOST_RANK, _MOST_ENTRIES = 12, 2**14  # of the tensors among which a leg is sought, and of an embedding


class Direct(NamedTuple):
    """The link itself, or its inverse transposed; and perhaps conjugated."""

    dual: bool
    conj: bool


class Embedding(NamedTuple):
    """One term, `back` · T(U) · `into`, of a leg's real matrix. Each index of T is of A or its dual."""

    duals: tuple[bool, ...]
    into: Array
    back: Array


class Move(NamedTuple):
    """A matrix on some indices together. If it `is_complex`, it acts on the entries' two parts as well."""

    names: tuple[str, ...]
    is_complex: bool
    matrix: Direct | tuple[Embedding, ...]


Plan = tuple[Indexed, tuple[Move, ...]]


def plan(links: Links, kind: Summand) -> Plan:
    """How to carry a kind: leg by leg, or else all at once, as `V*Det` must be if that is A."""
    local = links.leg.support
    for whole in [True] if len(kind.legs) > 1 and kind in links.rep.kinds else [False, True]:
        x = Indexed.of(kind, as_real=whole or not Indexed.of(kind).is_complex)
        x = x.with_names([f"index{k}" for k in range(len(x.legs))])
        named = sorted(x.named, key=lambda pair: not pair[1].is_permutation)
        parts = [((name,), leg) for name, leg in named] + [((), line) for line in x.lines]
        charged = [(names, _restricted(leg, local)) for names, leg in parts if leg.support & local]
        if whole:
            legs = [leg for _, leg in charged]
            charged = [(sum((names for names, _ in charged), ()), Leg.product(legs[0].group, "", legs))]
        moves = [Move(names, leg.is_complex, _matrix(links.leg, leg)) for names, leg in charged]
        if all(move.matrix for move in moves):
            return x, tuple(moves)
    bases = " and ".join(f"`Connection({Leg.base(links.rep.group, k)})`" for k in sorted(local))
    hint = f"give the links on a rep that it is made from, as in {bases}; or use a rep of a lower rank"
    message = f"`Connection({links.rep})` cannot carry `{kind}`"
    label = f"it is no part of a tensor of `{links.rep}` that is small enough to list"
    raise Fault(Code.CONNECTION, message, hint, label)


def _restricted(leg: Leg, factors: frozenset[int]) -> Leg:
    """The leg in balanced coordinates, on which only these factors act."""
    images = (x if k in factors else None for k, x in zip(leg.group.owners, leg.images, strict=True))
    return Leg.of(leg.group, leg.name, leg.size, images, leg.rank)


def _matrix(base: Leg, leg: Leg) -> Direct | tuple[Embedding, ...]:
    """The way to compute a leg's matrix from the base's. It is empty if there is none."""
    for dual, conj in product([False, True], repeat=2):
        own = base.dual if dual else base
        if leg == (own.conjugate if conj else own):
            return Direct(dual, conj)
    base, leg = (real_summand(Summand((x,))).multiplied if x.is_complex else x for x in (base, leg))
    found: list[tuple[tuple[bool, ...], Array]] = []
    rank, floor = 0, max(1e-7, 30 * leg.group.tolerance)
    for duals in _tensors(base, leg.size):
        for into in dense_maps(Summand((leg,)), Summand.of(base.dual if dual else base for dual in duals)):
            into = into / np.linalg.norm(into, 2)
            stacked = np.concatenate([*(x for _, x in found), into])
            if (reached := np.linalg.matrix_rank(stacked, floor)) > rank:
                found, rank = [*found, (duals, into)], reached
            if rank == leg.size:
                backs = np.split(
                    to_dense(snapped(np.linalg.pinv(stacked))), np.cumsum([len(x) for _, x in found]), 1
                )
                return tuple(Embedding(*pair, back) for pair, back in zip(found, backs, strict=False))
    return ()


def _tensors(base: Leg, size: int) -> Iterator[tuple[bool, ...]]:
    """Which indices are dual, for each type of tensor in turn."""
    for rank in range(_MOST_RANK + 1):
        for duals in range(1 if base.is_orthogonal else rank + 1):
            if rank < 3 or size * base.size**rank <= _MOST_ENTRIES:
                yield (False,) * (rank - duals) + (True,) * duals


@dataclass(frozen=True, eq=False)
class Transport(LayerOp):
    """Applies the link along one axis, or with `back` its inverse, to each kind that has a plan."""

    plans: dict[Summand, Plan]
    axis: int = 0
    back: bool = False

    keeps_units = True

    def expand(self, b: Builder, node: Node, xs: Sequence[Value]) -> Value:
        links, result = links_of(node.inputs[1]), dict(xs[0])
        for kind, (x, moves) in self.plans.items():
            y = x.read(b, result[kind])
            for move in moves:
                y = self._moved(b, links, xs[1], y, x, move)
            result[kind] = x.written(b, y)
            b.powers[result[kind]] = b.powers[xs[0][kind]]
        return result

    def _moved(self, b: Builder, links: Links, value: Value, y: Block, x: Indexed, move: Move) -> Block:
        new = move.names + (PART,) * (move.is_complex and not isinstance(move.matrix, Direct))
        old = tuple(f"old_{name}" for name in new)
        if isinstance(move.matrix, Direct):
            dual, conj = move.matrix
            matrix = links.block(b, value, self.axis, self.back != dual, conj)
            own = links.labels(*old, *new) if dual else links.labels(*new, *old)
        else:
            matrix = b.combine(*((1.0, self._term(b, links, value, term)) for term in move.matrix))
            own = Labels(fibre=old + new)
        labels, names = x.labels("copy"), dict(zip(new, old, strict=True))
        sites, fibre = (tuple(names.get(k, k) for k in part) for part in (labels.sites, labels.fibre))
        sizes = x.sizes | {names[name]: x.sizes[name] for name in new}
        return contract(b, (matrix, own), (y, replace(labels, sites=sites, fibre=fibre)), labels, sizes)

    def _term(self, b: Builder, links: Links, value: Value, term: Embedding) -> Block:
        """The term's transpose. T(U) acts on each column of `into`, an index at a time."""
        size, width = links.leg.size, 1 + links.leg.is_complex
        indices = [f"index{k}" for k in range(len(term.duals))]
        sizes = dict.fromkeys([*indices, "summed"], size * width) | {"column": len(term.back)}
        y = mapped_fibre(b, b.one, term.into.T.reshape(1, -1, 1))
        for index, dual in zip(indices, term.duals, strict=True):
            link = links.block(b, value, self.axis, self.back != dual)
            if links.leg.is_complex:  # it becomes a real matrix on (index, part)
                parts = np.einsum("ik,jl,pqr->ipjrklq", np.eye(size), np.eye(size), TIMES)
                link = mapped_fibre(b, link, parts.reshape(1, 4 * size**2, -1))
            own = Labels(fibre=("summed", index) if dual else (index, "summed"))
            before = Labels(fibre=("column", *("summed" if k == index else k for k in indices)))
            y = b.couple([(link, own), (y, before)], Labels(fibre=("column", *indices)), sizes)
        sides = Labels(fibre=("column", "left")), Labels(fibre=("column", "out"))
        return b.couple([(y, sides[0])], sides[1], sizes, tensor=term.back[None, :, :, None])

    def meaning(self, ref: Reference, node: Node, xs: Sequence[Vector]) -> Vector:
        links = links_of(node.inputs[1])
        # As a real matrix, the inverse transposed is that of the conjugate of the dual.
        there, dual = (links.dense(ref, node.inputs[1], xs[1], self.axis, self.back != k) for k in (0, 1))
        signs = np.resize([1, -1 if links.leg.is_complex else 1], len(there))

        def matrix(way: Direct | tuple[Embedding, ...]) -> Vector:
            if isinstance(way, Direct):
                return (dual.T if way.dual else there) * np.outer(signs, signs) ** (way.dual != way.conj)
            whole = (reduce(ref.xp.kron, [dual.T if k else there for k in x.duals], np.eye(1)) for x in way)
            return sum(term.back @ tensor @ term.into for term, tensor in zip(way, whole, strict=True))

        results = []
        for kind, copy in ref.copies(xs[0], node.rep):
            if kind in self.plans:
                x, moves = self.plans[kind]
                y = x.array(copy)
                for move in moves:
                    axes = [*map(x.names.index, move.names), *[-1] * move.is_complex]
                    y = ref.xp.moveaxis(y, axes, range(len(axes)))
                    moved = matrix(move.matrix) @ y.reshape(prod(y.shape[: len(axes)]), -1)
                    y = ref.xp.moveaxis(moved.reshape(y.shape), range(len(axes)), axes)
                [copy] = x.from_array(y)
            results.append(copy)
        return ref.from_copies(results, node.rep)
