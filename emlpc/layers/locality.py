"""The proof that a model with a connection is equivariant under a separate element at each site.

The factors of the group that act on a connection's rep are *local*, and a value on which one acts is
*charged*. Each cell of a lattice and each element of a plain set has a frame, and an edge uses its target's.
A layer that works on each row alone is equivariant in that row's frame, by its own typing rule. So it is
enough that no charged value is per sample, and that none reaches another frame except through a link.

That is a property of the whole model, in which a connection may be declared last. So this pass checks the
finished graph, and adds a `Transport` to each `shift` and `source` of a charged value.
An op that moves data between rows is taken to move all its inputs, unless `_leaving` knows better.
"""

import re
from contextlib import suppress
from dataclasses import replace
from functools import cache

from emlpc.algebra.reps.lattices import axis_legs
from emlpc.algebra.reps.leg import Leg
from emlpc.algebra.reps.rep import Rep
from emlpc.algebra.reps.summand import Summand
from emlpc.diagnostics import Code, CompileError, Diagnostic, Fault, Label
from emlpc.ir import sets
from emlpc.ir.graphs import in_order
from emlpc.ir.typed import Elements, Node, TypedGraph
from emlpc.layers import checks, transport
from emlpc.layers.attention import Attention
from emlpc.layers.connections import Holonomy, Links, Shift, is_kept, links_of
from emlpc.layers.derivatives import Grad
from emlpc.layers.interface import Input
from emlpc.layers.losses import Given
from emlpc.layers.norms import LayerNorm
from emlpc.layers.op import Spread, op_of
from emlpc.layers.over import OverSet
from emlpc.layers.pairing import pairings
from emlpc.layers.sets import AtEnd, Offsets
from emlpc.layers.square import trace


def with_transport(graph: TypedGraph) -> TypedGraph:
    """The graph with each link applied where it is needed. Raises `CompileError` if a frame is still lost."""
    connections = [node for node in graph.inputs.values() if isinstance(node.op, Links)]
    if not connections:
        return graph
    gauge, new = _Gauge(connections), dict[Node, Node]()
    nodes = in_order([*graph.nodes, *graph.hidden.values()])
    searches = [offsets for node in nodes if node.per for offsets in node.per.offsets]
    errors: dict[object, Diagnostic] = {}
    for node in in_order([*nodes, *searches]):
        inputs = tuple(new[x] for x in node.inputs)
        new[node] = node if inputs == node.inputs else replace(node, inputs=inputs)
        try:
            new[node] = gauge.checked(new[node])
        except Fault as fault:
            why = [Label(x.place.span, gauge.reason(x)) for x in gauge.acting(node) if x.place.span]
            errors.setdefault(node.place.span, fault.at(node.place.span, (*node.place.calls, *why[:1])))
    if errors:
        raise CompileError(errors.values())
    outputs, hidden = ({name: new[x] for name, x in side.items()} for side in (graph.outputs, graph.hidden))
    return replace(graph, outputs=outputs, hidden=hidden)


