"""The constants at a model's anchors whose offsets best fit the outputs' data.

Any constants are harmless, so all that is at stake here is how well the data is centred. For one output, let
F be the (rows, entries) matrix of how often each row gets each entry of its tables, and T take the unknowns
to those tables. The normal equations

    Tᵀ (FᵀF ⊗ I) T δ = Tᵀ vec(Fᵀ y)

need only FᵀF and Fᵀy, which are summed over runs of samples. A sum's rows are divided by their terms.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from math import prod

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import IDENTITY, Composition, Scaler, known_zeros
from emlpc.model import Model
from emlpc.passes.offset_space import OffsetSpace, least_norm, with_added
from emlpc.passes.offsets import Anchor, anchors, coordinates
from emlpc.samples.scaling import row_set, terms
from emlpc.solve.invariants import solve_summand
from emlpc.training.scalers.observed import Observed


def usable_offsets(
    model: Model, targets: Collection[str], logits: Collection[str], again: bool
) -> OffsetSpace:
    """The offsets to fit to the `targets`. An output without data moves too, if it shares their anchor.

    Logits and points never move. Under `--ode` a solver moves the inputs, so only constants are offsets.
    An anchor is left out if one with more labels does all that it does, since it would move the labels that
    the data lacks. A weight's anchor comes before a term's, which needs a weight to be added.
    """
    graph = model.network.graph
    unmoved = {*logits, *(name for name, port in graph.outputs.items() if port.point or port.labels)}
    kept: list[Anchor] = []
    for anchor in sorted(anchors(graph), key=lambda x: (-len(x.labels), len(x.moves), bool(x.elements))):
        outputs, varies = {name for name, _ in anchor.moves}, anchor.labels or _is_pooled(anchor)
        if outputs & unmoved or outputs.isdisjoint(targets) or (varies and model.network.time_step):
            continue
        # On a fresh model, a row whose label has no data is best served by a bias.
        is_bias = not (again or varies)
        if is_bias or not any(_covers(other, anchor, targets) for other in kept):
            kept.append(anchor)
    bases = [_invariants(model, anchor) for anchor in kept]
    return OffsetSpace(graph, list(compress(kept, map(len, bases))), list(filter(len, bases)))


def _is_pooled(anchor: Anchor) -> bool:
    return any(composition.over for response in anchor.moves.values() for composition in response)


def _covers(other: Anchor, anchor: Anchor, targets: Collection[str]) -> bool:
    """Whether the other has all of its labels, and moves the targets alike, up to a factor."""
    first, second = (
        {(piece, k): x for piece, own in one.moves.items() for k, x in own.items() if piece[0] in targets}
        for one in (other, anchor)
    )
    if {*anchor.labels} - {*other.labels} or anchor.block.shape != other.block.shape or {*first} != {*second}:
        return False
    a, b = (sparse.vstack([side[key] for key in first]) for side in (first, second))
    return abs(a * (a.multiply(b).sum() / a.multiply(a).sum()) - b).max() <= 1e-12 * abs(b).max()


def _invariants(model: Model, anchor: Anchor) -> Array:
    """(vectors, fibre): what may be added at an anchor. It is read off the outputs that the anchor moves."""
    fibres = {}
    for name, piece in anchor.moves:
        port = model.network.graph.outputs[name]
        places = coordinates(port, port.pieces[piece])[0, 0]
        [kind] = (k for k, own in model.outputs[name].kind_positions().items() if places[0] in own)
        fibres[kind.fibre] = 1 if port.units is None else port.units[places]
    [(fibre, units), *others] = fibres.items()
    return np.zeros(0) if others else solve_summand(fibre, "auto").space.rows() / units


def design(graph: BlockGraph, one: Observed, compositions: Sequence[Composition]) -> sparse.csr_array:
    """F, with the compositions' entries side by side."""
    parts = []
    for composition in compositions:
        rows, entries, factors = terms(graph, composition, one.samples, row_set(graph, one.name))
        shape = len(one.values), prod(composition.sizes(graph))
        parts.append(sparse.coo_array((factors, (rows, entries)), shape))
    return sparse.csr_array(sparse.hstack(parts))


def _solved(space: OffsetSpace, observed: Iterable[Observed]) -> tuple[Array, Array]:
    """The least unknowns that fit best, and which of them the data bears on at all."""
    normal, vector = sparse.csr_array((space.size, space.size)), np.zeros(space.size)
    for one in observed:
        compositions = [composition for name, composition in space.maps if name == one.name]
        to_tables = sparse.vstack([space.maps[one.name, composition] for composition in compositions])
        root = np.sqrt(one.weights)[:, None] / one.terms[:, None]
        counts = (~np.isnan(one.values)).sum(1)
        y = root * np.nansum(one.values, 1) / np.maximum(counts, 1)
        f, whole = sparse.csr_array(design(space.graph, one, compositions) * root), counts.all(1)
        identity = sparse.eye_array(y.shape[1])
        gram = sparse.kron(f[whole].T @ f[whole], identity)
        if not whole.all():  # a row with gaps gives an equation for each coordinate that it has
            known = sparse.csr_array(sparse.kron(f[~whole], identity))[counts[~whole].ravel() > 0]
            gram = gram + known.T @ known
        normal += to_tables.T @ gram @ to_tables
        vector += to_tables.T @ (f.T @ y).ravel()
    return least_norm(normal, vector), normal.diagonal() > 0


def with_offsets(
    scalers: Mapping[str, Scaler], space: OffsetSpace, observed: Iterable[Observed]
) -> dict[str, Scaler]:
    """The scalers, with the offsets added that fit the data, or what a model left over of it.

    A sum's zero is unknown for labels that the data lacks, unless the scalers knew it before.
    """
    unknowns, is_fitted = _solved(space, observed)
    for anchor, own in zip(space.anchors, space.unknowns, strict=True):
        is_fitted[own] |= not (anchor.labels and _is_pooled(anchor))
    moved = {name for name, _ in space.maps}
    known = {name: known_zeros(scaler) if name in moved else scaler for name, scaler in scalers.items()}
    found = with_added(known, space.tables(unknowns))
    for (name, composition), matrix in space.maps.items():
        entries = prod(composition.sizes(space.graph))
        unknown = ~(abs(matrix) @ is_fitted).reshape(entries, -1).any(1)
        if scalers:
            before = scalers.get(name, IDENTITY).offsets.get(composition, np.zeros((1, 1)))
            unknown &= np.isnan(before).any(1)
        if unknown.any():
            scaler = found.get(name, IDENTITY)
            table = np.zeros((entries, space.graph.outputs[name].size)) + scaler.offsets.get(composition, 0)
            table[unknown] = np.nan
            found[name] = replace(scaler, offsets={**scaler.offsets, composition: table})
    return found
