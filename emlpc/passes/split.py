"""From the typed graph to the block graph: direct sums are split, and equal summands share a block."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from emlpc.diagnostics import CompileError, Diagnostic, Fault
from emlpc.expansion.builder import Builder, Cursor, Fan, Value
from emlpc.expansion.ports import port, shape_of
from emlpc.ir import blocks
from emlpc.ir.blocks import BlockGraph, Layer, Slot
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.connections import Links
from emlpc.layers.derivatives import Grad
from emlpc.layers.indices import Indexed
from emlpc.layers.interface import Input, Output
from emlpc.layers.op import op_of
from emlpc.passes.periodic import require_periodic
from emlpc.passes.set_usage import nonempty_sets
from emlpc.passes.steerable import require_symmetric_lattices


@dataclass(frozen=True)
class Split:
    """Every block and weight, live or dead. A weight's `scale` is the RMS wanted of its pool."""

    graph: BlockGraph
    fans: Mapping[Slot, Fan]


def split(graph: TypedGraph) -> Split:
    """Let each layer expand itself. A layer that fails gives zeros, so that later errors are found too."""
    require_periodic(graph)
    require_symmetric_lattices(graph)
    b = Builder(graph)
    watched = {node.inputs[1] for node in graph.nodes if isinstance(node.op, Grad)}
    interface = {*graph.inputs.values(), *graph.outputs.values()}
    values: dict[Node, Value] = {}
    ports = {}
    errors: dict[object, Diagnostic] = {}
    for number, node in enumerate(graph.nodes):
        b.layer = number
        try:
            if node in interface:
                ports[node] = _port(node, b.per)
            value = op_of(node).expand(b, node, [values[source] for source in node.inputs])
        except Fault as fault:
            errors.setdefault(fault.args, fault.at(node.place.span, node.place.calls))  # one cause, once
            value = {kind: b.sum([], shape_of(copies, kind)) for kind, copies in node.rep.kinds.items()}
        if node in watched:
            value = {kind: b.block(blocks.Watch(b.per), [x], x.shape) for kind, x in value.items()}
        values[node] = {kind: b.labelled(value[kind], kind) for kind in node.rep.kinds}
    if errors:
        raise CompileError(errors.values())

    results = {}
    for name, node in graph.outputs.items():
        b.layer = graph.nodes.index(node)
        cursor = Cursor(b, values[node])
        results[name] = tuple(cursor.next(*term) for term in node.rep.terms)
    layers = tuple(Layer(node.place.name, node.op.title, str(node.rep)) for node in graph.nodes)
    inputs = {name: ports[node] for name, node in graph.inputs.items()}
    outputs = {name: ports[node] for name, node in graph.outputs.items()}
    whole = BlockGraph(graph.name, str(graph.group), inputs, outputs, results, layers, b.weights)
    whole = replace(whole, losses=graph.losses)
    definitions = {name: one.definition for one, name in graph.set_names.items()}
    return Split(replace(whole, sets=definitions, nonempty=nonempty_sets(graph)), b.fans)


def _port(node: Node, per: str | None) -> blocks.Port:
    labels = node.op.logits if isinstance(node.op, Output) else node.labels
    default = node.op.default if isinstance(node.op, Input) else None
    found = replace(port(node.rep), per=per, point=node.point, labels=labels, default=default)
    if isinstance(node.op, Links):
        links = node.op.group
        return replace(found, rep=f"Connection({node.op.rep})", is_complex=links.is_complex, links=links)
    pairs = (Indexed.of(x).is_complex and x.legs[-1].realifies for _, x in node.rep.terms)
    return replace(found, is_complex=bool(node.rep.terms) and not node.rep.layout and all(pairs))
