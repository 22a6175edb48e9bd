"""The warnings for a part of a value that the group keeps from every output."""

from collections.abc import Iterator

import numpy as np

from emlpc.algebra.reps.homogeneous import is_homogeneous
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, Diagnostic
from emlpc.ir import blocks
from emlpc.ir.graphs import downstream
from emlpc.ir.typed import Node, TypedGraph
from emlpc.layers.convolve import Windows
from emlpc.layers.couple import Couple
from emlpc.layers.hints import POINT_HINT
from emlpc.layers.linear import Linear
from emlpc.layers.norms import Norm
from emlpc.layers.polynomial import Polynomial
from emlpc.layers.pooling import PoolSites
from emlpc.layers.products import Inner, Outer, Product
from emlpc.layers.sites import Differences
from emlpc.passes.reach import Reach, Subspace

# The layers that take whatever the group lets them, unlike a slice, which drops a part on purpose.
_MIXING = (Linear, Product, Inner, Couple, Polynomial)
# Those that pass every summand on, as one of another kind.
_CARRYING = (Differences, PoolSites, Outer, Norm, Windows)


def lost_parts(graph: TypedGraph, reach: Reach) -> Iterator[Diagnostic]:
    lengths = list(_lengths_of_points(graph))
    yield from lengths
    for name, node in graph.inputs.items():
        read = _read_kinds(name, node, reach)
        if not read:  # the whole input is unused, which has a warning of its own
            continue
        lost = [kind for kind in node.rep.kinds if kind not in read and _is_offered(graph, node, kind)]
        if lost:
            part = Rep.of(graph.group, [(node.rep.kinds[kind], kind) for kind in lost])
            message = f"the part `{part}` of the input `{name}` reaches no output"
            label = f"under {graph.group}, no path through these layers leads from it"
            hint = "keep it in the hidden reps, and multiply it with other features: `product` or `inner`"
            yield Diagnostic(Code.UNUSED_PART, message, node.place.span, label, hint)
        if not lengths and any(_reads_no_position(kind, parts) for kind, parts in read.items()):
            message = f"the positions in the input `{name}` reach no output"
            label = "only the last coordinate is read, which is 1 for every point"
            yield Diagnostic(Code.HOMOGENEOUS, message, node.place.span, label, POINT_HINT)


def _read_kinds(name: str, node: Node, reach: Reach) -> dict[Summand, list[Subspace]]:
    """The kinds of an input's summands that an output depends on, and what it reads of their fibres."""
    read: dict[Summand, list[Subspace]] = {}
    for block in reach.graph.blocks:
        if isinstance(block.op, blocks.Read) and block.op.port == name and reach.is_live(block):
            read.setdefault(node.rep.terms[block.op.piece].summand.kind, []).append(reach.read[block])
    return read


def _is_offered(graph: TypedGraph, start: Node, kind: Summand) -> bool:
    """Whether an input's summands of this kind get as far as a layer that would use them if it could."""
    holders = downstream(
        graph.nodes, lambda x: x is start, lambda x: kind in x.rep.kinds or isinstance(x.op, _CARRYING)
    )
    return any(isinstance(node.op, _MIXING) and holders.intersection(node.inputs) for node in graph.nodes)


def _reads_no_position(kind: Summand, parts: list[Subspace]) -> bool:
    if any(part.rows is None for part in parts) or not is_homogeneous(kind.fibre):
        return False
    rows = np.concatenate([part.basis(kind.fibre.size) for part in parts])
    return bool(np.allclose(rows[:, :-1], 0))


def _lengths_of_points(graph: TypedGraph) -> Iterator[Diagnostic]:
    """Warn of `inner` on homogeneous points.

    Between points (x, w) and (x', w'), the only invariant form is w·w'.
    """
    reported = set()
    for node in graph.nodes:
        if not isinstance(node.op, Inner) or node.place.span in reported:
            continue
        fibres = {kind.fibre for source in node.inputs for kind in source.rep.kinds}
        vectors = [fibre for fibre in fibres if not fibre.is_scalar]
        if vectors and all(map(is_homogeneous, vectors)):
            reported.add(node.place.span)
            message = f"`inner` gives no lengths on `{vectors[0]}` under {graph.group}"
            label = "it multiplies the last coordinates alone: 1 for points, and 0 for their differences"
            yield Diagnostic(Code.HOMOGENEOUS, message, node.place.span, label, POINT_HINT, node.place.calls)
