"""The changes of biases whose offsets best fit the outputs' data.

Any change is harmless, so all that is at stake here is how well the data is centred. For one output, let F
be the (rows, multipliers) matrix of 1 and the tallies, and M[f] @ δ the offset that multiplier f gets.
With F = QR,

    ‖y − F (M δ)‖² = ‖Qᵀy − R (M δ)‖² + a constant,

which leaves a few equations for each copy, however many rows there are. F may lack rank, as it does
for the frames of one molecule, which all have the same atoms. The smallest δ that fits is then taken.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from emlpc.algebra import Rep
from emlpc.algebra.matrices import Array
from emlpc.ir.tallies import LABEL
from emlpc.model import Model
from emlpc.training.scalers.old.moments import invariant_part, mean
from emlpc.training.scalers.old.observed import Observed
from emlpc.training.scalers.old.offsets import Multiplier, Response, Responses, coordinates

_CUTOFF = 1e-10  # of singular values, relative to the largest; smaller ones are rounding


def multipliers(port: Observed, others: Iterable[Multiplier]) -> Array:
    """F: for each row, 1 and each of the other multipliers. A sum's rows are divided by their elements."""
    columns = [np.ones(len(port.rows))]
    for tally, column, _ in others:
        assert tally
        if tally.how == LABEL:
            columns.append(port.tallies[tally.source][port.rows, 0] == column)
        elif column is None:
            columns.append(port.tallies[tally.key].sum(-1, np.float64)[port.rows])
        else:
            columns.append(port.tallies[tally.key][port.rows, column])
    return np.column_stack(columns) / _elements(port)[:, None]


def _elements(port: Observed) -> Array:
    return np.ones(len(port.rows)) if port.elements is None else port.elements[port.rows]


def varying_multipliers(responses: Iterable[Sequence[Response]]) -> list[Multiplier]:
    """Those that differ between samples, in these outputs' responses."""
    found = (multiplier for pieces in responses for piece in pieces for multiplier in piece)
    return [multiplier for multiplier in dict.fromkeys(found) if multiplier.tally]


def bias_changes(
    model: Model, responses: Mapping[str, Responses], data: Mapping[str, Observed]
) -> dict[str, Array]:
    """A change of shape (copies, fibre) for each bias that should have one."""
    graph = model.network.graph
    by_fibre: dict[int, dict[str, Responses]] = defaultdict(dict)
    for bias, outputs in responses.items():
        for name in outputs.keys() & data.keys():
            moved = (
                piece
                for piece, response in zip(graph.outputs[name].pieces, outputs[name], strict=True)
                if response
            )
            by_fibre[next(moved).shape.fibre][bias] = outputs
    changes: dict[str, Array] = {}
    for fibre, some in by_fibre.items():
        if not (equations := list(_equations(model, some, fibre, data))):
            continue
        matrices, targets = zip(*equations, strict=True)
        solution = _solve(sparse.vstack(matrices, "csr"), np.concatenate(targets))
        ends = np.cumsum([_copies(outputs) for outputs in some.values()])
        changes |= dict(zip(some, np.split(solution, ends[:-1]), strict=True))
    return {bias: change for bias, change in changes.items() if change.any()}


def _copies(responses: Responses) -> int:
    """Of the bias."""
    return next(
        matrix.shape[1] for pieces in responses.values() for piece in pieces for matrix in piece.values()
    )


def _equations(
    model: Model, responses: Mapping[str, Responses], fibre: int, data: Mapping[str, Observed]
) -> Iterator[tuple[sparse.csr_array, Array]]:
    """R·M and Qᵀy, for each piece of an output that has data and this size of fibre."""
    for name, port in model.network.graph.outputs.items():
        own = [outputs[name] for outputs in responses.values() if name in outputs]
        if name not in data or not own:
            continue
        varying = varying_multipliers(own)
        for k, piece in enumerate(port.pieces):
            if piece.shape.fibre != fibre:
                continue
            matrices = [
                _stacked(responses, name, k, one, piece.shape.copies) for one in (Multiplier(), *varying)
            ]
            positions = coordinates(port, piece)
            for copies, known in _copies_with_data(data[name], positions):
                r, targets = _projected(known, varying, model.outputs[name])
                if port.units is not None:  # biases are in the blocks' balanced coordinates
                    targets /= port.units
                mixing = sparse.kron(r, sparse.eye_array(len(copies)), "csr")
                stacked = sparse.vstack([matrix[copies] for matrix in matrices])
                yield mixing @ stacked, targets[:, positions[copies, 0]].reshape(-1, fibre)


def _copies_with_data(port: Observed, positions: Array) -> Iterator[tuple[Array, Observed]]:
    """All of a piece's copies at once; or, if values are missing, each with the rows that have it."""
    if not np.isnan(port.values).any():
        yield np.arange(len(positions)), port
        return
    for copy, columns in enumerate(positions):
        gaps = np.isnan(port.values[..., columns.ravel()])[port.rows].reshape(len(port.rows), -1)
        if len(rows := port.rows[~gaps.any(1)]):
            yield np.array([copy]), port._replace(rows=rows)


def _projected(port: Observed, varying: Sequence[Multiplier], rep: Rep) -> tuple[Array, Array]:
    """R and the invariant part of Qᵀy, both over the root of the number of rows."""
    q, r = np.linalg.qr(multipliers(port, varying))
    root = np.sqrt(len(port.rows))
    projections = mean(port, root * q.T / _elements(port))
    return r / root, np.array([invariant_part(rep, vector) for vector in projections])


def _stacked(
    responses: Mapping[str, Responses], output: str, piece: int, multiplier: Multiplier, copies: int
) -> sparse.csr_array:
    """M[multiplier] for one piece, with the biases side by side."""
    parts = []
    for outputs in responses.values():
        response = outputs[output][piece] if output in outputs else {}
        parts.append(response.get(multiplier, sparse.csr_array((copies, _copies(outputs)))))
    return sparse.hstack(parts, "csr")


def _solve(matrix: sparse.csr_array, targets: Array) -> Array:
    """Least squares, on each set of coupled unknowns apart, so that a large mean cannot blur a small one."""
    matrix.eliminate_zeros()
    equations = matrix.shape[0]
    count, labels = connected_components(sparse.block_array([[None, matrix], [matrix.T, None]]), False)
    members = np.split(
        np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=count))[:-1]
    )
    solution = np.zeros((matrix.shape[1], targets.shape[1]))
    for nodes in members:
        some, unknowns = nodes[nodes < equations], nodes[nodes >= equations] - equations
        if len(some) and len(unknowns):
            dense = matrix[some][:, unknowns].toarray()
            solution[unknowns] = np.linalg.lstsq(dense, targets[some], _CUTOFF)[0]
    return solution
