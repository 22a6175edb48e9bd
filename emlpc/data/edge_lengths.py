"""The shortest edge between each two kinds of element. A model knows nothing of shorter ones than it saw."""

from math import prod

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.data.dataset import Dataset
from emlpc.ir import sets
from emlpc.ir.blocks import BlockGraph
from emlpc.ir.scalers import kinds_of
from emlpc.ir.signature import Role
from emlpc.model import Model
from emlpc.samples.columns import Samples
from emlpc.samples.scaling import terms

_MUCH_SHORTER = 0.8
_MOST_KINDS = 256


def shortest_edges(graph: BlockGraph, data: Dataset) -> dict[str, Array]:
    """Give a table (kinds, kinds) for each set of edges in space. Kinds that never meet have infinity."""
    found = {}
    for name, one in graph.sets.items():
        kinds = prod(kinds_of(graph, sets.set_at(one, "target") or "").sizes(graph))
        if _position(graph, one) and kinds <= _MOST_KINDS:
            least = np.full(kinds * kinds, np.inf)
            for samples in data.runs():
                np.minimum.at(least, *_squares(graph, name, samples))
            lengths = np.sqrt(least).reshape(kinds, kinds)
            found[name] = np.minimum(lengths, lengths.T)
    return found


def too_short(model: Model, samples: Samples) -> str | None:
    """A warning, if these samples have an edge much shorter than any that the model was trained on."""
    graph = model.network.graph
    for name, shortest in model.network.shortest.items():
        edges = graph.sets.get(name)
        if not isinstance(edges, sets.Pairs | sets.Neighbours | sets.Nearest) or not samples.rows(name):
            continue
        # Two kinds that never met were at least the cutoff apart.
        unmet = edges.cutoff if isinstance(edges, sets.Neighbours) else 0
        known = np.where(np.isfinite(shortest), shortest, unmet).ravel()
        pairs, squares = _squares(graph, name, samples)
        if len(short := np.flatnonzero(squares < (_MUCH_SHORTER * known)[pairs] ** 2)):
            worst = short[np.argmin(squares[short] / known[pairs[short]] ** 2)]
            between = ""
            for source in kinds_of(graph, edges.elements).labels:
                first, second = (
                    (graph.inputs[source].labels or ())[k] for k in divmod(pairs[worst], len(shortest))
                )
                between = f" between {first} and {second}"
            return (
                f"an edge of `{name}`{between} has the length {np.sqrt(squares[worst]):.3g}, and the model "
                f"was trained on none below {known[pairs[worst]]:.3g}, so its results there may be far off"
            )
    return None


def _position(graph: BlockGraph, edges: sets.Set) -> str | None:
    """The input in which edges have a length. `pairs` have one if they join labelled points."""
    if isinstance(edges, sets.Neighbours | sets.Nearest):
        return edges.position
    if isinstance(edges, sets.Pairs) and not edges.loops and kinds_of(graph, edges.elements).labels:
        points = [name for name, port in graph.inputs.items() if port.point and port.per == edges.elements]
        return points[0] if len(points) == 1 else None
    return None


def _squares(graph: BlockGraph, name: str, samples: Samples) -> tuple[Array, Array]:
    """Give the pair of kinds that each edge joins, as one number, and its squared length."""
    edges, columns = graph.sets[name], samples.columns
    assert isinstance(edges, sets.Pairs | sets.Neighbours | sets.Nearest)
    starts = samples.spread(samples.offsets[edges.elements][:-1], name)
    source, target = (starts + columns[role.of(name)] for role in (Role.SOURCE, Role.TARGET))
    position = columns[_position(graph, edges) or ""]
    offsets = position.take(source, 0) - position.take(target, 0)
    if isinstance(edges, sets.Neighbours) and edges.cell and (shifts := columns[Role.SHIFT.of(name)]).any():
        cells = columns[edges.cell].reshape(samples.size, shifts.shape[1], -1)
        offsets = offsets + (
            shifts @ cells[0]
            if samples.size == 1
            else np.einsum("ek,ekx->ex", shifts, samples.spread(cells, name))
        )
    composition = kinds_of(graph, edges.elements)
    kinds = terms(graph, composition, samples, edges.elements).entries
    pairs = (kinds * prod(composition.sizes(graph))).take(source) + kinds.take(target)
    return pairs, np.einsum("ex,ex->e", offsets, offsets)
