"""The changes of biases whose offsets best fit the outputs' data.

Any change is harmless, so all that is at stake here is how well the data is centred. For one output, let F
be the (rows, multipliers) matrix of 1 and the masks' sums, and M[f] @ δ the offset that multiplier f gets.
With F = QR,

    ‖y − F (M δ)‖² = ‖Qᵀy − R (M δ)‖² + a constant,

which leaves a few equations for each copy, however many rows there are.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from emlpc.algebra.matrices import Array
from emlpc.model import Model
from emlpc.passes.offsets import Multiplier, Responses, coordinates
from emlpc.training.fields import Arrays
from emlpc.training.scalers.moments import invariant_part, mean

_CUTOFF = 1e-10  # of singular values, relative to the largest; smaller ones are rounding


def multipliers(data: Arrays, rows: Array, masks: Iterable[str]) -> Array:
    """F: for each row, 1 and the sum of each mask."""
    sums = [data[mask].sum(-1, np.float64)[rows] for mask in masks]
    return np.column_stack([np.ones(len(rows)), *sums])


def masks_of(responses: Responses) -> set[str]:
    found = (multiplier.mask for pieces in responses.values() for piece in pieces for multiplier in piece)
    return {mask for mask in found if mask is not None}


def bias_changes(
    model: Model, responses: Mapping[str, Responses], data: Arrays, rows: Array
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
        matrices, targets = zip(*_equations(model, some, fibre, data, rows), strict=True)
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
    model: Model, responses: Mapping[str, Responses], fibre: int, data: Arrays, rows: Array
) -> Iterator[tuple[sparse.csr_array, Array]]:
    """R·M and Qᵀy, for each piece of an output that has data and this size of fibre."""
    masks = sorted(set().union(*map(masks_of, responses.values())))
    q, r = np.linalg.qr(multipliers(data, rows, masks))
    root = np.sqrt(len(rows))
    for name, port in model.network.graph.outputs.items():
        if name not in data or not any(name in outputs for outputs in responses.values()):
            continue
        projections = mean(data[name], rows, root * q.T)
        targets = np.array([invariant_part(model.outputs[name], vector) for vector in projections])
        if port.units is not None:  # biases are in the blocks' balanced coordinates
            targets /= port.units
        for k, piece in enumerate(port.pieces):
            if piece.shape.fibre != fibre:
                continue
            matrices = [
                _stacked(responses, name, k, Multiplier(mask), piece.shape.copies) for mask in (None, *masks)
            ]
            mixing = sparse.kron(r / root, sparse.eye_array(piece.shape.copies), "csr")
            first_site = coordinates(port, piece)[:, 0]
            yield mixing @ sparse.vstack(matrices), targets[:, first_site].reshape(-1, fibre)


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
