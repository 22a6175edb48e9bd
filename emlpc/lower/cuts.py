"""The minimum cut, by which passes choose between two ways for each of many tensors at once."""

from collections.abc import Mapping

SOURCE, SINK = 0, 1


def with_sink(capacities: Mapping[tuple[int, int], int], count: int) -> set[int]:
    """Return those of `count` vertices that lie on the sink's side. The flow must fit in 31 bits."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    ends = tuple(zip(*capacities, strict=True))
    graph = csr_array((list(capacities.values()), ends), shape=(count, count), dtype="int32")
    graph.indices, graph.indptr = graph.indices.astype("int32"), graph.indptr.astype("int32")
    spare = (graph - maximum_flow(graph, SOURCE, SINK).flow) > 0
    return set(breadth_first_order(spare.T, SINK, return_predecessors=False).tolist())
