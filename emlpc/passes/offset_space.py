"""All the offsets that some anchors can make, as a linear map from one vector of unknowns to the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from math import prod
from operator import mul

import numpy as np
from scipy import sparse

from emlpc.algebra.matrices import Array
from emlpc.ir.blocks import BlockGraph, Port
from emlpc.ir.scalers import IDENTITY, Composition, Scaler
from emlpc.passes.offsets import Anchor, coordinates

Table = tuple[str, Composition]  # an output, and one of its tables. `Composition()` stands for its shift.

_CUTOFF = 1e-10  # of the eigenvalues of normal equations, relative to the largest; smaller ones are rounding


class OffsetSpace:
    """Each anchor has the unknowns (entries, copies, the vectors of its basis), which `unknowns` slices out.

    `maps` takes them all to each table, flattened. A basis is (vectors, fibre), in balanced coordinates.
    """

    def __init__(self, graph: BlockGraph, anchors: Sequence[Anchor], bases: Sequence[Array]) -> None:
        self.graph, self.anchors, self.bases = graph, anchors, bases
        entries = [prod(Composition(labels=anchor.labels).sizes(graph)) for anchor in anchors]
        each = [x.block.shape.copies * basis.shape[0] for x, basis in zip(anchors, bases, strict=True)]
        ends = np.cumsum([0, *map(mul, entries, each)]).tolist()
        self.size, self.unknowns = ends[-1], [slice(*pair) for pair in pairwise(ends)]
        self.maps: dict[Table, sparse.csr_array] = {}
        for anchor, basis, count, own in zip(anchors, bases, entries, self.unknowns, strict=True):
            selection = sparse.eye_array(own.stop - own.start, self.size, k=own.start)
            for (name, piece), response in anchor.moves.items():
                for composition, matrix in response.items():
                    entry = _placing(graph.outputs[name], piece) @ sparse.kron(matrix, basis.T)
                    table = name, composition._replace(labels=anchor.labels)
                    part = sparse.csr_array(sparse.kron(sparse.eye_array(count), entry) @ selection)
                    self.maps[table] = self.maps[table] + part if table in self.maps else part

    def tables(self, unknowns: Array) -> dict[Table, Array]:
        outputs = self.graph.outputs
        return {k: (matrix @ unknowns).reshape(-1, outputs[k[0]].size) for k, matrix in self.maps.items()}

    def constants(self, scalers: Mapping[str, Scaler]) -> Array:
        """The least unknowns whose tables are nearest to these scalers' shifts and offsets."""
        normal, vector = sparse.csr_array((self.size, self.size)), np.zeros(self.size)
        for table, matrix in self.maps.items():
            values = np.nan_to_num(table_of(scalers, table)).ravel()
            normal += matrix.T @ matrix
            vector += matrix.T @ np.broadcast_to(values, matrix.shape[0])
        return least_norm(normal, vector)


def least_norm(matrix: sparse.csr_array, vector: Array) -> Array:
    """The least solution of normal equations, which lack rank if the data is frames of one molecule.

    Each set of coupled unknowns is solved apart, so that a large mean cannot blur a small one.
    """
    from scipy.sparse.csgraph import connected_components

    solution, used = np.zeros(len(vector)), np.flatnonzero(matrix.diagonal())
    matrix = sparse.csr_array(matrix)[used][:, used]
    matrix.eliminate_zeros()
    _, parts = connected_components(matrix, directed=False)
    alone = np.bincount(parts)[parts] == 1
    solution[used[alone]] = vector[used[alone]] / matrix.diagonal()[alone]
    for part in np.unique(parts[~alone]):
        some = np.flatnonzero(parts == part)
        # The rank is judged with a unit diagonal, so that a rare label counts as much as a common one.
        scale = matrix.diagonal()[some] ** -0.5
        values, vectors = np.linalg.eigh(scale[:, None] * matrix[some][:, some].toarray() * scale)
        vectors, kept = scale[:, None] * vectors, values > _CUTOFF * values[-1]
        x = vectors[:, kept] @ (vector[used[some]] @ vectors[:, kept] / values[kept])
        free = np.linalg.qr(vectors[:, ~kept])[0]
        solution[used[some]] = x - free @ (x @ free)
    return solution


def table_of(scalers: Mapping[str, Scaler], table: Table) -> Array:
    name, composition = table
    scaler = scalers.get(name, IDENTITY)
    return scaler.shift if composition == Composition() else scaler.offsets.get(composition, IDENTITY.shift)


def with_added(scalers: Mapping[str, Scaler], tables: Mapping[Table, Array]) -> dict[str, Scaler]:
    """The scalers, with these added to their shifts and offsets."""
    found = dict(scalers)
    for (name, composition), values in tables.items():
        scaler = found.get(name, IDENTITY)
        if values.any() and composition == Composition():
            found[name] = replace(scaler, shift=scaler.shift + values[0])
        elif values.any():
            total = scaler.offsets.get(composition, 0) + values
            found[name] = replace(scaler, offsets={**scaler.offsets, composition: total})
    return found


def _placing(port: Port, piece: int) -> sparse.csr_array:
    """The matrix from a piece's (copies, fibre), the same on all sites, to the port's written coordinates."""
    places = coordinates(port, port.pieces[piece])
    copies, _, fibre = places.shape
    columns = np.broadcast_to(np.arange(copies * fibre).reshape(copies, 1, fibre), places.shape).ravel()
    units = np.ones(places.size) if port.units is None else port.units[places.ravel()]
    return sparse.csr_array((units, (places.ravel(), columns)), (port.size, copies * fibre))
