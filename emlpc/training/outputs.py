"""What kind of quantity each output of a model with sets is, and the loss that suits it."""

from collections.abc import Collection, Mapping

from emlpc.ir import blocks
from emlpc.ir.blocks import Block, BlockGraph
from emlpc.ir.sets import Plain
from emlpc.ir.typed import in_order
from emlpc.training.objective import Scored
from emlpc.training.settings import Settings

_ENERGY_WEIGHT, _STRESS_WEIGHT = 4.0, 10.0  # beside forces of weight 1, for lengths in about ångströms


def scored_outputs(graph: BlockGraph, with_data: Collection[str], settings: Settings) -> dict[str, Scored]:
    """The outputs that have data and a weight.

    A model whose forces are fitted is an interatomic potential. Its data has outliers, so its loss is
    Huber's; and its energy and stress have far smaller errors than its forces, so they weigh more.
    """
    sums = summed_sets(graph)
    forces = force_outputs(graph, with_data)
    found = {}
    for name, port in graph.outputs.items():
        loss, weight = "huber" if forces else "mse", 1.0
        if port.labels:
            loss = "cross_entropy"
        elif forces and name in sums:
            weight = _ENERGY_WEIGHT
        elif forces and port.per is None and _is_derivative(graph, name):
            weight = _STRESS_WEIGHT
        loss, weight = settings.loss.get(name, loss), settings.weight.get(name, weight)
        if name in with_data and weight:
            found[name] = Scored(loss, weight, sums.get(name))
    return found


def force_outputs(graph: BlockGraph, names: Collection[str]) -> list[str]:
    """Those of these outputs that are per element, and are made of a `grad`."""
    return [name for name in names if graph.outputs[name].per and _is_derivative(graph, name)]


def _is_derivative(graph: BlockGraph, name: str) -> bool:
    return any(isinstance(block.op, blocks.Grad) for block in in_order(graph.results[name]))


def summed_sets(graph: BlockGraph) -> dict[str, str]:
    """For each output that grows in proportion to one plain set, that set."""
    grows: dict[Block, frozenset[str]] = {}
    constant: set[Block] = set()  # made of weights and numbers alone
    for block in graph.blocks:
        reads_data = isinstance(block.op, blocks.Read | blocks.Shifts | blocks.Pool)
        if not reads_data and constant.issuperset(block.inputs):
            constant.add(block)
        grows[block] = _growth(graph, block, grows, constant)
    found = {}
    for name, results in graph.results.items():
        port, sets = graph.outputs[name], frozenset().union(*(grows[block] for block in results))
        if len(sets) == 1 and port.per is None and not port.labels:
            [found[name]] = sets
    return found


def _growth(
    graph: BlockGraph, block: Block, grows: Mapping[Block, frozenset[str]], constant: set[Block]
) -> frozenset[str]:
    """The sets in whose sums this block is linear."""
    op = block.op
    varying = [source for source in block.inputs if source not in constant]
    if isinstance(op, blocks.Pool) and op.how == "sum" and isinstance(graph.sets[op.per], Plain):
        return frozenset({op.per})
    if isinstance(op, blocks.Grad):
        return grows[block.inputs[0]]
    is_linear = isinstance(op, blocks.Linear | blocks.Take | blocks.Join | blocks.Reduce | blocks.Watch)
    if is_linear or (isinstance(op, blocks.Couple) and len(varying) == 1):
        return frozenset().union(*(grows[source] for source in varying))
    return frozenset()
