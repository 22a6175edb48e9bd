"""Warnings: what the types allow, but nobody means."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from emlpc.algebra.matrices import Array
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Diagnostic
from emlpc.ir import blocks, sets
from emlpc.ir.graphs import in_order
from emlpc.ir.learned import weight_names
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.bilinear import Bilinear
from emlpc.layers.couple import Couple
from emlpc.layers.interface import Input
from emlpc.layers.linear import Linear
from emlpc.layers.norms import Norm
from emlpc.layers.polynomial import Polynomial
from emlpc.layers.products import Inner, Outer, Product
from emlpc.layers.vectors import Harmonics
from emlpc.passes.offsets import anchors
from emlpc.passes.reach import Reach
from emlpc.passes.set_usage import without_unused_sets
from emlpc.passes.warn_parts import lost_parts
from emlpc.passes.warn_singular import singular_functions
from emlpc.syntax.allowances import without_allowed

_PRODUCTS = (Bilinear, Product, Inner, Outer, Norm, Couple, Polynomial, Harmonics)


def warnings(graph: TypedGraph, reach: Reach) -> list[Diagnostic]:
    constant = [
        name
        for name, pieces in reach.graph.results.items()
        if pieces and name not in graph.losses and not any(reach.moving[block] for block in pieces)
    ]
    found = [*_trivial_action(graph), *(_constant(graph, name) for name in constant)]
    found += _idle_losses(graph, reach)
    for name in graph.outputs:
        if name not in (*constant, *graph.losses) and (part := _zero_part(graph, reach, name)):
            found.append(part)
    if len(constant) < len(graph.outputs):  # else they would all repeat what is said above
        found += _unused_inputs(graph, reach)
        found += lost_parts(graph, reach)
    found += singular_functions(graph, reach)
    return without_allowed(found)


def _sources(node: Node) -> list[Node]:
    return [source for source in in_order([node]) if isinstance(source.op, Input)]


def _acting(rep: Rep) -> set[int]:
    """The factors of the group that act on a rep."""
    legs = (leg for _, summand in rep.terms for leg in summand.legs if not leg.is_trivial)
    return {factor for leg in legs for factor in leg.support}


def _trivial_action(graph: TypedGraph) -> Iterator[Diagnostic]:
    group, nodes = graph.group, [*graph.inputs.values(), *graph.outputs.values()]
    meant = all(Leg.base(group, k).is_trivial for k in range(len(group.factors)))
    on_lattices = any(node.per and isinstance(node.per.definition, sets.Lattice) for node in nodes)
    if meant or on_lattices or any(_acting(node.rep) for node in nodes):
        return
    hint = "declare the data with the reps by which the group moves it, such as `V`"
    for node in graph.inputs.values():
        if (side := isqrt(node.rep.size)) ** 2 == node.rep.size and side > 3:
            hint = f"for a {side}×{side} image, write the model `over p4({side})` and its input as `V`"
    yield Diagnostic(
        Code.TRIVIAL_ACTION,
        f"{group} acts trivially on every input and output of `{graph.name}`",
        graph.span,
        "so equivariance constrains nothing",
        hint,
    )


def _constant(graph: TypedGraph, name: str) -> Diagnostic:
    node = graph.outputs[name]
    sources = Rep.sum(graph.group, [source.rep for source in _sources(node)])
    if not sources.terms:
        label = "no input is used in it"
        hint = "compute it from an input; if a constant is meant, end the line with `# allow W0001`"
    elif any(isinstance(other.op, _PRODUCTS) for other in in_order([node])):
        label = f"under {graph.group}, no path through these layers leads from `{sources}` to `{node.rep}`"
        hint = "add hidden summands to carry the products, or another `bilinear`, `product` or `inner`"
    else:
        label = (
            f"under {graph.group}, these linear layers and gates cannot lead from `{sources}` to `{node.rep}`"
        )
        hint = "multiply features: add `bilinear` (or use `emlp`), or start from `inner`"
    message = f"the output `{name}` is constant: it cannot depend on the inputs"
    return Diagnostic(Code.CONSTANT_OUTPUT, message, node.place.span, label, hint)


def _idle_losses(graph: TypedGraph, reach: Reach) -> Iterator[Diagnostic]:
    for name in graph.losses:
        if not any(weight_names(x) and reach.is_live(x) for x in in_order(reach.graph.results[name])):
            message = f"the loss `{name}` is constant: it cannot depend on the weights"
            hint = "compute it from an output, or from another value that is learned"
            span = graph.outputs[name].place.span
            yield Diagnostic(Code.CONSTANT_OUTPUT, message, span, "so it trains nothing", hint)


def _zero_part(graph: TypedGraph, reach: Reach, name: str) -> Diagnostic | None:
    node = graph.outputs[name]
    message = f"a part of the output `{name}` is always zero"
    for (_, summand), block in zip(node.rep.terms, reach.graph.results[name], strict=True):
        rows = reach.span[block].rows
        if rows is not None and not _are_the_symmetric_matrices(rows, summand.fibre, reach.floor):
            label = f"nothing reaches its `{summand}`"
            if len(rows):
                reached = f"{len(rows)} of the {block.shape.fibre} dimensions"
                label = f"only {reached} of `{summand.fibre}` can be reached"
            hint = (
                f"put `{summand}` and the tensors that make it in the hidden reps (a larger width may), "
                "or add a `product`"
            )
            return Diagnostic(Code.ZERO_PART, message, node.place.span, label, hint)
    sources = _sources(node)
    idle = _acting(node.rep).difference(*(_acting(source.rep) for source in sources))
    relaxed = any(isinstance(other.op, Linear) and other.op.relax for other in in_order([node]))
    placed = any(x.per and isinstance(x.per.definition, sets.Lattice) for x in sources)  # cells have places
    if idle and not relaxed and not placed:
        factor = graph.group.factors[min(idle)].name
        label = f"{factor} moves none of its inputs, so it can only be an invariant of {factor}"
        return Diagnostic(
            Code.ZERO_PART, message, node.place.span, label, f"add an input that {factor} moves"
        )
    return None


def _are_the_symmetric_matrices(rows: Array, fibre: Summand, floor: float) -> bool:
    """Whether the fibre is some `A**2`, and they span just its symmetric part, as a stress is meant to."""
    legs = [leg for leg in fibre.legs if leg.size > 1]
    half = len(legs) // 2
    if not half or legs[:half] != legs[half:]:
        return False
    side = isqrt(fibre.size)
    if len(rows) != side * (side + 1) // 2:
        return False
    matrices = rows.reshape(-1, side, side)
    return bool(np.abs(matrices - matrices.swapaxes(1, 2)).max() <= 10 * floor)


def _unused_inputs(graph: TypedGraph, reach: Reach) -> Iterator[Diagnostic]:
    read = {
        block.op.port for block in reach.read if isinstance(block.op, blocks.Read) and reach.is_live(block)
    }
    for edges, name in graph.set_names.items():  # positions also decide which edges there are
        if edges.offsets and name in without_unused_sets(reach.graph).sets:
            read.update(x.place.name for x in edges.offsets[0].inputs)
    mentioned = set(in_order(graph.outputs.values()))
    for name, node in graph.inputs.items():
        if name in read or not node.rep.terms:
            continue
        if node.labels and any(name in anchor.labels for anchor in anchors(reach.graph)):
            continue  # training fits an offset for each of its labels
        label, hint = "it is never used", "pass it on with `concat`, or remove it"
        if reach.graph.inputs[name].links:
            hint = "read it with `holonomy`, or with a `shift` or `source` of a value that its group moves"
        elif node in mentioned:
            label = f"under {graph.group}, no layer leads from `{node.rep}` to an output"
            hint = "multiply it with other features: add `bilinear`, `product` or `inner`"
        yield Diagnostic(
            Code.UNUSED_INPUT, f"the input `{name}` reaches no output", node.place.span, label, hint
        )