class _Gauge:
    def __init__(self, connections: list[Node]) -> None:
        self.connections, self.group = connections, connections[0].rep.group
        self.local = frozenset[int]().union(*map(_factors, connections))
        self._plan = cache(transport.plan)

    def reason(self, connection: Node) -> str:
        return f"this connection makes {links_of(connection).group.name} local"

    def acting(self, node: Node) -> list[Node]:
        """The other connections whose factors act on a node or its inputs."""
        charges = frozenset[int]().union(*(self._charges(*x.rep.kinds) for x in (node, *node.inputs)))
        return [x for x in self.connections if _factors(x) & charges and x is not node]

    def _charges(self, *kinds: Summand) -> frozenset[int]:
        legs = (leg for kind in kinds for leg in kind.legs if not leg.is_trivial)
        return self.local.intersection(factor for leg in legs for factor in leg.support)

    def _charged(self, x: Node) -> Summand | None:
        return next((kind for kind in x.rep.kinds if self._charges(kind)), None)

    def checked(self, node: Node) -> Node:
        """The node, or what takes its place."""
        self._require_unmoved_cells(node)
        if isinstance(node.op, Links) or not any(map(self._charged, [node, *node.inputs])):
            return node
        if isinstance(node.op, Shift) or node.op == AtEnd("source"):
            return self._carried(node)
        if (node.point and isinstance(node.op, Input)) or isinstance(node.op, Offsets):
            raise self._positions(node)
        for x in _leaving(node):
            kinds = [Summand(kind.sites) for kind in x.rep.kinds] if _is_norm(node) else x.rep.kinds
            if x.per and self._charges(*kinds):
                message = f"`{_written(node)}` would mix values of `{self._charged(x)}` from different sites"
                raise Fault(Code.NOT_LOCAL, message, self._hint(node, x), "each site has a frame of its own")
        if not node.per and self._charged(node) and not any(map(self._charged, node.inputs)):
            raise self._per_sample(node)
        return node

    def _require_unmoved_cells(self, node: Node) -> None:
        """This is reported where a lattice first appears: at its connection, if it has one."""
        if any(x.per for x in node.inputs) or not (
            node.per and isinstance(node.per.definition, sets.Lattice)
        ):
            return
        axes = len(node.per.definition.sizes)
        is_later = any(x.per == node.per for x in self.connections) and not isinstance(node.op, Links)
        if min(self.local) < len(axis_legs(self.group, axes) or ()) and not is_later:
            name = self.group.factors[min(self.local)].name
            hint = f"give the cells a factor of their own, as in `over Trivial({axes}) * {name}` with `V[1]`"
            raise Fault(
                Code.CONNECTION, f"{name} moves the cells of `{node.per}`, so it cannot be local", hint
            )

    def _carried(self, node: Node) -> Node:
        """A step forward is carried after it is taken, and a step back before."""
        [x] = node.inputs
        step = node.op.step if isinstance(node.op, Shift) else 1
        y, left = node if step > 0 else x, self._charges(*x.rep.kinds)
        for links in (one for one in self.connections if one.per == node.per):
            if not (kinds := [kind for kind in x.rep.kinds if self._charges(kind) & _factors(links)]):
                continue
            if not self._charges(*kinds) & _factors(links) <= left:
                message = f"two connections per `{node.per}` could carry `{kinds[0]}`"
                raise Fault(Code.CONNECTION, message, "keep one of them, or give each a factor of its own")
            plans = {kind: self._plan(links_of(links), kind) for kind in kinds}
            y = transport.Transport(plans, abs(step) - 1, step < 0).node(node.place, [y, links], x.rep, False)
            left -= _factors(links)
        if left:
            assert node.per
            A = next(links_of(one).rep for one in self.connections if _factors(one) & left)
            hint = self._invariants(x, "read")
            if isinstance(node.per.definition, sets.Listed | sets.Lattice):
                hint = f"declare `input frames: Connection({A}) per {node.per}`; or {hint}"
            else:
                hint += "; a connection can carry x itself only along edges that the data lists"
            message = f"no connection per `{node.per}` carries `{self._charged(x)}` to its new frame"
            raise Fault(Code.NOT_LOCAL, message, hint, "each site has a frame of its own")
        return y if step > 0 else replace(node, inputs=(y,))

    def _positions(self, node: Node) -> Fault:
        x = node.inputs[0] if node.inputs else node
        what = "distances between sites" if node.inputs else "a point"
        hint = "give positions a global factor of their own, as in `over O(3) * SO(3)` with `Point(V[0])`"
        message = (
            f"{what} cannot be given in `{self._charged(x) or x.rep}`, since each site has its own frame"
        )
        return Fault(Code.NOT_LOCAL, message, hint)

    def _per_sample(self, node: Node) -> Fault:
        links = self.acting(node)[0]
        per = links.per
        assert per
        sites = per.parent or per
        hint = (
            f"compute it from a value s per `{sites}`: `linear(s, {node.rep})` has each constant as its bias"
        )
        if isinstance(node.op, Input):
            hint = f"declare it `per {sites}`"
        elif isinstance(node.op, Given):
            hint = f"write `normal({node.rep}, {sites})`"
        elif isinstance(per.definition, sets.Lattice) and node.rep == links_of(links).loop:
            hint += f"; `holonomy({links.place.name}, [])` is the identity at each cell"
        message = f"a value of `{self._charged(node)}` cannot be per sample"
        return Fault(Code.NOT_LOCAL, message, hint, "only a site has a frame")

    def _hint(self, node: Node, x: Node) -> str:
        hint, layer, per = self._invariants(x, "use"), _written(node), x.per
        own = [one.per for one in self.acting(x) if one.per and per in (one.per, one.per.at("source"))]
        if not (own and per and layer in ("convolve", "attention")):
            return hint
        if not isinstance(per.definition, sets.Lattice):
            k, v = (f"source({name}, {own[0]})" for name in "kv")
            return f"carry k and v along the connection, with `attention(q, {k}, {v}, {own[0]})`; or {hint}"
        axes = len(per.definition.sizes)
        steps = [sign * (k + 1) for k in range(axes) if is_kept(self.group, axes, k) for sign in (1, -1)]
        near = ", ".join(["x", *(f"shift(x, {step})" for step in steps)])
        return (
            f"carry the neighbours by the links, with `linear(concat({near}), R)`; or {hint}"
            if steps
            else hint
        )

    def _invariants(self, x: Node, verb: str) -> str:
        """A hint with an expression of x on which no local factor acts."""
        sites: list[Leg] = [site for kind in x.rep.kinds for site in kind.sites if site.support & self.local]
        text = "inner(x)"
        if not pairings(x.rep, None):
            text = (
                "linear(x, Scalar)"
                if checks.has_invariants(x.rep)
                else f"inner(x, y)`, for a y of `{x.rep.dual}"
            )
        elif sites:
            text = f"linear(inner(x), {x.rep.copies * Rep.scalar(self.group)})"
        with suppress(Fault):
            text = text if self._charged(trace(x.place, x)) else "trace(x)"
        return f"{verb} invariants of the value x, such as `{text}`"


def _factors(connection: Node) -> frozenset[int]:
    return links_of(connection).leg.support


def _written(node: Node) -> str:
    """The name of the layer that the program calls."""
    return re.sub(r"\d+$", "", node.place.name.rpartition("/")[2])


def _is_norm(node: Node) -> bool:
    """`layernorm` pools only the lengths of fibres, though it keeps a summand's sites apart."""
    return isinstance(node.op, LayerNorm)


def _leaving(node: Node) -> list[Node]:
    """The inputs whose rows are read in other frames than their own."""
    op = op_of(node)
    over = getattr(op, "over", None)
    edges: Elements | None = over.elements if isinstance(over, OverSet) else None
    if edges and isinstance(edges.definition, sets.Edges):  # an element's own edges share its frame
        return [x for x in node.inputs[1:] if x.per != edges] if isinstance(op, Attention) else []
    if isinstance(op, Grad | Holonomy | Spread) or op == AtEnd("target"):
        return []
    return [x for x in node.inputs if op.reads_whole_sets or x.per != node.per]
